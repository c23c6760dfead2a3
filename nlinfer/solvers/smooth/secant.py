"""The last digits of a smooth fit, from gradients alone: symmetric rank-one updates (Nocedal and Wright 2006, 6.2)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, dot, matvec, vecmat
from nlinfer.core.problem import Problem
from nlinfer.solvers.loop import State, choose

#: Each step must shorten the next to this fraction. A linear mean that is slower is separated, and needs true Newton
#: steps. A curve's Gauss-Newton steps are often slow themselves.
_LINEAR_RATE, _CURVE_RATE = 0.2, 0.9
#: A curve's next step is not assumed to gain more than this factor, whatever the last one did.
_BEST_CURVE_RATE = 0.03
#: An update is left out if its denominator is below this fraction of the squared gradient.
_LEAST_OVERLAP = 0.3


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
        whitened_gradient, goal = model["whitened_gradient"], self.tol * length + model["noise"]
        distance = np.sqrt(dot(whitened_gradient, whitened_gradient))
        converged = model["converged"] & ((distance <= goal) | (model["value"] <= problem.loss.floor))
        sound = model["converged"] & ((diagonal(model["whitener"]) != 0) == problem.free).all(-1)
        return {
            **{key: model[key] for key in ("params", "value", "whitener", "whitened_gradient")},
            "distance": distance,
            "goal": goal,
            "ceiling": model["value"] * (1 + 1e-12) + 1e3 * model["noise"] * length,
            "inverse": np.eye(whitened_gradient.shape[-1])[None].repeat(len(params), 0),
            "step": whitened_gradient,
            "converged": converged,
            "stuck": ~sound,
        }

    def advance(self, problem: Problem, state: State) -> State:
        whitener, linear = state["whitener"], problem.mean.linear
        params = state["params"] - vecmat(state["step"], whitener)
        value, gradient = problem.derivatives(params, None)
        whitened_gradient = matvec(whitener, gradient)
        distance, plain = (
            np.sqrt(dot(whitened_gradient, whitened_gradient)),
            matvec(state["inverse"], whitened_gradient),
        )
        rate, overlap = distance / state["distance"], dot(plain, whitened_gradient - state["whitened_gradient"])
        correction = plain / np.where(np.abs(overlap) > _LEAST_OVERLAP * distance**2, overlap, np.inf)[:, None]
        inverse = state["inverse"] - correction[..., None] * plain[:, None]
        step = matvec(inverse, whitened_gradient)
        good = (rate < (_LINEAR_RATE if linear else _CURVE_RATE)) & (value <= state["ceiling"])
        # The step that is bound to reach the goal needs no pass to confirm it.
        done = good & (distance * np.maximum(rate, 0 if linear else _BEST_CURVE_RATE) <= state["goal"])
        if done.any():
            params = params - vecmat(step * done[:, None], whitener)
            value = value - done * dot(step, whitened_gradient) / 2
        new = {
            "params": params,
            "value": value,
            "whitened_gradient": whitened_gradient,
            "distance": distance,
            "inverse": inverse,
        }
        return {**choose(good, {**new, "step": step}, state), "converged": done, "stuck": ~good}
