"""The factors of absorbed effects, with the rows in `Pieces` of the largest one.

The levels of all the factors lie end to end along one axis.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.codes import (
    Crossing,
    SparseCrossing,
    connected_sets,
    cross,
    crossing_type,
    lies_within,
    narrow,
    sparse_table,
    tally,
)
from nlinfer.core.pieces import Piece, Pieces
from nlinfer.core.rows import Block, add_up

#: A piece has at least this many rows for each level beside the largest factor's, since it returns sums for them all.
_ROWS_FOR_OTHERS = 2


def level_key(position: int) -> str:
    """Name the codes of an absorbed term among a block's extras."""
    return f"level {position}"


def end_to_end(sizes: Sequence[int]) -> list[slice]:
    """Return where each of several stretches lies, if they have these `sizes`."""
    return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(sizes)])))


def _at_codes(values: Array, spans: Iterable[slice], codes: Iterable[Array]) -> Array:
    first, *others = (values[..., span].take(own, -1) for span, own in zip(spans, codes, strict=True))
    for other in others:
        first += other
    return first


def at_levels(values: Array, spans: Sequence[slice], block: Block, chosen: Sequence[int] | None = None) -> Array:
    """Add up `values`, ``(..., levels)``, over each row's levels in every factor, or in the `chosen` ones."""
    chosen = range(len(spans)) if chosen is None else chosen
    return _at_codes(values, (spans[k] for k in chosen), (block.extras[level_key(k)] for k in chosen))


class Levels(NamedTuple):
    """The `codes` of one piece's rows in each active factor. They count from the start of its span in `spans`."""

    spans: list[slice]
    codes: list[Array]

    def at_rows(self, effects: Array) -> Array:
        """Add up the `effects`, ``(..., levels)``, of each row's levels."""
        return _at_codes(effects, self.spans, self.codes)

    def sums(self, column: Array) -> list[Array]:
        """Return a column's sums over each span."""
        pairs = zip(self.spans, self.codes, strict=True)
        return [np.bincount(codes, column, span.stop - span.start) for span, codes in pairs]


