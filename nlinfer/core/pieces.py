"""An order of the rows in which each stretch holds whole levels of a factor.

Sums by level over millions of rows in any order wait for memory at every row. One piece's rows and levels stay in
cache, and need no other piece, so pieces also run on threads. The rows are dealt to their pieces in one pass, and not
sorted, which would cost more for each row the more there are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.codes import CODE, end_to_end, look_up, narrow, stretches
from nlinfer.core.rows import Block
from nlinfer.core.threads import parallel_map

T = TypeVar("T")


class Piece(NamedTuple):
    """The piece of this `number`: a stretch of the arranged rows, and the range of levels that they belong to."""

    number: int
    rows: slice
    levels: slice

    @property
    def size(self) -> int:
        """The number of its levels."""
        return int(self.levels.stop - self.levels.start)

    def own(self, codes: Array) -> Array:
        """Return its rows' levels, counted from its first, given all the arranged `codes`."""
        return np.subtract(codes[self.rows], self.levels.start, dtype=np.intp)

    def of(self, values: Array | None) -> Array | None:
        """Return its part of a value for each arranged row, if there is one."""
        return None if values is None else values[self.rows]


def _ranges(ends: Array) -> list[slice]:
    return end_to_end(np.diff(ends, prepend=0).tolist())


def _deal(numbers: Array, count: int) -> Array:
    """Return where each row goes if the rows are put in order of their `numbers`, which are below `count`."""
    every = stretches(len(numbers))
    shares = np.array([np.bincount(numbers[rows], minlength=count) for rows in every])
    # Where a stretch's share of a piece ends: among all the rows, and in the stretch once that is sorted.
    shifts = shares.T.cumsum().reshape(count, -1).T - shares.cumsum(1)
    places = np.empty(len(numbers), CODE)

    def fill(i: int) -> None:
        order = np.argsort(numbers[every[i]], kind="stable")
        places[every[i]][order] = np.arange(len(order)) + shifts[i].repeat(shares[i])

    list(parallel_map(fill, range(len(every))))
    return places


@dataclass(frozen=True)
class Pieces:
    """All the pieces of some rows.

    Attributes
    ----------
    places : ndarray, (n,), optional
        Where each row goes, unless all stay where they are.
    """

    pieces: list[Piece]
    places: Array | None

    @classmethod
    def of(cls, codes: Array, counts: Array, length: int = 0) -> Pieces:
        """Deal rows with these `codes`, and `counts` in each level, into pieces of at least about `length` rows."""
        ends, length = counts.cumsum(), max(length, thresholds.PIECE_ROWS)
        firsts = np.unique(np.searchsorted(ends, np.arange(length, len(codes) - length // 2, length)) + 1)
        stops = np.r_[firsts[ends[firsts - 1] < len(codes)], len(counts)]
        ranges = zip(_ranges(ends[stops - 1]), _ranges(stops), strict=True)
        pieces = [Piece(number, rows, levels) for number, (rows, levels) in enumerate(ranges)]
        if len(pieces) == 1:
            return cls(pieces, None)
        numbers = look_up(narrow(np.arange(len(stops)), len(stops)).repeat(np.diff(stops, prepend=0)), codes)
        return cls(pieces, None if (numbers[1:] >= numbers[:-1]).all() else _deal(numbers, len(stops)))

    @classmethod
    def sorting(cls, codes: Array, size: int) -> Pieces:
        """Return one piece with the rows in order of their `codes`, of which there are at most some thousands."""
        return cls([Piece(0, slice(0, len(codes)), slice(0, size))], _deal(narrow(codes, size), size))

    @property
    def count(self) -> int:
        """The number of rows."""
        return int(self.pieces[-1].rows.stop)

    def map(self, function: Callable[[Piece], T]) -> Iterator[T]:
        """Yield ``function(piece)`` in order."""
        return parallel_map(function, self.pieces)

    def each(self, function: Callable[[Piece], object]) -> None:
        """Call `function` on every piece."""
        list(self.map(function))

    def collect(self, function: Callable[[Piece], Array], dtype: type = float) -> Array:
        """Join a value for each row of each piece."""
        values: Array = np.empty(self.count, dtype)
        self.each(lambda piece: np.copyto(values[piece.rows], function(piece)))
        return values

    def holding(self, codes: Array) -> Pieces | None:
        """Return these pieces with the levels of other arranged `codes`; None unless each has a range of its own."""
        lows, highs = np.array([(codes[piece.rows].min(), codes[piece.rows].max()) for piece in self.pieces]).T
        if (lows[1:] <= highs[:-1]).any():
            return None
        ranges = zip(self.pieces, _ranges(highs + 1), strict=True)
        return replace(self, pieces=[piece._replace(levels=levels) for piece, levels in ranges])

    def splits_as(self, other: Pieces) -> bool:
        """Whether each piece has the same rows, in the same order, as its counterpart among the `other`."""
        return self.places is other.places and [own.rows for own in self.pieces] == [own.rows for own in other.pieces]

    def _fill(self, arranged: list[Array], read: Callable[[slice], list[Array]]) -> None:
        def fill(rows: slice) -> None:
            places = rows if self.places is None else self.places[rows].astype(np.intp)
            for whole, part in zip(arranged, read(rows), strict=True):
                for line, values in zip(np.atleast_2d(whole), np.atleast_2d(part), strict=True):
                    line[places] = values

        list(parallel_map(fill, stretches(self.count)))

    def arrange(self, values: Array, former: Pieces | None = None) -> Array:
        """Put a value for each row in this order, from the original one or from that of the `former` pieces."""
        places = None if former is None else former.places
        if places is self.places:
            return values
        arranged = np.empty_like(values)
        self._fill([arranged], lambda rows: [values[rows if places is None else places[rows]]])
        return arranged

    def arrange_rows(self, read: Callable[[slice], Block]) -> Block:
        """Return a copy, in this order, of the rows that `read` gives for each stretch in the original one."""
        if self.count <= thresholds.PIECE_ROWS and self.places is None:
            return read(slice(0, self.count)).map(np.array)
        arranged = read(slice(0, 1)).map(lambda values: np.empty((*values.shape[:-1], self.count), values.dtype))
        self._fill(arranged.arrays(), lambda rows: read(rows).arrays())
        return arranged

    def restore(self, values: Array) -> Array:
        """Put a value for each arranged row back in the original order."""
        return values if self.places is None else look_up(values, self.places)
