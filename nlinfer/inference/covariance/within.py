"""The small-sample corrections of a sandwich, allowing for absorbed effects.

Effects that lie within the clusters need no correction (Pustejovsky and Tipton 2018). The others have a leverage in
each unit, by which the whitened design is inflated before the usual correction for its own leverage.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.effects import Factors
from nlinfer.core.linalg import dot, narrow_gram, weigh
from nlinfer.core.means import Linear
from nlinfer.core.pieces import Piece
from nlinfer.core.projection import Projection
from nlinfer.core.rows import Block, LocalRows
from nlinfer.inference.absorbed import AbsorbedEstimate
from nlinfer.inference.covariance.base import Freedom
from nlinfer.inference.covariance.condensed import as_member, condense
from nlinfer.inference.covariance.sandwich import Dependence, IndependentRows, Meat, Whiten, summed_curvature
from nlinfer.inference.effect_leverage import Units, inflation
from nlinfer.inference.estimate import Estimate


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


def _further_columns(factors: Factors, weights: Array | None, units: Units) -> Array:
    """Return whitened columns that stand for the factors beside the largest, in the order of the `units`."""
    basis = weigh(Projection(factors, weights).basis(), None if weights is None else np.sqrt(weights))
    return np.reshape([units.pieces.arrange(column, factors.pieces) for column in basis], basis.shape)


def inflated_rows(
    estimate: AbsorbedEstimate, units: Units, whiten: Whiten, power: float
) -> tuple[Block, Array | float]:
    """Return all the whitened rows, in the order of the `units` and without a batch axis, and their `summed_curvature`.

    Their scores are multiplied by ``(I - H) ** -power``, for each unit's block H of the effects' hat matrix. Where the
    factors beside the largest are small, further columns take their place, so that their leverage is exact.
    """
    rows, factors, weights = estimate.informative, estimate.mean.factors, estimate.mean.fit.weights
    assert isinstance(rows, LocalRows)
    exact = power and 0 < len(factors.others) * rows.count <= thresholds.EXACT_LEVERAGE_ENTRIES
    chosen = [k for k in units.crossed if power and (k == factors.active[0] or not exact)]
    inflate = inflation(factors, weights, units, chosen)

    def read(stretch: slice) -> Block:
        return whiten(rows.take(stretch))._replace(clusters=None).members(0)

    white = units.pieces.arrange_rows(read)
    x = np.vstack([white.x, _further_columns(factors, weights, units)]) if exact else white.x

    def adjust(piece: Piece) -> Array | float:
        curvature = summed_curvature(as_member(white.take(piece.rows)))
        inflate(piece, [*x[:, piece.rows], *([white.y[piece.rows]] if power == 1 else [])])
        return curvature

    return Block(white.y, x, clusters=units.clusters), sum(units.pieces.map(adjust))


def _counted_effects(estimate: AbsorbedEstimate, crossed: list[int]) -> int:
    """Return the effects that CR1 counts: one constant, and those that do not lie within the clusters."""
    factors = estimate.mean.factors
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
        correction, units = self.inner.correction, Units.of(estimate.mean.factors, estimate.informative)
        block, curvature = inflated_rows(estimate, units, whiten, correction.power)
        if correction.counts_parameters and block.clusters is not None:
            estimate = replace(estimate, absorbed_rank=_counted_effects(estimate, units.crossed))
        block = block if block.clusters is None else condense(block, units.pieces)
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
