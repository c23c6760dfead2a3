"""The user's table of data: its named columns, and values that go with its rows."""

from __future__ import annotations

import copy
import difflib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nlinfer.core import Array
from nlinfer.core.threads import parallel_map
from nlinfer.data.columns import Cleaned, Column, clean, quote, tidy
from nlinfer.errors import DataError, InputError, listing

#: A pandas, polars, Arrow or Dask table, or a dict of columns. They share no base class.
Data = Any
#: A value for each row: a column's name, a Series matched by label, an array matched by position, or one number.
PerRow: TypeAlias = str | pd.Series | ArrayLike | None

# From pandas 3, an edit to a frame never reaches a shallow copy of it.
_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
#: A frame of up to this many cells is copied whole, in a few milliseconds. Of a larger one only the columns that
#: are read are, and pandas' copy-on-write guards the others.
_COPIED_CELLS = 2**22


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


def spellings(columns: Iterable[Hashable]) -> dict[str, str]:
    """Map each name by which a column may be called to its own: that, or if unambiguous that less any spaces."""
    names = {name: name for name in map(str, columns)}
    untidy = [(short, name) for name in names if (short := tidy(name)) not in names]
    claims = Counter(short for short, _ in untidy)
    return names | {short: name for short, name in untidy if short and claims[short] == 1}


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
    names : dict
        The `spellings` of those names.
    index : Index
    labelled : bool
        Whether the rows came with labels. If not, a Series goes with them by position.
    """

    def __init__(self, data: Any, views: bool = False) -> None:
        self.labelled = isinstance(data, pd.DataFrame)
        if isinstance(data, Mapping | list) or (isinstance(data, np.ndarray) and data.dtype.names):
            self.labelled = isinstance(data, Mapping) and any(isinstance(v, pd.Series) for v in data.values())
            self._data, self._private = _pandas(data), True
        elif self.labelled:
            # Even under copy-on-write, a frame may be a view of an array that the caller goes on to edit.
            self._private = not views and (data.size <= _COPIED_CELLS or not _COPY_ON_WRITE)
            self._data = data.copy(deep=self._private)
        else:
            self._data, self._private = _foreign(data), False
        native = isinstance(self._data, pd.DataFrame)
        self.index: pd.Index = self._data.index if native else pd.RangeIndex(len(self._data))
        self.columns: dict[str, int | None] = {}
        for position, name in enumerate(map(str, self._data.columns.tolist() if native else self._data.columns)):
            self.columns[name] = None if name in self.columns else position
        self.names = spellings(self.columns)
        self._added: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.index)

    def assign(self, columns: Mapping[str, Any]) -> Frame:
        """Return the frame with more columns, each a Series aligned by label or an array."""
        frame = copy.copy(self)
        frame._added, frame.columns = {**self._added, **columns}, {**self.columns, **dict.fromkeys(columns, -1)}
        frame.names = {**self.names, **{name: name for name in columns}}
        return frame

    def _series(self, name: str) -> pd.Series:
        if name not in self.names:
            raise DataError(unknown_name(name, self.columns))
        name = self.names[name]
        position = self.columns[name]
        if position is None:
            raise DataError(f"the data have more than one column named {name!r}. Rename or drop the others.")
        if isinstance(self._data, pd.DataFrame):
            key = self._data.columns[position]
            return self._data[key] if isinstance(key, str) else self._data.iloc[:, position]
        series = _to_pandas(self._data.get_column(name))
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
                ready = self._private and plain and values.flags.contiguous
                given[name] = clean(name, values) if ready else values if plain else clean(name, values.copy())
        shared = {name: values for name, values in given.items() if not isinstance(values, Cleaned)}
        for name, values in _gather(shared).items():
            given[name] = clean(name, values)
        return given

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
            array = pd.array(value.to_numpy()) if value.dtype.kind in "iu" and value.notna().all() else value.array
            return clean(role, pd.Series(array.take(places, allow_fill=True))), places < 0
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


def snapshot(value: Any) -> Any:
    """Return an argument as it stands now."""
    return value if is_dask(value) else copy.deepcopy(value)


def as_frame(data: Any) -> Frame:
    """Return any table of data as a `Frame`."""
    return data if isinstance(data, Frame) else Frame(data)


def as_array(values: Any) -> Any:
    """Return a sequence as a NumPy or pandas array, without turning the numbers of a mixed list into text."""
    if isinstance(values, (pd.Series, pd.Index)):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) or values.ndim > 1 else values.array
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values
    if hasattr(values, "null_count") and hasattr(values, "dtype" if hasattr(values, "name") else "chunks"):
        import narwhals

        return as_array(_to_pandas(narwhals.from_native(values, series_only=True)))
    array = values if np.ma.isMaskedArray(values) else np.asarray(values)
    if array.dtype.kind in "US" and isinstance(values, (list, tuple)):
        array = np.array(values, object)
    return array[:, 0] if array.shape[1:] == (1,) else array


def _keep_integers(values: Any) -> Any:
    """Keep pandas from making floats of integers beside a None, which would merge long ids."""
    gaps = isinstance(values, list | tuple) and any(value is None for value in values)
    return pd.Series(values, dtype=object).to_numpy() if gaps else values


def _to_pandas(column: Any) -> pd.Series:
    """Convert a narwhals Series. Integers beside a null stay integers."""
    if column.dtype.is_integer() and column.null_count():
        return pd.Series(pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy()))
    return column.to_pandas()


def _pandas(data: Any) -> pd.DataFrame:
    try:
        if isinstance(data, Mapping):
            return pd.DataFrame({name: _keep_integers(values) for name, values in data.items()}, copy=True)
        return pd.DataFrame(data, dtype=object if isinstance(data, list) else None, copy=True)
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
    """Copy columns a stretch of rows at a time, so that a row-major matrix passes through the cache once."""
    copies = {name: np.empty(len(values), values.dtype) for name, values in columns.items()}
    strided = not all(values.flags.contiguous for values in columns.values())
    length = max(2**17 // len(columns), 1024) if strided else 2**19

    def copy_stretch(start: int) -> None:
        rows = slice(start, start + length)
        for name, values in columns.items():
            copies[name][rows] = values[rows]

    list(parallel_map(copy_stretch, range(0, max(map(len, columns.values()), default=0), length)))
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
