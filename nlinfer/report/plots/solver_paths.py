"""The paths that algorithms take to an optimum."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.report.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: Gaps below this are rounding, and are drawn at it.
_FLOOR = 1e-16


class Trail(NamedTuple):
    """One algorithm's iterates, ``(steps, 1 or 2)``, their objectives, and their relative gaps to the optimum."""

    points: Array
    objectives: Array
    gaps: Array


def _landscape(ax: Axes, names: list[str], grid: Array, surface: Array, optimum: Array) -> None:
    """Draw the objective's contours, or its curve if there is one parameter, and mark the optimum."""
    if len(names) == 1:
        ax.plot(grid[0], surface, color=canvas.GREY, linewidth=0.8)
        canvas.reference(ax, optimum[0], vertical=True)
        canvas.label(ax, names[0], "objective", "Iterates on the objective")
    else:
        # The area inside a contour grows as the square of its radius, so these are evenly spaced.
        levels = np.unique(np.quantile(surface[np.isfinite(surface)], np.linspace(0.07, 0.97, 10) ** 2))
        ax.contour(*grid, np.ma.masked_invalid(surface), levels, colors="0.75", linewidths=0.7, linestyles="solid")
        ax.plot(*optimum, "*", color="white", markeredgecolor="black", markersize=12, zorder=5)
        canvas.label(ax, names[0], names[1], "Iterates on the objective's contours")
    # Frozen here, so that a diverging path leaves the picture instead of flattening it.
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())


def plot_paths(
    trails: dict[str, Trail], names: list[str], grid: Array, surface: Array, optimum: Array, ax: Any = None
) -> Figure:
    """Draw `trails` over the objective's `surface` on a `grid` of the parameters `names`, and their gaps beside."""
    panels = ("paths", "convergence")
    figure, (left, right) = canvas.panels(2, size=(4.8, 3.9)) if ax is None else canvas.panels_for(panels, ax)
    _landscape(left, names, grid, surface, optimum)
    for index, (label, trail) in enumerate(trails.items()):
        # Hollow marks, so that algorithms which take the same steps all stay visible.
        style = {**canvas.stroke(index), "marker": canvas.marker(index), "fillstyle": "none", "linewidth": 1.1}
        style.update(markersize=5, markevery=slice(12), label=label)
        left.plot(trail.points[:, 0], trail.points[:, 1] if len(names) == 2 else trail.objectives, **style)
        right.plot(np.maximum(trail.gaps, _FLOOR), **style)
    right.set_yscale("log")
    if max((len(trail.gaps) for trail in trails.values()), default=0) > 60:
        right.set_xscale("symlog", linthresh=1, linscale=0.3)
        right.set_xlim(left=0)
        right.xaxis.set_major_formatter("{x:g}")
    else:
        right.locator_params("x", integer=True)
    canvas.label(right, "step", "relative gap to the optimum", "Convergence")
    canvas.legend(right, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
