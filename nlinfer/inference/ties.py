"""Quantile fits of a heavily tied response, whose estimates jump between values instead of varying smoothly."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.rows import Block, Rows
from nlinfer.inference.covariance import Covariance, critical_value
from nlinfer.inference.estimate import Estimate, refit
from nlinfer.solvers.starts import thin

#: Beyond this many rows an estimate seldom jumps, and resampling is left out.
MOST_ROWS = 2**16


def _tied_pairs(values: Array, blur: Array | float) -> Array:
    """Count each member's pairs of equal values; NaN equals nothing."""
    ordered, position = np.sort(values, -1), np.arange(1, values.shape[-1])
    return (position - np.maximum.accumulate(np.where(np.diff(ordered) <= blur, 0, position), -1)).sum(-1)


def tie_spacing(estimate: Estimate, q: float, residuals: Callable[[Block], Array]) -> Array:
    """Return the typical gap between each member's responses if they are heavily tied, and otherwise NaN."""
    block = thin(estimate.problem.rows, 2000)
    errors = residuals(block)
    y = np.where(np.isnan(errors), np.nan, block.y)
    count = np.count_nonzero(y == y, axis=-1)
    pairs, forced = count * (count - 1) / 2, special.comb(estimate.rank * count / estimate.nobs, 2)
    blur = 1e-9 * np.nansum(np.abs(errors), -1, keepdims=True) / count[:, None]
    # Tied residuals matter once a tie holds as large a share of the rows as sampling moves the quantile by.
    lumpy = (_tied_pairs(errors, blur) - forced - 1) / pairs > np.sqrt(q * (1 - q) / estimate.nobs) / 2
    spacing = np.full(len(y), np.nan)
    for i in np.flatnonzero(lumpy | ((_tied_pairs(y, 0) - 2) / pairs > 0.08)):
        gaps = np.diff(np.unique(y[i, y[i] == y[i]]))
        spacing[i] = np.median(gaps) if len(gaps) else np.nan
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
    worth = len(block.y) / dependence
    size = int(max(min(worth, 1000), worth / 16, min(10 * estimate.rank[0], len(block.y))))
    index = np.random.default_rng(0).integers(len(block.y), size=(int(np.clip(2**18 // size, 64, 400)), size))
    drawn = block._replace(groups=None).take(index)
    moves = refit(estimate, drawn._replace(x=np.moveaxis(drawn.x, 0, 1)), len(index)) - estimate.params
    reach = np.zeros(len(critical))
    for j, level in enumerate(special.ndtr(critical * np.sqrt(size / worth))):
        if len(found := moves[np.isfinite(moves[:, j]), j]) and np.isfinite(level):
            reach[j] = np.abs(np.quantile(found, [1 - level, level], method="nearest")).max()
    return np.nan_to_num(moves), reach


def widen(covariance: Covariance, q: float, members: Array) -> Covariance:
    """Add variance to some `members` until each 95% interval holds its bootstrap percentile interval."""
    middle, identity = covariance.middle.copy(), np.eye(covariance.middle.shape[-1])
    critical = critical_value(covariance.df(identity), 0.05)
    for i in members:
        estimate = covariance.estimate.members(slice(i, i + 1))
        whitener, curvature = estimate.whitener[0], np.linalg.pinv(covariance.bread[i])
        # How much more the scores vary than those of independent rows.
        dependence = np.trace(curvature @ middle[i] @ curvature) / (q * (1 - q) * estimate.rank[0])
        moves, reach = _jumps(estimate, critical[i], max(dependence, 1) if covariance.name != "robust" else 1)
        live = whitener.diagonal() != 0
        for j in np.flatnonzero(live):
            # The margin keeps the value jumped to inside the interval.
            lacking = (1.02 * reach[j] / critical[i, j]) ** 2 - whitener[:, j] @ middle[i] @ whitener[:, j]
            if lacking > 0:
                # Adding it along whole replicates moves the other parameters as they really move with this one.
                far = moves[np.abs(moves[:, j]) >= reach[j]]
                move = np.zeros(len(live))
                move[live] = np.linalg.solve(whitener[np.ix_(live, live)].T, (far / far[:, j, None]).mean(0)[live])
                middle[i] += lacking * np.outer(move, move)
    note = ", widened to hold the bootstrap's percentile intervals because the response is heavily tied"
    return replace(covariance, middle=middle, description=covariance.description + note)
