"""The likelihood behind each loss, and measures of fit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.linalg import matvec, weigh
from nlinfer.core.losses import Binomial, Huber, Quantile
from nlinfer.core.means import Linear
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.inference.estimate import Estimate
from nlinfer.solvers.solve import solve


def _peak(count: Array) -> Array:
    """Return the Poisson log-likelihood of a count at its own mean."""
    return special.xlogy(count, count) - count - special.gammaln(count + 1)


def log_likelihood(problem: Problem, value: float) -> float:
    """Return the log-likelihood at a summed loss of `value`, maximised over any scale; NaN for Huber's loss."""
    loss, nobs = problem.loss, problem.rows.count

    def constant(block: Block) -> tuple[Array | float]:
        if isinstance(loss, Binomial):
            if block.trials is None:
                return (
                    weigh(
                        special.xlogy(block.y, block.y) + special.xlogy(1 - block.y, 1 - block.y), block.weights
                    ).sum(),
                )
            hits = block.y * block.trials
            return (
                weigh(
                    (_peak(hits) + _peak(block.trials - hits) - _peak(block.trials)) / block.trials, block.weights
                ).sum(),
            )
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


def ratio_statistic(problem: Problem, restricted: float, full: float) -> float:
    """Return twice the log-likelihood ratio of two summed losses."""
    loss = problem.loss
    if loss.known_scale:
        return 2 * (restricted - full)
    if isinstance(loss, Huber):
        return 2 * (restricted - full) / (loss.cutoff / loss.tuning) ** 2
    with np.errstate(all="ignore"):
        return float(
            (2 if isinstance(loss, Quantile) else 1) * problem.rows.count * np.log(np.divide(restricted, full))
        )


def _only_constant(block: Block) -> Block:
    return block._replace(x=np.ones((1, block.y.shape[-1])))


def has_constant(estimate: Estimate) -> bool:
    """Whether some combination of the Jacobian's columns is constant."""
    mean, params = estimate.problem.mean, estimate.params
    jacobian = mean.expand(params, estimate.problem.rows.sample(2000).whole())[1].reshape(mean.size, -1)
    columns = np.nan_to_num(jacobian / np.maximum(np.abs(jacobian).max(-1, keepdims=True), 1e-300)).T
    ones = np.ones(len(columns))
    return bool(np.abs(matvec(columns, np.linalg.lstsq(columns, ones, rcond=None)[0]) - 1).max() < 1e-7)


def null_value(problem: Problem, constant: bool) -> float:
    """Return the summed loss of the best constant predictor, or without `constant` of zero. Offsets stay."""
    null = replace(problem, mean=Linear(1), rows=problem.rows.transform(_only_constant), bounds=None)
    if not constant:
        return float(null.value(np.zeros((1, 1)))[0])
    start = None
    if not problem.mean.linear:  # the working response of a zero count is outside an identity link's domain
        start = problem.rows.sample(2000).whole().y.mean().reshape(1, 1)
    return float(solve(null, start).value[0])
