"""Refits under restrictions: by pinning parameters where that suffices, and otherwise by eliminating some."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.problem import Problem
from nlinfer.core.restrictions import Quantities, restrict
from nlinfer.errors import InputError
from nlinfer.inference.estimate import Estimate
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve

#: A refit starts close by, so one that takes more iterations than this is better tried from another start.
_ITERATIONS = 200
#: A parameter that has grown by this factor may be on its way through infinity, and is tried on the other side.
RUNAWAY = 100


def fit_restricted(
    estimate: Estimate, quantities: Quantities, target: Array | float = 0.0, near: Array | None = None
) -> Solution:
    """Refit under ``quantities = target``, from the estimate or the rows of `near`. All parameters are returned."""
    problem, whitener = estimate.problem, estimate.whitener[0]
    starts = estimate.params if near is None else near
    anchor = starts[0]
    values, jacobian = (part[0] for part in quantities.value_and_jacobian(anchor[None]))
    if not np.isfinite(values + jacobian.sum(1)).all():  # as at the edge of a function's domain
        anchor = estimate.params[0]
        values, jacobian = (part[0] for part in quantities.value_and_jacobian(anchor[None]))
    # The minimum of the loss's quadratic model on the linearised restriction.
    moved = anchor + whitener.T @ np.linalg.lstsq(jacobian @ whitener.T, target - values, rcond=None)[0]
    starts = np.vstack([moved, starts])
    involved = jacobian != 0
    if quantities.linear and (involved.sum(1) == 1).all():
        index, pinned = involved.argmax(1), np.zeros(len(anchor))
        pinned[index] = (target - quantities.value_and_jacobian(pinned[None])[0][0]) / jacobian.sum(1)
        inside = problem.clip(pinned)[index]
        if not np.allclose(inside, pinned[index], rtol=1e-12, atol=0):
            raise InputError("the restriction puts a parameter outside its bounds. Test a value within them.")
        return _best(problem.pin(index, inside), starts, thorough=near is None)
    errors = np.sqrt((whitener * whitener).sum(0))
    restricted, mean = restrict(problem, quantities, target, anchor, np.where(errors > 0, errors, 1))
    solution = _best(restricted, starts[:, ~mean.eliminated], thorough=near is None)
    return replace(solution, params=mean.lift(solution.params)[0], history=[], information=None)


def _best(problem: Problem, starts: Array, thorough: bool) -> Solution:
    """Solve from the best of `starts`, then from the others if that fails or a curve needs `thorough` care."""
    linear, starts = problem.mean.linear, problem.clip(starts)
    values = [problem.value(start[None])[0] for start in starts]
    candidates: list[Array | None] = [starts[i : i + 1] for i in np.argsort(values)]
    if linear:
        candidates[1:] = [None]  # the solver's own start
    found = []
    for start in candidates:
        found.append(solve(problem, start, _ITERATIONS))
        if found[-1].converged[0] and (linear or not thorough):
            break
    best = min(found, key=_loss)
    flipped, ran_off = through_infinity(best.params, np.abs(starts).max(0))
    if linear or not ran_off.any() or (problem.clip(flipped) != flipped).any():
        return best
    return min(best, solve(problem, flipped, _ITERATIONS), key=_loss)


def _loss(solution: Solution) -> float:
    return float(np.nan_to_num(solution.value[0], nan=np.inf))


@np.errstate(all="ignore")
def through_infinity(params: Array, sizes: Array) -> tuple[Array, Array]:
    """Return parameters with those that have far outgrown their `sizes` on the other side of infinity; and mark those.

    A curve that depends on 1 / x passes there smoothly, but no step can.
    """
    growth = np.abs(params) / (RUNAWAY * sizes)
    ran_off = (growth > 1) & (sizes > 0)
    factor = np.where(ran_off, growth, np.inf).min(-1, keepdims=True)
    return np.where(ran_off, -params / factor, params), ran_off
