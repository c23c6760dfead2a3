"""Quantile fits of a nonlinear or bounded mean: linear programs within a trust region (Madsen 1975)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import EPS, dot
from nlinfer.core.means import Linear, Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.solvers.loop import State, choose
from nlinfer.solvers.quantile.interior_point import solve_program
from nlinfer.solvers.quantile.preprocessing import linearize, solve_rows

#: The first region lets a parameter move the fit by this many times the loss, which seldom binds.
_FIRST_RADIUS = 20
#: The usual rule: the region grows after a step that achieves the first fraction of its predicted gain, and shrinks
#: after one that achieves less than the second.
_GOOD_GAIN, _POOR_GAIN = 0.75, 0.25


def _tangent(mean: Mean, params: Array, block: Block) -> Block:
    linear = linearize(mean, params, block)
    return linear._replace(x=np.nan_to_num(linear.x, posinf=0, neginf=0))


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
            "radius": _FIRST_RADIUS * value,
            "converged": value == 0,
            "stuck": ~np.isfinite(value),
        }

    def _boxed_step(self, tangent: Problem, low: Array, high: Array, norms: Array) -> Array:
        """Return the optimum of the linearised fit between `low` and `high`."""
        rows = tangent.rows
        # Partitioned rows refuse `whole`, but give a sample of any size.
        block = (rows if rows.count > thresholds.CURVE_BAND_ROWS else rows.sample(rows.count)).whole()
        x = np.broadcast_to(block.x, (*norms.shape, block.y.shape[-1]))
        # Two rows for each wall cost a constant inside the box, and outside more than the data can gain.
        walls = 2 * norms[..., None] * np.eye(norms.shape[-1])
        y = np.concatenate([block.y, 2 * norms * high, -2 * norms * low], -1)
        return np.clip(solve_program(Block(y, np.concatenate([x, walls, -walls], -1)), self.q).params, low, high)

    def advance(self, problem: Problem, state: State) -> State:
        params, value = state["params"], state["value"]
        rows = problem.rows.transform(partial(_tangent, problem.mean, params))
        tangent = Problem(Linear(problem.mean.size), problem.loss, rows)
        norms = rows.reduce(lambda block: (np.abs(block.x).sum(-1),))[0] + np.zeros(params.shape)
        high = np.where(norms > 0, state["radius"][:, None] / norms, 0)
        if len(params) == 1 and rows.count > thresholds.CURVE_BAND_ROWS and problem.unbounded:
            # A sample has brought the fit so close that the box seldom binds, and a shortened step serves if it does.
            step = solve_rows(rows, self.q, problem.free).params
            step = step / np.fmax.reduce(np.abs(step) / high, -1, initial=1)
        else:
            low, top = problem.clip(params - high) - params, problem.clip(params + high) - params
            step = self._boxed_step(tangent, low, top, norms)
        predicted = value - tangent.value(step)
        trial = {"params": problem.clip(params + step)}
        trial["value"] = problem.value(trial["params"])
        gain = (value - trial["value"]) / predicted
        moved = (np.abs(step) * norms).max(-1, initial=0)
        new = choose(trial["value"] < value, trial, state)
        new["radius"] = np.where(
            gain > _GOOD_GAIN, np.maximum(state["radius"], 3 * moved), np.where(gain > _POOR_GAIN, moved, moved / 4)
        )
        new["converged"] = predicted <= self.tol * value / 100 + EPS * dot(np.abs(params), norms)
        new["stuck"] = ~np.isfinite(new["radius"])
        return new
