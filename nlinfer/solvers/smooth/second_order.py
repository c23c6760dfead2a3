"""Newton, Fisher scoring and Levenberg-Marquardt steps (Nocedal and Wright 2006, chapters 3 and 10).

They differ in the weights of J'WJ, and in how a bad step is shortened.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import EPS, diagonal, dot, inflation, matvec, vecmat, whiten
from nlinfer.core.loss import Weight
from nlinfer.core.problem import STEP_INFLATION, Problem
from nlinfer.solvers.loop import State, choose

#: Armijo's condition: a step must bring this fraction of the fall that the quadratic model predicts.
_SUFFICIENT_FALL = 1e-4
#: Rounding may add up to this many times that of the parameters alone.
_ROUNDING_MARGIN = 1e3
#: Full steps, as fractions of the residuals' length. Below the first, the fall in the loss is under a millionth of
#: it, so progress is judged by the step. Below the second, a fit that cannot improve counts as converged.
#: Below the third, the fall is lost in rounding.
_NEAR, _GOOD_ENOUGH, _IMPERCEPTIBLE = 1e-3, 1e-5, 1e-8
#: Damping beyond this leaves no step, and below the second changes none.
_MOST_DAMPING, _LEAST_DAMPING = 1e30, 1e-14
#: Marquardt's first damping, and its growth after each failure.
_FIRST_DAMPING, _DAMPING_GROWTH = 1e-3, 4
#: A step that achieves this fraction of its predicted fall shows that the quadratic model can be trusted.
_TRUSTED_GAIN = 0.75
#: The most that a line search shortens, or lengthens, its step at once.
_MOST_RESCALING = 16


@dataclass(frozen=True)
class SecondOrder(ABC):
    """Minimise a local quadratic model, and accept the step if the loss agrees.

    Attributes
    ----------
    weight : str
        The field of the loss's `Derivatives` that weights J'WJ.
    tol : float
        Stop when a full step would move the fit by this fraction of the residuals' length.
    """

    weight: Weight = "step_weights"
    tol: float = 1e-11

    @abstractmethod
    def propose(self, state: State) -> Array:
        """Return a step, shortened according to ``state["damping"]``, which starts at zero."""

    @abstractmethod
    def adapt(self, damping: Array, accepted: Array, gain: Array) -> Array:
        """Return the next damping, given the actual over the predicted fall in the loss."""

    def measure(self, problem: Problem, params: Array, last: State | None = None) -> State:
        """Return the quadratic model at `params`."""
        constant = last is not None and problem.quadratic and problem.bounds is None
        value, gradient, *rest = problem.derivatives(params, None if constant else self.weight)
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
            whitener = problem.factor(params, matrix, self.weight, free, limit=STEP_INFLATION)[0]
        if self.weight == "information" or problem.loss.fisher_scoring:
            state["information"] = matrix
        whitened_gradient = matvec(whitener, gradient)
        norms = np.sqrt(diagonal(matrix))
        state.update(matrix=matrix, whitener=whitener, whitened_gradient=whitened_gradient, norms=norms)
        # Both in units of the residuals: the full step, and what rounding the parameters would move.
        state["distance"] = np.sqrt(dot(whitened_gradient, whitened_gradient))
        state["noise"] = problem.mean.rounding * dot(np.abs(params), norms)
        state["length"] = np.sqrt(2 * np.abs(value))
        state["converged"] = (state["distance"] <= self.tol * state["length"] + state["noise"]) | (
            value <= problem.loss.floor
        )
        state["stuck"] = ~np.isfinite(value + state["distance"] + state["noise"])
        state["converged"] &= ~state["stuck"]
        return state

    def begin(self, problem: Problem, params: Array) -> State:
        state = self.measure(problem, params)
        return {**state, "damping": np.zeros(len(params)), "scale": state["norms"]}

    def advance(self, problem: Problem, state: State) -> State:
        trial = self.measure(problem, problem.clip(state["params"] + self.propose(state)), state)
        step = trial["params"] - state["params"]
        predicted = -dot(step, state["gradient"] + matvec(state["matrix"], step) / 2)
        fall = state["value"] - trial["value"]
        # Close to the optimum, rounding hides any fall in the loss, but the distance still shows progress.
        relative_step = (state["distance"] - _ROUNDING_MARGIN * state["noise"]) / state["length"]
        no_worse = -fall <= _NEAR**2 * state["value"] + _ROUNDING_MARGIN * state["noise"] * (
            state["length"] + state["noise"]
        )
        closer = (relative_step < _NEAR) & (trial["distance"] < state["distance"]) & no_worse
        if not problem.loss.quadratic:  # a saturated table's deviance is itself the rounding of its large terms
            hidden = np.abs(fall) <= _ROUNDING_MARGIN * state["noise"] ** 2 / EPS
            closer |= hidden & (trial["distance"] < state["distance"] / 2)
        within_rounding = relative_step < _IMPERCEPTIBLE
        accepted = (closer | (~within_rounding & (fall > 0) & (fall > _SUFFICIENT_FALL * predicted))) & ~trial["stuck"]
        new = choose(accepted, trial, state)
        new["damping"] = self.adapt(state["damping"], accepted, np.where(closer, 1, fall / predicted))
        new["scale"] = np.maximum(state["scale"] / 2, new["norms"])
        if not accepted.all():
            new["stuck"] = ~accepted & (within_rounding | (new["damping"] > _MOST_DAMPING) | ~step.any(-1))
            new["converged"] = new["converged"] | (new["stuck"] & (relative_step < _GOOD_ENOUGH))
        return new


@dataclass(frozen=True)
class LineSearch(SecondOrder):
    """Backtrack along the full step: damped Newton, IRLS or Gauss-Newton, by the `weight`."""

    def propose(self, state: State) -> Array:
        return vecmat(state["whitened_gradient"], state["whitener"]) / -(1 + state["damping"][:, None])

    def adapt(self, damping: Array, accepted: Array, gain: Array) -> Array:
        # The minimum of the parabola through what was seen, but at most half the step.
        shrink = np.fmax(np.fmin(2 - gain, _MOST_RESCALING), 2)
        eased = np.where(gain > _TRUSTED_GAIN, np.floor(damping / _MOST_RESCALING), damping / 2)
        return np.where(accepted, eased, (1 + damping) * shrink - 1)


@dataclass(frozen=True)
class Projection(LineSearch):
    """Linear least squares, whose one step needs no pass to check it when its rounding is known to be small."""

    def advance(self, problem: Problem, state: State) -> State:
        value = state["value"] - state["distance"] ** 2 / 2
        rounding = 100 * EPS * inflation(state["whitener"], state["matrix"]) * state["distance"]
        if not ((value > state["value"] / 100) & (rounding <= self.tol * np.sqrt(value))).all():
            return super().advance(problem, state)
        params = state["params"] - vecmat(state["whitened_gradient"], state["whitener"])
        return {**state, "params": params, "value": value, "converged": np.ones(len(params), bool)}


@dataclass(frozen=True)
class LevenbergMarquardt(SecondOrder):
    """Turn a failing Gauss-Newton step toward steepest descent, in each parameter's own scale."""

    def propose(self, state: State) -> Array:
        damping = state["damping"]
        step = -vecmat(state["whitened_gradient"], state["whitener"])
        if damping.any():
            index = np.flatnonzero(damping)
            ridge = damping[index, None] * state["scale"][index] ** 2
            matrix = state["matrix"][index] + ridge[..., None] * np.eye(step.shape[-1])
            if "free" in state:
                matrix *= state["free"][index, None] & state["free"][index, :, None]
            whitener = whiten(matrix)
            step[index] = -vecmat(matvec(whitener, state["gradient"][index]), whitener)
        return step

    def adapt(self, damping: Array, accepted: Array, gain: Array) -> Array:
        if accepted.all() and not damping.any():
            return damping
        eased = damping * np.maximum(0.1, 1 - (2 * gain - 1) ** 3)  # Nielsen's (1999) rule
        raised = np.where(damping > 0, _DAMPING_GROWTH * damping, _FIRST_DAMPING)
        return np.where(accepted, np.where(eased > _LEAST_DAMPING, eased, 0), raised)
