"""Fits of the kernel models, which have predictions and no coefficients."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.core.means import Linear
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, Rows, row_weights
from nlinfer.data.frame import PerRow
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.measures import null_value
from nlinfer.kernels.ridge import Ridge
from nlinfer.kernels.svr import Machine
from nlinfer.report.protocols import Described
from nlinfer.report.summary import Summary
from nlinfer.results.declining import Declining
from nlinfer.results.fitted import Fitted
from nlinfer.results.prediction import Bands
from nlinfer.samples.new_rows import NewRows


class KernelModel(Described, Protocol):
    """What its fit needs to know of a kernel model."""

    kernel: str
    standardize: bool
    rows: Rows

    def _features(self, block: Block) -> Block:
        """Return a block of the design as the kernel sees it."""


def _on_features(model: KernelModel, function: Callable[[Block], Array], block: Block) -> Array:
    return function(model._features(block))


class KernelResults(Declining, Fitted):
    """A fitted kernel model. Its settings, such as ``gamma`` and ``alpha`` or ``C``, are attributes too.

    Attributes
    ----------
    nobs : int
    objective : float
        The weighted sum of squared residuals.
    settings : dict
        The kernel's and the fit's settings, as given or as tuned.
    """

    model: KernelModel

    def __init__(self, model: KernelModel, fit: Ridge | Machine, settings: dict[str, Any], notes: list[str]) -> None:
        self.model, self._fit, self.settings, self.notes = model, fit, settings, notes
        self.nobs = model.rows.count
        vars(self).update(settings)

    def _lacks(self, name: str) -> str:
        return (
            f"this kernel fit has no {name}, which is for a model with coefficients. For a smooth shape that has them, "
            "fit a spline, as in ols('y ~ bs(x, 6)', data)."
        )

    @property
    def _mean(self) -> Callable[[Block], Array]:
        return partial(_on_features, self.model, self._fit.mean)

    @cached_property
    def objective(self) -> float:
        """The weighted sum of squared residuals."""
        mean = self._fit.mean
        return float(self.model.rows.reduce(lambda block: (row_weights(block) @ (block.y - mean(block)) ** 2,))[0])

    @property
    def rsquared(self) -> float:
        """The fraction of a constant's sum of squares that the fit removes."""
        null = 2 * null_value(Problem(Linear(1), Gaussian(), self.model.rows), True)
        return 1 - self.objective / null if null else np.nan

    def _facts(self) -> dict[str, Any]:
        return {"R-squared": f"{self.rsquared:.4f}", **self.settings}

    def summary(self) -> Summary:
        """Return the report of the fit.

        Returns
        -------
        Summary

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.kernel_ridge("Volume ~ Girth", data).fit()
        >>> res.summary().title
        'Kernel Ridge Regression Results'
        """
        model = self.model
        facts = {
            "Dep. Variable": model.endog_names,
            "Model": type(model).__name__,
            "No. Observations": self.nobs,
            "Rows dropped": model.sample.dropped,
            "Columns": ", ".join(model.sample.reader.design.inputs),
            "Standardised": "yes" if model.standardize else "no",
        }
        return Summary(f"{model.title} Results", facts, notes=self.notes, beside=self._facts())

    def __repr__(self) -> str:
        model = self.model
        what = f"{type(model).__name__} results: {model.description}"
        return f"<{what}, {self.nobs:,} rows, {model.kernel} kernel, R-squared {self.rsquared:.3f}>"


class KernelPrediction(Bands):
    """The mean at some rows, with pointwise bands that allow for unequal variances and for the smoothing's bias."""

    def __init__(self, results: KernelRidgeResults, new: NewRows) -> None:
        self._results, self._new = results, new
        variance = partial(results._fit.variance, results._meat, results.scale)
        self._mean = new.rows.collect(results._mean)
        self._variance = new.rows.collect(partial(_on_features, results.model, variance))

    def _ends(self, variance: Array, alpha: float) -> Array:
        return self._mean + np.outer([-1, 1], critical_value(np.array(self._results.df_resid), alpha) * variance**0.5)

    def _mean_band(self, alpha: float) -> tuple[Array, ...]:
        return self._mean, np.sqrt(self._variance), *self._ends(self._variance, alpha)

    def band(self, alpha: float = 0.05, replicates: float = 1) -> Array:
        return self._ends(
            self._variance + self._results.scale / self._new.rows.collect(row_weights) / replicates, alpha
        )


class KernelRidgeResults(KernelResults):
    """A kernel ridge fit: a `KernelResults` with degrees of freedom and bands.

    Attributes
    ----------
    edf, df_resid : float
        The effective number of parameters, and the degrees of freedom left to the residuals.
    loo_error : float
        The mean squared error in predicting each row from the others.
    """

    _fit: Ridge

    def __init__(self, model: KernelModel, fit: Ridge, settings: dict[str, Any], notes: list[str], loo: float) -> None:
        super().__init__(model, fit, settings, notes)
        self.edf, self.df_resid, self.loo_error = fit.edf, max(self.nobs - fit.absorbed, 1), loo / self.nobs

    @property
    def scale(self) -> float:
        """The residual variance."""
        return self.objective / self.df_resid

    @cached_property
    def _meat(self) -> Array:
        return self._fit.meat(self.model.rows)

    def _facts(self) -> dict[str, Any]:
        return {**super()._facts(), "Effective df": self.edf, "Leave-one-out RMSE": self.loo_error**0.5}

    def get_prediction(self, exog: pd.DataFrame | None = None, *, weights: PerRow = None) -> KernelPrediction:
        """Return the mean with pointwise bands, as ``Results.get_prediction`` does.

        Parameters
        ----------
        exog : DataFrame or dict, optional
        weights : str, array or float, optional

        Returns
        -------
        KernelPrediction

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.kernel_ridge("Volume ~ Girth", data).fit()
        >>> res.get_prediction({"Girth": [12, 15]}).predicted_mean.round().tolist()
        [23.0, 36.0]
        """
        return KernelPrediction(self, self.model.sample.new_rows(exog, {"weights": weights}))
