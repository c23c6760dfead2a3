"""Coefficients, their errors, and measures of fit."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.losses import Quantile
from nlinfer.core.threads import serial_blas
from nlinfer.errors import ConvergenceWarning, EstimationWarning, listing, warn
from nlinfer.inference import likelihood
from nlinfer.inference.covariance import Covariance, critical_value, f_tail
from nlinfer.inference.sandwich import pearson
from nlinfer.results.options import choose_covariance
from nlinfer.solvers.fenced import excess_loss
from nlinfer.solvers.loop import Solution

if TYPE_CHECKING:
    from nlinfer.models.base import Model

R = TypeVar("R", bound="Estimates")


def wald_frame(
    labels: Any, estimates: Array, errors: Array, df: Array, alpha: float, bounds: Array | None = None
) -> pd.DataFrame:
    """Return the table of estimates, tests against zero and intervals that every result shares.

    An interval stops at any `bounds`. The true value cannot lie beyond, so no coverage is lost.
    """
    with np.errstate(all="ignore"):
        statistic, margin = estimates / errors, critical_value(df, alpha) * errors
    ends = estimates + np.outer([-1, 1], np.where(errors == 0, 0, margin))
    values = (
        estimates,
        errors,
        statistic,
        f_tail(statistic**2, 1, df),
        *(ends if bounds is None else ends.clip(*bounds)),
    )
    return pd.DataFrame(
        np.column_stack(values), labels, ["estimate", "std_error", "statistic", "pvalue", "ci_lower", "ci_upper"]
    )


def history_frame(solution: Solution, multiple: float, names: list[str]) -> pd.DataFrame:
    """Return a row for each iteration: a `multiple` of the summed loss, then each parameter."""
    rows = np.array([[multiple * value, *params] for value, params in solution.history]).reshape(-1, len(names) + 1)
    return pd.DataFrame(rows, columns=["objective", *names]).rename_axis("iteration")


class Estimates:
    """The part of `Results` that the other parts build on."""

    def __init__(self, model: Model, covariance: Covariance, method: str, notes: tuple[str, ...] = ()) -> None:
        self.model, self.method = model, method
        self.covariance, self.estimate = covariance, covariance.estimate
        self.problem = self.estimate.problem
        self._given_notes = notes
        self._identity = np.eye(len(model.exog_names))
        self._errors = covariance.errors(self._identity)[0]
        faults = self._faults()
        self.notes = [*notes, *(message for message, _ in faults)]
        for message, category in faults:
            warn(message, category)

    def _faults(self) -> list[tuple[str, type[Warning]]]:
        estimate, names = self.estimate, np.array(self.model.exog_names, object)
        aliased, undefined = estimate.aliased[0], estimate.undefined[0]
        unknown = np.isnan(self._errors) & ~undefined
        messages = []
        if aliased.any():
            messages.append(
                f"Earlier columns fully explain {listing(names[aliased])}, so the estimate is NaN. Drop the term."
            )
        if (undefined & ~aliased).any():
            which = listing(names[undefined & ~aliased])
            messages.append(
                f"No finite estimate of {which} exists, because some rows are predicted perfectly (separation), so "
                "it is NaN. Merge or drop those rows, use lr_test, or use fit_regularized."
                if self.problem.mean.linear
                else f"The data cannot identify {which}, so the estimate is NaN. Hold a parameter with fixed=, or "
                "simplify the curve."
            )
        if unknown.any() and self.covariance.blind is not None and np.isfinite(self.covariance.middle).all():
            messages.append(
                f"The standard error of {listing(names[unknown])} is NaN, because the estimate rests on too few rows "
                "or clusters to show its own spread. Merge rare levels, or assume one spread for all rows."
            )
        elif unknown.any():
            messages.append("The fit leaves no residual spread to measure, so standard errors and tests are NaN.")
        faults: list[tuple[str, type[Warning]]] = [(message, EstimationWarning) for message in messages]
        if not self.converged:
            count = estimate.solution.iterations[0]
            message = f"The fit did not converge in {count} iterations, so do not rely on it. "
            message += "Raise maxiter, or give another start."
            faults.insert(0, (message, ConvergenceWarning))
        return faults

    def _by_parameter(self, values: Array) -> pd.Series:
        # Each gets its own index, so that naming one does not name the others.
        return pd.Series(values, self.model.labels.copy(), copy=False)

    @cached_property
    def _values(self) -> Array:
        return np.where(self.estimate.undefined[0], np.nan, self.estimate.params[0])

    @cached_property
    def _df(self) -> Array:
        return self.covariance.df(self._identity)[0]

    @cached_property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._by_parameter(self._values.copy())

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return self._by_parameter(self._errors.copy())

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors."""
        with np.errstate(all="ignore"):
            return self._by_parameter(self._values / self._errors)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values against zero."""
        with np.errstate(all="ignore"):
            return self._by_parameter(f_tail((self._values / self._errors) ** 2, 1, self._df))

    @property
    def df_inference(self) -> pd.Series:
        """Each coefficient's t degrees of freedom; infinite for the normal."""
        return self._by_parameter(self._df.copy())

    @property
    def cov_type(self) -> str:
        """The name of the covariance."""
        return self.covariance.name

    @property
    def use_t(self) -> bool:
        """Whether tests refer to t and F, not to the normal and chi-square."""
        return self.covariance.freedom.description != "normal"

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the estimates."""
        return pd.DataFrame(self.covariance.of(self._identity)[0], self.model.labels.copy(), self.model.labels.copy())

    def get_robustcov_results(
        self: R,
        cov_type: str | None = None,
        use_t: bool | None = None,
        *,
        cluster: Any = None,
        cov_kwds: dict[str, Any] | None = None,
        **keywords: Any,
    ) -> R:
        """Return the same fit under another covariance.

        Parameters
        ----------
        cov_type, use_t, cluster, cov_kwds
            As in ``fit``.
        **keywords
            Entries of `cov_kwds`, such as ``maxlags=4``, as statsmodels takes them.
        """
        with serial_blas():
            covariance = choose_covariance(
                self.model, self.estimate, cov_type, cluster, {**(cov_kwds or {}), **keywords}, use_t
            )
        return type(self)(self.model, covariance, self.method, self._given_notes)

    @property
    def converged(self) -> bool:
        """Whether the algorithm reached the optimum."""
        return bool(self.estimate.solution.converged[0])

    @property
    def convex(self) -> bool:
        """Whether the objective is convex, so that the optimum is the global one."""
        return self.model.convex

    @property
    def history(self) -> pd.DataFrame:
        """A row for each iteration: the objective, then each parameter."""
        multiple = self.problem.loss.multiple
        frame = history_frame(self.estimate.solution, multiple, self.model.exog_names)
        frame.iloc[:, 0] += multiple * self._excess
        return frame

    @cached_property
    def _excess(self) -> float:
        return float(excess_loss(self.problem, self.estimate.params)[0])

    @property
    def _value(self) -> float:
        return max(float(self.estimate.solution.value[0]), 0.0) + self._excess

    @property
    def objective(self) -> float:
        """The weighted sum of squares, the sum of absolute residuals, the check loss, or the deviance."""
        return self.problem.loss.multiple * self._value

    @property
    def deviance(self) -> float:
        """The objective, under its name for generalised linear models."""
        return self.objective

    @property
    def nobs(self) -> int:
        """The number of rows fitted."""
        return int(self.estimate.nobs[0])

    @property
    def _rank(self) -> int:
        return int(self.estimate.rank[0])

    @cached_property
    def _has_constant(self) -> bool:
        return not self.problem.mean.linear or likelihood.has_constant(self.estimate)

    @property
    def df_model(self) -> int:
        """The number of fitted parameters beyond a constant."""
        return self._rank - self._has_constant

    @property
    def df_resid(self) -> int:
        """The number of rows less the number of fitted parameters."""
        return self.nobs - self._rank

    @cached_property
    def llf(self) -> float:
        """The log-likelihood: Gaussian, asymmetric Laplace, Poisson or binomial; NaN for Huber's loss."""
        return likelihood.log_likelihood(self.problem, self._value)

    @property
    def aic(self) -> float:
        """Akaike's criterion. As in statsmodels, the scale does not count as a parameter."""
        return 2 * self._rank - 2 * self.llf

    @property
    def bic(self) -> float:
        """Schwarz's criterion, from the log-likelihood."""
        return float(np.log(self.nobs)) * self._rank - 2 * self.llf

    @cached_property
    def scale(self) -> float:
        """The residual variance or dispersion; for a quantile loss, the mean check loss."""
        if isinstance(self.problem.loss, Quantile):
            return self._value / self.nobs
        if self.problem.loss.known_scale and self.cov_type != "quasi":
            return 1.0
        return float(pearson(self.estimate)[0]) / self.df_resid if self.df_resid else np.nan

    @cached_property
    def rsquared(self) -> float:
        """The share of a constant's objective that the model removes; of zero's, if it has no constant."""
        null = likelihood.null_value(self.problem, self._has_constant)
        return 1 - self._value / null if null > 100 * self.estimate.noise[0] ** 2 else np.nan

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, adjusted for the number of parameters."""
        return 1 - (1 - self.rsquared) * (self.nobs - self._has_constant) / self.df_resid if self.df_resid else np.nan
