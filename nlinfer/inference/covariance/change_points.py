"""Intervals for a change point at which a curve jumps (Hansen 2000, Sample splitting and threshold estimation).

Its estimate is not normal, and the curve has no slope in it. The likelihood ratio still gives an interval, with a
larger critical value than chi-square's. The estimate converges so fast that the other parameters' errors are those
with the change point known.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.core.linalg import diagonal
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.solvers.change_points import Held, Scan, scan, suspects

# The module that defines these calls this one.
FitCovariance: TypeAlias = Any
Freedom: TypeAlias = Any

#: A change point's error is such that the Wald interval at this level just holds the likelihood ratio's.
_ALPHA = 0.05


def _inflation(alpha: float) -> float:
    """Return Hansen's critical value over chi-square's."""
    return float(-2 * np.log(1 - np.sqrt(1 - alpha)) / critical_value(np.array(np.inf), alpha) ** 2)


class ChangePoint(NamedTuple):
    """One member's parameter, its scan, and the dispersion and df by which a rise in the loss is judged."""

    member: int
    position: int
    scan: Scan
    dispersion: float
    df: float

    def interval(self, alpha: float) -> Array:
        """Return the least interval that holds every stretch that the likelihood ratio accepts."""
        allowed = self.dispersion * _inflation(alpha) * critical_value(np.array(self.df), alpha) ** 2 / 2
        accepted = np.flatnonzero(self.scan.value <= self.scan.value.min() + allowed)
        return self.scan.edges[[accepted[0], accepted[-1] + 1]]


@dataclass(frozen=True)
class ChangePointFreedom:
    """Another `Freedom`, with the residual df for tests that rest mostly on a change point.

    Attributes
    ----------
    axes : ndarray of bool, (batch, p)
        The whitened directions of the change points.
    """

    others: Freedom
    axes: Array
    df: Array
    points: tuple[ChangePoint, ...]

    @property
    def description(self) -> str:
        return self.others.description

    @property
    def normal(self) -> bool:
        return self.others.normal

    def __call__(self, directions: Array) -> tuple[Array, Array | float]:
        mostly = (directions**2 * self.axes[:, None, None]).sum((-1, -2)) > 1 / 2
        with np.errstate(all="ignore"):
            df, factor = self.others(directions)
        return np.where(mostly, self.df[:, None], df), np.where(mostly, 1, factor)

    def of_trace(self, directions: Array) -> float:
        return self.others.of_trace(directions)


def _dispersion(whitened: Array, bread: Array, plain: float) -> float:
    """Return the dispersion of the noisiest direction, as it is the noisier side of a jump that misplaces it."""
    if not whitened.size or not np.isfinite(whitened + bread).all():
        return plain
    return float(np.linalg.eigvals(np.linalg.pinv(bread) @ whitened).real.max())


def _scans(estimate: Estimate) -> dict[tuple[int, int], Scan]:
    """Scan each member's parameters that the Jacobian cannot see, and keep those that move a jump."""
    positions, found = suspects(estimate.problem.mean) if estimate.null.any() else [], {}
    for i, k in np.argwhere(np.take(estimate.null.any(-2), positions, -1)).tolist():
        own = scan(estimate.problem.members(np.array([i])), estimate.params[i, None], positions[k])
        if own is not None and np.isfinite(own.value.min()):
            found[i, positions[k]] = own
    return found


def with_change_points(covariance: FitCovariance) -> FitCovariance:
    """Give an error to each parameter that only a jump of the curve locates."""
    estimate = covariance.estimate
    if not (scans := _scans(estimate)):
        return covariance
    positions = sorted({j for _, j in scans})
    problem = replace(estimate.problem, mean=Held(estimate.problem.mean, positions))
    held = covariance.kind.of(identify(problem, replace(estimate.solution, information=None), estimate.nuisance))
    whitener, null, whitened, bread = (np.array(part) for part in (held.whitener, held.null, held.whitened, held.bread))
    live, axes, points = diagonal(held.whitener) != 0, np.zeros(estimate.params.shape, bool), []
    df = np.where(held.freedom.normal, np.inf, np.maximum(estimate.nobs - estimate.rank - len(positions), 1))
    for (i, j), found in scans.items():
        own = np.ix_(live[i], live[i])
        dispersion = _dispersion(whitened[i][own], bread[i][own], 2 * found.value.min() / estimate.nobs[i])
        points.append(ChangePoint(i, j, found, dispersion, df[i]))
        error = np.abs(points[-1].interval(_ALPHA) - estimate.params[i, j]).max() / critical_value(df[i], _ALPHA)
        # The direction that the rows could not see becomes a whitened one, of unit variance.
        direction = estimate.null[i, np.flatnonzero(estimate.null[i, :, j])[0]]
        whitener[i, j], null[i, j], axes[i, j] = error * direction / direction[j], 0, True
        for matrix, entry in ((whitened, 1), (bread, 1 / (_inflation(_ALPHA) * dispersion or 1))):
            matrix[i, j], matrix[i, :, j], matrix[i, j, j] = 0, 0, entry
    freedom = ChangePointFreedom(held.freedom, axes, df, tuple(points))
    located = replace(estimate, whitener=whitener, null=null)
    return replace(
        held, estimate=located, whitener=whitener, null=null, whitened=whitened, bread=bread, freedom=freedom
    )


def with_change_point_ends(covariance: FitCovariance, ends: Array, alpha: float) -> Array:
    """Put the change points' own intervals in `ends`, ``(batch, p or more, 2)``."""
    if isinstance(covariance.freedom, ChangePointFreedom):
        for point in covariance.freedom.points:
            ends[point.member, point.position] = point.interval(alpha)
    return ends
