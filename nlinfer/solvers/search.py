"""The search for starting values: draw, race, then redraw a part of the best and race again."""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.curves import Curve, Expression
from nlinfer.core.linalg import dot, weigh
from nlinfer.core.losses import Binomial, Huber, Loss, Quantile
from nlinfer.core.rows import Block
from nlinfer.core.threads import parallel_map, progress
from nlinfer.solvers.draws import Dice, draw
from nlinfer.solvers.race import Race

#: How many of the best distinct fits a search remembers.
LEADERS = 4
#: About how many numbers one array may hold, so that the work stays in cache.
_CHUNK = 2**16


def arrange(block: Block) -> Block:
    """Sort each member's rows by the first column, with padding last and a copy of a real row."""
    if not block.batched:
        return block.take(np.lexsort((block.y, block.x[0])))
    y, weights = np.broadcast_arrays(block.y, 1.0 if block.weights is None else block.weights)
    x = np.broadcast_to(block.x, (len(y), *block.x.shape[-2:]))
    order = np.lexsort((y, x[:, 0], weights == 0))
    weights = np.take_along_axis(weights, order, -1)
    last = np.maximum(np.count_nonzero(weights, axis=-1, keepdims=True) - 1, 0)
    order = np.where(weights == 0, np.take_along_axis(order, last, -1), order)
    return block.take_by_member(order)._replace(weights=weights)


def _stand_in(curve: Curve, loss: Loss, block: Block, bounds: Array | None) -> Race:
    """Return a race whose optima lie close to those of `loss`, and that is defined for any mean."""
    block = arrange(block)
    if loss.known_scale and not isinstance(loss, Binomial):
        real = None if block.weights is None else block.weights > 0
        level = weigh(block.y, real).sum(-1, keepdims=True) / weigh(np.ones_like(block.y), real).sum(-1, keepdims=True)
        block = block._replace(weights=weigh(1 / (block.y + level), block.weights))
    return Race(
        curve, block, bounds, loss.q if isinstance(loss, Quantile) else 0.5 if isinstance(loss, Huber) else None
    )


def _take(params: Array, value: Array, order: Array) -> tuple[Array, Array]:
    return np.take_along_axis(params, order[..., None], 1), np.take_along_axis(value, order, 1)


def _best(params: Array, value: Array, count: int, tolerance: float = 1e-5) -> tuple[Array, Array]:
    """Return each member's `count` best fits, with those that repeat a better one's loss last."""
    params, value = _take(params, value, np.argsort(value, axis=1, kind="stable"))
    repeat = np.diff(value, axis=1, prepend=-np.inf) <= tolerance * value
    return _take(params, value, np.argsort(repeat | np.isinf(value), axis=1, kind="stable")[:, :count])


