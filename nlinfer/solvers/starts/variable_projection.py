"""Rough fits from many starts at once, by variable projection (Golub and Pereyra 1973; Kaufman 1975).

The affine parameters are solved by least squares at every trial, and the others take Levenberg-Marquardt steps.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.curves import Curve
from nlinfer.core.linalg import diagonal, dot, eliminate, gram, matvec, times, vecmat, weigh
from nlinfer.core.rows import Block
from nlinfer.solvers.loop import State

#: The check loss is smoothed within this fraction of its mean, which is a twentieth of the mean residual.
_SMOOTHING = 0.1
#: Reweighting passes that take a quantile's affine parameters close enough to rank the starts.
REWEIGHTINGS = 4
#: A start is left alone once a step changes its loss by less than this fraction.
_SETTLED = 1e-7
#: The damping's first, least and greatest values, and its fall after a success and rise after a failure.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING, _EASING, _RAISING = 0.01, 1e-5, 1e6, 8, 10
#: A column whose sum of squares is beyond this, or its reciprocal, is scaled before it is squared.
_HUGE = 1e200
#: A curve is rounding noise if two ways to compute it differ by this fraction of the residuals, plus the second
#: fraction of the response.
_NOISY, _NOISY_RESPONSE = 1e-6, 1e-10
#: An affine parameter whose column the earlier ones explain to within this fraction stays as it is.
_DEPENDENT = 1e-14
#: With this many members for each row, loops run faster along the members than along the rows.
_MEMBERS_PER_ROW = 8


def _normal_equations(columns: Array, target: Array, weights: Array | None) -> tuple[Array, Array, Array | float]:
    """Return X'WX and X'Wy of the columns divided by some units, and those units."""
    matrix = gram(columns, weights)
    squares = diagonal(matrix)
    if np.fmax.reduce(squares, None) > _HUGE or np.fmin.reduce(squares, None) < 1 / _HUGE:
        largest = np.abs(columns).max(-1)
        largest = np.where(largest > 0, largest, 1)
        columns = columns / largest[..., None]
        return gram(columns, weights), matvec(columns, weigh(target, weights)), largest
    return matrix, matvec(columns, weigh(target, weights)), 1.0


def _take(values: Array, index: Array) -> Array:
    """Select members, and lay them side by side in memory."""
    return values.T.take(index, -1).T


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
        block = self.block
        if not block.batched:
            return self
        if len(index) < _MEMBERS_PER_ROW * block.y.shape[-1]:
            return replace(self, block=block.members(index).map(np.ascontiguousarray))
        block = block.map(
            lambda part: _take(part, index) if part.ndim > 1 else part, lambda x: _take(x, index) if x.ndim > 2 else x
        )
        return replace(self, block=block)

    def project(self, params: Array, weights: Array | None = None, passes: int = 1) -> State:
        """Solve for the affine parameters, under a quantile's working `weights`, which each pass renews."""
        block, affine = self.block, self.curve.affine_first[: self.curve.size - len(self.curve.order)]
        params = params.copy("K")
        origin = None if self.bounds is None else np.clip(0, *self.bounds[:, affine])
        params[:, affine] = 0 if origin is None else origin
        rest, basis = self.curve.slopes(params, block.x, affine)
        if origin is not None and origin.any():
            rest = rest - vecmat(params[:, affine], basis)
        target = residual = block.y - rest
        for _ in range(1 if self.q is None else passes):
            if len(affine):
                params[:, affine] = solved = self._regress(basis, target, times(weights, block.weights))
                residual = target - vecmat(solved, basis)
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
        matrix, moments, units = _normal_equations(basis, target, weights)
        solved = eliminate(matrix, moments) / units
        if self.bounds is None:
            return solved
        low, high = self.bounds[:, self.curve.affine]
        clipped = np.clip(solved, low, high)
        free = clipped == solved
        if free.all():
            return solved
        remaining = moments - matvec(matrix, clipped * units)
        return np.clip(clipped + eliminate(matrix * (free[:, None] & free[..., None]), remaining) / units, low, high)

    def _linearize(self, params: Array, weights: Array | None, held: Array | None, passes: int = 1) -> State:
        """Project, and return the normal equations of a step from there, with the affine parameters first."""
        block, state = self.block, self.project(params, weights, passes)
        order = self.curve.affine_first
        params, residual = state["params"], state.pop("residual")
        eta, jacobian = self.curve.slopes(params, block.x, order)
        if len(self.curve.order) < len(order):
            # An asymptote that runs off leaves a difference of huge terms, whose rounding can be made to fit.
            error = block.y - eta - residual
            allowed = _NOISY**2 * dot(residual, residual) + _NOISY_RESPONSE**2 * dot(block.y, block.y)
            state["value"] = np.where(dot(error, error) <= allowed, state["value"], np.inf)
        matrix, gradient, units = _normal_equations(jacobian, residual, times(state.get("weights"), block.weights))
        free = None if held is None else ~held[:, order]
        if self.bounds is not None:
            low, high = self.bounds[:, order]
            inward = ((params[:, order] > low) | (gradient > 0)) & ((params[:, order] < high) | (gradient < 0))
            free = times(free, inward)
        if free is not None:
            matrix, gradient = matrix * (free[:, None] & free[..., None]), gradient * free
        return {**state, **self._reduce(matrix, gradient), "units": units * np.ones_like(gradient)}

    def _reduce(self, matrix: Array, gradient: Array) -> State:
        """Return the normal equations of the other parameters, given that the affine ones will follow."""
        count = np.count_nonzero(self.curve.affine)
        table, vector = np.ascontiguousarray(matrix.T), np.ascontiguousarray(gradient.T)
        least = _DEPENDENT * diagonal(matrix).T
        for j in range(count):
            row = table[0, 1:] / np.where(table[0, 0] > least[j], table[0, 0], np.inf)
            table, vector = table[1:, 1:] - table[1:, 0, None] * row, vector[1:] - vector[0] * row
        return {"matrix": table.T, "gradient": vector.T}

    def _moved(self, state: State, damping: Array) -> Array:
        """Return the parameters after a damped Gauss-Newton step."""
        matrix, others = state["matrix"].copy("K"), self.curve.affine_first[-len(self.curve.order) :]
        np.einsum("bii->bi", matrix)[:] *= 1 + damping[:, None]
        moved = state["params"].copy("K")
        moved[:, others] += eliminate(matrix, state["gradient"]) / state["units"][:, -len(others) :]
        return moved if self.bounds is None else np.clip(moved, *self.bounds)

    def run(
        self, params: Array, steps: int, held: Array | None = None, settled: float = _SETTLED
    ) -> tuple[Array, Array]:
        """Return the parameters and the loss after Levenberg-Marquardt steps that leave those `held` alone.

        The loss is infinite where it is undefined.
        """
        if not steps or self.curve.affine.all():
            state = self.project(params, passes=REWEIGHTINGS)
            return np.ascontiguousarray(state["params"]), state["value"]
        state = self._linearize(np.asfortranarray(params), None, held, REWEIGHTINGS)
        params, value = state["params"].copy(), state["value"].copy()
        damping = np.full(len(params), _FIRST_DAMPING)
        projection, running, going = self, np.arange(len(params)), np.isfinite(value)
        for _ in range(steps):
            if not going.all():
                params[running], value[running] = state["params"], state["value"]
                keep = np.flatnonzero(going)
                if not len(keep):
                    break
                projection, running, damping = projection.members(keep), running[keep], damping[keep]
                state = {key: _take(part, keep) for key, part in state.items()}
                held = None if held is None else held[keep]
            trial = projection._linearize(projection._moved(state, damping), state.get("weights"), held)
            fall = 1 - trial["value"] / state["value"]
            going = ~(np.abs(fall) < settled) & (damping < _MOST_DAMPING) & (state["value"] > 0)
            better = fall > 0
            damping = np.where(better, damping / _EASING, np.maximum(damping * _RAISING, _LEAST_DAMPING))
            state = {key: np.where(better, part.T, state[key].T).T for key, part in trial.items()}
        params[running], value[running] = state["params"], state["value"]
        return params, value
