"""The plot of a fit: its data, its mean and their bands."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.errors import InputError, check_choice, check_fraction
from nlinfer.report import numbers
from nlinfer.report.plots import canvas
from nlinfer.report.plots.censored import draw_points
from nlinfer.report.plots.error_bars import draw_error_bars
from nlinfer.report.plots.plot_data import PlotData, points_to_draw
from nlinfer.report.protocols import Predicting

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: A band may take the axis this many times the height of the data beyond them. The rest is out of view.
_MOST_OVERHANG = 1.0


def _settings(values: Mapping[str, Any]) -> str:
    shown = [f"{name} = {numbers.fact(value)}" for name, value in values.items()]
    return ", ".join(shown[:6]) + (f" and {len(shown) - 6} more at typical values" if len(shown) > 6 else "")


def _draw_curve(ax: Axes, x: Array, curve: pd.DataFrame, index: int, label: str | None, prediction: bool) -> None:
    ax.plot(x, curve["mean"], label=label, zorder=3, **canvas.stroke(index))
    fill: dict[str, Any] = {"color": canvas.color(index), "linewidth": 0}
    if "mean_ci_lower" in curve:
        ax.fill_between(x, curve["mean_ci_lower"], curve["mean_ci_upper"], alpha=0.22, **fill)
    if prediction:
        ax.fill_between(x, curve["obs_ci_lower"], curve["obs_ci_upper"], alpha=0.1, **fill)


def _draw_means(ax: Axes, x: Array, curve: pd.DataFrame, index: int, label: str | None, prediction: bool) -> None:
    color = canvas.color(index)
    ax.plot(x, curve["mean"], canvas.marker(index), color=color, markersize=8, markeredgecolor="w", label=label)
    if "mean_ci_lower" in curve:
        ax.vlines(x, curve["mean_ci_lower"], curve["mean_ci_upper"], color=color, linewidth=2)
    if prediction:
        ax.vlines(x, curve["obs_ci_lower"], curve["obs_ci_upper"], color=color, linewidth=7, alpha=0.18)


def _draw_components(ax: Axes, x: Array, parts: list[tuple[str, Array]], index: int, alone: bool) -> None:
    """Draw a sum's parts: in colours of their own beside a curve that is `alone`, and otherwise in its colour."""
    for i, (name, values) in enumerate(parts, 1):
        color = canvas.color(index + i * alone)
        ax.plot(x, values, color=color, linestyle="--", linewidth=1, label=name if alone else None)


def _draw_residuals(strip: Axes, view: PlotData, shown: Array, places: Array, first: int | None) -> None:
    """Draw the residuals of the rows `shown`: in grey, or in their groups' colours from the `first` on."""
    residuals = view.residuals()[shown]
    for i, group in enumerate(view.groups[: 1 if first is None else None]):
        own = view.members(group)[shown]
        color, marker = (canvas.GREY, "o") if first is None else (canvas.color(first + i), canvas.marker(first + i))
        strip.scatter(places[own], residuals[own], color=color, marker=marker, **canvas.dots(len(shown)))
    canvas.reference(strip)
    canvas.label(strip, view.x, "Residual")


def _keep_in_view(ax: Axes, before: Array, essential: Array, curves: list[pd.DataFrame]) -> bool:
    """Fit the axis to the `essential` heights, and to what it held `before`. Say whether that cuts the `curves`."""
    essential = essential[np.isfinite(essential)]
    margin = _MOST_OVERHANG * np.ptp(essential)
    low, high = essential.min() - margin, essential.max() + margin
    heights = np.concatenate([curve.to_numpy().ravel() for curve in curves])
    if not margin or not ((heights < low) | (heights > high)).any():
        return False
    wanted = np.r_[essential, heights.clip(low, high), before[np.isfinite(before)]]
    ax.dataLim.intervaly = np.nanmin(wanted), np.nanmax(wanted)
    ax.autoscale_view()
    return True


def _label_axis(ax: Axes, levels: list[Any]) -> None:
    labels = [numbers.fact(level) for level in levels]
    crowded = len(labels) * (max(map(len, labels)) + 1) > 70
    ax.set_xticks(range(len(labels)), labels, rotation=90 * crowded, parse_math=False)
    ax.set_xlim(-0.5, len(labels) - 0.5)


def _caption(view: PlotData, interval: str | None, alpha: float, shown: int, cut: bool) -> str:
    """Say what the bands are, what was held still, and what was left out."""
    notes = []
    if interval == "confidence":
        notes.append(f"{numbers.percent(alpha)} confidence intervals.")
    if interval == "prediction":
        new_row = f" (for {_settings(view.new_row)})" if view.new_row else ""
        notes.append(f"{numbers.percent(alpha)} confidence and prediction intervals{new_row}.")
    if cut:
        notes.append("The bands go on beyond the axis.")
    if view.held:
        notes.append(f"Held at {_settings(view.held)}.")
    if view.sides.any():
        notes.append("Open triangles are limits, and point to their censored values.")
    if shown < len(view.y):
        notes.append(f"{shown:,} of {len(view.y):,} rows shown.")
    return " ".join(notes)


