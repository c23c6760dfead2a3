"""The default way to solve any problem: a start, a warm-up on a sample, and the fastest exact step."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import matvec, times, vecmat
from nlinfer.core.losses import Loss, Quantile, Squared
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.solvers.loop import Solution, Step, iterate
from nlinfer.solvers.newton import LevenbergMarquardt, LineSearch
from nlinfer.solvers.quantile import solve_linear
from nlinfer.solvers.trust import SequentialProgram

TOLERANCE = 1e-11


def _working_response(loss: Loss, block: Block) -> Block:
    eta = loss.guess(block.y, block.trials)
    return block._replace(y=eta, weights=times(loss.expand(block.y, eta).information, block.weights))


def linear_start(problem: Problem) -> Array:
    """Start a linear mean from least squares on the link's scale, ``(batch, p)``."""
    zeros = problem.clip(np.zeros((len(problem.rows.sizes), problem.mean.size)))
    if problem.quadratic:
        return zeros
    working = replace(problem, loss=Squared(), rows=problem.rows.transform(partial(_working_response, problem.loss)))
    _, gradient, matrix = working.expand(zeros)
    whitener = working.factor(zeros, matrix, free=problem.free, limit=1e10)[0]
    return zeros - vecmat(matvec(whitener, gradient), whitener)


def solve(
    problem: Problem, start: Array | None = None, maxiter: int | None = None, tol: float | None = None
) -> Solution:
    """Minimise `problem` locally from `start`, ``(batch, p)``, which only a nonlinear mean needs."""
    linear, loss, tol = problem.mean.linear, problem.loss, TOLERANCE if tol is None else tol
    maxiter = (200 if linear else 1000) if maxiter is None else maxiter
    batch = len(problem.rows.sizes if start is None else start)
    if not problem.free.any():
        params = problem.clip(np.zeros((batch, problem.mean.size)))
        value = problem.value(params)
        return Solution(params, value, np.isfinite(value), np.zeros(batch, int))
    step: Step = (LineSearch if linear else LevenbergMarquardt)(tol=tol)
    if isinstance(loss, Quantile):
        if linear and problem.unbounded:
            return solve_linear(problem, loss.q, batch, maxiter)
        step = SequentialProgram(loss.q, tol)
    size = max(8192, 100 * problem.mean.size)
    if batch == 1 and problem.rows.count > 6 * size and not problem.quadratic:
        sample = replace(problem, rows=problem.rows.sample(max(size, min(problem.rows.count // 32, 2**17))))
        warm = solve(sample, start, min(maxiter, 12 if linear else 200), 1e-4)
        # A sample that misses every event of a rare level heads for infinity, and is no guide.
        if warm.converged[0] and not _saturates(sample, warm.params):
            solution = iterate(problem, step, warm.params, maxiter)
            if np.isfinite(solution.value[0]):
                return solution
    return iterate(problem, step, linear_start(problem) if start is None else start, maxiter)


def _saturates(problem: Problem, params: Array) -> bool:
    """Whether one more Newton step would still move some row's predictor far."""
    if not (problem.mean.linear and problem.loss.known_scale):
        return False
    state = LineSearch().measure(problem, params)
    step = vecmat(state["descent"], state["whitener"])
    return bool(np.abs(vecmat(step, problem.mean.expand(params, problem.rows.whole())[1])).max() > 0.5)
