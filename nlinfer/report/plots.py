"""Plots of a fit and of its coefficients."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.errors import InputError, check_choice, check_fraction
from nlinfer.report import canvas, numbers
from nlinfer.report.scene import Scene, thin

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_NAMED_PATHS = 14
_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}


def _log_scale(ax: Axes, values: pd.Series) -> None:
    """Make the x axis logarithmic; if there are zeros, from the decade of the least positive value on."""
    if values.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(values[values > 0].min())), linscale=0.6)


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


def _label_axis(ax: Axes, levels: list[Any]) -> None:
    labels = [numbers.fact(level) for level in levels]
    crowded = len(labels) * (max(map(len, labels)) + 1) > 70
    ax.set_xticks(range(len(labels)), labels, rotation=90 * crowded, parse_math=False)
    ax.set_xlim(-0.5, len(labels) - 0.5)


def _caption(scene: Scene, interval: str | None, alpha: float, shown: int) -> str:
    """Say what the bands are, what was held still, and what was left out."""
    notes = []
    if interval == "confidence":
        notes.append(f"{numbers.percent(alpha)} confidence intervals.")
    if interval == "prediction":
        new_row = f" (for {_settings(scene.new_row)})" if scene.new_row else ""
        notes.append(f"{numbers.percent(alpha)} confidence and prediction intervals{new_row}.")
    if scene.held:
        notes.append(f"Held at {_settings(scene.held)}.")
    if shown < len(scene.y):
        notes.append(f"{shown:,} of {len(scene.y):,} rows shown.")
    return " ".join(notes)


def plot_fit(
    results: Any,
    x: str | None = None,
    by: str | bool | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    interval: str | None = "confidence",
    alpha: float = 0.05,
    logx: bool = False,
    label: str | None = None,
    points: bool = True,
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
        A column whose levels each get a curve; a continuous one gets three. By default, the model's first
        factor of up to eight levels.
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
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Figure
    """
    check_choice("interval", interval, ("confidence", "prediction", None))
    check_fraction("alpha", alpha)
    scene = Scene(results, x, by, at or {})
    levels, values, prediction = scene.levels[scene.x], scene.data[scene.x], interval == "prediction"
    if logx and (levels or values.min() < 0):
        raise InputError(f"a log axis needs a continuous x that is never negative, which {scene.x!r} is not.")
    grids = [scene.grid(group) for group in scene.groups]
    curves = [scene.curve(*pair, alpha if interval else None) for pair in zip(scene.groups, grids, strict=True)]
    if prediction and "obs_ci_lower" not in curves[0]:
        raise InputError("this kind of fit has no prediction intervals. Leave out interval=.")

    figure, ax = canvas.axes(ax)
    places = pd.Index(levels).get_indexer(values) if levels else values.to_numpy(float)
    shown, first = thin(places, scene.y), len(ax.lines)
    # On an axis of labels, each group has a slot of this width, over which its points are spread.
    slot = 0.6 / len(curves) if levels else 0
    places, y = places[shown] + slot * np.random.default_rng(0).uniform(-0.3, 0.3, len(shown)), scene.y[shown]
    dots: dict[str, Any] = canvas.dots(len(shown)) | ({"alpha": 0.35} if levels else {})
    grouped = scene.by is not None and scene.levels[scene.by] is not None
    if points and not grouped:
        ax.scatter(places, y, color=canvas.GREY, **dots)
    for i, (group, grid, curve) in enumerate(zip(scene.groups, grids, curves, strict=True)):
        shift, series = slot * (i - (len(curves) - 1) / 2), first + i
        name = ": ".join(numbers.fact(part) for part in (label, group) if part is not None) or None
        if points and grouped:
            own = scene.members(group)[shown]
            ax.scatter(places[own] + shift, y[own], color=canvas.color(series), marker=canvas.marker(series), **dots)
        if levels:
            _draw_means(ax, np.arange(len(levels)) + shift, curve, series, name, prediction)
        else:
            _draw_curve(ax, grid, curve, series, name, prediction)
    if levels:
        _label_axis(ax, levels)
    if logx:
        _log_scale(ax, values)
    caption = _caption(scene, interval if "mean_ci_lower" in curves[0] else None, alpha, len(shown))
    inches = ax.get_position().width * figure.get_figwidth()
    ax.set_title(textwrap.fill(caption, int(16 * inches)), loc="left", fontsize="small", parse_math=False)
    canvas.label(ax, scene.x, scene.response)
    canvas.legend(ax, scene.by, **(_BESIDE if levels or len(curves) > 6 else {}))
    return figure


