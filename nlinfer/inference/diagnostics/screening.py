"""What may be wrong with each of a batch of dose-response curves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.curves import Expression
from nlinfer.core.distributions import critical_value, f_tail
from nlinfer.core.linalg import EPS, times, weigh
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, row_weights
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.estimate import Estimate, batch_size
from nlinfer.inference.hypotheses.flatness import Fitter
from nlinfer.solvers.solve import solve

#: The level of a midpoint's interval, and of the test for an outlier over all of a group's rows.
_ALPHA = 0.05
#: A plateau moves by at most the first fraction of the curve's range, across the second fraction of the inputs.
_PLATEAU_MOVEMENT, _PLATEAU_INPUTS = 0.1, 0.2
#: Of a longer group, only this many rows, with the largest residuals, are left out in turn.
_SUSPECTS = 24
#: This many rows of the largest residuals, and as many of the most leverage, also get a search for starts.
_SEARCHED = 2
#: The local refits need only the loss, to a few digits.
_ITERATIONS, _TOLERANCE = 30, 1e-3


class DoseResponse(NamedTuple):
    """The logarithms of a named curve's dose and of its midpoint, as expressions in its parameters and columns."""

    dose: Expression
    midpoint: Expression


def _rows(estimate: Estimate) -> tuple[Block, Array]:
    """Return a batch's rows, and mark those that are not padding, ``(batch, m)``."""
    block = estimate.problem.rows.whole()
    return block, np.broadcast_to(row_weights(block) > 0, (len(estimate.params), block.y.shape[-1]))


@np.errstate(all="ignore")
def out_of_range(covariance: FitCovariance, curve: DoseResponse) -> Array:
    """Mark the fits whose midpoint's Wald interval, on the log scale, is unknown or not within the positive doses."""
    estimate = covariance.estimate
    block, real = _rows(estimate)
    doses = curve.dose.value(estimate.params, block)
    doses = np.where(real & np.isfinite(doses), doses, np.nan)
    midpoint, jacobian = (part[..., 0] for part in curve.midpoint.value_and_jacobian(estimate.params, block))
    margin = (critical_value(covariance.df(jacobian[:, None]), _ALPHA) * covariance.errors(jacobian[:, None]))[:, 0]
    return ~((midpoint - margin >= np.fmin.reduce(doses, -1)) & (midpoint + margin <= np.fmax.reduce(doses, -1)))


@np.errstate(all="ignore")
def no_plateau(estimate: Estimate, curve: DoseResponse | None) -> Array:
    """Mark the fits that are still moving at their highest doses, or else the highest values of their first column."""
    block, real = _rows(estimate)
    inputs = block.x[..., 0, :] if curve is None else curve.dose.value(estimate.params, block)
    inputs = np.where(real, inputs, np.nan)
    order = np.argsort(inputs)
    fitted = np.where(real, estimate.problem.mean.value(estimate.params, block), np.nan)
    inputs, fitted = (np.take_along_axis(part, order, -1) for part in (inputs, fitted))
    rank = np.cumsum(np.diff(inputs, prepend=np.nan) > 0, -1) + 1
    distinct = rank[:, -1:]
    highest = np.where(rank > distinct - np.maximum(np.round(_PLATEAU_INPUTS * distinct), 2), fitted, np.nan)
    movement, whole = (np.fmax.reduce(part, -1) - np.fmin.reduce(part, -1) for part in (highest, fitted))
    return movement > _PLATEAU_MOVEMENT * whole


def _without(estimate: Estimate, rows: Array, chosen: Array, refit: Callable[[Problem, Array], Array]) -> Array:
    """Return the loss of each `chosen` member refitted without each of its `rows`, ``(batch, k)``; else infinity."""
    problem, real = estimate.problem, _rows(estimate)[1]
    member, place = np.nonzero(np.take_along_axis(real, rows, -1) & chosen[:, None])
    losses, room = np.full(rows.shape, np.inf), batch_size(real.shape[1])
    for start in range(0, len(member), room):
        index = member[start : start + room], place[start : start + room]
        part = problem.members(index[0])
        block, kept = part.rows.whole(), np.arange(real.shape[1]) != rows[index][:, None]
        block = block.take_by_member(np.nonzero(kept)[1].reshape(len(kept), -1))
        losses[index] = np.fmin(refit(replace(part, rows=LocalRows(block)), estimate.params[index[0]]), np.inf)
    return losses


def _locally(problem: Problem, start: Array) -> Array:
    return solve(problem, start, _ITERATIONS, _TOLERANCE).value


@np.errstate(all="ignore")
def outlier(estimate: Estimate, fit: Fitter) -> Array:
    """Mark the fits whose loss falls significantly, by Bonferroni's bound, when they are refitted without some row."""
    problem, (block, real) = estimate.problem, _rows(estimate)
    spare = estimate.nobs - problem.free.sum() - 1
    testable = (spare > 0) & np.isfinite(estimate.solution.value)

    def significant(losses: Array) -> Array:
        statistic = spare * (estimate.solution.value / losses.min(-1) - 1)
        return testable & (f_tail(statistic, 1, np.maximum(spare, 1)) < _ALPHA / estimate.nobs)

    eta, jacobian = problem.mean.value_and_jacobian(estimate.params, block)
    terms = problem.loss.derivatives(block, eta)
    leverage = weigh(((estimate.whitener @ jacobian) ** 2).sum(-2), times(terms.information, block.weights))
    misfit = weigh(terms.value, block.weights) / np.maximum(1 - leverage, EPS)
    by_misfit, by_leverage = (np.argsort(np.where(real, -part, np.inf)) for part in (misfit, leverage))
    found = significant(_without(estimate, by_misfit[:, :_SUSPECTS], testable, _locally))
    # A curve that has bent to meet an outlier does not unbend by small steps, so the likeliest rows get a new search.
    likeliest = np.hstack([by_misfit[:, :_SEARCHED], by_leverage[:, :_SEARCHED]])
    return found | significant(_without(estimate, likeliest, testable & ~found, lambda part, _: fit(part)))
