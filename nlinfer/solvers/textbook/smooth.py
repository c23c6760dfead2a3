"""Textbook algorithms for a smooth loss: Newton-Raphson, steepest descent, BFGS and stochastic gradients.

See Naik (2025), and Nocedal and Wright (2006). All are judged by `SecondOrder.measure`, so that "converged" means
the same whichever took the steps.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, dot, gram, matvec, times, transpose, weigh
from nlinfer.core.loss import Loss
from nlinfer.core.means import Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows
from nlinfer.solvers.loop import State, choose
from nlinfer.solvers.smooth.second_order import LineSearch, SecondOrder
from nlinfer.solvers.warm_start import recedes

#: A loss this many times its first value has diverged, and would soon overflow the covariance.
_DIVERGED = 1e60
#: The Jacobian is differenced over a step that moves the fit by this fraction of the residuals' length.
_NUDGE = 1e-5
#: Newton's method raises whitened curvatures to this. The first keeps a line search's steps in proportion.
_LEAST_CURVATURE, _LEAST_UNDAMPED_CURVATURE = 1e-3, 1e-12
#: After a good epoch the learning rate grows by a tenth, and after a bad one it halves: the "bold driver" rule.
_BOLDER, _MEEKER = 1.1, 0.5
#: Under separation the loss levels off early, so a step must be this short before the fit has converged.
_RECEDING_TOLERANCE = 1e-6


def _hessian(mean: Mean, loss: Loss, params: Array, whitener: Array, nudge: Array, block: Block) -> tuple[Array]:
    """Return the whitened Hessian. The mean's second derivative is the change of its Jacobian over `nudge`."""
    eta, jacobian = mean.value_and_jacobian(params, block)
    hessian = gram(whitener @ jacobian, times(loss.curvature(block, eta), block.weights))
    if not mean.linear:
        slope, bend = weigh(loss.derivatives(block, eta).slope, block.weights), np.zeros(hessian.shape)
        for j, shift in enumerate(nudge.T[..., None] * np.eye(mean.size)[:, None]):
            ahead, behind = params + shift, params - shift
            change = mean.value_and_jacobian(ahead, block)[1] - mean.value_and_jacobian(behind, block)[1]
            bend[:, j] = matvec(change, slope) / (ahead - behind)[:, j, None]
        bend[~np.isfinite(bend)] = 0  # at the edge of the mean's domain, or where a parameter has no effect
        hessian = hessian + whitener @ (bend + transpose(bend)) @ transpose(whitener) / 2
    return (hessian,)


@dataclass(frozen=True)
class Newton(LineSearch):
    """Newton-Raphson on the observed Hessian.

    Attributes
    ----------
    downhill : bool
        Reverse any negative curvature, without which no line search could succeed.
    """

    downhill: bool = True

    def measure(self, problem: Problem, params: Array, last: State | None = None) -> State:
        state = super().measure(problem, params, last)
        if problem.quadratic:
            return state
        whitener, nudge = state["whitener"], _NUDGE * state["length"][:, None] / state["norms"]
        (hessian,) = problem.rows.reduce(partial(_hessian, problem.mean, problem.loss, params, whitener, nudge))
        curvatures, axes = np.linalg.eigh(np.where(np.isfinite(hessian), hessian, 0))
        sizes = np.maximum(np.abs(curvatures), _LEAST_CURVATURE if self.downhill else _LEAST_UNDAMPED_CURVATURE)
        signs = 1 if self.downhill else np.where(curvatures < 0, -1, 1)
        root = transpose(axes) @ whitener
        state["whitener"] = root / np.sqrt(sizes)[..., None]
        state["whitened_gradient"] = signs * matvec(state["whitener"], state["gradient"])
        state["matrix"] = gram(transpose(root @ state["matrix"]), sizes)
        return state


def _identity(state: State) -> Array:
    """Return identity matrices over the parameters that no bound holds."""
    free = state.get("free", np.ones(state["params"].shape))
    return np.eye(free.shape[-1]) * free[..., None]


@dataclass(frozen=True)
class FirstOrder(LineSearch):
    """Backtrack along minus ``state["inverse"]`` times the gradient.

    Attributes
    ----------
    scaling : bool
        Measure steps as if the columns were standardised.
    """

    scaling: bool = True

    def metric(self, problem: Problem, state: State) -> Array:
        """Return the matrix that turns the gradient of the summed loss into a plain step, ``(batch, p, p)``."""
        matrix, change = state["matrix"], _identity(state)
        if not self.scaling:
            return change / problem.rows.sizes[:, None, None]
        if problem.mean.linear and problem.bounds is None:
            # Taking the intercept out of the other columns centres them.
            change[:, 1:, 0] = -np.nan_to_num(matrix[:, 1:, 0] / matrix[:, :1, 0])
        variances = diagonal(change @ matrix @ transpose(change))
        return gram(transpose(change), np.where(variances > 1e-14 * diagonal(matrix), 1 / variances, 0))

    def propose(self, state: State) -> Array:
        return matvec(state["inverse"], state["gradient"]) / -(1 + state["damping"][:, None])

    def adapt(self, damping: Array, accepted: Array, gain: Array) -> Array:
        return np.where(accepted, 0, 3 * damping + 2)


