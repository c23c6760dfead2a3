"""Fits that also learn how the residuals spread: Huber's cutoff, or a variance function of the mean."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.curves import Expression
from nlinfer.core.linalg import weigh
from nlinfer.core.losses import Huber, Loss, Terms
from nlinfer.core.means import Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.solvers.curves import polish
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve

_ROUNDS = 200
#: The median absolute value of a standard normal.
_MEDIAN = 0.6744897501960817


def _size(mean: Mean, params: Array, block: Block) -> Array:
    size = np.abs(block.y - mean.value(params, block))
    return size if block.weights is None else np.where(block.weights > 0, size, np.nan)


def _inexact_size(mean: Mean, params: Array, block: Block) -> Array:
    size = _size(mean, params, block)
    return np.where(size > 1e-11 * np.abs(block.y), size, np.nan)


def learn_cutoff(
    problem: Problem, solution: Solution, maxiter: int | None, tol: float | None
) -> tuple[Problem, Solution]:
    """Alternate Huber's fit with the median absolute residual until they agree; freeze the cutoff in the problem."""
    cutoff = np.full(len(solution.params), np.nan)
    # Where most rows are fitted exactly, the loss tends to the absolute one.
    floor = 1e-7 * problem.rows.quantiles(partial(_inexact_size, problem.mean, solution.params), [0.25])[:, 0]
    for _ in range(_ROUNDS):
        median = problem.rows.quantiles(partial(_size, problem.mean, solution.params), [0.5])[:, 0]
        fresh = np.fmax(np.fmax(median, floor), 1e-300) * Huber.tuning / _MEDIAN
        if not (~(np.abs(fresh / cutoff - 1) < 1e-8) & (solution.converged | np.isnan(cutoff))).any():
            break
        cutoff = fresh
        problem = replace(problem, loss=Huber(cutoff[:, None]).members(slice(None)))
        solution = polish(problem, solution.params, maxiter, tol)
    return problem, solution


@dataclass(frozen=True)
class _Gamma(Loss):
    """The Gaussian likelihood of a squared residual, as a function of the log of its variance."""

    name = "gamma"

    def expand(self, y: Array, eta: Array) -> Terms:
        ratio = y * np.exp(-eta)
        return Terms(ratio - 1 - np.log(np.maximum(y, 1e-300)) + eta, 1 - ratio, guarded=np.maximum(ratio, 0.2))


@dataclass(frozen=True)
class Variance:
    """A variance function of the mean.

    Attributes
    ----------
    curve : Expression
        The log of the variance. Its first parameter is the log of the scale, and its column is the mean.
    start : ndarray, (q,)
    bounds : ndarray, (2, q), optional
    relative : bool
        Whether the mean is first divided by the median size of the fitted values, so that units do not matter.
    """

    curve: Expression
    start: Array
    bounds: Array | None = None
    relative: bool = False

    def at(self, settings: Array, mean: Array) -> Array:
        """Return the variance over the scale, ``(batch, m)``. `settings` are the unit and then the parameters."""
        unit, params = settings[:, :1], np.column_stack([np.zeros(len(settings)), settings[:, 2:]])
        with np.errstate(all="ignore"):
            variance = np.exp(self.curve.slopes(params, (mean / unit)[:, None], ())[0])
            # The textbook scale: a power of the mean itself, and not of its ratio to the unit.
            return variance * unit ** (2 * settings[:, -1:]) if self.relative else variance


def _batch_like(values: Array, block: Block) -> Array:
    return values if block.batched else values[0]


def _squares(mean: Mean, params: Array, unit: Array, block: Block) -> Block:
    fitted = mean.value(params, block)
    squares = weigh((block.y - fitted) ** 2, block.weights)
    present = None if block.weights is None else 1.0 * (block.weights > 0)
    return Block(_batch_like(squares, block), _batch_like((fitted / unit)[:, None], block), present)


def _reweigh(mean: Mean, params: Array, variance: Variance, settings: Array, block: Block) -> Block:
    weights = weigh(1 / variance.at(settings, mean.value(params, block)), block.weights)
    return block._replace(weights=_batch_like(weights, block))


def learn_variance(
    problem: Problem, solution: Solution, variance: Variance, maxiter: int | None, tol: float | None
) -> tuple[Problem, Solution, Array]:
    """Alternate the weighted fit with the variance function's pseudo-likelihood until the weights stand still.

    Returns the problem with those weights frozen in it, its solution, and the settings for `Variance.at`.
    """
    mean, batch = problem.mean, len(solution.params)

    def size(block: Block, params: Array = solution.params) -> Array:
        return _size(mean, params, block._replace(y=0 * block.y))

    unit = problem.rows.quantiles(size, [0.5]) if variance.relative else np.ones((batch, 1))
    settings = np.column_stack([unit, np.tile(variance.start, (batch, 1))])
    params, running = solution.params.copy(), np.arange(batch)
    pace, last = np.ones((batch, 1)), np.zeros(params.shape)
    for count in range(_ROUNDS):
        part, own = problem.members(running), params[running]
        if variance.curve.size > 1:
            rows = part.rows.transform(partial(_squares, mean, own, unit[running]))
            if not count:
                with np.errstate(all="ignore"):
                    settings[:, 1] = np.log(2 * solution.value / problem.rows.sizes)
            fitted = solve(Problem(variance.curve, _Gamma(), rows, variance.bounds), settings[running, 1:], 30, 1e-10)
            settings[running, 1:] = fitted.params
        rows = part.rows.transform(partial(_reweigh, mean, own, variance, settings[running]))
        end = polish(replace(part, rows=rows), own, maxiter, tol)
        step = end.params - own
        # Weights that swing back and forth are damped.
        turn = np.sum(step * last[running] / (own * own + 1e-300), -1) < -0.5 * np.sum(
            last[running] ** 2 / (own * own + 1e-300), -1
        )
        pace[running[turn]] /= 2
        params[running], last[running] = own + pace[running] * step, step
        running = running[(np.abs(step) > 1e-9 * np.abs(own)).any(-1) & (end.iterations > 0) & np.isfinite(end.value)]
        if not len(running):
            break
    weighted = replace(problem, rows=problem.rows.transform(partial(_reweigh, mean, params, variance, settings)))
    solution = polish(weighted, params, maxiter, tol)
    return weighted, replace(solution, converged=solution.converged & ~np.isin(np.arange(batch), running)), settings
