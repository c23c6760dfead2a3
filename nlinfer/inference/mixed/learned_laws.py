"""Laws with parameters that a fit without effects learns by a `Nuisance`. Here they are part of the likelihood."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nlinfer.core import Array
from nlinfer.core.curves import Expression
from nlinfer.core.linalg import times, weigh
from nlinfer.core.loss import Derivatives
from nlinfer.core.nuisance import Nuisance
from nlinfer.core.rows import Block
from nlinfer.families.base import Simulator
from nlinfer.families.concentrated import TwoPartFamily
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.mixed.laws import Law, StatedNoise, normal_constant, weighted
from nlinfer.solvers.variance_function import VarianceFunction

#: A bound of zero is kept this far off, because a zero mean to the power zero is one, and to any other zero.
_NEAR_ZERO = 1e-8


@dataclass(frozen=True)
class LearnedLaw(Law):
    """A law whose parameters stand for the state of a `rule`, which also names and describes them."""

    rule: Nuisance

    @property
    def normal(self) -> bool:
        return False

    def state(self, nuisance: Array) -> Array:
        """Return the rule's state."""
        return np.exp(nuisance)[None]

    def values(self, nuisance: Array) -> dict[str, float]:
        return {name: float(value[0]) for name, value in self.rule.values(self.state(nuisance)).items()}

    def notes(self, nuisance: Array) -> list[str]:
        return self.rule.notes(self.state(nuisance))

    def weights(self, block: Block, mean: Array, nuisance: Array) -> Array | None:
        variance = self.rule.relative_variance(self.state(nuisance), block, mean)
        return weigh(np.ones(mean.shape) / variance, block.weights)


@dataclass(frozen=True)
class VaryingLaw(LearnedLaw):
    """Normal errors whose variance is a function of the group's own mean, measured in this `unit`."""

    rule: VarianceFunction
    unit: float
    scaled = complete = True
    additive = False

    @property
    def bounds(self) -> Array:
        if self.rule.bounds is None:
            return super().bounds
        return np.where(self.rule.bounds == 0, _NEAR_ZERO, self.rule.bounds)

    @cached_property
    def _curve(self) -> Expression:
        """The log of the variance, with the mean as its last parameter."""
        curve = self.rule.curve
        return Expression(curve.tree, curve.parameters + curve.columns, ())

    def _expand(self, block: Block, eta: Array, nuisance: Array, which: range) -> tuple[Derivatives, Array]:
        log_variance, slopes = self._curve.run([*nuisance, eta / self.unit], (len(eta), eta.shape[1]), which)
        precision, error = weigh(np.exp(-log_variance), block.weights), eta - block.y
        square, growth = precision * error * error, slopes[:, -1] / self.unit
        shortfall = (1 - square) / 2
        terms = Derivatives(
            (square + log_variance) / 2, precision * error + shortfall * growth, precision + growth * growth / 2
        )
        return terms, shortfall[:, None] * slopes[:, :-1]

    def terms(self, block: Block, eta: Array, nuisance: Array) -> Derivatives:
        return self._expand(block, eta, nuisance, range(len(nuisance), len(nuisance) + 1))[0]

    def scores(self, block: Block, eta: Array, nuisance: Array) -> tuple[Array, Array, list[Array]]:
        terms, in_nuisance = self._expand(block, eta, nuisance, range(len(nuisance) + 1))
        return terms.value, terms.slope, list(in_nuisance.swapaxes(0, 1))

    def constant(self, block: Block, nuisance: Array) -> Array:
        return normal_constant(block, 0)

    def state(self, nuisance: Array) -> Array:
        return np.r_[self.unit, nuisance][None]

    def scale(self, nuisance: Array) -> float:
        # As in a fit without effects, a power is of the mean itself, and not of its ratio to the unit.
        return float(np.exp(nuisance[0]) / (self.unit ** (2 * nuisance[-1]) if self.rule.relative else 1))


@dataclass(frozen=True)
class LevelLaw(LearnedLaw):
    """Normal errors with a standard deviation for each level of a factor, whose codes are the design's last row."""

    complete = True
    design_rows = slice(-1, None)

    def terms(self, block: Block, eta: Array, nuisance: Array) -> Derivatives:
        precision = np.exp(-2 * nuisance)[block.x[-1].astype(np.intp)]
        return weighted(self.family.derivatives(block, eta), times(precision, block.weights))

    def scores(self, block: Block, eta: Array, nuisance: Array) -> tuple[Array, Array, list[Array]]:
        terms = self.terms(block, eta, nuisance)
        return terms.value, terms.slope, [-2 * terms.value * (block.x[-1] == code) for code in range(len(nuisance))]

    def constant(self, block: Block, nuisance: Array) -> Array:
        return normal_constant(block, 2 * nuisance[block.x[-1].astype(np.intp)])


@dataclass(frozen=True)
class TwoPartLaw(LearnedLaw):
    """A family with one parameter of its own, which is the rule's state."""

    family: TwoPartFamily

    def fitted_family(self, nuisance: Array) -> TwoPartFamily:
        return self.family.at(self.state(nuisance))

    def terms(self, block: Block, eta: Array, nuisance: Array) -> Derivatives:
        family = self.fitted_family(nuisance)
        return weighted(family.derivatives(block, eta), times(np.ones(1) / family.unit, block.weights))

    def constant(self, block: Block, nuisance: Array) -> Array:
        # The family sums this over each member of a batch, so each row is made a member.
        rows = block.map(lambda values: values.reshape(-1, 1), lambda x: None)
        own = self.state(nuisance).repeat(len(rows.y), 0)
        return self.fitted_family(nuisance).conditional(rows, rows.y).remainder(own).reshape(block.y.shape)


@dataclass(frozen=True)
class ExcessLaw(TwoPartLaw):
    """Its parameter is an excess of variance, such as a negative binomial's alpha.

    That is `unit` times a square, so that zero is an ordinary point, as it is for the effects that compete with it.
    """

    unit: float
    vanishing = 1

    def state(self, nuisance: Array) -> Array:
        return self.unit * nuisance[None] ** 2


class LatentLaw(TwoPartLaw):
    """Its parameter is the standard deviation of a normal value, which is seen only in part, as under censoring."""

    scaled = True

    def state(self, nuisance: Array) -> Array:
        return np.exp(nuisance / 2)[None]

    def variance(self, mean: Array, nuisance: Array) -> Array:
        return np.full(mean.shape, self.scale(nuisance))

    def simulator(self, block: Block, mean: Array, nuisance: Array) -> Simulator:
        latent = Gaussian(link=self.family.link)
        return latent.simulator(block, mean, StatedNoise(block, mean, self.scale(nuisance)))
