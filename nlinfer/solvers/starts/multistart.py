"""Multistart search for starting values.

Random proposals are refined by variable projection (Golub and Pereyra 1973), and the best are partly redrawn until
the loss stops falling. See "The search for starts" in docs/methods.md. The effort was set on the curves of
tests/benchmarks/starts.py: less of it missed optima there, and more found none.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import calls
from nlinfer.core.curves import Curve, Expression
from nlinfer.core.linalg import dot, weigh
from nlinfer.core.loss import Loss
from nlinfer.core.rows import Block
from nlinfer.core.threads import parallel_map, progress
from nlinfer.solvers.starts.frequencies import periodograms
from nlinfer.solvers.starts.proposals import CommonRandomNumbers, propose
from nlinfer.solvers.starts.variable_projection import REWEIGHTINGS, VariableProjection

#: How many of the best distinct fits a search remembers.
LEADERS = 4
#: About how many numbers one array may hold, so that the work stays in cache.
_CHUNK = 2**16
#: Proposals in a round: this many, doubled for each nonlinear parameter, up to the second number.
_PROPOSALS, _MOST_PROPOSALS = 64, 1024
#: A Python function's parameters are proposed blindly, so it gets this many times more.
_BLIND_FACTOR = 4
#: Proposals that are refined: this many for each nonlinear parameter, up to the second number.
_REFINED, _MOST_REFINED = 12, 48
#: Levenberg-Marquardt steps for all of those, and then for the best quarter.
_FIRST_STEPS, _FINAL_STEPS = 6, 30
#: Losses within this fraction are one optimum: after the first steps, after all, and for counting agreement.
_SAME_ROUGH, _SAME_REFINED, _AGREEMENT = 1e-3, 1e-5, 1e-4
#: An optimum that this many refined proposals reach has had the benefit of an idle round, or of two if they come
#: from different rounds.
_AGREEING = 3
#: Residuals whose serial correlation is this many standard errors show a pattern, as at a false optimum.
_PATTERN = 1.5
#: The most rounds without gain: while the residuals show a pattern, and when they do not.
_PATIENCE_WITH_PATTERN, _PATIENCE = 12, 3
#: The seed of the round among non-negative values, which no other round has.
_POSITIVE_SEED = 1000
#: The rounds without gain after which those values are given up, if a fit with a negative one is ahead.
_POSITIVE_PATIENCE = (2, 2)
#: A parameter that those values left at zero is released from this fraction of its size in the other fits.
_NEAR_ZERO = 1e-4
#: Which leader a proposal copies: the best one half of the time.
_LEADER_ODDS = (0, 0, 0, 1, 2, 3)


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


def stand_in(curve: Curve, loss: Loss, block: Block, bounds: Array | None) -> VariableProjection:
    """Return a problem whose optima lie close to those of `loss`, and that is defined for any mean."""
    block, q = loss.stand_in(arrange(block) if curve.separable else block)
    return VariableProjection(curve, block, bounds, q)


def _take(params: Array, value: Array, order: Array) -> tuple[Array, Array]:
    return np.take_along_axis(params, order[..., None], 1), np.take_along_axis(value, order, 1)


def _best(params: Array, value: Array, count: int, tolerance: float = _SAME_REFINED) -> tuple[Array, Array]:
    """Return each member's `count` best fits, with those that repeat a better one's loss last."""
    params, value = _take(params, value, np.argsort(value, axis=1, kind="stable"))
    repeat = np.diff(value, axis=1, prepend=-np.inf) <= tolerance * value
    return _take(params, value, np.argsort(repeat | np.isinf(value), axis=1, kind="stable")[:, :count])


def refine(projection: VariableProjection, params: Array, steps: int) -> tuple[Array, Array]:
    """Refine starts, ``(members, starts, p)``, a cache-sized part at a time."""
    members, count, size = params.shape
    owner, flat = np.arange(members).repeat(count), params.reshape(-1, size)
    length = max(_CHUNK // projection.block.y.shape[-1], 64)
    parts = [
        projection.members(owner[i : i + length]).run(flat[i : i + length], steps) for i in range(0, len(flat), length)
    ]
    ends, values = map(np.concatenate, zip(*parts, strict=True))
    return ends.reshape(params.shape), values.reshape(members, count)


class Misfit(NamedTuple):
    """What fits leave unexplained.

    Attributes
    ----------
    residual, attention : ndarray, (members, m)
        The residuals, and each row's claim to a new peak, step or corner.
    pattern : ndarray, (members,)
        The residuals' serial correlation in standard errors, which is large at a false optimum.
    """

    residual: Array
    attention: Array
    pattern: Array


def misfit(projection: VariableProjection, params: Array) -> Misfit:
    """Return what each member's fit leaves unexplained."""
    weights = projection.block.weights
    raw = residual = np.nan_to_num(projection.project(params, passes=REWEIGHTINGS)["residual"], posinf=0, neginf=0)
    real = np.ones(residual.shape) if weights is None else np.broadcast_to(weights > 0, residual.shape)
    signs = np.sign(residual) * real
    if projection.q is not None:
        signs = signs - real * signs.sum(-1, keepdims=True) / real.sum(-1, keepdims=True)
    residual = weigh(residual, None if weights is None else np.sqrt(weights)) if projection.q is None else signs
    correlation = dot(residual[:, 1:], residual[:, :-1]) / dot(residual, residual)
    fraction = residual**2 / dot(residual, residual)[:, None]
    attention = np.nan_to_num(fraction) + real / real.sum(-1, keepdims=True)
    return Misfit(raw, attention, correlation * np.sqrt(real.sum(-1)))


