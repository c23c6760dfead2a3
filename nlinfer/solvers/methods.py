"""The algorithms that ``fit(method=)`` names."""

from __future__ import annotations

from typing import Any

from nlinfer.core import Array
from nlinfer.core.losses import Quantile
from nlinfer.core.problem import Problem
from nlinfer.errors import check_choice
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve


def default_method(problem: Problem) -> str:
    """Name the algorithm that `solve` uses."""
    if isinstance(problem.loss, Quantile):
        return "interior-point"
    if not problem.mean.linear:
        return "lm"
    return "irls" if problem.loss.known_scale else "newton"


def run(
    problem: Problem, method: str, start: Array | None, maxiter: int | None, tol: float | None, **options: Any
) -> Solution:
    """Minimise `problem` by the named algorithm."""
    check_choice("method", method, [default_method(problem)])
    for option in options:
        check_choice(
            "keyword", option, ["method", "cov_type", "cluster", "cov_kwds", "use_t", "start_params", "maxiter", "tol"]
        )
    return solve(problem, start, maxiter, tol)
