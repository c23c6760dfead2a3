"""The leverage of absorbed effects, in rows and in clusters, from sums over their levels.

It is exact for one factor and for balanced ones. Otherwise, what the largest factor leaves of another is taken level by
level, so that a firm's effect rests on its movers alone, and is scaled to the right trace.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.codes import cross, lies_within, tally
from nlinfer.core.effects import Factors
from nlinfer.core.linalg import reciprocal, weigh
from nlinfer.core.pieces import Piece, Pieces
from nlinfer.core.rows import LocalRows, Rows, add_up
from nlinfer.inference.whitening import leverage_factor

#: A cell with all but this fraction of its level's weight in the largest factor is that whole level.
_WHOLE = 1e-12
#: A move informs two levels, so it has at most twice the leverage that one of them shows.
_MOST_LEVELS = 2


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
    left : ndarray, (n,), optional
        The fraction of each row's weight that is left, unless all is.
    precision : ndarray, (levels,)
        One over the weight that is left in each level.
    free : ndarray, (levels,)
        The fraction of the effects in each level's connected set that are not redundant.
    power : ndarray, (levels,)
        The multiple of a level's own leverage in a cluster that its informing rows have.
    """

    codes: Array
    left: Array | None
    precision: Array
    free: Array
    power: Array

    def inflate(self, piece: Piece, clusters: Array, weights: Array | None, columns: Sequence[Array]) -> None:
        """Multiply a piece's whitened columns, in place, by ``(I - H) ** -0.5`` for each cluster's block H.

        A block has an eigenvector for each level: the root weights of the rows that inform it.
        """
        left = piece.of(self.left)
        informing = slice(None) if left is None or left.all() else np.flatnonzero(left)
        clusters, weights = clusters[informing], None if weights is None else weights[informing]
        if not len(clusters):
            return
        cells = cross(clusters, self.codes[piece.rows][informing], (piece.size, len(self.precision)))
        totals = cells.totals(weights)
        parts = totals if left is None else cells.totals(weigh(left[informing], weights))
        inflation = leverage_factor(parts * cells.spread(self.precision, 1)) ** cells.spread(self.power / 2, 1)
        gain, root = (inflation - 1) * reciprocal(totals), None if weights is None else np.sqrt(weights)
        for column in columns:
            shifts = gain * cells.totals(weigh(column[informing], root))
            column[informing] += weigh(shifts.take(cells.cells), root)


def _of_largest(factors: Factors, weights: Array | None) -> _Effect:
    k = factors.active[0]
    ones = np.ones(factors.sizes[k])
    return _Effect(factors.codes[k], None, reciprocal(factors.weights(k, weights)), ones, ones)


def _of_others(factors: Factors, weights: Array | None, chosen: Sequence[int]) -> list[_Effect]:
    largest, *others = factors.active
    lefts, crossings = {k: np.empty(factors.pieces.count) for k in chosen}, factors.crossings

    def fill(piece: Piece) -> tuple[Array, Array]:
        crossing = crossings[piece.number]
        totals = crossing.totals(piece.of(weights))
        left = 1 - totals * crossing.spread(len(others) * reciprocal(crossing.sums(totals, 0)), 0)
        informing = left >= _WHOLE
        left *= informing
        for k, values in lefts.items():
            values[piece.rows] = left.take(crossing.cells[others.index(k)])
        return crossing.sums(totals * left, 1), crossing.sums(totals * informing, 1)

    sums = np.zeros((2, factors.size))
    sums[:, factors.others] = add_up(factors.pieces.map(fill))

    def effect(k: int) -> _Effect:
        (information, informing), sets = sums[:, factors.spans[k]], factors.connected_sets(largest, k)[1]
        precision, free = reciprocal(information), 1 - 1 / np.bincount(sets)[sets]
        return _Effect(
            factors.codes[k], lefts[k], precision, free, np.minimum(free * informing * precision, _MOST_LEVELS)
        )

    return list(map(effect, chosen))


def _effects(factors: Factors, weights: Array | None, chosen: Sequence[int]) -> list[_Effect]:
    largest, others = factors.active[0], [k for k in chosen if k != factors.active[0]]
    first = [_of_largest(factors, weights)] if largest in chosen else []
    return first + (_of_others(factors, weights, others) if others else [])


def row_leverages(factors: Factors, weights: Array | None, chosen: Sequence[int]) -> Array:
    """Return each arranged row's leverage on the `chosen` factors, which begin with the largest.

    Beyond that one, the fractions of a residual that they leave are multiplied.
    """
    largest, *others = _effects(factors, weights, chosen)

    def part(piece: Piece) -> Array:
        own = piece.of(weights)
        leverage = weigh(largest.precision.take(largest.codes[piece.rows]), own)
        first = 1 - leverage
        for codes, left, precision, free, _ in others:
            further = weigh(weigh((free * precision).take(codes[piece.rows]), piece.of(left)), own)
            leverage += (1 - leverage) * np.minimum(further * reciprocal(first), 1)
        return leverage

    return factors.pieces.collect(part)


def inflation(
    factors: Factors, weights: Array | None, units: Units, chosen: Sequence[int]
) -> Callable[[Piece, Sequence[Array]], None]:
    """Return what multiplies the whitened columns of a piece of `units`, in place, by ``(I - H) ** -0.5``.

    H is each unit's block of the hat matrix of the `chosen` factors.
    """
    if not chosen:
        return lambda piece, columns: None
    if units.clusters is None:
        leverages = row_leverages(factors, weights, chosen)

        def scale(piece: Piece, columns: Sequence[Array]) -> None:
            root = np.sqrt(leverage_factor(leverages[piece.rows]))
            for column in columns:
                column *= root

        return scale

    def move(values: Array | None) -> Array | None:
        return None if values is None else units.pieces.rearrange(values, factors.pieces)

    effects = [own._replace(codes=move(own.codes), left=move(own.left)) for own in _effects(factors, weights, chosen)]
    clusters, arranged_weights = units.clusters, move(weights)

    def inflate(piece: Piece, columns: Sequence[Array]) -> None:
        for effect in effects:
            effect.inflate(piece, piece.own(clusters), piece.of(arranged_weights), columns)

    return inflate
