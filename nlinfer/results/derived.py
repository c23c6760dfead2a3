"""Derived quantities: functions of the parameters, each with its label, and any null to test it against."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.distributions import f_tail
from nlinfer.core.restrictions import Quantities
from nlinfer.errors import InputError, check_choice
from nlinfer.formula.expressions.hypotheses import compile_quantities
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.intervals.methods import IntervalMethod
from nlinfer.results.coefficients import label_expressions, wald_frame

#: The value that every quantity is tested against, or those of some by label.
Null: TypeAlias = float | Mapping[str, float] | None


def _is_difference(text: str) -> bool:
    """Whether an expression subtracts at its outermost level, as ``a * b - 1`` does and ``exp(a - b)`` does not."""
    text = re.sub(r"`[^`]*`|(?<![\w.])[\d.]+[eE]-\d+", "_", text)
    while (flatter := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "_", text)) != text:
        text = flatter
    return re.search(r"[\w.]\s*-", text) is not None


@dataclass(frozen=True)
class Derived:
    """Some quantities.

    Attributes
    ----------
    texts : dict
        Each expression, by label.
    nulls : ndarray, (r,)
        NaN for a quantity that is not tested.
    """

    texts: dict[str, str]
    quantities: Quantities
    nulls: Array

    @classmethod
    def read(
        cls, names: pd.Index, texts: Sequence[str | Mapping[str, str]], named: Mapping[str, object], null: Null
    ) -> Derived:
        """Compile the arguments of ``derive``. Zero is the default null of a linear combination or a difference."""
        labelled = label_expressions(texts, named)
        given = null if isinstance(null, Mapping) else {} if null is None else dict.fromkeys(labelled, null)
        for label, value in given.items():
            check_choice("quantity in null=", label, labelled)
            if not (isinstance(value, Real) and np.isfinite(value)):
                raise InputError(f"null must be a number, or a dict of numbers by label, as in null=1; got {null!r}.")
        nulls = []
        for label, text in labelled.items():
            contrast = compile_quantities((text,), tuple(names)).linear or _is_difference(text)
            nulls.append(given.get(label, 0 if contrast else np.nan))
        return cls(labelled, compile_quantities(tuple(labelled.values()), tuple(names)), np.array(nulls, float))

    def _linearize(self, covariance: FitCovariance) -> tuple[Array, Array]:
        values, jacobian = self.quantities.value_and_jacobian(covariance.estimate.params)
        known = covariance.determines(jacobian) & np.isfinite(covariance.estimate.solution.value)[:, None]
        return np.where(known, values, np.nan), jacobian

    @np.errstate(all="ignore")
    def delta_table(self, covariance: FitCovariance, alpha: float) -> pd.DataFrame:
        """Return a row for each member of a batch and each quantity, by the delta method."""
        values, jacobian = self._linearize(covariance)
        errors = np.where(np.isnan(values), np.nan, covariance.errors(jacobian))
        df = np.where(errors == 0, np.inf, covariance.df(jacobian))
        return wald_frame(pd.RangeIndex(values.size), values.ravel(), errors.ravel(), df.ravel(), alpha)

    @np.errstate(all="ignore")
    def tested(self, frame: pd.DataFrame, covariance: FitCovariance, method: IntervalMethod) -> pd.DataFrame:
        """Return their table with the tests of `method` against the nulls. What had no test gets none."""
        shape = -1, len(self.nulls)
        estimates, errors, before = (
            frame[name].to_numpy().reshape(shape) for name in ("estimate", "std_error", "statistic")
        )
        statistics = (estimates - self.nulls) / errors
        for i in np.flatnonzero(np.isfinite(self.nulls)).tolist():
            own = method.statistic(covariance, self.quantities.one(i), self.nulls[i])
            statistics[:, i] = statistics[:, i] if own is None else own
        statistics[np.isnan(before)] = np.nan
        pvalues = f_tail(statistics**2, 1, covariance.df(self._linearize(covariance)[1]))
        return frame.assign(statistic=statistics.ravel(), pvalue=pvalues.ravel())
