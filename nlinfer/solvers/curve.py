"""The default way to fit a curve: locally from a full start, and by a search where that is absent or fails."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.curves import Expression, Submodels
from nlinfer.core.linalg import diagonal, dot, gram, inflation, weigh, whiten
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, concatenate, row_weights, thin
from nlinfer.families.quantile import Quantile
from nlinfer.solvers.loop import Solution, merge
from nlinfer.solvers.solve import solve
from nlinfer.solvers.starts.find import find_start

#: The fraction of a second search's rows that are those which the fit misses most.
_MISSED_FRACTION = 0.025
#: The iterations after which a start of the user's is given up for the search.
_PATIENCE = 300
#: The iterations for a refit from close by.
_REFIT_ITERATIONS = 100
#: A corner is a minimum if moving it by this fraction, either way, does not lower the loss.
_CORNER_NUDGE = 1e-7
#: A fit that leaves more than this fraction of the variance may have missed the feature that it is for.
_MOST_UNEXPLAINED = 0.7
#: A parameter that would have to change by this factor to matter, or that is this collinear, is saturated.
_SATURATED = 1e6
#: Losses within this fraction of each other are the same optimum.
_SAME_LOSS = 1e-6


def _corners(problem: Problem) -> Array:
    mean = problem.mean
    if isinstance(mean, Submodels):
        return mean.curve.corners.repeat([at.stop - at.start for at in mean.places])
    return mean.corners if isinstance(mean, Expression) else np.zeros(mean.size, bool)


def _settle_corner(problem: Problem, solution: Solution, corners: Array) -> Solution:
    """Finish one fit whose corner sits on a row, where the loss has a minimum but no zero slope."""
    for pinned in [*np.flatnonzero(corners)[:, None], np.flatnonzero(corners)]:
        end = solve(problem.pin(pinned, solution.params[0, pinned]), solution.params, _REFIT_ITERATIONS)
        moves = np.eye(len(corners))[pinned] * _CORNER_NUDGE * np.abs(end.params)
        around = problem.value(problem.clip(end.params + np.concatenate([moves, -moves])))
        if end.converged[0] and not (around < end.value * (1 - 1e-12)).any():
            return replace(end, history=solution.history + end.history[1:], information=None)
        if end.value[0] < solution.value[0]:
            solution = solve(problem, end.params, _REFIT_ITERATIONS)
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


@np.errstate(all="ignore")
def _doubtful(problem: Problem, solution: Solution) -> Array:
    """Mark fits that did not converge, that are almost flat, or in which some parameter has ceased to matter."""
    block, params = thin(problem.rows, thresholds.SEARCH_ROWS[0]), solution.params
    y, weights = problem.loss.stand_in(block).block.y, row_weights(block)
    eta, jacobian = problem.mean.value_and_jacobian(params, block)
    fractions = weights / weights.sum(-1, keepdims=True)
    variance = dot((y - dot(y, fractions)[..., None]) ** 2, fractions)
    misfit = dot((y - eta) ** 2, fractions)
    matrix = gram(jacobian, fractions)
    whitener = whiten(matrix)
    faint = (diagonal(matrix) * (_SATURATED * params) ** 2 < misfit[:, None]) & (params != 0)
    lost = (((diagonal(whitener) == 0) | faint) & problem.free).any(-1)
    collinear = inflation(whitener, matrix) > _SATURATED**2
    return ~solution.converged | lost | collinear | ~(misfit < _MOST_UNEXPLAINED * variance)


def _with_missed_rows(problem: Problem, params: Array, size: int) -> Problem:
    """Return a single problem on a sample, and on the rows that `params` miss most, where a narrow peak would be."""
    mean, loss, count = problem.mean, problem.loss, max(int(_MISSED_FRACTION * size), 1)

    def worst(block: Block) -> Block:
        target = loss.stand_in(block).block
        misses = np.nan_to_num(weigh((target.y - mean.value(params, block)[0]) ** 2, target.weights))
        return block.take(np.argpartition(-misses, min(count, len(misses)) - 1)[:count])

    with np.errstate(all="ignore"):
        missed = worst(concatenate(list(problem.rows.collapsed().map(worst))))
    sample = problem.rows.collapsed().sample(size - count).whole()
    return replace(problem, rows=LocalRows(concatenate([sample, missed])))


def _promises(sample: Problem, start: Array, params: Array) -> bool:
    """Whether `start` leads to another minimum than `params` do, on a sample."""
    new, old = (solve(sample, point, _REFIT_ITERATIONS, _SAME_LOSS).value[0] for point in (start, params))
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
        better = found.value < before * np.where(
            found.converged & ~solution.converged[index], 1 + _SAME_LOSS, 1 - _SAME_LOSS
        )
        solution = merge(solution, index, found, better)
        searched[index[better]], other[index[better]] = True, rival[better]
    return solution, searched, other
