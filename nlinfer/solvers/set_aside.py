"""The rows that infinite estimates predict perfectly, which a fit with absorbed effects sets aside.

Levels without events are found by counting. Any other separation shows as a Newton step that moves some rows toward
their boundary and no other row at all, which is a separating direction.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.effects import Factors
from nlinfer.core.loss import Loss
from nlinfer.core.rows import Block
from nlinfer.solvers.absorbed import EffectsFit, fit_effects


class Informative(NamedTuple):
    """A fit to the rows that infinite estimates do not predict perfectly.

    Attributes
    ----------
    positions : ndarray, optional
        Those rows; None for all.
    limits : ndarray, (levels,)
        Minus or plus infinity for a level whose rows all lie on one boundary, and otherwise zero.
    aliased : ndarray of bool, (p,)
        The columns that were explained before any rows were found to be separated.
    """

    fit: EffectsFit
    factors: Factors
    positions: Array | None
    limits: Array
    aliased: Array


def take_rows(block: Block, positions: Array) -> Block:
    """Select rows, and leave a coded design as it is."""
    coded = not isinstance(block.x, np.ndarray)
    return block.map(lambda values: values.take(positions, -1), (lambda x: x.take(positions)) if coded else None)


def _off_limits(side: Array, codes: Sequence[Array], sizes: Sequence[int], limits: list[Array]) -> Array:
    """Mark the rows of levels with a finite effect, and enter the other levels in `limits`."""
    kept, both_sides = np.ones(len(side), bool), side.min() < 0 < side.max()
    while True:
        before = np.count_nonzero(kept)
        for own, size, limit in zip(codes, sizes, limits, strict=True):
            whole = kept.all()
            counts = np.bincount(own, None if whole else kept, size)
            balance = np.bincount(own, side if whole else side * kept, size)
            infinite = (np.abs(balance) == counts) & (counts > 0)
            if infinite.any():
                limit[infinite] = np.copysign(np.inf, balance[infinite])
                kept &= ~infinite[own]
        if not both_sides or np.count_nonzero(kept) == before:
            return kept


def fit_informative(
    loss: Loss,
    block: Block,
    keys: Sequence[str],
    sizes: Sequence[int],
    fit: Callable[[Loss, Block, Factors, Array | None], EffectsFit] = fit_effects,
) -> Informative | None:
    """Set aside levels without events and separated rows, and `fit` the rest; None if there are no others.

    `keys` name the extras that hold the rows' levels, of which each factor has its number in `sizes`.
    """
    positions, aliased, limits = None, None, [np.zeros(size) for size in sizes]
    kept, start = np.ones(len(block.y), bool), None
    while True:
        if kept.all() and (side := loss.boundary(block)) is not None:
            kept = _off_limits(side, [block.extras[key] for key in keys], sizes, limits)
            del side
        if not kept.any():
            return None
        if not kept.all():
            index = np.flatnonzero(kept)
            positions, block = index if positions is None else positions[index], take_rows(block, index)
            kept = kept[index]
            start = None if start is None else start[index]
            del index
            if aliased is not None:
                continue
        factors = Factors([block.extras[key] for key in keys], sizes)
        found = fit(loss, block, factors, start)
        aliased = found.null.diagonal() != 0 if aliased is None else aliased
        if found.separated is None:
            return Informative(found, factors, positions, np.concatenate(limits), aliased)
        kept, start = ~found.separated, found.restart
        del found, factors
