"""Regression for the median and other quantiles."""

from __future__ import annotations

from typing import Any

from nlinfer.core.losses import Absolute, Quantile
from nlinfer.models.base import Model


class LAD(Model):
    """Least absolute deviations: the exact fit of the conditional median.

    Parameters
    ----------
    endog, exog, weights, subset, missing
        As in `OLS`.
    """

    title = "Least Absolute Deviations"

    def __init__(
        self, endog: Any, exog: Any, *, weights: Any = None, subset: Any = None, missing: str = "drop"
    ) -> None:
        self._read(endog, exog, missing, weights=weights, subset=subset)
        self._make_linear(Absolute())


class QuantReg(Model):
    """The exact fit of a conditional quantile.

    Parameters
    ----------
    endog, exog, weights, subset, missing
        As in `OLS`.
    q : float
        The quantile, strictly between 0 and 1.
    """

    title = "Quantile Regression"

    def __init__(
        self, endog: Any, exog: Any, *, q: float = 0.5, weights: Any = None, subset: Any = None, missing: str = "drop"
    ) -> None:
        self.q = q
        self._read(endog, exog, missing, weights=weights, subset=subset)
        self._make_linear(Quantile(q))

    def facts(self) -> dict[str, Any]:
        return {"Quantile": self.q}
