"""A linear-predictor model whose formula has absorbed effects after a ``|``."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from nlinfer.core.effects import Factors
from nlinfer.core.loss import Loss
from nlinfer.core.means import Linear
from nlinfer.core.nuisance import Learned, Nuisance
from nlinfer.core.problem import Problem
from nlinfer.core.rows import LocalRows
from nlinfer.data.frame import Data, is_dask
from nlinfer.errors import DataError, InputError
from nlinfer.families.base import Family
from nlinfer.families.concentrated import TwoPartFamily
from nlinfer.families.gaussian import Gaussian
from nlinfer.formula.linear.absorbed import AbsorbingDesign
from nlinfer.formula.linear.design import Design
from nlinfer.formula.linear.factors import Factor
from nlinfer.formula.linear.terms import split_absorbed
from nlinfer.inference.absorbed import AbsorbedEstimate, Concentrated
from nlinfer.inference.incidental import check_nuisance, fitted_fraction, incidental_bias
from nlinfer.models.inputs import Inputs, RowOptions
from nlinfer.report.protocols import Parametric
from nlinfer.results.absorbed import AbsorbedResults, absorbed_terms
from nlinfer.results.options import CovarianceOptions
from nlinfer.samples.sample import Sample
from nlinfer.samples.specification import Formula, Specification
from nlinfer.solvers.absorbed import fit_effects
from nlinfer.solvers.effects_fit import EffectsFit, Start
from nlinfer.solvers.methods import SolverOptions
from nlinfer.solvers.set_aside import Informative, fit_informative

M = TypeVar("M", bound="Absorbing")

#: The fit and a nuisance parameter agree when a round moves that by less than this fraction; usually within twenty.
_AGREED, _MOST_ROUNDS = 1e-8, 100
_DUMMIES = "Write a factor of up to a few hundred levels as a term, such as C(firm)."


class Absorbing(Parametric, Protocol):
    """What is needed here of a model."""

    def _on(self: M, sample: Sample) -> M: ...

    def _nuisance(self) -> Nuisance | None: ...

    def _notes(self, estimate: Any, remarks: list[str]) -> list[str]: ...


@dataclass(frozen=True)
class AbsorbingFormula:
    """A formula, and the text of the terms that it absorbs."""

    formula: Formula
    absorbed: str

    @property
    def scope(self) -> Mapping[str, Any]:
        return self.formula.scope

    def resolve(self, columns: Collection[str]) -> tuple[Factor, Design]:
        response, design = self.formula.resolve(columns)
        return response, AbsorbingDesign.beside(design, self.absorbed, columns, self.scope)


def linear_sides(inputs: Inputs, rows: RowOptions, family: Family) -> tuple[Specification, Data]:
    """Return the two sides of a linear predictor's model, with any absorbed terms, and their table."""
    specification, data = inputs.linear()
    if not isinstance(specification, Formula):
        return specification, data
    text, absorbed = split_absorbed(specification.text)
    if absorbed is None:
        return specification, data
    if not family.smooth:
        raise InputError(f"absorbed effects need a smooth loss, which a quantile's is not. {_DUMMIES}")
    if is_dask(data):
        raise InputError(f"absorbed effects need all the rows in memory. Pass data[columns].compute(). {_DUMMIES}")
    if "freq_weights" in rows.per_row:
        raise InputError(
            "absorbed effects do not take freq_weights. Repeat the rows, as in data.loc[data.index.repeat(data['n'])]."
        )
    return AbsorbingFormula(replace(specification, text=text), absorbed), data


def refuse_absorbed(sample: Sample) -> None:
    """Refuse a model with absorbed effects, where only a plain fit can estimate them."""
    if absorbed_terms(sample):
        raise InputError(
            "only fit() estimates absorbed effects. For groups, fit each with subset=; for a penalty or another "
            f"algorithm, leave out '|'. {_DUMMIES}"
        )


def _new_loss(problem: Problem, changed: Problem) -> Loss:
    """Return the loss that a nuisance has given a problem. It may change nothing else."""
    if changed.rows is not problem.rows or changed.mean is not problem.mean:
        raise InputError(f"this model's weights or penalty need a column for every effect. {_DUMMIES}")
    return changed.loss


