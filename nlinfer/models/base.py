"""What every parametric model shares."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.losses import Loss
from nlinfer.core.means import Linear
from nlinfer.core.problem import Problem
from nlinfer.core.threads import serial_blas
from nlinfer.errors import DataError, InputError, check_choice, listing
from nlinfer.formula.reader import Formula, frame_arrays
from nlinfer.formula.sample import Sample
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.models import groups, regularized
from nlinfer.results import Results
from nlinfer.results.options import choose_covariance
from nlinfer.solvers import methods
from nlinfer.solvers.fenced import fit_within_fences
from nlinfer.solvers.solve import solve

M = TypeVar("M", bound="FormulaModel")


@lru_cache(maxsize=64)
def _index(names: tuple[str, ...]) -> pd.Index:
    """Making an index of text is a twentieth of a small fit."""
    return pd.Index(names)


def caller_scope() -> dict[str, Any]:
    """Return the variables of the nearest caller outside nlinfer, which a formula may use."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "nlinfer":
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals} if frame else {}


class FormulaModel:
    """A model of a response, made from a formula and a frame or from arrays.

    Attributes
    ----------
    formula : str or None
    endog_names : str
        The response's name.
    sample : Sample
        The rows that it fits.
    """

    title: ClassVar[str]

    def __new__(cls: type[M], *args: Any, **keywords: Any) -> M:
        code = cls.__init__.__code__
        for keyword in keywords:
            check_choice("keyword", keyword, code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount])
        return super().__new__(cls)

    @classmethod
    def from_formula(cls: type[M], formula: str, data: Any, **options: Any) -> M:
        """Make the model from a formula and a table of data.

        Parameters
        ----------
        formula : str
            The response, ``~``, and the terms.
        data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
        **options
            The class's keywords. A per-row one may be a column's name.
        """
        if not isinstance(formula, str):
            raise InputError(
                f"the formula must be text, such as 'y ~ x'; for arrays, call {cls.__name__}(endog, exog)."
            )
        return cls(Formula(formula, caller_scope()), data, **options)

    def _read(self, endog: Any, exog: Any, missing: str, support: str = "real", **per_row: Any) -> None:
        """Take in the data: a specification and its table, or two arrays."""
        specification, data = (endog, exog) if hasattr(endog, "resolve") else frame_arrays(endog, exog)
        given = {role: value for role, value in per_row.items() if value is not None}
        self.formula: str | None = getattr(specification, "text", None)
        self.sample = Sample.learn(specification, data, given, support, missing)
        self.endog_names, self._span = self.sample.reader.response.label, self.sample.span

    @property
    def description(self) -> str:
        """What tells this model from others of the same data."""
        return self.formula or self.endog_names

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.description}, {self.sample.rows.count:,} rows>"


class Model(FormulaModel):
    """A mean and a loss on some data.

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

    fit_by = groups.fit_by
    fit_regularized = regularized.fit_regularized
    regularization_path = regularized.regularization_path

    def _on(self, sample: Sample, **changes: Any) -> Model:
        """Return this model for other rows, with any other `changes` to its problem."""
        model = copy.copy(self)
        model.sample, model.problem = sample, replace(self.problem, rows=sample.rows, **changes)
        return model

    def _make_linear(self, loss: Loss) -> None:
        design = self.sample.reader.design
        self.exog_names, self.terms = list(design.names), design.terms[0]
        self.problem = Problem(
            Linear(len(design.names), design.dummies, "Intercept" in design.terms[0]), loss, self.sample.rows
        )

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

    def facts(self) -> dict[str, Any]:
        """Return the settings that a summary shows."""
        return {}

    def check_single(self) -> None:
        """Refuse a model that stands for several problems, where one is needed."""

    def relative_variance(self, estimate: Estimate, mean: Array) -> Array | float:
        """Return how a fitted variance function scales the variance of a response with this `mean`."""
        return 1.0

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

    def _estimate(self, problem: Problem, *settings: Any) -> tuple[Estimate, tuple[str, ...]]:
        """Return what `_solve` does, with any gross outliers fenced."""

        def fit(fenced: Problem) -> tuple[tuple[Estimate, tuple[str, ...]], Array]:
            outcome = self._solve(fenced, *settings)
            return outcome, outcome[0].params

        return fit_within_fences(problem, self._span, fit)

    def _solve(
        self,
        problem: Problem,
        method: str | None,
        start_params: Any,
        maxiter: int | None,
        tol: float | None,
        options: dict[str, Any],
    ) -> tuple[Estimate, tuple[str, ...]]:
        """Solve this model's problem, or a batch of its groups; return the estimate and any notes for its reader."""
        start = self._start(start_params)
        start = None if start is None else start.repeat(len(problem.rows.sizes), 0)
        if method is None and not options:
            solution = solve(problem, start, maxiter, tol)
        else:
            solution = methods.run(problem, method or methods.default_method(problem), start, maxiter, tol, **options)
        return identify(problem, solution), ()

    def fit(
        self,
        method: str | None = None,
        cov_type: str | None = None,
        *,
        cluster: Any = None,
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool | None = None,
        start_params: Any = None,
        maxiter: int | None = None,
        tol: float | None = None,
        **options: Any,
    ) -> Results:
        """Fit the model.

        Parameters
        ----------
        method : str, optional
            The algorithm. By default, the fastest exact one.
        cov_type : str, optional
            For smooth losses "HC2" (the default), "HC0", "HC1", "HC3", "nonrobust", "quasi", "cluster" or
            "HAC". For quantile losses "robust" (the default), "iid", "nid" or "ker".
        cluster : str, Series or array, optional
            Labels of groups whose rows may be correlated.
        cov_kwds : dict, optional
            ``{"groups": ...}`` for "cluster", and ``{"maxlags": ...}`` for "HAC".
        use_t : bool, optional
            False gives normal intervals and chi-square tests.
        start_params : array, Series or dict, optional
        maxiter : int, optional
        tol : float, optional
            The relative size of a step that counts as converged.
        **options
            Settings of the named algorithm.

        Returns
        -------
        Results
        """
        size, nobs = self.problem.mean.size, self.problem.rows.count
        if size > nobs:
            raise DataError(
                f"the model has {size} parameters but only {nobs} rows, so endless fits pass through every point. "
                "Use fewer terms or a lower degree, or penalise it with fit_regularized."
            )
        with serial_blas():
            estimate, notes = self._estimate(self.problem, method, start_params, maxiter, tol, options)
            covariance = choose_covariance(self, estimate, cov_type, cluster, cov_kwds, use_t)
            return Results(self, covariance, method or methods.default_method(self.problem), notes)
