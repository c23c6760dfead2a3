"""Confidence intervals for coefficients and for functions of them, by each method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core.restrictions import Quantities
from nlinfer.core.threads import progress, serial_blas
from nlinfer.errors import InputError, check_choice
from nlinfer.inference.intervals.profile import Profile
from nlinfer.results.bootstrap import Bootstrap
from nlinfer.results.coefficients import ENDS, interval_frame
from nlinfer.results.fit import Fit


def _check_options(method: str, valid: Sequence[str], options: dict[str, Any]) -> None:
    check_choice("method", method, valid)
    for option in options:
        check_choice("keyword", option, ("alpha", "method", "reps", "seed", "kind"))
        if method != "bootstrap":
            raise InputError(f"{option} is an option of method='bootstrap', but the method is {method!r}.")


def _profile(fit: Fit, position: int) -> Profile:
    return Profile(fit.covariance, Quantities.from_matrix(fit.coefficients.identity[position, None]))


def conf_int(fit: Fit, alpha: float, method: str, options: dict[str, Any]) -> pd.DataFrame:
    """Return the coefficients' intervals."""
    _check_options(method, ("wald", "profile", "bootstrap"), options)
    if method == "bootstrap":
        return Bootstrap(fit, **options).conf_int(alpha)
    ends = interval_frame(fit.coefficients.table(alpha))
    if method == "profile":
        free = np.flatnonzero(fit.problem.free).tolist()
        with serial_blas():
            for j in progress(free, len(free), "profile"):
                ends.iloc[j] = _profile(fit, j).interval(alpha)
    return ends


def traces(fit: Fit, names: str | Sequence[str] | None, alpha: float) -> pd.DataFrame:
    """Return the named parameters' profiles."""
    labels = fit.model.exog_names
    chosen = labels if names is None else [names] if isinstance(names, str) else names
    rows = []
    with serial_blas():
        for name in progress(chosen, len(chosen), "profile"):
            check_choice("parameter", name, labels)
            if fit.problem.free[labels.index(name)]:
                rows += [(name, *point) for point in _profile(fit, labels.index(name)).trace(alpha)]
    return pd.DataFrame(rows, columns=["parameter", "value", "signed_root"])


def derive(
    fit: Fit, texts: Sequence[str | Mapping[str, str]], alpha: float, method: str, named: dict[str, Any]
) -> pd.DataFrame:
    """Return a row for each function of the parameters. `named` may also hold the bootstrap's options."""
    options: dict[str, Any] = {option: named.pop(option) for option in ("reps", "seed", "kind") if option in named}
    _check_options(method, ("delta", "profile", "bootstrap"), options)
    derived = fit.coefficients.quantities(texts, named)
    if method == "bootstrap":
        return Bootstrap(fit, **options).derive(*texts, named, alpha=alpha)
    frame = fit.coefficients.delta_table(derived, alpha)
    if method == "profile":
        with serial_blas():
            for label, quantity in derived.items():
                if frame.loc[label, "std_error"] != 0:
                    frame.loc[label, ENDS] = Profile(fit.covariance, quantity).interval(alpha)
    return frame
