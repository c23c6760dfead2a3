"""The parts of a single parametric fit, which `Results` hands to the code behind each of its methods."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nlinfer.errors import ConvergenceWarning, EstimationWarning, listing
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.measures import Measures
from nlinfer.report.panels import unit_effects
from nlinfer.report.protocols import Parametric
from nlinfer.results.coefficients import Coefficients
from nlinfer.results.firth import ProfiledCoefficients
from nlinfer.solvers.loop import Solution


def history_frame(solution: Solution, multiple: float, names: list[str], excess: float = 0) -> pd.DataFrame:
    """Return a row for each iteration: a `multiple` of the summed loss plus any `excess`, then each parameter."""
    rows = np.array([[multiple * (value + excess), *params] for value, params in solution.history]).reshape(
        -1, len(names) + 1
    )
    return pd.DataFrame(rows, columns=["objective", *names]).rename_axis("iteration")


class Fit:
    """A model, its estimate and a covariance.

    Attributes
    ----------
    coefficients : Coefficients
    measures : Measures
    """

    def __init__(self, model: Parametric, covariance: FitCovariance) -> None:
        self.model, self.covariance, self.estimate = model, covariance, covariance.estimate
        self.problem, self.family = self.estimate.problem, self.estimate.family
        self.coefficients = (ProfiledCoefficients if self.family.penalized else Coefficients)(
            model.labels, self.estimate.params, covariance, model.terms, self.problem.bounds
        )
        self.measures = Measures(covariance)

    def faults(self) -> list[tuple[str, type[Warning]]]:
        """Return what the user must be warned of, each with its category."""
        found: list[tuple[str, type[Warning]]] = []
        solution = self.estimate.solution
        if not solution.converged[0]:
            advice = "so do not rely on it. Raise maxiter, or give another start."
            found.append(
                (f"The fit did not converge in {solution.iterations[0]} iterations, {advice}", ConvergenceWarning)
            )
        if np.isnan(self.coefficients.errors).any():
            found += [(message, EstimationWarning) for message in self._unknowns()]
        return found

    def _unknowns(self) -> Iterator[str]:
        """Say why some estimates or errors are NaN."""
        names = np.array(self.model.exog_names, object)
        aliased, undefined = self.estimate.aliased[0], self.estimate.undefined[0]
        if aliased.any():
            cause = self.estimate.explained_by
            yield f"{cause} fully explain {listing(names[aliased])}, so the estimate is NaN. Drop the term."
        # Separation may leave a cluster's own effect without an estimate. Any other cause is a fault to name.
        unexplained = undefined & ~aliased
        unknown = np.isnan(self.coefficients.errors) & ~aliased
        for term, positions in unit_effects(self.model.terms, self.covariance, unknown).items():
            unknown[positions] = False
            if not self.estimate.separating.any():
                continue
            unexplained[positions] = False
            if term != "Intercept" and undefined[positions].any():
                yield (
                    f"Some levels of {term} have no events, or only one outcome, so the effects that involve them are "
                    "NaN. The other estimates are sound. The effects can also be absorbed, as in 'y ~ x | firm'."
                )
        unidentified = listing(names[unexplained])
        if unidentified and self.problem.mean.linear:
            yield f"No finite estimate of {unidentified} exists, because {self.estimate.separation}"
        elif unidentified:
            yield (
                f"The data cannot identify {unidentified}, so the estimate is NaN. Hold a parameter with fixed=, or "
                "simplify the curve."
            )
        unknown &= ~undefined
        if unknown.any() and self.covariance.blind is not None and np.isfinite(self.covariance.whitened).all():
            remedy = "Merge rare levels, or assume one spread for all rows."
            if not self.covariance.kind.independent:
                remedy = "The other errors are sound. Effects of the clusters can be absorbed, as in 'y ~ x | firm'."
            yield (
                f"The standard error of {listing(names[unknown])} is NaN, because the estimate rests on too few rows "
                f"or clusters to show its own spread. {remedy}"
            )
        elif unknown.any():
            yield "The fit leaves no residual spread to measure, so standard errors and tests are NaN."
