"""Overdispersed counts: the negative binomial law with variance ``mu + alpha mu**2`` (Lawless 1987).

Its likelihood is written as the Poisson's with corrections that vanish with alpha, so no digits are lost near zero.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

import numpy as np
from scipy import special

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import EPS, weigh
from nlinfer.core.loss import Derivatives
from nlinfer.core.means import Linear
from nlinfer.core.nuisance import Nuisance
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, row_weights
from nlinfer.errors import InputError
from nlinfer.families.base import Forecast, Noise, Simulator
from nlinfer.families.concentrated import MaximumLikelihood, TwoPartFamily
from nlinfer.families.dispersion import ExtraPoissonDispersion
from nlinfer.families.exponential import ExponentialFamily
from nlinfer.families.links import Log
from nlinfer.families.poisson import (
    Poisson,
    count_derivatives,
    count_dispersion,
    count_limits,
    saturated_log_likelihood,
)
from nlinfer.families.support import COUNTS

#: Stands for an alpha of zero in formulas that divide by it. They then give the Poisson's values to every digit.
_VANISHING = 1e-40
_TINY = 1e-250
#: From here on, the terms of Stirling's series below leave fourteen digits.
_STIRLING_FROM = 15
_STIRLING_POWERS = np.array([1, 3, 5, 7, 9])
_STIRLING_TERMS = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188])
#: Those of the series, and of its first two derivatives.
_STIRLING_SERIES = np.cumprod([_STIRLING_TERMS, -_STIRLING_POWERS, -_STIRLING_POWERS - 1], 0).tolist()
#: Where alpha adds less than this fraction to the variance, the log-likelihood is a parabola in it.
_PARABOLIC = 0.05
#: Where it adds less than this, it is zero.
_NEGLIGIBLE = 1e-9
#: A sample for a pilot fit has at least this many rows for each parameter.
_ROWS_PER_PARAMETER = 100


def _stirling_error(x: Array, order: int) -> Array:
    """Return ``log Gamma(x)`` less Stirling's approximation, or the derivative of that of some `order`."""
    inverse_square, (a, b, c, d, e) = 1 / (x * x), _STIRLING_SERIES[order]
    error = a + inverse_square * (b + inverse_square * (c + inverse_square * (d + inverse_square * e)))
    error /= x ** (order + 1)
    small = x < _STIRLING_FROM
    x = x[small]
    if order == 0:
        error[small] = special.gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    elif order == 1:
        error[small] = special.digamma(x) - np.log(x) + 0.5 / x
    else:
        error[small] = special.zeta(2, x) - 1 / x - 0.5 / (x * x)
    return error


def _stirling_difference(y: Array, size: Array, order: int) -> Array:
    """Return `_stirling_error` at ``size``, less that at ``size + y``."""
    errors = _stirling_error(np.concatenate([size, size + y], -1), order)
    return errors[..., :1] - errors[..., 1:]


def _saturated_deficit(y: Array, alpha: Array) -> Array:
    """Return how far the log-likelihood of a count at its own mean is below the Poisson's."""
    alpha = np.maximum(alpha, _VANISHING)
    return np.log1p(alpha * y) / 2 + _stirling_difference(y, 1 / alpha, 0)


