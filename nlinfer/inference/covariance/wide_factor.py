"""The sandwich of a design with a wide factor, from sums within its levels and not products of its dummies.

A design's whitened columns can be rotated into one for each level, and what the levels leave of the other columns.
Each row has a part in only one of the former, so the meat costs no more than it would without the factor.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.codes import stretches
from nlinfer.core.effects import level_key
from nlinfer.core.linalg import dot, narrow_gram, transpose
from nlinfer.core.rows import Block, LocalRows, add_up
from nlinfer.core.threads import parallel_map
from nlinfer.inference.absorbed import AbsorbedEstimate
from nlinfer.inference.covariance.base import Freedom, default_freedom, unit_length
from nlinfer.inference.covariance.bell_mccaffrey import BellMcCaffrey, light_variance
from nlinfer.inference.covariance.cluster_blocks import LIGHT, SamplingUnits, Stack
from nlinfer.inference.covariance.condensed import as_member, condense
from nlinfer.inference.covariance.sandwich import Meat, Whiten, blind_directions
from nlinfer.inference.covariance.within import Delegating, inflated_rows
from nlinfer.inference.effect_leverage import Units, row_leverages
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.whitening import leverage_factor, whitening


@dataclass(frozen=True, kw_only=True)
class WideEstimate(Estimate):
    """An ordinary estimate, which was found with its wide factor absorbed.

    Attributes
    ----------
    narrow : AbsorbedEstimate
        That fit.
    rotation : ndarray, (p, p)
        Turns the whitened columns into one for each level, followed by the narrow fit's.
    columns : ndarray, (levels,)
        The coefficient of each level: its dummy's, or for a baseline the intercept's.
    """

    narrow: AbsorbedEstimate
    rotation: Array
    columns: Array


@dataclass(frozen=True)
class _Projected:
    """The degrees of freedom of the narrow fit, for directions that have no part in the levels."""

    inner: Freedom
    axes: Array

    @property
    def description(self) -> str:
        return self.inner.description

    @property
    def normal(self) -> bool:
        return self.inner.normal

    def __call__(self, directions: Array) -> tuple[Array, Array | float]:
        return self.inner(directions @ self.axes.T)

    def of_trace(self, directions: Array) -> float:
        return self.inner.of_trace(directions @ self.axes.T)


def _fourth_powers(directions: Array, x: Array, hat: Array, ceiling: Array) -> Array:
    """Return each direction's sum of ``2 * ceiling * (direction @ x) ** 4``, from fourth moments if those are fewer."""
    first, second = np.triu_indices(len(x))
    if len(first) > len(directions):
        stack = Stack(x[None, :, None], x[:1, None], np.where(ceiling > 0, hat, 1)[None, None], False)
        return light_variance(directions[None, :, None], [stack])[0]
    pairs = directions[:, first] * directions[:, second] * np.where(first == second, 1, 2)
    scaled = x * np.sqrt(np.sqrt(ceiling))
    products = np.empty((len(first), x.shape[1]))
    for product, i, j in zip(products, first, second, strict=True):
        np.multiply(scaled[i], scaled[j], out=product)
    return 2 * dot(pairs @ narrow_gram(products), pairs)


def _light_variance(estimate: WideEstimate, directions: Array, rows: Block, hat: Array) -> Array:
    """Return the `light_variance` of each coefficient, whose direction has a part in its level and the baseline.

    `rows` holds the narrow whitened columns, with the levels as its clusters and their own column as its weights.
    """
    levels, columns = len(estimate.columns), estimate.columns
    x, codes, own = rows.x, np.asarray(rows.clusters), np.asarray(rows.weights)
    ceiling, shared = leverage_factor(hat) * (hat < LIGHT), directions[:, levels:]
    total = _fourth_powers(shared, x, hat, ceiling)

    def gain(without: Array, part: Array) -> Array:
        return 2 * (np.square(np.square(without + part)) - np.square(np.square(without)))

    in_level = np.einsum("km,km->m", shared[columns].T.take(codes, 1), x)
    parts = directions[columns, np.arange(levels)].take(codes) * own
    total[columns] += np.bincount(codes, gain(in_level, parts) * ceiling, levels)
    baseline = int(columns.argmin())
    others, index = np.delete(columns, baseline), np.flatnonzero(codes == baseline)
    parts = np.outer(directions[others, baseline], own[index])
    total[others] += gain(shared[others] @ x[:, index], parts) @ ceiling[index]
    return total


