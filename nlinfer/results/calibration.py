"""Inverse prediction."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nlinfer.core import Array
from nlinfer.errors import DataError, EstimationWarning, FormulaError, InputError, check_choice, listing, warn
from nlinfer.inference.intervals import calibration
from nlinfer.inference.prediction import fitted_mean
from nlinfer.results.fit import Fit
from nlinfer.results.prediction import Prediction
from nlinfer.samples.new_rows import NewRows
from nlinfer.samples.roles import ROLES
from nlinfer.samples.sample import Sample


def _calibration_inputs(sample: Sample, x: str | None, at: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the input to solve for, and a value for each of the others."""
    inputs, columns = sample.reader.design.inputs, sample.table.columns
    for name, value in at.items():
        check_choice("name in at", name, [*inputs, *ROLES, *filter(None, sample.sources.values())])
        if np.ndim(value):
            raise InputError(f"at needs one value of {name!r}. Call inverse_predict once for each.")
    held = {name: columns[name][0] for name in inputs if (columns[name] == columns[name][0]).all()} | dict(at)
    numeric = [name for name in inputs if name not in held and columns[name].dtype.kind in "fiu"]
    x = numeric[0] if x is None and len(numeric) == 1 else x
    if x is None or x not in numeric:
        raise InputError(f"x must name a numeric input that at does not hold; choose from {listing(numeric)}.")
    if missing := [name for name in inputs if name != x and name not in held]:
        raise InputError(f"the curve also depends on {listing(missing)}. Give a value for each in at={{...}}.")
    return x, held


def inverse_predict(
    fit: Fit, y0: ArrayLike, x: str | None, at: Mapping[str, Any] | None, replicates: float, alpha: float
) -> pd.DataFrame:
    """Return the input that gives each response, with its interval."""
    if not replicates >= 1:
        raise InputError(f"replicates must be at least 1, or numpy.inf for an exact mean; got {replicates!r}.")
    sample = fit.model.sample
    x, held = _calibration_inputs(sample, x, {} if at is None else dict(at))
    if "trials" in fit.family.support.roles and not {"trials", sample.sources.get("trials")} & set(held):
        replicates = np.inf

    def rows(values: Array) -> NewRows:
        return sample.new_rows(pd.DataFrame({**held, x: values}), {role: held.get(role) for role in ROLES})

    def mean(values: Array) -> Array:
        try:
            return rows(values).rows.collect(partial(fitted_mean, fit.estimate))
        except (DataError, FormulaError):  # beyond a spline's knots, or a logarithm's domain
            return np.full(len(values), np.nan)

    def band(values: Array) -> Array:
        return Prediction(fit, rows(values)).band(alpha, replicates)

    targets, observed = np.ravel(np.asarray(y0, float)), np.asarray(sample.table.columns[x], float)
    span = observed.min(), observed.max()
    rows(np.linspace(*span, 8))  # a fault in `at` is raised here, not taken for the end of the domain
    found = calibration.invert(mean, band, targets, calibration.search_grid(mean, observed), span)
    if (found.crossings > 1).any():
        warn(
            f"The curve passes {listing(targets[found.crossings > 1].tolist())} more than once within the data, "
            f"so the lowest {x!r} is reported. Fit one monotone part of the curve to choose another.",
            EstimationWarning,
        )
    within = (span[0] <= found.estimate) & (found.estimate <= span[1])
    columns = {"estimate": found.estimate, "ci_lower": found.lower, "ci_upper": found.upper}
    index = y0.index if isinstance(y0, pd.Series) else pd.Index(targets, name="y0")
    return pd.DataFrame({**columns, "extrapolated": ~within & ~np.isnan(targets)}, index)
