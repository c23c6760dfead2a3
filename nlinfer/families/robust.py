"""What the quantile and Huber losses share: they assume no law, so their own residuals stand in for one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.core.rows import Block
from nlinfer.errors import InputError
from nlinfer.families.base import Family, Forecast, Noise, Simulator
from nlinfer.families.links import Identity
from nlinfer.families.spread import RobustMeanTrend, SpreadRule

#: The median absolute value of a standard normal.
NORMAL_MEDIAN = 0.6744897501960817


@dataclass(frozen=True)
class RobustFamily(Family):
    """A loss that is linear far from the fit."""

    robust = True
    refits_wild_errors = True

    def __post_init__(self) -> None:
        if self.link != Identity():
            raise InputError(f"{type(self).__name__} takes no link. Write the link into the curve.")

    def score_dispersion(self, value: float, nobs: int, empirical: float) -> float:
        return empirical

    def simulator(self, block: Block, mean: Array, noise: Noise) -> Simulator:
        pool, precision = noise.residuals(), self.precision(block.weights)
        # The rows that the fit must interpolate would make the errors look tied at zero.
        forced = np.flatnonzero(pool == 0)[: min(noise.rank, len(pool) - 1)]
        pool = np.delete(pool, forced)
        return lambda rng, count: mean + rng.choice(pool, (count, len(mean))) / precision

    @property
    def spread_rule(self) -> SpreadRule:
        return RobustMeanTrend()

    def prediction_limits(self, forecast: Forecast, noise: Noise, alpha: float) -> Array:
        """Return the residuals' own quantiles, widened by the mean's margin of error."""
        # A new response falls below the k-th of n residuals with probability k / (n + 1).
        level = max(alpha / 2 * (noise.nobs + 1) - 1, 0) / max(noise.nobs - 1, 1)
        relative_sd = np.sqrt(forecast.widened_spread(alpha) / forecast.replicates) / self.precision(forecast.weights)
        lower, median, upper = noise.residual_quantiles([level, 0.5, 1 - level])[:, None] * relative_sd
        margin = critical_value(forecast.df, alpha) * forecast.errors
        below, above = np.hypot(lower - median, margin), np.hypot(upper - median, margin)
        return forecast.mean + median + np.array([-below, above])
