"""Nonlinear regression: any curve under any loss, with or without starting values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nlinfer.core import Array, thresholds
from nlinfer.core.algebra import Call
from nlinfer.core.curves import Expression, Submodels
from nlinfer.core.means import Mean
from nlinfer.core.nuisance import Nuisance
from nlinfer.core.ode.mean import DynamicSubmodels
from nlinfer.core.problem import Problem
from nlinfer.data.frame import Data, PerRow, unknown_name
from nlinfer.errors import DataError, InputError, check_choice, listing
from nlinfer.families import NAMED
from nlinfer.families.base import Family
from nlinfer.families.support import Support
from nlinfer.formula.expressions.doses import check_doses
from nlinfer.formula.expressions.labels import LabelCodes, LabelledFormula
from nlinfer.formula.expressions.ode import SystemFormula, read_system
from nlinfer.formula.expressions.syntax import write_expression
from nlinfer.formula.expressions.variance import read_strata, read_variance
from nlinfer.inference.diagnostics.screening import DoseResponse
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.inference.intervals.methods import IntervalMethod
from nlinfer.models import labelling
from nlinfer.models.censoring import censor
from nlinfer.models.curve_intervals import curve_intervals, dose_response
from nlinfer.models.function import by_column, function_curve, parameter_names
from nlinfer.models.inputs import ArrayInputs, FormulaInputs, Inputs, RowOptions, lists_keywords
from nlinfer.models.measurements import fit_orthogonal, measured_inputs, with_input_errors, with_known_errors
from nlinfer.models.parametric import Model
from nlinfer.models.solving import Solved, Start
from nlinfer.samples.specification import frame_arrays
from nlinfer.solvers import methods
from nlinfer.solvers.curve import fit_curve, why_unfinished
from nlinfer.solvers.level_variance import LevelVariance
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.methods import SolverOptions
from nlinfer.solvers.ode.fit import find_system_start, fit_system
from nlinfer.solvers.starts.find import find_start, lift

#: A lower and an upper bound, with None for no limit.
Interval = tuple[float | None, float | None]


def _numbers(role: str, values: Any) -> dict[str, float]:
    """Check a mapping from names to finite numbers."""
    try:
        numbers = {name: float(value) for name, value in ({} if values is None else values).items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"{role} must map names to numbers, as in {role}={{'k': 0.5}}; got {values!r}.") from None
    for name, value in numbers.items():
        if not np.isfinite(value):
            raise InputError(f"{role} gives {name!r} the value {value}, and it must be finite.")
    return numbers


def _interval(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = (limit if end is None else float(end) for end, limit in zip(pair, (-np.inf, np.inf), strict=True))
    except (TypeError, ValueError):
        raise InputError(f"the bounds of {name!r} must be a pair such as (0, None); got {pair!r}.") from None
    if not low < high:
        raise InputError(f"the bounds of {name!r} must rise, but are {pair!r}. To hold it at one value, use fixed=.")
    return low, high


def _family(loss: str | Family, variance: str | None, rows: RowOptions) -> Family:
    """Return the family that `loss` is or names, having checked that it takes the other options."""
    if not isinstance(loss, Family):
        check_choice("loss", loss, NAMED)
    family = loss if isinstance(loss, Family) else NAMED[loss]
    family.check_definition()
    if variance is not None and not family.quadratic:
        raise InputError(f"variance= needs loss='l2', and the loss is {family.name!r}. Use weights= instead.")
    if variance is not None and "censored" in rows.per_row:
        raise InputError("variance= cannot go with censored=. Use weights=, or fit the log of the response.")
    if "trials" in rows.per_row and "trials" not in family.support.roles:
        raise InputError("trials= counts binomial trials, so it needs loss='binomial'.")
    return with_known_errors(family, rows, variance)


class NLS(Model):
    """Nonlinear regression on a Python function. `nlinfer.nls` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n,), (n, k) or (k, n), or DataFrame
        What `func` is given as x, in the same shape.
    func : callable
        ``func(x, *params)``, as for `scipy.optimize.curve_fit`.
    start : dict or sequence, optional
    **options
        As in `nlinfer.nls`, except ``params`` and ``ode``.

    Examples
    --------
    >>> data = nlinfer.datasets.load("puromycin")
    >>> nlinfer.NLS(data.rate, data.conc, lambda x, top, half: top * x / (half + x)).fit().params.round(2).tolist()
    [190.81, 0.06]
    """

    title = "Nonlinear Regression"
    roles = ("trials", "sigma", "censored", *Model.roles)
    convex = False
    takes_random = True

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike,
        func: Callable[..., ArrayLike] | None = None,
        start: Start = None,
        **options: Any,
    ) -> None:
        super().__init__(endog, exog, func=func, start=start, **options)

    def _build(
        self,
        inputs: Inputs,
        rows: RowOptions,
        *,
        func: Callable[..., ArrayLike] | None = None,
        start: Start = None,
        bounds: Mapping[str, Interval] | None = None,
        fixed: Mapping[str, float] | None = None,
        params: Mapping[str, str] | None = None,
        loss: str | Family = "l2",
        variance: str | None = None,
        sigma_x: Mapping[str, PerRow] | None = None,
        ode: Mapping[str, str] | None = None,
        time: str | None = None,
        initial: Mapping[str, str | float] | None = None,
    ) -> None:
        family = _family(loss, variance, rows)
        rows, self._system = with_input_errors(rows, sigma_x, family), read_system(ode, time, initial)
        for role, value, example in (("bounds", bounds, "{'k': (0, None)}"), ("params", params, "{'a': '~ group'}")):
            if not isinstance(value, Mapping | None):
                raise InputError(f"{role} must be a dict by parameter, such as {example}; got {value!r}.")
        self.func, self.fixed, self._submodels = func, _numbers("fixed", fixed), dict(params or {})
        self.variance, self._strata = variance, read_strata(variance)
        self._variance = None if variance is None or self._strata else read_variance(variance)
        self._intervals = {name: _interval(name, pair) for name, pair in (bounds or {}).items()}
        if isinstance(inputs, FormulaInputs):
            mean = self._from_formula(inputs, rows, family.support, start)
        else:
            mean = self._from_function(inputs, rows, family.support, start)
        self.problem = censor(Problem(mean, family, self.sample.rows), self.sample)
        self.problem = replace(self.problem, bounds=self._bounds())
        self._guess = self._values("start", start)
        self._measured = measured_inputs(self.sample.reader.design, list(sigma_x)) if sigma_x else ()

    def _from_formula(self, inputs: FormulaInputs, rows: RowOptions, support: Support, start: Start) -> Mean:
        named = start.keys() if isinstance(start, Mapping | pd.Series) else ()
        declared = {*named, *self.fixed, *self._intervals, *self._submodels}
        parts = inputs.formula, inputs.scope, self._submodels, self.fixed, declared, self._strata
        formula = SystemFormula(*parts, system=self._system) if self._system else LabelledFormula(*parts)
        self._read(formula, inputs.data, rows, support)
        if self._strata:
            *_, codes = self.sample.reader.design.factors.values()
            self._variance = LevelVariance(self._strata, cast(LabelCodes, codes).seen)
        self._written, curve = formula.reading
        check_doses(self._written, curve.columns, self.sample.rows, self.sample.series)
        self._name_parameters(curve.parameters)
        return self._with_submodels(curve) if self._submodels else curve

    def _name_parameters(self, parameters: tuple[str, ...]) -> None:
        self._parameters, self.exog_names = parameters, list(parameters)
        self.terms = {name: slice(j, j + 1) for j, name in enumerate(parameters)}

    def _from_function(self, inputs: ArrayInputs, rows: RowOptions, support: Support, start: Start) -> Mean:
        for keyword, value in (("params=", self._submodels), ("ode=", self._system), ("variance='~'", self._strata)):
            if value:
                raise InputError(f"{keyword} needs a formula. Write the curve as one, and call nls.")
        func, exog = cast(Callable[..., ArrayLike], self.func), inputs.exog
        arguments, transposed = parameter_names(func, start), by_column(inputs.endog, exog)
        self._read(*frame_arrays(inputs.endog, exog, transposed), rows, support)
        for name in self.fixed.keys() - set(arguments):
            raise InputError("in fixed=, " + unknown_name(name, arguments, "parameter"))
        self._name_parameters(tuple(name for name in arguments if name not in self.fixed))
        label = getattr(self.func, "__name__", "f").replace("<lambda>", "f")
        self._written = Call(label, (*self.sample.reader.design.inputs, *arguments))
        held = np.array([self.fixed.get(name, np.nan) for name in arguments])
        limits = np.array([self._intervals.get(name, (-np.inf, np.inf)) for name in self.exog_names]).T
        given = self._named("start", start)
        first = np.array([given.get(name, np.nan) for name in self.exog_names])
        return function_curve(func, exog, transposed, held, self.sample.rows, first, limits)

    def _with_submodels(self, curve: Expression) -> Submodels:
        design, self._probe = self.sample.reader.design, self.sample.exemplars().x
        blocks = dict(zip(self._submodels, design.terms[1:], strict=False))
        self.exog_names, self.terms = [], {}
        designs: list[slice | None] = []
        for name in curve.parameters:
            if name not in blocks:
                self.terms[name] = slice(len(self.exog_names), len(self.exog_names) + 1)
                self.exog_names.append(name)
                designs.append(None)
                continue
            for term, at in blocks[name].items():
                self.terms[f"{name}.{term}"] = slice(len(self.exog_names), len(self.exog_names) + at.stop - at.start)
                self.exog_names += [f"{name}.{column}" for column in design.names[at]]
            designs.append(slice(min(at.start for at in blocks[name].values()), at.stop))
        limits = np.array([self._intervals.get(name, (-np.inf, np.inf)) for name in curve.parameters]).T
        return (DynamicSubmodels if self._system else Submodels)(curve, tuple(designs), limits)

    def _check_known(self, role: str, name: str) -> None:
        if name in self.fixed:
            raise InputError(f"{name!r} is fixed, so it cannot be in {role} as well. Remove one of the two.")
        if name not in self.exog_names and name not in self._parameters:
            raise InputError(
                f"in {role}, " + unknown_name(name, dict.fromkeys([*self._parameters, *self.exog_names]), "parameter")
            )

    def _bounds(self) -> Array | None:
        if not self._intervals:
            return None
        bounds, mean = np.outer([-np.inf, np.inf], np.ones(len(self.exog_names))), self.problem.mean
        for name, interval in self._intervals.items():
            self._check_known("bounds", name)
            if name in self.exog_names:
                bounds[:, self.exog_names.index(name)] = interval
            elif isinstance(mean, Submodels):
                # A coefficient that is the parameter's whole value in some row has the parameter's bounds.
                j = self._parameters.index(name)
                x = self._probe[mean.designs[j]]
                alone = ((x == 1) & (np.count_nonzero(x, axis=0) == 1)).any(-1)
                bounds[:, mean.places[j]][:, alone] = np.array(interval)[:, None]
        return bounds

    def _named(self, role: str, values: Any) -> dict[str, float]:
        if values is not None and not isinstance(values, Mapping | pd.Series):
            if np.size(values) != len(self.exog_names):
                raise InputError(f"{role} needs a value for each of {listing(self.exog_names, 20)}, or a dict of some.")
            values = dict(zip(self.exog_names, np.ravel(values), strict=True))
        return {name: value for name, value in _numbers(role, values).items() if name not in self.fixed}

    def _values(self, role: str, values: Any) -> Array:
        """Return starting values in the parameters' order, with NaN where none is given."""
        guess, mean = np.full(len(self.exog_names), np.nan), self.problem.mean
        # A value for a whole sub-model comes first, so that one for a coefficient can refine it.
        for name, value in sorted(self._named(role, values).items(), key=lambda item: item[0] in self.exog_names):
            self._check_known(role, name)
            low, high = self._intervals.get(name, (value, value))
            if not low <= value <= high:
                raise InputError(
                    f"the start of {name!r}, {value:g}, is outside its bounds ({low:g}, {high:g}). Change either."
                )
            if name in self.exog_names:
                guess[self.exog_names.index(name)] = value
            elif isinstance(mean, Submodels):
                place = mean.places[self._parameters.index(name)]
                guess[place] = lift(mean, self._probe, np.full((len(self._parameters), 1), value))[place]
        return guess

    def equation(self, values: Mapping[str, str] | None = None, latex: bool = False) -> str:
        """Return the right side of the curve, as text or as LaTeX mathematics.

        Parameters
        ----------
        values : dict, optional
            Texts to put in for parameters. One that has a sub-model keeps its name.
        latex : bool

        Returns
        -------
        str

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.model.equation({"K": "0.06"})
        'Vm * conc / (0.06 + conc)'
        """
        return write_expression(
            self._written, {name: f"{value:g}" for name, value in self.fixed.items()} | dict(values or {}), latex
        )

    @property
    def description(self) -> str:
        submodels = [f"{name} ~ {text.rpartition('~')[2].strip()}" for name, text in self._submodels.items()]
        equations = self._system.describe() if self._system else []
        fixed = [f"{name} = {at:g}" for name, at in self.fixed.items()]
        return ", ".join([super().description, *equations, *submodels, *fixed])

    def facts(self) -> dict[str, object]:
        facts = {
            "Loss": self.family.name,
            "Columns": ", ".join(self.sample.reader.design.inputs),
            "Parameters": ", ".join(self._parameters),
            "Fixed": ", ".join(f"{name} = {value:g}" for name, value in self.fixed.items()),
            "Variance": self.variance,
            "Equations": self._system and ", ".join(self._system.describe()),
            **super().facts(),
        }
        return {name: value for name, value in facts.items() if value}

    def _predictor_text(self, params: pd.Series) -> str:
        return self.equation({name: f"{value:.5g}" for name, value in params.items()})

    @property
    def intervals(self) -> IntervalMethod:
        """How its default intervals are found: from the profile, within the curve's domain."""
        return curve_intervals(self.problem, self._written, self.exog_names, self._probe if self._submodels else None)

    @property
    def _dose_response(self) -> DoseResponse | None:
        return dose_response(self.problem, self._written, self.fixed)

    def _least_loss(self, problem: Problem) -> Array:
        if self._system or self._measured:
            raise InputError(
                "flat_test and flags refit thousands of simulated curves, which ode= and sigma_x= do not allow. "
                "Test a parameter in each group's own results instead."
            )
        # The loss is known to twice the digits of the parameters.
        return self._optimum(problem, None, SolverOptions(tol=1e-3))[0].value

    def _nuisance(self) -> Nuisance | None:
        return self._variance or super()._nuisance()

    def _solve(self, problem: Problem, start_params: Start, options: SolverOptions) -> Solved:
        if not self._measured:
            return super()._solve(problem, start_params, options)
        # The fit that takes the inputs for exact is one start, and any full start of the user's is another.
        pilot = self._optimum(problem, start_params, SolverOptions())[0]
        given = self._given(start_params)
        starts = [pilot.params] if np.isnan(given).any() else [np.tile(given, (len(pilot.params), 1)), pilot.params]
        estimate = identify(*fit_orthogonal(problem, self._measured, starts, options))
        return Solved(estimate, tuple(self._notes(estimate, [])) if len(pilot.params) == 1 else ())

    def _given(self, start_params: Start) -> Array:
        return self._guess if start_params is None else self._values("start_params", start_params)

    def _optimum(self, problem: Problem, start_params: Start, options: SolverOptions) -> tuple[Solution, list[str]]:
        given = self._given(start_params)
        find, fit = (find_system_start, fit_system) if self._system else (find_start, fit_curve)
        guess, complete = np.tile(given, (len(problem.rows.sizes), 1)), not np.isnan(given).any()
        if options.named:
            start = guess if complete else find(problem, guess, thresholds.SEARCH_ROWS[0])[0]
            return methods.run(problem, start, options), []
        solution, searched, other = fit(problem, guess, options.maxiter, options.tol)
        if len(guess) > 1:
            return solution, labelling.batch_remarks(self.exog_names, solution, other)
        if not np.isfinite(solution.value[0]):
            raise DataError(self._undefined_message(problem))
        remarks = (
            ["The given start led to no sound fit, so a better one was searched for."]
            if searched[0] and complete
            else []
        )
        if np.isfinite(other).all() and self._nuisance() is None and not identify(problem, solution).undefined.any():
            remarks += labelling.offer(self.exog_names, problem, solution, other)
        return solution, remarks + why_unfinished(problem, solution)

    def _undefined_message(self, problem: Problem) -> str:
        where = (
            "its mean is not a valid rate or probability"
            if problem.loss.restricts_predictor
            else "it is NaN or infinite"
        )
        return (
            f"no values of {listing(self._parameters)} were found at which the curve can be fitted: {where} in some "
            "row. Check for log, sqrt or division at zero or negative data, and check the bounds, or give start=."
        )

    def _notes(self, estimate: Estimate, remarks: list[str]) -> list[str]:
        notes, bounds = super()._notes(estimate, remarks), estimate.problem.bounds
        if bounds is not None and (held := (estimate.params[0] == bounds).any(0)).any():
            names = listing(np.array(self.exog_names, object)[held])
            notes.append(f"The estimate of {names} is on a bound. Its interval stops there, and its test is cautious.")
        return notes


