"""A shortcut for a design with a wide factor: absorb it, and then write its effects as the dummies' coefficients.

It serves only the ordinary case. Aliased columns, empty levels and separation take the usual way.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.effects import Factors, level_key
from nlinfer.core.linalg import EPS
from nlinfer.core.means import Linear
from nlinfer.core.problem import Problem
from nlinfer.core.rows import LocalRows
from nlinfer.families.exponential import ExponentialFamily
from nlinfer.inference.absorbed import AbsorbedEstimate, Concentrated
from nlinfer.inference.covariance.wide_factor import WideEstimate
from nlinfer.models.absorbed import Absorbing
from nlinfer.solvers.absorbed import fit_effects
from nlinfer.solvers.methods import SolverOptions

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
    indicators[baseline] = np.eye(mean.size)[0] - indicators.sum(0)
    return indicators, indicators.argmax(1)


def _triangular(whitener: Array) -> tuple[Array, Array]:
    """Write any whitener as a rotation of the lower-triangular one."""
    rotation, lower = (part[::-1, ::-1] for part in np.linalg.qr(whitener[::-1, ::-1]))
    signs = np.sign(lower.diagonal())
    return rotation * signs, lower * signs[:, None]


def eliminate_factor(model: Absorbing, start: object, options: SolverOptions) -> tuple[WideEstimate, list[str]] | None:
    """Return the model's estimate and its notes, or None if the shortcut does not serve."""
    if not _suits(model, start, options):
        return None
    problem, family, block = model.problem, model.family, model.sample._block
    assert isinstance(problem.mean, Linear)
    codes, contrasts, others = block.x.around(problem.mean.dummies.start)
    if not others.shape[0] or (coding := _indicators(problem.mean, contrasts)) is None:
        return None
    indicators, columns = coding
    block = block._replace(x=others).with_extras(**{level_key(0): codes})
    factors, side = Factors([codes], [len(columns)]), family.boundary(block)
    if (factors.counts[0] == (0 if side is None else np.abs(np.bincount(codes, side, factors.size)))).any():
        return None
    rows = LocalRows(block)
    fit = fit_effects(family, rows, factors, maxiter=_ITERATIONS, trace=True)
    if not fit.solution.converged[0] or not fit.whitener.diagonal().all():
        return None

    size = others.shape[0]
    mean = Concentrated(size, fit=fit, factors=factors, loss=family, rows=rows)
    nothing, rounding = np.zeros((1, size)), np.array([fit.rounding])
    parts = fit.whitener[None], fit.null[None], nothing != 0, rounding, nothing
    narrow = AbsorbedEstimate(
        Problem(mean, family, rows),
        fit.solution,
        rows,
        *parts,
        mean=mean,
        limits=np.zeros(0),
        absorbed_rank=len(columns),
    )
    own = np.delete(np.eye(problem.mean.size), columns, 0)
    within = own - fit.shifts @ indicators
    totals = factors.weights(0, fit.weights)
    rotation, whitener = _triangular(np.vstack([indicators / np.sqrt(totals)[:, None], fit.whitener @ within]))
    params = fit.solution.params @ within + fit.effects @ indicators
    steps = zip(fit.solution.history, fit.path, strict=True)
    history = [(value, slopes @ own + effects @ indicators) for (value, slopes), effects in steps]
    nothing = np.zeros(params.shape)
    estimate = WideEstimate(
        problem,
        replace(fit.solution, params=params, history=history),
        problem.rows,
        whitener[None],
        np.zeros((1, *whitener.shape)),
        nothing != 0,
        EPS * np.abs(params) @ np.linalg.norm(np.linalg.inv(whitener), axis=1),
        nothing,
        narrow=narrow,
        rotation=rotation,
        columns=columns,
    )
    return estimate, model._notes(estimate, [])
