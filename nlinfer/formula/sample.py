"""The rows that a model is fitted to, with the labels that they came with."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.rows import Block, LocalRows, Rows
from nlinfer.errors import DataError, InputError
from nlinfer.formula.frame import Table, align, as_frame
from nlinfer.formula.reader import Arrays, Reader, Specification, frame_exog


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
        self._frame = as_frame(data)
        self.positional = isinstance(specification, Arrays)
        self.reader = Reader(*specification.resolve(self._frame.columns), support, missing)
        self.sources = {role: value if isinstance(value, str) else None for role, value in per_row.items()}
        self.table, self._positions, self.dropped = self.reader.table(self._frame, per_row)
        if not len(self.table.index):
            raise DataError(
                f"no rows are left to fit: the data have {len(self._frame)}, of which {self.dropped} are incomplete."
            )
        self.reader.learn(lambda: [self.table])
        self._block = self.reader.block(self.table)
        self.rows = self._local = LocalRows(self._block)

    def labels(self, role: str, value: Any) -> tuple[Array, pd.Index]:
        """Return codes for the fitted rows, and their sorted labels, of a per-row argument such as a cluster."""
        fitted_only = not isinstance(value, (str, pd.Series)) and np.shape(value) == (self.rows.count,)
        column = np.asarray(value) if fitted_only else align(self._frame, role, value)
        if self._positions is not None and not fitted_only:
            column = column[self._positions]
        codes, labels = pd.factorize(column, sort=True)
        self.table.refuse(
            codes < 0, column, f"{role} is missing", "Give every fitted row a label, or drop those rows first."
        )
        return codes, pd.Index(np.asarray(labels), name=value if isinstance(value, str) else None)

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
        frame = self._new_frame(data)
        for role in per_row:
            if role not in given and self.sources.get(role) in frame.columns:
                given[role] = self.sources[role]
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

    def _new_frame(self, data: Any) -> pd.DataFrame:
        if data is None:
            return pd.DataFrame(self.table.columns, self.table.index)
        names = self.reader.design.inputs
        if isinstance(data, dict) and all(np.ndim(value) == 0 for value in data.values()):
            data = {name: [value] for name, value in data.items()}
        if not self.positional or isinstance(data, dict):
            return as_frame(data)
        frame = frame_exog(np.reshape(data, (1, -1)) if np.ndim(data) < 2 and np.size(data) == len(names) else data)
        if not set(names) <= set(frame.columns):
            if frame.shape[1] != len(names):
                raise DataError(f"the new rows have {frame.shape[1]} columns, but the model's exog has {len(names)}.")
            frame.columns = names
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
