"""Marginal effects of the user's variables on the mean of the response."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.rows import LocalRows, row_weights
from nlinfer.data.columns import Column
from nlinfer.errors import EstimationWarning, InputError, check_choice, warn
from nlinfer.inference.prediction import weighted_total
from nlinfer.report.summary import Summary
from nlinfer.results.coefficients import delta_frame, interval_frame
from nlinfer.results.fit import Fit
from nlinfer.results.slopes import Path
from nlinfer.samples.grid import ReferenceGrid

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
        weights = row_weights(self.grid.block())  # they include any trials
        self.fractions = weights / weights.sum()
        #: The variables that were found to have no slope.
        self.jumping: dict[str, None] = {}

    def levels(self, name: str) -> list[Any] | None:
        """Return a variable's values, with the baseline first, if it is discrete."""
        levels = self.grid.levels(name)
        if levels is None and self.dummy and np.isin(self.grid.observed[name], (0, 1)).all():
            return [0, 1] if np.ptp(self.grid.observed[name]) else None
        return levels

    def hold(self, at: str | Mapping[str, Any]) -> None:
        """Hold the given variables at their values, or each continuous one at its mean or median."""
        if not isinstance(at, Mapping):
            check_choice("at", at, ("overall", "mean", "median"))
            names = [] if at == "overall" else [name for name in self.grid.variables if self.levels(name) is None]
            at = {name: getattr(np, at)(self.grid.of_each_copy(name)) for name in names}
        for name, value in at.items():
            value = value.item() if isinstance(value, np.ndarray) else value
            if pd.isna(value):
                raise InputError(f"at gives {name!r} a missing value. Give a number or a level.")
            self.grid.hold(name, value)
            if self.grid.levels(name) is None and not (
                isinstance(value, Real | np.bool_) and np.isfinite(float(value))
            ):
                raise InputError(f"at needs a finite number for {name!r}; got {value!r}.")

    def _total(self, name: str, column: Column, multipliers: Array) -> Array:
        block = self.grid.block({name: column})._replace(weights=multipliers)
        return weighted_total(self.estimate, LocalRows(block), self.log_mean)

    def _slope(self, name: str, path: Path) -> Array:
        low, high = path.brackets()
        multipliers = self.fractions / (high - low) * (path.values if self.log_variable else 1)
        return self._total(name, high, multipliers) - self._total(name, low, multipliers)

    def of(self, name: str) -> Iterator[tuple[str, Array]]:
        """Yield a variable's average slope, or the contrast of each of its levels with the first."""
        levels = self.levels(name)
        if levels is not None:
            means = [self._total(name, self.grid.filled(name, level), self.fractions) for level in levels]
            for level, mean in zip(levels[1:], means[1:], strict=True):
                yield f"{name}[T.{level}]", mean - means[0]
        elif np.ptp(self.grid.observed[name]):
            path = Path(self.estimate, self.grid, name)
            if self.grid.coded_levels(name) or path.jumps():
                yield from self._across_jump(name)
            else:
                yield name, self._slope(name, path)

    def _across_jump(self, name: str) -> Iterator[tuple[str, Array]]:
        """Yield the contrast of a variable that has only two values. Any other has no slope to report."""
        values = self.grid.distinct(name)
        if len(values) == 2:
            first, second = (self._total(name, self.grid.filled(name, value), self.fractions) for value in values)
            yield f"{name}[T.{values[1]}]", second - first
        else:
            self.jumping[name] = None
            yield name, np.full(self.estimate.problem.mean.size + 1, np.nan)

    @np.errstate(all="ignore")
    def of_all(self) -> dict[str, Array]:
        """Return the effects of every variable, by label."""
        effects = dict(pair for name in self.grid.variables for pair in self.of(name))
        if not effects:
            raise InputError("the model has no variable that varies, so it has no marginal effects.")
        return effects

    def on_grid(self, at: str | Mapping[str, Any]) -> tuple[pd.Index, Array]:
        """Return the labels and the effects, with a further level for each variable that `at` gives a list for."""
        lists = {name: values for name, values in at.items() if np.ndim(values)} if isinstance(at, Mapping) else {}
        for name, values in lists.items():
            if np.ndim(values) > 1 or not len(values):
                raise InputError(f"at needs a value of {name!r}, or a list of values; got {values!r}.")
        found = []
        for point in product(*lists.values()):
            self.hold({**at, **dict(zip(lists, point, strict=True))} if isinstance(at, Mapping) else at)
            found.append((point, self.of_all()))
        labels = dict.fromkeys(label for _, effects in found for label in effects)
        rows = [((label, *point), effects[label]) for label in labels for point, effects in found if label in effects]
        keys, vectors = zip(*rows, strict=True)
        index = pd.MultiIndex.from_tuples(keys, names=[None, *lists]) if lists else pd.Index(list(labels))
        return index, np.array(vectors)


def average_effects(fit: Fit, alpha: float) -> pd.DataFrame:
    """Return the table of each variable's average effect on the response, with its df, and NaN at a jump."""
    labels, effects = _Effects(fit, "dydx", dummy=True).on_grid("overall")
    frame = delta_frame(fit.covariance, labels, effects[:, 0], effects[:, 1:], alpha)
    return frame.assign(df=fit.covariance.df(effects[:, 1:])[0])


class MarginalEffects:
    """Average effects on the mean of the response, with delta-method errors.

    Attributes
    ----------
    margeff, margeff_se, tvalues, pvalues : Series
        A value for each continuous variable, and for each level of a factor after its first. On a grid, the
        index has a further level for each variable that was given several values.
    """

    def __init__(self, fit: Fit, at: str | Mapping[str, Any], method: str, dummy: bool) -> None:
        check_choice("method", method, _METHODS)
        scenario = _Effects(fit, method, dummy)
        self._covariance, (self._labels, self._effects) = fit.covariance, scenario.on_grid(at)
        for name in scenario.jumping:
            warn(
                f"The mean jumps as {name!r} moves, so its slope is NaN. Make the steps a column of the data.",
                EstimationWarning,
            )
        self._facts = {"Dep. Variable": fit.model.endog_names, "Method": method, "At": str(at)}
        average = "weighted average" if np.ptp(scenario.fractions) else "average"
        self._note = f"Each is the {average} {_METHODS[method]}. A level is compared with its factor's first."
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
        return delta_frame(self._covariance, self._labels.copy(), self._effects[:, 0], self._effects[:, 1:], alpha)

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
