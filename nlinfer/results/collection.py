"""Many fits of one model: one for each group of rows, or for each of several quantiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.problem import Problem
from nlinfer.core.threads import serial_blas
from nlinfer.data.frame import Data
from nlinfer.errors import (
    ConvergenceWarning,
    EstimationWarning,
    InputError,
    check_choice,
    listing,
    warn,
)
from nlinfer.formula.expressions.hypotheses import Hypothesis
from nlinfer.inference.covariance.base import Covariance
from nlinfer.inference.diagnostics import screening
from nlinfer.inference.hypotheses.flatness import flat_test
from nlinfer.report.plots.coefficients import plot_quantiles
from nlinfer.report.plots.panels import MOST_PANELS, plot_panels
from nlinfer.report.protocols import Parametric
from nlinfer.results import tests
from nlinfer.results.batches import Batches, Outcomes
from nlinfer.results.coefficients import Coefficients
from nlinfer.results.fits import Fits, quiet
from nlinfer.results.parametric import Results
from nlinfer.results.tests import HypothesisTest, wald_outcome

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: Quantiles that agree to this many decimals are the same, as 0.15 and the third of ``arange(0.05, 1, 0.05)`` are.
_DECIMALS = 12
#: A table prints a quantile to six decimals, and so to within this.
_PRINTED = 5e-7
#: A curve is flagged as flat unless its test rejects at this level.
_FLAT_LEVEL = 0.01
#: The names that statsmodels' ``multipletests`` takes.
_ADJUSTMENTS = (
    *("bonferroni", "sidak", "holm", "holm-sidak", "simes-hochberg", "hommel"),
    *("fdr_bh", "fdr_by", "fdr_tsbh", "fdr_tsbky"),
)


class CurveModel(Protocol):
    """What a screen needs of a model that is not linear."""

    @property
    def _dose_response(self) -> screening.DoseResponse | None:
        """Its dose and midpoint, if it is a named dose-response curve."""

    def _least_loss(self, problem: Problem) -> Array:
        """Fit the curve to each member of a batch, and return the summed losses."""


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
        #: Fits the groups again and keeps their batches, if the first time did not.
        self._refit: Callable[[], GroupResults] | None = None
        faults = {
            "had fewer rows than parameters": outcomes.nobs < len(model.exog_names),
            "could not be fitted": np.isnan(outcomes.objective),
            "did not converge": ~outcomes.converged,
            "left a parameter undetermined": np.isnan(outcomes.params).any(-1),
            "left a standard error unknown": np.isnan(outcomes.errors).any(-1),
        }
        problems = pd.Series(np.select(list(faults.values()), list(faults), ""), labels)
        self.problems = problems[problems != ""]
        found = {fault: names for fault in faults if (names := labels[problems == fault].tolist())}
        counted = [
            f"{len(names):,} of {len(labels):,} groups {fault}: {listing(names)}." for fault, names in found.items()
        ]
        self.notes = [f"Covariance: {covariance}.", *counted]
        if found:
            fault, names = next(iter(found.items()))
            warn(
                f"{len(self.problems):,} of {len(labels):,} groups have an incomplete fit; see .problems. "
                f"{len(names):,} {fault}: {listing(names, 3)}.",
                EstimationWarning if outcomes.converged.all() else ConvergenceWarning,
            )

    @cached_property
    def _batches(self) -> Batches:
        if self._refit is None:
            return Batches(self._outcomes)
        with quiet():
            return self._refit()._batches

    def _curve(self, purpose: str) -> CurveModel:
        if self.model.problem.mean.linear:
            raise InputError(
                f"{purpose} is for curves, and this model is linear. Its slopes' tests are in .pvalues, and "
                "fits[label] has the joint tests and the diagnostics."
            )
        return cast(CurveModel, self.model)

    @cached_property
    def _flatness(self) -> Array:
        """Each group's statistic and p-value against a constant."""
        curve, batches = self._curve("flat_test"), self._batches
        if not all(batch.covariance.kind.independent for batch in batches.each):
            raise InputError(
                "the test against a constant simulates independent rows, so it does not hold with clusters or HAC. "
                "Average the rows of each cluster, and call fit_by without those options."
            )
        estimates = [batch.covariance.estimate for batch in batches.each]
        if not estimates:
            return np.full((len(self), 2), np.nan)
        with serial_blas():
            outcomes = np.column_stack(flat_test(estimates, curve._least_loss))
        return batches.spread(np.split(outcomes, np.cumsum([len(one.params) for one in estimates])[:-1]), (2,))

    def flat_test(self, adjust: str = "fdr_bh") -> pd.DataFrame:
        """Test each group's curve against a constant.

        The statistic is F, but a flat curve has no midpoint or slope, so its law is not. The p-value comes from
        fitting the curve to flat data on the same designs, with a fixed seed. For least squares those are normal,
        with the variance that any weights give; for other losses they are the groups' own responses, shuffled.

        Parameters
        ----------
        adjust : str
            A method of statsmodels' ``multipletests``, such as "fdr_bh" or "holm".

        Returns
        -------
        DataFrame
            Columns statistic, pvalue and adjusted. A group that was not fitted is NaN, and is not counted.

        References
        ----------
        Davies, R. B. (1987). Hypothesis testing when a nuisance parameter is present only under the alternative.
        Biometrika 74, 33-43.

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> fits = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit_by("state")
        >>> bool((fits.flat_test().adjusted < 0.001).all())
        True
        """
        check_choice("adjustment", adjust, _ADJUSTMENTS)
        from statsmodels.stats.multitest import multipletests

        table = pd.DataFrame(self._flatness, self._labels, ["statistic", "pvalue"], copy=True).assign(adjusted=np.nan)
        tested = table["pvalue"].notna().to_numpy()
        if tested.any():
            with np.errstate(all="ignore"):
                table.loc[tested, "adjusted"] = multipletests(table["pvalue"][tested], method=adjust)[1]
        return table

    @cached_property
    def flags(self) -> pd.DataFrame:
        """For each curve, whether it is flat, out_of_range, no_plateau, has an outlier, or failed."""
        model = self._curve("flags")
        curve, gather = model._dose_response, self._batches.gather
        beyond = np.zeros(len(self)) if curve is None else gather(lambda fits: screening.out_of_range(fits, curve))
        flags = {
            "flat": self._flatness[:, 1] > _FLAT_LEVEL,
            "out_of_range": beyond == 1,
            "no_plateau": gather(lambda fits: screening.no_plateau(fits.estimate, curve)) == 1,
            "outlier": gather(lambda fits: screening.outlier(fits.estimate, model._least_loss)) == 1,
            "failed": self._labels.isin(self.problems.index),
        }
        return pd.DataFrame(flags, self._labels)

    def plot(
        self, x: str | None = None, *, ncols: int = 6, groups: Sequence[Any] | None = None, **options: Any
    ) -> Figure:
        """Draw a panel for each group, titled with its label, on one scale of the response.

        Parameters
        ----------
        x : str, optional
            The column on the horizontal axis. A dilution series gets a log axis, unless ``logx=False``.
        ncols : int
            The panels in a row.
        groups : list, optional
            The labels of the groups to draw, in order. By default all, of which there may be 384.
        **options
            Those of ``Results.plot``.

        Returns
        -------
        matplotlib Figure

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> fits = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit_by("state")
        >>> len(fits.plot(ncols=2).axes)
        2
        """
        for option in options:
            check_choice("keyword", option, ("ncols", "groups", "by", "at", "interval", "alpha", "logx", "points"))
        labels = list(self) if groups is None else list(groups) if pd.api.types.is_list_like(groups) else [groups]
        if not 0 < len(labels) <= MOST_PANELS:
            raise InputError(
                f"a figure holds 1 to {MOST_PANELS} panels, and there are {len(labels):,} groups to draw. "
                "Choose some, as in plot(groups=list(fits)[:48])."
            )
        fitted, positions = np.isfinite(self._outcomes.objective), [self._find(label) for label in labels]
        with quiet():
            fits = {str(self._labels[i]): self._fit(i) if fitted[i] else None for i in positions}
        return plot_panels(fits, x, ncols, options)


