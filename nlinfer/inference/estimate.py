"""A solved problem, with what its data do and do not determine."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import EPS, diagonal, dot, matvec, transpose, vecmat
from nlinfer.core.nuisance import Learned
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, Rows
from nlinfer.families.base import Family
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.separation import Survey, separating_direction, without_separated
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve

#: A Newton step shorter than this fraction of the residuals' length changes no printed digit.
_SETTLED = 1e-5
#: A sum below this fraction of its terms is zero, to the accuracy of a null direction.
_CANCELLED = 1e-6
#: A replicate's limits. The tolerance is far below the noise of resampling.
_REFIT_ITERATIONS, _REFIT_TOLERANCE = 300, 1e-7


def undetermined(null: Array, aliased: Array) -> Array:
    """Mark the parameters that are `aliased`, or that some other direction in `null` changes."""
    return aliased | (null * ~aliased[..., None]).any(-2)


def estimable(null: Array, aliased: Array | None, contrasts: Array) -> Array:
    """Mark the `contrasts`, ``(batch, c, p)``, that no direction in `null` changes.

    One that leaves out the `aliased` columns counts too, as if they were not in the model.
    """
    if not null.any():
        return np.ones(np.broadcast_shapes(contrasts.shape[:-1], (len(null), 1)), bool)
    changed = np.abs(contrasts @ transpose(null)) > _CANCELLED * (np.abs(contrasts) @ transpose(np.abs(null)))
    if aliased is not None:
        changed &= ~aliased[:, None] | ((contrasts != 0) & aliased[:, None]).any(-1, keepdims=True)
    return ~changed.any(-1)


@dataclass(frozen=True)
class Estimate:
    """A batch of fits, ready for inference.

    Attributes
    ----------
    problem : Problem
        What refits derive from. In a single fit, aliased columns are pinned at zero.
    solution : Solution
        Its parameters are finite even where they are `undefined`, so that they give the fitted values.
    informative : Rows
        The problem's rows, with zero weight on any that separation fits perfectly.
    whitener : ndarray, (batch, p, p)
        Whitens J'WJ over those rows, with a row of zeros for each dependent column.
    null : ndarray, (batch, p, p)
        Rows span the changes of the parameters that those rows cannot see.
    aliased : ndarray of bool, (batch, p)
        Columns of a linear mean that earlier ones explain.
    rounding : ndarray, (batch,)
        The length that rounding alone gives the whitened residuals.
    separating : ndarray, (batch, p)
        A direction that moves the predictor of each separated row, by at least one, and of no other.
    nuisance : Learned, optional
        What was estimated beside the parameters, and is frozen in the problem.
    """

    problem: Problem
    solution: Solution
    informative: Rows
    whitener: Array
    null: Array
    aliased: Array
    rounding: Array
    separating: Array
    nuisance: Learned | None = None

    #: What an aliased column is a combination of.
    explained_by = "Earlier columns"
    #: Whether the whitener is lower triangular. If not, it is mostly zeros.
    triangular = True

    @property
    def family(self) -> Family:
        """The problem's loss, with its distribution."""
        return cast(Family, self.problem.loss)

    @property
    def separation(self) -> str:
        """Why a coefficient that is not aliased has no estimate, and what to do."""
        return self.family.separation

    @property
    def nuisance_values(self) -> dict[str, Array]:
        """Each nuisance parameter's estimates, ``(batch,)``, by name."""
        return {} if self.nuisance is None else self.nuisance.values

    @property
    def params(self) -> Array:
        """The solution's parameters."""
        return self.solution.params

    @property
    def undefined(self) -> Array:
        """Mark the parameters that have no estimate."""
        return undetermined(self.null, self.aliased)

    @cached_property
    def nobs(self) -> Array:
        """Each member's number of rows."""
        return self.problem.rows.sizes

    @cached_property
    def rank(self) -> Array:
        """Each member's number of fitted parameters."""
        if self.problem.mean.linear:
            return np.count_nonzero(self.problem.free & ~self.aliased, axis=-1)
        return np.count_nonzero(diagonal(self.whitener), axis=-1)

    def members(self, index: slice | Array) -> Estimate:
        """Select members of the batch."""
        names = "whitener", "null", "aliased", "rounding", "separating"
        arrays: dict[str, Any] = {name: getattr(self, name)[index] for name in names}
        parts = {name: getattr(self, name).members(index) for name in ("problem", "solution", "informative")}
        learned = self.nuisance and self.nuisance._replace(state=self.nuisance.state[index])
        return replace(self, **parts, **arrays, nuisance=learned)

    def determines(self, contrasts: Array, by_convention: bool = True) -> Array:
        """Mark the `contrasts`, ``(batch, c, p)``, that are `estimable`."""
        return estimable(self.null, self.aliased if by_convention else None, contrasts)


