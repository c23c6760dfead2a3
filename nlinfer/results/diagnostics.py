"""Checks of a fit's assumptions."""

from __future__ import annotations

import numpy as np

from nlinfer.errors import InputError, check_choice
from nlinfer.inference import diagnostics, hypotheses
from nlinfer.inference.choice import covariance
from nlinfer.inference.sandwich import pearson
from nlinfer.results.estimates import Estimates
from nlinfer.results.influence import Influence
from nlinfer.results.tests import HypothesisTest, wald_outcome


class Diagnostics(Estimates):
    """The diagnostics of `Results`."""

    def get_influence(self) -> Influence:
        """Return each row's leverage, studentised residuals and Cook's distance."""
        return Influence(self)

    def lack_of_fit(self) -> HypothesisTest:
        """Test the model against a separate mean for each setting of its inputs, using replicates.

        The statistic is the classical F, of lack of fit over pure error. Under a sandwich covariance its p-value
        lets each setting have its own variance. For counts under ``cov_type="nonrobust"`` it is the deviance.
        """
        name, hypothesis = "Lack-of-fit test", "the model against a mean for each setting"
        if self.problem.rows.clustered or self.cov_type == "HAC":
            raise InputError(
                "lack_of_fit needs independent replicates, but this fit allows for correlated rows. Fit a mean for "
                "each setting, as in 'y ~ C(dose)', with the same covariance, and compare the two in nlinfer.anova."
            )
        if self.problem.loss.known_scale and self.cov_type == "nonrobust":
            deviance, reference = diagnostics.pooled_deviance(self.estimate)
            pvalue = reference.pvalue(deviance)
            return HypothesisTest(name, hypothesis, "deviance", deviance, pvalue, int(reference.df_num), np.inf)
        statistic, classical, robust = diagnostics.pure_error(self.estimate)
        reference = classical if self.cov_type in ("nonrobust", "quasi", "iid") else robust
        note = "allows for unequal variances" if reference is robust else ""
        df = int(classical.df_num), classical.df_denom
        return HypothesisTest(name, hypothesis, "F", statistic, reference.pvalue(statistic), *df, note)

    def heteroskedasticity_test(self, on: str | None = None) -> HypothesisTest:
        """Test whether the spread of the weighted residuals changes: Koenker's form of the Breusch-Pagan test.

        Parameters
        ----------
        on : {"regressors", "fitted"}, optional
            What it may change with. By default the regressors, or for a nonlinear curve the fitted values.
        """
        on = on or ("regressors" if self.problem.mean.linear else "fitted")
        check_choice("on", on, ("regressors", "fitted"))
        auxiliary = diagnostics.variance_regression(self.estimate, on)
        slopes = np.eye(auxiliary.problem.mean.size)[~auxiliary.aliased[0]][1:]
        if not len(slopes):
            raise InputError("the model is a constant, so there is nothing that its variance could change with.")
        name = "Breusch-Pagan test"
        hypothesis = "equal variance across the " + ("fitted values" if on == "fitted" else on)
        if self.problem.rows.clustered:
            return wald_outcome(covariance(auxiliary), hypothesis, slopes @ auxiliary.params[0], slopes, name=name)
        explained = hypotheses.wald(covariance(auxiliary, "nonrobust"), slopes @ auxiliary.params[0], slopes)[0]
        count = len(slopes)
        statistic = self.nobs * explained / (explained + self.nobs - count - 1)  # n times R-squared
        pvalue = hypotheses.Reference(count, count, np.inf).pvalue(statistic)
        return HypothesisTest(name, hypothesis, "chi2", statistic, pvalue, count, np.inf)

    def dispersion_test(self) -> HypothesisTest:
        """Test whether counts vary more than a Poisson or binomial law allows.

        The statistic is Pearson's, corrected so that the test holds its level when counts are small.
        """
        if not self.problem.loss.known_scale:
            raise InputError(
                "only Poisson and binomial fits fix their dispersion. For this one, use heteroskedasticity_test."
            )
        statistic, df, reference = diagnostics.overdispersion(self.estimate)
        dispersion = pearson(self.estimate)[0] / df if df > 0 else np.nan
        hypothesis = f"dispersion = 1 against more (estimate {dispersion:.3g})"
        pvalue = reference.pvalue(statistic) if df > 0 else np.nan
        return HypothesisTest("Pearson test", hypothesis, "chi2", statistic, pvalue, df, np.inf)

    def link_test(self) -> HypothesisTest:
        """Test the link, or the curve's shape, by adding the square of the predictor as a term.

        This is Pregibon's test, and for `ols` Ramsey's RESET. It follows the fit's covariance.
        """
        bent = diagnostics.bent_fit(self.estimate)
        if bent.undefined[0, -1]:
            raise InputError(
                "the model can already fit the square of its predictor, as with a single factor, so there is no "
                "link to test."
            )
        last = np.eye(bent.problem.mean.size)[-1:]
        spread = covariance(bent, self.cov_type, self.use_t)
        return wald_outcome(spread, "no curvature left in the predictor", bent.params[0, -1:], last, name="Link test")
