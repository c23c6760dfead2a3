"""Nonlinear regression: any curve under any loss, with or without starting values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.algebra import Call
from nlinfer.core.curves import Expression, Submodels
from nlinfer.core.losses import Absolute, Binomial, Huber, Loss, Poisson, Quantile, Squared
from nlinfer.core.means import Mean
from nlinfer.core.problem import Problem
from nlinfer.errors import DataError, InputError, check_choice, listing
from nlinfer.formula.curves import CurveFormula, describe_variance, read_variance
from nlinfer.formula.expression import write
from nlinfer.formula.frame import unknown_name
from nlinfer.formula.reader import Formula, frame_arrays
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.models.base import Model
from nlinfer.models.function import by_column, function_curve, parameter_names
from nlinfer.solvers import methods
from nlinfer.solvers.curves import fit_curve
from nlinfer.solvers.spread import learn_cutoff, learn_variance
from nlinfer.solvers.starts import find_start, lift

# Huber's cutoff is a placeholder until the fit learns it.
_LOSSES = {"l2": Squared(), "lad": Absolute(), "huber": Huber(1.0), "poisson": Poisson(), "binomial": Binomial()}
_SUPPORTS = {"poisson": "counts", "binomial": "proportions"}


@dataclass(frozen=True)
class WeightedEstimate(Estimate):
    """An estimate under a variance function, with each member's `settings` of it."""

    settings: Array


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


