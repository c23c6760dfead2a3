"""Replicates of a fit, and the intervals that they give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from nlinfer.core import Array, Seed
from nlinfer.core.distributions import critical_value
from nlinfer.core.restrictions import Quantities
from nlinfer.errors import EstimationWarning, InputError, check_choice, warn
from nlinfer.inference.intervals import bootstrap
from nlinfer.inference.intervals.methods import Delta
from nlinfer.results.coefficients import ENDS, delta_frame, interval_frame
from nlinfer.results.derived import Derived, Null
from nlinfer.results.fit import Fit

#: Enough that a 95% percentile interval's ends move by about 3% of its width between seeds.
REPLICATES = 2000


def check_reps(reps: object, least: int) -> None:
    """Refuse a number of replicates that is not whole, or too small."""
    if not isinstance(reps, (int, np.integer)) or reps < least:
        raise InputError(f"reps must be a whole number of at least {least}; got {reps!r}.")


class Bootstrap:
    """The replicates of a fit.

    Attributes
    ----------
    params : DataFrame
        A row for each replicate, with NaN for what it failed to estimate.
    bse : Series
        Their standard deviations.
    kind : str
    reps, failed : int
        How many replicates were drawn, and how many did not converge or left a parameter undetermined.
    """

    def __init__(self, fit: Fit, reps: int = REPLICATES, seed: Seed = 0, kind: str | None = None) -> None:
        check_reps(reps, 2)
        kind = fit.covariance.kind.resampling if kind is None else kind
        check_choice("kind", kind, bootstrap.KINDS)
        if kind == "cluster" and not fit.covariance.kind.clustered:
            raise InputError("the cluster bootstrap needs a fit with clusters. Call fit(cluster=...) first.")
        self._fit, self.kind, self.reps = fit, kind, reps
        self._draws = bootstrap.replicates(fit.measures, kind, reps, seed)
        # A cluster's own effect is the same in every replicate that draws it, and absent from the others.
        undefined = fit.estimate.undefined[0] | (np.isnan(fit.coefficients.errors) & (kind == "cluster"))
        self.failed = int(np.isnan(self._draws[:, ~undefined]).any(1).sum())
        self.params = pd.DataFrame(np.where(undefined, np.nan, self._draws), columns=fit.model.labels.copy())
        self.params.index.name = "replicate"
        self.bse = self.params.std()
        if self.failed > 0.05 * reps:
            warn(
                f"{self.failed} of {reps} bootstrap replicates did not converge or left a parameter undetermined. "
                "Intervals leave them out, and may be too narrow. Try kind='wild', or a profile interval.",
                EstimationWarning,
            )

    def _frame(
        self, labels: Sequence[str] | pd.Index, quantities: Quantities, draws: Array, alpha: float, method: str
    ) -> pd.DataFrame:
        check_choice("method", method, ("expanded", "percentile", "bca"))
        fit = self._fit
        values, jacobian = (part[0] for part in quantities.value_and_jacobian(fit.estimate.params))
        deviates = np.array([-1, 1]) * critical_value(np.array(np.inf), alpha)
        if method == "bca":
            skew = bootstrap.acceleration(fit.covariance, jacobian, self.kind)
            deviates = bootstrap.bca_deviates(draws, values, skew, deviates)
        elif method == "expanded":
            df = np.nan_to_num(fit.covariance.df(jacobian)[0], nan=np.inf, posinf=np.inf)
            deviates = np.outer(critical_value(df, alpha), [-1, 1])
        finite = pd.DataFrame(np.where(np.isfinite(draws), draws, np.nan))
        frame = delta_frame(fit.covariance, labels, values, jacobian, alpha, finite.std().to_numpy())
        frame[ENDS] = bootstrap.percentiles(draws, deviates)
        if fit.problem.bounds is not None:  # replicates pile up on a bound, so their spread tests nothing
            held = (fit.estimate.params == fit.problem.bounds).any(0) & fit.problem.free
            frame.loc[(jacobian * held).any(-1), ["statistic", "pvalue"]] = np.nan
        return frame

    def to_frame(self, alpha: float = 0.05, method: str = "expanded") -> pd.DataFrame:
        """Return the table of ``Results.to_frame``, with the bootstrap's errors and the intervals of `conf_int`.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        method : {"expanded", "percentile", "bca"}
            As in `conf_int`.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.bootstrap(200).to_frame().shape
        (2, 6)
        """
        identity = Quantities.from_matrix(np.eye(self.params.shape[1]))
        return self._frame(self.params.columns, identity, self.params.to_numpy(), alpha, method)

    def conf_int(self, alpha: float = 0.05, method: str = "expanded") -> pd.DataFrame:
        """Return ``1 - alpha`` intervals, in columns 0 and 1.

        Parameters
        ----------
        alpha : float
        method : {"expanded", "percentile", "bca"}
            Plain percentiles are too narrow in small samples, so "expanded" takes them as far out as the fit's
            t distribution reaches. "bca" corrects them for bias and skew.

        Returns
        -------
        DataFrame

        References
        ----------
        Hesterberg, T. C. (2015). What teachers should know about the bootstrap. The American Statistician 69,
        371-386.

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.bootstrap(200).conf_int(method="bca").shape
        (2, 2)
        """
        return interval_frame(self.to_frame(alpha, method))

    def derive(
        self,
        *texts: str | Mapping[str, str],
        alpha: float = 0.05,
        method: str = "expanded",
        null: Null = None,
        **named: str,
    ) -> pd.DataFrame:
        """Estimate functions of the parameters as ``Results.derive`` does, with a `method` of `conf_int`.

        Parameters
        ----------
        *texts, **named : str
            The expressions.
        alpha : float
            One less the level of the intervals.
        method : {"expanded", "percentile", "bca"}
            As in `conf_int`.
        null : float or dict, optional
            As in ``Results.derive``.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> list(res.bootstrap(200).derive(efficiency="Vm / K").index)
        ['efficiency']
        """
        derived = self._fit.coefficients.quantities(texts, named)
        frames = []
        for label, quantity in derived.items():
            # A replicate still counts if it only lost parameters that the quantity does not use.
            used = quantity.value_and_jacobian(self._fit.estimate.params)[1][0, 0] != 0
            draws = quantity.value_and_jacobian(
                np.where(used | ~np.isnan(self._draws), self._draws, self._fit.estimate.params)
            )
            frames.append(self._frame([label], quantity, draws[0], alpha, method))
        tests = Derived.read(self.params.columns, texts, named, null)
        return tests.tested(pd.concat(frames), self._fit.covariance, Delta())

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the replicates.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.bootstrap(200).cov_params().shape
        (2, 2)
        """
        return self.params.cov()

    def __repr__(self) -> str:
        table = self.to_frame().drop(columns=["statistic", "pvalue"]).to_string(float_format="{:.4g}".format)
        title = f"{self.kind.capitalize()} bootstrap: {self.reps:,} replicates, {self.failed:,} failed"
        return f"{title}; 95% expanded percentile intervals\n{table}"


def simulate(fit: Fit, seed: Seed, reps: int | None) -> pd.Series | pd.DataFrame:
    """Draw new responses for the fitted rows, as counts where there are trials."""
    check_reps(1 if reps is None else reps, 1)
    extras, index = fit.problem.rows.whole().extras, fit.model.sample.repeated_index
    draws = fit.measures.simulator()(np.random.default_rng(seed), reps or 1)
    if "trials" in extras:
        draws = np.round(draws * extras["trials"], 9)
    return pd.DataFrame(draws.T, index) if reps else pd.Series(draws[0], index, name=fit.model.endog_names)