def plot_fit(
    results: Predicting,
    x: str | None = None,
    by: str | bool | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    interval: str | None = "confidence",
    alpha: float = 0.05,
    logx: bool = False,
    label: str | None = None,
    points: bool = True,
    components: bool = False,
    residuals: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Draw the data, the fitted mean and its pointwise bands.

    Counts with an exposure are drawn as rates, and successes with trials as proportions. Of more than
    5,000 rows, a random 5,000 are drawn, and the outliers.

    Parameters
    ----------
    x : str, optional
        The column on the horizontal axis. By default, the model's first continuous one.
    by : str or False, optional
        A column whose levels each get a curve; one with many values gets three. By default, the
        model's first factor of up to eight levels.
    at : dict, optional
        Values for other regressors. Those not named are held at their median or their commonest level.
    interval : {"confidence", "prediction", None}
        "prediction" adds the band for a new observation to that for the mean.
    alpha : float
        One less the level of the bands.
    logx : bool
        Use a logarithmic axis. Zeros are still shown, at its left end.
    label : str, optional
        The fit's name in the legend, for several fits on one `ax`.
    points : bool
        Whether to draw the data.
    components : bool
        Also draw each term of a mean that is a sum, such as a spectrum's peaks and its baseline.
    residuals : bool
        Add a strip of the residuals beneath.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Figure

    Examples
    --------
    >>> data = nlinfer.datasets.load("puromycin")
    >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
    >>> figure = res.plot(interval="prediction", logx=True)
    """
    check_choice("interval", interval, ("confidence", "prediction", None))
    check_fraction("alpha", alpha)
    view = PlotData(results, x, by, at or {})
    levels, values, prediction = (
        view.levels[view.x],
        view.data[view.x],
        interval == "prediction",
    )
    if logx and (levels or values.min() < 0):
        raise InputError(f"a log axis needs a continuous x that is never negative, which {view.x!r} is not.")
    grids = [view.grid(group) for group in view.groups]
    curves = [
        view.curve(*pair, alpha if interval else None, prediction) for pair in zip(view.groups, grids, strict=True)
    ]
    if prediction and "obs_ci_lower" not in curves[0]:
        raise InputError("this kind of fit has no prediction intervals. Leave out interval=.")

    parts = [view.components(*pair) for pair in zip(view.groups, grids, strict=True)] if components else []

    figure, ax, strip = canvas.axes_with_strip(ax) if residuals else (*canvas.axes(ax), None)
    before = ax.dataLim.intervaly.copy()
    places = pd.Index(levels).get_indexer(values) if levels else values.to_numpy(float)
    shown, first = points_to_draw(places, view.y), len(ax.lines)
    # On an axis of labels, each group has a slot of this width, over which its points are spread.
    slot = 0.6 / len(curves) if levels else 0
    places, y = places[shown] + slot * np.random.default_rng(0).uniform(-0.3, 0.3, len(shown)), view.y[shown]
    dots: dict[str, Any] = canvas.dots(len(shown)) | ({"alpha": 0.35} if levels else {})
    grouped = view.by is not None and view.levels[view.by] is not None
    if points and not grouped:
        draw_points(ax, places, y, view.sides[shown], color=canvas.GREY, **dots)
        draw_error_bars(ax, results.model.sample, view.x, shown, places, y)
    for i, (group, grid, curve) in enumerate(zip(view.groups, grids, curves, strict=True)):
        shift, series = slot * (i - (len(curves) - 1) / 2), first + i
        name = ": ".join(numbers.fact(part) for part in (label, group) if part is not None) or None
        if points and grouped:
            own = view.members(group)[shown]
            style = {"color": canvas.color(series), "marker": canvas.marker(series), **dots}
            draw_points(ax, places[own] + shift, y[own], view.sides[shown][own], **style)
            draw_error_bars(ax, results.model.sample, view.x, shown[own], places[own] + shift, y[own])
        if levels:
            _draw_means(ax, np.arange(len(levels)) + shift, curve, series, name, prediction)
        else:
            _draw_curve(ax, grid, curve, series, name, prediction)
    for i, own_parts in enumerate(parts):
        _draw_components(ax, grids[i], own_parts, first + i, alone=len(parts) == 1)
    if levels:
        _label_axis(strip or ax, levels)
    if logx:
        canvas.log_scale(ax, values)
    # Between the data a curve may swing as widely as its band, so it must show only where there are some.
    means = [
        curve["mean"] if levels else np.interp(places, grid, curve["mean"])
        for grid, curve in zip(grids, curves, strict=True)
    ]
    essential = np.concatenate([view.y, *means, *(heights for own in parts for _, heights in own)])
    cut = _keep_in_view(ax, before, essential, curves)
    caption = _caption(view, interval if "mean_ci_lower" in curves[0] else None, alpha, len(shown), cut)
    inches = ax.get_position().width * figure.get_figwidth()
    ax.set_title(textwrap.fill(caption, int(16 * inches)), loc="left", fontsize="small", parse_math=False)
    canvas.label(ax, "" if strip else view.x, view.response)
    if strip:
        _draw_residuals(strip, view, shown, places, first if grouped else None)
    canvas.legend(ax, view.by, **(canvas.BESIDE if levels or len(curves) > 6 else {}))
    return figure
