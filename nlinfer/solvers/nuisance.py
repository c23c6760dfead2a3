"""The one driver for nuisance parameters: fit, update them, and fit again until the two agree."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import dot
from nlinfer.core.nuisance import Learned, Nuisance
from nlinfer.core.problem import Problem
from nlinfer.solvers.curve import polish
from nlinfer.solvers.joint import solve_jointly
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve

#: Alternation converges linearly, and usually within twenty rounds.
_MOST_ROUNDS = 200
#: It has converged when a round moves no parameter by more than this fraction.
_TOLERANCE = 1e-9
#: A member whose fit fails to converge in more rounds than this is given up.
_MOST_FAILURES = 2
#: A step that undoes more than this fraction of the last one shows an oscillation, which halving damps.
_REVERSAL = 0.5
#: A scale that has shrunk by this factor, in a fit that is still going after so many iterations, is heading for zero.
_COLLAPSE, _ENDLESS = 1e-2, 100


def _reverses(step: Array, last: Array, params: Array) -> Array:
    weights = 1 / (params * params + 1e-300)  # so that units do not matter
    return dot(step * weights, last) < -_REVERSAL * dot(last * weights, last)


def _solve_concentrated(
    problem: Problem,
    nuisance: Nuisance,
    joint: Problem,
    start: Array,
    first: Array,
    maxiter: int | None,
    tol: float | None,
) -> tuple[Solution, Array]:
    """Return the solution of a `joint` problem that was concentrated at the state `first`, and its own state."""
    if maxiter is None and (found := solve_jointly(joint, start, tol)) is not None:
        return found
    sampled = nuisance.pilot(problem).rows.count < problem.rows.count  # a sample's fit may have run off
    solution = solve(joint, None, maxiter, tol) if sampled else polish(joint, start, maxiter, tol)
    state = nuisance.update(problem, solution.params, first)
    endless = ~solution.converged & (solution.iterations >= _ENDLESS)
    return solution, np.where(endless[:, None] & (state < _COLLAPSE * first), np.nan, state)


def _restated(
    problem: Problem, nuisance: Nuisance, solution: Solution, state: Array
) -> tuple[Problem, Solution, Learned]:
    """Restate the `solution` of a concentrated problem at its own `state`."""
    params = solution.params
    fixed = nuisance.impose(problem, params, state)
    value, _, information = fixed.derivatives(params)
    history = [(earlier + value[0] - solution.value[0], point) for earlier, point in solution.history]
    converged = solution.converged & np.isfinite(value)
    solution = replace(solution, value=value, converged=converged, history=history, information=information, model={})
    return nuisance.concentrate(fixed) or fixed, solution, Learned(nuisance, state)


@np.errstate(all="ignore")
def alternate(
    problem: Problem, nuisance: Nuisance, start: Array, maxiter: int | None, tol: float | None
) -> tuple[Problem, Solution, Learned]:
    """Go on from `start`, the fit of the nuisance's pilot problem, until fit and nuisance agree.

    Returns the problem with what was learned frozen in it, its solution, and what was learned.
    """
    params, state = start.copy(), nuisance.update(problem, start, None)
    if (joint := nuisance.concentrate(nuisance.impose(problem, params, state))) is not None:
        return _restated(problem, nuisance, *_solve_concentrated(problem, nuisance, joint, params, state, maxiter, tol))
    params, state = nuisance.approach(problem, params, state)
    batch = len(params)
    running, failures = np.arange(batch), np.zeros(batch, int)
    pace, last = np.ones((batch, 1)), np.zeros(params.shape)
    for _ in range(_MOST_ROUNDS):
        own = params[running]
        end = polish(nuisance.impose(problem.members(running), own, state[running]), own, maxiter, tol)
        step = end.params - own
        pace[running[_reverses(step, last[running], own)]] /= 2
        params[running], last[running] = own + pace[running] * step, step
        failures[running] += ~end.converged
        moved = (np.abs(step) > _TOLERANCE * np.abs(own)).any(-1) & (end.iterations > 0)
        running = running[moved & np.isfinite(end.value) & (failures[running] <= _MOST_FAILURES)]
        if not len(running):
            break
        state[running] = nuisance.update(problem.members(running), params[running], state[running])
    final = nuisance.impose(problem, params, state)
    solution = polish(final, params, maxiter, tol)
    agreed = ~np.isin(np.arange(batch), running) & (failures <= _MOST_FAILURES)
    return final, replace(solution, converged=solution.converged & agreed), Learned(nuisance, state)
