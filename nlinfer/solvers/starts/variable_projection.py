"""Rough fits from many starts at once, by variable projection (Golub and Pereyra 1973; Kaufman 1975).

The affine parameters are solved by least squares at every trial, and the others take Levenberg-Marquardt steps.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.curves import Curve
from nlinfer.core.linalg import diagonal, dot, gram, inverse, matvec, times, transpose, vecmat, weigh
from nlinfer.core.rows import Block
from nlinfer.solvers.loop import State, choose

#: The check loss is smoothed within this fraction of its mean, which is a twentieth of the mean residual.
_SMOOTHING = 0.1
#: Reweighting passes that take a quantile's affine parameters close enough to rank the starts.
REWEIGHTINGS = 4
#: A start is left alone once a step changes its loss by less than this fraction.
_SETTLED = 1e-7
#: The damping's first, least and greatest values, and its fall after a success and rise after a failure.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING, _EASING, _RAISING = 0.01, 1e-5, 1e6, 8, 10


@dataclass(frozen=True)
class VariableProjection:
    """Least squares, or a smoothed check loss, of a curve on a block with a member for each start.

    Attributes
    ----------
    q : float, optional
        The quantile.
    """

    curve: Curve
    block: Block
    bounds: Array | None
    q: float | None = None

    def members(self, index: Array) -> VariableProjection:
        """Select, or repeat, members."""
        return replace(self, block=self.block.members(index)) if self.block.batched else self

    def project(self, params: Array, weights: Array | None = None, passes: int = 1) -> State:
        """Solve for the affine parameters, under a quantile's working `weights`, which each pass renews."""
        block, affine = self.block, np.flatnonzero(self.curve.affine).tolist()
        params = params * ~self.curve.affine
        rest, basis = self.curve.slopes(params, block.x, affine)
        target = residual = block.y - rest
        for _ in range(1 if self.q is None else passes):
            if len(affine):
                params[:, affine] = self._regress(basis, target, times(weights, block.weights))
                residual = target - vecmat(params[:, affine], basis)
            if self.q is None:
                state = {"value": dot(weigh(residual, block.weights), residual)}
            else:
                tilt, size = np.abs(self.q - (residual < 0)), np.abs(residual)
                value = dot(weigh(tilt, block.weights), size)
                total = size.shape[-1] if block.weights is None else block.weights.sum(-1)
                weights = tilt / np.maximum(size, (_SMOOTHING * value / total)[:, None] + 1e-300)
                state = {"value": value, "weights": weights}
        return {**state, "params": params, "residual": residual, "value": np.fmin(state["value"], np.inf)}

    def _regress(self, basis: Array, target: Array, weights: Array | None) -> Array:
        matrix, moments = gram(basis, weights), matvec(basis, weigh(target, weights))
        solved = moments / matrix[:, 0] if basis.shape[1] == 1 else matvec(inverse(matrix), moments)
        if self.bounds is None:
            return solved
        low, high = self.bounds[:, self.curve.affine]
        clipped = np.clip(solved, low, high)
        free = clipped == solved
        if free.all():
            return solved
        others = inverse(matrix * (free[:, None] & free[..., None]))
        return np.clip(clipped + matvec(others, moments - matvec(matrix, clipped)), low, high)

    def _step(self, state: State) -> Array:
        """Return the damped Gauss-Newton step of the other parameters, given that the affine ones will follow."""
        params, affine = state["params"], self.curve.affine
        count = int(affine.sum())
        order = np.argsort(~affine, kind="stable").tolist()
        jacobian = self.curve.slopes(params, self.block.x, order)[1]
        weights = times(state.get("weights"), self.block.weights)
        matrix, gradient = gram(jacobian, weights), matvec(jacobian, weigh(state["residual"], weights))
        free = ~state["held"][:, order] if "held" in state else None
        if self.bounds is not None:
            low, high = self.bounds[:, order]
            free = times(
                free, ((params[:, order] > low) | (gradient > 0)) & ((params[:, order] < high) | (gradient < 0))
            )
        if free is not None:
            matrix, gradient = matrix * (free[:, None] & free[..., None]), gradient * free
        reduced, cross = matrix[:, count:, count:], matrix[:, :count, count:]
        if count:
            follow = transpose(cross) @ inverse(matrix[:, :count, :count])
            reduced, gradient = reduced - follow @ cross, gradient[:, count:] - matvec(follow, gradient[:, :count])
        ridge = state["damping"][:, None] * diagonal(reduced)
        step = np.zeros(params.shape)
        step[:, ~affine] = matvec(inverse(reduced + ridge[..., None] * np.eye(len(affine) - count)), gradient)
        return step

    def run(self, params: Array, steps: int, held: Array | None = None) -> tuple[Array, Array]:
        """Return the parameters and the loss after Levenberg-Marquardt steps that leave those `held` alone.

        The loss is infinite where it is undefined.
        """
        state = self.project(params, passes=REWEIGHTINGS)
        params, value = state["params"].copy(), state["value"].copy()
        state["damping"] = np.full(len(params), _FIRST_DAMPING)
        if held is not None:
            state["held"] = held
        projection, running, going = self, np.arange(len(params)), np.isfinite(value)
        for _ in range(0 if self.curve.affine.all() else steps):
            if not going.all():
                keep = np.flatnonzero(going)
                if not len(keep):
                    break
                projection, running, state = (
                    projection.members(keep),
                    running[keep],
                    {key: part[keep] for key, part in state.items()},
                )
            moved = state["params"] + projection._step(state)
            trial = projection.project(
                moved if self.bounds is None else np.clip(moved, *self.bounds), state.get("weights")
            )
            fall = 1 - trial["value"] / state["value"]
            going = ~(np.abs(fall) < _SETTLED) & (state["damping"] < _MOST_DAMPING) & (state["value"] > 0)
            damping = np.where(
                fall > 0, state["damping"] / _EASING, np.maximum(state["damping"] * _RAISING, _LEAST_DAMPING)
            )
            state = {**choose(fall > 0, trial, state), "damping": damping}
            params[running], value[running] = state["params"], state["value"]
        return params, value
