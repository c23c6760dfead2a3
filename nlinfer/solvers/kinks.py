"""Minima at which Gauss-Newton steps never settle: a corner on a row, and the zero of a squared parameter.

Either is finished by holding the parameter there, fitting the others, and checking that no move of it gains.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.curves import Expression, Submodels
from nlinfer.core.problem import Problem
from nlinfer.core.rows import thin
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve

#: The iterations for a refit from close by.
_REFIT_ITERATIONS = 100
#: A corner is a minimum if moving it by this fraction, either way, does not lower the loss.
_CORNER_NUDGE = 1e-7
#: A function has a corner if its slopes over this fraction of a parameter, to each side, differ by the second.
_SIDESTEP, _BEND = 1e-6, 0.1
#: A squared parameter is left where it moves the curve by this fraction of the residuals. At zero itself its slope
#: vanishes, and it would look unidentified.
_NEXT_TO_ZERO = 1e-10


def _moved_curves(problem: Problem, params: Array, factor: float) -> Array:
    """Return the change of one fit's curve on a sample, ``(p, m)``, as each parameter is multiplied by `factor`."""
    block, size = thin(problem.rows, thresholds.SEARCH_ROWS[1]).members(0), params.shape[-1]
    moved = problem.clip(params * np.where(np.eye(size), factor, 1))
    return problem.mean.value(moved, block) - problem.mean.value(params, block)


def _corners(problem: Problem, params: Array) -> Array:
    """Mark the parameters that move a corner: read from an expression, and otherwise found by trial."""
    mean = problem.mean
    if isinstance(mean, Submodels):
        return mean.curve.corners.repeat([at.stop - at.start for at in mean.places])
    if isinstance(mean, Expression):
        return mean.corners
    up, down = (_moved_curves(problem, params, 1 + side * _SIDESTEP) for side in (1, -1))
    return (np.abs(up + down).max(-1) > _BEND * np.abs(up - down).max(-1)) & (problem.free)


def _continued(solution: Solution, end: Solution) -> Solution:
    return replace(end, history=solution.history + end.history[1:], information=None)


def _settle_corner(problem: Problem, solution: Solution) -> Solution:
    """Finish one fit whose corner sits on a row, where the loss has a minimum but no zero slope."""
    corners = _corners(problem, solution.params)
    for pinned in [*np.flatnonzero(corners)[:, None], np.flatnonzero(corners)] if corners.any() else []:
        end = solve(problem.pin(pinned, solution.params[0, pinned]), solution.params, _REFIT_ITERATIONS)
        moves = np.eye(len(corners))[pinned] * _CORNER_NUDGE * np.abs(end.params)
        around = [problem.value(problem.clip(end.params + move))[0] for move in (*moves, *-moves)]
        if end.converged[0] and not (around < end.value * (1 - 1e-12)).any():
            return _continued(solution, end)
        if end.value[0] < solution.value[0]:
            solution = solve(problem, end.params, _REFIT_ITERATIONS)
            if solution.converged[0]:
                break
    return solution


def _settle_zero(problem: Problem, solution: Solution) -> Solution:
    """Finish one fit whose curve is even in a parameter, and would gain only from a negative square of it."""
    params = solution.params
    mirrored, vanished = (np.abs(_moved_curves(problem, params, factor)).max(-1) for factor in (-1, 0))
    residual = np.sqrt(2 * np.abs(solution.value[0]) / problem.rows.count)
    for j in np.flatnonzero((mirrored == 0) & np.isfinite(vanished) & problem.free & (params[0] != 0)).tolist():
        size = max(params[0, j], problem.clip(-params)[0, j], key=lambda at: (abs(at), at))  # positive if allowed
        near_zero = size * np.sqrt(np.fmin(_NEXT_TO_ZERO * residual / vanished[j], 1))
        if problem.clip(params * 0)[0, j] != 0:
            continue
        end = solve(problem.pin(j, near_zero), params, _REFIT_ITERATIONS)
        rising = problem.derivatives(end.params, None)[1][0, j] * near_zero > 0
        if end.converged[0] and rising and end.value[0] <= solution.value[0] * (1 + 1e-8):
            return _continued(solution, end)
    return solution


@np.errstate(all="ignore")
def may_be_kinked(problem: Problem, params: Array) -> Array:
    """Mark the members of a batch that `settle` might finish. It can rule out only those of a smooth expression."""
    mean = problem.mean
    if not isinstance(mean, Expression) or mean.corners.any():
        return np.ones(len(params), bool)
    block = thin(problem.rows, thresholds.SEARCH_ROWS[0])
    curve, even = mean.value(params, block), np.zeros(len(params), bool)
    for j in mean.order:
        mirrored = mean.value(params * np.where(np.arange(mean.size) == j, -1, 1), block)
        even |= (mirrored == curve).all(-1)
    return even


@np.errstate(all="ignore")
def settle(problem: Problem, solution: Solution) -> Solution:
    """Finish one fit that did not converge, if it is at a minimum of either kind."""
    solution = _settle_corner(problem, solution)
    return solution if solution.converged[0] else _settle_zero(problem, solution)
