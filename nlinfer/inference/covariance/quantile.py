"""Covariances of quantile fits, ``H^-1 M H^-1``, where H weights each row by its density (Koenker 2005, 3.2)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, gram, inverse, scale_rows, weigh
from nlinfer.core.rows import Block
from nlinfer.families.quantile import Quantile
from nlinfer.inference.covariance.base import (
    ROUNDING_MARGIN,
    Covariance,
    CovarianceType,
    FitCovariance,
    Freedom,
    default_freedom,
)
from nlinfer.inference.covariance.bell_mccaffrey import BellMcCaffrey, StackedFreedom
from nlinfer.inference.covariance.cosines import SerialFreedom
from nlinfer.inference.covariance.densities import Density, adaptive_kernel, residuals_of
from nlinfer.inference.covariance.rank_scores import RankScores, is_far
from nlinfer.inference.covariance.sandwich import Sandwich, blind_directions
from nlinfer.inference.covariance.ties import MOST_ROWS, tie_spacing, widen
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.whitening import leverage, whitening

#: An entry of ``I - H^+ H`` above this marks a direction without curvature, and not rounding.
_NO_CURVATURE = 1e-4


def score_whitening(estimate: Estimate, q: Array | float) -> Callable[[Block], Block]:
    """Return `whitening`, in which rows on the fit share the slope that balances the others."""
    residuals, whiten = residuals_of(estimate), whitening(estimate)

    def sums(block: Block) -> tuple[Array, Array]:
        values = residuals(block)
        slopes = (values > 0) * q + (values < 0) * (q - 1)
        return weigh(slopes, block.weights).sum(-1, keepdims=True), weigh(values == 0, block.weights).sum(
            -1, keepdims=True
        )

    slopes, count = estimate.problem.rows.reduce(sums)
    balance = np.clip(-slopes / np.where(count > 0, count, 1), q - 1, q)

    def balanced(block: Block) -> Block:
        white, root = whiten(block), None if block.weights is None else np.sqrt(block.weights)
        return white._replace(y=np.where(residuals(block) == 0, weigh(balance, root), white.y))

    return balanced


def design_sums(estimate: Estimate, density: Density) -> tuple[Array, ...]:
    """Return X'X, X' diag(f) X and the `blind_directions` of the weighted design, in whitened coordinates."""
    mean, params, whitener = estimate.problem.mean, estimate.params, estimate.whitener

    def part(block: Block) -> tuple[Array, Array, Array | float]:
        x = scale_rows(
            whitener @ mean.value_and_jacobian(params, block)[1], None if block.weights is None else block.weights**0.5
        )
        alone = blind_directions(x, leverage(block._replace(x=x)))
        return gram(x, block.weights), gram(x, weigh(density(block, x), block.weights)), alone

    return estimate.problem.rows.reduce(part)


def _q(estimate: Estimate) -> float:
    return cast(Quantile, estimate.family).q


def _allowing_for_ties(found: FitCovariance, spacing: Array) -> FitCovariance:
    tied = np.isfinite(spacing + found.whitened.sum((-1, -2)))
    if not tied.any():
        return found
    if found.estimate.problem.rows.count > MOST_ROWS:
        return replace(found, description=f"{found.description}, smoothed over the response's heavy ties")
    return widen(found, _q(found.estimate), np.flatnonzero(tied))


@dataclass(frozen=True)
class IndependentQuantile(CovarianceType):
    """For independent rows, where M is ``q (1 - q) X'X``. Without a `density`, the default kernel allows for ties."""

    description: str
    density: Callable[[Estimate, float], Density] | None = None

    @np.errstate(all="ignore")
    def _estimate(self, estimate: Estimate) -> FitCovariance:
        q = _q(estimate)
        if self.density is not None:
            return self._with_density(estimate, self.density(estimate, q))
        residuals = residuals_of(estimate)
        spacing = tie_spacing(estimate, q, residuals)
        found = self._with_density(estimate, adaptive_kernel(estimate, q, residuals, spacing))
        found = _allowing_for_ties(found, spacing)
        if not self.inverts(estimate).any():
            return found
        note = ", but so few rows lie beyond this quantile that intervals and p-values come from the rank-score test"
        return replace(found, description=found.description + note)

    def inverts(self, estimate: Estimate) -> Array:
        return is_far(estimate, _q(estimate)) & (self.density is None and self.use_t is not False)

    def inversion(self, estimate: Estimate) -> RankScores | None:
        return RankScores(estimate, _q(estimate)) if self.inverts(estimate).all() else None

    def _with_density(self, estimate: Estimate, density: Density) -> FitCovariance:
        q, (meat, curvature, alone) = _q(estimate), design_sums(estimate, density)
        bread, rounding = inverse(curvature), ROUNDING_MARGIN * estimate.rounding * np.sqrt(estimate.nobs)
        informative = np.isfinite(curvature).all((-1, -2)) & (estimate.solution.value > rounding)
        covariance = np.where(informative[:, None, None], q * (1 - q) * bread @ meat @ bread, np.nan)
        # A direction in which no row shows any density has no error to give.
        blind = np.eye(meat.shape[-1]) * (diagonal(meat) != 0)[:, None] - bread @ curvature
        blind = gram(blind * (np.abs(blind) > _NO_CURVATURE))
        if not self.pools_variance:  # nor has one that a single row fixes
            blind = blind + alone
        return self._covariance(estimate, self.description, covariance, bread, default_freedom(estimate), blind)

    def joint_meat(self, estimates: Sequence[Estimate], levels: Array) -> Array:
        """Return the covariance of the stacked scores of fits at several `levels`, ``(fits, 1)``."""
        design = design_sums(estimates[0], lambda *_: np.zeros(1))[0][0]
        return np.kron(np.minimum(levels, levels.T) - levels * levels.T, design)


