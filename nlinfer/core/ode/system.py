"""A system of differential equations, and the trajectories at which it is to be solved."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import Call, Node, calls, degree, differentiate, names

#: The operations whose value jumps.
JUMPS = ("<", "<=", ">", ">=", "==", "!=", "sign")


def crossing(jump: Call) -> Node:
    """Return what is zero where one of the `JUMPS` changes its value."""
    return jump.args[0] if jump.op == "sign" else Call("-", jump.args)


@dataclass(frozen=True)
class System:
    """First-order equations from time zero.

    Attributes
    ----------
    rates, initial : tuple of Node
        Each state's derivative, and its value at time zero.
    parameters, columns : tuple of str
        The other names in those. Together they are the constants of a trajectory.
    """

    states: tuple[str, ...]
    rates: tuple[Node, ...]
    initial: tuple[Node, ...]
    time: str
    parameters: tuple[str, ...]
    columns: tuple[str, ...]

    @property
    def constants(self) -> tuple[str, ...]:
        """The parameters, and then the columns."""
        return self.parameters + self.columns

    @cached_property
    def autonomous(self) -> bool:
        """Whether no rate uses the time."""
        return not any(self.time in names(rate) for rate in self.rates)

    @cached_property
    def linear(self) -> bool:
        """Whether it is ``y' = A y + b`` with constant coefficients."""
        return self.autonomous and all(degree(rate, self.states) <= 1 for rate in self.rates)

    @cached_property
    def _jumps(self) -> list[Call]:
        return list(dict.fromkeys(jump for rate in self.rates for jump in calls(rate, *JUMPS)))

    @cached_property
    def switches(self) -> tuple[Call, ...]:
        """The jumps that happen at one known time, such as the end of an infusion."""
        timed = [jump for jump in self._jumps if not degree(jump, self.states)]
        return tuple(jump for jump in timed if degree(crossing(jump), [self.time]) == 1)

    @cached_property
    def has_events(self) -> bool:
        """Whether a rate jumps at a moment that is not known, but moves with the parameters, as at a threshold."""
        return any(
            degree(jump, self.states) or (degree(jump, [self.time]) and degree(jump, self.parameters))
            for jump in self._jumps
            if jump not in self.switches
        )

    def values(self, trees: tuple[Node, ...], constants: Array, sensitive: bool) -> Array:
        """Return trees of the `constants`, ``(k, count)``, as ``(count, 1 + slopes, trees)``.

        The slopes are in the parameters, if they are `sensitive`.
        """
        wanted = self.parameters if sensitive else ()
        found = np.empty((constants.shape[1], 1 + len(wanted), len(trees)))
        for i, tree in enumerate(trees):
            for j, part in enumerate(differentiate(tree, self.constants, wanted, True)(*constants)):
                found[:, j, i] = part
        return found


class Trajectories(NamedTuple):
    """Some solutions to find, each at its own times.

    Attributes
    ----------
    constants : ndarray, (k, count)
        The values of the system's constants in each.
    times : ndarray, (rows,)
        Those of one trajectory after another, each in rising order.
    starts : ndarray, (count,)
        Where each one's times begin.
    owners : ndarray, (rows,)
        The trajectory of each time.
    """

    constants: Array
    times: Array
    starts: Array
    owners: Array

    @property
    def stops(self) -> Array:
        """Where each one's times end."""
        return np.append(self.starts[1:], len(self.times))


def find_trajectories(constants: list[Array], time: Array, shape: tuple[int, int]) -> tuple[Trajectories, Array]:
    """Group each member's rows by their constants, all of which broadcast to `shape`, ``(batch, m)``.

    Also returns the flat position in that shape of each of the trajectories' times.
    """
    batch, count = shape
    keys = np.broadcast_arrays(time, *(value for value in constants if np.shape(value)[-1:] == (count,)))
    order = np.lexsort(keys)
    places = (order + count * np.arange(batch)[:, None]).ravel()
    values = np.empty((1 + len(constants), batch, count))
    for row, value in zip(values, [time, *constants], strict=True):
        row[:] = value
    values = values.reshape(len(values), -1).take(places, 1)
    begins = np.ones(len(places), bool)
    begins[1:] = (values[1:, 1:] != values[1:, :-1]).any(0)
    begins[::count] = True
    starts = np.flatnonzero(begins)
    return Trajectories(values[1:, starts], values[0], starts, begins.cumsum() - 1), places
