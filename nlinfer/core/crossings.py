"""The cells in which the levels of two factors meet."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.codes import CODE, narrow, number_pairs, pair_keys, summing


class Crossing(ABC):
    """The cells in which the levels of two factors meet, in order of the first factor.

    Attributes
    ----------
    cells : ndarray, (n,) or (q, n)
        Each row's cell, of `size`. If the second factor is q factors end to end, a row lies in q cells.
    """

    cells: Array
    shape: tuple[int, int]
    size: int

    def totals(self, weights: Array | None) -> Array:
        """Return the sum of the rows' `weights` in each cell."""
        weights = np.ones(self.cells.shape[-1]) if weights is None else weights
        first, *others = (summing(cells, self.size)(weights) for cells in np.atleast_2d(self.cells))
        return sum(others, first)

    def first_totals(self, totals: Array) -> Array:
        """Return the weight of each level of the first factor from the cells' `totals`, counting each row once."""
        return self.sums(totals, 0) / len(np.atleast_2d(self.cells))

    @abstractmethod
    def sums(self, values: Array, factor: int) -> Array:
        """Add up a value for each cell within each level of the first factor, 0, or of the second, 1."""

    @abstractmethod
    def spread(self, values: Array, factor: int) -> Array:
        """Give each cell the value of its level in the first factor, 0, or in the second, 1."""

    @abstractmethod
    def table(self, values: Array) -> Any:
        """Return a value for each cell as a matrix."""


class DenseCrossing(Crossing):
    """Has a cell for every pair of levels, met or not."""

    def __init__(self, first: Array, second: Array, shape: tuple[int, int]) -> None:
        self.shape, self.size = shape, shape[0] * shape[1]
        self.cells = pair_keys(first, second, shape[1])

    def sums(self, values: Array, factor: int) -> Array:
        matrix = self.table(values)
        return np.ones(self.shape[0]) @ matrix if factor else matrix @ np.ones(self.shape[1])

    def spread(self, values: Array, factor: int) -> Array:
        return np.tile(values, self.shape[0]) if factor else values.repeat(self.shape[1])

    def table(self, values: Array) -> Array:
        return values.reshape(self.shape)


class SparseCrossing(Crossing):
    """Has only the cells that hold rows.

    Attributes
    ----------
    lengths : ndarray
        The number of cells in each level of the first factor.
    columns : ndarray, (size,)
        Each cell's level in the second.
    """

    def __init__(self, first: Array, second: Array, shape: tuple[int, int]) -> None:
        self.cells, rows, columns = number_pairs(first, second, shape)
        self.lengths, self.columns = np.bincount(rows, minlength=shape[0]), columns
        self.shape, self.size = shape, len(columns)
        self.cells = narrow(self.cells, self.size)

    def sums(self, values: Array, factor: int) -> Array:
        return summing(self.columns, self.shape[1])(values) if factor else self.table(values) @ np.ones(self.shape[1])

    def spread(self, values: Array, factor: int) -> Array:
        return values.take(self.columns) if factor else values.repeat(self.lengths)

    def table(self, values: Array) -> Any:
        return sparse_table(values, self.columns, self.lengths, self.shape)


def sparse_table(values: Array, columns: Array, lengths: Array, shape: tuple[int, int]) -> Any:
    """Return a matrix whose rows have these `lengths`, without copying its `values` or their `columns`."""
    from scipy import sparse

    return sparse.csr_array((values, columns, np.r_[0, lengths.cumsum()].astype(CODE)), shape)


def is_dense(shape: tuple[int, int], rows: int) -> bool:
    """Whether this many rows fill enough of a table for it to have every cell."""
    return shape[0] * shape[1] <= thresholds.DENSE_CELLS * rows


def cross(first: Array, second: Array, shape: tuple[int, int]) -> Crossing:
    """Return the crossing of two factors."""
    return (DenseCrossing if is_dense(shape, len(first)) else SparseCrossing)(first, second, shape)
