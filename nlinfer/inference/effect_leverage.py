"""The leverage of absorbed effects, in rows and in clusters, from sums over their levels.

It is exact for one factor and for balanced ones. Otherwise, what the largest factor leaves of another is taken level by
level, so that a firm's effect rests on its movers alone, and is scaled to the right trace.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.codes import Crossing, cross, lies_within, tally
from nlinfer.core.effects import Factors
from nlinfer.core.linalg import reciprocal, weigh
from nlinfer.core.pieces import Piece, Pieces
from nlinfer.core.rows import LocalRows, Rows, add_up
from nlinfer.inference.whitening import leverage_factor

#: A cell with all but this fraction of its level's weight in the largest factor is that whole level.
_WHOLE = 1e-12
#: A move informs two levels, so it has at most twice the leverage that one of them shows.
_MOST_LEVELS = 2
#: Stands for the weight of an empty cell, which has no inflation to divide by it.
_TINY = np.finfo(float).tiny


class Units(NamedTuple):
    """The sampling units of a fit with absorbed effects, which are its rows or its clusters.

    Attributes
    ----------
    pieces : Pieces
        An order of the rows in which no unit spans two pieces.
    clusters : ndarray, (n,), optional
        In that order.
    crossed : list of int
        The active factors whose effects have a leverage in the units. Those that lie within clusters have none.
    """

    pieces: Pieces
    clusters: Array | None
    crossed: list[int]

    @classmethod
    def of(cls, factors: Factors, rows: Rows) -> Units:
        """Return the units of the fitted `rows`."""
        assert isinstance(rows, LocalRows)
        if not rows.clustered:
            return cls(factors.pieces, None, factors.active)
        clusters = rows.clusters()
        arranged = factors.pieces.arrange(clusters)
        crossed = [k for k in factors.active if not lies_within(factors.codes[k], factors.sizes[k], arranged)]
        if (pieces := factors.pieces.holding(arranged)) is not None:
            return cls(pieces, arranged, crossed)
        pieces = Pieces.of(clusters, tally(clusters, int(clusters.max()) + 1))
        return cls(pieces, pieces.arrange(clusters), crossed)


class _Effect(NamedTuple):
    """What informs one factor's effects: all the rows' weight for the largest, and otherwise what that leaves of it.

    Attributes
    ----------
    codes : ndarray, (n,)
    left : callable, optional
        Gives the fraction that is left of each row's weight in a piece, unless all is.
    precision : ndarray, (levels,)
        One over the weight that is left in each level.
    free : ndarray, (levels,)
        The fraction of the effects in each level's connected set that are not redundant.
    power : ndarray, (levels,)
        The multiple of a level's own leverage in a cluster that its informing rows have.
    """

    codes: Array
    left: Callable[[Piece], Array] | None
    precision: Array
    free: Array
    power: Array

    def inflate(self, piece: Piece, clusters: Array, weights: Array | None, columns: Sequence[Array]) -> None:
        """Multiply a piece's whitened columns, in place, by ``(I - H) ** -0.5`` for each cluster's block H.

        A block has an eigenvector for each level: the root weights of the rows that inform it.
        """
        left = None if self.left is None else self.left(piece)
        informing = slice(None) if left is None or left.all() else np.flatnonzero(left)
        clusters, weights = clusters[informing], None if weights is None else weights[informing]
        if not len(clusters):
            return
        cells = cross(clusters, self.codes[piece.rows][informing], (piece.size, len(self.precision)))
        totals = cells.totals(weights)
        parts = totals if left is None else cells.totals(weigh(left[informing], weights))
        inflation = leverage_factor(parts * cells.spread(self.precision, 1)) ** cells.spread(self.power / 2, 1)
        gain, root = (inflation - 1) / np.maximum(totals, _TINY), None if weights is None else np.sqrt(weights)
        for column in columns:
            shifts = gain * cells.totals(weigh(column[informing], root))
            column[informing] += weigh(shifts.take(cells.cells), root)


def _of_largest(factors: Factors, weights: Array | None) -> _Effect:
    k = factors.active[0]
    ones = np.ones(factors.sizes[k])
    return _Effect(factors.codes[k], None, reciprocal(factors.weights(k, weights)), ones, ones)


def _of_others(factors: Factors, weights: Array | None, chosen: Sequence[int]) -> list[_Effect]:
    largest, *others = factors.active

    def in_cells(piece: Piece) -> tuple[Crossing, Array, Array]:
        """Return a piece's cells, with the weight of each and the fraction of that which is left."""
        crossing = factors.crossing(piece)
        totals = crossing.totals(piece.of(weights))
        left = 1 - totals * crossing.spread(len(others) * reciprocal(crossing.sums(totals, 0)), 0)
        left *= left >= _WHOLE
        return crossing, totals, left

    def in_levels(piece: Piece) -> tuple[Array, Array]:
        crossing, totals, left = in_cells(piece)
        return crossing.sums(totals * left, 1), crossing.sums(totals * (left > 0), 1)

    def in_rows(k: int, piece: Piece) -> Array:
        crossing, _, left = in_cells(piece)
        return left.take(crossing.cells[others.index(k)])

    sums = np.zeros((2, factors.size))
    sums[:, factors.others] = add_up(factors.pieces.map(in_levels))

    def effect(k: int) -> _Effect:
        (information, informing), sets = sums[:, factors.spans[k]], factors.connected_sets(largest, k)
        precision, free = reciprocal(information), 1 - 1 / np.bincount(sets)[sets]
        return _Effect(
            factors.codes[k],
            partial(in_rows, k),
            precision,
            free,
            np.minimum(free * informing * precision, _MOST_LEVELS),
        )

    return list(map(effect, chosen))


