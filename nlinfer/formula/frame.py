"""The user's table of data: its named columns, and values that go with its rows."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.errors import DataError, InputError, listing
from nlinfer.formula.columns import Cleaned, Column, clean, quote

# From pandas 3, an edit to a frame never reaches a shallow copy of it.
_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def unknown_name(name: str, known: Iterable[Hashable], what: str = "column") -> str:
    """Say that `name` is not known, and what may have been meant."""
    names = [str(other) for other in known]
    folded = {other.casefold().strip(): other for other in names}
    close = [folded[match] for match in difflib.get_close_matches(name.casefold(), folded, n=1)]
    close = close or [other for other in names if name in other.split()]
    if not close:
        return f"there is no {what} named {name!r}. The {what}s are {listing(names, 20)}."
    quoted = f" In a formula, write {quote(close[0])}." if what == "column" and quote(close[0]) != close[0] else ""
    return f"there is no {what} named {name!r}. Did you mean {close[0]!r}?{quoted}"


class Frame:
    """A pandas, polars or Arrow table, or a dict of columns, as it stood when this was made.

    Parameters
    ----------
    data : table
    views : bool
        Whether `data` is made of views of the caller's arrays, which must be copied when they are read.

    Attributes
    ----------
    columns : dict
        The position of each column, by its name as text; None for a name that is repeated.
    index : Index
    labelled : bool
        Whether the rows came with labels. If not, a Series goes with them by position.
    """

    def __init__(self, data: Any, views: bool = False) -> None:
        self.labelled = isinstance(data, pd.DataFrame)
        self._private = _COPY_ON_WRITE and not views
        if isinstance(data, Mapping | list) or (isinstance(data, np.ndarray) and data.dtype.names):
            self.labelled = isinstance(data, Mapping) and any(isinstance(v, pd.Series) for v in data.values())
            self._data, self._private = _pandas(data), True
        elif self.labelled:
            self._data = data.copy(deep=False)
        else:
            self._data, self._private = _foreign(data), False
        native = isinstance(self._data, pd.DataFrame)
        self.index: pd.Index = self._data.index if native else pd.RangeIndex(len(self._data))
        self.columns: dict[str, int | None] = {}
        for position, name in enumerate(map(str, self._data.columns.tolist() if native else self._data.columns)):
            self.columns[name] = None if name in self.columns else position
        self._added: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.index)

    def assign(self, columns: Mapping[str, Any]) -> Frame:
        """Return the frame with more columns, each a Series aligned by label or an array."""
        frame = copy.copy(self)
        frame._added, frame.columns = {**self._added, **columns}, {**self.columns, **dict.fromkeys(columns, -1)}
        return frame

    def _series(self, name: str) -> pd.Series:
        if name not in self.columns:
            raise DataError(unknown_name(name, self.columns))
        position = self.columns[name]
        if position is None:
            raise DataError(f"the data have more than one column named {name!r}. Rename or drop the others.")
        if isinstance(self._data, pd.DataFrame):
            key = self._data.columns[position]
            return self._data[key] if isinstance(key, str) else self._data.iloc[:, position]
        series = self._data.get_column(name).to_pandas()
        # The order of a polars Categorical is an accident of the order of its rows; an Enum's is meant.
        if self._data.implementation.is_polars() and series.dtype == "category" and not series.cat.ordered:
            return series.cat.reorder_categories(sorted(series.cat.categories))
        return series

    def read(self, names: Iterable[str]) -> dict[str, Cleaned]:
        """Return named columns, which no later edit of the caller's can reach."""
        given = {}
        for name in names:
            if name not in self._added:
                series = self._series(name)
                plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub"
                values = series.to_numpy() if plain else series
                given[name] = values if plain and not values.flags.contiguous else self._own(name, values)
        strided = {name: values for name, values in given.items() if not isinstance(values, Cleaned)}
        for name, values in _gather(strided).items():
            given[name] = clean(name, values)
        return given

    def _own(self, name: str, values: Any) -> Cleaned:
        return clean(name, values if self._private and isinstance(values, np.ndarray) else values.copy())

    def sources(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the values of those `names` that were added by `assign`."""
        return {name: self._added[name] for name in names if name in self._added}

    def align(self, role: str, value: Any) -> tuple[Cleaned, Array | None]:
        """Return a column's name, a Series, an array or a number as a column, and mark the rows that a Series lacks."""
        if isinstance(value, str):
            return self.read([value])[value], None
        if isinstance(value, pd.DataFrame) and value.shape[1] == 1:
            value = value.iloc[:, 0]
        if isinstance(value, pd.Series) and self.labelled and not value.index.equals(self.index):
            # Repeated labels against as many distinct ones, as after a concat, would pair the wrong rows.
            if not value.index.is_unique or (len(value) == len(self) and not self.index.is_unique):
                raise DataError(
                    f"{role} has another index than the data, and repeated labels leave unclear which rows go "
                    "together. Give it the data's index, or pass .to_numpy() to match by position."
                )
            places = value.index.get_indexer(self.index)
            return clean(role, pd.Series(value.array.take(places, allow_fill=True))), places < 0
        values = as_array(np.full(len(self), value) if np.ndim(value) == 0 else value)
        if values.shape != (len(self),):
            raise DataError(
                f"{role} has shape {values.shape}, but the data have {len(self)} rows. Give one value a row."
            )
        return clean(role, values.copy()), None

    def choose(self, subset: Any) -> Array:
        """Mark the rows in a subset: booleans, the name of a column of them, or row labels."""
        if isinstance(subset, slice) or callable(subset) or (np.ndim(subset) == 0 and not isinstance(subset, str)):
            raise InputError(f"subset takes booleans, a column's name or a list of row labels; got {subset!r}.")
        if not isinstance(subset, str):
            given = subset if isinstance(subset, pd.Index) else pd.Series(as_array(subset))
            distinct = set(given.dropna().unique())
            flags = distinct <= {0, 1} and len(given) == len(self) > 2
            if not (flags or pd.api.types.infer_dtype(given) == "boolean"):
                absent = given[~given.isin(self.index)]
                if len(absent):
                    raise DataError(f"subset names rows that the data's index lacks: {listing(absent.tolist())}.")
                if len(distinct) < len(given) and self.index.is_unique:
                    raise DataError("subset repeats a row's label. To repeat rows, pass data.loc[labels] as the data.")
                return self.index.isin(given)
        (values, missing, *_), absent = self.align("subset", subset)
        if absent is not None and absent.all():
            raise DataError("subset shares no row label with the data. Pass .to_numpy() to match by position.")
        chosen = np.asarray(values, object if isinstance(values, pd.Categorical) else None)
        present = np.ones(len(self), bool) if missing is None else ~missing
        if ((chosen != 0) & (chosen != 1) & present).any():
            raise DataError("subset must hold True and False. Give a condition, such as subset=data.x > 0.")
        return (chosen == 1) & present


def is_dask(data: Any) -> bool:
    """Whether `data` is a Dask collection."""
    return hasattr(type(data), "__dask_graph__")


def as_frame(data: Any) -> Frame:
    """Return any table of data as a `Frame`."""
    return data if isinstance(data, Frame) else Frame(data)


def as_array(values: Any) -> Any:
    """Return a sequence as a NumPy or pandas array, without turning the numbers of a mixed list into text."""
    if isinstance(values, (pd.Series, pd.Index)):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) or values.ndim > 1 else values.array
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values
    array = values if np.ma.isMaskedArray(values) else np.asarray(values)
    if array.dtype.kind in "US" and isinstance(values, (list, tuple)):
        array = np.array(values, object)
    return array[:, 0] if array.shape[1:] == (1,) else array


