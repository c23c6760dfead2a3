"""A quasi-Newton search for the maximum of a marginal likelihood, within bounds (Nocedal and Wright 2006).

The scores from a quadrature are not the exact gradient of its own value. A step is therefore also taken if the
slopes at its two ends say that it descends, as in Hager and Zhang's (2005) approximate Wolfe conditions.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from nlinfer.core import Array

#: Armijo's fraction of the promised descent that a step must achieve.
_SUFFICIENT = 1e-4
_HALVINGS = 8
#: After this many updates, and more for each parameter, a measured curvature replaces the updated one.
_PATIENCE = 10
#: Powell's damping keeps at least this fraction of the curvature along a step.
_DAMPING = 0.2
#: A direction with less than this curvature, after scaling the diagonal to one, is flat.
_FLAT = 1e-9
#: Curvature below minus this, in units of the search's own metric, marks a saddle.
_SADDLE = 1e-2
#: An entry of the factor is tried at zero if it is below this fraction of its start, and of its standard error.
_SMALL_ENTRY = 0.05
#: A change of the log-likelihood is nothing if it is below this, or below this fraction of the error of integration.
_NO_LOSS, _NOISE = 1e-5, 0.02
#: A search whose next step has less than this squared length, in standard errors, has converged.
NEGLIGIBLE = 1e-4
#: How often a measured curvature may send the search on.
_RESTARTS = 5


class Point(NamedTuple):
    """Parameters, minus the log-likelihood there, its gradient, and whatever else the objective found."""

    values: Array
    loss: float
    gradient: Array
    detail: Any = None


class Objective(ABC):
    """Minus a log-likelihood.

    Attributes
    ----------
    bounds : ndarray, (2, size)
    slack : float
        How far its value may rise, by the error of integration, along a step that descends.
    difference : float
        The step of its numerical second derivatives, in standard errors.
    """

    bounds: Array
    slack: float
    difference: float

    @property
    def noise(self) -> float:
        """The change of its value that counts as none."""
        return max(_NO_LOSS, _NOISE * self.slack)

    @abstractmethod
    def at(self, values: Array, near: Point | None = None) -> Point:
        """Evaluate it, with the help of a point that is `near`."""

    @abstractmethod
    def longest_step(self, values: Array) -> Array:
        """Return how far each parameter may move at once."""

    def free(self, point: Point) -> Array:
        """Mark the parameters that no bound holds."""
        low, high = self.bounds
        return ~(((point.values <= low) & (point.gradient >= 0)) | ((point.values >= high) & (point.gradient <= 0)))


class Search(NamedTuple):
    """Where a search stands: its point, its positive definite guess at the curvature, and its steps so far."""

    point: Point
    metric: Array
    iterations: int = 0


def inverse_root(matrix: Array, flat: float = _FLAT) -> Array:
    """Return rows R with R'R the inverse of `matrix`, its eigenvalues taken in size and kept from zero."""
    units = np.sqrt(np.abs(np.diag(matrix)))
    units = np.where(units > 0, units, 1)
    scales, axes = np.linalg.eigh(matrix / np.outer(units, units))
    return (axes / np.sqrt(np.maximum(np.abs(scales), flat))).T / units


def positive(matrix: Array) -> Array:
    """Return the positive definite matrix that `inverse_root` takes `matrix` for."""
    root = np.linalg.inv(inverse_root(matrix))
    return root @ root.T


def newton_step(objective: Objective, point: Point, metric: Array) -> tuple[Array, float]:
    """Return the step, and its squared length in standard errors."""
    free, step = objective.free(point), np.zeros(len(point.values))
    root = inverse_root(metric[np.ix_(free, free)])
    whitened = root @ point.gradient[free]
    step[free] = -whitened @ root
    return step, float(whitened @ whitened)


def curvature(objective: Objective, point: Point, metric: Array) -> Array:
    """Differentiate the gradient, along directions that are each about a standard error long."""
    low, high = objective.bounds
    directions = inverse_root(metric)
    if (np.minimum(point.values - low, high - point.values) < objective.difference * np.abs(directions).max(0)).any():
        directions = np.diag(np.where(high - point.values < point.values - low, -1, 1) / np.sqrt(np.diag(metric)))
    reach = np.abs(directions / objective.longest_step(point.values)).max(1, keepdims=True)
    steps = objective.difference * directions / np.maximum(reach, 1)
    changes = np.array([objective.at(point.values + step, point).gradient - point.gradient for step in steps])
    lost = ~np.isfinite(changes).all(1)
    changes[lost] = steps[lost] @ metric
    found = np.linalg.solve(steps, changes)
    return (found + found.T) / 2


