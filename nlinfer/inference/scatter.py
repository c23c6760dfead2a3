"""What a fit's residuals say about the scatter of a new observation: its trend, and the part that clusters share.

A covariance that pools the variance takes the model at its word, and so do the limits. A sandwich does not.
See "New observations" in docs/methods.md.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.means import Mean
from nlinfer.core.rows import Block, Rows
from nlinfer.families.base import Family
from nlinfer.families.spread import ResidualTable, Spread, SpreadRule, trend_df
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.measures import Measures
from nlinfer.inference.residuals import mean_response, score_rows
from nlinfer.inference.whitening import leverage, leverage_factor
from nlinfer.solvers.variance_function import VarianceFunction

#: Rows are pooled by the log-odds of their place in the range of sizes, out to this, in steps of `_BIN_WIDTH`.
#: So sizes that span six decades are told apart to 5% at either end.
_FARTHEST, _BIN_WIDTH = 14.0, 0.05
_BINS = round(2 * _FARTHEST / _BIN_WIDTH) + 1
#: Sizes that differ by less than this fraction differ by rounding.
_SAME_SIZE = 1e-9
#: A robust fit's residuals are cut at this multiple of their upper decile, so that no gross outlier makes a trend.
_OUTLYING = 3.0
#: With fewer degrees of freedom than this between clusters, the model fits their effects itself.
_FEWEST_BETWEEN = 0.5
#: Satterthwaite's df are too many just when few clusters happen to agree, so for the df the variance between them is
#: taken this many standard errors higher. Chosen in tests/benchmarks/levels_predictions.py.
_CAUTION = 3.0


class Clustering(NamedTuple):
    """A one-way analysis of the residuals' variance, between and within clusters.

    Attributes
    ----------
    inflation : float
        The variance of a row in a new cluster, over the pooled one, which the fit has drawn toward its own clusters.
    correlation : float
        The fraction of that variance which a cluster shares.
    df : float
        Satterthwaite's degrees of freedom of it.
    """

    inflation: float
    correlation: float
    df: float


def _cluster_sums(block: Block) -> tuple[Array, Array, float]:
    """Return a block's clusters; their sums of ones, of residuals and of each column; and its sum of squares."""
    present, codes = np.unique(np.asarray(block.clusters), return_inverse=True)
    sums = [np.bincount(codes, values) for values in (np.ones(len(codes)), block.y, *block.x)]
    return present, np.array(sums), float(block.y @ block.y)


def _clustering(scores: Rows, df_resid: float) -> Clustering | None:
    codes, parts, squares = zip(*scores.map(_cluster_sums), strict=True)
    places = np.unique(np.concatenate(codes), return_inverse=True)[1]
    sizes, residuals, *columns = (np.bincount(places, values) for values in np.hstack(parts))
    clusters, nobs, total = len(sizes), sizes.sum(), sum(squares)
    between_df = clusters - sum(column**2 @ (1 / sizes) for column in columns)
    within_df = df_resid - between_df
    if between_df < _FEWEST_BETWEEN or within_df < 1 or not total > 0:
        return None
    between_squares = residuals**2 @ (1 / sizes)
    between, within = between_squares / between_df, (total - between_squares) / within_df
    shared, own = between * clusters / nobs, within * (1 - clusters / nobs)
    variance = shared + own
    most = shared * (1 + _CAUTION * np.sqrt(2 / between_df))
    df = (most + own) ** 2 / (most**2 / between_df + own**2 / within_df)
    return Clustering(max(variance * df_resid / total, 1), max(1 - within / variance, 0), min(df, df_resid))


def _sizes(rule: SpreadRule, mean: Mean, family: Family, params: Array, block: Block) -> Array:
    return rule.size(block, mean_response(mean, family, params, block))


def _span(sizes: Callable[[Block], Array], block: Block) -> tuple[float, float]:
    found = sizes(block)
    return found.min(initial=np.inf), found.max(initial=-np.inf)


def _beside_sizes(sizes: Callable[[Block], Array], scores: Block, block: Block) -> Block:
    return scores.with_extras(size=sizes(block))


def _residual_size(block: Block) -> Array:
    return np.where(block.y == 0, np.nan, np.abs(block.y))


def _tabulate(low: float, high: float, power: float, most: float, robust: bool, block: Block) -> tuple[Array]:
    size, hat = block.extras["size"], leverage(block)
    # A robust fit passes through a few rows, and leaves the others as they are.
    factor = 1.0 * (block.y != 0) if robust else leverage_factor(hat)
    counts = factor if robust else (1 - hat) * (factor > 0)
    powers = (np.minimum(np.abs(block.y), most) * np.sqrt(factor)) ** power
    log_odds = np.log(np.maximum(size - low, 0) / np.maximum(high - size, 0)).clip(-_FARTHEST, _FARTHEST)
    bins = np.rint((log_odds + _FARTHEST) / _BIN_WIDTH).astype(np.intp)
    return (np.array([np.bincount(bins, counts * values, _BINS) for values in (size, 1, powers, powers**2)]),)


