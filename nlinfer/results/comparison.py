"""Several fits of one response, side by side."""

from __future__ import annotations

import numpy as np
import pandas as pd

from nlinfer.errors import InputError
from nlinfer.inference.hypotheses.nesting import same_rows
from nlinfer.report.summary import measure
from nlinfer.results.absorbed import AbsorbedResults
from nlinfer.results.mixed.results import MixedResults, compare_mixed
from nlinfer.results.parametric import Results
from nlinfer.results.ratio_tests import NotNestedError

_TEST_COLUMNS = ["statistic", "df_num", "df_denom", "pvalue"]


def _criteria(fit: Results) -> dict[str, float]:
    return {name: measure(fit, name) for name in ("df_resid", "objective", "llf", "aic", "aicc", "bic")}


def _size(fit: Results) -> int:
    """Count a fit's parameters. A curve's count even where the data cannot identify them."""
    return int(np.count_nonzero(fit.problem.free & ~fit.estimate.aliased[0]))


def _test(first: Results, second: Results) -> dict[str, float | str]:
    """Return the test of the smaller of two fits, with a note if there is none or its p-value was simulated."""
    smaller, larger = sorted((first, second), key=_size)
    try:
        test = larger.lr_test(smaller)
    except NotNestedError as refusal:
        return {"note": refusal.reason}
    found: dict[str, float | str] = {name: getattr(test, name) for name in _TEST_COLUMNS}
    if np.isnan(test.pvalue):
        found["note"] = "no test: the larger fit has no errors"
    elif np.isnan(test.df_denom):
        found["note"] = "simulated p-value"
    return found


def anova(*fits: Results) -> pd.DataFrame:
    """Compare fits of the same rows by likelihood-ratio tests and information criteria.

    Parameters
    ----------
    *fits : Results
        Each is tested against the one before it, by `lr_test` under the covariance of the larger of the two.

    Returns
    -------
    DataFrame
        A row for each fit: df_resid, objective, llf, aic, aicc and bic, then the test's statistic, df_num, df_denom
        and pvalue. Where a test is NaN, as when neither fit is nested in the other, or its p-value was
        simulated, a last column, note, says so.

    Examples
    --------
    >>> data = nlinfer.datasets.load("trees")
    >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
    >>> nlinfer.anova(nlinfer.ols("Volume ~ Girth", data).fit(), res).pvalue.round(3).tolist()
    [nan, 0.035]
    """
    if any(isinstance(fit, MixedResults) for fit in fits):
        return compare_mixed(fits)
    if not fits or not all(isinstance(fit, Results) for fit in fits):
        raise InputError("anova takes fitted parametric models, as in anova(small.fit(), large.fit()).")
    for number, fit in enumerate(fits):
        if not same_rows(fits[0].problem, fit.problem, weights=False):
            remedy = "Drop incomplete rows from the data first, and give each the same left side."
            if any(isinstance(own, AbsorbedResults) and own.model.sample.whole is not own.model.sample for own in fits):
                remedy = "A fit with absorbed effects has set rows aside. Fit each to the rows in its fittedvalues."
            raise InputError(
                f"fits 0 and {number} do not have the same responses in the same order ({fits[0].nobs} and "
                f"{fit.nobs} rows). {remedy}"
            )
    rows = [{**_criteria(fit), **(_test(fits[i - 1], fit) if i else {})} for i, fit in enumerate(fits)]
    labels = [f"{i}: {fit.model.description if fit.model.formula else fit.model.title}" for i, fit in enumerate(fits)]
    table = pd.DataFrame(rows, pd.Index(labels, name="model"), [*rows[0], *_TEST_COLUMNS])
    notes = [row.get("note", "") for row in rows]
    return table.assign(note=notes) if any(notes) else table
