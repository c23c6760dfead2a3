"""A shortcut for a design with a wide factor: absorb it, and then write its effects as the dummies' coefficients.

It serves only the ordinary case. Aliased columns, empty levels, and any separation but that of whole levels take the
usual way.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.effects import Factors, level_key
from nlinfer.core.linalg import EPS, reciprocal
from nlinfer.core.means import Linear
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, row_weights
from nlinfer.families.base import Family
from nlinfer.families.exponential import ExponentialFamily
from nlinfer.inference.absorbed import FAR, AbsorbedEstimate, Concentrated
from nlinfer.inference.covariance.wide_factor import WideEstimate
from nlinfer.inference.separation import without_separated
from nlinfer.models.absorbed import Absorbing
from nlinfer.solvers.absorbed import fit_effects
from nlinfer.solvers.methods import SolverOptions
from nlinfer.solvers.set_aside import Limits, one_sided

#: An ordinary fit converges well within this many iterations.
_ITERATIONS = 25


def _suits(model: Absorbing, start: object, options: SolverOptions) -> bool:
    problem, family = model.problem, model.family
    if type(problem.mean) is not Linear or len(problem.mean.dummies) < thresholds.WIDE_LEVELS:
        return False
    large = problem.rows.count > max(thresholds.EXACT_DF_ROWS, thresholds.WIDE_ENTRIES / problem.mean.size)
    as_default = start is None and not options.named and options.maxiter is None and options.tol is None
    smooth = isinstance(family, ExponentialFamily) and not family.observed_bread and model._nuisance() is None
    in_memory = isinstance(problem.rows, LocalRows) and "freq_weights" not in model.sample.sources
    return large and as_default and smooth and in_memory and problem.bounds is None


def _indicators(mean: Linear, contrasts: Array) -> tuple[Array, Array] | None:
    """Return each level's indicator as a combination of the columns, and its own column; None if there is no such."""
    baseline = contrasts.sum(0) == 0
    if np.count_nonzero(baseline) != mean.intercept or (contrasts.sum(1) != 1).any():
        return None
    indicators = np.zeros((len(baseline), mean.size))
    indicators[:, mean.dummies] = contrasts.T
    indicators[baseline] = np.eye(1, mean.size) - indicators.sum(0)
    return indicators, indicators.argmax(1)


def _narrow_estimate(family: Family, block: Block, factors: Factors, sides: Array) -> AbsorbedEstimate | None:
    """Fit with the factor absorbed, and without the levels that lie on the boundaries `sides`."""
    if sides.any():
        block = block._replace(weights=row_weights(block) * (sides == 0).take(block.extras[level_key(0)]))
    rows, size = LocalRows(block), block.x.shape[0]
    fit = fit_effects(family, rows, factors, maxiter=_ITERATIONS, trace=True)
    if not fit.solution.converged[0] or not fit.whitener.diagonal().all():
        return None
    mean = Concentrated(size, fit=fit, factors=factors, loss=family, rows=rows)
    return AbsorbedEstimate.of(mean, rows, Limits(np.zeros(factors.size)))


def _at_limits(narrow: AbsorbedEstimate, sides: Array) -> Array:
    """Return the effects, with those of levels on a boundary so far out that each of their rows is at its limit."""
    mean, effects = narrow.mean, narrow.mean.fit.effects
    if not sides.any():
        return effects

    def extremes(block: Block) -> tuple[float, float]:
        eta = mean.tangent(narrow.params[0], block)
        return eta.min(), eta.max()

    return effects + sides * (np.ptp(list(mean.rows.map(extremes))) + FAR)


def _with_dummies(
    problem: Problem, narrow: AbsorbedEstimate, coding: tuple[Array, Array], sides: Array
) -> WideEstimate:
    """Write a `narrow` estimate in the coefficients of the whole `problem`."""
    fit, size, (indicators, columns) = narrow.mean.fit, problem.mean.size, coding
    others = np.delete(np.arange(size), columns)
    own = np.eye(size)[others]
    within, totals = own - fit.shifts @ indicators, narrow.mean.factors.largest_totals(fit.weights)
    whitener, null = np.empty((size, size)), np.zeros((size, size))
    whitener[columns], whitener[others] = indicators * np.sqrt(reciprocal(totals))[:, None], fit.whitener @ within
    null[columns[sides != 0]] = indicators[sides != 0]
    squares = np.zeros(size)  # of the columns' lengths, to the accuracy that their rounding needs
    squares[columns] = totals
    squares[others] = np.square(fit.shifts) @ totals + np.square(np.linalg.inv(fit.whitener)).sum(1)
    params = fit.solution.params @ within + _at_limits(narrow, sides) @ indicators
    steps = zip(fit.solution.history, fit.path, strict=True)
    history = [(value, slopes @ own + effects @ indicators) for (value, slopes), effects in steps]
    separating, informative = (sides @ indicators)[None], problem.rows
    if sides.any():
        informative = informative.transform(partial(without_separated, problem.mean, separating))
    return WideEstimate(
        problem,
        replace(fit.solution, params=params, history=history),
        informative,
        whitener[None],
        null[None],
        np.zeros(params.shape, bool),
        EPS * np.abs(params) @ np.sqrt(squares),
        separating,
        narrow=narrow,
        columns=columns,
        others=others,
    )


def eliminate_factor(model: Absorbing, start: object, options: SolverOptions) -> tuple[WideEstimate, list[str]] | None:
    """Return the model's estimate and its notes, or None if the shortcut does not serve."""
    if not _suits(model, start, options):
        return None
    problem, family, block = model.problem, model.family, model.sample._block
    assert isinstance(problem.mean, Linear)
    codes, contrasts, others = block.x.around(problem.mean.dummies.start)
    if not others.shape[0] or (coding := _indicators(problem.mean, contrasts)) is None:
        return None
    block = block._replace(x=others).with_extras(**{level_key(0): codes})
    factors = Factors([codes], [contrasts.shape[1]])
    sides = np.zeros(factors.size)
    if family.receding:
        sides += one_sided(family, LocalRows(block).without_design(), factors.sizes)
    if sides.all() or not factors.counts[0].all():
        return None
    if (narrow := _narrow_estimate(family, block, factors, sides)) is None:
        return None
    estimate = _with_dummies(problem, narrow, coding, sides)
    return estimate, model._notes(estimate, [])
