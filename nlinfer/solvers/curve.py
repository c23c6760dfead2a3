"""The default way to fit a curve: locally from a full start, and by a search where that is absent or fails."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.curves import Curve, Expression
from nlinfer.core.linalg import INTERPOLATED, diagonal, dot, gram, inflation, matvec, weigh, whiten
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, concatenate, row_weights, thin
from nlinfer.solvers.change_points import locate
from nlinfer.solvers.kinks import may_be_kinked, settle
from nlinfer.solvers.loop import Solution, merge
from nlinfer.solvers.solve import solve
from nlinfer.solvers.starts.find import find_start
from nlinfer.solvers.starts.variable_projection import VariableProjection

#: The fraction of a second search's rows that are those which the fit misses most.
_MISSED_FRACTION = 0.025
#: The iterations after which a start of the user's is given up for the search.
_PATIENCE = 300
#: The iterations for a refit from close by.
_REFIT_ITERATIONS = 100
#: A fit that leaves more than this fraction of the variance may have missed the feature that it is for.
_MOST_UNEXPLAINED = 0.7
#: A parameter that would have to change by this factor to matter, or that is this collinear, is saturated.
_SATURATED = 1e6
#: A searched fit is polished for this many iterations in turn, and examined in between.
_STAGES = (60, 240, 700)
#: The iterations that polish a screen, and the steps of variable projection for its real curves that need more.
_SCREEN_ITERATIONS, _VALLEY_STEPS = 9, 30
#: Of logistic curves fitted to ten rows of pure noise, about 99.5% have an F against a constant below this.
_NOISE_F = 12
#: The search leaves a minimum's full step well below this fraction of the residuals' length.
_STATIONARY = 0.01
#: Losses within this fraction of each other are the same optimum.
_SAME_LOSS = 1e-6
#: A saturated parameter beyond this size has run off to infinity.
_RUN_OFF = 1e8
#: The sizes, two to a decade, at which it is tried with the other sign.
_FAR_SIDE = np.geomspace(1e-6, 1e18, 49)


def _settled(problem: Problem, solution: Solution, maxiter: int | None) -> Solution:
    """Finish the members that stopped at a kink of the loss."""
    if not problem.loss.smooth:
        return solution
    stopped = np.flatnonzero(~solution.converged & np.isfinite(solution.value) & (solution.iterations != maxiter))
    if not len(stopped):
        return solution
    for i in stopped[may_be_kinked(problem.members(stopped), solution.params[stopped])]:
        index = np.array([i])
        part, own = problem.members(index), solution if len(solution.params) == 1 else solution.members(index)
        solution = merge(solution, index, settle(part, own), np.ones(1, bool))
    return solution


def polish(problem: Problem, start: Array, maxiter: int | None = None, tol: float | None = None) -> Solution:
    """Fit locally, as `solve` does, and also to an optimum at a corner of the curve or a squared parameter's zero."""
    return _settled(problem, solve(problem, start, maxiter, tol), maxiter)


class Health(NamedTuple):
    """Marks for each fit of a batch.

    Attributes
    ----------
    saturated : ndarray of bool
        Some parameter has ceased to matter, alone or together with others.
    flat : ndarray of bool
        The curve explains little.
    noise : ndarray of bool
        It explains no more than a curve fitted to noise might.
    stationary : ndarray of bool
        A Gauss-Newton step promises next to nothing.
    """

    saturated: Array
    flat: Array
    noise: Array
    stationary: Array


