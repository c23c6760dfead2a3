"""The algorithms that ``fit(method=)`` names: which problems each serves, and its settings."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.losses import Huber, Quantile, Squared
from nlinfer.core.problem import Problem
from nlinfer.core.rows import LocalRows
from nlinfer.errors import InputError, check_choice, check_positive, listing
from nlinfer.solvers import nonsmooth, smooth
from nlinfer.solvers.loop import Solution, Step, iterate
from nlinfer.solvers.newton import LevenbergMarquardt, LineSearch, SecondOrder
from nlinfer.solvers.solve import TOLERANCE, linear_start, solve


class Method(NamedTuple):
    """An algorithm's default limits, and the `Settings` that it reads."""

    maxiter: int
    tol: float
    settings: tuple[str, ...] = ()


_STEP = ("line_search", "step_size")
SMOOTH = {
    "newton": Method(1000, TOLERANCE, _STEP),
    "gauss-newton": Method(1000, TOLERANCE, _STEP),
    "lm": Method(1000, TOLERANCE),
    "irls": Method(1000, TOLERANCE, _STEP),
    "bfgs": Method(5000, 1e-8, (*_STEP, "scaling")),
    "gradient": Method(20_000, 1e-7, (*_STEP, "scaling")),
    "sgd": Method(1000, 0.01, (*_STEP, "scaling", "batch_size", "seed")),
}
QUANTILE = {
    "interior-point": Method(1000, TOLERANCE),
    "simplex": Method(10, 0),
    "irls": Method(10_000, 1e-5),
    "proximal": Method(20_000, 1e-5),
    "subgradient": Method(20_000, 5e-3, ("step_size", "scaling")),
}
_FIT_KEYWORDS = ("method", "cov_type", "cluster", "cov_kwds", "use_t", "start_params", "maxiter", "tol")


@dataclass(frozen=True)
class Settings:
    """The keywords of ``fit`` that change an algorithm."""

    line_search: bool = True
    step_size: float | None = None
    scaling: bool = True
    batch_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("line_search", self.line_search, (True, False))
        check_choice("scaling", self.scaling, (True, False))
        check_positive("step_size", self.step_size)
        for name, value, least in (("batch_size", self.batch_size, 1), ("seed", self.seed, 0)):
            if value is not None and not (isinstance(value, Integral) and value >= least):
                raise InputError(f"{name} must be a whole number, {least} or more; got {value!r}.")

    @property
    def fixed_step(self) -> float | None:
        """The constant step size, or None if the algorithm chooses its own."""
        return self.step_size or (None if self.line_search else 1.0)


def default_method(problem: Problem) -> str:
    """Name the algorithm that `solve` uses."""
    if isinstance(problem.loss, Quantile):
        return "interior-point"
    if not problem.mean.linear:
        return "lm"
    return "irls" if problem.loss.known_scale else "newton"


def _family(problem: Problem) -> dict[str, Method]:
    return QUANTILE if isinstance(problem.loss, Quantile) else SMOOTH


def _obstacle(problem: Problem, method: str) -> str | None:
    """Say why `method` cannot serve `problem`, if it cannot."""
    family = _family(problem)
    if method == "coordinate" or (method == "proximal" and family is SMOOTH):
        return "it is for a penalised fit, which needs fit_regularized"
    if method not in family and family is QUANTILE:
        return "it needs a smooth loss, and a quantile's has a kink wherever a residual is zero"
    if method not in family:
        return "it is for the piecewise linear loss of lad and quantreg, and this loss is smooth"
    alternative = family is QUANTILE and method != "interior-point"
    if (alternative or method == "sgd") and not isinstance(problem.rows, LocalRows):
        return "it needs every row in memory"
    if method in ("simplex", "proximal") and not problem.mean.linear:
        return "it needs a mean that is linear in the parameters"
    if alternative and not problem.unbounded:
        return "it cannot keep a quantile fit within bounds"
    return None


def available(problem: Problem) -> list[str]:
    """Name the algorithms that can serve `problem`."""
    return [method for method in _family(problem) if _obstacle(problem, method) is None]


def _smooth_step(problem: Problem, method: str, tol: float, settings: Settings) -> Step:
    # Huber's working weights are all one; its reweighting is by psi(e) / e.
    weight = "guarded" if isinstance(problem.loss, Huber) else "information"
    size, nobs = settings.fixed_step, problem.rows.count
    if method == "sgd":
        # At many rows a small share of the residuals' length is still many standard errors.
        judge = LineSearch(weight, tol * min(1, 10 / np.sqrt(nobs)))
        batch_size = min(settings.batch_size or min(-(-nobs // 16), 1024), nobs)
        return smooth.StochasticGradient(judge, batch_size, settings.seed, size, settings.scaling)
    steps: dict[str, SecondOrder] = {
        "newton": smooth.Newton("guarded", tol, downhill=size is None),
        "gauss-newton": LineSearch(weight, tol),
        "lm": LevenbergMarquardt(weight, tol),
        "irls": LineSearch(weight, tol),
        "bfgs": smooth.BFGS(weight, tol, scaling=settings.scaling),
        "gradient": smooth.Gradient(weight, tol, scaling=settings.scaling, adaptive=size is None),
    }
    return steps[method] if size is None else smooth.FixedStep(steps[method], size)


def _quantile_step(q: float, method: str, tol: float, settings: Settings) -> Step:
    steps: dict[str, Step] = {
        "simplex": nonsmooth.Simplex(q),
        "irls": nonsmooth.Reweighted(q, tol),
        "proximal": nonsmooth.AlternatingDirections(q, tol),
        "subgradient": nonsmooth.Subgradient(q, tol, size=settings.step_size, scaling=settings.scaling),
    }
    return steps[method]


def _choose(problem: Problem, method: str, options: dict[str, Any]) -> Method:
    """Return the defaults of `method`, having checked that it serves `problem` and takes the `options`."""
    if method not in [*SMOOTH, *QUANTILE, "coordinate"]:
        check_choice("method", method, available(problem))
    if reason := _obstacle(problem, method):
        raise InputError(f"method {method!r} cannot fit this model: {reason}. Use {listing(available(problem))}.")
    family = _family(problem)
    for option in options:
        takers = [name for name in available(problem) if option in family[name].settings]
        if takers and method not in takers:
            raise InputError(f"method {method!r} has no setting {option!r}; it belongs to {listing(takers)}.")
        check_choice("keyword", option, [*_FIT_KEYWORDS, *family[method].settings])
    if options.get("line_search") and options.get("step_size"):
        raise InputError("step_size fixes the step, so it cannot go with line_search=True. Give one of them.")
    return family[method]


def run(
    problem: Problem, method: str, start: Array | None, maxiter: int | None, tol: float | None, **options: Any
) -> Solution:
    """Minimise `problem` by the named algorithm, from `start`, ``(batch, p)``, which only a nonlinear mean needs."""
    defaults, settings = _choose(problem, method, options), Settings(**options)
    if method == "interior-point" or not problem.free.any():
        return solve(problem, start, maxiter, tol)
    maxiter, tol = defaults.maxiter if maxiter is None else maxiter, defaults.tol if tol is None else tol
    if not isinstance(problem.loss, Quantile):
        step = _smooth_step(problem, method, tol, settings)
        return iterate(problem, step, linear_start(problem) if start is None else start, maxiter)
    start = solve(replace(problem, loss=Squared())).params if start is None else start
    solution = iterate(problem, _quantile_step(problem.loss.q, method, tol, settings), start, maxiter)
    if method == "simplex":
        return replace(solution, history=solution.history[-1:])
    return replace(solution, exact=False)
