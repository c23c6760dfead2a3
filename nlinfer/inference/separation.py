"""Separation: rows that an infinite coefficient would predict perfectly (Albert and Anderson 1984).

A boundary row is one whose loss keeps falling as its predictor runs off, such as a count of zero. A direction of
the parameters separates if it moves some boundary rows that way, and no other row at all. That is a fact about the
data. A fit only proposes which rows to examine, so its tolerance and its start do not matter.

The scores that a Newton step predicts sum to zero against the design. If each has the sign of its boundary, no
direction separates those rows (Stiemke's theorem). The directions that they cannot see are few, and among those a
linear program finds one that separates as many of the other rows as any does (Konis 2007).
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, dot, inflation, matvec, times, vecmat, weigh
from nlinfer.core.loss import Loss
from nlinfer.core.means import Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.families.gaussian import Gaussian

#: A step that keeps this fraction of each score leaves its sign beyond doubt.
_SAFE_FRACTION = 0.5
#: A gradient is accurate in every direction while J'WJ magnifies rounding by less than this.
_MOST_INFLATION = 1e10
#: A row with less than this fraction of the average working weight may be lost in the others' rounding.
_FAINT = 1e-9
#: A sum this small beside its terms is rounding.
_CANCELLED = 1e-9


class Survey(NamedTuple):
    """Sums over the rows at a fit: the gradient, J'WJ, the working weights, and the boundary rows' closeness.

    The last is at least one over the smallest squared Pearson residual of a boundary row.
    """

    gradient: Array
    information: Array
    weight: Array
    closeness: Array

    @classmethod
    def of(cls, problem: Problem, params: Array, information: Array | None) -> Survey:
        """Take the sums in one pass, without forming an `information` that is already known."""
        mean, loss, wanted = problem.mean, problem.loss, information is None

        def part(block: Block) -> tuple[Array | float, ...]:
            eta, x = mean.value_and_jacobian(params, block)
            terms = loss.derivatives(block, eta)
            scores = weigh(terms.slope, block.weights)
            weights = weigh(np.ones(1), times(terms.information, block.weights))
            counted = weigh(np.abs(loss.boundary(block)), block.weights) > 0  # type: ignore[arg-type]
            closeness = np.where(counted, weights / (scores * scores), 0).max(-1)
            return matvec(x, scores), mean.gram(x, weights) if wanted else 0.0, weights.sum(-1), closeness

        gradient, matrix, weight, closeness = problem.rows.reduce(part)
        matrix = matrix.reshape(len(params), mean.size, mean.size) if information is None else information
        return cls(gradient, matrix, weight, closeness)

    def rules_out(self, whitener: Array) -> Array:
        """Mark the members whose Newton step is shorter than every boundary row's Pearson residual."""
        whitened_gradient = matvec(whitener, self.gradient)
        with np.errstate(all="ignore"):
            short = dot(whitened_gradient, whitened_gradient) * self.closeness < _SAFE_FRACTION**2
        accurate = inflation(whitener, self.information) < _MOST_INFLATION
        # A column that only rows of vanishing weight use has dropped out of the step.
        faded = self.closeness * self.weight * _FAINT > 1
        return short & accurate & (diagonal(whitener).all(-1) | ~faded)


def limits(direction: Array, x: Array) -> Array:
    """Return -1 or 1 for rows that a separating `direction` takes to infinity, and 0 for the others."""
    moves = vecmat(direction, x)
    return np.sign(moves) * (np.abs(moves) > _SAFE_FRACTION)


def without_separated(mean: Mean, direction: Array, block: Block) -> Block:
    """Give the rows that `direction` separates no weight."""
    kept = 1.0 - np.abs(limits(direction, mean.value_and_jacobian(direction, block)[1]))
    return block._replace(weights=weigh(kept if len(kept) > 1 else kept[0], block.weights))


def _vouched(mean: Mean, loss: Loss, params: Array, faint: Array, steps: tuple[Array, ...], block: Block) -> Block:
    """Give no weight to boundary rows that are faint, or whose score any of the Newton `steps` nearly cancels."""
    eta, x = mean.value_and_jacobian(params, block)
    terms = loss.derivatives(block, eta)
    score, information = np.abs(terms.slope), weigh(np.ones(1), terms.information)
    side = loss.boundary(block)
    firm = weigh(score * score / information, block.weights) > faint[:, None]
    for step in steps:
        firm &= side * information * vecmat(step, x) < _SAFE_FRACTION * score
    return block._replace(weights=weigh(1.0 * (firm | (side == 0)), block.weights))


