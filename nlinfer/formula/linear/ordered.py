"""Parts of a formula that depend on the order of the rows, such as ``x.shift(1)``.

Each is computed from the whole frame, before any row is dropped, and from then on is a column like any other.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core.rows import stratified_positions
from nlinfer.data.columns import Cleaned, Column, is_number
from nlinfer.data.frame import Frame, Table, as_array
from nlinfer.errors import InputError
from nlinfer.formula.linear.factors import Factor, memorize

#: NumPy's and pandas' functions that follow the order of the rows. The caller's own are tried instead.
_ORDERED = re.compile(
    r"\b(shift|diff|ediff1d|pct_change|(nan)?cum(sum|prod|max|min|count|ulative_sum)|accumulate|rolling|expanding|ewm"
    r"|roll|gradient|convolve|unwrap|ffill|bfill|interpolate|duplicated)['\"]?[(),]"
)
#: The rows on which a caller's function is tried in two orders.
_TRIED_ROWS = 500


def named_order(factor: Factor) -> list[str]:
    """Return a factor's calls that are known by name to depend on the order of the rows."""
    return [text for text in (factor.code.calls if factor.code else ()) if _ORDERED.search(text)]


def _with_gaps(column: Cleaned) -> Column:
    if column.missing is None or not is_number(column.values):
        return column.values
    return np.where(column.missing, np.nan, column.values)


def _whole_table(factor: Factor, frame: Frame) -> Table:
    cleaned = frame.read(factor.inputs)
    cleaned |= {name: frame.align(name, values)[0] for name, values in frame.sources(factor.inputs).items()}
    texts = frozenset(name for name, column in cleaned.items() if column.text)
    return Table({name: _with_gaps(column) for name, column in cleaned.items()}, frame.index, texts)


def _evaluate(factor: Factor, table: Table) -> Any:
    assert factor.code is not None
    memorize([factor], lambda feed: [feed(table)])
    with factor.explained(table):
        return as_array(factor.code.run(table))


def column_of(factor: Factor, frame: Frame) -> Any:
    """Return an order-dependent factor's value in every row of `frame`, missing where it has none."""
    return _evaluate(factor, _whole_table(factor, frame))


def _follows_order(factor: Factor, frame: Frame) -> bool:
    """Whether shuffling some rows changes the values that they get."""
    table = _whole_table(factor, frame)
    rows = stratified_positions(len(frame), _TRIED_ROWS)
    shuffle = np.random.default_rng(0).permutation(len(rows))
    try:
        first, second = (_evaluate(factor, table.take(own)) for own in (rows, rows[shuffle]))
    except InputError:  # the fit will meet this too, unless only incomplete rows cause it
        return False
    if first.shape != rows.shape:
        return False
    if not is_number(first):
        return not pd.Series(first[shuffle]).equals(pd.Series(second))
    first, second = np.asarray(first, float)[shuffle], np.asarray(second, float)
    size = np.abs(first[np.isfinite(first)]).max(initial=0)
    return not np.allclose(first, second, rtol=0, atol=1e-9 * size, equal_nan=True)


def find_ordered(factors: Iterable[Factor], frame: Frame, scope: Mapping[str, Any]) -> dict[str, Factor]:
    """Return the outermost calls in `factors` that give a value a row and depend on the order, by their text."""
    found: dict[str, Factor] = {}
    for factor in factors:
        for text in reversed(factor.code.calls) if factor.code and len(frame) else ():
            named = text in named_order(factor)
            if any(text in outer for outer in found) or not (named or factor.code.uses_own(text)):  # type: ignore[union-attr]
                continue
            try:
                part = Factor(text, text, frame.names, scope)
            except InputError:  # it uses the variable of a lambda or a comprehension around it
                continue
            if np.shape(column_of(part, frame)) == (len(frame),) if named else _follows_order(part, frame):
                found[text] = part
    return found
