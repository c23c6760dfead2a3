"""The mean of the response at given rows, with its delta-method error. The family gives a new response's limits."""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.core.linalg import matvec, transpose, weigh
from nlinfer.core.rows import Block, Rows
from nlinfer.families.base import Family
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.separation import limits


def _contrasts(jacobian: Array) -> Array:
    return transpose(jacobian if jacobian.ndim == 3 else jacobian[None])


def _limit(estimate: Estimate, jacobian: Array) -> Array:
    """Return the infinite predictor of rows that separation drives to a limit, which is their estimate; else NaN."""
    side = limits(estimate.separating, jacobian)
    return np.where(np.isin(side, estimate.family.receding), np.copysign(np.inf, side), np.nan)


def predictor(estimate: Estimate, block: Block) -> Array:
    """Return the predictor of a single fit; NaN at rows that break the tie between aliased columns."""
    mean = estimate.problem.mean
    if not estimate.null.any():
        return mean.value(estimate.params, block)[0]
    eta, jacobian = mean.value_and_jacobian(estimate.params, block)
    known = estimate.determines(_contrasts(jacobian), by_convention=False)
    return np.where(known, eta, _limit(estimate, jacobian))[0]


def fitted_mean(estimate: Estimate, block: Block) -> Array:
    """Return the mean of the response."""
    return estimate.family.link.mean_and_slope(predictor(estimate, block))[0]


def weighted_total(estimate: Estimate, rows: Rows, log: bool) -> Array:
    """Return the weighted sum over `rows` of the mean, or of its `log`, followed by that sum's gradient."""
    curve, link, params = estimate.problem.mean, estimate.family.link, estimate.params

    def part(block: Block) -> tuple[Array, int]:
        eta, jacobian = curve.value_and_jacobian(params, block)
        at_limit = np.isinf(_limit(estimate, jacobian))
        mean, slope = link.mean_and_slope(eta)
        value, slope = (np.log(mean), slope / mean) if log else (mean, slope)
        # A mean at its limit no longer moves with the parameters.
        slope = slope if log and not np.all(mean[at_limit] > 0.5) else np.where(at_limit, 0, slope)
        total = np.r_[weigh(value, block.weights).sum(), matvec(jacobian, weigh(slope, block.weights))[0]]
        return total, int(np.count_nonzero(~at_limit))

    total, moving = rows.reduce(part)
    return total if moving else np.r_[total[0], total[1:] * np.nan]


def predictor_errors(covariance: FitCovariance, block: Block) -> Array:
    """Return the predictor, its standard error and its degrees of freedom, ``(3, m)``."""
    estimate = covariance.estimate
    contrasts = _contrasts(estimate.problem.mean.value_and_jacobian(estimate.params, block)[1])
    errors = covariance.errors(contrasts)[0]
    return np.array([predictor(estimate, block), errors, np.where(errors == 0, np.inf, covariance.df(contrasts)[0])])


def mean_band(family: Family, eta: Array, errors: Array, df: Array, alpha: float) -> tuple[Array, ...]:
    """Return the mean, its standard error and its interval, which is formed before the link to stay in range."""
    mean, slope = family.link.mean_and_slope(eta)
    margin = critical_value(df, alpha) * errors
    first, second = family.link.mean(eta - margin), family.link.mean(eta + margin)
    ends = np.clip([np.minimum(first, second), np.maximum(first, second)], family.support.low, family.support.high)
    return mean, np.abs(slope) * errors, *ends
