"""statsmodels' names for what a fit already knows, so that scripts written for it run."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.means import Mean
from nlinfer.core.rows import Block
from nlinfer.errors import InputError, NotOfferedError
from nlinfer.families.base import Family
from nlinfer.families.support import PROPORTIONS
from nlinfer.inference.constant import fit_constant
from nlinfer.inference.covariance.options import parse_covariance
from nlinfer.inference.measures import Measures, null_value
from nlinfer.inference.residuals import pearson, working_weights
from nlinfer.results.fit import Fit
from nlinfer.results.fitted import Fitted
from nlinfer.results.ratio_tests import lr_test
from nlinfer.results.terms import overall_restrictions
from nlinfer.results.tests import wald_outcome

#: Names that a fit lacks, and what to use instead.
_INSTEAD = {
    "summary2": "summary(), or to_frame() for the coefficients",
    "outlier_test": "get_influence().resid_studentized_external",
    "get_hat_matrix_diag": "get_influence().hat_matrix_diag",
    "compare_lm_test": "score_test(restricted)",
    "t_test_pairwise": "means(factor).pairwise()",
    "conf_int_el": "conf_int(method='profile') or bootstrap()",
    "mle_retvals": "converged and history",
    "fit_history": "history",
    "normalized_cov_params": "get_robustcov_results('nonrobust').cov_params() / scale",
    "resid_anscombe": "resid_deviance",
    "resid_working": "resid_pearson",
    "pseudo_rsquared": "prsquared",
    "info_criteria": "aic, aicc or bic",
    "bic_llf": "bic",
    "get_distribution": "simulate() or get_prediction()",
    "save": "pickle.dump, or to_frame() for results that must outlast a version",
    "remove_data": "to_frame()",
}


def _signed_root_deviance(mean: Mean, family: Family, params: Array, block: Block) -> Array:
    eta = mean.value(params, block)[0]
    deviance = 2 * weigh(family.derivatives(block, eta).value, block.weights)
    return np.sign(block.y - family.link.mean(eta)) * np.sqrt(np.abs(deviance))


def _pearson(mean: Mean, family: Family, params: Array, block: Block) -> Array:
    eta = mean.value(params, block)[0]
    fitted, slope = family.link.mean_and_slope(eta)
    root = np.sqrt(working_weights(family, eta, block))
    return np.where(root > 0, (block.y - fitted) * root / np.abs(slope), 0)


class StatsmodelsNames(Fitted):
    """The part of `Results` that only restates the rest."""

    _fit: Fit

    def __getattr__(self, name: str) -> Any:
        if name in _INSTEAD:
            raise AttributeError(f"nlinfer has no {name}. Use {_INSTEAD[name]}.")
        if re.fullmatch("HC[0-3]_se|cov_HC[0-3]", name):
            cov_type = name.replace("_se", "").replace("cov_", "")
            matrix = (
                parse_covariance(self._fit.family, cov_type)
                .of(self._fit.estimate)
                .of(self._fit.coefficients.identity)[0]
            )
            return matrix if name.startswith("cov") else self._fit.coefficients.series(np.sqrt(np.diag(matrix)))
        return object.__getattribute__(self, name)  # raises the usual error, or a property's own

    # ---- The overall test

    @cached_property
    def _overall(self) -> Array:
        if not self._fit.problem.mean.linear:
            raise NotOfferedError("a curve has no overall F test. Compare it with a constant by lr_test or anova.")
        return overall_restrictions(self._fit)

    @cached_property
    def _overall_wald(self) -> tuple[float, float]:
        if not len(self._overall):
            return np.nan, np.nan
        values = self._overall @ self._fit.estimate.params[0]
        test = wald_outcome(self._fit.covariance, "a constant", values, self._overall, use_f=True)
        return test.statistic, test.pvalue

    @property
    def fvalue(self) -> float:
        """Wald's F for every coefficient but a constant's, under the fit's covariance."""
        return self._overall_wald[0]

    @property
    def f_pvalue(self) -> float:
        """Its p-value."""
        return self._overall_wald[1]

    @cached_property
    def _overall_ratio(self) -> tuple[float, float]:
        """The same test by the likelihood ratio."""
        if not len(self._overall):
            return 0.0, np.nan
        test = lr_test(self._fit, self._overall)
        return test.statistic, test.pvalue

    @property
    def llr(self) -> float:
        """The likelihood-ratio statistic for every coefficient but a constant's; for all, if there is no constant."""
        return self._overall_ratio[0]

    @property
    def llr_pvalue(self) -> float:
        """Its p-value, under the fit's covariance."""
        return self._overall_ratio[1]

    @cached_property
    def llnull(self) -> float:
        """The log-likelihood of a constant, with any exposure or offset."""
        estimate = fit_constant(self._fit.model.problem)
        return Measures(parse_covariance(estimate.family, None).of(estimate)).llf

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared where the family fixes the dispersion, and otherwise `rsquared`."""
        measures = self._fit.measures
        return 1 - measures.llf / self.llnull if self._fit.family.dispersion.fixed else measures.rsquared

    # ---- Sums of squares, or their deviances

    @property
    def ssr(self) -> float:
        """The objective."""
        return self._fit.family.multiple * self._fit.measures.value

    @property
    def null_deviance(self) -> float:
        """The objective of a constant."""
        return self._fit.family.multiple * null_value(self._fit.problem, True)

    centered_tss = null_deviance

    @property
    def ess(self) -> float:
        """The part of a constant's objective that the model removes; of zero's, if it has no constant."""
        return self._fit.family.multiple * self._fit.measures.null_value - self.ssr

    @property
    def mse_resid(self) -> float:
        """`ssr` over the residual degrees of freedom."""
        return self.ssr / (self._fit.measures.df_resid or np.nan)

    @property
    def mse_model(self) -> float:
        """`ess` over the model's degrees of freedom."""
        measures = self._fit.measures
        return self.ess / (measures.rank - measures.has_constant or np.nan)

    @property
    def pearson_chi2(self) -> float:
        """The sum of squared Pearson residuals."""
        return float(pearson(self._fit.estimate)[0])

    @property
    def condition_number(self) -> float:
        """The ratio of the weighted design's largest singular value to its smallest."""
        return float(np.linalg.cond(self._fit.problem.triangle(self._fit.estimate.params)[0]))

    # ---- Residuals

    def _by_row(self, function: Callable[[Mean, Family, Array, Block], Array]) -> pd.Series:
        fit = self._fit
        return self.model.sample.series(partial(function, fit.problem.mean, fit.family, fit.estimate.params))

    @property
    def mu(self) -> pd.Series:
        """`fittedvalues`."""
        return self.fittedvalues

    @property
    def resid_response(self) -> pd.Series:
        """`resid`."""
        return self.resid

    @property
    def wresid(self) -> pd.Series:
        """The residuals, over the root of the variance that the family and the weights give them."""
        return self._by_row(_pearson)

    @property
    def resid_pearson(self) -> pd.Series:
        """`wresid`; for least squares, also over the root of the scale."""
        return self.wresid / (np.sqrt(self._fit.measures.scale) if self._fit.family.has_rsquared else 1)

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed root of each row's part in the deviance."""
        return self._by_row(_signed_root_deviance)

    resid_dev = resid_deviance

    def pred_table(self, threshold: float = 0.5) -> Array:
        """Count the outcomes, by row, against those predicted, by column: first the 0s and then the 1s.

        Parameters
        ----------
        threshold : float
            A 1 is predicted where the fitted probability is above this.

        Returns
        -------
        ndarray, (2, 2)

        Examples
        --------
        >>> data = nlinfer.datasets.load("birthwt")
        >>> nlinfer.logit("low ~ lwt + smoke", data).fit().pred_table(0.3).tolist()
        [[78.0, 52.0], [20.0, 39.0]]
        """
        if self._fit.family.support != PROPORTIONS:
            raise InputError("pred_table needs a response of 0s and 1s, or of successes among trials.")
        fitted = self._mean

        def counts(block: Block) -> tuple[Array]:
            predicted, trials = fitted(block) > threshold, block.extras.get("trials", 1)
            return (np.array([(1 - block.y) * trials, block.y * trials]) @ np.array([~predicted, predicted]).T,)

        return self._fit.problem.rows.reduce(counts)[0]
