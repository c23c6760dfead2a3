"""Orthogonal distance regression (Boggs, Byrd and Schnabel 1987), as a mean.

Each row's true inputs are found on their own, as the point of the curve that is nearest in standard deviations. That
takes time in proportion to the rows, and leaves least squares in the parameters alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.means import Mean
from nlinfer.core.rows import Block

#: The slope in an input is a central difference over this many of its standard deviations, or this fraction of it.
_STEP, _LEAST_STEP = 1e-4, 1e-11
#: A nearest point is found when it would move by less than this many standard deviations.
_TOLERANCE = 1e-9
#: The most steps toward it, and the most that one may be lengthened.
_MOST_STEPS, _MOST_STRETCH = 60, 20
#: A row that is further than this from the curve may be nearer to another part of it.
_FAR = 3.0
#: A point whose full step is still longer than this is at a corner or at the end of the curve.
_CORNERED = 1e-4


def input_error_key(name: str) -> str:
    """Name the standard deviations of an input among a block's extras."""
    return f"sigma_x[{name}]"


def as_measured(block: Block) -> Block:
    """Mark rows as those that were measured. At any others, the inputs are exact."""
    return block.with_extras(measured=block.y)


class _Foot(NamedTuple):
    """A point of the curve for each member and row, in standard deviations from the row.

    Attributes
    ----------
    shift, step : ndarray, (inputs, batch, m)
        Where it is, and the Gauss-Newton step from there.
    squared, miss, steepness : ndarray, (batch, m)
        The squared distance, its part in the response, and one plus the curve's squared slope.
    side : ndarray, (batch, m)
        Positive where the row is above the curve's tangent.
    """

    shift: Array
    step: Array
    squared: Array
    miss: Array
    steepness: Array
    side: Array

    def take(self, rows: Array) -> _Foot:
        return _Foot._make(part[..., rows] for part in self)

    def adopt(self, rows: Array, other: _Foot, where: Array) -> None:
        for mine, theirs in zip(self, other, strict=True):
            mine[..., rows] = np.where(where, theirs, mine[..., rows])


@dataclass(frozen=True)
class OrthogonalDistance(Mean):
    """At measured rows, the response less its signed distance from a curve, in the response's units.

    Attributes
    ----------
    inputs : tuple of (int, str)
        For each input with errors, its row of the design, and the extra that holds its standard deviations.
    """

    curve: Mean
    inputs: tuple[tuple[int, str], ...]

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.curve.size

    @property
    def accuracy(self) -> float:
        return self.curve.accuracy

    def _moved(self, block: Block, shift: Array) -> Block:
        x = np.empty((shift.shape[1], *block.x.shape[-2:]))
        x[:] = block.x
        for (row, key), own in zip(self.inputs, shift, strict=True):
            x[:, row] += own * block.extras[key]
        return block._replace(x=x)

    def _foot(self, params: Array, block: Block, shift: Array) -> _Foot:
        moved, sigma = self._moved(block, shift), block.extras["sigma"]
        centre, slopes = self.curve.value(params, moved), np.empty(shift.shape)
        for slope, (row, key) in zip(slopes, self.inputs, strict=True):
            at, error = moved.x[:, row].copy(), block.extras[key]
            width, ends = np.maximum(_STEP * error, _LEAST_STEP * np.abs(at)), []
            for end in (at - width, at + width):
                moved.x[:, row] = end
                value = self.curve.value(params, moved)
                ends.append(np.where(np.isfinite(value), [value, end], [centre, at]))  # one-sided at a domain's end
            moved.x[:, row] = at
            rise, run = ends[1] - ends[0]
            slope[:] = np.where(run > 0, rise / run, 0) * error / sigma
        miss, steepness = (block.extras["measured"] - centre) / sigma, 1 + (slopes * slopes).sum(0)
        side = miss + (slopes * shift).sum(0)
        squared = np.fmin(miss * miss + (shift * shift).sum(0), np.inf)
        return _Foot(shift, slopes * (side / steepness) - shift, squared, miss, steepness, side)

    def _descend(self, params: Array, block: Block, shift: Array) -> _Foot:
        """Take Gauss-Newton steps from `shift`, whose lengths the secant method corrects for the curve's bend."""
        foot = self._foot(params, block, shift)
        rows, length = np.arange(shift.shape[-1]), np.ones(shift.shape[1:])
        # A difference is only as exact as the values in it.
        noise = np.maximum(self.curve.rounding * np.abs(block.extras["measured"]) / block.extras["sigma"], 1e-15)
        for _ in range(_MOST_STEPS):
            sizes = np.minimum(length, 1) * np.abs(foot.step[..., rows]).max(0)
            going = sizes > np.maximum(_TOLERANCE, noise[..., rows] / _STEP / np.sqrt(foot.steepness[..., rows]))
            keep = going.any(0)
            if not keep.any():
                break
            rows, length, going = rows[keep], length[:, keep], going[:, keep]
            old = foot.take(rows)
            new = self._foot(params, block.take(rows), old.shift + length * old.step)
            better = new.squared <= old.squared + 8 * noise[..., rows] * (np.abs(old.miss) + old.squared)
            secant = length * (old.step * old.step).sum(0) / (old.step * (old.step - new.step)).sum(0)
            length = np.where(better, np.where(secant > 0, np.minimum(secant, _MOST_STRETCH), 1), length / 3) * going
            foot.adopt(rows, new, better & going)
        return foot

    def _nearest(self, params: Array, block: Block) -> _Foot:
        foot = self._descend(params, block, np.zeros((len(self.inputs), len(params), block.x.shape[-1])))
        far = foot.squared > _FAR**2
        rows = np.flatnonzero(far.any(0))
        if len(rows):
            # Any nearer point lies within the distance that was found, so the search begins again on each side.
            reach = np.where(np.isfinite(foot.squared), np.sqrt(foot.squared) / 2, _FAR)[:, rows]
            directions = np.vstack([np.eye(len(self.inputs)), -np.eye(len(self.inputs))])
            shift = np.concatenate([direction[:, None, None] * reach for direction in directions], -1)
            others = self._descend(params, block.take(np.tile(rows, len(directions))), shift)
            for part in np.arange(shift.shape[-1]).reshape(-1, len(rows)):
                other = others.take(part)
                foot.adopt(rows, other, far[:, rows] & (other.squared < foot.squared[:, rows] * (1 - 1e-9)))
        return foot

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        if "measured" not in block.extras:
            return self.curve.value_and_jacobian(params, block)
        with np.errstate(all="ignore"):
            foot = self._nearest(params, block)
            cornered = np.abs(foot.step).max(0) > _CORNERED
            distance = np.copysign(np.sqrt(foot.squared), np.where(cornered, foot.miss, foot.side))
            # The nearest point's own move does not change the distance, to first order.
            cosine = np.where(cornered, foot.miss / distance, 1 / np.sqrt(foot.steepness))
            jacobian = self.curve.value_and_jacobian(params, self._moved(block, foot.shift))[1] * cosine[:, None]
            eta = block.extras["measured"] - block.extras["sigma"] * distance
        return np.where(np.isfinite(eta), eta, np.nan), jacobian
