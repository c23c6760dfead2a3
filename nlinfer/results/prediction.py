"""Fitted values, residuals and predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.losses import Binomial
from nlinfer.core.rows import Block
from nlinfer.formula.new import NewRows
from nlinfer.inference import prediction
from nlinfer.inference.covariance import critical_value
from nlinfer.inference.residuals import is_robust, precision
from nlinfer.inference.sandwich import pearson
from nlinfer.results.estimates import Estimates
from nlinfer.results.fitted import Fitted


def _weights_and_trials(block: Block) -> Array:
    return np.stack([weigh(np.ones(len(block.y)), part) for part in (block.weights, block.extras.get("trials"))])


class Bands(ABC):
    """The mean of the response at some rows, with its uncertainty."""

    _new: NewRows

    @abstractmethod
    def _mean_band(self, alpha: float) -> tuple[Array, ...]:
        """Return the mean, its standard error and the ends of its interval, at each complete row."""

    @abstractmethod
    def band(self, alpha: float = 0.05, replicates: float = 1) -> Array:
        """Return the interval, ``(2, m)``, for the average of new observations at each complete row."""

    @property
    def predicted_mean(self) -> pd.Series:
        """The mean."""
        return self._new.series(self._mean_band(0.05)[0])

    @property
    def se_mean(self) -> pd.Series:
        """Its standard error."""
        return self._new.series(self._mean_band(0.05)[1])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the mean, its error and ``1 - alpha`` interval, and the interval for a new observation."""
        with np.errstate(all="ignore"):
            columns = *self._mean_band(alpha), *self.band(alpha)
        names = "mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"
        values = {name: self._new.series(column).to_numpy() for name, column in zip(names, columns, strict=True)}
        return pd.DataFrame(values, self._new.index)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return the interval for the mean, or with `obs` for a new observation, in columns 0 and 1."""
        kind = "obs" if obs else "mean"
        return self.summary_frame(alpha)[[f"{kind}_ci_lower", f"{kind}_ci_upper"]].set_axis([0, 1], axis=1)

    def __repr__(self) -> str:
        return repr(self.summary_frame())


class Prediction(Bands):
    """The `Bands` of a parametric fit."""

    def __init__(self, results: Estimates, new: NewRows) -> None:
        self._results, self._new = results, new
        self._predictor = new.rows.collect(partial(prediction.predictor_errors, results.covariance))

    def _mean_band(self, alpha: float) -> tuple[Array, ...]:
        eta, errors, df = self._predictor
        with np.errstate(all="ignore"):
            return prediction.mean_band(self._results.problem.loss, eta, errors, df, alpha)

    def band(self, alpha: float = 0.05, replicates: float = 1) -> Array:
        mean, errors, *ends = self._mean_band(alpha)
        if np.isinf(replicates):
            return np.array(ends)
        results, df, loss = self._results, self._predictor[2], self._results.problem.loss
        weights, trials = self._new.rows.collect(_weights_and_trials)
        weights = weights / results.model.relative_variance(results.estimate, mean)
        if is_robust(loss):
            spread = 1 / (precision(loss, weights) * np.sqrt(replicates))
            return prediction.empirical_band(results.estimate, mean, errors, df, spread, alpha)
        if not loss.known_scale:
            variance, residual_df = results.scale / weights, results.df_resid if results.use_t else np.inf
            return prediction.normal_band(mean, errors**2, df, variance / replicates, residual_df, alpha)
        dispersion = 1.0 if results.cov_type == "nonrobust" else self._dispersion
        # Widened as a t interval is, since the dispersion and the errors are estimates.
        doubt = (errors * critical_value(df, alpha) / critical_value(np.array(np.inf), alpha)) ** 2
        if isinstance(loss, Binomial):
            return prediction.proportion_band(mean, doubt, trials * replicates, dispersion, alpha)
        variance = replicates * dispersion * mean / weights + replicates**2 * doubt
        return prediction.count_band(replicates * mean, variance, alpha) / replicates

    @cached_property
    def _dispersion(self) -> float:
        return max(float(pearson(self._results.estimate)[0]) / max(self._results.df_resid, 1), 1)


class Predictions(Estimates, Fitted):
    """The predictions of `Results`."""

    @property
    def _mean(self) -> Callable[[Block], Array]:
        return partial(prediction.fitted_mean, self.estimate)

    def get_prediction(
        self, exog: Any = None, *, exposure: Any = None, offset: Any = None, weights: Any = None, trials: Any = None
    ) -> Prediction:
        """Return the mean of the response with confidence and prediction intervals.

        Parameters
        ----------
        exog, exposure, offset
            As in `predict`.
        weights, trials : str, array or float, optional
            Those of the new observations, for their prediction intervals. By default, the column that
            the fit used if `exog` holds it, and otherwise one.
        """
        per_row = {"exposure": exposure, "offset": offset, "weights": weights, "trials": trials}
        return Prediction(self, self.model.sample.new_rows(exog, per_row))
