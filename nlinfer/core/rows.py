"""Rows of data, seen one cache-sized block at a time."""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.threads import parallel_map, stop_if_interrupted

T = TypeVar("T")


def select(values: Any, index: slice | Array) -> Array:
    """Return ``values[..., index]``, by the quickest means."""
    if isinstance(values, np.ndarray) and isinstance(index, np.ndarray) and index.dtype != bool:
        return values.take(index, -1)
    return values[..., index]


class Block(NamedTuple):
    """Some rows of a problem. Any field may carry a leading batch axis.

    Derive one block from another by `map`, `take` or ``_replace``, which keep every field and extra.

    Attributes
    ----------
    y : ndarray, (m,)
        The response; a proportion where there are trials.
    x : ndarray, (k, m)
        What the mean reads. In stored rows, anything that ``x[..., index]`` turns into an array.
    weights : ndarray, (m,), optional
        Multiply each row's loss, and include any trials. Zero marks padding.
    offset : ndarray, (m,), optional
        Added to the predictor.
    clusters : ndarray, (m,), optional
        Integer codes of the rows that may be correlated.
    extras : mapping of ndarray, (m,)
        Any other values that go with the rows, by name, such as a binomial's "trials".
    """

    y: Array
    x: Any
    weights: Array | None = None
    offset: Array | None = None
    clusters: Array | None = None
    extras: Mapping[str, Array] = {}

    def map(self, function: Callable[[Array], Array], design: Callable[[Any], Any] | None = None) -> Block:
        """Apply `function` to every per-row array; to `x` apply `design` instead, if that is given."""
        y, x, weights, offset, clusters, extras = self
        return Block(
            function(y),
            (design or function)(x),
            None if weights is None else function(weights),
            None if offset is None else function(offset),
            None if clusters is None else function(clusters),
            {name: function(values) for name, values in extras.items()},
        )

    def arrays(self) -> list[Array]:
        """Return every per-row array that it has."""
        *fields, extras = self
        return [*(values for values in fields if values is not None), *extras.values()]

    def with_extras(self, **extras: Array) -> Block:
        """Return the block with more extras."""
        return self._replace(extras={**self.extras, **extras})

    def take(self, index: slice | Array) -> Block:
        """Select rows."""
        return self.map(lambda values: select(values, index))

    def take_by_member(self, index: Array) -> Block:
        """Select other rows for each member, ``(batch, m)``."""

        def values(part: Array) -> Array:
            return np.take_along_axis(np.atleast_2d(part), index, -1)

        def design(x: Array) -> Array:
            return np.take_along_axis(x if x.ndim == 3 else x[None], index[:, None], -1)

        return self.map(values, design)

    def members(self, index: int | slice | Array) -> Block:
        """Select members of the batch."""
        return self.map(lambda part: part[index] if part.ndim > 1 else part, lambda x: x[index] if x.ndim > 2 else x)

    @property
    def batched(self) -> bool:
        """Whether the members of a batch see different data."""
        return self.y.ndim > 1 or (self.weights is not None and self.weights.ndim > 1)


def concatenate(blocks: Sequence[Block]) -> Block:
    """Join blocks end to end."""
    *fields, extras = zip(*blocks, strict=True)
    joined = [None if parts[0] is None else np.concatenate(parts, -1) for parts in fields]
    return Block._make([*joined, {name: np.concatenate([own[name] for own in extras], -1) for name in extras[0]}])


def row_weights(block: Block) -> Array:
    """Return the weights of a block, which are ones if it has none."""
    return np.ones(block.y.shape[-1]) if block.weights is None else block.weights


