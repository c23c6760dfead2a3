"""A curve given as a Python function, called as SciPy's `curve_fit` calls it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.functions import Function
from nlinfer.core.rows import Rows
from nlinfer.errors import DataError, InputError

#: A function is tried at this many random points, besides its start, and on this many rows, to learn its form.
_TRIALS, _TRIAL_ROWS = 24, 64
#: With a full start they are few and close to it, since a simulation may take very long elsewhere.
_TRIALS_NEAR_START = 3
#: A function that fails on all the rows together is tried on this many stretches of them.
_STRETCHES = 3
#: Values that differ by less than this fraction of the largest differ by rounding.
_ROUNDING = 1e-11


def by_column(endog: Any, exog: Any) -> bool:
    """Whether `exog` is ``(k, n)``, as `curve_fit` takes several regressors, and not ``(n, k)``."""
    return not isinstance(exog, pd.DataFrame) and np.ndim(exog) == 2 and np.shape(exog)[0] != len(endog)


def parameter_names(func: Callable[..., Any], start: Any) -> list[str]:
    """Name the parameters after the function's arguments. One with a default is fitted only if it has a start."""
    if not callable(func):
        raise InputError("func must be a function such as lambda x, a, k: a * np.exp(-k * x); for a formula, call nls.")
    arguments = list(inspect.signature(getattr(func, "pyfunc", func)).parameters.values())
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

    def _given(self, x: Array) -> Any:
        x = x.copy()  # the function may change its argument
        if isinstance(self.layout, list):
            return pd.DataFrame(x.T, columns=self.layout)
        return x[0] if self.layout == "vector" else x.T if self.layout == "rows" else x

    def _values(self, params: Array) -> Array:
        values = self.held.copy()
        values[np.isnan(values)] = params
        return values

    def strictly(self, x: Array, params: Array) -> Array:
        """Return the function's values, or say what is wrong with it."""
        values = self._values(params)
        try:
            result = np.asarray(self.func(self._given(x), *values))
        except Exception as error:
            raise DataError(f"func raised {error!r} at the parameters {values.tolist()}.") from error
        if result.size not in (1, x.shape[-1]) or result.dtype.kind not in "fiub":
            raise InputError(
                f"func must return a real number for each row of x, but gave {result.dtype} of shape {result.shape} "
                f"for {x.shape[-1]} rows. Pass every column that it uses through exog, so that rows can be dropped."
            )
        return result.ravel() if result.size > 1 else np.full(x.shape[-1], result.item())

    def __call__(self, x: Array, params: Array) -> Array:
        """Return the function's values; NaN where it fails, as it may at a trial point."""
        try:
            return self.strictly(x, params)
        except InputError:
            return np.full(x.shape[-1], np.nan)

    def takes_numbers(self, x: Array, params: Array) -> bool:
        """Whether the function works on one row, given as plain numbers."""
        try:
            return np.ndim(self.func(x[0, 0] if self.layout == "vector" else x[:, 0], *self._values(params))) == 0
        except Exception:
            return False


def _trial_points(x: Array, start: Array, limits: Array) -> Array:
    """Return the start and other parameters within the `limits`, ``(points, p)``."""
    generator, known = np.random.default_rng(0), ~np.isnan(start)
    shape = _TRIALS_NEAR_START if known.all() else _TRIALS, len(start)
    scales = np.where(known, start, (np.abs(x).max() or 1.0) ** generator.integers(-1, 2, shape))
    points = np.vstack([np.where(known, start, 1), generator.uniform(0.5, 1.5, shape) * scales])
    low, high = limits
    within = np.where(np.isfinite(high - low), low + (high - low) * generator.uniform(0.1, 0.9, points.shape), np.nan)
    for option in (high - np.abs(points), low + np.abs(points), points):
        within = np.where(np.isfinite(option) & (low <= option) & (option <= high), option, within)
    return within


def _pieces(x: Array) -> Iterator[Array]:
    """Yield all the rows, and then a few stretches in which x rises, as one group's times do."""
    yield x
    cuts = np.r_[0, 1 + np.flatnonzero(np.diff(x[0]) <= 0), x.shape[-1]]
    for i in np.argsort(-np.diff(cuts), kind="stable")[:_STRETCHES]:
        if 2 < cuts[i + 1] - cuts[i] < x.shape[-1]:
            yield x[:, cuts[i] : cuts[i + 1]]


