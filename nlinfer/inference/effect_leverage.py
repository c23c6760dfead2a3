"""The leverage of absorbed effects, in rows and in clusters, from sums over their levels.

It is exact for one factor and for balanced ones. Otherwise, what the
largest factor leaves of another is taken level by level, so that a firm's effect rests on its movers alone, and is
scaled to the right trace.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.effects import Crossing, Factors, lies_within, reciprocal
from nlinfer.core.linalg import weigh
from nlinfer.inference.whitening import leverage_factor
from nlinfer.solvers.absorbed import by_blocks

#: A cell with all but this fraction of its level's weight in the largest factor is that whole level.
_WHOLE = 1e-12
#: A move informs two levels, so it has at most twice the leverage that one of them shows.
_MOST_LEVELS = 2


def _level_weights(factors: Factors, k: int, weights: Array | None) -> Array:
    return factors.counts[k] if weights is None else np.bincount(factors.codes[k], weights, factors.sizes[k])


class _Remainder(NamedTuple):
    """What the largest factor leaves of another one's weights.

    Attributes
    ----------
    crossing : Crossing
    totals, left : ndarray, (cells,)
        The weight of each cell of the two, and the fraction of that which is left.
    information : ndarray, (levels,)
        The weight that is left in each level.
    free : ndarray, (levels,)
        The fraction of the effects in each level's connected set that are not redundant.
    """

    crossing: Crossing
    totals: Array
    left: Array
    information: Array
    free: Array

    @classmethod
    def of(cls, factors: Factors, k: int, weights: Array | None) -> _Remainder:
        crossing = factors.crossings[factors.active[0], k]
        totals = crossing.totals(weights)
        left = 1 - totals * crossing.of_first(reciprocal(crossing.sums(totals, 0)))
        left[left < _WHOLE] = 0
        sets = crossing.components[1]
        return cls(crossing, totals, left, crossing.sums(totals * left, 1), 1 - 1 / np.bincount(sets)[sets])


def residual_fractions(factors: Factors, weights: Array | None) -> Array:
    """Return one less each row's leverage. Beyond the largest factor, what each one leaves is multiplied."""
    largest, *others = factors.active
    first = 1 - weigh(reciprocal(_level_weights(factors, largest, weights)).take(factors.codes[largest]), weights)
    fractions = first
    for k in others:
        crossing, _, left, information, free = _Remainder.of(factors, k, weights)
        leverage = weigh((left * crossing.of_second(free * reciprocal(information))).take(crossing.cells), weights)
        fractions = fractions * np.maximum(1 - leverage * reciprocal(first), 0)
    return fractions


def crossed_factors(factors: Factors, clusters: Array) -> list[int]:
    """Return the factors that have a level in several clusters."""
    return [k for k in factors.active if not lies_within(factors.codes[k], factors.sizes[k], clusters)]


class _Axes(NamedTuple):
    """The eigenvectors of a factor's blocks of the hat matrix: one for each level in each cluster.

    Attributes
    ----------
    cells : Crossing
        Of the clusters and the levels.
    counted : ndarray of bool, (n,), optional
        The rows that inform their level, if not all do.
    gain : ndarray, (cells,)
        ``(1 - eigenvalue) ** -0.5 - 1``, over the weight of those rows.
    """

    cells: Crossing
    counted: Array | None
    gain: Array

    @classmethod
    def of(cls, factors: Factors, k: int, weights: Array | None, clusters: Array) -> _Axes:
        largest, shape, counted = factors.active[0], (int(clusters.max()) + 1, factors.sizes[k]), None
        if k == largest:
            cells = Crossing(clusters, factors.codes[k], shape)
            totals = cells.totals(weights)
            parts, information, power = totals.copy(), cells.sums(totals, 1), np.ones(shape[1])
        else:
            cells, totals, parts, information, free = _Remainder.of(factors, k, weights)
            power = np.minimum(free * cells.sums(totals * (parts > 0), 1) * reciprocal(information), _MOST_LEVELS)
            if clusters is factors.codes[largest]:
                parts *= totals
            else:
                left, cells = parts.take(cells.cells), Crossing(clusters, factors.codes[k], shape)
                counted = left > 0
                totals, parts = cells.totals(weigh(counted, weights)), cells.totals(weigh(left, weights))
        parts *= cells.of_second(reciprocal(information))
        gain = leverage_factor(parts)
        gain **= cells.of_second(power / 2)
        gain -= 1
        gain *= reciprocal(totals)
        return cls(cells, counted, gain)

    def inflate(self, column: Array, weights: Array | None) -> None:
        """Apply the gains to a whitened column, in place."""

        def along(values: Array, rows: slice) -> Array:
            values = weigh(values, None if weights is None else np.sqrt(weights[rows]))
            return weigh(values, None if self.counted is None else self.counted[rows])

        scaled = np.empty(len(column))
        by_blocks(lambda rows: np.copyto(scaled[rows], along(column[rows], rows)), len(column))
        shifts = self.cells.totals(scaled)
        shifts *= self.gain

        def shift(rows: slice) -> None:
            column[rows] += along(shifts.take(self.cells.cells[rows]), rows)

        by_blocks(shift, len(column))


def inflation(factors: Factors, weights: Array | None, clusters: Array | None) -> Callable[[Array], None]:
    """Return what multiplies a whitened column, in place, by ``(I - H) ** -0.5`` for each unit's block H."""
    if clusters is None:
        return partial(_scale, np.sqrt(leverage_factor(1 - residual_fractions(factors, weights))))
    every = [_Axes.of(factors, k, weights, clusters) for k in crossed_factors(factors, clusters)]

    def inflate(column: Array) -> None:
        for axes in every:
            axes.inflate(column, weights)

    return inflate


def _scale(factors: Array, column: Array) -> None:
    column *= factors
