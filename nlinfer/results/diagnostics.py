"""Checks of a fit's assumptions, as labelled tests."""

from __future__ import annotations

import numpy as np

from nlinfer.errors import InputError, check_choice
from nlinfer.inference.covariance.options import parse_covariance
from nlinfer.inference.diagnostics.specification import (
    bent_fit,
    excess_dispersion,
    overdispersion,
    pooled_deviance,
    pure_error,
    variance_regression,
)
from nlinfer.inference.hypotheses.statistics import Reference, wald
from nlinfer.inference.residuals import pearson
from nlinfer.results.fit import Fit
from nlinfer.results.tests import HypothesisTest, wald_outcome


def lack_of_fit(fit: Fit) -> HypothesisTest:
    """Test the model against a separate mean for each setting of its inputs."""
    fit.family.check_residuals("lack_of_fit")
    name, hypothesis, kind = "Lack-of-fit test", "the model against a mean for each setting", fit.covariance.kind
    if not kind.independent:
        raise InputError(
            "lack_of_fit needs independent replicates, but this fit allows for correlated rows. Fit a mean for "
            "each setting, as in 'y ~ C(dose)', with the same covariance, and compare the two in nlinfer.anova."
        )
    if fit.family.dispersion.pools and kind.trusts_law:
        deviance, reference = pooled_deviance(fit.estimate)
        pvalue = reference.pvalue(deviance)
        return HypothesisTest(name, hypothesis, "deviance", deviance, pvalue, int(reference.df_num), np.inf)
    statistic, classical, robust = pure_error(fit.estimate)
    reference, note = (classical, "") if kind.pools_variance else (robust, "allows for unequal variances")
    df = int(classical.df_num), classical.df_denom
    return HypothesisTest(name, hypothesis, "F", statistic, reference.pvalue(statistic), *df, note)


def heteroskedasticity_test(fit: Fit, on: str | None) -> HypothesisTest:
    """Regress the squared residuals `on` the regressors or the fitted values."""
    fit.family.check_residuals("heteroskedasticity_test")
    on = on or ("regressors" if fit.problem.mean.linear else "fitted")
    check_choice("on", on, ("regressors", "fitted"))
    auxiliary = variance_regression(fit.estimate, on)
    slopes = np.eye(auxiliary.problem.mean.size)[~auxiliary.aliased[0]][1:]
    if not len(slopes):
        raise InputError("the model is a constant, so there is nothing that its variance could change with.")
    name, values = "Breusch-Pagan test", slopes @ auxiliary.params[0]
    hypothesis = "equal variance across the " + ("fitted values" if on == "fitted" else on)
    if not fit.covariance.kind.independent:
        covariance = fit.covariance.kind.for_smooth_loss().of(auxiliary)
        return wald_outcome(covariance, hypothesis, values, slopes, name=name)
    explained = wald(parse_covariance(auxiliary.family, "nonrobust").of(auxiliary), values, slopes)[0]
    nobs, count = fit.measures.nobs, len(slopes)
    statistic = nobs * explained / (explained + nobs - count - 1)  # n times R-squared
    pvalue = Reference(count, count, np.inf).pvalue(statistic)
    return HypothesisTest(name, hypothesis, "chi2", statistic, pvalue, count, np.inf)


def dispersion_test(fit: Fit) -> HypothesisTest:
    """Test whether the response varies more than its law allows."""
    if not fit.family.dispersion.fixed:
        raise InputError(
            "only Poisson and binomial fits fix their dispersion. For this one, use heteroskedasticity_test."
        )
    statistic, df, reference = overdispersion(fit.estimate)
    dispersion = pearson(fit.estimate)[0] / df if df > 0 else np.nan
    hypothesis = f"dispersion = 1 against more (estimate {dispersion:.3g})"
    pvalue = reference.pvalue(statistic) if df > 0 else np.nan
    kind, adjustment = fit.covariance.kind, ""
    if df > 0 and not kind.independent:
        auxiliary = excess_dispersion(fit.estimate, df)
        excess = auxiliary.params[0]
        both_sides = wald_outcome(kind.for_smooth_loss().of(auxiliary), hypothesis, excess, np.eye(1)).pvalue
        pvalue = both_sides / 2 if excess[0] > 0 else 1 - both_sides / 2
        adjustment = f"adjusted by the {kind.name} covariance"
    return HypothesisTest("Pearson test", hypothesis, "chi2", statistic, pvalue, df, np.inf, adjustment)


def link_test(fit: Fit) -> HypothesisTest:
    """Test the square of the predictor as a further term."""
    bent = bent_fit(fit.estimate)
    if bent.undefined[0, -1]:
        raise InputError(
            "the model can already fit the square of its predictor, as with a single factor or a flat fit, so "
            "there is no link to test."
        )
    last, covariance = np.eye(bent.problem.mean.size)[-1:], fit.covariance.kind.of(bent)
    return wald_outcome(covariance, "no curvature left in the predictor", bent.params[0, -1:], last, name="Link test")
