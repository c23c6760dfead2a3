"""Model-based covariances: the inverse information, times a dispersion."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.rows import Block
from nlinfer.families.base import Family, Noise
from nlinfer.inference.covariance.base import CovarianceType, FitCovariance, FixedFreedom, unless_exact
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.residuals import pearson
from nlinfer.inference.whitening import leverage, whitened


def _identity(estimate: Estimate) -> Array:
    return np.broadcast_to(np.eye(estimate.problem.mean.size), estimate.whitener.shape)


def _rows_within_cutoff(block: Block) -> tuple[Array]:
    return (weigh(leverage(block) > 0, block.extras["curvature"]).sum(-1),)


@dataclass(frozen=True)
class Quasi(CovarianceType):
    """The inverse information, times the Pearson dispersion (Wedderburn 1974)."""

    pools_variance = True

    def scale(self, family: Family, noise: Noise) -> float:
        return noise.pearson_dispersion

    def _estimate(self, estimate: Estimate) -> FitCovariance:
        family, bread = estimate.family, _identity(estimate)
        if family.robust:  # Huber's (1981) form: only the rows within the cutoff give the loss curvature
            (inside,) = whitened(estimate).reduce(_rows_within_cutoff)
            bread = bread * (estimate.nobs / inside)[:, None, None]
        residual_df, squares = estimate.nobs - estimate.rank, pearson(estimate)
        dispersion = squares / np.maximum(residual_df, 1)
        covariance = unless_exact(estimate, squares, bread * bread * dispersion[:, None, None])
        description = "classical, times the Pearson dispersion" if family.dispersion.fixed else "classical"
        return self._covariance(estimate, description, covariance, bread, FixedFreedom(residual_df))


@dataclass(frozen=True)
class Classical(Quasi):
    """The same, unless the family fixes the dispersion."""

    trusts_law = True

    def scale(self, family: Family, noise: Noise) -> float:
        return family.scale(noise)

    def _estimate(self, estimate: Estimate) -> FitCovariance:
        if not estimate.family.dispersion.fixed:
            return super()._estimate(estimate)
        return self._covariance(estimate, "classical", _identity(estimate), _identity(estimate), FixedFreedom(np.inf))
