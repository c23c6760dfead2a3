"""The outcomes of tests, and the Wald tests that any `Coefficients` can make."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.formula.expressions.hypotheses import Hypothesis
from nlinfer.inference.covariance.base import Covariance
from nlinfer.inference.hypotheses.statistics import Reference, wald
from nlinfer.results.coefficients import ENDS, Coefficients, wald_frame


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    """The outcome of a test.

    Attributes
    ----------
    name, hypothesis, symbol : str
        The kind of test, what it assumed, and the statistic's name.
    statistic, pvalue : float
    df_num : int
        The number of restrictions.
    df_denom : float
        Infinite where the reference is chi-square, and NaN where it is simulated.
    adjustment : str
        What the p-value does beyond referring the statistic to its classical distribution.
    """

    name: str
    hypothesis: str
    symbol: str
    statistic: float
    pvalue: float
    df_num: int
    df_denom: float
    adjustment: str = ""

    @property
    def fvalue(self) -> float:
        """The statistic as an F ratio, which for a chi-square is its value over its degrees of freedom."""
        return self.statistic if self.symbol == "F" else self.statistic / self.df_num

    def __repr__(self) -> str:
        df = f"{self.df_num} df" if not np.isfinite(self.df_denom) else f"{self.df_num} and {self.df_denom:.4g} df"
        pvalue = f"p = {self.pvalue:.3g}" + (f" ({self.adjustment})" if self.adjustment else "")
        return f"{self.name} of {self.hypothesis}: {self.symbol} = {self.statistic:.4g} on {df}, {pvalue}."


def wald_outcome(
    covariance: Covariance,
    label: str,
    values: Array,
    jacobian: Array,
    use_f: bool | None = None,
    name: str = "Wald test",
) -> HypothesisTest:
    """Test that `values`, with this Jacobian in the parameters, are zero."""
    statistic, reference = wald(covariance, values, jacobian, pool=use_f is not False)
    if use_f is False:
        reference = Reference(len(values), len(values), np.inf)
    symbol, divisor = ("F", reference.divisor) if use_f or not np.isinf(reference.df_denom) else ("chi2", 1)
    pvalue = reference.pvalue(statistic)
    note = (
        f"variances averaged over the restrictions, which count as {reference.df_num:.3g}" if reference.pooled else ""
    )
    return HypothesisTest(name, label, symbol, statistic / divisor, pvalue, len(values), reference.df_denom, note)


@dataclass(frozen=True, repr=False)
class ContrastTest:
    """Separate t tests of some contrasts. Each attribute is a number for one contrast, and an array for several.

    Attributes
    ----------
    effect, sd : float or ndarray
        The left side less the right, and its standard error.
    df_denom : float or ndarray
    """

    labels: list[str]
    effect: Array
    sd: Array
    df_denom: Array
    df_num = 1

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each contrast, with the columns of ``Results.to_frame``.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> list(res.t_test("Girth = 4, Height = 0").summary_frame().index)
        ['Girth = 4', 'Height = 0']
        """
        effect, sd, df = np.atleast_1d(self.effect, self.sd, self.df_denom)
        return wald_frame(self.labels, effect, sd, df, alpha)

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return each effect's interval.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        ndarray, (contrasts, 2)

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> res.t_test("Girth = 4").conf_int().round(2).tolist()
        [[0.06, 1.36]]
        """
        return self.summary_frame(alpha)[ENDS].to_numpy()

    @property
    def statistic(self) -> Array:
        """The t statistic."""
        return self.effect / self.sd

    tvalue = statistic

    @property
    def pvalue(self) -> Array:
        """The two-sided p-value."""
        return self.summary_frame()["pvalue"].to_numpy().squeeze()[()]

    def __repr__(self) -> str:
        return "\n".join(
            f"t test of {row.Index}: difference {row.estimate:.4g} "
            f"(95% interval {row.ci_lower:.4g} to {row.ci_upper:.4g}), "
            + (f"z = {row.statistic:.4g}" if np.isinf(df) else f"t = {row.statistic:.4g} on {df:.4g} df")
            + f", p = {row.pvalue:.3g}."
            for row, df in zip(self.summary_frame().itertuples(), np.atleast_1d(self.df_denom), strict=True)
        )


def t_test(coefficients: Coefficients, hypothesis: Hypothesis) -> ContrastTest:
    """Test each restriction on its own."""
    covariance, (_, labels, values, jacobian) = coefficients.covariance, coefficients.restrictions(hypothesis)
    effect = np.where(covariance.determines(jacobian)[0], values, np.nan)
    parts = effect, covariance.errors(jacobian), covariance.df(jacobian)
    return ContrastTest(labels, *(part.squeeze()[()] for part in parts))


def wald_test(coefficients: Coefficients, hypothesis: Hypothesis, use_f: bool | None = None) -> HypothesisTest:
    """Test restrictions jointly."""
    found = coefficients.restrictions(hypothesis)
    return wald_outcome(coefficients.covariance, found.label, found.values, found.jacobian, use_f)
