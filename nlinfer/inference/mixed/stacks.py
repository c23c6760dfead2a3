"""Groups of rows as padded rectangles, and the small matrices that each group has.

The groups lie along the last axis of every array, so that one NumPy operation serves them all.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.rows import Block

#: Groups share a stack while padding adds at most this fraction to its rows, or it stays too small to matter.
_MOST_PADDING = 0.3
_FREE_PADDING = 256


class Stack(NamedTuple):
    """Groups of similar size.

    Attributes
    ----------
    groups : ndarray, (g,)
        Their codes.
    block : Block
        Each field is ``(m, g)``, and the design ``(k, m, g)``. A short group repeats its last row.
    present : ndarray, (m, g), optional
        Zero for such a repeat, and otherwise one. None if there are no repeats.
    """

    groups: Array
    block: Block
    present: Array | None

    def take(self, index: slice | Array) -> Stack:
        """Select groups."""
        present = None if self.present is None else self.present[:, index]
        return Stack(self.groups[index], self.block.take(index), present)


def stack_groups(block: Block, codes: Array) -> list[Stack]:
    """Sort rows into stacks, given the codes 0..G-1 of their groups."""
    sizes, rows = np.bincount(codes), np.argsort(codes, kind="stable")
    starts, waiting = sizes.cumsum() - sizes, np.argsort(-sizes, kind="stable")
    stacks = []
    while len(waiting):
        length = sizes[waiting[0]]
        next_ones = waiting[: max(thresholds.STACK_ROWS // length, 1)]
        padding, real = (length - sizes[next_ones]).cumsum(), sizes[next_ones].cumsum()
        count = np.flatnonzero(padding <= _MOST_PADDING * real + _FREE_PADDING)[-1] + 1
        groups, waiting = waiting[:count], waiting[count:]
        place = np.arange(length)[:, None]
        present = place < sizes[groups]
        index = rows[starts[groups] + np.minimum(place, sizes[groups] - 1)]
        stacks.append(Stack(groups, block.take(index), None if present.all() else 1.0 * present))
    return stacks


def tile(values: Array, copies: int) -> Array:
    """Repeat the groups once for each of several values of their effects: ``(..., g)`` to ``(..., copies * g)``."""
    if copies == 1 or not np.ndim(values):
        return values
    *leading, count = values.shape
    return np.broadcast_to(values[..., None, :], (*leading, copies, count)).reshape(*leading, copies * count)


def product(left: Array, right: Array) -> Array:
    """Multiply each group's matrices, ``(i, j, g)`` and ``(j, k, g)``."""
    return np.einsum("ijg,jkg->ikg", left, right)


def cross_product(left: Array, right: Array) -> Array:
    """Multiply each group's `right` by the transpose of its `left`."""
    return np.einsum("jig,jkg->ikg", left, right)


def whitener(matrix: Array) -> Array:
    """Return the inverse of each group's Cholesky factor, for matrices that are at least the identity."""
    size = len(matrix)
    found = np.zeros(matrix.shape)
    for j in range(size):
        row = np.einsum("ikg,kg->ig", found[:j, :j], matrix[j, :j])
        # No pivot of such a matrix is below one, except by rounding.
        pivot = np.sqrt(np.maximum(matrix[j, j] - (row * row).sum(0), 1))
        found[j, :j] = -np.einsum("ig,ikg->kg", row, found[:j, :j]) / pivot
        found[j, j] = 1 / pivot
    return found


def log_determinant(triangle: Array) -> Array:
    """Return the log of the determinant of each group's triangular matrix."""
    return np.log(np.einsum("iig->ig", triangle)).sum(0)


def sum_by(codes: Array, values: Array) -> Array:
    """Sum each row of `values`, ``(k, n)``, within the codes 0..G-1."""
    sums = [np.bincount(codes, row) for row in values]
    return np.reshape(sums, (len(values), codes.max() + 1))
