"""Points of which some are only limits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nlinfer.core import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: An open triangle needs this many times a dot's area to be seen as one.
_ENLARGEMENT = 1.8


def draw_points(ax: Axes, x: Array, y: Array, sides: Array, **style: Any) -> None:
    """Draw measured values in the given `style`, and each limit as an open triangle that points to its value."""
    ax.scatter(x[sides == 0], y[sides == 0], **style)
    hollow = {"facecolors": "none", "edgecolors": style["color"], "linewidths": 1, "s": _ENLARGEMENT * style["s"]}
    for side, marker in ((-1, "v"), (1, "^")):
        if (own := sides == side).any():
            ax.scatter(x[own], y[own], marker=marker, **hollow)
