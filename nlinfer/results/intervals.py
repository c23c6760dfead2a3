"""Confidence intervals for coefficients."""

from __future__ import annotations

import pandas as pd

from nlinfer.errors import check_choice
from nlinfer.results.estimates import Estimates, wald_frame


class Intervals(Estimates):
    """The intervals of `Results`."""

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the coefficient table: estimate, std_error, statistic, pvalue, ci_lower and ci_upper."""
        return wald_frame(self.model.labels.copy(), self._values, self._errors, self._df, alpha)

    def conf_int(self, alpha: float = 0.05, method: str = "wald") -> pd.DataFrame:
        """Return ``1 - alpha`` intervals, in columns 0 and 1 as statsmodels does."""
        check_choice("method", method, ("wald",))
        return self.to_frame(alpha)[["ci_lower", "ci_upper"]].set_axis([0, 1], axis=1)
