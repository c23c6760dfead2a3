"""A mean that is a Python function, which is differentiated numerically."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.curves import Curve
from nlinfer.core.linalg import EPS
from nlinfer.core.rows import Rows
from nlinfer.core.threads import stop_if_interrupted
from nlinfer.errors import InputError

#: The curve on given rows, as a function of the parameters.
OnRows = Callable[[Array], Array]


def _keys(x: Array) -> Array:
    """Return each row of a design as one value that sorts."""
    return np.ascontiguousarray(x.T + 0.0).view(f"V{x.itemsize * len(x)}")[:, 0]


@dataclass(frozen=True)
class Function(Curve):
    """A Python function of the design, ``(k, m)``, and one vector of parameters.

    Attributes
    ----------
    limits : ndarray, (2, p), optional
        Outside these the curve is NaN, and the function is not called.
    whole : ndarray, (k, n), optional
        The fitted rows, if a row's value depends on the others, as under ``x - x[0]`` or an ODE solver. The function
        is then given them all, in their order, whenever some of them are asked for.
    """

    function: Callable[[Array, Array], Array]
    affine: Array
    limits: Array | None = None
    whole: Array | None = None

    @property
    def size(self) -> int:  # type: ignore[override]
        return len(self.affine)

    @property
    def accuracy(self) -> float:
        return 1e-9

    @property
    def needs_all_rows(self) -> bool:
        return self.whole is not None

    @property
    def separable(self) -> bool:
        return self.whole is None or len(self._distinct[0]) == self.whole.shape[-1]

    @property
    def opaque(self) -> bool:
        return True

    def on(self, rows: Rows) -> Function:
        return self if self.whole is None else replace(self, whole=rows.whole().x)

    @cached_property
    def _distinct(self) -> tuple[Array, Array, Array]:
        """The distinct fitted rows, the first position of each, and which of them each row is."""
        assert self.whole is not None
        return np.unique(_keys(self.whole), return_index=True, return_inverse=True)

    def _call(self, x: Array, point: Array) -> Array:
        stop_if_interrupted()
        if self.limits is not None and not ((self.limits[0] <= point) & (point <= self.limits[1])).all():
            return np.full(x.shape[-1], np.nan)
        return self.function(x, point)

    def _on_rows(self, x: Array) -> OnRows:
        whole = self.whole
        if whole is None or np.array_equal(x, whole):
            return partial(self._call, x)
        (keys, first, kind), wanted = self._distinct, _keys(x)
        place = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        if (keys[place] != wanted).any():  # new rows
            return partial(self._call, x)

        def select(point: Array) -> Array:
            values = self._call(whole, point)
            if not self.separable and not np.array_equal(values, values[first[kind]], equal_nan=True):
                raise InputError(
                    "func gives different values to rows with the same x, so it cannot serve a part of the rows, as "
                    "this needs. Add a column to exog that tells those rows apart, such as their numbers."
                )
            return values[first[place]]

        return select

    def slopes(self, params: Array, x: Array, which: Sequence[int]) -> tuple[Array, Array]:
        eta, jacobian = np.empty((len(params), x.shape[-1])), np.zeros((len(params), len(which), x.shape[-1]))
        common = self._on_rows(x) if x.ndim == 2 else None
        with np.errstate(all="ignore"):
            for i, point in enumerate(np.ascontiguousarray(params)):
                curve = common or self._on_rows(x[i])
                eta[i] = curve(point)
                for k, j in enumerate(which if np.isfinite(eta[i].sum()) else ()):
                    slope = self._affine_slope if self.affine[j] else self._slope
                    jacobian[i, k] = slope(curve, point, j, eta[i])
        return eta, np.where(np.isfinite(jacobian), jacobian, 0)

    def _affine_slope(self, curve: OnRows, point: Array, j: int, centre: Array) -> Array:
        """Take one difference, over a step within the bounds that is long enough to outweigh rounding."""
        low, high = (-np.inf, np.inf) if self.limits is None else self.limits[:, j]
        step = (abs(point[j]) or 1) * (1 if high - point[j] >= point[j] - low else -1)
        moved, height = point.copy(), np.abs(centre).max()
        for _ in range(6):
            moved[j] = min(max(point[j] + step, low), high)
            change = curve(moved) - centre
            rise = np.abs(change).max()
            if not rise < 1e-3 * height or moved[j] in (low, high):
                break
            step *= min(height / rise, 1e8)
        return change / (moved[j] - point[j])

    def _slope(self, curve: OnRows, point: Array, j: int, centre: Array) -> Array:
        """Differentiate to fourth order, with a step suited to the curve and not to the parameter's size or units."""

        def change(step: float) -> Array:
            moved = point.copy()
            moved[j] += step
            return curve(moved) - centre

        step, height, shrunk = 1e-4 * (abs(point[j]) or 1), np.abs(centre).max(), False
        for _ in range(12):
            step = (point[j] + step) - point[j]
            up, down = change(step), change(-step)
            rise, bend = np.abs(up - down).max(), np.abs(up + down).max()
            if not np.isfinite(rise) and shrunk:  # at a bound, or the edge of the function's domain
                return np.where(np.isfinite(up), up, -down) / step
            if not bend <= 1e-3 * rise + 100 * EPS * height and step > 1e-12 * abs(point[j]):
                factor, shrunk = float(np.fmax(2e-4 * rise / bend, 1e-3)), True
            elif rise < 1e-5 * height and bend <= 1e-5 * rise + 100 * EPS * height and not shrunk:
                factor = min(1e-4 * height / rise, 1e4)
            else:
                break
            step, last = step * factor, step
        else:
            step = last
        return (8 * (change(step / 2) - change(-step / 2)) - (up - down)) / (6 * step)