def _unit_weights(block: Block) -> Block:
    return block if block.weights is None else block._replace(weights=1.0 * (block.weights > 0))


def _unseen_directions(problem: Problem, params: Array, faint: Array) -> Array:
    """Return rows, ``(batch, p, p)``, that span the directions unseen by the rows which cannot be separated."""
    steps: tuple[Array, ...] = ()
    count = np.full(len(params), -1)
    while True:
        vouch = partial(_vouched, problem.mean, problem.loss, params, faint, steps)
        firm = replace(problem, rows=problem.rows.transform(vouch))
        before, (count,) = (
            count,
            firm.rows.reduce(lambda block: (np.count_nonzero(np.asarray(block.weights), axis=-1),)),
        )
        if (count == before).all():
            break
        _, gradient, matrix = firm.derivatives(params)
        whitener = firm.factor(params, matrix, free=problem.free)[0]
        steps += (-vecmat(matvec(whitener, gradient), whitener),)
    return replace(firm, loss=Gaussian(), rows=firm.rows.transform(_unit_weights)).identified(params)[1]


def _moves_toward_boundary(mean: Mean, loss: Loss, unseen: Array, block: Block) -> Array:
    """Return how far each `unseen` direction moves each row toward its boundary, ``(batch, directions, m)``."""
    x = mean.value_and_jacobian(unseen[:, 0], block)[1]
    moves = unseen @ x
    moves *= np.abs(moves) > _CANCELLED * (np.abs(unseen) @ np.abs(x))
    side = np.sign(weigh(loss.boundary(block), block.weights))  # type: ignore[arg-type]
    return moves * side[..., None, :]


def _margin(problem: Problem, unseen: Array, mixture: Array) -> Array:
    """Return the least move toward its boundary, by a `mixture` of the `unseen` directions, of a row that they see."""
    mean, loss = problem.mean, problem.loss

    def least(block: Block) -> Array:
        toward = _moves_toward_boundary(mean, loss, unseen, block)
        moves = vecmat(mixture, toward)
        moves *= np.abs(moves) > _CANCELLED * vecmat(np.abs(mixture), np.abs(toward))
        return np.where(toward.any(-2), moves, np.inf).min(-1)

    return np.min(list(problem.rows.collapsed().map(least)), axis=0)


def _widest_separation(problem: Problem, unseen: Array) -> Array:
    """Return the mixture of one member's `unseen` directions that moves the most rows, each by at least one."""
    from scipy import optimize, sparse

    mean, loss = problem.mean, problem.loss

    def distinct(block: Block) -> Array:
        toward = _moves_toward_boundary(mean, loss, unseen[None], block)[0]
        return np.unique(toward[:, toward.any(0)].T, axis=0)

    toward = np.concatenate(list(problem.rows.collapsed().map(distinct)))
    # HiGHS's tolerances are absolute, so give it columns and rows of size one.
    units = np.where(toward.any(0), np.abs(toward).max(0), 1)
    scaled = toward / units
    scaled /= np.abs(scaled).max(1, keepdims=True)
    count, size = scaled.shape
    program = optimize.linprog(
        np.r_[np.zeros(size), -np.ones(count)],
        A_ub=sparse.hstack([sparse.csr_array(-scaled), sparse.identity(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * size + [(0, 1)] * count,
    )
    moved = program.x[size:] > _SAFE_FRACTION if program.success else np.zeros(count, bool)
    if not moved.any():
        return np.zeros(size)
    mixture = program.x[:size] / units
    return mixture / (toward[moved] @ mixture).min()


@np.errstate(all="ignore")
def separating_direction(problem: Problem, params: Array, survey: Survey) -> Array:
    """Return a direction, ``(batch, p)``, that moves each separated row's predictor by at least one, or zero."""
    null = _unseen_directions(problem, params, _FAINT * survey.weight / problem.rows.sizes)
    columns = np.flatnonzero(diagonal(null).any(0))
    if not len(columns):
        return np.zeros(params.shape)
    unseen = null[:, columns]
    # The fit has usually run off along a separating direction, and then no program is needed.
    mixture = params[:, columns]
    margin = _margin(problem, unseen, mixture)
    mixture = np.where(margin[:, None] > 0, mixture / margin[:, None], 0)
    for i in np.flatnonzero(margin <= 0):
        mixture[i] = _widest_separation(problem.members(slice(i, i + 1)), unseen[i])
    return vecmat(mixture, unseen)
