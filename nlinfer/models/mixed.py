"""Random effects for one grouping factor, around any model that has a smooth likelihood."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from nlinfer.core.curves import Submodels
from nlinfer.core.threads import serial_blas
from nlinfer.data.frame import PerRow, as_frame, is_dask, unknown_name
from nlinfer.errors import DataError, FormulaError, InputError, NotOfferedError, check_choice, check_positive, listing
from nlinfer.formula.random_effects import RandomTerm, curve_effects, read_random, refuse_term_in_curve, split_formula
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.mixed.choice import law_of
from nlinfer.inference.mixed.estimate import MixedEstimate, MixedProblem
from nlinfer.inference.mixed.fit import Fitter
from nlinfer.inference.mixed.predictors import CurvePredictor, LinearPredictor, Predictor, with_effect_columns
from nlinfer.models.inputs import FormulaInputs
from nlinfer.results.mixed.options import MixedCovarianceOptions
from nlinfer.results.mixed.results import MixedResults
from nlinfer.samples.grouping import Grouping, used_rows
from nlinfer.solvers.change_points import scan, suspects

#: Keywords that cannot go with random effects, and why.
_REFUSED = {
    "freq_weights": "a count could stand for repeated rows or for repeated groups. Repeat the rows in the data",
    "firth": "its penalty is that of independent rows. Leave out firth=, or the effects",
    "sigma_x": "each row's true input would have to be integrated out as well. Leave out sigma_x=",
}
_NO_PENALTY = "a penalty is tuned on independent rows. Leave out the random terms, or use fit"
_NOT_OFFERED = {
    "fit_by": "each part would need its own groups. Make a model for each with subset=, or interact the terms",
    "fit_regularized": _NO_PENALTY,
    "regularization_path": _NO_PENALTY,
}
#: What is read from the model without effects.
_SHARED = ("endog", "exog", "endog_names", "exog_names", "family", "labels", "problem", "sample", "terms", "title")
#: Effects' columns are dependent if their correlation matrix has an eigenvalue below this.
_DEPENDENT = 1e-13


def with_random_effects(model: Any, inputs: FormulaInputs, options: dict[str, Any]) -> MixedModel | None:
    """Return the `MixedModel` around a `model` that is yet to be made, if its formula or its options ask for one."""
    if model.takes_random:
        refuse_term_in_curve(inputs.formula, getattr(inputs.data, "columns", inputs.data))
        random = options.pop("random", None)
        formula, terms = inputs.formula, [] if random is None else read_random(random)
        description = f"random: {random}"
    else:
        (formula, terms), description = split_formula(inputs.formula), inputs.formula
    return MixedModel(model, replace(inputs, formula=formula), options, terms, description) if terms else None


def _without_likelihood(what: str) -> InputError:
    return InputError(
        f"random effects are integrated out of a smooth likelihood, which {what} does not have. Leave them out, and "
        "pass cluster= to fit, which allows for the groups in the errors."
    )


class MixedModel:
    """A model with random effects. ``(1 + x | g)`` in a formula makes one, and so does ``random=`` in `nlinfer.nls`.

    Attributes
    ----------
    pooled : Model
        The same model with every effect at zero.
    effect_names : list of str
    group_name : str
        The column that labels the groups.

    Examples
    --------
    >>> nlinfer.ols("conc ~ Time + (1 | Subject)", nlinfer.datasets.load("theoph"))
    <Mixed OLS: conc ~ Time + (1 | Subject), 132 rows in 12 groups>
    """

    convex = False

    def __init__(
        self, model: Any, inputs: FormulaInputs, options: dict[str, Any], terms: list[RandomTerm], text: str
    ) -> None:
        if not hasattr(model, "_estimate"):
            raise InputError("a kernel machine has no likelihood for random effects. Leave out the random term.")
        if is_dask(inputs.data):
            raise InputError(
                "random effects need each group's rows together in memory, which Dask's partitions do not promise. "
                "Call .compute() on the columns that the model uses, or leave out the effects and pass cluster= to fit."
            )
        for keyword, reason in _REFUSED.items():
            if options.get(keyword) is not None and options[keyword] is not False:
                raise InputError(f"{keyword}= cannot go with random effects, because {reason}.")
        self.pooled, self.group_name = model, terms[0].group
        curve, self._started = model.takes_random, options.get("start") is not None
        self._read(inputs, options, [] if curve else [term.effects for term in terms])
        if model.family.robust:
            raise _without_likelihood(f"the loss {model.family.name!r}, like any quantile or robust loss,")
        self.formula = inputs.formula if curve else text
        self.description = f"{model.description}, {text}" if curve else text
        self._predictor, names = self._curve_effects(terms) if curve else self._linear_effects()
        self.effect_names = [name for of_term in names for name in of_term]
        own = np.concatenate([[i] * len(of_term) for i, of_term in enumerate(names)])
        correlated = np.array([term.correlated for term in terms])[own]
        self._linked = ((own[:, None] == own) & correlated) | np.eye(len(own), dtype=bool)
        if not curve:
            self._check_columns()

    def _check_columns(self) -> None:
        """Refuse an effect that is written twice, or whose column is explained by those that it is correlated with."""
        z, names = self.grouping.columns(), self.effect_names
        z = z / np.maximum(np.linalg.norm(z, axis=1, keepdims=True), np.finfo(float).tiny)
        if len(set(names)) < len(names) or np.linalg.eigvalsh(z @ z.T * self._linked)[0] < _DEPENDENT:
            raise DataError(
                f"the columns of the random effects {listing(names)} are collinear. Every random term has an "
                "intercept unless it starts with '0 +'. Drop the effect that repeats the others."
            )

    def _read(self, inputs: FormulaInputs, options: dict[str, Any], terms: list[str]) -> None:
        """Make the pooled model and the grouping, on the rows that are complete for both."""
        frame, model = as_frame(inputs.data), self.pooled
        inputs = replace(inputs, data=frame)
        model._create(inputs, dict(options))
        wanted = used_rows(model.sample, len(frame))
        self.grouping = Grouping(self.group_name, terms, inputs.scope, frame, wanted, options.get("missing", "drop"))
        if self.grouping.sample.dropped:
            dropped = model.sample.dropped + self.grouping.sample.dropped
            self.pooled = object.__new__(type(model))
            self.pooled._create(inputs, {**options, "subset": used_rows(self.grouping.sample, len(frame))})
            self.pooled.sample.dropped = dropped

    def _linear_effects(self) -> tuple[Predictor, list[list[str]]]:
        if not self.pooled.problem.mean.linear:
            raise InputError("random terms add to a linear predictor, so its link must be fixed. Give bound= a number.")
        design = self.grouping.sample.reader.design
        return LinearPredictor(), [
            [name for at in block.values() for name in design.names[at]] for block in design.terms
        ]

    def _curve_effects(self, terms: list[RandomTerm]) -> tuple[Predictor, list[list[str]]]:
        mean: Any = self.pooled.problem.mean
        if not isinstance(mean, Submodels):
            mean = Submodels(mean, (None,) * mean.size, np.outer([-np.inf, np.inf], np.ones(mean.size)))
        parameters, effects = mean.curve.parameters, [list(curve_effects(term)) for term in terms]
        names, by_factor = zip(*(effect for of_term in effects for effect in of_term), strict=True)
        for name in names:
            if name in getattr(self.pooled, "fixed", ()):
                raise InputError(f"{name!r} is fixed, so it cannot be in random= as well. Remove one of the two.")
            if name not in parameters:
                raise InputError("in random=, " + unknown_name(name, parameters, "parameter"))
            if names.count(name) > 1:
                raise FormulaError(f"random= names {name!r} twice. A parameter has one effect.")
        labels = [[f"log({name})" if log else name for name, log in of_term] for of_term in effects]
        return CurvePredictor(mean, tuple(map(parameters.index, names)), by_factor), labels

    def __getattr__(self, name: str) -> Any:
        if name in _NOT_OFFERED:
            raise NotOfferedError(f"a model with random effects has no {name}, because {_NOT_OFFERED[name]}.")
        return getattr(self.pooled, name) if name in _SHARED else object.__getattribute__(self, name)

    def __repr__(self) -> str:
        size = f"{len(self.grouping.codes):,} rows in {len(self.grouping.labels):,} groups"
        return f"<Mixed {type(self.pooled).__name__}: {self.description}, {size}>"

    def _pooled_estimate(self, start_params: Any) -> Estimate:
        """Fit without effects, keeping positive whatever is to vary by a factor."""
        model, positive = self.pooled, self._predictor.logarithmic(len(self.exog_names))
        problem = model.problem
        estimate = model._estimate(problem, start_params).estimate
        if (estimate.params[0, positive] <= 0).any():
            bounds = problem.pin(np.zeros(0, int), 0).bounds
            assert bounds is not None
            bounds[0, positive] = np.maximum(bounds[0, positive], 0)
            if (bounds[0] < bounds[1])[positive].all():
                estimate = model._estimate(replace(problem, bounds=bounds), None).estimate
        names = np.array(self.exog_names, object)
        if (negative := positive & (estimate.params[0] <= 0)).any():
            raise DataError(
                f"log() in random= needs a positive parameter, and without effects the best {listing(names[negative])} "
                "is not. Let it vary additively, by leaving out log()."
            )
        if jumps := [names[j] for j in suspects(problem.mean) if scan(estimate.problem, estimate.params, j)]:
            raise InputError(
                f"{listing(jumps)} moves a jump of the curve, so the likelihood is not smooth, as random effects need. "
                "Hold it with fixed=, or round the jump off with expit()."
            )
        if estimate.separating.any():
            raise DataError(
                f"no finite estimate of {listing(names[estimate.undefined[0] & ~estimate.aliased[0]])} exists, because "
                "some rows are predicted perfectly (separation). Merge or drop those rows, or drop the term."
            )
        return estimate

    def _check_replicated(self, problem: MixedProblem) -> None:
        """Refuse groups whose rows show no scatter of their own, against which to measure their effects."""
        block = problem.block
        binary = self.family.support.high == 1 and np.isin(block.y, (0, 1)).all() and "trials" not in block.extras
        if problem.count == len(problem.codes) and (problem.law.scaled or binary) and self.problem.mean.linear:
            raise DataError(
                f"every group of {self.group_name!r} has one row, so its effects cannot be told from the scatter of "
                "that row. Group by a column whose values repeat, or leave out the random effects."
            )
        sides = self.family.boundary(block) if "Intercept" in self.effect_names else None
        if sides is not None and (np.abs(np.bincount(problem.codes, sides)) == np.bincount(problem.codes)).all():
            raise DataError(
                f"within each group of {self.group_name!r} every row has the same outcome, so the variance between "
                "groups has no finite estimate. Fit one row for each group, without random effects."
            )

    def fit(
        self,
        method: None = None,
        cov_type: str | None = None,
        *,
        reml: bool | None = None,
        cluster: PerRow = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        start_params: Any = None,
        maxiter: int | None = None,
        tol: float | None = None,
        **unknown: Any,
    ) -> MixedResults:
        """Maximise the marginal likelihood. No starting values are needed.

        Parameters
        ----------
        method : None
            The model decides: a closed form where it is linear and Gaussian, adaptive quadrature for up to four
            effects otherwise, and importance sampling beyond.
        cov_type : str, optional
            By default a sandwich over the groups: "CR2" where the model is linear and Gaussian, and otherwise "CR1".
            "nonrobust" takes the model at its word.
        reml : bool, optional
            Whether to maximise the restricted likelihood. By default, wherever the model is linear and Gaussian.
        cluster : str, Series or array, optional
            Labels of larger clusters, each of which holds whole groups.
        cov_kwds : dict, optional
            ``{"groups": ...}``, which is statsmodels' spelling of `cluster`.
        use_t : bool, optional
            False gives normal intervals and chi-square tests.
        start_params : array, Series or dict, optional
            Starts the fit without effects, which starts this one.
        maxiter : int, optional
        tol : float, optional
            The length of a step, in standard errors, that counts as converged.

        Returns
        -------
        MixedResults

        References
        ----------
        Pinheiro, J. C. and Bates, D. M. (1995). Approximations to the log-likelihood function in the nonlinear
        mixed-effects model. Journal of Computational and Graphical Statistics 4, 12-35.

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph")
        >>> curve = "conc ~ oral_dose(Time, Dose, ka, CL / V, V)"
        >>> res = nlinfer.nls(curve, data, random="log(ka) + log(CL) || Subject").fit()
        >>> res.params.round(2)[["CL", "V"]].tolist()
        [0.04, 0.44]
        """
        for keyword in unknown.keys() - {"disp"}:
            check_choice("keyword", keyword, ["cov_type", *(self.fit.__kwdefaults__ or ())])
        if method is not None:
            raise InputError(
                "a model with random effects chooses its own method, which the summary names. Leave it out."
            )
        check_choice("reml", reml, (None, True, False))
        check_positive("tol", tol)
        if maxiter is not None and not (isinstance(maxiter, Integral) and maxiter > 0):
            raise InputError(f"maxiter must be a positive whole number; got {maxiter!r}.")
        with serial_blas():
            pooled = self._pooled_estimate(start_params)
            problem = self._problem(pooled)
            if reml and not problem.linear:
                raise InputError(
                    "REML removes linear coefficients from a Gaussian likelihood, and this model is not linear and "
                    "Gaussian. Leave out reml=, for maximum likelihood."
                )
            errors = MixedCovarianceOptions.read(self, problem.linear, cov_type, cluster, cov_kwds, use_t)
            fitter = Fitter(problem, pooled, maxiter, tol)
            if pooled.problem.mean.linear or start_params is not None or self._started:
                return MixedResults(self, fitter, fitter.fit(problem.linear if reml is None else bool(reml)), errors)
            estimate, rival = fitter.fit_labellings()
            return MixedResults(self, fitter, estimate, errors, self._labelling_notes(estimate, rival))

    def _labelling_notes(self, estimate: MixedEstimate, rival: MixedEstimate | None) -> list[str]:
        if rival is None or np.allclose(rival.parameters.coefficients, estimate.parameters.coefficients, 0.01, 0):
            return []
        pairs = zip(self.exog_names, rival.parameters.coefficients, strict=True)
        start = ", ".join(f"{name!r}: {value:.4g}" for name, value in pairs)
        return [
            f"Another labelling of the curve has a log-likelihood of {rival.llf:.2f}; start={{{start}}} selects it."
        ]

    def _problem(self, pooled: Estimate) -> MixedProblem:
        plain = self.pooled.problem
        block = with_effect_columns(plain.rows.whole(), self.grouping.columns())
        problem = MixedProblem(plain, block, self.grouping.codes, self._predictor, law_of(pooled), self._linked)
        self._check_replicated(problem)
        return problem
