"""What the plot of a fit shows: the rows to draw, and the fitted mean along one regressor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.errors import InputError, check_choice
from nlinfer.report.plots.components import components
from nlinfer.report.protocols import Predicting
from nlinfer.samples.computed import as_operand, can_compute
from nlinfer.samples.grid import ReferenceGrid, lower_quantile
from nlinfer.samples.roles import ROLES, column_key

_MOST_GROUPS = 8
_MOST_POINTS = 5000
_CELLS = 100
#: A number that takes up to this many values, each in `_REPLICATES` rows on average, was set by design.
_MOST_SETTINGS, _REPLICATES = 24, 4
#: A curve's chords are cut until they miss it by less than this fraction of its height, about a pixel.
_PIXEL = 2e-3
#: They are cut at the golden section, which no period of the curve can keep in step with.
_GOLDEN = 0.381966
_MOST_CUTS, _MOST_VERTICES = 12, 50_000


def points_to_draw(x: Array, y: Array) -> Array:
    """Return the positions of the points to draw: all of them, or a fixed random few thousand and the lonely ones."""
    if len(x) <= _MOST_POINTS:
        return np.arange(len(x))
    drawn = np.random.default_rng(0).choice(len(x), _MOST_POINTS, replace=False)
    # One more from each occupied cell of a grid keeps the outliers and the outline of the cloud.
    across, up = (pd.cut(values, _CELLS, labels=False) for values in (x, y))
    return np.union1d(drawn, pd.Series(across * _CELLS + up).drop_duplicates().index)


def _levels(grid: ReferenceGrid, name: str) -> list[Any] | None:
    """Return the values of a variable that the model takes as labels, or that has only two; otherwise None."""
    return grid.levels(name) or (grid.distinct(name) if len(pd.unique(grid.observed[name])) <= 2 else None)


def _settings(grid: ReferenceGrid, name: str) -> list[Any] | None:
    """Return the values of a continuous variable, if they are few enough to have a curve each."""
    count = len(pd.unique(grid.observed[name]))
    few = count <= _MOST_GROUPS or count <= min(_MOST_SETTINGS, len(grid) / _REPLICATES)
    return grid.distinct(name) if few else None


class PlotData:
    """A fit seen along the regressor `x`, in groups of `by`, with the others held still.

    Attributes
    ----------
    x : str
    by : str or None
    levels : dict
        For each regressor, its labels, or None if it is continuous.
    held : dict
        The value of each other regressor that varies.
    groups : list
        The values of `by` that each get a curve; a single None without it.
    data : DataFrame
        The regressors of the fitted rows.
    y : ndarray
        Their response: a rate if there is an exposure, and a proportion if there are trials.
    response : str
        What `y` is called.
    """

    def __init__(self, results: Predicting, x: str | None, by: str | bool | None, at: Mapping[str, Any]) -> None:
        self._results, sample = results, results.model.sample
        grid = ReferenceGrid(sample)
        columns = grid.observed
        self.data = pd.DataFrame({name: columns[name] for name in grid.variables}, copy=False)
        self.levels = {name: _levels(grid, name) for name in grid.variables}
        varying = [name for name, levels in self.levels.items() if levels is None or len(levels) > 1]
        for name in at:
            check_choice("regressor in at=", name, grid.variables)
        self.x, self.by = self._choose([name for name in varying if name not in at], x, by)
        if self.by is not None and self.levels[self.by] is None:
            self.levels[self.by] = _settings(grid, self.by)
        self._typical = {name: at[name] if name in at else self._typical_value(name) for name in grid.variables}
        self.held = {name: self._typical[name] for name in varying if name not in (self.x, self.by)}
        roles = [role for role in ROLES if role in sample.sources and role != "censored"]
        self._per_row = {role: lower_quantile(columns[column_key(role)]) for role in roles}
        names = {role: name or role for role, name in sample.sources.items()}
        if "offset" in names:
            self.held[names["offset"]] = self._per_row["offset"]
        self.y = sample.series(lambda block: block.y).to_numpy() / columns.get(column_key("exposure"), 1)
        #: -1 or 1 where the value lies below or above `y`, and otherwise 0.
        self.sides = sample.series(lambda block: block.extras.get("censored", 0 * block.y)).to_numpy()
        denominators = [as_operand(names[role]) for role in ("exposure", "trials") if role in names]
        self.response = " / ".join([results.model.endog_names, *denominators])
        if can_compute(sample.sources.get("weights"), grid.variables):  # then each point of the curve has its own
            del self._per_row["weights"]
        #: What a prediction band takes a new row to have.
        self.new_row = {names[role]: value for role, value in self._per_row.items() if role != "offset"}
        self.groups: list[Any] = [None]
        if self.by is not None:
            sampled = (
                {lower_quantile(self.data[self.by], q) for q in (0.1, 0.5, 0.9)} if not self.levels[self.by] else ()
            )
            self.groups = self.levels[self.by] or sorted(sampled)

    def _choose(self, free: list[str], x: str | None, by: str | bool | None) -> tuple[str, str | None]:
        """By default, take the first continuous regressor for x, and the first factor of few levels for groups."""
        if x is None:
            candidates = sorted((name for name in free if name != by), key=lambda name: self.levels[name] is not None)
            if not candidates:
                raise InputError("no regressor is left to plot against. Use plot_diagnostics() or plot_coefficients().")
            x = candidates[0]
        check_choice("x", x, free)
        others = [name for name in free if name != x]
        if by is None:
            return x, next((name for name in others if 0 < len(self.levels[name] or ()) <= _MOST_GROUPS), None)
        check_choice("by", by, [*others, False])
        return x, str(by) if by else None

    def _typical_value(self, name: str) -> Any:
        return lower_quantile(self.data[name]) if self.levels[name] is None else self.data[name].mode().iloc[0]

    def members(self, group: Any) -> Array:
        """Mark the rows of a group: every row, unless `by` has labels."""
        if self.by is None or self.levels[self.by] is None:
            return np.ones(len(self.y), bool)
        return (self.data[self.by] == group).to_numpy()

    def grid(self, group: Any) -> Any:
        """Return the values of x at which to draw a group's curve, which keeps to the range of its data."""
        if self.levels[self.x]:
            return self.levels[self.x]
        values = self.data[self.x].to_numpy(float)
        own = values[self.members(group)]
        values = own if np.ptp(own) else values
        low, high = values.min(), values.max()
        # Doses spread over decades need close steps at the low end, whatever the axis.
        positive = values[values > 0].min() if low >= 0 else high
        if high > 20 * positive > 0:
            steps = [np.linspace(low, positive, 10), np.geomspace(positive, high, 70), np.linspace(low, high, 70)]
            return self._refined(group, np.unique(np.concatenate(steps)), values)
        return self._refined(group, np.linspace(low, high, 150), values)

    def _refined(self, group: Any, grid: Array, observed: Array) -> Array:
        """Add points to `grid` wherever its chords would miss a cycle or a narrow peak of the curve."""

        def mean(values: Array) -> Array:
            return self.curve(group, values, None, False)["mean"].to_numpy()

        observed = np.unique(observed)
        observed = observed[:: len(observed) // _MOST_POINTS + 1]
        heights = mean(grid)
        trials = np.r_[observed, grid[:-1] + _GOLDEN * np.diff(grid)]
        for _ in range(_MOST_CUTS):
            found = mean(trials)
            finite = np.r_[heights, found][np.isfinite(np.r_[heights, found])]
            with np.errstate(invalid="ignore"):
                missed = np.abs(found - np.interp(trials, grid, heights)) > _PIXEL * np.ptp(
                    finite if len(finite) else 0
                )
            if not missed.any() or len(grid) > _MOST_VERTICES:
                break
            grid, first = np.unique(np.r_[grid, trials[missed]], return_index=True)
            heights = np.r_[heights, found[missed]][first]
            trials = grid[:-1] + _GOLDEN * np.diff(grid)
        return grid

    def _new_rows(self, group: Any, grid: Any) -> pd.DataFrame:
        return pd.DataFrame({**self._typical, self.x: grid, **({} if self.by is None else {self.by: group})})

    def components(self, group: Any, grid: Any) -> list[tuple[str, Array]]:
        """Return the named parts of the mean along `grid`."""
        results: Any = self._results
        if not hasattr(results, "estimate") or self.levels[self.x]:
            raise InputError("components need a continuous x and an unpenalised parametric fit. Leave out components=.")
        new = results.model.sample.new_rows(self._new_rows(group, grid), self._per_row)
        return components(results.model, results.estimate, new.rows.whole())

    def residuals(self) -> Array:
        """Return each row's response less its own fitted mean, on the scale of `y`."""
        exposure = self._results.model.sample.table.columns.get(column_key("exposure"), 1)
        return self.y - self._results.predict().to_numpy() / exposure

    def curve(self, group: Any, grid: Any, alpha: float | None, prediction: bool) -> pd.DataFrame:
        """Return the mean along `grid` on the scale of `y`, with ``1 - alpha`` bands if the fit has them."""
        new = self._new_rows(group, grid)
        if alpha is not None and hasattr(self._results, "get_prediction"):
            bands = self._results.get_prediction(new, **self._per_row)
            frame = bands.predicted_mean.to_frame("mean")
            frame[["mean_ci_lower", "mean_ci_upper"]] = bands.conf_int(alpha=alpha)
            if prediction:
                frame[["obs_ci_lower", "obs_ci_upper"]] = bands.conf_int(obs=True, alpha=alpha)
        else:
            shifts = {role: value for role, value in self._per_row.items() if ROLES[role].moves_mean}
            frame = self._results.predict(new, **shifts).to_frame("mean")
        return frame / self._per_row.get("exposure", 1)
