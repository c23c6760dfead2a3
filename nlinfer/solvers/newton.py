"""Second-order steps. They differ in the weights of J'WJ, and in how a bad step is shortened."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import EPS, diagonal, dot, inflation, matvec, vecmat, whiten
from nlinfer.core.problem import Problem
from nlinfer.solvers.loop import State, choose


@dataclass(frozen=True)
class SecondOrder(ABC):
    """Minimise a local quadratic model, and accept the step if the loss agrees.

    Attributes
    ----------
    weight : str
        The field of the loss's `Terms` that weights J'WJ.
    tol : float
        Stop when a full step would move the fit by this fraction of the residuals' length.
    """

    weight: str = "guarded"
    tol: float = 1e-11

    @abstractmethod
    def propose(self, state: State) -> Array:
        """Return a step, shortened according to ``state["caution"]``, which starts at zero."""

    @abstractmethod
    def adapt(self, caution: Array, accepted: Array, gain: Array) -> Array:
        """Return the next caution, given the actual over the predicted fall in the loss."""

    def measure(self, problem: Problem, params: Array, last: State | None = None) -> State:
        """Return the quadratic model at `params`."""
        constant = last is not None and problem.quadratic and problem.bounds is None
        value, gradient, *rest = problem.expand(params, None if constant else self.weight)
        state = {"params": params, "value": value, "gradient": gradient}
        if last is not None and constant:
            matrix, whitener = last["matrix"], last["whitener"]
        else:
            matrix, free = rest[0], None
            if problem.bounds is not None:
                lower, upper = problem.bounds
                free = state["free"] = (
                    ((params > lower) | (gradient < 0)) & ((params < upper) | (gradient > 0)) & (lower < upper)
                )
            # An inexact step still leads to the exact optimum, so the Gram matrix serves for longer here.
            whitener = problem.factor(params, matrix, self.weight, free, limit=1e10)[0]
        if self.weight == "information" or (self.weight == "guarded" and problem.loss.bread == "information"):
            state["information"] = matrix
        descent = matvec(whitener, gradient)
        norms = np.sqrt(diagonal(matrix))
        state.update(matrix=matrix, whitener=whitener, descent=descent, norms=norms)
        # Both in units of the residuals: the full step, and what rounding the parameters would move.
        state["distance"] = np.sqrt(dot(descent, descent))
        state["noise"] = EPS * dot(np.abs(params), norms)
        state["length"] = np.sqrt(2 * np.abs(value))
        state["converged"] = (state["distance"] <= self.tol * state["length"] + state["noise"]) | (
            value <= problem.loss.floor
        )
        state["stuck"] = ~np.isfinite(value + state["distance"] + state["noise"])
        state["converged"] &= ~state["stuck"]
        return state

    def begin(self, problem: Problem, params: Array) -> State:
        state = self.measure(problem, params)
        return {**state, "caution": np.zeros(len(params)), "scale": state["norms"]}

    def advance(self, problem: Problem, state: State) -> State:
        trial = self.measure(problem, problem.clip(state["params"] + self.propose(state)), state)
        step = trial["params"] - state["params"]
        predicted = -dot(step, state["gradient"] + matvec(state["matrix"], step) / 2)
        fall = state["value"] - trial["value"]
        # Close to the optimum, rounding hides any fall in the loss, but the distance still shows progress.
        offset = (state["distance"] - 1e3 * state["noise"]) / state["length"]
        level = -fall <= 1e-6 * state["value"] + 1e3 * state["noise"] * (state["length"] + state["noise"])
        closer = (offset < 1e-3) & (trial["distance"] < state["distance"]) & level
        blurred = offset < 1e-8
        accepted = (closer | (~blurred & (fall > 0) & (fall > 1e-4 * predicted))) & ~trial["stuck"]
        new = choose(accepted, trial, state)
        new["caution"] = self.adapt(state["caution"], accepted, np.where(closer, 1, fall / predicted))
        new["scale"] = np.maximum(state["scale"] / 2, new["norms"])
        if not accepted.all():
            new["stuck"] = ~accepted & (blurred | (new["caution"] > 1e30) | ~step.any(-1))
            new["converged"] = new["converged"] | (new["stuck"] & (offset < 1e-5))
        return new


@dataclass(frozen=True)
class LineSearch(SecondOrder):
    """Backtrack along the full step: damped Newton, IRLS or Gauss-Newton, by the `weight`."""

    def propose(self, state: State) -> Array:
        return vecmat(state["descent"], state["whitener"]) / -(1 + state["caution"][:, None])

    def adapt(self, caution: Array, accepted: Array, gain: Array) -> Array:
        # The minimum of the parabola through what was seen, kept between a half and a sixteenth.
        shrink = np.fmax(np.fmin(2 - gain, 16), 2)
        return np.where(
            accepted, np.where(gain > 0.75, np.floor(caution / 16), caution / 2), (1 + caution) * shrink - 1
        )


@dataclass(frozen=True)
class Projection(LineSearch):
    """Linear least squares, whose one step needs no pass to check it when its rounding is known to be small."""

    def advance(self, problem: Problem, state: State) -> State:
        value = state["value"] - state["distance"] ** 2 / 2
        rounding = 100 * EPS * inflation(state["whitener"], state["matrix"]) * state["distance"]
        if not ((value > state["value"] / 100) & (rounding <= self.tol * np.sqrt(value))).all():
            return super().advance(problem, state)
        params = state["params"] - vecmat(state["descent"], state["whitener"])
        return {**state, "params": params, "value": value, "converged": np.ones(len(params), bool)}


@dataclass(frozen=True)
class LevenbergMarquardt(SecondOrder):
    """Turn a failing Gauss-Newton step toward steepest descent, in each parameter's own scale."""

    def propose(self, state: State) -> Array:
        caution = state["caution"]
        step = -vecmat(state["descent"], state["whitener"])
        if caution.any():
            index = np.flatnonzero(caution)
            ridge = caution[index, None] * state["scale"][index] ** 2
            matrix = state["matrix"][index] + ridge[..., None] * np.eye(step.shape[-1])
            if "free" in state:
                matrix *= state["free"][index, None] & state["free"][index, :, None]
            whitener = whiten(matrix)
            step[index] = -vecmat(matvec(whitener, state["gradient"][index]), whitener)
        return step

    def adapt(self, caution: Array, accepted: Array, gain: Array) -> Array:
        if accepted.all() and not caution.any():
            return caution
        eased = caution * np.maximum(0.1, 1 - (2 * gain - 1) ** 3)
        return np.where(accepted, np.where(eased > 1e-14, eased, 0), np.where(caution > 0, 4 * caution, 1e-3))
