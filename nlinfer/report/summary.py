"""The summary of one fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from nlinfer.results.intervals import Intervals


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, facts, a table and notes: the report of any kind of fit."""

    title: str
    facts: Mapping[str, Any]
    table: pd.DataFrame | None = None
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        """Return the summary as plain text."""
        facts = [f"{name}: {value}" for name, value in self.facts.items()]
        table = [] if self.table is None else [self.table.to_string(float_format="{:.4g}".format)]
        return "\n".join([self.title, *facts, *table, *self.notes])

    __repr__ = as_text


def summarize(results: Intervals, alpha: float) -> Summary:
    """Return the facts of a fit, its coefficients and its notes."""
    model, covariance = results.model, results.covariance
    facts = {
        "Dep. Variable": model.endog_names,
        "Method": results.method,
        "Converged": "yes" if results.converged else "NO",
        "No. Observations": results.nobs,
        "Rows dropped": model.sample.dropped,
        "Df Residuals": results.df_resid,
        **model.facts(),
        "Objective": results.objective,
        "R-squared": results.rsquared,
        "Log-Likelihood": results.llf,
        "AIC": results.aic,
        "BIC": results.bic,
    }
    reference = f"Covariance: {covariance.description}. Reference: {covariance.freedom.description}."
    table = results.to_frame(alpha).assign(df=results.df_inference)
    return Summary(model.title, facts, table, [reference, *results.notes])
