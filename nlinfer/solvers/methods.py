"""The algorithms that ``fit(method=)`` names: which problems each serves, and its settings.

To add one, write its `Step` in `nlinfer.solvers.textbook`, and give it a line in `SMOOTH` or `QUANTILE`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import NamedTuple, cast

import numpy as np

from nlinfer.core import Array
from nlinfer.core.problem import Problem
from nlinfer.core.rows import LocalRows
from nlinfer.errors import InputError, check_choice, check_positive, listing
from nlinfer.families.gaussian import Gaussian
from nlinfer.families.quantile import Quantile
from nlinfer.solvers.loop import Solution, Step, iterate
from nlinfer.solvers.smooth.second_order import LevenbergMarquardt, LineSearch, SecondOrder
from nlinfer.solvers.solve import TOLERANCE, default_algorithm, linear_start, solve
from nlinfer.solvers.textbook import quantile, smooth

_FIT_KEYWORDS = ("method", "cov_type", "cluster", "cov_kwds", "use_t", "start_params", "maxiter", "tol")
#: An epoch of stochastic gradients has this many mini-batches by default, each of at most `_MOST_BATCH_ROWS`.
_BATCHES, _MOST_BATCH_ROWS = 16, 1024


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


@dataclass(frozen=True)
class SolverOptions:
    """What a caller of ``fit`` said about the algorithm. By default, nothing."""

    method: str | None = None
    maxiter: int | None = None
    tol: float | None = None
    settings: Mapping[str, object] = field(default_factory=dict)

    @property
    def named(self) -> bool:
        """Whether a particular algorithm was asked for."""
        return self.method is not None or bool(self.settings)


class Need(NamedTuple):
    """What an algorithm asks of a problem, and why it cannot serve one that lacks it."""

    met: Callable[[Problem], bool]
    reason: str


_IN_MEMORY = Need(lambda problem: isinstance(problem.rows, LocalRows), "it needs every row in memory")
_LINEAR = Need(lambda problem: problem.mean.linear, "it needs a mean that is linear in the parameters")
_UNBOUNDED = Need(lambda problem: problem.unbounded, "it cannot keep a quantile fit within bounds")


class Method(NamedTuple):
    """An algorithm.

    Attributes
    ----------
    step : callable or None
        Makes its `Step` from the problem, the tolerance and the settings. None stands for the default solver.
    maxiter, tol
        Its default limits, which suit its rate of convergence.
    settings : tuple of str
        The fields of `Settings` that it reads.
    needs : tuple of Need
    exact, iterates : bool
        Whether it ends on a vertex if the loss has them, and whether its history shows its path.
    """

    step: Callable[[Problem, float, Settings], Step] | None
    maxiter: int
    tol: float
    settings: tuple[str, ...] = ()
    needs: tuple[Need, ...] = ()
    exact: bool = True
    iterates: bool = True


def _sized(step: SecondOrder, settings: Settings) -> Step:
    return step if settings.fixed_step is None else smooth.FixedStep(step, settings.fixed_step)


def _newton(problem: Problem, tol: float, settings: Settings) -> Step:
    return _sized(smooth.Newton("step_weights", tol, downhill=settings.fixed_step is None), settings)


def _scoring(problem: Problem, tol: float, settings: Settings) -> Step:
    return _sized(LineSearch(problem.loss.reweighting, tol), settings)


def _marquardt(problem: Problem, tol: float, settings: Settings) -> Step:
    return LevenbergMarquardt(problem.loss.reweighting, tol)


def _bfgs(problem: Problem, tol: float, settings: Settings) -> Step:
    return _sized(smooth.BFGS(problem.loss.reweighting, tol, scaling=settings.scaling), settings)


def _gradient(problem: Problem, tol: float, settings: Settings) -> Step:
    adaptive = settings.fixed_step is None
    return _sized(smooth.Gradient(problem.loss.reweighting, tol, settings.scaling, adaptive), settings)


def _stochastic(problem: Problem, tol: float, settings: Settings) -> Step:
    nobs = problem.rows.count
    # Beyond a hundred rows, the same fraction of the residuals' length is ever more standard errors.
    judge = LineSearch(problem.loss.reweighting, tol * min(1, 10 / np.sqrt(nobs)))
    rows = settings.batch_size or min(math.ceil(nobs / _BATCHES), _MOST_BATCH_ROWS)
    return smooth.StochasticGradient(judge, min(rows, nobs), settings.seed, settings.fixed_step, settings.scaling)


def _q(problem: Problem) -> float:
    return cast(Quantile, problem.loss).q


def _simplex(problem: Problem, tol: float, settings: Settings) -> Step:
    return quantile.Simplex(_q(problem))


def _reweighted(problem: Problem, tol: float, settings: Settings) -> Step:
    return quantile.Reweighted(_q(problem), tol)


def _admm(problem: Problem, tol: float, settings: Settings) -> Step:
    return quantile.AlternatingDirections(_q(problem), tol)


def _subgradient(problem: Problem, tol: float, settings: Settings) -> Step:
    return quantile.Subgradient(_q(problem), tol, size=settings.step_size, scaling=settings.scaling)


class Suite(NamedTuple):
    """The algorithms for one kind of loss, their start for a linear mean, and why others do not serve it."""

    methods: dict[str, Method]
    start: Callable[[Problem], Array]
    mismatch: str


_STEP = ("line_search", "step_size")
SMOOTH = Suite(
    {
        "newton": Method(_newton, 1000, TOLERANCE, _STEP),
        "gauss-newton": Method(_scoring, 1000, TOLERANCE, _STEP),
        "lm": Method(_marquardt, 1000, TOLERANCE),
        "irls": Method(_scoring, 1000, TOLERANCE, _STEP),
        "bfgs": Method(_bfgs, 5000, 1e-8, (*_STEP, "scaling")),
        "gradient": Method(_gradient, 20_000, 1e-7, (*_STEP, "scaling")),
        "sgd": Method(_stochastic, 1000, 0.01, (*_STEP, "scaling", "batch_size", "seed"), (_IN_MEMORY,)),
    },
    linear_start,
    "it is for the piecewise linear loss of lad and quantreg, and this loss is smooth",
)
_PLAIN = (_IN_MEMORY, _UNBOUNDED)
QUANTILE = Suite(
    {
        "interior-point": Method(None, 1000, TOLERANCE),
        "simplex": Method(_simplex, 10, 0, needs=(_LINEAR, *_PLAIN), iterates=False),
        "irls": Method(_reweighted, 10_000, 1e-5, needs=_PLAIN, exact=False),
        "proximal": Method(_admm, 20_000, 1e-5, needs=(_LINEAR, *_PLAIN), exact=False),
        "subgradient": Method(_subgradient, 20_000, 5e-3, ("step_size", "scaling"), _PLAIN, exact=False),
    },
    lambda problem: solve(replace(problem, loss=Gaussian())).params,
    "it needs a smooth loss, and a quantile's has a kink wherever a residual is zero",
)
_PENALISED = ("coordinate", "proximal")


def _suite(problem: Problem) -> Suite:
    return SMOOTH if problem.loss.smooth else QUANTILE


def _obstacle(problem: Problem, name: str) -> str | None:
    """Say why the algorithm cannot serve `problem`, if it cannot."""
    suite = _suite(problem)
    if name not in suite.methods:
        return "it is for a penalised fit, which needs fit_regularized" if name in _PENALISED else suite.mismatch
    return next((need.reason for need in suite.methods[name].needs if not need.met(problem)), None)


def available(problem: Problem) -> list[str]:
    """Name the algorithms that can serve `problem`."""
    return [name for name in _suite(problem).methods if _obstacle(problem, name) is None]


def _choose(problem: Problem, name: str, settings: Mapping[str, object]) -> Method:
    """Return the named algorithm, having checked that it serves `problem` and takes the `settings`."""
    if name not in [*SMOOTH.methods, *QUANTILE.methods, *_PENALISED]:
        check_choice("method", name, available(problem))
    if reason := _obstacle(problem, name):
        raise InputError(f"method {name!r} cannot fit this model: {reason}. Use {listing(available(problem))}.")
    methods = _suite(problem).methods
    for setting in settings:
        takers = [other for other in available(problem) if setting in methods[other].settings]
        if takers and name not in takers:
            raise InputError(f"method {name!r} has no setting {setting!r}; it belongs to {listing(takers)}.")
        check_choice("keyword", setting, [*_FIT_KEYWORDS, *methods[name].settings])
    if settings.get("line_search") and settings.get("step_size"):
        raise InputError("step_size fixes the step, so it cannot go with line_search=True. Give one of them.")
    return methods[name]


def run(problem: Problem, start: Array | None, options: SolverOptions) -> Solution:
    """Minimise `problem` as the `options` ask, from `start`, ``(batch, p)``, which only a nonlinear mean needs."""
    if not options.named:
        return solve(problem, start, options.maxiter, options.tol)
    name = options.method or default_algorithm(problem)[0]
    method = _choose(problem, name, options.settings)
    settings = Settings(**options.settings)  # type: ignore[arg-type]
    if method.step is None or not problem.free.any():
        return solve(problem, start, options.maxiter, options.tol)
    step = method.step(problem, method.tol if options.tol is None else options.tol, settings)
    start = _suite(problem).start(problem) if start is None else start
    solution = iterate(problem, step, start, method.maxiter if options.maxiter is None else options.maxiter)
    history = solution.history if method.iterates else solution.history[-1:]
    return replace(solution, history=history, exact=method.exact, method=name)
