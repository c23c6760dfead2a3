"""The default way to solve any problem: a start, a warm-up on a sample, and the fastest exact step.

A smooth loss takes Newton, scoring or Levenberg-Marquardt steps, and a quantile loss solves linear programs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import matvec, times, vecmat
from nlinfer.core.loss import Loss
from nlinfer.core.problem import STEP_INFLATION, Problem
from nlinfer.core.rows import Block
from nlinfer.families.gaussian import Gaussian
from nlinfer.families.quantile import Quantile
from nlinfer.solvers.barrier import finish_inside
from nlinfer.solvers.loop import Solution, iterate, merge, resume
from nlinfer.solvers.quantile.preprocessing import solve_linear
from nlinfer.solvers.quantile.trust_region import SequentialProgram
from nlinfer.solvers.smooth.secant import Secant
from nlinfer.solvers.smooth.second_order import LevenbergMarquardt, LineSearch, Projection
from nlinfer.solvers.warm_start import warm_start

#: A fit has converged when a full step would move it by this fraction of the residuals' length.
TOLERANCE = 1e-11
#: The default limits of iterations. A convex fit needs a few dozen at most; a curve's valley can be long.
_LINEAR_ITERATIONS, _CURVE_ITERATIONS = 200, 1000
#: Secant steps take over once a full step is this short. By then the curvature has settled to about a percent.
_LINEAR_HANDOVER, _CURVE_HANDOVER = 3e-3, 1e-2
#: A tolerance looser than this is met before secant steps could gain anything.
_ROUGH_TOLERANCE = 1e-5
#: Rank-one updates learn the curvature in a step for each parameter. They get this many more.
_SPARE_SECANT_STEPS = 6
#: A warm start that has not converged in this many iterations is at fault, and not the limit.
_AMPLE_ITERATIONS = 100


def _working_response(loss: Loss, block: Block) -> Block:
    eta = loss.start(block)
    return block._replace(y=eta, weights=times(loss.derivatives(block, eta).information, block.weights))


def linear_start(problem: Problem) -> Array:
    """Start a linear mean from least squares on the link's scale, ``(batch, p)``."""
    zeros = problem.clip(np.zeros((len(problem.rows.sizes), problem.mean.size)))
    if problem.quadratic:
        return zeros
    working = replace(problem, loss=Gaussian(), rows=problem.rows.transform(partial(_working_response, problem.loss)))
    _, gradient, matrix = working.derivatives(zeros)
    whitener = working.factor(zeros, matrix, free=problem.free, limit=STEP_INFLATION)[0]
    return zeros - vecmat(matvec(whitener, gradient), whitener)


#: Minimises a problem, given its start if it has one, a limit of iterations, and a tolerance.
Descent = Callable[[Problem, Array | None, int, float], Solution]


def default_algorithm(problem: Problem) -> tuple[str, Descent]:
    """Return the name and the code of the algorithm that suits `problem`."""
    if isinstance(problem.loss, Quantile):
        return "interior-point", partial(_solve_quantile, problem.loss.q)
    scoring = problem.loss.fisher_scoring and not problem.loss.quadratic
    name = "lm" if not problem.mean.linear else "irls" if scoring else "newton"
    return name, partial(_from_warm_start, _descend)


def solve(
    problem: Problem, start: Array | None = None, maxiter: int | None = None, tol: float | None = None
) -> Solution:
    """Minimise `problem` locally from `start`, ``(batch, p)``, which only a nonlinear mean needs."""
    name, descend = default_algorithm(problem)
    if not problem.free.any():
        params = problem.clip(np.zeros((_batch(problem, start), problem.mean.size)))
        value = problem.value(params)
        return Solution(params, value, np.isfinite(value), np.zeros(len(params), int), method=name)
    if start is not None and (units := problem.extreme_units(problem.clip(start))) is not None:
        if problem.bounds is not None or len(units) == 1:  # members share their bounds
            units = np.sort(units, 0)[len(units) // 2]
        return _in_units(solve(problem.rescaled(units), start / units, maxiter, tol), units)
    if maxiter is None:
        maxiter = _LINEAR_ITERATIONS if problem.mean.linear else _CURVE_ITERATIONS
    problem = replace(problem, rows=problem.rows.collapsed())
    return replace(descend(problem, start, maxiter, TOLERANCE if tol is None else tol), method=name)


def _in_units(solution: Solution, units: Array) -> Solution:
    """Return the solution of a problem from that of its `rescaled` form."""
    history = [(value, params * units) for value, params in solution.history]
    return replace(solution, params=solution.params * units, history=history, information=None, model={})


def _batch(problem: Problem, start: Array | None) -> int:
    return len(problem.rows.sizes if start is None else start)


def _solve_quantile(q: float, problem: Problem, start: Array | None, maxiter: int, tol: float) -> Solution:
    if problem.mean.linear and problem.unbounded:
        return solve_linear(problem, q, _batch(problem, start), maxiter)

    def descend(problem: Problem, start: Array, maxiter: int, tol: float) -> Solution:
        return iterate(problem, SequentialProgram(q, tol), start, maxiter)

    return _from_warm_start(descend, problem, start, maxiter, tol)


def _from_warm_start(
    descend: Callable[[Problem, Array, int, float], Solution],
    problem: Problem,
    start: Array | None,
    maxiter: int,
    tol: float,
) -> Solution:
    warm = warm_start(problem, start, maxiter, solve) if _batch(problem, start) == 1 else None
    if warm is not None:
        solution = descend(problem, warm, maxiter, tol)
        if solution.converged[0] or (np.isfinite(solution.value[0]) and maxiter < _AMPLE_ITERATIONS):
            return solution
    solution = descend(problem, linear_start(problem) if start is None else start, maxiter, tol)
    return solution if maxiter < _AMPLE_ITERATIONS else finish_inside(problem, solution, solve)


def _descend(problem: Problem, start: Array, maxiter: int, tol: float) -> Solution:
    """Take second-order steps, and finish with secant steps wherever those serve."""
    if problem.quadratic and problem.unbounded:
        return iterate(problem, Projection(tol=tol), start, maxiter)
    linear = problem.mean.linear
    kind, near = (LineSearch, _LINEAR_HANDOVER) if linear else (LevenbergMarquardt, _CURVE_HANDOVER)
    cheap = linear and problem.rows.count * problem.mean.size < thresholds.SECANT_ENTRIES
    if cheap or not problem.unbounded or tol > _ROUGH_TOLERANCE:
        return iterate(problem, kind(tol=tol), start, maxiter)
    rough = iterate(problem, kind(tol=near), start, maxiter)
    patience = min(maxiter, rough.iterations.min() + problem.mean.size + _SPARE_SECANT_STEPS)
    solution = resume(problem, Secant(rough.model, tol), rough, patience)
    index = np.flatnonzero(rough.converged & ~solution.converged)
    if len(index):
        rest = solution if len(start) == 1 else solution.members(index)
        rest = resume(problem.members(index), kind(tol=tol), rest, maxiter)
        solution = merge(solution, index, rest, np.ones(len(index), bool))
    return solution
