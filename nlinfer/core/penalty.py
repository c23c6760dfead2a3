"""The elastic-net penalty, and the coordinates in which it treats every column alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import EPS, weigh
from nlinfer.core.rows import Block, Rows, row_weights


class Penalty(NamedTuple):
    """``lasso @ |b| + ridge @ b**2 / 2``, on the scale of the summed loss. Both are ``(p,)``."""

    lasso: Array
    ridge: Array

    def value(self, params: Array) -> Array:
        """Return the penalty of each row of `params`."""
        return np.abs(params) @ self.lasso + (params * params) @ self.ridge / 2

    def scaled(self, factor: float) -> Penalty:
        """Return a multiple of the penalty."""
        return Penalty(factor * self.lasso, factor * self.ridge)

    def take(self, columns: Array) -> Penalty:
        """Select parameters."""
        return Penalty(self.lasso[columns], self.ridge[columns])


def soft_threshold(values: Array, limit: Array) -> Array:
    """Move `values` toward zero by `limit`, and stop there."""
    return values - np.clip(values, -limit, limit)


@dataclass(frozen=True)
class Standardizer:
    """Maps a design to working columns, ``(x - centre) * gain``, and their coefficients back.

    Attributes
    ----------
    mean, gain : ndarray, (p,)
        The gain makes the intercept ones, and any other constant column zeros.
    sd : ndarray, (p,)
        The working columns' standard deviations.
    intercept : ndarray of bool, (p,)
        Marks the first nonzero constant column, if there is one. Only then are columns centred.
    total : float
        The sum of the weights.
    """

    mean: Array
    gain: Array
    sd: Array
    intercept: Array
    total: float

    @classmethod
    def learn(cls, rows: Rows, rescale: bool) -> Standardizer:
        """Measure the weighted means and standard deviations; unless `rescale`, columns keep their units."""
        origin = np.median(rows.sample(101).whole().x, axis=-1)  # moments about zero would cancel

        def part(block: Block) -> tuple[Array, ...]:
            shifted, weights = block.x - origin[:, None], row_weights(block)
            return weights.sum(), shifted @ weights, np.einsum("pm,pm->p", weigh(shifted, block.weights), shifted)

        total, first, second = rows.reduce(part)
        mean, sd = origin + first / total, np.sqrt(np.maximum(second / total - (first / total) ** 2, 0))
        varying = sd > 8 * EPS * np.abs(mean)
        constant = ~varying & (mean != 0)
        intercept = constant & (np.cumsum(constant) == 1)
        gain = varying / np.where(varying & rescale, sd, 1)
        gain[intercept] = 1 / mean[intercept]
        return cls(mean, gain, sd * gain * varying, intercept, float(total))

    @property
    def centre(self) -> Array:
        """What is subtracted from each column."""
        return self.mean * ~self.intercept * self.intercept.any()

    def apply(self, block: Block) -> Block:
        """Return a block in working columns."""
        x = block.x - self.centre[:, None]
        x *= self.gain[:, None]
        return block._replace(x=x)

    def restore(self, working: Array) -> Array:
        """Return the design's own coefficients, ``(..., p)``."""
        params = working * self.gain
        params[..., self.intercept] -= (params @ self.centre)[..., None] * self.gain[self.intercept]
        return params + 0.0  # no negative zeros