def _tally(y: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return values and their total weights: of 0, 1, 2, ... if the counts are whole and that is the shorter list."""
    weights, length = np.ones(y.shape) if weights is None else weights, int(min(y.max(initial=0), y.shape[-1])) + 1
    if length > y.shape[-1] or ((codes := y.astype(np.intp)) != y).any():
        return y, weights
    codes, weights = np.broadcast_arrays(np.atleast_2d(codes), weights)
    places = codes + length * np.arange(len(codes))[:, None]
    return np.arange(1.0 * length), np.bincount(places.ravel(), weights.ravel(), length * len(codes)).reshape(
        -1, length
    )


class _AlphaLikelihood:
    """A block's `Conditional` likelihood of alpha."""

    def __init__(self, block: Block, mean: Array) -> None:
        self.y, self.mean, self.weights = block.y, mean, block.weights
        self.residual = block.y - mean
        self.values, self.frequencies = _tally(block.y, block.weights)

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        """The variance beyond the Poisson's, the mean, and its square, each summed."""
        return self._sum(self.residual**2 - self.y), self._sum(self.mean), self._sum(self.mean**2)

    def _sum(self, values: Array) -> Array:
        return weigh(values, self.weights).sum(-1)

    def slopes(self, value: Array) -> tuple[Array, Array]:
        size, y = 1 / value, self.values
        ratio, total = self.residual / (size + self.mean), size + self.y
        logarithm = _log_ratio(ratio, total, size + self.mean)
        # The first two derivatives in the size, 1 / alpha: of the deviance, and then of the remainder.
        first, second = self._sum(ratio - logarithm), -self._sum(ratio * ratio / total)
        gap = y / (size * (size + y))
        first += (self.frequencies * (_stirling_difference(y, size, 1) - gap / 2)).sum(-1)
        second += (self.frequencies * (_stirling_difference(y, size, 2) + gap * (1 / size - gap / 2))).sum(-1)
        slope = -size[:, 0] * first
        return slope, size[:, 0] ** 2 * second - slope

    def evidence(self, value: Array) -> tuple[Array, ...]:
        """Return how far the negative log-likelihood is above the Poisson's, and the `_moments`."""
        above, below = 1 / value + self.y, 1 / value + self.mean
        deviance = self._sum(self.residual - above * _log_ratio(self.residual / below, above, below))
        return deviance + self.remainder(value), *self._moments

    def remainder(self, value: Array) -> Array:
        return (self.frequencies * _saturated_deficit(self.values, value)).sum(-1)


def _log_ratio(less_one: Array, above: Array, below: Array) -> Array:
    """Return ``log(above / below)``, given that ratio `less_one`, with its digits both near one and near zero."""
    if less_one.min(initial=0) > -0.999:
        return np.log1p(less_one)
    return np.where(less_one > -0.5, np.log1p(np.maximum(less_one, -0.5)), np.log(above / below))


@dataclass(frozen=True)
class NegativeBinomial(TwoPartFamily, ExponentialFamily):
    """Counts with variance ``mu + alpha * mu**2``. Weights multiply each row's likelihood.

    Parameters
    ----------
    alpha : float, optional
        By default it is estimated by maximum likelihood.
    link : Link, optional

    References
    ----------
    Lawless, J. F. (1987). Negative binomial and mixed Poisson regression. Canadian Journal of Statistics 15, 209-225.

    Examples
    --------
    >>> data = nlinfer.datasets.load("ships")
    >>> family = nlinfer.families.NegativeBinomial(alpha=0.2)
    >>> nlinfer.nls("incidents ~ a * service**b", data, loss=family).fit().converged
    True
    """

    alpha: float | Array | None = None

    name = "negbin"
    parameter = "alpha"
    support = COUNTS
    convex_links = (Log(),)
    dispersion = ExtraPoissonDispersion()

    def __post_init__(self) -> None:
        given = not (self.alpha is None or isinstance(self.alpha, np.ndarray))
        if given and not (isinstance(self.alpha, Real) and 0 <= self.own < np.inf):
            raise InputError(f"alpha must be zero or more, or None to estimate it; got {self.alpha!r}.")

    @property
    def fisher_scoring(self) -> bool:
        return type(self.link) is not Log

    def variance(self, mean: Array) -> Array:
        return mean * (1 + self.own * mean)

    def variance_slope(self, mean: Array) -> Array:
        return 1 + 2 * self.own * mean

    def _half_deviance(self, y: Array, mean: Array) -> Array:
        """Take two logarithms that each vanish at a perfect fit, so that large counts lose no digits."""
        size = 1 / np.maximum(self.own, _VANISHING)
        above, below, residual = size + y, size + mean, y - mean
        odds = np.maximum(residual / np.maximum(mean, _TINY) * (size / above), EPS - 1)
        return y * np.log1p(odds) - size * _log_ratio(residual / below, above, below)

    def deviance(self, y: Array, mean: Array) -> Array:
        return 2 * self._in_mean(y, mean)[0]

    def _in_mean(self, y: Array, mean: Array) -> tuple[Array, Array, Array]:
        """Return half the deviance, its slope in the mean, and the information."""
        poisson, slope, information = count_derivatives(y, mean)
        inflation = 1 + self.own * mean
        value = np.where(np.isnan(poisson), np.nan, self._half_deviance(y, mean))
        return value, slope / inflation, information / inflation

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        y, (mean, slope) = block.y, self.link.mean_and_slope(eta)
        if self.fisher_scoring:
            value, gradient, information = self._in_mean(y, mean)
            return Derivatives(value, gradient * slope, information * slope * slope)
        shrink = 1 / (1 + self.own * mean)
        information, value = mean * shrink, self._half_deviance(y, mean)
        return Derivatives(value, (mean - y) * shrink, information, information * shrink * (1 + self.own * y))

    def curvature(self, block: Block, eta: Array) -> Array:
        mean, slope = self.link.mean_and_slope(eta)
        _, gradient, information = self._in_mean(block.y, mean)
        in_mean = information * (1 - (1 + 2 * self.own * mean) * gradient)
        return in_mean * slope**2 + gradient * self.link.second_derivative(eta)

    def start(self, block: Block) -> Array:
        return Poisson(link=self.link).start(block)

    # ---- Alpha

    def nuisance(self) -> Nuisance | None:
        return Overdispersion(self) if self.alpha is None else None

    def conditional(self, block: Block, mean: Array) -> _AlphaLikelihood:
        return _AlphaLikelihood(block, mean)

    def cross_curvature(self, block: Block, eta: Array) -> Array:
        mean, slope = self.link.mean_and_slope(eta)
        return self.own * (block.y - mean) * slope / (1 + self.own * mean) ** 2

    def review(self, value: Array, sums: tuple[Array, ...], last: Array) -> Array:
        slope, _, over_poisson, excess_variance, first, second = sums
        added = value * second / first
        falls_to_zero = (slope > 0) & (added < np.where(excess_variance > 0, _NEGLIGIBLE, _PARABOLIC))
        return np.where(falls_to_zero | (last & (over_poisson > 0) & (excess_variance <= 0)), 0, value)

    # ---- The distribution

    def saturated(self, block: Block) -> Array:
        """Return each row's weighted log-likelihood at a mean that equals its count."""
        deficit = _saturated_deficit(block.y, np.reshape(self.own, 1))
        return weigh(saturated_log_likelihood(block.y) - deficit, block.weights)

    def log_likelihood(self, noise: Noise) -> float:
        return noise.total(lambda block, mean: self.saturated(block)) - noise.value

    def zero_chance(self, block: Block, mean: Array) -> Array:
        return np.exp(-self._half_deviance(np.zeros(1), mean))

    def simulator(self, block: Block, mean: Array, noise: Noise) -> Simulator:
        weights = row_weights(block)
        rate = mean * weights
        # A gamma rate multiplies the variance of a Poisson count by one plus its scale.
        excess = np.maximum(noise.scale * (1 + self.own * mean) - 1, _VANISHING)
        return lambda rng, count: rng.poisson(rng.gamma(rate / excess, excess, (count, len(mean)))) / weights

    def prediction_limits(self, forecast: Forecast, noise: Noise, alpha: float) -> Array:
        """Return quantiles of the negative binomial with a new count's two moments."""
        # Like any variance from maximum likelihood, an estimated one is too small by the fitted parameters' share.
        unbiased = noise.nobs / max(noise.nobs - noise.rank, 1)
        dispersion = (unbiased if self.concentrated else count_dispersion(noise)) * forecast.widened_spread(alpha)
        totals = forecast.totals(noise)
        count = forecast.replicates * totals
        of_response = count * dispersion * self.variance(forecast.mean) / (forecast.weights / totals)
        variance = of_response + count**2 * forecast.widened_variance(alpha)
        return count_limits(count * forecast.mean, variance, alpha) / count

    def pearson_moments(self, block: Block, mean: Array) -> tuple[Array, Array]:
        if self.concentrated:
            raise InputError(
                "this fit has estimated its overdispersion, as nuisance['alpha']. To test whether there is any, call "
                "dispersion_test on the Poisson fit."
            )
        weights = row_weights(block)
        skewness = np.where(mean > 0, self.variance_slope(mean) / np.sqrt(weights * self.variance(mean)), 0)
        return skewness, 1 + self.own / weights


class Overdispersion(MaximumLikelihood):
    """Estimates alpha, from the Poisson fit on."""

    def pilot(self, problem: Problem) -> Problem:
        rows, size = problem.rows, max(thresholds.WARM_START_ROWS, _ROWS_PER_PARAMETER * problem.mean.size)
        # A convex fit needs only a rough start, which a sample gives.
        rough = type(problem.mean) is Linear and self.family.convex and len(rows.sizes) == 1
        rows = rows.sample(size) if rough and rows.count > 2 * size else rows
        return replace(problem, loss=Poisson(link=self.family.link), rows=rows)

    def update(self, problem: Problem, params: Array, last: Array | None) -> Array:
        return super().update(self.pilot(problem) if last is None else problem, params, last)

    def notes(self, state: Array) -> list[str]:
        if state[0, 0] == 0:
            return ["The counts vary no more than a Poisson law allows, so alpha is 0 and this is the Poisson fit."]
        return [f"The variance is mu + alpha * mu**2, with alpha = {state[0, 0]:.4g} by maximum likelihood."]

    def explain_failure(self) -> str:
        return "the likelihood has no maximum in alpha, as when nearly every count is zero. Use a Poisson fit."