def _secant(state: State, last: State) -> tuple[Array, Array]:
    """Return the last step, and the change that it made to the gradient of the free parameters."""
    return state["params"] - last["params"], (state["gradient"] - last["gradient"]) * state.get("free", 1)


@dataclass(frozen=True)
class Gradient(FirstOrder):
    """Steepest descent.

    Attributes
    ----------
    adaptive : bool
        Begin each line search at Barzilai and Borwein's length, which suits the curvature just seen.
    """

    adaptive: bool = True

    def measure(self, problem: Problem, params: Array, last: State | None = None) -> State:
        state = super().measure(problem, params, last)
        metric, rate = self.metric(problem, state), np.ones(len(params))
        if last is not None and self.adaptive:
            step, change = _secant(state, last)
            rate = dot(step, change) / dot(change, matvec(metric, change))
            rate = np.where(rate > 0, rate, 2 * last["rate"] / (1 + last["damping"]))
        return {**state, "rate": rate, "inverse": rate[:, None, None] * metric}


@dataclass(frozen=True)
class BFGS(FirstOrder):
    """Learn the inverse Hessian from the changes of the gradient."""

    def measure(self, problem: Problem, params: Array, last: State | None = None) -> State:
        state = super().measure(problem, params, last)
        metric = self.metric(problem, state)
        if last is None:
            return {**state, "inverse": metric}
        step, change = _secant(state, last)
        curvature = dot(step, change)[:, None, None]
        projector = np.eye(problem.mean.size) - step[..., None] * change[:, None] / curvature
        updated = projector @ last["inverse"] @ transpose(projector) + step[..., None] * step[:, None] / curvature
        # Where the loss is concave the update would point uphill, and a longer step is what is needed.
        inverse = np.where(curvature > 0, updated, 2 * last["inverse"] / (1 + last["damping"][:, None, None]))
        if "free" in state:
            inverse = np.where((state["free"] == last["free"]).all(-1)[:, None, None], inverse, metric)
        return {**state, "inverse": inverse}


def _unchecked(trial: State, state: State) -> State:
    """Take `trial` whether or not it is better, and stop short of overflow."""
    sound = ~trial["stuck"] & (trial["value"] < _DIVERGED * state["first"])
    return {**choose(sound, trial, state), "stuck": ~sound}


@dataclass(frozen=True)
class FixedStep:
    """Take `size` times the step that `inner` proposes, with no line search."""

    inner: SecondOrder
    size: float = 1.0

    def begin(self, problem: Problem, params: Array) -> State:
        state = self.inner.begin(problem, params)
        return {**state, "first": state["value"]}

    def advance(self, problem: Problem, state: State) -> State:
        params = problem.clip(state["params"] + self.size * self.inner.propose(state))
        return _unchecked(self.inner.measure(problem, params, state), state)


@dataclass(frozen=True)
class StochasticGradient:
    """One iteration is an epoch: a step on each mini-batch of the shuffled rows.

    Attributes
    ----------
    judge : SecondOrder
        Measures the fit after each epoch.
    size : float, optional
        A constant learning rate. By default an epoch that raises the loss is undone, and halves the rate.
    scaling : bool
        Measure steps as if the columns were orthonormal.
    """

    judge: SecondOrder
    batch_size: int
    seed: int
    size: float | None
    scaling: bool

    def begin(self, problem: Problem, params: Array) -> State:
        state = self.judge.measure(problem, params)
        rate = self.size or min(0.1, self.batch_size / (4 * problem.mean.size))
        return {
            **state,
            "first": state["value"],
            "rate": np.full(len(params), rate),
            "epoch": np.zeros(len(params), int),
        }

    def advance(self, problem: Problem, state: State) -> State:
        rows, params = cast(LocalRows, problem.rows), state["params"]
        order = np.random.default_rng([self.seed, state["epoch"][0]]).permutation(rows.count)
        metric = gram(transpose(state["whitener"])) * rows.count if self.scaling else _identity(state)
        rate = state["rate"][:, None] / self.batch_size
        for first in range(0, rows.count, self.batch_size):
            few = replace(problem, rows=LocalRows(rows.take(order[first : first + self.batch_size])))
            params = problem.clip(params - rate * matvec(metric, few.derivatives(params, None)[1]))
        trial = self.judge.measure(problem, params, state)
        if trial["converged"].any() and recedes(problem, trial):
            trial["converged"] &= trial["distance"] < _RECEDING_TOLERANCE * trial["length"]
        if self.size is not None:
            return {**_unchecked(trial, state), "epoch": state["epoch"] + 1}
        better = (trial["value"] < state["value"]) & ~trial["stuck"]
        rate = state["rate"] * np.where(better, _BOLDER, _MEEKER)
        return {**choose(better, trial, state), "rate": rate, "epoch": state["epoch"] + 1}