@np.errstate(all="ignore")
def health(problem: Problem, params: Array) -> Health:
    """Examine fits on a sample of their rows."""
    block = thin(problem.rows, _search_sizes(problem)[0])
    y, weights = problem.loss.stand_in(block).block.y, row_weights(block)
    eta, jacobian = problem.mean.value_and_jacobian(params, block)
    fractions = weights / weights.sum(-1, keepdims=True)
    variance = dot((y - dot(y, fractions)[..., None]) ** 2, fractions)
    misfit = dot((y - eta) ** 2, fractions)
    jacobian = jacobian * np.where(params == 0, 1, params)[..., None]
    matrix, gradient = gram(jacobian, fractions), matvec(jacobian, fractions * (y - eta))
    whitener = whiten(matrix)
    faint = (diagonal(matrix) * _SATURATED**2 < misfit[:, None]) & (params != 0)
    lost = (((diagonal(whitener) == 0) | faint) & problem.free).any(-1)
    collinear = inflation(whitener, matrix) > _SATURATED**2
    if problem.bounds is not None:
        inside = (params > problem.bounds[0]) & (params < problem.bounds[1])
        whitener = whiten(matrix * (inside[:, None] & inside[..., None]))
    step = matvec(whitener, gradient)
    spare = np.count_nonzero(weights, axis=-1) - problem.mean.size
    noise = (variance - misfit) * spare < _NOISE_F * max(problem.mean.size - 1, 1) * misfit
    stationary = dot(step, step) <= _STATIONARY**2 * misfit + INTERPOLATED**2 * variance
    return Health(lost | collinear, ~(misfit < _MOST_UNEXPLAINED * variance), noise, stationary)


def why_unfinished(problem: Problem, solution: Solution) -> list[str]:
    """Return a note on a single fit that stopped because its parameters were running off."""
    if solution.converged[0] or not health(problem, solution.params).saturated[0]:
        return []
    return [
        "The loss keeps falling, ever more slowly, as parameters run off to extreme values, so the data do not show "
        "some feature of the curve, such as a plateau. Hold a parameter with fixed=, or limit it with bounds=."
    ]


def doubtful_members(problem: Problem, solution: Solution, maxiter: int | None) -> Array:
    """Find the fits that did not converge, that are almost flat, or in which some parameter has ceased to matter.

    One that stopped at the user's own limit is left as it is.
    """
    state = health(problem, solution.params)
    return np.flatnonzero((~solution.converged | state.saturated | state.flat) & (solution.iterations != maxiter))


def improves(found: Solution, solution: Solution, index: Array, tie: float) -> Array:
    """Mark the refits of the members `index` that are lower, or within the fraction `tie` and newly converged."""
    margin = np.where(found.converged & ~solution.converged[index], tie, -tie)
    return found.value < np.fmin(solution.value[index], np.inf) * (1 + margin)


def _search_sizes(problem: Problem) -> tuple[int, ...]:
    """Return the rows that each search sees in turn."""
    if isinstance(problem.mean, Curve) and not problem.mean.separable:
        return (problem.rows.count,)
    sizes = thresholds.SEARCH_ROWS
    return sizes if problem.rows.count > sizes[0] else sizes[:1]


def _descend(problem: Problem, solution: Solution, index: Array, maxiter: int, tol: float | None) -> Solution:
    """Take the members `index` of a solution up to `maxiter` iterations further."""
    if not len(index):
        return solution
    later = solve(problem.members(index), solution.params[index], maxiter, tol)
    later = replace(
        later, iterations=later.iterations + solution.iterations[index], history=solution.history[:-1] + later.history
    )
    return replace(merge(solution, index, later, np.ones(len(index), bool)), method=later.method)


def _finish_screen(problem: Problem, curve: Curve, start: Array, tol: float | None) -> Solution:
    """Polish many least-squares fits, of which those to mere noise mostly have no minimum.

    The search has minimised this very loss, so where it ended on a slope, no minimum is nearby.
    """
    batch, state = len(start), health(problem, start)
    solution = Solution(start.copy(), problem.value(start), np.zeros(batch, bool), np.zeros(batch, int))
    index = np.flatnonzero(state.stationary & ~(state.saturated & state.noise))
    solution = _descend(problem, solution, index, _SCREEN_ITERATIONS, tol)
    index = np.flatnonzero(~solution.converged & ~state.noise & np.isfinite(solution.value))
    if not len(index):
        return solution
    # Variable projection follows a curved valley in a few steps, where Levenberg-Marquardt takes hundreds.
    part = problem.members(index)
    with np.errstate(all="ignore"):
        projection = VariableProjection(curve, part.rows.whole(), problem.bounds)
        solution.params[index] = projection.run(solution.params[index], _VALLEY_STEPS)[0]
    solution.value[index], state = part.value(solution.params[index]), health(part, solution.params[index])
    return _descend(problem, solution, index[state.stationary], _STAGES[0], tol)


