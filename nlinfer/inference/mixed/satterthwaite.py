"""Satterthwaite's degrees of freedom for generalised least squares (Giesbrecht and Burns 1985)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array


@dataclass(frozen=True)
class Satterthwaite:
    """Twice a contrast's squared variance, over the variance of that variance.

    Attributes
    ----------
    shifts : ndarray, (k, p, p)
        The relative change of the whitened covariance, for a standard error of each independent variance parameter.
    """

    shifts: Array

    description = "t with Satterthwaite's degrees of freedom"
    normal = False

    def _changes(self, directions: Array) -> Array:
        return np.array([((directions @ shift) * directions).sum(-1) for shift in self.shifts])

    def __call__(self, directions: Array) -> tuple[Array, float]:
        with np.errstate(all="ignore"):
            each = 2 / (self._changes(directions) ** 2).sum(0)
            # A joint test matches the mean of its F to that of the squared t statistics (Fai and Cornelius 1996).
            joint = 2 + 1 / np.mean(1 / (each - 2), axis=-1)
        return np.where((each > 2).all(-1), joint, each.min(-1)), 1.0

    def of_trace(self, directions: Array) -> float:
        return float(2 / (self._changes(directions).sum(-1) ** 2).sum())
