"""Penalised quantile fits, by the same interior-point method as plain ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import median_size
from nlinfer.core.loss import Loss
from nlinfer.core.means import Linear
from nlinfer.core.penalty import Penalty
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, concatenate
from nlinfer.families.quantile import Quantile
from nlinfer.solvers.loop import Solution, iterate
from nlinfer.solvers.penalized.path import Penalized
from nlinfer.solvers.penalized.proximal import select_columns, working_set
from nlinfer.solvers.quantile.interior_point import GAP_ROUNDING, FrischNewton
from nlinfer.solvers.quantile.preprocessing import linearize, solve_linear

#: A residual, or a coefficient's effect, below this fraction of a typical residual is zero to the program's accuracy.
_ZERO = 1e-7
#: Up to this many columns, all enter the program at once.
_NARROW = 40
#: The mean check loss curves by the residuals' density, which is about this over their median size.
_DENSITY = 0.3


def _residuals(problem: Problem, params: Array) -> Block:
    """Return the weighted residuals and design of all rows."""
    block = linearize(problem.mean, params[None], problem.rows.whole())
    return Block(block.y[0], block.x)


def residual_size(residuals: Array) -> float:
    """Return the median size of the nonzero residuals."""
    return float(median_size(residuals)[0]) or 1.0


def subgradient(problem: Problem, q: float, penalty: Penalty, params: Array, rounding: float) -> Array:
    """Return the subgradient of the loss that comes nearest to balancing the penalty on the support.

    Rows within `rounding` of the fit may take any slope from ``-q`` to ``1 - q``.
    """
    y, x = _residuals(problem, params)[:2]
    met, support = np.abs(y) <= rounding, (params != 0) | (penalty.lasso + penalty.ridge == 0)
    gradient = x @ np.where(met, 0, (y < 0) - q)
    imbalance = gradient + penalty.lasso * np.sign(params) + penalty.ridge * params
    slopes = np.linalg.lstsq(x[np.ix_(support, met)], -imbalance[support], rcond=None)[0]
    return gradient + x[:, met] @ slopes.clip(-q, 1 - q)


def _solve(block: Block, q: float, penalty: Penalty, maxiter: int) -> Solution:
    """Solve the program of a block that carries its weights."""
    size, unit = len(block.x), residual_size(block.y)
    # The check losses of t and -t sum to |t|, so a lasso is two more rows for each column. In many rows,
    # they come as weaker copies, so that the pilot fit's sample holds its part of the penalty.
    copies = int(np.clip(len(block.y) // (400 * size), 1, 32))
    extra = np.diag(penalty.lasso / copies)[:, penalty.lasso > 0].repeat(copies, axis=1)
    augmented = concatenate([block, Block(np.zeros(2 * extra.shape[1]), np.hstack([extra, -extra]))])
    program = Problem(Linear(size), Quantile(q), LocalRows(augmented))
    if penalty.ridge.any():
        step = FrischNewton(q, np.array([GAP_ROUNDING * len(block.y) * unit]), penalty.ridge)
        solution = iterate(program, step, np.zeros((1, size)), maxiter)
    else:
        solution = solve_linear(program, q, 1, maxiter)
    norms = np.maximum(np.linalg.norm(block.x, axis=-1), penalty.lasso)
    vanished = (penalty.lasso > 0) & (np.abs(solution.params) * norms <= _ZERO * unit)
    history = [(value + penalty.ridge @ point**2 / 2, point) for value, point in solution.history]
    return replace(solution, params=np.where(vanished, 0, solution.params), history=history)


def solve_penalized(problem: Problem, q: float, penalty: Penalty, start: Array, maxiter: int) -> Solution:
    """Minimise the check loss plus a penalty. Of many columns, only those that may leave zero enter the program."""
    origin = np.where(penalty.lasso + penalty.ridge == 0, start, 0)
    block = _residuals(problem, origin)
    size, rounding = len(start), _ZERO * residual_size(block.y)
    chosen = (start != 0) | (penalty.lasso == 0) | (size <= _NARROW)
    if not chosen.all():
        gradient = subgradient(problem, q, penalty, start, rounding)
        chosen = working_set(chosen, gradient, penalty.lasso)
        chosen[np.abs(gradient).argmax()] = True
    while True:
        columns = np.flatnonzero(chosen)
        solution = _solve(select_columns(columns, block), q, penalty.take(columns), maxiter)
        points = np.tile(origin, (len(solution.history) + 1, 1))
        points[:, columns] += [*(point for _, point in solution.history), solution.params[0]]
        params = points[-1]
        if chosen.all():
            break
        gradient = subgradient(problem, q, penalty, params, rounding) + penalty.ridge * params
        excess = np.where(
            params == 0, np.abs(gradient) - penalty.lasso, np.abs(gradient + penalty.lasso * np.sign(params))
        )
        if excess.max() <= 1e-6 * penalty.lasso.max():
            break
        # Tied rows can hide which column is wanted, so the set also grows when none outside it presses.
        wider = working_set(chosen, gradient, penalty.lasso)
        chosen = (
            wider if (wider != chosen).any() else working_set(chosen, np.abs(gradient) + penalty.lasso, penalty.lasso)
        )
    value = problem.value(params[None]) + penalty.value(params)
    history = [*zip((value for value, _ in solution.history[:-1]), points, strict=False), (value[0], params)]
    return Solution(params[None], value, solution.converged, solution.iterations, history)


@dataclass(frozen=True)
class PenalizedQuantile(Penalized):
    """A `Penalized` check loss."""

    methods = ("interior-point",)
    mismatch = "a quantile's loss has kinks"
    path_length = 30  # each fit is a whole linear program, which no earlier one can start

    @property
    def _q(self) -> float:
        return cast(Quantile, self.problem.loss).q

    def _null_residual_size(self) -> float:
        mean, params = self.problem.mean, self.null[None]

        def sizes(block: Block) -> Array:
            size = np.abs(block.y - mean.value(params, block))
            return np.where(size > 0, size, np.nan)

        return float(np.nan_to_num(self.problem.rows.quantiles(sizes, [0.5])[0, 0], nan=1))

    def _null_derivatives(self) -> tuple[Array, float]:
        return subgradient(self.problem, self._q, self.shape, self.null, 0), _DENSITY / self._null_residual_size()

    def _solve(self, alpha: float, start: Array) -> Solution:
        return solve_penalized(self.problem, self._q, self.shape.scaled(alpha * self.total), start, self.maxiter or 200)


def penalized_kind(loss: Loss) -> type[Penalized]:
    """Return the class that fits `loss` under a penalty."""
    return PenalizedQuantile if isinstance(loss, Quantile) else Penalized
