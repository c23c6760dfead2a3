"""Hypothesis tests."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.restrictions import Quantities
from nlinfer.core.rows import Block
from nlinfer.errors import ConvergenceWarning, InputError, warn
from nlinfer.formula.restrictions import restrictions
from nlinfer.inference import hypotheses
from nlinfer.inference.covariance import Covariance
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.inference.likelihood import ratio_statistic
from nlinfer.inference.residuals import is_robust
from nlinfer.results.estimates import Estimates, wald_frame
from nlinfer.results.quantities import linearize
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve


class NotNestedError(InputError):
    """Neither of two fits is the other with fewer free parameters."""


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

    def __repr__(self) -> str:
        df = f"{self.df_num} df" if np.isinf(self.df_denom) else f"{self.df_num} and {self.df_denom:.4g} df"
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
    statistic, reference = hypotheses.wald(covariance, values, jacobian)
    if use_f is False:
        reference = hypotheses.Reference(len(values), len(values), np.inf)
    symbol, divisor = ("F", reference.divisor) if use_f or not np.isinf(reference.df_denom) else ("chi2", 1)
    pvalue = reference.pvalue(statistic)
    return HypothesisTest(name, label, symbol, statistic / divisor, pvalue, len(values), reference.df_denom)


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


def _adopt_objective(block: Block, other: Block) -> Block:
    return other._replace(x=block.x, offset=block.offset)


class Tests(Estimates):
    """The tests of `Results`.

    A hypothesis is text such as ``"x1 = 2 * x2, a * b = 1"``, a list of such texts, a matrix R for
    ``R b = 0``, or a pair ``(R, q)`` for ``R b = q``. A term's name stands for all its coefficients being zero.
    """

    def _spell_out(self, text: str) -> str:
        """Replace each term's name in a list of restrictions by its coefficients."""
        terms = {name.replace(" ", ""): columns for name, columns in self.model.terms.items()}
        depth = np.cumsum([(char in "([") - (char in ")]") for char in text])
        marked = "".join("\0" if char == "," and not level else char for char, level in zip(text, depth, strict=True))
        parts = []
        for part in marked.split("\0"):
            columns = terms.get(re.sub(r"\s|=+\s*0\s*$", "", part), slice(0))
            names = self.model.labels[columns][~self.estimate.aliased[0, columns]]
            parts += list(names) or [part]
        return ",".join(parts)

    def _restrictions(self, hypothesis: Any) -> tuple[Quantities, list[str], Array, Array]:
        """Return the restrictions, their labels, and their values and Jacobian at the estimate."""
        hypothesis = [hypothesis] if isinstance(hypothesis, str) else hypothesis
        if isinstance(hypothesis, (list, tuple)) and all(isinstance(text, str) for text in hypothesis):
            hypothesis = [self._spell_out(text) for text in hypothesis]
        quantities, labels = restrictions(hypothesis, self.model.exog_names)
        return quantities, labels, *linearize(self, quantities, ", ".join(labels))

    def t_test(self, hypothesis: Any) -> ContrastTest:
        """Test each restriction on its own."""
        _, labels, values, jacobian = self._restrictions(hypothesis)
        effect = np.where(self.estimate.determines(jacobian)[0], values, np.nan)
        parts = effect, self.covariance.errors(jacobian), self.covariance.df(jacobian)
        return ContrastTest(labels, *(part.squeeze()[()] for part in parts))

    def wald_test(self, hypothesis: Any, use_f: bool | None = None) -> HypothesisTest:
        """Test restrictions jointly, linear or not.

        Parameters
        ----------
        hypothesis : str, list of str, matrix or (R, q)
        use_f : bool, optional
            Whether the statistic is F or chi-square. By default it is F if the fit uses t.
        """
        _, labels, values, jacobian = self._restrictions(hypothesis)
        return wald_outcome(self.covariance, ", ".join(labels), values, jacobian, use_f)

    def f_test(self, hypothesis: Any) -> HypothesisTest:
        """Test restrictions jointly, with an F statistic."""
        return self.wald_test(hypothesis, use_f=True)

    def wald_test_terms(self) -> pd.DataFrame:
        """Test each term's coefficients jointly; returns statistic, pvalue, df_num and df_denom."""
        rows = {}
        for term, columns in self.model.terms.items():
            jacobian = self._identity[columns][self.problem.free[columns]]
            if len(jacobian):
                test = wald_outcome(self.covariance, term, jacobian @ self.estimate.params[0], jacobian)
                rows[term] = test.statistic, test.pvalue, test.df_num, test.df_denom
        return pd.DataFrame.from_dict(rows, "index", columns=["statistic", "pvalue", "df_num", "df_denom"])

    def _comparable(self, other: Estimates) -> Estimate:
        """Return another fit under this one's objective: its bound Y, its cutoff, and any fitted weights."""
        mine, theirs = self.problem, other.problem
        if not hypotheses.same_rows(self.model.problem, other.model.problem):
            raise NotNestedError(
                f"the fits do not have the same responses and weights in the same order ({self.nobs} and "
                f"{other.nobs} rows). Drop incomplete rows from the data first, and fit both to what is left."
            )
        if (
            mine.loss.name != theirs.loss.name
            or type(mine.loss.link) is not type(theirs.loss.link)
            or getattr(mine.loss, "q", 0) != getattr(theirs.loss, "q", 0)
        ):
            raise NotNestedError(
                "the fits have different losses or links, so neither is nested in the other. Compare their aic."
            )
        if mine.loss == theirs.loss and not mine.loss.robust and hypotheses.same_rows(mine, theirs):
            return other.estimate
        problem = replace(theirs, loss=mine.loss, rows=theirs.rows.transform(_adopt_objective, mine.rows))
        return identify(problem, solve(problem, None if problem.mean.linear else other.estimate.params))

    def _restricted(self, restricted: Any) -> tuple[str, Solution, Array, hypotheses.Reference]:
        """Return a null hypothesis's label, its fit, its restrictions' Jacobian there, and the ratio's reference."""
        if isinstance(restricted, Estimates):
            nested = hypotheses.nesting(self.estimate, self._comparable(restricted))
            if nested is None or not len(nested[0]):
                raise NotNestedError(
                    "the restricted fit is not nested in this one: it must be this model with fewer free parameters. "
                    "Test from the larger fit, or compare their aic."
                )
            formula, (jacobian, solution) = restricted.model.formula, nested
            label = repr(formula) if formula not in (None, self.model.formula) else "the smaller model"
            reference = hypotheses.ratio_reference(self.covariance, jacobian)
        else:
            quantities, labels, _, jacobian = self._restrictions(restricted)
            label, reference = ", ".join(labels), hypotheses.ratio_reference(self.covariance, jacobian)
            solution = hypotheses.fit_restricted(self.estimate, quantities)
            if not np.isfinite(solution.value[0]):
                raise InputError(f"no parameters were found that satisfy {label!r} and give every row a valid mean.")
            jacobian = quantities.expand(solution.params)[1][0]
        too_low = (
            solution.value[0] < self.estimate.solution.value[0] * (1 - 1e-6) - 1e-12 * self.problem.loss.known_scale
        )
        if too_low or not solution.converged[0]:
            warn("One of the two fits is not at its optimum, so do not rely on this test.", ConvergenceWarning)
        return label, solution, jacobian, reference

    @property
    def _adjustment(self) -> str:
        return "" if self.cov_type == "nonrobust" else f"adjusted by the {self.cov_type} covariance"

    def lr_test(self, restricted: Any) -> HypothesisTest:
        """Test restrictions by the likelihood ratio.

        The statistic is the classical ``2 (llf1 - llf0)``. Its p-value follows the fit's covariance, so
        it holds under heteroskedasticity, overdispersion or clustering when that does.

        Parameters
        ----------
        restricted : Results or hypothesis
            A fit to the same rows that is nested in this one, or restrictions as in `wald_test`.
        """
        label, solution, jacobian, reference = self._restricted(restricted)
        rise = max(float(solution.value[0] - max(self.estimate.solution.value[0], 0)), 0)
        statistic = ratio_statistic(self.problem, rise, self._value)
        pvalue, df = reference.pvalue(2 * rise), (len(jacobian), reference.df_denom)
        return HypothesisTest("Likelihood-ratio test", label, "LR", statistic, pvalue, *df, self._adjustment)

    def score_test(self, restricted: Any) -> HypothesisTest:
        """Test restrictions by the slope of the loss at the restricted fit.

        The statistic is Rao's, which for least squares is n times R-squared. As in `lr_test`, the p-value follows
        the fit's covariance.

        Parameters
        ----------
        restricted : Results or hypothesis
            As in `lr_test`.
        """
        label, solution, jacobian, reference = self._restricted(restricted)
        rise, loss = hypotheses.score_rise(self.covariance, solution, jacobian), self.problem.loss
        if is_robust(loss):
            scale = reference.divisor / len(jacobian)
        else:
            scale = 1.0 if loss.known_scale else 2 * float(solution.value[0]) / self.nobs
        statistic, df = rise / scale if scale else np.nan, (len(jacobian), reference.df_denom)
        return HypothesisTest("Score test", label, "LM", statistic, reference.pvalue(rise), *df, self._adjustment)

    def compare_lr_test(self, restricted: Estimates) -> tuple[float, float, int]:
        """Return `lr_test` as statsmodels' tuple: statistic, p-value and degrees of freedom."""
        test = self.lr_test(restricted)
        return test.statistic, test.pvalue, test.df_num
