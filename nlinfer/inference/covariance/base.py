"""Covariances: the matrix with its reference distribution, and the base of the ways to estimate one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import dot, length, sparse_product, transpose
from nlinfer.families.base import Family, Noise
from nlinfer.inference.covariance.adjustments import adjustments
from nlinfer.inference.covariance.change_points import with_change_points
from nlinfer.inference.estimate import Estimate, estimable

#: A contrast with more than this fraction of its variance in blind directions has no error.
_MOST_BLIND = 1e-8
#: Residuals within this many times the rounding of the parameters are themselves rounding.
ROUNDING_MARGIN = 20


class Freedom(Protocol):
    """Denominator degrees of freedom."""

    @property
    def description(self) -> str:
        """The reference distribution, in words."""

    @property
    def normal(self) -> bool:
        """Whether tests refer to the normal and chi-square."""

    def __call__(self, directions: Array) -> tuple[Array, Array | float]:
        """Return df, ``(batch, c)``, and the factor on F, for c tests of q orthonormal whitened directions.

        `directions` is ``(batch, c, q, p)``.
        """

    def of_trace(self, directions: Array) -> float:
        """Return the df of a single fit's summed variance in `directions`, whose squared lengths sum to one."""


class Inversion(Protocol):
    """A test of each coefficient that takes the place of Wald's in a table, and the interval that inverts it."""

    def interval(self, j: int, alpha: float) -> Array:
        """Return the values of coefficient `j` that are not rejected."""

    def pvalue(self, j: int) -> float:
        """Return the two-sided p-value of coefficient `j` against zero."""


@dataclass(frozen=True)
class FixedFreedom:
    """The same degrees of freedom for every test; infinite for the normal."""

    df: Array | float

    @property
    def normal(self) -> bool:
        return bool(np.isinf(self.df).all())

    @property
    def description(self) -> str:
        return "normal" if self.normal else f"t with {np.min(self.df):g} df"

    def __call__(self, directions: Array) -> tuple[Array, float]:
        df = np.reshape(self.df, (-1, 1))
        return np.where(df > 0, df, np.nan) * np.ones(directions.shape[:2]), 1.0

    def of_trace(self, directions: Array) -> float:
        return self(directions[None, None])[0].item()


@dataclass(frozen=True)
class Covariance:
    """The covariance of a batch of estimates, ``whitener.T @ whitened @ whitener``, and its reference distribution.

    It is kept in those two parts because the variance of a contrast would cancel away in their product when columns
    are nearly collinear. This is all that tests and intervals of coefficients need.

    Attributes
    ----------
    whitener, null, aliased : ndarray
        As in `Estimate`.
    whitened : ndarray, (batch, p, p)
        The covariance of the whitened parameters.
    blind : ndarray, (batch, p, p), optional
        Spans the whitened directions that rest on a row or cluster of leverage one.
    """

    whitener: Array
    null: Array
    aliased: Array
    whitened: Array
    freedom: Freedom
    blind: Array | None = None

    @staticmethod
    def from_matrix(matrix: Array, freedom: Freedom) -> Covariance:
        """Return the covariance of one set of estimates, ``(p, p)``, all of which are determined."""
        errors, size = np.sqrt(np.diag(matrix)), len(matrix)
        units = np.where(errors > 0, errors, 1)
        correlation = matrix / np.outer(units, units)
        return Covariance(
            np.diag(units)[None], np.zeros((1, size, size)), np.zeros((1, size), bool), correlation[None], freedom
        )

    @property
    def inversion(self) -> Inversion | None:
        """What gives a single fit's intervals and p-values, where its errors would not."""
        return None

    def determines(self, contrasts: Array) -> Array:
        """Mark the `contrasts`, ``(c, p)`` or ``(batch, c, p)``, that have an estimate."""
        return estimable(self.null, self.aliased, contrasts)

    def directions(self, contrasts: Array) -> Array:
        """Whiten `contrasts`; NaN for any whose variance is unknown."""
        directions = sparse_product(contrasts, transpose(self.whitener))
        known = self.determines(contrasts)
        if self.blind is not None:
            unseen = dot(sparse_product(directions, self.blind), directions)
            known = known & ~(unseen > _MOST_BLIND * dot(directions, directions))
        return directions if known.all() else np.where(known[..., None], directions, np.nan)

    def of(self, contrasts: Array) -> Array:
        """Return the joint covariance of `contrasts`, ``(batch, c, c)``."""
        directions = self.directions(contrasts)
        return directions @ self.whitened @ transpose(directions)

    def errors(self, contrasts: Array) -> Array:
        """Return the standard error of each of `contrasts`, ``(batch, c)``."""
        directions = self.directions(contrasts)
        sizes = length(directions)  # the square of an error may not fit in a float
        directions = np.where(sizes[..., None] > 0, directions / np.where(sizes > 0, sizes, 1)[..., None], 0)
        return sizes * np.sqrt(np.maximum(dot(sparse_product(directions, self.whitened), directions), 0))

    def df(self, contrasts: Array) -> Array:
        """Return the t degrees of freedom of each of `contrasts`, ``(batch, c)``."""
        return self.freedom(unit_length(self.directions(contrasts))[:, :, None])[0]


