"""Chi-square: whether a fit's residuals are as large as their stated standard deviations."""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.rows import Block
from nlinfer.errors import EstimationWarning, MissingMethodError, warn
from nlinfer.inference.hypotheses.statistics import Reference
from nlinfer.results.fit import Fit
from nlinfer.results.tests import HypothesisTest

#: Chi-square rejects the stated errors at the usual level. Errors that are too large mislead less, and need more.
_TOO_SMALL, _TOO_LARGE = 0.05, 0.001


def chi_square(fit: Fit) -> HypothesisTest:
    """Test the goodness of fit."""
    if "sigma" not in fit.model.sample.sources:
        raise MissingMethodError("chi2 needs known errors. Make the model with sigma=, or use lack_of_fit().")
    statistic, df = 2 * fit.measures.value, fit.measures.df_resid
    pvalue = Reference(df, df, np.inf).pvalue(statistic) if df else np.nan
    return HypothesisTest(
        "Goodness-of-fit test", "the model and its stated errors", "chi2", statistic, pvalue, df, np.inf
    )


def chi_square_notes(fit: Fit) -> list[str]:
    """Say so if chi-square rejects the stated errors on which the covariance rests."""
    if "sigma" not in fit.model.sample.sources or not fit.measures.trusts_law or not fit.measures.df_resid:
        return []
    test = chi_square(fit)
    scatter = f"the residuals are {np.sqrt(test.statistic / test.df_num):.3g} times as large as sigma says"
    if test.pvalue < _TOO_SMALL:
        return [
            f"Chi-square rejects the stated errors or the model (p = {test.pvalue:.2g}): {scatter}, so the standard "
            "errors may be too small. The sandwich, fit(cov_type='HC2'), takes them from the residuals."
        ]
    if test.pvalue > 1 - _TOO_LARGE:
        return [f"Chi-square is too small to be chance: {scatter}, so the standard errors may be too large."]
    return []


def new_weights(fit: Fit, new: Block, weights: Array) -> Array:
    """Return the `weights` of new rows; NaN if the fit has known errors, and they have none."""
    if "sigma" not in fit.model.sample.sources or new.weights is not None:
        return weights
    warn(
        "The fit has sigma=, so limits for a new observation need its sigma, and are NaN. Pass sigma= to "
        "get_prediction, or at={'sigma': ...} to inverse_predict.",
        EstimationWarning,
    )
    return weights * np.nan
