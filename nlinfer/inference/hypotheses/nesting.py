"""Whether one fit is nested in another, judged by what the two can fit and not by their formulas."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import diagonal, dot, orthogonalize
from nlinfer.core.means import Linear, Mean
from nlinfer.core.outliers import observed
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.errors import UnpairedRowsError
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.hypotheses.vanishing import SAME_CURVE, Vanishing, nudged, shape_parameters
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve
from nlinfer.solvers.starts.find import find_start

#: A start that has not met the smaller fit in this many iterations is better replaced by another.
_ITERATIONS = 200
#: It follows a parameter if it leaves less than this of its tangent. A curve's tangents are known less exactly.
_LINEAR_TOLERANCE, _CURVE_TOLERANCE = 1e-11, 1e-6


def _difference(weights: bool, mine: Block, theirs: Block) -> Block:
    first, second = (1.0 if block.weights is None or not weights else block.weights for block in (mine, theirs))
    return mine._replace(
        y=~np.isclose(observed(mine), observed(theirs), rtol=1e-14, atol=0)
        | ~np.isclose(first, second, rtol=1e-12, atol=0)
    )


def same_rows(first: Problem, second: Problem, weights: bool = True) -> bool:
    """Whether two problems have the same responses, and the same `weights`, in the same order."""
    if first.rows.count != second.rows.count:
        return False
    try:
        differences = first.rows.transform(partial(_difference, weights), second.rows)
        return not differences.reduce(lambda block: (block.y.sum(),))[0]
    except UnpairedRowsError:
        return False


def _chase(inner: Mean, params: Array, mine: Block, theirs: Block) -> Block:
    return mine._replace(y=inner.value(params, theirs)[0], weights=None)


def _tangents(outer: Mean, at: Array, inner: Mean, params: Array, mine: Block, theirs: Block) -> Block:
    parts = (
        outer.value_and_jacobian(at, mine)[1].reshape(outer.size, -1),
        inner.value_and_jacobian(params, theirs)[1].reshape(inner.size, -1),
    )
    return Block(mine.y, np.concatenate(parts))


def _reproduce(chase: Problem, starts: Iterable[Array]) -> Array | None:
    """Return parameters at which the larger model meets the smaller one's fitted values, if a start leads to any."""
    tolerance = SAME_CURVE * chase.rows.reduce(lambda block: (block.y @ block.y,))[0] + 1e-24
    for start in starts:
        found = solve(chase, chase.clip(start), _ITERATIONS)
        if found.value[0] <= tolerance:
            return found.params
    return None


def _starts(chase: Problem, fitted: Array, shared: Array) -> Iterator[Array]:
    """Yield the larger fit; then the smaller fit's values with the usual neutral ones for the rest; then a search."""
    yield fitted
    if not shape_parameters(chase):
        return
    for others in (fitted, 1.0, 0.0):
        yield np.where(np.isnan(shared), others, shared)
    yield find_start(chase, np.full(fitted.shape, np.nan), thresholds.SEARCH_ROWS[0])[0]


def _vanishing(chase: Problem, fitted: Array, params: Array) -> tuple[list[int], Array]:
    """List parameters that may take any value while the smaller fit is still met, and return such a point."""
    which: list[int] = []
    for j in shape_parameters(chase):
        pinned = chase.pin(j, nudged(chase, fitted, j)[0, j])
        found = _reproduce(pinned, (params, fitted))
        if found is not None:
            which, chase, params = [*which, j], pinned, found
    return which, params


class Nested(NamedTuple):
    """A smaller fit in a larger one's parameters, with the restrictions' Jacobian or else what vanishes under them."""

    solution: Solution
    jacobian: Array
    vanishing: Vanishing | None = None


def nesting(full: Estimate, restricted: Estimate, shared: Array) -> Nested | None:
    """Return how one fit is nested in another, or None if it is not.

    The larger model must reproduce the smaller one's fitted values, and there follow each of its parameters.
    `shared`, ``(1, p)``, holds the smaller fit's values of the parameters that have the same name, and NaN elsewhere.
    """
    outer, inner = full.problem, restricted.problem
    chase = replace(
        outer, loss=Gaussian(), rows=outer.rows.transform(partial(_chase, inner.mean, restricted.params), inner.rows)
    )
    params = _reproduce(chase, _starts(chase, full.params, shared))
    if params is None:
        return None
    which, params = _vanishing(chase, full.params, params)
    solution = replace(restricted.solution, params=params, history=[], information=None)
    size = outer.mean.size
    rows = outer.rows.transform(partial(_tangents, outer.mean, params, inner.mean, restricted.params), inner.rows)
    both = Problem(Linear(size + inner.mean.size), Gaussian(), rows)
    free, zeros = np.r_[outer.free, inner.free], np.zeros((1, both.mean.size))
    free[which] = False
    whitener, null = orthogonalize(
        both.triangle(zeros) * free, _LINEAR_TOLERANCE if outer.mean.linear else _CURVE_TOLERANCE
    )
    if diagonal(whitener)[0, size:].any():
        return None
    if which:
        count = int(outer.free.sum()) - int(restricted.rank[0])
        vanishing = Vanishing(which, params, null[0, size:, :size][inner.free])
        return Nested(solution, np.zeros((max(count, 0), size)), vanishing)
    # In whitened coordinates, the restrictions are the complement of the smaller model's tangents.
    axes = full.whitener[0]
    if full.separating.any():  # an infinite coefficient is still one to restrict
        axes = replace(outer, loss=Gaussian()).identified(full.params)[0][0]
    live = diagonal(axes) != 0
    unwhiten = np.linalg.inv(axes[np.ix_(live, live)].T).T
    tangents = null[0, size:, :size][inner.free][:, live] @ unwhiten
    lengths = np.sqrt(dot(tangents, tangents))
    kept = min(int(restricted.rank[0]), np.count_nonzero(lengths))
    complement = (
        np.linalg.svd(tangents[lengths > 0] / lengths[lengths > 0, None])[2][kept:] if kept else np.eye(live.sum())
    )
    jacobian = np.zeros((len(complement), size))
    jacobian[:, live] = complement @ unwhiten.T
    return Nested(solution, jacobian)
