"""The bootstrap of a single fit, with its replicates solved as a batch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.losses import Quantile
from nlinfer.core.rows import Block
from nlinfer.core.threads import progress, serial_blas
from nlinfer.inference.covariance import Covariance
from nlinfer.inference.estimate import Estimate, batch_size, refit
from nlinfer.inference.residuals import mean_response, score_rows
from nlinfer.inference.simulation import simulator
from nlinfer.inference.whitening import leverage, leverage_factor

KINDS = ("pairs", "cluster", "block", "wild", "parametric")


#: Given a generator and a count, returns that many replicates of the parameters.
Draw = Callable[[np.random.Generator, int], Array]


def resampled_units(block: Block, kind: str) -> Array:
    """Return a code for each row; rows with one code are resampled together."""
    position = np.arange(len(block.y))
    if kind == "block":
        return position * int(np.sqrt(len(position))) // len(position)
    return position if block.clusters is None or kind in ("pairs", "parametric") else block.clusters


def _resample(estimate: Estimate, block: Block, units: Array, rng: np.random.Generator, count: int) -> Array:
    size = units.max() + 1
    picks = rng.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
    times_picked = np.bincount(picks.ravel(), minlength=count * size).reshape(count, size).astype(float)
    return refit(estimate, block._replace(weights=weigh(times_picked[:, units], block.weights)), count)


def _multipliers(units: Array, rng: np.random.Generator, count: int) -> Array:
    """Draw from Webb's six points, which have mean 0 and variance 1, and vary enough with few units."""
    points = np.sqrt([0.5, 1, 1.5])
    return rng.choice(np.r_[-points, points], (count, units.max() + 1))[:, units]


def _wild(estimate: Estimate, block: Block, units: Array) -> Draw:
    problem, scores = estimate.problem, score_rows(estimate).whole()
    loss, unshrink = problem.loss, np.sqrt(leverage_factor(leverage(scores)))
    if loss.known_scale:
        # A flipped residual could be a negative count, so each row's pull on the estimate is flipped instead.
        pulls = (scores.x * scores.y * unshrink).T @ estimate.whitener[0]
        return lambda rng, count: problem.clip(estimate.params + _multipliers(units, rng, count) @ pulls)
    mean = mean_response(problem.mean, loss, estimate.params, block)
    residual = (block.y - mean) * unshrink

    def draw(rng: np.random.Generator, count: int) -> Array:
        if isinstance(loss, Quantile) and loss.q != 0.5:
            # These two points keep the q-th quantile of the errors at zero.
            below = rng.random((count, units.max() + 1))[:, units] < loss.q
            errors = 2 * np.where(below, -loss.q, 1 - loss.q) * np.abs(residual)
        else:
            errors = _multipliers(units, rng, count) * residual
        return refit(estimate, block._replace(y=mean + errors), count)

    return draw


def _sampler(estimate: Estimate, kind: str, scale: float) -> Draw:
    block = estimate.problem.rows.whole()
    if kind == "parametric":
        responses = simulator(estimate, block, scale)
        return lambda rng, count: refit(estimate, block._replace(y=responses(rng, count)), count)
    units = resampled_units(block, kind)
    return _wild(estimate, block, units) if kind == "wild" else partial(_resample, estimate, block, units)


def bootstrap(estimate: Estimate, kind: str = "pairs", reps: int = 2000, seed: Any = 0, scale: float = 1.0) -> Array:
    """Return replicates of a single fit's parameters, ``(reps, p)``.

    A replicate is NaN where it did not converge, or its data do not determine the parameter. `kind` is one of
    `KINDS`; "cluster" and "wild" follow the rows' groups, and "parametric" takes the variance or dispersion `scale`.
    """
    size, rng = batch_size(estimate.problem.rows.count * estimate.problem.mean.size), np.random.default_rng(seed)
    counts = [min(size, reps - done) for done in range(0, reps, size)]
    with serial_blas():
        draw = _sampler(estimate, kind, scale)
        return np.concatenate([draw(rng, count) for count in progress(counts, len(counts), "bootstrap")])


def acceleration(covariance: Covariance, jacobian: Array, kind: str) -> Array:
    """Return BCa's acceleration for each row of `jacobian`: a sixth of the skewness of the units' influence."""
    scores = score_rows(covariance.estimate).whole()
    units = resampled_units(scores, kind)
    pulls = covariance.directions(jacobian)[0] @ covariance.bread[0] @ scores.x * scores.y
    influence = np.array([np.bincount(units, row) for row in pulls])
    with np.errstate(all="ignore"):
        return np.nan_to_num((influence**3).sum(1) / (6 * (influence**2).sum(1) ** 1.5))


def percentiles(draws: Array, reach: Array) -> Array:
    """Return quantiles, ``(c, 2)``, of the finite `draws`, ``(reps, c)``, at the normal deviates `reach`."""
    ends = np.full((draws.shape[1], 2), np.nan)
    for j, levels in enumerate(np.broadcast_to(special.ndtr(reach), ends.shape)):
        finite = draws[np.isfinite(draws[:, j]), j]
        if len(finite) and np.isfinite(levels).all():
            ends[j] = np.quantile(finite, levels)
    return ends


def bca_reach(draws: Array, values: Array, accelerations: Array, reach: Array) -> Array:
    """Move the normal deviates `reach`, ``(2,)``, for the bias and skew of `draws` around the estimates `values`."""
    count = np.isfinite(draws).sum(0)
    # Ties count half, and half a draw on each side keeps the share off 0 and 1.
    share = ((draws < values).sum(0) + (draws == values).sum(0) / 2 + 0.5) / (count + 1)
    bias = special.ndtri(share)[:, None]
    return bias + (bias + reach) / np.maximum(1 - accelerations[:, None] * (bias + reach), 1e-3)
