"""From a fit without effects to the maximum of the marginal likelihood, with or without restrictions."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.threads import progress_style, serial_blas
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.mixed.estimate import MixedEstimate, MixedProblem
from nlinfer.inference.mixed.labellings import is_usual, rivals
from nlinfer.inference.mixed.linear import fit_linear
from nlinfer.inference.mixed.nonlinear import fit_integrated
from nlinfer.inference.mixed.predictors import CurvePredictor

#: Most searches take a few dozen steps.
_MOST_STEPS = 400
#: Another labelling replaces that of the fit without effects if its log-likelihood is higher by this much.
_DECISIVE = 1.0


@dataclass(frozen=True)
class Fitter:
    """A problem, the fit without effects that starts it, and the settings of the search."""

    problem: MixedProblem
    pooled: Estimate
    maxiter: int | None = None
    tol: float | None = None

    def fit(self, reml: bool = False) -> MixedEstimate:
        """Maximise the likelihood, or for a linear Gaussian model perhaps the restricted one."""
        limit = _MOST_STEPS if self.maxiter is None else self.maxiter
        with serial_blas(), np.errstate(all="ignore"):
            if self.problem.linear:
                return fit_linear(self.problem, self.pooled, reml, limit, self.tol)
            from tqdm import tqdm

            with tqdm(desc="Integrating the random effects", unit=" passes", **progress_style()) as bar:
                return fit_integrated(self.problem, self.pooled, limit, self.tol, bar.update)

    @np.errstate(all="ignore")
    def fit_labellings(self) -> tuple[MixedEstimate, MixedEstimate | None]:
        """Fit a curve under its usual labelling, or else its likeliest; also return the next likeliest, if any."""
        problem, params, predictor = self.problem, self.pooled.params[0], self.problem.predictor
        assert isinstance(predictor, CurvePredictor)
        if is_usual(predictor, params, problem.block):
            return self._fit_with_its_signs(predictor), None
        others = rivals(predictor, problem.pooled, problem.block, params)
        for other in others:
            if is_usual(predictor, other, problem.block):
                return self.starting_at(other)._fit_with_its_signs(predictor), None
        first = self.fit()
        fits = [first, *(self.starting_at(other).fit() for other in others)]
        fits.sort(key=lambda fit: (not fit.converged, -fit.llf - _DECISIVE * (fit is first)))
        return fits[0], fits[1] if others else None

    def _fit_with_its_signs(self, predictor: CurvePredictor) -> MixedEstimate:
        """Fit from the usual labelling, and return to it if a step has only mirrored a parameter, such as a width."""
        estimate = self.fit()
        coefficients = estimate.parameters.coefficients
        mirrored = np.copysign(coefficients, self.pooled.params[0])
        if is_usual(predictor, coefficients, self.problem.block) or not is_usual(
            predictor, mirrored, self.problem.block
        ):
            return estimate
        other = self.starting_at(mirrored).fit()
        return other if other.converged and other.llf > estimate.llf - _DECISIVE else estimate

    def starting_at(self, coefficients: Array) -> Fitter:
        """Return the same search from other coefficients."""
        solution = replace(self.pooled.solution, params=coefficients[None])
        return replace(self, pooled=replace(self.pooled, solution=solution))

    def restricted(self, coefficients: Array, values: Array, jacobian: Array) -> Fitter:
        """Return the search on which linear restrictions are zero, given their `values` at some `coefficients`.

        Each of a curve's restrictions must be on one coefficient.
        """
        if not self.pooled.problem.mean.linear:
            held = np.flatnonzero(jacobian.any(0))
            start = coefficients - np.linalg.pinv(jacobian) @ values
            pooled = replace(self.pooled, problem=self.pooled.problem.pin(held, start[held]))
            return replace(self, problem=replace(self.problem, pooled=pooled.problem), pooled=pooled).starting_at(start)
        basis = self.pooled.whitener[0][self.pooled.whitener[0].any(1)]
        directions = jacobian @ basis.T
        lengths = np.linalg.norm(directions, axis=1)
        directions, whitener = directions / lengths[:, None], np.zeros(self.pooled.whitener.shape)
        whitener[0, : len(basis) - len(values)] = np.linalg.svd(directions)[2][len(values) :] @ basis
        start = coefficients - np.linalg.pinv(directions) @ (values / lengths) @ basis
        return replace(self, pooled=replace(self.pooled, whitener=whitener)).starting_at(start)
