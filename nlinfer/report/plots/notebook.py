"""A figure that a notebook shows once. Importing this module imports matplotlib."""

from __future__ import annotations

from typing import Any

from matplotlib import get_backend, pyplot
from matplotlib.figure import Figure as _Figure


class Figure(_Figure):
    """A matplotlib Figure. Shown as a cell's value, it is not shown again with the open figures when the cell ends."""

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        # IPython calls this whenever it shows the figure, and then draws it as it does any other.
        if "inline" in get_backend():
            pyplot.close(self)
        return {}