def unexplained(block: Block, members: int) -> Misfit:
    """Return the misfit before any fit: the whole response, with equal attention to every row."""
    shape = members, block.y.shape[-1]
    attention = np.ones(shape) if block.weights is None else np.broadcast_to(block.weights > 0, shape).astype(float)
    return Misfit(np.broadcast_to(block.y, shape), attention, np.full(members, np.inf))


def _kept(curve: Curve, random: CommonRandomNumbers, leaders: Array, count: int) -> Array:
    """Copy leaders, with NaN for a few parameters that are neighbours in the formula, or for all."""
    members, _, size = leaders.shape
    order = curve.order
    kept = leaders[np.arange(members).repeat(count), random.pick(*_LEADER_ODDS)[:, 0]]
    first, length = random.uniform(0, len(order)).astype(int), random.pick(1, 2, 2, 3, size)
    redrawn = (np.arange(len(order)) - first) % len(order) < length
    kept[:, order] = np.where(redrawn, np.nan, kept[:, order])
    return kept


def draw(projection: VariableProjection, seed: int, count: int, known: Array, missed: Misfit) -> Array:
    """Return `count` proposals for each member, around `known` values or leaders, ``(members, count, p)``."""
    curve, members, attention = projection.curve, len(known), missed.attention
    random, owner = CommonRandomNumbers(seed, members, count), np.arange(members).repeat(count)
    kept = _kept(curve, random, known, count) if known.ndim == 3 else known[owner]
    cumulative = attention.cumsum(-1) / attention.sum(-1, keepdims=True) + np.arange(members)[:, None]
    focus = np.searchsorted(cumulative.ravel(), random.uniform() + owner[:, None]) % attention.shape[-1]
    spectra = periodograms(curve, projection.block, missed.residual)
    starts = propose(curve, projection.members(owner).block, random, kept, projection.bounds, focus, spectra)
    return starts.reshape(members, count, curve.size)


