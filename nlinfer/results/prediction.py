"""Fitted values, residuals and predictions."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.losses import Binomial, SqrtSquared, Squared
from nlinfer.core.rows import Block
from nlinfer.formula.sample import NewRows
from nlinfer.inference import prediction
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.sandwich import pearson
from nlinfer.results.estimates import Estimates


def _residual(estimate: Estimate, block: Block) -> Array:
    return block.y - prediction.fitted_mean(estimate, block)


class Prediction:
    """The mean of the response at some rows, with its uncertainty.

    Attributes
    ----------
    predicted_mean, se_mean : Series
        The mean and its standard error.
    """

    def __init__(self, results: Estimates, new: NewRows) -> None:
        self._results, self._new = results, new
        self._predictor = new.rows.collect(partial(prediction.predictor_errors, results.covariance))
        self.predicted_mean, self.se_mean = map(new.series, self._band(0.05)[:2])

    def _band(self, alpha: float) -> tuple[Array, ...]:
        eta, errors, df = self._predictor
        with np.errstate(all="ignore"):
            return prediction.mean_band(self._results.problem.loss, eta, errors, df, alpha)

    def _observation_band(self, mean: Array, errors: Array, alpha: float) -> Array:
        results, rows = self._results, self._new.rows
        loss = results.problem.loss
        weights = rows.collect(lambda block: np.ones(len(block.y)) if block.weights is None else block.weights)
        weights = weights / results.model.relative_variance(results.estimate, mean)
        if loss.known_scale:
            dispersion = (
                1.0 if results.cov_type == "nonrobust" else pearson(results.estimate)[0] / max(results.df_resid, 1)
            )
            if isinstance(loss, Binomial):
                trials = rows.collect(lambda block: np.ones(len(block.y)) if block.trials is None else block.trials)
                return prediction.proportion_band(mean, errors**2, trials, dispersion, alpha)
            return prediction.count_band(mean, max(dispersion, 1) * mean / weights + errors**2, alpha)
        df = self._predictor[2]
        if isinstance(loss, (Squared, SqrtSquared)):
            residual_df = results.df_resid if results.use_t else np.inf
            return prediction.normal_band(mean, errors**2, df, results.scale / weights, residual_df, alpha)
        return prediction.empirical_band(results.estimate, mean, errors, df, weights, alpha)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the mean, its error and ``1 - alpha`` interval, and the interval for a new observation."""
        band = self._band(alpha)
        with np.errstate(all="ignore"):
            columns = *band, *self._observation_band(band[0], band[1], alpha)
        names = "mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"
        values = {name: self._new.series(column).to_numpy() for name, column in zip(names, columns, strict=True)}
        return pd.DataFrame(values, self._new.index)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return the interval for the mean, or with `obs` for a new observation, in columns 0 and 1."""
        kind = "obs" if obs else "mean"
        return self.summary_frame(alpha)[[f"{kind}_ci_lower", f"{kind}_ci_upper"]].set_axis([0, 1], axis=1)

    def __repr__(self) -> str:
        return repr(self.summary_frame())


class Predictions(Estimates):
    """The predictions of `Results`."""

    @cached_property
    def fittedvalues(self) -> pd.Series:
        """The mean of each fitted row's response, exposure included; a probability for `logit`."""
        return self.model.sample.series(partial(prediction.fitted_mean, self.estimate))

    @cached_property
    def resid(self) -> pd.Series:
        """The response, or its proportion of the trials, less the fitted value."""
        return self.model.sample.series(partial(_residual, self.estimate))

    def predict(self, exog: Any = None, *, exposure: Any = None, offset: Any = None) -> pd.Series:
        """Return the mean of the response; NaN where an input is missing.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            New rows, or an array for a model made from arrays. By default, the fitted rows.
        exposure, offset : str, array or float, optional
            Needed if the model has them, unless `exog` holds the column that the fit used.
        """
        new = self.model.sample.new_rows(exog, {"exposure": exposure, "offset": offset})
        return new.series(new.rows.collect(partial(prediction.fitted_mean, self.estimate)))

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
