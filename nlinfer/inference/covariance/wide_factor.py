"""The sandwich of a design with a wide factor, from sums within its levels and not products of its dummies.

The whitened design has a column for each level, and what the levels leave of the other columns. Each row has a part
in only one of the former, so the meat costs no more than it would without the factor.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.codes import end_to_end
from nlinfer.core.linalg import gram, narrow_gram
from nlinfer.core.pieces import Pieces
from nlinfer.core.rows import Block, LocalRows
from nlinfer.core.threads import serial_blas
from nlinfer.inference.absorbed import AbsorbedEstimate
from nlinfer.inference.covariance.base import Freedom, default_freedom
from nlinfer.inference.covariance.condensed import as_member, condense
from nlinfer.inference.covariance.level_freedom import LevelFreedom
from nlinfer.inference.covariance.sandwich import Meat, Whiten
from nlinfer.inference.covariance.within import Delegating, inflated_rows
from nlinfer.inference.effect_leverage import Units, row_leverages
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.whitening import leverage, leverage_factor, whitening


@dataclass(frozen=True, kw_only=True)
class WideEstimate(Estimate):
    """An ordinary estimate, which was found with its wide factor absorbed.

    Attributes
    ----------
    narrow : AbsorbedEstimate
        That fit.
    columns, others : ndarray
        The coefficient of each level (its dummy's, or for a baseline the intercept's), and those of the narrow fit.
        The whitened columns lie in the same places.
    """

    narrow: AbsorbedEstimate
    columns: Array
    others: Array

    triangular = False

    def widen(self, matrix: Array) -> Array:
        """Return a `matrix` in the narrow fit's whitened columns, with zeros in those of the levels."""
        wide = np.zeros(self.whitener.shape)
        wide[:, self.others[:, None], self.others] = matrix
        return wide


@dataclass(frozen=True)
class _Projected:
    """The degrees of freedom of the narrow fit, for directions that have no part in the levels."""

    inner: Freedom
    others: Array

    @property
    def description(self) -> str:
        return self.inner.description

    @property
    def normal(self) -> bool:
        return self.inner.normal

    def __call__(self, directions: Array) -> tuple[Array, Array | float]:
        return self.inner(directions[..., self.others])

    def of_trace(self, directions: Array) -> float:
        return self.inner.of_trace(directions[..., self.others])


def _by_level(narrow: AbsorbedEstimate) -> tuple[Block, list[slice]]:
    """Return the whitened rows in order of their levels, with their own level's column first; and each level's rows."""
    mean, whiten = narrow.mean, whitening(narrow)
    own = np.sqrt(row_leverages(mean.factors, mean.fit.weights))

    def read(rows: slice) -> Block:
        white = whiten(mean.rows.take(rows))
        return Block(white.y[0], np.vstack([own[rows], white.x[0]]))

    order = Pieces.sorting(mean.factors.pieces.restore(mean.factors.codes[0]), mean.factors.size)
    return order.arrange_rows(read), end_to_end(mean.factors.counts[0].tolist())


def _blind(estimate: WideEstimate, x: Array, alone: Array, levels: list[slice]) -> Array | None:
    """Return the `blind_directions`, from the positions of the rows `_by_level` that fit themselves."""
    if not len(alone):
        return None
    wide = np.zeros((estimate.problem.mean.size, len(alone)))
    own = estimate.columns[np.searchsorted([rows.stop for rows in levels], alone, "right")]
    wide[own, np.arange(len(alone))], wide[estimate.others] = x[0, alone], x[1:, alone]
    return gram(wide[None])


@dataclass(frozen=True)
class AroundFactor(Delegating):
    """Independent rows, or clusters that contain the levels of a wide factor. Anything else takes the usual way."""

    @np.errstate(all="ignore")
    def meat(self, estimate: Estimate, whiten: Whiten, joint: bool = False) -> Meat:
        found = None
        if isinstance(estimate, WideEstimate):
            found = self._of_clusters(estimate) if self.clustered else self._of_rows(estimate)
        return self.inner.meat(estimate, whiten, joint) if found is None else found

    def _of_clusters(self, estimate: WideEstimate) -> Meat | None:
        narrow = estimate.narrow
        units = Units.of(narrow.mean.factors, estimate.problem.rows)
        if units.crossed:
            return None
        block = condense(inflated_rows(narrow, units, whitening(narrow), 0)[0], units.pieces)
        meat = self.inner.meat(replace(narrow, informative=LocalRows(block)), as_member)
        blind = estimate.widen(np.zeros(()) if meat.blind is None else meat.blind)
        blind[:, estimate.columns, estimate.columns] = 1
        freedom = _Projected(meat.freedom, estimate.others)
        return Meat(estimate.widen(meat.matrix), meat.curvature, blind, freedom, meat.detail)

    def _of_rows(self, estimate: WideEstimate) -> Meat:
        columns, others, correction = estimate.columns, estimate.others, self.inner.correction
        block, levels = _by_level(estimate.narrow)
        hat = leverage(block)
        inflation = leverage_factor(hat)

        def of_level(rows: slice) -> Array:
            factor = inflation[rows] ** correction.power if correction.power else inflation[rows] > 0
            return narrow_gram(block.x[:, rows] * (block.y[rows] * factor))

        with serial_blas():
            parts = np.array(list(map(of_level, levels)))
        matrix = estimate.widen(parts[:, 1:, 1:].sum(0))
        matrix[0, columns, columns] = parts[:, 0, 0]
        matrix[0, others[:, None], columns] = matrix[0, columns, others[:, None]] = parts[:, 0, 1:].T
        if correction.counts_parameters:
            matrix *= estimate.nobs / np.maximum(estimate.nobs - estimate.rank, 1)
        freedom: Freedom = default_freedom(estimate)
        if correction.bell_mccaffrey:
            freedom = LevelFreedom(block.x, hat, inflation, levels, columns, others)
        return Meat(
            matrix, np.zeros(()), _blind(estimate, block.x, np.flatnonzero(inflation == 0), levels), freedom, ""
        )
