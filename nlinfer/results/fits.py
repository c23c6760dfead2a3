"""What any collection of fits of one model offers: their numbers side by side."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.distributions import f_tail
from nlinfer.errors import NlinferWarning, check_fraction, listing
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.intervals.methods import IntervalMethod
from nlinfer.report.protocols import Parametric
from nlinfer.report.summary import Summary
from nlinfer.results import intervals
from nlinfer.results.batches import Batches, Outcomes
from nlinfer.results.coefficients import ENDS, interval_frame, wald_frame, with_ends
from nlinfer.results.declining import Declining
from nlinfer.results.derived import Derived, Null
from nlinfer.results.parametric import Results

if TYPE_CHECKING:
    pass

_COLUMNS = ["estimate", "std_error", "statistic", "pvalue", *ENDS]


@contextmanager
def quiet() -> Iterator[None]:
    """Keep a refit from repeating the warnings that its collection has given."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NlinferWarning)
        yield


class Fits(Declining, Mapping[Any, Results]):
    """A mapping from labels to fits, with their numbers side by side.

    Attributes
    ----------
    params, bse, tvalues, pvalues, df_inference : DataFrame
        A row for each fit, and a column for each parameter.
    converged, objective, nobs, rsquared, aic : Series
    """

    def __init__(self, model: Parametric, labels: pd.Index, outcomes: Outcomes, fit: Callable[[int], Results]) -> None:
        self.model, self._labels, self._outcomes, self._fit = model, labels, outcomes, fit
        self.params, self.bse, self.df_inference = (self._by_parameter(part) for part in outcomes[:3])
        self.converged, self.objective, self.nobs = (pd.Series(part, labels) for part in outcomes[3:6])
        self.notes: list[str] = []
        self._default_ends: dict[float, Array | None] = {}

    def _lacks(self, name: str) -> str:
        return f"a collection of fits has no {name}, but each of them has, as in fits[{next(iter(self))!r}].{name}."

    @cached_property
    def _batches(self) -> Batches:
        return Batches(self._outcomes)

    def _one_by_one(self, function: Callable[[Results], Any], shape: tuple[int, ...]) -> Array:
        """Return a function of each fit's full results, for what cannot be done a batch at a time."""
        values = np.full((len(self), *shape), np.nan)
        for i in np.flatnonzero(np.isfinite(self._outcomes.objective)).tolist():
            with quiet():
                values[i] = function(self._fit(i))
        return values

    def _method(self, name: str | None) -> IntervalMethod:
        own = self.model.intervals
        if name is not None:
            return intervals.named_method(own, name)
        if own.name == "wald" or not self._batches.each:
            return own
        return intervals.default_method(own, self._batches.each[0].covariance)

    def _ends(self, alpha: float, name: str | None) -> Array | None:
        """Return the intervals of a method, ``(fits, p, 2)``, for `with_ends`."""
        method, shape = self._method(name), (self.params.shape[1], 2)
        if method.name == "wald":
            return None
        if not method.takes_batches(self.model.problem):
            return self._one_by_one(lambda fit: fit.conf_int(alpha, name), shape)

        def ends(covariance: FitCovariance) -> Array:
            found = method.coefficients(covariance, alpha)
            return np.full((len(covariance.whitened), *shape), np.nan) if found is None else found

        return self._batches.gather(ends, shape)

    @cached_property
    def rsquared(self) -> pd.Series:
        """Each fit's R-squared."""
        return pd.Series(self._batches.measure("rsquared"), self._labels)

    @cached_property
    def aic(self) -> pd.Series:
        """Each fit's value of Akaike's criterion."""
        return pd.Series(self._batches.measure("aic"), self._labels)

    def _by_parameter(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values.reshape(len(self), -1), self._labels, self.model.labels.copy(), copy=True)

    def _position(self, label: Any) -> int | None:
        return self._labels.get_loc(label) if label in self._labels else None

    def _find(self, label: Any) -> int:
        position = self._position(label)
        if position is None:
            raise KeyError(f"there is no fit for {label!r}; choose from {listing(self._labels.tolist())}.")
        return position

    def __getitem__(self, label: Any) -> Results:
        return self._fit(self._find(label))

    def __contains__(self, label: object) -> bool:
        return self._position(label) is not None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._labels.tolist())

    def __len__(self) -> int:
        return len(self._labels)

    @property
    def tvalues(self) -> pd.DataFrame:
        """The estimates over their standard errors."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.DataFrame:
        """Two-sided p-values against zero."""
        pvalues = f_tail(self.tvalues.to_numpy() ** 2, 1, self._outcomes.df)
        for i in np.flatnonzero(self._outcomes.inverted).tolist():
            pvalues[i] = self._fit(i).pvalues
        return self._by_parameter(pvalues)

    def to_frame(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return the table of ``Results.to_frame``, with a row for each fit and parameter.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        method : {"wald", "profile"}, optional
            As in `conf_int`.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> fits = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit_by("state")
        >>> round(float(fits.to_frame().loc[("treated", "K"), "estimate"]), 3)
        0.064
        """
        index = pd.MultiIndex.from_product([self._labels, self.model.labels.rename("parameter")])
        params, errors, df = (part.ravel() for part in self._outcomes[:3])
        bounds = self.model.problem.bounds
        frame = wald_frame(index, params, errors, df, alpha, None if bounds is None else np.tile(bounds, len(self)))
        size = len(self.model.labels)
        for i in np.flatnonzero(self._outcomes.inverted & (method is None)).tolist():
            frame.iloc[i * size : (i + 1) * size] = self._fit(i).to_frame(alpha).to_numpy()
        found = self._default_ends if method is None else {}
        if alpha not in found:
            found[alpha] = self._ends(alpha, method)
        return with_ends(frame, found[alpha])

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return ``1 - alpha`` intervals, in columns 0 and 1.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        method : {"wald", "profile"}, optional
            By default, that of each fit's own ``conf_int``: for a curve, the profile.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> fits = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit_by("state")
        >>> fits.conf_int().shape
        (4, 2)
        """
        return interval_frame(self.to_frame(alpha, method))

    def derive(
        self,
        *texts: str | Mapping[str, str],
        alpha: float = 0.05,
        method: str | None = None,
        null: Null = None,
        **named: str,
    ) -> pd.DataFrame:
        """Estimate functions of the parameters in every fit, as ``Results.derive`` does in one.

        Parameters
        ----------
        *texts, **named : str
            The expressions.
        alpha : float
            One less the level of the intervals.
        method : {"delta", "profile"}, optional
        null : float or dict, optional
            The value to test against, or some by label.

        Returns
        -------
        DataFrame
            A row for each fit and expression, with the columns of `to_frame`. It is NaN where there is no estimate.

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> fits = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit_by("state")
        >>> fits.derive(efficiency="Vm / K").estimate.round().tolist()
        [3317.0, 3360.0]
        """
        derived, chosen = Derived.read(self.model.labels, texts, named, null), self._method(method)
        shape = len(derived.texts), len(_COLUMNS)
        check_fraction("alpha", alpha)

        def table(covariance: FitCovariance) -> Array:
            return intervals.derived_table(derived, covariance, chosen, alpha).to_numpy()

        if chosen.takes_batches(self.model.problem):
            values = self._batches.gather(table, shape)
        else:
            values = self._one_by_one(lambda fit: table(fit.covariance), shape)
        index = pd.MultiIndex.from_product([self._labels, pd.Index(list(derived.texts), name="quantity")])
        return pd.DataFrame(values.reshape(len(index), -1), index, _COLUMNS)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the report of all the fits.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        Summary

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> fits = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit_by("state")
        >>> fits.summary().title
        'Nonlinear Regression Results by state'
        """
        model = self.model
        facts = {
            "Dep. Variable": model.endog_names,
            "Model": type(model).__name__,
            "No. Observations": model.sample.rows.count,
            "Rows dropped": model.sample.dropped,
            "Converged": f"{self.converged.sum():,} of {len(self):,}",
            **model.facts(),
        }
        table = self.to_frame(alpha).assign(df=self._outcomes.df.ravel())
        notes = [*self.notes, *intervals.describe(self._method(None))]
        return Summary(f"{model.title} Results by {self._labels.name}", facts, table, notes, alpha)

    def __repr__(self) -> str:
        title = f"{type(self.model).__name__} results by {self._labels.name}: {self.converged.sum():,} of {len(self):,}"
        return f"{title} converged\n{self.params!r}"
