"""Rows spread over Dask partitions, read afresh on each pass."""

from __future__ import annotations

import io
import itertools
import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import methodcaller
from typing import Any, Protocol, TypeVar

import cloudpickle
import dask
import numpy as np

from nlinfer.core import Array
from nlinfer.core.frequencies import tallied_value
from nlinfer.core.rows import Block, LocalRows, Rows, add_up, concatenate
from nlinfer.core.threads import as_task, progress, progress_style, serial_blas
from nlinfer.errors import DataError, InputError, UnpairedRowsError

T = TypeVar("T")


class _Packer(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        stays = getattr(type(value), "holds_data", False)
        return (type(None), ()) if stays else super().reducer_override(value)


def _unpack_and_call(packed: bytes, source: Any) -> Any:
    with serial_blas():
        return as_task(pickle.loads(packed), source)


def portable(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Return `function` as a task for any worker, without the rows that a model or a fit within it holds."""
    packed = io.BytesIO()
    _Packer(packed).dump(function)
    return partial(_unpack_and_call, packed.getvalue())


def compute(function: Callable[[Any], T], sources: Sequence[Any]) -> list[T]:
    """Apply `function` to each partition on the active scheduler: one pass over the data."""
    task = dask.delayed(portable(function))
    tasks = [task(source) for source in sources]
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    if client is not None:
        return [future.result() for future in progress(client.compute(tasks), len(tasks), "Pass over partitions")]
    from tqdm.dask import TqdmCallback

    with TqdmCallback(desc="Pass over partitions", **progress_style()):
        return list(dask.compute(*tasks))


def unavailable(what: str) -> InputError:
    """Return the error for work that Dask data cannot serve."""
    return InputError(
        f"{what} needs all the rows in memory, and nlinfer never collects a Dask DataFrame. Fit data.compute() if "
        "it is small enough, or data.sample(frac=...).compute()."
    )


class Partitions(Protocol):
    """One graph of a Dask DataFrame. Another computation of it may order or divide its rows differently."""

    @property
    def tasks(self) -> list[Any]:
        """The delayed partitions."""

    @property
    def count(self) -> int:
        """The number of usable rows."""

    @property
    def pilot(self) -> Any:
        """A partition in memory, with the same share of every other."""

    def joined(self, other: Any) -> Partitions:
        """Return one graph from which the rows of both can be read."""


#: Turns a partition into rows.
Read = Callable[[Any], LocalRows]
#: Turns a partition, and the rows read from it, into other rows.
Derive = Callable[[Any, LocalRows], LocalRows]


def _as_read(partition: Any, rows: LocalRows) -> LocalRows:
    return rows


def _reread(read: Read, derive: Derive, partition: Any, rows: LocalRows) -> LocalRows:
    own = read(partition)
    if own.count != rows.count:
        raise UnpairedRowsError("the fits have kept different rows. Drop incomplete rows from the data first.")
    return derive(partition, own)


def _transformed(function: Callable[..., Block], parents: list[Derive], partition: Any, rows: LocalRows) -> LocalRows:
    first, *others = (derive(partition, rows) for derive in parents)
    return first.transform(function, *others)


def _then(derive: Derive, function: Callable[[LocalRows], LocalRows], partition: Any, rows: LocalRows) -> LocalRows:
    return function(derive(partition, rows))


def _visit(read: Read, derive: Derive, function: Callable[[LocalRows], T], partition: Any) -> tuple[int, T | None]:
    rows = read(partition)
    return rows.count, function(derive(partition, rows)) if rows.count else None


def _bracket(function: Callable[[Block], Array], ends: Array, rows: LocalRows) -> tuple[int, Array, list[Any]]:
    """Count the values, and those below each pair of `ends`; tally the ones between."""
    values = rows.collect(function).ravel()
    below = np.array([np.count_nonzero(values < low) for low, _ in ends])
    tallies = [np.unique(values[(values >= low) & (values <= high)], return_counts=True) for low, high in ends]
    return int(np.count_nonzero(values == values)), below, tallies


@dataclass(frozen=True, eq=False)
class PartitionedRows(Rows):
    """Rows that workers `read` from their partitions, and then `derive`.

    Whatever is paired row by row is read from one partition, within one task.
    """

    partitions: Partitions
    read: Read
    derive: Derive = _as_read

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.partitions.count

    @cached_property
    def _pilot(self) -> LocalRows:
        return self.derive(self.partitions.pilot, self.read(self.partitions.pilot))

    def each(self, function: Callable[[LocalRows], T]) -> list[T]:
        found: list[tuple[int, Any]] = compute(partial(_visit, self.read, self.derive, function), self.partitions.tasks)
        if (count := sum(count for count, _ in found)) != self.count:
            raise DataError(
                f"the Dask DataFrame had {self.count:,} usable rows, and now has {count:,}. If its source changes "
                "or is random, fit data.persist()."
            )
        return [result for count, result in found if count]

    def map(self, function: Callable[[Block], T]) -> Iterable[T]:
        return itertools.chain.from_iterable(self.each(lambda rows: list(rows.map(function))))

    def reduce(self, function: Callable[[Block], tuple[Any, ...]]) -> tuple[Any, ...]:
        return add_up(self.each(lambda rows: rows.reduce(function)))

    def transform(self, function: Callable[..., Block], *others: Any) -> PartitionedRows:
        partitions, parents = self.partitions, [self.derive]
        for rows in others:
            if not isinstance(rows, PartitionedRows):
                raise InputError("one fit is of a Dask DataFrame and the other is not. Fit both to the same data.")
            partitions = partitions.joined(rows.partitions)
            parents.append(rows.derive if rows.read is self.read else partial(_reread, rows.read, rows.derive))
        return PartitionedRows(partitions, self.read, partial(_transformed, function, parents))

    def by_partition(self, function: Callable[[LocalRows], LocalRows]) -> PartitionedRows:
        return replace(self, derive=partial(_then, self.derive, function))

    def distinct(self) -> Rows:
        return self.by_partition(methodcaller("distinct"))

    def collapsed(self) -> Rows:
        return self.by_partition(methodcaller("collapsed"))

    def with_clusters_of(self, labelled: PartitionedRows) -> PartitionedRows:
        return replace(labelled, derive=self.derive)

    def sample(self, size: int) -> LocalRows:
        pilot, fraction = self._pilot, size / self.count
        if pilot.count >= min(self.count, size) or (fraction < 1 and pilot.count >= size / 4):
            return pilot.sample(size)
        return LocalRows(concatenate(self.each(lambda rows: rows.sample(int(np.ceil(fraction * rows.count))).whole())))

    def whole(self) -> Block:
        raise unavailable("this")

    def quantiles(self, function: Callable[[Block], Array], levels: Sequence[float]) -> Array:
        # The pilot brackets each quantile, so that only the few values inside travel.
        pilot, wanted = self._pilot, np.asarray(levels)
        margin = 2.5 / np.sqrt(pilot.count)
        while True:
            band = wanted[:, None] + [-margin, margin]
            guesses = pilot.quantiles(function, band.clip(0, 1).ravel()).reshape(band.shape)
            ends = np.where((band > 0) & (band < 1) & np.isfinite(guesses), guesses, [-np.inf, np.inf])
            counts, below, tallies = zip(*self.each(partial(_bracket, function, ends)), strict=True)
            positions = wanted * (sum(counts) - 1) - sum(below)
            found = [
                _at(position, parts) for position, parts in zip(positions, zip(*tallies, strict=True), strict=True)
            ]
            if not np.isnan(found).any() or margin > 1:
                return np.array([found])
            margin *= 4


def _at(position: float, tallies: Sequence[tuple[Array, Array]]) -> float:
    """Interpolate the tallied values at a `position` in their order; NaN if that lies outside them."""
    values, counts = (np.concatenate(part) for part in zip(*tallies, strict=True))
    order = np.argsort(values)
    if not 0 <= position <= counts.sum() - 1:
        return np.nan
    return tallied_value(values[order], counts[order], position)