class Factors:
    """The level of each row in each absorbed factor. A level may have no rows.

    Attributes
    ----------
    spans : list of slice
        Where each factor's levels lie among all `size` of them.
    counts : list of ndarray
        Each factor's number of rows in each level.
    pieces : Pieces
        The order of `codes`, and of every other value for each row that goes with them.
    active : list of int
        The factors that no other explains, the largest first. The rest have effects of zero.
    others : ndarray
        The levels of the active factors beside the largest.
    """

    def __init__(self, codes: Sequence[Array], sizes: Sequence[int]) -> None:
        self.sizes, self.size, self.spans = list(sizes), sum(sizes), end_to_end(sizes)
        self.counts = list(map(tally, codes, sizes))
        largest, *smaller = sorted(range(len(sizes)), key=lambda k: -sizes[k])
        self.pieces = Pieces.of(codes[largest], self.counts[largest], _ROWS_FOR_OTHERS * (self.size - sizes[largest]))
        self.codes = [self.pieces.arrange(own) for own in map(narrow, codes, sizes)]
        self.active = [largest]
        for k in smaller:
            if not any(lies_within(self.codes[j], sizes[j], self.codes[k]) for j in self.active):
                self.active.append(k)
        self.others = np.r_[(slice(0), *(self.spans[k] for k in self.active[1:]))].astype(np.intp)
        self._sets: dict[tuple[int, int], tuple[Array, Array]] = {}

    def levels(self, piece: Piece) -> Levels:
        """Return the levels of a piece's rows."""
        largest, *others = self.active
        start = self.spans[largest].start
        return Levels(
            [slice(start + piece.levels.start, start + piece.levels.stop), *(self.spans[k] for k in others)],
            [piece.own(self.codes[largest]), *(self.codes[k][piece.rows].astype(np.intp) for k in others)],
        )

    def sweep(
        self, function: Callable[[Piece, Levels], tuple[Iterable[Array], tuple[Any, ...]]], width: int
    ) -> tuple[Array, tuple[Any, ...]]:
        """Pass over the pieces, of which `function` returns `width` columns and a tuple.

        Return the columns' sums in each level, ``(width, size)``, and the sum of the tuples.
        """
        sums = np.zeros((width, self.size))

        def visit(piece: Piece) -> tuple[list[slice], list[list[Array]], tuple[Any, ...]]:
            levels = self.levels(piece)
            columns, rest = function(piece, levels)
            return levels.spans, list(map(levels.sums, columns)), rest

        def enter(spans: list[slice], parts: list[list[Array]], rest: tuple[Any, ...]) -> tuple[Any, ...]:
            for total, own in zip(sums, parts, strict=True):
                for span, part in zip(spans, own, strict=True):
                    total[span] += part
            return rest

        return sums, add_up(itertools.starmap(enter, self.pieces.map(visit)))

    def weights(self, k: int, weights: Array | None) -> Array:
        """Return the sum of the rows' `weights` in each level of the active factor `k`."""
        if weights is None:
            return self.counts[k]
        return self.sweep(lambda piece, levels: ([weights[piece.rows]], ()), 1)[0][0, self.spans[k]]

    @cached_property
    def crossings(self) -> list[Crossing]:
        """For each piece, the crossing of its levels with the `others`."""
        largest, *others = self.active
        kind = crossing_type((self.sizes[largest], len(self.others)), self.pieces.count)
        starts = np.array([span.start for span in end_to_end([self.sizes[k] for k in others])])

        def of(piece: Piece) -> Crossing:
            own, *beside = self.levels(piece).codes
            crossing = kind(own, beside + starts[:, None], (piece.size, len(self.others)))
            crossing.cells = narrow(crossing.cells, crossing.size)
            return crossing

        return list(self.pieces.map(of))

    @cached_property
    def _pattern(self) -> tuple[Array, Array] | None:
        """The columns and lengths of all the `crossings`, end to end, if they are sparse."""
        parts = [crossing for crossing in self.crossings if isinstance(crossing, SparseCrossing)]
        if not parts:
            return None
        columns = np.concatenate([part.columns for part in parts])
        for part, cells in zip(parts, end_to_end([part.size for part in parts]), strict=True):
            part.columns = columns[cells]  # so that they are held once
        return columns, np.concatenate([part.lengths for part in parts])

    def table(self, values: Array) -> Any:
        """Return one matrix of a value for each cell of all the `crossings`, end to end."""
        shape = self.sizes[self.active[0]], len(self.others)
        return values.reshape(shape) if self._pattern is None else sparse_table(values, *self._pattern, shape)

    @cached_property
    def among(self) -> dict[tuple[int, int], Crossing]:
        """The crossing of each pair of active factors beside the largest."""
        codes, sizes = self.codes, self.sizes
        pairs = itertools.combinations(self.active[1:], 2)
        return {(j, k): cross(codes[j], codes[k], (sizes[j], sizes[k])) for j, k in pairs}

    def connected_sets(self, j: int, k: int) -> tuple[Array, Array]:
        """Return the set that each level of factor `j`, and of `k`, is connected to through those two factors."""
        if self.active.index(j) > self.active.index(k):
            return self.connected_sets(k, j)[::-1]
        if (j, k) not in self._sets:
            self._sets[j, k] = connected_sets(self.codes[j], self.codes[k], (self.sizes[j], self.sizes[k]))
        return self._sets[j, k]

    def normalize(self, effects: Array) -> Array:
        """Move `effects` so that, after the first active factor, each connected set's first level is zero."""
        effects, (base, *others) = effects.copy(), sorted(self.active)
        for k in others:
            of_base, own = self.connected_sets(base, k)
            sets, first = np.unique(own, return_index=True)
            shift = np.zeros(max(of_base.max(), own.max()) + 1)
            shift[sets] = effects[self.spans[k]][first]
            effects[self.spans[k]] -= shift[own]
            effects[self.spans[base]] += shift[of_base]
        return effects