def plot_coefficients(frame: pd.DataFrame, exp: bool = False, alpha: float = 0.05, ax: Axes | None = None) -> Figure:
    """Draw each row of a ``to_frame(alpha)`` table as a point and an interval; with `exp`, as a ratio."""
    figure, ax = canvas.axes(ax, (6.4, 1.2 + 0.3 * max(len(frame), 3)))
    values = frame[["estimate", "ci_lower", "ci_upper"]]
    values, places = np.exp(values) if exp else values, np.arange(len(frame))
    ax.plot(values["estimate"], places, "o", color=canvas.color(0))
    ax.hlines(places, values["ci_lower"], values["ci_upper"], color=canvas.color(0))
    canvas.reference(ax, float(exp), vertical=True)
    if exp:
        ax.set_xscale("log")
        canvas.plain_ticks(ax.xaxis)
    ax.set_yticks(places, list(map(str, frame.index)), parse_math=False)
    ax.set_ylim(len(frame) - 0.5, -0.5)
    canvas.label(
        ax, f"{'exp(coefficient)' if exp else 'Coefficient'} and {numbers.percent(alpha)} interval", "Parameter"
    )
    return figure


def plot_quantiles(frame: pd.DataFrame, ax: Any = None) -> Figure:
    """Draw each coefficient and its interval against the quantile, in a panel of its own.

    Parameters
    ----------
    frame : DataFrame
        The columns of ``to_frame()``, indexed by quantile and parameter.
    ax : matplotlib Axes, or one for each parameter, optional
    """
    names = frame.index.unique(1)
    figure, panels = canvas.panels_for(names, ax)
    for name, panel in zip(names, panels, strict=True):
        rows = frame.xs(name, level=1).sort_index()
        panel.plot(rows.index, rows["estimate"], "o-", color=canvas.color(0), markersize=4)
        panel.fill_between(rows.index, rows["ci_lower"], rows["ci_upper"], color=canvas.color(0), alpha=0.22, lw=0)
        if rows["ci_lower"].min() < 0 < rows["ci_upper"].max():
            canvas.reference(panel)
        canvas.label(panel, "Quantile", "Coefficient", str(name))
    return figure


def plot_path(params: pd.DataFrame, chosen: float | None = None, ax: Axes | None = None) -> Figure:
    """Draw coefficients against the strength of the penalty. Of many, only the largest are named.

    Parameters
    ----------
    params : DataFrame
        A row for each alpha, and a column for each parameter.
    chosen : float, optional
        An alpha to mark.
    ax : matplotlib Axes, optional
    """
    figure, ax = canvas.axes(ax)
    named = params.abs().max().nlargest(_MOST_NAMED_PATHS).index
    others = params.drop(columns=named)
    if others.shape[1]:
        lines = ax.plot(params.index, others.to_numpy(), color="#BBBBBB", linewidth=0.7)
        lines[0].set_label(f"{len(lines)} more")
    for i, name in enumerate(named):
        ax.plot(params.index, params[name], label=str(name), **canvas.stroke(i))
    canvas.reference(ax)
    if chosen is not None:
        ax.axvline(chosen, color=canvas.GREY, linestyle=":", label=f"alpha = {chosen:.3g}")
    _log_scale(ax, params.index.to_series())
    canvas.label(ax, "Penalty (alpha)", "Coefficient")
    canvas.legend(ax, **_BESIDE)
    return figure
