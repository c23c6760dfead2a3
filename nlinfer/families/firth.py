"""Firth's (1993) logistic regression: the likelihood times Jeffreys's prior, whose maximum is always finite.

The penalty is half the log-determinant of the information. As in Heinze and Schemper (2002), it stays that of the
whole design under a restriction, so the design travels with the rows as extras.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, gram, matvec, weigh
from nlinfer.core.loss import Weight
from nlinfer.core.means import Linear, Mean
from nlinfer.core.nuisance import Nuisance
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, row_weights
from nlinfer.errors import InputError
from nlinfer.families.base import Family
from nlinfer.families.binomial import Binomial
from nlinfer.families.gaussian import Gaussian
from nlinfer.families.links import LogOdds

_COLUMN = "design column "
#: The variance of an outcome at even odds, which is its largest.
_EVEN_VARIANCE = 0.25


def _with_design(block: Block) -> Block:
    return block.with_extras(**{f"{_COLUMN}{j}": block.x[..., j, :] for j in range(block.x.shape[-2])})


def _design(block: Block) -> Array:
    return np.stack([values for name, values in block.extras.items() if name.startswith(_COLUMN)], -2)


def _weighted_design(mean: Mean, params: Array | None, block: Block) -> Block:
    variance = _EVEN_VARIANCE if params is None else LogOdds().mean_and_slope(mean.value(params, block))[1]
    return Block(block.y, _design(block), row_weights(block) * variance)


def _whitener(problem: Problem, params: Array, width: int, even: bool = False) -> Array:
    """Whiten the whole design's information at `params`, or at `even` odds."""
    rows = problem.rows.transform(partial(_weighted_design, problem.mean, None if even else params))
    design, zeros = Problem(Linear(width), Gaussian(), rows), np.zeros((len(params), width))
    return design.factor(zeros, design.derivatives(zeros)[2])[0]


def _penalty(problem: Problem, params: Array, width: int) -> tuple[Array, Array]:
    """Return the penalty's excess over its least value, which is at even odds, and the information's whitener."""
    whitener = _whitener(problem, params, width)
    own, least = diagonal(whitener), diagonal(_whitener(problem, params, width, even=True))
    ratio = np.divide(own, least, out=np.ones(own.shape), where=least != 0)
    return np.log(np.where(ratio != 0, np.abs(ratio), np.inf)).sum(-1), whitener


@dataclass(frozen=True)
class Firth(Binomial):
    """The family of ``logit(firth=True)``.

    Attributes
    ----------
    width : int
        The design's number of columns. It is zero until the rows carry them.
    anchor : float or ndarray
        The penalty at the estimate, which is left out so that the loss there is half the plain deviance.
    """

    link: LogOdds = field(default=LogOdds(), kw_only=True)
    width: int = field(default=0, kw_only=True, repr=False)
    anchor: float | Array = field(default=0.0, kw_only=True, repr=False)

    floor = -np.inf
    receding = ()
    fisher_scoring = False
    penalized = True

    def boundary(self, block: Block) -> None:
        return None

    def nuisance(self) -> Nuisance:
        return JeffreysPenalty()

    def members(self, index: slice | Array) -> Family:
        return replace(self, anchor=np.asarray(self.anchor)[index]) if np.ndim(self.anchor) else self

    @property
    def coupled(self) -> bool:
        return self.width > 0

    @np.errstate(all="ignore")
    def summed(self, problem: Problem, params: Array, weight: Weight | None) -> tuple[Array, ...]:
        mean, (penalty, whitener) = problem.mean, _penalty(problem, params, self.width)

        def part(block: Block) -> tuple[Array, ...]:
            eta, jacobian = mean.value_and_jacobian(params, block)
            terms, (chance, variance) = self.derivatives(block, eta), self.link.mean_and_slope(eta)
            whitened = whitener @ _design(block)
            # Firth's fit is the plain one with each row's leverage added as trials, of which half succeed.
            added = variance * np.einsum("...pm,...pm->...m", whitened, whitened)
            slope = weigh(terms.slope + added * (chance - 0.5), block.weights)
            sums = weigh(terms.value, block.weights).sum(-1), matvec(jacobian, slope)
            if weight is None:
                return sums
            weights = variance * (1 + added) if weight == "step_weights" else variance
            return *sums, gram(jacobian, weigh(weights, block.weights))

        value, *rest = problem.rows.reduce(part)
        return value + penalty - self.anchor, *rest


class JeffreysPenalty(Nuisance):
    """Puts the penalty on a problem. The state is its value at the estimate."""

    def pilot(self, problem: Problem) -> Problem:
        if type(problem.mean) is not Linear:
            raise InputError(
                "Firth's penalty needs a plain linear predictor, with no curve or absorbed effects. "
                "Use logit with the terms written out."
            )
        return replace(problem, loss=Firth(width=problem.mean.size), rows=problem.rows.transform(_with_design))

    def update(self, problem: Problem, params: Array, last: Array | None) -> Array:
        return _penalty(self.pilot(problem), params, problem.mean.size)[0][:, None]

    def impose(self, problem: Problem, params: Array, state: Array) -> Problem:
        anchor = state.item() if len(state) == 1 else state[:, 0].copy()
        return replace(self.pilot(problem), loss=Firth(width=problem.mean.size, anchor=anchor))

    def values(self, state: Array) -> dict[str, Array]:
        return {}

    def notes(self, state: Array) -> list[str]:
        return ["The fit has Firth's penalty. P-values and intervals come from the penalised profile likelihood."]
