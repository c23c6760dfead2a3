"""Means that are nonlinear in their parameters: an expression, or its sub-models."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import ARITHMETIC, Call, Node, calls, degree, differentiate, names, walk
from nlinfer.core.linalg import vecmat
from nlinfer.core.means import Mean
from nlinfer.core.rows import Block, Rows
from nlinfer.core.threads import stop_if_interrupted


class Curve(Mean):
    """A mean whose starting values can be searched for."""

    #: Marks parameters in which the curve is jointly affine, so that least squares gives them.
    affine: Array

    @property
    def separable(self) -> bool:
        """Whether it can be evaluated on any of the rows, in any order."""
        return True

    @property
    def needs_all_rows(self) -> bool:
        """Whether a row's value depends on the other rows, so that each group needs the curve `on` its own."""
        return False

    @property
    def opaque(self) -> bool:
        """Whether its form cannot be read, so that any jump or period must be found by trial."""
        return False

    def on(self, rows: Rows) -> Curve:
        """Return this curve for a fit of other rows."""
        return self

    @cached_property
    def order(self) -> list[int]:
        """The parameters that are not affine."""
        return np.flatnonzero(~self.affine).tolist()

    @cached_property
    def affine_first(self) -> list[int]:
        """All the parameters, with the affine ones first."""
        return np.argsort(~self.affine, kind="stable").tolist()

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
    exchanges : tuple of tuple of (Node, Node)
        Known symmetries: the curve is the same if the first part of each pair takes the value of the second.
    """

    tree: Node
    parameters: tuple[str, ...]
    columns: tuple[str, ...]
    positive: tuple[Node, ...] = ()
    exchanges: tuple[tuple[tuple[Node, Node], ...], ...] = ()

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
        # The results follow the columns' layout in memory.
        last = arguments[-1]
        layout: Any = "F" if np.shape(last) == shape and last.strides[0] < last.strides[1] else "C"
        eta, jacobian = np.empty(shape, order=layout), np.empty((shape[0], len(which), shape[1]), order=layout)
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
