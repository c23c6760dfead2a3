"""Parameters that are estimated beside a mean's: a robust scale, a variance function, a dispersion."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from nlinfer.core import Array
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, Rows


class Nuisance(ABC):
    """A rule that learns from a fit and changes its problem. `solvers.nuisance` alternates the two.

    What it has learned is a `state`, ``(batch, width)``.
    """

    #: Whether its `values` include the response's scale, so that the family's dispersion is no further parameter.
    holds_scale = False

    def pilot(self, problem: Problem) -> Problem:
        """Return the problem to solve before anything is learned."""
        return problem

    @abstractmethod
    def update(self, problem: Problem, params: Array, last: Array | None) -> Array:
        """Return the state that suits `params`, given the `last` one."""

    @abstractmethod
    def impose(self, problem: Problem, params: Array, state: Array) -> Problem:
        """Return `problem` with the `state` frozen in its loss or its weights."""

    def approach(self, problem: Problem, params: Array, state: Array) -> tuple[Array, Array]:
        """Return parameters and a state from which the alternation has less far to go."""
        return params, state

    def concentrate(self, problem: Problem) -> Problem | None:
        """Return an imposed `problem` whose loss learns the state afresh at any parameters, if there is one.

        It is solved in place of the alternation, and so are the refits of tests, profiles and resamples.
        """
        return None

    @abstractmethod
    def values(self, state: Array) -> dict[str, Array]:
        """Return the estimated parameters by name, each ``(batch,)``. Information criteria count them."""

    def notes(self, state: Array) -> list[str]:
        """Say what a single fit has learned."""
        return []

    def explain_failure(self) -> str:
        """Say why no fit may exist under what was learned."""
        return "the fit is undefined at the estimates of its other parameters. Simplify the model."

    def relative_variance(self, state: Array, block: Block, mean: Array) -> Array | float:
        """Return the factor on the variance of a single fit's new rows, beyond that of their weights."""
        return 1.0

    def widening(self, rows: Rows, whiten: Callable[[Block], Block]) -> Array | None:
        """Return the factor, ``(batch, p, p)``, on whitened errors that allows for the state's being estimated."""
        return None


class Learned(NamedTuple):
    """A `Nuisance` and its final state."""

    rule: Nuisance
    state: Array

    @property
    def values(self) -> dict[str, Array]:
        """The estimated parameters by name."""
        return self.rule.values(self.state)