def _run(race: Race, params: Array, steps: int) -> tuple[Array, Array]:
    """Race starts, ``(members, starts, p)``, a cache-sized part at a time."""
    members, count, size = params.shape
    owner, flat = np.arange(members).repeat(count), params.reshape(-1, size)
    length = max(_CHUNK // race.block.y.shape[-1], 64)
    parts = [race.members(owner[i : i + length]).run(flat[i : i + length], steps) for i in range(0, len(flat), length)]
    ends, values = map(np.concatenate, zip(*parts, strict=True))
    return ends.reshape(params.shape), values.reshape(members, count)


def _misfit(race: Race, params: Array) -> tuple[Array, Array]:
    """Return how much a fit misses each row, and whether neighbours miss alike, as they do at a false optimum."""
    weights = race.block.weights
    residual = np.nan_to_num(race.project(params, passes=4)["residual"], posinf=0, neginf=0)
    real = np.ones(residual.shape) if weights is None else np.broadcast_to(weights > 0, residual.shape)
    signs = np.sign(residual) * real
    if race.q is not None:
        signs = signs - real * signs.sum(-1, keepdims=True) / real.sum(-1, keepdims=True)
    residual = weigh(residual, None if weights is None else np.sqrt(weights)) if race.q is None else signs
    correlation = dot(residual[:, 1:], residual[:, :-1]) / dot(residual, residual)
    share = residual**2 / dot(residual, residual)[:, None]
    return np.nan_to_num(share) + real / real.sum(-1, keepdims=True), correlation > 1.5 / np.sqrt(real.sum(-1))


def _kept(curve: Curve, dice: Dice, leaders: Array, count: int) -> Array:
    """Copy leaders, with NaN for a few parameters that are neighbours in the formula, or for all."""
    members, _, size = leaders.shape
    order = curve.order
    kept = leaders[np.arange(members).repeat(count), dice.pick(0, 0, 0, 1, 2, 3)[:, 0]]
    first, length = dice.uniform(0, len(order)).astype(int), dice.pick(1, 2, 2, 3, size)
    redrawn = (np.arange(len(order)) - first) % len(order) < length
    kept[:, order] = np.where(redrawn, np.nan, kept[:, order])
    return kept


def _round(race: Race, seed: int, count: int, runners: int, known: Array, attention: Array) -> tuple[Array, Array]:
    """Draw `count` starts for each member, around `known` values, and race the most promising."""
    members, size = len(known), known.shape[-1]
    dice, owner = Dice(seed, members, count), np.arange(members).repeat(count)
    kept = _kept(race.curve, dice, known, count) if known.ndim == 3 else known[owner]
    ladder = attention.cumsum(-1) / attention.sum(-1, keepdims=True) + np.arange(members)[:, None]
    focus = np.searchsorted(ladder.ravel(), dice.uniform() + owner[:, None]) % attention.shape[-1]
    starts = draw(race.curve, race.members(owner).block, dice, kept, race.bounds, focus)
    params, value = _run(race, starts.reshape(members, count, size), 0)
    if known.ndim == 3:  # a draw close to its leader would only find it again
        old = _run(race, known[:, :1], 0)[1]
        value = np.where(np.abs(value / old - 1) < 1e-3, np.inf, value)
    params, value = _best(params, value, count)
    # The best draws often share a basin, so half of the runners come from further down.
    ranks = np.r_[: runners // 2, np.geomspace(runners // 2, count // 2, runners // 2).astype(int)]
    params, value = _best(*_run(race, params[:, ranks], 6), max(runners // 4, 3), 1e-3)
    return _run(race, params, 30)


def _search(race: Race, known: Array, count: int, runners: int) -> Array:
    members, hard = len(known), int(np.sum(~race.curve.affine))
    weights, shape = race.block.weights, (members, race.block.y.shape[-1])
    attention = np.ones(shape) if weights is None else np.broadcast_to(weights > 0, shape).astype(float)
    params, value = _round(race, 0, count, runners, known, attention)
    if not np.isnan(known).all():  # a poor guess must not hide the optimum
        blind = _round(race, 0, count, runners, known * np.nan, attention)
        params, value = np.hstack([params, blind[0]]), np.hstack([value, blind[1]])
    leaders, values = _best(np.hstack([params, params]), np.hstack([value, value]), LEADERS)
    agreed = np.count_nonzero(value <= values[:, :1] * (1 + 1e-4), axis=1) >= 3
    running, idle = np.arange(members), np.where(agreed, 1, 0)
    for seed in range(1, 8 + 4 * hard):
        attention, patterned = _misfit(race.members(running), leaders[running, 0])
        patience = np.where(patterned | np.isinf(values[running, 0]), min(1 + 2 * hard, 12), min(1 + hard // 2, 3))
        going = idle[running] < patience
        running, attention = running[going], attention[going]
        if not len(running):
            break
        params, value = _round(race.members(running), seed, count, runners, leaders[running], attention)
        idle[running] = np.where(value.min(1) < values[running, 0] * (1 - 1e-3), 0, idle[running] + 1)
        merged = np.concatenate([leaders[running], params], 1), np.concatenate([values[running], value], 1)
        leaders[running], values[running] = _best(*merged, LEADERS)
    return np.where(np.isfinite(values)[..., None], leaders, leaders[:, :1])


def search(curve: Curve, loss: Loss, block: Block, bounds: Array | None, known: Array) -> Array:
    """Return the best distinct rough fits, ``(members, LEADERS, p)``, the same on every run.

    `known`, ``(members, p)``, holds any guesses, and NaN elsewhere.
    """
    hard = int(np.sum(~curve.affine))
    count, runners = min(64 * 2**hard, 1024), min(12 * hard, 48)
    if not isinstance(curve, Expression):
        count, runners = 4 * count, runners // 2 + 4
    elif curve.angles:
        count = max(2 * count, 1024)
    with np.errstate(all="ignore"):
        race = _stand_in(curve, loss, block, bounds)
        if not hard:
            return _run(race, np.zeros((len(known), LEADERS, curve.size)), 0)[0]
        length = max(32 * _CHUNK // (count * block.y.shape[-1]), 1)
        parts = np.split(np.arange(len(known)), range(length, len(known), length))
        found = parallel_map(lambda part: _search(race.members(part), known[part], count, runners), parts)
        return np.concatenate(list(progress(found, len(parts), "search") if len(parts) > 1 else found))