def _round(
    projection: VariableProjection, seed: int, known: Array, missed: Misfit, steps: int = _FINAL_STEPS
) -> tuple[Array, Array]:
    """Draw starts for each member, around `known` values, and refine the most promising."""
    count, refined = _effort(projection.curve)
    params, value = refine(projection, draw(projection, seed, count, known, missed), 0)
    if known.ndim == 3:  # a draw close to its leader would only find it again
        old = refine(projection, known[:, :1], 0)[1]
        value = np.where(np.abs(value / old - 1) < _SAME_ROUGH, np.inf, value)
    params, value = _best(params, value, count)
    # The best draws often share a basin, so half of those refined come from further down.
    ranks = np.r_[: refined // 2, np.geomspace(refined // 2, count // 2, refined // 2).astype(int)]
    params, value = _best(
        *refine(projection, params[:, ranks], _FIRST_STEPS), max(refined // 4, _AGREEING), _SAME_ROUGH
    )
    return refine(projection, params, steps)


def _non_negative(projection: VariableProjection) -> VariableProjection:
    """Keep the parameters that are not affine from being negative, or if written as ``1 - w``, above one.

    A parameter's own bounds prevail.
    """
    curve, bounds = projection.curve, projection.bounds
    low, high = np.outer([-np.inf, np.inf], np.ones(curve.size)) if bounds is None else bounds
    if isinstance(curve, Expression):
        fractions = [call.args[1] for call in calls(curve.tree, "-") if call.args[0] == 1]
        fraction = np.array([name in fractions for name in curve.parameters]) & ~curve.affine
        high = np.where(fraction & (low < 1), np.minimum(high, 1), high)
    low = np.where((high > 0) & ~curve.affine, np.maximum(low, 0), low)
    return replace(projection, bounds=np.array([low, high]))


def _leaders(*found: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return the best distinct fits of several rounds, repeated if they are too few."""
    params, value = (np.hstack(2 * part) for part in zip(*found, strict=True))
    return _best(params, value, LEADERS)


def _evolve(
    projection: VariableProjection, found: tuple[Array, Array], idle: Array, patience: tuple[int, int]
) -> tuple[Array, Array]:
    """Redraw parts of the leaders until some rounds bring no gain: `patience`, without a pattern and with one."""
    (leaders, values), running = found, np.arange(len(idle))
    for seed in range(1, 8 + 4 * len(projection.curve.order)):
        missed = misfit(projection.members(running), leaders[running, 0])
        suspect = (missed.pattern > _PATTERN) | np.isinf(values[running, 0])
        going = idle[running] < np.where(suspect, patience[1], patience[0])
        running, missed = running[going], Misfit._make(part[going] for part in missed)
        if not len(running):
            break
        params, value = _round(projection.members(running), seed, leaders[running], missed)
        idle[running] = np.where(value.min(1) < values[running, 0] * (1 - _SAME_ROUGH), 0, idle[running] + 1)
        leaders[running], values[running] = _leaders((leaders[running], values[running]), (params, value))
    return leaders, values


def _search(projection: VariableProjection, known: Array) -> Array:
    members, order = len(known), projection.curve.order
    everything, unknown = unexplained(projection.block, members), known * np.nan
    found = [_round(projection, 0, known, everything)]
    if not np.isnan(known).all():  # a poor guess must not hide the optimum
        found.append(_round(projection, 0, unknown, everything))
    if len(order) > 1:
        # Fields define their parameters to be positive, and wrong signs have wide basins that catch most draws.
        restricted = _non_negative(projection)
        params, value = _leaders(_round(restricted, _POSITIVE_SEED, unknown, everything))
        rivals, least = _leaders(*found)
        outside = (np.clip(rivals[:, 0], *np.asarray(restricted.bounds)) != rivals[:, 0]).any(-1)
        behind = outside & (value[:, 0] > least[:, 0] * (1 + _SAME_ROUGH))
        if len(index := np.flatnonzero(behind)):
            own = params[index], value[index]
            params[index], value[index] = _evolve(restricted.members(index), own, 0 * index, _POSITIVE_PATIENCE)
        # At exactly zero a squared parameter has no slope, and could never leave.
        stranded = (params == 0) & ~projection.curve.affine
        params = np.where(stranded, _NEAR_ZERO * np.median(np.abs(rivals), 1, keepdims=True), params)
        found.append(refine(projection, np.clip(params, *np.asarray(restricted.bounds)), _FINAL_STEPS))
    leaders, values = _leaders(*found)
    agreeing = np.array([np.count_nonzero(own <= values[:, :1] * (1 + _AGREEMENT), axis=1) for _, own in found])
    idle = np.where(agreeing.sum(0) >= _AGREEING, np.minimum(np.count_nonzero(agreeing, axis=0), 2), 0)
    patience = min(1 + len(order) // 2, _PATIENCE), min(1 + 2 * len(order), _PATIENCE_WITH_PATTERN)
    leaders, values = _evolve(projection, (leaders, values), idle, patience)
    if not np.isnan(known).all():  # of equal fits, such as aliases, the one that the guess leads to comes first
        params, value = _best(*found[0], 1)
        equal = value[:, 0] <= values[:, 0] * (1 + _SAME_REFINED)
        leaders[equal, 0] = params[equal, 0]
    return np.where(np.isfinite(values)[..., None], leaders, leaders[:, :1])


def _effort(curve: Curve) -> tuple[int, int]:
    """Return how many starts a round proposes, and how many of them it refines."""
    nonlinear = len(curve.order)
    count, refined = min(_PROPOSALS * 2**nonlinear, _MOST_PROPOSALS), min(_REFINED * nonlinear, _MOST_REFINED)
    if not isinstance(curve, Expression):
        return _BLIND_FACTOR * count, refined // 2 + 4
    # A frequency has many narrow basins.
    return max(2 * count, _MOST_PROPOSALS) if curve.angles else count, refined


def quick_search(projection: VariableProjection) -> Array:
    """Return the least loss that a single round finds for each member of a batch."""
    block, size = projection.block, projection.curve.size
    unknown, everything = np.full((len(block.y), size), np.nan), unexplained(block, len(block.y))
    return _round(projection, 0, unknown, everything, _FIRST_STEPS)[1].min(-1)


def search(curve: Curve, loss: Loss, block: Block, bounds: Array | None, known: Array) -> Array:
    """Return the best distinct rough fits, ``(members, LEADERS, p)``, the same on every run.

    `known`, ``(members, p)``, holds any guesses, and NaN elsewhere.
    """
    nonlinear, count = len(curve.order), _effort(curve)[0]
    with np.errstate(all="ignore"):
        projection = stand_in(curve, loss, block, bounds)
        if not nonlinear:
            return refine(projection, np.zeros((len(known), LEADERS, curve.size)), 0)[0]
        length = max(32 * _CHUNK // (count * block.y.shape[-1]), 1)
        parts = np.split(np.arange(len(known)), range(length, len(known), length))
        found = parallel_map(lambda part: _search(projection.members(part), known[part]), parts)
        return np.concatenate(list(progress(found, len(parts), "search") if len(parts) > 1 else found))
