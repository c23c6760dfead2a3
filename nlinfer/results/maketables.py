"""The attributes by which the maketables package reads a fit."""

from __future__ import annotations

import pandas as pd

from nlinfer.report.protocols import Inferred
from nlinfer.report.summary import measure
from nlinfer.results.coefficients import ENDS

#: Its names for measures of fit, and ours.
_NAMES = {
    "N": "nobs",
    "r2": "rsquared",
    "pseudo_r2": "rsquared",
    "adj_r2": "rsquared_adj",
    "ll": "llf",
    "se_type": "cov_type",
    **{name: name for name in ("aic", "bic", "deviance", "df_model", "df_resid")},
}


def coefficient_table(results: Inferred) -> pd.DataFrame:
    """Return the coefficients under its headings."""
    frame = results.to_frame().iloc[:, :6].set_axis(["b", "se", "t", "p", "ci95l", "ci95u"], axis=1)
    return frame.join(results.to_frame(0.1)[ENDS].set_axis(["ci90l", "ci90u"], axis=1))


def _rsquared_keys(results: Inferred) -> list[str]:
    return ["r2", "adj_r2"] if results.model.family.has_rsquared else ["pseudo_r2"]


def default_keys(results: Inferred) -> list[str]:
    """Name the measures that a table shows unless it is told otherwise."""
    return ["N", _rsquared_keys(results)[0]]


def statistic(results: Inferred, key: str) -> object:
    """Return one of its measures, or None if this fit has no such thing."""
    applies = key in _NAMES and (not key.endswith("r2") or key in _rsquared_keys(results))
    return measure(results, _NAMES[key]) if applies else None
