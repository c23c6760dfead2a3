"""Symmetries of a curve: other values of the parameters that give the same curve, and the choice among them."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import Node, evaluate
from nlinfer.core.curves import Curve, Expression
from nlinfer.core.linalg import dot, eliminate, gram, matvec, weigh
from nlinfer.core.rows import Block
from nlinfer.solvers.starts.variable_projection import VariableProjection

#: Two curves are the same if their squared difference is below this fraction of their variation.
_SAME_CURVE = 1e-13
#: Two values of a parameter are distinct if they differ by this fraction, and tie in a preference within the second.
_DISTINCT, _TIED = 1e-3, 1e-4
#: The steps in which the other parameters may follow a move.
_FOLLOWING_STEPS = 20
#: The most parameters of one term that a swap moves together. With no more than the second in all, any run may swap.
_LONGEST_TERM, _FEW_PARAMETERS = 4, 6
#: An exchange of a named curve's arguments is approached in this many Newton steps, and reached in the second number.
_STAGES, _NEWTON_STEPS = 8, 12
#: In a large batch, this many members find out which moves are symmetries, for all the others.
_SCOUTS = 16


def _periods(curve: Curve, params: Array, block: Block) -> Array:
    """Return the change of each phase that adds a full turn to its angle; NaN for other parameters."""
    periods = np.full(params.shape, np.nan)
    if isinstance(curve, Expression):
        for angle in reversed(curve.angles):
            slopes = Expression(angle, curve.parameters, curve.columns).value_and_jacobian(params, block)[1]
            steady = (np.ptp(slopes, axis=-1) == 0) & (slopes[..., 0] != 0)
            periods = np.where(steady, 2 * np.pi / np.abs(slopes[..., 0]), periods)
    for j in curve.order if curve.opaque else ():
        step = np.arange(curve.size) == j
        here, radian, turn = (curve.value(params + angle * step, block) for angle in (0, 1, 2 * np.pi))
        returns = dot(turn - here, turn - here) < _SAME_CURVE * dot(radian - here, radian - here)
        periods[returns, j] = 2 * np.pi
    return periods


def _exchanged(curve: Expression, pairs: tuple[tuple[Node, Node], ...], params: Array, block: Block) -> Array:
    """Return the parameters at which the first of each pair has the present value of the second, as near as may be."""

    def part(node: Node, point: Array) -> tuple[Array, Array]:
        return Expression(node, curve.parameters, curve.columns).slopes(point, block.x[..., :1], range(curve.size))

    first, last = (np.hstack([part(node, params)[0] for node in side]) for side in zip(*pairs, strict=True))
    for step in range(1, _NEWTON_STEPS + 1):
        done = min(step / _STAGES, 1)
        target = np.where(first * last > 0, first * (last / first) ** done, first + done * (last - first))
        values, slopes = (np.concatenate(side, -1) for side in zip(*(part(u, params) for u, _ in pairs), strict=True))
        units = np.abs(values) + np.abs(target) + 1e-300
        slopes = slopes / units[:, None]
        params = params + eliminate(gram(slopes), matvec(slopes, (target - values) / units))
    return params


def _moves(curve: Curve, block: Block, params: Array, periods: Array, anchor: Array) -> Array:
    """Return guesses at equivalent parameters, ``(members, moves, p)``: signs flipped, terms swapped, phases turned."""
    order, moves = curve.order, []
    pairs = list(combinations(range(len(order)), 2))
    for flipped in [[j] for j in order] + [[order[a], order[b]] for a, b in pairs if b - a <= 2]:
        moves.append(params.copy())
        moves[-1][:, flipped] *= -1
    for a, b in pairs:
        for length in range(1, min(b - a, len(order) - b, _LONGEST_TERM) + 1):
            first, second = order[a : a + length], order[b : b + length]
            if length == b - a or len(order) <= _FEW_PARAMETERS:
                moves.append(params.copy())
                moves[-1][:, first + second] = params[:, second + first]
    for j in np.flatnonzero(np.isfinite(periods).any(0)):
        moves.append(params.copy())
        moves[-1][:, j] += periods[:, j] / 2
    if isinstance(curve, Expression):
        moves += [_exchanged(curve, pairs, params, block) for pairs in curve.exchanges]
    stacked, centre, period = np.stack([params, *moves], 1), np.nan_to_num(anchor)[:, None], periods[:, None]
    return np.where(np.isnan(period), stacked, stacked - period * np.round((stacked - centre) / period))


def _preferred(curve: Curve, block: Block, options: Array, allowed: Array, phases: Array, anchor: Array) -> Array:
    """Return the position of each member's preferred option: each rule in turn breaks the ties of the last."""
    order, guess = curve.order, anchor[:, None]
    distance = np.nansum(np.abs(options - guess) / (np.abs(options) + np.abs(guess)), axis=-1)
    negative = (options < 0) & ~phases[:, None]
    rules = [distance]
    if isinstance(curve, Expression):
        values = dict(zip(curve.parameters, np.moveaxis(options, -1, 0), strict=True))
        values |= {name: block.x[..., i, :1] for i, name in enumerate(curve.columns)}
        rules.append(sum((evaluate(node, values) < 0 for node in curve.positive), np.zeros(distance.shape)))
    rules += [negative[..., order].sum(-1), negative.sum(-1), *(np.abs(options[..., j]) for j in order)]
    for rule in rules:
        least = np.where(allowed, rule, np.inf).min(-1, keepdims=True)
        allowed = allowed & (rule <= least * (1 + _TIED))
    return allowed.argmax(-1)


