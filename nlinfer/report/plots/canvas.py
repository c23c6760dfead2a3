"""Figures, colours and labels that every plot shares.

The user's text is drawn with ``parse_math=False``, so that dollar signs stay as they were written.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nlinfer.errors import InputError, listing, require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

#: Okabe and Ito's colours, which people with any common colour blindness can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#777777"
#: The style of a thin line to compare against.
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": "--", "zorder": 0}
#: Puts a legend to the right of its panel.
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
_MARKERS = "os^DvPX<"
_DASHES = ("-", "--", ":", "-.")


def color(index: int) -> str:
    """Return the colour of the series numbered `index`."""
    return PALETTE[index % len(PALETTE)]


def marker(index: int) -> str:
    """Return its marker, which also tells it apart in black and white."""
    return _MARKERS[index % len(_MARKERS)]


def stroke(index: int) -> dict[str, Any]:
    """Return its line's style. The dashes change when the colours start again."""
    return {"color": color(index), "linestyle": _DASHES[index // len(PALETTE) % len(_DASHES)]}


def dots(count: int) -> dict[str, Any]:
    """Return the style of a scatter of `count` points: the more, the smaller and fainter."""
    size, opacity = (22, 0.8) if count <= 100 else (11, 0.55) if count <= 1000 else (4, 0.3)
    return {"s": size, "alpha": opacity, "linewidths": 0}


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure of this many inches."""
    pyplot = require("matplotlib.pyplot", "plot")
    from nlinfer.report.plots import notebook

    return pyplot.figure(figsize=(width, height), layout="constrained", FigureClass=notebook.Figure)


def panels(count: int, columns: int = 3, size: tuple[float, float] = (3.6, 2.9)) -> tuple[Figure, list[Axes]]:
    """Return a new figure and its `count` panels, each of `size` inches, in rows of up to `columns`."""
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figure = new_figure(size[0] * columns, size[1] * rows)
    made = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for ax in made:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, made


def axes(ax: Axes | None = None, size: tuple[float, float] = (6.4, 4.2)) -> tuple[Figure, Axes]:
    """Return the figure of `ax` and `ax`, or a new figure with one panel."""
    if ax is None:
        _, (ax,) = panels(1, size=size)
    figure: Any = ax.figure
    return figure, ax


def axes_with_strip(ax: Axes | None = None) -> tuple[Figure, Axes, Axes]:
    """Return as `axes` does, and a low panel beneath that shares its x axis."""
    if ax is None:
        ax, strip = new_figure(6.4, 5.2).subplots(2, sharex=True, height_ratios=[4, 1])
    else:
        divider = require("mpl_toolkits.axes_grid1", "plot").make_axes_locatable(ax)
        strip = divider.append_axes("bottom", "25%", pad=0.1, sharex=ax)
        ax.tick_params(labelbottom=False)
    for panel in (ax, strip):
        panel.spines[["top", "right"]].set_visible(False)
    return *axes(ax), strip


def panels_for(names: Collection[object], ax: Any = None) -> tuple[Figure, list[Axes]]:
    """Return a figure and a panel for each of `names`: new ones, or those given in `ax`."""
    if ax is None:
        return panels(len(names))
    given = list(np.ravel(ax))
    if len(given) != len(names):
        raise InputError(f"ax holds {len(given)} Axes, but the plot needs one for each of {listing(names)}.")
    return given[0].figure, given


def plain_ticks(axis: Axis) -> None:
    """Write a log axis's ticks as 0.5, 1 and 2, not as powers of ten."""
    ticker = require("matplotlib.ticker", "plot")
    low, high = axis.get_view_interval()
    if high < 4 * low:
        axis.set_major_locator(ticker.MaxNLocator(6))
    elif high < 1000 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def log_scale(ax: Axes, values: pd.Series) -> None:
    """Make the x axis logarithmic; if there are zeros, from the decade of the least positive value on."""
    if values.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(values[values > 0].min())), linscale=0.6)


def label(ax: Axes, x: str, y: str, title: str = "") -> None:
    """Name the axes and, if there is a `title`, the panel."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    if title:
        ax.set_title(title, fontsize="medium", parse_math=False)


def legend(ax: Axes, title: str | None = None, **options: Any) -> None:
    """List the lines that were given a label, if any were."""
    lines = [line for line in ax.lines if not str(line.get_label()).startswith(("_child", "_nolegend"))]
    if lines:
        # The labels go in afterwards, because matplotlib hides one that starts with an underscore.
        box = ax.legend(lines, ["-"] * len(lines), title=title, **{"frameon": False, "fontsize": "small", **options})
        box.get_title().set_parse_math(False)
        for text, line in zip(box.get_texts(), lines, strict=True):
            text.set(text=line.get_label(), parse_math=False)


def reference(ax: Axes, value: float = 0, vertical: bool = False) -> None:
    """Draw a thin line to compare against."""
    (ax.axvline if vertical else ax.axhline)(value, **GUIDE)
