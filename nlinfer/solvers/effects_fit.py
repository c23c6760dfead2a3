"""What a fit with absorbed effects starts from, and what it finds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from nlinfer.core import Array
from nlinfer.core.effects import at_levels
from nlinfer.core.rows import Block
from nlinfer.solvers.loop import Solution

#: Gives the predictor from which a fit starts, for any block of its rows.
Start = Callable[[Block], Array]


class Combination(NamedTuple):
    """Coefficients of the design, and effects for all the levels, which lie in `spans`."""

    params: Array
    effects: Array
    spans: list[slice]

    def of(self, block: Block) -> Array:
        """Return their sum in each row."""
        return self.params @ block.x + at_levels(self.effects, self.spans, block)

    def predictor(self, block: Block) -> Array:
        """Return that with any offset."""
        return self.of(block) if block.offset is None else self.of(block) + block.offset


class Separation(NamedTuple):
    """A `direction` along which the loss falls for ever, and the `rows` that it moves, each by more than one."""

    rows: Array
    direction: Combination


@dataclass(frozen=True)
class EffectsFit:
    """A fit whose predictor is ``params @ (x - shifts at the row's levels)``, plus its levels' effects and offset.

    Attributes
    ----------
    effects : ndarray, (levels,)
    shifts : ndarray, (p, levels)
        Each column's own fit by the effects, so also the rate at which they fall as its coefficient rises.
    whitener, null : ndarray, (p, p)
        As in `Estimate`, for what the effects leave of the design.
    weights : ndarray, (n,), optional
        The rows' working weights, in the order of the factors' pieces.
    separated : Separation, optional
        Marks rows that the fit was found to predict perfectly, at which it stopped.
    path : tuple of ndarray
        The effects beside ``params @ x`` at each iteration, if they were asked for.
    """

    solution: Solution
    effects: Array
    shifts: Array
    whitener: Array
    null: Array
    weights: Array | None
    rounding: float
    separated: Separation | None = None
    path: tuple[Array, ...] = ()
