"""From a problem with a nonlinear mean to its best start, under any loss and with any sub-models."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.curves import Curve, Expression, Submodels
from nlinfer.core.linalg import times
from nlinfer.core.loss import Loss
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, thin
from nlinfer.families.gaussian import Gaussian
from nlinfer.solvers.solve import solve
from nlinfer.solvers.starts import shared
from nlinfer.solvers.starts.frequencies import lowest_aliases
from nlinfer.solvers.starts.multistart import search, stand_in
from nlinfer.solvers.starts.peaks import one_signed
from nlinfer.solvers.starts.symmetries import relabel

#: A column of a sub-model with no more values than this is a factor's, and the most cells that get a search each.
_MOST_LEVELS, _MAX_CELLS = 12, 100
#: The finalists are compared on this many times the rows that the search saw.
_PILOT_FACTOR = 16
#: That comparison needs only rough fits, and takes losses within the last fraction for equal.
_ITERATIONS, _TOLERANCE, _SAME_LOSS = 40, 1e-4, 1e-7
#: Fits within this much in chi-square count as equal, when one is the more sensible. It is Akaike's price for a
#: parameter.
_EQUAL_FIT = 2
#: The fractions of the way to their average by which responses are moved in turn, until a fit of them is valid.
_FLATTENINGS = (0.01, 0.1, 0.3, 0.6, 0.9)


def lift(mean: Submodels, x: Array, values: Array) -> Array:
    """Return the coefficients that come closest to giving each parameter its `values`, ``(parameters, m or 1)``."""
    parts = []
    for rows, value in zip(mean.designs, np.broadcast_to(values, (len(values), x.shape[-1])), strict=True):
        if rows is None:
            parts.append([np.median(value)])
        else:
            norms = np.linalg.norm(x[rows], axis=-1) + 1e-300
            parts.append(np.linalg.lstsq(x[rows].T / norms, np.nan_to_num(value), rcond=1e-10)[0] / norms)
    return np.concatenate(parts)


def _slack(value: Array, rows: Array | int, size: int) -> Array:
    """Return the rise in a summed loss within which another fit counts as equal."""
    return _EQUAL_FIT * value / np.maximum(rows - size, 1)


@np.errstate(all="ignore")
def _unaliased(curve: Curve, loss: Loss, block: Block, bounds: Array | None, params: Array, known: Array) -> Array:
    """Return each fit's lowest alias, unless the user's guess is nearer to the one that was found."""
    if not (isinstance(curve, Expression) and curve.angles):
        return params
    projection = stand_in(curve, loss, block, bounds)
    slack = _slack(projection.run(params, 0)[1], LocalRows(block).sizes, curve.size)
    lowest = lowest_aliases(projection, params, slack)
    old, new = (np.nansum(np.abs(own - known) / (np.abs(own) + np.abs(known)), -1) for own in (params, lowest))
    return np.where((old < new)[:, None], params, lowest)


@np.errstate(all="ignore")
def _without_cancelling_peaks(pilot: Problem, block: Block, leaders: Array) -> Array:
    """Return the best of one member's `leaders`, or a fit with peaks of one sign if that is as good."""
    curve = pilot.mean
    assert isinstance(curve, Curve)
    found = one_signed(curve, pilot.loss, block, pilot.bounds, leaders)
    if found is None:
        return leaders[0]
    start, turned = found
    free, signed = (solve(pilot, point[None], _ITERATIONS, _TOLERANCE) for point in (leaders[0], start))
    slack = turned * _slack(free.value[0], pilot.rows.count, curve.size)  # each contrary peak must earn its place
    return signed.params[0] if signed.value[0] <= free.value[0] + slack else leaders[0]


def _labelled(curve: Curve, problem: Problem, block: Block, bounds: Array | None, known: Array) -> Array:
    """Return each member's best rough fit, in its preferred labelling."""
    best = _unaliased(
        curve, problem.loss, block, bounds, search(curve, problem.loss, block, bounds, known)[:, 0], known
    )
    return relabel(curve, block, bounds, best, known)[0]


