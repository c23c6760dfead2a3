"""Proximal Newton (Lee, Sun and Saunders 2014), coordinate descent and FISTA (Beck and Teboulle 2009).

Each serves a batch of one, with a smooth loss of a linear mean.

A state's "value" includes the penalty.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import EPS
from nlinfer.core.means import Linear
from nlinfer.core.penalty import Penalty, soft_threshold
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, row_weights
from nlinfer.solvers.loop import State

#: Up to this many columns, their whole Gram matrix costs less than a pass to choose among them.
_NARROW = 64
#: A column whose gradient is this fraction of its penalty may be about to leave zero. At least the second number of
#: such columns join a working set.
_PRESSING, _FEWEST_JOINING = 0.9, 20
#: A step that has been halved this often has shrunk to rounding.
_MOST_HALVINGS = 60


def select_columns(columns: Array, block: Block) -> Block:
    """Keep some columns of a block's design."""
    return block._replace(x=block.x[columns])


def working_set(kept: Array, gradient: Array, lasso: Array) -> Array:
    """Mark the `kept` columns, and about as many of those that press hardest to leave zero."""
    pressure = np.where(kept, 0, np.abs(gradient) / np.where(kept, 1, lasso))
    candidates = np.flatnonzero(pressure > _PRESSING)
    chosen = kept.copy()
    chosen[candidates[np.argsort(-pressure[candidates])[: max(_FEWEST_JOINING, np.count_nonzero(kept))]]] = True
    return chosen


def sweep(matrix: Array, gradient: Array, lasso: Array, params: Array, columns: Array) -> None:
    """Minimise a quadratic plus a lasso along each of `columns` in turn; update `params` and `gradient` in place."""
    for j in columns.tolist():
        curvature, limit = matrix[j, j], lasso[j]
        if curvature > 0:
            target = curvature * params[j] - gradient[j]
            new = (target - min(max(target, -limit), limit)) / curvature
            if new != params[j]:
                gradient += (new - params[j]) * matrix[j]
                params[j] = new


def solve_quadratic(matrix: Array, gradient: Array, lasso: Array, start: Array) -> Array:
    """Return the exact minimum of a quadratic plus a lasso, given the quadratic's `gradient` at `start`.

    With the support and its signs fixed the lasso is linear, so one linear solve finds the minimum. A
    coefficient that would change sign on the way leaves the support; a column whose gradient exceeds
    its penalty joins it.
    """
    params, gradient = start.copy(), gradient.copy()
    curvature = matrix.diagonal()
    limit = lasso + 1e-12 * (lasso + np.abs(gradient))  # lest rounding let in a copy of an active column
    solved = False
    for _ in range(100 + 10 * len(params)):
        joining = np.flatnonzero((params == 0) & (np.abs(gradient) > limit))
        if solved and not len(joining):
            break
        if solved or not params.any():
            sweep(matrix, gradient, limit, params, joining[lasso[joining] > 0])
        support = np.flatnonzero(((params != 0) | (lasso == 0)) & (curvature > 0))
        rows, current = matrix[support], params[support]
        inner, slope = rows[:, support], gradient[support] + lasso[support] * np.sign(current)
        # Dependent columns get a long step along their level direction, which ends where one reaches zero.
        inner.flat[:: len(support) + 1] *= 1 + 1e-13
        step = -np.linalg.solve(inner, slope)
        crossing = (lasso[support] > 0) & (current * (current + step) <= 0)
        solved = not crossing.any()
        if not solved:
            lengths = np.where(crossing, -current / step, np.inf)
            to_first = np.where(lengths == lengths.min(), -current, lengths.min() * step)
            to_all = np.where(crossing, -current, step)
            step = min(to_first, to_all, key=lambda move: move @ (slope + inner @ move / 2))
        params[support] += step
        gradient += step @ rows
    return params


