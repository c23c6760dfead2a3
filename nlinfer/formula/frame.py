"""Columns of the user's data, cleaned into a few plain types."""

from __future__ import annotations

import difflib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.errors import DataError, listing

#: A float64, int64 or bool array, or a Categorical. Only floats and Categoricals hold missing values.
Column = Any


def as_frame(data: Any) -> pd.DataFrame:
    """Return `data` as a pandas DataFrame that later assignments to the caller's do not reach."""
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    if isinstance(data, dict):
        return pd.DataFrame(data)
    import narwhals

    return narwhals.from_native(data, eager_only=True).to_pandas()


def clean(name: str, values: Any) -> Column:
    """Return a copy of a Series or an array as a `Column`."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return np.array(values, dtype={"f": float, "b": bool}.get(dtype.kind, np.int64))
    if dtype.kind in "mM":
        raise DataError(
            f"column {name!r} holds dates or durations. Convert it to a number, such as days since a start."
        )
    if dtype.kind in "fiub":
        return values.to_numpy(dtype=float, na_value=np.nan)
    return pd.Categorical(values).copy()


def gaps(column: Column) -> Array | None:
    """Mark the missing values, if there are any."""
    if isinstance(column, pd.Categorical):
        missing = column.codes < 0
    elif column.dtype.kind == "f":
        missing = np.isnan(column)
    else:
        return None
    return missing if missing.any() else None


def unknown_name(name: str, known: Iterable[Hashable], what: str = "column") -> str:
    """Say that `name` is not known, and what may have been meant."""
    names = [str(other) for other in known]
    folded = {other.casefold().strip(): other for other in names}
    close = difflib.get_close_matches(name.casefold(), folded, n=1)
    hint = f"Did you mean {folded[close[0]]!r}?" if close else f"The {what}s are {listing(names, 20)}."
    return f"there is no {what} named {name!r}. {hint}"


def read(frame: pd.DataFrame, name: str) -> Column:
    """Return a named column."""
    if name not in frame.columns:
        raise DataError(unknown_name(name, frame.columns))
    return clean(name, frame[name])


def align(frame: pd.DataFrame, role: str, value: Any) -> Column:
    """Return a per-row argument: a column's name, a Series aligned by label, an array or a number."""
    if isinstance(value, str):
        return read(frame, value)
    if isinstance(value, pd.Series):
        return clean(role, value if value.index.equals(frame.index) else value.reindex(frame.index))
    array = np.full(len(frame), value) if np.ndim(value) == 0 else np.asarray(value)
    if array.shape != (len(frame),):
        raise DataError(f"{role} has shape {array.shape}, but the data have {len(frame)} rows. Give one value a row.")
    return clean(role, array)


@dataclass(frozen=True)
class Table:
    """Cleaned columns of equal length, with their row labels."""

    columns: dict[str, Column]
    index: pd.Index

    def take(self, positions: Array) -> Table:
        """Select rows."""
        return Table({name: column[positions] for name, column in self.columns.items()}, self.index[positions])

    def refuse(self, bad: Array, values: Array, problem: str, remedy: str) -> None:
        """Raise an error that names the first `bad` row, if there is one."""
        if bad.any():
            first, count = int(np.argmax(bad)), np.count_nonzero(bad)
            others = f" and {count - 1} more" if count > 1 else ""
            raise DataError(
                f"{problem} ({values[first]} in row {self.index[first : first + 1].tolist()[0]!r}{others}). {remedy}"
            )
