"""Textbook algorithms for a quantile loss: the simplex, reweighted least squares, ADMM and subgradients.

Each row has a "dual" in ``[q - 1, q]``, its part of the subgradient. Duals that are orthogonal to the
design prove a lower bound on the loss, so the inexact algorithms know how far they are from the optimum.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import (
    dot,
    gram,
    inverse,
    matvec,
    median_size,
    orthogonalize,
    qr_factor,
    transpose,
    vecmat,
    weigh,
)
from nlinfer.core.problem import Problem
from nlinfer.solvers.loop import State, choose
from nlinfer.solvers.quantile.preprocessing import linearize

#: A bound costs several iterations, so it is renewed only this often.
_BOUND_EVERY = 10
#: At many rows the gap must also be within this fraction of one residual, which is a part of a standard error.
_GAP_IN_RESIDUALS = 0.01
#: A step that has been halved this often has shrunk to rounding.
_MOST_HALVINGS = 60
#: ADMM's threshold follows the residuals' size only this often, as each change disturbs the convergence.
_THRESHOLD_EVERY = 20
#: Subgradient steps come in rounds of doubling length, the first of this many steps. Each shrinks them by `_DECAY`.
_FIRST_ROUND, _DECAY = 64, 1e-3


def _design(problem: Problem, params: Array) -> State:
    """Return the weighted Jacobian with orthonormal columns, and the whitener that made them so."""
    x = linearize(problem.mean, params, problem.rows.whole()).x * problem.free[:, None]
    x = np.nan_to_num(np.broadcast_to(x, (len(params), *x.shape[-2:])), posinf=0, neginf=0)
    whitener = orthogonalize(qr_factor(transpose(x)), problem.mean.accuracy)[0]
    return {"x": whitener @ x, "whitener": whitener}


def _locate(problem: Problem, q: float, params: Array) -> State:
    """Return the weighted residuals and the loss at `params`."""
    block = problem.rows.whole()
    residual = weigh(block.y - problem.mean.value(params, block), block.weights)
    value = dot(residual, q - (residual < 0))
    return {"params": params, "residual": residual, "value": value, "stuck": ~np.isfinite(value)}


@dataclass(frozen=True)
class Simplex:
    """HiGHS's dual simplex. It reports no iterates, so one iteration here is all of its pivots."""

    q: float

    def begin(self, problem: Problem, params: Array) -> State:
        state = _locate(problem, self.q, params)
        return {**state, **_design(problem, params), "converged": state["value"] == 0}

    def advance(self, problem: Problem, state: State) -> State:
        from scipy.optimize import linprog

        # HiGHS's tolerances are absolute, so give it numbers near one.
        stretch, units = np.sqrt(problem.rows.count), median_size(state["residual"])
        steps, solved = np.zeros(state["params"].shape), np.zeros(len(units), bool)
        for i, (x, residual) in enumerate(zip(state["x"], state["residual"], strict=True)):
            program = linprog(
                -residual / units[i],
                A_eq=stretch * x,
                b_eq=np.zeros(len(x)),
                bounds=(self.q - 1, self.q),
                method="highs-ds",
                options={"presolve": False, "dual_feasibility_tolerance": 1e-10},
            )
            if program.success:
                steps[i], solved[i] = -stretch * units[i] * program.eqlin.marginals, True
        new = _locate(problem, self.q, state["params"] + vecmat(steps, state["whitener"]))
        # Outliers may have dragged the start so far that the tolerances were too coarse. Then solve again.
        settled = (new["value"] > 0.5 * state["value"]) & (median_size(new["residual"]) > 1e-3 * units)
        done = settled | (new["value"] == 0) | (new["value"] >= state["value"])
        return {**state, **new, "converged": solved & done, "stuck": ~solved}


def _lower_bound(q: float, x: Array, residual: Array, dual: Array) -> Array:
    """Return a bound on the linear program's loss, after making `dual` feasible."""
    for _ in range(3):
        dual = np.clip(dual, q - 1, q)
        room = (q - dual) * (dual - q + 1) + 1e-9  # rows at a limit stay there
        dual = dual - room * vecmat(matvec(inverse(gram(x, room)), matvec(x, dual)), x)
    dual = dual - vecmat(matvec(x, dual), x)
    return dot(dual, residual) / np.maximum(dual / q, dual / (q - 1)).max(-1, initial=1)


def _gap_per_row(state: State) -> Array:
    return np.maximum(state["value"] - state["bound"], 0) / state["residual"].shape[-1]


def _step_scale(state: State) -> Array:
    """Return how far a row's fit may have to move: a typical residual, or more while some rows are far off."""
    return np.maximum(median_size(state["residual"]), _gap_per_row(state))


