"""The per-row arguments of a model, such as ``weights=``. A new one is a `Role` in `ROLES`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.rows import Block
from nlinfer.data.columns import Cleaned, is_number
from nlinfer.data.frame import Table
from nlinfer.samples.censoring import read_sides, with_blanks_measured


def column_key(role: str) -> str:
    """Name a per-row argument among a table's columns."""
    return f"{role}="


class Role(ABC):
    """A per-row argument: how its values are checked, and what they do to a block."""

    name: ClassVar[str]
    #: Whether a row in which it is zero is left out of a fit.
    zero_is_absent: ClassVar[bool] = False
    #: Whether it moves the mean, so that a prediction needs it.
    moves_mean: ClassVar[bool] = False

    def read(self, table: Table) -> Array:
        """Return its values, which by default must be positive numbers."""
        values = self._numbers(table)
        negative = self.zero_is_absent and (values < 0).any()
        problem = f"{self.name} must not be negative" if negative else f"{self.name} must be positive"
        table.refuse(values <= 0, values, problem, "Drop or correct such rows.")
        return values

    def fill(self, column: Cleaned) -> Cleaned:
        """Return its column without any gaps that have a meaning, and so leave their rows complete."""
        return column

    def _numbers(self, table: Table) -> Array:
        column = table.columns[column_key(self.name)]
        if len(column) and not is_number(getattr(column, "categories", column)):
            text = pd.Series(column).astype(str)
            odd = pd.to_numeric(text, errors="coerce").isna().to_numpy()
            remedy = "Convert it with pandas.to_numeric, or divide a duration by pd.Timedelta(days=1)."
            table.refuse(odd | ~odd.any(), text, f"{self.name} must be numeric", remedy)
        return np.asarray(column, float)

    @abstractmethod
    def apply(self, block: Block, values: Array) -> Block:
        """Return `block` with these values in it."""


class Weights(Role):
    """Multiplies each row's loss."""

    name = "weights"
    zero_is_absent = True

    def apply(self, block: Block, values: Array) -> Block:
        return block._replace(weights=weigh(values, block.weights))


class Trials(Weights):
    """A binomial's denominators, which also weight their rows."""

    name = "trials"

    def apply(self, block: Block, values: Array) -> Block:
        return super().apply(block, values).with_extras(trials=values)


class Sigma(Role):
    """The response's known standard deviations."""

    name = "sigma"

    def apply(self, block: Block, values: Array) -> Block:
        return Weights().apply(block, values**-2.0).with_extras(sigma=values)


class Offset(Role):
    """Is added to the predictor."""

    name = "offset"
    moves_mean = True

    def read(self, table: Table) -> Array:
        return self._numbers(table)

    def apply(self, block: Block, values: Array) -> Block:
        return block._replace(offset=values if block.offset is None else block.offset + values)


class Exposure(Role):
    """Multiplies the mean, under a log link."""

    name = "exposure"
    moves_mean = True

    def apply(self, block: Block, values: Array) -> Block:
        return Offset().apply(block, np.log(values))


class Censoring(Role):
    """The side of its response on which a value lies. It keeps the weights so far, which are inverse variances."""

    name = "censored"

    def fill(self, column: Cleaned) -> Cleaned:
        return with_blanks_measured(column)

    def read(self, table: Table) -> Array:
        return read_sides(table, table.columns[column_key(self.name)])

    def apply(self, block: Block, values: Array) -> Block:
        block = block.with_extras(censored=values)
        return block if block.weights is None else block.with_extras(precision=block.weights)


ROLES: dict[str, Role] = {role.name: role for role in (Exposure(), Offset(), Weights(), Trials(), Sigma(), Censoring())}


class Frequency(Role):
    """Repeats rows. It belongs to the fitted rows alone, so it is not among the `ROLES` that new rows may have."""

    name = "freq_weights"
    zero_is_absent = True

    def read(self, table: Table) -> Array:
        values = super().read(table)
        remedy = "They count repeated rows. For precisions or survey weights, use weights=."
        table.refuse(values % 1 != 0, values, "freq_weights must be whole numbers", remedy)
        return values.astype(np.int64)

    def apply(self, block: Block, values: Array) -> Block:
        """Weight rows that are only to be averaged."""
        return block._replace(weights=weigh(values.astype(float), block.weights))

    def of(self, table: Table) -> Array | None:
        """Return the frequencies of a table's rows, if it has any."""
        return self.read(table) if column_key(self.name) in table.columns else None


FREQUENCY = Frequency()
