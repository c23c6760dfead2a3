"""The ways to find intervals. A model names its default as its ``intervals``, and every table follows that."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from nlinfer.core import Array
from nlinfer.core.curves import Expression, Submodels
from nlinfer.core.distributions import critical_value
from nlinfer.core.linalg import diagonal, dot, inverse, matvec, transpose
from nlinfer.core.means import Mean
from nlinfer.core.problem import Problem
from nlinfer.core.restrictions import Quantities
from nlinfer.core.rows import Block
from nlinfer.core.threads import progress
from nlinfer.errors import DataError
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.covariance.change_points import with_change_point_ends
from nlinfer.inference.estimate import batch_size
from nlinfer.inference.hypotheses.flatness import constant_fit
from nlinfer.inference.intervals.ellipsoid import Standardized
from nlinfer.inference.intervals.extremes import extremes
from nlinfer.inference.intervals.profile import Profile
from nlinfer.inference.intervals.region import Region, magnitudes

#: A fit of this many rows is checked, on a sample of the second size, for a loss that is a parabola between its Wald
#: ends. If the rise there is within the third fraction of the parabola's, no end would move by 0.5% of its margin.
_MANY_ROWS, _SAMPLE_ROWS, _PARABOLIC = 2**15, 2**12, 0.01
#: A sample stands for all the rows if it holds its share of the information, to within this factor.
_REPRESENTATIVE = 2


@dataclass(frozen=True)
class IntervalMethod:
    """Wald's intervals, and the base of the others.

    A subclass overrides `coefficients`, `derived` or both. Each returns ends, ``(batch, r, 2)``, or None to keep the
    estimate plus or minus t standard errors, as an interval of NaN does too.
    """

    #: The ``method`` of ``conf_int`` that asks for it.
    name: ClassVar[str] = "wald"
    #: What a summary says of the coefficients' intervals, if anything.
    description: ClassVar[str] = ""

    def takes_batches(self, problem: Problem) -> bool:
        """Whether it serves many fits of this problem at once. If not, it is given one at a time."""
        return True

    def coefficients(self, covariance: FitCovariance, alpha: float) -> Array | None:
        """Return the ends for the parameters."""
        return None

    def derived(self, covariance: FitCovariance, quantities: Quantities, alpha: float) -> Array | None:
        """Return the ends for functions of them: by default, their range over the Wald ellipsoid."""
        if quantities.linear:
            return None
        jacobian = quantities.value_and_jacobian(covariance.estimate.params)[1]
        radii = np.where(np.isnan(covariance.errors(jacobian)), np.nan, critical_value(covariance.df(jacobian), alpha))
        ranges = [Standardized.of(covariance, quantities.one(i)).range(radius) for i, radius in enumerate(radii.T)]
        return np.stack(ranges, 1)

    def statistic(self, covariance: FitCovariance, quantity: Quantities, null: float) -> Array | None:
        """Return the t statistics of ``quantity = null``, or None for the difference over its standard error."""
        return None if quantity.linear else Standardized.of(covariance, quantity).statistic(null)

    def exactly(self) -> IntervalMethod:
        """Return the method as it is when asked for by name, without any shortcut that a default may take."""
        return self


@dataclass(frozen=True)
class Delta(IntervalMethod):
    """The estimate plus or minus t standard errors, for derived quantities too."""

    def derived(self, covariance: FitCovariance, quantities: Quantities, alpha: float) -> Array | None:
        return None

    def statistic(self, covariance: FitCovariance, quantity: Quantities, null: float) -> Array | None:
        return None


@dataclass(frozen=True)
class _InMagnitudes(Mean):
    """A mean whose Jacobian is in the parameters over their `magnitudes`."""

    mean: Mean

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.mean.size

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        eta, jacobian = self.mean.value_and_jacobian(params, block)
        return eta, jacobian * magnitudes(params)[..., None]


def _derivatives(problem: Problem, params: Array, members: Array) -> tuple[Array, ...]:
    """Return the loss and its derivatives at points of some members, a cache's worth at a time."""
    size = batch_size(problem.mean.size * problem.rows.count)
    if len(params) <= size:
        try:
            part = problem.members(members)
            if (magnitudes(params) != 1).any():
                part = replace(part, mean=_InMagnitudes(part.mean))
            return part.derivatives(params, "step_weights")
        except DataError:  # a Python function has raised, so some point is outside its domain
            if len(params) == 1:
                return tuple(np.full((1,) + params.shape[1:] * axes, np.nan) for axes in range(3))
            size = 1
    parts = [_derivatives(problem, params[i : i + size], members[i : i + size]) for i in range(0, len(params), size)]
    return tuple(np.concatenate(part) for part in zip(*parts, strict=True))