def _survey(
    estimate: WideEstimate, power: float, directions: Array | None, level_column: Array, rows: slice
) -> tuple[tuple[Any, ...], Stack]:
    """Return some rows' sums for the meat in the rotated columns, and the heavy rows in the whitened ones."""
    block, levels = estimate.narrow.mean.rows.take(rows), len(estimate.columns)
    white = whitening(estimate.narrow)(block)
    x, y, codes, own = white.x[0], white.y[0], block.extras[level_key(0)], level_column[rows]
    hat = own * own + np.einsum("km,km->m", x, x)
    inflation = leverage_factor(hat)
    squares = y * y * (inflation ** (2 * power) if power else inflation > 0)
    scaled = own * squares
    by_level = np.array([np.bincount(codes, scaled * column, levels) for column in (own, *x)])
    light = 0.0 if directions is None else _light_variance(estimate, directions, Block(y, x, own, clusters=codes), hat)
    heavy = np.flatnonzero(hat >= LIGHT)
    dense = estimate.rotation[codes[heavy]].T * own[heavy] + estimate.rotation[levels:].T @ x[:, heavy]
    stack = Stack(dense[None, :, None], y[None, None, heavy], hat[None, None, heavy], True)
    return (by_level, narrow_gram(x, squares), light), stack


@dataclass(frozen=True)
class AroundFactor(Delegating):
    """Independent rows, or clusters that contain the levels of a wide factor. Anything else takes the usual way."""

    @np.errstate(all="ignore")
    def meat(self, estimate: Estimate, whiten: Whiten, joint: bool = False) -> Meat:
        found = None
        if isinstance(estimate, WideEstimate):
            found = self._of_clusters(estimate) if self.clustered else self._of_rows(estimate, whiten)
        return self.inner.meat(estimate, whiten, joint) if found is None else found

    def _of_clusters(self, estimate: WideEstimate) -> Meat | None:
        narrow, levels = estimate.narrow, len(estimate.columns)
        rows = narrow.informative.with_clusters_of(estimate.informative)
        units = Units.of(narrow.mean.factors, rows)
        if units.crossed:
            return None
        block = condense(inflated_rows(narrow, units, whitening(narrow), 0)[0], units.pieces)
        meat = self.inner.meat(replace(narrow, informative=LocalRows(block)), as_member)
        of_levels, axes = estimate.rotation[:levels], estimate.rotation[levels:]
        blind = (of_levels.T @ of_levels)[None] + (0 if meat.blind is None else axes.T @ meat.blind @ axes)
        return Meat(axes.T @ meat.matrix @ axes, meat.curvature, blind, _Projected(meat.freedom, axes), meat.detail)

    def _of_rows(self, estimate: WideEstimate, whiten: Whiten) -> Meat:
        narrow, rotation, correction = estimate.narrow, estimate.rotation, self.inner.correction
        own = np.sqrt(row_leverages(narrow.mean.factors, narrow.mean.fit.weights))
        directions = unit_length(transpose(estimate.whitener))
        rotated = directions[0] @ rotation.T if correction.bell_mccaffrey else None
        survey = partial(_survey, estimate, correction.power, rotated, own)
        sums, stacks = zip(*parallel_map(survey, stretches(len(own))), strict=True)
        by_level, among, light = add_up(sums)
        matrix = rotation.T @ np.block([[np.diag(by_level[0]), by_level[1:].T], [by_level[1:], among]]) @ rotation
        if correction.counts_parameters:
            matrix *= estimate.nobs / np.maximum(estimate.nobs - estimate.rank, 1)
        heavy = [stack for stack in stacks if stack.y.size]
        blind = sum(blind_directions(stack.x[:, :, 0], stack.hat[:, 0]) for stack in heavy)
        freedom: Freedom = default_freedom(estimate)
        if correction.bell_mccaffrey:
            units = SamplingUnits.of(estimate.informative, whiten, len(rotation), clustered=False)
            freedom = BellMcCaffrey(heavy, units, (directions[:, :, None], light[None]))
        return Meat(matrix[None], np.zeros(()), np.asarray(blind) if np.any(blind) else None, freedom, "")
