"""The rows that a model is fitted to, with the labels that they came with."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.rows import Block, LocalRows, Rows
from nlinfer.errors import DataError, FormulaError, InputError, listing
from nlinfer.formula.columns import warn_of_case
from nlinfer.formula.frame import Frame, Table, as_array, as_frame
from nlinfer.formula.reader import Arrays, Reader, Specification, frame_exog


def _outside_columns(reader: Reader, count: int) -> dict[str, Any]:
    """Return the caller's variables that have a value for each row, and so must follow the rows as columns do."""
    found = {}
    for factor in reader.factors:
        for name, value in factor.code.variables().items() if factor.code else ():
            if isinstance(value, (str, Mapping)) or not hasattr(value, "__len__") or np.shape(value)[:1] != (count,):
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
        The learned response and design.
    rows : Rows
    table : Table
        The cleaned columns of those rows.
    dropped : int
        How many rows were incomplete.
    sources : dict
        For each per-row argument given, its column's name, or None if it came as values.
    """

    rows: Rows

    def __init__(
        self, specification: Specification, data: Any, per_row: Mapping[str, Any], support: str, missing: str
    ) -> None:
        self._frame = frame = as_frame(data)
        self._arrays = specification if isinstance(specification, Arrays) else None
        self.reader = Reader(*specification.resolve(frame.columns), support, missing)
        if outside := _outside_columns(self.reader, len(frame)):
            frame = frame.assign(outside)
            self.reader = Reader(*specification.resolve(frame.columns), support, missing)
        self.sources = {role: value if isinstance(value, str) else None for role, value in per_row.items()}
        self.table, self._positions, self.dropped = self.reader.table(frame, per_row)
        if not len(self.table.index):
            raise DataError(self._why_empty())
        self.reader.memorize(lambda: [self.table])
        self._hold(self.reader.learn(self.table))

    def _hold(self, block: Block) -> None:
        self._block = block
        self.rows = self._local = LocalRows(block)

    def _why_empty(self) -> str:
        if not len(self._frame):
            return "the data have no rows."
        columns = self._frame.read(name for name in self.table.columns if name in self._frame.columns)
        empty = [name for name, column in columns.items() if column.missing is not None and column.missing.all()]
        reasons = [f"{self.dropped} are incomplete"] if self.dropped else []
        reasons += [f"every value of {listing(empty)} is missing"] if empty else []
        if self.dropped < len(self._frame):
            reasons.append(f"{len(self._frame) - self.dropped} have zero weight or are outside the subset")
        return f"no rows are left to fit: of {len(self._frame)}, {', and '.join(reasons)}."

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest response."""
        return float(self._block.y.min()), float(self._block.y.max())

    def take(self, positions: Array) -> Sample:
        """Return the sample of some of the fitted rows, with the design as all of them taught it."""
        sample = copy.copy(self)
        sample.table, sample.dropped = self.table.take(positions), 0
        sample._positions = positions if self._positions is None else self._positions[positions]
        sample._hold(self._block._replace(x=None).take(positions)._replace(x=self._block.x.take(positions)))
        return sample

    def labels(self, role: str, value: Any) -> tuple[Array, pd.Index]:
        """Return codes for the fitted rows, and their sorted labels, of a per-row argument such as a cluster."""
        frame, positions = self._frame, self._positions
        if positions is not None and self._covers_fitted_rows(value):
            frame, positions = Frame(pd.DataFrame(index=self.table.index)), None
            value = as_array(value)
        (column, missing, _), _ = frame.align(role, value)
        if positions is not None:
            column, missing = column[positions], None if missing is None else missing[positions]
        if missing is not None:
            remedy = "Give every fitted row a label, or drop those rows first. A Series is matched by its index."
            self.table.refuse(missing, None, f"{role} is missing", remedy)
        codes, labels = pd.factorize(column, sort=True)
        name = value if isinstance(value, str) else None
        labels = pd.Index(labels.tolist() if isinstance(labels, pd.Categorical) else labels, name=name)
        if isinstance(column, pd.Categorical):
            warn_of_case(name or role, labels.tolist())
        return codes, labels

    def _covers_fitted_rows(self, value: Any) -> bool:
        if isinstance(value, pd.Series) and self._frame.labelled:
            return bool(value.index.equals(self.table.index))
        return np.shape(value)[:1] == (self.rows.count,)

    def grouped(self, role: str, value: Any) -> tuple[Rows, pd.Index]:
        """Return the rows with codes 0..G-1 as their `groups`, and the sorted labels, of a per-row argument."""
        codes, labels = self.labels(role, value)
        return LocalRows(self._block._replace(groups=codes)), labels

    def series(self, function: Callable[[Block], Array], name: str | None = None) -> pd.Series:
        """Return a value for each fitted row."""
        return pd.Series(self._local.collect(function), self.table.index, name=name, copy=False)

    def new_rows(self, data: Any, per_row: Mapping[str, Any]) -> NewRows:
        """Read rows to predict at, or the fitted rows if `data` is None.

        A per-row argument that is not given is read from the column that the fit used, if it is there.
        """
        given = {role: value for role, value in per_row.items() if value is not None}
        if data is None and not given:
            return NewRows(self._local, self.table, None, self.table.index)
        if data is None:
            frame = Frame(pd.DataFrame(self.table.columns, self.table.index))
            columns: Mapping[str, Any] = {role: f"{role}=" for role in self.sources}
        else:
            frame, columns = self._new_frame(data), self.sources
            for label, factor in self.reader.design.factors.items():
                factor.check_repeatable(self.table, self._block.x.values[label])
        for role in per_row:
            if role not in given and columns.get(role) in frame.columns:
                given[role] = columns[role]
            needed = role in ("exposure", "offset")
            if needed and (role in given) != (role in self.sources):
                column = f", or include the column {self.sources[role]!r}" if self.sources.get(role) else ""
                raise InputError(
                    f"the model has no {role}, so none can be given."
                    if role in given
                    else f"the model has an {role}, so a prediction needs one. Pass {role}={column}."
                )
        table, positions, _ = self.reader.table(frame, given, fitting=False)
        return NewRows(LocalRows(self.reader.block(table, fitting=False)), table, positions, frame.index)

    def _new_frame(self, data: Any) -> Frame:
        """Read a table, one row as a dict or a Series, or bare values in the order of the model's columns."""
        names = self.reader.design.inputs
        if isinstance(data, pd.Series) and set(names) <= set(map(str, data.index[:1000])):
            return Frame(pd.DataFrame([data.to_dict()], [0 if data.name is None else data.name]))
        if isinstance(data, Mapping):
            single = all(np.ndim(value) == 0 for value in data.values())
            return Frame({name: [value] for name, value in data.items()} if single else data)
        records = isinstance(data, list) and data and isinstance(data[0], Mapping)
        records = records or (isinstance(data, np.ndarray) and data.dtype.names)
        if records or (self._arrays is None and (len(names) != 1 or hasattr(data, "columns"))):
            return as_frame(data)
        if self._arrays is not None and self._arrays.transposed:
            data = np.transpose(data)
        if not isinstance(data, pd.Series) and np.ndim(data) < 2 and np.size(data) == len(names):
            data = np.reshape(data, (1, -1))
        table, named = frame_exog(data)
        by_name = self._arrays is None or self._arrays.named or set(names) <= set(table.columns)
        if not (named and by_name):
            if table.shape[1] != len(names):
                raise DataError(f"the new rows have {table.shape[1]} columns, but the model reads {listing(names)}.")
            table.columns = names
        frame = Frame(table, views=True)
        frame.labelled = isinstance(data, (pd.Series, pd.DataFrame))
        return frame


class NewRows:
    """Complete rows to predict at, and their places among all the rows given."""

    def __init__(self, rows: LocalRows, table: Table, positions: Array | None, index: pd.Index) -> None:
        self.rows, self.table, self._positions, self.index = rows, table, positions, index

    def series(self, values: Array, name: str | None = None) -> pd.Series:
        """Label a value for each complete row, with NaN for the others."""
        if self._positions is not None:
            values, complete = np.full(len(self.index), np.nan), values
            values[self._positions] = complete
        return pd.Series(values, self.index, name=name, copy=False)
