"""A curve given as a Python function, called as SciPy's `curve_fit` calls it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.curves import Function
from nlinfer.errors import DataError, InputError


def by_column(endog: Any, exog: Any) -> bool:
    """Whether `exog` is ``(k, n)``, as `curve_fit` takes several regressors, and not ``(n, k)``."""
    return not isinstance(exog, pd.DataFrame) and np.ndim(exog) == 2 and np.shape(exog)[0] != len(endog)


def parameter_names(func: Callable[..., Any], start: Any) -> list[str]:
    """Name the parameters after the function's arguments. One with a default is fitted only if it has a start."""
    if not callable(func):
        raise InputError("func must be a function such as lambda x, a, k: a * np.exp(-k * x); for a formula, call nls.")
    arguments = list(inspect.signature(func).parameters.values())
    named = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)][1:]
    spare = any(a.kind == a.VAR_POSITIONAL for a in arguments)
    if start is not None and not isinstance(start, (Mapping, pd.Series)):
        count = np.size(start)
        if count >= sum(a.default is a.empty for a in named) and (spare or count <= len(named)):
            return [named[j].name if j < len(named) else f"p{j}" for j in range(count)]
    given = [] if not isinstance(start, (Mapping, pd.Series)) else list(start.keys())
    last = max((j for j, a in enumerate(named) if a.default is a.empty or a.name in given), default=len(named) - 1)
    found = [a.name for a in named[: last + 1]]
    found += [name for name in given if spare and name not in found]
    if not found:
        raise InputError("func does not name its parameters, so give start=, with a value for each.")
    return found


@dataclass(frozen=True)
class Caller:
    """Calls the user's function with x in the shape that the user gave, and with fixed values in their places.

    Attributes
    ----------
    layout : "vector", "rows", "columns", or a DataFrame's column names
    held : ndarray, (arguments,)
        The fixed values, and NaN for the parameters that are fitted.
    """

    func: Callable[..., Any]
    layout: str | list[Any]
    held: Array

    def __call__(self, x: Array, params: Array) -> Array:
        values = self.held.copy()
        values[np.isnan(values)] = params
        x = x.copy()  # the function may change its argument
        if isinstance(self.layout, list):
            given: Any = pd.DataFrame(x.T, columns=self.layout)
        else:
            given = x[0] if self.layout == "vector" else x.T if self.layout == "rows" else x
        try:
            result = np.asarray(self.func(given, *values))
        except ArithmeticError:  # `math` raises where NumPy gives infinity
            return np.full(x.shape[-1], np.nan)
        except Exception as error:
            raise DataError(f"func raised {error!r} at the parameters {values.tolist()}.") from error
        if result.size not in (1, x.shape[-1]) or result.dtype.kind not in "fiub":
            raise InputError(
                f"func must return a real number for each row of x, but gave {result.dtype} of shape {result.shape} "
                f"for {x.shape[-1]} rows. It is called on subsets of the rows, so pass every column through exog."
            )
        return np.broadcast_to(result.ravel(), x.shape[-1])


def find_affine(caller: Caller, x: Array, start: Array) -> Array:
    """Mark parameters in which the function is jointly affine, by trying it at a few points."""
    generator, size = np.random.default_rng(0), len(start)
    scale = np.abs(x).max() or 1.0
    points = [start, *(generator.uniform(0.5, 1.5, size) * scale ** generator.integers(-1, 2, size) for _ in range(24))]
    affine = np.zeros(size, bool)
    with np.errstate(all="ignore"):
        for j in range(size):
            trial, evidence = affine | (np.arange(size) == j), 0
            for point in points:
                step = trial * point * generator.uniform(0.5, 1.5, size)
                zero, one, two = (caller(x, point * ~trial + i * step) for i in range(3))
                if (
                    np.isfinite(two).all()
                    and not np.abs(zero - 2 * one + two).max() <= 1e-11 * np.abs([zero, two]).max()
                ):
                    break
                evidence += np.abs(two - zero).max() > 1e-6 * np.abs(zero).max()
            else:
                affine[j] = evidence > 0
    return affine


def function_curve(
    func: Callable[..., Any], exog: Any, transposed: bool, held: Array, x: Array, start: Array
) -> Function:
    """Return the mean for a function, given a few rows `x` of the design and any `start`."""
    shape = "vector" if np.ndim(exog) == 1 else "columns" if transposed else "rows"
    caller = Caller(func, list(exog.columns) if isinstance(exog, pd.DataFrame) else shape, held)
    return Function(caller, find_affine(caller, x, np.where(np.isnan(start), 1, start)))
