"""Families with a positive parameter of their own, which is estimated by maximum likelihood beside the mean.

Once it is estimated, the family is *concentrated*: its summed loss at any coefficients is the one at the parameter's
best value for them (Seber and Wild 1989, section 2.2.3). Every refit, and so each likelihood ratio, profile and
bootstrap replicate, then estimates it afresh. Row by row, the loss stays that of the estimate.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Protocol, TypeVar, cast

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import dot, inverse, matvec, weigh
from nlinfer.core.loss import Weight
from nlinfer.core.nuisance import Nuisance
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, add_up
from nlinfer.core.threads import parallel_map
from nlinfer.families.base import Family

F = TypeVar("F", bound="TwoPartFamily")

#: A step changes the parameter's logarithm by at most this.
_LONGEST_STEP = 3.0
#: Newton's method squares its error, so a step this short leaves twelve digits.
_LAST_STEP = 1e-6
#: Enough steps to cross the range of any data, and then to converge.
_MOST_STEPS = 60
#: A step allows for the parameter's response only while that leaves this fraction of the curvature.
_LEAST_CURVATURE = 1e-3


class Conditional(Protocol):
    """A block's negative log-likelihood as the family's own parameter, ``(batch, 1)``, moves and the means stay."""

    def slopes(self, value: Array) -> tuple[Array, Array]:
        """Return its first two derivatives in the parameter's logarithm."""

    def evidence(self, value: Array) -> tuple[Array, ...]:
        """Return the sums from which `review` judges whether the parameter is at the edge of its range."""

    def remainder(self, value: Array) -> Array:
        """Return the terms that depend on the parameter but are not in the loss, ``(batch,)``."""


#: Sums a function of each block's `Conditional`.
Summer = Callable[[Callable[[Conditional], tuple[Array, ...]]], tuple[Array, ...]]


