"""Fences that keep gross outliers from costing a robust fit its digits.

A robust loss is linear far from the fit, so moving a far response closer changes the loss by a constant and the
fit not at all. One response of 1e20, left where it is, would hide every change of the loss in its rounding.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.rows import Block, Rows, thin

#: The fences stand this many times as far from the median as the bulk of the responses reaches. That is far
#: beyond any fit or refit of the bulk, and costs the loss only two digits.
FENCE_DISTANCE = 100
#: A response this many times as far from the median as all nearer ones is not part of the bulk.
BULK_GAP = 5
#: Nor is one this many times as far as the typical response, even if no such gap precedes it.
BULK_LIMIT = 1e4
#: Fences are sound if the fit stays within this fraction of their distance, which leaves room for its refits.
CLEARANCE = 0.1


@dataclass(frozen=True)
class Fences:
    """For each member, ``(batch, 1)``, the responses within `distance` of `centre`."""

    centre: Array
    distance: Array

    @classmethod
    def around_bulk(cls, rows: Rows, multiple: float = FENCE_DISTANCE) -> Fences:
        """Set fences at a `multiple` of the reach of the bulk of a sample."""
        block = thin(rows, thresholds.PROPOSAL_ROWS)
        y = np.atleast_2d(block.y if block.weights is None else np.where(block.weights > 0, block.y, np.nan))
        ordered = np.sort(y, axis=-1)
        count = np.count_nonzero(ordered == ordered, axis=-1, keepdims=True)
        centre = np.take_along_axis(ordered, (count - 1) // 2, -1)
        distances = np.sort(np.abs(ordered - centre), axis=-1)
        ties = np.count_nonzero(distances == 0, axis=-1, keepdims=True)
        typical = np.take_along_axis(distances, (ties + count - 1) // 2, -1)
        nearer = np.maximum(np.column_stack([typical, distances[:, :-1]]), typical)
        in_bulk = np.logical_and.accumulate(distances <= np.minimum(BULK_GAP * nearer, BULK_LIMIT * typical), -1)
        extent = np.where(in_bulk, distances, 0).max(-1, keepdims=True)
        return cls(centre, np.where(extent > 0, multiple * extent, np.inf))

    def enclose(self, low: float, high: float) -> bool:
        """Whether every response from `low` to `high` is within the fences."""
        return bool((np.maximum(high - self.centre, self.centre - low) <= self.distance).all())

    def pull_in(self, block: Block) -> Block:
        """Move responses to the fences, and keep what was cut off as the extra "excess"."""
        y = np.clip(block.y, self.centre - self.distance, self.centre + self.distance)
        y = y if block.batched else y[0]
        return block._replace(y=y).with_extras(excess=block.y - y)

    def crowded(self, block: Block, fitted: Array) -> Array:
        """Count each member's responses that were pulled in, and that the `fitted` values come too close to."""
        approach = np.sign(block.extras["excess"]) * (fitted - self.centre)
        return np.count_nonzero(approach > CLEARANCE * self.distance, axis=-1)

    def widened(self, members: Array) -> Fences:
        """Move some members' fences far out."""
        return Fences(self.centre, self.distance * np.where(members, BULK_LIMIT, 1)[:, None])


def observed(block: Block) -> Array:
    """Return the responses as they were before any were pulled in."""
    return block.y + block.extras["excess"] if "excess" in block.extras else block.y
