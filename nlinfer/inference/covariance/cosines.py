"""The meat of a time series whose lags are not given.

A short series takes equal-weighted cosines (Lazarus, Lewis, Stock and Watson 2018). Their bias and degrees of freedom
are those that they would have, on this design, if the errors were autoregressive of order one. A long series takes
Bartlett's weights, over enough lags for that autoregression to leave little bias.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import dot, gram
from nlinfer.core.rows import Block, add_up
from nlinfer.inference.covariance.sandwich import Dependence, Meat, Whiten, blind_directions, summed_curvature
from nlinfer.inference.covariance.serial import bartlett_sums, default_lags
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.whitening import leverage

#: A series of up to this many rows takes cosines. Beyond, lags cover as well, and need only one block at a time.
_SHORT_SERIES = 2000
#: The number of cosines is this times ``n ** (2 / 3)``: the rule of Lazarus and others.
_COSINE_RATE = 0.4
#: The fraction of an autoregression's long-run variance that the lags of a long series may miss.
_TOLERATED_BIAS = 0.04
#: The lags span at most this fraction of the series, which leaves nine degrees of freedom.
_MOST_LAGS = 1 / 6
#: The series is taken to span at least this many times its own memory, ``1 / (1 - rho)``.
_FEWEST_MEMORIES = 2
#: Each round of correcting the autocorrelation removes most of the bias that is left.
_BIAS_ROUNDS = 3
#: A direction that keeps less than this fraction of the largest variance is not seen at all.
_UNSEEN = 1e-12


@dataclass(frozen=True)
class SerialFreedom:
    """Degrees of freedom whose reciprocal is a quadratic form, `noise`, in a contrast's whitened direction."""

    noise: Array
    description = "t with the df of an AR(1)"
    normal = False

    def _reciprocal(self, directions: Array) -> Array:
        return dot(directions @ self.noise[:, None], directions)

    def __call__(self, directions: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            eta, q = 1 / self._reciprocal(directions).mean(-1), directions.shape[2]
            return eta - q + 1, (eta - q + 1) / eta

    def of_trace(self, directions: Array) -> float:
        return float(1 / (self._reciprocal(directions[None, None])[0, 0] @ dot(directions, directions)))


def cosine_count(nobs: int) -> int:
    """Return the number of cosines, which is about the number of independent stretches of the series."""
    return max(round(_COSINE_RATE * nobs ** (2 / 3)), 1)


def _correlate(rho: float, series: Array) -> Array:
    """Multiply each of `series` by the correlation matrix of an AR(1), whose inverse is tridiagonal."""
    from scipy.linalg import solveh_banded

    length = series.shape[-1]
    bands = np.outer([-rho, 1 + rho**2], np.ones(length))
    bands[1, [0, -1]] = 1
    return (1 - rho**2) * solveh_banded(bands, series.reshape(-1, length).T).T.reshape(series.shape)


def _autocorrelation(x: Array, residuals: Array) -> float:
    """Return the AR(1) coefficient under which residuals from the orthonormal `x` would show their autocorrelation."""
    length = len(residuals)
    seen, limit = residuals[1:] @ residuals[:-1] / (residuals @ residuals), 1 - _FEWEST_MEMORIES / max(length, 4)
    rho, padded = np.clip(seen, -limit, limit), np.pad(x, [(0, 0), (1, 1)])
    neighbours = (padded[:, 2:] + padded[:, :-2]) / 2
    for _ in range(_BIAS_ROUNDS):
        correlated = _correlate(rho, x)
        absorbed = correlated @ x.T
        products = (length - 1) * rho - 2 * np.sum(neighbours * correlated) + np.sum(absorbed * (neighbours @ x.T))
        expected = products / (length - absorbed.trace()) - 2 * rho / length  # the last term is the bias of a ratio
        rho = np.clip(rho + seen - expected, -limit, limit)
    return float(rho)


def _power(matrix: Array, exponent: float) -> Array:
    """Return a power of a covariance matrix, within its range."""
    values, axes = np.linalg.eigh(matrix)
    seen = values > _UNSEEN * max(values[-1], 1)
    return gram(axes[:, seen], values[seen] ** exponent)


def _cosine_scores(x: Array, residuals: Array) -> tuple[Array, Array]:
    """Return one series' scores, ``(p, cosines)``, whose Gram matrix is the meat, and its `SerialFreedom`'s form."""
    length, count = len(residuals), cosine_count(len(residuals))
    if not (np.isfinite(x).all() and residuals @ residuals > 0 and length > round(np.sum(x * x))):
        return np.full((len(x), count), np.nan), np.full((len(x), len(x)), np.nan)
    angles = np.pi * np.outer(np.arange(1, count + 1), np.arange(length) + 0.5) / length
    loadings = x[:, None] * np.cos(angles) * np.sqrt(2 / count)
    scores, rho = loadings @ residuals, _autocorrelation(x, residuals)
    loadings -= loadings @ x.T @ x  # the scores are these times the errors themselves
    correlated = _correlate(rho, loadings)
    expected = loadings.reshape(len(x), -1) @ correlated.reshape(len(x), -1).T
    seen = _power(expected, 0)
    root = _power(seen @ _correlate(rho, x) @ x.T @ seen, 0.5)
    # The symmetric matrix that takes the expected meat to the true one.
    correction = root @ _power(root @ expected @ root, -0.5) @ root
    axes = np.linalg.eigh(correction)[1]
    between = np.tensordot(axes.T, loadings, 1) @ np.tensordot(axes.T, correlated, 1).swapaxes(1, 2)
    noise = np.nan_to_num((between**2).sum((1, 2)) / between.trace(axis1=1, axis2=2) ** 2)  # Satterthwaite's
    return correction @ scores, gram(axes, np.clip(noise, 1 / count, 1))


def _survey(whiten: Whiten, keep: bool, raw: Block) -> tuple[tuple[Any, ...], Array, Block | None]:
    """Return a block's sums, its first and last residuals, and if asked to `keep` them its whitened rows."""
    block = whiten(raw)
    y = block.y
    sums = dot(y, y), dot(y[:, 1:], y[:, :-1])
    if not keep:
        return (*sums, 0.0, 0.0), y[:, [0, -1]], None
    return (*sums, summed_curvature(block), blind_directions(block.x, leverage(block))), y[:, [0, -1]], block


def _lags(rho: Array, nobs: Array) -> Array:
    """Return the lags at which Bartlett's weights miss `_TOLERATED_BIAS` of an AR(1), or Newey and West's if more."""
    needed = 2 * np.abs(np.nan_to_num(rho)) / (1 - np.nan_to_num(rho) ** 2) / _TOLERATED_BIAS
    return np.maximum(np.minimum(needed, _MOST_LAGS * nobs).astype(int), default_lags(nobs))


@dataclass(frozen=True)
class UnknownLags(Dependence):
    """Rows in time order may be correlated, over a span that the residuals show."""

    resampling = "block"

    @np.errstate(all="ignore")
    def meat(self, estimate: Estimate, whiten: Whiten, joint: bool = False) -> Meat:
        parts = estimate.informative.map(partial(_survey, whiten, bool(np.any(estimate.nobs <= _SHORT_SERIES))))
        sums, ends, blocks = zip(*parts, strict=True)
        squares, products, curvature, blind = add_up(sums)
        batch, size = len(squares), estimate.params.shape[1]
        nobs = np.broadcast_to(estimate.nobs, batch)
        short = nobs <= _SHORT_SERIES
        matrix, noise = np.zeros((2, batch, size, size))
        if not short.all():
            products = products + sum(last[:, 1] * first[:, 0] for last, first in pairwise(ends))
            lags = _lags(products / squares, nobs)
            span = ((lags + 1) / nobs)[:, None, None]
            matrix, curvature, blind = bartlett_sums(
                estimate, whiten, lags.max(keepdims=True) if joint else lags, joint
            )
            # The scores sum to zero, which costs that span of their variance; and the squared weights average 2 / 3.
            matrix, noise = matrix / (1 - span[: len(matrix)]), np.eye(size) * span * 2 / 3
            detail = f", Bartlett weights over {lags.max()} lags"
        if short.any():
            x, y = (np.concatenate([getattr(block, name) for block in blocks], -1) for name in "xy")
            scores = []
            for i in np.flatnonzero(short):
                own, noise[i] = _cosine_scores(x[i, :, : nobs[i]], y[i, : nobs[i]])
                matrix[i] = gram(own)
                scores.append(own)
            matrix = gram(np.vstack(scores))[None] if joint else matrix
            detail = f", {cosine_count(nobs[short].max())} equal-weighted cosines, with the bias of an AR(1) removed"
        return Meat(matrix, curvature, blind if np.any(blind) else None, SerialFreedom(noise), detail)
