"""The two rules for a family's dispersion: the law fixes it, or the residuals estimate it."""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array


class EstimatedDispersion:
    """The residuals give the dispersion, as for a Gaussian or a gamma law. Tests refer to t and F."""

    fixed = False
    #: Whether the total of several rows is a count with a known Poisson or binomial law.
    pools = False
    #: How many parameters the dispersion adds, for the criteria that count it.
    count = 1

    def reference_df(self, residual_df: Array) -> Array | float:
        """Return the degrees of freedom of a t statistic, where the covariance brings none of its own."""
        return residual_df

    def under_null(self, value: float, nobs: int) -> float:
        """Return the dispersion that a score test takes from a restricted fit with this summed loss."""
        return 2 * value / nobs


class FixedDispersion(EstimatedDispersion):
    """The law says that the dispersion is one, as for counts. Classical tests refer to the normal and chi-square."""

    fixed = True
    pools = True
    count = 0

    def reference_df(self, residual_df: Array) -> float:
        return np.inf

    def under_null(self, value: float, nobs: int) -> float:
        return 1.0


class ExtraPoissonDispersion(FixedDispersion):
    """The law has an overdispersion of its own, so a total of its counts varies more than a Poisson one."""

    pools = False
