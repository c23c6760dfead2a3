"""The spellings of ``censored=``."""

from __future__ import annotations

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.data.columns import Cleaned, Column
from nlinfer.data.frame import Table

_MARKS = {"<": -1, "<=": -1, "≤": -1, ">": 1, ">=": 1, "≥": 1, "=": 0, "-1": -1, "1": 1, "0": 0, "True": -1, "False": 0}
_REMEDY = "Use -1, True or '<' for a value below the response, 1 or '>' for one above, and else 0, False or ''."


def with_blanks_measured(column: Cleaned) -> Cleaned:
    """Take a gap among marks given as text, or a column of nothing but gaps, to mean that the value was measured."""
    if isinstance(column.values, pd.Categorical):
        return column._replace(missing=None)
    if column.missing is not None and column.missing.all():
        return Cleaned(np.zeros(len(column.missing)), None, finite=True)
    return column


def _labels(column: pd.Categorical) -> list[str]:
    return [f"{label:g}" if isinstance(label, float) else str(label) for label in column.categories]


def read_sides(table: Table, column: Column) -> Array:
    """Return -1 for a value that is below its response, 1 for one above, and otherwise 0."""
    if isinstance(column, pd.Categorical):
        sides = np.array([*(_MARKS.get(label, np.nan) for label in _labels(column)), 0], float)[column.codes]
    elif column.dtype.kind in "fiub":
        sides = np.where(column, -1.0, 0.0) if column.dtype.kind == "b" else np.asarray(column, float)
    else:
        sides = np.full(len(column), np.nan)
    table.refuse(~np.isin(sides, (-1, 0, 1)), column, "censored has an unknown mark", _REMEDY)
    return sides


def has_mark_of_one(column: Column) -> bool:
    """Whether "above" is spelled as the number 1, which may be a True that was converted."""
    if isinstance(column, pd.Categorical):
        return "1" in _labels(column)
    return column.dtype.kind != "b"