def _finish_in_stages(problem: Problem, start: Array, tol: float | None) -> Solution:
    """Polish fits for as long as all their parameters matter."""
    solution = solve(problem, start, _STAGES[0], tol)
    for limit in _STAGES[1:]:
        index = np.flatnonzero(~solution.converged & np.isfinite(solution.value))
        if len(index):
            running_off = health(problem.members(index), solution.params[index]).saturated
            solution = _descend(problem, solution, index[~running_off], limit, tol)
    return solution


def _finish(problem: Problem, start: Array, maxiter: int | None, tol: float | None) -> Solution:
    """Polish what a search found. A parameter that is running off to infinity is not chased."""
    if maxiter is not None:
        return polish(problem, start, maxiter, tol)
    mean, all_seen = problem.mean, problem.rows.count <= thresholds.SEARCH_ROWS[0]
    many = len(start) >= thresholds.SHARED_SEARCH_GROUPS
    if many and all_seen and problem.loss.quadratic and isinstance(mean, Curve):
        solution = _finish_screen(problem, mean, start, tol)
    else:
        solution = _finish_in_stages(problem, start, tol)
    solution = _settled(problem, solution, None)
    if problem.rows.count > thresholds.SEARCH_ROWS[-1] and solution.converged.all():
        return solution
    # A solver's last value may be a forecast, which a curve that is nearly rounding noise does not bear out.
    return replace(solution, value=problem.value(solution.params))


@np.errstate(all="ignore")
def _past_infinity(problem: Problem, solution: Solution, tol: float | None) -> Solution:
    """Follow a parameter that has run off to infinity back in from the other side, if the loss keeps falling there.

    A curve in ``1 / K`` passes smoothly through an infinite K, but no step in K does.
    """
    if not isinstance(problem.mean, Expression):
        return solution
    for j in np.flatnonzero((np.abs(solution.params) > _RUN_OFF).any(0)):
        index = np.flatnonzero(np.abs(solution.params[:, j]) > _RUN_OFF)
        index = index[health(problem.members(index), solution.params[index]).saturated]
        if not len(index):
            continue
        trials = solution.params[index, None].repeat(len(_FAR_SIDE), 1)
        trials[..., j] = -np.sign(trials[..., j]) * _FAR_SIDE
        points = problem.clip(trials.reshape(-1, problem.mean.size))
        values = np.fmin(problem.members(index.repeat(len(_FAR_SIDE))).value(points), np.inf).reshape(len(index), -1)
        falls = values.min(-1) < solution.value[index] * (1 - _SAME_LOSS)
        if falls.any():
            start, index = points.reshape(trials.shape)[falls, values.argmin(-1)[falls]], index[falls]
            found = polish(problem.members(index), start, _STAGES[1], tol)
            solution = merge(solution, index, found, found.converged & (found.value < solution.value[index]))
    return solution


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
    sizes = _search_sizes(problem)
    if np.isnan(guess).any():
        start, other = find_start(problem, guess, sizes[0])
        solution, searched, sizes = _finish(problem, start, maxiter, tol), ~searched, sizes[1:]
    else:
        solution = polish(problem, guess, _PATIENCE if maxiter is None else maxiter, tol)
    for size in sizes:
        index = doubtful_members(problem, solution, maxiter)
        if not len(index):
            break
        part = problem.members(index)
        sampled = batch == 1 and problem.rows.count > 2 * size
        searched_on = _with_missed_rows(problem, solution.params, size) if sampled else part
        start, rival = find_start(searched_on, guess[index], size)
        if sampled and solution.converged[0] and not _promises(searched_on, start, solution.params):
            continue
        found = _finish(part, start, maxiter, tol)
        better = improves(found, solution, index, _SAME_LOSS)
        solution = merge(solution, index, found, better)
        searched[index[better]], other[index[better]] = True, rival[better]
    if maxiter is None:
        far_side = _past_infinity(problem, solution, tol)
        other[far_side.value < solution.value], solution = np.nan, far_side
    return solution if maxiter == 0 else locate(problem, solution, tol), searched, other
