"""Sandwich covariances: HC0 to HC3 (MacKinnon and White 1985), and CR0 to CR3 (Bell and McCaffrey 2002).

A `Dependence` makes the meat, and serves smooth and quantile losses alike.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import gram, inverse, transpose, weigh
from nlinfer.core.rows import Block, add_up
from nlinfer.inference.covariance.base import (
    CovarianceType,
    FitCovariance,
    FixedFreedom,
    Freedom,
    default_freedom,
    unit_length,
    unless_exact,
)
from nlinfer.inference.covariance.bell_mccaffrey import BellMcCaffrey, light_variance
from nlinfer.inference.covariance.cluster_blocks import SamplingUnits, Stack
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.whitening import leverage_factor, whitening

#: Turns a block of a fit's rows into a regression with orthonormal columns.
Whiten = Callable[[Block], Block]


class Meat(NamedTuple):
    """The variance of the summed whitened scores, and what the same pass found.

    Attributes
    ----------
    matrix : ndarray, (batch, p, p)
        Of a joint meat, ``(1, batch * p, batch * p)``: it pairs the members' scores.
    curvature : ndarray, (batch, p, p)
        The Gram matrix under the whitened blocks' curvatures; zero if they have none.
    blind : ndarray, (batch, p, p), optional
        As in `Covariance`.
    detail : str
        How rows may depend on each other, for a description.
    """

    matrix: Array
    curvature: Array
    blind: Array | None
    freedom: Freedom
    detail: str


def summed_curvature(block: Block) -> Array | float:
    """Return a whitened block's part of the bread's inverse; zero if that is simply the identity."""
    if "curvature" not in block.extras:
        return 0.0
    return gram(block.x, weigh(block.extras["curvature"], block.extras.get("frequency")))


def blind_directions(x: Array, hat: Array) -> Array | float:
    """Return the Gram matrix of the rows that fit themselves."""
    alone = (leverage_factor(hat) == 0) & np.isfinite(hat)
    index = np.flatnonzero(alone.any(0))
    return gram(x[..., index], alone[:, index]) if len(index) else 0.0


def _pair(stack: Stack, power: float, joint: bool) -> Array:
    scores = stack.scores(power)
    return gram(scores.reshape(1, -1, scores.shape[-1]) if joint else scores, stack.copies)


def _survey(
    power: float, directions: Array | None, joint: bool, block: Block, stacks: list[Stack]
) -> tuple[tuple[Any, ...], list[Stack]]:
    heavy = [stack for stack in stacks if stack.heavy]
    sums = (
        sum(_pair(stack, power, joint) for stack in stacks),
        summed_curvature(block),
        sum(blind_directions(x.reshape(*x.shape[:2], -1), hat.reshape(len(hat), -1)) for x, _, hat, *_ in heavy),
        0.0 if directions is None else light_variance(directions, stacks),
        len(stacks) - len(heavy),
    )
    return sums, heavy


class Dependence(ABC):
    """Which rows' scores may be correlated."""

    clustered: ClassVar[bool] = False
    independent: ClassVar[bool] = False
    resampling: ClassVar[str]

    @abstractmethod
    def meat(self, estimate: Estimate, whiten: Whiten, joint: bool = False) -> Meat:
        """Return the variance of the summed scores; if `joint`, across the members too."""


class Correction(NamedTuple):
    """A small-sample correction.

    Attributes
    ----------
    power : float
        Residuals are multiplied by ``(I - H) ** -power``.
    counts_parameters : bool
        Whether the meat is multiplied by ``G / (G - 1) (n - 1) / (n - p)``, for G units.
    bell_mccaffrey : bool
        Whether their degrees of freedom go with it.
    """

    power: float = 0
    counts_parameters: bool = False
    bell_mccaffrey: bool = False


PLAIN = Correction()
COUNTED = Correction(counts_parameters=True)
UNBIASED = Correction(power=0.5, bell_mccaffrey=True)
JACKKNIFE = Correction(power=1)


@dataclass(frozen=True)
class IndependentRows(Dependence):
    """Each row is a sampling unit of its own."""

    correction: Correction

    independent = True
    resampling = "pairs"

    def _reference(self, estimate: Estimate, count: Array) -> tuple[Freedom, str]:
        """Return the plain degrees of freedom with `count` units, and the meat's `detail`."""
        return default_freedom(estimate), ""

    def meat(self, estimate: Estimate, whiten: Whiten, joint: bool = False) -> Meat:
        correction = self.correction
        units = SamplingUnits.of(estimate.informative, whiten, estimate.problem.mean.size, self.clustered)
        # Every table of coefficients needs their degrees of freedom, so those are summed in the same pass.
        along = correction.bell_mccaffrey and not units.few
        directions = unit_length(transpose(estimate.whitener))[:, :, None] if along else None
        heavy: list[Stack] = []

        def keep(found: tuple[tuple[Any, ...], list[Stack]]) -> tuple[Any, ...]:
            heavy.extend(found[1])
            return found[0]

        parts = units.map(partial(_survey, correction.power, directions, joint))
        matrix, curvature, blind, light_part, light_stacks = add_up(map(keep, parts))
        matrix = matrix if np.ndim(matrix) else np.zeros(estimate.whitener.shape)
        nobs, count = estimate.nobs, units.count
        if correction.counts_parameters:
            factor = count / np.maximum(count - 1, 1) * (nobs - 1) / np.maximum(nobs - estimate.rank, 1)
            matrix = matrix * factor[: len(matrix), None, None]
        freedom, detail = self._reference(estimate, count)
        if correction.bell_mccaffrey:
            known = None if directions is None else (directions, light_part)
            freedom = BellMcCaffrey(heavy, units if light_stacks else None, known)
        return Meat(matrix, curvature, blind if np.any(blind) else None, freedom, detail)


@dataclass(frozen=True)
class IndependentClusters(IndependentRows):
    """Each cluster is a sampling unit."""

    clustered = True
    independent = False
    resampling = "cluster"

    def _reference(self, estimate: Estimate, count: Array) -> tuple[Freedom, str]:
        return FixedFreedom(count - 1), f", {count.max():,} clusters"


@dataclass(frozen=True)
class Sandwich(CovarianceType):
    """The meat of a `dependence`, between the loss's bread."""

    dependence: Dependence

    @property
    def clustered(self) -> bool:
        return self.dependence.clustered

    @property
    def independent(self) -> bool:
        return self.dependence.independent

    @property
    def resampling(self) -> str:
        return self.dependence.resampling

    def _estimate(self, estimate: Estimate) -> FitCovariance:
        return self._assemble(estimate, whitening(estimate))

    def _assemble(self, estimate: Estimate, whiten: Whiten) -> FitCovariance:
        meat = self.dependence.meat(estimate, whiten)
        bread, covariance = np.broadcast_to(np.eye(meat.matrix.shape[-1]), meat.matrix.shape), meat.matrix
        if np.ndim(meat.curvature):
            bread = inverse(meat.curvature)
            covariance = bread @ covariance @ bread
        squares = meat.matrix.trace(axis1=-2, axis2=-1) * estimate.nobs / np.maximum(estimate.rank, 1)
        covariance = unless_exact(estimate, squares, covariance)
        description = f"{self.name} sandwich{meat.detail}"
        learned = estimate.nuisance if isinstance(meat.freedom, BellMcCaffrey) else None
        if learned and (factor := learned.rule.widening(estimate.informative, whiten)) is not None:
            covariance, description = factor @ covariance @ factor, f"{description}, widened for the estimated weights"
        return self._covariance(estimate, description, covariance, bread, meat.freedom, meat.blind)
