"""Intervals for the effects' standard deviations and correlations, and for the residual standard deviation.

An estimated variance behaves as a scaled chi-square less a constant: the variance of the groups' own estimates, less
their sampling error. Its standard error tells the two apart, so the interval is the chi-square's where groups are
well measured, and reaches zero where they are not. A correlation is likewise Fisher's z of the attenuated one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.inference.mixed.estimate import MixedEstimate


class Component(NamedTuple):
    """An estimate and its interval."""

    estimate: float
    ci_lower: float
    ci_upper: float


class Components:
    """The variance components of a fit. With `clusters`, each error is the larger of the classical and the sandwich."""

    def __init__(self, estimate: MixedEstimate, clusters: Array | None, alpha: float) -> None:
        self._estimate, self._alpha, self._count = estimate, alpha, estimate.problem.count
        self._critical = float(critical_value(np.array(self._count - 1.0), alpha))
        self._roots = [estimate.root]
        if clusters is not None:
            pulls = estimate.influence(clusters)
            self._roots.append(pulls * np.sqrt(len(pulls) / (len(pulls) - 1)))
        size = len(estimate.cov_re)
        self._slopes = np.zeros((len(estimate.values), size, size))
        self._slopes[estimate.entries] = estimate.structure.covariance_slopes(estimate.values[estimate.entries])

    def _error(self, gradient: Array) -> float:
        return float(max(np.linalg.norm(root @ gradient) for root in self._roots))

    def _total_variance(self, j: int) -> float:
        """Return the variance of which an effect's is a part: the one whose chi-square has its standard error."""
        # The factor's entries say nothing of a variance at zero, so the expected information gives a floor.
        floor = np.sqrt(2 / np.sum(self._estimate.posterior.precision[j, j] ** 2))
        error = max(self._error(self._slopes[:, j, j]), floor)
        return max(error * np.sqrt((self._count - self._estimate.reml) / 2), self._estimate.cov_re[j, j])

    def deviation(self, j: int) -> Component:
        """Return an effect's standard deviation."""
        variance, total = self._estimate.cov_re[j, j], self._total_variance(j)
        quantiles = special.chdtri(self._count - 1, [self._alpha / 2, 1 - self._alpha / 2])
        ends = variance + total * ((self._count - self._estimate.reml) / quantiles - 1)
        return Component(*np.sqrt([variance, *np.maximum(ends, 0)]))

    def correlation(self, i: int, j: int) -> Component:
        """Return the correlation of two effects; NaN if either does not vary."""
        covariance, slopes = self._estimate.cov_re, self._slopes
        product = np.sqrt(covariance[i, i] * covariance[j, j])
        if not product:
            return Component(np.nan, np.nan, np.nan)
        value = float(np.clip(covariance[i, j] / product, -1, 1))
        gradient = slopes[:, i, j] / product - value * sum(slopes[:, k, k] / covariance[k, k] for k in (i, j)) / 2
        attenuation = product / np.sqrt(self._total_variance(i) * self._total_variance(j))
        attenuated = value * attenuation
        error = max(attenuation * self._error(gradient) / (1 - attenuated**2), 1 / np.sqrt(self._count))
        ends = np.tanh(np.arctanh(attenuated) + np.array([-1, 1]) * self._critical * error) / attenuation
        return Component(value, *ends.clip(-1, 1))

    def residual(self) -> Component:
        """Return the square root of the scale, with Wald's interval for its logarithm."""
        law, nuisance = self._estimate.problem.law, self._estimate.parameters.nuisance
        gradient = np.zeros(len(self._estimate.values))
        gradient[self._estimate.entries.stop :] = law.log_scale_slopes(nuisance)
        margin = self._critical * self._error(gradient) / 2
        return Component(*np.sqrt(self._estimate.scale) * np.exp([0, -margin, margin]))
