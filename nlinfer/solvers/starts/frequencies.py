"""Frequencies for the search: the peaks of a periodogram, and the lowest of a fit's aliases.

Evenly spaced rows cannot tell a frequency from its aliases, so they are searched up to Nyquist's limit. Uneven rows
have no such limit (VanderPlas 2018, Understanding the Lomb-Scargle periodogram, section 4.1).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import calls, names
from nlinfer.core.curves import Curve, Expression
from nlinfer.core.rows import Block, row_weights
from nlinfer.solvers.starts.variable_projection import VariableProjection

#: The peaks of a periodogram that are proposed.
_PEAKS = 12
#: Frequencies for each cycle across the data, so that one is within a twentieth of a cycle of any peak.
_OVERSAMPLING = 10
#: Rows are moved to a grid with this many points in the shortest period, so that an FFT serves.
_POINTS_PER_PERIOD = 8
#: Uneven rows are searched up to a cycle in this quantile of their gaps, or to this many cycles for each row if
#: that is more, but not beyond the last number of cycles.
_SHORT_GAP, _CYCLES_PER_ROW, _MOST_CYCLES = 0.1, 3, 5000
#: Gaps within this fraction of a step of whole steps are even, as rounded times are.
_EVEN = 0.02
#: The steps in which the other parameters follow a frequency to its alias, from each of so many phases.
_FOLLOWING_STEPS, _PHASES = 20, 4


class Spectrum(NamedTuple):
    """Frequencies of each member, in cycles across its data.

    Attributes
    ----------
    peaks : ndarray, (members, peaks)
        The strongest first.
    nyquist : ndarray, (members,)
        The limit if the rows were evenly spaced.
    """

    peaks: Array
    nyquist: Array


def even_step(times: Array) -> float:
    """Return the step of which the gaps between `times` are all multiples; NaN if there is none."""
    gaps = np.diff(np.unique(times))
    if not len(gaps):
        return np.nan
    step = gaps[gaps < (1 + 2 * _EVEN) * gaps.min()].mean()
    multiples = np.round(gaps / step)
    return gaps.sum() / multiples.sum() if np.abs(gaps / step - multiples).max() < _EVEN else np.nan


def _periodogram(times: Array, values: Array, weights: Array) -> tuple[Array, float]:
    """Return one member's peaks and Nyquist limit."""
    times, values, weights = (part[weights > 0] for part in (times, values, weights))
    gaps, span = np.diff(np.unique(times)), np.ptp(times)
    if len(gaps) < 2:
        return np.ones(_PEAKS), 1.0
    step = even_step(times)
    top = span / step / 2 if step > 0 else max(span / np.quantile(gaps, _SHORT_GAP), _CYCLES_PER_ROW * len(gaps))
    top, position = min(top, _MOST_CYCLES), (times - times.min()) / span
    centred = position - np.average(position, weights=weights)
    detrended = values - np.average(values, weights=weights)
    detrended = detrended - centred * (weights * centred @ detrended) / (weights * centred @ centred)
    points = 2 ** int(np.ceil(np.log2(_POINTS_PER_PERIOD * top)))
    gridded = np.bincount(np.round(position * points).astype(int), weights * detrended)
    power = np.abs(np.fft.rfft(gridded, _OVERSAMPLING * points)[: int(_OVERSAMPLING * top) + 2])
    summits = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    strongest = summits[np.argsort(-power[summits])[:_PEAKS]] / _OVERSAMPLING
    return np.resize(strongest if len(strongest) else 1.0, _PEAKS), max(len(gaps) / 2, 1)


def _column(block: Block, i: int, members: int) -> tuple[Array, Array]:
    """Return a column and the weights, with a row for each member."""
    shape = members, block.y.shape[-1]
    return np.broadcast_to(block.x[..., i, :], shape), np.broadcast_to(row_weights(block), shape)


def periodograms(curve: Curve, block: Block, residual: Array) -> dict[str, Spectrum]:
    """Return the spectrum of `residual`, ``(members, m)``, along each column that is in an angle of the curve."""
    if not isinstance(curve, Expression):
        return {}
    periodic, found = {name for call in calls(curve.tree, "sin", "cos", "tan") for name in names(call)}, {}
    for i, name in enumerate(curve.columns):
        if name in periodic:
            times, weights = _column(block, i, len(residual))
            each = map(_periodogram, times, residual, weights)
            found[name] = Spectrum._make(map(np.array, zip(*each, strict=True)))
    return found


def lowest_aliases(projection: VariableProjection, params: Array, slack: Array) -> Array:
    """Fold each frequency below Nyquist's limit, where that raises a member's loss by no more than its `slack`."""
    curve, block, members = projection.curve, projection.block, len(params)
    if not isinstance(curve, Expression):
        return params
    for angle in curve.angles:
        columns = [i for i, name in enumerate(curve.columns) if name in names(angle)]
        if len(columns) > 1:
            continue
        times, weights = _column(block, columns[0], members)
        steps = np.array([even_step(own[real > 0]) for own, real in zip(times, weights, strict=True)])
        turned, slopes = Expression(angle, curve.parameters, curve.columns).slopes(params, block.x, range(curve.size))
        own, first, last = np.arange(members), times.argmin(-1), times.argmax(-1)
        per_step = steps / np.ptp(times, axis=-1)
        turn = (turned[own, last] - turned[own, first]) * per_step
        if not (np.abs(turn) > np.pi).any():
            continue
        # The turn in a step is a power of the parameter that sets it: the first for a frequency, -1 for a period.
        powers = (slopes[own, :, last] - slopes[own, :, first]) * params * (per_step / turn)[:, None]
        j = np.abs(np.nan_to_num(powers)).argmax(-1)
        folded = np.abs(turn - 2 * np.pi * np.round(turn / (2 * np.pi)))
        moved = params.copy()
        moved[own, j] *= (folded / np.abs(turn)) ** (1 / powers[own, j])
        slopes = Expression(angle, curve.parameters, curve.columns).slopes(moved, block.x, range(curve.size))[1]
        phases = (np.ptp(slopes, axis=-1) == 0) & (slopes[..., 0] != 0)
        period = np.where(phases, 2 * np.pi / slopes[..., 0], 0)
        starts = (moved[:, None] + np.arange(_PHASES)[:, None] / _PHASES * period[:, None]).reshape(-1, curve.size)
        starts = starts if projection.bounds is None else np.clip(starts, *projection.bounds)
        trials, held = projection.members(own.repeat(_PHASES)), (np.arange(curve.size) == j[:, None]).repeat(_PHASES, 0)
        ends, value = trials.run(trials.run(starts, _FOLLOWING_STEPS, held)[0], _FOLLOWING_STEPS)
        best = own * _PHASES + value.reshape(members, _PHASES).argmin(-1)
        equal = (np.abs(turn) > np.pi) & (value[best] <= projection.run(params, 0)[1] + slack)
        params = np.where(equal[:, None], ends[best], params)
    return params
