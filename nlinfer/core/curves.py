"""Means that are nonlinear in their parameters: an expression, its sub-models, or a Python function."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import ARITHMETIC, Call, Node, calls, degree, differentiate, names, walk
from nlinfer.core.linalg import EPS, vecmat
from nlinfer.core.means import Mean
from nlinfer.core.rows import Block
from nlinfer.core.threads import stop_if_interrupted


class Curve(Mean):
    """A mean whose starting values can be searched for."""

    #: Marks parameters in which the curve is jointly affine, so that least squares gives them.
    affine: Array

    @cached_property
    def order(self) -> list[int]:
        """The parameters that are not affine."""
        return np.flatnonzero(~self.affine).tolist()

    @abstractmethod
    def slopes(self, params: Array, x: Array, which: Sequence[int]) -> tuple[Array, Array]:
        """Return the curve, ``(batch, m)``, and its finite derivatives in some parameters, ``(batch, which, m)``."""

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        return self.slopes(params, block.x, range(self.size))

    def value(self, params: Array, block: Block) -> Array:
        return self.slopes(params, block.x, ())[0]


@lru_cache(maxsize=256)
def _affine(tree: Node, parameters: tuple[str, ...]) -> Array:
    """Mark a large set of jointly affine parameters: the best that a greedy choice reaches from each one."""
    alone = [name for name in parameters if degree(tree, [name]) == 1]
    best: list[str] = []
    for first in alone[:8]:
        chosen = [first]
        for name in alone:
            if name != first and degree(tree, [*chosen, name]) == 1:
                chosen.append(name)
        best = max(best, chosen, key=len)
        if len(best) == len(alone):
            break
    return np.array([name in best for name in parameters])


@dataclass(frozen=True)
class Expression(Curve):
    """A tree of parameters and of columns, which are the first rows of the design.

    Attributes
    ----------
    positive : tuple of Node
        What should be positive, where several labellings fit equally.
    """

    tree: Node
    parameters: tuple[str, ...]
    columns: tuple[str, ...]
    positive: tuple[Node, ...] = ()

    @property
    def size(self) -> int:  # type: ignore[override]
        return len(self.parameters)

    @cached_property
    def affine(self) -> Array:  # type: ignore[override]
        return _affine(self.tree, self.parameters)

    @cached_property
    def angles(self) -> list[Node]:
        """The arguments of periodic functions that hold both a column and a parameter."""
        found = dict.fromkeys(call.args[0] for call in calls(self.tree, "sin", "cos", "tan"))
        return [angle for angle in found if degree(angle, self.parameters) and degree(angle, self.columns)]

    @cached_property
    def corners(self) -> Array:
        """Mark the parameters that move a corner or a jump of the curve."""
        tests = calls(self.tree, "abs", "sign", "minimum", "maximum", "<", "<=", ">", ">=")
        return np.isin(self.parameters, [name for test in tests for name in names(test)])

    @cached_property
    def order(self) -> list[int]:
        """The parameters that are not affine, as they appear inside functions and then elsewhere."""
        inner = [part for part in walk(self.tree) if isinstance(part, Call) and part.op not in ARITHMETIC]
        written = dict.fromkeys(name for part in [*inner, self.tree] for name in names(part))
        found = [self.parameters.index(name) for name in written if name in self.parameters]
        return [j for j in found if not self.affine[j]]

    def arguments(self, params: Array, x: Array) -> list[Any]:
        """Return the value of each parameter and then of each column, shaped to broadcast to ``(batch, m)``."""
        values = params[0] if len(params) == 1 else np.ascontiguousarray(params.T)[..., None]
        return [*values, *(x[..., i, :] for i in range(len(self.columns)))]

    def slopes(self, params: Array, x: Array, which: Sequence[int]) -> tuple[Array, Array]:
        return self.run(self.arguments(params, x), (len(params), x.shape[-1]), which)

    def run(self, arguments: list[Any], shape: tuple[int, int], which: Sequence[int]) -> tuple[Array, Array]:
        """Return as `slopes` does, from `arguments` in which a parameter may differ from row to row."""
        key = self.tree, self.parameters + self.columns, tuple(self.parameters[j] for j in which)
        stop_if_interrupted()
        eta, jacobian = np.empty(shape), np.empty((shape[0], len(which), shape[1]))
        with np.errstate(all="ignore"):
            eta[:], *slopes = differentiate(*key)(*arguments)
            for j, slope in enumerate(slopes):
                jacobian[:, j] = slope
            if slopes and not np.isfinite(jacobian.sum()):
                # At a zero dose or a saturated exp the curve is fine, and its derivatives have limits.
                members, rows = np.nonzero(np.isfinite(eta) & ~np.isfinite(jacobian.sum(1)))
                points = (np.broadcast_to(argument, shape)[members, rows] for argument in arguments)
                for j, slope in enumerate(differentiate(*key, True)(*points)[1:]):
                    jacobian[members, j, rows] = np.where(np.isfinite(slope), slope, 0)
        return eta, jacobian


@dataclass(frozen=True)
class Submodels(Mean):
    """An expression, some of whose parameters are linear in further rows of the design.

    Attributes
    ----------
    designs : tuple of slice or None
        For each of the expression's parameters, its rows of the design; None if it is one number.
    limits : ndarray, (2, parameters)
        Where a parameter's value in some row is outside these, the mean is NaN.
    """

    curve: Expression
    designs: tuple[slice | None, ...]
    limits: Array

    @cached_property
    def places(self) -> list[slice]:
        """The coefficients of each of the expression's parameters."""
        ends = np.cumsum([1 if rows is None else rows.stop - rows.start for rows in self.designs]).tolist()
        return [slice(start, stop) for start, stop in zip([0, *ends], ends, strict=False)]

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.places[-1].stop

    def _run(self, params: Array, x: Array, which: Sequence[int]) -> tuple[Array, Array]:
        values = []
        for rows, place, (low, high) in zip(self.designs, self.places, self.limits.T, strict=True):
            value = params[:, place] if rows is None else vecmat(params[:, place], x[..., rows, :])
            bounded = rows is not None and (low > -np.inf or high < np.inf)
            values.append(np.where((value < low) | (value > high), np.nan, value) if bounded else value)
        columns = self.curve.arguments(params[:, :0], x)
        return self.curve.run([*values, *columns], (len(params), x.shape[-1]), which)

    def value(self, params: Array, block: Block) -> Array:
        return self._run(params, block.x, ())[0]

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        eta, slopes = self._run(params, block.x, range(self.curve.size))
        jacobian = np.empty((len(params), self.size, eta.shape[-1]))
        for j, (rows, place) in enumerate(zip(self.designs, self.places, strict=True)):
            np.multiply(slopes[:, j, None], 1 if rows is None else block.x[..., rows, :], out=jacobian[:, place])
        return eta, jacobian