@dataclass(frozen=True)
class Inexact(ABC):
    """Iterate until the duality gap is within `tol` of the loss.

    Attributes
    ----------
    patience : int
        At many rows a small fraction of the loss is still many standard errors. For this many iterations,
        ask also for a gap that is small beside one residual.
    """

    q: float
    tol: float
    patience: int = 2000

    @abstractmethod
    def move(self, state: State) -> tuple[Array, State]:
        """Return a step in the whitened parameters, and the new "dual" with any other memory."""

    def begin(self, problem: Problem, params: Array) -> State:
        state, zeros = _locate(problem, self.q, params), np.zeros(len(params))
        block = problem.rows.whole()
        y = np.broadcast_to(weigh(block.y, block.weights), state["residual"].shape)
        rounding = 1e-13 * np.abs(y).sum(-1)
        # Gross outliers swell the loss, and must not swell the gap that is allowed.
        ceiling = 3 * y.shape[-1] * median_size(y - np.median(y, -1, keepdims=True))
        state.update(_design(problem, params), dual=np.zeros(y.shape), rounding=rounding, ceiling=ceiling)
        return {**state, "count": zeros, "bound": zeros, "damping": zeros, "converged": state["value"] <= rounding}

    def accepts(self, trial: State, state: State) -> Array:
        """Mark the steps to keep. On a curve, the others are tried again at half the length."""
        return ~trial["stuck"]

    def advance(self, problem: Problem, state: State) -> State:
        step, memory = self.move(state)
        step = vecmat(step, state["whitener"]) / 2 ** state["damping"][:, None]
        trial = _locate(problem, self.q, state["params"] + step)
        accepted = self.accepts(trial, state)
        new = {**choose(accepted, trial, state), **memory, "count": state["count"] + 1}
        new["damping"] = np.where(accepted, np.maximum(state["damping"] - 1, 0), state["damping"] + 1)
        new["stuck"] = new["damping"] > _MOST_HALVINGS
        if not problem.mean.linear:
            new.update(_design(problem, new["params"]))
        if new["count"][0] % _BOUND_EVERY == 0:
            bound = _lower_bound(self.q, new["x"], new["residual"], new["dual"])
            # A curve's bound is that of its tangent plane, and holds only here.
            new["bound"] = np.fmax(bound, state["bound"] if problem.mean.linear else 0)
            gap = new["value"] - new["bound"] - new["rounding"]
            fine = (gap <= _GAP_IN_RESIDUALS * median_size(new["residual"])) | (new["count"] >= self.patience)
            new["converged"] = fine & (gap <= self.tol * np.minimum(new["bound"], new["ceiling"]))
        return new


@dataclass(frozen=True)
class Reweighted(Inexact):
    """Least squares with weights ``1 / |residual|``: the parabola that lies above each row's loss."""

    def _smoothing(self, state: State) -> Array:
        """Return what keeps the weights finite. It shrinks with the gap, so that no row sticks at zero too soon."""
        return np.minimum(_gap_per_row(state), median_size(state["residual"])) / 100 + 1e-3 * state["rounding"]

    def move(self, state: State) -> tuple[Array, State]:
        x, residual = state["x"], state["residual"]
        weights = 0.5 / (np.abs(residual) + self._smoothing(state)[:, None])
        slopes = weights * residual + self.q - 0.5
        step = matvec(inverse(gram(x, weights)), matvec(x, slopes))
        return step, {"dual": slopes - weights * vecmat(step, x)}

    def accepts(self, trial: State, state: State) -> Array:
        return trial["value"] <= state["value"] + self._smoothing(state) * state["residual"].shape[-1]


@dataclass(frozen=True)
class AlternatingDirections(Inexact):
    """ADMM: soft-threshold a copy of the residuals, then fit that copy by least squares."""

    def move(self, state: State) -> tuple[Array, State]:
        x, residual, count = state["x"], state["residual"], state["count"]
        threshold = _step_scale(state)[:, None] if count[0] % _THRESHOLD_EVERY == 0 else state["threshold"]
        dual = np.clip(state["dual"] + residual / threshold, self.q - 1, self.q)
        step = threshold * matvec(x, 2 * dual - state["dual"])
        return step, {"dual": dual, "threshold": threshold}


@dataclass(frozen=True)
class Subgradient(Inexact):
    """Step against a subgradient, uphill or not, by a length that shrinks on a schedule.

    Attributes
    ----------
    size : float, optional
        A constant multiple of the mean subgradient to step by instead.
    scaling : bool
        Measure steps as if the columns were orthonormal.
    """

    size: float | None = None
    scaling: bool = True

    def move(self, state: State) -> tuple[Array, State]:
        x, residual = state["x"], state["residual"]
        dual, nobs = self.q - (residual < 0), residual.shape[-1]
        step = matvec(x, dual)
        if not self.scaling:
            unwhiten = np.linalg.pinv(state["whitener"])
            step = vecmat(matvec(unwhiten, step), unwhiten) / nobs
        # Steps of 1 / count stall in long valleys. Rounds of doubling length, each a geometric decay, do not.
        clock = state["count"][:, None] + _FIRST_ROUND
        span = 2 ** np.floor(np.log2(clock))
        if self.size is None:
            length = _step_scale(state)[:, None] * np.sqrt(nobs) * _DECAY ** (clock / span - 1) / 2
            step = step * length / np.sqrt(np.maximum(dot(step, step), 1e-300))[:, None]
        average = state["dual"] + (dual - state["dual"]) * 12 / span
        return step * (self.size or 1), {"dual": average}
