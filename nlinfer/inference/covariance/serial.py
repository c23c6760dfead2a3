"""The meat for rows in time order, under Bartlett's weights (Newey and West 1987)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import gram
from nlinfer.core.rows import Block, add_up
from nlinfer.inference.covariance.base import default_freedom
from nlinfer.inference.covariance.sandwich import Dependence, Meat, Whiten, blind_directions, summed_curvature
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.whitening import leverage


def _bartlett(scores: Array, lags: Array) -> Array:
    """Return the autocovariances under Bartlett's weights, as the Gram matrix of moving sums: any lag costs one.

    Each member has its own number of `lags`.
    """
    length, matrix = scores.shape[-1], np.empty((*scores.shape[:2], scores.shape[1]))
    for count in np.unique(lags):
        members = np.broadcast_to(lags == count, len(scores))
        running = np.cumsum(scores if members.all() else scores[members], -1)
        sums = np.concatenate([running, running[..., -1:].repeat(count, -1)], -1)
        sums[..., count + 1 :] -= running[..., : length - 1]
        matrix[members] = gram(sums) / (count + 1)
    return matrix


def _serial_part(
    whiten: Callable[[Block], Block], lags: Array, joint: bool, raw: Block
) -> tuple[tuple[Any, ...], Array, Array]:
    block = whiten(raw)
    scores = block.x * block.y[:, None]
    scores = scores.reshape(1, -1, scores.shape[-1]) if joint else scores
    sums = _bartlett(scores, lags), summed_curvature(block), blind_directions(block.x, leverage(block))
    most = lags.max()
    return sums, scores[..., :most].copy(), scores[..., max(scores.shape[-1] - most, 0) :].copy()


def bartlett_sums(estimate: Estimate, whiten: Whiten, lags: Array, joint: bool) -> tuple[Array, Array, Array]:
    """Return the matrix, the curvature and the blind directions of a `Meat`, over each member's `lags`."""
    most = int(lags.max())
    sums, heads, tails = zip(*estimate.informative.map(partial(_serial_part, whiten, lags, joint)), strict=True)
    (matrix, curvature, blind), before = add_up(sums), tails[0]
    for head, tail in zip(heads[1:], tails[1:], strict=True) if most else ():
        # Pairs of rows on the two sides of a join between blocks.
        across = np.concatenate([before, head], -1)
        matrix += _bartlett(across, lags) - _bartlett(before, lags) - _bartlett(head, lags)
        before = np.concatenate([before, tail], -1)[..., -most:]
    return matrix, curvature, blind


def default_lags(nobs: Array) -> Array:
    """Return Newey and West's (1994) rule for the number of lags."""
    return (4 * (nobs / 100) ** (2 / 9)).astype(int)


@dataclass(frozen=True)
class SerialCorrelation(Dependence):
    """Rows up to `maxlags` apart may be correlated. If `corrected`, the meat is multiplied by ``n / (n - p)``."""

    maxlags: int
    corrected: bool = False

    resampling = "block"

    def meat(self, estimate: Estimate, whiten: Whiten, joint: bool = False) -> Meat:
        nobs, lags = estimate.nobs, np.array([self.maxlags])
        matrix, curvature, blind = bartlett_sums(estimate, whiten, lags, joint)
        if self.corrected:
            matrix = matrix * (nobs / np.maximum(nobs - estimate.rank, 1))[: len(matrix), None, None]
        detail = f", Bartlett weights over {self.maxlags} lag{'s' * (self.maxlags != 1)}"
        return Meat(matrix, curvature, blind if np.any(blind) else None, default_freedom(estimate), detail)
