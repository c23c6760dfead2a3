"""Change points at which a curve jumps.

The loss is a step function of such a parameter, so no slope leads to its optimum. It is tried in the gaps between
the rows instead, with the other parameters refitted, and reported in the middle of the best gap.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.algebra import Call, Node, calls, names
from nlinfer.core.curves import Curve, Expression, Submodels
from nlinfer.core.means import Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, row_weights, thin
from nlinfer.solvers.loop import Solution, merge
from nlinfer.solvers.solve import solve

#: Every gap is tried up to this many to each side. Beyond, each trial is the second factor further out.
_NEAR_GAPS, _GROWTH = 64, 1.15
#: A side is left once the loss has risen by this many times that of an average row.
_HOPELESS = 150
#: A curve jumps if it moves by this fraction of its range, when a row is crossed by the second fraction of a gap.
_JUMP, _CROSSING = 1e-3, 1e-7
#: The iterations of each refit, the standard errors by which it may miss its optimum, and the moves to a better gap.
_ITERATIONS, _TOLERANCE, _MOST_MOVES = 30, 0.03, 20
#: Newton steps that find where a row changes sides. One is enough unless the parameter is transformed.
_NEWTON_STEPS = 30


@dataclass(frozen=True)
class Held(Mean):
    """A mean in which some parameters have no slope, so that each member keeps the values that it starts with."""

    mean: Mean
    positions: list[int]

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.mean.size

    @property
    def accuracy(self) -> float:
        return self.mean.accuracy

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        eta, jacobian = self.mean.value_and_jacobian(params, block)
        jacobian[:, self.positions] = 0
        return eta, jacobian


class Scan(NamedTuple):
    """Fits with a change point in each of some stretches, which adjoin.

    Attributes
    ----------
    edges : ndarray, (k + 1,)
    params : ndarray, (k, p)
    value : ndarray, (k,)
        Infinite where it was not worth trying.
    """

    edges: Array
    params: Array
    value: Array


def _tests(curve: Expression, name: str) -> list[Node]:
    """Return the parts of an expression that hold a parameter, and whose sign the curve depends on."""
    found: list[Node] = [Call("-", call.args) for call in calls(curve.tree, "<", "<=", ">", ">=")]
    found += [call.args[0] for call in calls(curve.tree, "sign")]
    return [node for node in found if name in names(node)]


def suspects(mean: Mean) -> list[int]:
    """Return the positions of the parameters that may move a jump."""
    if isinstance(mean, Expression):
        return [j for j in np.flatnonzero(mean.corners).tolist() if _tests(mean, mean.parameters[j])]
    if isinstance(mean, Submodels):
        return [mean.places[j].start for j in suspects(mean.curve) if mean.designs[j] is None]
    return mean.order if isinstance(mean, Curve) and mean.opaque else []


def _crossings(mean: Mean, params: Array, j: int, block: Block) -> Array:
    """Return the values of parameter j at which a row changes sides. A function is taken to compare it with x."""
    block = block.members(0)
    real = row_weights(block) > 0
    if isinstance(mean, Submodels):
        first = [place.start for place in mean.places]
        mean, params, j = mean.curve, params[:, first], first.index(j)
    if not isinstance(mean, Expression):
        return np.unique(block.x[:, real])
    found, shape = [], (1, len(real))
    for node in _tests(mean, mean.parameters[j]):
        test, arguments = Expression(node, mean.parameters, mean.columns), mean.arguments(params, block.x)
        for _ in range(_NEWTON_STEPS):
            value, slope = test.run(arguments, shape, [j])
            step = value / slope[:, 0]
            arguments[j] = arguments[j] - step
            if (settled := ~(np.abs(step) > 1e-10 * np.abs(arguments[j]))).all():
                break
        found.append(arguments[j][settled & np.isfinite(step) & real])
    return np.unique(np.concatenate(found))


def _nearest(crossings: Array, centre: float) -> Array:
    """Keep the sorted `crossings` next to `centre`, and the outermost."""
    place = np.searchsorted(crossings, centre)
    return np.r_[crossings[:1], crossings[max(place - _NEAR_GAPS, 0) : place + _NEAR_GAPS], crossings[-1:]]


def _nearest_in_block(crossings: Callable[[Block], Array], centre: float, block: Block) -> Array:
    return _nearest(crossings(block), centre)


def _edges(problem: Problem, params: Array, j: int) -> Array:
    """Divide a change point's range: at every row nearby, and ever more coarsely beyond."""
    centre = params[0, j]
    parts = problem.rows.map(partial(_nearest_in_block, partial(_crossings, problem.mean, params, j), centre))
    edges = np.unique(_nearest(np.unique(np.concatenate(list(parts))), centre))
    if len(edges) > _NEAR_GAPS:
        for inner, outer in ((edges[1], edges[0]), (edges[-2], edges[-1])):
            ratio = (outer - centre) / (inner - centre)
            if 1 < ratio < np.inf and np.count_nonzero((edges - centre) * (outer - centre) > 0) > _NEAR_GAPS:
                rungs = _GROWTH ** np.arange(1, np.log(ratio) / np.log(_GROWTH))
                edges = np.union1d(edges, centre + (inner - centre) * rungs)
    return edges if problem.bounds is None else np.unique(np.clip(edges, *problem.bounds[:, j]))


