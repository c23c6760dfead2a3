"""Regression for the median and other quantiles."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nlinfer.core.threads import serial_blas
from nlinfer.data.frame import Data, PerRow
from nlinfer.errors import InputError
from nlinfer.families.quantile import Absolute, Quantile
from nlinfer.inference.covariance.quantile import joint_covariance
from nlinfer.models.inputs import Inputs, RowOptions, lists_keywords
from nlinfer.models.parametric import Model
from nlinfer.results.collection import QuantileResults
from nlinfer.results.parametric import Results


class LAD(Model):
    """Least absolute deviations, from arrays. `nlinfer.lad` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design, with a column of ones if there is to be an intercept.
    **options
        As in `nlinfer.lad`.

    Examples
    --------
    >>> nlinfer.LAD([1, 3, 4, 8, 9], [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]]).fit().params.round(2).tolist()
    [1.0, 2.0]
    """

    title = "Least Absolute Deviations"

    def _build(self, inputs: Inputs, rows: RowOptions) -> None:
        self._build_linear(inputs, rows, Absolute())


@lists_keywords
def lad(
    formula: str,
    data: Data,
    *,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> LAD:
    """Least absolute deviations: the exact fit of the conditional median.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    weights : str, Series or array, optional
        They multiply each row's loss. A row of weight zero is absent.
    freq_weights : str, Series or array, optional
        How many identical rows each row stands for.
    subset : str, Series or array, optional
        The rows to use: booleans, or row labels.
    missing : {"drop", "raise"}
        What to do about incomplete rows.

    Returns
    -------
    LAD
        The model. Its ``fit`` gives the results.

    References
    ----------
    Koenker, R. (2005). Quantile Regression. Cambridge University Press.

    Examples
    --------
    >>> data = nlinfer.datasets.load("engel")
    >>> nlinfer.lad("foodexp ~ income", data).fit().params.round(2).tolist()
    [81.48, 0.56]
    """
    return LAD.from_formula(formula, data, weights=weights, freq_weights=freq_weights, subset=subset, missing=missing)


class QuantReg(Model):
    """Quantile regression, from arrays. `nlinfer.quantreg` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design, with a column of ones if there is to be an intercept.
    **options
        As in `nlinfer.quantreg`.

    Examples
    --------
    >>> nlinfer.QuantReg([1, 3, 4, 8, 9], [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]]).fit().params.round(2).tolist()
    [1.0, 2.0]
    """

    title = "Quantile Regression"

    def _build(self, inputs: Inputs, rows: RowOptions, *, q: ArrayLike = 0.5) -> None:
        self._set_quantiles(q)
        self._build_linear(inputs, rows, self._families[0])

    def _set_quantiles(self, q: ArrayLike) -> None:
        if np.ndim(q) > 1 or not np.size(q) or len(np.unique(q)) < np.size(q):
            raise InputError(f"q must be a quantile, or a list of different ones; got {q!r}.")
        self.q = np.asarray(q).tolist()
        self._families = [Quantile(level) for level in np.ravel(q).tolist()]

    def facts(self) -> dict[str, object]:
        return {"Quantile": ", ".join(map(str, self.q)) if np.ndim(self.q) else self.q}

    def _check_single(self) -> None:
        if np.ndim(self.q):
            raise InputError("only fit() takes several quantiles. Make a model for each, with one q.")

    def _at(self, family: Quantile) -> QuantReg:
        model = copy.copy(self)
        model.q, model._families, model.problem = family.q, [family], replace(self.problem, loss=family)
        return model

    @wraps(Model.fit)
    def fit(self, method: str | None = None, cov_type: str | None = None, **options: Any) -> Results | QuantileResults:  # type: ignore[override]
        if "q" in options:
            model = copy.copy(self)
            model._set_quantiles(options.pop("q"))
            model.problem = replace(self.problem, loss=model._families[0])
            return model.fit(method, cov_type, **options)
        if not np.ndim(self.q):
            return super().fit(method, cov_type, **options)
        fits = {family.q: Model.fit(self._at(family), method, cov_type, **options) for family in self._families}
        with serial_blas():
            return QuantileResults(self, fits, joint_covariance([fit.covariance for fit in fits.values()]))


@lists_keywords
def quantreg(
    formula: str,
    data: Data,
    *,
    q: float | Sequence[float] = 0.5,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> QuantReg:
    """The exact fit of a conditional quantile.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    q : float or list of float
        The quantile, strictly between 0 and 1. With several, ``fit`` returns `QuantileResults`.
        ``fit(q=)`` overrides it.
    weights : str, Series or array, optional
        They multiply each row's loss. A row of weight zero is absent.
    freq_weights : str, Series or array, optional
        How many identical rows each row stands for.
    subset : str, Series or array, optional
        The rows to use: booleans, or row labels.
    missing : {"drop", "raise"}
        What to do about incomplete rows.

    Returns
    -------
    QuantReg
        The model. Its ``fit`` gives the results.

    References
    ----------
    Koenker, R. (2005). Quantile Regression. Cambridge University Press.

    Examples
    --------
    >>> data = nlinfer.datasets.load("engel")
    >>> nlinfer.quantreg("foodexp ~ income", data, q=[0.1, 0.9]).fit().params["income"].round(2).tolist()
    [0.4, 0.69]
    """
    return QuantReg.from_formula(
        formula, data, q=q, weights=weights, freq_weights=freq_weights, subset=subset, missing=missing
    )