class NLS(Model):
    """Nonlinear regression. `nlinfer.nls` makes one from a formula such as ``"y ~ a * exp(-k * x)"``.

    In a formula, the names that are not columns are the parameters. The curve is always the mean of
    the response (or its quantile), whatever the loss.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n,), (n, k) or (k, n), or DataFrame
        What `func` is given as x, in the same shape.
    func : callable
        ``func(x, *params)``, as for `scipy.optimize.curve_fit`. A row's value may depend on that row only.
    start : dict or sequence, optional
        Starting values for some or all of the parameters. The rest are searched for.
    bounds : dict, optional
        Lower and upper limits, with None for no limit: ``{"K": (0, None)}``.
    fixed : dict, optional
        Values at which to hold parameters, which then leave the results.
    params : dict, optional
        For a formula, linear sub-models of its parameters: ``{"Vm": "~ state"}``.
    loss : {"l2", "lad", "huber", "poisson", "binomial"}, or a loss from `nlinfer.losses`
    variance : {"power", "const_power"} or str, optional
        How the variance grows with the mean, such as ``"mu**2"``. For the "l2" loss only.
    trials : array, optional
        For the "binomial" loss, the number of trials behind each row's successes.
    weights, subset, missing
        As in `OLS`.
    """

    title = "Nonlinear Regression"
    convex = False

    def __init__(
        self,
        endog: Any,
        exog: Any,
        func: Callable[..., Any] | None = None,
        start: Any = None,
        *,
        bounds: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
        params: Mapping[str, str] | None = None,
        loss: str | Loss = "l2",
        variance: str | None = None,
        trials: Any = None,
        weights: Any = None,
        subset: Any = None,
        missing: str = "drop",
    ) -> None:
        self._choose_loss(loss, variance, trials)
        for role, value, example in (("bounds", bounds, "{'k': (0, None)}"), ("params", params, "{'a': '~ group'}")):
            if not isinstance(value, Mapping | None):
                raise InputError(f"{role} must be a dict by parameter, such as {example}; got {value!r}.")
        self.func, self.fixed, self._submodels = func, _numbers("fixed", fixed), dict(params or {})
        self._intervals = {name: _interval(name, pair) for name, pair in (bounds or {}).items()}
        options = {"trials": trials, "weights": weights, "subset": subset}
        support = _SUPPORTS.get(self._loss.name, "real")
        if isinstance(endog, Formula):
            named = start.keys() if isinstance(start, Mapping | pd.Series) else ()
            declared = {*named, *self.fixed, *self._intervals, *self._submodels}
            formula = CurveFormula(endog.text, endog.scope, self._submodels, self.fixed, declared)
            self._read(formula, exog, missing, support, **options)
            self._written, curve = formula.reading
            self._name_parameters(curve.parameters)
            mean: Mean = self._with_submodels(curve) if params else curve
        else:
            if params:
                raise InputError("params= needs a formula. Write the curve as one, and call nls.")
            arguments, transposed = parameter_names(func, start), by_column(endog, exog)  # type: ignore[arg-type]
            self._read(*frame_arrays(endog, exog, transposed), missing, support, **options)
            mean = self._from_function(exog, transposed, arguments, start)
        self.problem = Problem(mean, self._loss, self.sample.rows)
        self.problem = replace(self.problem, bounds=self._bounds())
        self._guess = self._values("start", start)

    def _choose_loss(self, loss: str | Loss, variance: str | None, trials: Any) -> None:
        if not isinstance(loss, Huber | Quantile):
            check_choice("loss", loss, _LOSSES)
        self._loss, self._learns_cutoff = loss if isinstance(loss, Loss) else _LOSSES[loss], loss == "huber"
        if variance is not None and loss != "l2":
            raise InputError(f"variance= needs loss='l2', and the loss is {self._loss.name!r}. Use weights= instead.")
        if trials is not None and loss != "binomial":
            raise InputError("trials= counts binomial trials, so it needs loss='binomial'.")
        self.variance, self._variance = variance, None if variance is None else read_variance(variance)

    def _name_parameters(self, parameters: tuple[str, ...]) -> None:
        self._parameters, self.exog_names = parameters, list(parameters)
        self.terms = {name: slice(j, j + 1) for j, name in enumerate(parameters)}

    def _from_function(self, exog: Any, transposed: bool, arguments: list[str], start: Any) -> Mean:
        assert self.func is not None
        for name in self.fixed.keys() - set(arguments):
            raise InputError("in fixed=, " + unknown_name(name, arguments, "parameter"))
        self._name_parameters(tuple(name for name in arguments if name not in self.fixed))
        label = getattr(self.func, "__name__", "f").replace("<lambda>", "f")
        self._written = Call(label, (*self.sample.reader.design.inputs, *arguments))
        held = np.array([self.fixed.get(name, np.nan) for name in arguments])
        x = self.sample.rows.sample(64).whole().x
        given = self._named("start", start)
        first = np.array([given.get(name, np.nan) for name in self.exog_names])
        return function_curve(self.func, exog, transposed, held, x, first)

    def _with_submodels(self, curve: Expression) -> Submodels:
        design, self._probe = self.sample.reader.design, self.sample.exemplars().x
        blocks = dict(zip(self._submodels, design.terms[1:], strict=True))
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
        return Submodels(curve, tuple(designs), limits)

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
        """
        return write(
            self._written, {name: f"{value:g}" for name, value in self.fixed.items()} | dict(values or {}), latex
        )

    @property
    def description(self) -> str:
        submodels = [f"{name} ~ {text.rpartition('~')[2].strip()}" for name, text in self._submodels.items()]
        return ", ".join([super().description, *submodels, *(f"{name} = {at:g}" for name, at in self.fixed.items())])

    def facts(self) -> dict[str, Any]:
        facts = {
            "Loss": f"quantile {self._loss.q:g}" if type(self._loss) is Quantile else self._loss.name,
            "Columns": ", ".join(self.sample.reader.design.inputs),
            "Parameters": ", ".join(self._parameters),
            "Fixed": ", ".join(f"{name} = {value:g}" for name, value in self.fixed.items()),
            "Variance": self.variance,
        }
        return {name: value for name, value in facts.items() if value}

    def relative_variance(self, estimate: Estimate, mean: Array) -> Array | float:
        if self._variance is None or not isinstance(estimate, WeightedEstimate):
            return 1.0
        return self._variance.at(estimate.settings, np.asarray(mean)[None])[0]

    def _solve(
        self,
        problem: Problem,
        method: str | None,
        start_params: Any,
        maxiter: int | None,
        tol: float | None,
        options: dict[str, Any],
    ) -> tuple[Estimate, tuple[str, ...]]:
        given = self._guess if start_params is None else self._values("start_params", start_params)
        guess, notes = np.tile(given, (len(problem.rows.sizes), 1)), []
        single, learns = len(guess) == 1, self._learns_cutoff or self._variance is not None
        named = method is not None or bool(options)
        if learns or not named:
            # Huber's fit starts from the median's, which needs no scale and resists the same outliers.
            first = replace(problem, loss=Absolute()) if self._learns_cutoff else problem
            solution, searched, other = fit_curve(first, guess, maxiter, tol)
            if single and not np.isfinite(solution.value[0]):
                raise DataError(self._undefined_message(problem))
            if single and searched[0] and not np.isnan(given).any():
                notes.append("The given start led to no sound fit, so a better one was searched for.")
        settings = None
        if self._learns_cutoff:
            problem, solution = learn_cutoff(problem, solution, maxiter, tol)
        elif self._variance is not None:
            problem, solution, settings = learn_variance(problem, solution, self._variance, maxiter, tol)
            if single and not np.isfinite(solution.value[0]):
                raise DataError(
                    f"variance={self.variance!r} is not positive at every fitted mean, as where a mean is zero, so "
                    "some rows would have infinite weight. Use variance='const_power', or leave those rows out."
                )
        if named:
            start = find_start(problem, guess, 400)[0] if np.isnan(given).any() else guess
            solution = methods.run(problem, method or methods.default_method(problem), start, maxiter, tol, **options)
        estimate = identify(problem, solution)
        if settings is not None:
            estimate = WeightedEstimate(**vars(estimate), settings=settings)
        if single:
            notes += self._notes(estimate, None if named or learns else other[0])
        return estimate, tuple(notes)

    def _undefined_message(self, problem: Problem) -> str:
        where = "its mean is not a valid rate or probability" if problem.loss.known_scale else "it is NaN or infinite"
        return (
            f"no values of {listing(self._parameters)} were found at which the curve can be fitted: {where} in some "
            "row. Check for log, sqrt or division at zero or negative data, and check the bounds, or give start=."
        )

    def _notes(self, estimate: Estimate, other: Array | None) -> list[str]:
        """Say what was learned besides the parameters, which of them sit on a bound, and what else fits equally."""
        notes, problem, params = [], estimate.problem, estimate.params[0]
        if self._learns_cutoff and isinstance(problem.loss, Huber):
            notes.append(f"Huber's cutoff is {problem.loss.cutoff:.4g}: 1.345 robust standard deviations.")
        if self._variance is not None and isinstance(estimate, WeightedEstimate):
            notes.append(f"The variance is proportional to {describe_variance(self._variance, estimate.settings[0])}.")
        if problem.bounds is not None and (held := (params == problem.bounds).any(0)).any():
            names = listing(np.array(self.exog_names, object)[held])
            notes.append(f"The estimate of {names} is on a bound. Its interval stops there, and its test is cautious.")
        if other is not None and np.isfinite(other).all() and not estimate.undefined.any():
            changed = np.flatnonzero(np.abs(other - params) > 1e-2 * np.abs(params))
            start = ", ".join(f"{self.exog_names[j]!r}: {other[j]:.4g}" for j in changed)
            notes.append(f"Another labelling gives the same curve; start={{{start}}} selects it.")
        return notes
