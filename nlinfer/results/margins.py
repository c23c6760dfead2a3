"""Marginal effects of the user's variables on the mean of the response."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.rows import LocalRows
from nlinfer.errors import EstimationWarning, InputError, check_choice, warn
from nlinfer.formula.columns import Column, clean
from nlinfer.formula.frame import Table
from nlinfer.inference.prediction import weighted_total
from nlinfer.report.summary import Summary
from nlinfer.results.estimates import Estimates
from nlinfer.results.quantities import delta_frame

_METHODS = {
    "dydx": "change in the mean, per unit",
    "eydx": "change in the log of the mean, per unit",
    "dyex": "change in the mean, per unit of the variable's log",
    "eyex": "change in the log of the mean, per unit of the variable's log",
}


def _filled(name: str, value: Any, count: int) -> Column:
    return clean(name, pd.Series([value])).values[np.zeros(count, np.intp)]


class _Scenario:
    """The fitted rows with some variables held, over which effects are averaged.

    An effect is a vector: its value, then its gradient in the parameters.
    """

    def __init__(self, results: Estimates, method: str, dummy: bool) -> None:
        sample = results.model.sample
        self.estimate, self.reader, self.table = results.estimate, sample.reader, sample.table
        self.method, self.dummy = method, dummy
        self.columns = dict(sample.table.columns)
        trials = self.reader.block(self.table, fitting=False).extras.get("trials")
        self.shares = np.full(results.nobs, 1 / results.nobs) if trials is None else trials / trials.sum()

    def _factors(self, name: str) -> list[tuple[Any, ...]]:
        """Return the levels of each categorical factor that reads a variable."""
        return [f.levels for f in self.reader.design.factors.values() if name in f.inputs and f.levels is not None]

    def levels(self, name: str) -> list[Any] | None:
        """Return a variable's values, with the baseline first, if it is discrete."""
        column, factors = self.table.columns[name], self._factors(name)
        numeric = column.dtype.kind in "fiu"
        if numeric and not factors:
            return [0, 1] if self.dummy and np.isin(column, (0, 1)).all() else None
        values = pd.Series(column).drop_duplicates().sort_values().tolist()
        for levels in factors:
            if set(levels) == set(values):
                return list(levels)
        return values if not numeric or len(values) == len(factors[0]) else None

    def hold(self, at: str | Mapping[str, Any]) -> None:
        """Hold the given variables at their values, or each continuous one at its mean or median."""
        inputs = self.reader.design.inputs
        if not isinstance(at, Mapping):
            check_choice("at", at, ("overall", "mean", "median"))
            names = [] if at == "overall" else [name for name in inputs if self.levels(name) is None]
            at = {name: getattr(np, at)(self.columns[name]) for name in names}
        for name, value in at.items():
            check_choice("variable", name, inputs)
            if np.ndim(value) or pd.isna(value):
                raise InputError(f"at needs one value of {name!r}. Call get_margeff once for each.")
            self.columns[name] = _filled(name, value, len(self.shares))

    def _total(self, name: str, column: Column, multipliers: Array) -> Array:
        block = self.reader.block(Table({**self.columns, name: column}, self.table.index), fitting=False)
        return weighted_total(self.estimate, LocalRows(block._replace(weights=multipliers)), self.method[0] == "e")

    def _slope(self, name: str) -> Array:
        observed, values = (np.asarray(columns[name], float) for columns in (self.table.columns, self.columns))
        spread = observed.std()
        # Short steps near zero suit a logarithm, and long ones far from it keep rounding small.
        step = np.maximum(1e-5 * np.clip(np.abs(values), 1e-4 * spread, spread), 1e-8 * np.abs(values))
        # Splines end with the data, so the step is one-sided there.
        low = np.maximum(values - step, np.minimum(observed.min(), values))
        high = np.minimum(values + step, np.maximum(observed.max(), values))
        multipliers = self.shares / (high - low) * (values if self.method.endswith("ex") else 1)
        return self._total(name, high, multipliers) - self._total(name, low, multipliers)

    def effects(self, name: str) -> Iterator[tuple[str, Array]]:
        """Yield a variable's average slope, or the contrast of each of its levels with the first."""
        levels = self.levels(name)
        if levels is not None:
            means = [self._total(name, _filled(name, level, len(self.shares)), self.shares) for level in levels]
            for level, mean in zip(levels[1:], means[1:], strict=True):
                yield f"{name}[T.{level}]", mean - means[0]
        elif self._factors(name):
            warn(
                f"The mean jumps as {name!r} moves, so its slope is NaN. Make the steps a column of the data.",
                EstimationWarning,
            )
            yield name, np.full(self.estimate.problem.mean.size + 1, np.nan)
        elif np.ptp(self.table.columns[name]):
            yield name, self._slope(name)


class MarginalEffects:
    """Average effects on the mean of the response, with delta-method errors.

    Attributes
    ----------
    margeff, margeff_se, tvalues, pvalues : Series
        A value for each continuous variable, and for each level of a factor after its first.
    """

    def __init__(self, results: Estimates, at: str | Mapping[str, Any], method: str, dummy: bool) -> None:
        check_choice("method", method, _METHODS)
        scenario = _Scenario(results, method, dummy)
        scenario.hold(at)
        effects = dict(pair for name in scenario.reader.design.inputs for pair in scenario.effects(name))
        if not effects:
            raise InputError("the model has no variable that varies, so it has no marginal effects.")
        self._covariance, self._labels, self._effects = results.covariance, list(effects), np.array([*effects.values()])
        self._facts = {"Dep. Variable": results.model.endog_names, "Method": method, "At": str(at)}
        self._note = f"Each is the average {_METHODS[method]}. A level is compared with its factor's first."
        frame = self.summary_frame()
        self.margeff, self.margeff_se, self.tvalues, self.pvalues = (frame[name] for name in frame.columns[:4])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each effect, with the columns of ``Results.to_frame``."""
        return delta_frame(self._covariance, self._labels, self._effects[:, 0], self._effects[:, 1:], alpha)

    to_frame = summary_frame

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``1 - alpha`` intervals, in columns 0 and 1."""
        return self.summary_frame(alpha)[["ci_lower", "ci_upper"]].set_axis([0, 1], axis=1)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the report of the effects."""
        return Summary("Marginal Effects", self._facts, self.summary_frame(alpha), [self._note])

    def __repr__(self) -> str:
        return self.summary().as_text()


class Margins(Estimates):
    """The marginal effects of `Results`."""

    def get_margeff(
        self, at: str | Mapping[str, Any] = "overall", method: str = "dydx", dummy: bool = False
    ) -> MarginalEffects:
        """Return each variable's effect on the mean of the response, through all the terms that it enters.

        Parameters
        ----------
        at : {"overall", "mean", "median"} or dict
            Effects are averaged over the fitted rows, or over their trials. "mean" and "median" first hold each
            continuous variable there, and a dict holds the variables that it names.
        method : {"dydx", "eydx", "dyex", "eyex"}
            An "e" takes the logarithm of the mean or of the variable, so "eyex" is the elasticity.
        dummy : bool
            Whether a numeric 0/1 variable is compared as two levels, not given a slope.
        """
        return MarginalEffects(self, at, method, dummy)
