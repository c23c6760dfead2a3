"""The profile of a penalised likelihood, and the ends of its intervals (Heinze and Schemper 2002)."""

from __future__ import annotations

import numpy as np

from nlinfer.core.distributions import critical_value
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.hypotheses.statistics import ratio_reference
from nlinfer.solvers.solve import solve

#: An end is found when the root of the likelihood ratio is within this of its critical value.
_TOLERANCE = 1e-7
#: A refit's limits. The loss has twice the digits of this tolerance.
_REFIT_ITERATIONS, _REFIT_TOLERANCE = 500, 1e-7
#: The trials for one end, each at most the second factor further out than the last.
_MOST_TRIALS, _MOST_GROWTH = 60, 2.0


class PenalizedProfile:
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
