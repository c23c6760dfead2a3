"""The mean of the response at given rows, with confidence and prediction intervals."""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import transpose, weigh
from nlinfer.core.losses import Binomial, Loss, Quantile
from nlinfer.core.rows import Block
from nlinfer.inference.covariance import Covariance, critical_value
from nlinfer.inference.estimate import Estimate


def _contrasts(jacobian: Array) -> Array:
    return transpose(jacobian if jacobian.ndim == 3 else jacobian[None])


def predictor(estimate: Estimate, block: Block) -> Array:
    """Return the predictor of a single fit; NaN at rows that break the tie between aliased columns."""
    mean = estimate.problem.mean
    if not estimate.null.any():
        return mean.value(estimate.params, block)[0]
    eta, jacobian = mean.expand(estimate.params, block)
    known = estimate.determines(_contrasts(jacobian), by_convention=False)
    for limit in (0.0, 1.0):  # separation drives some means to a limit, which is still their estimate
        saturated = estimate.problem.loss.saturated(np.full(eta.shape[-1], limit), eta)
        known = known if saturated is None else known | saturated
    return np.where(known, eta, np.nan)[0]


def fitted_mean(estimate: Estimate, block: Block) -> Array:
    """Return the mean of the response."""
    return estimate.problem.loss.link.expand(predictor(estimate, block))[0]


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
    """Return quantiles of the beta-binomial proportion with that dispersion and that doubt about its mean."""
    from scipy import stats

    mean = np.clip(mean, 1e-12, 1 - 1e-12)
    correlation = np.clip(
        mean_variance / (mean * (1 - mean)) + max(dispersion - 1, 0) / np.maximum(trials - 1, 1), 1e-7, 0.99
    )
    total = 1 / correlation - 1
    return (
        stats.betabinom.ppf([[alpha / 2], [1 - alpha / 2]], np.round(trials), mean * total, (1 - mean) * total) / trials
    )


def normal_band(
    mean: Array, mean_variance: Array, df: Array, variance: Array, residual_df: float, alpha: float
) -> Array:
    """Return the interval for a new response, with Satterthwaite's df for the sum of the two variances."""
    total = mean_variance + variance
    pooled = np.minimum(total**2 / (mean_variance**2 / df + variance**2 / residual_df), residual_df)
    return mean + np.outer([-1, 1], critical_value(pooled, alpha) * np.sqrt(total))


def empirical_band(estimate: Estimate, mean: Array, errors: Array, df: Array, weights: Array, alpha: float) -> Array:
    """Return the interval for a new response from the residuals' own quantiles, for losses that assume no law."""
    problem, params = estimate.problem, estimate.params
    curve, power = problem.mean, 1 if isinstance(problem.loss, Quantile) else 0.5

    def residual(block: Block) -> Array:
        return weigh(block.y - curve.value(params, block), None if block.weights is None else block.weights**power)

    # A new response falls below the k-th of n residuals with probability k / (n + 1).
    nobs = problem.rows.count
    level = max(alpha / 2 * (nobs + 1) - 1, 0) / max(nobs - 1, 1)
    ends = problem.rows.quantiles(residual, [level, 0.5, 1 - level])[0][:, None] / weights**power
    reach = np.hypot(ends[::2] - ends[1], critical_value(df, alpha) * errors)
    return mean + ends[1] + np.array([[-1], [1]]) * reach
