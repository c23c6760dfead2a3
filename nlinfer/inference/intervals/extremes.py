"""The range of quantities over a `Region`, from searches that are restarted wherever one may have stopped short.

A search is local. The region of a poorly determined curve is long and bent, and may go on beyond infinity.
"""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, matvec, vecmat, whiten
from nlinfer.core.restrictions import Quantities
from nlinfer.inference.hypotheses.restricted import through_infinity
from nlinfer.inference.intervals.region import Ends, EndSearch, Region, magnitudes, select

#: An end is sought again from a point that promises to move it by this fraction of its margin.
_WORTH_A_RESTART = 0.01
#: A parameter at this multiple of its size, or this fraction, stands for its limit.
_EXTREME = 1e50


@np.errstate(all="ignore")
def extremes(region: Region, quantities: Quantities, rises: Array) -> Array:
    """Return the range, ``(batch, r, 2)``, of each quantity while the loss rises by its `rises`, ``(batch, r)``."""
    member, which, side = np.nonzero(np.repeat(rises[..., None] > 0, 2, -1))
    ends = np.full((*rises.shape, 2), np.nan)
    if len(member):
        search = _RestartedSearch(region, quantities, member, which, 2.0 * side - 1, rises[member, which])
        ends[member, which, side] = search.sign * search.solve() + 0.0  # so that no end is minus zero
    return ends


