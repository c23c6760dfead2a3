"""The check loss of Koenker and Bassett (1978), with the asymmetric Laplace law as its likelihood."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.loss import Derivatives, StandIn
from nlinfer.core.rows import Block, row_weights
from nlinfer.errors import check_fraction
from nlinfer.families.base import Family, Noise, RowDraws, Simulator
from nlinfer.families.robust import RobustFamily


@dataclass(frozen=True)
class Quantile(RobustFamily):
    """The check loss, whose minimiser is a conditional quantile.

    Parameters
    ----------
    q : float
        The quantile, strictly between 0 and 1.

    References
    ----------
    Koenker, R. and Bassett, G. (1978). Regression quantiles. Econometrica 46, 33-50.

    Examples
    --------
    >>> data = nlinfer.datasets.load("engel")
    >>> res = nlinfer.nls("foodexp ~ a * income**b", data, loss=nlinfer.losses.Quantile(0.9)).fit()
    >>> round(float((res.resid < 0).mean()), 1)
    0.9
    """

    q: float

    multiple = 1.0
    smooth = False
    objective_label = "Check loss"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fraction("q", self.q)

    @property
    def name(self) -> str:
        return f"quantile {self.q:g}"

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        error = eta - block.y
        slope = (error > 0) - self.q
        return Derivatives(error * slope, slope)

    def stand_in(self, block: Block) -> StandIn:
        return StandIn(block, self.q)

    def nests(self, other: Family) -> bool:
        return self == other

    def expression(self) -> str:
        return f"(abs(y - mu) + {2 * self.q - 1:g} * (y - mu)) / 2"

    def precision(self, weights: Array | None) -> Array | float:
        return 1.0 if weights is None else weights

    def scale(self, noise: Noise) -> float:
        return noise.value / noise.nobs

    def residual_centre(self, residuals: Array) -> float:
        return float(np.nanquantile(residuals, self.q))

    def log_likelihood(self, noise: Noise) -> float:
        log_weights = noise.total(lambda block, mean: np.log(row_weights(block)))
        with np.errstate(divide="ignore"):
            return float(log_weights + noise.nobs * (np.log(self.q * (1 - self.q)) - np.log(self.scale(noise)) - 1))

    def likelihood_ratio(self, rise: float, noise: Noise) -> float:
        with np.errstate(all="ignore"):
            return float(2 * noise.nobs * np.log1p(np.divide(rise, noise.value)))

    def wild_errors(self, residuals: Array, multipliers: RowDraws, uniforms: RowDraws) -> Simulator:
        """Draw from the two points that keep the q-th quantile of the errors at zero (Feng, He and Hu 2011)."""
        if self.q == 0.5:
            return super().wild_errors(residuals, multipliers, uniforms)
        return lambda rng, count: 2 * np.where(uniforms(rng, count) < self.q, -self.q, 1 - self.q) * np.abs(residuals)


@dataclass(frozen=True)
class Absolute(Quantile):
    """The check loss of the median, reported as the sum of absolute residuals."""

    q: float = 0.5

    name = "lad"
    multiple = 2.0
    objective_label = "Sum of |resid|"
