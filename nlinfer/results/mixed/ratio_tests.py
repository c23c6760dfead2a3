"""Likelihood-ratio tests of a fit with random effects: of its mean, and of its variances.

A variance of zero is on the boundary, so its statistic follows a mixture of chi-squares (Self and Liang 1987; Stram
and Lee 1994). Restricted likelihoods compare only between fits of one design, and any others are fitted again.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from nlinfer.core import Array
from nlinfer.errors import ConvergenceWarning, InputError, warn
from nlinfer.formula.expressions.hypotheses import Hypothesis
from nlinfer.inference.hypotheses.nesting import nesting, same_rows
from nlinfer.inference.hypotheses.statistics import ratio_reference, wald
from nlinfer.inference.hypotheses.vanishing import Vanishing, vanishing_under
from nlinfer.results import ratio_tests
from nlinfer.results.fit import Fit
from nlinfer.results.mixed.fit import MixedFit
from nlinfer.results.ratio_tests import NotNestedError
from nlinfer.results.tests import HypothesisTest

#: A restricted fit may seem better by this much in the log-likelihood, beyond the errors of integration.
_SLACK = 0.01
#: A smaller statistic is the zero of a variance that is estimated on its boundary.
_ZERO = 1e-4
_TEST_COLUMNS = ["statistic", "df_num", "df_denom", "pvalue"]


def _boundary_pvalue(statistic: float, count: int, variances: int) -> float:
    """Refer `count` restrictions, of which some put `variances` at zero, to a binomial mixture of chi-squares."""
    if variances and statistic < _ZERO:
        return 1.0
    positive = np.arange(variances + 1)
    df = count - variances + positive
    tails = np.where(df > 0, special.chdtrc(np.maximum(df, 1), statistic), 0)
    return float(special.binom(variances, positive) @ tails / 2**variances)


def _outcome(
    fit: MixedFit, label: str, fall: float, jacobian: Array, others: int, variances: int, remarks: list[str]
) -> HypothesisTest:
    """Test by the `fall` of the log-likelihood, under restrictions on the mean and some `others`."""
    if fall < -_SLACK - 2 * fit.estimate.integration_error or not fit.estimate.converged:
        warn("One of the two fits is not at its optimum, so do not rely on this test.", ConvergenceWarning)
    statistic, count, kind, df = 2 * max(fall, 0), len(jacobian) + others, fit.errors.kind, np.inf
    if others or kind.trusts_law:
        pvalue = _boundary_pvalue(statistic, count, variances)
        remarks = remarks + ["allowing for a variance on its boundary"] * bool(variances)
    else:
        reference = ratio_reference(fit.covariance, jacobian)
        pvalue, df = reference.pvalue(statistic), reference.df_denom
        remarks = [*remarks, f"adjusted by the {kind.name} covariance"]
    return HypothesisTest("Likelihood-ratio test", label, "LR", statistic, pvalue, count, df, "; ".join(remarks))


def _refitted(*fits: MixedFit | Fit) -> list[str]:
    return ["refitted by maximum likelihood"] * any(isinstance(fit, MixedFit) and fit.estimate.reml for fit in fits)


def _pairs(fit: MixedFit | Fit) -> set[frozenset[str]]:
    """Name each free entry of the effects' covariance by its one or two effects."""
    if isinstance(fit, Fit):
        return set()
    names = fit.model.effect_names
    return {frozenset((names[i], names[j])) for i, j in np.argwhere(fit.estimate.problem.linked)}


def _nuisance(fit: MixedFit | Fit) -> set[str]:
    if isinstance(fit, Fit):
        return set(fit.estimate.nuisance_values)
    return set(fit.estimate.problem.law.values(fit.estimate.parameters.nuisance))


def _typical(fit: MixedFit | Fit) -> Fit:
    return fit if isinstance(fit, Fit) else fit.typical


def _same_groups(first: Array, second: Array) -> bool:
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def _check_nothing_vanishes(vanishing: Vanishing | None) -> None:
    if vanishing is not None:
        raise NotNestedError(
            "under this null some of the curve's parameters have no effect, so with random effects the statistic has "
            "no known reference. Compare the fits' aic.",
            "no test: a parameter vanishes under the null",
        )


