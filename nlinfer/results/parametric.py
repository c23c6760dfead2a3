"""`Results`: the public face of a parametric fit. Each method documents itself here, and delegates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nlinfer.core import Array, Seed
from nlinfer.core.rows import Block
from nlinfer.core.threads import serial_blas
from nlinfer.data.frame import Data, PerRow
from nlinfer.errors import check_choice, warn
from nlinfer.formula.expressions.hypotheses import Hypothesis
from nlinfer.inference.covariance.base import Covariance, FitCovariance, FixedFreedom
from nlinfer.inference.prediction import fitted_mean
from nlinfer.report import numbers
from nlinfer.report.plots import coefficients as coefficient_plots
from nlinfer.report.plots import diagnostics as diagnostic_plots
from nlinfer.report.protocols import Parametric
from nlinfer.report.summary import Layout, Summary, exponentiated, summarize
from nlinfer.results import calibration, diagnostics, intervals, maketables, ratio_tests, tests
from nlinfer.results.bootstrap import REPLICATES, Bootstrap, simulate
from nlinfer.results.coefficients import Coefficients
from nlinfer.results.detection import detection_limits
from nlinfer.results.effects_summary import with_effects
from nlinfer.results.fit import Fit, history_frame
from nlinfer.results.influence import Influence
from nlinfer.results.known_errors import chi_square, chi_square_notes
from nlinfer.results.margins import MarginalEffects
from nlinfer.results.means import Means, means_of
from nlinfer.results.options import CovarianceOptions
from nlinfer.results.prediction import Prediction
from nlinfer.results.statsmodels_names import StatsmodelsNames
from nlinfer.results.terms import term_tests
from nlinfer.results.tests import ContrastTest, HypothesisTest
from nlinfer.results.zeros import zero_counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Results(StatsmodelsNames):
    """A fitted parametric model, with statsmodels' attribute names.

    Vectors are pandas objects, labelled by parameter or by the data's index. A coefficient that the
    data do not determine is NaN, and `notes` says why.

    A hypothesis is text such as ``"x1 = 2 * x2, a * b = 1"``, a list of such texts, a matrix R for
    ``R b = 0``, or a pair ``(R, q)`` for ``R b = q``. A term's name stands for all its coefficients being zero.

    Attributes
    ----------
    model : Model
        The model that was fitted.
    method : str
        The algorithm that fitted it.
    notes : list of str
        What a reader of these results should be told. The summary prints them.

    Examples
    --------
    >>> data = nlinfer.datasets.load("trees")
    >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
    >>> res.params.round(2).to_dict()
    {'Intercept': -57.99, 'Girth': 4.71, 'Height': 0.34}
    """

    model: Parametric

    def __init__(self, model: Parametric, covariance: FitCovariance, notes: Sequence[str] = ()) -> None:
        self._fit = fit = Fit(model, covariance)
        self._coefficients, self._measures, self._given_notes = fit.coefficients, fit.measures, notes
        self.model, self.covariance, self.estimate, self.problem = model, covariance, fit.estimate, fit.problem
        self.method = fit.estimate.solution.method
        faults = fit.faults()
        self.notes = [*notes, *chi_square_notes(fit), *(message for message, _ in faults)]
        for message, category in faults:
            warn(message, category)

    # ---- Coefficients

    @cached_property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._coefficients.series(self._coefficients.values)

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return self._coefficients.series(self._coefficients.errors)

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors."""
        return self._coefficients.series(self._coefficients.statistics)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values against zero."""
        return self._coefficients.series(self._coefficients.pvalues)

    @property
    def df_inference(self) -> pd.Series:
        """Each coefficient's t degrees of freedom; infinite for the normal."""
        return self._coefficients.series(self._coefficients.df)

    @property
    def nuisance(self) -> pd.Series:
        """What was estimated beside `params`, such as Huber's cutoff "delta", or a variance function's "power"."""
        return pd.Series({name: values[0] for name, values in self.estimate.nuisance_values.items()}, dtype=float)

    @property
    def cov_type(self) -> str:
        """The name of the covariance."""
        return self.covariance.kind.name

    @property
    def use_t(self) -> bool:
        """Whether tests refer to t and F, not to the normal and chi-square."""
        return not self.covariance.freedom.normal

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the estimates.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> round(float(res.cov_params().loc["Girth", "Height"]), 4)
        -0.0046
        """
        return self._coefficients.covariance_frame()

    def get_robustcov_results(
        self,
        cov_type: str | None = None,
        use_t: bool | None = None,
        *,
        cluster: PerRow = None,
        cov_kwds: dict[str, Any] | None = None,
        **keywords: Any,
    ) -> Results:
        """Return the same fit under another covariance.

        Parameters
        ----------
        cov_type, use_t, cluster, cov_kwds
            As in ``fit``.
        **keywords
            Entries of `cov_kwds`, such as ``maxlags=4``, as statsmodels takes them.

        Returns
        -------
        Results

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> res.get_robustcov_results("nonrobust").bse.round(2).tolist()
        [8.64, 0.26, 0.13]
        """
        options = CovarianceOptions.read(self._fit.family, cov_type, cluster, {**(cov_kwds or {}), **keywords}, use_t)
        with serial_blas():
            return type(self)(self.model, options.covariance(self.model.sample, self.estimate), self._given_notes)

    # ---- Measures of fit

    @property
    def converged(self) -> bool:
        """Whether the algorithm reached the optimum."""
        return bool(self.estimate.solution.converged[0])

    @property
    def convex(self) -> bool:
        """Whether the objective is convex, so that the optimum is the global one."""
        return self.model.convex

    @property
    def history(self) -> pd.DataFrame:
        """A row for each iteration: the objective, then each parameter."""
        solution, multiple = self.estimate.solution, self._fit.family.multiple
        return history_frame(solution, multiple, self.model.exog_names, self._measures.excess)

    @property
    def objective(self) -> float:
        """The weighted sum of squares, the sum of absolute residuals, the check loss, or the deviance."""
        return self._fit.family.multiple * self._measures.value

    @property
    def deviance(self) -> float:
        """The objective, under its name for generalised linear models."""
        return self.objective

    @property
    def nobs(self) -> int:
        """The number of rows fitted."""
        return self._measures.nobs

    @property
    def df_model(self) -> int:
        """The number of fitted parameters beyond a constant."""
        return self._measures.rank - self._measures.has_constant

    @property
    def df_resid(self) -> int:
        """The number of rows less the number of fitted parameters."""
        return self._measures.df_resid

    @property
    def llf(self) -> float:
        """The family's log-likelihood. A quantile's is the asymmetric Laplace law's, and Huber's is NaN."""
        return self._measures.llf

    @property
    def aic(self) -> float:
        """Akaike's criterion. It counts `nuisance` parameters but, as in statsmodels, not the scale."""
        return self._measures.aic

    @property
    def bic(self) -> float:
        """Schwarz's criterion, from the log-likelihood."""
        return self._measures.bic

    @property
    def scale(self) -> float:
        """The residual variance or dispersion; for a quantile loss, the mean check loss."""
        return self._measures.scale

    @property
    def rsquared(self) -> float:
        """The fraction of a constant's objective that the model removes; of zero's, if it has no constant."""
        return self._measures.rsquared

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, adjusted for the number of parameters."""
        return self._measures.rsquared_adj

    @property
    def aicc(self) -> float:
        """Akaike's criterion corrected for small samples. It counts an estimated scale too."""
        return self._measures.aicc

    @property
    def chi2(self) -> HypothesisTest:
        """The goodness of fit of a model with ``sigma=``: its ``statistic``, ``df_num`` and ``pvalue``."""
        return chi_square(self._fit)

    # ---- Intervals

    def to_frame(self, alpha: float = 0.05, *, exp: bool = False) -> pd.DataFrame:
        """Return the coefficient table: estimate, std_error, statistic, pvalue, ci_lower and ci_upper.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        exp : bool
            Give odds or rate ratios: estimates and limits are exponentiated, and errors follow by the delta method.

        Returns
        -------
        DataFrame
            A row for each parameter.

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> res.to_frame().loc["Girth", ["estimate", "std_error"]].round(2).tolist()
        [4.71, 0.31]
        """
        table = intervals.table(self._fit, alpha)
        return exponentiated(table) if exp else table

    def conf_int(self, alpha: float = 0.05, method: str | None = None, **options: Any) -> pd.DataFrame:
        """Return ``1 - alpha`` intervals, in columns 0 and 1 as statsmodels does.

        Parameters
        ----------
        alpha : float
        method : {"wald", "profile", "bootstrap"}, optional
            By default "profile" for a curve, unless it was fitted with ``use_t=False``, and otherwise "wald".
            A profile interval holds the values that `lr_test` does not reject, so it follows the fit's
            covariance. An end that the data leave open is infinite, or the parameter's bound.
        **options
            ``reps``, ``seed`` and ``kind``, for `bootstrap`.

        Returns
        -------
        DataFrame

        References
        ----------
        Bates, D. M. and Watts, D. G. (1988). Nonlinear Regression Analysis and Its Applications, chapter 6. Wiley.

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.conf_int(method="profile").loc["K"].round(3).tolist()
        [0.04, 0.089]
        """
        return intervals.conf_int(self._fit, alpha, method, options)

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

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.profile("K").shape
        (21, 3)
        """
        return intervals.traces(self._fit, names, alpha)

    def derive(
        self,
        *texts: str | Mapping[str, str],
        alpha: float = 0.05,
        method: str | None = None,
        null: float | Mapping[str, float] | None = None,
        **named: Any,
    ) -> pd.DataFrame:
        """Estimate functions of the parameters, such as ``derive(half_life="log(2) / k")``.

        Parameters
        ----------
        *texts : str or dict
            Expressions that label themselves, or a dict of them by label.
        alpha : float
        method : {"delta", "profile", "bootstrap"}, optional
            How the intervals are found. By default a curve's follow its profile, and another model's are the range
            over the Wald ellipsoid. The bootstrap also gives the standard errors.
        null : float or dict, optional
            The value to test against, or some by label. Without one, a linear combination or a difference is
            tested against zero, and anything else is not tested.
        **named
            Expressions by label; and ``reps``, ``seed`` and ``kind`` for `bootstrap`.

        Returns
        -------
        DataFrame
            A row for each expression, with the columns of `to_frame`.

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> round(float(res.derive(efficiency="Vm / K").loc["efficiency", "estimate"]))
        3160
        """
        return intervals.derive(self._fit, texts, alpha, method, null, named)

    def bootstrap(self, reps: int = REPLICATES, seed: Seed = 0, kind: str | None = None) -> Bootstrap:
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

        Returns
        -------
        Bootstrap

        References
        ----------
        Davison, A. C. and Hinkley, D. V. (1997). Bootstrap Methods and their Application. Cambridge University Press.

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.bootstrap(200).kind
        'pairs'
        """
        return Bootstrap(self._fit, reps, seed, kind)

    def simulate(self, seed: Seed = 0, reps: int | None = None) -> pd.Series | pd.DataFrame:
        """Draw new responses for the fitted rows, independently, from the fitted model.

        They are normal, Poisson or binomial with variance or dispersion `scale`, so overdispersed under
        ``cov_type="quasi"``. Quantile and Huber fits draw from their own residuals.

        Parameters
        ----------
        seed : int or numpy.random.Generator
        reps : int, optional
            If given, the result is a DataFrame with this many columns.

        Returns
        -------
        Series or DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("ships")
        >>> res = nlinfer.poisson("incidents ~ type", data, exposure="service").fit()
        >>> res.simulate(reps=5).shape
        (34, 5)
        """
        return simulate(self._fit, seed, reps)

    # ---- Tests

    def t_test(self, hypothesis: Hypothesis) -> ContrastTest:
        """Test each restriction on its own.

        Parameters
        ----------
        hypothesis : str, list of str, matrix or (R, q)

        Returns
        -------
        ContrastTest

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> res.t_test("Girth = 4")
        t test of Girth = 4: difference 0.7082 (95% interval 0.06084 to 1.355), t = 2.314 on 16.48 df, p = 0.0339.
        """
        return tests.t_test(self._coefficients, hypothesis)

    def wald_test(self, hypothesis: Hypothesis, use_f: bool | None = None) -> HypothesisTest:
        """Test restrictions jointly, linear or not.

        Parameters
        ----------
        hypothesis : str, list of str, matrix or (R, q)
        use_f : bool, optional
            Whether the statistic is F or chi-square. By default it is F if the fit uses t.

        Returns
        -------
        HypothesisTest

        References
        ----------
        Pustejovsky, J. E. and Tipton, E. (2018). Small-sample methods for cluster-robust variance estimation and
        hypothesis testing in fixed effects models. Journal of Business and Economic Statistics 36, 672-683.

        Examples
        --------
        >>> data = nlinfer.datasets.load("ships")
        >>> res = nlinfer.poisson("incidents ~ type", data, exposure="service").fit()
        >>> res.wald_test("type").df_num
        4
        """
        return tests.wald_test(self._coefficients, hypothesis, use_f)

    def f_test(self, hypothesis: Hypothesis, cov_p: ArrayLike | None = None) -> HypothesisTest:
        """Test restrictions jointly, with an F statistic.

        Parameters
        ----------
        hypothesis : str, list of str, matrix or (R, q)
        cov_p : matrix, optional
            A covariance to use in place of the fit's, with the residual degrees of freedom.

        Returns
        -------
        HypothesisTest

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> res.f_test("Girth = 4, Height = 0").symbol
        'F'
        """
        if cov_p is None:
            return self.wald_test(hypothesis, use_f=True)
        covariance = Covariance.from_matrix(np.asarray(cov_p, float), FixedFreedom(self.df_resid))
        return tests.wald_test(Coefficients(self.model.labels, self.estimate.params, covariance), hypothesis, True)

    def wald_test_terms(self) -> pd.DataFrame:
        """Test each term after all the others that do not contain it (Type II).

        A main effect is so averaged over its interactions, and no choice of baseline changes its test.

        Returns
        -------
        DataFrame
            A row for each term but the intercept: statistic, pvalue, df_num and df_denom.

        References
        ----------
        Fox, J. and Weisberg, S. (2019). An R Companion to Applied Regression, 3rd edition, section 5.3. Sage.

        Examples
        --------
        >>> data = nlinfer.datasets.load("ships")
        >>> res = nlinfer.poisson("incidents ~ type", data, exposure="service").fit()
        >>> res.wald_test_terms().df_num.to_dict()
        {'type': 4}
        """
        return term_tests(self._fit)

    def lr_test(self, restricted: Results | Hypothesis) -> HypothesisTest:
        """Test restrictions by the likelihood ratio.

        The statistic is the classical ``2 (llf1 - llf0)``. Its p-value follows the fit's covariance, so
        it holds under heteroskedasticity, overdispersion or clustering when that does.

        Parameters
        ----------
        restricted : Results or hypothesis
            A fit to the same rows that is nested in this one, or restrictions as in `wald_test`.

        Returns
        -------
        HypothesisTest

        References
        ----------
        Kent, J. T. (1982). Robust properties of likelihood ratio tests. Biometrika 69, 19-27.

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> round(res.lr_test("Height = 0").pvalue, 3)
        0.035
        """
        return ratio_tests.lr_test(self._fit, restricted._fit if isinstance(restricted, Results) else restricted)

    def score_test(self, restricted: Results | Hypothesis) -> HypothesisTest:
        """Test restrictions by the slope of the loss at the restricted fit.

        The statistic is Rao's, which for least squares is n times R-squared. As in `lr_test`, the p-value follows
        the fit's covariance.

        Parameters
        ----------
        restricted : Results or hypothesis
            As in `lr_test`.

        Returns
        -------
        HypothesisTest

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> round(res.score_test("Height = 0").statistic, 2)
        6.05
        """
        return ratio_tests.score_test(self._fit, restricted._fit if isinstance(restricted, Results) else restricted)

    def compare_lr_test(self, restricted: Results) -> tuple[float, float, int]:
        """Return `lr_test` as statsmodels' tuple: statistic, p-value and degrees of freedom.

        Parameters
        ----------
        restricted : Results
            A fit to the same rows that is nested in this one.

        Returns
        -------
        tuple of float, float and int

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> res.compare_lr_test(nlinfer.ols("Volume ~ Girth", data).fit())[2]
        1
        """
        test = self.lr_test(restricted)
        return test.statistic, test.pvalue, test.df_num

    def compare_f_test(self, restricted: Results) -> tuple[float, float, int]:
        """Return `lr_test` in the form of the classical F, as statsmodels' tuple. Its p-value follows the covariance.

        Parameters
        ----------
        restricted : Results
            A fit to the same rows that is nested in this one.

        Returns
        -------
        tuple of float, float and int
            F, its p-value, and the number of restrictions.

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> round(res.compare_f_test(nlinfer.ols("Volume ~ Girth", data).fit())[0], 2)
        6.79
        """
        test = self.lr_test(restricted)
        return (restricted.objective - self.objective) / test.df_num / self.mse_resid, test.pvalue, test.df_num

    # ---- Predictions and effects

    @property
    def _mean(self) -> Callable[[Block], Array]:
        return partial(fitted_mean, self.estimate)

    @property
    def _averaging(self) -> Fit:
        """The fit whose parameters an average of the mean over the rows depends on."""
        return self._fit

    def get_prediction(
        self,
        exog: Data = None,
        *,
        exposure: PerRow = None,
        offset: PerRow = None,
        weights: PerRow = None,
        trials: PerRow = None,
        sigma: PerRow = None,
    ) -> Prediction:
        """Return the mean of the response with confidence and prediction intervals.

        Parameters
        ----------
        exog, exposure, offset
            As in `predict`.
        weights, trials, sigma : str, array or float, optional
            Those of the new observations, for their prediction intervals. By default, the column or expression
            that the fit used. Failing that, trials are one, and limits that need a weight are NaN.

        Returns
        -------
        Prediction

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.get_prediction({"conc": 0.5}).conf_int(obs=True).round().to_numpy().tolist()
        [[129.0, 212.0]]
        """
        per_row = {"exposure": exposure, "offset": offset, "weights": weights, "trials": trials, "sigma": sigma}
        return Prediction(self._fit, self.model.sample.new_rows(exog, per_row))

    def inverse_predict(
        self,
        y0: ArrayLike,
        x: str | None = None,
        at: Mapping[str, Any] | None = None,
        replicates: ArrayLike = 1,
        alpha: float = 0.05,
        *,
        weights: ArrayLike | str | None = None,
    ) -> pd.DataFrame:
        """Estimate the input that gives a response, as when reading unknowns off a standard curve.

        The interval holds the inputs whose prediction interval holds `y0`. An end that the data leave open is
        infinite, and the estimate is NaN for a response that the curve never reaches.

        Parameters
        ----------
        y0 : float, array or Series
            Responses, on the scale of `predict`.
        x : str, optional
            The input to solve for, if there is a choice.
        at : dict, optional
            A value for each other input, and any exposure, offset, weights or trials.
        replicates : float or array
            How many new observations each `y0` averages. ``numpy.inf`` takes it as the exact mean, as for an ED50.
            So does a binomial fit, unless `at` gives the trials.
        alpha : float
        weights : float, array or str, optional
            Those of the new observations. By default the fit's expression; failing that, the limits are NaN.

        Returns
        -------
        DataFrame
            A row for each `y0`: estimate, ci_lower, ci_upper, and whether it is extrapolated beyond the fitted inputs.

        References
        ----------
        Fieller, E. C. (1954). Some problems in interval estimation. Journal of the Royal Statistical Society B 16,
        175-185.

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.inverse_predict(120).estimate.round(3).tolist()
        [0.102]
        """
        return calibration.inverse_predict(self._fit, y0, x, at, replicates, alpha, weights)

    def means(self, factor: str, by: PerRow = None, at: Mapping[str, Any] | None = None) -> Means:
        """Return adjusted means: the mean response with every fitted row set to each level of `factor` in turn.

        Rows count by their weights, and errors treat them as fixed.

        Parameters
        ----------
        factor : str
            A variable of the model.
        by : str, Series or array, optional
            Average within each of these groups' own rows.
        at : dict, optional
            A value that a variable, or the exposure, takes in every row. For `factor` itself, a list of its values.

        Returns
        -------
        Means
            With ``to_frame``, ``pairwise`` and ``plot``.

        References
        ----------
        Graubard, B. I. and Korn, E. L. (1999). Predictive margins with survey data. Biometrics 55, 652-659.

        Examples
        --------
        >>> data = nlinfer.datasets.load("birthwt")
        >>> res = nlinfer.logit("low ~ smoke + lwt", data).fit()
        >>> res.means("smoke").pairwise().estimate.round(3).to_dict()
        {'1 - 0': 0.143}
        """
        return means_of(self._averaging, factor, by, at)

    def detection_limits(self, x: str | None = None, at: Mapping[str, Any] | None = None) -> pd.Series:
        """Return a standard curve's limits of detection and of quantification.

        "lod" is the input whose mean is 3.3 of the blank's residual standard deviations from the blank's mean.
        "loq" is the lowest input that one response measures to 20%, where ``sd / |x f'(x)| = 0.2``.

        Parameters
        ----------
        x, at
            As in `inverse_predict`. Weights or a sigma that `at` does not give are those of the nearest standards.

        Returns
        -------
        Series

        References
        ----------
        Currie, L. A. (1968). Limits for qualitative detection and quantitative determination. Analytical Chemistry
        40, 586-593.

        Examples
        --------
        >>> data = nlinfer.datasets.load("dnase").query("Run == 2")
        >>> res = nlinfer.nls("density ~ logistic4(conc, bottom, top, ec50, hill)", data).fit()
        >>> res.detection_limits().round(2).to_dict()
        {'lod': 0.09, 'loq': 0.14}
        """
        return detection_limits(self._fit, x, at)

    def get_margeff(
        self, at: str | Mapping[str, Any] = "overall", method: str = "dydx", dummy: bool = False
    ) -> MarginalEffects:
        """Return each variable's effect on the mean of the response, through all the terms that it enters.

        Parameters
        ----------
        at : {"overall", "mean", "median"} or dict
            Effects are averaged over the fitted rows, by their weights and trials. "mean" and "median" first hold
            each continuous variable there, and a dict holds the variables that it names. A list of values
            gives the effects at each, and an index level named after its variable.
        method : {"dydx", "eydx", "dyex", "eyex"}
            An "e" takes the logarithm of the mean or of the variable, so "eyex" is the elasticity.
        dummy : bool
            Whether a numeric 0/1 variable is compared as two levels, not given a slope.

        Returns
        -------
        MarginalEffects

        Examples
        --------
        >>> data = nlinfer.datasets.load("birthwt")
        >>> res = nlinfer.logit("low ~ lwt + C(smoke)", data).fit()
        >>> res.get_margeff().margeff.round(3).to_dict()
        {'lwt': -0.003, 'smoke[T.1]': 0.143}
        """
        return MarginalEffects(self._averaging, at, method, dummy)

    # ---- Diagnostics

    def get_influence(self) -> Influence:
        """Return each row's leverage, studentised residuals and Cook's distance.

        Returns
        -------
        Influence

        References
        ----------
        Cook, R. D. and Weisberg, S. (1982). Residuals and Influence in Regression. Chapman & Hall.

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> int(res.get_influence().cooks_distance[0].idxmax())
        30
        """
        return Influence(self._fit)

    def lack_of_fit(self) -> HypothesisTest:
        """Test the model against a separate mean for each setting of its inputs, using replicates.

        The statistic is the classical F, of lack of fit over pure error. Under a sandwich covariance its p-value
        lets each setting have its own variance. For counts under ``cov_type="nonrobust"`` it is the deviance.

        Returns
        -------
        HypothesisTest

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.lack_of_fit().df_num
        4
        """
        return diagnostics.lack_of_fit(self._fit)

    def heteroskedasticity_test(self, on: str | None = None) -> HypothesisTest:
        """Test whether the spread of the weighted residuals changes: Koenker's form of the Breusch-Pagan test.

        Parameters
        ----------
        on : {"regressors", "fitted"}, optional
            What it may change with. By default the regressors, or for a nonlinear curve the fitted values.

        Returns
        -------
        HypothesisTest

        References
        ----------
        Koenker, R. (1981). A note on studentizing a test for heteroscedasticity. Journal of Econometrics 17, 107-112.

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> round(res.heteroskedasticity_test().pvalue, 2)
        0.29
        """
        return diagnostics.heteroskedasticity_test(self._fit, on)

    def dispersion_test(self) -> HypothesisTest:
        """Test whether counts vary more than a Poisson or binomial law allows.

        The statistic is Pearson's, corrected so that the test holds its level when counts are small.

        Returns
        -------
        HypothesisTest

        References
        ----------
        Farrington, C. P. (1996). On assessing goodness of fit of generalized linear models to sparse data. Journal of
        the Royal Statistical Society B 58, 349-360.

        Examples
        --------
        >>> data = nlinfer.datasets.load("ships")
        >>> res = nlinfer.poisson("incidents ~ type", data, exposure="service").fit()
        >>> res.dispersion_test().pvalue < 0.05
        True
        """
        return diagnostics.dispersion_test(self._fit)

    def zero_counts(self) -> pd.Series:
        """Return how many counts are zero, how many the fitted law expects, and their ratio.

        Returns
        -------
        Series
            observed, expected and ratio. A row counts by its weight.

        Examples
        --------
        >>> data = nlinfer.datasets.load("ships")
        >>> res = nlinfer.poisson("incidents ~ type", data, exposure="service").fit()
        >>> res.zero_counts().round(1).to_dict()
        {'observed': 8.0, 'expected': 6.1, 'ratio': 1.3}
        """
        return zero_counts(self._fit)

    def link_test(self) -> HypothesisTest:
        """Test the link, or the curve's shape, by adding the square of the predictor as a term.

        This is Pregibon's test, and for `ols` Ramsey's RESET. It follows the fit's covariance.

        Returns
        -------
        HypothesisTest

        References
        ----------
        Pregibon, D. (1980). Goodness of link tests for generalized linear models. Applied Statistics 29, 15-24.

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> res.link_test().pvalue < 0.05
        True
        """
        return diagnostics.link_test(self._fit)

    # ---- Reports

    plot_diagnostics = diagnostic_plots.plot_diagnostics
    plot_profile = diagnostic_plots.plot_profile

    def summary(
        self,
        alpha: float = 0.05,
        *,
        exp: bool = False,
        title: str | None = None,
        xname: Sequence[str] | None = None,
        yname: str | None = None,
    ) -> Summary:
        """Return the report of the fit, with ``1 - alpha`` intervals.

        It prints as text and shows as HTML in a notebook. Its methods ``as_text``, ``as_html``, ``as_latex``,
        ``as_markdown`` and ``as_csv`` return strings.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        exp : bool
            Show odds or rate ratios, as in `to_frame`.
        title, yname : str, optional
        xname : list of str, optional
            Your own title, and names for the response and the parameters.

        Returns
        -------
        Summary

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> res.summary().title
        'Least Squares Results'
        """
        summary = summarize(self, alpha, Layout(exp, title, xname, yname), intervals.notes(self._fit))
        return with_effects(summary, self._fit, alpha)

    def plot_coefficients(
        self,
        names: str | Sequence[str] | None = None,
        *,
        exp: bool = False,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw each coefficient with its ``1 - alpha`` interval.

        Parameters
        ----------
        names : str or list of str, optional
            The parameters to draw. By default, all but the intercept.
        exp : bool
            Draw rate or odds ratios, on a log axis.
        alpha : float
        ax : matplotlib Axes, optional

        Returns
        -------
        matplotlib Figure

        Examples
        --------
        >>> data = nlinfer.datasets.load("ships")
        >>> res = nlinfer.poisson("incidents ~ type", data, exposure="service").fit()
        >>> figure = res.plot_coefficients(exp=True)
        """
        known = self.model.exog_names
        if names is None:
            names = [name for name in known if name not in ("Intercept", "const")] or known
        names = [names] if isinstance(names, str) else list(names)
        for name in names:
            check_choice("parameter", name, known)
        return coefficient_plots.plot_coefficients(self.to_frame(alpha).loc[names], exp, alpha, ax)

    def __repr__(self) -> str:
        model = self.model
        estimates = numbers.first_few(self.params)
        state = "" if self.converged else ", NOT CONVERGED"
        what = f"{type(model).__name__} results: {model.description}"
        return f"<{what}, {self.nobs:,} rows, {self.cov_type} errors{state}; {estimates}>"

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        return maketables.coefficient_table(self)

    @property
    def __maketables_depvar__(self) -> str:
        return self.model.endog_names

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return maketables.default_keys(self)

    def __maketables_stat__(self, key: str) -> object:
        return maketables.statistic(self, key)
