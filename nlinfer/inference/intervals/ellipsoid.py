"""Functions of the parameters over the Wald ellipsoid.

Their range there is the exponential of a coefficient's interval for an odds ratio, and Fieller's (1954) interval for a
ratio. The ellipsoid is the image of a ball, on which each end is found by projected gradient ascent.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import dot, matvec, transpose, vecmat
from nlinfer.core.restrictions import Quantities
from nlinfer.inference.covariance.base import FitCovariance

_MOST_STEPS = 400
#: The first step, in radii, is long enough to land where the gradient points. An ascent ends at the shortest.
_LONGEST_STEP, _SHORTEST_STEP = 1e3, 1e-12
#: An ascent that ends on a slope this many times the distance that it has climbed has met a singularity.
_SINGULAR = 1e8
#: How far past a singularity, in radii, to look for the other branch of a pole.
_PAST_POLE = 1e-9
#: The nearest point of a hypothesis is found to this many standard errors.
_TOLERANCE = 1e-9


def _length(vectors: Array) -> Array:
    return np.sqrt(dot(vectors, vectors))


@dataclass(frozen=True)
class Standardized:
    """One quantity of a batch of fits, as a function of independent standard normal deviates of the estimates."""

    quantity: Quantities
    centre: Array
    root: Array

    @classmethod
    def of(cls, covariance: FitCovariance, quantity: Quantities) -> Standardized:
        """Return the quantity under a covariance."""
        variances, axes = np.linalg.eigh(np.nan_to_num(covariance.whitened))
        root = transpose(axes * np.sqrt(np.maximum(variances, 0))[:, None]) @ covariance.whitener
        return cls(quantity, covariance.estimate.params, root)

    def __call__(self, deviates: Array) -> tuple[Array, Array]:
        """Return its values, ``(batch,)``, and their gradients in the deviates."""
        values, jacobian = self.quantity.value_and_jacobian(self.centre + vecmat(deviates, self.root))
        return values[:, 0], matvec(self.root, jacobian[:, 0])

    def _climb(self, sign: int, radius: Array) -> tuple[Array, Array]:
        """Return the extreme on one side, and whether it is a pole past which the quantity has the other sign."""
        point, step = np.zeros(self.centre.shape), np.full(len(radius), _LONGEST_STEP)
        first, gradient = self(point)
        value, error = first, _length(gradient)
        for _ in range(_MOST_STEPS):
            trial = point + gradient * (sign * step * radius / _length(gradient))[:, None]
            trial *= np.minimum(radius / _length(trial), 1)[:, None]
            if not (_length(trial - point) > _SHORTEST_STEP * radius).any():
                break
            new, slope = self(trial)
            better = sign * (new - value) > 0
            point, gradient = np.where(better[:, None], trial, point), np.where(better[:, None], slope, gradient)
            value, step = (
                np.where(better, new, value),
                np.where(better, np.minimum(1.5 * step, _LONGEST_STEP), step / 4),
            )
        singular = _length(gradient) > _SINGULAR * (error + np.abs(value - first))
        past = self(point + gradient * (sign * _PAST_POLE * radius / _length(gradient))[:, None])[0]
        return np.where(singular, sign * np.inf, value), singular & (sign * (past - first) < 0)

    @np.errstate(all="ignore")
    def range(self, radius: Array) -> Array:
        """Return its least and greatest values, ``(batch, 2)``, within `radius` standard errors."""
        (low, pole_below), (high, pole_above) = (self._climb(sign, radius) for sign in (-1, 1))
        ends = np.where((pole_below | pole_above)[:, None], [-np.inf, np.inf], np.column_stack([low, high]))
        return np.where(np.isnan(radius)[:, None], np.nan, ends)

    @np.errstate(all="ignore")
    def statistic(self, null: float) -> Array:
        """Return the signed radius at which its range reaches `null`; NaN if no parameters are found to give that.

        This is the iteration of Hasofer and Lind (1974), with its steps halved while they lead away from `null`.
        """
        point, fraction = np.zeros(self.centre.shape), np.ones(len(self.centre))
        first, gradient = self(point)
        gap = null - first
        for _ in range(_MOST_STEPS):
            step = gradient * ((gap + dot(gradient, point)) / dot(gradient, gradient))[:, None] - point
            if not (_length(step) > _TOLERANCE).any():
                break
            trial = point + fraction[:, None] * step
            value, slope = self(trial)
            better = np.abs(null - value) < np.maximum(np.abs(gap), 0.1 * _length(gradient))
            point, gradient = np.where(better[:, None], trial, point), np.where(better[:, None], slope, gradient)
            gap, fraction = (
                np.where(better, null - value, gap),
                np.where(better, np.fmin(2 * fraction, 0.8), fraction / 2),
            )
        return np.where(_length(step) < 1e-3, np.sign(first - null) * _length(point), np.nan)