@dataclass(frozen=True)
class TwoPartFamily(Family):
    """A family whose likelihood has one parameter beside the mean."""

    concentrated: bool = field(default=False, kw_only=True, repr=False)

    #: The field that holds that parameter: None until it is learned, and ``(batch, 1)`` in a batch.
    parameter: ClassVar[str]
    #: Whether its estimate is asymptotically independent of the mean's, so that their errors can ignore it.
    orthogonal: ClassVar[bool] = True
    applies_link = True
    floor = -np.inf  # on a resample, the concentrated loss can be negative

    @property
    def own(self) -> Any:
        """The parameter's value; NaN until it is learned."""
        value = getattr(self, self.parameter)
        return np.nan if value is None else value

    def at(self: F, value: Array, concentrated: bool = False) -> F:
        """Return the family at a `value` for each member."""
        held = value.item() if value.size == 1 and np.isfinite(value.item()) else value.reshape(-1, 1).copy()
        changes: dict[str, Any] = {self.parameter: held, "concentrated": concentrated}
        return replace(self, **changes)

    def members(self, index: slice | Array) -> Family:
        return self.at(self.own[index], self.concentrated) if np.size(self.own) > 1 else self

    @abstractmethod
    def conditional(self, block: Block, mean: Array) -> Conditional:
        """Return the likelihood of the parameter, given the means, ``(batch, m)``."""

    @property
    def unit(self) -> Any:
        """The loss over the negative log-likelihood."""
        return 1.0

    def review(self, value: Array, sums: tuple[Array, ...], last: Array) -> Array:
        """Return a `value` that the search has reached, or instead zero or NaN, either of which ends it.

        `sums` are those of `slopes` and then `evidence`, and `last` marks the members whose search ends in any case.
        """
        return value

    @abstractmethod
    def cross_curvature(self, block: Block, eta: Array) -> Array:
        """Return the derivative of ``slope / unit`` in the parameter's logarithm, times the unit."""

    def own_scores(self, block: Block, eta: Array) -> tuple[Array, Array]:
        """Return each row's part of the first of `Conditional.slopes`, and how many times the row occurs."""
        raise self.lacks("own_scores", "a parameter that is not orthogonal to the mean")

    # ---- The parameter, given the mean

    def summer(self, problem: Problem, params: Array) -> Summer:
        """Return a way to sum over the blocks' conditional likelihoods. In memory, the means are found once."""
        mean, rows = problem.mean, problem.rows.collapsed()

        def prepare(block: Block) -> Conditional:
            return self.conditional(block, self.link.mean(mean.value(params, block)))

        if not isinstance(rows, LocalRows):
            return lambda function: rows.reduce(lambda block: function(prepare(block)))
        held = list(rows.map(prepare))
        if len(held) == 1:
            return lambda function: function(held[0])
        return lambda function: add_up(parallel_map(function, held))

    @np.errstate(all="ignore")
    def best(self, summed: Summer, start: Array) -> tuple[Array, Array]:
        """Return the parameter's optimum and the curvature there, by Newton's method within a bracket."""
        value, running = np.where(start > 0, start, 1.0), np.ones(len(start), bool)
        low, high, found = np.zeros(len(start)), np.full(len(start), np.inf), np.full(len(start), np.nan)
        for _ in range(_MOST_STEPS):
            sums = summed(partial(_slopes, value[:, None]))
            slope, curvature = sums[:2]
            low, high = np.where(slope < 0, value, low), np.where(slope > 0, value, high)
            step = -slope / np.maximum(curvature, np.abs(slope) / _LONGEST_STEP)
            last, trial = np.abs(step) < _LAST_STEP, value * np.exp(step)
            trial = np.where((trial < low) | (trial > high), np.sqrt(low * high), trial)
            trial = self.review(trial, sums, last)
            ended = running & (last | ~(trial > 0))
            found[ended] = trial[ended]
            running &= ~ended
            if not running.any():
                break
            value = np.where(running, trial, value)
        return found, curvature

    def _anchor(self, params: Array) -> Array:
        """Return the estimate, once for each row of `params`."""
        return np.ravel(self.own) * np.ones(len(params))

    # ---- The concentrated loss

    @property
    def coupled(self) -> bool:
        return self.concentrated

    def settled(self, problem: Problem, params: Array) -> Family:
        return self.at(self.best(self.summer(problem, params), self._anchor(params))[0]) if self.concentrated else self

    def cross_information(self, problem: Problem, params: Array) -> Array:
        """Return `cross_curvature` summed against the Jacobian, ``(batch, p)``."""
        mean = problem.mean

        def part(block: Block) -> tuple[Array]:
            eta, jacobian = mean.value_and_jacobian(params, block)
            return (matvec(jacobian, weigh(self.cross_curvature(block, eta), block.weights)),)

        return problem.rows.reduce(part)[0]

    @np.errstate(all="ignore")
    def summed(self, problem: Problem, params: Array, weight: Weight | None) -> tuple[Array, ...]:
        summed, anchor = self.summer(problem, params), self._anchor(params)
        best, curvature = self.best(summed, anchor)
        fixed = self.at(best)
        value, gradient, *matrix = replace(problem, loss=fixed).derivatives(params, weight)
        (shift,) = summed(lambda part: (part.remainder(best[:, None]) - part.remainder(anchor[:, None]),))
        unit = np.ravel(self.unit)
        gain = unit / np.ravel(fixed.unit)
        if weight == "step_weights" and not self.orthogonal:
            # The Schur complement, less a term that vanishes at the optimum and would only make it indefinite.
            cross = fixed.cross_information(problem, params) + 2 * gradient
            cross *= problem.free / np.sqrt(curvature * np.ravel(fixed.unit))[:, None]
            free = matrix[0] * np.outer(problem.free, problem.free)
            safe = dot(cross, matvec(inverse(free), cross)) < 1 - _LEAST_CURVATURE
            cross = np.where(safe[:, None], cross, 0)
            matrix = [matrix[0] - cross[:, :, None] * cross[:, None]]
        return gain * value + unit * shift, gain[:, None] * gradient, *(gain[:, None, None] * part for part in matrix)


def _slopes(value: Array, part: Conditional) -> tuple[Array, ...]:
    return *part.slopes(value), *part.evidence(value)


@dataclass(frozen=True)
class MaximumLikelihood(Nuisance):
    """Estimates a `TwoPartFamily`'s own parameter. The state is that parameter."""

    family: TwoPartFamily

    def update(self, problem: Problem, params: Array, last: Array | None) -> Array:
        start = np.ones(len(params)) if last is None else last[:, 0]
        return self.family.best(self.family.summer(problem, params), start)[0][:, None]

    def impose(self, problem: Problem, params: Array, state: Array) -> Problem:
        return replace(problem, loss=self.family.at(state))

    def concentrate(self, problem: Problem) -> Problem:
        return replace(problem, loss=replace(cast(TwoPartFamily, problem.loss), concentrated=True))

    def values(self, state: Array) -> dict[str, Array]:
        return {self.family.parameter: state[:, 0]}
