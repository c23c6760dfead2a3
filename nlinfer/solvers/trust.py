"""Quantile fits of a nonlinear or bounded mean: the linear program inside a trust region."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import EPS, dot, vecmat
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.solvers.interior import solve_program
from nlinfer.solvers.loop import State, choose
from nlinfer.solvers.quantile import linearize


@dataclass(frozen=True)
class SequentialProgram:
    """Solve the linearised fit exactly within a box, which grows while the loss agrees.

    The "radius" is how far one parameter may move the fit, summed over rows.
    """

    q: float
    tol: float = 1e-11

    def begin(self, problem: Problem, params: Array) -> State:
        value = problem.value(params)
        return {
            "params": params,
            "value": value,
            "radius": 20 * value,
            "converged": value == 0,
            "stuck": ~np.isfinite(value),
        }

    def advance(self, problem: Problem, state: State) -> State:
        params, value = state["params"], state["value"]
        block = problem.rows.transform(partial(linearize, problem.mean, params)).whole()
        x = np.nan_to_num(np.broadcast_to(block.x, (*params.shape, block.y.shape[-1])), posinf=0, neginf=0)
        norms = np.abs(x).sum(-1)
        high = np.where(norms > 0, state["radius"][:, None] / norms, 0)
        low = -high
        if problem.bounds is not None:
            low, high = np.maximum(low, problem.bounds[0] - params), np.minimum(high, problem.bounds[1] - params)
        # Two rows for each wall cost a constant inside the box, and outside more than the data can gain.
        walls = 2 * norms[..., None] * np.eye(params.shape[-1])
        boxed = Block(
            np.concatenate([block.y, 2 * norms * high, -2 * norms * low], -1), np.concatenate([x, walls, -walls], -1)
        )
        step = np.clip(solve_program(boxed, self.q).params, low, high)
        predicted = value - problem.loss.expand(block.y, vecmat(step, x)).value.sum(-1)
        trial = {"params": problem.clip(params + step)}
        trial["value"] = problem.value(trial["params"])
        gain = (value - trial["value"]) / predicted
        moved = (np.abs(step) * norms).max(-1, initial=0)
        new = choose(trial["value"] < value, trial, state)
        new["radius"] = np.where(
            gain > 0.75, np.maximum(state["radius"], 3 * moved), np.where(gain > 0.25, moved, moved / 4)
        )
        new["converged"] = predicted <= self.tol * value / 100 + EPS * dot(np.abs(params), norms)
        new["stuck"] = ~np.isfinite(new["radius"])
        return new
