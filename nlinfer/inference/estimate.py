"""A solved problem, with what its data do and do not determine."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import EPS, diagonal, dot, transpose, vecmat, weigh
from nlinfer.core.losses import Loss, Squared
from nlinfer.core.means import Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, Rows
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve


@dataclass(frozen=True)
class Estimate:
    """A batch of fits, ready for inference.

    Attributes
    ----------
    problem : Problem
        What refits derive from. In a single fit, aliased columns are pinned at zero.
    solution : Solution
        Its parameters are finite even where they are `undefined`, so that they give the fitted values.
    informative : Rows
        The problem's rows, with zero weight on any that separation fits perfectly.
    whitener : ndarray, (batch, p, p)
        Whitens J'WJ over those rows, with a row of zeros for each dependent column.
    null : ndarray, (batch, p, p)
        Rows span the changes of the parameters that those rows cannot see.
    aliased : ndarray of bool, (batch, p)
        Columns of a linear mean that earlier ones explain.
    noise : ndarray, (batch,)
        The length that rounding alone gives the whitened residuals.
    """

    problem: Problem
    solution: Solution
    informative: Rows
    whitener: Array
    null: Array
    aliased: Array
    noise: Array

    @property
    def params(self) -> Array:
        """The solution's parameters."""
        return self.solution.params

    @property
    def undefined(self) -> Array:
        """Mark the parameters that have no estimate."""
        return self.aliased | (self.null * ~self.aliased[..., None]).any(-2)

    @property
    def nobs(self) -> Array:
        """Each member's number of rows."""
        return self.problem.rows.sizes

    @property
    def rank(self) -> Array:
        """Each member's number of fitted parameters."""
        if self.problem.mean.linear:
            return np.count_nonzero(self.problem.free & ~self.aliased, axis=-1)
        return np.count_nonzero(diagonal(self.whitener), axis=-1)

    def members(self, index: slice | Array) -> Estimate:
        """Select members of the batch."""
        arrays: dict[str, Any] = {
            name: part[index] for name, part in vars(self).items() if isinstance(part, np.ndarray)
        }
        parts = {name: getattr(self, name).members(index) for name in ("problem", "solution", "informative")}
        return replace(self, **parts, **arrays)

    def determines(self, contrasts: Array, by_convention: bool = True) -> Array:
        """Mark the `contrasts`, ``(batch, c, p)``, that the data determine.

        With `by_convention`, one that leaves out the aliased columns counts, as if they were not in the model.
        """
        if not self.null.any():
            return np.ones(np.broadcast_shapes(contrasts.shape[:-1], (len(self.null), 1)), bool)
        seen = np.abs(contrasts @ transpose(self.null)) > 1e-6 * (np.abs(contrasts) @ transpose(np.abs(self.null)))
        if by_convention:
            seen &= ~self.aliased[:, None] | ((contrasts != 0) & self.aliased[:, None]).any(-1, keepdims=True)
        return ~seen.any(-1)


def _without_saturated(mean: Mean, loss: Loss, params: Array, block: Block) -> Block:
    saturated = loss.saturated(block.y, mean.value(params, block))
    return block if saturated is None else block._replace(weights=weigh(1.0 - saturated, block.weights))


def _factor(problem: Problem, params: Array, matrix: Array | None = None) -> tuple[Array, Array, Array]:
    matrix = problem.expand(params)[2] if matrix is None else matrix
    whitener, null = problem.factor(params, matrix, free=None if problem.bounds is None else problem.free)
    norms = np.sqrt(diagonal(matrix))
    if null.any():
        shares = np.abs(null) * norms[:, None]
        null = np.where(shares < 1e6 * problem.mean.accuracy * shares.max(-1, keepdims=True), 0, null)
    return whitener, null, norms


def identify(problem: Problem, solution: Solution) -> Estimate:
    """Find aliased columns, separation, and parameters of a curve that trade off exactly."""
    params, informative = solution.params, problem.rows
    # A predictor bound for infinity gains about one per Newton step, so a quick fit has none.
    suspect = problem.mean.linear and problem.loss.known_scale and solution.iterations.max() >= 12
    if suspect:
        whitener, null, norms = _factor(replace(problem, loss=Squared()), params)
    else:
        whitener, null, norms = _factor(problem, params, solution.information)
    aliased = (diagonal(null) != 0) & problem.mean.linear
    if aliased.any():
        params = np.where(aliased, 0, params - vecmat(params * aliased, null))
        solution = replace(solution, params=params)
        if len(params) == 1:
            problem = problem.pin(aliased[0], 0)
    if suspect:
        informative = informative.transform(partial(_without_saturated, problem.mean, problem.loss, params))
        whitener, receding, norms = _factor(replace(problem, rows=informative), params)
        null = np.where(aliased[..., None], null, receding)
    return Estimate(problem, solution, informative, whitener, null, aliased, EPS * dot(np.abs(params), norms))


def refit(estimate: Estimate, block: Block, count: int) -> Array:
    """Solve a single fit's problem on each of `count` members of `block`, with NaN for what one does not determine."""
    if count == 1:  # alone, a replicate needs no batch axis, and none of the rows that it did not draw
        block = block.members(0)
        block = block if block.weights is None else block.take(np.flatnonzero(block.weights))
    problem = replace(estimate.problem, rows=LocalRows(block))
    # The tolerance is far below the noise of resampling.
    solution = solve(problem, estimate.params.repeat(count, 0), 300, 1e-7)
    with np.errstate(all="ignore"):
        found = identify(problem, solution)
    # Without its baseline level, a replicate changes the meaning of every parameter in the tie.
    lost = found.null.any(-2) | ~solution.converged[:, None]
    return np.where(lost, np.nan, found.params)