@dataclass(frozen=True)
class IdenticalErrors(IndependentQuantile):
    """The same, where every row has one density."""

    pools_variance = True


@dataclass(frozen=True)
class _Quantiles(Quantile):
    """The check loss with a quantile for each member."""

    def __post_init__(self) -> None:
        pass


@dataclass(frozen=True)
class DependentQuantile(Sandwich):
    """For correlated rows, where M is the meat of a dependence. H is the default kernel's."""

    @np.errstate(all="ignore")
    def _estimate(self, estimate: Estimate) -> FitCovariance:
        q, residuals = _q(estimate), residuals_of(estimate)
        spacing = tie_spacing(estimate, q, residuals)
        density, whiten = adaptive_kernel(estimate, q, residuals, spacing), score_whitening(estimate, q)

        def with_curvature(block: Block) -> Block:
            white = whiten(block)
            return white.with_extras(curvature=weigh(density(block, white.x), block.weights))

        return _allowing_for_ties(self._assemble(estimate, with_curvature), spacing)

    def for_smooth_loss(self) -> Sandwich:
        return Sandwich(self.name, self.dependence, use_t=self.use_t)

    def joint_meat(self, estimates: Sequence[Estimate], levels: Array) -> Array:
        """As in `IndependentQuantile`."""
        first = estimates[0]
        batch = replace(
            first,
            problem=replace(first.problem, loss=_Quantiles(cast(float, levels))),
            solution=replace(first.solution, params=np.vstack([one.params for one in estimates])),
            whitener=first.whitener.repeat(len(estimates), 0),
        )
        return self.dependence.meat(batch, score_whitening(batch, levels), joint=True).matrix[0]


def _diagonal_blocks(matrices: Iterable[Array]) -> Array:
    from scipy.linalg import block_diag

    return block_diag(*(matrix[0] for matrix in matrices))[None]


def _stacked(freedoms: Sequence[Freedom]) -> Freedom:
    """Return the degrees of freedom for the stacked parameters of fits on one design."""
    first = freedoms[0]
    if isinstance(first, SerialFreedom):
        return SerialFreedom(_diagonal_blocks(cast(SerialFreedom, one).noise for one in freedoms))
    return StackedFreedom(first, len(freedoms)) if isinstance(first, BellMcCaffrey) else first


def joint_covariance(parts: Sequence[FitCovariance]) -> Covariance:
    """Return the covariance of the stacked parameters of several quantile fits to the same rows."""
    first, estimates = parts[0], [part.estimate for part in parts]
    kind = cast(IndependentQuantile | DependentQuantile, first.kind)
    meat = kind.joint_meat(estimates, np.array([[_q(one)] for one in estimates]))
    bread = _diagonal_blocks(part.bread for part in parts)
    # Each fit keeps its own block, which ties may have widened.
    own = _diagonal_blocks(np.ones_like(part.whitened) for part in parts) == 1
    return Covariance(
        whitener=_diagonal_blocks(part.whitener for part in parts),
        null=_diagonal_blocks(part.null for part in parts),
        aliased=np.hstack([part.aliased for part in parts]),
        whitened=np.where(own, _diagonal_blocks(part.whitened for part in parts), bread @ meat @ bread),
        freedom=_stacked([part.freedom for part in parts]),
        blind=_diagonal_blocks(0 * part.bread if part.blind is None else part.blind for part in parts),
    )
