"""The limits of detection and of quantification of a standard curve, from its precision profile."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.rows import Block, row_weights
from nlinfer.errors import DataError, EstimationWarning, FormulaError, InputError, warn
from nlinfer.inference.intervals.calibration import search_grid
from nlinfer.inference.prediction import fitted_mean
from nlinfer.results.calibration import _calibration_inputs
from nlinfer.results.fit import Fit
from nlinfer.samples.roles import ROLES

#: Twice the normal's 95% point, so that a blank and a sample at the limit are each mistaken one time in twenty.
_DETECTABLE = 3.3
#: The largest coefficient of variation at which a concentration counts as quantified.
_MOST_VARIATION = 0.2
#: The slope in the logarithm of the input is a central difference over this step.
_STEP = 1e-4
#: Limits are looked for from this fraction of the lowest positive standard, and bracketed this finely, this often.
_LOWEST, _POINTS, _REFINEMENTS = 1e-6, 200, 3


class _Profile:
    """A fit's mean, and the standard deviation of one response, along the input `x`."""

    def __init__(self, fit: Fit, x: str, held: Mapping[str, Any]) -> None:
        self._fit, self._x, self._held = fit, x, held
        self.standards = np.asarray(fit.model.sample.table.columns[x], float)
        self._variances = fit.model.sample.series(lambda block: 1 / row_weights(block)).groupby(self.standards).mean()
        self._block(self.standards[:1])  # a fault in `at` is raised here, not taken for the end of the domain

    def _block(self, values: Array) -> Block:
        given = {role: self._held.get(role) for role in ROLES if ROLES[role].moves_mean or role in self._held}
        return self._fit.model.sample.new_rows(pd.DataFrame({**self._held, self._x: values}), given).rows.whole()

    def mean(self, values: Array) -> Array:
        try:
            return fitted_mean(self._fit.estimate, self._block(values))
        except (DataError, FormulaError):  # beyond a spline's knots, or a logarithm's domain
            return np.full(len(values), np.nan)

    def sd(self, values: Array) -> Array:
        fit, block = self._fit, self._block(values)
        mean, learned = fitted_mean(fit.estimate, block), fit.estimate.nuisance
        # Weights and known errors are those of the nearest standards, unless they are given.
        nearest = np.interp(values, self._variances.index, self._variances)
        variance = fit.measures.scale * (nearest if block.weights is None else 1 / block.weights)
        relative = learned.rule.relative_variance(learned.state, block, mean) if learned else 1
        return np.sqrt(variance * relative * getattr(fit.family, "variance")(mean))  # noqa: B009

    def precision(self, values: Array) -> Array:
        """Return the inverse of the coefficient of variation of an input that is read off the curve."""
        # The difference looks backward, since a spline ends at the highest standard.
        here, near, far = (self.mean(values * np.exp(-steps * _STEP)) for steps in range(3))
        slope = (3 * here - 4 * near + far) / (2 * _STEP)
        return np.abs(slope) / self.sd(values) if np.isfinite(slope).any() else slope


def _first_crossing(function: Callable[[Array], Array], level: float, grid: Array) -> float:
    """Return the lowest input at which `function` reaches `level`: zero if it always has, and NaN if it never does."""
    reached = function(grid) >= level
    if reached[0] or not reached.any():
        return 0.0 if reached[0] else np.nan
    for _ in range(_REFINEMENTS):
        first = reached.argmax()
        grid = np.linspace(grid[first - 1], grid[first], _POINTS)
        reached = np.r_[False, function(grid[1:-1]) >= level, True]
    return float(grid[reached.argmax()])


def _departure(profile: _Profile, blank: Array, values: Array) -> Array:
    return np.abs(profile.mean(values) - blank)


@np.errstate(all="ignore")
def _search(profile: _Profile, x: str) -> dict[str, tuple[float, str]]:
    """Return each limit, with the reason to give if it is NaN."""
    standards, zero = profile.standards, np.zeros(1)
    lowest = standards[standards > 0].min()
    grid = np.geomspace(_LOWEST * lowest, lowest, _POINTS)
    grid = np.union1d(grid if np.isfinite(profile.mean(grid)).any() else [], search_grid(profile.mean, standards))
    grid = grid[grid >= _LOWEST * lowest]
    loq = (
        _first_crossing(profile.precision, 1 / _MOST_VARIATION, grid),
        f"no {x!r} is measured to {_MOST_VARIATION:.0%}",
    )
    blank = profile.mean(zero)
    if not (np.isfinite(blank[0]) and (sd := profile.sd(zero)[0]) > 0):
        return {"lod": (np.nan, f"the fit has no mean, or no spread, at {x} = 0"), "loq": loq}
    lod = _first_crossing(partial(_departure, profile, blank), _DETECTABLE * sd, grid)
    return {"lod": (lod, f"the curve never moves {_DETECTABLE} standard deviations from the blank"), "loq": loq}


def detection_limits(fit: Fit, x: str | None, at: Mapping[str, Any] | None) -> pd.Series:
    """Return the limit of detection, "lod", and of quantification, "loq"."""
    if not hasattr(fit.family, "variance"):
        raise InputError(
            f"detection limits need the response's variance at each mean, which the loss {fit.family.name!r} does not "
            "give. Fit the measured standards by least squares."
        )
    x, held = _calibration_inputs(fit.model.sample, x, {} if at is None else dict(at))
    profile = _Profile(fit, x, held)
    if profile.standards.min() < 0:
        raise InputError(f"{x!r} is sometimes negative, so zero is no blank. Fit the curve in the concentration.")
    limits = _search(profile, x)
    for name, (value, reason) in limits.items():
        if np.isnan(value):
            warn(f"{name} is NaN, because {reason}.", EstimationWarning)
        elif value > profile.standards.max():
            warn(f"{name} lies above the highest standard, where the curve is a guess.", EstimationWarning)
    return pd.Series({name: value for name, (value, _) in limits.items()}, name=x)
