"""Whether one fit is nested in another, judged by what the two can fit and not by their formulas."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, dot, orthogonalize
from nlinfer.core.means import Linear, Mean
from nlinfer.core.outliers import observed
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.errors import UnpairedRowsError
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.estimate import Estimate
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve

#: The larger model reproduces the smaller if their squared difference is below this fraction of the fit's.
_REPRODUCED = 1e-14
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


def nesting(full: Estimate, restricted: Estimate) -> tuple[Array, Solution] | None:
    """Return the Jacobian of the restrictions that turn one fit into another, and the other in its parameters.

    The larger model must reproduce the smaller one's fitted values, and there follow each of its parameters.
    Otherwise the result is None.
    """
    outer, inner = full.problem, restricted.problem
    chase = replace(
        outer, loss=Gaussian(), rows=outer.rows.transform(partial(_chase, inner.mean, restricted.params), inner.rows)
    )
    found = solve(chase, full.params)
    if not found.value[0] <= _REPRODUCED * chase.rows.reduce(lambda block: (block.y @ block.y,))[0] + 1e-24:
        return None
    size = outer.mean.size
    rows = outer.rows.transform(partial(_tangents, outer.mean, found.params, inner.mean, restricted.params), inner.rows)
    both = Problem(Linear(size + inner.mean.size), Gaussian(), rows)
    free, zeros = np.r_[outer.free, inner.free], np.zeros((1, both.mean.size))
    whitener, null = orthogonalize(
        both.triangle(zeros) * free, _LINEAR_TOLERANCE if outer.mean.linear else _CURVE_TOLERANCE
    )
    if diagonal(whitener)[0, size:].any():
        return None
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
    return jacobian, replace(restricted.solution, params=found.params, history=[], information=None)