def _jumps(problem: Problem, params: Array, j: int) -> bool:
    """Whether the curve jumps as parameter j passes the rows next to it."""
    block = thin(problem.rows, thresholds.SEARCH_ROWS[1]).members(0)
    crossings = _crossings(problem.mean, params, j, block)
    if len(crossings) < 2 or not crossings[0] <= params[0, j] <= crossings[-1]:
        return False
    place = min(max(np.searchsorted(crossings, params[0, j]), 1), len(crossings) - 1)
    beside = crossings[place - 1 : place + 1]
    points = params.repeat(4, 0)
    points[:, j] = (beside[:, None] + np.ptp(beside) * _CROSSING * np.array([-1, 1])).ravel()
    curves = problem.mean.value(problem.clip(points), block)
    return bool(np.abs(curves[1::2] - curves[::2]).max() > _JUMP * np.ptp(curves))


@np.errstate(all="ignore")
def scan(problem: Problem, params: Array, j: int) -> Scan | None:
    """Refit one member, ``(1, p)``, with parameter j in each stretch of its range; None if it moves no jump."""
    if not problem.free[j] or not _jumps(problem, params, j):
        return None
    edges = _edges(problem, params, j)
    if len(edges) < 2:
        return None
    points, value = params.repeat(len(edges) - 1, 0), np.full(len(edges) - 1, np.inf)
    points[:, j] = (edges[1:] + edges[:-1]) / 2
    held = replace(problem, mean=Held(problem.mean, [j]))
    hopeless = problem.value(params)[0] * (1 + _HOPELESS / problem.rows.count)
    length = max(thresholds.RESAMPLE_ENTRIES // (problem.rows.count * problem.mean.size), 1)
    own = min(max(np.searchsorted(edges, params[0, j]), 1), len(points))
    for side in (np.arange(own)[::-1], np.arange(own, len(points))):
        for start in range(0, len(side), length):
            index = side[start : start + length]
            ends = solve(held.members(0 * index), points[index], _ITERATIONS, _TOLERANCE / np.sqrt(problem.rows.count))
            points[index], value[index] = ends.params, np.fmin(ends.value, np.inf)
            if value[index[-1]] > hopeless:
                break
    return Scan(edges, points, value)


def _locate(problem: Problem, solution: Solution, positions: list[int], tol: float | None) -> Solution:
    """Move each change point of one fit to its best gap in turn, until none gains."""
    for _ in range(_MOST_MOVES):
        before = solution.value[0]
        for j in positions:
            found = scan(problem, solution.params, j)
            if found is not None:
                start = found.params[found.value.argmin(), None]
                end = solve(problem.pin(j, start[0, j]), start, None, tol)
                if end.value[0] <= solution.value[0] * (1 + 1e-9) + 1e-300:
                    solution = replace(end, history=solution.history + end.history[-1:], information=None)
        if not solution.value[0] < before * (1 - 1e-9):
            break
    return solution


def locate(problem: Problem, solution: Solution, tol: float | None = None) -> Solution:
    """Put each member's change points, if it has any, in the middle of their best gaps."""
    positions = suspects(problem.mean)
    for i in np.flatnonzero(np.isfinite(solution.value)) if positions else ():
        index = np.array([i])
        own = solution if len(solution.params) == 1 else solution.members(index)
        solution = merge(solution, index, _locate(problem.members(index), own, positions, tol), np.ones(1, bool))
    return solution