@dataclass
class _Fitter:
    """Fits the effects to some rows, alternating with any nuisance. It keeps the `mean` of its last fit."""

    size: int
    nuisance: Nuisance | None
    options: SolverOptions
    observed: bool
    learned: Learned | None = None

    def once(
        self, loss: Loss, rows: LocalRows, factors: Factors, start: Start | None, hold: bool = False
    ) -> EffectsFit:
        vars(self).pop("mean", None)  # which holds a value for each row
        fit = fit_effects(loss, rows, factors, start, self.options.maxiter, self.options.tol, self.observed, hold)
        self.mean = Concentrated(self.size, intercept=True, fit=fit, factors=factors, loss=loss, rows=rows)
        return fit

    def __call__(self, loss: Loss, rows: LocalRows, factors: Factors, start: Start | None) -> EffectsFit:
        rule, state = self.nuisance, None
        if rule is None:
            return self.once(loss, rows, factors, start)
        unsolved = Problem(Linear(self.size), loss, rows)
        # A singleton's residual is zero whatever the scatter, so it must not count toward that.
        informing = factors.without_singletons
        scattered = rows if informing is None or not len(informing) else rows.select(informing)
        pilot = _new_loss(unsolved, rule.pilot(unsolved))
        fit = self.once(pilot if pilot.smooth else Gaussian(), rows, factors, start)
        for _ in range(_MOST_ROUNDS):
            if fit.separated is not None:
                return fit
            problem, params = replace(unsolved, mean=self.mean), fit.solution.params
            last, state = state, rule.update(replace(problem, rows=scattered), params, state)
            if last is not None and np.allclose(state, last, rtol=_AGREED, atol=0):
                return fit
            imposed, self.learned = _new_loss(problem, rule.impose(problem, params, state)), Learned(rule, state)
            fit = self.once(imposed, rows, factors, partial(self.mean.tangent, params[0]))
        return replace(fit, solution=replace(fit.solution, converged=np.array([False])))


def _estimate(sample: Sample, fit: EffectsFit, fitter: _Fitter, found: Informative) -> AbsorbedEstimate:
    estimate = AbsorbedEstimate.of(fitter.mean, sample.rows, found.limits, found.aliased, fitter.learned)
    return replace(estimate, solution=fit.solution)  # which also says whether the fit and the nuisance agreed


def _notes(sample: Sample, estimate: AbsorbedEstimate, set_aside: int) -> list[str]:
    factors = estimate.mean.factors
    levels = (f"{term.label} ({len(term.levels):,} levels)" for term in absorbed_terms(sample))
    notes = [f"Absorbed effects: {', '.join(levels)}."]
    if (alone := np.concatenate(factors.counts) == 1).any():
        singletons = np.count_nonzero(factors.rows_in(alone))
        notes.append(f"Singletons, which their own effects fit exactly: {singletons:,} of the rows.")
    if set_aside:
        infinite = np.count_nonzero(estimate.limits.levels)
        notes.append(
            f"Set aside, because infinite estimates predict them perfectly: {set_aside:,} rows"
            + (f", with {infinite:,} of the levels (no events, or only one outcome)." if infinite else ".")
        )
    if estimate.mean.bias is not None:
        notes.append("The coefficients are corrected for the bias from estimating an effect for each level.")
    if estimate.nuisance_values:
        fraction = fitted_fraction(estimate)
        notes.append(f"The effects take up {fraction:.1%} of the rows' scatter, which the nuisance parameters omit.")
    return notes


def fit_absorbed(model: Absorbing, start: object, options: SolverOptions, errors: CovarianceOptions) -> AbsorbedResults:
    """Fit a model that has absorbed effects."""
    if options.named or start is not None:
        raise InputError(
            "absorbed effects have one algorithm, which needs no start. Leave out method and start_params."
        )
    if not model.problem.mean.linear:
        raise InputError(f"absorbed effects need a predictor that is linear in every parameter. {_DUMMIES}")
    if isinstance(model.family, TwoPartFamily) and not model.family.orthogonal:
        raise InputError(
            f"the errors of this model must allow for its {model.family.parameter} together with every effect, so "
            f"those cannot be absorbed. {_DUMMIES}"
        )
    sample, family, model = model.sample, model.family, model._on(model.sample)
    vars(model)["summarizes_effects"] = False  # that part of a summary has a link test, which needs the dummies
    block, sizes = sample._block, [len(term.levels) for term in absorbed_terms(sample)]
    fitter = _Fitter(model.problem.mean.size, model._nuisance(), options, family.observed_bread)
    found = fit_informative(family, block, sizes, fitter)
    if found is None:
        raise DataError(
            "every row is predicted perfectly by infinite estimates, as when each level has only one outcome, so "
            "nothing is left to fit. Absorb coarser factors."
        )
    if found.positions is not None:
        model = model._on(sample.take(found.positions, sample.dropped))
    estimate = _estimate(model.sample, found.fit, fitter, found)
    check_nuisance(estimate)
    if found.fit.solution.converged[0] and (bias := incidental_bias(estimate)) is not None:
        mean = fitter.mean
        corrected = partial(mean.tangent, estimate.params[0] - bias)
        fit = fitter.once(mean.loss, mean.rows, mean.factors, corrected, hold=True)
        fitter.mean = replace(fitter.mean, bias=bias)
        estimate = _estimate(model.sample, fit, fitter, found)
    notes = _notes(sample, estimate, len(block.y) - model.sample.rows.count)
    return AbsorbedResults(model, errors.covariance(model.sample, estimate), model._notes(estimate, notes))
