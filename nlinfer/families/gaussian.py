"""Least squares: the Gaussian law, and its convex form under the signed square root."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.core.loss import Derivatives, StandIn
from nlinfer.core.rows import Block, row_weights
from nlinfer.families.base import Forecast, Noise, Simulator
from nlinfer.families.exponential import Distribution, ExponentialFamily
from nlinfer.families.links import Identity, SignedSqrt

#: The square root's curvature vanishes at ``y = -sgn(eta) bound``, where a Newton step would be infinite.
#: Steps take it to be at least this fraction of its value at y = 0.
_LEAST_CURVATURE = 0.01


@dataclass(frozen=True)
class Gaussian(ExponentialFamily):
    """Least squares. Weights are inverse variances.

    Parameters
    ----------
    link : Link, optional

    Examples
    --------
    >>> family = nlinfer.families.Gaussian(link=nlinfer.families.Log())
    >>> data = nlinfer.datasets.load("trees")
    >>> nlinfer.nls("Volume ~ a + b * log(Girth)", data, loss=family).fit().params.round(2).tolist()
    [-2.45, 2.24]
    """

    name = "l2"
    objective_label = "Sum of squares"
    has_rsquared = True

    @property
    def quadratic(self) -> bool:
        return type(self.link) is Identity

    def variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def deviance(self, y: Array, mean: Array) -> Array:
        return (y - mean) ** 2

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        if not self.quadratic:
            return super().derivatives(block, eta)
        error = eta - block.y
        return Derivatives(0.5 * error * error, error)

    def curvature(self, block: Block, eta: Array) -> Array | None:
        return None if self.quadratic else super().curvature(block, eta)

    def start(self, block: Block) -> Array:
        if self.quadratic:
            return block.y
        # A response may lie outside the link's range, as a negative one does under a logarithm.
        eta = super().start(block)
        return np.where(np.isfinite(eta), eta, np.nan_to_num(self.link.predictor(np.abs(block.y).mean())))

    def stand_in(self, block: Block) -> StandIn:
        return StandIn(block) if self.quadratic else super().stand_in(block)

    def distribution(self, mean: Array, dispersion: Array) -> Distribution:
        from scipy import stats

        return stats.norm(mean, np.sqrt(dispersion))

    # The closed forms below spare a fit the import of scipy.stats, which takes longer than most fits do.

    def log_likelihood(self, noise: Noise) -> float:
        log_weights = noise.total(lambda block, mean: np.log(row_weights(block)))
        with np.errstate(divide="ignore"):
            return float((log_weights - noise.nobs * (np.log(4 * np.pi * noise.value / noise.nobs) + 1)) / 2)

    def simulator(self, block: Block, mean: Array, noise: Noise) -> Simulator:
        sd = np.sqrt(noise.scale) / self.precision(block.weights)
        return lambda rng, count: mean + sd * rng.standard_normal((count, len(mean)))

    def prediction_limits(self, forecast: Forecast, noise: Noise, alpha: float) -> Array:
        """Return a t interval, with Satterthwaite's df for the sum of the mean's variance and the response's."""
        of_mean = forecast.errors**2
        of_response = noise.scale * forecast.spread / (forecast.weights * forecast.replicates)
        total, response_df = of_mean + of_response, np.minimum(noise.df, forecast.spread_df)
        df = np.minimum(total**2 / (of_mean**2 / forecast.df + of_response**2 / response_df), response_df)
        return forecast.mean + np.outer([-1, 1], critical_value(df, alpha) * np.sqrt(total))


@dataclass(frozen=True)
class SqrtGaussian(Gaussian):
    """Least squares through the signed square root: convex in the predictor while ``|y| <= link.bound``."""

    link: SignedSqrt = field(kw_only=True)

    fisher_scoring = False
    observed_bread = True  # the link is chosen, not known

    def _curvature_factors(self, block: Block, eta: Array, slope: Array) -> tuple[Array, Array]:
        """Return the curvature at y = 0, and the factor on it at the observed response."""
        link = self.link
        return slope * slope * slope * (2 / (link.bound * link.alpha)), 1 + np.sign(eta) * block.y / link.bound

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        mean, slope = self.link.mean_and_slope(eta)
        error = mean - block.y
        at_zero, factor = self._curvature_factors(block, eta, slope)
        step_weights = at_zero * np.maximum(factor, _LEAST_CURVATURE)
        return Derivatives(0.5 * error * error, error * slope, slope * slope, step_weights)

    def curvature(self, block: Block, eta: Array) -> Array:
        at_zero, factor = self._curvature_factors(block, eta, self.link.mean_and_slope(eta)[1])
        return at_zero * factor

    def start(self, block: Block) -> Array:
        return self.link.predictor(block.y)
