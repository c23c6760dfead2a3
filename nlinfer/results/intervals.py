"""Confidence intervals for coefficients and for functions of them; resampling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.restrictions import Quantities
from nlinfer.core.threads import progress, serial_blas
from nlinfer.errors import InputError, check_choice
from nlinfer.inference.profile import Profile
from nlinfer.inference.simulation import simulator
from nlinfer.results.bootstrap import Bootstrap, check_reps
from nlinfer.results.estimates import Estimates, wald_frame
from nlinfer.results.quantities import delta_frame, named_quantities

ENDS = ["ci_lower", "ci_upper"]


def _check_options(method: str, valid: Sequence[str], options: dict[str, Any]) -> None:
    check_choice("method", method, valid)
    for option in options:
        check_choice("keyword", option, ("alpha", "method", "reps", "seed", "kind"))
        if method != "bootstrap":
            raise InputError(f"{option} is an option of method='bootstrap', but the method is {method!r}.")


class Intervals(Estimates):
    """The intervals of `Results`."""

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the coefficient table: estimate, std_error, statistic, pvalue, ci_lower and ci_upper."""
        return wald_frame(self.model.labels.copy(), self._values, self._errors, self._df, alpha, self.problem.bounds)

    def conf_int(self, alpha: float = 0.05, method: str = "wald", **options: Any) -> pd.DataFrame:
        """Return ``1 - alpha`` intervals, in columns 0 and 1 as statsmodels does.

        Parameters
        ----------
        alpha : float
        method : {"wald", "profile", "bootstrap"}
            A profile interval holds the values that `lr_test` does not reject, so it follows the fit's
            covariance. An end that the data leave open is infinite, or the parameter's bound.
        **options
            ``reps``, ``seed`` and ``kind``, for `bootstrap`.
        """
        _check_options(method, ("wald", "profile", "bootstrap"), options)
        if method == "bootstrap":
            return self.bootstrap(**options).conf_int(alpha)
        ends = self.to_frame(alpha)[ENDS].set_axis([0, 1], axis=1)
        if method == "profile":
            free = np.flatnonzero(self.problem.free).tolist()
            with serial_blas():
                for j in progress(free, len(free), "profile"):
                    ends.iloc[j] = self._profile(j).interval(alpha)
        return ends

    def _profile(self, position: int) -> Profile:
        return Profile(self.covariance, Quantities.from_matrix(self._identity[position, None]))

    def profile(self, names: str | Sequence[str] | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Trace each parameter's profile to just beyond its ``1 - alpha`` interval.

        Parameters
        ----------
        names : str or list of str, optional
            By default, every parameter that was fitted.
        alpha : float

        Returns
        -------
        DataFrame
            Columns parameter, value and signed_root. The root is on the scale of the t statistic, and is a
            straight line where Wald intervals are accurate.
        """
        labels = self.model.exog_names
        chosen = labels if names is None else [names] if isinstance(names, str) else names
        rows = []
        with serial_blas():
            for name in progress(chosen, len(chosen), "profile"):
                check_choice("parameter", name, labels)
                if self.problem.free[labels.index(name)]:
                    trace = self._profile(labels.index(name)).trace(alpha)
                    rows += [(name, *point) for point in trace]
        return pd.DataFrame(rows, columns=["parameter", "value", "signed_root"])

    def derive(self, *texts: Any, alpha: float = 0.05, method: str = "delta", **named: Any) -> pd.DataFrame:
        """Estimate functions of the parameters, such as ``derive(half_life="log(2) / k")``.

        Parameters
        ----------
        *texts : str or dict
            Expressions that label themselves, or a dict of them by label.
        alpha : float
        method : {"delta", "profile", "bootstrap"}
            How the intervals are found. The bootstrap also gives the standard errors.
        **named
            Expressions by label; and ``reps``, ``seed`` and ``kind`` for `bootstrap`.

        Returns
        -------
        DataFrame
            A row for each expression, with the columns of `to_frame`.
        """
        options: dict[str, Any] = {option: named.pop(option) for option in ("reps", "seed", "kind") if option in named}
        _check_options(method, ("delta", "profile", "bootstrap"), options)
        derived = named_quantities(self, texts, named)
        if method == "bootstrap":
            return self.bootstrap(**options).derive(*texts, named, alpha=alpha)
        values, jacobians = zip(*(quantity.expand(self.estimate.params) for quantity in derived.values()), strict=True)
        frame = delta_frame(self.covariance, list(derived), np.ravel(values), np.hstack(jacobians)[0], alpha)
        if method == "profile":
            with serial_blas():
                for label, quantity in derived.items():
                    if frame.loc[label, "std_error"] != 0:
                        frame.loc[label, ENDS] = Profile(self.covariance, quantity).interval(alpha)
        return frame

    def bootstrap(self, reps: int = 2000, seed: Any = 0, kind: str | None = None) -> Bootstrap:
        """Refit the model to resampled data.

        Whatever the model learned from the data stays as it is: knots, the bound Y, Huber's scale and the
        weights of a variance function.

        Parameters
        ----------
        reps : int
        seed : int or numpy.random.Generator
        kind : {"pairs", "cluster", "block", "wild", "parametric"}, optional
            The first three resample rows, clusters, or runs of consecutive rows; the default is the one that
            matches the fit's covariance. "wild" keeps the design and flips residuals, a cluster at a time if
            there are any. "parametric" draws from `simulate`, so it trusts the model's variance.
        """
        return Bootstrap(self, reps, seed, kind)

    def simulate(self, seed: Any = 0, reps: int | None = None) -> pd.Series | pd.DataFrame:
        """Draw new responses for the fitted rows, independently, from the fitted model.

        They are normal, Poisson or binomial with variance or dispersion `scale`, so overdispersed under
        ``cov_type="quasi"``. Quantile and Huber fits draw from their own residuals.

        Parameters
        ----------
        seed : int or numpy.random.Generator
        reps : int, optional
            If given, the result is a DataFrame with this many columns.
        """
        check_reps(1 if reps is None else reps, 1)
        block, index = self.problem.rows.whole(), self.model.sample.table.index
        draws: Array = simulator(self.estimate, block, self.scale)(np.random.default_rng(seed), reps or 1)
        if "trials" in block.extras:
            draws = np.round(draws * block.extras["trials"], 9)
        return pd.DataFrame(draws.T, index) if reps else pd.Series(draws[0], index, name=self.model.endog_names)
