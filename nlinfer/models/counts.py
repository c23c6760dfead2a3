"""Regression for counts and for binary outcomes."""

from __future__ import annotations

from typing import Any

from nlinfer.core.losses import LogitBinomial, LogPoisson
from nlinfer.errors import DataError
from nlinfer.models.base import Model


class Poisson(Model):
    """Poisson regression with a log link. The default errors allow for overdispersion.

    Parameters
    ----------
    endog, exog, weights, subset, missing
        As in `OLS`. The response is non-negative, and need not be whole.
    exposure : array, optional
        The time or size at risk, which multiplies the mean.
    offset : array, optional
        Added to the log of the mean.
    """

    title = "Poisson Regression"

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        exposure: Any = None,
        offset: Any = None,
        weights: Any = None,
        subset: Any = None,
        missing: str = "drop",
    ) -> None:
        self._read(endog, exog, missing, "counts", exposure=exposure, offset=offset, weights=weights, subset=subset)
        if self.sample.span == (0, 0):
            raise DataError(f"the response {self.endog_names!r} is zero in every row, so no rate can be estimated.")
        self._make_linear(LogPoisson())


class Logit(Model):
    """Logistic regression. Fitted values and predictions are probabilities.

    Parameters
    ----------
    endog, exog, weights, subset, missing
        As in `OLS`. The response is 0 or 1, a boolean, or a number of successes.
    trials : array, optional
        The number of trials behind each row's successes.
    offset : array, optional
        Added to the log-odds.
    """

    title = "Logistic Regression"

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        trials: Any = None,
        offset: Any = None,
        weights: Any = None,
        subset: Any = None,
        missing: str = "drop",
    ) -> None:
        self._read(endog, exog, missing, "proportions", trials=trials, offset=offset, weights=weights, subset=subset)
        if self.sample.span in ((0, 0), (1, 1)):
            raise DataError(
                f"the response {self.endog_names!r} has the same outcome in every row, so no odds can be estimated."
            )
        self._make_linear(LogitBinomial())
