"""The coefficient table of a penalised likelihood, from its profile (Heinze and Schemper 2002)."""

from __future__ import annotations

from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.core.threads import serial_blas
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.hypotheses.statistics import ratio_reference
from nlinfer.results.coefficients import ENDS, Coefficients
from nlinfer.solvers.solve import solve

#: An end is found when the root of the likelihood ratio is within this of its critical value.
_TOLERANCE = 1e-7
#: A refit's limits. The loss has twice the digits of this tolerance.
_REFIT_ITERATIONS, _REFIT_TOLERANCE = 500, 1e-7
#: The trials for one end, each at most the second factor further out than the last.
_MOST_TRIALS, _MOST_GROWTH = 60, 2.0


class _PenalizedProfile:
    """The penalised likelihood ratio as one coefficient moves."""

    def __init__(self, covariance: FitCovariance, position: int) -> None:
        self.estimate, self.position = covariance.estimate, position
        contrast = np.eye(self.estimate.problem.mean.size)[position, None]
        self.reference, self.error = ratio_reference(covariance, contrast), float(covariance.errors(contrast)[0, 0])
        self.centre, whitener = float(self.estimate.params[0, position]), self.estimate.whitener[0]
        # How the other coefficients follow this one, near the estimate.
        self.tangent = whitener.T @ whitener[:, position] / (whitener[:, position] @ whitener[:, position])
        self.known = [self.estimate.params[0]]

    def ratio(self, value: float) -> tuple[float, float]:
        """Return twice the rise of the loss at `value`, and its derivative."""
        problem, j = self.estimate.problem.pin(self.position, value), self.position
        nearest = min(self.known, key=lambda params: abs(params[j] - value))
        starts = problem.clip(np.stack([nearest + self.tangent * (value - nearest[j]), nearest]))
        start = min(starts, key=lambda params: np.nan_to_num(problem.value(params[None])[0], nan=np.inf))
        solution = solve(problem, start[None], _REFIT_ITERATIONS, _REFIT_TOLERANCE)
        self.known.append(solution.params[0])
        slope = problem.derivatives(solution.params, None)[1][0, j]
        return max(2 * (solution.value[0] - self.estimate.solution.value[0]), 0), 2 * slope

    @np.errstate(all="ignore")
    def end(self, side: int, alpha: float) -> float:
        """Return an end of the interval, by Newton's method on the ratio's root, within a bracket."""
        critical = float(critical_value(np.array(self.reference.df_denom), alpha))
        goal, distance = critical * np.sqrt(self.reference.divisor), critical * self.error
        inside, outside = 0.0, np.inf
        for _ in range(_MOST_TRIALS if np.isfinite(goal + distance) else 0):
            ratio, slope = self.ratio(self.centre + side * distance)
            root = np.sqrt(ratio)
            inside, outside = (distance, outside) if root < goal else (inside, distance)
            if abs(root - goal) < _TOLERANCE or outside - inside < _TOLERANCE * self.error:
                return self.centre + side * distance
            trial = min(distance + (goal - root) * 2 * root / (side * slope), _MOST_GROWTH * distance)
            distance = trial if inside < trial < outside else min((inside + outside) / 2, _MOST_GROWTH * distance)
        return np.nan


class ProfiledCoefficients(Coefficients):
    """Coefficients whose p-values and intervals are those of the penalised likelihood ratio."""

    def _profiles(self) -> dict[int, _PenalizedProfile]:
        known = np.flatnonzero(np.isfinite(self.errors)).tolist()
        return {j: _PenalizedProfile(cast(FitCovariance, self.covariance), j) for j in known}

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
