"""The one iteration loop."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from nlinfer.core import Array
from nlinfer.core.problem import Problem

#: An algorithm's memory. Every entry has a leading batch axis. The loop reads "params", "value"
#: (the summed loss), "converged", and "stuck" (no step can help), and hands on any of `_MODEL`.
State = dict[str, Array]

_MODEL = ("params", "value", "converged", "information", "whitener", "whitened_gradient", "noise")


class Step(Protocol):
    """An algorithm: how to propose the next parameters, and when to accept them."""

    def begin(self, problem: Problem, params: Array) -> State:
        """Return the state at the start."""

    def advance(self, problem: Problem, state: State) -> State:
        """Return the state one iteration later."""


@dataclass(frozen=True)
class Solution:
    """Where an algorithm stopped, for each member of a batch.

    Attributes
    ----------
    params : ndarray, (batch, p)
    value, converged, iterations : ndarray, (batch,)
    history : list of (float, ndarray)
        The summed loss and the parameters at each iteration, for a batch of one.
    information : ndarray, (batch, p, p), optional
        J'WJ at the working weights, where the algorithm had it anyway.
    exact : bool
        False for a quantile fit near a vertex, whose residuals that should be zero are only small.
    model : State
        What another step needs to go on from here.
    method : str
        The algorithm's name, as recorded by the code that chose it.
    """

    params: Array
    value: Array
    converged: Array
    iterations: Array
    history: list[tuple[float, Array]] = field(default_factory=list)
    information: Array | None = None
    exact: bool = True
    model: State = field(default_factory=dict)
    method: str = ""

    def members(self, index: slice | Array) -> Solution:
        """Select members of the batch."""
        parts = {name: getattr(self, name)[index] for name in ("params", "value", "converged", "iterations")}
        return replace(self, information=None, model={}, **parts)


def choose(condition: Array, new: State, old: State) -> State:
    """Take each member's state from `new` where `condition` holds, and from `old` elsewhere."""
    count = np.count_nonzero(condition)
    if count == len(condition):
        return {**old, **new}
    if not count:
        return dict(old)
    mixed = {key: np.where(condition.reshape(-1, *[1] * (part.ndim - 1)), part, old[key]) for key, part in new.items()}
    return {**old, **mixed}


def iterate(problem: Problem, step: Step, start: Array, maxiter: int) -> Solution:
    """Run `step` from `start`, ``(batch, p)``, setting members aside as they finish."""
    batch = len(start)
    running, iterations = np.arange(batch), np.zeros(batch, int)
    history: list[tuple[float, Array]] = []
    with np.errstate(all="ignore"):
        state = step.begin(problem, problem.clip(start))
        final = {key: state[key].copy() for key in _MODEL if key in state}
        for count in range(maxiter + 1):
            if batch == 1 and not (history and (history[-1][1] == state["params"][0]).all()):
                history.append((state["value"][0], state["params"][0]))
            finished = state["converged"] | state["stuck"] | (count == maxiter)
            if finished.any():
                index = running[finished]
                iterations[index] = count
                for key, part in final.items():
                    part[index] = state[key][finished]
                if len(index) == len(running):
                    break
                keep = np.flatnonzero(~finished)
                running, problem = running[keep], problem.members(keep)
                state = {key: part[keep] for key, part in state.items()}
            state = step.advance(problem, state)
    params, value, converged = final["params"], final["value"], final["converged"]
    return Solution(params, value, converged, iterations, history, final.get("information"), model=final)


def merge(whole: Solution, index: Array, part: Solution, better: Array) -> Solution:
    """Put the `better` members of `part` in the places `index` of `whole`."""
    if len(whole.params) == 1:
        return part if better[0] else whole
    fields = {name: getattr(whole, name).copy() for name in ("params", "value", "converged", "iterations")}
    for name, values in fields.items():
        values[index[better]] = getattr(part, name)[better]
    return Solution(**fields, method=whole.method)


def resume(problem: Problem, step: Step, solution: Solution, maxiter: int) -> Solution:
    """Go on from `solution` with another step, up to `maxiter` iterations in all."""
    later = iterate(problem, step, solution.params, max(maxiter - solution.iterations.min(), 0))
    history = solution.history + later.history[1:]
    return replace(later, iterations=solution.iterations + later.iterations, history=history)
