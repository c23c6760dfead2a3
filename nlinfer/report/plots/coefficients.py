"""Plots of coefficients: with their intervals, across quantiles, and along a penalty's path."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nlinfer.report import numbers
from nlinfer.report.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: As many as the colours and dashes can tell apart.
_MOST_NAMED_PATHS = 14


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
    # An open end is drawn to the edge, with an arrow.
    edges = ax.get_xlim()
    for end, edge, arrow in zip(("ci_lower", "ci_upper"), edges, "<>", strict=True):
        if (unbounded := np.isinf(frame[end]).to_numpy()).any():
            ends = values[["ci_lower", "ci_upper"]][unbounded].clip(*edges)
            ax.hlines(places[unbounded], ends["ci_lower"], ends["ci_upper"], color=canvas.color(0))
            ax.plot(np.full(len(ends), edge), places[unbounded], arrow, color=canvas.color(0), clip_on=False)
            ax.set_xlim(edges)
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
    canvas.log_scale(ax, params.index.to_series())
    canvas.label(ax, "Penalty (alpha)", "Coefficient")
    canvas.legend(ax, **canvas.BESIDE)
    return figure
