"""The rows that infinite estimates predict perfectly, which a fit with absorbed effects sets aside.

Levels without events are found by counting. Any other separation shows as a Newton step that moves some rows toward
their boundary and no other row at all, which is a separating direction.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.codes import CODE, end_to_end, look_up, narrow
from nlinfer.core.effects import Factors, at_levels, level_key
from nlinfer.core.loss import Loss
from nlinfer.core.rows import Block, LocalRows
from nlinfer.solvers.absorbed import fit_effects
from nlinfer.solvers.effects_fit import Combination, EffectsFit, Start


@dataclass
class Limits:
    """The infinite part of an estimate.

    Attributes
    ----------
    levels : ndarray, (levels,)
        Minus or plus infinity for a level whose rows all lie on one boundary, and otherwise zero.
    directions : list of Combination
        Each moves some rows toward their boundary by more than one, and no others but those of earlier directions.
    """

    levels: Array
    directions: list[Combination] = field(default_factory=list)

    def sides(self, block: Block) -> Array:
        """Return -1 or 1 for each row whose predictor is infinite, and otherwise zero."""
        sides = np.zeros(len(block.y))
        for direction in self.directions:
            moves = direction.of(block)
            sides = np.where((sides == 0) & (np.abs(moves) > 1), np.sign(moves), sides)
        return sides


class Informative(NamedTuple):
    """A fit to the rows that infinite estimates do not predict perfectly.

    Attributes
    ----------
    positions : ndarray, optional
        Those rows; None for all.
    limits : Limits
    aliased : ndarray of bool, (p,)
        The columns that were explained before any rows were found to be separated.
    """

    fit: EffectsFit
    positions: Array | None
    limits: Limits
    aliased: Array


def one_sided(loss: Loss, rows: LocalRows, sizes: Sequence[int]) -> Array:
    """Return -1 or 1 for each level whose rows all lie on that boundary, and zero for the others."""
    seen, spans = np.zeros((3, sum(sizes)), bool), end_to_end(sizes)

    def mark(block: Block) -> None:
        side = loss.boundary(block)
        kind = np.intp(1) if side is None else side.astype(np.intp) + 1  # the row of `seen`
        for k, span in enumerate(spans):
            seen.ravel()[kind * seen.shape[1] + span.start + block.extras[level_key(k)]] = True

    list(rows.map(mark))
    below, inside, above = seen
    return np.subtract(above, below, dtype=np.int8) * ~inside


def _among(positions: Array | None, kept: Array) -> Array:
    """Return the positions of the `kept` ones of some rows."""
    return np.flatnonzero(kept).astype(CODE) if positions is None else positions[kept]


def _off_limits(
    loss: Loss, block: Block, sizes: Sequence[int], positions: Array | None, limits: Limits
) -> Array | None:
    """Return those `positions` whose levels have finite effects, and enter the other levels in `limits`."""
    every, spans = LocalRows(block).without_design(), end_to_end(sizes)
    while loss.receding and (positions is None or len(positions)):
        rows = every.select(positions)
        sides = one_sided(loss, rows, sizes)
        if not (infinite := sides != 0).any():
            break
        limits.levels[infinite] = np.copysign(np.inf, sides[infinite])
        limits.directions.append(Combination(np.zeros(block.x.shape[0]), 2 * sides, spans))
        positions = _among(positions, ~rows.collect(partial(at_levels, infinite, spans)))
        if len(loss.receding) < 2:  # with one boundary, no level loses a row that kept it finite
            break
    return positions


def _factors(block: Block, sizes: Sequence[int], positions: Array | None) -> Factors:
    codes = [narrow(block.extras[level_key(k)], size) for k, size in enumerate(sizes)]
    return Factors(codes if positions is None else [look_up(own, positions) for own in codes], sizes)


def fit_informative(
    loss: Loss,
    block: Block,
    sizes: Sequence[int],
    fit: Callable[[Loss, LocalRows, Factors, Start | None], EffectsFit] = fit_effects,
) -> Informative | None:
    """Set aside levels without events and separated rows, and `fit` the rest; None if there are no others.

    `sizes` has each factor's number of levels.
    """
    positions, aliased, start, limits = None, None, None, Limits(np.zeros(sum(sizes)))
    while True:
        positions = _off_limits(loss, block, sizes, positions, limits)
        if positions is not None and not len(positions):
            return None
        factors = _factors(block, sizes, positions)
        found = fit(loss, LocalRows(block).select(positions), factors, start)
        aliased = found.null.diagonal() != 0 if aliased is None else aliased
        if found.separated is None:
            return Informative(found, positions, limits, aliased)
        params = found.solution.params[0]
        start = Combination(params, found.effects - params @ found.shifts, factors.spans).predictor
        limits.directions.append(found.separated.direction)
        positions = _among(positions, ~found.separated.rows)
        del found, factors  # which hold a value for each row
