"""Intervals and tests of a far quantile's coefficients, by the rank-score test (Koenker 2005, section 3.5).

The rank score of a coefficient is the slope of its profiled check loss, and needs no density. So an end of an interval
is the minimum of the loss, tilted by the critical slope. Where the tilted loss has no minimum, the end is infinite.
"""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value, f_tail
from nlinfer.core.linalg import diagonal
from nlinfer.core.means import Linear
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, row_weights
from nlinfer.families.quantile import Quantile
from nlinfer.inference.estimate import Estimate
from nlinfer.solvers.solve import solve

#: A quantile is far when the squared skewness of its count of rows, for each coefficient, exceeds this. That is
#: with fewer than about ten rows beyond it for each; the sandwich covered under 93% there.
_MOST_SKEW = 0.1
#: An end that moves the fit by more than this many times the largest residual is infinite.
_FARTHEST = 1e4
#: The slope of the profiled loss at zero is taken over this fraction of the way to the estimate.
_STEP = 1e-5
#: A row's fitted spread is at least this fraction of the average, since a straight line may pass through zero.
_LEAST_SPREAD = 0.2


def is_far(estimate: Estimate, q: float) -> Array:
    """Mark the linear fits that have too few rows beyond their quantile for a density to be estimated."""
    skew = (1 - 2 * q) ** 2 / (q * (1 - q)) * estimate.rank / estimate.nobs
    return (skew > _MOST_SKEW) & estimate.problem.mean.linear & estimate.problem.unbounded


def _relative_densities(x: Array, residuals: Array) -> Array:
    """Return each row's density up to a factor, if the spread is linear in the orthonormal columns `x`.

    The spread is that of the whole law, which all the rows show, unlike the density at a far quantile.
    """
    sizes = np.abs(residuals - x @ residuals @ x)
    if not sizes.any():
        return np.ones(len(sizes))
    return 1 / np.maximum(x @ sizes @ x / sizes.mean(), _LEAST_SPREAD)


class RankScores:
    """The rank-score test of each coefficient of a single linear quantile fit."""

    def __init__(self, estimate: Estimate, q: float) -> None:
        problem, block = estimate.problem, estimate.problem.rows.whole()
        fitted, x = problem.mean.value_and_jacobian(estimate.params, block)
        weights, live = row_weights(block), diagonal(estimate.whitener)[0] != 0
        axes, triangle = np.linalg.qr((estimate.whitener[0, live] @ x * weights).T)
        # The programs are solved for the change in the fit, on orthonormal columns. These give each coefficient's.
        self._contrasts = np.linalg.solve(triangle.T, estimate.whitener[0, live]).T
        self._x, self._residuals = np.ascontiguousarray(axes.T), (block.y - fitted[0]) * weights
        self._q, self._params, self._df = q, estimate.params[0], np.array(len(weights) - len(self._x))
        self._densities = _relative_densities(self._x, self._residuals)

    def _direction(self, j: int) -> tuple[Array, float]:
        """Return a coefficient's unit direction, and its change along that."""
        unit = float(np.linalg.norm(self._contrasts[j]))
        return self._contrasts[j] / unit, unit

    def _others(self, direction: Array) -> Array:
        """Return orthonormal columns for the changes of the fit that leave a coefficient as it is."""
        return np.linalg.svd(direction[None])[2][1:] @ self._x

    def _score_sd(self, direction: Array) -> float:
        """Return the standard deviation of the score, which unequal densities raise (Koenker and Machado 1999)."""
        others = self._others(direction)
        weighted = others * self._densities
        shift = np.linalg.solve(weighted @ others.T, weighted @ (direction @ self._x))
        return float(np.sqrt(self._q * (1 - self._q) * (1 + shift @ shift)))

    def _fit(self, y: Array, x: Array) -> tuple[Array, float]:
        if not len(x):
            return np.empty(0), float(y @ (self._q - (y < 0)))
        found = solve(Problem(Linear(len(x)), Quantile(self._q), LocalRows(Block(y, x))))
        return found.params[0], float(found.value[0])

    def interval(self, j: int, alpha: float) -> Array:
        """Return the values of coefficient `j` that the test does not reject."""
        direction, unit = self._direction(j)
        # A row of this length, which stays above the fit until the limit, tilts the loss by the critical slope.
        length, ends = self._score_sd(direction) * float(critical_value(self._df, alpha)) / self._q, np.empty(2)
        limit = _FARTHEST * np.abs(self._residuals).max() / np.abs(direction @ self._x).max()
        for i, side in enumerate((-1, 1)):
            tilted = np.r_[self._residuals, length * limit], np.c_[self._x, length * side * direction]
            move = direction @ self._fit(*tilted)[0]
            ends[i] = self._params[j] + unit * move if abs(move) < limit / 2 else side * np.inf
        return ends

    def pvalue(self, j: int) -> float:
        """Return the two-sided p-value of coefficient `j` against zero: the level at which its interval reaches it."""
        direction, unit = self._direction(j)
        move = -self._params[j] / unit
        if abs(move) <= _STEP * np.abs(self._residuals).mean():  # the estimate is zero, but for rounding
            return 1.0
        others = self._others(direction)
        at_zero, nearer = (
            self._fit(self._residuals - part * move * direction @ self._x, others)[1] for part in (1, 1 - _STEP)
        )
        score = max(at_zero - nearer, 0) / abs(_STEP * move) / self._score_sd(direction)
        return float(f_tail(score**2, 1, self._df))
