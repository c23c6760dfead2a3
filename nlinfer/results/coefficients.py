"""Inference on labelled coefficients. It needs only their estimates, a covariance and degrees of freedom.

Fits, joint quantiles, marginal effects and anything else with those three share it.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value, f_tail
from nlinfer.core.restrictions import Quantities
from nlinfer.errors import DataWarning, InputError, listing, warn
from nlinfer.formula.expressions.hypotheses import Hypothesis, compile_quantities, compile_restrictions, split_at_commas
from nlinfer.inference.covariance.base import Covariance
from nlinfer.inference.estimate import undetermined

ENDS = ["ci_lower", "ci_upper"]


def wald_frame(
    labels: Sequence[Hashable] | pd.Index,
    estimates: Array,
    errors: Array,
    df: Array,
    alpha: float,
    bounds: Array | None = None,
) -> pd.DataFrame:
    """Return the table of estimates, tests against zero and intervals that every result shares.

    An interval stops at any `bounds`. The true value cannot lie beyond, so no coverage is lost.
    An error of zero, as of a parameter that a bound holds, is no evidence, and gives no test.
    """
    with np.errstate(all="ignore"):
        statistic, margin = estimates / np.where(errors == 0, np.nan, errors), critical_value(df, alpha) * errors
    if alpha > 0.5:
        warn(
            f"alpha={alpha:g} gives {100 * (1 - alpha):g}% intervals. For {100 * alpha:g}% ones, "
            f"write alpha={1 - alpha:g}.",
            DataWarning,
        )
    ends = estimates + np.outer([-1, 1], np.where(errors == 0, 0, margin))
    values = (
        estimates,
        errors,
        statistic,
        f_tail(statistic**2, 1, df),
        *(ends if bounds is None else ends.clip(*bounds)),
    )
    return pd.DataFrame(
        np.column_stack(values), labels, ["estimate", "std_error", "statistic", "pvalue", "ci_lower", "ci_upper"]
    )


def interval_frame(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table's intervals in columns 0 and 1, as statsmodels does."""
    return pd.DataFrame(np.column_stack([table[end].to_numpy() for end in ENDS]), table.index, pd.Index([0, 1]))


def with_ends(table: pd.DataFrame, ends: Array | None) -> pd.DataFrame:
    """Return a `wald_frame` with other `ends`, ``(..., 2)``, except where those are NaN or there is no error."""
    if ends is None:
        return table
    values, ends = table.to_numpy(copy=True), ends.reshape(-1, 2)
    found = (values[:, 1] != 0) & ~np.isnan(ends).any(1)
    values[found, -2:] = ends[found]
    return pd.DataFrame(values, table.index, table.columns)


def label_expressions(texts: Sequence[str | Mapping[str, str]], named: Mapping[str, object]) -> dict[str, str]:
    """Gather expressions, each given as text that labels itself, in a dict, or by keyword."""
    labelled: dict[str, Any] = {}
    for given in (*texts, named):
        labelled.update(given if isinstance(given, Mapping) else {str(given): given})
    if not labelled:
        raise InputError("there is nothing to derive. Give an expression, as in derive(half_life='log(2) / k').")
    for label, text in labelled.items():
        if not isinstance(text, str):
            raise InputError(f"{label}={text!r} is neither an option of derive nor an expression given as text.")
    return labelled


def delta_frame(
    covariance: Covariance,
    labels: Sequence[Hashable] | pd.Index,
    values: Array,
    jacobian: Array,
    alpha: float,
    errors: Array | None = None,
) -> pd.DataFrame:
    """Return the `wald_frame` of quantities with this Jacobian, and with these `errors` if they are given."""
    values = np.where(covariance.determines(jacobian)[0], values, np.nan)
    errors = covariance.errors(jacobian)[0] if errors is None else errors
    return wald_frame(labels, values, errors, np.where(errors == 0, np.inf, covariance.df(jacobian)[0]), alpha)


