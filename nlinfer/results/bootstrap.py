"""Replicates of a fit, and the intervals that they give."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.restrictions import Quantities
from nlinfer.errors import EstimationWarning, InputError, check_choice, warn
from nlinfer.inference import bootstrap
from nlinfer.inference.covariance import critical_value
from nlinfer.results.estimates import Estimates
from nlinfer.results.quantities import delta_frame, named_quantities


def check_reps(reps: Any, least: int) -> None:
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

    def __init__(self, results: Estimates, reps: int, seed: Any, kind: str | None) -> None:
        check_reps(reps, 2)
        has_clusters = results.problem.rows.clustered
        if kind is None:
            kind = "cluster" if has_clusters else "block" if results.cov_type == "HAC" else "pairs"
        check_choice("kind", kind, bootstrap.KINDS)
        if kind == "cluster" and not has_clusters:
            raise InputError("the cluster bootstrap needs a fit with clusters. Call fit(cluster=...) first.")
        self._results, self.kind, self.reps = results, kind, reps
        self._draws = bootstrap.bootstrap(results.estimate, kind, reps, seed, results.scale)
        undefined = results.estimate.undefined[0]
        self.failed = int(np.isnan(self._draws[:, ~undefined]).any(1).sum())
        self.params = pd.DataFrame(np.where(undefined, np.nan, self._draws), columns=results.model.labels.copy())
        self.params.index.name = "replicate"
        self.bse = self.params.std()
        if self.failed > 0.05 * reps:
            warn(
                f"{self.failed} of {reps} bootstrap replicates did not converge or left a parameter undetermined. "
                "Intervals leave them out, and may be too narrow. Try kind='wild', or a profile interval.",
                EstimationWarning,
            )

    def _frame(self, labels: Any, quantities: Quantities, draws: Array, alpha: float, method: str) -> pd.DataFrame:
        check_choice("method", method, ("expanded", "percentile", "bca"))
        results = self._results
        values, jacobian = (part[0] for part in quantities.expand(results.estimate.params))
        reach = np.array([-1, 1]) * critical_value(np.array(np.inf), alpha)
        if method == "bca":
            skew = bootstrap.acceleration(results.covariance, jacobian, self.kind)
            reach = bootstrap.bca_reach(draws, values, skew, reach)
        elif method == "expanded":
            df = np.nan_to_num(results.covariance.df(jacobian)[0], nan=np.inf, posinf=np.inf)
            reach = np.outer(critical_value(df, alpha), [-1, 1])
        finite = pd.DataFrame(np.where(np.isfinite(draws), draws, np.nan))
        frame = delta_frame(results.covariance, labels, values, jacobian, alpha, finite.std().to_numpy())
        frame[["ci_lower", "ci_upper"]] = bootstrap.percentiles(draws, reach)
        return frame

    def to_frame(self, alpha: float = 0.05, method: str = "expanded") -> pd.DataFrame:
        """Return the table of ``Results.to_frame``, with the bootstrap's errors and the intervals of `conf_int`."""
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
        """
        return self.to_frame(alpha, method)[["ci_lower", "ci_upper"]].set_axis([0, 1], axis=1)

    def derive(self, *texts: Any, alpha: float = 0.05, method: str = "expanded", **named: str) -> pd.DataFrame:
        """Estimate functions of the parameters as ``Results.derive`` does, with a `method` of `conf_int`."""
        derived = named_quantities(self._results, texts, named)
        frames = []
        for label, quantity in derived.items():
            # A replicate still counts if it only lost parameters that the quantity does not use.
            used = quantity.expand(self._results.estimate.params)[1][0, 0] != 0
            draws = quantity.expand(np.where(used | ~np.isnan(self._draws), self._draws, self._results.estimate.params))
            frames.append(self._frame([label], quantity, draws[0], alpha, method))
        return pd.concat(frames)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the replicates."""
        return self.params.cov()

    def __repr__(self) -> str:
        table = self.to_frame().drop(columns=["statistic", "pvalue"]).to_string(float_format="{:.4g}".format)
        title = f"{self.kind.capitalize()} bootstrap: {self.reps:,} replicates, {self.failed:,} failed"
        return f"{title}; 95% expanded percentile intervals\n{table}"
