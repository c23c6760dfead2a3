"""Serial correlation by a column of times. With several rows a period it is Driscoll and Kraay's (1998).

The scores are summed within each period. Given a number of lags, those sums are paired under Bartlett's weights by
their distance in time. Otherwise they are projected on a few cosines (Lazarus, Lewis, Stock and Watson 2018).
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import gram, transpose
from nlinfer.core.rows import Block, LocalRows
from nlinfer.errors import InputError
from nlinfer.inference.covariance.base import FixedFreedom, default_freedom
from nlinfer.inference.covariance.sandwich import Dependence, Meat, Whiten, blind_directions, summed_curvature
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.whitening import leverage

#: Lazarus and others' rule: T periods get this many times T^(2/3) cosines.
_COSINES = 0.4
#: A direction whose whitened length lies within one period, to this accuracy, has scores that sum to nothing.
_ONE_PERIOD = 1e-9


def _period_sums(whiten: Whiten, count: int, joint: bool, raw: Block) -> tuple[Any, ...]:
    block = whiten(raw)
    scores = block.x * block.y[:, None]
    sums = np.array([np.bincount(np.asarray(raw.clusters), row, count) for row in scores.reshape(-1, len(raw.y))])
    # The design times a function of the period that differs for each: its moments show what rests on one period.
    marks = np.random.default_rng(0).permutation(count)[raw.clusters] / count
    moments = np.array([gram(block.x, marks), gram(block.x, marks * marks)])
    blind = blind_directions(block.x, leverage(block))
    return sums.reshape(1 if joint else len(scores), -1, count), summed_curvature(block), blind, moments


def _within_one_period(moments: Array) -> Array | float:
    """Return the Gram matrix of the whitened directions that only one period's rows see, as a period's dummy is."""
    if not np.isfinite(moments).all():
        return 0.0
    means, axes = np.linalg.eigh(moments[0])
    spread = np.einsum("bij,bik,bkj->bj", axes, moments[1], axes) - means**2
    return gram(axes, (spread < _ONE_PERIOD**1.5) & (moments[1].diagonal(0, 1, 2)[:, None] @ axes**2 > 0)[:, 0])


def _bartlett(sums: Array, times: Array, lags: int) -> tuple[Array, float]:
    """Return the weighted sum of the products of periods' `sums`, and the sum of the squared weights."""
    matrix, squares = gram(sums), float(len(times))
    for apart in range(1, len(times)):
        weights = np.maximum(1 - (times[apart:] - times[:-apart]) / (lags + 1), 0)
        if not weights.any():
            break
        products = (sums[..., apart:] * weights) @ transpose(sums[..., :-apart])
        matrix, squares = matrix + products + transpose(products), squares + 2 * weights @ weights
    return matrix, squares


def _cosines(sums: Array) -> tuple[Array, int]:
    """Return the average product of the slowest cosine transforms of periods' `sums`, and their number."""
    from scipy import fft

    periods = sums.shape[-1]
    count = min(max(round(_COSINES * periods ** (2 / 3)), 1), periods - 1)
    return gram(fft.dct(sums, norm="ortho")[..., 1 : count + 1]) * periods / count, count


@dataclass(frozen=True)
class Periods(Dependence):
    """Rows that are near in time may be correlated. The rows' clusters number their periods.

    Attributes
    ----------
    in_order : Dependence
        Serves a single series once its rows are sorted, unless its gaps matter.
    times : ndarray
        The time of each period, in steps.
    corrected : bool, optional
        Whether the meat is multiplied by ``n / (n - p)``. Unless it is False, a panel's is by ``T / (T - 1)``.
    """

    in_order: Dependence
    times: Array = field(compare=False)
    maxlags: int | None = None
    corrected: bool | None = None

    @property
    def resampling(self) -> str:  # type: ignore[override]
        raise InputError(
            "the block bootstrap goes by the order of the rows, not by a time column. For one series, sort the rows "
            "and leave out time; for a panel, cluster by stretches of periods."
        )

    def meat(self, estimate: Estimate, whiten: Whiten, joint: bool = False) -> Meat:
        rows, periods = estimate.informative, len(self.times)
        single, regular = rows.count == periods, np.allclose(np.diff(self.times), 1)
        if single and isinstance(rows, LocalRows) and (regular or self.maxlags is None):
            block = rows.whole()
            ordered = LocalRows(block.take(np.argsort(np.asarray(block.clusters)))._replace(clusters=None))
            return self.in_order.meat(replace(estimate, informative=ordered), whiten, joint)
        sums, curvature, blind, moments = rows.reduce(partial(_period_sums, whiten, periods, joint))
        blind = blind if single else blind + _within_one_period(moments)
        if self.maxlags is None:
            matrix, count = _cosines(sums)
            freedom, detail = FixedFreedom(count), f"{count} cosine{'s' * (count != 1)}"
        else:
            matrix, squares = _bartlett(sums, self.times, self.maxlags)
            # Satterthwaite's degrees of freedom for this weighted sum, if the periods were independent.
            freedom = default_freedom(estimate) if single else FixedFreedom(min(periods**2 / squares, periods - 1))
            detail = f"Bartlett weights over {self.maxlags} lag{'s' * (self.maxlags != 1)}"
        matrix = matrix * (1 if single or self.corrected is False else periods / (periods - 1))
        if self.corrected:
            matrix = matrix * (estimate.nobs / np.maximum(estimate.nobs - estimate.rank, 1))[: len(matrix), None, None]
        detail = f", {'' if single else 'Driscoll-Kraay, '}{periods:,} periods, {detail}"
        return Meat(matrix, curvature, blind if np.any(blind) else None, freedom, detail)
