"""How the variance of a new observation changes from row to row, beyond what its family and its weight say.

A few one-parameter curves are fitted to the sizes of the residuals, by pseudo-likelihood (Carroll and Ruppert 1988,
chapter 3). See "New observations" in docs/methods.md.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.rows import Block

#: A trend whose chi-square is below this, the 10% point, is ignored. Beyond it, more and more of the trend is kept.
_LEAST_EVIDENCE = 2.71
#: The powers of the mean that a standard deviation may follow: one half is a count's, and one a constant CV.
_POWERS = np.linspace(-2, 2, 100)
#: The ratios between the standard deviations at the two ends of the data, in steps of a tenth.
_RATIOS = np.geomspace(1.05, 1e4, 97)
#: The excess of a count's dispersion over one at the largest size, in steps of a twentieth.
_EXCESSES = np.geomspace(1e-2, 1e8, 461)
#: However little is known of a variance, its t quantile stops here, at over twice the normal's.
_FEWEST_DF = 2.0


class ResidualTable(NamedTuple):
    """The Pearson residuals of a fit, pooled over rows of nearly the same size.

    Attributes
    ----------
    sizes : ndarray, (bins,)
        What the spread may change with, in rising order.
    counts : ndarray, (bins,)
        Residual degrees of freedom: the sum of one less the leverage.
    sums, squares : ndarray, (bins,)
        Weighted by those counts, the sums of a power of the studentised residuals' sizes, and of its square.
    df : float
        The degrees of freedom of a single variance for all rows, which clusters reduce.
    """

    sizes: Array
    counts: Array
    sums: Array
    squares: Array
    df: float

    def average(self, values: Array) -> Array:
        """Average a value for each bin over the rows."""
        return values @ self.counts / self.counts.sum()


def trend_df(table: ResidualTable, trend: Callable[[Array], Array], sizes: Array) -> Array:
    """Return the df of a variance at `sizes`, when its log was regressed on `trend`."""
    fitted = trend(table.sizes)
    centre = table.average(fitted)
    distance = (trend(sizes.clip(*table.sizes[[0, -1]])) - centre) ** 2 / table.average((fitted - centre) ** 2)
    return np.maximum(table.df / (1 + distance), min(table.df, _FEWEST_DF))


@dataclass(frozen=True)
class Spread:
    """A variance, relative to the fit's pooled one: ``level * shape(size)**weight``."""

    table: ResidualTable
    shape: Callable[[Array], Array]
    level: float = 1.0
    weight: float = 1.0

    def at(self, sizes: Array) -> Array:
        """Return the relative variance. Beyond the data it goes on rising, but never falling."""
        nearest = sizes.clip(*self.table.sizes[[0, -1]])
        return self.level * np.fmax(self.shape(sizes), self.shape(nearest)) ** self.weight

    def df(self, sizes: Array) -> Array:
        """Return its degrees of freedom."""
        return trend_df(self.table, lambda at: np.log(self.shape(at)), sizes)


class SpreadRule(ABC):
    """The ways in which a family's dispersion may change, and the choice among them."""

    #: The power of the residuals' sizes that is fitted.
    power: ClassVar[float] = 2.0

    def size(self, block: Block, mean: Array) -> Array:
        """Return what the dispersion may change with."""
        return mean

    @abstractmethod
    def fit(self, table: ResidualTable) -> Spread | None:
        """Return the spread that the residuals show, or None if one dispersion serves."""


def _power_of_mean(inner: float, outer: float, power: Array, mean: Array) -> Array:
    # Beyond the data it grows no faster than the mean, and stops halfway to zero, where it would be infinite.
    ratio = np.maximum(mean / outer, inner / outer / 2)
    return ratio ** (2 * np.where(ratio > 1, np.minimum(power, 1), power))


def _straight(quiet: float, noisy: float, ratio: Array, mean: Array) -> Array:
    return (1 + (ratio - 1) * np.maximum((mean - quiet) / (noisy - quiet), 0)) ** 2


