"""The rows that a model is fitted to, with the labels that they came with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from nlinfer.core import Array, thresholds
from nlinfer.core.codes import CODE, look_up
from nlinfer.core.frequencies import copies, repeated
from nlinfer.core.rows import Block, LocalRows, Rows, stratified_positions
from nlinfer.data.columns import Column, number_labels
from nlinfer.data.frame import Data, Frame, PerRow, Table, as_array, as_frame, is_dask
from nlinfer.errors import DataError, FormulaError, listing
from nlinfer.families.support import Support
from nlinfer.formula.linear.factors import Factor
from nlinfer.formula.linear.ordered import find_ordered
from nlinfer.samples.computed import computed
from nlinfer.samples.new_rows import NewRows, new_frame, new_roles
from nlinfer.samples.reader import Reader
from nlinfer.samples.roles import FREQUENCY, column_key
from nlinfer.samples.specification import Arrays, Specification

T = TypeVar("T")


def _per_row(value: Any, count: int) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | Mapping) and np.shape(value)[:1] == (count,)


def outside_columns(reader: Reader, count: int) -> dict[str, Any]:
    """Return the caller's variables that have a value for each row, and so must follow the rows as columns do."""
    found = {}
    for factor in reader.factors:
        for name, value in factor.code.variables().items() if factor.code else ():
            if not _per_row(value, count):
                continue
            if as_array(value).ndim > 1:
                raise FormulaError(
                    f"{factor.label!r} uses the table {name!r} from outside the data, which new rows could not "
                    "replace. Name columns of the data alone, as in 'y ~ x', or use the array constructor."
                )
            found[name] = value
    return found


