"""Exponential dispersion families: a variance function and its deviance (McCullagh and Nelder 1989, chapter 2).

Everything else follows from those two, and from the law itself as a SciPy distribution.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.core.linalg import weigh
from nlinfer.core.loss import Derivatives, StandIn
from nlinfer.core.rows import Block, row_weights
from nlinfer.errors import InputError, MissingMethodError
from nlinfer.families.base import Family, Forecast, Noise, Simulator
from nlinfer.families.links import DIFFERENCE_STEP, Identity, Link
from nlinfer.families.support import Support

#: A start moves each response this fraction of the way to their average, off any end of the support.
_START_SHRINKAGE = 0.1
#: Gauss-Hermite nodes over the doubt about a mean. It is small beside the scatter, so few are plenty.
_NODES = 7
#: Halvings of the bracket around a prediction limit: they leave a billionth of it.
_HALVINGS = 30
#: A deviance may differ from its definition by this fraction: far more than a central difference's error, and enough
#: for one that is integrated numerically, but too little to change a test.
_DEVIANCE_TOLERANCE = 1e-3
#: Laws are compared at this quantile. At the centre, symmetric ones agree whatever their dispersions.
_COMPARED_QUANTILE = 0.9


class Distribution(Protocol):
    """The methods of a frozen SciPy distribution that are used. A discrete one has ``logpmf`` for ``logpdf``."""

    def rvs(self, size: tuple[int, int], random_state: np.random.Generator) -> Array: ...

    def cdf(self, x: Array) -> Array: ...

    def ppf(self, q: float) -> Array: ...


@dataclass(frozen=True)
class ExponentialFamily(Family):
    """A family that is defined by its `variance`, its `deviance` and its `distribution`.

    Without the last, it is a quasi-likelihood: it has errors and tests, but no likelihood, simulation or
    prediction intervals. Set ``support`` unless every real response is possible.

    Parameters
    ----------
    link : Link, optional

    Examples
    --------
    >>> class Tweedie(nlinfer.families.ExponentialFamily):
    ...     support = nlinfer.families.POSITIVE
    ...     def variance(self, mean):
    ...         return mean**1.5
    ...     def deviance(self, y, mean):
    ...         return 4 * (np.sqrt(y) - np.sqrt(mean)) ** 2 / np.sqrt(mean)
    >>> data = nlinfer.datasets.load("puromycin")
    >>> nlinfer.nls("rate ~ Vm * conc / (K + conc)", data, loss=Tweedie()).fit().converged
    True
    """

    objective_label = "Deviance"
    applies_link = True
    refits_wild_errors = True  # the score is linear in the response
    #: Links under which the deviance is convex in the predictor.
    convex_links: ClassVar[tuple[Link, ...]] = ()

    @abstractmethod
    def variance(self, mean: Array) -> Array:
        """Return the variance of a response with this `mean`, at a dispersion of one."""

    @abstractmethod
    def deviance(self, y: Array, mean: Array) -> Array:
        """Return the unit deviance: twice the integral of ``(y - t) / variance(t)`` from `mean` to `y`."""

    def distribution(self, mean: Array, dispersion: Array) -> Distribution:
        """Return the SciPy distribution with this `mean`, and `dispersion` times its `variance`."""
        raise self.lacks("distribution", "the law of the response")

    def variance_slope(self, mean: Array) -> Array:
        """Return the derivative of the variance."""
        step = DIFFERENCE_STEP * np.where(mean == 0, 1, np.abs(mean))
        return (self.variance(mean + step) - self.variance(mean - step)) / (2 * step)

    def check_definition(self) -> None:
        super().check_definition()
        if not type(self).__module__.startswith("nlinfer."):
            self._check_deviance()

    @np.errstate(all="ignore")
    def _check_deviance(self) -> None:
        """Compare the deviance with its definition at a few points. Any at which it is undefined are passed over."""
        means = _inner_points(self.support)
        y, step = np.roll(means, 1), DIFFERENCE_STEP * np.ptp(means)
        slope = (self.deviance(y, means + step) - self.deviance(y, means - step)) / (2 * step)
        ratio = slope * self.variance(means) / (2 * (means - y))
        name = type(self).__name__
        remedy = "It must be twice the integral of (y - t) / variance(t) from the mean to y."
        for i in np.flatnonzero(np.isfinite(ratio) & (np.abs(ratio - 1) > _DEVIANCE_TOLERANCE)):
            raise InputError(
                f"the deviance of {name} does not match its variance: at y = {y[i]:g} and a mean of {means[i]:g}, its "
                f"slope is {ratio[i]:.4g} times 2 * (mean - y) / variance(mean). {remedy}"
            )
        at_fit = self.deviance(y, y)
        for i in np.flatnonzero(np.abs(at_fit) > _DEVIANCE_TOLERANCE * np.abs(self.deviance(y, means))):
            raise InputError(f"the deviance of {name} is {at_fit[i]:.4g}, not 0, where y = mean = {y[i]:g}. {remedy}")

    # ---- Fitting

    @property
    def fisher_scoring(self) -> bool:
        return True

    @property
    def convex(self) -> bool:
        return self.quadratic or self.link in self.convex_links

    @property
    def can_leave_support(self) -> bool:
        low, high = self.link.limits
        below = self.support.low > -np.inf and (low is None or low < self.support.low)
        return below or (self.support.high < np.inf and (high is None or high > self.support.high))

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        mean, slope = self.link.mean_and_slope(eta)
        mean = np.where((self.support.low < mean) & (mean < self.support.high), mean, np.nan)
        gain = slope / self.variance(mean)
        return Derivatives(self.deviance(block.y, mean) / 2, (mean - block.y) * gain, slope * gain)

    def curvature(self, block: Block, eta: Array) -> Array | None:
        mean, slope = self.link.mean_and_slope(eta)
        variance = self.variance(mean)
        bend = self.link.second_derivative(eta) - slope**2 * self.variance_slope(mean) / variance
        return (slope**2 + (mean - block.y) * bend) / variance

    def start(self, block: Block) -> Array:
        return self.link.predictor(block.y + _START_SHRINKAGE * (_average(block) - block.y))

    @property
    def restricts_predictor(self) -> bool:
        return self.support.bounded

    def stand_in(self, block: Block) -> StandIn:
        # The average keeps a response near the end of the support from taking all the weight.
        near = (block.y + _average(block)) / 2
        slope = self.link.mean_and_slope(self.link.predictor(near))[1]
        target = block.y if self.link == Identity() else self.start(block)
        return StandIn(block._replace(y=target, weights=weigh(slope**2 / self.variance(near), block.weights)))

    @property
    def receding(self) -> tuple[int, ...]:
        ends = (self.support.low, self.support.high) if self.support.closed else ()
        return tuple(side for side, limit in zip((-1, 1), self.link.limits, strict=True) if limit in ends)

    def boundary(self, block: Block) -> Array | None:
        sides = [float(side) * (block.y == self.link.limits[side > 0]) for side in self.receding]
        return sum(sides[1:], sides[0]) if sides else None

    # ---- The distribution

    def log_likelihood(self, noise: Noise) -> float:
        # As in R, an estimated dispersion is taken at the mean deviance, which is close to its maximum.
        dispersion = self.dispersion.under_null(noise.value, noise.nobs)

        def log_density(block: Block, mean: Array) -> Array:
            # Where the law fixes the dispersion, a weight cannot divide it, and multiplies the row's term instead.
            weights = row_weights(block)
            factor, divisor = (weights, np.ones_like(weights)) if self.dispersion.fixed else (1.0, weights)
            law = self.distribution(mean, dispersion / divisor)
            return factor * (getattr(law, "logpdf", None) or getattr(law, "logpmf"))(block.y)  # noqa: B009

        return noise.total(log_density)

    def scale(self, noise: Noise) -> float:
        return 1.0 if self.dispersion.fixed else noise.pearson_dispersion

    def likelihood_ratio(self, rise: float, noise: Noise) -> float:
        if self.dispersion.fixed:
            return 2 * rise
        with np.errstate(all="ignore"):
            return float(noise.nobs * np.log1p(np.divide(rise, noise.value)))

    def zero_chance(self, block: Block, mean: Array) -> Array:
        """Return the probability that each row's response is zero."""
        return self.distribution(mean, np.ones(1)).cdf(np.zeros(1))

    def _check_averages(self, mean: Array, sizes: Array, purpose: str, method: str) -> None:
        """Refuse a `purpose` that needs the law of an average of `sizes`, if `distribution` ignores the dispersion."""
        averaged = np.isfinite(mean + sizes) & (sizes != 1)
        if not (self.dispersion.fixed and averaged.any()):
            return
        mean, sizes = mean[averaged], sizes[averaged]
        single, average = self.distribution(mean, np.ones_like(mean)), self.distribution(mean, 1 / sizes)
        points = single.ppf(_COMPARED_QUANTILE)
        if np.array_equal(single.cdf(points), average.cdf(points)):
            raise MissingMethodError(
                f"{purpose} divides the dispersion by the weights or replicates, and the distribution of "
                f"{type(self).__name__} ignores its dispersion. Use freq_weights= for repeated rows and exposure= for "
                f"totals, or define the method {method!r}."
            )

    def simulator(self, block: Block, mean: Array, noise: Noise) -> Simulator:
        self._check_averages(mean, row_weights(block), "simulation", "simulator")
        law = self.distribution(mean, noise.scale / row_weights(block))
        return lambda rng, count: law.rvs(size=(count, len(mean)), random_state=rng)

    def prediction_limits(self, forecast: Forecast, noise: Noise, alpha: float) -> Array:
        """Return quantiles of the law, mixed over the doubt about its mean and widened for that about its scale."""
        sizes = forecast.totals(noise) * forecast.replicates
        self._check_averages(forecast.mean, sizes, "a prediction interval", "prediction_limits")
        stretch = (critical_value(np.array(noise.df), alpha) / critical_value(np.array(np.inf), alpha)) ** 2
        dispersion = noise.scale * (1 if self.dispersion.fixed else stretch) / (forecast.weights * forecast.replicates)
        dispersion = dispersion * forecast.widened_spread(alpha)
        nodes, masses = np.polynomial.hermite_e.hermegauss(_NODES)
        law = self.distribution(
            self._moved(forecast.mean, nodes[:, None] * forecast.widened_variance(alpha) ** 0.5), dispersion
        )
        return np.array([_mixture_quantile(law, masses / masses.sum(), level) for level in (alpha / 2, 1 - alpha / 2)])

    def _moved(self, mean: Array, change: Array) -> Array:
        """Add a `change` to a mean, on a scale on which it cannot leave the support."""
        low, high = self.support.low, self.support.high
        if low == -np.inf:
            return mean + change if high == np.inf else high - (high - mean) * np.exp(-change / (high - mean))
        if high == np.inf:
            return low + (mean - low) * np.exp(change / (mean - low))
        place = (mean - low) / (high - low)
        return low + (high - low) * special.expit(special.logit(place) + change / (high - low) / (place * (1 - place)))

    def observed_and_expected(self, y: Array, mean: Array) -> list[tuple[Array, Array]]:
        return [(y, mean)]


def _inner_points(support: Support) -> Array:
    """Return three values inside a support: whole numbers, if it is that of counts."""
    steps = np.array([1.0, 2.0, 4.0])
    if support.high == np.inf:
        return max(support.low, 0) + steps
    if support.low == -np.inf:
        return support.high - steps
    return support.low + (support.high - support.low) * steps / 5


def _average(block: Block) -> Array:
    """Return each member's plain average response, without padding."""
    real = None if block.weights is None else block.weights > 0
    return weigh(block.y, real).sum(-1, keepdims=True) / weigh(np.ones_like(block.y), real).sum(-1, keepdims=True)


def _mixture_quantile(law: Distribution, masses: Array, level: float) -> Array:
    """Return a quantile of a mixture of laws, ``(nodes, m)``, which lies between their own quantiles."""
    own = law.ppf(level)
    low, high = own.min(0), own.max(0)
    for _ in range(_HALVINGS):
        midpoint = (low + high) / 2
        beyond = masses @ law.cdf(midpoint) >= level
        low, high = np.where(beyond, low, midpoint), np.where(beyond, midpoint, high)
    return np.floor(high + 1e-6) if hasattr(law, "logpmf") else high
