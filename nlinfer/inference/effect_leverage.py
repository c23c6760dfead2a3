"""The leverage of absorbed effects, in rows and in clusters, from sums over their levels.

It is exact for one factor and for balanced ones. Otherwise, what the largest factor leaves of another is taken level by
level, so that a firm's effect rests on its movers alone, and is scaled to the right trace.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.codes import lies_within, summing, tally
from nlinfer.core.crossings import Crossing, cross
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

    def are_levels(self, factors: Factors) -> bool:
        """Whether the clusters are the levels of the largest factor, in its own pieces."""
        largest, count = factors.active[0], self.pieces.pieces[-1].levels.stop
        as_many = largest not in self.crossed and count == np.count_nonzero(factors.counts[largest])
        return as_many and self.pieces.splits_as(factors.pieces)


class _Axes(NamedTuple):
    """The eigenvectors of a factor's blocks of the hat matrix, in one piece: one for each level in each cluster.

    Attributes
    ----------
    rows : ndarray or slice
        The rows that take part. Their root weights make up the eigenvectors.
    cells : ndarray
        The eigenvector of each of those rows.
    gain : ndarray, (cells,)
        ``(1 - eigenvalue) ** -0.5 - 1``, over the weight of a cell's rows.
    """

    rows: Array | slice
    cells: Array
    gain: Array

    def inflate(self, columns: Sequence[Array], weights: Array | None) -> None:
        """Multiply a piece's whitened columns, in place, by ``(I - H) ** -0.5`` for each cluster's block H."""
        root, cells = None if weights is None else np.sqrt(weights[self.rows]), self.cells.astype(np.intp, copy=False)
        sums = summing(cells, len(self.gain))
        for column in columns:
            shifts = self.gain * sums(weigh(column[self.rows], root))
            column[self.rows] += weigh(shifts.take(cells), root)


class _Information(NamedTuple):
    """What informs each of some levels: all its weight in the largest factor, and otherwise what that leaves of it.

    Attributes
    ----------
    precision : ndarray
        One over that weight.
    free : ndarray
        The fraction of the effects in the level's connected set that are not redundant.
    power : ndarray
        The power of ``1 / (1 - share)`` by which a cluster with that share of the level's information is inflated. It
        is `free` times the informing rows' weight over what is left of it, which gives their leverages the right sum.
    """

    precision: Array
    free: Array
    power: Array

    def gain(self, cells: Crossing, totals: Array, parts: Array) -> Array:
        """Return the `_Axes` gain of clusters crossed with these levels, from the cells' weights and what is left."""
        inflation = leverage_factor(parts * cells.spread(self.precision, 1)) ** cells.spread(self.power, 1)
        return (np.sqrt(inflation) - 1) / np.maximum(totals, _TINY)


