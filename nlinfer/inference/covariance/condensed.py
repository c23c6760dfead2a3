"""Whitened clusters, each shrunk to as many rows as there are parameters."""

from __future__ import annotations

import itertools
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.codes import sum_by
from nlinfer.core.linalg import matvec, transpose, whiten
from nlinfer.core.pieces import Piece, Pieces
from nlinfer.core.rows import Block, concatenate

#: A sum for each pair of columns is quicker than sorting the rows, up to this many columns.
_NARROW = 12


def as_member(block: Block) -> Block:
    """Give rows that are already whitened the batch axis that a meat expects."""
    return block._replace(y=block.y[None], x=block.x[None])


def _condense_piece(block: Block, piece: Piece) -> Block:
    x, y, codes = block.x[:, piece.rows], block.y[piece.rows], piece.own(np.asarray(block.clusters))
    size = len(x)

    def sums(first: Array, second: Array) -> Array:
        return sum_by(codes, first * second, piece.size)

    matrices = np.empty((piece.size, size, size))
    for i, j in itertools.combinations_with_replacement(range(size), 2):
        matrices[:, i, j] = matrices[:, j, i] = sums(x[i], x[j])
    whitener = whiten(matrices)
    return Block(
        matvec(whitener, np.column_stack([sums(column, y) for column in x])).ravel(),
        (matrices @ transpose(whitener)).swapaxes(0, 1).reshape(size, -1),
        clusters=np.arange(piece.levels.start, piece.levels.stop).repeat(size),
    )


def condense(block: Block, pieces: Pieces) -> Block:
    """Return p rows for each cluster with its Gram matrix and its score, unless that would save little.

    The rows lie in `pieces` of their clusters.
    """
    size, length = block.x.shape
    if size > _NARROW or 2 * size * pieces.pieces[-1].levels.stop > length:
        return block
    return concatenate(list(pieces.map(partial(_condense_piece, block))))
