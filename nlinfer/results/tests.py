"""Hypothesis tests."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.restrictions import Quantities
from nlinfer.core.rows import Block
from nlinfer.errors import ConvergenceWarning, InputError, listing, warn
from nlinfer.formula.restrictions import restrictions
from nlinfer.inference import hypotheses
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.inference.likelihood import ratio_statistic
from nlinfer.results.estimates import Estimates, wald_frame
from nlinfer.solvers.solve import solve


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
        Infinite where the reference is chi-square.
    """

    name: str
    hypothesis: str
    symbol: str
    statistic: float
    pvalue: float
    df_num: int
    df_denom: float

    def __repr__(self) -> str:
        df = f"{self.df_num} df" if np.isinf(self.df_denom) else f"{self.df_num} and {self.df_denom:.4g} df"
        return f"{self.name} of {self.hypothesis}: {self.symbol} = {self.statistic:.4g} on {df}, p = {self.pvalue:.3g}."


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
    effect: Any
    sd: Any
    df_denom: Any
    df_num = 1

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each contrast, with the columns of ``Results.to_frame``."""
        effect, sd, df = np.atleast_1d(self.effect, self.sd, self.df_denom)
        return wald_frame(self.labels, effect, sd, df, alpha)

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return each effect's interval."""
        return self.summary_frame(alpha)[["ci_lower", "ci_upper"]].to_numpy()

    @property
    def statistic(self) -> Any:
        """The t statistic."""
        return self.effect / self.sd

    tvalue = statistic

    @property
    def pvalue(self) -> Any:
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


def _adopt_weights(block: Block, other: Block) -> Block:
    return block._replace(weights=other.weights)


