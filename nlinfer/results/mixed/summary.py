"""The summary of a fit with random effects."""

from __future__ import annotations

import pandas as pd

from nlinfer.errors import listing
from nlinfer.report import numbers
from nlinfer.report.layout import Grid
from nlinfer.report.summary import Layout, Summary
from nlinfer.results.mixed.fit import MixedFit


class MixedSummary(Summary):
    """A `Summary` with a last table, of the variance components."""

    def add_components(self, table: pd.DataFrame, group: str, alpha: float) -> MixedSummary:
        """Append that table."""
        header = [f"Random effects of {group}", "estimate", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        rows = [[str(name), *(numbers.number(value) for value in values)] for name, *values in table.itertuples()]
        self._components = Grid(header, [rows], "lrrr")
        self._listed = [*super()._listed_grids(), self._components]
        self._grids = [*self._grids, self._components]
        return self

    def _listed_grids(self) -> list[Grid]:
        return self._listed


def summarize(fit: MixedFit, notes: list[str], alpha: float, layout: Layout) -> Summary:
    """Return the summary."""
    model, estimate, covariance, coefficients = fit.model.pooled, fit.estimate, fit.covariance, fit.coefficients
    sizes, criteria = pd.Series(estimate.problem.codes).value_counts(), fit.criteria()
    refit = " (ML)" if estimate.reml else ""
    left = {
        "Dep. Variable": layout.yname or model.endog_names,
        "Model": f"Mixed {type(model).__name__}",
        "Method": "REML" if estimate.reml else "maximum likelihood",
        "Converged": "yes" if estimate.converged else "NO",
        "No. Observations": str(sizes.sum()),
        "Rows dropped": model.sample.dropped,
        "Covariance Type": covariance.kind.name,
    }
    right = {
        "No. Groups": str(len(sizes)),
        "Rows in a group": " to ".join(map(str, sorted({sizes.min(), sizes.max()}))),
        "REML Log-Likelihood" if estimate.reml else "Log-Likelihood": f"{estimate.llf:.2f}",
        f"AIC{refit}": f"{criteria['aic']:.2f}",
        f"BIC{refit}": f"{criteria['bic']:.2f}",
        **{role.capitalize(): name or "given" for role, name in model.sample.sources.items() if role != "subset"},
        **{name: value for name, value in model.facts().items() if name != "Convex"},
    }
    params = coefficients.series(coefficients.values)[~covariance.aliased[0]]
    own = [f"Typical group: {model.fitted_equation(params)}"]
    if layout.exp:
        own.append("Coefficients and their limits are exponentiated. Each test is of a ratio of one.")
    if not estimate.problem.linear:
        own.append(f"The effects are integrated out by {estimate.method}.")
    own += [f"Covariance: {covariance.description}.", f"Reference distribution: {covariance.freedom.description}."]
    if fit.logarithmic.any():
        own.append(f"Intervals are formed on the log scale for {listing(coefficients.labels[fit.logarithmic])}.")
    title = (layout.title or f"{model.title} with Random Effects") + ("" if estimate.converged else " (NOT CONVERGED)")
    table = layout.coefficients(fit.table(alpha).assign(df=coefficients.df))
    summary = MixedSummary(title, left, table, [*own, *notes], alpha, right)
    return summary.add_components(fit.components(alpha), fit.model.grouping.name, alpha)
