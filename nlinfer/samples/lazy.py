"""Lazy work on a Dask DataFrame: choosing its columns, and predicting for its rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.partitions import portable, unavailable
from nlinfer.core.rows import Block
from nlinfer.data.frame import Data, Frame, PerRow, is_dask, spellings, unknown_name
from nlinfer.errors import DataError, InputError
from nlinfer.samples.computed import ColumnExpression
from nlinfer.samples.new_rows import NewRows
from nlinfer.samples.reader import Reader


def _compute(expression: ColumnExpression, part: pd.DataFrame) -> pd.Series:
    return pd.Series(expression.values(Frame(part)), part.index)


def with_columns(data: Data, per_row: Mapping[str, PerRow]) -> tuple[Any, dict[str, str]]:
    """Return the frame with each per-row argument as a column, and those columns' names."""
    roles, known = {}, spellings(data.columns)
    for role, value in per_row.items():
        if isinstance(value, str) and value in known:
            roles[role] = value
        elif isinstance(value, str):
            expression = ColumnExpression.of(role, value, known)
            roles[role] = f"{role}={value}"
            values = lazily(only_columns(data, expression.inputs), partial(_compute, expression))
            data = data.assign(**{roles[role]: values})
        elif is_dask(value) or np.isscalar(value):
            # Named after its contents, it cannot clash with another fit's when the two are compared.
            roles[role] = f"{role}={dask.base.tokenize(value)}"
            data = data.assign(**{roles[role]: value})
        else:
            raise InputError(
                f"on a Dask DataFrame, {role} must be a column's name or a Dask Series, not values in memory. "
                "An expression in columns serves too."
            )
    return data, roles


def only_columns(data: Data, names: Collection[str]) -> Any:
    """Leave the other columns unread."""
    wanted = {own for name, own in spellings(data.columns).items() if name in names}
    return data[[column for column in data.columns if str(column) in wanted]]


def lazily(data: Data, function: Callable[[pd.DataFrame], pd.Series]) -> Any:
    return data.map_partitions(portable(function), meta=(None, float))


def lazy_predict(reader: Reader, function: Callable[[Block], Array], data: Data, per_row: Mapping[str, PerRow]) -> Any:
    """Return a Dask Series of a value for each row of a Dask DataFrame."""
    data, roles = with_columns(data, per_row)
    for name in reader.ordered.keys() & set(reader.design.inputs):
        raise unavailable(repr(name))
    for name in set(reader.design.inputs) - set(spellings(data.columns)):
        raise DataError(unknown_name(name, data.columns))

    def predict(part: pd.DataFrame) -> pd.Series:
        new = NewRows.read(reader, Frame(part), roles)
        return new.series(new.rows.collect(function))

    return lazily(only_columns(data, [*reader.design.inputs, *roles.values()]), predict)
