"""The factors of absorbed effects, with the rows in `Pieces` of the largest one.

The levels of all the factors lie end to end along one axis.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nlinfer.core import Array
from nlinfer.core.codes import connected_sets, end_to_end, lies_within, narrow, one_outer, summing, tally
from nlinfer.core.crossings import Crossing, DenseCrossing, SparseCrossing, cross, is_dense, sparse_table
from nlinfer.core.pieces import Piece, Pieces
from nlinfer.core.rows import Block, add_up

C = TypeVar("C", DenseCrossing, SparseCrossing)

#: A piece has at least this many rows for each level beside the largest factor's, since it returns sums for them all.
_ROWS_FOR_OTHERS = 2
#: Taking away singletons makes others. Only a long chain of levels has any left after this many rounds.
_PEELINGS = 20


def level_key(position: int) -> str:
    """Name the codes of an absorbed term among a block's extras."""
    return f"level {position}"


def _total(parts: Iterable[Array]) -> Array:
    return functools.reduce(operator.iadd, parts)


def at_levels(values: Array, spans: Sequence[slice], block: Block, chosen: Sequence[int] | None = None) -> Array:
    """Add up `values`, ``(..., levels)``, over each row's levels in every factor, or in the `chosen` ones."""
    chosen = range(len(spans)) if chosen is None else chosen
    return _total(values.take(np.add(block.extras[level_key(k)], spans[k].start, dtype=np.intp), -1) for k in chosen)


class Levels(NamedTuple):
    """The `codes` of one piece's rows in each active factor. They count from the start of its span in `spans`."""

    spans: list[slice]
    codes: list[Array]

    def at_rows(self, effects: Array) -> Array:
        """Add up the `effects`, ``(..., levels)``, of each row's levels."""
        return _total(effects[..., span].take(codes, -1) for span, codes in zip(self.spans, self.codes, strict=True))

    def sums(self, columns: Sequence[Array]) -> list[Array]:
        """Return the columns' sums over each span, ``(columns, levels)``."""
        pairs = zip(self.spans, self.codes, strict=True)
        return [np.array(list(map(summing(codes, span.stop - span.start), columns))) for span, codes in pairs]


