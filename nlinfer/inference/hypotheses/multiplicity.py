"""Adjustments for a family of tests: the largest of several correlated t statistics, and statsmodels' methods.

The first is Tukey's method for all pairs and Dunnett's against a control, under any covariance (Hothorn, Bretz and
Westfall 2008). Its law is integrated over random directions, and exactly along each (Genz and Bretz 2009, 4.1.1).
"""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value, f_tail

#: The names that statsmodels' ``multipletests`` takes, less their abbreviations.
PVALUE_METHODS = (
    "holm",
    "bonferroni",
    "sidak",
    "holm-sidak",
    "simes-hochberg",
    "hommel",
    "fdr_bh",
    "fdr_by",
    "fdr_tsbh",
    "fdr_tsbky",
)
#: With this many directions, a p-value is right to about 2e-4.
_DIRECTIONS = 2**16
#: They are summarised by the means of this many runs in their order, which changes no such digit.
_RUNS = 2**8
#: An eigenvalue of a correlation matrix below this is rounding.
_NEGLIGIBLE = 1e-10
#: Halvings of the range from the unadjusted critical value to Bonferroni's.
_HALVINGS = 24


def adjusted_pvalues(pvalues: Array, method: str) -> Array:
    """Adjust by one of `PVALUE_METHODS`. A NaN stays so, and is not counted."""
    from statsmodels.stats.multitest import multipletests

    adjusted, known = np.full(len(pvalues), np.nan), np.isfinite(pvalues)
    if known.any():
        adjusted[known] = multipletests(pvalues[known], method=method)[1]
    return adjusted


class MaxT:
    """The law of the largest absolute value among t statistics with this `covariance`, ``(c, c)``."""

    def __init__(self, covariance: Array) -> None:
        errors = np.sqrt(np.diag(covariance))
        values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
        kept = values > _NEGLIGIBLE
        loadings = vectors[:, kept] * np.sqrt(values[kept])
        self._count, self._rank = loadings.shape
        rng, largest = np.random.default_rng(0), []
        for _ in range(_RUNS):
            directions = rng.standard_normal((self._rank, _DIRECTIONS // _RUNS))
            largest.append(np.abs(loadings @ directions).max(0) / np.linalg.norm(directions, axis=0))
        self._largest = np.sort(np.concatenate(largest)).reshape(_RUNS, -1).mean(1)

    def pvalues(self, statistics: Array, df: Array) -> Array:
        """Return the chance that the largest exceeds each of `statistics`, on that one's degrees of freedom."""
        # Along a direction, the statistics' squared length over their rank is F.
        lengths = (statistics[:, None] / self._largest) ** 2 / self._rank
        single = f_tail(statistics**2, 1, df)
        # Far in the tail the directions are too few, and these two bounds are close to each other.
        return np.clip(f_tail(lengths, self._rank, df[:, None]).mean(1), single, np.minimum(self._count * single, 1))

    def critical_values(self, df: Array, alpha: float) -> Array:
        """Return the value that the largest exceeds with chance `alpha`, for each of `df`."""
        low, high = critical_value(df, alpha), critical_value(df, alpha / self._count)
        for _ in range(_HALVINGS):
            midpoint = (low + high) / 2
            short = self.pvalues(midpoint, df) > alpha
            low, high = np.where(short, midpoint, low), np.where(short, high, midpoint)
        return high
