"""The default way to fit differential equations: locally from a full start, and otherwise by their own search."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.algebra import names
from nlinfer.core.curves import Submodels
from nlinfer.core.ode.mean import Dynamics
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, row_weights, thin
from nlinfer.solvers.curve import doubtful_members, improves, polish
from nlinfer.solvers.loop import Solution, merge
from nlinfer.solvers.ode.search import approach, search
from nlinfer.solvers.solve import solve
from nlinfer.solvers.starts.find import enter_domain, lift

#: The iterations after which a start is given up. Each costs an integration, and a sound fit takes a dozen.
_PATIENCE = 100
#: A fit has converged when a step would move it by this fraction of the residuals: near the integrator's error.
_CONVERGED = 1e-6
#: The finalists are compared to this tolerance. Losses within the second fraction are the same optimum.
_TOLERANCE, _SAME_LOSS = 1e-4, 1e-5
#: Parameters that differ by the first fraction, but give curves that differ by under the second, are two labellings.
_DISTINCT, _SAME_CURVE = 1e-2, 1e-4


def _finalists(problem: Problem, block: Block, guess: Array) -> Array:
    """Return rough fits to one member's rows. Sub-models begin from one curve for all, in its preferred labelling."""
    mean, target = problem.mean, problem.loss.stand_in(block).block
    if isinstance(mean, Dynamics):
        return search(mean, target, problem.bounds, guess)
    assert isinstance(mean, Submodels)
    parts = zip(mean.designs, mean.places, strict=True)
    known = np.array([guess[at][0] if own is None else guess[at] @ block.x[own].mean(-1) for own, at in parts])
    pooled = _best(replace(problem, mean=mean.curve, bounds=mean.limits), block, known)[0]
    return lift(mean, block.x, pooled[:, None])[None]


def _upstream_first(curve: Dynamics) -> list[int]:
    """Return the system's parameters as its rates use them, beginning with the states that are not empty at first."""
    pairs = sorted(zip(curve.system.initial, curve.system.rates, strict=True), key=lambda pair: pair[0] == 0)
    written = dict.fromkeys(name for _, rate in pairs for name in names(rate))
    return [curve.parameters.index(name) for name in written if name in curve.parameters]


def _preference(problem: Problem, params: Array, guess: Array) -> tuple[float, ...]:
    """Rank labellings: nearest the guess, then fewest negative, then with the rates upstream the fastest."""
    mean = problem.mean
    distance = np.nansum(np.abs(params - guess) / (np.abs(params) + np.abs(guess)))
    inner = _upstream_first(mean) if isinstance(mean, Dynamics) else []
    return round(distance, 2), int(np.sum(params < 0)), *(-float(f"{params[j]:.2g}") for j in inner)


def _best(problem: Problem, block: Block, guess: Array) -> tuple[Array, Array]:
    """Return one member's start, and another labelling of it or NaN."""
    block = block.take(np.flatnonzero(row_weights(block)))
    rows = LocalRows(block)
    starts = problem.clip(_finalists(problem, thin(rows, thresholds.SEARCH_ROWS[0]), guess))
    own = replace(problem, rows=rows)
    ends = solve(own, enter_domain(own, starts), _PATIENCE, _TOLERANCE)
    value, fitted = np.fmin(ends.value, np.inf), problem.mean.value(ends.params, block)
    best = value.argmin()
    same = np.abs(fitted - fitted[best]).max(-1) <= _SAME_CURVE * np.ptp(fitted[best])
    same[best] = True
    first, *others = sorted(ends.params[same], key=lambda params: _preference(problem, params, guess))
    others = [params for params in others if (np.abs(params - first) > _DISTINCT * np.abs(first)).any()]
    return first, others[0] if others else first * np.nan


@np.errstate(all="ignore")
def find_system_start(problem: Problem, guess: Array, size: int) -> tuple[Array, Array]:
    """Return as `find_start` does, comparing the finalists on at most `size` rows."""
    block = thin(problem.rows, size)
    members = [_best(problem.members(np.array([i])), block.members(i), own) for i, own in enumerate(guess)]
    starts, others = map(np.array, zip(*members, strict=True))
    return starts, others


def fit_system(problem: Problem, guess: Array, maxiter: int | None, tol: float | None) -> tuple[Solution, Array, Array]:
    """Fit each member of a batch, and return as `fit_curve` does."""
    size, limit = thresholds.SEARCH_ROWS[1], 3 * _PATIENCE if maxiter is None else maxiter
    tol = _CONVERGED if tol is None else tol
    if np.isnan(guess).any():
        start, other = find_system_start(problem, guess, size)
        return polish(problem, start, limit, tol), np.ones(len(guess), bool), other
    start = approach(problem, guess) if maxiter is None else guess
    solution = polish(problem, start, _PATIENCE if maxiter is None else maxiter, tol)
    searched, other = np.zeros(len(guess), bool), np.full(guess.shape, np.nan)
    index = doubtful_members(problem, solution, maxiter)
    if len(index):
        part = problem.members(index)
        start, rival = find_system_start(part, guess[index], size)
        found = polish(part, start, limit, tol)
        better = improves(found, solution, index, _SAME_LOSS)
        solution = merge(solution, index, found, better)
        searched[index[better]], other[index[better]] = True, rival[better]
    return solution, searched, other