class QuantileResults(Fits):
    """Fits at several quantiles, as a `Fits` with a joint covariance. ``fits[0.5]`` is one of them in full.

    In a hypothesis, ``x[0.25]`` is the coefficient of x at that quantile.
    """

    def __init__(self, model: Parametric, fits: dict[float, Results], covariance: Covariance) -> None:
        outcomes = Outcomes.join([Outcomes.of(fit.covariance) for fit in fits.values()])
        labels = pd.Index([round(float(q), _DECIMALS) for q in fits], name="q")
        super().__init__(model, labels, outcomes, list(fits.values()).__getitem__)
        names = pd.Index([f"{name}[{q}]" for q in labels.tolist() for name in model.exog_names])
        stacked = np.hstack([fit.estimate.params for fit in fits.values()])
        self.covariance, self._joint = covariance, Coefficients(names, stacked, covariance)
        descriptions = dict.fromkeys(fit.covariance.description for fit in fits.values())
        self.notes = [
            f"Covariance: {'; '.join(descriptions)}.",
            f"Reference distribution: {covariance.freedom.description}.",
            *dict.fromkeys(note for fit in fits.values() for note in fit.notes),
        ]

    def _position(self, label: Any) -> int | None:
        if not isinstance(label, Real):
            return None
        # A third prints as 0.333333, so the nearest serves if it is that close.
        gaps = np.abs(self._labels.to_numpy() - float(label))
        return int(gaps.argmin()) if gaps.min() <= _PRINTED else None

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
