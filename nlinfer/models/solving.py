"""A parametric model as a mean times a family, and how it is solved."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nlinfer.core import Array
from nlinfer.core.means import Linear
from nlinfer.core.nuisance import Nuisance
from nlinfer.core.problem import Problem
from nlinfer.core.threads import serial_blas
from nlinfer.data.frame import Data
from nlinfer.errors import DataError, InputError, listing
from nlinfer.families.base import Family
from nlinfer.families.support import REAL, Support
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.inference.intervals.methods import IntervalMethod
from nlinfer.models.absorbed import fit_absorbed, linear_sides, refuse_absorbed
from nlinfer.models.base import BaseModel
from nlinfer.models.censoring import censoring_facts
from nlinfer.models.inputs import Inputs, RowOptions
from nlinfer.models.statsmodels_names import ModelData
from nlinfer.models.wide_factor import eliminate_factor
from nlinfer.report.equation import linear_predictor
from nlinfer.results.absorbed import absorbed_terms
from nlinfer.results.options import CovarianceOptions
from nlinfer.results.parametric import Results
from nlinfer.samples.computed import as_operand
from nlinfer.samples.sample import Sample
from nlinfer.samples.specification import Specification
from nlinfer.solvers import methods
from nlinfer.solvers.fenced import fit_within_fences
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.methods import SolverOptions
from nlinfer.solvers.nuisance import alternate

S = TypeVar("S", bound="SolvableModel")
#: Starting values: by name, or in the parameters' order.
Start: TypeAlias = Mapping[str, float] | pd.Series | ArrayLike | None


class Solved(NamedTuple):
    """A batch of estimates, and for a single one, what its reader should be told."""

    estimate: Estimate
    notes: tuple[str, ...] = ()


@lru_cache(maxsize=64)
def _index(names: tuple[str, ...]) -> pd.Index:
    """Making an index of text is a twentieth of a small fit."""
    return pd.Index(names)


class SolvableModel(BaseModel):
    """A mean and a family on some data. By default the mean is linear in the design.

    Attributes
    ----------
    exog_names : list of str
        The parameters' names.
    terms : dict of slice
        The parameters of each term.
    convex : bool
        Whether the objective has a single minimum.
    problem : Problem
    """

    convex = True
    problem: Problem
    exog_names: list[str]
    terms: dict[str, slice]

    def _build_linear(self, inputs: Inputs, rows: RowOptions, family: Family) -> None:
        self._read(*linear_sides(inputs, rows, family), rows, family.support)
        design = self.sample.reader.design
        self.exog_names, self.terms = list(design.names), design.terms[0]
        mean = Linear(len(design.names), design.dummies, "Intercept" in self.terms)
        self.problem = Problem(mean, family, self.sample.rows)

    def _on(self: S, sample: Sample) -> S:
        """Return this model for other rows."""
        model = copy.copy(self)
        model.sample, model.problem = sample, self.problem.on(sample.rows)
        return model

    @property
    def family(self) -> Family:
        """The family, before anything is learned from the data."""
        return cast(Family, self.problem.loss)

    @cached_property
    def labels(self) -> pd.Index:
        """The parameters' names, as an index."""
        return _index(tuple(self.exog_names)).copy()

    @property
    def endog(self) -> Array:
        """The fitted rows' response."""
        return self.sample.rows.whole().y.copy()

    @property
    def exog(self) -> Array:
        """The fitted rows' design, a row for each."""
        return self.sample.rows.whole().x.T.copy()

    @property
    def intervals(self) -> IntervalMethod:
        """How its default intervals are found."""
        return IntervalMethod()

    # ---- What reports show

    @property
    def data(self) -> ModelData:
        """The design, as statsmodels' functions read it."""
        if not self.problem.mean.linear:
            raise AttributeError("a curve has no design of terms. Compare curves with nlinfer.anova.")
        return ModelData.of(self.sample.reader.design)

    def facts(self) -> dict[str, object]:
        """Return the settings that a summary shows.

        Returns
        -------
        dict

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> nlinfer.ols_sqrt("Volume ~ Girth", data).facts()["Y (bound)"]
        77.0
        """
        return censoring_facts(self.sample)

    def _predictor_text(self, params: pd.Series) -> str:
        return linear_predictor(params) + "".join(f" + effect[{term.label}]" for term in absorbed_terms(self.sample))

    def fitted_equation(self, params: pd.Series) -> str:
        """Write the equation with `params` put in.

        Parameters
        ----------
        params : Series

        Returns
        -------
        str

        Examples
        --------
        >>> data = nlinfer.datasets.load("ships")
        >>> res = nlinfer.poisson("incidents ~ type", data, exposure="service").fit()
        >>> res.model.fitted_equation(res.params[:2])
        'incidents = service * exp(-5.4202 - 0.8837 * type[T.B])'
        """
        columns = {role: as_operand(name or role) for role, name in self.sample.sources.items()}
        response = self.endog_names + (f" / {columns['trials']}" if "trials" in columns else "")
        predictor = self._predictor_text(params) + (f" + {columns['offset']}" if "offset" in columns else "")
        exposure = f"{columns['exposure']} * " if "exposure" in columns else ""
        return f"{response} = {exposure}{self.family.link.equation(predictor)}"

    # ---- Solving

    def _check_single(self) -> None:
        """Refuse a model that stands for several problems, where one is needed."""
        refuse_absorbed(self.sample)

    def _nuisance(self) -> Nuisance | None:
        return self.family.nuisance()

    def _start(self, start_params: Any) -> Array | None:
        if start_params is None:
            return None
        if isinstance(start_params, (Mapping, pd.Series)) and set(start_params.keys()) == set(self.exog_names):
            start_params = [start_params[name] for name in self.exog_names]
        if (
            isinstance(start_params, Mapping)
            or np.shape(start_params) != (len(self.exog_names),)
            or not np.isfinite(start_params).all()
        ):
            raise InputError(f"start_params needs a finite value for each of {listing(self.exog_names)}.")
        return np.array(start_params, float)[None]

    def _estimate(self, problem: Problem, start_params: Start = None, options: SolverOptions | None = None) -> Solved:
        """Solve this model's problem, or a batch of its groups."""

        def fit(fenced: Problem) -> tuple[Solved, Array]:
            solved = self._solve(fenced, start_params, options or SolverOptions())
            return solved, solved.estimate.params

        return fit_within_fences(problem, self._span, fit)

    def _read(self, specification: Specification, data: Data, rows: RowOptions, support: Support = REAL) -> None:
        super()._read(specification, data, rows, support)
        self._span = self.sample.span  # a Dask worker gets the model without its sample

    def _solve(self, problem: Problem, start_params: Start, options: SolverOptions) -> Solved:
        """Find the optimum, alternating with any nuisance parameters."""
        nuisance, learned = self._nuisance(), None
        if nuisance is None:
            solution, notes = self._optimum(problem, start_params, options)
        else:
            plain = SolverOptions(maxiter=options.maxiter, tol=options.tol)
            pilot, notes = self._optimum(nuisance.pilot(problem), start_params, plain)
            problem, solution, learned = alternate(problem, nuisance, pilot.params, options.maxiter, options.tol)
            if len(solution.params) == 1 and not np.isfinite(solution.value[0]):
                raise DataError(nuisance.explain_failure())
            if options.named:  # the algorithm that was asked for takes its own path, under what was learned
                solution = self._optimum(problem, start_params, options)[0]
        estimate = identify(problem, solution, learned)
        return Solved(estimate, tuple(self._notes(estimate, notes)) if len(solution.params) == 1 else tuple(notes))

    def _optimum(self, problem: Problem, start_params: Start, options: SolverOptions) -> tuple[Solution, list[str]]:
        """Minimise a problem that has nothing left to learn; also return any remarks on how that went."""
        start = self._start(start_params)
        return methods.run(problem, None if start is None else start.repeat(len(problem.rows.sizes), 0), options), []

    def _notes(self, estimate: Estimate, remarks: list[str]) -> list[str]:
        """Return the notes on a single fit, given the `remarks` of `_optimum`."""
        return remarks + (estimate.nuisance.rule.notes(estimate.nuisance.state) if estimate.nuisance else [])


def fit_once(model: SolvableModel, start_params: Start, options: SolverOptions, errors: CovarianceOptions) -> Results:
    """Fit a model to all its rows."""
    with serial_blas():
        if absorbed_terms(model.sample):
            return fit_absorbed(model, start_params, options, errors)
        shortcut = eliminate_factor(model, start_params, options)
        estimate, notes = shortcut or model._estimate(model.problem, start_params, options)
        return Results(model, errors.covariance(model.sample, estimate), notes)
