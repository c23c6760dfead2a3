"""Predictions with their confidence and prediction intervals."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import partial
from numbers import Real
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.rows import Block, row_weights
from nlinfer.errors import EstimationWarning, InputError, MissingMethodError, check_fraction, warn
from nlinfer.families.base import Forecast
from nlinfer.inference.prediction import mean_band, predictor_errors
from nlinfer.inference.scatter import Scatter
from nlinfer.results.fit import Fit
from nlinfer.results.known_errors import new_weights
from nlinfer.samples.new_rows import NewRows

#: What was learned from each fit's residuals, kept because a calibration asks for a hundred bands.
_SCATTERS: WeakKeyDictionary[Fit, Scatter] = WeakKeyDictionary()


def check_replicates(replicates: object) -> None:
    """Refuse anything but one number of observations."""
    if not (isinstance(replicates, Real) and float(replicates) >= 1):
        raise InputError(f"replicates must be at least 1, or numpy.inf for an exact mean; got {replicates!r}.")


def warn_of_unknown_weights(remedy: str) -> None:
    """Say why some limits are NaN."""
    warn(
        "The fit has weights, so limits for a new observation need its weight, and are NaN where that is unknown. "
        f'{remedy}, or fit with an expression that new rows can follow, such as weights="1 / x**2".',
        EstimationWarning,
    )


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
        """Return the interval, ``(2, m)``, for the average of new observations at each complete row.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        replicates : float
            How many new observations are averaged.

        Returns
        -------
        ndarray, (2, m)

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.get_prediction({"conc": 0.5}).band(replicates=3).round().tolist()
        [[144.0], [197.0]]
        """

    def _observation_band(self, alpha: float) -> Array:
        """Return the `band` of one observation, with a warning if it lacks any weight that it needs."""
        ends = self.band(alpha)
        if (np.isnan(ends[0]) & np.isnan(self._new.rows.collect(row_weights))).any():
            warn_of_unknown_weights("Pass weights= to get_prediction")
        return ends

    @property
    def predicted_mean(self) -> pd.Series:
        """The mean."""
        return self._new.series(self._mean_band(0.05)[0].copy())

    @property
    def se_mean(self) -> pd.Series:
        """Its standard error."""
        return self._new.series(self._mean_band(0.05)[1].copy())

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the mean, its error and ``1 - alpha`` interval, and the interval for a new observation.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.get_prediction().summary_frame().shape
        (23, 6)
        """
        with np.errstate(all="ignore"):
            of_mean = self._mean_band(alpha)
            try:
                columns = *of_mean, *self._observation_band(alpha)
            except MissingMethodError as error:  # the mean's interval is still worth having
                warn(f"The limits of a new observation are NaN: {error}", EstimationWarning)
                columns = *of_mean, of_mean[0] * np.nan, of_mean[0] * np.nan
        names = "mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"
        values = {name: self._new.series(column).to_numpy() for name, column in zip(names, columns, strict=True)}
        return pd.DataFrame(values, self._new.index)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return the interval for the mean, or with `obs` for a new observation, in columns 0 and 1.

        Parameters
        ----------
        obs : bool
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.get_prediction({"conc": 0.5}).conf_int().round().to_numpy().tolist()
        [[154.0, 186.0]]
        """
        with np.errstate(all="ignore"):
            ends = self._observation_band(alpha) if obs else self._mean_band(alpha)[2:]
        return pd.DataFrame(dict(enumerate(self._new.series(end).to_numpy() for end in ends)), self._new.index)

    def __repr__(self) -> str:
        return repr(self.summary_frame())


class Prediction(Bands):
    """The `Bands` of a parametric fit."""

    def __init__(self, fit: Fit, new: NewRows) -> None:
        self._fit, self._new = fit, new
        self._predictor = new.rows.collect(partial(predictor_errors, fit.covariance))
        self._bands: dict[float, tuple[Array, ...]] = {}

    def _mean_band(self, alpha: float) -> tuple[Array, ...]:
        check_fraction("alpha", alpha)
        if alpha not in self._bands:
            eta, errors, df = self._predictor
            with np.errstate(all="ignore"):
                self._bands[alpha] = mean_band(self._fit.family, eta, errors, df, alpha)
        return self._bands[alpha]

    @np.errstate(all="ignore")
    def band(self, alpha: float = 0.05, replicates: float = 1) -> Array:
        check_replicates(replicates)
        mean, errors, *ends = self._mean_band(alpha)
        if np.isinf(replicates):
            return np.array(ends)
        fit, (weights, trials) = self._fit, self._new.rows.collect(_weights_and_trials)
        rows = self._new.rows.whole()
        weights = new_weights(fit, rows, weights)
        if learned := fit.estimate.nuisance:
            weights = weights / learned.rule.relative_variance(learned.state, rows, mean)
        scatter = _SCATTERS.setdefault(fit, Scatter(fit.covariance, fit.measures))
        forecast = Forecast(
            mean, errors, self._predictor[2], weights, trials, replicates, *scatter.at(rows, mean, replicates)
        )
        return fit.family.prediction_limits(forecast, scatter.noise, alpha)
