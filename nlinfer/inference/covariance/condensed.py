"""Whitened clusters, each shrunk to as many rows as there are parameters."""

from __future__ import annotations

import itertools

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import matvec, transpose, whiten
from nlinfer.core.rows import Block

#: A sum for each pair of columns is quicker than sorting the rows, up to this many columns.
_NARROW = 6


def as_member(block: Block) -> Block:
    """Give rows that are already whitened the batch axis that a meat expects."""
    return block._replace(y=block.y[None], x=block.x[None])


def condense(block: Block) -> Block:
    """Return p rows for each cluster with its Gram matrix and its score, unless that would save little."""
    assert block.clusters is not None
    (size, length), codes = block.x.shape, block.clusters
    count = int(codes.max()) + 1
    if size > _NARROW or 2 * size * count > length:
        return block

    def sums(first: Array, second: Array) -> Array:
        return np.bincount(codes, first * second, count)

    matrices = np.empty((count, size, size))
    for i, j in itertools.combinations_with_replacement(range(size), 2):
        matrices[:, i, j] = matrices[:, j, i] = sums(block.x[i], block.x[j])
    whitener = whiten(matrices)
    x = np.einsum("gik,gkj->igj", matrices, transpose(whitener))
    y = matvec(whitener, np.column_stack([sums(column, block.y) for column in block.x]))
    return Block(y.ravel(), x.reshape(size, -1), clusters=np.arange(count).repeat(size))
