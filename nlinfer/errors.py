"""The errors and warnings that nlinfer raises."""

from __future__ import annotations

import importlib
import inspect
import warnings
from collections.abc import Collection
from numbers import Real
from types import ModuleType


class InputError(ValueError):
    """An argument cannot be used as given. The base of nlinfer's errors."""


class DataError(InputError):
    """A column or a row cannot be used as it stands."""


class UnpairedRowsError(DataError):
    """Two fits that are compared row by row have kept different rows."""


class FormulaError(InputError):
    """A formula, an expression or a restriction cannot be read."""


class MissingMethodError(InputError):
    """A family does not define what a result needs."""


class NotOfferedError(InputError, AttributeError):
    """This kind of fit lacks something that others have. As an `AttributeError`, it leaves ``hasattr`` working."""


class NlinferWarning(UserWarning):
    """The base of nlinfer's warnings."""


class ConvergenceWarning(NlinferWarning):
    """A fit stopped short of its optimum."""


class EstimationWarning(NlinferWarning):
    """The data do not determine a coefficient or its error, or a guarantee does not hold."""


class DataWarning(NlinferWarning):
    """The data are usable, but may not say what was meant."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's code that called into nlinfer."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("nlinfer", "functools"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def check_choice(name: str, value: object, valid: Collection[object]) -> None:
    """Refuse an unknown option, listing the valid ones."""
    if value not in list(valid):
        raise InputError(f"unknown {name} {value!r}; choose from {listing(valid, limit=40)}.")


def check_fraction(name: str, value: float) -> None:
    """Refuse a level or a quantile outside (0, 1)."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must lie strictly between 0 and 1, such as 0.05 for 5%; got {value!r}.")


def check_positive(name: str, value: float | None) -> None:
    """Refuse a setting that is given, and is not a positive number."""
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < float("inf")):
        raise InputError(f"{name} must be a positive number; got {value!r}.")


def listing(items: Collection[object], limit: int = 8) -> str:
    """Quote the first few of `items` for a message."""
    shown = ", ".join(repr(item) for item in list(items)[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this feature needs {module}, from nlinfer's '{extra}' extra: "
            f'run pip install ".[{extra}]" in a clone of nlinfer.'
        ) from error