def _submodel_starts(problem: Problem, mean: Submodels, rows: LocalRows, guess: Array, size: int) -> Array:
    """Start one member from one curve for all rows, and from a curve for each combination of levels."""
    curve, whole = mean.curve, rows.whole()
    count, limits = len(curve.columns), mean.limits if np.isfinite(mean.limits).any() else None
    known = np.array(
        [
            [
                guess[at][0] if own is None else guess[at] @ whole.x[own].mean(-1)
                for own, at in zip(mean.designs, mean.places, strict=True)
            ]
        ]
    )
    plain = whole._replace(x=whole.x[:count])
    pooled = _labelled(curve, problem, thin(LocalRows(plain), size), limits, known)[0]
    starts = [lift(mean, whole.x, pooled[:, None])] * 3
    discrete = [row for row in whole.x[count:] if len(np.unique(row)) <= _MOST_LEVELS]
    cells = np.unique(np.array([0 * whole.y, *discrete]), axis=1, return_inverse=True)[1].ravel()
    large = np.flatnonzero(np.bincount(cells) > curve.size)
    if 1 < len(large) <= _MAX_CELLS and not curve.affine.all():
        inside = cells == large[:, None]
        weights = inside * (1.0 if whole.weights is None else whole.weights)
        block = thin(LocalRows(plain._replace(weights=weights)), int(min(size, inside.sum(-1).max())))
        known, common = known.repeat(len(large), 0), np.array([own is None for own in mean.designs]) & ~curve.affine
        # The parameters that the levels share are held at one guess, and then at another.
        centres = [pooled, np.median(_labelled(curve, problem, block, limits, known), 0)] if common.any() else [pooled]
        for i, centre in enumerate(centres):
            fits = _labelled(curve, problem, block, np.where(common, centre, mean.limits), known)
            starts[1 + i] = lift(mean, whole.x[:, inside.any(0)], fits[inside.argmax(0)[inside.any(0)]].T)
    return np.array(starts)


def _own_rows(block: Block) -> LocalRows:
    """Return a batch of one as plain rows, without its padding."""
    block = block.members(0)
    weights = block.weights
    return LocalRows(block if weights is None or not weights.any() else block.take(np.flatnonzero(weights)))


def enter_domain(problem: Problem, params: Array) -> Array:
    """Move starts at which a rate is negative, or a probability outside (0, 1), by fitting a flattened response."""
    params = params.copy()
    for fraction in _FLATTENINGS if problem.loss.restricts_predictor else ():
        outside = np.flatnonzero(~np.isfinite(problem.value(params)))
        if not len(outside):
            break
        block = problem.rows.members(outside).whole()
        level = np.average(block.y, -1, block.weights, keepdims=True)
        flat = block._replace(y=block.y + fraction * (level - block.y))
        y = problem.loss.stand_in(flat).block.y
        weights = times(problem.loss.derivatives(flat, y).information, block.weights)
        flattened = replace(problem, loss=Gaussian(), rows=LocalRows(block._replace(y=y, weights=weights)))
        params[outside] = solve(flattened, params[outside], _ITERATIONS, _TOLERANCE).params
    return params


def find_start(problem: Problem, guess: Array, size: int) -> tuple[Array, Array]:
    """Search on `size` rows; return a start for each member, and an equivalent labelling of it or NaN.

    `guess`, ``(batch, p)``, holds the values that the user gave, and NaN elsewhere.
    """
    mean, batch = problem.mean, len(guess)
    if isinstance(mean, Curve) and not mean.separable:
        size = problem.rows.count
    pilot = replace(problem, rows=LocalRows(thin(problem.rows, _PILOT_FACTOR * size)))
    block = thin(pilot.rows, size)
    if isinstance(mean, Submodels):
        members = (_own_rows(pilot.rows.whole().members(slice(i, i + 1))) for i in range(batch))
        starts = np.array(
            [_submodel_starts(problem, mean, rows, own, size) for rows, own in zip(members, guess, strict=True)]
        )
    else:
        assert isinstance(mean, Curve)
        if shared.serves(mean, problem.loss, block, guess):
            starts = shared.shared_search(mean, problem.loss, block, problem.bounds, guess)[:, None]
        else:
            starts = search(mean, problem.loss, block, problem.bounds, guess)
    best = starts[:, 0]
    if isinstance(mean, Submodels) or not problem.loss.quadratic or problem.rows.count > size:
        # The search ranked them by a stand-in for the problem, so let the problem itself decide.
        rivals = pilot.members(np.arange(batch).repeat(starts.shape[1]))
        ends = solve(rivals, enter_domain(rivals, problem.clip(starts.reshape(-1, mean.size))), _ITERATIONS, _TOLERANCE)
        value = np.fmin(ends.value, np.inf).reshape(batch, -1)
        first = (value <= value.min(-1, keepdims=True) * (1 + _SAME_LOSS)).argmax(-1)
        best = ends.params.reshape(starts.shape)[np.arange(batch), first]
    if not isinstance(mean, Curve):
        return best, np.full(best.shape, np.nan)
    several_terms = min(len(mean.order), int(mean.affine.sum())) > 1 and starts.shape[1] > 1
    heights = best[:, mean.affine]
    mixed = (heights < 0).any(-1) & (heights > 0).any(-1) & ~(guess[:, mean.affine] < 0).any(-1)
    for i in np.flatnonzero(mixed & several_terms):
        rows = _own_rows(pilot.rows.whole().members(slice(i, i + 1)))
        own = replace(pilot.members(slice(i, i + 1)), rows=rows)
        best[i] = _without_cancelling_peaks(own, thin(rows, size), np.vstack([best[i], starts[i]]))
    best = _unaliased(mean, problem.loss, pilot.rows.whole(), problem.bounds, best, guess)
    return relabel(mean, block, problem.bounds, best, guess)
