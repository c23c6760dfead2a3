"""The mean of the response at given rows, with confidence and prediction intervals."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.linalg import matvec, transpose, weigh
from nlinfer.core.losses import Binomial, Loss
from nlinfer.core.rows import Block, Rows
from nlinfer.inference.covariance import Covariance, critical_value
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.residuals import weighted_residuals
from nlinfer.inference.separation import limits


def _contrasts(jacobian: Array) -> Array:
    return transpose(jacobian if jacobian.ndim == 3 else jacobian[None])


def _limit(estimate: Estimate, jacobian: Array) -> Array:
    """Return the infinite predictor of rows that separation drives to a limit, which is their estimate; else NaN."""
    side = limits(estimate.separating, jacobian)
    attainable = estimate.problem.loss.boundary(np.array([0.0, 1.0]))
    return np.where(
        (side != 0) & np.isin(side, () if attainable is None else attainable), np.copysign(np.inf, side), np.nan
    )


def predictor(estimate: Estimate, block: Block) -> Array:
    """Return the predictor of a single fit; NaN at rows that break the tie between aliased columns."""
    mean = estimate.problem.mean
    if not estimate.null.any():
        return mean.value(estimate.params, block)[0]
    eta, jacobian = mean.expand(estimate.params, block)
    known = estimate.determines(_contrasts(jacobian), by_convention=False)
    return np.where(known, eta, _limit(estimate, jacobian))[0]


def fitted_mean(estimate: Estimate, block: Block) -> Array:
    """Return the mean of the response."""
    return estimate.problem.loss.link.expand(predictor(estimate, block))[0]


def weighted_total(estimate: Estimate, rows: Rows, log: bool) -> Array:
    """Return the weighted sum over `rows` of the mean, or of its `log`, followed by that sum's gradient."""
    curve, link, params = estimate.problem.mean, estimate.problem.loss.link, estimate.params

    def part(block: Block) -> tuple[Array, int]:
        eta, jacobian = curve.expand(params, block)
        at_limit = np.isinf(_limit(estimate, jacobian))
        mean, slope = link.expand(eta)
        value, slope = (np.log(mean), slope / mean) if log else (mean, slope)
        # A mean at its limit no longer moves with the parameters.
        slope = slope if log and not np.all(mean[at_limit] > 0.5) else np.where(at_limit, 0, slope)
        total = np.r_[weigh(value, block.weights).sum(), matvec(jacobian, weigh(slope, block.weights))[0]]
        return total, int(np.count_nonzero(~at_limit))

    total, moving = rows.reduce(part)
    return total if moving else np.r_[total[0], total[1:] * np.nan]


def predictor_errors(covariance: Covariance, block: Block) -> Array:
    """Return the predictor, its standard error and its degrees of freedom, ``(3, m)``."""
    estimate = covariance.estimate
    contrasts = _contrasts(estimate.problem.mean.expand(estimate.params, block)[1])
    errors = covariance.errors(contrasts)[0]
    return np.array([predictor(estimate, block), errors, np.where(errors == 0, np.inf, covariance.df(contrasts)[0])])


def mean_band(loss: Loss, eta: Array, errors: Array, df: Array, alpha: float) -> tuple[Array, ...]:
    """Return the mean, its standard error and its interval, which is formed before the link to stay in range."""
    (mean, slope), margin = loss.link.expand(eta), critical_value(df, alpha) * errors
    lower, upper = (loss.link.expand(end)[0] for end in (eta - margin, eta + margin))
    if loss.known_scale:
        lower, upper = np.clip([lower, upper], 0, 1 if isinstance(loss, Binomial) else np.inf)
    return mean, slope * errors, lower, upper


def count_band(mean: Array, variance: Array, alpha: float) -> Array:
    """Return quantiles of the negative binomial with these moments, or of the Poisson if it is wider."""
    from scipy import stats

    mean = np.maximum(mean, 1e-300)
    share = np.minimum(mean / np.maximum(variance, mean), 1 - 1e-7)
    return stats.nbinom.ppf([[alpha / 2], [1 - alpha / 2]], mean * share / (1 - share), share)


def proportion_band(mean: Array, mean_variance: Array, trials: Array, dispersion: float, alpha: float) -> Array:
    """Return quantiles of a proportion with that dispersion and that doubt about its mean.

    They are those of the beta law with its two moments, moved to a whole number of successes.
    """
    mean = np.clip(mean, 1e-12, 1 - 1e-12)
    share = max(dispersion, 1) / trials + mean_variance / (mean * (1 - mean))
    total = 1 / np.minimum(share, 0.999) - 1
    ends = special.betaincinv(mean * total, (1 - mean) * total, [[alpha / 2], [1 - alpha / 2]])
    return np.round(ends * trials) / trials


def normal_band(
    mean: Array, mean_variance: Array, df: Array, variance: Array, residual_df: float, alpha: float
) -> Array:
    """Return the interval for a new response, with Satterthwaite's df for the sum of the two variances."""
    total = mean_variance + variance
    pooled = np.minimum(total**2 / (mean_variance**2 / df + variance**2 / residual_df), residual_df)
    return mean + np.outer([-1, 1], critical_value(pooled, alpha) * np.sqrt(total))


def empirical_band(estimate: Estimate, mean: Array, errors: Array, df: Array, spread: Array, alpha: float) -> Array:
    """Return the interval for a new response from the residuals' own quantiles, for losses that assume no law.

    `spread` is each new response's, relative to one of weight one.
    """
    problem = estimate.problem
    residual = partial(weighted_residuals, problem.mean, problem.loss, estimate.params)
    # A new response falls below the k-th of n residuals with probability k / (n + 1).
    nobs = problem.rows.count
    level = max(alpha / 2 * (nobs + 1) - 1, 0) / max(nobs - 1, 1)
    ends = problem.rows.quantiles(residual, [level, 0.5, 1 - level])[0][:, None] * spread
    reach = np.hypot(ends[::2] - ends[1], critical_value(df, alpha) * errors)
    return mean + ends[1] + np.array([[-1], [1]]) * reach
