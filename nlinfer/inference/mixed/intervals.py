"""Wald's intervals, on the log scale for what varies by a factor. The likelihood is nearer a parabola there."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.core.restrictions import Quantities
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.intervals.methods import IntervalMethod


@np.errstate(all="ignore")
def _log_ends(covariance: FitCovariance, values: Array, jacobian: Array, alpha: float) -> Array:
    margins = critical_value(covariance.df(jacobian), alpha) * covariance.errors(jacobian) / values
    return values[..., None] * np.exp(margins[..., None] * [-1, 1])


@dataclass(frozen=True)
class LogScale(IntervalMethod):
    """The log scale serves the `logarithmic` coefficients, and any product of powers that has one among its factors."""

    logarithmic: Array

    def coefficients(self, covariance: FitCovariance, alpha: float) -> Array:
        estimate = covariance.estimate
        ends = _log_ends(covariance, estimate.params, np.eye(len(self.logarithmic)), alpha)
        ends = np.where(self.logarithmic[:, None], ends, np.nan)
        return ends if estimate.problem.bounds is None else ends.clip(*estimate.problem.bounds[..., None])

    @np.errstate(all="ignore")
    def _products(self, params: Array, quantities: Quantities) -> Array:
        """Mark such products, whose elasticities are the same everywhere."""
        points = np.vstack([params, params * np.linspace(1.1, 1.3, params.size)])
        values, jacobian = quantities.value_and_jacobian(points)
        here, there = jacobian * points[:, None] / values[..., None]
        return np.isclose(here, there).all(-1) & here[:, self.logarithmic].any(-1)

    def derived(self, covariance: FitCovariance, quantities: Quantities, alpha: float) -> Array:
        params, others = covariance.estimate.params, super().derived(covariance, quantities, alpha)
        ends = _log_ends(covariance, *quantities.value_and_jacobian(params), alpha)
        return np.where(self._products(params, quantities)[:, None], ends, np.nan if others is None else others)

    def statistic(self, covariance: FitCovariance, quantity: Quantities, null: float) -> Array | None:
        values, jacobian = quantity.value_and_jacobian(covariance.estimate.params)
        if not (self._products(covariance.estimate.params, quantity).all() and null * values.item() > 0):
            return super().statistic(covariance, quantity, null)
        return (values * np.log(values / null) / covariance.errors(jacobian))[:, 0]
