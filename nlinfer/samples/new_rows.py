"""Rows to predict at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.rows import LocalRows
from nlinfer.data.frame import Data, Frame, PerRow, Table, as_frame, spellings
from nlinfer.errors import DataError, InputError, listing
from nlinfer.samples.computed import can_compute, columns_needed, computed
from nlinfer.samples.reader import Reader
from nlinfer.samples.roles import ROLES
from nlinfer.samples.specification import Arrays, frame_exog


def new_frame(data: Data, names: list[str], arrays: Arrays | None) -> Frame:
    """Read a table, one row as a dict or a Series, or bare values in the order of the model's columns, `names`."""
    if isinstance(data, pd.Series) and set(names) <= set(map(str, data.index[:1000])):
        return Frame(pd.DataFrame([data.to_dict()], [0 if data.name is None else data.name]))
    if isinstance(data, Mapping):
        single = all(np.ndim(value) == 0 for value in data.values())
        return Frame({name: [value] for name, value in data.items()} if single else data)
    records = isinstance(data, list) and data and isinstance(data[0], Mapping)
    records = records or (isinstance(data, np.ndarray) and data.dtype.names)
    if records or (arrays is None and (len(names) != 1 or hasattr(data, "columns"))):
        return as_frame(data)
    if arrays is not None and arrays.transposed:
        data = np.transpose(data)
    if not isinstance(data, pd.Series) and np.ndim(data) < 2 and np.size(data) == len(names):
        data = np.reshape(data, (1, -1))
    table, named = frame_exog(data)
    if not (named and (arrays is None or arrays.named or set(names) <= set(table.columns))):
        if table.shape[1] != len(names):
            raise DataError(f"the new rows have {table.shape[1]} columns, but the model reads {listing(names)}.")
        table.columns = names
    frame = Frame(table, views=True)
    frame.labelled = isinstance(data, (pd.Series, pd.DataFrame))
    return frame


def new_roles(sources: Mapping[str, str | None], columns: Any, per_row: Mapping[str, PerRow]) -> dict[str, Any]:
    """Return the per-row arguments of new rows. One not given is the fit's column or expression, if it can be.

    Failing that, the weights of a weighted fit are NaN: they are relative, so one is no better a guess than any other.
    """
    columns = spellings(columns)
    given = {role: value for role, value in per_row.items() if value is not None}
    for role in per_row:
        if role not in given and can_compute(sources.get(role), columns):
            given[role] = sources[role]
        if ROLES[role].moves_mean and (role in given) != (role in sources):
            source = sources.get(role)
            column = f", or include the column {listing(columns_needed(source, columns))}" if source else ""
            raise InputError(
                f"the model has no {role}, so none can be given."
                if role in given
                else f"the model has an {role}, so a prediction needs one. Pass {role}={column}."
            )
    if "weights" in per_row and "weights" in sources:
        given.setdefault("weights", np.nan)
    return given


def _new_weights(frame: Frame, weights: PerRow) -> PerRow:
    """Return the weights of new rows, with NaN where an expression leaves the range in which it is a weight."""
    values = computed(frame, "weights", weights)
    return values if values is weights else np.where(values > 0, values, np.nan)


@dataclass(frozen=True)
class NewRows:
    """Complete rows to predict at, and their `positions` (None for all) in the `index` of the rows given."""

    rows: LocalRows
    table: Table
    positions: Array | None
    index: pd.Index

    @classmethod
    def read(cls, reader: Reader, frame: Frame, roles: Mapping[str, Any]) -> NewRows:
        """Read a frame as a fit's own rows were read."""
        if "weights" in roles:
            roles = {**roles, "weights": _new_weights(frame, roles["weights"])}
        table, positions, _ = reader.table(frame, roles, fitting=False)
        return cls(LocalRows(reader.block(table, fitting=False)), table, positions, frame.index)

    def series(self, values: Array) -> pd.Series:
        """Label a value for each complete row, with NaN for the others."""
        if self.positions is not None:
            values, complete = np.full(len(self.index), np.nan), values
            values[self.positions] = complete
        return pd.Series(values, self.index, copy=False)