def _line_search(objective: Objective, point: Point, step: Array) -> Point | None:
    step = step / max(np.abs(step / objective.longest_step(point.values)).max(), 1)
    for _ in range(_HALVINGS):
        trial = objective.at((point.values + step).clip(*objective.bounds), point)
        moved, rise = trial.values - point.values, trial.loss - point.loss
        before, after = point.gradient @ moved, trial.gradient @ moved
        descends = rise <= _SUFFICIENT * before or (rise <= objective.slack and after < -before / 2)
        if before < 0 and descends and np.isfinite(after):
            return trial
        step = step * (np.clip(before / (before - after), 0.1, 0.5) if after > 0 > before else 0.3)
    return None


def _update(metric: Array, before: Point, after: Point) -> Array:
    """Return the damped BFGS update."""
    moved, change = after.values - before.values, after.gradient - before.gradient
    pushed = metric @ moved
    expected, found = moved @ pushed, moved @ change
    if found < _DAMPING * expected:
        change = pushed + (change - pushed) * (1 - _DAMPING) * expected / (expected - found)
    return metric - np.outer(pushed, pushed) / expected + np.outer(change, change) / (moved @ change)


def descend(objective: Objective, search: Search, tolerance: float, limit: int) -> Search:
    """Step until the next step's squared length is within `tolerance`, none descends, or `limit` have been taken."""
    point, metric, iterations = search
    age = 1
    while iterations < limit:
        step, decrement = newton_step(objective, point, metric)
        if decrement <= tolerance:
            break
        trial = _line_search(objective, point, step)
        if trial is None and not age:
            break
        if trial is not None:
            metric, point, iterations, age = _update(metric, point, trial), trial, iterations + 1, age + 1
        if trial is None or age > _PATIENCE + len(step):
            metric, age = positive(curvature(objective, point, metric)), 0
    return Search(point, metric, iterations)


def leave_saddle(objective: Objective, search: Search, hessian: Array) -> Point | None:
    """Return a better point along a direction of negative curvature, as at a variance of zero that should not be."""
    point, free = search.point, objective.free(search.point)
    root = inverse_root(search.metric[np.ix_(free, free)])
    scales, axes = np.linalg.eigh(root @ hessian[np.ix_(free, free)] @ root.T)
    if scales[0] > -_SADDLE:
        return None
    step = np.zeros(len(free))
    step[free] = axes[:, 0] @ root
    step /= max(np.abs(step / objective.longest_step(point.values)).max(), 1)
    for length in (1, -1, 0.3, -0.3, 0.1, -0.1):
        trial = objective.at((point.values + length * step).clip(*objective.bounds), point)
        if trial.loss < point.loss - objective.noise and np.isfinite(trial.gradient).all():
            return trial
    return None


def settle_zeros(objective: Objective, search: Search, entries: slice) -> Search:
    """Put at exactly zero those `entries` of the factor that the search has only approached."""
    point = search.point
    for j in range(entries.start, entries.stop):
        value = point.values[j]
        if 0 < abs(value) < _SMALL_ENTRY and search.metric[j, j] * value**2 < _SMALL_ENTRY**2:
            trial = objective.at(np.where(np.arange(len(point.values)) == j, 0, point.values), point)
            point = trial if trial.loss <= point.loss + objective.noise else point
    return search._replace(point=point)


def finish(
    objective: Objective, coarse: Objective, search: Search, entries: slice, tolerance: float, limit: int
) -> tuple[Search, Array]:
    """Descend until the curvature of `coarse`, a cheaper form of the objective, confirms a minimum; return it too."""
    for _ in range(_RESTARTS):
        search = settle_zeros(objective, descend(objective, search, tolerance, limit), entries)
        point = search.point
        hessian = curvature(coarse, point if coarse is objective else coarse.at(point.values, point), search.metric)
        lower = leave_saddle(objective, search, hessian)
        settled = lower is None and newton_step(objective, point, hessian)[1] <= max(NEGLIGIBLE, tolerance)
        if settled or search.iterations >= limit:
            break
        search = Search(lower or point, positive(hessian), search.iterations)
    return search, hessian
