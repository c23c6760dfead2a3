"""`MixedResults`: the public face of a fit with random effects. Each method documents itself, and delegates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nlinfer.core import Seed
from nlinfer.data.frame import Data, PerRow
from nlinfer.errors import InputError, check_choice, warn
from nlinfer.formula.expressions.hypotheses import Hypothesis
from nlinfer.inference.mixed import prediction
from nlinfer.inference.mixed.estimate import MixedEstimate
from nlinfer.inference.mixed.fit import Fitter
from nlinfer.report import numbers
from nlinfer.report.summary import Layout, Summary
from nlinfer.results.bootstrap import check_reps
from nlinfer.results.declining import Declining
from nlinfer.results.mixed import plots, ratio_tests
from nlinfer.results.mixed.coefficients import TypicalInference
from nlinfer.results.mixed.fit import MixedFit
from nlinfer.results.mixed.options import Mixed, MixedCovarianceOptions, why_lacking
from nlinfer.results.mixed.prediction import GroupedRows, MixedPrediction
from nlinfer.results.mixed.summary import summarize
from nlinfer.results.parametric import Results
from nlinfer.results.tests import HypothesisTest

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MixedResults(Declining, TypicalInference):
    """A fitted model with random effects.

    Attributes
    ----------
    model : MixedModel
    llf : float
        The log-likelihood with every constant. Under REML it is the restricted one, as in lme4.
    scale : float
        The residual variance, or the dispersion.
    reml, converged : bool
    method : str
        How the likelihood was found.
    nobs, n_groups : int
    notes : list of str
        What a reader of these results should be told. The summary prints them.
    """

    def __init__(
        self,
        model: Mixed,
        fitter: Fitter,
        estimate: MixedEstimate,
        errors: MixedCovarianceOptions,
        notes: Sequence[str] = (),
    ) -> None:
        self._given_notes = notes
        self._fit = fit = MixedFit(model, fitter, estimate, errors)
        self.model, self.covariance, self.method = model, fit.covariance, estimate.method
        self.llf, self.scale = float(estimate.llf), estimate.scale
        self.reml, self.converged = estimate.reml, bool(estimate.converged)
        self.nobs, self.n_groups = len(estimate.problem.codes), estimate.problem.count
        self.df_resid = self.nobs - fit.rank
        faults = fit.faults()
        self.notes = [*notes, *fit.remarks(), *(message for message, _ in faults)]
        for message, category in faults:
            warn(message, category)

    def _lacks(self, name: str) -> str:
        return why_lacking(name)

    @property
    def aic(self) -> float:
        """Akaike's criterion, always from the fit by maximum likelihood. It counts every parameter but the scale."""
        return self._fit.criteria()["aic"]

    @property
    def aicc(self) -> float:
        """Akaike's criterion corrected for few rows. It counts the scale too."""
        return self._fit.criteria()["aicc"]

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the count of `aic` and the number of rows."""
        return self._fit.criteria()["bic"]

    @property
    def nuisance(self) -> pd.Series:
        """What was estimated beside the coefficients, the effects' covariance and the scale."""
        estimate = self._fit.estimate
        return pd.Series(estimate.problem.law.values(estimate.parameters.nuisance), dtype=float)

    # ---- The effects

    def _by_group(self, values: Any) -> pd.DataFrame:
        return pd.DataFrame(values, self.model.grouping.labels.copy(), self.model.effect_names, copy=True)

    @property
    def cov_re(self) -> pd.DataFrame:
        """The covariance of the effects, in their own units."""
        return pd.DataFrame(self._fit.estimate.cov_re, self.model.effect_names, self.model.effect_names)

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each group's conditional modes."""
        return self._by_group(self._fit.estimate.posterior.modes.T)

    @property
    def random_effects_sd(self) -> pd.DataFrame:
        """The standard deviation of each group's effects given its rows, with the parameters taken as known."""
        return self._by_group(np.sqrt(np.diagonal(self._fit.estimate.posterior.covariance)))

    @property
    def shrinkage(self) -> pd.Series:
        """One less the modes' root mean square over each effect's standard deviation; 1 if the groups show nothing."""
        variances = pd.Series(np.diag(self.cov_re), self.model.effect_names)
        return 1 - ((self.random_effects**2).mean() / variances).fillna(0) ** 0.5

    def variance_components(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the effects' standard deviations and correlations, and the residual standard deviation.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        DataFrame
            The columns are estimate, ci_lower and ci_upper.

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.variance_components().estimate.round(1).to_dict()
        {'sd(Intercept)': 1.1, 'sd(residual)': 0.7}
        """
        return self._fit.components(alpha)

    # ---- Tests

    def get_robustcov_results(
        self,
        cov_type: str | None = None,
        use_t: bool | None = None,
        *,
        cluster: PerRow = None,
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> MixedResults:
        """Return the same fit under another covariance.

        Parameters
        ----------
        cov_type, use_t, cluster, cov_kwds
            As in `MixedModel.fit`.

        Returns
        -------
        MixedResults

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.get_robustcov_results("nonrobust").cov_type
        'nonrobust'
        """
        fit, linear = self._fit, self._fit.estimate.problem.linear
        errors = MixedCovarianceOptions.read(self.model, linear, cov_type, cluster, cov_kwds, use_t)
        return MixedResults(self.model, fit.fitter, fit.estimate, errors, self._given_notes)

    def lr_test(self, restricted: MixedResults | Results | Hypothesis) -> HypothesisTest:
        """Test coefficients or effects by the likelihood ratio.

        A test of coefficients follows the fit's covariance, and refits a REML fit by maximum likelihood. A test of
        effects takes the model at its word, and allows for a variance of zero being on the boundary.

        Parameters
        ----------
        restricted : MixedResults, Results or hypothesis
            A smaller fit to the same rows, with or without effects, or linear restrictions on the coefficients.

        Returns
        -------
        HypothesisTest

        References
        ----------
        Stram, D. O. and Lee, J. W. (1994). Variance components testing in the longitudinal mixed effects model.
        Biometrics 50, 1171-1177.

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.lr_test(res.model.pooled.fit()).pvalue < 0.001
        True
        """
        smaller = restricted._fit if isinstance(restricted, MixedResults | Results) else restricted
        return ratio_tests.lr_test(self._fit, smaller)

    def compare_lr_test(self, restricted: MixedResults | Results) -> tuple[float, float, int]:
        """Return `lr_test` as statsmodels' tuple.

        Parameters
        ----------
        restricted : MixedResults or Results

        Returns
        -------
        tuple of float, float and int
            The statistic, its p-value and its degrees of freedom.

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.compare_lr_test(res.model.pooled.fit())[2]
        1
        """
        test = self.lr_test(restricted)
        return test.statistic, test.pvalue, test.df_num

    # ---- Predictions

    @cached_property
    def fittedvalues(self) -> pd.Series:
        """The mean of each fitted row's response, with its group's effects."""
        return self.predict()

    @cached_property
    def resid(self) -> pd.Series:
        """The response, or its proportion of the trials, less the fitted value."""
        return self._fit.estimate.problem.block.y - self.fittedvalues

    @property
    def resid_pearson(self) -> pd.Series:
        """The residuals over their standard deviations, given the effects."""
        return pd.Series(prediction.pearson_residuals(self._fit.estimate), self.fittedvalues.index)

    def predict(
        self, exog: Data = None, *, group: str = "own", exposure: PerRow = None, offset: PerRow = None
    ) -> pd.Series:
        """Return the mean of the response; NaN where an input is missing.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            New rows. By default, the fitted rows.
        group : {"own", "typical", "new"}
            "own" uses the effects of a row's group, and none if it is unseen or absent. The others use none.
        exposure, offset : str, array or float, optional
            Needed if the model has them, unless `exog` holds the column that the fit used.

        Returns
        -------
        Series

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.predict({"Time": [6, 6], "Subject": [1, 99]}).round(1).tolist()
        [8.0, 6.3]
        """
        rows = GroupedRows.read(self._fit, exog, {"exposure": exposure, "offset": offset}, group)
        return rows.new.series(rows.mean(self._fit))

    def get_prediction(
        self,
        exog: Data = None,
        *,
        group: str = "own",
        exposure: PerRow = None,
        offset: PerRow = None,
        weights: PerRow = None,
        trials: PerRow = None,
        sigma: PerRow = None,
    ) -> MixedPrediction:
        """Return the mean of the response, with intervals for it and for a new observation.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            New rows. By default, the fitted rows.
        group : {"own", "typical", "new"}
            Whose mean and observation the intervals hold. "typical" is a group whose effects are zero, and "new" one
            that is yet to be drawn. "own" is the row's group; if that is unseen or absent, the mean is the typical
            group's and the observation a new group's.
        exposure, offset, weights, trials, sigma : str, array or float, optional
            As in `Results.get_prediction`.

        Returns
        -------
        Prediction
            With ``summary_frame``, ``conf_int``, ``predicted_mean`` and ``se_mean``.

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.get_prediction({"Time": 6}, group="new").conf_int().round().to_numpy().tolist()
        [[4.0, 9.0]]
        """
        per_row = {"exposure": exposure, "offset": offset, "weights": weights, "trials": trials}
        if "sigma" in self.model.pooled.sample.sources:
            per_row["sigma"] = sigma
        elif sigma is not None:
            raise InputError("the model has no sigma, so none can be given. For a relative precision, pass weights=.")
        return MixedPrediction(self._fit, GroupedRows.read(self._fit, exog, per_row, group), group)

    def simulate(self, seed: Seed = 0, reps: int | None = None, *, group: str = "new") -> pd.Series | pd.DataFrame:
        """Draw new responses for the fitted rows: counts where there are trials, and values before any censoring.

        Parameters
        ----------
        seed : int or Generator
        reps : int, optional
            The number of sets. By default, one.
        group : {"new", "own"}
            Whether each set draws every group's effects afresh, or keeps their modes.

        Returns
        -------
        Series, or with `reps` a DataFrame with a column for each set

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.simulate(reps=3).shape[1]
        3
        """
        check_reps(1 if reps is None else reps, 1)
        check_choice("group", group, ("new", "own"))
        estimate, rng, pooled = self._fit.estimate, np.random.default_rng(seed), self.model.pooled
        with np.errstate(all="ignore"):
            draws = np.array([prediction.simulate(estimate, rng, group == "new") for _ in range(reps or 1)])
        if "trials" in estimate.problem.block.extras:
            draws = np.round(draws * estimate.problem.block.extras["trials"], 9)
        index = pooled.sample.table.index
        return pd.DataFrame(draws.T, index) if reps else pd.Series(draws[0], index, name=pooled.endog_names)

    # ---- Reports

    def summary(
        self,
        alpha: float = 0.05,
        *,
        exp: bool = False,
        title: str | None = None,
        xname: Sequence[str] | None = None,
        yname: str | None = None,
    ) -> Summary:
        """Return the report of the fit: its coefficients, and then its `variance_components`.

        Parameters
        ----------
        alpha, exp, title, xname, yname
            As in `Results.summary`.

        Returns
        -------
        Summary

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> "sd(Intercept)" in str(res.summary())
        True
        """
        return summarize(self._fit, self.notes, alpha, Layout(exp, title, xname, yname))

    def plot(
        self, x: str | None = None, groups: Sequence[Any] | None = None, *, ncols: int = 4, logx: bool = False
    ) -> Figure:
        """Draw a panel for each group: its rows, its own curve and the typical one.

        Parameters
        ----------
        x : str, optional
            The column on the horizontal axis. By default, the first that varies within groups.
        groups : list, optional
            The groups to draw. By default all, or 36 that are evenly spaced among them.
        ncols : int
        logx : bool

        Returns
        -------
        matplotlib Figure

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> len(res.plot().axes)
        12
        """
        return plots.plot_groups(self._fit, x, groups, ncols, logx)

    def plot_diagnostics(self) -> Figure:
        """Draw the residuals against the fitted values, and normal Q-Q plots of them and of each effect.

        Returns
        -------
        matplotlib Figure

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> len(res.plot_diagnostics().axes)
        3
        """
        return plots.plot_diagnostics(self._fit, self.fittedvalues)

    @property
    def _table_rows(self) -> dict[str, str]:
        """What `nlinfer.table` shows beneath the measures of fit."""
        components = self.variance_components()["estimate"].map(numbers.number)
        return {"No. Groups": str(self.n_groups), **components.to_dict()}

    def __repr__(self) -> str:
        state = "" if self.converged else ", NOT CONVERGED"
        estimates = numbers.first_few(self.params)
        return f"{repr(self.model)[:-1]}, {self.cov_type} errors{state}; {estimates}>"


def compare_mixed(fits: Sequence[object]) -> pd.DataFrame:
    """Return `nlinfer.anova` of fits, some of which have random effects."""
    known = [fit._fit for fit in fits if isinstance(fit, MixedResults | Results)]
    if len(known) < len(fits):
        raise InputError("anova takes fitted parametric models, as in anova(small.fit(), large.fit()).")
    return ratio_tests.anova(known)
