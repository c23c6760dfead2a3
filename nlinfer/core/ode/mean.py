"""A curve that is a function of the states of a system of differential equations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import Node, degree, names
from nlinfer.core.curves import Curve, Expression, Submodels
from nlinfer.core.ode.integrate import EXACT, Effort, integrate
from nlinfer.core.ode.linear import closed_form
from nlinfer.core.ode.system import System, find_trajectories

#: The error of a whole solution is about this many times that of a step.
_ACCUMULATION = 10
#: A curve that is not linear in the states, as a logarithm is not, needs their digits to this depth.
_DEEP = 1e-14


@dataclass(frozen=True)
class Dynamics(Curve):
    """A tree of parameters, columns and the states of a `system`. It serves wherever an `Expression` is evaluated.

    The columns, of which the time is one, are the first rows of the design.
    """

    tree: Node
    system: System
    parameters: tuple[str, ...]
    columns: tuple[str, ...]
    effort: Effort = EXACT

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @property
    def size(self) -> int:  # type: ignore[override]
        return len(self.parameters)

    @property
    def accuracy(self) -> float:
        tolerance = self.effort.tolerance
        return tolerance ** (2 / 3) if self.system.has_events else _ACCUMULATION * tolerance

    @cached_property
    def _observed(self) -> list[int]:
        """The states that the tree uses."""
        return [i for i, state in enumerate(self.system.states) if state in names(self.tree)]

    @cached_property
    def _readout(self) -> Expression:
        """The tree, with those states as further parameters."""
        states = tuple(self.system.states[i] for i in self._observed)
        return Expression(self.tree, self.parameters + states, self.columns)

    @cached_property
    def affine(self) -> Array:  # type: ignore[override]
        outer = tuple(name for name in self.parameters if name not in self.system.parameters)
        marks = Expression(self.tree, outer, self.columns).affine if outer else ()
        return np.isin(self.parameters, [name for name, mark in zip(outer, marks, strict=True) if mark])

    @cached_property
    def corners(self) -> Array:
        """Mark the parameters that move a corner or a jump of the tree."""
        return self._readout.corners[: self.size]

    @cached_property
    def _effort(self) -> Effort:
        return self.effort._replace(depth=_DEEP) if degree(self.tree, self.system.states) > 1 else self.effort

    @cached_property
    def _latest(self) -> dict[bool, tuple[Any, Array]]:
        """The last solution, without and with slopes. A fit's covariance and checks all ask for it again."""
        return {}

    def arguments(self, params: Array, x: Array) -> list[Any]:
        """As in `Expression`."""
        return self._readout.arguments(params, x)

    def slopes(self, params: Array, x: Array, which: Sequence[int]) -> tuple[Array, Array]:
        return self.run(self.arguments(params, x), (len(params), x.shape[-1]), which)

    def run(self, arguments: list[Any], shape: tuple[int, int], which: Sequence[int]) -> tuple[Array, Array]:
        """As in `Expression`: a parameter may differ from row to row, and each value then has its own trajectory."""
        if not shape[0] * shape[1]:
            return np.empty(shape), np.empty((shape[0], len(which), shape[1]))
        if not self._observed:  # a term of the curve, drawn on its own
            return self._readout.run(arguments, shape, which)
        system, size = self.system, self.size
        values = dict(zip(self.parameters + self.columns, arguments, strict=True))
        inner = [(k, self.parameters[j]) for k, j in enumerate(which) if self.parameters[j] in system.parameters]
        with np.errstate(all="ignore"):
            states = self._states([values[name] for name in system.constants], values[system.time], shape, bool(inner))
            wanted = [*which, *range(size, self._readout.size)] if inner else which
            eta, slopes = self._readout.run([*arguments[:size], *states[0], *arguments[size:]], shape, wanted)
            if not inner:
                return eta, slopes
            through = np.einsum("bim,jibm->jbm", slopes[:, len(which) :], states[1:])
            for k, name in inner:
                slopes[:, k] += through[system.parameters.index(name)]
        slopes = slopes[:, : len(which)]
        return eta, np.where(np.isfinite(slopes), slopes, 0)

    def _states(self, constants: list[Any], time: Array, shape: tuple[int, int], sensitive: bool) -> Array:
        """Return the observed states, with their slopes if `sensitive`, ``(1 + slopes, observed, batch, m)``."""
        key = [shape, *((value.shape, value.tobytes()) for value in (time, *constants))]
        known, states = self._latest.get(sensitive, (None, time))
        if known == key:
            return states
        system, (paths, places) = self.system, find_trajectories(constants, time, shape)
        start = system.values(system.initial, paths.constants, sensitive)
        if system.linear:
            found, solved = closed_form(system, paths, start, self._observed)
            found[paths.times < 0] = np.nan
        else:
            found, solved = np.empty((len(places), start.shape[1], len(self._observed))), np.zeros(len(start), bool)
        if not solved.all():
            for (first, last), values in integrate(system, paths, start, np.flatnonzero(~solved), self._effort).items():
                found[first:last] = values[..., self._observed]
        states = np.empty((*found.shape[1:], len(places)))
        states[..., places] = found.transpose(1, 2, 0)
        states = states.reshape(*found.shape[1:], *shape)
        self._latest[sensitive] = key, states
        return states


@dataclass(frozen=True)
class DynamicSubmodels(Submodels):
    """Sub-models of a `Dynamics`, which are only as accurate as it is."""

    @property
    def accuracy(self) -> float:
        return self.curve.accuracy
