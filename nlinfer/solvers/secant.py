"""The last digits of a smooth fit, from gradients alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, dot, matvec, vecmat
from nlinfer.core.problem import Problem
from nlinfer.solvers.loop import State, choose


@dataclass(frozen=True)
class Secant:
    """Keep the curvature of a second-order fit that is nearly done, and correct it by rank-one updates.

    A step then needs no J'WJ, and converges faster than Gauss-Newton's. A member whose step disappoints is stuck.

    Attributes
    ----------
    model : State
        That fit's last state.
    tol : float
        As in `SecondOrder`.
    """

    model: State
    tol: float

    def begin(self, problem: Problem, params: Array) -> State:
        model, length = self.model, np.sqrt(2 * np.abs(self.model["value"]))
        descent, goal = model["descent"], self.tol * length + model["noise"]
        distance = np.sqrt(dot(descent, descent))
        converged = model["converged"] & ((distance <= goal) | (model["value"] <= problem.loss.floor))
        sound = model["converged"] & ((diagonal(model["whitener"]) != 0) == problem.free).all(-1)
        return {
            **{key: model[key] for key in ("params", "value", "whitener", "descent")},
            "distance": distance,
            "goal": goal,
            "ceiling": model["value"] * (1 + 1e-12) + 1e3 * model["noise"] * length,
            "inverse": np.eye(descent.shape[-1])[None].repeat(len(params), 0),
            "step": descent,
            "converged": converged,
            "stuck": ~sound,
        }

    def advance(self, problem: Problem, state: State) -> State:
        whitener, linear = state["whitener"], problem.mean.linear
        params = state["params"] - vecmat(state["step"], whitener)
        value, gradient = problem.expand(params, None)
        descent = matvec(whitener, gradient)
        distance, plain = np.sqrt(dot(descent, descent)), matvec(state["inverse"], descent)
        rate, overlap = distance / state["distance"], dot(plain, descent - state["descent"])
        # The symmetric rank-one update, left out where it would divide by almost nothing.
        pull = plain / np.where(np.abs(overlap) > 0.3 * distance**2, overlap, np.inf)[:, None]
        inverse = state["inverse"] - pull[..., None] * plain[:, None]
        step = matvec(inverse, descent)
        # Slow progress of a linear mean is separation, which needs the true curvature.
        good = (rate < (0.2 if linear else 0.9)) & (value <= state["ceiling"])
        # The step that is bound to reach the goal needs no pass to confirm it.
        done = good & (distance * np.maximum(rate, 0 if linear else 0.03) <= state["goal"])
        if done.any():
            params = params - vecmat(step * done[:, None], whitener)
            value = value - done * dot(step, descent) / 2
        new = {"params": params, "value": value, "descent": descent, "distance": distance, "inverse": inverse}
        return {**choose(good, {**new, "step": step}, state), "converged": done, "stuck": ~good}
