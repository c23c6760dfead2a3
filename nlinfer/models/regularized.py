"""Ridge, lasso and elastic-net fits of any model with a linear predictor."""

from __future__ import annotations

import copy
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nlinfer.core import Array
from nlinfer.core.means import Linear
from nlinfer.core.nuisance import Learned
from nlinfer.core.penalty import Penalty, Standardizer
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.core.threads import progress, serial_blas
from nlinfer.errors import ConvergenceWarning, InputError, listing, warn
from nlinfer.models.solving import SolvableModel
from nlinfer.results.penalized import PenaltyPath
from nlinfer.solvers.fenced import excess_loss, fit_within_fences
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.methods import SolverOptions
from nlinfer.solvers.penalized.path import Penalized, dealt
from nlinfer.solvers.penalized.quantile import penalized_kind
from nlinfer.solvers.solve import solve

M = TypeVar("M", bound=SolvableModel)

#: With fewer rows than this for each parameter, the plain fit's residuals are no guide to a nuisance parameter.
_ROWS_PER_PARAMETER = 2


def _constant(block: Block) -> Block:
    return block._replace(x=np.ones((1, len(block.y))))


def with_nuisance_held(model: M) -> M:
    """Return the model with any nuisance parameter held, so that every strength and fold has the same loss.

    It is learned from the plain fit, or where the rows are too few for that, from a constant's.
    """
    problem, nuisance = model.problem, model._nuisance()
    if model.family.penalized:
        raise InputError("this fit has Firth's penalty already. Leave out firth=True to use another.")
    if nuisance is None or not problem.mean.linear:
        return model
    if problem.rows.count < _ROWS_PER_PARAMETER * problem.mean.size:
        problem = replace(problem, mean=Linear(1), rows=problem.rows.transform(_constant))
    with serial_blas():
        estimate = model._estimate(problem).estimate
    held = copy.copy(model)
    held.problem = nuisance.impose(model.problem, estimate.params, cast(Learned, estimate.nuisance).state)
    return held


def _prepare(
    model: SolvableModel, L1_wt: float, standardize: bool, method: str | None = None, factors: Array | float = 1.0
) -> tuple[Penalized, Standardizer]:
    """Return the model's problem in working columns, and the map back from them."""
    model._check_single()
    problem = model.problem
    if not problem.mean.linear:
        raise InputError("a penalty needs a linear predictor. To restrain a curve, give nls bounds= or fixed=.")
    if not (isinstance(L1_wt, Real) and 0 <= L1_wt <= 1):
        raise InputError(f"L1_wt must lie between 0, for ridge, and 1, for the lasso; got {L1_wt!r}.")
    kind = penalized_kind(problem.loss)
    if method is not None and method not in kind.methods:
        raise InputError(
            f"method {method!r} cannot fit this penalised model: {kind.mismatch}. Use {listing(kind.methods)}."
        )
    scaler = Standardizer.learn(problem.rows, standardize)
    penalised = factors * ~scaler.intercept
    # Once centred, no column is a dummy.
    working = replace(problem, mean=Linear(problem.mean.size), rows=problem.rows.transform(scaler.apply))
    return kind(
        working, Penalty(L1_wt * penalised, (1 - L1_wt) * penalised), scaler.total, method or kind.methods[0]
    ), scaler


def _strengths(name: str, given: ArrayLike) -> Array:
    values = np.asarray(given)
    if values.dtype.kind not in "fiu" or not values.size or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"{name} must be zero or more{', or be the text cv' * (name == 'alpha')}; got {given!r}.")
    return values.astype(float)


def _cross_validate(penalized: Penalized, sd: Array, folds: int, seed: int) -> pd.DataFrame:
    problem = penalized.problem
    if not (isinstance(folds, Integral) and 2 <= folds <= problem.rows.count):
        raise InputError(f"folds must be a whole number from 2 to the {problem.rows.count} rows; got {folds!r}.")
    alphas, folded = penalized.alphas(sd), replace(problem, rows=dealt(problem.rows, folds, seed))
    loss, error = replace(penalized, problem=folded).cross_validate(alphas, folds)
    return pd.DataFrame({"loss": loss, "std_error": error}, pd.Index(alphas, name="alpha"))


def fit(
    model: SolvableModel,
    alpha: ArrayLike,
    L1_wt: float,
    standardize: bool,
    folds: int | None,
    seed: int,
    options: SolverOptions,
) -> tuple[Solution, dict[str, Any], pd.DataFrame | None, float]:
    """Return a penalised solution, its settings, any cross-validation, and the total weight."""
    method, maxiter, tol = options.method, options.maxiter, options.tol
    choosing = isinstance(alpha, str) and alpha == "cv"
    given = np.ones(()) if choosing else _strengths("alpha", alpha)
    if given.shape not in ((), (len(model.exog_names),)):
        raise InputError("alpha takes one value, or one for each parameter. For several fits, use regularization_path.")
    strength, folds = float(given.max()), min(10, model.problem.rows.count) if folds is None else folds

    def attempt(problem: Problem) -> tuple[tuple[Solution, float, pd.DataFrame | None], Array]:
        fenced = replace(penalized, problem=problem, maxiter=maxiter, tol=tol)
        cv = _cross_validate(fenced, scaler.sd, folds, seed) if choosing else None
        chosen = strength if cv is None else float(cv["loss"].idxmin())
        found = next(fenced.path([chosen])) if chosen else solve(problem, None, maxiter, tol)
        return (replace(found, value=found.value + excess_loss(problem, found.params)), chosen, cv), found.params

    with serial_blas(), np.errstate(all="ignore"):
        penalized, scaler = _prepare(model, L1_wt, standardize, method, given / (strength or 1))
        solution, chosen, cv = fit_within_fences(penalized.problem, model.sample.span, attempt)
    alpha = chosen if choosing else alpha
    history = [(value, scaler.restore(point)) for value, point in solution.history]
    solution = replace(solution, params=scaler.restore(solution.params), history=history)
    settings = {"alpha": alpha, "L1_wt": L1_wt, "standardize": standardize, "method": penalized.method, "folds": folds}
    return solution, settings, cv, scaler.total


def path(model: SolvableModel, alphas: ArrayLike | None, L1_wt: float, standardize: bool) -> PenaltyPath:
    """Return the fits at many strengths."""
    model = with_nuisance_held(model)
    given = None if alphas is None else np.unique(_strengths("alphas", alphas))[::-1]

    def attempt(problem: Problem) -> tuple[tuple[Array, list[Solution]], Array]:
        fenced = replace(penalized, problem=problem)
        strengths = fenced.alphas(scaler.sd) if given is None else given
        found = list(progress(fenced.path(strengths), len(strengths), "path"))
        return (strengths, found), found[-1].params

    with serial_blas(), np.errstate(all="ignore"):
        penalized, scaler = _prepare(model, L1_wt, standardize)
        alphas, fits = fit_within_fences(penalized.problem, model.sample.span, attempt)
    if failed := [alpha for alpha, fit in zip(alphas.tolist(), fits, strict=True) if not fit.converged[0]]:
        warn(f"The fits at alpha = {listing(failed)} did not converge.", ConvergenceWarning)
    params = scaler.restore(np.vstack([fit.params for fit in fits]))
    return PenaltyPath(pd.DataFrame(params, pd.Index(alphas, name="alpha"), model.labels.copy()))
