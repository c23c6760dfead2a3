"""How a group's effects enter the predictor: through further columns, or through a curve's parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.curves import Expression, Submodels
from nlinfer.core.rows import Block
from nlinfer.inference.mixed.stacks import tile


class Predicted(NamedTuple):
    """A predictor and its derivatives. Each is ``(m, copies * g)``, or broadcasts to that.

    Attributes
    ----------
    in_effects : list of ndarray
        The derivative in each effect.
    in_typical : list of ndarray
        The derivative in each typical value: a linear predictor has one, and a curve one for each parameter.
    """

    eta: Array
    in_effects: list[Array]
    in_typical: list[Any]


class Predictor(ABC):
    """A predictor of stacked groups, each at one or more values of its effects."""

    @abstractmethod
    def evaluate(self, params: Array, block: Block, effects: Array, in_typical: bool = False) -> Predicted:
        """Return it at `effects`, ``(q, copies * g)``; the derivatives `in_typical` only if they are asked for."""

    @abstractmethod
    def designs(self, block: Block) -> list[Array]:
        """Return the design, ``(k, m, g)``, of each typical value. Their coefficients follow one another."""

    def logarithmic(self, size: int) -> Array:
        """Mark the coefficients that are the median of a log-normal law."""
        return np.zeros(size, bool)

    def largest_start(self, count: int) -> Array:
        """Return the largest standard deviation from which to start each effect."""
        return np.full(count, np.inf)

    def linearize(self, params: Array, block: Block, effects: Array) -> tuple[Array, Array, Array]:
        """Return the predictor at one value for each group, and its Jacobians in the coefficients and the effects."""
        eta, in_effects, in_typical = self.evaluate(params, block, effects, in_typical=True)
        parts = [design * slope for design, slope in zip(self.designs(block), in_typical, strict=True)]
        return eta, np.concatenate(parts), np.array(in_effects)


def _copies(block: Block, effects: Array) -> int:
    """Return how many values of its effects each group has."""
    return effects.shape[-1] // block.y.shape[-1] if block.y.size else 1


def effect_key(index: int) -> str:
    """Name an effect's column among a block's extras."""
    return f"effect {index}"


def with_effect_columns(block: Block, columns: Array) -> Block:
    """Return rows with their effects' columns, ``(q, n)``."""
    return block.with_extras(**{effect_key(j): column for j, column in enumerate(columns)})


class LinearPredictor(Predictor):
    """``x b + z u`` plus any offset. The columns z are among the block's extras."""

    def evaluate(self, params: Array, block: Block, effects: Array, in_typical: bool = False) -> Predicted:
        copies = _copies(block, effects)
        typical = (params @ block.x.reshape(len(params), block.y.size)).reshape(block.y.shape)
        eta = tile(typical if block.offset is None else typical + block.offset, copies)
        columns = [tile(block.extras[effect_key(j)], copies) for j in range(len(effects))]
        for column, effect in zip(columns, effects, strict=True):
            eta = eta + column * effect
        return Predicted(eta, columns, [1.0])

    def designs(self, block: Block) -> list[Array]:
        return [block.x]


#: A factor of e^0.5 between groups is large. A wider start would put the first nodes where a curve is flat.
_LARGEST_LOG_START = 0.5


@dataclass(frozen=True)
class CurvePredictor(Predictor):
    """A curve, some of whose parameters are shifted by an effect, or multiplied by its exponential.

    Attributes
    ----------
    varying : tuple of int
        Each effect's parameter.
    by_factor : tuple of bool
        Whether each effect is on the log scale.
    """

    mean: Submodels
    varying: tuple[int, ...]
    by_factor: tuple[bool, ...]

    def _typical(self, params: Array, x: Array, j: int) -> Array:
        rows, place = self.mean.designs[j], self.mean.places[j]
        if rows is None:
            return params[place.start]
        value, (low, high) = np.tensordot(params[place], x[rows], 1), self.mean.limits[:, j]
        return np.where((value < low) | (value > high), np.nan, value)

    def typical_values(self, params: Array, x: Array) -> list[Array]:
        """Return each of the curve's parameters without its effect: a number, or a value for each row."""
        return [self._typical(params, x, j) for j in range(self.mean.curve.size)]

    def _run(self, arguments: list[Any], shape: tuple[int, int], which: Sequence[int]) -> tuple[Array, Array]:
        """Return the curve and its slopes, ``(which, *shape)``."""
        curve = self.mean.curve
        if type(curve) is Expression:  # arithmetic is indifferent to the layout, and quickest with the long axis last
            eta, jacobian = curve.run(arguments, shape, which)
            return eta, jacobian.swapaxes(0, 1)
        # Any other curve may share work along its last axis, as the times of one trajectory do.
        eta, jacobian = curve.run([np.atleast_2d(value).T for value in arguments], (shape[1], shape[0]), which)
        return eta.T, jacobian.transpose(1, 2, 0)

    def evaluate(self, params: Array, block: Block, effects: Array, in_typical: bool = False) -> Predicted:
        curve, copies = self.mean.curve, _copies(block, effects)
        values = [tile(value, copies) for value in self.typical_values(params, block.x)]
        factors = {}
        for j, by_factor, effect in zip(self.varying, self.by_factor, effects, strict=True):
            if by_factor:
                factors[j] = np.exp(effect)
            values[j] = values[j] * factors[j] if by_factor else values[j] + effect
        columns = [tile(column, copies) for column in block.x[: len(curve.columns)]]
        which = range(curve.size) if in_typical else self.varying
        eta, jacobian = self._run([*values, *columns], (len(block.y), effects.shape[-1]), which)
        slopes = dict(zip(which, jacobian, strict=True))
        in_effects = [slopes[j] * values[j] if j in factors else slopes[j] for j in self.varying]
        if not in_typical:
            return Predicted(eta, in_effects, [])
        return Predicted(eta, in_effects, [slopes[j] * factors[j] if j in factors else slopes[j] for j in which])

    def designs(self, block: Block) -> list[Array]:
        return [np.ones((1, *block.y.shape)) if rows is None else block.x[rows] for rows in self.mean.designs]

    def logarithmic(self, size: int) -> Array:
        marked = np.zeros(size, bool)
        for j, by_factor in zip(self.varying, self.by_factor, strict=True):
            marked[self.mean.places[j]] = by_factor and self.mean.designs[j] is None
        return marked

    def largest_start(self, count: int) -> Array:
        return np.where(self.by_factor, _LARGEST_LOG_START, np.inf)
