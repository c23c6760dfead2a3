"""The test of a curve against a constant.

Under that null a midpoint, a slope or a peak's place is not identified, so the F statistic does not have the F law
(Davies 1987). Its law is simulated instead, by fitting the curve to flat data on the same designs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.means import Linear
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, row_weights
from nlinfer.families.base import Family
from nlinfer.inference.estimate import Estimate, batch_size
from nlinfer.solvers.solve import solve

#: Fits the curve to each member of a batch as the model does, search and all, and returns the summed losses.
Fitter = Callable[[Problem], Array]

#: Flat data sets for each size of group. They leave a test at 5% within one point of its level.
_REPLICATES = 2000
#: Not one of the seeds that simulated data are commonly made with, which would then be their own replicates.
_SEED = 19870433
#: Long groups get fewer, to keep to this many rows in all, but never fewer than the second.
_MOST_ROWS, _FEWEST_REPLICATES = 2**18, 200
#: Groups whose numbers of rows are within this factor share a simulation.
_SIZE_CLASS = 1.5
#: Beyond this fraction of the replicates, the law of the log p-value is extrapolated as an exponential.
_TAIL = 0.05
#: The groups that look flat, at this nominal level, lend their level and scatter to the simulation.
_LOOKS_FLAT = 0.01


def _ones(block: Block) -> Block:
    return block._replace(x=np.ones((1, block.y.shape[-1])))


def _sums(block: Block) -> tuple[Array, Array]:
    return weigh(block.y, block.weights).sum(-1), weigh(np.ones(block.y.shape), block.weights).sum(-1)


def constant_fit(problem: Problem) -> tuple[Array, Array]:
    """Return each member's best constant predictor, ``(batch, 1)``, and its summed loss."""
    null = replace(problem, mean=Linear(1), rows=problem.rows.transform(_ones), bounds=None)
    total, weight = problem.rows.reduce(_sums)
    level = cast(Family, problem.loss).link.predictor(np.reshape(total / weight, (-1, 1)))
    if problem.loss.quadratic:
        return level, null.value(level)
    solution = solve(null, level)
    return solution.params, solution.value


@np.errstate(all="ignore")
def f_statistic(problem: Problem, value: Array) -> tuple[Array, Array]:
    """Return the F statistic of each member's summed loss against a constant's, and minus the log of its nominal p."""
    extra, spare = max(int(problem.free.sum()) - 1, 1), problem.rows.sizes - int(problem.free.sum())
    flat = constant_fit(problem)[1]
    unexplained = np.where(spare > 0, np.where(flat > 0, np.clip(value / flat, 0, 1), 1 + 0 * value), np.nan)
    statistic = (1 / unexplained - 1) * spare / extra
    return statistic, -np.log(special.betainc(spare / 2, extra / 2, unexplained))


def _flat_copies(estimate: Estimate, members: Array, rng: np.random.Generator) -> Problem:
    """Return flat data on the designs of some members: normal for least squares, and otherwise their own, shuffled."""
    problem = estimate.problem.members(members)
    block = problem.rows.whole()
    shape = len(members), block.y.shape[-1]
    # In the order of the design, with any padding last, so that the draws do not depend on the order of the rows.
    keys = [block.y, *np.moveaxis(block.x, -2, 0), row_weights(block) == 0]
    block = block.take_by_member(np.lexsort([np.broadcast_to(key, shape) for key in keys]))
    weights = np.broadcast_to(row_weights(block), shape)
    if problem.loss.quadratic:
        variance = 2 * estimate.solution.value[members, None] / (problem.rows.sizes[:, None] - problem.free.sum())
        spread = np.sqrt(np.where(variance > 0, variance, 1) / np.where(weights > 0, weights, np.inf))
        block = block._replace(y=constant_fit(problem)[0] + spread * rng.standard_normal(shape))
    else:
        block = block._replace(x=block.take_by_member(np.argsort(rng.random(shape) + (weights == 0))).x)
    return replace(problem, rows=LocalRows(block))


def _upper_tail(observed: Array, null: Array) -> Array:
    """Return the fraction of `null` at or above each of `observed`, with no floor."""
    null = np.sort(null[np.isfinite(null)])
    if not len(null):
        return np.full(len(observed), np.nan)
    counted = 1 - np.searchsorted(null, observed) / len(null)
    start = int((1 - _TAIL) * len(null))
    # Far out, the true p-value is a multiple of the nominal one, so the scale of its logarithm is at least one.
    scale = max(float(np.mean(null[start:] - null[start])), 1.0)
    extrapolated = (1 - start / len(null)) * np.exp(-np.maximum(observed - null[start], 0) / scale)
    return np.where(observed > null[start], extrapolated, counted)


@np.errstate(all="ignore")
def flat_test(estimates: list[Estimate], fit: Fitter) -> tuple[Array, Array]:
    """Return the statistic and the p-value of each member of each batch, in turn."""
    parts = [f_statistic(estimate.problem, estimate.solution.value) for estimate in estimates]
    statistic, surprise = (np.concatenate(part) for part in zip(*parts, strict=True))
    sizes = np.concatenate([estimate.nobs for estimate in estimates])
    batch = np.arange(len(estimates)).repeat([len(estimate.params) for estimate in estimates])
    position = np.arange(len(batch)) - np.searchsorted(batch, batch)
    classes = np.where(np.isnan(surprise), np.nan, np.floor(np.log(sizes) / np.log(_SIZE_CLASS)))
    pvalues = np.full(len(batch), np.nan)
    for size_class in np.unique(classes[~np.isnan(classes)]):
        own, rng = np.flatnonzero(classes == size_class), np.random.default_rng(_SEED)
        flat = own[surprise[own] < -np.log(_LOOKS_FLAT)]
        count = np.clip(_MOST_ROWS // sizes[own].max(), _FEWEST_REPLICATES, _REPLICATES)
        lenders = flat if len(flat) else own
        lenders, null = lenders[np.arange(count) * len(lenders) // count], []
        for i in np.unique(batch[lenders]):
            members, room = position[lenders[batch[lenders] == i]], batch_size(estimates[i].problem.rows.count)
            for start in range(0, len(members), room):
                copies = _flat_copies(estimates[i], members[start : start + room], rng)
                null.append(f_statistic(copies, fit(copies))[1])
        pvalues[own] = _upper_tail(surprise[own], np.concatenate(null))
    return statistic, pvalues
