"""The tests that refit the model under a hypothesis: the likelihood ratio, and Rao's score."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.rows import Block
from nlinfer.errors import ConvergenceWarning, InputError, listing, warn
from nlinfer.formula.expressions.hypotheses import Hypothesis
from nlinfer.inference.absorbed import AbsorbedEstimate
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.inference.hypotheses.nesting import nesting, same_rows
from nlinfer.inference.hypotheses.restricted import fit_restricted
from nlinfer.inference.hypotheses.statistics import Reference, ratio_reference, score_rise
from nlinfer.inference.hypotheses.vanishing import Vanishing, simulated_pvalue, vanishing_under
from nlinfer.results.fit import Fit
from nlinfer.results.tests import HypothesisTest
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve

#: A restricted fit whose loss is lower by more than this fraction, or this amount, shows that a fit went wrong.
_RELATIVE_SLACK, _ABSOLUTE_SLACK = 1e-6, 1e-12
#: Stands for the reference of a test whose p-value is simulated.
_SIMULATED = Reference(np.nan, np.nan, np.nan)


class NotNestedError(InputError):
    """Neither of two fits is the other with fewer free parameters. `reason` says why, in a few words."""

    def __init__(self, message: str, reason: str = "not nested") -> None:
        super().__init__(message)
        self.reason = reason


class _Null(NamedTuple):
    """A null hypothesis: its label, its fit, its restrictions' Jacobian there, its reference, and what vanishes."""

    label: str
    solution: Solution
    jacobian: Array
    reference: Reference
    vanishing: Vanishing | None = None


def _adopt_objective(block: Block, other: Block) -> Block:
    return other._replace(x=block.x, offset=block.offset)


def _comparable(fit: Fit, other: Fit) -> Estimate:
    """Return another fit under this one's objective: its bound Y, its cutoff, and any fitted weights or fences."""
    mine, theirs = fit.problem, other.problem
    if not same_rows(fit.model.problem, other.model.problem):
        raise NotNestedError(
            f"the fits do not have the same responses and weights in the same order ({fit.measures.nobs} and "
            f"{other.measures.nobs} rows). Drop incomplete rows from the data first, and fit both to what is left.",
            "not nested: the weights differ",
        )
    if not fit.family.nests(other.family):
        raise NotNestedError(
            "the fits have different losses or links, so neither is nested in the other. Compare their aic.",
            "not nested: the losses or links differ",
        )
    if mine.loss == theirs.loss and fit.measures.excess == other.measures.excess and same_rows(mine, theirs):
        return other.estimate
    problem = replace(theirs, loss=mine.loss, rows=theirs.rows.transform(_adopt_objective, mine.rows))
    return identify(problem, solve(problem, None if problem.mean.linear else other.estimate.params))


def _null_of_fit(fit: Fit, restricted: Fit) -> _Null:
    if isinstance(restricted.estimate, AbsorbedEstimate):
        raise NotNestedError("only one of the fits absorbs effects. Absorb the same in both.", "the effects differ")
    smaller = _comparable(fit, restricted)
    values = dict(zip(restricted.model.exog_names, smaller.params[0], strict=True))
    nested = nesting(fit.estimate, smaller, np.array([[values.get(name, np.nan) for name in fit.model.exog_names]]))
    if nested is None or not len(nested.jacobian):
        raise NotNestedError(
            "the restricted fit is not nested in this one: it must be this model with fewer free parameters. "
            "Test from the larger fit, or compare their aic.",
            "not nested" if nested is None else "nested, but no parameter is added",
        )
    formula, (solution, jacobian, vanishing) = restricted.model.formula, nested
    label = repr(formula) if formula not in (None, fit.model.formula) else "the smaller model"
    reference = ratio_reference(fit.covariance, jacobian) if vanishing is None else _SIMULATED
    return _Null(label, solution, jacobian, reference, vanishing)


def _null_of_hypothesis(fit: Fit, hypothesis: Hypothesis) -> _Null:
    found = fit.coefficients.restrictions(hypothesis)
    reference = ratio_reference(fit.covariance, found.jacobian)
    solution = fit_restricted(fit.estimate, found.quantities)
    if not np.isfinite(solution.value[0]):
        raise InputError(f"no parameters were found that satisfy {found.label!r} and give every row a valid mean.")
    jacobian = found.quantities.value_and_jacobian(solution.params)[1][0]
    vanishing = vanishing_under(fit.problem, solution.params, jacobian)
    return _Null(found.label, solution, jacobian, reference if vanishing is None else _SIMULATED, vanishing)


def _null(fit: Fit, restricted: Fit | Hypothesis) -> _Null:
    null = _null_of_fit(fit, restricted) if isinstance(restricted, Fit) else _null_of_hypothesis(fit, restricted)
    floor = fit.estimate.solution.value[0] * (1 - _RELATIVE_SLACK) - _ABSOLUTE_SLACK
    if not null.solution.converged[0] or (null.solution.value[0] < floor and null.vanishing is None):
        warn("One of the two fits is not at its optimum, so do not rely on this test.", ConvergenceWarning)
    return null


def _outcome(fit: Fit, null: _Null, name: str, symbol: str, statistic: float, rise: float) -> HypothesisTest:
    """Refer twice the `rise` of the summed loss to the null's reference."""
    kind, reference = fit.covariance.kind, null.reference
    adjustment = "" if kind.trusts_law else f"adjusted by the {kind.name} covariance"
    df = len(null.jacobian), reference.df_denom
    if null.vanishing is not None:
        names = listing([fit.model.exog_names[j] for j in null.vanishing.which])
        note = f"simulated, because the null leaves {names} without effect"
        pvalue = simulated_pvalue(fit.covariance, null.vanishing)
        return HypothesisTest(name, null.label, symbol, statistic, pvalue, *df, note)
    return HypothesisTest(name, null.label, symbol, statistic, reference.pvalue(2 * rise), *df, adjustment)


def lr_test(fit: Fit, restricted: Fit | Hypothesis) -> HypothesisTest:
    """Test by the rise of the loss."""
    null = _null(fit, restricted)
    rise = max(float(null.solution.value[0] - max(fit.estimate.solution.value[0], 0)), 0)
    return _outcome(fit, null, "Likelihood-ratio test", "LR", fit.family.likelihood_ratio(rise, fit.measures), rise)


def score_test(fit: Fit, restricted: Fit | Hypothesis) -> HypothesisTest:
    """Test by the rise that the slope at the restricted fit predicts."""
    null = _null(fit, restricted)
    if null.vanishing is not None:
        raise InputError(
            f"under {null.label} some parameters have no effect, so the score has no single value. Use lr_test, "
            "which allows for that."
        )
    twice_rise = score_rise(fit.covariance, null.solution, null.jacobian)
    empirical = null.reference.divisor / len(null.jacobian)
    dispersion = fit.family.score_dispersion(float(null.solution.value[0]), fit.measures.nobs, empirical)
    return _outcome(fit, null, "Score test", "LM", twice_rise / dispersion if dispersion else np.nan, twice_rise / 2)
