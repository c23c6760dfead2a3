"""The reference grid: the fitted rows with some variables set, on which effects are averaged and curves drawn."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.frequencies import copies
from nlinfer.core.rows import Block
from nlinfer.data.columns import Column, clean
from nlinfer.data.frame import Table
from nlinfer.errors import check_choice
from nlinfer.samples.roles import FREQUENCY
from nlinfer.samples.sample import Sample


def lower_quantile(column: Column, q: float = 0.5) -> Any:
    """Return a quantile that is one of the column's own values."""
    return pd.Series(column).quantile(q, interpolation="lower")


class ReferenceGrid:
    """The variables of a sample's design, of which some may be held at one value in every row.

    Attributes
    ----------
    variables : list of str
    observed : dict
        Their fitted values, and those of the per-row arguments.
    """

    def __init__(self, sample: Sample) -> None:
        self._reader, self._index = sample.reader, sample.table.index
        self.variables, self.observed = sample.reader.design.variables, sample.table.columns
        self._columns, self.frequency = dict(self.observed), sample.frequency

    def __len__(self) -> int:
        return len(self._index)

    def coded_levels(self, name: str) -> list[tuple[Any, ...]]:
        """Return the levels of each categorical factor that reads a variable."""
        factors = self._reader.design.factors.values()
        return [factor.levels for factor in factors if name in factor.inputs and factor.levels is not None]

    def enters_bare(self, name: str) -> bool:
        """Whether no factor of the design transforms a variable."""
        return all(factor.code is None for factor in self._reader.design.factors.values() if name in factor.inputs)

    def distinct(self, name: str) -> list[Any]:
        """Return a variable's observed values, in order."""
        return pd.Series(self.observed[name]).drop_duplicates().sort_values().tolist()

    def of_each_copy(self, name: str) -> Array:
        """Return a variable's observed values, each as often as its row's frequency."""
        values = self.observed[name]
        return np.asarray(values if self.frequency is None else values.take(copies(self.frequency)))

    def levels(self, name: str) -> list[Any] | None:
        """Return a variable's values, with the baseline first, if the model takes them as labels; otherwise None."""
        numeric, coded = self.observed[name].dtype.kind in "fiu", self.coded_levels(name)
        if numeric and not coded:
            return None
        values = self.distinct(name)
        for levels in coded:
            if set(levels) == set(values):
                return list(levels)
        return values if not numeric or len(values) == len(coded[0]) else None

    def filled(self, name: str, value: Any) -> Column:
        """Return a column with `value` in every row."""
        return clean(name, pd.Series([value])).values[np.zeros(len(self), np.intp)]

    def hold(self, name: str, value: Any) -> None:
        """Set a variable to `value` in every row, from now on."""
        check_choice("variable", name, self.variables)
        self._columns[name] = self.filled(name, value)

    def current(self, name: str) -> Column:
        """Return a variable as it is now held, or as it was observed."""
        return self._columns[name]

    def block_at(self, positions: Array, changes: Mapping[str, Column]) -> Block:
        """Return some rows as arrays, with `changes` that have a value for each of the `positions`."""
        table = Table(self._columns, self._index).take(positions)
        return self._reader.block(Table({**table.columns, **changes}, table.index), fitting=False)

    def block(self, changes: Mapping[str, Column] | None = None) -> Block:
        """Return the rows as arrays, with any further `changes` to their columns."""
        block = self._reader.block(Table({**self._columns, **(changes or {})}, self._index), fitting=False)
        return block if self.frequency is None else FREQUENCY.apply(block, self.frequency)
