"""The default for counts: the sandwich, with the model's variance as a floor where the data cannot measure their own.

A table with few residual degrees of freedom, or a fit with few events, has residuals that say little about its
dispersion. The law of the counts says more.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import diagonal, gram, transpose, whiten
from nlinfer.core.rows import Block, Rows, row_weights
from nlinfer.families.base import Family
from nlinfer.inference.covariance.base import FitCovariance, FixedFreedom, Freedom
from nlinfer.inference.covariance.sandwich import Sandwich, Whiten
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.whitening import whitening

#: With fewer residual degrees of freedom than this, a table cannot measure its own dispersion.
_FEW_DF = 5
#: Nor can a fit with fewer of its rarer outcome than this for each coefficient.
_FEW_EVENTS = 5
#: A count that was stored as a proportion comes back this close to a whole number.
_WHOLE = 1e-6


@dataclass(frozen=True)
class _PartlyNormal:
    """Another reference distribution, except for some members of the batch, which refer to the normal."""

    other: Freedom
    members: Array
    normal = False

    @property
    def description(self) -> str:
        return self.other.description

    def __call__(self, directions: Array) -> tuple[Array, Array]:
        df, factor = self.other(directions)
        return np.where(self.members[:, None], np.inf, df), np.where(self.members[:, None], 1, factor)

    def of_trace(self, directions: Array) -> float:
        return self.other.of_trace(directions)


def _tally(family: Family, block: Block) -> tuple[Array, ...]:
    """Count the rows. Then, with the trials and with the weights as totals: each outcome, and the fractional counts."""
    weights = row_weights(block)
    present = np.broadcast_arrays(weights > 0, block.y)[0]
    totals = np.stack(np.broadcast_arrays(block.extras.get("trials", 1.0) * present, weights))
    counts = np.stack([observed * totals for observed, _ in family.observed_and_expected(block.y, block.y)])
    fractional = np.abs(counts[0] - np.round(counts[0])) > _WHOLE * np.minimum(counts[0], 1)
    return present.sum(-1), counts.sum(-1), fractional.sum(-1)


def _scarce(estimate: Estimate, rows: Rows) -> tuple[Array, Array, Array]:
    """Mark the members that are short of rows or events, that hold counts, and whose weights are their totals.

    A response that is no count, such as an amount of money, has no variance that its law could supply.
    """
    count, outcomes, fractional = rows.without_design().reduce(partial(_tally, estimate.family))
    rank = np.count_nonzero(diagonal(estimate.whitener), axis=-1)
    by_weight = (fractional[0] > 0) & (fractional[1] == 0)
    rarer = np.where(by_weight, outcomes[:, 1].min(0), outcomes[:, 0].min(0))
    few = (count - rank < _FEW_DF) | (rarer < _FEW_EVENTS * rank - _WHOLE)
    return few, by_weight | (fractional[0] == 0), np.broadcast_to(by_weight, few.shape)


def _model_variance(whiten_rows: Whiten, by_weight: Array, block: Block) -> tuple[Array]:
    """Return the variance of the whitened scores under the law. Weights that are not totals may have any unit."""
    weights = row_weights(block) / block.extras.get("trials", 1.0)
    return (gram(whiten_rows(block).x, np.where(by_weight[:, None], 1.0, weights)),)


def _at_least(variance: Array, floor: Array) -> Array:
    """Raise a covariance to `floor` along each of their common axes, so that no contrast's variance is below either."""
    root = whiten(floor)
    ratios, axes = np.linalg.eigh(np.nan_to_num(root @ variance @ transpose(root)))
    return gram(floor @ transpose(root) @ axes, np.maximum(ratios, 1))


@dataclass(frozen=True)
class FlooredSandwich(Sandwich):
    """A sandwich that takes the model's variance as a floor, with a normal reference, where counts are few."""

    def _estimate(self, estimate: Estimate) -> FitCovariance:
        found, rows = super()._estimate(estimate), estimate.informative
        many = len(estimate.params) == 1 and rows.count > thresholds.PROPOSAL_ROWS
        if many and not _scarce(estimate, rows.sample(thresholds.PROPOSAL_ROWS))[0].any():
            return found  # what a sample has enough of, all the rows have
        few, counted, by_weight = _scarce(estimate, rows)
        floored = few & counted & np.isfinite(estimate.solution.value)
        if not floored.any():
            return found
        (floor,) = rows.reduce(partial(_model_variance, whitening(estimate), by_weight))
        members = floored[:, None, None]
        return replace(
            found,
            whitened=np.where(members, _at_least(found.whitened, floor), found.whitened),
            blind=None if found.blind is None or floored.all() else found.blind * ~members,
            freedom=FixedFreedom(np.inf) if floored.all() else _PartlyNormal(found.freedom, floored),
            description=f"{found.description}, but never below the model's own variance, because there are too few "
            "rows or events to measure the dispersion",
        )