@dataclass(frozen=True, kw_only=True)
class FitCovariance(Covariance):
    """The `Covariance` of an `Estimate`, with what refits need.

    Attributes
    ----------
    kind : CovarianceType
        How it was estimated.
    description : str
    bread : ndarray, (batch, p, p)
        The inverse of the summed loss's curvature in the whitened parameters.
    """

    estimate: Estimate
    kind: CovarianceType
    description: str
    bread: Array

    @cached_property
    def inversion(self) -> Inversion | None:
        return self.kind.inversion(self.estimate)


@dataclass(frozen=True)
class CovarianceType(ABC):
    """A way to estimate a fit's covariance: what ``cov_type`` and its settings are parsed into.

    Attributes
    ----------
    name : str
        The ``cov_type`` that selects it.
    use_t : bool, optional
        Overrides its own reference distribution.
    """

    name: str
    use_t: bool | None = field(default=None, kw_only=True)

    #: Whether it assumes that rows differ in variance only as the family and the weights say.
    pools_variance: ClassVar[bool] = False
    #: Whether it also takes the family's dispersion at its word, so that a test needs no adjustment.
    trusts_law: ClassVar[bool] = False

    @property
    def clustered(self) -> bool:
        """Whether rows may be correlated within their clusters."""
        return False

    @property
    def independent(self) -> bool:
        """Whether it takes the rows as independent."""
        return True

    @property
    def resampling(self) -> str:
        """The kind of bootstrap that allows for the same dependence."""
        return "pairs"

    def scale(self, family: Family, noise: Noise) -> float:
        """Return the dispersion that a fit reports."""
        return family.scale(noise)

    def inverts(self, estimate: Estimate) -> Array:
        """Mark the members that have an `inversion`."""
        return np.zeros(len(estimate.params), bool)

    def inversion(self, estimate: Estimate) -> Inversion | None:
        """Return what gives a single fit's intervals and p-values, where its errors would not."""
        return None

    def for_smooth_loss(self) -> CovarianceType:
        """Return the covariance that allows for the same dependence in an auxiliary regression by least squares."""
        return self

    @abstractmethod
    def _estimate(self, estimate: Estimate) -> FitCovariance:
        """Return the covariance with its own reference distribution, by way of `_covariance`."""

    def _covariance(
        self,
        estimate: Estimate,
        description: str,
        whitened: Array,
        bread: Array,
        freedom: Freedom,
        blind: Array | None = None,
    ) -> FitCovariance:
        parts = estimate.whitener, estimate.null, estimate.aliased, whitened, freedom, blind
        return FitCovariance(*parts, estimate=estimate, kind=self, description=description, bread=bread)

    def of(self, estimate: Estimate) -> FitCovariance:
        """Return the covariance of `estimate`."""
        found = self._estimate(estimate)
        if changes := adjustments(estimate, self, found.whitened, found.description):
            found = replace(found, **changes)
        if self.use_t is None or (self.use_t and not found.freedom.normal):
            return with_change_points(found)
        freedom = FixedFreedom(estimate.nobs - estimate.rank if self.use_t else np.inf)
        return with_change_points(replace(found, freedom=freedom))


def default_freedom(estimate: Estimate) -> FixedFreedom:
    """Return the residual degrees of freedom, or the normal where the family fixes the dispersion."""
    return FixedFreedom(estimate.family.dispersion.reference_df(estimate.nobs - estimate.rank))


def unless_exact(estimate: Estimate, squares: Array, whitened: Array) -> Array:
    """Blank a covariance whose residuals' sum of `squares` is rounding, which says nothing about the errors."""
    informative = (squares > (ROUNDING_MARGIN * estimate.rounding) ** 2) & (estimate.nobs > estimate.rank)
    return np.where(informative[:, None, None], whitened, np.nan)


def unit_length(directions: Array) -> Array:
    """Scale whitened directions to length one; NaN for any of length zero."""
    with np.errstate(all="ignore"):
        return directions / length(directions)[..., None]
