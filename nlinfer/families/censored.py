"""The Gaussian likelihood of values of which some are known only to lie below or above a limit (Tobin 1958).

The loss is sigma squared times the negative log-likelihood, so that a measured value's is that of least squares.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.core.linalg import weigh
from nlinfer.core.loss import Derivatives, StandIn
from nlinfer.core.nuisance import Nuisance
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, row_weights
from nlinfer.errors import InputError, MissingMethodError
from nlinfer.families.base import Forecast, Noise, RowDraws, Simulator
from nlinfer.families.concentrated import MaximumLikelihood, TwoPartFamily
from nlinfer.families.dispersion import EstimatedDispersion
from nlinfer.families.gaussian import Gaussian
from nlinfer.families.links import Identity, normal_hazard

#: A sigma below this fraction of the measured values' size is their rounding.
_ROUNDING = 1e-13


class _CountedDispersion(EstimatedDispersion):
    """Sigma is among the nuisance parameters, and so is counted already."""

    count = 0


def sides(block: Block) -> Array:
    """Return -1 for a value below its response, 1 for one above, and 0 for one that was measured."""
    return block.extras["censored"]


def _precisions(block: Block) -> Array | float:
    """Return the inverse variances. What else is in a row's weight says how many times it occurs."""
    return block.extras.get("precision", 1.0)


def _occurrences(block: Block) -> Array:
    return row_weights(block) / _precisions(block)


def _measured_squares(block: Block) -> tuple[Array, Array]:
    """Return the weighted sum of squares of the measured values, and their number."""
    measured = _occurrences(block) * (sides(block) == 0)
    return (measured * _precisions(block) * block.y**2).sum(-1), measured.sum(-1)


def _bend(z: Array, hazard: Array) -> Array:
    """Return the second derivative of ``-log Phi(z)``."""
    return np.clip(hazard * (z + hazard), 0, 1)


class _SigmaLikelihood:
    """A block's `Conditional` likelihood of sigma."""

    def __init__(self, block: Block, mean: Array) -> None:
        side, counts = sides(block), _occurrences(block)
        error, measured = (mean - block.y) * np.sqrt(_precisions(block)), counts * (side == 0)
        self.squares = (measured * error * error).sum(-1)
        self.size, self.count = _measured_squares(block)
        index = np.flatnonzero(np.atleast_2d(side).any(0))
        self.margins, self.counts = (side * error)[..., index], (counts - measured)[..., index]

    def slopes(self, value: Array) -> tuple[Array, Array]:
        z, squares = self.margins / value, self.squares / value[:, 0] ** 2
        hazard = normal_hazard(z)
        slope = self.count - squares + (self.counts * z * hazard).sum(-1)
        curvature = 2 * squares + (self.counts * z * (z * _bend(z, hazard) - hazard)).sum(-1)
        return slope, curvature

    def evidence(self, value: Array) -> tuple[Array, ...]:
        return self.size, self.count

    def remainder(self, value: Array) -> Array:
        return self.count * np.log(value[:, 0])


