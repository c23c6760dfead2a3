"""Symmetries of a curve: other values of the parameters that give the same curve, and the choice among them."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import evaluate
from nlinfer.core.curves import Curve, Expression
from nlinfer.core.linalg import dot, weigh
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


def _periods(curve: Curve, params: Array, block: Block) -> Array:
    """Return the change of each phase that adds a full turn to its angle; NaN for other parameters."""
    periods = np.full(params.shape, np.nan)
    if isinstance(curve, Expression):
        for angle in reversed(curve.angles):
            slopes = Expression(angle, curve.parameters, curve.columns).value_and_jacobian(params, block)[1]
            steady = (np.ptp(slopes, axis=-1) == 0) & (slopes[..., 0] != 0)
            periods = np.where(steady, 2 * np.pi / np.abs(slopes[..., 0]), periods)
    return periods


def _moves(curve: Curve, params: Array, periods: Array, anchor: Array) -> Array:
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
    stacked, centre, period = np.stack([params, *moves], 1), np.nan_to_num(anchor)[:, None], periods[:, None]
    return np.where(np.isnan(period), stacked, stacked - period * np.round((stacked - centre) / period))


def _preferred(curve: Curve, options: Array, allowed: Array, phases: Array, anchor: Array) -> Array:
    """Return the position of each member's preferred option: each rule in turn breaks the ties of the last."""
    order, guess = curve.order, anchor[:, None]
    distance = np.nansum(np.abs(options - guess) / (np.abs(options) + np.abs(guess)), axis=-1)
    negative = (options < 0) & ~phases[:, None]
    rules = [distance]
    if isinstance(curve, Expression):
        values = dict(zip(curve.parameters, np.moveaxis(options, -1, 0), strict=True))
        rules.append(sum((evaluate(node, values) < 0 for node in curve.positive), np.zeros(distance.shape)))
    rules += [negative[..., order].sum(-1), negative.sum(-1), *(np.abs(options[..., j]) for j in order)]
    for rule in rules:
        least = np.where(allowed, rule, np.inf).min(-1, keepdims=True)
        allowed = allowed & (rule <= least * (1 + _TIED))
    return allowed.argmax(-1)


def relabel(curve: Curve, block: Block, bounds: Array | None, params: Array, anchor: Array) -> tuple[Array, Array]:
    """Return the preferred labelling of each fit, and another that fits equally, or NaN if there is none.

    Preferred is the one nearest to `anchor`, where that is not NaN; then a named curve's usual one; then
    that with the fewest negative values; and then that whose terms rise in the order written.
    """
    params, other = params.copy(), np.full(params.shape, np.nan)
    running = np.arange(len(params) if curve.order else 0)
    with np.errstate(all="ignore"):
        fitted = curve.value(params, block)
        block = block._replace(y=fitted if block.batched else fitted[0])
        wave = fitted - fitted[:, :1]
        limit = _SAME_CURVE * dot(weigh(wave, block.weights), wave)
        for _ in range(3 * curve.size):
            if not len(running):
                break
            own, current = block.members(running), params[running]
            periods = _periods(curve, current, own)
            moves = _moves(curve, current, periods, anchor[running])
            projection = VariableProjection(curve, own, bounds).members(np.arange(len(running)).repeat(moves.shape[1]))
            flat = moves.reshape(-1, curve.size)
            # What a move changed stays as it is, and the other parameters may follow.
            held = (moves != current[:, None]).reshape(flat.shape)
            steps = _FOLLOWING_STEPS if len(curve.order) > 1 else 0
            ends, value = projection.run(flat if bounds is None else np.clip(flat, *bounds), steps, held)
            ends = ends.reshape(moves.shape)
            moved = (np.abs(ends - current[:, None]) > _DISTINCT * np.abs(current[:, None]))[..., ~curve.affine].any(-1)
            equal = (value.reshape(moved.shape) <= limit[running, None]) & moved
            options = np.concatenate([current[:, None], ends], 1)
            allowed = np.column_stack([np.ones(len(running), bool), equal])
            best = _preferred(curve, options, allowed, np.isfinite(periods), anchor[running])
            params[running] = options[np.arange(len(running)), best]
            # The labelling worth a mention is the one that differs most in meaning: not a mere sign.
            swapped = (np.abs(np.abs(ends / current[:, None]) - 1) > _DISTINCT).any(-1)
            rival = ends[np.arange(len(running)), (equal * (1 + swapped)).argmax(-1)]
            other[running] = np.where(equal.any(-1, keepdims=True), rival, np.nan)
            running = running[best > 0]
    return params, other
