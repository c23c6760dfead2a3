"""The default way to solve any problem: a start, a warm-up on a sample, and the fastest exact step."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import dot, matvec, times, vecmat
from nlinfer.core.losses import Loss, Quantile, Squared
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.solvers.loop import Solution, State, iterate, merge, resume
from nlinfer.solvers.newton import LevenbergMarquardt, LineSearch, Projection
from nlinfer.solvers.quantile import solve_linear
from nlinfer.solvers.secant import Secant
from nlinfer.solvers.trust import SequentialProgram
from nlinfer.solvers.warm import guides_curve

TOLERANCE = 1e-11
#: A warm start that has not converged in this many iterations is at fault, and not the limit.
_AMPLE_ITERATIONS = 100


def _working_response(loss: Loss, block: Block) -> Block:
    eta = loss.guess(block.y, block.extras.get("trials"))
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
    if isinstance(loss, Quantile) and linear and problem.unbounded:
        return solve_linear(problem, loss.q, batch, maxiter)
    if batch == 1 and (warm := _warm_start(problem, start, maxiter)) is not None:
        solution = _descend(problem, warm, maxiter, tol)
        if solution.converged[0] or (np.isfinite(solution.value[0]) and maxiter < _AMPLE_ITERATIONS):
            return solution
    return _descend(problem, linear_start(problem) if start is None else start, maxiter, tol)


def _descend(problem: Problem, start: Array, maxiter: int, tol: float) -> Solution:
    """Take second-order steps, and finish with secant steps wherever those serve."""
    if isinstance(problem.loss, Quantile):
        return iterate(problem, SequentialProgram(problem.loss.q, tol), start, maxiter)
    if problem.quadratic and problem.unbounded:
        return iterate(problem, Projection(tol=tol), start, maxiter)
    linear = problem.mean.linear
    kind, near = (LineSearch, 3e-3) if linear else (LevenbergMarquardt, 1e-2)
    cheap = linear and problem.rows.count * problem.mean.size < thresholds.SECANT_ENTRIES
    if cheap or not problem.unbounded or tol > 1e-5:
        return iterate(problem, kind(tol=tol), start, maxiter)
    rough = iterate(problem, kind(tol=near), start, maxiter)
    patience = min(maxiter, rough.iterations.min() + problem.mean.size + 6)
    solution = resume(problem, Secant(rough.model, tol), rough, patience)
    index = np.flatnonzero(rough.converged & ~solution.converged)
    if len(index):
        rest = solution if len(start) == 1 else solution.members(index)
        rest = resume(problem.members(index), kind(tol=tol), rest, maxiter)
        solution = merge(solution, index, rest, np.ones(len(index), bool))
    return solution


def _warm_start(problem: Problem, start: Array | None, maxiter: int) -> Array | None:
    """Return a start from the fit of a sample, if the rows are many and the sample is a fair guide."""
    count, size, linear = (
        problem.rows.count,
        max(thresholds.WARM_START_ROWS, 100 * problem.mean.size),
        problem.mean.linear,
    )
    if count <= (24 if problem.quadratic else 4) * size:
        return None
    if not problem.quadratic:
        size = max(size, min(count // 32 * max(problem.mean.size // 16, 1), count // 8, 2**17))
    sample = replace(problem, rows=problem.rows.sample(size))
    warm = solve(sample, start, min(maxiter, 12 if linear else 200), 1e-4)
    # A sample that misses every event of a rare level heads for infinity, and is no guide.
    if not warm.converged[0] or saturates(sample, warm.model):
        return None
    if not linear:
        return warm.params if start is not None and guides_curve(sample, start, warm.params) else None
    if problem.quadratic or isinstance(problem.loss, Quantile):
        return warm.params
    whitener, share = warm.model["whitener"], sample.rows.count / count
    # The sample's curvature serves for one step. One longer than sampling explains shows that it missed something.
    descent = matvec(whitener, problem.expand(warm.params, None)[1]) * share
    fair = dot(descent, descent) * sample.rows.count < 20 * problem.mean.size * warm.value
    return warm.params - vecmat(descent, whitener) if fair[0] else None


def saturates(problem: Problem, model: State) -> bool:
    """Whether one more Newton step from the state `model` would still move some row's predictor far."""
    if not (problem.mean.linear and problem.loss.known_scale):
        return False
    step = vecmat(model["descent"], model["whitener"])
    return bool(np.abs(vecmat(step, problem.mean.expand(model["params"], problem.rows.whole())[1])).max() > 0.5)
