"""The law of a row given its group's effects: a family, with whatever parameters it has beside the mean."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import times, weigh
from nlinfer.core.loss import Derivatives
from nlinfer.core.rows import Block, row_weights
from nlinfer.families.base import Family, Simulator
from nlinfer.families.exponential import ExponentialFamily
from nlinfer.families.gaussian import Gaussian

#: A law's parameters are logarithms or powers, so one step suits their central differences in any units.
_STEP = 1e-5


@dataclass(frozen=True)
class StatedNoise:
    """The `Noise` of rows that follow their family's law exactly, around these means and at this `scale`."""

    block: Block
    mean: Array
    scale: float = 1.0
    value: float = 0.0
    rank = 0
    df = np.inf
    trusts_law = True

    @property
    def nobs(self) -> int:
        return len(self.mean)

    @property
    def pearson_dispersion(self) -> float:
        return self.scale

    def residuals(self) -> Array:
        return self.block.y - self.mean

    def residual_quantiles(self, levels: Sequence[float]) -> Array:
        return np.quantile(self.residuals(), levels)

    def total(self, function: Callable[[Block, Array], Array]) -> float:
        return float(np.sum(function(self.block, self.mean)))


def _differences(function: Callable[[Array], Array], point: Array) -> list[Array]:
    return [(function(point + step) - function(point - step)) / (2 * _STEP) for step in _STEP * np.eye(len(point))]


@dataclass(frozen=True)
class Law(ABC):
    """Minus a row's log-density is the value of its `terms`, which the predictor moves, plus its `constant`.

    Attributes
    ----------
    start : ndarray
        A first guess at its own parameters, the `nuisance`.
    """

    family: Family
    start: Array

    #: Whether the first of those is the log of the `scale`.
    scaled = False
    #: Whether the `constant` includes the parts that depend on nothing.
    complete = False
    #: How many of them, from the first, are free in sign and may be exactly zero.
    vanishing = 0
    #: The rows of the design that it reads.
    design_rows = slice(0)

    @property
    def bounds(self) -> Array:
        """The limits of its parameters."""
        return np.outer([-np.inf, np.inf], np.ones(len(self.start)))

    @property
    def normal(self) -> bool:
        """Whether a row is its predictor plus a normal error, whose variance is the scale over its weight."""
        return self.family.quadratic

    @property
    def additive(self) -> bool:
        """Whether the scale is the variance of a row of weight one, whatever its mean."""
        return not self.family.support.bounded

    @abstractmethod
    def terms(self, block: Block, eta: Array, nuisance: Array) -> Derivatives:
        """Return the part that depends on the predictor, with its slope and information. Weights are included."""

    def constant(self, block: Block, nuisance: Array) -> Array:
        """Return the part that depends only on the nuisance."""
        return np.zeros(block.y.shape)

    def remainder(self, block: Block, eta: Array) -> float:
        """Return the sum of the parts that depend on nothing: what the family's own likelihood has beyond those."""
        if self.complete:
            return 0.0
        family = self.fitted_family(self.start)
        loss = float(weigh(family.derivatives(block, eta).value, block.weights).sum())
        whole = -family.log_likelihood(StatedNoise(block, family.link.mean(eta), value=loss))
        return whole - float(np.sum(self.terms(block, eta, self.start).value + self.constant(block, self.start)))

    def scores(self, block: Block, eta: Array, nuisance: Array) -> tuple[Array, Array, list[Array]]:
        """Return the value of the `terms`, and its derivatives in the predictor and in each of the nuisance."""
        terms = self.terms(block, eta, nuisance)
        return terms.value, terms.slope, _differences(lambda at: self.terms(block, eta, at).value, nuisance)

    def constant_and_scores(self, block: Block, nuisance: Array) -> Array:
        """Stack the `constant` and its derivatives."""
        return np.array([self.constant(block, nuisance), *_differences(lambda at: self.constant(block, at), nuisance)])

    def scale(self, nuisance: Array) -> float:
        """Return the dispersion."""
        return float(np.exp(nuisance[0])) if self.scaled else 1.0

    def log_scale_slopes(self, nuisance: Array) -> Array:
        """Return the derivatives of its logarithm."""
        return np.array(_differences(lambda at: np.log(self.scale(at)), nuisance))

    def values(self, nuisance: Array) -> dict[str, float]:
        """Return the other parameters, by name."""
        return {}

    def notes(self, nuisance: Array) -> list[str]:
        """Say what they mean."""
        return []

    def fitted_family(self, nuisance: Array) -> Family:
        """Return the family with what was learned in it."""
        return self.family

    def variance(self, mean: Array, nuisance: Array) -> Array:
        """Return the variance of a row of weight one: the inverse of its information about its mean."""
        family = self.fitted_family(nuisance)
        eta = family.link.predictor(mean)
        information = weighted(family.derivatives(Block(mean, None), eta), None).information
        return self.scale(nuisance) * family.link.mean_and_slope(eta)[1] ** 2 / information

    def weights(self, block: Block, mean: Array, nuisance: Array) -> Array | None:
        """Return the rows' weights, with any variance function in them."""
        return block.weights

    def simulator(self, block: Block, mean: Array, nuisance: Array) -> Simulator:
        """Return a source of responses with these means."""
        block = block._replace(weights=self.weights(block, mean, nuisance))
        return self.fitted_family(nuisance).simulator(block, mean, StatedNoise(block, mean, self.scale(nuisance)))


def weighted(terms: Derivatives, weights: Array | None) -> Derivatives:
    """Multiply a loss and its derivatives by the rows' weights, and spell out an information of one."""
    information = np.ones(1) if terms.information is None else terms.information
    return Derivatives(weigh(terms.value, weights), weigh(terms.slope, weights), weigh(information, weights))


class KnownLaw(Law):
    """A family with no parameter of its own, such as the Poisson."""

    def terms(self, block: Block, eta: Array, nuisance: Array) -> Derivatives:
        return weighted(self.family.derivatives(block, eta), block.weights)


@dataclass(frozen=True)
class ScaledLaw(Law):
    """An exponential dispersion family: half the deviance over the dispersion, less the saturated log-density."""

    family: ExponentialFamily
    scaled = complete = True

    def terms(self, block: Block, eta: Array, nuisance: Array) -> Derivatives:
        return weighted(self.family.derivatives(block, eta), times(np.exp(-nuisance[:1]), block.weights))

    def constant(self, block: Block, nuisance: Array) -> Array:
        law = self.family.distribution(block.y, np.exp(nuisance[0]) / row_weights(block))
        return -law.logpdf(block.y)  # type: ignore[attr-defined]

    def scores(self, block: Block, eta: Array, nuisance: Array) -> tuple[Array, Array, list[Array]]:
        terms = self.terms(block, eta, nuisance)
        return terms.value, terms.slope, [-terms.value]


def normal_constant(block: Block, log_variance: Array | float) -> Array:
    """Return minus the normal log-density at its centre."""
    return np.broadcast_to(np.log(2 * np.pi / row_weights(block)) + log_variance, block.y.shape) / 2


@dataclass(frozen=True)
class NormalLaw(ScaledLaw):
    """The same for normal errors, in closed form."""

    family: Gaussian

    def constant(self, block: Block, nuisance: Array) -> Array:
        return normal_constant(block, nuisance[0])
