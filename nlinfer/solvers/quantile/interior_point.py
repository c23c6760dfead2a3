"""The linear program of a quantile fit in memory: Frisch-Newton steps (Portnoy and Koenker 1997), then a vertex."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, dot, gram, matvec, median_size, transpose, vecmat, whiten
from nlinfer.core.means import Linear
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows
from nlinfer.families.quantile import Quantile
from nlinfer.solvers.loop import Solution, State, iterate

#: Each step stops at this fraction of the way to the boundary, as in Koenker's own code.
_STEP_FRACTION = 0.99995
#: A duality gap within this fraction of a typical residual singles out the optimal vertex.
_GAP_TOLERANCE = 1e-8
#: The gap, for each row and as a fraction of the responses' size, that rounding alone leaves.
GAP_ROUNDING = 1e-15
#: A row whose residual changes by less than this fraction of its length is one that the walk keeps at zero.
_STILL = 1e-9
#: A direction in which the loss changes by less than this fraction of the residuals' changes is level.
_LEVEL = 1e-10
#: A residual below this fraction of the median is one that the interior-point method has brought to zero.
_MET = 1e-9
#: Met rows fix a vertex if no pivot is below this fraction of the largest.
_INDEPENDENT = 1e-4
#: From this many columns on, a walk costs more than to see whether one is needed.
_LONG_WALK = 20


def _step_length(*rates: Array) -> Array:
    """Return the longest step, up to one, that keeps variables with these relative changes positive."""
    return (_STEP_FRACTION / np.maximum(-np.minimum(*(rate.min(-1) for rate in rates)), _STEP_FRACTION))[:, None]


@dataclass(frozen=True)
class FrischNewton:
    """Mehrotra's predictor-corrector on the dual program (Portnoy and Koenker, 1997).

    Each row has a "dual" variable in [0, 1], with "slack" its complement, and a residual split into
    the positive parts "above" and "below". The design must be whitened and carry the weights.
    A `ridge` adds ``ridge @ params**2 / 2`` to what is minimised, though not to the state's "value".
    """

    q: float
    floor: Array
    ridge: Array | None = None

    def begin(self, problem: Problem, params: Array) -> State:
        block = problem.rows.whole()
        residual = block.y - vecmat(params, block.x)
        margin = median_size(residual)[:, None] / 2
        dual = np.full(residual.shape, 1 - self.q)
        state = {"params": params, "dual": dual, "slack": 1 - dual, "floor": self.floor}
        return self._judge(
            {**state, "above": np.maximum(residual, 0) + margin, "below": np.maximum(-residual, 0) + margin}
        )

    def advance(self, problem: Problem, state: State) -> State:
        x = problem.rows.whole().x
        dual, slack, above, below = (state[key] for key in ("dual", "slack", "above", "below"))
        high, low = above / slack, below / dual
        weights = 1 / (high + low)
        matrix, imbalance = gram(x, weights), np.zeros(1)
        if self.ridge is not None:
            matrix += np.diag(self.ridge)
            imbalance = matvec(x, dual - (1 - self.q)) - self.ridge * state["params"]
        whitener = whiten(matrix)

        def direction(target: Array) -> tuple[Array, Array]:
            step = vecmat(matvec(whitener, matvec(x, weights * target) + imbalance), whitener)
            return step, weights * (target - vecmat(step, x))

        _, move = direction(state["residual"])
        up, down = move / dual, -move / slack
        d_below, d_above = -below * (1 + up), -above * (1 + down)
        primal_step, dual_step = _step_length(up, down), _step_length(-1 - up, -1 - down)
        gap = dot(dual + primal_step * move, below + dual_step * d_below) + dot(
            slack - primal_step * move, above + dual_step * d_above
        )
        centre = ((gap / state["gap"]) ** 2 * gap / (2 * x.shape[-1]))[:, None]
        to_below, to_above = centre / dual - up * d_below, centre / slack - down * d_above
        step, move = direction(state["residual"] + to_below - to_above)
        d_below, d_above = to_below - below - low * move, to_above - above + high * move
        primal_step, dual_step = (
            _step_length(move / dual, -move / slack),
            _step_length(d_below / below, d_above / above),
        )
        if self.ridge is not None:  # it ties the duals to the parameters, so they must move in step
            primal_step = dual_step = np.minimum(primal_step, dual_step)
        move *= primal_step
        new = {"params": state["params"] + dual_step * step, "dual": dual + move, "slack": slack - move}
        return self._judge(
            {**new, "above": above + dual_step * d_above, "below": below + dual_step * d_below, "floor": state["floor"]}
        )

    def _judge(self, state: State) -> State:
        residual = state["above"] - state["below"]
        gap = dot(state["dual"], state["below"]) + dot(state["slack"], state["above"])
        value = dot(residual, self.q - (residual < 0))
        converged = gap <= state["floor"]
        if (gap < 1e-6 * value).any():  # the sort is wasted while the gap is wide
            converged |= gap <= _GAP_TOLERANCE * median_size(residual)
        return {
            **state,
            "residual": residual,
            "gap": gap,
            "value": value,
            "converged": converged,
            "stuck": ~np.isfinite(gap),
        }


def _vertex_at_hand(x: Array, residual: Array) -> Array | None:
    """Return rows that one optimum interpolates, if they fix it. It is then the only optimum, and needs no walk."""
    from scipy.linalg import qr

    size, met = len(x), np.flatnonzero(np.abs(residual) <= _MET * median_size(residual))
    if len(met) < size:
        return None
    factor, order = qr(x[:, met], mode="r", pivoting=True, check_finite=False)
    return np.sort(met[order[:size]]) if abs(factor[size - 1, size - 1]) > _INDEPENDENT * abs(factor[0, 0]) else None


def _vertex(x: Array, residual: Array, rank: Array, q: float) -> Array:
    """Walk from an optimum to an optimal vertex, and return the rows that it interpolates.

    Each leg keeps the rows already met at zero, and ends at the nearest zero of another residual.
    No sign changes on the way, so the loss is linear there, and level because it is at its minimum.
    Where several vertices are optimal the walk lowers the fit, so that the rows' order does not choose among them.
    """
    batch, size = rank.shape
    if batch == 1 and size >= _LONG_WALK and (rows := _vertex_at_hand(x.reshape(size, -1), residual[0])) is not None:
        return rows[None]
    members = np.arange(batch)
    projector = np.eye(size) * rank[..., None]
    lengths, upward = np.sqrt((x * x).sum(-2)), x.sum(-1)
    basis = np.zeros((batch, size), int)
    for j in range(size):
        heading = -matvec(projector, upward + np.zeros((batch, 1)))
        steep = dot(heading, heading) > 1e-12 * dot(upward, upward)
        heading = np.where(steep[:, None], heading, projector[members, diagonal(projector).argmax(-1)])
        rate = vecmat(heading / np.sqrt(dot(heading, heading))[:, None], x)
        rate *= np.abs(rate) > _STILL * lengths
        ratio = np.where(rate != 0, residual / rate, np.inf)
        ahead = np.where(ratio >= 0, ratio, np.inf)
        level = np.abs(dot(rate, q - (residual < 0))) <= _LEVEL * np.abs(rate).sum(-1)
        onward = level & np.isfinite(ahead.min(-1))
        row = basis[:, j] = np.where(onward, ahead.argmin(-1), np.abs(ratio).argmin(-1))
        live = (j < rank.sum(-1))[:, None]
        residual = residual - np.where(live, ratio[members, row, None] * rate, 0)
        normal = matvec(projector, x[:, row].T if x.ndim == 2 else x[members, :, row])
        removed = normal[..., None] * normal[:, None] / dot(normal, normal)[:, None, None]
        projector = projector - np.where(live[..., None], removed, 0)
    return np.sort(np.where(np.arange(size) < rank.sum(-1, keepdims=True), basis, x.shape[-1] - 1))


def solve_program(
    block: Block, q: float, maxiter: int = 200, free: Array | None = None, start: Array | None = None
) -> Solution:
    """Return the exact quantile fit of ``block.y`` on ``block.x``, which already carry any weights.

    Columns that are dependent or not `free` get zero. The extra "jitter" is a tiny perturbation that
    breaks ties: it steers the choice of vertex, and is left out of the answer. The default `start` is
    least squares.
    """
    exact = np.atleast_2d(block.y)
    y = exact - block.extras.get("jitter", 0.0)
    batch, size = len(y), block.x.shape[-2]
    problem = Problem(Linear(size), Quantile(q), LocalRows(Block(exact, block.x)))
    zeros = np.zeros((batch, size))
    whitener = problem.factor(zeros, problem.derivatives(zeros)[2], free=free)[0]
    rank = diagonal(whitener) != 0
    x = (whitener[0] if block.x.ndim == 2 else whitener) @ block.x
    step = FrischNewton(q, GAP_ROUNDING * y.shape[-1] * median_size(y))
    start = matvec(x, y if start is None else vecmat(start, block.x))
    path = iterate(replace(problem, rows=LocalRows(Block(y, x))), step, start, maxiter)
    with np.errstate(all="ignore"):
        basis = _vertex(x, y - vecmat(path.params, x), rank, q)
        live = np.arange(size) < rank.sum(-1, keepdims=True)
        corner = (
            np.take_along_axis(np.broadcast_to(block.x, (batch, *x.shape[-2:])), basis[:, None], -1) * live[:, None]
        )
        solver = transpose(whitener) @ np.linalg.pinv(transpose(np.nan_to_num(whitener @ corner)))
        targets = np.take_along_axis(exact, basis, -1) * live
        params = matvec(solver, targets)
        params += matvec(solver, targets - vecmat(params, corner))
    value = problem.value(params)
    history = [(loss, point @ whitener[0]) for loss, point in path.history]
    if not path.converged.all():
        params = np.where(path.converged[:, None], params, vecmat(path.params, whitener))
        value = problem.value(params)
    elif history:
        history.append((value[0], params[0]))
    return Solution(params, value, path.converged, path.iterations, history)
