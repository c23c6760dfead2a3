"""The square-root model with its bound Y fitted, as a curvature: ``max|y| / Y``, which is zero for least squares.

The curvature is the last parameter of the mean, so that every error, band and test allows for it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.means import Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.families.gaussian import SqrtGaussian
from nlinfer.families.links import SignedSqrt
from nlinfer.solvers.solve import solve

#: Each of these gives a convex problem, and the best of their optima starts the joint fit.
_CURVATURES = (0.0, 0.05, 0.2, 0.5, 1.0)


@dataclass(frozen=True)
class SqrtMean(Mean):
    """``sgn(z) Y (sqrt(2 |z| / Y + 1) - 1)`` of a linear predictor z, where Y is `largest` over the last parameter."""

    predictor: Mean
    largest: float

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.predictor.size + 1

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        z, columns = self.predictor.value_and_jacobian(params[:, :-1], block)
        root = np.sqrt(1 + 2 * params[:, -1:] * np.abs(z) / self.largest)
        mean = 2 * z / (1 + root)  # this form holds at a curvature of zero
        bending = -mean * np.abs(mean) / (2 * self.largest * root)
        return mean, np.concatenate([columns / root[:, None], bending[:, None]], 1)


def with_curvature(problem: Problem, largest: float) -> Problem:
    """Return a linear least-squares problem with the curvature added, between zero and one."""
    bounds = np.outer([-np.inf, np.inf], np.ones(problem.mean.size + 1))
    bounds[:, -1] = 0, 1
    return replace(problem, mean=SqrtMean(problem.mean, largest), bounds=bounds)


def best_start(problem: Problem, mean: SqrtMean) -> Array:
    """Return each member's best fit among those at a few fixed curvatures."""
    linear = replace(problem, mean=mean.predictor, bounds=None)
    starts, values = [], []
    for curvature in _CURVATURES:
        if curvature:
            bound = mean.largest / curvature
            linear = replace(linear, loss=SqrtGaussian(link=SignedSqrt(bound, 2 / bound)))
        solution = solve(linear)
        starts.append(np.column_stack([solution.params, np.full(len(solution.params), curvature)]))
        values.append(solution.value)
    best = np.nan_to_num(values, nan=np.inf).argmin(0)
    return np.array(starts)[best, np.arange(len(best))]


def describe(curvature: float, largest: float) -> str:
    """Say what bound a fitted curvature stands for."""
    if curvature == 0:
        return "No curvature fits best, so Y is infinite and the curve is that of ols."
    least = ", the least that keeps the fit convex" if curvature == 1 else ""
    return f"Y = max|y| / curvature = {largest / curvature:.5g}{least}. Errors and bands allow for its being fitted."
