"""Known errors, drawn as bars of one standard deviation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nlinfer.core import Array
from nlinfer.core.orthogonal import input_error_key
from nlinfer.report.plots import canvas
from nlinfer.samples.roles import column_key
from nlinfer.samples.sample import Sample

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_error_bars(ax: Axes, sample: Sample, name: str, rows: Array, x: Array, y: Array) -> None:
    """Draw the bars of some `rows`, if the sample has any, at points whose horizontal axis is the input `name`."""
    if "sigma" not in sample.sources:
        return
    across, up = (
        np.asarray(sample.table.columns[column_key(role)], float)[rows] if role in sample.sources else None
        for role in (input_error_key(name), "sigma")
    )
    opacity = canvas.dots(len(rows))["alpha"]
    ax.errorbar(x, y, up, across, fmt="none", ecolor=canvas.GREY, elinewidth=0.9, alpha=opacity, zorder=0.5)
