"""Marginal effects of the user's variables on the mean of the response."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.rows import LocalRows
from nlinfer.data.columns import Column
from nlinfer.errors import EstimationWarning, InputError, check_choice, warn
from nlinfer.families.links import DIFFERENCE_STEP
from nlinfer.inference.prediction import weighted_total
from nlinfer.report.summary import Summary
from nlinfer.results.coefficients import delta_frame, interval_frame
from nlinfer.results.fit import Fit
from nlinfer.samples.grid import ReferenceGrid

#: A value within this many standard deviations of zero is stepped as if it were that large.
_NEAR_ZERO = 1e-4
#: A step of less than this fraction of its value would be mostly rounding.
_LEAST_STEP = 1e-8

_METHODS = {
    "dydx": "change in the mean, per unit",
    "eydx": "change in the log of the mean, per unit",
    "dyex": "change in the mean, per unit of the variable's log",
    "eyex": "change in the log of the mean, per unit of the variable's log",
}


class _Effects:
    """Effects averaged over a reference grid. An effect is a vector: its value, then its gradient in the parameters."""

    def __init__(self, fit: Fit, method: str, dummy: bool) -> None:
        self.estimate, self.grid = fit.estimate, ReferenceGrid(fit.model.sample)
        self.log_mean, self.log_variable, self.dummy = method.startswith("e"), method.endswith("ex"), dummy
        trials = self.grid.block().extras.get("trials", np.ones(len(self.grid)))
        self.fractions = trials / trials.sum()

    def levels(self, name: str) -> list[Any] | None:
        """Return a variable's values, with the baseline first, if it is discrete."""
        levels = self.grid.levels(name)
        return [0, 1] if levels is None and self.dummy and np.isin(self.grid.observed[name], (0, 1)).all() else levels

    def hold(self, at: str | Mapping[str, Any]) -> None:
        """Hold the given variables at their values, or each continuous one at its mean or median."""
        if not isinstance(at, Mapping):
            check_choice("at", at, ("overall", "mean", "median"))
            names = [] if at == "overall" else [name for name in self.grid.variables if self.levels(name) is None]
            at = {name: getattr(np, at)(self.grid.observed[name]) for name in names}
        for name, value in at.items():
            if np.ndim(value) or pd.isna(value):
                raise InputError(f"at needs one value of {name!r}. Call get_margeff once for each.")
            self.grid.hold(name, value)

    def _total(self, name: str, column: Column, multipliers: Array) -> Array:
        block = self.grid.block({name: column})._replace(weights=multipliers)
        return weighted_total(self.estimate, LocalRows(block), self.log_mean)

    def _slope(self, name: str) -> Array:
        observed, values = np.asarray(self.grid.observed[name], float), np.asarray(self.grid.current(name), float)
        sd = observed.std()
        # Short steps near zero suit a logarithm, and long ones far from it keep rounding small.
        step = np.maximum(DIFFERENCE_STEP * np.clip(np.abs(values), _NEAR_ZERO * sd, sd), _LEAST_STEP * np.abs(values))
        # Splines end with the data, so the step is one-sided there.
        low = np.maximum(values - step, np.minimum(observed.min(), values))
        high = np.minimum(values + step, np.maximum(observed.max(), values))
        multipliers = self.fractions / (high - low) * (values if self.log_variable else 1)
        return self._total(name, high, multipliers) - self._total(name, low, multipliers)

    def of(self, name: str) -> Iterator[tuple[str, Array]]:
        """Yield a variable's average slope, or the contrast of each of its levels with the first."""
        levels = self.levels(name)
        if levels is not None:
            means = [self._total(name, self.grid.filled(name, level), self.fractions) for level in levels]
            for level, mean in zip(levels[1:], means[1:], strict=True):
                yield f"{name}[T.{level}]", mean - means[0]
        elif self.grid.coded_levels(name):
            warn(
                f"The mean jumps as {name!r} moves, so its slope is NaN. Make the steps a column of the data.",
                EstimationWarning,
            )
            yield name, np.full(self.estimate.problem.mean.size + 1, np.nan)
        elif np.ptp(self.grid.observed[name]):
            yield name, self._slope(name)


class MarginalEffects:
    """Average effects on the mean of the response, with delta-method errors.

    Attributes
    ----------
    margeff, margeff_se, tvalues, pvalues : Series
        A value for each continuous variable, and for each level of a factor after its first.
    """

    def __init__(self, fit: Fit, at: str | Mapping[str, Any], method: str, dummy: bool) -> None:
        check_choice("method", method, _METHODS)
        scenario = _Effects(fit, method, dummy)
        scenario.hold(at)
        effects = dict(pair for name in scenario.grid.variables for pair in scenario.of(name))
        if not effects:
            raise InputError("the model has no variable that varies, so it has no marginal effects.")
        self._covariance, self._labels, self._effects = fit.covariance, list(effects), np.array([*effects.values()])
        self._facts = {"Dep. Variable": fit.model.endog_names, "Method": method, "At": str(at)}
        self._note = f"Each is the average {_METHODS[method]}. A level is compared with its factor's first."
        frame = self.summary_frame()
        self.margeff, self.margeff_se, self.tvalues, self.pvalues = (frame[name] for name in frame.columns[:4])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each effect, with the columns of ``Results.to_frame``.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("birthwt")
        >>> res = nlinfer.logit("low ~ lwt + C(smoke)", data).fit()
        >>> list(res.get_margeff().summary_frame().index)
        ['lwt', 'smoke[T.1]']
        """
        return delta_frame(self._covariance, self._labels, self._effects[:, 0], self._effects[:, 1:], alpha)

    to_frame = summary_frame

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``1 - alpha`` intervals, in columns 0 and 1.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("birthwt")
        >>> res = nlinfer.logit("low ~ lwt + C(smoke)", data).fit()
        >>> res.get_margeff().conf_int().loc["lwt"].round(4).tolist()
        [-0.0052, -0.0003]
        """
        return interval_frame(self.summary_frame(alpha))

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the report of the effects.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        Summary

        Examples
        --------
        >>> data = nlinfer.datasets.load("birthwt")
        >>> res = nlinfer.logit("low ~ lwt + C(smoke)", data).fit()
        >>> res.get_margeff().summary().title
        'Marginal Effects'
        """
        return Summary("Marginal Effects", self._facts, self.summary_frame(alpha), [self._note])

    def __repr__(self) -> str:
        return self.summary().as_text()