class _SparseTable(NamedTuple):
    """The crossing of each piece, with their `columns` and `lengths` end to end."""

    parts: list[SparseCrossing]
    columns: Array
    lengths: Array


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
        self._sparse = self._sparse_table()
        self._sets: dict[tuple[int, int], Array] = {}

    def levels(self, piece: Piece) -> Levels:
        """Return the levels of a piece's rows. It may be the counterpart of one of `pieces`, with other levels."""
        piece = self.pieces.pieces[piece.number]
        largest, *others = self.active
        start = self.spans[largest].start
        return Levels(
            [slice(start + piece.levels.start, start + piece.levels.stop), *(self.spans[k] for k in others)],
            [piece.own(self.codes[largest]), *(self.codes[k][piece.rows].astype(np.intp) for k in others)],
        )

    def sweep(
        self, function: Callable[[Piece, Levels], tuple[Sequence[Array], tuple[Any, ...]]], width: int
    ) -> tuple[Array, tuple[Any, ...]]:
        """Pass over the pieces, of which `function` returns `width` columns and a tuple.

        Return the columns' sums in each level, ``(width, size)``, and the sum of the tuples.
        """
        sums = np.zeros((width, self.size))

        def visit(piece: Piece) -> tuple[Iterable[tuple[slice, Array]], tuple[Any, ...]]:
            levels = self.levels(piece)
            columns, rest = function(piece, levels)
            return zip(levels.spans, levels.sums(columns), strict=True) if width else (), rest

        def enter(parts: Iterable[tuple[slice, Array]], rest: tuple[Any, ...]) -> tuple[Any, ...]:
            for span, part in parts:
                sums[:, span] += part
            return rest

        return sums, add_up(itertools.starmap(enter, self.pieces.map(visit)))

    def largest_totals(self, weights: Array | None) -> Array:
        """Return the sum of the rows' `weights` in each level of the largest factor."""
        largest = self.active[0]
        if weights is None:
            return self.counts[largest]
        parts = self.pieces.map(lambda piece: summing(piece.own(self.codes[largest]), piece.size)(weights[piece.rows]))
        return np.concatenate(list(parts))

    def _cross(self, kind: type[C], piece: Piece) -> C:
        own, *beside = self.levels(piece).codes
        starts = [span.start for span in end_to_end([self.sizes[k] for k in self.active[1:]])]
        shape = self.pieces.pieces[piece.number].size, len(self.others)
        return kind(own, beside + np.array(starts)[:, None], shape)

    def _sparse_table(self) -> _SparseTable | None:
        """Return the table of the largest factor by the others, unless it is dense, and so needs nothing remembered."""
        if is_dense((self.sizes[self.active[0]], len(self.others)), self.pieces.count):
            return None
        parts = list(self.pieces.map(partial(self._cross, SparseCrossing)))
        columns = np.concatenate([part.columns for part in parts])
        for part, cells in zip(parts, end_to_end([part.size for part in parts]), strict=True):
            part.columns = columns[cells]  # so that they are held once
        return _SparseTable(parts, columns, np.concatenate([part.lengths for part in parts]))

    @cached_property
    def cells(self) -> list[slice]:
        """Where the cells of each piece's `crossing` lie in the `table`."""
        if self._sparse is None:
            return end_to_end([piece.size * len(self.others) for piece in self.pieces.pieces])
        return end_to_end([part.size for part in self._sparse.parts])

    def crossing(self, piece: Piece) -> Crossing:
        """Return the crossing of a piece's levels with the `others`."""
        return self._cross(DenseCrossing, piece) if self._sparse is None else self._sparse.parts[piece.number]

    def table(self, values: Array) -> Any:
        """Return a value for each of the `cells` as a matrix: the largest factor's levels by the `others`."""
        shape, sparse = (self.sizes[self.active[0]], len(self.others)), self._sparse
        return values.reshape(shape) if sparse is None else sparse_table(values, sparse.columns, sparse.lengths, shape)

    @cached_property
    def among(self) -> dict[tuple[int, int], Crossing]:
        """The crossing of each pair of active factors beside the largest."""
        codes, sizes = self.codes, self.sizes
        pairs = itertools.combinations(self.active[1:], 2)
        return {(j, k): cross(codes[j], codes[k], (sizes[j], sizes[k])) for j, k in pairs}

    def connected_sets(self, j: int, k: int) -> Array:
        """Return the set that each level of factor `k` is connected to through levels of factor `j`."""
        if (j, k) not in self._sets:
            self._sets[j, k] = connected_sets(self.codes[j], self.codes[k], (self.sizes[j], self.sizes[k]))
        return self._sets[j, k]

    @cached_property
    def without_singletons(self) -> Array | None:
        """The positions, in the original order, of the rows that remain once singletons are gone; None for all."""
        counts, kept = np.concatenate(self.counts), None
        for _ in range(_PEELINGS):
            if not (counts == 1).any():
                break
            alone = self.rows_in(counts == 1)
            kept = ~alone if kept is None else kept & ~alone
            counts = np.concatenate([tally(own[kept], size) for own, size in zip(self.codes, self.sizes, strict=True)])
        return None if kept is None else np.flatnonzero(self.pieces.restore(kept))

    def every_level(self, piece: Piece) -> Levels:
        """Return the levels of a piece's rows in all the factors, active or not."""
        return Levels(self.spans, [codes[piece.rows] for codes in self.codes])

    def rows_in(self, marks: Array) -> Array:
        """Mark the arranged rows that lie in any marked level."""
        return self.pieces.collect(lambda piece: self.every_level(piece).at_rows(marks), bool)

    def normalize(self, effects: Array) -> Array:
        """Move `effects` so that, after the first active factor, each connected set's first level is zero."""
        effects, (base, *others) = effects.copy(), sorted(self.active)
        for k in others:
            sets = self.connected_sets(base, k)
            shifts = effects[self.spans[k]][np.unique(sets, return_index=True)[1]][sets]
            effects[self.spans[k]] -= shifts
            effects[self.spans[base]] += shifts[one_outer(self.codes[base], self.sizes[base], self.codes[k])]
        return effects