def add_up(parts: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Sum tuples of arrays in the order given, which keeps rounding the same at any thread count."""
    return functools.reduce(lambda total, part: tuple(map(operator.add, total, part)), parts)


def stratified_positions(count: int, size: int) -> Array:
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
    def by_partition(self, function: Callable[[LocalRows], LocalRows]) -> Rows:
        """Derive rows a whole partition at a time."""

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

    def distinct(self) -> Rows:
        """Return each row once. One that stands for several then has the extra "frequency"."""
        return self

    def collapsed(self) -> Rows:
        """Return `distinct` rows whose weights include their frequencies, which have the same summed loss."""
        return self

    def without_design(self) -> Rows:
        """Return the rows for a pass that does not read `x`, so that it need not be built."""
        return self

    def members(self, index: slice | Array) -> Rows:
        """Select members of the batch."""
        return self

    @property
    def single_block(self) -> bool:
        """Whether `map` meets all the rows at once."""
        return False

    @property
    def sizes(self) -> Array:
        """Each member's number of rows, without padding."""
        return np.array([self.count])

    @property
    def clustered(self) -> bool:
        """Whether the rows carry clusters."""
        return self.sample(1).whole().clusters is not None

    @abstractmethod
    def with_clusters_of(self, labelled: Any) -> Rows:
        """Return these rows with the clusters, or lack of them, of `labelled`: the same data read with other labels."""


class Source(Protocol):
    """Anything that can make a block of some of its rows."""

    def take(self, index: slice | Array) -> Block: ...


@dataclass(frozen=True)
class _Derived:
    function: Callable[..., Block]
    sources: tuple[Source, ...]

    def take(self, index: slice | Array) -> Block:
        return self.function(*(source.take(index) for source in self.sources))


@dataclass(frozen=True)
class _Selected:
    source: Source
    positions: Array

    def take(self, index: slice | Array) -> Block:
        return self.source.take(self.positions[index].astype(np.intp))


@dataclass(frozen=True)
class _Clustered:
    source: Source
    clusters: Array | None

    def take(self, index: slice | Array) -> Block:
        return self.source.take(index)._replace(clusters=None if self.clusters is None else self.clusters[..., index])


def _adopt_clusters(block: Block, other: Block) -> Block:
    return block._replace(clusters=other.clusters)


class LocalRows(Rows):
    """Rows in this process's memory. A batch of data sets, or a small one, is a single block."""

    _length: int

    def __init__(self, source: Source, like: LocalRows | None = None, count: int | None = None) -> None:
        if like is not None:
            self.count, self._length = like.count if count is None else count, like._length
        elif isinstance(source, Block):
            self.count, width = source.y.shape[-1], source.x.shape[-2]
            fewest, most = thresholds.BLOCK_ROWS
            length = min(max(thresholds.BLOCK_ENTRIES // max(width, 1), fewest), most)
            self._length = self.count if source.batched else length
        self._single = self.count <= self._length
        with np.errstate(all="ignore"):
            self._source = source.take(slice(None)) if self._single else source

    def map(self, function: Callable[[Block], T]) -> Iterable[T]:
        stop_if_interrupted()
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

    def by_partition(self, function: Callable[[LocalRows], LocalRows]) -> LocalRows:
        return function(self)

    def select(self, positions: Array | None) -> LocalRows:
        """Return the rows at some `positions`, or all for None. Many are copied only a block at a time."""
        return self if positions is None else LocalRows(_Selected(self._source, positions), self, len(positions))

    def without_design(self) -> LocalRows:
        source = self._source
        if self._single or not isinstance(source, Block):
            return self
        return LocalRows(source._replace(x=np.empty((0, self.count))))

    def with_clusters(self, codes: Array | None) -> LocalRows:
        """Return these rows with `codes` as their clusters."""
        source = self._source
        labelled = source._replace(clusters=codes) if isinstance(source, Block) else _Clustered(source, codes)
        return LocalRows(labelled, like=self)

    def with_clusters_of(self, labelled: LocalRows) -> LocalRows:
        if isinstance(labelled._source, Block | _Clustered):  # so that no second design is built
            return self.with_clusters(labelled._source.clusters)
        return self.transform(_adopt_clusters, labelled)

    def clusters(self) -> Array:
        """Return the codes of all the rows' clusters."""
        if isinstance(self._source, Block | _Clustered):
            return np.asarray(self._source.clusters)
        return self.collect(lambda block: np.asarray(block.clusters))

    @property
    def clustered(self) -> bool:
        source = self._source
        return source.clusters is not None if isinstance(source, Block | _Clustered) else super().clustered

    def take(self, index: slice | Array) -> Block:
        """Select rows by position."""
        with np.errstate(all="ignore"):
            return self._source.take(index)

    def sample(self, size: int) -> LocalRows:
        if size >= self.count:
            return self
        return LocalRows(self.take(stratified_positions(self.count, size)))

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
    def single_block(self) -> bool:
        return self._single

    @property
    def sizes(self) -> Array:
        block = self._source
        if not (isinstance(block, Block) and block.batched):
            return super().sizes
        if block.weights is None or block.weights.ndim == 1:
            return np.full(len(block.y), self.count)
        return np.count_nonzero(block.weights, axis=-1)


def thin(rows: Rows, size: int) -> Block:
    """Return at most about `size` rows of each member, as one block."""
    block = rows.sample(size).whole()
    if not block.batched or rows.count <= size:
        return block
    block = rows.whole()
    weights = np.broadcast_arrays(block.y, 1.0 if block.weights is None else block.weights)[1]
    # A sample of positions would leave a short, padded member with almost none of its rows.
    positions = np.arange(size) + np.random.default_rng(0).random(size)
    stretch = np.maximum(rows.sizes / size, 1)[:, None]
    real_first = np.argsort(weights == 0, kind="stable")
    index = np.take_along_axis(real_first, (positions * stretch).astype(int), -1)
    return block._replace(weights=weights).take_by_member(index)
