"""The leverage of absorbed effects, in rows and in clusters, from sums over their levels.

It is exact for one factor and for balanced ones. The largest factor's is always exact. What that leaves of another
factor is taken level by level, so that a firm's effect rests on its movers alone, and is scaled to the right trace.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.effects import Crossing, Factors, lies_within, reciprocal
from nlinfer.core.linalg import weigh
from nlinfer.inference.whitening import leverage_factor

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


def _cluster_axes(
    factors: Factors, weights: Array | None, clusters: Array
) -> Iterator[tuple[Crossing, Array | None, Array, Array]]:
    """Yield the eigenvectors of each crossed factor's blocks of the hat matrix: one for each level in each cluster.

    They are given by the cells, a mark on the rows that count, the cells' weights, and ``(1 - eigenvalue) ** -0.5``.
    """
    largest = factors.active[0]
    for k in crossed_factors(factors, clusters):
        if k == largest:
            cells = Crossing(clusters, factors.codes[k], (int(clusters.max()) + 1, factors.sizes[k]))
            totals = cells.totals(weights)
            share = totals * cells.of_second(reciprocal(cells.sums(totals, 1)))
            yield cells, None, totals, np.sqrt(leverage_factor(share))
            continue
        cells, totals, left, information, free = _Remainder.of(factors, k, weights)
        power = np.minimum(free * cells.sums(totals * (left > 0), 1) * reciprocal(information), _MOST_LEVELS)
        moving, parts = None, totals * left
        if not np.array_equal(factors.codes[largest], clusters):
            left = left.take(cells.cells)
            cells, moving = Crossing(clusters, factors.codes[k], (int(clusters.max()) + 1, factors.sizes[k])), left > 0
            totals, parts = cells.totals(weigh(moving, weights)), cells.totals(weigh(left, weights))
        parts *= cells.of_second(reciprocal(information))
        yield cells, moving, totals, leverage_factor(parts) ** cells.of_second(power / 2)


def inflate(factors: Factors, weights: Array | None, columns: list[Array], clusters: Array | None) -> None:
    """Multiply whitened `columns`, in place, by ``(I - H) ** -0.5`` for each unit's block H of the hat matrix."""
    if clusters is None:
        inflation = np.sqrt(leverage_factor(1 - residual_fractions(factors, weights)))
        for column in columns:
            column *= inflation
        return
    for cells, marks, totals, inflation in _cluster_axes(factors, weights, clusters):
        axis = marks if weights is None else weigh(np.sqrt(weights), marks)
        gain = (inflation - 1) * reciprocal(totals)
        for column in columns:
            column += weigh((gain * cells.totals(weigh(column, axis))).take(cells.cells), axis)
