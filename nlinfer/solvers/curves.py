"""The default way to fit a curve: locally from a full start, and by a search where that is absent or fails."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.curves import Expression, Submodels
from nlinfer.core.linalg import diagonal, dot, gram, inflation, weigh, whiten
from nlinfer.core.losses import Quantile
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, concatenate, thin
from nlinfer.solvers.loop import Solution, merge
from nlinfer.solvers.solve import solve
from nlinfer.solvers.starts import find_start

#: The fraction of a second search's rows that are those which the fit misses most.
_MISSED_FRACTION = 0.025
#: The iterations after which a start of the user's is given up for the search.
_PATIENCE = 300


def _corners(problem: Problem) -> Array:
    mean = problem.mean
    if isinstance(mean, Submodels):
        return mean.curve.corners.repeat([at.stop - at.start for at in mean.places])
    return mean.corners if isinstance(mean, Expression) else np.zeros(mean.size, bool)


def _settle_corner(problem: Problem, solution: Solution, corners: Array) -> Solution:
    """Finish one fit whose corner sits on a row, where the loss has a minimum but no zero slope."""
    for pinned in [*np.flatnonzero(corners)[:, None], np.flatnonzero(corners)]:
        end = solve(problem.pin(pinned, solution.params[0, pinned]), solution.params, 100)
        moves = np.eye(len(corners))[pinned] * 1e-7 * np.abs(end.params)
        around = problem.value(problem.clip(end.params + np.concatenate([moves, -moves])))
        if end.converged[0] and not (around < end.value * (1 - 1e-12)).any():
            return replace(end, history=solution.history + end.history[1:], information=None)
        if end.value[0] < solution.value[0]:
            solution = solve(problem, end.params, 100)
            if solution.converged[0]:
                break
    return solution


def polish(problem: Problem, start: Array, maxiter: int | None = None, tol: float | None = None) -> Solution:
    """Fit locally, as `solve` does, and also to an optimum at a corner of the curve."""
    solution = solve(problem, start, maxiter, tol)
    if solution.converged.all() or isinstance(problem.loss, Quantile) or not (corners := _corners(problem)).any():
        return solution
    for i in np.flatnonzero(~solution.converged & np.isfinite(solution.value) & (solution.iterations != maxiter)):
        index = np.array([i])
        own = solution.members(index)
        solution = merge(solution, index, _settle_corner(problem.members(index), own, corners), np.ones(1, bool))
    return solution


def _doubtful(problem: Problem, solution: Solution) -> Array:
    """Mark fits that did not converge, that are almost flat, or in which some parameter has ceased to matter."""
    block, params = thin(problem.rows, thresholds.SEARCH_ROWS[0]), solution.params
    with np.errstate(all="ignore"):
        eta, jacobian = problem.mean.expand(params, block)
        weights = np.ones(eta.shape[-1]) if block.weights is None else block.weights
        shares = weights / weights.sum(-1, keepdims=True)
        spread, misfit = (dot(weigh(d, shares), d) for d in (block.y - dot(block.y, shares)[..., None], block.y - eta))
        matrix = gram(jacobian, shares)
        whitener = whiten(matrix)
        # A parameter that would have to change a millionfold to matter is saturated, unless it is simply zero.
        faint = (diagonal(matrix) * params**2 < 1e-12 * misfit[:, None]) & (params != 0)
        lost = (((diagonal(whitener) == 0) | faint) & problem.free).any(-1) | (inflation(whitener, matrix) > 1e12)
    return ~solution.converged | lost | ~(misfit < 0.7 * spread)


def _with_missed_rows(problem: Problem, params: Array, size: int) -> Problem:
    """Return a single problem on a sample, and on the rows that `params` miss most, where a narrow peak would be."""
    mean, count = problem.mean, max(int(_MISSED_FRACTION * size), 1)

    def worst(block: Block) -> Block:
        misses = np.nan_to_num(weigh((block.y - mean.value(params, block)[0]) ** 2, block.weights))
        return block.take(np.argpartition(-misses, min(count, len(misses)) - 1)[:count])

    with np.errstate(all="ignore"):
        missed = worst(concatenate(list(problem.rows.map(worst))))
    sample = problem.rows.sample(size - count).whole()
    return replace(problem, rows=LocalRows(concatenate([sample, missed])))


def _promises(sample: Problem, start: Array, params: Array) -> bool:
    """Whether `start` leads to another minimum than `params` do, on a sample."""
    new, old = (solve(sample, point, 100, 1e-6).value[0] for point in (start, params))
    return not abs(new / old - 1) < 1e-9


def fit_curve(problem: Problem, guess: Array, maxiter: int | None, tol: float | None) -> tuple[Solution, Array, Array]:
    """Fit each member of a batch from `guess`, ``(batch, p)``, which is NaN where the user gave no value.

    Returns
    -------
    solution : Solution
    searched : ndarray of bool, (batch,)
        Whether it came from the search.
    other : ndarray, (batch, p)
        Parameters that give the same curve, or NaN.
    """
    batch = len(guess)
    searched, other = np.zeros(batch, bool), np.full(guess.shape, np.nan)
    sizes: tuple[int, ...] = thresholds.SEARCH_ROWS
    sizes = sizes if problem.rows.count > sizes[0] else sizes[:1]
    if np.isnan(guess).any():
        start, other = find_start(problem, guess, sizes[0])
        solution, searched, sizes = polish(problem, start, maxiter, tol), ~searched, sizes[1:]
    else:
        solution = polish(problem, guess, _PATIENCE if maxiter is None else maxiter, tol)
    for size in sizes:
        # A fit that stopped at the user's own limit is left as it is.
        index = np.flatnonzero(_doubtful(problem, solution) & (solution.iterations != maxiter))
        if not len(index):
            break
        part = problem.members(index)
        sampled = batch == 1 and problem.rows.count > 2 * size
        searched_on = _with_missed_rows(problem, solution.params, size) if sampled else part
        start, rival = find_start(searched_on, guess[index], size)
        if sampled and solution.converged[0] and not _promises(searched_on, start, solution.params):
            continue
        found, before = polish(part, start, maxiter, tol), np.fmin(solution.value[index], np.inf)
        better = found.value < before * np.where(found.converged & ~solution.converged[index], 1 + 1e-6, 1 - 1e-6)
        solution = merge(solution, index, found, better)
        searched[index[better]], other[index[better]] = True, rival[better]
    return solution, searched, other