def _standardized(
    residuals: Callable[[Block], Array], sizes: Callable[[Block], Array], spread: Spread, block: Block
) -> Array:
    return residuals(block) / np.sqrt(spread.at(sizes(block)))


class _Standardized(Measures):
    """The measures of a fit, with a `spread` divided out of its residuals."""

    def __init__(self, covariance: FitCovariance, sizes: Callable[[Block], Array], spread: Spread) -> None:
        super().__init__(covariance)
        self._sizes, self._spread = sizes, spread

    @property
    def _residuals(self) -> Callable[[Block], Array]:
        return partial(_standardized, super()._residuals, self._sizes, self._spread)


def _log_size(sizes: Array) -> Array:
    return np.log(np.abs(sizes))


class Scatter:
    """The variance of new observations, relative to the one that a single fit's `measures` pool."""

    def __init__(self, covariance: FitCovariance, measures: Measures) -> None:
        self._covariance, self._measures = covariance, measures
        self._estimate, self._family = covariance.estimate, covariance.estimate.family
        self._rule = self._family.spread_rule

    @cached_property
    def clustering(self) -> Clustering | None:
        """What the clusters share, if there are any whose effects the model leaves in its residuals."""
        if not self._covariance.kind.clustered:
            return None
        return _clustering(score_rows(self._estimate), self._measures.df_resid)

    def _sizes(self, rule: SpreadRule) -> Callable[[Block], Array]:
        return partial(_sizes, rule, self._estimate.problem.mean, self._family, self._estimate.params)

    @cached_property
    def _table(self) -> ResidualTable | None:
        """The residuals by size, unless they cannot show a trend."""
        rows, robust = self._estimate.problem.rows, self._family.robust
        if self._rule is None or self._measures.df_resid < 2:
            return None
        sizes = self._sizes(self._rule)
        lows, highs = zip(*rows.map(partial(_span, sizes)), strict=True)
        low, high = min(lows), max(highs)
        if not _SAME_SIZE * max(abs(low), abs(high)) < high - low < np.inf:
            return None
        scores = score_rows(self._estimate, raw=True).transform(partial(_beside_sizes, sizes), rows)
        most = _OUTLYING * scores.quantiles(_residual_size, [0.9]).item() if robust else np.inf
        (sums,) = scores.reduce(partial(_tabulate, low, high, self._rule.power, most, robust))
        size_sums, counts, powers, squares = sums[:, sums[1] > 0]
        if len(counts) < 2 or not powers.sum() > 0:
            return None
        df = self._measures.df_resid if self.clustering is None else self.clustering.df
        return ResidualTable(size_sums / counts, counts, powers, squares, df)

    @cached_property
    def _has_fitted_trend(self) -> bool:
        """Whether the model has estimated a trend of its own, which the weights of new rows already follow."""
        learned = self._estimate.nuisance
        return learned is not None and isinstance(learned.rule, VarianceFunction) and bool(learned.values)

    @cached_property
    def spread(self) -> Spread | None:
        """The trend in the residuals' sizes, if the covariance allows for one and the data show it."""
        if self._rule is None or self._covariance.kind.pools_variance or self._has_fitted_trend or self._table is None:
            return None
        return self._rule.fit(self._table)

    @cached_property
    def noise(self) -> Measures:
        """What the family consults. A robust one takes its limits from residuals, which must be free of the trend."""
        if self._rule is None or self.spread is None or not self._family.robust:
            return self._measures
        return _Standardized(self._covariance, self._sizes(self._rule), self.spread)

    def at(self, block: Block, mean: Array, replicates: float) -> tuple[Array, Array]:
        """Return the factor on the variance of the average of `replicates` at each new row, and that variance's df.

        The df are infinite where nothing was learned beyond the pooled variance. Replicates share their new cluster.
        """
        factor, df = np.ones(len(mean)), np.full(len(mean), np.inf)
        if self.clustering is not None:
            factor *= self.clustering.inflation * (1 + (replicates - 1) * self.clustering.correlation)
            df[:] = self.clustering.df
        if self._rule is not None and self.spread is not None:
            sizes = self._rule.size(block, mean)
            factor, df = factor * self.spread.at(sizes), self.spread.df(sizes)
        elif self._has_fitted_trend and self._table is not None:
            df = np.fmin(df, trend_df(self._table, _log_size, mean))
        return factor, np.full(len(mean), np.inf) if self._covariance.kind.use_t is False else df
