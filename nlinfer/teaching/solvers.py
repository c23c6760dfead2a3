"""Several algorithms on one model, from one start."""

from __future__ import annotations

import importlib
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.linalg import inverse
from nlinfer.core.problem import Problem
from nlinfer.core.threads import progress, serial_blas
from nlinfer.errors import InputError, check_choice
from nlinfer.inference.estimate import Estimate
from nlinfer.models.parametric import Model
from nlinfer.models.solving import Start
from nlinfer.report.plots import solver_paths as paths
from nlinfer.solvers import methods as algorithms
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.methods import SolverOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Names of methods, or the keywords of ``fit`` under labels of the user's choice.
Methods = str | Sequence[str] | Mapping[str, Mapping[str, Any]] | None
#: The contours' grid has this many points a side.
_GRID = 61


class Runs(NamedTuple):
    """The default fit, and each algorithm's solution and seconds by its label."""

    best: Estimate
    solutions: dict[str, Solution]
    seconds: dict[str, float]

    def gap(self, value: Array) -> Array:
        """Return how far `value` is above the lowest loss found, as a fraction of that loss unless it is zero."""
        lowest = np.nanmin([solution.value[0] for solution in (self.best.solution, *self.solutions.values())])
        return (value - lowest) / (lowest if lowest > 100 * self.best.rounding[0] else 1)


def _run_all(model: Model, methods: Methods, start_params: Start, options: dict[str, Any]) -> Runs:
    if not isinstance(model, Model):
        raise InputError(
            f"give a parametric model before it is fitted, such as nlinfer.poisson(...); got {type(model).__name__}."
        )
    model._check_single()
    with serial_blas():
        best = model._estimate(model.problem).estimate
        problem, start = best.problem, model._start(start_params)
        if start is None and not problem.mean.linear:
            start = 1.2 * best.params  # the search for starts would hand every algorithm the answer
        if not isinstance(methods, Mapping):
            names = algorithms.available(problem) if methods is None else np.atleast_1d(methods).tolist()
            methods = {name: {"method": name} for name in names}
        runs = Runs(best, {}, {})
        for label, keywords in methods.items():
            settings = {**options, **keywords}
            method = settings.pop("method", best.solution.method)
            asked = SolverOptions(method, settings.pop("maxiter", None), settings.pop("tol", None), settings)
            if method == "simplex":
                importlib.import_module("scipy.optimize")  # loading HiGHS is not part of its time
            began = time.perf_counter()
            runs.solutions[label] = algorithms.run(problem, start, asked)
            runs.seconds[label] = time.perf_counter() - began
    return runs


def compare_solvers(
    model: Model, methods: Methods = None, *, start_params: Start = None, **options: Any
) -> pd.DataFrame:
    """Run several algorithms on one model, and tabulate their work and their accuracy.

    Parameters
    ----------
    model : Model
        Not yet fitted.
    methods : list of str, or dict, optional
        By default, all that serve the model. A dict gives each label its keywords of ``fit``, as in
        ``{"unscaled": {"method": "gradient", "scaling": False}}``.
    start_params : array, Series or dict, optional
        By default the model's usual start; for `nls`, 20% beyond the optimum in every parameter.
    **options
        ``maxiter``, ``tol`` or settings for every algorithm.

    Returns
    -------
    DataFrame
        A row for each algorithm: iterations, seconds, objective, gap (the objective's relative excess over
        the optimum) and converged.

    Examples
    --------
    >>> data = nlinfer.datasets.load("ships")
    >>> model = nlinfer.poisson("incidents ~ type", data)
    >>> nlinfer.teaching.compare_solvers(model, ["newton", "bfgs"]).converged.tolist()
    [True, True]
    """
    runs = _run_all(model, methods, start_params, options)
    rows = {
        label: (
            solution.iterations[0],
            runs.seconds[label],
            runs.best.family.multiple * solution.value[0],
            runs.gap(solution.value[0]),
            solution.converged[0],
        )
        for label, solution in runs.solutions.items()
    }
    columns = ["iterations", "seconds", "objective", "gap", "converged"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("method")


def _window(trails: list[paths.Trail], centre: Array) -> Array:
    """Return the grid along each axis: it holds `centre` and the iterates, except those that ran away."""
    near = np.vstack([centre, *(trail.points[trail.gaps <= 3 * trail.gaps[0]] for trail in trails)])
    low, high = near.min(0), near.max(0)
    margin = np.where(high > low, high - low, np.abs(centre) + 1) / 3
    return np.linspace(low - margin, high + margin, _GRID).T


def _surface(problem: Problem, optimum: Array, shown: list[int], grid: Array) -> Array:
    """Return the loss over a `grid` of the `shown` parameters, as the others follow their local best fit."""
    others = problem.free.copy()
    others[shown] = False
    matrix = problem.derivatives(optimum[None])[2][0]
    follow = -inverse((matrix * np.outer(others, others))[None])[0] @ matrix[:, shown]
    follow[shown] = np.eye(len(shown))
    mesh = np.stack(np.meshgrid(*grid), -1)
    points = optimum + (mesh.reshape(-1, len(shown)) - optimum[shown]) @ follow.T
    chunks = np.array_split(points, min(len(points), len(points) * problem.rows.count // 2**18 + 1))
    with serial_blas():
        values = [problem.value(chunk) for chunk in progress(chunks, len(chunks), "contours")]
    return np.concatenate(values).reshape(mesh.shape[:-1])


def plot_paths(
    model: Model,
    methods: Methods = None,
    params: Sequence[str] | None = None,
    *,
    start_params: Start = None,
    ax: Any = None,
    **options: Any,
) -> Figure:
    """Draw each algorithm's iterates on the contours of the objective, beside its convergence curve.

    Parameters
    ----------
    model, methods, start_params, **options
        As in `compare_solvers`.
    params : pair of str, optional
        The parameters on the axes; by default the first two that are fitted. For the contours, any others
        follow their best fit, to first order about the optimum.
    ax : pair of Axes, optional

    Returns
    -------
    Figure

    Examples
    --------
    >>> data = nlinfer.datasets.load("ships")
    >>> figure = nlinfer.teaching.plot_paths(nlinfer.poisson("incidents ~ C(period)", data), ["newton", "bfgs"])
    """
    runs = _run_all(model, methods, start_params, options)
    problem, optimum, names = runs.best.problem, runs.best.params[0], model.exog_names
    fitted = [name for name, free in zip(names, problem.free, strict=True) if free]
    chosen = fitted[:2] if params is None else np.atleast_1d(params).tolist()
    for name in chosen:
        check_choice("parameter", name, fitted)
    if len(set(chosen)) != len(chosen) or len(chosen) not in (1, 2):
        raise InputError(f"params must name one or two different parameters; got {params!r}.")
    shown = [names.index(name) for name in chosen]
    trails = {}
    for label, solution in runs.solutions.items():
        values, points = (np.array(part) for part in zip(*solution.history, strict=True))
        trails[label] = paths.Trail(points[:, shown], runs.best.family.multiple * values, runs.gap(values))
    grid = _window(list(trails.values()), optimum[shown])
    surface = runs.best.family.multiple * _surface(problem, optimum, shown, grid)
    return paths.plot_paths(trails, chosen, grid, surface, optimum[shown], ax)
