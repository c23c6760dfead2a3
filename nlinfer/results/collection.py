"""Many fits of one model: one for each group of rows, or for each of several quantiles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.distributions import f_tail
from nlinfer.data.frame import Data
from nlinfer.errors import ConvergenceWarning, EstimationWarning, InputError, check_choice, listing, warn
from nlinfer.formula.expressions.hypotheses import Hypothesis
from nlinfer.inference.covariance.base import Covariance, FitCovariance
from nlinfer.report.plots.coefficients import plot_quantiles
from nlinfer.report.protocols import Parametric
from nlinfer.report.summary import Summary
from nlinfer.results import tests
from nlinfer.results.coefficients import Coefficients, interval_frame, wald_frame
from nlinfer.results.parametric import Results
from nlinfer.results.tests import HypothesisTest, wald_outcome
from nlinfer.solvers.fenced import excess_loss

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Outcomes(NamedTuple):
    """What is kept of a batch of fits. The first three are ``(batch, p)``, and the others ``(batch,)``."""

    params: Array
    errors: Array
    df: Array
    converged: Array
    objective: Array
    nobs: Array
    inverted: Array

    @classmethod
    def of(cls, covariance: FitCovariance) -> Outcomes:
        """Reduce a batch of fits."""
        estimate, identity = covariance.estimate, np.eye(covariance.whitened.shape[-1])
        solution, lost = estimate.solution, ~np.isfinite(estimate.solution.value)[:, None]
        parts = (
            np.where(estimate.undefined, np.nan, solution.params),
            covariance.errors(identity),
            covariance.df(identity),
        )
        params, errors, df = (np.where(lost, np.nan, part) for part in parts)
        objective = estimate.family.multiple * (solution.value + excess_loss(estimate.problem, solution.params))
        return cls(params, errors, df, solution.converged, objective, estimate.nobs, covariance.kind.inverts(estimate))

    @classmethod
    def join(cls, parts: Sequence[Outcomes], order: Array | slice = slice(None)) -> Outcomes:
        """Join batches, and put their members in `order`."""
        return cls._make(np.concatenate(field)[order] for field in zip(*parts, strict=True))


class Fits(Mapping[Any, Results]):
    """A mapping from labels to fits, with their numbers side by side.

    Attributes
    ----------
    params, bse, tvalues, pvalues, df_inference : DataFrame
        A row for each fit, and a column for each parameter.
    converged, objective, nobs : Series
    """

    def __init__(self, model: Parametric, labels: pd.Index, outcomes: Outcomes, fit: Callable[[int], Results]) -> None:
        self.model, self._labels, self._outcomes, self._fit = model, labels, outcomes, fit
        self.params, self.bse, self.df_inference = (self._by_parameter(part) for part in outcomes[:3])
        self.converged, self.objective, self.nobs = (pd.Series(part, labels) for part in outcomes[3:6])
        self.notes: list[str] = []

    def _by_parameter(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values.reshape(len(self), -1), self._labels, self.model.labels.copy(), copy=True)

    def __getitem__(self, label: Any) -> Results:
        if label not in self._labels:
            raise KeyError(f"there is no fit for {label!r}; choose from {listing(self._labels.tolist())}.")
        return self._fit(self._labels.get_loc(label))

    def __contains__(self, label: object) -> bool:
        return label in self._labels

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

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the table of ``Results.to_frame``, with a row for each fit and parameter.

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
        >>> fits = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit_by("state")
        >>> round(float(fits.to_frame().loc[("treated", "K"), "estimate"]), 3)
        0.064
        """
        index = pd.MultiIndex.from_product([self._labels, self.model.labels.rename("parameter")])
        params, errors, df = (part.ravel() for part in self._outcomes[:3])
        bounds = self.model.problem.bounds
        frame = wald_frame(index, params, errors, df, alpha, None if bounds is None else np.tile(bounds, len(self)))
        for i in np.flatnonzero(self._outcomes.inverted).tolist():  # a far quantile's table is not Wald's
            size = len(self.model.labels)
            frame.iloc[i * size : (i + 1) * size] = self._fit(i).to_frame(alpha).to_numpy()
        return frame

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``1 - alpha`` intervals, in columns 0 and 1.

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
        >>> fits = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit_by("state")
        >>> fits.conf_int().shape
        (4, 2)
        """
        return interval_frame(self.to_frame(alpha))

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
        return Summary(f"{model.title} Results by {self._labels.name}", facts, table, self.notes, alpha)

    def __repr__(self) -> str:
        title = f"{type(self.model).__name__} results by {self._labels.name}: {self.converged.sum():,} of {len(self):,}"
        return f"{title} converged\n{self.params!r}"


class GroupResults(Fits):
    """The fits of ``fit_by``, as a `Fits`. ``fits["name"]`` is that group's full `Results`.

    Attributes
    ----------
    problems : Series
        For each group whose fit is incomplete, what went wrong.
    """

    def __init__(
        self, model: Parametric, labels: pd.Index, outcomes: Outcomes, fit: Callable[[int], Results], covariance: str
    ) -> None:
        super().__init__(model, labels, outcomes, fit)
        faults = {
            "had fewer rows than parameters": outcomes.nobs < len(model.exog_names),
            "could not be fitted": np.isnan(outcomes.objective),
            "did not converge": ~outcomes.converged,
            "left a parameter undetermined": np.isnan(outcomes.params).any(-1),
            "left a standard error unknown": np.isnan(outcomes.errors).any(-1),
        }
        problems = pd.Series(np.select(list(faults.values()), list(faults), ""), labels)
        self.problems = problems[problems != ""]
        counted = [
            f"{len(names):,} of {len(labels):,} groups {fault}: {listing(names.tolist())}."
            for fault, names in self.problems.groupby(self.problems.to_numpy()).groups.items()
        ]
        self.notes = [f"Covariance: {covariance}.", *counted]
        if counted:
            category = EstimationWarning if outcomes.converged.all() else ConvergenceWarning
            warn(" ".join([*counted, "They are listed in .problems."]), category)


class QuantileResults(Fits):
    """Fits at several quantiles, as a `Fits` with a joint covariance. ``fits[0.5]`` is one of them in full.

    In a hypothesis, ``x[0.25]`` is the coefficient of x at that quantile.
    """

    def __init__(self, model: Parametric, fits: dict[float, Results], covariance: Covariance) -> None:
        outcomes = Outcomes.join([Outcomes.of(fit.covariance) for fit in fits.values()])
        super().__init__(model, pd.Index(list(fits), name="q"), outcomes, list(fits.values()).__getitem__)
        names = pd.Index([f"{name}[{q}]" for q in fits for name in model.exog_names])
        stacked = np.hstack([fit.estimate.params for fit in fits.values()])
        self.covariance, self._joint = covariance, Coefficients(names, stacked, covariance)
        descriptions = dict.fromkeys(fit.covariance.description for fit in fits.values())
        self.notes = [
            f"Covariance: {'; '.join(descriptions)}.",
            f"Reference distribution: {covariance.freedom.description}.",
            *dict.fromkeys(note for fit in fits.values() for note in fit.notes),
        ]

    def cov_params(self) -> pd.DataFrame:
        """Return the joint covariance of the estimates at all the quantiles.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("engel")
        >>> fits = nlinfer.quantreg("foodexp ~ income", data, q=[0.25, 0.75]).fit()
        >>> fits.cov_params().shape
        (4, 4)
        """
        index = self.to_frame().index
        return pd.DataFrame(self.covariance.of(np.eye(len(index)))[0], index, index)

    def wald_test(self, hypothesis: Hypothesis, use_f: bool | None = None) -> HypothesisTest:
        """Test restrictions across quantiles, such as ``"x[0.1] = x[0.9]"``, as ``Results.wald_test`` does.

        Parameters
        ----------
        hypothesis : str, list of str, matrix or (R, q)
        use_f : bool, optional

        Returns
        -------
        HypothesisTest

        Examples
        --------
        >>> data = nlinfer.datasets.load("engel")
        >>> fits = nlinfer.quantreg("foodexp ~ income", data, q=[0.25, 0.75]).fit()
        >>> fits.wald_test("income[0.25] = income[0.75]").pvalue < 0.05
        True
        """
        return tests.wald_test(self._joint, hypothesis, use_f)

    def equal_slopes_test(self, names: str | Sequence[str] | None = None) -> HypothesisTest:
        """Test that coefficients are the same at every quantile: those `names`, or all but the intercept.

        Parameters
        ----------
        names : str or list of str, optional

        Returns
        -------
        HypothesisTest

        References
        ----------
        Koenker, R. and Bassett, G. (1982). Robust tests for heteroscedasticity based on regression quantiles.
        Econometrica 50, 43-61.

        Examples
        --------
        >>> data = nlinfer.datasets.load("engel")
        >>> fits = nlinfer.quantreg("foodexp ~ income", data, q=[0.25, 0.75]).fit()
        >>> fits.equal_slopes_test().df_num
        1
        """
        known = self.params.dropna(axis=1).columns
        chosen = known.drop(["Intercept", "const"], errors="ignore") if names is None else np.atleast_1d(names).tolist()
        for name in chosen:
            check_choice("parameter", name, known)
        if len(self) < 2 or not len(chosen):
            raise InputError("a test of equal slopes needs at least two quantiles and a slope.")
        picked = np.eye(self.params.shape[1])[self.params.columns.isin(chosen)]
        jacobian = np.kron(np.diff(np.eye(len(self)), axis=0), picked)
        label = f"equal {'slopes' if names is None else listing(chosen)} at q = {listing(self, 20)}"
        return wald_outcome(self.covariance, label, jacobian @ self._joint.point[0], jacobian)

    def predict(self, exog: Data = None) -> pd.DataFrame:
        """Return a column of predictions for each quantile. Fitted separately, they may cross.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            New rows. By default, the fitted ones.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("engel")
        >>> fits = nlinfer.quantreg("foodexp ~ income", data, q=[0.25, 0.75]).fit()
        >>> fits.predict({"income": 1000}).round().to_numpy().tolist()
        [[570.0, 706.0]]
        """
        columns = [fit.predict(exog).rename(q) for q, fit in self.items()]
        frame = columns[0].to_frame()
        for column in columns[1:]:
            frame[column.name] = column
        return frame

    def plot(self, x: str | None = None, *, ax: Axes | None = None, **options: Any) -> Figure:
        """Draw the data and each quantile's curve, with the `options` of ``Results.plot``.

        Parameters
        ----------
        x : str, optional
        ax : matplotlib Axes, optional
        **options

        Returns
        -------
        matplotlib Figure

        Examples
        --------
        >>> data = nlinfer.datasets.load("engel")
        >>> fits = nlinfer.quantreg("foodexp ~ income", data, q=[0.25, 0.75]).fit()
        >>> figure = fits.plot()
        """
        for q, fit in self.items():
            settings: dict[str, Any] = {
                "by": False,
                "interval": None,
                "label": f"q = {q:g}",
                "points": ax is None or not ax.collections,
            }
            figure = fit.plot(x, ax=ax, **settings | options)
            ax = ax or figure.axes[0]
        return figure

    def plot_coefficients(self, alpha: float = 0.05, *, ax: Any = None) -> Figure:
        """Draw each coefficient and its ``1 - alpha`` interval against the quantile; `ax` holds an Axes for each.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        ax : sequence of matplotlib Axes, optional

        Returns
        -------
        matplotlib Figure

        Examples
        --------
        >>> data = nlinfer.datasets.load("engel")
        >>> fits = nlinfer.quantreg("foodexp ~ income", data, q=[0.25, 0.75]).fit()
        >>> len(fits.plot_coefficients().axes)
        2
        """
        return plot_quantiles(self.to_frame(alpha), ax)
