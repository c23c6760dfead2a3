"""Sandwich and classical covariances of smooth losses, and the meats that quantile losses share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import dot, gram, inverse, transpose, weigh
from nlinfer.core.losses import Huber
from nlinfer.core.rows import Block, add_up
from nlinfer.inference.covariance import Covariance, FixedFreedom, Freedom, unit_length
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.freedom import BellMcCaffrey, light_spread
from nlinfer.inference.units import Stack, Units
from nlinfer.inference.whitening import leverage, leverage_factor, whitened

#: The power of 1 / (1 - leverage) on the residuals, by the digit in HC0 to HC3 and CR0 to CR3.
_POWERS = (0, 0, 0.5, 1)


class Meat(NamedTuple):
    """The variance of the summed whitened scores, and what the same pass found.

    Attributes
    ----------
    matrix : ndarray, (batch, p, p)
        Of a joint meat, ``(1, batch * p, batch * p)``: it pairs the members' scores.
    curvature : ndarray, (batch, p, p)
        The Gram matrix under the whitened blocks' weights; zero if they have none.
    blind : ndarray, (batch, p, p), optional
        As in `Covariance`.
    detail : str
        How rows may depend on each other, for a description.
    """

    matrix: Array
    curvature: Array
    blind: Array | None
    freedom: Freedom
    detail: str


def _curvature(block: Block) -> Array | float:
    return 0.0 if block.weights is None else gram(block.x, block.weights)


def _blind(x: Array, hat: Array) -> Array | float:
    """Return the Gram matrix of the rows that fit themselves."""
    alone = (leverage_factor(hat) == 0) & np.isfinite(hat)
    index = np.flatnonzero(alone.any(0))
    return gram(x[..., index], alone[:, index]) if len(index) else 0.0


def _pair(scores: Array, joint: bool) -> Array:
    return gram(scores.reshape(1, -1, scores.shape[-1]) if joint else scores)


def _survey(
    power: float, directions: Array | None, joint: bool, block: Block, stacks: list[Stack]
) -> tuple[tuple[Any, ...], list[Stack]]:
    heavy = [stack for stack in stacks if stack.heavy]
    sums = (
        sum(_pair(stack.scores(power), joint) for stack in stacks),
        _curvature(block),
        sum(_blind(x.reshape(*x.shape[:2], -1), hat.reshape(len(hat), -1)) for x, _, hat, _ in heavy),
        0.0 if directions is None else light_spread(directions, stacks),
        len(stacks) - len(heavy),
    )
    return sums, heavy


def independent_meat(estimate: Estimate, units: Units, digit: int, joint: bool = False) -> Meat:
    """Return the meat of HC0 to HC3, or of CR0 to CR3. The digit 2 brings Bell and McCaffrey's degrees of freedom."""
    # Every table of coefficients needs their degrees of freedom, so those share the pass.
    directions = unit_length(transpose(estimate.whitener))[:, :, None] if digit == 2 and not units.few else None
    kept: list[Stack] = []

    def keep(found: tuple[tuple[Any, ...], list[Stack]]) -> tuple[Any, ...]:
        kept.extend(found[1])
        return found[0]

    parts = units.map(partial(_survey, _POWERS[digit], directions, joint))
    matrix, curvature, blind, spread, light = add_up(map(keep, parts))
    matrix = matrix if np.ndim(matrix) else np.zeros(estimate.whitener.shape)
    nobs, count, clustered = estimate.nobs, units.count, units.tallies is not None
    if digit == 1:
        factor = count / np.maximum(count - 1, 1) * (nobs - 1) / np.maximum(nobs - estimate.rank, 1)
        matrix = matrix * factor[: len(matrix), None, None]
    freedom: Freedom = FixedFreedom(count - 1) if clustered else default_freedom(estimate)
    if digit == 2:
        freedom = BellMcCaffrey(kept, units if light else None, None if directions is None else (directions, spread))
    detail = f", {count.max():,} clusters" if clustered else ""
    return Meat(matrix, curvature, blind if np.any(blind) else None, freedom, detail)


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
    sums = _bartlett(scores, lags), _curvature(block), _blind(block.x, leverage(block))
    most = lags.max()
    return sums, scores[..., :most].copy(), scores[..., max(scores.shape[-1] - most, 0) :].copy()