@dataclass(frozen=True)
class Censored(TwoPartFamily):
    """The family of a model with ``censored=``. Weights are inverse variances."""

    sigma: float | Array | None = None

    name = "censored l2"
    parameter = "sigma"
    orthogonal = False
    refits_wild_errors = True
    dispersion = _CountedDispersion()
    receding = (-1, 1)
    separation = "every value that bears on it is censored, so it is NaN. Merge or drop those rows, or use lr_test."

    @property
    def unit(self) -> Array | float:
        return self.own**2

    def _standardized(self, block: Block, mean: Array) -> tuple[Array, Array, Array]:
        """Return each row's side, its standard deviation, and by how many of those the mean is beyond its limit."""
        side, sd = sides(block), self.own / np.sqrt(_precisions(block))
        return side, sd, (mean - block.y) / sd * np.where(side == 0, 1, side)

    def _in_mean(self, block: Block, mean: Array) -> tuple[Array, Array, Array]:
        """Return the loss, and its first two derivatives in the mean."""
        side, sd, z = self._standardized(block, mean)
        censored = np.broadcast_to(side != 0, z.shape)
        value, slope, bend = z * z / 2, z.copy(), np.ones(z.shape)
        beyond = z[censored]
        hazard = normal_hazard(beyond)
        value[censored], slope[censored], bend[censored] = -special.log_ndtr(beyond), -hazard, _bend(beyond, hazard)
        return sd * sd * value, sd * slope * np.where(side == 0, 1, side), bend

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        mean, slope = self.link.mean_and_slope(eta)
        value, gradient, bend = self._in_mean(block, mean)
        return Derivatives(value, gradient * slope, bend * slope * slope)

    def curvature(self, block: Block, eta: Array) -> Array:
        mean, slope = self.link.mean_and_slope(eta)
        _, gradient, bend = self._in_mean(block, mean)
        return bend * slope * slope + (0 if self.link == Identity() else gradient * self.link.second_derivative(eta))

    def stand_in(self, block: Block) -> StandIn:
        return Gaussian(link=self.link).stand_in(block)

    def boundary(self, block: Block) -> Array:
        return sides(block)

    # ---- Sigma

    def nuisance(self) -> Nuisance | None:
        return CensoredScale(self) if self.sigma is None else None

    def conditional(self, block: Block, mean: Array) -> _SigmaLikelihood:
        return _SigmaLikelihood(block, mean)

    def review(self, value: Array, sums: tuple[Array, ...], last: Array) -> Array:
        size, count = sums[2:]
        return np.where(value > _ROUNDING * np.sqrt(size / count), value, np.nan)

    def cross_curvature(self, block: Block, eta: Array) -> Array:
        mean, slope = self.link.mean_and_slope(eta)
        _, gradient, bend = self._in_mean(block, mean)
        return -(gradient + bend * (mean - block.y)) * slope

    def own_scores(self, block: Block, eta: Array) -> tuple[Array, Array]:
        mean, counts = self.link.mean(eta), _occurrences(block)
        measured, gradient = sides(block) == 0, self._in_mean(block, mean)[1]
        slope = measured - gradient * (mean - block.y) * _precisions(block) / self.unit
        return counts * slope, counts

    # ---- The distribution

    def scale(self, noise: Noise) -> float:
        return float(self.unit * noise.nobs / (noise.nobs - noise.rank)) if noise.nobs > noise.rank else np.nan

    def log_likelihood(self, noise: Noise) -> float:
        def constants(block: Block, mean: Array) -> Array:
            return weigh(
                np.log(2 * np.pi * self.unit / _precisions(block)) / 2 * (sides(block) == 0), _occurrences(block)
            )

        return float(-noise.total(constants) - noise.value / self.unit)

    def likelihood_ratio(self, rise: float, noise: Noise) -> float:
        return float(2 * rise / self.unit)

    def score_dispersion(self, value: float, nobs: int, empirical: float) -> float:
        return empirical

    @property
    def spread_rule(self) -> None:
        """Residuals that are cut off at a limit would show a trend in a spread that has none."""
        return None

    def prediction_limits(self, forecast: Forecast, noise: Noise, alpha: float) -> Array:
        """Return a t interval for a new value before it is censored. Sigma rests mostly on the measured ones."""
        measured = noise.total(lambda block, mean: _occurrences(block) * (sides(block) == 0))
        df = np.inf if np.isinf(noise.df) else max(measured - noise.rank, 1)
        sd = np.sqrt(noise.scale * forecast.widened_spread(alpha) / (forecast.weights * forecast.replicates))
        own, of_mean = critical_value(np.array(df), alpha) * sd, critical_value(forecast.df, alpha) * forecast.errors
        return forecast.mean + np.outer([-1, 1], np.hypot(own, of_mean))

    def simulator(self, block: Block, mean: Array, noise: Noise) -> Simulator:
        raise MissingMethodError(
            "censored data cannot be simulated, because the limits of the measured values are unknown. "
            "To resample them, use bootstrap(kind='pairs')."
        )

    def wild_errors(self, residuals: Array, multipliers: RowDraws, uniforms: RowDraws) -> Simulator:
        raise InputError("a censored value has no residual to flip. Use kind='pairs', or kind='cluster'.")

    def check_residuals(self, purpose: str) -> None:
        raise InputError(
            f"{purpose} needs a residual for each row, and a censored value has none. Use link_test, or compare with "
            "a larger model in lr_test."
        )


class CensoredScale(MaximumLikelihood):
    """Estimates sigma, from the fit that takes each limit as a value."""

    def pilot(self, problem: Problem) -> Problem:
        return replace(problem, loss=Gaussian(link=self.family.link))

    @np.errstate(all="ignore")
    def update(self, problem: Problem, params: Array, last: Array | None) -> Array:
        if last is None:
            last = np.sqrt(2 * self.pilot(problem).value(params) / problem.rows.sizes)[:, None]
        return super().update(problem, params, last)

    def notes(self, state: Array) -> list[str]:
        return [
            f"The fit describes the values before censoring. Their sigma is {state[0, 0]:.4g} by maximum likelihood."
        ]

    def explain_failure(self) -> str:
        return (
            "sigma has no estimate: the model can pass through every value that is not censored. "
            "Use fewer parameters, or more measured values."
        )