def _parabolic(covariance: FitCovariance, problem: Problem, jacobian: Array, alpha: float) -> bool:
    """Whether a single fit has so many rows that its profiles are Wald's parabolas."""
    estimate = covariance.estimate
    if problem.rows.count < _MANY_ROWS or len(estimate.params) > 1:
        return False
    directions = covariance.directions(jacobian)[0]
    margins = (critical_value(covariance.df(jacobian), alpha) * covariance.errors(jacobian))[0]
    steps = (directions * (margins / dot(directions, directions))[:, None]) @ estimate.whitener[0]
    steps = np.concatenate([steps, -steps])
    points = estimate.params + steps
    if not (problem.clip(points) == points).all():
        return False
    sample = replace(problem, rows=problem.rows.sample(_SAMPLE_ROWS))
    least, gradient, matrix = sample.derivatives(estimate.params)
    parabola = dot(steps, matvec(matrix, steps)) / 2
    rise = sample.members(np.zeros(len(points), int)).value(points) - least - steps @ gradient[0]
    whitened = np.linalg.eigvalsh(estimate.whitener[0] @ matrix[0] @ estimate.whitener[0].T)
    shares = whitened * problem.rows.count / sample.rows.count
    representative = (shares > 1 / _REPRESENTATIVE) & (shares < _REPRESENTATIVE)
    return bool(representative.all() and (np.abs(rise / parabola - 1) < _PARABOLIC).all())


@dataclass(frozen=True)
class ProfileIntervals(Delta):
    """The values that a likelihood-ratio test does not reject.

    Attributes
    ----------
    keeps_sign, positive : tuple of int
        The positions of the parameters that cannot pass through zero, and of those that cannot be negative.
    shortcut : bool
        Whether to keep Wald's ends where there are so many rows that the profile's are as good as the same.
    """

    keeps_sign: tuple[int, ...] = ()
    positive: tuple[int, ...] = ()
    shortcut: bool = True

    name = "profile"
    description = "profile likelihood"

    def exactly(self) -> IntervalMethod:
        return replace(self, shortcut=False)

    def takes_batches(self, problem: Problem) -> bool:
        # A linear fit may be separated, and a check loss has no curvature to step by.
        return problem.loss.smooth and not problem.mean.linear

    def coefficients(self, covariance: FitCovariance, alpha: float) -> Array | None:
        return self._ends(covariance, None, alpha)

    def derived(self, covariance: FitCovariance, quantities: Quantities, alpha: float) -> Array | None:
        return self._ends(covariance, quantities, alpha)

    def _loss(self, covariance: FitCovariance) -> tuple[Problem, Array]:
        """Return the problem whose loss is profiled, and the inverse of its curvature in the whitened parameters."""
        return covariance.estimate.problem, covariance.bread

    def _region(self, problem: Problem, params: Array) -> Region:
        mean, positions = problem.mean, np.arange(problem.mean.size)
        return Region(
            partial(_derivatives, problem),
            params,
            problem.bounds,
            keeps_sign=np.isin(positions, self.keeps_sign),
            positive=np.isin(positions, self.positive),
            affine=mean.affine if isinstance(mean, Expression) else np.zeros(mean.size, bool),
            flat=constant_fit(problem)[1] if problem.loss.quadratic else np.full(len(params), np.nan),
            costly=not isinstance(mean, Expression | Submodels),
        )

    @np.errstate(all="ignore")
    def _ends(self, covariance: FitCovariance, derived: Quantities | None, alpha: float) -> Array | None:
        estimate, size = covariance.estimate, covariance.estimate.problem.mean.size
        parameters = Quantities.from_matrix(np.eye(size))
        extreme = len(estimate.params) == 1 and estimate.problem.extreme_units(estimate.params) is not None
        if extreme or not self.takes_batches(estimate.problem):
            return _one_at_a_time(covariance, derived or parameters, alpha)
        # The parameters' own searches visit parts of the region that a derived quantity's may not find.
        quantities = parameters if derived is None else Quantities.join([parameters, derived])
        jacobian = quantities.value_and_jacobian(estimate.params)[1]
        problem, bread = self._loss(covariance)
        if self.shortcut and _parabolic(covariance, problem, jacobian, alpha):
            return None if derived is None else IntervalMethod().derived(covariance, derived, alpha)
        region = self._region(problem, estimate.params)
        ends = extremes(region, quantities, _allowed_rises(covariance, bread, jacobian, alpha))
        # Of a quantity that has no estimate, an interval that excludes nothing says nothing.
        unbounded = (np.isinf(ends) | (ends == 0)).all(-1)
        ends[unbounded & ~covariance.determines(jacobian)] = np.nan
        ends = with_change_point_ends(covariance, ends, alpha)
        return ends if derived is None else ends[:, size:]


