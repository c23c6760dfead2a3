"""Quantile fits of a heavily tied response, whose estimates jump between values instead of varying smoothly."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from nlinfer.core import Array, thresholds
from nlinfer.core.distributions import critical_value
from nlinfer.core.linalg import median_size
from nlinfer.core.rows import Block, Rows, thin
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.estimate import Estimate, batch_size, refit

#: Beyond this many rows an estimate seldom jumps, and resampling is left out.
MOST_ROWS = 2**16
#: The chance that two responses are equal at which they count as tied: that of about twelve equally common values.
_TIED_RESPONSES = 0.08
#: A sample that shows less than this fraction of heavy ties rules them out. Otherwise all the rows decide.
_WORTH_COUNTING = 0.2
#: Of more rows than this, the fraction of tied pairs is known to a fraction of a percent from these.
_COUNTED_ROWS = 2**21
#: Residuals within this fraction of a typical one, or moves within it of each other, are tied.
_TIE_WIDTH = 1e-9
#: A replicate has all the rows up to this many, and then at least the second fraction of them,
#: and at least the third number for each parameter.
_REPLICATE_ROWS, _REPLICATE_FRACTION, _ROWS_PER_PARAMETER = 1000, 1 / 16, 10
#: The replicates draw this many rows between them, and number between the two limits.
_DRAWN_ROWS, _REPLICATES = 2**18, (64, 400)
#: The margin that keeps the value jumped to inside the interval.
_MARGIN = 1.02
#: A linear program takes so many small steps that its batches pay to be this much larger than others.
_BATCH_MULTIPLE = 8


def _tied_pairs(values: Array, tolerance: Array | float) -> Array:
    """Count each member's pairs of equal values; NaN equals nothing."""
    ordered, position = np.sort(values, -1), np.arange(1, values.shape[-1])
    return (position - np.maximum.accumulate(np.where(np.diff(ordered) <= tolerance, 0, position), -1)).sum(-1)


def _tiedness(estimate: Estimate, q: float, y: Array, errors: Array) -> Array:
    """Return how tied some rows are, on a scale where heavy ties exceed one. NaN marks padding."""
    count = np.count_nonzero(y == y, axis=-1)
    pairs, forced = count * (count - 1) / 2, special.comb(estimate.rank * count / estimate.nobs, 2)
    tolerance = _TIE_WIDTH * median_size(np.nan_to_num(errors))[:, None]
    # Tied residuals matter once a tie holds as large a fraction of the rows as sampling moves the quantile by.
    of_residuals = (_tied_pairs(errors, tolerance) - forced - 1) / pairs / (np.sqrt(q * (1 - q) / estimate.nobs) / 2)
    return np.fmax(of_residuals, (_tied_pairs(y, 0) - 2) / pairs / _TIED_RESPONSES)


def _typical_gap(y: Array) -> float:
    """Return the median, over rows, of the distance to the nearest other value, which no outlier moves."""
    values, counts = np.unique(y, return_counts=True)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    nearest = np.minimum(gaps[:-1], gaps[1:]).repeat(counts)
    return float(np.quantile(nearest, 0.5, method="lower")) if len(values) > 1 else np.nan


def tie_spacing(estimate: Estimate, q: float, residuals: Callable[[Block], Array]) -> Array:
    """Return the typical gap between each member's responses if they are heavily tied, and otherwise NaN."""
    rows, spacing = estimate.problem.rows, np.full(len(estimate.params), np.nan)

    def measured(block: Block) -> Array:
        errors = residuals(block)
        return np.stack([np.where(np.isnan(errors), np.nan, block.y), errors])

    y, errors = measured(thin(rows, thresholds.PROPOSAL_ROWS))
    tiedness = _tiedness(estimate, q, y, errors)
    if rows.count > thresholds.PROPOSAL_ROWS and (tiedness > _WORTH_COUNTING).any():
        y, errors = rows.sample(_COUNTED_ROWS).collect(measured)
        tiedness = _tiedness(estimate, q, y, errors)
    for i in np.flatnonzero(tiedness > 1):
        spacing[i] = _typical_gap(y[i, y[i] == y[i]])
    return spacing


def _ordered(rows: Rows) -> Block:
    """Return one member's real rows, in an order that the order of the data does not change."""
    block = rows.sample(rows.count).whole().members(0)
    if block.weights is not None:
        block = block.take(np.flatnonzero(block.weights)[np.argsort(block.weights[block.weights > 0])])
    return block.take(np.lexsort((*block.x, block.y)))


def _jumps(estimate: Estimate, critical: Array, dependence: float) -> tuple[Array, Array]:
    """Return bootstrap replicates less the estimate, and how far each parameter's percentile interval reaches.

    Of many rows a replicate draws only some, which magnifies its noise. Its percentiles are then read
    nearer the middle, where fewer replicates suffice.
    """
    block = _ordered(estimate.problem.rows)
    effective_rows = len(block.y) / dependence
    least = min(_ROWS_PER_PARAMETER * estimate.rank[0], len(block.y))
    size = int(max(min(effective_rows, _REPLICATE_ROWS), effective_rows * _REPLICATE_FRACTION, least))
    index = np.random.default_rng(0).integers(
        len(block.y), size=(int(np.clip(_DRAWN_ROWS // size, *_REPLICATES)), size)
    )
    block, together = block._replace(clusters=None), _BATCH_MULTIPLE * batch_size(size * len(block.x))
    batches = np.split(index, range(together, len(index), together))
    moves = np.concatenate([refit(estimate, block.take_by_member(own), len(own)) for own in batches]) - estimate.params
    half_width = np.zeros(len(critical))
    for j, level in enumerate(special.ndtr(critical * np.sqrt(size / effective_rows))):
        if len(found := moves[np.isfinite(moves[:, j]), j]) and np.isfinite(level):
            half_width[j] = np.abs(np.quantile(found, [1 - level, level], method="nearest")).max()
    return np.nan_to_num(moves), half_width


def widen(covariance: FitCovariance, q: float, members: Array) -> FitCovariance:
    """Add variance to some `members` until each 95% interval holds its bootstrap percentile interval."""
    whitened, identity = covariance.whitened.copy(), np.eye(covariance.whitened.shape[-1])
    critical = critical_value(covariance.df(identity), 0.05)
    for i in members:
        estimate = covariance.estimate.members(slice(i, i + 1))
        whitener, curvature = estimate.whitener[0], np.linalg.pinv(covariance.bread[i])
        # How much more the scores vary than those of independent rows.
        dependence = np.trace(curvature @ whitened[i] @ curvature) / (q * (1 - q) * estimate.rank[0])
        moves, half_width = _jumps(estimate, critical[i], 1 if covariance.kind.independent else max(dependence, 1))
        live = whitener.diagonal() != 0
        for j in np.flatnonzero(live):
            lacking = (_MARGIN * half_width[j] / critical[i, j]) ** 2 - whitener[:, j] @ whitened[i] @ whitener[:, j]
            if lacking > 0:
                # Adding it along whole replicates moves the other parameters as they really move with this one.
                far = moves[np.abs(moves[:, j]) >= half_width[j] * (1 - _TIE_WIDTH)]  # rounding must not split a tie
                move = np.zeros(len(live))
                move[live] = np.linalg.solve(whitener[np.ix_(live, live)].T, (far / far[:, j, None]).mean(0)[live])
                whitened[i] += lacking * np.outer(move, move)
    note = ", widened to hold the bootstrap's percentile intervals because the response is heavily tied"
    return replace(covariance, whitened=whitened, description=covariance.description + note)
