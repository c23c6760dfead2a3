"""Penalised fits, which predict well but have no honest standard errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.rows import Block
from nlinfer.errors import ConvergenceWarning, warn
from nlinfer.inference.measures import null_value
from nlinfer.inference.residuals import mean_response
from nlinfer.report.plots.coefficients import plot_path
from nlinfer.report.protocols import Parametric
from nlinfer.report.summary import Summary, measure_texts
from nlinfer.results.declining import Declining
from nlinfer.results.fit import history_frame
from nlinfer.results.fitted import Fitted
from nlinfer.solvers.loop import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_WHY = (
    "A penalised fit has no standard errors or p-values: the penalty biases its coefficients, and chooses among "
    "them on the same data. For inference, fit the chosen terms without a penalty on other data."
)


@dataclass(frozen=True, repr=False)
class PenaltyPath:
    """Penalised fits at falling strengths.

    Attributes
    ----------
    params : DataFrame
        A row for each alpha, and a column for each parameter.
    cv : DataFrame or None
        If alpha was cross-validated, the mean held-out loss at each and its std_error.
    chosen : float or None
        The alpha with the least such loss.
    """

    params: pd.DataFrame
    cv: pd.DataFrame | None = None
    chosen: float | None = None

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw the coefficients, other than the intercept, against alpha.

        Parameters
        ----------
        ax : matplotlib Axes, optional

        Returns
        -------
        matplotlib Figure

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit_regularized(3.0)
        >>> figure = res.model.regularization_path().plot()
        """
        return plot_path(self.params.drop(columns=["Intercept", "const"], errors="ignore"), self.chosen, ax)

    def __repr__(self) -> str:
        return f"Penalty path\n{self.params!r}"


class Penalizable(Parametric, Protocol):
    """A model that can trace its own path."""

    def regularization_path(self, *, L1_wt: float, standardize: bool) -> PenaltyPath: ...


class PenalizedResults(Declining, Fitted):
    """The outcome of ``fit_regularized``.

    Attributes
    ----------
    params : Series
        In the columns' own units, with exact zeros.
    alpha, L1_wt : float
    objective : float
        What was minimised: the mean loss plus the penalty.
    history : DataFrame
        A row for each iteration: that objective, then each parameter.
    converged : bool
    nobs : int
    cv : DataFrame or None
        As in `PenaltyPath`.
    """

    model: Penalizable

    def __init__(
        self, model: Penalizable, solution: Solution, settings: dict[str, Any], cv: pd.DataFrame | None, total: float
    ) -> None:
        self.model, self.cv, self._settings = model, cv, settings
        self.alpha, self.L1_wt, self.method = settings["alpha"], settings["L1_wt"], settings["method"]
        self._values, self.nobs = solution.params, model.problem.rows.count
        self.params = pd.Series(self._values[0].copy(), model.labels.copy())
        self.objective, self.converged = float(solution.value[0]) / total, bool(solution.converged[0])
        self.history = history_frame(solution, 1 / total, model.exog_names)
        if not self.converged:
            warn(f"The fit did not converge in {solution.iterations[0]} iterations. Raise maxiter.", ConvergenceWarning)

    def _lacks(self, name: str) -> str:
        return f"there is no {name}. {_WHY}"

    @property
    def _mean(self) -> Callable[[Block], Array]:
        return partial(mean_response, self.model.problem.mean, self.model.family, self._values)

    @cached_property
    def rsquared(self) -> float:
        """The fraction of a constant's loss that the fit removes."""
        problem = self.model.problem
        return float(1 - problem.value(self._values)[0] / null_value(problem, True))

    def to_frame(self) -> pd.DataFrame:
        """Return the estimates as a table.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit_regularized(3.0)
        >>> res.to_frame().shape
        (3, 1)
        """
        return self.params.to_frame("estimate")

    def plot_path(self, ax: Axes | None = None) -> Figure:
        """Draw the coefficients against alpha, with this fit's marked.

        Parameters
        ----------
        ax : matplotlib Axes, optional

        Returns
        -------
        matplotlib Figure

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit_regularized(3.0)
        >>> figure = res.plot_path()
        """
        path = self.model.regularization_path(L1_wt=self.L1_wt, standardize=self._settings["standardize"])
        return PenaltyPath(path.params, chosen=float(np.max(self.alpha))).plot(ax)

    def summary(self) -> Summary:
        """Return the report of the fit.

        Returns
        -------
        Summary

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit_regularized(3.0)
        >>> res.summary().title
        'Penalised Least Squares Results'
        """
        model, kind = self.model, {0: "ridge", 1: "lasso"}.get(self.L1_wt, f"elastic net, L1_wt = {self.L1_wt:g}")
        facts = {
            "Dep. Variable": model.endog_names,
            "Model": type(model).__name__,
            "Method": self.method,
            "Converged": "yes" if self.converged else "NO",
            **measure_texts(self, ["nobs"]),
            "Rows dropped": model.sample.dropped,
            "Penalty": kind,
            "Penalty's alpha": "by parameter" if np.ndim(self.alpha) else self.alpha,
            "Standardised": "yes" if self._settings["standardize"] else "no",
            "Nonzero": f"{np.count_nonzero(self.params)} of {len(self.params)}",
            **measure_texts(self, ["rsquared"]),
            **model.facts(),
        }
        chosen = [] if self.cv is None else [f"Cross-validation in {self._settings['folds']} folds chose alpha."]
        notes = [f"Fitted equation: {model.fitted_equation(self.params)}", *chosen, _WHY]
        return Summary(f"Penalised {model.title} Results", facts, self.to_frame(), notes)

    def __repr__(self) -> str:
        what = f"Penalised {type(self.model).__name__} results: {self.model.description}"
        return (
            f"<{what}, alpha={np.max(self.alpha):.4g}, {np.count_nonzero(self.params)} of {len(self.params)} nonzero>"
        )
