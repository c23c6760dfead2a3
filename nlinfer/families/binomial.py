"""Proportions: the binomial law, widened to a beta-binomial where the residuals show overdispersion."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.loss import Derivatives, StandIn
from nlinfer.core.rows import Block, row_weights
from nlinfer.families.base import Forecast, Noise, Simulator
from nlinfer.families.dispersion import FixedDispersion
from nlinfer.families.exponential import ExponentialFamily
from nlinfer.families.links import LOG_ODDS_LIMIT, Identity, Log, LogOdds, Sigmoid
from nlinfer.families.poisson import count_derivatives, forecast_dispersion, safe_log, saturated_log_likelihood
from nlinfer.families.spread import SpreadRule, TrialsTrend
from nlinfer.families.support import PROPORTIONS

#: A beta law needs a mean strictly between 0 and 1.
_EDGE = 1e-12
#: The most that the trials of one row may be correlated, which keeps that law proper.
_MOST_CORRELATION = 0.999


@dataclass(frozen=True)
class Binomial(ExponentialFamily):
    """Outcomes of 0 and 1, or successes among ``trials=``. The mean is a probability.

    Parameters
    ----------
    link : Link, optional

    Examples
    --------
    >>> data = nlinfer.datasets.load("birthwt")
    >>> nlinfer.nls("low ~ expit(a + b * lwt)", data, loss=nlinfer.families.Binomial()).fit().converged
    True
    """

    support = PROPORTIONS
    dispersion = FixedDispersion()
    floor = 1e-20  # complete separation leaves no minimum to reach
    separation = (
        "some rows are predicted perfectly (separation), so it is NaN. Use logit(..., firth=True) for a finite one, "
        "merge or drop those rows, use lr_test, or use fit_regularized."
    )

    @property
    def fisher_scoring(self) -> bool:
        return not isinstance(self.link, Sigmoid)

    @property
    def convex(self) -> bool:
        return isinstance(self.link, LogOdds | Sigmoid | Log | Identity)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (count_derivatives(y, mean)[0] + count_derivatives(1 - y, 1 - mean)[0])

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        if isinstance(self.link, LogOdds):
            return _logit_derivatives(self.link, block.y, eta)
        if isinstance(self.link, Sigmoid):
            return _sigmoid_derivatives(self.link, block.y, eta)
        # Successes and failures are two Poisson counts with a fixed total.
        mean, slope = self.link.mean_and_slope(eta)
        hits, misses = count_derivatives(block.y, mean), count_derivatives(1 - block.y, 1 - mean)
        return Derivatives(hits[0] + misses[0], (hits[1] - misses[1]) * slope, (hits[2] + misses[2]) * slope * slope)

    def curvature(self, block: Block, eta: Array) -> Array:
        mean, slope = self.link.mean_and_slope(eta)
        if isinstance(self.link, LogOdds):
            return slope
        if isinstance(self.link, Sigmoid):
            return np.asarray(_sigmoid_derivatives(self.link, block.y, eta).step_weights)
        hits, misses = count_derivatives(block.y, mean), count_derivatives(1 - block.y, 1 - mean)
        in_mean = (1 - hits[1]) * hits[2] + (1 - misses[1]) * misses[2]
        return in_mean * slope**2 + (hits[1] - misses[1]) * self.link.second_derivative(eta)

    def start(self, block: Block) -> Array:
        trials = block.extras.get("trials", 1)
        return self.link.predictor((trials * block.y + 0.5) / (trials + 1))

    def stand_in(self, block: Block) -> StandIn:
        return StandIn(block) if self.link == Identity() else super().stand_in(block)

    def log_likelihood(self, noise: Noise) -> float:
        def saturated(block: Block, mean: Array) -> Array:
            y, trials = block.y, block.extras.get("trials")
            if trials is None:
                return weigh(special.xlogy(y, y) + special.xlogy(1 - y, 1 - y), block.weights)
            hits, misses, total = map(saturated_log_likelihood, (y * trials, trials - y * trials, trials))
            return weigh((hits + misses - total) / trials, block.weights)

        return noise.total(saturated) - noise.value

    def zero_chance(self, block: Block, mean: Array) -> Array:
        return (1 - mean) ** block.extras.get("trials", 1)

    def simulator(self, block: Block, mean: Array, noise: Noise) -> Simulator:
        trials, excess = np.maximum(np.round(row_weights(block)), 1).astype(int), noise.scale - 1

        def draw(rng: np.random.Generator, count: int) -> Array:
            shape, chance = (count, len(mean)), np.clip(mean, _EDGE, 1 - _EDGE)
            if excess > 0:  # a beta chance multiplies the variance by 1 + correlation * (trials - 1)
                total = 1 / np.minimum(excess / np.maximum(trials - 1, 1), _MOST_CORRELATION) - 1
                chance = rng.beta(chance * total, (1 - chance) * total, shape)
            return rng.binomial(trials, chance, shape) / trials

        return draw

    @property
    def spread_rule(self) -> SpreadRule:
        return TrialsTrend()

    def prediction_limits(self, forecast: Forecast, noise: Noise, alpha: float) -> Array:
        """Return quantiles of the beta law with a new proportion's two moments, moved to whole successes."""
        mean = np.clip(forecast.mean, _EDGE, 1 - _EDGE)
        trials = np.maximum(np.round(forecast.totals(noise)), 1) * forecast.replicates
        dispersion = forecast_dispersion(forecast, noise, alpha)
        correlation = dispersion / trials + forecast.widened_variance(alpha) / self.variance(mean)
        total = 1 / np.minimum(correlation, _MOST_CORRELATION) - 1
        ends = special.betaincinv(mean * total, (1 - mean) * total, [[alpha / 2], [1 - alpha / 2]])
        return np.round(ends * trials) / trials

    def observed_and_expected(self, y: Array, mean: Array) -> list[tuple[Array, Array]]:
        return [(y, mean), (1 - y, 1 - mean)]

    def pearson_moments(self, block: Block, mean: Array) -> tuple[Array, Array]:
        weights, variance = row_weights(block), self.variance(mean)
        skewness = np.where(variance > 0, (1 - 2 * mean) / np.sqrt(weights * variance), 0)
        # A weighted 0 or 1 is still one trial, which cannot be overdispersed.
        several_trials = "trials" in block.extras or (block.y % 1 != 0).any()
        return skewness, (1 - 1 / np.maximum(weights, 1)) * several_trials


def _logit_derivatives(link: LogOdds, y: Array, eta: Array) -> Derivatives:
    """Work from both probabilities, which keeps the digits of whichever is tiny."""
    success, failure = link.probabilities(eta)
    rest = 1 - y
    value = y * safe_log(y / success) + rest * safe_log(rest / failure)
    if not np.abs(eta).max(initial=0) < LOG_ODDS_LIMIT:
        # The probabilities stop at the limit, but the loss of a wrong prediction goes on rising.
        value += y * np.maximum(-eta - LOG_ODDS_LIMIT, 0) + rest * np.maximum(eta - LOG_ODDS_LIMIT, 0)
    return Derivatives(value, rest * success - y * failure, success * failure)


def _sigmoid_derivatives(link: Sigmoid, y: Array, eta: Array) -> Derivatives:
    """Work from both tails. The step weights are the observed curvature, which is positive."""
    (hit, miss), rest = link.tails(eta), 1 - y
    value = y * (hit[0] + safe_log(y)) + rest * (miss[0] + safe_log(rest))
    return Derivatives(value, y * hit[1] + rest * miss[1], -hit[1] * miss[1], y * hit[2] + rest * miss[2])