def _pandas(data: Any) -> pd.DataFrame:
    try:
        return pd.DataFrame(dict(data) if isinstance(data, Mapping) else data, copy=True)
    except ValueError as error:
        shapes = {name: np.shape(value) for name, value in data.items()} if isinstance(data, Mapping) else {}
        raise DataError(
            f"the data do not make a table ({error}). Each column needs one value a row: {shapes}."
        ) from None


def _foreign(data: Any) -> Any:
    import narwhals

    try:
        return narwhals.from_native(data, eager_only=True).clone()
    except TypeError:
        raise InputError(
            f"data must be a pandas, polars or Arrow table or a dict of columns; got {type(data).__name__}. "
            "Collect a lazy frame first."
        ) from None


def _gather(columns: dict[str, Array]) -> dict[str, Array]:
    """Copy columns of a row-major matrix a stretch of rows at a time, so that it passes through the cache once."""
    copies = {name: np.empty(len(values), values.dtype) for name, values in columns.items()}
    length = max(2**16 // max(len(columns), 1), 1024)
    for start in range(0, max(map(len, columns.values()), default=0), length):
        rows = slice(start, start + length)
        for name, values in columns.items():
            copies[name][rows] = values[rows]
    return copies


@dataclass(frozen=True)
class Table:
    """Cleaned columns of equal length, with their row labels.

    Attributes
    ----------
    texts : frozenset of str
        The categorical columns that came as text.
    """

    columns: dict[str, Column]
    index: pd.Index
    texts: frozenset[str] = frozenset()

    def take(self, positions: Array) -> Table:
        """Select rows."""
        columns = {name: column[positions] for name, column in self.columns.items()}
        return replace(self, columns=columns, index=self.index[positions])

    def refuse(self, bad: Array, values: Any, problem: str, remedy: str) -> None:
        """Raise an error that names the first `bad` row and any of its `values`, if there is such a row."""
        if bad.any():
            first, count = int(np.argmax(bad)), np.count_nonzero(bad)
            value = "" if values is None else f"{np.asarray(values[first : first + 1]).tolist()[0]!r} "
            others = f" and {count - 1} more" if count > 1 else ""
            raise DataError(
                f"{problem} ({value}in row {self.index[first : first + 1].tolist()[0]!r}{others}). {remedy}"
            )

    def refuse_infinite(self, name: str, values: Array) -> None:
        """Refuse numbers, ``(n,)`` or ``(n, k)``, that are infinite or NaN."""
        finite = np.isfinite(values)
        if not finite.all():
            first = np.argmin(finite.reshape(len(values), -1), axis=1)[:, None]
            shown = np.take_along_axis(values.reshape(len(values), -1), first, 1)[:, 0]
            self.refuse(~np.isfinite(shown), shown, f"{name!r} is not finite", "Drop or correct such rows.")