def _workable_rows(caller: Caller, x: Array, points: Array) -> tuple[Array, Array]:
    """Return rows on which the function works, and a point at which it does; or say why there are none."""
    errors, undefined = [], None
    for piece in _pieces(x):
        for point in points:
            try:
                if np.isfinite(caller.strictly(piece, point)).all():
                    return piece, point
                undefined = undefined or (piece, point)
            except InputError as error:
                errors.append(error)
    if undefined is not None:
        return undefined
    if isinstance(errors[0].__cause__, TypeError | ValueError) and any(caller.takes_numbers(x, at) for at in points):
        raise InputError(
            "func works on one number at a time, but is given all of x as an array. Use NumPy's functions, such as "
            "np.exp for math.exp and np.where for if, or wrap it in np.vectorize."
        )
    if isinstance(errors[0].__cause__, ArithmeticError):  # `math` raises where NumPy gives infinity
        return x, points[0]
    raise errors[0]


def _needs_all_rows(caller: Caller, x: Array, points: Array) -> bool:
    """Whether a row's value changes, or the function fails, when it is given other rows or another order."""
    count, generator = x.shape[-1], np.random.default_rng(0)
    some = generator.choice(count, min(count, _TRIAL_ROWS), replace=False)
    some = some[~np.isin(some, [0, count - 1, x[0].argmin(), x[0].argmax()])]
    for point in points if len(some) else ():
        values = caller(x, point)
        known = np.isfinite(values[some])
        change = np.abs(caller(x[:, some], point) - values[some])[known]
        if not (change <= _ROUNDING * np.abs(values[some][known]).max(initial=0)).all():
            return True
    return False


def find_affine(caller: Caller, x: Array, points: Array, limits: Array) -> Array:
    """Mark parameters in which the function is jointly affine, by trying it on lines through a few `points`."""
    generator, size = np.random.default_rng(0), points.shape[-1]
    affine, origin = np.zeros(size, bool), np.clip(0, *limits)

    def along(first: Array, last: Array) -> tuple[bool, bool]:
        """Say whether the function bends between two points, and whether it moves."""
        zero, one, two = (caller(x, point) for point in (first, (first + last) / 2, last))
        straight = np.abs(zero - 2 * one + two).max() <= _ROUNDING * np.abs([zero, two]).max()
        return bool(np.isfinite(two).all() and not straight), np.abs(two - zero).max() > 1e-6 * np.abs(zero).max()

    for j in range(size):
        trial, evidence = affine | (np.arange(size) == j), 0
        for point in points:
            far = np.where(
                trial, np.clip(np.where(point, point, 1) * generator.uniform(1.5, 2.5, size), *limits), point
            )
            # Zero is tried last, because a parameter that is not affine may be a divisor.
            if along(point, far)[0]:
                break
            bends, moves = along(np.where(trial, origin, point), far)
            if bends:
                break
            evidence += moves
        else:
            affine[j] = evidence > 0
    return affine


@np.errstate(all="ignore")
def function_curve(
    func: Callable[..., Any], exog: Any, transposed: bool, held: Array, rows: Rows, start: Array, limits: Array
) -> Function:
    """Return the mean for a function, given any `start`, with NaN where there is none, and the bounds, ``(2, p)``."""
    shape = "vector" if np.ndim(exog) == 1 else "columns" if transposed else "rows"
    caller = Caller(func, list(exog.columns) if isinstance(exog, pd.DataFrame) else shape, held)
    design = rows.whole().x
    points = _trial_points(design, start, limits)
    x, point = _workable_rows(caller, design, points)
    whole = _needs_all_rows(caller, x, np.vstack([point, points[1:3]]))
    affine = find_affine(caller, x if whole else x[:, :: max(x.shape[-1] // _TRIAL_ROWS, 1)], points, limits)
    return Function(caller, affine, limits if np.isfinite(limits).any() else None, design if whole else None)
