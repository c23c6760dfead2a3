"""The plot of adjusted means."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nlinfer.report import numbers
from nlinfer.report.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: The width, in steps between levels, over which the groups of one level are set side by side.
_SLOT = 0.4
#: Labels of more characters than this in all would overlap, and are turned on end.
_MOST_CHARACTERS = 70


def plot_means(frame: pd.DataFrame, response: str, alpha: float, ax: Axes | None) -> Figure:
    """Draw each row of a table of means with its interval. The last level of its index is the factor."""
    figure, ax = canvas.axes(ax)
    levels, grouped = frame.index.unique(-1), frame.index.nlevels > 1
    groups = list(frame.groupby(level=0, sort=False)) if grouped else [(None, frame)]
    for i, (label, rows) in enumerate(groups):
        places = np.arange(len(levels)) + _SLOT * ((i + 0.5) / len(groups) - 0.5)
        name = None if label is None else numbers.fact(label)
        ax.plot(places, rows["estimate"], canvas.marker(i), color=canvas.color(i), label=name)
        ax.vlines(places, rows["ci_lower"], rows["ci_upper"], color=canvas.color(i))
    labels = [numbers.fact(level) for level in levels]
    ax.set_xticks(
        range(len(labels)), labels, rotation=90 * (len(" ".join(labels)) > _MOST_CHARACTERS), parse_math=False
    )
    ax.set_xlim(-0.5, len(labels) - 0.5)
    canvas.label(ax, str(levels.name), f"Adjusted mean of {response}, {numbers.percent(alpha)} interval")
    canvas.legend(ax, str(frame.index.names[0]), **canvas.BESIDE)
    return figure
