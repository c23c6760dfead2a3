"""Measures of a single fit: its likelihood and criteria, R-squared, and what its residuals say about the noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from nlinfer.core import Array
from nlinfer.core.means import Linear, Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.families.base import Family, Simulator
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.residuals import mean_response, pearson, weighted_residuals
from nlinfer.solvers.fenced import excess_loss
from nlinfer.solvers.solve import solve

#: A fit of ones whose mean loss is below this is exact but for rounding.
_CONSTANT_TOLERANCE = 1e-14


def _only_constant(block: Block) -> Block:
    return block._replace(x=np.ones((1, block.y.shape[-1])))


def _ones(block: Block) -> Block:
    return block._replace(y=np.ones(block.y.shape), weights=None, offset=None)


def constant_coefficients(estimate: Estimate) -> Array | None:
    """Return the combination of the Jacobian's columns that is one in every row, if there is such."""
    problem = estimate.problem
    if isinstance(problem.mean, Linear) and problem.mean.intercept:
        return np.eye(problem.mean.size)[0]
    rows = problem.rows.transform(partial(_tangent, problem.mean, estimate.params)).transform(_ones)
    solution = solve(Problem(Linear(problem.mean.size), Gaussian(), rows))
    return solution.params[0] if solution.value[0] < _CONSTANT_TOLERANCE * rows.count else None


def has_constant(estimate: Estimate) -> bool:
    """Whether some combination of the Jacobian's columns is constant."""
    return constant_coefficients(estimate) is not None


def _tangent(mean: Mean, params: Array, block: Block) -> Block:
    return block._replace(x=np.nan_to_num(mean.value_and_jacobian(params, block)[1].reshape(mean.size, -1)))


def null_value(problem: Problem, constant: bool) -> float:
    """Return the summed loss of the best constant predictor, or without `constant` of zero. Offsets stay."""
    null = replace(problem, mean=Linear(1), rows=problem.rows.without_design().transform(_only_constant), bounds=None)
    if not constant:
        zero = np.zeros((1, 1))
        return float(null.value(zero)[0] + excess_loss(null, zero)[0])
    start = None
    if not problem.mean.linear:  # the working response of a zero count is outside an identity link's domain
        average = problem.rows.reduce(lambda block: (block.y.sum(),))[0].reshape(1, 1) / problem.rows.count
        start = cast(Family, problem.loss).link.predictor(average)
    solution = solve(null, start)
    return float(solution.value[0] + excess_loss(null, solution.params)[0])


class Measures:
    """The measures of a single fit. It is also the `Noise` that its family consults."""

    def __init__(self, covariance: FitCovariance) -> None:
        self._covariance, self.estimate = covariance, covariance.estimate
        self.family = self.estimate.family
        self.nobs, self.rank = int(self.estimate.nobs[0]), int(self.estimate.rank[0])
        self.df_resid = self.nobs - self.rank
        self.trusts_law = covariance.kind.trusts_law

    @cached_property
    def excess(self) -> float:
        """The part of the summed loss that fences cut off the solver's."""
        return float(excess_loss(self.estimate.problem, self.estimate.params)[0])

    @property
    def value(self) -> float:
        """The summed loss."""
        return max(float(self.estimate.solution.value[0]), 0.0) + self.excess

    @property
    def df(self) -> float:
        """The residual degrees of freedom; infinite if the fit refers to the normal."""
        return np.inf if self._covariance.freedom.normal else self.df_resid

    @cached_property
    def pearson_dispersion(self) -> float:
        """Pearson's statistic over the residual degrees of freedom."""
        return float(pearson(self.estimate)[0]) / self.df_resid if self.df_resid else np.nan

    @property
    def scale(self) -> float:
        """The dispersion that the fit reports."""
        return self._covariance.kind.scale(self.family, self)

    @property
    def _residuals(self) -> Callable[[Block], Array]:
        return partial(weighted_residuals, self.estimate.problem.mean, self.family, self.estimate.params)

    def residuals(self) -> Array:
        """Return every residual, at a weight of one."""
        return self._residuals(self.estimate.problem.rows.whole())

    def residual_quantiles(self, levels: Sequence[float]) -> Array:
        """Return quantiles of those."""
        return self.estimate.problem.rows.quantiles(self._residuals, levels)[0]

    @property
    def _means(self) -> Callable[[Block], Array]:
        return partial(mean_response, self.estimate.problem.mean, self.family, self.estimate.params)

    def total(self, function: Callable[[Block, Array], Array]) -> float:
        """Return the sum, over the fitted rows, of a function of a block and its means."""
        means = self._means
        return float(self.estimate.problem.rows.reduce(lambda block: (function(block, means(block)).sum(),))[0])

    def simulator(self) -> Simulator:
        """Return a source of new responses for the fitted rows."""
        block = self.estimate.problem.rows.whole()
        return self.family.simulator(block, self._means(block), self)

    @cached_property
    def llf(self) -> float:
        """The log-likelihood."""
        return self.family.log_likelihood(self)

    @property
    def _parameters(self) -> int:
        return self.rank + len(self.estimate.nuisance_values)

    @property
    def aic(self) -> float:
        """Akaike's criterion. It counts nuisance parameters, but not an ordinary dispersion, as in statsmodels."""
        return 2 * self._parameters - 2 * self.llf

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the same count."""
        return float(np.log(self.nobs)) * self._parameters - 2 * self.llf

    @property
    def aicc(self) -> float:
        """Hurvich and Tsai's (1989) criterion, which counts an estimated dispersion too."""
        counted = self.estimate.nuisance is not None and self.estimate.nuisance.rule.holds_scale
        count = self._parameters + (0 if counted else self.family.dispersion.count)
        spare = self.nobs - count - 1
        return 2 * count * self.nobs / spare - 2 * self.llf if spare > 0 else np.inf

    @cached_property
    def has_constant(self) -> bool:
        """Whether the model can fit a constant. A curve is compared with one in any case."""
        return not self.estimate.problem.mean.linear or has_constant(self.estimate)

    @cached_property
    def null_value(self) -> float:
        """The summed loss of the best constant; of zero, if the model has no constant."""
        return null_value(self.estimate.problem, self.has_constant)

    @property
    def rsquared(self) -> float:
        """The fraction of that loss which the model removes."""
        return 1 - self.value / self.null_value if self.null_value > 100 * self.estimate.rounding[0] ** 2 else np.nan

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, adjusted for the number of parameters."""
        return 1 - (1 - self.rsquared) * (self.nobs - self.has_constant) / self.df_resid if self.df_resid else np.nan
