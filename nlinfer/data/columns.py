"""One column of the user's data, cleaned into a few plain types."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.codes import narrow, number_keys
from nlinfer.errors import DataError, DataWarning, listing, warn

#: A float64, 64-bit integer or bool array, a Categorical, or a pandas array of dates or durations.
Column = Any

#: Floats hold every whole number up to this.
_EXACT_FLOATS = 2**53
# Blanks that str.strip does not know: a zero-width space and a byte-order mark.
_INVISIBLE = "\u200b\ufeff"
_NUMBER = re.compile(
    r"[-+\u2212(]?[$€£¥]? ?-?[.,]?\d[\d.,'\u2019 \u202f]*(e[-+]?\d+)? ?[%$€£)*]?-?|[-+]?inf(inity)?", re.IGNORECASE
)
_MEASURE = re.compile(r"([<>≤≥~]=? ?)?-?\d[\d.,]* ?[^\d]{0,8}|[A-Z]{3} \d[\d.,]*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"([a-z]+, )?"
    rf"(\d{{1,4}}([-/.])\d\d?\3\d{{2}}(\d\d)?|\d\d?\.?[- ]?{_MONTH}[- ]?\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}|\d\d?:\d\d)"
    r"([ T:,].*)?",
    re.IGNORECASE,
)


class Cleaned(NamedTuple):
    """A column with its gaps.

    Attributes
    ----------
    values : Column
        Arbitrary where it is missing. It may be a view of what was given.
    missing : ndarray of bool or None
    text : bool
        Whether it came as text, which nobody has yet declared to be a factor.
    finite : bool
        Whether it is already known to hold no infinity.
    """

    values: Column
    missing: Array | None
    text: bool = False
    finite: bool = False


def is_time(dtype: Any) -> bool:
    """Whether a dtype holds dates or durations."""
    return dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype)


def is_number(values: Any) -> bool:
    """Whether a column holds numbers or booleans."""
    return values.dtype.kind in "fiub"


def clean(name: str, given: Any) -> Cleaned:
    """Clean a Series or a one-dimensional array."""
    dtype = given.dtype
    if np.ma.isMaskedArray(given):
        return clean(name, pd.Series(given))
    if dtype.kind == "c":
        raise DataError(f"{name!r} holds complex numbers. Model its real and imaginary parts as two columns.")
    if isinstance(dtype, np.dtype) and is_number(given):
        values = _widen(np.asarray(given))
        finite = dtype.kind != "f" or bool(np.isfinite(values).all())
        return Cleaned(values, None if finite else _any(np.isnan(values)), finite=finite)
    if isinstance(dtype, pd.SparseDtype):
        return clean(name, np.asarray(given))
    array = pd.Series(given, copy=False).array if isinstance(given, np.ndarray) else getattr(given, "array", given)
    if is_time(dtype):
        return Cleaned(array.copy(), _any(array.isna()))
    if dtype.kind == "f":
        return clean(name, array.to_numpy(float, na_value=np.nan))
    if is_number(given):  # nullable integers and booleans keep their type, and so their levels' names
        return Cleaned(_widen(array.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0))), _any(array.isna()))
    if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary"):
        array = array.__arrow_array__().to_pandas().array
    if isinstance(array, pd.Categorical):
        values = _labels(array.codes, array.categories, array.ordered, sort=False)
        return Cleaned(values, _any(values.codes < 0))
    return _objects(name, array)


def _any(mask: Array) -> Array | None:
    return mask if mask.any() else None


def _widen(values: Array) -> Array:
    if values.dtype.kind == "b":
        return values
    if values.dtype.kind == "u" and values.max(initial=0) >= 2**63:
        return values  # as floats, such ids would merge
    return values.astype(float if values.dtype.kind == "f" else np.int64, copy=False)


def _objects(name: str, array: Any) -> Cleaned:
    """Clean text or Python objects, looking only at the distinct ones."""
    try:
        codes, distinct = array.factorize()
    except (TypeError, NotImplementedError):
        raise DataError(f"{name!r} holds a collection in each row. Give each value a column of its own.") from None
    distinct = np.asarray(distinct, object)
    kind, missing = pd.api.types.infer_dtype(distinct), _any(codes < 0)
    if kind == "empty":
        return Cleaned(np.full(len(codes), np.nan), missing)
    if kind in ("boolean", "integer") and max(map(abs, distinct)) < 2**63:
        return Cleaned(distinct.astype(bool if kind == "boolean" else np.int64)[codes], missing)
    if kind == "integer" and 0 <= min(distinct) <= max(distinct) < 2**64:
        return Cleaned(distinct.astype(np.uint64)[codes], missing)
    if kind in ("date", "datetime", "datetime64", "timedelta", "timedelta64", "period"):
        convert = {"t": pd.to_timedelta, "p": pd.PeriodIndex, "d": pd.to_datetime}[kind[0]]
        return Cleaned(convert(distinct).array.take(codes, allow_fill=True), missing)
    if all(hasattr(value, "__float__") and not isinstance(value, str) for value in distinct):
        numbers = distinct.astype(float)
        if kind != "integer" or len(np.unique(numbers)) == len(numbers):  # integers that would merge are ids
            return clean(name, np.append(numbers, np.nan)[codes])
    words = [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in distinct]
    values = _labels(codes, words, ordered=False, sort=True)
    return Cleaned(values, _any(values.codes < 0), text=True)


def tidy(label: Any) -> Any:
    """Strip the spaces around text, and give each accented letter one spelling."""
    if not isinstance(label, str):
        return label
    if label.isascii():
        return label.strip()
    return unicodedata.normalize("NFC", label).replace("\xa0", " ").strip(_INVISIBLE).strip()


def _labels(codes: Array, given: Any, ordered: bool, sort: bool) -> pd.Categorical:
    """Merge the labels that `tidy` makes equal. A blank one is missing."""
    original = list(given)
    labels = [tidy(label) for label in original]
    if not sort and labels == original and "" not in labels:
        return pd.Categorical.from_codes(codes.copy(), given, ordered, validate=False)
    levels = [label for label in dict.fromkeys(labels) if label != ""]
    if sort:
        levels.sort()
    places = {label: place for place, label in enumerate(levels)}
    recode = np.array([*(places.get(label, -1) for label in labels), -1], np.min_scalar_type(-len(labels) - 2))
    return pd.Categorical.from_codes(recode[codes], pd.Index(levels, dtype=object), ordered, validate=False)


def level_counts(column: pd.Categorical) -> Array:
    """Count the rows in each category."""
    return np.bincount(column.codes[column.codes >= 0], minlength=len(column.categories))


def compact(column: Column) -> Column:
    """Return a column of ids in the least memory. Its integers are then unfit for arithmetic."""
    if column.dtype.kind != "i":
        return column
    return narrow(column, max(int(column.max(initial=0)), -int(column.min(initial=0)) - 1))


def _number(column: Column) -> tuple[Array, pd.Index]:
    """Return codes from zero for a column without gaps, which may be `narrow`, and its sorted labels."""
    if isinstance(column, pd.Categorical) and len(column):
        codes, seen = number_keys(column.codes, len(column.categories))
        return codes, column.categories[seen]
    if column.dtype.kind == "i" and len(column) and (high := int(column.max())) - (low := int(column.min())) < 2**62:
        low = 0 if 0 <= low <= len(column) else low  # such numbers are keys as they stand
        codes, seen = number_keys(np.subtract(column, low, dtype=np.int64) if low else column, high - low + 1)
        return narrow(codes, len(seen)), pd.Index(seen + low)
    codes, labels = pd.factorize(column, sort=True)
    return narrow(codes, len(labels)), pd.Index(labels)


def number_labels(name: str, column: Column) -> tuple[Array, pd.Index]:
    """Return the codes and the sorted labels of a column of ids, and warn if its ids may be the wrong ones."""
    codes, labels = _number(column)
    if column.dtype.kind == "f" and np.abs(labels.to_numpy()).max(initial=0) > _EXACT_FLOATS:
        warn(
            f"{name!r} holds ids as floats, which at this size cannot keep every digit, so some may have merged. "
            "Read them as text, or with dtype='Int64'.",
            DataWarning,
        )
    if not is_number(labels):
        warn_of_case(name, labels.tolist())
    return codes, labels


def refuse_disguised(name: str, column: pd.Categorical, index: pd.Index) -> None:
    """Refuse text that is mostly numbers or dates, which would quietly become a dummy for each value."""
    stride = max(len(column) // 20_000, 1)  # enough rows to judge by
    counts = np.bincount(column.codes[::stride], minlength=len(column.categories))
    seen = np.flatnonzero(counts)
    labels, counts = np.asarray(column.categories)[seen], counts[seen]

    def mostly(marks: Array) -> bool:
        return bool(marks.mean() > 0.5 or counts @ marks > counts.sum() / 2)

    def example(label: str) -> str:
        row = int(np.argmax(column.codes == column.categories.get_loc(label)))
        return f"{label!r} in row {index[row : row + 1].tolist()[0]!r}"

    if not any(character.isdigit() for label in labels for character in label):
        return
    factor = f"or write C({quote(name)}) to treat it as a factor"
    dates = np.array([bool(_DATE.fullmatch(label)) for label in labels])
    if mostly(dates):
        raise DataError(
            f"column {name!r} is text that looks like dates or times ({example(labels[dates][0])}). Read it with "
            f"pandas.to_datetime and convert it to a number, such as days since a start, {factor}."
        )
    numbers = np.array([bool(_NUMBER.fullmatch(label)) for label in labels])
    # A few labels such as '10 mg' or '<18' are a factor, but many, or some among plain numbers, are measurements.
    measures = np.array([bool(_MEASURE.fullmatch(label)) for label in labels])
    many = measures.sum() > 12 and measures.sum() > counts @ measures / 3
    if not mostly(numbers | measures if numbers.any() or many else numbers):
        return
    every = pd.Series(column.categories[level_counts(column) > 0])
    odd = every[pd.to_numeric(every, errors="coerce").isna()]
    if odd.empty:
        raise DataError(
            f"column {name!r} holds numbers stored as text ({example(labels[0])}). "
            f"Convert it with pandas.to_numeric, {factor}."
        )
    marked = _NUMBER.fullmatch(odd.iloc[0]) and re.search(r"[,' \u2019\u202f]|\..*\.", odd.iloc[0])
    remedy = (
        "Read the file with decimal= or thousands= set"
        if marked
        else "Correct such values, or mark them as missing with pandas.to_numeric(..., errors='coerce')"
    )
    others = f", nor are {listing(odd.iloc[1:].tolist(), 3)}" if len(odd) > 1 else ""
    raise DataError(
        f"column {name!r} is text, but mostly looks like numbers: {example(odd.iloc[0])} is not a plain "
        f"number{others}. {remedy}, {factor}."
    )


def warn_of_case(name: str, labels: Iterable[Any]) -> None:
    """Warn of labels that differ only by case."""
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str) and seen.setdefault(label.casefold(), label) != label:
            warn(
                f"{name!r} has the labels {seen[label.casefold()]!r} and {label!r}, which differ only by case and "
                "are kept apart. If they mean the same, merge them with .str.lower().",
                DataWarning,
            )
            return


def quote(name: str) -> str:
    """Write a column's name as a formula needs it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"
