"""Covariances of smooth losses for independent rows."""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import dot, gram, inverse, weigh
from nlinfer.core.losses import Huber
from nlinfer.core.rows import Block
from nlinfer.inference.covariance import Covariance, FixedFreedom, Freedom
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.freedom import BellMcCaffrey
from nlinfer.inference.whitening import leverage, leverage_factor, whitened

#: The power of 1 / (1 - leverage) on each squared residual.
POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


def assemble(
    estimate: Estimate, name: str, description: str, meat: Array, freedom: Freedom, blind: Array | None = None
) -> Covariance:
    """Put a whitened `meat`, ``(batch, p, p)``, between the loss's bread."""
    bread = np.broadcast_to(np.eye(meat.shape[-1]), meat.shape)
    if estimate.problem.loss.bread == "curvature":
        bread = inverse(whitened(estimate).reduce(lambda block: (gram(block.x, block.weights),))[0])
    middle = _unless_exact(
        estimate, meat.trace(axis1=-2, axis2=-1) * estimate.nobs / np.maximum(estimate.rank, 1), bread @ meat @ bread
    )
    return Covariance(estimate, name, description, middle, bread, freedom, blind if np.any(blind) else None)


def _unless_exact(estimate: Estimate, squares: Array, middle: Array) -> Array:
    """Residuals at the level of rounding say nothing about the errors."""
    informative = (squares > (20 * estimate.noise) ** 2) & (estimate.nobs > estimate.rank)
    return np.where(informative[:, None, None], middle, np.nan)


def heteroskedastic(estimate: Estimate, name: str) -> Covariance:
    """Return HC0, HC1, HC2 or HC3. HC2 has Bell and McCaffrey's degrees of freedom."""
    rows, power = whitened(estimate), POWERS[name]

    def part(block: Block) -> tuple[Array, Array]:
        release = leverage_factor(leverage(block))
        alone = release == 0
        meat = gram(block.x, block.y * block.y * (release**power if power else ~alone))
        return meat, gram(block.x, alone) if alone.any() else np.zeros_like(meat)

    meat, blind = rows.reduce(part)
    residual_df = estimate.nobs - estimate.rank
    if name == "HC1":
        meat = meat * (estimate.nobs / np.maximum(residual_df, 1))[:, None, None]
    freedom = BellMcCaffrey(rows) if name == "HC2" else default_freedom(estimate)
    return assemble(estimate, name, f"{name} sandwich", meat, freedom, blind)


def default_freedom(estimate: Estimate) -> FixedFreedom:
    """Return the residual degrees of freedom, or the normal where the likelihood fixes the scale."""
    return FixedFreedom(np.inf if estimate.problem.loss.known_scale else estimate.nobs - estimate.rank)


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
