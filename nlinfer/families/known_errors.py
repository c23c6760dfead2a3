"""Least squares where each row's standard deviation is known, so that the sum of squares is chi-square."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.rows import Block, row_weights
from nlinfer.errors import MissingMethodError
from nlinfer.families.base import Noise, Simulator
from nlinfer.families.dispersion import FixedDispersion
from nlinfer.families.gaussian import Gaussian, SqrtGaussian


class _StatedDispersion(FixedDispersion):
    """The errors fix the dispersion, but a total of rows is no count."""

    pools = False


@dataclass(frozen=True)
class KnownGaussian(Gaussian):
    """The Gaussian law whose weights are exactly the inverse variances."""

    dispersion = _StatedDispersion()
    objective_label = "Chi-square"
    default_cov_type = "nonrobust"

    def scale(self, noise: Noise) -> float:
        return 1.0 if noise.trusts_law else noise.pearson_dispersion

    def log_likelihood(self, noise: Noise) -> float:
        log_weights = noise.total(lambda block, mean: np.log(row_weights(block)))
        return float((log_weights - noise.nobs * np.log(2 * np.pi)) / 2 - noise.value)

    def pearson_moments(self, block: Block, mean: Array) -> tuple[Array, Array]:
        return np.zeros(mean.shape), np.ones(mean.shape)


@dataclass(frozen=True)
class KnownSqrtGaussian(KnownGaussian, SqrtGaussian):
    """The same under the signed square root."""


@dataclass(frozen=True)
class OrthogonalGaussian(KnownGaussian):
    """The same where the inputs have errors too."""

    def simulator(self, block: Block, mean: Array, noise: Noise) -> Simulator:
        raise MissingMethodError(
            "with sigma_x=, new data would need new inputs as well as new responses, so they cannot be simulated. "
            "To resample, use bootstrap(kind='pairs') or bootstrap(kind='wild')."
        )
