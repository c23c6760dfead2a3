"""Rows spread over Dask partitions, read afresh on each pass."""

from __future__ import annotations

import io
import itertools
import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import cloudpickle
import dask
import numpy as np

from nlinfer.core import Array
from nlinfer.core.rows import Block, LocalRows, Rows, add_up, concatenate
from nlinfer.core.threads import as_task, progress, serial_blas
from nlinfer.errors import InputError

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

    with TqdmCallback(desc="Pass over partitions", leave=False, delay=2):
        return list(dask.compute(*tasks))


def unavailable(what: str) -> InputError:
    """Return the error for work that Dask data cannot serve."""
    return InputError(
        f"{what} needs all the rows in memory, and nlinfer never collects a Dask DataFrame. Fit data.compute() if "
        "it is small enough, or data.sample(frac=...).compute()."
    )


def _derive(function: Callable[..., Block], builders: Sequence[Callable[[Any], LocalRows]], sources: Any) -> LocalRows:
    first, *others = (build(source) for build, source in zip(builders, sources, strict=True))
    return first.transform(function, *others)


def _bracket(function: Callable[[Block], Array], ends: Array, rows: LocalRows) -> tuple[int, Array, list[Any]]:
    """Count the values, and those below each pair of `ends`; tally the ones between."""
    values = rows.collect(function).ravel()
    below = np.array([np.count_nonzero(values < low) for low, _ in ends])
    tallies = [np.unique(values[(values >= low) & (values <= high)], return_counts=True) for low, high in ends]
    return int(np.count_nonzero(values == values)), below, tallies


@dataclass(frozen=True, eq=False)
class PartitionedRows(Rows):
    """Rows that workers build from their partitions.

    Attributes
    ----------
    build : callable
        Turns a source into rows.
    sources : list
        The delayed partitions that are not empty.
    counts : ndarray
        The number of rows in each.
    pilot
        A source in memory, with the same share of every partition.
    """

    build: Callable[[Any], LocalRows]
    sources: list[Any]
    counts: Array
    pilot: Any

    @property
    def count(self) -> int:  # type: ignore[override]
        return int(self.counts.sum())

    @cached_property
    def _pilot(self) -> LocalRows:
        return self.build(self.pilot)

    @property
    def grouped(self) -> bool:
        return self._pilot.grouped

    def each(self, function: Callable[[LocalRows], T]) -> list[T]:
        build = self.build
        return compute(lambda source: function(build(source)), self.sources)

    def map(self, function: Callable[[Block], T]) -> Iterable[T]:
        return itertools.chain.from_iterable(self.each(lambda rows: list(rows.map(function))))

    def reduce(self, function: Callable[[Block], tuple[Any, ...]]) -> tuple[Any, ...]:
        return add_up(self.each(lambda rows: rows.reduce(function)))

    def transform(self, function: Callable[..., Block], *others: Any) -> PartitionedRows:
        if not all(isinstance(rows, PartitionedRows) and np.array_equal(rows.counts, self.counts) for rows in others):
            raise InputError("the fits' data are partitioned differently. Fit both to the same Dask DataFrame.")
        parents = self, *others
        return replace(
            self,
            build=partial(_derive, function, [rows.build for rows in parents]),
            sources=list(zip(*(rows.sources for rows in parents), strict=True)),
            pilot=tuple(rows.pilot for rows in parents),
        )

    def sample(self, size: int) -> LocalRows:
        pilot, share = self._pilot, size / self.count
        if pilot.count >= min(self.count, size) or (share < 1 and pilot.count >= size / 4):
            return pilot.sample(size)
        return LocalRows(concatenate(self.each(lambda rows: rows.sample(int(np.ceil(share * rows.count))).whole())))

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
    low, high = values[order[np.searchsorted(counts[order].cumsum(), [np.floor(position), np.ceil(position)], "right")]]
    return low + (high - low) * (position % 1)
