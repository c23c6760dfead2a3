"""A model's two sides, as a formula or as arrays."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nlinfer.data.frame import Frame, is_dask
from nlinfer.errors import DataError, FormulaError, InputError
from nlinfer.formula.linear.design import Design
from nlinfer.formula.linear.factors import Factor
from nlinfer.formula.linear.terms import parse_terms


class Specification(Protocol):
    """A model's two sides, before it is known which names are columns."""

    @property
    def scope(self) -> Mapping[str, Any]:
        """The caller's variables."""

    def resolve(self, columns: Collection[str]) -> tuple[Factor, Design]:
        """Return the response and the design, not yet learned."""


@dataclass(frozen=True)
class Formula:
    """A patsy formula, with the variables of the code that wrote it."""

    text: str
    scope: Mapping[str, Any]

    def resolve(self, columns: Collection[str]) -> tuple[Factor, Design]:
        left, right, codes = parse_terms(self.text)
        if len(left) != 1 or len(left[0]) != 1:
            raise FormulaError(
                f"{self.text!r} needs one response on the left of '~', as in 'y ~ x'. Wrap arithmetic in I(...)."
            )
        if not right:
            raise FormulaError(f"{self.text!r} has no terms on the right of '~'. Write 'y ~ 1' to fit a constant.")
        response = Factor(left[0][0], codes[left[0][0]], columns, self.scope, numeric=True)
        return response, Design.from_terms(right, codes, columns, self.scope)


@dataclass(frozen=True)
class Arrays:
    """A response and regressors that are used as they stand.

    Attributes
    ----------
    named, transposed : bool
        Whether the regressors came with names, and whether they came as ``(k, n)``.
    """

    response: str
    regressors: list[str]
    named: bool
    transposed: bool
    scope: Mapping[str, Any] = field(default_factory=dict)

    def resolve(self, columns: Collection[str]) -> tuple[Factor, Design]:
        factors = {name: Factor(name, name, columns, {}, numeric=True) for name in self.regressors}
        return Factor(self.response, self.response, columns, {}, numeric=True), Design(
            [[(name,) for name in factors]], factors
        )


def frame_arrays(endog: Any, exog: Any, transposed: bool = False) -> tuple[Arrays, Frame]:
    """Put a response and a design in one frame, with statsmodels' default names."""
    if is_dask(endog) or is_dask(exog):
        raise InputError("this constructor takes arrays in memory. For a Dask DataFrame, call from_formula.")
    if isinstance(endog, str):
        raise InputError(f"this constructor takes arrays. For the formula {endog!r}, call from_formula.")
    table, named = frame_exog(np.transpose(exog) if transposed else exog)
    if not table.shape[1]:
        raise DataError("exog has no columns. Give a column of ones to fit a constant.")
    labelled = isinstance(exog, (pd.DataFrame, pd.Series))
    if not named:
        table.columns = _default_names(table)
    if isinstance(endog, pd.DataFrame) and endog.shape[1] == 1:
        endog = endog.iloc[:, 0]
    if not labelled and isinstance(endog, pd.Series) and len(endog) == len(table):
        table.index = endog.index
    frame = Frame(table, views=True)
    frame.labelled = labelled or isinstance(endog, pd.Series)
    regressors, name = list(frame.columns), str(getattr(endog, "name", None) or "y")
    while name in regressors:
        name += "_"
    return Arrays(name, regressors, named, transposed), frame.assign({name: endog})


def frame_exog(exog: Any) -> tuple[pd.DataFrame, bool]:
    """Return a design as a frame of views, and whether its columns came with names."""
    if hasattr(exog, "to_pandas"):
        exog = exog.to_pandas()
    if np.ndim(exog) not in (1, 2) or hasattr(exog, "tocsr"):
        raise DataError(f"exog must be a dense array with a row for each observation; got {type(exog).__name__}.")
    table = pd.DataFrame(exog, copy=False).copy(deep=False)
    return table, not table.columns.equals(pd.RangeIndex(table.shape[1]))


def _default_names(table: pd.DataFrame) -> list[str]:
    names = [f"x{j + 1}" for j in range(table.shape[1])]
    for j in np.flatnonzero(table.head(100).eq(1).all()):
        if table.iloc[:, j].eq(1).all():
            return [*names[:j], "const", *names[j:-1]]
    return names
