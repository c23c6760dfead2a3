"""The part of `MixedResults` that is inference on the coefficients, which describe the typical group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from nlinfer.data.frame import PerRow
from nlinfer.errors import check_choice
from nlinfer.formula.expressions.hypotheses import Hypothesis
from nlinfer.report.plots.coefficients import plot_coefficients
from nlinfer.report.summary import exponentiated
from nlinfer.results import tests
from nlinfer.results.coefficients import interval_frame
from nlinfer.results.derived import Derived, Null
from nlinfer.results.intervals import derived_table
from nlinfer.results.margins import MarginalEffects
from nlinfer.results.means import Means, means_of
from nlinfer.results.mixed.fit import MixedFit
from nlinfer.results.terms import term_tests
from nlinfer.results.tests import ContrastTest, HypothesisTest

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class TypicalInference:
    """Estimates, intervals and Wald tests of the coefficients."""

    _fit: MixedFit

    @property
    def params(self) -> pd.Series:
        """The coefficients of the typical group, whose effects are zero."""
        return self._fit.coefficients.series(self._fit.coefficients.values)

    fe_params = params

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._fit.coefficients.series(self._fit.coefficients.errors)

    bse_fe = bse

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors."""
        return self._fit.coefficients.series(self._fit.coefficients.statistics)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values against zero."""
        return self._fit.coefficients.series(self._fit.coefficients.pvalues)

    @property
    def df_inference(self) -> pd.Series:
        """Each coefficient's t degrees of freedom; infinite for the normal."""
        return self._fit.coefficients.series(self._fit.coefficients.df)

    @property
    def cov_type(self) -> str:
        """The name of the covariance."""
        return self._fit.covariance.kind.name

    @property
    def use_t(self) -> bool:
        """Whether tests refer to t and F, not to the normal and chi-square."""
        return not self._fit.covariance.freedom.normal

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the coefficients.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.cov_params().shape
        (2, 2)
        """
        return self._fit.coefficients.covariance_frame()

    def to_frame(self, alpha: float = 0.05, *, exp: bool = False) -> pd.DataFrame:
        """Return the coefficient table. A parameter that varies by a factor has its interval on the log scale.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        exp : bool
            Give odds or rate ratios, which hold within a group.

        Returns
        -------
        DataFrame
            The columns are estimate, std_error, statistic, pvalue, ci_lower and ci_upper.

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.to_frame().shape
        (2, 6)
        """
        table = self._fit.table(alpha)
        return exponentiated(table) if exp else table

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return the intervals of `to_frame`, in columns 0 and 1.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        method : {"wald"}, optional
            Gives every estimate plus or minus t standard errors.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.conf_int().loc["Time"].round(2).tolist()
        [-0.32, -0.26]
        """
        return interval_frame(self._fit.table(alpha, method))

    def derive(
        self,
        *texts: str | Mapping[str, str],
        alpha: float = 0.05,
        method: str | None = None,
        null: Null = None,
        **named: Any,
    ) -> pd.DataFrame:
        """Estimate functions of the coefficients.

        A product of powers, such as a half-life, has its interval on the log scale if any of its factors does. Any
        other has its range over the Wald ellipsoid, which for a ratio is Fieller's interval.

        Parameters
        ----------
        *texts : str or dict
        alpha : float
            One less the level of the intervals.
        method : {"delta"}, optional
            Gives every estimate plus or minus t standard errors.
        null : float or dict, optional
            As in `Results.derive`.
        **named : str
            Expressions by name.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.derive(gone="-Intercept / Time").estimate.round().tolist()
        [28.0]
        """
        fit, chosen = self._fit, self._fit.intervals(method)
        fit.coefficients.quantities(texts, named)  # refuses those that this fit cannot evaluate
        derived = Derived.read(fit.coefficients.labels, texts, named, null)
        return derived_table(derived, fit.covariance, chosen, alpha).set_axis(list(derived.texts))

    def t_test(self, hypothesis: Hypothesis) -> ContrastTest:
        """Test each restriction on its own.

        Parameters
        ----------
        hypothesis : str, list of str, matrix or pair
            As for `Results`.

        Returns
        -------
        ContrastTest

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> bool(res.t_test("Time = 0").pvalue < 0.001)
        True
        """
        return tests.t_test(self._fit.coefficients, hypothesis)

    def wald_test(self, hypothesis: Hypothesis, use_f: bool | None = None) -> HypothesisTest:
        """Test restrictions jointly, linear or not.

        Parameters
        ----------
        hypothesis : str, list of str, matrix or pair
            As for `Results`.
        use_f : bool, optional
            False refers the statistic to chi-square.

        Returns
        -------
        HypothesisTest

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.wald_test("Intercept = 8, Time = -0.3").df_num
        2
        """
        return tests.wald_test(self._fit.coefficients, hypothesis, use_f)

    def f_test(self, hypothesis: Hypothesis) -> HypothesisTest:
        """Test restrictions jointly, with an F statistic.

        Parameters
        ----------
        hypothesis : str, list of str, matrix or pair
            As for `Results`.

        Returns
        -------
        HypothesisTest

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.f_test("Time = 0").symbol
        'F'
        """
        return self.wald_test(hypothesis, use_f=True)

    def wald_test_terms(self) -> pd.DataFrame:
        """Test each term after all the others that do not contain it (Type II).

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> list(res.wald_test_terms().index)
        ['Time']
        """
        return term_tests(self._fit.typical)

    def means(self, factor: str, by: PerRow = None, at: Mapping[str, Any] | None = None) -> Means:
        """Return the typical group's adjusted means. Under a curve or a link, they are not averages over groups.

        Parameters
        ----------
        factor, by, at
            As in `Results.means`.

        Returns
        -------
        Means

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.means("Time", at={"Time": [6, 12]}).estimate.round(1).tolist()
        [6.3, 4.5]
        """
        return means_of(self._fit.typical, factor, by, at)

    def get_margeff(
        self, at: str | Mapping[str, Any] = "overall", method: str = "dydx", dummy: bool = False
    ) -> MarginalEffects:
        """Return each variable's effect on the typical group's mean.

        Parameters
        ----------
        at, method, dummy
            As in `Results.get_margeff`.

        Returns
        -------
        MarginalEffects

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> res.get_margeff().margeff.round(1).tolist()
        [-0.3]
        """
        return MarginalEffects(self._fit.typical, at, method, dummy)

    def plot_coefficients(
        self,
        names: str | Sequence[str] | None = None,
        *,
        exp: bool = False,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw each coefficient with its interval.

        Parameters
        ----------
        names, exp, alpha, ax
            As in `Results.plot_coefficients`.

        Returns
        -------
        matplotlib Figure

        Examples
        --------
        >>> data = nlinfer.datasets.load("theoph").query("Time > 2")
        >>> res = nlinfer.ols("conc ~ Time + (1 | Subject)", data).fit()
        >>> figure = res.plot_coefficients()
        """
        table = self.to_frame(alpha)
        names = [names] if isinstance(names, str) else names
        for name in names or ():
            check_choice("parameter", name, table.index)
        shown = list(names or [name for name in table.index if name != "Intercept"] or table.index)
        return plot_coefficients(table.loc[shown], exp, alpha, ax)
