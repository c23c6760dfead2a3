"""Numbers as text that keeps their significant digits in any units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import pandas as pd

#: Powers of ten that are written without an exponent.
_PLAIN = range(-4, 7)


def _power(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def number(value: float, digits: int = 4, error: float = math.nan, decimals: int = 0) -> str:
    """Write `value` to `digits` significant digits, or to more if it takes more to show two of its `error`.

    It gets at least `decimals` places, unless that would make it longer than eight digits.
    """
    if value == 0 or not math.isfinite(value):
        return f"{abs(value) if value == 0 else value:g}"
    power = _power(float(f"{value:.{digits - 1}e}"))
    if 0 < error < math.inf:
        digits = max(digits, min(power - _power(error) + 2, 12))
    if power not in _PLAIN:
        return f"{value:.{digits - 1}e}"
    return f"{value:.{max(digits - 1 - power, min(decimals, 7 - power), 0)}f}"


def column(values: Sequence[float], errors: Sequence[float] | None = None) -> list[str]:
    """Write numbers as `number` does, with the same decimal places as far as their sizes allow."""
    pairs = list(zip(values, [math.nan] * len(values) if errors is None else errors, strict=True))
    alone = [number(value, error=error) for value, error in pairs]
    decimals = max((len(text.partition(".")[2]) for text in alone if "e" not in text), default=0)
    return [number(value, error=error, decimals=decimals) for value, error in pairs]


def first_few(estimates: pd.Series, count: int = 4) -> str:
    """Write the first estimates on one line, with their names."""
    shown = [f"{name}={number(value)}" for name, value in estimates.iloc[:count].items()]
    return ", ".join(shown + ["..."] * (len(estimates) > count))


def pvalue(value: float) -> str:
    """Write a p-value, which is never zero."""
    if value < 1e-300:
        return "<1e-300"
    return f"{value:.2e}" if value < 0.001 else f"{value:.4f}"


def statistic(value: float) -> str:
    """Write a test statistic, which has no units."""
    return f"{value:.3f}" if abs(value) < 1e6 else f"{value:.3e}"


def freedom(value: float) -> str:
    """Write degrees of freedom, which need not be whole."""
    return f"{value:.0f}" if value >= 1000 or value % 1 == 0 else f"{value:.1f}"


def percent(alpha: float) -> str:
    """Write the level of a ``1 - alpha`` interval."""
    return f"{100 * (1 - alpha):.10g}%"


def fact(value: Any) -> str:
    """Write a setting or a measure of fit, of any type."""
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{value:.5g}" if float(f"{value:.5g}") == value else number(float(value), 5)
    return str(value)
