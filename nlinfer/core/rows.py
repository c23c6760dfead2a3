"""Rows of data, seen one cache-sized block at a time."""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nlinfer.core import Array
from nlinfer.core.threads import parallel_map

T = TypeVar("T")


def select(values: Any, index: slice | Array) -> Array:
    """Return ``values[..., index]``, by the quickest means."""
    if isinstance(values, np.ndarray) and isinstance(index, np.ndarray) and index.dtype != bool:
        return values.take(index, -1)
    return values[..., index]


class Block(NamedTuple):
    """Some rows of a problem. Any field may carry a leading batch axis.

    Attributes
    ----------
    y : ndarray, (m,)
        The response; a proportion where there are `trials`.
    x : ndarray, (k, m)
        What the mean reads. In stored rows, anything that ``x[..., index]`` turns into an array.
    weights : ndarray, (m,), optional
        Multiply each row's loss, and include `trials`. Zero marks padding.
    offset : ndarray, (m,), optional
        Added to the predictor.
    trials : ndarray, (m,), optional
        Binomial denominators.
    groups : ndarray, (m,), optional
        Integer cluster codes.
    """

    y: Array
    x: Any
    weights: Array | None = None
    offset: Array | None = None
    trials: Array | None = None
    groups: Array | None = None

    def take(self, index: slice | Array) -> Block:
        """Select rows."""
        return Block._make(None if part is None else select(part, index) for part in self)

    def members(self, index: int | slice | Array) -> Block:
        """Select members of the batch."""
        return Block._make(
            part[index] if part is not None and part.ndim > 1 + (name == "x") else part
            for name, part in zip(self._fields, self, strict=True)
        )

    @property
    def batched(self) -> bool:
        """Whether the members of a batch see different data."""
        return self.y.ndim > 1 or (self.weights is not None and self.weights.ndim > 1)


def concatenate(blocks: Sequence[Block]) -> Block:
    """Join blocks end to end."""
    return Block._make(None if parts[0] is None else np.concatenate(parts, -1) for parts in zip(*blocks, strict=True))


def add_up(parts: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Sum tuples of arrays in the order given, which keeps rounding the same at any thread count."""
    return functools.reduce(lambda total, part: tuple(map(operator.add, total, part)), parts)


def spread_positions(count: int, size: int) -> Array:
    """Draw one of `count` positions from each of `size` stretches, which sorted or periodic data cannot bias."""
    if size >= count:
        return np.arange(count)
    return ((np.arange(size) + np.random.default_rng(0).random(size)) * (count / size)).astype(np.intp)


class Rows(ABC):
    """All the rows of a problem, wherever they are kept.

    A function given to these methods may travel to another process, without any object that `holds_data`.
    """

    holds_data = True
    count: int

    @abstractmethod
    def each(self, function: Callable[[LocalRows], T]) -> list[T]:
        """Apply `function` to each partition: rows that are in one process's memory together."""

    @abstractmethod
    def map(self, function: Callable[[Block], T]) -> Iterable[T]:
        """Apply `function` to each block, in row order. What it returns should be small."""

    @abstractmethod
    def transform(self, function: Callable[..., Block], *others: Rows) -> Rows:
        """Derive rows, block by block, from these and from `others` of the same length."""

    @abstractmethod
    def sample(self, size: int) -> LocalRows:
        """Draw about `size` rows, the same ones on every call."""

    @abstractmethod
    def whole(self) -> Block:
        """Return every row as one block."""

    @abstractmethod
    def quantiles(self, function: Callable[[Block], Array], levels: Sequence[float]) -> Array:
        """Return exact quantiles, ``(batch, levels)``, of a per-row value; NaN marks an absent row."""

    def reduce(self, function: Callable[[Block], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Sum the tuples that `function` returns for each block."""
        return add_up(self.map(function))

    def members(self, index: slice | Array) -> Rows:
        """Select members of the batch."""
        return self

    @property
    def sizes(self) -> Array:
        """Each member's number of rows, without padding."""
        return np.array([self.count])

    @property
    def grouped(self) -> bool:
        """Whether the rows carry groups."""
        return self.sample(self.count if self.count <= 4096 else 1).whole().groups is not None


@dataclass(frozen=True)
class _Derived:
    function: Callable[..., Block]
    sources: tuple[Block | _Derived, ...]

    def take(self, index: slice | Array) -> Block:
        return self.function(*(source.take(index) for source in self.sources))


class LocalRows(Rows):
    """Rows in this process's memory. A batch of data sets, or a small one, is a single block."""

    _length: int

    def __init__(self, source: Block | _Derived, like: LocalRows | None = None) -> None:
        if like is not None:
            self.count, self._length = like.count, like._length
        elif isinstance(source, Block):
            self.count, width = source.y.shape[-1], source.x.shape[-2]
            # A few megabytes of design. On shorter blocks, threads spend their time waiting for the interpreter.
            self._length = self.count if source.batched else int(np.clip(2**19 // max(width, 1), 4096, 2**16))
        self._single = self.count <= self._length
        with np.errstate(all="ignore"):
            self._source = source.take(slice(None)) if self._single else source

    def map(self, function: Callable[[Block], T]) -> Iterable[T]:
        if self._single:
            with np.errstate(all="ignore"):
                return [function(self.whole())]
        starts = range(0, self.count, self._length)
        return parallel_map(lambda start: function(self._source.take(slice(start, start + self._length))), starts)

    def each(self, function: Callable[[LocalRows], T]) -> list[T]:
        return [function(self)]

    def collect(self, function: Callable[[Block], Array]) -> Array:
        """Join a per-row value over all rows."""
        return np.concatenate(list(self.map(function)), axis=-1)

    def transform(self, function: Callable[..., Block], *others: Any) -> LocalRows:
        return LocalRows(_Derived(function, tuple(rows._source for rows in (self, *others))), like=self)

    def take(self, index: slice | Array) -> Block:
        """Select rows by position."""
        with np.errstate(all="ignore"):
            return self._source.take(index)

    def sample(self, size: int) -> LocalRows:
        if size >= self.count:
            return self
        return LocalRows(self.take(spread_positions(self.count, size)))

    def whole(self) -> Block:
        return self._source if self._single and isinstance(self._source, Block) else self.take(slice(None))

    def quantiles(self, function: Callable[[Block], Array], levels: Sequence[float]) -> Array:
        ordered = np.sort(np.atleast_2d(self.collect(function)), axis=-1)
        position = np.outer(np.count_nonzero(ordered == ordered, axis=-1) - 1, levels)
        below, above = (np.take_along_axis(ordered, side(position).astype(int), -1) for side in (np.floor, np.ceil))
        return below + (above - below) * (position % 1)

    def members(self, index: slice | Array) -> LocalRows:
        if isinstance(self._source, Block) and self._source.batched:
            return LocalRows(self._source.members(index))
        return self

    @property
    def sizes(self) -> Array:
        block = self._source
        if not (isinstance(block, Block) and block.batched):
            return super().sizes
        if block.weights is None or block.weights.ndim == 1:
            return np.full(len(block.y), self.count)
        return np.count_nonzero(block.weights, axis=-1)
