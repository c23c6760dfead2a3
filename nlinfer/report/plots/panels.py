"""A grid of small plots, one for each of many fits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from nlinfer.errors import InputError, require
from nlinfer.report.plots import canvas
from nlinfer.report.plots.fit import plot_fit
from nlinfer.report.plots.plot_data import PlotData
from nlinfer.report.protocols import Predicting

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: A 384-well plate. More panels take minutes to draw, and cannot be read on one page.
MOST_PANELS = 384
#: A panel's width and height, and the margin for the shared labels, in inches.
_WIDTH, _HEIGHT, _MARGIN = 2.1, 1.8, 0.75
#: Positive inputs whose median is below this fraction of their mid-range, as a dilution series is, get a log axis.
_BUNCHED = 0.25


def _is_dilution(values: Any) -> bool:
    doses = np.unique(values) if values.dtype.kind in "fiu" else np.array([-1])
    return bool(doses[0] >= 0 and len(doses) > 2 and np.median(doses) < _BUNCHED * doses[-1] / 2)


def plot_panels(fits: Mapping[str, Predicting | None], x: str | None, ncols: int, options: dict[str, Any]) -> Figure:
    """Draw each fit, or say that there is none, in a panel under its title. The panels share their scales."""
    if not (isinstance(ncols, Integral) and ncols > 0):
        raise InputError(f"ncols must be a positive whole number; got {ncols!r}.")
    columns = min(ncols, len(fits))
    rows = math.ceil(len(fits) / columns)
    width, height = _WIDTH * columns + _MARGIN, _HEIGHT * rows + _MARGIN
    figure = require("matplotlib.pyplot", "plot").figure(figsize=(width, height))
    margins = {"left": _MARGIN / width, "bottom": _MARGIN / height, "right": 1 - 0.1 / width, "top": 1 - 0.3 / height}
    grid = figure.add_gridspec(rows, columns, hspace=0.5, wspace=0.25, **margins)
    views = [PlotData(fit, x, options.get("by"), options.get("at") or {}) for fit in fits.values() if fit is not None]
    if views:
        logx = _is_dilution(np.concatenate([view.data[view.x] for view in views])) and not views[0].levels[views[0].x]
        options = {"logx": logx, **options}
        low, high = min(view.y.min() for view in views), max(view.y.max() for view in views)
        figure.supxlabel(views[0].x, parse_math=False)
        figure.supylabel(views[0].response, parse_math=False, x=0.08 / width)
    for place, (title, fit) in enumerate(fits.items()):
        ax = figure.add_subplot(grid[divmod(place, columns)])
        ax.spines[["top", "right"]].set_visible(False)
        if fit is None:
            ax.text(0.5, 0.5, "not fitted", ha="center", color=canvas.GREY, transform=ax.transAxes)
            ax.set(xticks=[], yticks=[])
        else:
            plot_fit(fit, x, ax=ax, **options)
            if high > low:
                ax.set_ylim(low - (high - low) / 12, high + (high - low) / 12)
            ax.set_title("", loc="left")
            ax.minorticks_off()
            ax.tick_params(labelsize="small")
        canvas.label(ax, "", "", title)
    return figure