def _follow(curve: Curve, block: Block, bounds: Array | None, params: Array, moves: Array) -> tuple[Array, Array]:
    """Let the other parameters follow each move. Also mark those that end on the same curve, which is the response."""
    projection = VariableProjection(curve, block, bounds).members(np.arange(len(params)).repeat(moves.shape[1]))
    flat, held = moves.reshape(-1, curve.size), (moves != params[:, None]).reshape(-1, curve.size) & ~curve.affine
    flat = flat if bounds is None else np.clip(flat, *bounds)
    wave = block.y - block.y[..., :1]
    limit = np.broadcast_to(_SAME_CURVE * dot(weigh(wave, block.weights), wave), len(params)).repeat(moves.shape[1])
    ends, value = projection.run(flat, 0)
    index = np.flatnonzero((value > limit) & np.isfinite(value) & ~(held | curve.affine).all(-1))
    if len(index):
        ends[index], value[index] = projection.members(index).run(flat[index], _FOLLOWING_STEPS, held[index])
    ends = ends.reshape(moves.shape)
    moved = (np.abs(ends - params[:, None]) > _DISTINCT * np.abs(params[:, None]))[..., ~curve.affine].any(-1)
    return ends, (value <= limit).reshape(moved.shape) & moved


def _symmetries(curve: Curve, block: Block, bounds: Array | None, params: Array, anchor: Array) -> Array | slice:
    """Select the moves that are worth trying: in a large batch, those that often keep a few members' curves."""
    if (
        len(params) < 3 * _SCOUTS
        or bounds is not None
        or curve.opaque
        or (isinstance(curve, Expression) and curve.angles)
    ):
        return slice(None)
    # A curve that is nearly flat is kept by almost any move, so the scouts come from the half that vary most.
    varied = np.argsort(np.nan_to_num(np.ptp(block.y, axis=-1)))[len(params) // 2 :]
    index = varied[np.linspace(0, len(varied) - 1, _SCOUTS).astype(int)]
    own, points = block.members(index), params[index]
    moves = _moves(curve, own, points, _periods(curve, points, own), anchor[index])
    return np.flatnonzero(_follow(curve, own, bounds, points, moves)[1].mean(0) >= 1 / 4)


@np.errstate(all="ignore")
def relabel(curve: Curve, block: Block, bounds: Array | None, params: Array, anchor: Array) -> tuple[Array, Array]:
    """Return the preferred labelling of each fit, and another that fits equally, or NaN if there is none.

    Preferred is the one nearest to `anchor`, where that is not NaN; then a named curve's usual one; then
    that with the fewest negative values; and then that whose terms rise in the order written.
    """
    params, other = params.copy(), np.full(params.shape, np.nan)
    if not curve.order:
        return params, other
    running, fitted = np.arange(len(params)), curve.value(params, block)
    block = block._replace(y=fitted if block.batched else fitted[0])
    tried = _symmetries(curve, block, bounds, params, anchor)
    for _ in range(3 * curve.size):
        own, current = block.members(running), params[running]
        periods = _periods(curve, current, own)
        moves = _moves(curve, own, current, periods, anchor[running])[:, tried]
        if not moves.size:
            break
        ends, equal = _follow(curve, own, bounds, current, moves)
        options = np.concatenate([current[:, None], ends], 1)
        allowed = np.column_stack([np.ones(len(running), bool), equal])
        best = _preferred(curve, own, options, allowed, np.isfinite(periods), anchor[running])
        params[running] = options[np.arange(len(running)), best]
        # The labelling worth a mention is the one that differs most in meaning: not a mere sign.
        swapped = (np.abs(np.abs(ends / current[:, None]) - 1) > _DISTINCT).any(-1)
        rival = ends[np.arange(len(running)), (equal * (1 + swapped)).argmax(-1)]
        other[running] = np.where(equal.any(-1, keepdims=True), rival, np.nan)
        running = running[best > 0]
        if not len(running):
            break
    return params, other
