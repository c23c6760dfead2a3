"""One quantity's profile, by restricted refits (Bates and Watts 1988, chapter 6).

This draws profiles, and inverts `lr_test` under any loss and under separation. A smooth curve's intervals come from
`region`, which finds all their ends at once.
"""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.core.restrictions import Quantities
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.hypotheses.restricted import fit_restricted
from nlinfer.inference.hypotheses.statistics import ratio_reference

#: Stands for the signed root where the restriction cannot be met, so that the search ends at that edge.
_UNREACHABLE = 1e3
#: An end is open if the test still accepts a value this many times the estimate's size away.
_FARTHEST = 1e9
#: Beyond this many, it is open as soon as the profile levels off.
_FAR = 1e3
#: Each trial aims this much past where a straight profile would cross, and at most the second factor further out.
_OVERSHOOT, _MOST_GROWTH = 1.1, 4
#: A curve's parameter approaches zero by this factor at a time, until it is within the second fraction of it.
_APPROACH, _NEAR_ZERO = 5, 1e-3


class Profile:
    """The signed root of the likelihood ratio, on the scale of the t statistic, as one quantity moves.

    Attributes
    ----------
    centre : float
        The quantity at the estimate.
    limits : ndarray, (2,)
        Its bounds.
    """

    def __init__(self, covariance: FitCovariance, quantity: Quantities) -> None:
        self.estimate, self.quantity = covariance.estimate, quantity
        values, jacobian = (part[0] for part in quantity.value_and_jacobian(self.estimate.params))
        self.centre, self._reference = float(values[0]), ratio_reference(covariance, jacobian)
        self.limits, bounds, used = np.array([-np.inf, np.inf]), self.estimate.problem.bounds, jacobian[0] != 0
        if bounds is not None and quantity.linear:
            offset = quantity.value_and_jacobian(np.zeros_like(self.estimate.params))[0][0]
            self.limits = np.sort(bounds[:, used] * jacobian[0, used], 0).sum(1) + offset
        self._separated = not self.estimate.determines(jacobian).all()
        self._receding = float(jacobian[0] @ self.estimate.separating[0])
        self._unit = abs(self.centre) / 8 + 1e-8 if self._separated else float(covariance.errors(jacobian)[0, 0])
        #: For each value tried: the size of the root, and the best parameters there.
        self._path = {self.centre: (0.0, self.estimate.params[0])}

    def critical(self, alpha: float) -> float:
        """Return the size of the root at the ends of a ``1 - alpha`` interval."""
        return float(critical_value(np.array(self._reference.df_denom), alpha))

    def root(self, value: float) -> float:
        """Return the size of the signed root at `value`; NaN where no parameters give it."""
        if value not in self._path:
            solution = fit_restricted(self.estimate, self.quantity, value, self._starts(value))
            rise = 2 * (solution.value[0] - self.estimate.solution.value[0])
            self._path[value] = float(np.sqrt(np.maximum(rise, 0) / self._reference.divisor)), solution.params[0]
        return self._path[value][0]

    def _starts(self, value: float) -> Array:
        """Follow the valley outward: the nearest fit on the estimate's side, and the line through the last two."""
        low, high = sorted((self.centre, value))
        inner = [at for at, (root, _) in self._path.items() if low <= at <= high and np.isfinite(root)]
        inner.sort(key=lambda at: abs(at - value))
        nearest = self._path[inner[0]][1]
        if len(inner) == 1:
            return nearest[None]
        slope = (nearest - self._path[inner[1]][1]) / (inner[0] - inner[1])
        return np.stack([nearest, nearest + slope * (value - inner[0])])

    def interval(self, alpha: float) -> Array:
        """Return the values that the test does not reject. An end that is never rejected is its bound, or infinite."""
        critical = self.critical(alpha)
        if not np.isfinite(critical + self._reference.divisor + self._unit):
            return np.full(2, np.nan)
        return np.array([self._end(side, critical) for side in (-1, 1)])

    def _end(self, side: int, critical: float) -> float:
        limit = self.limits[int(side > 0)]
        if self._separated and side * (self._receding or self.centre) > 0:
            return limit  # the loss only falls on the way to infinity
        size = max(abs(self.centre), self._unit)
        inside, root, distance = self.centre, 0.0, critical * self._unit
        while inside != limit and distance < (_FAR if self._separated else _FARTHEST) * size:
            trial = self._next(inside, self.centre + side * distance)
            previous, root = root, self.root(trial)
            if abs(root - critical) < 1e-9:
                return trial
            if not root < critical:
                return self._crossing(inside, trial, critical)
            inside, travelled = trial, abs(trial - self.centre)
            if travelled > _FAR * size and _FAR * (root - previous) < critical - root:
                break
            distance = max(travelled * min(_OVERSHOOT * critical / max(root, 1e-9), _MOST_GROWTH), distance)
        return limit

    def _next(self, inside: float, wanted: float) -> float:
        """Shorten a step to stay within the bounds and, for a curve, to approach zero gradually.

        Curves often have a pole just past zero, beyond which the loss is low again.
        """
        if not self.estimate.problem.mean.linear and inside / (self.centre or np.inf) > _NEAR_ZERO:
            wanted = inside / _APPROACH if _APPROACH * wanted / inside < 1 else wanted
        return float(np.clip(wanted, *self.limits))

    def _crossing(self, inside: float, outside: float, critical: float) -> float:
        from scipy.optimize import brentq

        def excess(value: float) -> float:
            return float(np.fmin(self.root(value), _UNREACHABLE)) - critical

        tolerance = 1e-8 * abs(outside - inside)
        end = brentq(excess, inside, outside, xtol=tolerance, disp=False)
        return 0.0 if abs(end) < 2 * tolerance else end

    def trace(self, alpha: float, ends: Array, points: int = 10) -> Array:
        """Return values and their signed roots, ``(m, 2)``, with `points` a side, to just beyond the `ends`."""
        if np.isnan(ends + self._reference.divisor).any():
            return np.empty((0, 2))
        # An open end is shown far enough to see the profile level off.
        extent = np.where(np.isinf(ends), [-4, 4] * np.array(self.critical(alpha) * self._unit), ends - self.centre)
        steps = np.outer(1.25 * extent, np.arange(points + 1) / points).ravel()
        values = np.clip(self.centre + steps, *self.limits)
        if (ends == 0).any():  # the edge of the parameter's domain
            values = values[values * self.centre > 0]
        roots = {value: np.sign(value - self.centre) * self.root(value) for value in values}
        return np.array([(value, root) for value, root in sorted(roots.items()) if np.isfinite(root)])
