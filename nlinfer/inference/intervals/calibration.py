"""Calibration: from a response to the input that gives it, by inverting the prediction band (Fieller 1954)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array

#: Beyond the data the curve is followed for these multiples of their range, ten steps to a decade.
_BEYOND = np.geomspace(1e-3, 1e9, 121)
#: Positive inputs are followed toward zero through these fractions of the least one.
_TOWARD_ZERO = np.geomspace(0.9, 1e-15, 76)
#: Halvings of a cell of the grid, after which its chord is exact to ten digits.
_HALVINGS = 16

#: Maps inputs, ``(m,)``, to the mean, or to the two ends of its band, ``(2, m)``. NaN marks the end of its domain.
Curve = Callable[[Array], Array]


class Inversion(NamedTuple):
    """For each response: the input that gives it, its interval, and how often the curve passes it within the data."""

    estimate: Array
    lower: Array
    upper: Array
    crossings: Array


@np.errstate(all="ignore")
def _continuation(mean: Curve, inner: float, edge: float, stages: list[Array]) -> Array:
    """Return the points of `stages` out to which the curve stays finite and keeps its direction at the `edge`."""
    points = np.concatenate([[inner, edge], *stages])
    values = np.concatenate([mean(points[:2]), *map(mean, stages)])
    steps = np.diff(values)
    direction = np.sign(steps[np.argmax(steps != 0)])
    sound = np.isfinite(steps) & (direction * steps >= -1e-12 * np.abs(values[1:]))
    return points[2 : 1 + np.logical_and.accumulate(sound).sum()]


def search_grid(mean: Curve, observed: Array) -> Array:
    """Return inputs that span the `observed` ones, and go on for as long as the curve is monotone."""
    low, high = observed.min(), observed.max()
    inner = np.r_[np.linspace(low, high, 101), np.quantile(observed, np.linspace(0, 1, 51))]
    inner = np.unique(np.r_[inner, np.geomspace(low, high, 51)[1:-1] if low > 0 else []])
    inner = inner[np.r_[True, np.diff(inner) > 1e-9 * np.abs(inner[1:])]]
    offsets = (high - low) * _BEYOND
    # Positive inputs approach zero in a stage of their own, since a logarithm's domain ends there.
    downward = [low * _TOWARD_ZERO, -offsets] if low > 0 else [low - offsets]
    left = _continuation(mean, inner[1], low, downward)
    return np.r_[left[::-1], inner, _continuation(mean, inner[-2], high, [high + offsets])]


def _bisect(gap: Curve, near: Array, far: Array) -> Array:
    """Return where `gap`, at most zero at each `near` and positive at each `far`, reaches zero."""
    below, above = gap(near), gap(far)
    for _ in range(_HALVINGS):
        midpoint = (near + far) / 2
        value = gap(midpoint)
        beyond = value > 0
        near, below = np.where(beyond, [near, below], [midpoint, value])
        far, above = np.where(beyond, [midpoint, value], [far, above])
    # The bracket is now so short that the chord across it is exact to about twice as many digits.
    return near + (far - near) * np.clip(np.nan_to_num(below / (below - above)), 0, 1)


@np.errstate(all="ignore")
def invert(mean: Curve, band: Curve, targets: Array, grid: Array, span: tuple[float, float]) -> Inversion:
    """Find the input at which the mean is each of `targets`, and the inputs whose band holds it.

    The lowest crossing within the data's `span` is preferred, and then the nearest one outside it.
    """
    curve, (floor, ceiling) = mean(grid), band(grid)
    above = curve > targets[:, None]
    crossed = above[:, 1:] != above[:, :-1]
    outside = np.maximum(np.maximum(span[0] - grid[:-1], grid[1:] - span[1]), 0)
    found = crossed.any(1)
    cell = np.where(crossed, outside, np.inf).argmin(1)
    rising = np.where(found, curve[cell + 1] > curve[cell], curve[-1] > curve[0])
    sign = np.where(rising, 1, -1)
    estimate = _bisect(lambda x: sign * (mean(x) - targets), grid[cell], grid[cell + 1])
    # A response that the curve never reaches may still lie in the band where the curve comes closest.
    closest = np.abs(curve - targets[:, None]).argmin(1)
    start = np.where(found, estimate, grid[closest])
    reached = found | ((floor[closest] <= targets) & (targets <= ceiling[closest]))

    ends = []
    for side in (-1, 1):
        upward = (side * sign > 0)[:, None]

        def gap(floor: Array, ceiling: Array, upward: Array = upward) -> Array:
            return np.where(upward, floor - targets[:, None], targets[:, None] - ceiling)

        distance = side * (grid - start[:, None])
        rejected = (gap(floor, ceiling) > 0) & (distance > 0)
        first = np.where(rejected, distance, np.inf).argmin(1)
        before = np.clip(first - side, 0, len(grid) - 1)
        near = np.where(side * (grid[before] - start) > 0, grid[before], start)
        end = _bisect(lambda x, gap=gap: gap(*band(x)[..., None])[:, 0], near, grid[first])  # type: ignore[misc]
        # A grid that stops just above zero has met the end of the input's domain.
        limit = 0.0 if side < 0 and 0 <= grid[0] <= 1e-12 * span[0] else side * np.inf
        ends.append(
            np.where(reached & np.isfinite(floor + ceiling).any(), np.where(rejected.any(1), end, limit), np.nan)
        )
    return Inversion(np.where(found, estimate, np.nan), ends[0], ends[1], (crossed & (outside == 0)).sum(1))
