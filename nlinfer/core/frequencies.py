"""Rows that each stand for several.

To all other code they are the repeated rows, so every result is theirs. Sums, quantiles and fits take only the time
of the distinct rows, and no copy is made until some work asks for the rows one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import weigh
from nlinfer.core.rows import Block, LocalRows, add_up
from nlinfer.errors import InputError

T = TypeVar("T")
#: The most repeated rows that are ever made at once: a few gigabytes of a narrow design.
_MOST_REPEATED = 2**25


def repeated(block: Block, frequency: Array) -> LocalRows:
    """Return the rows of `block`, each as often as its whole, positive `frequency` says."""
    if frequency.sum() <= thresholds.REPEATED_ROWS:
        return LocalRows(block.take(copies(frequency)))
    return CountedRows(LocalRows(block), frequency)


def copies(frequency: Array) -> Array:
    """Return the position of each row, as often as its `frequency` says."""
    _check_size(frequency.sum())
    return np.arange(len(frequency)).repeat(frequency)


def _check_size(count: int) -> None:
    if count > _MOST_REPEATED:
        raise InputError(
            f"this needs each of the {count:,} rows that freq_weights stands for, and the limit is "
            f"{_MOST_REPEATED:,}. Fits, errors, tests, profiles, effects and the default bootstrap do not."
        )


@dataclass(frozen=True)
class _Repeated:
    """A source whose position i is the distinct row that covers i. `ends` are the cumulative frequencies."""

    rows: LocalRows
    ends: Array

    def take(self, index: slice | Array) -> Block:
        if isinstance(index, slice):
            wanted = range(self.ends[-1])[index]
            _check_size(len(wanted))
            index = np.arange(wanted.start, wanted.stop, wanted.step)
        return self.rows.take(np.searchsorted(self.ends, index, "right"))


def _with_frequency(block: Block, counted: Block) -> Block:
    return block.with_extras(frequency=counted.y)


def _weighted(block: Block, counted: Block) -> Block:
    return block._replace(weights=weigh(counted.y, block.weights))


class CountedRows(LocalRows):
    """Distinct rows in memory, each with a whole, positive frequency."""

    def __init__(self, rows: LocalRows, frequency: Array) -> None:
        self._rows, self.frequency = rows, frequency
        self._source = _Repeated(rows, frequency.cumsum())
        self.count, self._length, self._single = int(frequency.sum()), thresholds.BLOCK_ROWS[0], False

    def _beside(self, function: Callable[[Block, Block], Block]) -> LocalRows:
        frequency = self.frequency.astype(float)
        return self._rows.transform(function, LocalRows(Block(frequency, frequency[None])))

    def distinct(self) -> LocalRows:
        return self._beside(_with_frequency)

    def collapsed(self) -> LocalRows:
        return self._beside(_weighted)

    def transform(self, function: Callable[..., Block], *others: Any) -> LocalRows:
        if all(isinstance(rows, CountedRows) and np.array_equal(rows.frequency, self.frequency) for rows in others):
            return CountedRows(self._rows.transform(function, *(rows._rows for rows in others)), self.frequency)
        return super().transform(function, *others)

    def with_clusters_of(self, labelled: Any) -> LocalRows:
        return CountedRows(self._rows.with_clusters_of(labelled._rows), self.frequency)

    def members(self, index: slice | Array) -> LocalRows:
        return CountedRows(self._rows.members(index), self.frequency)

    def reduce(self, function: Callable[[Block], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Sum by the binary digits of the frequencies: the rows with a one in place k count 2**k times."""

        def part(block: Block) -> tuple[Any, ...]:
            extras = dict(block.extras)
            frequency = extras.pop("frequency").astype(np.int64)
            block, sums = block._replace(extras=extras), []
            for place in range(int(frequency.max()).bit_length()):
                if len(index := np.flatnonzero(frequency >> place & 1)):
                    sums.append(tuple(2**place * total for total in function(block.take(index))))
            return add_up(sums)

        return self.distinct().reduce(part)

    def quantiles(self, function: Callable[[Block], Array], levels: Sequence[float]) -> Array:
        found = []
        for values in np.atleast_2d(self._rows.collect(function)):
            order = np.argsort(values)[: np.count_nonzero(values == values)]
            found.append([tallied_quantile(values[order], self.frequency[order], level) for level in levels])
        return np.array(found)


def tallied_quantile(ordered: Array, counts: Array, level: float) -> float:
    """Return a quantile of `ordered` values that each occur `counts` times; NaN if there are none."""
    return tallied_value(ordered, counts, level * (counts.sum() - 1)) if len(ordered) else np.nan


def tallied_value(ordered: Array, counts: Array, position: float) -> float:
    """Interpolate such values at a `position` among them."""
    low, high = ordered[np.searchsorted(counts.cumsum(), [np.floor(position), np.ceil(position)], "right")]
    return low + (high - low) * (position % 1)
