"""How far quantities reach within the region where a loss has risen by less than a given amount.

Those extremes are the ends of profile intervals. All the ends of all the members of a batch are sought at once, each
by the Newton steps of Venzon and Moolgavkar (1988) on the signed root, within a trust region. A search alternates
between *moves*, which change its quantity, and *corrections*, which lower the loss and keep the quantity. Only a point
whose own loss is low enough counts as inside, so a correction that sticks costs time, and proves nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, dot, matvec, vecmat, whiten
from nlinfer.core.restrictions import Quantities
from nlinfer.inference.hypotheses.restricted import RUNAWAY
from nlinfer.solvers.loop import State, choose

#: Given parameters, ``(k, p)``, and the member that each belongs to, returns the loss, its gradient and J'WJ.
#: The derivatives are in the parameters over their `magnitudes`.
Objective = Callable[[Array, Array], tuple[Array, ...]]

#: An end is found when a correction would gain the first fraction of the allowed rise, and the signed root is within
#: the second of its target. The last Newton step then leaves about seven digits.
_CORRECTED, _ON_TARGET = 1e-7, 3e-4
#: In a valley that leads to infinity the gains dwindle slowly, so each step eases the first, up to this limit.
_EASING, _ROUGHLY_CORRECTED = 1.3, 1e-4
#: A point may move once a correction would close less than this fraction of its gap to the allowed loss.
_SETTLED = 0.2
#: A move is taken back if it overshoots the allowed rise by this factor, or this many corrections do not settle it.
_WILD, _PATIENCE = 1e3, 12
#: The first, longest and shortest move, and the longest correction, in e-folds of a parameter.
_FIRST_MOVE, _LONGEST_MOVE, _SHORTEST_MOVE, _LONGEST_CORRECTION = 1.0, 20.0, 1e-7, 3.0
#: The curvature, as a fraction of the allowed rise, that keeps a parameter still where it has ceased to matter.
_LEAST_RIDGE = 1e-6
#: A parameter is stepped on a log scale, except within this many of its conditional half-widths of zero.
_LINEAR_WIDTHS = 3
#: An end is open if a parameter has changed by the first factor, and the profile would need `_LEVEL` more e-folds
#: to cross at its present slope; or if it has changed by the second.
_FAR, _FARTHEST, _LEVEL = 1e5, 1e45, 20
#: For a costly mean, the first of those, and the longest move.
_COSTLY_FAR, _COSTLY_MOVE = 1e3, 3.0
#: An estimate has run off if its profile starts with less than this curvature: a margin of over 100 e-folds.
_ADRIFT = 1e-4
#: The reciprocal of a parameter above this size can be squared with room to spare.
_TINY = 1e-80
#: A search that has not ended after this many steps leaves its end open, or at a value known to be outside.
_MOST_STEPS = 150


def magnitudes(params: Array) -> Array:
    """Return ones, but the size of any parameter so small that its slope may be too large to square.

    Such is the factor in ``a * exp(b * year)``.
    """
    sizes = np.abs(params)
    return np.where((sizes < _TINY) & (sizes > 0), sizes, 1.0)


class Ends(NamedTuple):
    """Where some searches stopped.

    Attributes
    ----------
    value : ndarray, (k,)
        The farthest value of the signed quantity; its limit where the end is open.
    params, curvature : ndarray, (k, p)
        The last point, and the diagonal of J'WJ there.
    rise : ndarray, (k,)
        The loss there, less the minimum.
    """

    value: Array
    params: Array
    curvature: Array
    rise: Array


@dataclass(frozen=True)
class Region:
    """The surroundings of a batch of minima.

    Attributes
    ----------
    centre : ndarray, (batch, p)
    bounds : ndarray, (2, p), optional
    keeps_sign : ndarray of bool, (p,)
        Parameters that cannot pass through zero.
    positive : ndarray of bool, (p,)
        Those that cannot pass through infinity either.
    affine : ndarray of bool, (p,)
        Parameters in which the mean is jointly linear.
    flat : ndarray, (batch,)
        The loss of a constant mean.
    costly : bool
        Whether the mean is unknown code, such as a solver of differential equations, that extreme values may stall.
    """

    objective: Objective
    centre: Array
    bounds: Array | None
    keeps_sign: Array
    positive: Array
    affine: Array
    flat: Array
    costly: bool


def select(state: State, index: Array) -> State:
    return {key: part.take(index, 0) for key, part in state.items()}


class EndSearch:
    """The searches for some ends. Each maximises `sign` times the quantity `which`, for one `member`."""

    def __init__(
        self, region: Region, quantities: Quantities, member: Array, which: Array, sign: Array, allowed: Array
    ) -> None:
        self.region, self.quantities = region, quantities
        self.member, self.which, self.sign, self.allowed = member, which, sign, allowed
        self.centre = region.centre[member]
        self.far, self.longest_move = (_COSTLY_FAR, _COSTLY_MOVE) if region.costly else (_FAR, _LONGEST_MOVE)
        self.logarithmic = np.where(region.positive, self.centre > 0, region.keeps_sign & (self.centre != 0))
        used, first, place = np.unique(member, return_index=True, return_inverse=True)
        least, gradient, matrix = region.objective(region.centre[used], used)
        self.least = least[place]
        self.size = self._sizes(used, least, matrix, allowed[first])[place]
        self.start = self._point(np.arange(len(member)), self.centre, self.least, gradient[place], matrix[place])
        # A multiple of one parameter that keeps its sign, or of its reciprocal, cannot pass zero either.
        value, normal = self.start["value"], self.start["normal"]
        alone = (np.count_nonzero(normal, axis=-1) == 1) & (self.logarithmic & (normal != 0)).any(-1)
        self.towards_zero = alone & (value < 0) & np.isclose(np.abs(normal).sum(-1), -value, rtol=1e-12, atol=0)
        self.adrift = self._model(self.start, np.full(len(member), _FIRST_MOVE))["bend"] < _ADRIFT

    def _sizes(self, used: Array, least: Array, matrix: Array, allowed: Array) -> Array:
        """Return each parameter's natural size: its own, or its uncertainty if it is near zero only by chance."""
        centre = self.region.centre[used]
        size, width = np.abs(centre), magnitudes(centre) * np.sqrt(2 * allowed[:, None] / diagonal(matrix))
        row, column = np.nonzero((_LINEAR_WIDTHS * width > size) & np.isfinite(width))
        if len(row):
            # The curvature also vanishes where a parameter is saturated, and then the width means nothing.
            step = np.eye(centre.shape[1])[column] * np.copysign(width, centre)[row]
            rise = self.region.objective(self._clip(centre[row] + step), used[row])[0] - least[row]
            real = np.abs(np.log(rise / allowed[row])) < 2
            size[row[real], column[real]] = _LINEAR_WIDTHS * width[row[real], column[real]]
        return np.where(size > 0, size, 1.0)

    def _clip(self, params: Array) -> Array:
        bounds = self.region.bounds
        return params if bounds is None else np.clip(params, bounds[0], bounds[1])

    def _point(self, index: Array, params: Array, loss: Array, gradient: Array, matrix: Array) -> State:
        """Describe points, with the loss in units of the allowed rise and the parameters in units of an e-fold."""
        values, jacobian = self.quantities.value_and_jacobian(params)
        own, sign, allowed = (np.arange(len(index)), self.which[index]), self.sign[index], self.allowed[index]
        curvature, magnitude = diagonal(matrix), magnitudes(params)
        width = _LINEAR_WIDTHS * magnitude * np.sqrt(2 * allowed[:, None] / curvature)
        linear = np.fmin(width, np.maximum(np.abs(params), self.size[index])) * ~self.logarithmic[index]
        unit = np.hypot(params, linear)
        relative = unit / magnitude
        scaled = relative / allowed[:, None]
        point = {
            "params": params,
            "unit": unit,
            "curvature": curvature,
            "rise": (loss - self.least[index]) / allowed,
            "gradient": gradient * scaled,
            "matrix": matrix * (relative[:, :, None] * scaled[:, None, :]),
            "value": sign * values[own],
            "normal": sign[:, None] * jacobian[own] * unit,
        }
        usable = np.isfinite(point["value"] + dot(point["normal"], point["gradient"]) + dot(curvature, unit))
        point["rise"] = np.where(usable & (point["rise"] == point["rise"]), point["rise"], np.inf)
        return point

    def _measure(self, index: Array, params: Array) -> State:
        return self._point(index, params, *self.region.objective(params, self.member[index]))

    def _run(self, index: Array, point: State, known: Array) -> Ends:
        """Follow the searches `index` from `point`, in the hope of passing `known`, and set each aside as it ends."""
        count = len(index)
        ends = Ends(np.full(count, np.nan), point["params"].copy(), point["curvature"].copy(), np.zeros(count))
        inner = point  # the farthest point known to be inside
        state = {
            "place": np.arange(count),
            "radius": np.full(count, _FIRST_MOVE),
            "reach": np.full(count, _FIRST_MOVE),
            "stride": np.zeros(count),
            "corrections": np.zeros(count),
            "beyond": np.full(count, np.inf),
            "known": known,
        }
        for steps in range(_MOST_STEPS + 1):
            plan = self._plan(index, point, inner, state, min(_CORRECTED * _EASING**steps, _ROUGHLY_CORRECTED))
            finished = plan["finished"] | (steps == _MOST_STEPS)
            if finished.any():
                place = state["place"][finished]
                ends.value[place] = self._answer(index, point, inner, state, plan)[finished]
                ends.params[place], ends.curvature[place] = point["params"][finished], point["curvature"][finished]
                ends.rise[place] = (point["rise"] * self.allowed[index])[finished]
                if finished.all():
                    break
                keep = np.flatnonzero(~finished)
                index = index[keep]
                point, inner, state, plan = (select(table, keep) for table in (point, inner, state, plan))
            point, inner = self._advance(index, point, inner, state, plan)
        return ends

    def _free(self, point: State) -> Array | None:
        """Mark the parameters that no bound holds back, once the quantity's own pull is allowed for."""
        if self.region.bounds is None:
            return None
        low, high = point["params"] <= self.region.bounds[0], point["params"] >= self.region.bounds[1]
        normal = point["normal"]
        interior = normal * ~(low | high)
        basis = np.where(interior.any(-1, keepdims=True), interior, normal)
        pull = normal * (dot(basis, point["gradient"]) / dot(basis, basis))[:, None]
        gradient, rounding = point["gradient"] - pull, 1e-9 * np.abs(pull)
        return ~((low & (gradient > rounding)) | (high & (gradient < -rounding)) | (low & high))

    def _model(self, point: State, reach: Array) -> State:
        """Return the profile that the loss's quadratic model implies, and the steps that follow it."""
        gradient, normal, matrix = point["gradient"], point["normal"], point["matrix"]
        free = self._free(point)
        if free is not None:
            gradient, normal, matrix = gradient * free, normal * free, matrix * (free[:, :, None] & free[:, None, :])
        length = np.abs(normal).max(-1)
        normal = normal / length[:, None]
        # This ridge holds each parameter's correction to about `reach`, and vanishes as the corrections do.
        pull = np.abs(gradient - normal * (dot(normal, gradient) / dot(normal, normal))[:, None]) / reach[:, None]
        ridge = (pull * np.fmin(pull / diagonal(matrix), 1)).max(-1, keepdims=True)
        ridge = ridge + _LEAST_RIDGE + 1e-14 * diagonal(matrix)
        whitener = whiten(matrix + ridge[:, :, None] * np.eye(ridge.shape[1]))
        gradient, normal = matvec(whitener, gradient), matvec(whitener, normal)
        variance = dot(normal, normal)
        slope = dot(normal, gradient) / variance
        across = gradient - slope[:, None] * normal
        tangent = vecmat(normal, whitener)
        span = np.abs(tangent).max(-1)
        speed = variance / span
        # Along the `tangent`, whose longest part is one e-fold, the profile has this slope and curvature.
        return {
            "gain": dot(across, across) / 2,
            "correction": -vecmat(across, whitener),
            "tangent": tangent / span[:, None],
            "speed": speed * length,
            "slope": slope * speed,
            "bend": speed / span,
        }

    def _plan(self, index: Array, point: State, inner: State, state: State, tolerance: float) -> State:
        """Decide whether each search finishes, moves, is corrected, or goes back to its `inner` point."""
        plan = self._model(point, state["reach"])
        gain, slope, bend = plan["gain"], plan["slope"], plan["bend"]
        profile = np.maximum(point["rise"] - gain, 0)
        gap, root = 1 - profile, np.sqrt(profile)
        # Newton's step on the signed root, which is nearly straight; or, near the minimum, the parabola's crossing.
        parabola = (np.sqrt(slope * slope + 2 * bend * gap) - slope) / bend
        distance = np.where((root > 0.3) & (slope > 0), 2 * root * (1 - root) / slope, parabola)
        inside, anchored = point["rise"] <= 1, inner["rise"] <= 1
        settled = (gain < _SETTLED * np.abs(gap)) | (gain < tolerance)
        tired = state["corrections"] >= _PATIENCE
        aim = point["value"] + distance * plan["speed"]
        useful = (gap > 0) | ((slope > 0) & (aim > np.where(anchored, inner["value"], state["known"])))
        moves = np.where(inside, settled | tired, settled & useful)
        retreats = ~inside & ~moves & (settled | tired)
        found = (gain < tolerance) & (np.abs(1 - root) < _ON_TARGET) & (slope > 0) & (np.abs(distance) < 0.01)
        escaped = inside & self._escaped(index, point, plan, gap)
        stopped = (state["radius"] < _SHORTEST_MOVE) | (retreats & ~anchored) | ~np.isfinite(gain + plan["speed"])
        if self.region.bounds is not None:
            limit = np.where(point["normal"] > 0, self.region.bounds[1], self.region.bounds[0])
            stopped |= inside & ((point["params"] == limit) | (point["normal"] == 0)).all(-1)
        state["beyond"] = np.where(settled & (gap < 0), point["value"], state["beyond"])
        plan.update(distance=distance, aim=aim, moves=moves, retreats=retreats, found=found, escaped=escaped)
        return {**plan, "finished": found | escaped | stopped}

    def _far(self, index: Array, point: State, factor: Array | float) -> Array:
        """Mark the parameters that are on their way to infinity or to zero, and have changed by `factor`."""
        params, outward = np.abs(point["params"]), point["params"] * point["normal"]
        shrunk = self.logarithmic[index] & (factor * params < np.abs(self.centre[index]))
        return np.where(outward > 0, params > factor * self.size[index], shrunk & (outward < 0))

    def _escaped(self, index: Array, point: State, plan: State, gap: Array) -> Array:
        """Mark the searches whose quantity is carried by far parameters, along a profile that has levelled off."""
        far = self._far(index, point, self.far)
        if not far.any():
            return far[:, 0]
        # From an estimate that had itself run off, a level profile may be on its way back.
        far &= ~(self.logarithmic[index] & self.adrift[index, None])
        carried = dot(point["normal"] * far, plan["tangent"]) > plan["speed"] / 2
        return (carried & (_LEVEL * plan["slope"] < gap)) | self._far(index, point, _FARTHEST).any(-1)

    def _answer(self, index: Array, point: State, inner: State, state: State, plan: State) -> Array:
        """Return each end as it stands. One that has run out of steps errs on the long side."""
        known = np.where(inner["rise"] <= 1, inner["value"], np.nan)
        answer = np.where(plan["finished"], known, np.where(state["beyond"] > known, state["beyond"], known + np.inf))
        answer = np.where(plan["found"], np.fmax(plan["aim"], known), answer)
        # Far out it is rounding or overflow, and not the data, that stops a search short of its target.
        blocked = ~plan["found"] & (state["radius"] < _SHORTEST_MOVE) & (inner["rise"] < 1 - _SETTLED)
        if not (blocked | plan["escaped"]).any():
            return answer
        far = self._far(index, point, np.where(blocked, RUNAWAY, self.far)[:, None])
        escaped = plan["escaped"] | (blocked & far.any(-1))
        # A quantity that slows down as the parameters run off has a finite limit, which is often zero.
        speed, at_first = (np.abs(normal * far).sum(-1) for normal in (point["normal"], self.start["normal"][index]))
        limit = np.where(np.abs(point["value"]) < _LEVEL * speed, 0.0, point["value"])
        return np.where(escaped, np.where(speed < at_first / 4, limit, np.inf), answer)

    def _advance(self, index: Array, point: State, inner: State, state: State, plan: State) -> tuple[State, State]:
        """Take the planned steps, and adapt their lengths in `state`. Returns the new `point` and `inner`."""
        moves, retreats, radius = plan["moves"], plan["retreats"], state["radius"]
        step = (
            plan["correction"] + np.where(moves, plan["distance"].clip(-radius, radius), 0)[:, None] * plan["tangent"]
        )
        length = np.abs(step).max(-1)
        shortened = np.minimum(length, np.where(moves, radius, state["reach"]))
        step *= np.where(length > 0, shortened / length, 0)[:, None]
        trial = self._measure(index, self._clip(point["params"] * np.cosh(step) + point["unit"] * np.sinh(step)))

        drift = (trial["value"] - point["value"]) * plan["slope"] / plan["speed"]
        fall = point["rise"] - trial["rise"] + drift
        was_inside, inside = point["rise"] <= 1, trial["rise"] <= 1
        # A move that a bound or a singularity turns back makes no progress.
        lost = moves & (~(trial["rise"] < _WILD) | (was_inside & ~(trial["value"] > point["value"])))
        accepted = np.where(moves, ~lost, fall > 0)
        retreats = (retreats & ~inside) | lost
        state["stride"] = np.where(moves & (was_inside | (state["stride"] == 0)), shortened, state["stride"])
        arrived = accepted & inside & (moves | ~was_inside) & (state["stride"] >= 0.99 * radius)
        grown = np.minimum(radius * np.where(moves, 3, 1.5), self.longest_move)
        state["radius"] = np.where(retreats, np.minimum(state["stride"], radius) / 3, np.where(arrived, grown, radius))
        reach = np.where(fall > plan["gain"] / 2, np.minimum(2 * state["reach"], _LONGEST_CORRECTION), shortened / 2)
        state["reach"] = np.where(moves | retreats, np.minimum(4 * state["reach"], _LONGEST_CORRECTION), reach)
        state["corrections"] = np.where(moves | retreats, 0, state["corrections"] + 1)

        point = choose(accepted, trial, point)
        farther = (point["rise"] <= 1) & (was_inside | (point["value"] >= inner["value"]) | (inner["rise"] > 1))
        inner = choose(farther, point, inner)
        return choose(retreats, inner, point), inner
