"""Regression for the median and other quantiles."""

from __future__ import annotations

from functools import wraps
from typing import Any

import numpy as np

from nlinfer.core.losses import Absolute, Quantile
from nlinfer.core.threads import serial_blas
from nlinfer.errors import InputError
from nlinfer.inference.choice import joint_covariance
from nlinfer.models.base import Model
from nlinfer.results.collection import QuantileResults
from nlinfer.results.options import read_options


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
    q : float or list of float
        The quantile, strictly between 0 and 1. With several, ``fit`` returns `QuantileResults`.
    """

    title = "Quantile Regression"

    def __init__(
        self, endog: Any, exog: Any, *, q: Any = 0.5, weights: Any = None, subset: Any = None, missing: str = "drop"
    ) -> None:
        if np.ndim(q) > 1 or not np.size(q) or len(np.unique(q)) < np.size(q):
            raise InputError(f"q must be a quantile, or a list of different ones; got {q!r}.")
        self.q = np.asarray(q).tolist()
        self._read(endog, exog, missing, weights=weights, subset=subset)
        self._make_linear(Quantile(self.q))

    def facts(self) -> dict[str, Any]:
        return {"Quantile": ", ".join(map(str, self.q)) if np.ndim(self.q) else self.q}

    def check_single(self) -> None:
        if np.ndim(self.q):
            raise InputError("only fit() takes several quantiles. Make a model for each, with one q.")

    @wraps(Model.fit)
    def fit(self, method: str | None = None, cov_type: str | None = None, **options: Any) -> Any:
        if not np.ndim(self.q):
            return super().fit(method, cov_type, **options)
        fits = {}
        for q in self.q:
            model: Any = self._on(self.sample, loss=Quantile(q))
            model.q = q
            fits[q] = model.fit(method, cov_type, **options)
        settings = read_options(cov_type, options.get("cluster"), options.get("cov_kwds"))[1]
        with serial_blas():
            return QuantileResults(self, fits, joint_covariance([fit.covariance for fit in fits.values()], **settings))
