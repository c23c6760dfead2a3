"""The small-sample corrections of a sandwich, allowing for absorbed effects.

Effects that lie within the clusters need no correction (Pustejovsky and Tipton 2018). The others have a leverage in
each unit, by which the whitened design is inflated before the usual correction for its own leverage.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import dot, gram
from nlinfer.core.rows import Block, LocalRows
from nlinfer.inference.absorbed import AbsorbedEstimate
from nlinfer.inference.covariance.base import Freedom
from nlinfer.inference.covariance.condensed import as_member, condense
from nlinfer.inference.covariance.sandwich import Dependence, IndependentRows, Meat, Whiten, summed_curvature
from nlinfer.inference.effect_leverage import crossed_factors, inflate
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

    def __call__(self, directions: Array) -> tuple[Array, Array]:
        q = directions.shape[2]
        with np.errstate(all="ignore"):
            inflation = dot(directions @ self.matrix, directions).sum(-1) / dot(directions, directions).sum(-1)
            eta = (self.inner(directions)[0] + q - 1) * inflation**self.power
            return eta - q + 1, (eta - q + 1) / eta

    def of_trace(self, directions: Array) -> float:
        return self.inner.of_trace(directions) * float(dot(directions @ self.matrix, directions).sum()) ** self.power


def whitened_whole(estimate: Estimate, whiten: Whiten) -> tuple[Block, Array | float]:
    """Return all the whitened rows of a single fit, without a batch axis, and their `summed_curvature`."""
    count, start = estimate.informative.count, 0
    x, y = np.empty((estimate.problem.mean.size, count)), np.empty(count)
    clusters = np.empty(count, np.intp) if estimate.informative.clustered else None
    curvature: Array | float = 0.0
    for block in estimate.informative.map(whiten):
        rows = slice(start, start + block.y.shape[-1])
        x[:, rows], y[rows], start = block.x[0], block.y[0], rows.stop
        curvature = curvature + summed_curvature(block)
        if clusters is not None:
            clusters[rows] = block.clusters
    return Block(y, x, clusters=clusters), curvature


def _counted_effects(estimate: AbsorbedEstimate, clusters: Array) -> int:
    """Return the effects that CR1 counts: one constant, and those that do not lie within the clusters."""
    factors, crossed = estimate.mean.factors, crossed_factors(estimate.mean.factors, clusters)
    if len(crossed) == len(factors.active):
        return estimate.absorbed_rank
    return 1 + sum(np.count_nonzero(factors.counts[k]) - 1 for k in crossed)


@dataclass(frozen=True)
class WithinEffects(Dependence):
    """Independent rows or clusters, in a fit with absorbed effects."""

    inner: IndependentRows

    @property
    def clustered(self) -> bool:  # type: ignore[override]
        return self.inner.clustered

    @property
    def independent(self) -> bool:  # type: ignore[override]
        return self.inner.independent

    @property
    def resampling(self) -> str:  # type: ignore[override]
        return "cluster" if self.clustered else "wild"

    @np.errstate(all="ignore")
    def meat(self, estimate: Estimate, whiten: Whiten, joint: bool = False) -> Meat:
        assert isinstance(estimate, AbsorbedEstimate)
        correction = self.inner.correction
        block, curvature = whitened_whole(estimate, whiten)
        if correction.power:
            columns = [*block.x, block.y] if correction.power == 1 else list(block.x)
            inflate(estimate.mean.factors, estimate.mean.fit.weights, columns, block.clusters)
        if correction.counts_parameters and block.clusters is not None:
            estimate = replace(estimate, absorbed_rank=_counted_effects(estimate, block.clusters))
        block = block if block.clusters is None else condense(block)
        meat = self.inner.meat(replace(estimate, informative=LocalRows(block)), as_member, joint)
        if correction.bell_mccaffrey:
            meat = meat._replace(freedom=_Rescaled(meat.freedom, gram(block.x), 2 if self.clustered else 1))
        return meat._replace(curvature=np.asarray(curvature))