@dataclass(frozen=True)
class ProximalNewton:
    """Minimise the penalty plus a quadratic model of the loss, and backtrack until the objective falls.

    Attributes
    ----------
    penalty : Penalty
    tol : float
        Stop when a full step would move the fit by this fraction of the residuals' length.
    """

    penalty: Penalty
    tol: float = 1e-7

    def minimize(self, matrix: Array, gradient: Array, lasso: Array, params: Array) -> Array:
        """Return the point to step toward, given the quadratic model."""
        return solve_quadratic(matrix, gradient, lasso, params)

    def _quadratic_model(self, problem: Problem, params: Array) -> tuple[Array, ...]:
        """Return the loss, the columns worth moving, and the gradient and curvature along them."""
        kept = (params != 0) | (self.penalty.lasso == 0)
        if len(params) <= _NARROW or kept.mean() > 0.5:
            value, gradient, matrix = problem.derivatives(params[None], "step_weights")
            return value, np.arange(len(params)), gradient[0], matrix[0]
        gradient = problem.derivatives(params[None], None)[1][0]
        columns = np.flatnonzero(working_set(kept, gradient, self.penalty.lasso))
        narrow = Problem(Linear(len(columns)), problem.loss, problem.rows.transform(partial(select_columns, columns)))
        value, gradient, matrix = narrow.derivatives(params[None, columns], "step_weights")
        return value, columns, gradient[0], matrix[0]

    def begin(self, problem: Problem, params: Array) -> State:
        value, columns, gradient, matrix = self._quadratic_model(problem, params[0])
        value = value + self.penalty.value(params)
        lasso, ridge = self.penalty.take(columns)
        current, target = params[0, columns], params.copy()
        matrix.flat[:: len(columns) + 1] += ridge
        stuck = ~np.isfinite(value + matrix.trace())
        if not stuck[0]:
            target[0, columns] = self.minimize(matrix, gradient + ridge * current, lasso, current)
        step = target[0, columns] - current
        distance, length = np.sqrt(abs(step @ matrix @ step)), np.sqrt(2 * np.abs(value))
        noise = 10 * EPS * np.abs(current) @ np.sqrt(matrix.diagonal())
        converged = (distance <= self.tol * length + noise) & ~stuck
        return {
            "params": target if converged[0] else params,  # the last step is free, and changes no digit of the value
            "value": value,
            "target": target,
            "close": distance <= 1e-5 * length + 1e4 * noise,
            "converged": converged,
            "stuck": stuck,
        }

    def advance(self, problem: Problem, state: State) -> State:
        target = state["target"]
        for _ in range(_MOST_HALVINGS):
            trial = self.begin(problem, target)
            # Close to the optimum, rounding hides any fall in the objective.
            if not trial["stuck"][0] and (trial["value"] < state["value"] or state["close"]):
                return trial
            target = (target + state["params"]) / 2
        return {**state, "stuck": np.array([True])}


@dataclass(frozen=True)
class CoordinateDescent(ProximalNewton):
    """Cyclic coordinate descent: each iteration is one sweep of soft-thresholding on the quadratic model."""

    tol: float = 1e-12

    def minimize(self, matrix: Array, gradient: Array, lasso: Array, params: Array) -> Array:
        params = params.copy()
        sweep(matrix, gradient, lasso, params, np.arange(len(params)))
        return params


@dataclass(frozen=True)
class ProximalGradient:
    """FISTA: a gradient step, then the penalty's proximal map, with momentum that restarts when it opposes them.

    Each column's step is in proportion to its own curvature, and their common length is found by backtracking.
    """

    penalty: Penalty
    tol: float = 1e-12

    def begin(self, problem: Problem, params: Array) -> State:
        mean, loss = problem.mean, problem.loss

        def curvature(block: Block) -> tuple[Array]:
            weights = loss.derivatives(block, mean.value(params, block)).information
            weights = row_weights(block) * (1 if weights is None else weights)
            return (np.atleast_2d(weights) @ (block.x * block.x).T,)

        (metric,) = problem.rows.reduce(curvature)
        return {
            "params": params,
            "value": problem.value(params) + self.penalty.value(params),
            "ahead": params,
            "metric": np.where(metric > 0, metric, 1),
            "momentum": np.ones(1),
            "converged": np.array([False]),
            "stuck": np.array([False]),
        }

    def advance(self, problem: Problem, state: State) -> State:
        ahead, metric = state["ahead"], state["metric"] * 0.9  # try a longer step than last time
        gradient = problem.derivatives(ahead, None)[1]
        noise = 10 * EPS * np.sqrt((metric * ahead**2).sum())
        for _ in range(_MOST_HALVINGS):
            params = soft_threshold(metric * ahead - gradient, self.penalty.lasso) / (metric + self.penalty.ridge)
            step = params - ahead
            value, slope = problem.derivatives(params, None)
            distance = np.sqrt((metric * step**2).sum())
            # Gradients show the curvature along the step long after values have lost it to rounding.
            if ((slope - gradient) * step).sum() <= distance * (distance + noise):
                break
            metric = 2 * metric
        else:
            return {**state, "stuck": np.array([True])}
        value, change = value + self.penalty.value(params), params - state["params"]
        last = state["momentum"] if (metric * step * change).sum() > 0 else np.ones(1)
        momentum = (1 + np.sqrt(1 + 4 * last**2)) / 2
        return {
            **state,
            "params": params,
            "value": value,
            "ahead": params + (last - 1) / momentum * change,
            "metric": metric,
            "momentum": momentum,
            "converged": distance <= self.tol * np.sqrt(2 * np.abs(value)) + noise,
        }
