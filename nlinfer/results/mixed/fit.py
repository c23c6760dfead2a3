"""The parts of a fit with random effects, which `MixedResults` hands to the code behind each of its methods."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from nlinfer.errors import ConvergenceWarning, EstimationWarning, InputError, check_fraction, listing
from nlinfer.inference.intervals.methods import Delta, IntervalMethod
from nlinfer.inference.mixed.components import Components
from nlinfer.inference.mixed.estimate import MixedEstimate
from nlinfer.inference.mixed.fit import Fitter
from nlinfer.inference.mixed.intervals import LogScale
from nlinfer.results.coefficients import with_ends
from nlinfer.results.fit import Fit
from nlinfer.results.mixed.options import Mixed, MixedCovarianceOptions

#: A combination of the effects whose standard deviation is below this fraction of its first guess does not vary.
_SINGULAR = 1e-4
#: A reader is told of an error of integration beyond this, in the log-likelihood.
_NOTABLE_ERROR = 0.1
#: And warned of one beyond this for each group, if it is also beyond one in all.
_GRAVE_ERROR = 0.01


class MixedFit:
    """A model, its estimate and a covariance.

    Attributes
    ----------
    typical : Fit
        The typical group's curve under that covariance. It serves whatever needs no refit.
    """

    def __init__(self, model: Mixed, fitter: Fitter, estimate: MixedEstimate, errors: MixedCovarianceOptions) -> None:
        self.model, self.fitter, self.estimate, self.errors = model, fitter, estimate, errors
        with np.errstate(all="ignore"):
            self.covariance = estimate.covariance(*errors)
        self.typical = Fit(model.pooled, self.covariance)
        self.coefficients = self.typical.coefficients
        self.logarithmic = estimate.problem.predictor.logarithmic(len(self.coefficients.labels))

    @cached_property
    def by_likelihood(self) -> MixedFit:
        """This fit, or if it is by REML the one by maximum likelihood."""
        return MixedFit(self.model, self.fitter, self.fitter.fit(), self.errors) if self.estimate.reml else self

    @property
    def rank(self) -> int:
        """The number of fitted coefficients."""
        return int(self.estimate.typical.rank[0])

    @property
    def parameter_count(self) -> int:
        """The number of all the fitted parameters, with the scale."""
        return self.rank + self.estimate.structure.size + len(self.estimate.parameters.nuisance)

    def criteria(self) -> dict[str, float]:
        """Return the log-likelihood's maximum, and the information criteria from it."""
        llf, nobs, count = self.by_likelihood.estimate.llf, len(self.estimate.problem.codes), self.parameter_count
        law, spare = self.estimate.problem.law, nobs - count - 1
        counted = count - law.scaled * law.family.dispersion.count
        return {
            "llf": llf,
            "aic": 2 * counted - 2 * llf,
            "aicc": 2 * count * nobs / spare - 2 * llf if spare > 0 else np.inf,
            "bic": float(np.log(nobs)) * counted - 2 * llf,
        }

    # ---- Intervals

    def intervals(self, method: str | None) -> IntervalMethod:
        """Return the method of intervals that was asked for."""
        if method not in (None, "wald", "delta"):
            raise InputError(
                f"with random effects, intervals are Wald's, because method={method!r} would integrate every group "
                "again at each of many refits. Leave out method=; lr_test checks any one value by the likelihood."
            )
        return LogScale(self.logarithmic) if method is None else Delta()

    def table(self, alpha: float, method: str | None = None) -> pd.DataFrame:
        """Return the coefficient table."""
        return with_ends(self.coefficients.table(alpha), self.intervals(method).coefficients(self.covariance, alpha))

    def components(self, alpha: float) -> pd.DataFrame:
        """Return the standard deviations and correlations, with their intervals."""
        check_fraction("alpha", alpha)
        names, problem = self.model.effect_names, self.estimate.problem
        with np.errstate(all="ignore"):
            found = Components(self.estimate, None if self.errors.kind.trusts_law else self.errors.clusters, alpha)
            rows = {f"sd({name})": found.deviation(j) for j, name in enumerate(names)}
            for i, j in np.argwhere(np.triu(problem.linked, 1)):
                rows[f"corr({names[i]}, {names[j]})"] = found.correlation(i, j)
            if problem.law.scaled:
                rows["sd(residual)" if problem.law.additive else "sqrt(scale)"] = found.residual()
        return pd.DataFrame(list(rows.values()), list(rows))

    # ---- What the reader is told

    def remarks(self) -> Iterator[str]:
        """Say what is worth knowing, and is no fault."""
        estimate, names = self.estimate, np.array(self.model.effect_names, object)
        yield from estimate.problem.law.notes(estimate.parameters.nuisance)
        varying = np.diag(estimate.cov_re) > 0
        if not varying.all():
            yield f"The variance of {listing(names[~varying])} is estimated as zero: the data show no such variation."
        # Against the first guess, a correlation that only reflects a far origin of x is not taken for one.
        relative = np.linalg.solve(estimate.structure.base, estimate.parameters.factor)
        if np.linalg.matrix_rank(relative, _SINGULAR) < varying.sum():
            yield "The effects are perfectly correlated (a singular fit), so fewer of them would fit as well."
        if estimate.integration_error > _NOTABLE_ERROR:
            yield f"The last refinement of the integral moved the log-likelihood by {estimate.integration_error:.2g}."
        bounds = estimate.problem.pooled.bounds
        if bounds is not None and (held := (self.coefficients.point == bounds).any(0) & (bounds[0] < bounds[1])).any():
            yield f"The estimate of {listing(self.coefficients.labels[held])} is on a bound. Its interval stops there."

    def faults(self) -> list[tuple[str, type[Warning]]]:
        """Return what the user must be warned of, each with its category."""
        found: list[tuple[str, type[Warning]]] = []
        if not self.estimate.converged:
            message = (
                f"The fit did not converge in {self.estimate.iterations} iterations, so do not rely on it. A variance "
                "that grows without end shows outcomes that are separated within groups. Otherwise use fewer effects, "
                "or independent ones with '||', or raise maxiter."
            )
            found.append((message, ConvergenceWarning))
        if self.estimate.integration_error > max(1, self.estimate.problem.count * _GRAVE_ERROR):
            message = (
                "The finest rule does not settle the integral over the effects, so the fit is approximate. If an "
                "effect can take the mean out of its range, let that parameter vary by log(); else use fewer effects."
            )
            found.append((message, ConvergenceWarning))
        return found + [fault for fault in self.typical.faults() if fault[1] is EstimationWarning]
