"""What a model is made from: a formula and a table, or two arrays, with the arguments that describe their rows."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

from numpy.typing import ArrayLike

from nlinfer.data.frame import Data, PerRow
from nlinfer.errors import check_choice
from nlinfer.samples.specification import Formula, Specification, frame_arrays

P = ParamSpec("P")
T = TypeVar("T")


def caller_scope() -> dict[str, Any]:
    """Return the variables of the nearest caller outside nlinfer, which a formula may use."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "nlinfer":
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals} if frame else {}


@dataclass(frozen=True)
class FormulaInputs:
    """A formula, the caller's variables that it may use, and a table."""

    formula: str
    scope: Mapping[str, Any]
    data: Data

    def linear(self) -> tuple[Specification, Data]:
        """Return the two sides of a model that is linear in its terms, and their table."""
        return Formula(self.formula, self.scope), self.data


@dataclass(frozen=True)
class ArrayInputs:
    """A response and its regressors."""

    endog: ArrayLike
    exog: ArrayLike
    formula = None

    def linear(self) -> tuple[Specification, Data]:
        """As in `FormulaInputs`."""
        return frame_arrays(self.endog, self.exog)


Inputs = FormulaInputs | ArrayInputs


class RowOptions(NamedTuple):
    """The per-row arguments that were given, by name, and what to do about incomplete rows."""

    per_row: Mapping[str, PerRow]
    missing: str


def lists_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function refuse an unknown keyword by listing the valid ones, where Python would name none."""
    valid = list(inspect.signature(function).parameters)

    @wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> T:
        for keyword in keywords:
            check_choice("keyword", keyword, valid)
        return function(*args, **keywords)

    return checked