def _allowed_rises(covariance: FitCovariance, bread: Array, jacobian: Array, alpha: float) -> Array:
    """Return the rise of the summed loss at which each test rejects, ``(batch, r)``, as `ratio_reference` has it.

    A quantity with no estimate, as when it has run off to infinity, borrows the average of the directions that have.
    """
    directions = covariance.directions(jacobian)
    directions = directions / np.abs(directions).max(-1, keepdims=True)
    ratio = dot(directions @ covariance.whitened, directions) / dot(directions @ bread, directions)
    df = covariance.df(jacobian)
    lost = ~covariance.determines(jacobian)
    if lost.any():
        live = diagonal(covariance.whitener) != 0
        axes = np.broadcast_to(np.eye(live.shape[1])[:, None], (*live.shape, 1, live.shape[1]))
        each = diagonal(covariance.whitened) / diagonal(bread), 1 / covariance.freedom(axes)[0]
        average, inverse_df = (np.where(live, part, 0).sum(-1) / live.sum(-1) for part in each)
        ratio, df = np.where(lost, average[:, None], ratio), np.where(lost, 1 / inverse_df[:, None], df)
    fitted = np.isfinite(covariance.estimate.solution.value)[:, None]
    return np.where(fitted, ratio * critical_value(df, alpha) ** 2 / 2, np.nan)


def _one_at_a_time(covariance: FitCovariance, quantities: Quantities, alpha: float) -> Array:
    """Profile each quantity of a single fit by restricted refits."""
    jacobian = quantities.value_and_jacobian(covariance.estimate.params)[1][0]
    moving = np.flatnonzero((jacobian * covariance.estimate.problem.free).any(-1)).tolist()
    ends = np.full((1, len(jacobian), 2), np.nan)
    for i in progress(moving, len(moving), "profile"):
        ends[0, i] = Profile(covariance, quantities.one(i)).interval(alpha)
    return ends


def _fitted_as_response(mean: Mean, params: Array, block: Block) -> Block:
    fitted = mean.value(params, block)
    return block._replace(y=fitted if block.batched else fitted[0])


@dataclass(frozen=True)
class CurveDistance(ProfileIntervals):
    """The profile of the squared distance from the fitted curve, scaled to agree with the covariance nearby.

    It is Wald's interval for the curve, not for the parameters, so that it bends as a profile does, whatever their
    form. It suits a check loss, whose own profile is ragged in small samples.
    """

    name = "distance"
    description = "profile of the distance from the fitted curve"

    def takes_batches(self, problem: Problem) -> bool:
        return True

    def _loss(self, covariance: FitCovariance) -> tuple[Problem, Array]:
        estimate = covariance.estimate
        rows = estimate.problem.rows.transform(partial(_fitted_as_response, estimate.problem.mean, estimate.params))
        problem = replace(estimate.problem, loss=Gaussian(), rows=rows)
        curvature = estimate.whitener @ problem.derivatives(estimate.params)[2] @ transpose(estimate.whitener)
        return problem, inverse(curvature)