class _RestartedSearch(EndSearch):
    """Each method that proposes restarts returns the searches concerned, and their parameters."""

    def solve(self) -> Array:
        """Search from the estimates, then from wherever that may have missed a farther end."""
        ends = Ends(self.start["value"].copy(), self.centre.copy(), self.start["curvature"].copy(), 0 * self.least)
        self._extend(ends, *self._from_flat_curves())
        index = np.flatnonzero(~self._at_limit(ends.value))
        self._extend(ends, index, None)
        self._extend(ends, *self._from_the_way_back(ends))
        self._extend(ends, *self._from_other_ends(ends))
        self._extend(ends, *self._through_infinity(ends))
        # A search that ran out of steps has left its end open, but not beyond a zero that it cannot pass.
        value = np.where(self.towards_zero, np.minimum(ends.value, 0), ends.value)
        return np.where(np.isfinite(self.start["rise"]), value, np.nan)

    def _extend(self, ends: Ends, index: Array, params: Array | None) -> None:
        """Run some searches from `params`, or from the estimates, and keep in `ends` those that go farther."""
        if len(index):
            start = select(self.start, index) if params is None else self._measure(index, params)
            found = self._run(index, start, ends.value[index])
            farther = found.value >= ends.value[index]
            for kept, new in zip(ends, found, strict=True):
                kept[index[farther]] = new[farther]

    def _at_limit(self, value: Array) -> Array:
        """Mark the ends that have reached infinity, or a zero that they cannot pass."""
        return np.isinf(value) | ((value == 0) & self.towards_zero)

    def _from_flat_curves(self) -> tuple[Array, Array]:
        """Where even a constant is inside, start from curves that have a parameter at one of its extremes.

        Such a region reaches infinity in most directions, by ways too winding to follow from the estimate.
        """
        region, size = self.region, self.centre.shape[1]
        index = np.flatnonzero(region.flat[self.member] - self.least <= self.allowed)
        if region.costly or not len(index) or region.affine.all() or not region.affine.any():
            return index[:0], self.centre[:0]
        used, first, place = np.unique(self.member[index], return_index=True, return_inverse=True)
        own = index[first]
        either_way = np.array([[-_EXTREME], [_EXTREME]])
        same_sign = np.array([[1 / _EXTREME], [_EXTREME]]) * np.sign(self.centre[own, None])
        limits = np.where(self.logarithmic[own, None], same_sign, either_way) * self.size[own, None]
        pushed = np.eye(size, dtype=bool)[~region.affine]
        points = np.where(pushed, limits[:, :, None], (self.centre[own] * ~region.affine)[:, None, None])
        count = 2 * len(pushed)
        points, members = self._clip(points.reshape(-1, size)), used.repeat(count)
        # Least squares gives the affine parameters, and leaves at zero those that have ceased to matter.
        _, gradient, matrix = region.objective(points, members)
        matrix = matrix * np.outer(region.affine, region.affine)
        whitener = whiten(matrix + 1e-14 * diagonal(matrix).max(-1)[:, None, None] * np.diag(region.affine))
        points = self._clip(points - vecmat(matvec(whitener, gradient), whitener))
        loss, _, matrix = region.objective(points, members)
        seeds = Ends(loss, points, diagonal(matrix), loss - self.least[own].repeat(count))
        promise, best = self._best_of(
            index, seeds, place[:, None] * count + np.arange(count), np.zeros(len(index), bool)
        )
        promising = promise > self.start["value"][index]
        return index[promising], points[best[promising]]

    def _best_of(self, index: Array, points: Ends, choices: Array, lenient: Array) -> tuple[Array, Array]:
        """Return how far each search promises to go from the best of its `choices` of `points`, and which that is.

        Each quantity has its own allowed rise, and only a `lenient` search takes a point that exceeds it.
        """
        values, jacobian = self.quantities.value_and_jacobian(points.params)
        # A parameter's error, given all the others, bounds from below how far the quantity can go.
        errors = np.fmax.reduce(np.abs(jacobian) * (magnitudes(points.params) / np.sqrt(points.curvature))[:, None], -1)
        which, spare = self.which[index, None], self.allowed[index, None] - points.rise[choices]
        values = self.sign[index, None] * values[choices, which]
        spare = np.where(lenient[:, None], np.maximum(spare, 0), spare)
        further = np.where(spare == 0, 0, np.sqrt(2 * spare) * errors[choices, which])
        promise = np.nan_to_num(values + further, nan=-np.inf)
        # Of those that promise as much as can be, the one that is farthest already.
        best = np.where(promise == promise.max(-1, keepdims=True), values, -np.inf).argmax(-1)
        return promise.max(-1), choices[np.arange(len(index)), best]

    def _from_the_way_back(self, ends: Ends) -> tuple[Array, Array]:
        """Where an estimate has run off, start the other ends again from the point to which its own search came back.

        Out there the loss is level to rounding, so that they cannot feel whether it would pay to return.
        """
        closed = ~self._at_limit(ends.value)
        returned = np.full(len(self.region.centre), -1)
        origins = np.flatnonzero(closed & self.adrift & (ends.params != self.centre).any(-1))
        returned[self.member[origins]] = origins
        index = np.flatnonzero(closed & ~self.adrift & (returned[self.member] >= 0))
        return index, ends.params[returned[self.member[index]]]

    def _from_other_ends(self, ends: Ends) -> tuple[Array, Array]:
        """Start an end again where another search of its member stopped, if it promises more from there.

        Where a midpoint has left the data, for one, a plateau is free, which no search near the estimate can see.
        """
        index = np.flatnonzero(~self._at_limit(ends.value))
        if not len(index):
            return index, self.centre[:0]
        first, last = (np.searchsorted(self.member, self.member[index], side) for side in ("left", "right"))
        others = np.minimum(first[:, None] + np.arange((last - first).max()), last[:, None] - 1)
        irregular = np.any((self._at_limit(ends.value) | self.adrift)[others], axis=-1).ravel()
        promise, best = self._best_of(index, ends, others, irregular)
        margin = _WORTH_A_RESTART * (ends.value - self.start["value"])
        promising = (promise > (ends.value + margin)[index]) & (best != index)
        return index[promising], ends.params[best[promising]]

    def _through_infinity(self, ends: Ends) -> tuple[Array, Array]:
        """Start an end again with its runaway parameters on the other side of infinity, where 1 / x passes zero."""
        params, ran_off = through_infinity(ends.params, self.size)
        barred = (ran_off & self.region.positive).any(-1) | (self._clip(params) != params).any(-1)
        index = np.flatnonzero(ran_off.any(-1) & ~barred & ~self._at_limit(ends.value))
        return index, params[index]
