"""The bootstrap of a single fit (Davison and Hinkley 1997), with its replicates solved as a batch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from nlinfer.core import Array, Seed
from nlinfer.core.linalg import weigh
from nlinfer.core.rows import Block
from nlinfer.core.threads import progress, serial_blas
from nlinfer.inference.absorbed import AbsorbedEstimate
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.estimate import Estimate, batch_size, refit
from nlinfer.inference.intervals.absorbed_bootstrap import absorbed_sampler
from nlinfer.inference.measures import Measures
from nlinfer.inference.residuals import mean_response, score_rows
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


def _resample_copies(estimate: Estimate, block: Block, rng: np.random.Generator, count: int) -> Array:
    """Resample rows that have frequencies, by drawing how often each distinct one is picked."""
    frequency = block.extras["frequency"]
    times_picked = rng.multinomial(int(frequency.sum()), frequency / frequency.sum(), count).astype(float)
    return refit(estimate, block._replace(weights=weigh(times_picked, block.weights)), count)


def _multipliers(units: Array, rng: np.random.Generator, count: int) -> Array:
    """Draw from Webb's six points, which have mean 0 and variance 1, and vary enough with few units."""
    points = np.sqrt([0.5, 1, 1.5])
    return rng.choice(np.r_[-points, points], (count, units.max() + 1))[:, units]


def _uniforms(units: Array, rng: np.random.Generator, count: int) -> Array:
    return rng.random((count, units.max() + 1))[:, units]


def _wild(estimate: Estimate, block: Block, units: Array) -> Draw:
    problem, family, scores = estimate.problem, estimate.family, score_rows(estimate).whole()
    unshrink, multipliers = np.sqrt(leverage_factor(leverage(scores))), partial(_multipliers, units)
    if family.support.bounded or not family.refits_wild_errors:
        # A flipped residual could leave the support or bias the fit, so influences are flipped (Kline and Santos 2012).
        influences = (scores.x * scores.y * unshrink).T @ estimate.whitener[0]
        return lambda rng, count: problem.clip(estimate.params + multipliers(rng, count) @ influences)
    mean = mean_response(problem.mean, family, estimate.params, block)
    errors = family.wild_errors((block.y - mean) * unshrink, multipliers, partial(_uniforms, units))
    return lambda rng, count: refit(estimate, block._replace(y=mean + errors(rng, count)), count)


def _sampler(measures: Measures, kind: str) -> tuple[Draw, Block]:
    """Return a source of replicates, and the rows that each one fits."""
    estimate, rows = measures.estimate, measures.estimate.problem.rows
    if isinstance(estimate, AbsorbedEstimate):
        multipliers = partial(_multipliers, resampled_units(block := rows.whole(), kind))
        return absorbed_sampler(estimate, kind, multipliers, measures.simulator), block
    if kind == "pairs" and "frequency" in (block := rows.distinct().whole()).extras:
        return partial(_resample_copies, estimate, block), block
    block = (rows.collapsed() if kind == "cluster" else rows).whole()
    if kind == "parametric":
        responses = measures.simulator()
        return lambda rng, count: refit(estimate, block._replace(y=responses(rng, count)), count), block
    units = resampled_units(block, kind)
    return _wild(estimate, block, units) if kind == "wild" else partial(_resample, estimate, block, units), block


def replicates(measures: Measures, kind: str, reps: int, seed: Seed) -> Array:
    """Return replicates of a single fit's parameters, ``(reps, p)``.

    A replicate is NaN where it did not converge, or its data do not determine the parameter. `kind` is one of
    `KINDS`; "cluster" and "wild" follow the rows' clusters.
    """
    with serial_blas():
        (draw, block), rng = _sampler(measures, kind), np.random.default_rng(seed)
        size = batch_size(len(block.y) * measures.estimate.problem.mean.size)
        counts = [min(size, reps - done) for done in range(0, reps, size)]
        return np.concatenate([draw(rng, count) for count in progress(counts, len(counts), "bootstrap")])


def acceleration(covariance: FitCovariance, jacobian: Array, kind: str) -> Array:
    """Return BCa's acceleration for each row of `jacobian`: a sixth of the skewness of the units' influence."""
    scores = score_rows(covariance.estimate).whole()
    units = resampled_units(scores, kind)
    influences = covariance.directions(jacobian)[0] @ covariance.bread[0] @ scores.x * scores.y
    influence = np.array([np.bincount(units, row) for row in influences])
    with np.errstate(all="ignore"):
        return np.nan_to_num((influence**3).sum(1) / (6 * (influence**2).sum(1) ** 1.5))


def percentiles(draws: Array, deviates: Array) -> Array:
    """Return quantiles, ``(c, 2)``, of the finite `draws`, ``(reps, c)``, at the normal deviates `deviates`."""
    ends = np.full((draws.shape[1], 2), np.nan)
    for j, levels in enumerate(np.broadcast_to(special.ndtr(deviates), ends.shape)):
        finite = draws[np.isfinite(draws[:, j]), j]
        if len(finite) and np.isfinite(levels).all():
            ends[j] = np.quantile(finite, levels)
    return ends


def bca_deviates(draws: Array, values: Array, accelerations: Array, deviates: Array) -> Array:
    """Move the normal deviates `deviates`, ``(2,)``, for the bias and skew of `draws` around the estimates `values`."""
    count = np.isfinite(draws).sum(0)
    # Ties count half, and half a draw on each side keeps the fraction off 0 and 1.
    fraction = ((draws < values).sum(0) + (draws == values).sum(0) / 2 + 0.5) / (count + 1)
    bias = special.ndtri(fraction)[:, None]
    return bias + (bias + deviates) / np.maximum(1 - accelerations[:, None] * (bias + deviates), 1e-3)
