"""Linear predictors under a link that can take the mean out of its range, such as a binomial's logarithm.

The usual start may then be invalid, and the optimum may lie on the edge. Moving each response a little toward their
average puts a logarithmic barrier at that edge, and the fit follows its path (Nocedal and Wright 2006, chapter 19).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import cast

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.loss import Derivatives, Loss
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, row_weights
from nlinfer.families.base import Family
from nlinfer.families.gaussian import Gaussian
from nlinfer.solvers.loop import Solution, iterate, merge
from nlinfer.solvers.smooth.second_order import LineSearch

#: The fractions by which the responses are moved. The last changes no printed digit, and is repeated so that any
#: parameter of the family's own can settle.
_BARRIERS = (*np.geomspace(1e-1, 1e-7, 7), 1e-7, 1e-7, 1e-7)
#: The multiples of the average response that are tried as a constant start.
_FACTORS = (1, 1e-2, 1e2, 1e-6)
#: The limits of each stage. Rounding in a mean that is next to its edge allows no tighter tolerance.
_ITERATIONS, _TOLERANCE = 100, 1e-8
#: Steps take the curvature to be at least this fraction of the information, times the barrier.
_LEAST_CURVATURE = 0.1


@dataclass(frozen=True)
class _Barrier(Loss):
    """A family's loss of responses that are moved by a `fraction` toward their extra "average"."""

    family: Family
    fraction: float

    def _moved(self, block: Block) -> Block:
        return block._replace(y=block.y + self.fraction * (block.extras["average"] - block.y))

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        terms = self.family.derivatives(self._moved(block), eta)
        information = weigh(np.ones(eta.shape), terms.information)
        curvature = weigh(np.ones(eta.shape), self.curvature(block, eta))
        return terms._replace(step_weights=np.maximum(curvature, _LEAST_CURVATURE * self.fraction * information))

    def curvature(self, block: Block, eta: Array) -> Array | None:
        return self.family.curvature(self._moved(block), eta)

    def start(self, block: Block) -> Array:
        return self.family.start(block)

    def members(self, index: slice | Array) -> Loss:
        return replace(self, family=cast(Family, self.family.members(index)))


def _with_average(average: Array, block: Block) -> Block:
    return block.with_extras(average=average[..., None] * np.ones(block.y.shape))


def _constant(family: Family, factor: float, shift: float, block: Block) -> Block:
    return block._replace(y=family.link.predictor(factor * block.extras["average"]) - shift, offset=None)


def _offset_range(block: Block) -> tuple[float, float]:
    return (0, 0) if block.offset is None else (block.offset.min(), block.offset.max())


def _valid_start(problem: Problem, last: Array, solve: Callable[[Problem], Solution]) -> Array:
    """Return a fit that is close to a constant and gives every row a valid mean; failing that, the `last` one."""
    ends = list(problem.rows.map(_offset_range))
    start, lacking = last.copy(), np.ones(len(last), bool)
    for factor, shift in product(_FACTORS, sorted({np.min(ends), np.max(ends)})):
        rows = problem.rows.transform(partial(_constant, cast(Family, problem.loss), factor, shift))
        trial = solve(replace(problem, loss=Gaussian(), rows=rows)).params
        valid = lacking & np.isfinite(problem.value(trial))
        start[valid], lacking = trial[valid], lacking & ~valid
        if not lacking.any():
            break
    return start


@np.errstate(all="ignore")
def finish_inside(problem: Problem, solution: Solution, solve: Callable[[Problem], Solution]) -> Solution:
    """Solve any members that `solution` has left unconverged, if their means may have met the edge of their range."""
    if not (problem.mean.linear and problem.loss.can_leave_support) or solution.converged.all():
        return solution
    index = np.flatnonzero(~solution.converged)
    part = problem.members(index)
    sums = part.rows.reduce(lambda block: (weigh(block.y, block.weights).sum(-1), row_weights(block).sum(-1)))
    part = replace(part, rows=part.rows.transform(partial(_with_average, np.asarray(sums[0] / sums[1]))))
    params, iterations = _valid_start(part, solution.params[index], solve), np.zeros(len(index), int)
    for fraction in _BARRIERS:
        stage = replace(part, loss=_Barrier(cast(Family, part.loss.settled(part, params)), fraction))
        end = iterate(stage, LineSearch(tol=_TOLERANCE), params, _ITERATIONS)
        params, iterations = end.params, iterations + end.iterations
        if not (end.converged.any() or end.iterations.max() < _ITERATIONS):
            break
    value = part.value(params)
    found = Solution(params, value, end.converged, iterations, [(value[0], params[0])])
    return merge(solution, index, found, end.converged | ~(solution.value[index] < value))
