"""A test of each term of a formula."""

from __future__ import annotations

import pandas as pd

from nlinfer.results.fit import Fit
from nlinfer.results.tests import wald_outcome


def term_tests(fit: Fit) -> pd.DataFrame:
    """Test each term's coefficients jointly."""
    rows = {}
    for term, columns in fit.model.terms.items():
        jacobian = fit.coefficients.identity[columns][fit.problem.free[columns]]
        if len(jacobian):
            test = wald_outcome(fit.covariance, term, jacobian @ fit.estimate.params[0], jacobian)
            rows[term] = test.statistic, test.pvalue, test.df_num, test.df_denom
    return pd.DataFrame.from_dict(rows, "index", columns=["statistic", "pvalue", "df_num", "df_denom"])
