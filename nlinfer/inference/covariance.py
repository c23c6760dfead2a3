"""A covariance, with the reference distribution that goes with it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.linalg import dot, transpose
from nlinfer.errors import check_fraction
from nlinfer.inference.estimate import Estimate


class Freedom(Protocol):
    """Denominator degrees of freedom."""

    @property
    def description(self) -> str:
        """The reference distribution, in words."""

    def __call__(self, directions: Array) -> tuple[Array, Array | float]:
        """Return df, ``(batch, c)``, and the factor on F, for c tests of q orthonormal whitened directions.

        `directions` is ``(batch, c, q, p)``.
        """

    def of_trace(self, directions: Array) -> float:
        """Return the df of a single fit's summed variance in `directions`, whose squared lengths sum to one."""


@dataclass(frozen=True)
class FixedFreedom:
    """The same degrees of freedom for every test; infinite for the normal."""

    df: Array | float

    @property
    def description(self) -> str:
        return "normal" if np.isinf(self.df).all() else f"t with {np.min(self.df):g} df"

    def __call__(self, directions: Array) -> tuple[Array, float]:
        df = np.reshape(self.df, (-1, 1))
        return np.where(df > 0, df, np.nan) * np.ones(directions.shape[:2]), 1.0

    def of_trace(self, directions: Array) -> float:
        return self(directions[None, None])[0].item()


@dataclass(frozen=True)
class Covariance:
    """The covariance of a batch of estimates.

    It is kept in the coordinates of the estimate's whitener, because the variance of a contrast
    would cancel away in the original ones when columns are nearly collinear.

    Attributes
    ----------
    name, description : str
        The ``cov_type`` that selects it, and what it is.
    middle : ndarray, (batch, p, p)
        The covariance of the whitened parameters.
    bread : ndarray, (batch, p, p)
        The inverse of the summed loss's curvature in them.
    blind : ndarray, (batch, p, p), optional
        Spans the whitened directions that rest on a row or cluster of leverage one.
    """

    estimate: Estimate
    name: str
    description: str
    middle: Array
    bread: Array
    freedom: Freedom
    blind: Array | None = None

    def directions(self, contrasts: Array) -> Array:
        """Whiten `contrasts`, ``(c, p)`` or ``(batch, c, p)``; NaN for any whose variance is unknown."""
        directions = contrasts @ transpose(self.estimate.whitener)
        known = self.estimate.determines(contrasts)
        if self.blind is not None:
            known = known & ~(dot(directions @ self.blind, directions) > 1e-8 * dot(directions, directions))
        return directions if known.all() else np.where(known[..., None], directions, np.nan)

    def of(self, contrasts: Array) -> Array:
        """Return the joint covariance of `contrasts`, ``(batch, c, c)``."""
        directions = self.directions(contrasts)
        return directions @ self.middle @ transpose(directions)

    def errors(self, contrasts: Array) -> Array:
        """Return the standard error of each of `contrasts`, ``(batch, c)``."""
        directions = self.directions(contrasts)
        return np.sqrt(np.maximum(dot(directions @ self.middle, directions), 0))

    def df(self, contrasts: Array) -> Array:
        """Return the t degrees of freedom of each of `contrasts`, ``(batch, c)``."""
        return self.freedom(unit_length(self.directions(contrasts))[:, :, None])[0]


def unit_length(directions: Array) -> Array:
    """Scale whitened directions to length one; NaN for any of length zero."""
    with np.errstate(all="ignore"):
        return directions / np.sqrt(dot(directions, directions))[..., None]


def critical_value(df: Array, alpha: float) -> Array:
    """Return the two-sided t critical value; `df` may be infinite."""
    check_fraction("alpha", alpha)
    if np.size(df) > 1000 and (ample := df >= 30).any():
        # Inverting t costs far more than a row's prediction does, and its quantile is smooth in 1 / df.
        exact = np.polynomial.Chebyshev.interpolate(lambda v: critical_value(1 / v, alpha), 9, (0, 1 / 30))
        values = np.asarray(exact.convert(kind=np.polynomial.Polynomial)(1 / np.maximum(df, 30)), float)
        values[~ample] = critical_value(df[~ample], alpha)
        return values
    return np.where(np.isinf(df), -special.ndtri(alpha / 2), -special.stdtrit(df, alpha / 2))


def f_tail(statistic: Array | float, df_num: Array | float, df_denom: Array | float) -> Array:
    """Return the upper tail of F; `df_denom` may be infinite. A squared t has `df_num` one."""
    return np.where(
        np.isinf(df_denom), special.chdtrc(df_num, statistic * df_num), special.fdtrc(df_num, df_denom, statistic)
    )
