"""Whitened clusters, each shrunk to as many rows as there are parameters."""

from __future__ import annotations

import itertools
from functools import partial

import numpy as np

from nlinfer.core.codes import CODE, summing
from nlinfer.core.linalg import whiten
from nlinfer.core.pieces import Piece, Pieces
from nlinfer.core.rows import Block, concatenate

#: A sum for each pair of columns is quicker than sorting the rows, up to this many columns.
_NARROW = 12


def as_member(block: Block) -> Block:
    """Give rows that are already whitened the batch axis that a meat expects."""
    return block._replace(y=block.y[None], x=block.x[None])


def _condense_piece(block: Block, piece: Piece) -> Block:
    x, y, codes = block.x[:, piece.rows], block.y[piece.rows], piece.own(np.asarray(block.clusters))
    size, sums = len(x), summing(codes, piece.size)

    matrices = np.empty((size, size, piece.size))  # with the clusters innermost, one loop serves them all
    for i, j in itertools.combinations_with_replacement(range(size), 2):
        matrices[i, j] = matrices[j, i] = sums(x[i] * x[j])
    whitener = np.ascontiguousarray(whiten(matrices.transpose(2, 0, 1)).transpose(1, 2, 0))
    return Block(
        np.einsum("jkg,kg->jg", whitener, [sums(column * y) for column in x]).ravel(),
        np.einsum("ikg,jkg->ijg", matrices, whitener).reshape(size, -1),
        clusters=np.tile(np.arange(piece.levels.start, piece.levels.stop, dtype=CODE), size),
    )


def condense(block: Block, pieces: Pieces) -> Block:
    """Return p rows for each cluster with its Gram matrix and its score, unless that would save little.

    The rows lie in `pieces` of their clusters.
    """
    size, length = block.x.shape
    if size > _NARROW or 2 * size * pieces.pieces[-1].levels.stop > length:
        return block
    return concatenate(list(pieces.map(partial(_condense_piece, block))))
