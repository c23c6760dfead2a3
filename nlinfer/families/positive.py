"""Positive, skewed responses: the gamma and inverse Gaussian laws (McCullagh and Nelder 1989, chapter 8)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.loss import Derivatives
from nlinfer.core.rows import Block
from nlinfer.families.exponential import Distribution, ExponentialFamily
from nlinfer.families.links import Log, Power
from nlinfer.families.support import POSITIVE

#: The inverse Gaussian's curvature is negative where a response is under half its mean. Steps take it to be at least
#: this fraction of the information.
_LEAST_CURVATURE = 0.05
#: Its quantiles lie within twice this of the log of its mean or its shape, and these halvings leave ten digits.
_LOG_RANGE, _HALVINGS = 32.0, 40


@dataclass(frozen=True)
class Gamma(ExponentialFamily):
    """A positive response whose standard deviation is proportional to its mean. Weights divide the variance.

    Parameters
    ----------
    link : Link, optional

    Examples
    --------
    >>> data = nlinfer.datasets.load("puromycin")
    >>> nlinfer.nls("rate ~ Vm * conc / (K + conc)", data, loss="gamma").fit().params.round(2).tolist()
    [179.01, 0.04]
    """

    support = POSITIVE
    convex_links = (Log(), Power(-1))

    @property
    def fisher_scoring(self) -> bool:
        return type(self.link) is not Log

    def variance(self, mean: Array) -> Array:
        return mean * mean

    def variance_slope(self, mean: Array) -> Array:
        return 2 * mean

    def deviance(self, y: Array, mean: Array) -> Array:
        ratio = y / mean
        return 2 * (ratio - 1 - np.log(ratio))

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        if self.fisher_scoring:
            return super().derivatives(block, eta)
        ratio = block.y * np.exp(-eta)
        slope = 1 - ratio
        return Derivatives(-np.log(ratio) - slope, slope, None, ratio)

    def distribution(self, mean: Array, dispersion: Array) -> Distribution:
        from scipy import stats

        return stats.gamma(1 / dispersion, scale=mean * dispersion)


@dataclass(frozen=True)
class InverseGaussian(ExponentialFamily):
    """A positive response whose variance is proportional to the cube of its mean. Weights divide the variance.

    Parameters
    ----------
    link : Link, optional

    Examples
    --------
    >>> data = nlinfer.datasets.load("trees")
    >>> nlinfer.nls("Volume ~ a * Girth**b", data, loss="inverse_gaussian").fit().params.round(2).tolist()
    [0.09, 2.22]
    """

    name = "inverse_gaussian"
    support = POSITIVE
    convex_links = (Power(-1), Power(-2))

    @property
    def fisher_scoring(self) -> bool:
        return type(self.link) is not Log

    def variance(self, mean: Array) -> Array:
        return mean * mean * mean

    def variance_slope(self, mean: Array) -> Array:
        return 3 * mean * mean

    def deviance(self, y: Array, mean: Array) -> Array:
        return (y / mean - 1) ** 2 / y

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        if self.fisher_scoring:
            return super().derivatives(block, eta)
        information = np.exp(-eta)
        error = 1 - block.y * information
        step_weights = information * np.maximum(1 - 2 * error, _LEAST_CURVATURE)
        return Derivatives(error * error / (2 * block.y), error * information, information, step_weights)

    def distribution(self, mean: Array, dispersion: Array) -> Distribution:
        return _InverseGaussianLaw(mean, 1 / dispersion)


@dataclass(frozen=True)
class _InverseGaussianLaw:
    """The law with this mean and shape. SciPy's quantiles are slow, and warn where it is very skewed."""

    mean: Array
    shape: Array

    def rvs(self, size: tuple[int, int], random_state: np.random.Generator) -> Array:
        return random_state.wald(self.mean, self.shape, size)

    def logpdf(self, x: Array) -> Array:
        return (np.log(self.shape / (2 * np.pi * x**3)) - self.shape * (x / self.mean - 1) ** 2 / x) / 2

    def cdf(self, x: Array) -> Array:
        root = np.sqrt(self.shape / x)
        below, above = root * (x / self.mean - 1), root * (x / self.mean + 1)
        return special.ndtr(below) + np.exp(-below * below / 2) * special.erfcx(above / np.sqrt(2)) / 2

    def ppf(self, q: float) -> Array:
        """Bisect the logarithm of the quantile."""
        centre, step = np.log(np.minimum(self.mean, self.shape)), _LOG_RANGE
        for _ in range(_HALVINGS):
            centre, step = centre + np.where(self.cdf(np.exp(centre)) < q, step, -step), step / 2
        return np.exp(centre)
