"""The small-sample corrections of a sandwich, allowing for absorbed effects.

Effects that lie within the clusters need no correction (Pustejovsky and Tipton 2018). The others have a leverage in
each unit, by which the whitened design is inflated before the usual correction for its own leverage.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.effects import Factors, Projection
from nlinfer.core.linalg import dot, weigh
from nlinfer.core.means import Linear
from nlinfer.core.rows import Block, LocalRows
from nlinfer.inference.absorbed import AbsorbedEstimate
from nlinfer.inference.covariance.base import Freedom
from nlinfer.inference.covariance.condensed import as_member, condense
from nlinfer.inference.covariance.sandwich import Dependence, IndependentRows, Meat, Whiten, summed_curvature
from nlinfer.inference.effect_leverage import crossed_factors, inflation
from nlinfer.inference.estimate import Estimate
from nlinfer.solvers.absorbed import narrow_gram


@dataclass(frozen=True)
class _Rescaled:
    """Degrees of freedom from an inflated design, whose Gram `matrix` is not the identity that they assume.

    Dividing by its square undoes the inflation. Rows of one level also share a residual, which costs one power.
    """

    inner: Freedom
    matrix: Array
    power: int
    normal = False

    @property
    def description(self) -> str:
        return self.inner.description

    def _padded(self, directions: Array) -> Array:
        """Give the directions no part in the columns that stand for effects."""
        return directions @ np.eye(directions.shape[-1], len(self.matrix))

    def __call__(self, directions: Array) -> tuple[Array, Array]:
        q, directions = directions.shape[2], self._padded(directions)
        with np.errstate(all="ignore"):
            growth = dot(directions @ self.matrix, directions).sum(-1) / dot(directions, directions).sum(-1)
            eta = (self.inner(directions)[0] + q - 1) * growth**self.power
            return eta - q + 1, (eta - q + 1) / eta

    def of_trace(self, directions: Array) -> float:
        directions = self._padded(directions)
        return self.inner.of_trace(directions) * float(dot(directions @ self.matrix, directions).sum()) ** self.power


def _clusters(estimate: AbsorbedEstimate) -> Array | None:
    """Return the rows' clusters: the very codes of a factor, if they are its levels."""
    if not estimate.informative.clustered:
        return None
    clusters = np.concatenate(list(estimate.informative.map(lambda block: np.asarray(block.clusters))))
    return next((codes for codes in estimate.mean.factors.codes if np.array_equal(codes, clusters)), clusters)


def inflated_rows(estimate: AbsorbedEstimate, whiten: Whiten, power: float) -> tuple[Block, Array | float]:
    """Return all the whitened rows, without a batch axis, and their `summed_curvature`.

    Their scores are multiplied by ``(I - H) ** -power``, for each unit's block H of the effects' hat matrix. Where the
    factors beside the largest are small, further columns take their place, so that their leverage is exact.
    """
    count, start, clusters = estimate.informative.count, 0, _clusters(estimate)
    size, factors, weights = estimate.problem.mean.size, estimate.mean.factors, estimate.mean.fit.weights
    largest, *others = factors.active
    levels, further = sum(factors.sizes[k] for k in others), np.empty((0, count))
    if power and 0 < levels * count <= thresholds.EXACT_LEVERAGE_ENTRIES:
        further = weigh(Projection(factors, weights).basis(), None if weights is None else np.sqrt(weights))
        factors = Factors([factors.codes[largest]], [factors.sizes[largest]])
    inflate = inflation(factors, weights, clusters) if power else None
    x, y = np.empty((size + len(further), count)), np.empty(count)
    x[size:] = further
    curvature: Array | float = 0.0
    for block in estimate.informative.map(whiten):
        rows = slice(start, start + block.y.shape[-1])
        x[:size, rows], y[rows], start = block.x[0], block.y[0], rows.stop
        curvature = curvature + summed_curvature(block)
    if inflate is not None:
        for column in [*x, y] if power == 1 else x:
            inflate(column)
    return Block(y, x, clusters=clusters), curvature


def _counted_effects(estimate: AbsorbedEstimate, clusters: Array) -> int:
    """Return the effects that CR1 counts: one constant, and those that do not lie within the clusters."""
    factors, crossed = estimate.mean.factors, crossed_factors(estimate.mean.factors, clusters)
    if len(crossed) == len(factors.active):
        return estimate.absorbed_rank
    return 1 + sum(int(np.count_nonzero(factors.counts[k])) - 1 for k in crossed)


@dataclass(frozen=True)
class Delegating(Dependence):
    """Independent rows or clusters, as `inner` has them, with another way to their meat."""

    inner: IndependentRows

    @property
    def clustered(self) -> bool:  # type: ignore[override]
        return self.inner.clustered

    @property
    def independent(self) -> bool:  # type: ignore[override]
        return self.inner.independent

    @property
    def resampling(self) -> str:  # type: ignore[override]
        return self.inner.resampling


@dataclass(frozen=True)
class WithinEffects(Delegating):
    """Independent rows or clusters, in a fit with absorbed effects."""

    @property
    def resampling(self) -> str:  # type: ignore[override]
        return "cluster" if self.clustered else "wild"

    @np.errstate(all="ignore")
    def meat(self, estimate: Estimate, whiten: Whiten, joint: bool = False) -> Meat:
        assert isinstance(estimate, AbsorbedEstimate)
        correction = self.inner.correction
        block, curvature = inflated_rows(estimate, whiten, correction.power)
        if correction.counts_parameters and block.clusters is not None:
            estimate = replace(estimate, absorbed_rank=_counted_effects(estimate, block.clusters))
        block = block if block.clusters is None else condense(block)
        size, width = estimate.problem.mean.size, len(block.x)
        if width > size:
            problem = replace(estimate.problem, mean=Linear(width), bounds=None)
            estimate = replace(estimate, problem=problem, whitener=np.eye(width)[None])
        meat = self.inner.meat(replace(estimate, informative=LocalRows(block)), as_member, joint)
        freedom = meat.freedom
        if correction.bell_mccaffrey:
            freedom = _Rescaled(freedom, narrow_gram(block.x), 2 if self.clustered else 1)
        blind = None if meat.blind is None else meat.blind[:, :size, :size]
        return Meat(meat.matrix[:, :size, :size], np.asarray(curvature), blind, freedom, meat.detail)
