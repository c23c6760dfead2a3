"""The summary of one fit."""

from __future__ import annotations

from itertools import zip_longest
from typing import TYPE_CHECKING

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

if TYPE_CHECKING:
    from nlinfer.results.intervals import Intervals


def summarize(results: Intervals, alpha: float) -> Summary:
    """Return the facts of a fit, its coefficients and its notes."""
    model, covariance = results.model, results.covariance
    left = {
        "Dep. Variable": model.endog_names,
        "Method": results.method,
        "Converged": "yes" if results.converged else "NO",
        "No. Observations": results.nobs,
        "Rows dropped": model.sample.dropped,
        "Df Residuals": results.df_resid,
        **model.facts(),
    }
    right = {
        "Objective": results.objective,
        "R-squared": results.rsquared,
        "Log-Likelihood": results.llf,
        "AIC": results.aic,
        "BIC": results.bic,
    }
    facts = [
        [*(f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in (*first, *second))]
        for first, second in zip_longest(left.items(), right.items(), fillvalue=("", ""))
    ]
    frame = results.to_frame(alpha).assign(df=results.df_inference)
    letter = "t" if results.use_t else "z"
    headers = ["coef", "std err", letter, f"P>|{letter}|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]", "df"]
    summary = Summary()
    summary.tables = [
        SimpleTable(facts, title=model.title),
        SimpleTable([[f"{value:.4g}" for value in row] for row in frame.to_numpy()], headers, list(frame.index)),
    ]
    summary.add_extra_txt(
        [f"Covariance: {covariance.description}. Reference: {covariance.freedom.description}.", *results.notes]
    )
    return summary
