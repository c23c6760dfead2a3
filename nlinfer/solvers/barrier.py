"""Linear predictors under a link that can take the mean out of its range, such as a binomial's logarithm.

The usual start may then be invalid, and the optimum may lie on the edge. Moving each response a little toward their
average puts a logarithmic barrier at that edge, and the fit follows its path (Nocedal and Wright 2006, chapter 19).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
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
from nlinfer.solvers.solve import solve

#: The fractions by which the responses are moved. The last changes no printed digit.
_BARRIERS = np.geomspace(1e-1, 1e-9, 9)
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


def _constant(family: Family, shift: float, block: Block) -> Block:
    return block._replace(y=family.link.predictor(block.extras["average"]) - shift, offset=None)


def _valid_start(problem: Problem) -> Array:
    """Return the fit that is closest to the average, less whichever end of any offset leaves every mean valid."""
    ends = list(
        problem.rows.map(lambda block: [0, 0] if block.offset is None else np.percentile(block.offset, [0, 100]))
    )
    starts = []
    for shift in {np.min(ends), np.max(ends)}:
        rows = problem.rows.transform(partial(_constant, cast(Family, problem.loss), shift))
        starts.append(solve(replace(problem, loss=Gaussian(), rows=rows)).params)
    return np.where(np.isfinite(problem.value(starts[0]))[:, None], starts[0], starts[-1])


@np.errstate(all="ignore")
def finish_inside(problem: Problem, solution: Solution) -> Solution:
    """Solve the members that `solution` has left unconverged, keeping every mean within its range."""
    index = np.flatnonzero(~solution.converged)
    part = problem.members(index)
    part = replace(part, rows=part.rows.collapsed())
    sums = part.rows.reduce(lambda block: (weigh(block.y, block.weights).sum(-1), row_weights(block).sum(-1)))
    part = replace(part, rows=part.rows.transform(partial(_with_average, np.asarray(sums[0] / sums[1]))))
    params, iterations = _valid_start(part), np.zeros(len(index), int)
    for fraction in _BARRIERS:
        stage = replace(part, loss=_Barrier(cast(Family, part.loss), fraction))
        end = iterate(stage, LineSearch(tol=_TOLERANCE), params, _ITERATIONS)
        params, iterations = end.params, iterations + end.iterations
    value = part.value(params)
    found = Solution(params, value, end.converged, iterations, [(value[0], params[0])], method="barrier")
    return merge(solution, index, found, end.converged | ~(solution.value[index] < value))