@lists_keywords
def nls(
    formula: str,
    data: Data,
    *,
    start: Start = None,
    bounds: Mapping[str, Interval] | None = None,
    fixed: Mapping[str, float] | None = None,
    params: Mapping[str, str] | None = None,
    loss: str | Family = "l2",
    variance: str | None = None,
    sigma: PerRow = None,
    sigma_x: Mapping[str, PerRow] | None = None,
    ode: Mapping[str, str] | None = None,
    time: str | None = None,
    initial: Mapping[str, str | float] | None = None,
    random: str | None = None,
    trials: PerRow = None,
    censored: PerRow = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> NLS:
    """Nonlinear regression: any curve, under any loss, with or without starting values.

    The curve is the mean of the response, or its quantile, unless the loss is a family with a link.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ a * exp(-k * x)"``. The names that are not columns are the parameters.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    start : dict or sequence, optional
        Starting values for some or all of the parameters. The rest are searched for.
    bounds : dict, optional
        Lower and upper limits, with None for no limit: ``{"K": (0, None)}``.
    fixed : dict, optional
        Values at which to hold parameters, which then leave the results.
    params : dict, optional
        Linear sub-models of parameters: ``{"Vm": "~ state"}``.
    loss : {"l2", "lad", "huber", "poisson", "binomial", "negbin", "gamma", "inverse_gaussian"}, or a family object
    variance : {"power", "const_power"} or str, optional
        How the variance grows with the mean, such as ``"mu**2"``; or ``"~ instrument"``, for one variance for each
        level of a column. For the "l2" loss only.
    sigma : str, Series or array, optional
        The response's known standard deviations. The default covariance takes them at their word, and
        ``chi2`` tests them.
    sigma_x : dict, optional
        Those of some inputs, ``{"x": "dx"}``, for orthogonal distance regression. It needs `sigma`.
    ode : dict, optional
        The derivative of each of up to 20 states, which the curve can then use: ``{"amount": "-k * amount"}``.
    time : str, optional
        The column that those are derivatives in. Other columns are constants of their row's trajectory.
    initial : dict, optional
        The states at time 0, in numbers, columns and parameters. By default zero.
    random : str, optional
        The parameters that vary between groups, as in ``"a + log(k) | subject"``, with ``||`` if they are independent.
        The model is then a `MixedModel`.
    trials : str, Series or array, optional
        For the "binomial" loss, the number of trials behind each row's successes.
    censored : str, Series or array, optional
        -1, True or "<" where the value is below the response; 1 or ">" where it is above; otherwise 0, False or "".
    weights : str, Series or array, optional
        They multiply each row's loss. A row of weight zero is absent.
    freq_weights : str, Series or array, optional
        How many identical rows each row stands for.
    subset : str, Series or array, optional
        The rows to use: booleans, or row labels.
    missing : {"drop", "raise"}
        What to do about incomplete rows.

    Returns
    -------
    NLS
        The model. Its ``fit`` gives the results.

    References
    ----------
    Bates, D. M. and Watts, D. G. (1988). Nonlinear Regression Analysis and Its Applications. Wiley.

    Examples
    --------
    >>> data = nlinfer.datasets.load("puromycin")
    >>> nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit().params.round(2).tolist()
    [190.81, 0.06]
    """
    return NLS.from_formula(
        formula,
        data,
        start=start,
        bounds=bounds,
        fixed=fixed,
        params=params,
        loss=loss,
        variance=variance,
        sigma=sigma,
        sigma_x=sigma_x,
        ode=ode,
        time=time,
        initial=initial,
        random=random,
        trials=trials,
        censored=censored,
        weights=weights,
        freq_weights=freq_weights,
        subset=subset,
        missing=missing,
    )