@dataclass(frozen=True)
class Function(Curve):
    """A Python function of the design, ``(k, m)``, and one vector of parameters, differentiated numerically."""

    function: Callable[[Array, Array], Array]
    affine: Array

    @property
    def size(self) -> int:  # type: ignore[override]
        return len(self.affine)

    @property
    def accuracy(self) -> float:
        return 1e-9

    def slopes(self, params: Array, x: Array, which: Sequence[int]) -> tuple[Array, Array]:
        eta, jacobian = np.empty((len(params), x.shape[-1])), np.zeros((len(params), len(which), x.shape[-1]))
        with np.errstate(all="ignore"):
            for i, point in enumerate(params):
                stop_if_interrupted()
                own = x if x.ndim == 2 else x[i]
                eta[i] = self.function(own, point)
                for k, j in enumerate(which if np.isfinite(eta[i].sum()) else ()):
                    jacobian[i, k] = self._slope(own, point, j, eta[i])
        return eta, np.where(np.isfinite(jacobian), jacobian, 0)

    def _slope(self, x: Array, point: Array, j: int, centre: Array) -> Array:
        """Differentiate to fourth order, with a step suited to the curve and not to the parameter's size or units."""

        def change(step: float) -> Array:
            stop_if_interrupted()
            moved = point.copy()
            moved[j] += step
            return self.function(x, moved) - centre

        step, height, shrunk = 1e-4 * (abs(point[j]) or 1), np.abs(centre).max(), False
        for _ in range(12):
            step = (point[j] + step) - point[j]
            up, down = change(step), change(-step)
            rise, bend = np.abs(up - down).max(), np.abs(up + down).max()
            if not np.isfinite(rise) and shrunk:  # at the edge of the function's domain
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
        if self.affine[j]:
            return (up - down) / (2 * step)
        return (8 * (change(step / 2) - change(-step / 2)) - (up - down)) / (6 * step)
