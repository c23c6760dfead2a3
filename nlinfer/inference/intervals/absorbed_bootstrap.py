"""Replicates of a fit with absorbed effects. Each refit estimates the effects afresh."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.rows import Block
from nlinfer.errors import InputError
from nlinfer.families.base import RowDraws, Simulator
from nlinfer.inference.absorbed import AbsorbedEstimate
from nlinfer.inference.covariance.within import inflated_rows
from nlinfer.inference.effect_leverage import Units
from nlinfer.inference.estimate import undetermined
from nlinfer.inference.whitening import leverage, leverage_factor, whitening
from nlinfer.solvers.absorbed import fit_effects
from nlinfer.solvers.set_aside import fit_informative

#: A replicate's tolerance is far below the noise of resampling.
_TOLERANCE = 1e-6


def _refit(estimate: AbsorbedEstimate, block: Block) -> Array:
    """Return the coefficients for other responses or weights, with NaN for those that they do not determine."""
    mean = estimate.mean
    block = block if block.weights is None else block.take(np.flatnonzero(block.weights))
    found = fit_informative(mean.loss, block, mean.factors.sizes, partial(fit_effects, tol=_TOLERANCE))
    if found is None or not found.fit.solution.converged[0]:
        return np.full(mean.size, np.nan)
    lost = undetermined(found.fit.null[None], estimate.aliased)[0]
    return np.where(lost, np.nan, found.fit.solution.params[0] - (0 if mean.bias is None else mean.bias))


def _resample(estimate: AbsorbedEstimate, block: Block, rng: np.random.Generator) -> Array:
    clusters = np.asarray(block.clusters)
    size = clusters.max() + 1
    times_picked = np.bincount(rng.integers(size, size=size), minlength=size).astype(float)
    return _refit(estimate, block._replace(weights=weigh(times_picked[clusters], block.weights)))


def _influences(estimate: AbsorbedEstimate) -> Array:
    """Return each row's influence on the coefficients, ``(n, p)``, with the shrinkage of its residual undone."""
    units = Units.of(estimate.mean.factors, estimate.informative)
    block, curvature = inflated_rows(estimate, units, whitening(estimate), 0.5)
    size = estimate.mean.size
    bread = np.linalg.pinv(np.asarray(curvature)[0]) if np.ndim(curvature) else np.eye(size)
    # In a cluster, a further column may be an effect that lies within it, whose leverage shrinks no sum of scores.
    own = block if block.clusters is None else block._replace(x=block.x[:size])
    scores = block.x[:size] * block.y * np.sqrt(leverage_factor(leverage(own)))
    return np.column_stack(list(map(units.pieces.restore, scores))) @ bread @ estimate.whitener[0]


def absorbed_sampler(
    estimate: AbsorbedEstimate, kind: str, multipliers: RowDraws, simulator: Callable[[], Simulator]
) -> Callable[[np.random.Generator, int], Array]:
    """Return a source of replicates. A wild one flips each row's influence, which is a refit for least squares."""
    block = estimate.problem.rows.whole()
    if kind == "wild":
        with np.errstate(all="ignore"):
            influences = _influences(estimate)
        return lambda rng, count: estimate.params + multipliers(rng, count) @ influences
    if kind == "cluster":
        return lambda rng, count: np.array([_resample(estimate, block, rng) for _ in range(count)])
    if kind == "parametric":
        responses = simulator()
        return lambda rng, count: np.array([_refit(estimate, block._replace(y=y)) for y in responses(rng, count)])
    raise InputError(
        f"the {kind} bootstrap would break up the absorbed levels, and so misjudge the errors. Pass kind='wild', or "
        "fit with cluster= to resample whole clusters."
    )
