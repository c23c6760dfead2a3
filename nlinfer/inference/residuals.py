"""Residuals of a single fit, on scales that make rows comparable."""

from __future__ import annotations

from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import times
from nlinfer.core.losses import Huber, Loss, Quantile
from nlinfer.core.means import Mean
from nlinfer.core.outliers import observed
from nlinfer.core.rows import Block, Rows
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.whitening import whitened


def is_robust(loss: Loss) -> bool:
    """Whether the loss bounds each row's pull, and assumes no law for the response."""
    return isinstance(loss, (Huber, Quantile))


def precision(loss: Loss, weights: Array | None) -> Array | float:
    """Return the factor by which a row's weight scales its residual."""
    return 1.0 if weights is None else weights if isinstance(loss, Quantile) else np.sqrt(weights)


def mean_response(mean: Mean, loss: Loss, params: Array, block: Block) -> Array:
    """Return the mean of each fitted row's response."""
    return loss.link.expand(mean.value(params, block)[0])[0]


def weighted_residuals(mean: Mean, loss: Loss, params: Array, block: Block) -> Array:
    """Return residuals at a weight of one; exactly zero where the fit passes through the row."""
    residual = observed(block) - mean_response(mean, loss, params, block)
    return np.where(np.abs(residual) <= 1e-11 * np.abs(block.y), 0, residual) * precision(loss, block.weights)


def _single(mean: Mean, loss: Loss, params: Array, raw: bool, white: Block, block: Block) -> Block:
    y = white.y[0]
    if is_robust(loss):
        residual = weighted_residuals(mean, loss, params, block)
        # The side on which rounding leaves an interpolated row means nothing.
        y = residual if raw else y * (residual != 0)
    return Block(y, white.x[0], clusters=block.clusters)


def score_rows(estimate: Estimate, raw: bool = False) -> Rows:
    """Return `whitened` rows without the batch axis: Pearson residuals in ``y``, orthonormal columns in ``x``.

    A robust loss bounds those residuals, to their sign or to its cutoff, unless they are asked for `raw`.
    """
    problem = estimate.problem
    return whitened(estimate).transform(
        partial(_single, problem.mean, problem.loss, estimate.params, raw), problem.rows
    )


def working_weights(loss: Loss, eta: Array, block: Block) -> Array:
    """Return each row's weight in J'WJ."""
    weights = times(loss.expand(block.y, eta).information, block.weights)
    return np.ones(len(block.y)) if weights is None else weights
