"""Counts: the Poisson law, widened to a negative binomial where the residuals show overdispersion."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.loss import Derivatives
from nlinfer.core.rows import Block, row_weights
from nlinfer.families.base import Forecast, Noise, Simulator
from nlinfer.families.dispersion import FixedDispersion
from nlinfer.families.exponential import ExponentialFamily
from nlinfer.families.links import Identity, Log
from nlinfer.families.spread import CountTrend, SpreadRule
from nlinfer.families.support import COUNTS

_TINY = 1e-300
#: A negative binomial whose variance exceeds its mean by this fraction is Poisson to every printed digit.
_LEAST_EXCESS = 1e-7
#: SciPy's search for a count's quantile fails on a vast spread. Beyond this variance, the gamma law with the same
#: moments serves, as the steps between counts no longer matter.
_VAST_VARIANCE = 1e10


def safe_log(y: Array) -> Array:
    """Keep ``y * log(y)`` at its limit of zero, several times faster than `xlogy`."""
    return np.log(np.maximum(y, _TINY))


def count_derivatives(y: Array, mean: Array) -> tuple[Array, Array, Array]:
    """Return half the Poisson deviance, its slope in the mean, and the information.

    A mean of exactly zero fits a count of zero, as at a zero dose.
    """
    valid = np.where((mean > 0) | ((mean == 0) & (y == 0)), np.maximum(mean, _TINY), np.nan)
    ratio = y / valid
    return y * safe_log(ratio) + (valid - y), 1 - ratio, (mean > 0) / valid


def saturated_log_likelihood(count: Array) -> Array:
    """Return the Poisson log-likelihood of a count at its own mean."""
    return special.xlogy(count, count) - count - special.gammaln(count + 1)


def count_limits(mean: Array, variance: Array, alpha: float) -> Array:
    """Return quantiles of the negative binomial with these moments, or of the Poisson if it is wider."""
    from scipy import stats

    mean = np.maximum(mean, _TINY)
    chance = np.minimum(mean / np.maximum(variance, mean), 1 - _LEAST_EXCESS)
    levels, vast = [[alpha / 2], [1 - alpha / 2]], mean / chance > _VAST_VARIANCE
    limits = stats.nbinom.ppf(levels, np.where(vast, 1, mean * chance / (1 - chance)), np.where(vast, 1, chance))
    if vast.any():
        limits = np.where(vast, np.round(special.gammaincinv(mean * chance, levels) / chance), limits)
    return limits


def count_dispersion(noise: Noise) -> float:
    """Return the dispersion that new counts are given: the law's, or if that is not trusted at least the law's."""
    return 1.0 if noise.trusts_law else float(np.fmax(noise.pearson_dispersion, 1))


def forecast_dispersion(forecast: Forecast, noise: Noise, alpha: float) -> Array:
    """Return the dispersion of each new count. What exceeds the law's is estimated, and is widened for that doubt."""
    excess = np.maximum(count_dispersion(noise) * forecast.spread - 1, 0)
    return 1 + excess * forecast.widened_spread(alpha) / forecast.spread


@dataclass(frozen=True)
class Poisson(ExponentialFamily):
    """Counts, or any response that is not negative. Weights multiply each row's likelihood.

    Parameters
    ----------
    link : Link, optional

    Examples
    --------
    >>> data = nlinfer.datasets.load("ships")
    >>> nlinfer.nls("incidents ~ a * service**b", data, loss=nlinfer.families.Poisson()).fit().converged
    True
    """

    support = COUNTS
    dispersion = FixedDispersion()
    convex_links = (Log(), Identity())

    def variance(self, mean: Array) -> Array:
        return mean

    def deviance(self, y: Array, mean: Array) -> Array:
        return 2 * count_derivatives(y, mean)[0]

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        y = block.y
        if type(self.link) is Log:  # in terms of the predictor, no digits are lost where the mean underflows
            mean = np.exp(eta)
            error = mean - y
            return Derivatives(y * (safe_log(y) - eta) + error, error, mean)
        mean, slope = self.link.mean_and_slope(eta)
        value, gradient, information = count_derivatives(y, mean)
        return Derivatives(value, gradient * slope, information * slope * slope)

    def curvature(self, block: Block, eta: Array) -> Array:
        mean, slope = self.link.mean_and_slope(eta)
        _, gradient, information = count_derivatives(block.y, mean)
        return (1 - gradient) * information * slope**2 + gradient * self.link.second_derivative(eta)

    def start(self, block: Block) -> Array:
        # Half an event, as is usual for a table with zeros, or less in units where one event is large.
        return self.link.predictor(block.y + np.clip(block.y.mean(-1, keepdims=True), 1e-100, 1) / 2)

    def log_likelihood(self, noise: Noise) -> float:
        return noise.total(lambda block, mean: weigh(saturated_log_likelihood(block.y), block.weights)) - noise.value

    def zero_chance(self, block: Block, mean: Array) -> Array:
        return np.exp(-mean)

    def simulator(self, block: Block, mean: Array, noise: Noise) -> Simulator:
        weights, excess = row_weights(block), noise.scale - 1

        def draw(rng: np.random.Generator, count: int) -> Array:
            shape, rate = (count, len(mean)), mean * weights
            if excess > 0:  # a gamma rate makes the count negative binomial, with variance scale * rate
                rate = rng.gamma(rate / excess, excess, shape)
            return rng.poisson(rate, shape) / weights

        return draw

    @property
    def spread_rule(self) -> SpreadRule:
        return CountTrend()

    def prediction_limits(self, forecast: Forecast, noise: Noise, alpha: float) -> Array:
        totals = forecast.totals(noise)
        count = forecast.replicates * totals
        of_response = count * forecast_dispersion(forecast, noise, alpha) * forecast.mean / (forecast.weights / totals)
        variance = of_response + count**2 * forecast.widened_variance(alpha)
        return count_limits(count * forecast.mean, variance, alpha) / count

    def pearson_moments(self, block: Block, mean: Array) -> tuple[Array, Array]:
        return np.where(mean > 0, 1 / np.sqrt(row_weights(block) * mean), 0), np.ones(len(mean))
