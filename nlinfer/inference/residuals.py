"""Residuals of a single fit, on scales that make rows comparable."""

from __future__ import annotations

from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import INTERPOLATED, dot, weigh
from nlinfer.core.loss import Loss
from nlinfer.core.means import Mean
from nlinfer.core.outliers import observed
from nlinfer.core.rows import Block, Rows, row_weights
from nlinfer.families.base import Family
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.whitening import whitened


def mean_response(mean: Mean, family: Family, params: Array, block: Block) -> Array:
    """Return the mean of each fitted row's response."""
    return family.link.mean(mean.value(params, block)[0])


def weighted_residuals(mean: Mean, family: Family, params: Array, block: Block) -> Array:
    """Return residuals at a weight of one; exactly zero where the fit passes through the row."""
    residual = observed(block) - mean_response(mean, family, params, block)
    return np.where(np.abs(residual) <= INTERPOLATED * np.abs(block.y), 0, residual) * family.precision(block.weights)


def _single(mean: Mean, family: Family, params: Array, raw: bool, white: Block, block: Block) -> Block:
    y = white.y[0]
    if family.robust:
        residual = weighted_residuals(mean, family, params, block)
        # The side on which rounding leaves an interpolated row means nothing.
        y = residual if raw else y * (residual != 0)
    return Block(y, white.x[0], clusters=block.clusters)


def score_rows(estimate: Estimate, raw: bool = False) -> Rows:
    """Return `whitened` rows without the batch axis: Pearson residuals in ``y``, orthonormal columns in ``x``.

    A robust loss bounds those residuals, to their sign or to its cutoff, unless they are asked for `raw`.
    """
    single = partial(_single, estimate.problem.mean, estimate.family, estimate.params, raw)
    return whitened(estimate).transform(single, estimate.problem.rows)


def pearson(estimate: Estimate) -> Array:
    """Return the sum of squared Pearson residuals, ``(batch,)``."""
    return whitened(estimate).reduce(lambda block: (dot(block.y, block.y),))[0]


def working_weights(loss: Loss, eta: Array, block: Block) -> Array:
    """Return each row's weight in J'WJ."""
    return weigh(row_weights(block), loss.derivatives(block, eta).information)
