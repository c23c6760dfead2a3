"""The options for known errors, ``sigma=`` and ``sigma_x=``: their checks, and what they change in a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.orthogonal import OrthogonalDistance, as_measured, input_error_key
from nlinfer.core.problem import Problem
from nlinfer.data.frame import PerRow, unknown_name
from nlinfer.errors import InputError
from nlinfer.families.base import Family
from nlinfer.families.gaussian import Gaussian, SqrtGaussian
from nlinfer.families.known_errors import KnownGaussian, KnownSqrtGaussian, OrthogonalGaussian
from nlinfer.formula.linear.design import Design
from nlinfer.models.inputs import RowOptions
from nlinfer.solvers import methods
from nlinfer.solvers.loop import Solution, merge
from nlinfer.solvers.methods import SolverOptions

#: Losses within this fraction are the same optimum.
_SAME_LOSS = 1e-6
_KNOWN: dict[type[Family], type[Family]] = {Gaussian: KnownGaussian, SqrtGaussian: KnownSqrtGaussian}


def with_known_errors(family: Family, rows: RowOptions, variance: str | None = None) -> Family:
    """Return the family whose dispersion is one if the rows have ``sigma=``, and otherwise `family`."""
    if "sigma" not in rows.per_row:
        return family
    for other in [*rows.per_row.keys() & {"weights"}, *(["variance"] if variance else [])]:
        raise InputError(
            f"sigma= states each row's standard deviation, so it cannot go with {other}=. Leave out one of the two; "
            "weights=1 / sigma**2 keeps the relative errors."
        )
    if type(family) not in _KNOWN:
        raise InputError(f"sigma= needs loss='l2', and the loss is {family.name!r}. Use weights= instead.")
    return _KNOWN[type(family)](link=family.link)


def with_input_errors(rows: RowOptions, sigma_x: Mapping[str, PerRow] | None, family: Family) -> RowOptions:
    """Return the per-row arguments, with one more for each input that has errors."""
    if sigma_x is None:
        return rows
    if not isinstance(sigma_x, Mapping) or any(value is None for value in sigma_x.values()):
        raise InputError("sigma_x must give the standard deviations of each input by name, as in sigma_x={'x': 'dx'}.")
    if "sigma" not in rows.per_row:
        raise InputError("sigma_x= needs the response's standard deviations too, to compare with. Pass sigma=.")
    if not family.quadratic:
        raise InputError("sigma_x= needs a loss with no link. Write the link into the curve.")
    return rows._replace(per_row={**rows.per_row, **{input_error_key(name): sd for name, sd in sigma_x.items()}})


def measured_inputs(design: Design, names: list[str]) -> tuple[tuple[int, str], ...]:
    """Return the `inputs` of an `OrthogonalDistance`, having checked that each is a plain column of the curve."""
    plain = {design.factors[label].label: row for row, (label,) in enumerate(design.blocks[0])}
    for name in names:
        readers = [factor for factor in design.factors.values() if name in factor.inputs]
        if not readers:
            raise InputError("in sigma_x=, " + unknown_name(str(name), plain, "input"))
        if name not in plain or len(readers) > 1:
            raise InputError(f"sigma_x= needs {name!r} to enter only as a number in the curve. Write its effect there.")
    return tuple((plain[name], input_error_key(name)) for name in names)


def fit_orthogonal(
    problem: Problem, inputs: tuple[tuple[int, str], ...], starts: list[Array], options: SolverOptions
) -> tuple[Problem, Solution]:
    """Return `problem` with errors in some inputs, and its best solution from any of `starts`, each ``(batch, p)``."""
    mean, rows = OrthogonalDistance(problem.mean, inputs), problem.rows.transform(as_measured)
    problem = replace(problem, mean=mean, loss=OrthogonalGaussian(), rows=rows)
    best, *others = (methods.run(problem, start, options) for start in starts)
    for other in others:
        better = other.value < np.fmin(best.value, np.inf) * (1 - _SAME_LOSS)
        best = merge(best, np.arange(len(better)), other, better)
    return problem, best