class Coefficients:
    """One set of estimates, with their names and their covariance.

    Parameters
    ----------
    labels : Index
    point : ndarray, (1, p)
        The estimates, which are finite even where the covariance says that there is none.
    covariance : Covariance
    terms : dict of slice, optional
        Names that stand for several coefficients in a hypothesis.
    bounds : ndarray, (2, p), optional

    Attributes
    ----------
    values, errors : ndarray, (p,)
        NaN where they are unknown.
    """

    def __init__(
        self,
        labels: pd.Index,
        point: Array,
        covariance: Covariance,
        terms: Mapping[str, slice] | None = None,
        bounds: Array | None = None,
    ) -> None:
        self.labels, self.point, self.covariance = labels, point, covariance
        self.terms, self.bounds = terms or {}, bounds
        self.identity = np.eye(len(labels))
        self.values = np.where(undetermined(covariance.null, covariance.aliased)[0], np.nan, point[0])
        self.errors = covariance.errors(self.identity)[0]

    @cached_property
    def df(self) -> Array:
        """Each coefficient's t degrees of freedom."""
        return self.covariance.df(self.identity)[0]

    @property
    def statistics(self) -> Array:
        """The estimates over their errors."""
        with np.errstate(all="ignore"):
            return self.values / self.errors

    @property
    def pvalues(self) -> Array:
        """Two-sided p-values against zero."""
        pvalues = f_tail(self.statistics**2, 1, self.df)
        if (inversion := self.covariance.inversion) is not None:
            pvalues[self.errors > 0] = [inversion.pvalue(j) for j in np.flatnonzero(self.errors > 0).tolist()]
        return pvalues

    def series(self, values: Array) -> pd.Series:
        """Label a copy of a value for each coefficient."""
        # Each gets its own index, so that naming one does not name the others.
        return pd.Series(values.copy(), self.labels.copy(), copy=False)

    def table(self, alpha: float, inverted: bool = True) -> pd.DataFrame:
        """Return their `wald_frame`; if `inverted`, with the tests and ends of the covariance's `inversion`."""
        frame = wald_frame(self.labels.copy(), self.values, self.errors, self.df, alpha, self.bounds)
        if inverted and (inversion := self.covariance.inversion) is not None:
            for j in np.flatnonzero(self.errors > 0).tolist():
                frame.iloc[j, -3:] = [inversion.pvalue(j), *inversion.interval(j, alpha)]
        return frame

    def covariance_frame(self) -> pd.DataFrame:
        """Return their covariance matrix."""
        return pd.DataFrame(self.covariance.of(self.identity)[0], self.labels.copy(), self.labels.copy())

    def linearize(self, functions: Quantities, label: str) -> tuple[Array, Array]:
        """Return the values and Jacobian at the estimates, refusing functions that have none."""
        values, jacobian = (part[0] for part in functions.value_and_jacobian(self.point))
        aliased = jacobian.any(0) & self.covariance.aliased[0]
        if aliased.any():
            raise InputError(
                f"{listing(self.labels[aliased])} is aliased and has no estimate. Leave it out of {label!r}."
            )
        if not np.isfinite(values + jacobian.sum(1)).all():
            raise InputError(f"{label!r} cannot be evaluated at the estimates. Write it in another form.")
        return values, jacobian

    def quantities(
        self, texts: Sequence[str | Mapping[str, str]], named: Mapping[str, object]
    ) -> dict[str, Quantities]:
        """Compile the expressions of `label_expressions`, refusing any that has no value at the estimates."""
        compiled = {}
        for label, text in label_expressions(texts, named).items():
            compiled[label] = compile_quantities((text,), tuple(self.labels))
            self.linearize(compiled[label], text)
        return compiled

    def delta_table(self, quantities: Mapping[str, Quantities], alpha: float) -> pd.DataFrame:
        """Return a row for each quantity, by the delta method."""
        values, jacobians = zip(*(one.value_and_jacobian(self.point) for one in quantities.values()), strict=True)
        return delta_frame(self.covariance, list(quantities), np.ravel(values), np.hstack(jacobians)[0], alpha)

    def _spell_out(self, text: str) -> str:
        """Replace each term's name in a list of restrictions by its coefficients."""
        terms = {name.replace(" ", ""): columns for name, columns in self.terms.items()}
        parts = []
        for part in split_at_commas(text):
            columns = terms.get(re.sub(r"\s|=+\s*0\s*$", "", part), slice(0))
            parts += list(self.labels[columns][~self.covariance.aliased[0, columns]]) or [part]
        return ",".join(parts)

    def restrictions(self, hypothesis: Hypothesis) -> Restrictions:
        """Read a hypothesis about the coefficients."""
        texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
        if isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts):
            texts = [self._spell_out(str(text)) for text in texts]
        quantities, labels = compile_restrictions(texts, list(self.labels))
        return Restrictions(quantities, labels, *self.linearize(quantities, ", ".join(labels)))


class Restrictions(NamedTuple):
    """What a hypothesis says is zero: the functions, a label for each, and their values and Jacobian at a fit."""

    quantities: Quantities
    labels: list[str]
    values: Array
    jacobian: Array

    @property
    def label(self) -> str:
        """The whole hypothesis."""
        return ", ".join(self.labels)