def _separation(problem: Problem, solution: Solution) -> tuple[tuple[Array, Array, Array], Array]:
    """Return `Problem.identified` at the solution, and each member's separating direction."""
    params, direction = solution.params, np.zeros(solution.params.shape)
    if not problem.mean.linear or not problem.loss.receding:
        return problem.identified(params, solution.information), direction
    survey = Survey.of(problem, params, solution.information)
    factors = problem.identified(params, survey.information)
    index = np.flatnonzero(~survey.rules_out(factors[0]) & np.isfinite(solution.value))
    if len(index):
        suspects = Survey._make(part[index] for part in survey)
        direction[index] = separating_direction(problem.members(index), params[index], suspects)
    return factors, direction


def identify(problem: Problem, solution: Solution, nuisance: Learned | None = None) -> Estimate:
    """Find aliased columns, separation, and parameters of a curve that trade off exactly."""
    params, informative = solution.params, problem.rows
    (whitener, null, norms), direction = _separation(problem, solution)
    if direction.any():  # separated rows have next to no working weight, but still tell columns apart
        null = replace(problem, loss=Gaussian()).identified(params)[1]
    aliased = (diagonal(null) != 0) & problem.mean.linear
    if aliased.any():
        params, direction = (np.where(aliased, 0, part - vecmat(part * aliased, null)) for part in (params, direction))
        solution = replace(solution, params=params)
        if len(params) == 1:
            problem = problem.pin(aliased[0], 0)
    if direction.any():
        informative = informative.transform(partial(without_separated, problem.mean, direction))
        rest = replace(problem, rows=informative)
        value, gradient, matrix = rest.derivatives(params)
        whitener, receding, norms = rest.identified(params, matrix)
        null = np.where(aliased[..., None], null, receding)
        # The loss has no minimum to reach, so it is the fit of the other rows that must have converged.
        whitened_gradient = matvec(whitener, gradient)
        settled = dot(whitened_gradient, whitened_gradient) <= _SETTLED**2 * (
            2 * np.abs(value) + dot(norms, norms) * EPS
        )
        solution = replace(solution, converged=solution.converged | (settled & direction.any(-1)))
    rounding = EPS * dot(np.abs(params), norms)
    return Estimate(problem, solution, informative, whitener, null, aliased, rounding, direction, nuisance)


def refit(estimate: Estimate, block: Block, count: int) -> Array:
    """Solve a single fit's problem on each of `count` members of `block`, with NaN for what one does not determine."""
    if count == 1:  # alone, a replicate needs no batch axis, and none of the rows that it did not draw
        block = block.members(0)
        block = block if block.weights is None else block.take(np.flatnonzero(block.weights))
    problem = replace(estimate.problem, rows=LocalRows(block))
    solution = solve(problem, estimate.params.repeat(count, 0), _REFIT_ITERATIONS, _REFIT_TOLERANCE)
    with np.errstate(all="ignore"):
        found = identify(problem, solution)
    # Without its baseline level, a replicate changes the meaning of every parameter in the tie.
    lost = found.null.any(-2) | ~solution.converged[:, None]
    return np.where(lost, np.nan, found.params)


def batch_size(entries: int) -> int:
    """Return how many refits to solve at once, if the Jacobian of each has this many `entries`."""
    return max(thresholds.RESAMPLE_ENTRIES // entries, 1)