@dataclass(frozen=True)
class _Leverage:
    """The leverage of the effects under some `weights` of the arranged rows."""

    factors: Factors
    weights: Array | None

    def _cells(self, piece: Piece) -> tuple[Crossing, Array, Array]:
        """Return a piece's crossing, each cell's weight, and the fraction of that which the largest factor leaves."""
        crossing = self.factors.crossing(piece)
        totals = crossing.totals(piece.of(self.weights))
        left = 1 - totals * crossing.spread(reciprocal(crossing.first_totals(totals)), 0)
        left *= left >= _WHOLE
        return crossing, totals, left

    def left(self, piece: Piece) -> Array:
        """Return the fraction of each row's weight that the largest factor leaves to each other, ``(others, m)``."""
        crossing, _, left = self._cells(piece)
        return left.take(crossing.cells)

    def information(self, chosen: Sequence[int]) -> _Information:
        """Return what informs every level of the `chosen` factors, along the axis of all the levels."""
        factors, largest = self.factors, self.factors.active[0]
        (weight, informing), free = np.zeros((2, factors.size)), np.ones(factors.size)

        def sums(piece: Piece) -> tuple[Array, Array]:
            crossing, totals, left = self._cells(piece)
            return crossing.sums(totals * left, 1), crossing.sums(totals * (left > 0), 1)

        if largest in chosen:
            weight[factors.spans[largest]] = informing[factors.spans[largest]] = factors.largest_totals(self.weights)
        if beside := [k for k in chosen if k != largest]:
            weight[factors.others], informing[factors.others] = add_up(factors.pieces.map(sums))
        for k in beside:
            sets = factors.connected_sets(largest, k)
            free[factors.spans[k]] -= 1 / np.bincount(sets)[sets]
        precision = reciprocal(weight)
        return _Information(precision, free, np.minimum(free * informing * precision, _MOST_LEVELS))

    def of_rows(self, chosen: Sequence[int]) -> Callable[[Piece], Array]:
        """Return what gives the leverage of a piece's rows on the largest factor, and on the other `chosen` ones.

        The fractions of a residual that they leave are multiplied.
        """
        information = self.information(chosen)
        unit = information.free * information.precision

        def leverages(piece: Piece) -> Array:
            levels, weights = self.factors.levels(piece), piece.of(self.weights)
            parts = [weigh(unit[span].take(codes), weights) for span, codes in zip(*levels, strict=True)]
            first, left = 1 - parts[0], 1 - parts[0]
            for part, fraction in zip(parts[1:], self.left(piece), strict=True) if len(chosen) > 1 else ():
                left *= np.maximum(1 - part * fraction * reciprocal(first), 0)
            return 1 - left

        return leverages

    def of_largest_levels(self, chosen: Sequence[int]) -> Callable[[Piece], list[_Axes]]:
        """Return what gives a piece's axes if its clusters are the largest factor's levels, whose cells are known."""
        information = _Information._make(part[self.factors.others] for part in self.information(chosen))

        def axes(piece: Piece) -> list[_Axes]:
            crossing, totals, left = self._cells(piece)
            gain = information.gain(crossing, totals, totals * left)
            return [_Axes(slice(None), crossing.cells[self.factors.active.index(k) - 1], gain) for k in chosen]

        return axes

    def of_clusters(self, units: Units, weights: Array | None, chosen: Sequence[int]) -> Callable[[Piece], list[_Axes]]:
        """Return what gives the axes of a piece of any clusters, whose rows have these `weights`."""
        factors, information = self.factors, self.information(chosen)

        def arranged(k: int) -> tuple[Array, Array | None, _Information]:
            place = factors.active.index(k) - 1
            left = None if place < 0 else factors.pieces.collect(lambda piece: self.left(piece)[place])
            return (
                units.pieces.arrange(factors.codes[k], factors.pieces),
                None if left is None else units.pieces.arrange(left, factors.pieces),
                _Information._make(part[factors.spans[k]] for part in information),
            )

        def axes(piece: Piece, codes: Array, left: Array | None, own: _Information) -> _Axes:
            left = piece.of(left)
            rows = slice(None) if left is None or left.all() else np.flatnonzero(left)
            clusters, kept = piece.own(np.asarray(units.clusters))[rows], piece.of(weights)
            kept = None if kept is None else kept[rows]
            cells = cross(clusters, codes[piece.rows][rows], (piece.size, len(own.free)))
            totals = cells.totals(kept)
            parts = totals if left is None else cells.totals(weigh(left[rows], kept))
            return _Axes(rows, cells.cells, own.gain(cells, totals, parts))

        every = list(map(arranged, chosen))
        return lambda piece: [axes(piece, *own) for own in every]


def row_leverages(factors: Factors, weights: Array | None) -> Array:
    """Return each row's leverage on the effects, in the rows' original order."""
    return factors.pieces.restore(factors.pieces.collect(_Leverage(factors, weights).of_rows(factors.active)))


def _scale(leverages: Callable[[Piece], Array], piece: Piece, columns: Sequence[Array]) -> None:
    root = np.sqrt(leverage_factor(leverages(piece)))
    for column in columns:
        column *= root


def inflation(
    factors: Factors, weights: Array | None, units: Units, chosen: Sequence[int]
) -> Callable[[Piece, Sequence[Array]], None]:
    """Return what multiplies the whitened columns of a piece of `units`, in place, by ``(I - H) ** -0.5``.

    H is each unit's block of the hat matrix of the `chosen` factors.
    """
    leverage = _Leverage(factors, weights)
    if not chosen:
        return lambda piece, columns: None
    if units.clusters is None:
        return partial(_scale, leverage.of_rows(chosen))
    unit_weights = None if weights is None else units.pieces.arrange(weights, factors.pieces)
    axes = (
        leverage.of_largest_levels(chosen)
        if units.are_levels(factors)
        else leverage.of_clusters(units, unit_weights, chosen)
    )

    def inflate(piece: Piece, columns: Sequence[Array]) -> None:
        for own in axes(piece):
            own.inflate(columns, piece.of(unit_weights))

    return inflate