def _effects(factors: Factors, weights: Array | None, chosen: Sequence[int]) -> list[_Effect]:
    largest, others = factors.active[0], [k for k in chosen if k != factors.active[0]]
    first = [_of_largest(factors, weights)] if largest in chosen else []
    return first + (_of_others(factors, weights, others) if others else [])


def _of_rows(effects: Sequence[_Effect], weights: Array | None, piece: Piece) -> Array:
    """Return a piece's leverages. Beyond the largest factor, the fractions that each leaves are multiplied."""
    (largest, *others), own = effects, piece.of(weights)
    leverage = weigh(largest.precision.take(largest.codes[piece.rows]), own)
    first = 1 - leverage
    for effect in others:
        codes = effect.codes[piece.rows]
        further = weigh(weigh((effect.free * effect.precision).take(codes), effect.left and effect.left(piece)), own)
        leverage += (1 - leverage) * np.minimum(further * reciprocal(first), 1)
    return leverage


def row_leverages(factors: Factors, weights: Array | None) -> Array:
    """Return each row's leverage on the effects, in the rows' original order."""
    effects = _effects(factors, weights, factors.active)
    return factors.pieces.restore(factors.pieces.collect(partial(_of_rows, effects, weights)))


def _scale(effects: Sequence[_Effect], weights: Array | None, piece: Piece, columns: Sequence[Array]) -> None:
    root = np.sqrt(leverage_factor(_of_rows(effects, weights, piece)))
    for column in columns:
        column *= root


def _for_pieces(effect: _Effect, former: Pieces, pieces: Pieces) -> _Effect:
    """Return an effect, whose rows lay in the `former` pieces, for other `pieces`."""
    left, codes = effect.left, pieces.rearrange(effect.codes, former)
    if left is None:
        return effect._replace(codes=codes)
    if pieces.splits_as(former):
        return effect._replace(left=lambda piece: left(former.pieces[piece.number]))
    values = pieces.rearrange(former.collect(left), former)
    return effect._replace(codes=codes, left=lambda piece: values[piece.rows])


def inflation(
    factors: Factors, weights: Array | None, units: Units, chosen: Sequence[int]
) -> Callable[[Piece, Sequence[Array]], None]:
    """Return what multiplies the whitened columns of a piece of `units`, in place, by ``(I - H) ** -0.5``.

    H is each unit's block of the hat matrix of the `chosen` factors.
    """
    effects, clusters = _effects(factors, weights, chosen), units.clusters
    if not effects:
        return lambda piece, columns: None
    if clusters is None:
        return partial(_scale, effects, weights)
    effects = [_for_pieces(effect, factors.pieces, units.pieces) for effect in effects]
    weights = None if weights is None else units.pieces.rearrange(weights, factors.pieces)

    def inflate(piece: Piece, columns: Sequence[Array]) -> None:
        for effect in effects:
            effect.inflate(piece, piece.own(clusters), piece.of(weights), columns)

    return inflate
