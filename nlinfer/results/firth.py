"""The coefficient table of a penalised likelihood, from its profile (Heinze and Schemper 2002)."""

from __future__ import annotations

from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.threads import serial_blas
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.intervals.penalized import PenalizedProfile
from nlinfer.results.coefficients import ENDS, Coefficients


class ProfiledCoefficients(Coefficients):
    """Coefficients whose p-values and intervals are those of the penalised likelihood ratio."""

    def _profiles(self) -> dict[int, PenalizedProfile]:
        known = np.flatnonzero(np.isfinite(self.errors)).tolist()
        return {j: PenalizedProfile(cast(FitCovariance, self.covariance), j) for j in known}

    @cached_property
    def pvalues(self) -> Array:
        """The p-values of the ratio tests against zero."""
        pvalues = np.full(len(self.labels), np.nan)
        with serial_blas():
            for j, profile in self._profiles().items():
                pvalues[j] = profile.reference.pvalue(profile.ratio(0.0)[0])
        return pvalues

    def table(self, alpha: float, inverted: bool = True) -> pd.DataFrame:
        """Return their `wald_frame`; if `inverted`, with the profile's p-values and intervals."""
        frame, ends = super().table(alpha), np.full((len(self.labels), 2), np.nan)
        if not inverted:
            return frame
        with serial_blas():
            for j, profile in self._profiles().items():
                ends[j] = [profile.end(side, alpha) for side in (-1, 1)]
        frame["pvalue"], frame[ENDS] = self.pvalues, ends
        return frame