def _exponential(quiet: float, noisy: float, ratio: Array, mean: Array) -> Array:
    # Beyond the data it goes on along its tangent, since an exponential soon dwarfs any mean.
    place = (mean - quiet) / (noisy - quiet)
    return (ratio ** np.minimum(place, 1) * (1 + np.log(ratio) * np.maximum(place - 1, 0))) ** 2


def _constant_plus_proportional(edge: float, ratio: Array, mean: Array) -> Array:
    return 1 + (ratio**2 - 1) * (mean / edge) ** 2


class MeanTrend(SpreadRule):
    """A standard deviation that is straight, exponential or a power in the mean, or constant plus proportional."""

    def _shapes(self, low: float, high: float) -> list[tuple[Callable[..., Array], Array]]:
        """Return each kind of curve, with the values of its parameter to try."""
        inner, outer = sorted((low, high), key=abs)
        shapes: list[tuple[Callable[..., Array], Array]] = [
            (partial(_straight, low, high), _RATIOS),
            (partial(_straight, high, low), _RATIOS),
            (partial(_exponential, low, high), _RATIOS),
            (partial(_exponential, high, low), _RATIOS),
            (partial(_constant_plus_proportional, outer), _RATIOS),
        ]
        return [*shapes, (partial(_power_of_mean, inner, outer), _POWERS)] if low > 0 or high < 0 else shapes

    def _misfit(self, table: ResidualTable, variances: Array) -> Array:
        """Return minus the log pseudo-likelihood of a row, at the best multiple of each curve of `variances`."""
        expected = variances ** (self.power / 2)
        return np.log((table.sums / expected).sum(-1) / table.counts.sum()) + table.average(np.log(expected))

    def _noise(self, table: ResidualTable, variances: Array) -> float:
        """Return the squared coefficient of variation of the residuals' powers, and at least a normal law's."""
        expected = variances ** (self.power / 2)
        observed = table.counts.sum() * (table.squares / expected**2).sum() / (table.sums / expected).sum() ** 2
        normal = np.sqrt(np.pi) * special.gamma(self.power + 0.5) / special.gamma((self.power + 1) / 2) ** 2
        return float(max(observed, normal) - 1)

    def fit(self, table: ResidualTable) -> Spread | None:
        constant = float(self._misfit(table, np.ones(len(table.sizes))))
        least, best = constant, None
        for kind, values in self._shapes(*table.sizes[[0, -1]]):
            misfits = np.nan_to_num(self._misfit(table, kind(values[:, None], table.sizes)), nan=np.inf)
            if misfits.min() < least:
                least, best = misfits.min(), partial(kind, values[misfits.argmin()])
        if best is None:
            return None
        evidence = 2 * table.df * (constant - least) / self._noise(table, best(table.sizes))
        if not evidence > _LEAST_EVIDENCE:
            return None
        weight = 1 - (_LEAST_EVIDENCE / evidence) ** 2
        level = (table.sums / best(table.sizes) ** (weight * self.power / 2)).sum() / table.sums.sum()
        return Spread(table, best, level ** (2 / self.power), weight)


class RobustMeanTrend(MeanTrend):
    """The same, from the roots of the residuals' sizes, which outliers move little."""

    power = 0.5


def _rising_dispersion(slope: Array, size: Array) -> Array:
    return 1 + slope * size


class CountTrend(SpreadRule):
    """A negative binomial's dispersion, ``1 + alpha * mean``, where that fits better than a constant one."""

    def fit(self, table: ResidualTable) -> Spread | None:
        pooled = table.sums.sum() / table.counts.sum()
        if not pooled > 1:
            return None
        slopes = _EXCESSES / table.sizes[-1]
        dispersions = _rising_dispersion(slopes[:, None], table.sizes)
        misfits = (table.sums / dispersions).sum(-1) / table.counts.sum() + table.average(np.log(dispersions))
        if not misfits.min() < 1 + np.log(pooled):
            return None
        return Spread(table, partial(_rising_dispersion, slopes[misfits.argmin()]), 1 / pooled)


class TrialsTrend(CountTrend):
    """A beta-binomial's dispersion, ``1 + correlation * (trials - 1)``, where that fits better than a constant one."""

    def size(self, block: Block, mean: Array) -> Array:
        return block.extras.get("trials", np.ones(len(mean))) - 1
