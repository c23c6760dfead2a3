"""A problem with random effects, and what its maximum likelihood leaves for inference."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nlinfer.core import Array
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.covariance.base import CovarianceType, FitCovariance
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.inference.mixed.laws import Law
from nlinfer.inference.mixed.predictors import Predictor
from nlinfer.inference.mixed.quadrature import Groups, Parameters, Posterior
from nlinfer.inference.mixed.stacks import stack_groups
from nlinfer.inference.mixed.structure import Structure
from nlinfer.solvers.loop import Solution

#: Along a direction in which the likelihood is flat, a factor is moved by no more than this many first guesses.
_FARTHEST = 1.0


@dataclass(frozen=True)
class MixedProblem:
    """A problem whose unit is the group.

    Attributes
    ----------
    pooled : Problem
        The model with every effect at zero, with any bounds and pins.
    block : Block
        Its rows, with any columns that the `predictor` needs.
    codes : ndarray, (n,)
        Each row's group, from 0.
    linked : ndarray of bool, (q, q)
        The pairs of effects that may be correlated.
    """

    pooled: Problem
    block: Block
    codes: Array
    predictor: Predictor
    law: Law
    linked: Array

    @property
    def linear(self) -> bool:
        """Whether it is linear and Gaussian, so that its likelihood has a closed form."""
        return self.pooled.mean.linear and self.law.normal

    @cached_property
    def groups(self) -> Groups:
        """The rows in stacks."""
        return Groups(stack_groups(self.block, self.codes), self.predictor, self.law)

    @cached_property
    def count(self) -> int:
        """The number of groups."""
        return int(self.codes.max()) + 1


def single_rows(block: Block) -> Block:
    """Return rows as a stack of groups with one row each."""
    return block.map(lambda values: values[None], lambda x: x[:, None])


@dataclass(frozen=True)
class MixedEstimate(ABC):
    """The maximum of a marginal likelihood.

    The search ran in parameters of its own, which end with the entries of the factor and then the law's nuisance.

    Attributes
    ----------
    values : ndarray, (size,)
        Those parameters.
    root : ndarray, (free, size)
        R, with R'R the inverse of their observed information.
    scores : ndarray, (size, G)
        Each group's part of the gradient of minus the log-likelihood.
    starts : ndarray, (q, G)
        Standardised effects near the modes.
    integration_error : float
        How far the last refinement of a quadrature moved the log-likelihood.
    """

    problem: MixedProblem
    structure: Structure
    parameters: Parameters
    llf: float
    reml: bool
    converged: bool
    iterations: int
    method: str
    values: Array
    root: Array
    scores: Array
    starts: Array
    integration_error: float

    @property
    def entries(self) -> slice:
        """Where the entries of the factor lie among the `values`."""
        stop = len(self.values) - len(self.parameters.nuisance)
        return slice(stop - self.structure.size, stop)

    @property
    def cov_re(self) -> Array:
        """The covariance of the effects."""
        return self.parameters.factor @ self.parameters.factor.T

    @property
    def scale(self) -> float:
        """The dispersion of the rows."""
        return self.problem.law.scale(self.parameters.nuisance)

    @np.errstate(all="ignore")
    def _posterior_at(self, factor: Array) -> Posterior:
        no_directions = np.zeros((0, len(self.parameters.coefficients)))
        starts = np.linalg.pinv(factor) @ self.parameters.factor @ self.starts
        return self.problem.groups.posterior(self.parameters._replace(factor=factor), starts, no_directions)[0]

    @cached_property
    def posterior(self) -> Posterior:
        """What each group's rows say of its effects."""
        return self._posterior_at(self.parameters.factor)

    @cached_property
    def mode_errors(self) -> Array:
        """The mean squared error of each group's modes, ``(points, q, q, G)``, at plausible covariances of the effects.

        Averaged, after Kass and Steffey (1989), they keep a variance estimated as zero from claiming that every
        group is known to be typical. The points have the mean and the covariance of the factor's estimate.
        """
        _, lengths, axes = np.linalg.svd(self.root[:, self.entries], full_matrices=False)
        steps = axes * np.minimum(lengths * np.sqrt(len(lengths)), _FARTHEST)[:, None]
        errors = []
        for step in (*steps, *-steps):
            other = self._posterior_at(self.structure.factor(self.values[self.entries] + step))
            shift = other.modes - self.posterior.modes
            errors.append(other.covariance + shift[:, None] * shift)
        return np.array(errors)

    def solution(self) -> Solution:
        """Return the coefficients as a batch of one."""
        value, converged, iterations = (np.array([part]) for part in (-self.llf, self.converged, self.iterations))
        return Solution(self.parameters.coefficients[None], value, converged, iterations, method=self.method)

    def as_least_squares(self, clusters: Array | None = None) -> Estimate:
        """Return what the design alone determines at these coefficients, whatever the family."""
        rows = LocalRows(self.problem.block._replace(clusters=clusters, extras={}))
        return identify(replace(self.problem.pooled, loss=Gaussian(), rows=rows), self.solution())

    @cached_property
    def typical(self) -> Estimate:
        """The fit of the typical group, whose effects are zero, as an ordinary `Estimate`."""
        plain, family = self.as_least_squares(), self.problem.law.fitted_family(self.parameters.nuisance)
        problem = replace(plain.problem, loss=family, rows=self.problem.pooled.rows)
        return replace(plain, problem=problem, informative=problem.rows)

    def typical_in(self, clusters: Array) -> Estimate:
        """Return `typical` on rows that carry these clusters, as the estimate behind a covariance does."""
        rows = LocalRows(self.problem.block._replace(clusters=clusters))
        return replace(self.typical, problem=replace(self.typical.problem, rows=rows), informative=rows)

    def influence(self, clusters: Array) -> Array:
        """Return each cluster's pull on the `values`, whose Gram matrix is their plain sandwich."""
        of_group = np.zeros(self.problem.count, int)
        of_group[self.problem.codes] = clusters
        sums = np.array([np.bincount(of_group, row - row.mean()) for row in self.scores])
        return sums.T @ self.root.T @ self.root

    @abstractmethod
    def covariance(self, kind: CovarianceType, clusters: Array) -> FitCovariance:
        """Return the coefficients' covariance, whose bread is the classical one. `clusters` hold whole groups."""