def _test_of_fit(fit: MixedFit, restricted: MixedFit | Fit) -> HypothesisTest:
    mine, theirs = fit.typical, _typical(restricted)
    if not same_rows(mine.model.problem, theirs.model.problem):
        raise NotNestedError(
            "the fits do not have the same responses and weights in the same order. Drop incomplete rows from the "
            "data first, and fit both to what is left."
        )
    grouped = isinstance(restricted, Fit) or _same_groups(fit.estimate.problem.codes, restricted.estimate.problem.codes)
    options = [getattr(one.model, "variance", None) for one in (mine, theirs)]
    comparable = (
        grouped
        and mine.model.family.nests(theirs.model.family)
        and options[1] in (None, options[0])
        and (options[0] == options[1] or bool(_nuisance(fit) - _nuisance(restricted)))
        and _pairs(restricted) <= _pairs(fit)
        and _nuisance(restricted) <= _nuisance(fit)
    )
    values = dict(zip(theirs.model.exog_names, theirs.estimate.params[0], strict=True))
    shared = np.array([[values.get(name, np.nan) for name in mine.model.exog_names]])
    nested = nesting(mine.estimate, theirs.estimate, shared) if comparable else None
    lost = _pairs(fit) - _pairs(restricted)
    others = len(lost) + len(_nuisance(fit) - _nuisance(restricted))
    if nested is None or not (len(nested.jacobian) or others):
        raise NotNestedError(
            "the restricted fit is not nested in this one: it must be this model, with the same groups, and fewer "
            "coefficients or effects. Test from the larger fit, or compare their aic."
        )
    _check_nothing_vanishes(nested.vanishing)
    formula, variances = restricted.model.formula, sum(len(pair) == 1 for pair in lost)
    label = "the smaller model" if formula in (None, fit.model.formula) else repr(formula)
    if isinstance(restricted, MixedFit) and fit.estimate.reml and restricted.estimate.reml:
        designs = [one.estimate.problem.block.x for one in (fit, restricted)]
        if not len(nested.jacobian) and np.array_equal(*designs):
            return _outcome(
                fit, label, fit.estimate.llf - restricted.estimate.llf, nested.jacobian, others, variances, ["REML"]
            )
    fall = fit.by_likelihood.estimate.llf - _criteria(restricted)["llf"]
    return _outcome(fit.by_likelihood, label, fall, nested.jacobian, others, variances, _refitted(fit, restricted))


def _test_of_hypothesis(fit: MixedFit, hypothesis: Hypothesis) -> HypothesisTest:
    full = fit.by_likelihood
    found, point = full.coefficients.restrictions(hypothesis), full.coefficients.point[0]
    curve = not full.estimate.problem.pooled.mean.linear
    if not found.quantities.linear or (curve and (np.count_nonzero(found.jacobian, axis=1) > 1).any()):
        raise InputError(
            "with random effects, lr_test takes linear restrictions, and for a curve only those that set a "
            "coefficient to a number. Fit the smaller model and pass its results, or use wald_test."
        )
    wald(full.covariance, found.values, found.jacobian)  # refuses restrictions that repeat each other
    fitter = full.fitter.restricted(point, found.values, found.jacobian)
    start, bounds = fitter.pooled.params[0], full.coefficients.bounds
    outside = bounds is not None and not np.allclose(start, start.clip(*bounds), rtol=1e-12, atol=0)
    if outside or (start[full.logarithmic] <= 0).any():
        raise InputError(f"{found.label!r} is outside the bounds, or is not positive where random= takes its log.")
    _check_nothing_vanishes(vanishing_under(full.typical.problem, start[None], found.jacobian) if curve else None)
    null = fitter.fit()
    if not null.converged:
        warn("The restricted fit did not converge, so do not rely on this test.", ConvergenceWarning)
    return _outcome(full, found.label, full.estimate.llf - null.llf, found.jacobian, 0, 0, _refitted(fit))


def lr_test(fit: MixedFit, restricted: MixedFit | Fit | Hypothesis) -> HypothesisTest:
    """Test against a smaller fit, with or without effects, or test restrictions on the coefficients."""
    if isinstance(restricted, MixedFit | Fit):
        return _test_of_fit(fit, restricted)
    return _test_of_hypothesis(fit, restricted)


def _criteria(fit: MixedFit | Fit) -> dict[str, float]:
    if isinstance(fit, MixedFit):
        return {"df_resid": len(fit.estimate.problem.codes) - fit.rank, **fit.criteria()}
    return {name: getattr(fit.measures, name) for name in ("df_resid", "llf", "aic", "aicc", "bic")}


def _test_either_way(first: MixedFit | Fit, second: MixedFit | Fit) -> dict[str, float | str]:
    """Return the test of whichever fit is nested in the other, or a note that says why there is none."""
    reasons = []
    for larger, smaller in ((second, first), (first, second)):
        try:
            if isinstance(larger, MixedFit):
                test = _test_of_fit(larger, smaller)
            elif isinstance(smaller, Fit):
                test = ratio_tests.lr_test(larger, smaller)
            else:
                continue
        except NotNestedError as refusal:
            reasons.append(refusal.reason)
        else:
            return {name: getattr(test, name) for name in _TEST_COLUMNS}
    return {"note": max(reasons, key=len)}


def anova(fits: Sequence[MixedFit | Fit]) -> pd.DataFrame:
    """Compare fits of the same rows, all by maximum likelihood."""
    for number, fit in enumerate(fits):
        if not same_rows(_typical(fits[0]).problem, _typical(fit).problem, weights=False):
            raise InputError(
                f"fits 0 and {number} do not have the same responses in the same order. Drop incomplete rows from "
                "the data first, and give each the same left side."
            )
    fits = [fit.by_likelihood if isinstance(fit, MixedFit) else fit for fit in fits]
    tests = [{}, *map(_test_either_way, fits, fits[1:])]
    rows = [{**_criteria(fit), **test} for fit, test in zip(fits, tests, strict=True)]
    labels = pd.Index([f"{i}: {fit.model.description}" for i, fit in enumerate(fits)], name="model")
    table, notes = pd.DataFrame(rows, labels, [*rows[0], *_TEST_COLUMNS]), [test.get("note", "") for test in tests]
    return table.assign(note=notes) if any(notes) else table
