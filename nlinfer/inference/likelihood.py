"""The likelihood behind each loss, and measures of fit."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.losses import Binomial, Huber, Quantile, Squared
from nlinfer.core.means import Linear, Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.inference.estimate import Estimate
from nlinfer.solvers.fenced import excess_loss
from nlinfer.solvers.solve import solve


def _peak(count: Array) -> Array:
    """Return the Poisson log-likelihood of a count at its own mean."""
    return special.xlogy(count, count) - count - special.gammaln(count + 1)


def log_likelihood(problem: Problem, value: float) -> float:
    """Return the log-likelihood at a summed loss of `value`, maximised over any scale; NaN for Huber's loss."""
    loss, nobs = problem.loss, problem.rows.count

    def constant(block: Block) -> tuple[Array | float]:
        if isinstance(loss, Binomial):
            trials = block.extras.get("trials")
            if trials is None:
                return (
                    weigh(
                        special.xlogy(block.y, block.y) + special.xlogy(1 - block.y, 1 - block.y), block.weights
                    ).sum(),
                )
            hits = block.y * trials
            return (weigh((_peak(hits) + _peak(trials - hits) - _peak(trials)) / trials, block.weights).sum(),)
        if loss.known_scale:
            return (weigh(_peak(block.y), block.weights).sum(),)
        return (0.0 if block.weights is None else np.log(block.weights).sum(),)

    if isinstance(loss, Huber):
        return np.nan
    (total,) = problem.rows.reduce(constant)
    if loss.known_scale:
        return float(total - value)
    with np.errstate(divide="ignore"):
        if isinstance(loss, Quantile):
            return float(total + nobs * (np.log(loss.q * (1 - loss.q) * nobs) - np.log(value) - 1))
        return float((total - nobs * (np.log(4 * np.pi * value / nobs) + 1)) / 2)


def ratio_statistic(problem: Problem, rise: float, full: float) -> float:
    """Return twice the log-likelihood ratio for a `rise` of the summed loss above `full`."""
    loss = problem.loss
    if loss.known_scale:
        return 2 * rise
    if isinstance(loss, Huber):
        return 2 * rise / (loss.cutoff / loss.tuning) ** 2
    with np.errstate(all="ignore"):
        return float((2 if isinstance(loss, Quantile) else 1) * problem.rows.count * np.log1p(np.divide(rise, full)))


def _only_constant(block: Block) -> Block:
    return block._replace(x=np.ones((1, block.y.shape[-1])))


def _ones(block: Block) -> Block:
    return block._replace(y=np.ones(block.y.shape), weights=None, offset=None)


def has_constant(estimate: Estimate) -> bool:
    """Whether some combination of the Jacobian's columns is constant."""
    problem = estimate.problem
    if isinstance(problem.mean, Linear) and problem.mean.intercept:
        return True
    rows = problem.rows.transform(partial(_tangent, problem.mean, estimate.params)).transform(_ones)
    return bool(solve(Problem(Linear(problem.mean.size), Squared(), rows)).value[0] < 1e-14 * rows.count)


def _tangent(mean: Mean, params: Array, block: Block) -> Block:
    return block._replace(x=np.nan_to_num(mean.expand(params, block)[1].reshape(mean.size, -1)))


def null_value(problem: Problem, constant: bool) -> float:
    """Return the summed loss of the best constant predictor, or without `constant` of zero. Offsets stay."""
    null = replace(problem, mean=Linear(1), rows=problem.rows.transform(_only_constant), bounds=None)
    if not constant:
        zero = np.zeros((1, 1))
        return float(null.value(zero)[0] + excess_loss(null, zero)[0])
    start = None
    if not problem.mean.linear:  # the working response of a zero count is outside an identity link's domain
        start = problem.rows.reduce(lambda block: (block.y.sum(),))[0].reshape(1, 1) / problem.rows.count
    solution = solve(null, start)
    return float(solution.value[0] + excess_loss(null, solution.params)[0])
