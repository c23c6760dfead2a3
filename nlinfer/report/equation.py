"""A fitted linear predictor, as text."""

from __future__ import annotations

import pandas as pd

_MOST_TERMS = 9


def linear_predictor(params: pd.Series) -> str:
    """Write the sum of the terms whose coefficients are not zero, leaving out the end of a long one."""
    params = params[params != 0]
    count = len(params) if len(params) <= _MOST_TERMS else _MOST_TERMS - 3
    terms = [
        f"{value:.5g}" if name in ("Intercept", "const") else f"{value:.5g} * {name}"
        for name, value in params.iloc[:count].items()
    ] or ["0"]
    if len(params) > count:
        terms.append(f"... ({len(params) - count} more terms)")
    return terms[0] + "".join(f" - {term[1:]}" if term.startswith("-") else f" + {term}" for term in terms[1:])
