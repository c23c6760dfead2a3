"""Newton's method on a linear mean's coefficients and the logarithm of its family's own parameter together.

It takes one pass a step, where the concentrated loss takes several. It is only a shortcut: where it does not reach
a maximum inside the parameter's range, the concentrated loss is solved instead.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import matvec, times, weigh
from nlinfer.core.loss import Derivatives, Loss, Weight
from nlinfer.core.means import Linear, Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.families.concentrated import TwoPartFamily
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve

#: From a pilot fit, Newton's method needs about five iterations. One that takes this many is heading for an edge.
_MOST_ITERATIONS = 12
#: A parameter that ends up this many times smaller or larger than the pilot's had a poor start, or has run off.
_MOST_CHANGE = 20


@dataclass(frozen=True)
class _Extended(Mean):
    """A linear mean, with a last parameter that it ignores."""

    inner: Linear

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.inner.size + 1

    @property
    def linear(self) -> bool:
        return True

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        eta, x = self.inner.value_and_jacobian(params[:, :-1], block)
        return eta, np.vstack([x, np.zeros(x.shape[-1])])


@dataclass(frozen=True)
class _Joint(Loss):
    """The negative log-likelihood of a single fit, whose last parameter is the log of a factor on the family's."""

    family: TwoPartFamily
    mean: Linear

    coupled = True
    floor = -np.inf

    @property
    def receding(self) -> tuple[int, ...]:
        return self.family.receding

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        return self.family.derivatives(block, eta)

    def curvature(self, block: Block, eta: Array) -> Array | None:
        return self.family.curvature(block, eta)

    def start(self, block: Block) -> Array:
        return self.family.start(block)

    def summed(self, problem: Problem, params: Array, weight: Weight | None) -> tuple[Array, ...]:
        mean, anchor = self.mean, np.reshape(self.family.own, (1, 1))
        value = anchor * np.exp(params[:, -1:])
        family = self.family.at(value)

        def part(block: Block) -> tuple[Array, ...]:
            eta, x = mean.value_and_jacobian(params[:, :-1], block)
            terms, own = family.derivatives(block, eta), family.conditional(block, family.link.mean(eta))
            (slope, curvature), remainders = own.slopes(value), own.remainder(np.vstack([value, anchor]))
            loss = weigh(terms.value, block.weights).sum(-1) + remainders[0] - remainders[1]
            gradient = np.append(matvec(x, weigh(terms.slope, block.weights)), slope)[None]
            if weight is None:
                return loss, gradient
            matrix = np.empty((1, mean.size + 1, mean.size + 1))
            matrix[0, :-1, :-1] = mean.gram(x, times(family.weights(terms, weight), block.weights))
            cross = matvec(x, weigh(family.cross_curvature(block, eta), block.weights))
            matrix[0, -1] = matrix[0, :, -1] = np.append(cross, curvature)
            return loss, gradient, matrix

        return problem.rows.reduce(part)


def solve_jointly(problem: Problem, start: Array, tol: float | None) -> tuple[Solution, Array] | None:
    """Return a single fit's solution and its family's parameter, ``(1, 1)``, or None if this way does not serve."""
    mean, family = problem.mean, problem.loss
    if type(mean) is not Linear or len(start) > 1 or problem.bounds is not None:
        return None
    if not (isinstance(family, TwoPartFamily) and family.orthogonal and family.own > 0):
        return None
    joint = Problem(_Extended(mean), _Joint(replace(family, concentrated=False), mean), problem.rows)
    found = solve(joint, np.c_[start, 0], _MOST_ITERATIONS, tol)
    change = found.params[:, -1:]
    # A step leaves out the last parameter where the likelihood is not concave in it.
    if not (found.converged[0] and found.model["whitener"][0, -1, -1] and abs(change.item()) < np.log(_MOST_CHANGE)):
        return None
    history = [(value, point[:-1]) for value, point in found.history]
    return replace(found, params=found.params[:, :-1], history=history), family.own * np.exp(change)
