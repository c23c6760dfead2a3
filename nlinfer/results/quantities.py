"""Functions of a fit's parameters, read from text and tabulated by the delta method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.restrictions import Quantities
from nlinfer.errors import InputError, listing
from nlinfer.formula.restrictions import quantities
from nlinfer.inference.covariance import Covariance
from nlinfer.results.estimates import Estimates, wald_frame


def linearize(results: Estimates, functions: Quantities, label: str) -> tuple[Array, Array]:
    """Return the values and Jacobian at the estimates, refusing functions that have none."""
    values, jacobian = (part[0] for part in functions.expand(results.estimate.params))
    aliased = jacobian.any(0) & results.estimate.aliased[0]
    if aliased.any():
        raise InputError(
            f"{listing(results.model.labels[aliased])} is aliased and has no estimate. Leave it out of {label!r}."
        )
    if not np.isfinite(values + jacobian.sum(1)).all():
        raise InputError(f"{label!r} cannot be evaluated at the estimates. Write it in another form.")
    return values, jacobian


def named_quantities(results: Estimates, texts: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Quantities]:
    """Compile expressions, each given as text that labels itself, in a dict, or by keyword."""
    labelled: dict[str, Any] = {}
    for text in (*texts, named):
        labelled.update(text if isinstance(text, Mapping) else {str(text): text})
    if not labelled:
        raise InputError("there is nothing to derive. Give an expression, as in derive(half_life='log(2) / k').")
    compiled = {}
    for label, text in labelled.items():
        if not isinstance(text, str):
            raise InputError(f"{label}={text!r} is neither an option of derive nor an expression given as text.")
        compiled[label] = quantities((text,), tuple(results.model.exog_names))
        linearize(results, compiled[label], text)
    return compiled


def delta_frame(
    covariance: Covariance, labels: Any, values: Array, jacobian: Array, alpha: float, errors: Array | None = None
) -> pd.DataFrame:
    """Return the table of ``Results.to_frame`` for quantities with this Jacobian, and these `errors` if given."""
    values = np.where(covariance.estimate.determines(jacobian)[0], values, np.nan)
    errors = covariance.errors(jacobian)[0] if errors is None else errors
    return wald_frame(labels, values, errors, np.where(errors == 0, np.inf, covariance.df(jacobian)[0]), alpha)