def serial_meat(
    estimate: Estimate, whiten: Callable[[Block], Block], maxlags: int | None, corrected: bool, joint: bool = False
) -> Meat:
    """Return Newey and West's meat for rows in time order; by default with their rule for the number of lags."""
    nobs = estimate.nobs
    lags = (4 * (nobs / 100) ** (2 / 9)).astype(int) if maxlags is None else np.array([maxlags])
    most = int(lags.max())
    sums, heads, tails = zip(*estimate.informative.map(partial(_serial_part, whiten, lags, joint)), strict=True)
    (matrix, curvature, blind), before = add_up(sums), tails[0]
    for head, tail in zip(heads[1:], tails[1:], strict=True) if most else ():
        # Pairs of rows on the two sides of a join between blocks.
        matrix += _bartlett(np.concatenate([before, head], -1), lags) - _bartlett(before, lags) - _bartlett(head, lags)
        before = np.concatenate([before, tail], -1)[..., -most:]
    if corrected:
        matrix = matrix * (nobs / np.maximum(nobs - estimate.rank, 1))[: len(matrix), None, None]
    detail = f", Bartlett weights over {most} lag{'s' * (most != 1)}"
    return Meat(matrix, curvature, blind if np.any(blind) else None, default_freedom(estimate), detail)


def default_freedom(estimate: Estimate) -> FixedFreedom:
    """Return the residual degrees of freedom, or the normal where the likelihood fixes the scale."""
    return FixedFreedom(np.inf if estimate.problem.loss.known_scale else estimate.nobs - estimate.rank)


def assemble(estimate: Estimate, name: str, meat: Meat) -> Covariance:
    """Put a meat between the loss's bread."""
    bread = np.broadcast_to(np.eye(meat.matrix.shape[-1]), meat.matrix.shape)
    if np.ndim(meat.curvature):
        bread = inverse(meat.curvature)
    squares = meat.matrix.trace(axis1=-2, axis2=-1) * estimate.nobs / np.maximum(estimate.rank, 1)
    middle = _unless_exact(estimate, squares, bread @ meat.matrix @ bread)
    return Covariance(estimate, name, f"{name} sandwich{meat.detail}", middle, bread, meat.freedom, meat.blind)


def _unless_exact(estimate: Estimate, squares: Array, middle: Array) -> Array:
    """Residuals at the level of rounding say nothing about the errors."""
    informative = (squares > (20 * estimate.noise) ** 2) & (estimate.nobs > estimate.rank)
    return np.where(informative[:, None, None], middle, np.nan)


def pearson(estimate: Estimate) -> Array:
    """Return the sum of squared Pearson residuals, ``(batch,)``."""
    return whitened(estimate).reduce(lambda block: (dot(block.y, block.y),))[0]


def classical(estimate: Estimate, name: str) -> Covariance:
    """Return the inverse information, times the Pearson dispersion unless the likelihood fixes it."""
    loss = estimate.problem.loss
    identity = np.broadcast_to(np.eye(estimate.problem.mean.size), estimate.whitener.shape)
    if loss.known_scale and name == "nonrobust":
        return Covariance(estimate, name, "classical", identity, identity, FixedFreedom(np.inf))
    residual_df, squares, bread = estimate.nobs - estimate.rank, pearson(estimate), identity
    if isinstance(loss, Huber):
        inside = whitened(estimate).reduce(lambda block: (weigh(leverage(block) > 0, block.weights).sum(-1),))[0]
        bread = identity * (estimate.nobs / inside)[:, None, None]
    middle = _unless_exact(estimate, squares, bread * bread * (squares / np.maximum(residual_df, 1))[:, None, None])
    description = "classical, times the Pearson dispersion" if loss.known_scale else "classical"
    return Covariance(estimate, name, description, middle, bread, FixedFreedom(residual_df))