class Sample:
    """The usable rows of a frame in memory.

    Attributes
    ----------
    reader : Reader
        The response and the design.
    table : Table
        The cleaned columns of those rows.
    dropped : int
        How many rows were incomplete.
    sources : dict
        For each per-row argument given, its column's name, or None if it came as values.
    """

    holds_data = True
    _arrays: Arrays | None = None

    def __init__(self, reader: Reader, frame: Frame, per_row: Mapping[str, PerRow]) -> None:
        self.reader, self._frame = reader, frame
        self.sources = {role: value if isinstance(value, str) else None for role, value in per_row.items()}
        self.table, self._positions, self.dropped = reader.table(frame, per_row)

    @staticmethod
    def learn(
        specification: Specification, data: Data, per_row: Mapping[str, PerRow], support: Support, missing: str
    ) -> Sample:
        """Read a table in memory, and learn the design from its usable rows."""
        frame = as_frame(data)
        scope = specification.scope
        # A variable of the caller's with a value a row may be meant just as well as a column with stray spaces.
        names = [name for name, own in frame.names.items() if name == own or not _per_row(scope.get(name), len(frame))]
        reader = Reader(*specification.resolve(dict.fromkeys(names)), support, missing)
        if outside := outside_columns(reader, len(frame)):
            frame, names = frame.assign(outside), [*names, *outside]
            reader = Reader(*specification.resolve(dict.fromkeys(names)), support, missing)
        if ordered := find_ordered(reader.factors, frame, scope):
            reader = Reader(*specification.resolve(dict.fromkeys([*names, *ordered])), support, missing, ordered)
        sample = Sample(reader, frame, per_row)
        sample._arrays = specification if isinstance(specification, Arrays) else None
        if not len(sample.table.index):
            raise DataError(sample._why_empty())
        reader.memorize(lambda feed: [feed(sample.repeated_table())])
        sample.learn_design()
        return sample

    def learn_design(self) -> None:
        """Learn the factors' levels and the coding of the terms from these rows."""
        self._block = self.reader.learn(self.table)

    @cached_property
    def _block(self) -> Block:
        return self.reader.block(self.table)

    @cached_property
    def frequency(self) -> Array | None:
        """How many rows each of the table's stands for, if that was given."""
        return FREQUENCY.of(self.table)

    def _copies(self, values: Any) -> Any:
        """Repeat a value for each of the table's rows, or the table, by the frequencies."""
        return values if self.frequency is None else values.take(copies(self.frequency))

    def example_table(self) -> Table:
        """Return rows in memory that show each column's type."""
        return self.table

    @property
    def whole(self) -> Sample:
        """The sample that this one was taken from, or else itself."""
        return self

    @property
    def index(self) -> pd.Index:
        """The label of each of the table's rows."""
        return self.table.index

    def repeated_table(self) -> Table:
        """Return the table with each row as often as it counts."""
        return self._copies(self.table)

    @property
    def repeated_index(self) -> pd.Index:
        """The label of each of `rows`."""
        return self._copies(self.index)

    def first_copies(self, values: Array) -> Array:
        """Keep, of a value for each of `rows`, one for each row of the table."""
        return values if self.frequency is None else values[self.frequency.cumsum() - 1]

    @cached_property
    def rows(self) -> Rows:
        """The rows as arrays, each as often as it counts."""
        return self._local if self.frequency is None else self.with_clusters(None)

    @cached_property
    def _local(self) -> LocalRows:
        return LocalRows(self._block)

    def with_clusters(self, codes: Array | None) -> LocalRows:
        """Return the rows, with `codes` as their clusters."""
        if self.frequency is None:
            return self._local.with_clusters(codes)
        return repeated(self._block._replace(clusters=codes), self.frequency)

    def usable(self, data: pd.DataFrame) -> pd.DataFrame:
        """Return the usable rows of the frame that was read."""
        return data if self._positions is None else data.iloc[self._positions]

    def _why_empty(self) -> str:
        if not len(self._frame):
            return "the data have no rows."
        columns = self._frame.read(name for name in self.table.columns if name in self._frame.names)
        empty = [name for name, column in columns.items() if column.missing is not None and column.missing.all()]
        reasons = [f"{self.dropped} are incomplete"] if self.dropped else []
        reasons += [f"every value of {listing(empty)} is missing"] if empty else []
        if self.dropped < len(self._frame):
            reasons.append(f"{len(self._frame) - self.dropped} have zero weight or are outside the subset")
        return f"no rows are left to fit: of {len(self._frame)}, {', and '.join(reasons)}."

    @cached_property
    def span(self) -> tuple[float, float]:
        """The least and the greatest response."""
        return float(self._block.y.min()), float(self._block.y.max())

    def select(self, by: PerRow, label: Any) -> Sample:
        """Return the sample of one group's rows, with the design as all the rows taught it."""
        codes, labels = self.labels("by", by)
        return self.take(np.flatnonzero(codes == labels.get_loc(label)))

    def take(self, positions: Array, dropped: int = 0) -> Sample:
        """Return the sample of some of these rows, which counts `dropped` others as incomplete."""
        return _Subsample(self, positions, dropped)

    def by_group(
        self, by: PerRow, cluster: PerRow, many: Callable[[LocalRows, Array], T], one: Callable[[Rows], T]
    ) -> list[tuple[pd.Index, T]]:
        """Return groups' labels with ``many(rows, codes)`` of their rows, or ``one(rows)`` if they exceed memory."""
        codes, labels = self.labels("by", by)
        clusters = None if cluster is None else self.labels("cluster", cluster)[0]
        return [(labels, many(self.with_clusters(clusters), self._copies(codes)))]

    def _column(self, name: str) -> Column:
        return self.table.columns[name]

    def _read(self, role: str, value: Any) -> Column:
        """Return a per-row argument at the fitted rows, none of which may lack it."""
        frame, positions = self._frame, self._positions
        if positions is not None and self._covers_fitted_rows(value, len(positions)):
            frame, positions = Frame(pd.DataFrame(index=self.index)), None
            value = as_array(value)
        (column, missing, *_), _ = frame.align(role, computed(frame, role, value))
        if positions is not None:
            column, missing = column[positions], None if missing is None else missing[positions]
        if missing is not None and missing.any():
            remedy = "Give every fitted row a label, or drop those rows first. A Series is matched by its index."
            self.table.refuse(missing, None, f"{role} is missing", remedy)
        return column

    def labels(self, role: str, value: Any) -> tuple[Array, pd.Index]:
        """Return codes for the fitted rows, and their sorted labels, of a per-row argument such as a cluster."""
        name = value if isinstance(value, str) else None
        known = name is not None and name in self.reader.design.inputs and name in self._frame.names
        column = self._column(value) if known else self._read(role, value)
        codes, labels = number_labels(name or role, column)
        labels = pd.Index(labels.tolist() if isinstance(column, pd.Categorical) else labels, name=name)
        return codes.astype(CODE, copy=False), labels

    def _covers_fitted_rows(self, value: Any, count: int) -> bool:
        if isinstance(value, pd.Series) and self._frame.labelled:
            return bool(value.index.equals(self.index))
        return np.shape(value)[:1] == (count,)

    def clustered(self, cluster: PerRow) -> tuple[Rows, pd.Index]:
        """Return the rows with codes 0..G-1 of their clusters, and the sorted labels."""
        codes, labels = self.labels("cluster", cluster)
        return self.with_clusters(codes), labels

    def exemplars(self) -> Block:
        """Return a sample of the rows that shows every level of every factor."""
        sampled = stratified_positions(len(self.table.index), thresholds.PROPOSAL_ROWS)
        return self._local.take(np.union1d(sampled, self.reader.examples(self.table)))

    def series(self, function: Callable[[Block], Array]) -> pd.Series:
        """Return a value for each fitted row."""
        return pd.Series(self._local.collect(function), self.index, copy=False)

    def predict(self, function: Callable[[Block], Array], data: Data, per_row: Mapping[str, PerRow]) -> pd.Series:
        """Return a value for each of the `new_rows`, lazily for a Dask DataFrame; NaN where an input is missing."""
        if is_dask(data):
            from nlinfer.samples.lazy import lazy_predict

            self.check_repeatable()
            return lazy_predict(self.reader, function, data, new_roles(self.sources, data.columns, per_row))
        new = self.new_rows(data, per_row)
        return new.series(new.rows.collect(function))

    def new_rows(self, data: Data, per_row: Mapping[str, PerRow]) -> NewRows:
        """Read rows to predict at, or the fitted rows if `data` is None."""
        if data is not None:
            self.check_repeatable()
            frame = self._new_frame(data)
            return NewRows.read(self.reader, frame, new_roles(self.sources, frame.names, per_row))
        table = self.table
        if all(value is None for value in per_row.values()):
            return NewRows(self._local, table, None, table.index)
        roles = new_roles({role: column_key(role) for role in self.sources}, table.columns, per_row)
        return NewRows.read(self.reader, Frame(pd.DataFrame(table.columns, table.index)), roles)

    def _new_frame(self, data: Data) -> Frame:
        return new_frame(data, self.reader.design.inputs, self._arrays)

    def check_repeatable(self, others: Iterable[Factor] = ()) -> None:
        """Refuse code in the design, or in `others`, that gives a row another value in other company."""
        for label, factor in self.reader.design.factors.items():
            factor.check_repeatable(self.table, self._block.x.values[label])
        for factor in others:
            factor.check_repeatable(self.table, factor.values(self.table))


class _Subsample(Sample):
    """Some rows of a sample. They are copied out of it only if a table of them is needed."""

    def __init__(self, whole: Sample, chosen: Array, dropped: int) -> None:
        self.reader, self.sources, self._frame, self._arrays = whole.reader, whole.sources, whole._frame, whole._arrays
        self._whole, self._chosen, self.dropped = whole, chosen, dropped
        self._positions = chosen if whole._positions is None else look_up(whole._positions, chosen)

    @property
    def whole(self) -> Sample:
        return self._whole

    @cached_property
    def table(self) -> Table:  # type: ignore[override]
        return self._whole.table.take(self._chosen)

    def _column(self, name: str) -> Column:
        return self._whole._column(name)[self._chosen]

    @cached_property
    def index(self) -> pd.Index:
        return self._whole.index[self._chosen]

    @cached_property
    def frequency(self) -> Array | None:
        return None if self._whole.frequency is None else self._whole.frequency[self._chosen]

    @cached_property
    def _block(self) -> Block:
        return self._whole._block.map(lambda values: values[self._chosen], lambda x: x.take(self._chosen))

    @cached_property
    def _local(self) -> LocalRows:
        return self._whole._local.select(self._chosen)