class Tests(Estimates):
    """The tests of `Results`.

    A hypothesis is text such as ``"x1 = 2 * x2, a * b = 1"``, a list of such texts, a matrix R for
    ``R b = 0``, or a pair ``(R, q)`` for ``R b = q``.
    """

    def _restrictions(self, hypothesis: Any) -> tuple[Quantities, list[str], Array, Array]:
        """Return the restrictions, their labels, and their values and Jacobian at the estimate."""
        quantities, labels = restrictions(hypothesis, self.model.exog_names)
        values, jacobian = (part[0] for part in quantities.expand(self.estimate.params))
        if not np.isfinite(values + jacobian.sum(1)).all():
            raise InputError(f"{', '.join(labels)!r} cannot be evaluated at the estimates. Write it in another form.")
        aliased = jacobian.any(0) & self.estimate.aliased[0]
        if aliased.any():
            raise InputError(
                f"{listing(self.model.labels[aliased])} is aliased and has no estimate. Leave it out of the hypothesis."
            )
        return quantities, labels, values, jacobian

    def t_test(self, hypothesis: Any) -> ContrastTest:
        """Test each restriction on its own."""
        _, labels, values, jacobian = self._restrictions(hypothesis)
        effect = np.where(self.estimate.determines(jacobian)[0], values, np.nan)
        parts = effect, self.covariance.errors(jacobian), self.covariance.df(jacobian)
        return ContrastTest(labels, *(part.squeeze()[()] for part in parts))

    def _wald(self, label: str, values: Array, jacobian: Array, use_f: bool | None) -> HypothesisTest:
        statistic, reference = hypotheses.wald(self.covariance, values, jacobian)
        if use_f is False:
            reference = hypotheses.Reference(len(values), len(values), np.inf)
        symbol, divisor = ("F", reference.divisor) if use_f or not np.isinf(reference.df_denom) else ("chi2", 1)
        return HypothesisTest(
            "Wald test",
            label,
            symbol,
            statistic / divisor,
            reference.pvalue(statistic),
            len(values),
            reference.df_denom,
        )

    def wald_test(self, hypothesis: Any, use_f: bool | None = None) -> HypothesisTest:
        """Test restrictions jointly, linear or not.

        Parameters
        ----------
        hypothesis : str, list of str, matrix or (R, q)
        use_f : bool, optional
            Whether the statistic is F or chi-square. By default it is F if the fit uses t.
        """
        _, labels, values, jacobian = self._restrictions(hypothesis)
        return self._wald(", ".join(labels), values, jacobian, use_f)

    def f_test(self, hypothesis: Any) -> HypothesisTest:
        """Test restrictions jointly, with an F statistic."""
        return self.wald_test(hypothesis, use_f=True)

    def wald_test_terms(self) -> pd.DataFrame:
        """Test each term's coefficients jointly; returns statistic, pvalue, df_num and df_denom."""
        rows = {}
        for term, columns in self.model.terms.items():
            jacobian = self._identity[columns][~self.estimate.aliased[0, columns]]
            if len(jacobian):
                test = self._wald(term, jacobian @ self.estimate.params[0], jacobian, None)
                rows[term] = test.statistic, test.pvalue, test.df_num, test.df_denom
        return pd.DataFrame.from_dict(rows, "index", columns=["statistic", "pvalue", "df_num", "df_denom"])

    def _comparable(self, other: Estimates) -> Estimate:
        """Return another fit under this one's objective: its bound Y, its cutoff, and any fitted weights."""
        mine, theirs = self.problem, other.problem
        if not hypotheses.same_rows(self.model.problem, other.model.problem):
            raise InputError(
                f"the fits do not have the same responses and weights in the same order ({self.nobs} and "
                f"{other.nobs} rows). Drop incomplete rows from the data first, and fit both to what is left."
            )
        if (
            mine.loss.name != theirs.loss.name
            or type(mine.loss.link) is not type(theirs.loss.link)
            or getattr(mine.loss, "q", 0) != getattr(theirs.loss, "q", 0)
        ):
            raise InputError(
                "the fits have different losses or links, so neither is nested in the other. Compare their aic."
            )
        if mine.loss == theirs.loss and hypotheses.same_rows(mine, theirs):
            return other.estimate
        problem = replace(theirs, loss=mine.loss, rows=theirs.rows.transform(_adopt_weights, mine.rows))
        return identify(problem, solve(problem, None if problem.mean.linear else other.estimate.params))

    def lr_test(self, restricted: Any) -> HypothesisTest:
        """Test restrictions by the likelihood ratio.

        The statistic is the classical ``2 (llf1 - llf0)``. Its p-value follows the fit's covariance, so
        it holds under heteroskedasticity, overdispersion or clustering when that does.

        Parameters
        ----------
        restricted : Results or hypothesis
            A fit to the same rows that is nested in this one, or restrictions as in `wald_test`.
        """
        if isinstance(restricted, Estimates):
            smaller, label = self._comparable(restricted), repr(restricted.model.formula or "the smaller model")
            jacobian, solution = hypotheses.nesting(self.estimate, smaller), smaller.solution
            if jacobian is None or not len(jacobian):
                raise InputError(
                    "the restricted fit is not nested in this one: it must be this model with fewer free parameters. "
                    "Call lr_test on the larger fit, or compare their aic."
                )
            reference = hypotheses.ratio_reference(self.covariance, jacobian)
        else:
            quantities, labels, _, jacobian = self._restrictions(restricted)
            label, reference = ", ".join(labels), hypotheses.ratio_reference(self.covariance, jacobian)
            solution = hypotheses.fit_restricted(self.estimate, quantities)
        value = max(float(solution.value[0]), self._value)
        if (
            not solution.converged[0]
            or solution.value[0] < self._value * (1 - 1e-6) - 1e-12 * self.problem.loss.known_scale
        ):
            warn("One of the two fits is not at its optimum, so do not rely on this test.", ConvergenceWarning)
        statistic, pvalue = (
            ratio_statistic(self.problem, value, self._value),
            reference.pvalue(2 * (value - self._value)),
        )
        return HypothesisTest(
            "Likelihood-ratio test", label, "LR", statistic, pvalue, len(jacobian), reference.df_denom
        )

    def compare_lr_test(self, restricted: Estimates) -> tuple[float, float, int]:
        """Return `lr_test` as statsmodels' tuple: statistic, p-value and degrees of freedom."""
        test = self.lr_test(restricted)
        return test.statistic, test.pvalue, test.df_num
