"""The fitted equation, as text."""

from __future__ import annotations

from typing import Any

import pandas as pd

from nlinfer.core.losses import LogitBinomial, LogPoisson, SqrtSquared

_MOST_TERMS = 9


def _predictor(params: pd.Series) -> str:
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


def equation(model: Any, params: pd.Series) -> str:
    """Write a parametric model's equation, with `params` put in."""
    response, loss = model.endog_names, model.problem.loss
    columns = {role: name or role for role, name in model.sample.sources.items()}
    if "trials" in columns:
        response += f" / {columns['trials']}"
    if hasattr(model, "equation"):
        return f"{response} = {model.equation({name: f'{value:.5g}' for name, value in params.items()})}"
    predictor = _predictor(params) + (f" + {columns['offset']}" if "offset" in columns else "")
    if isinstance(loss, LogPoisson):
        exposure = f"{columns['exposure']} * " if "exposure" in columns else ""
        return f"{response} = {exposure}exp({predictor})"
    if isinstance(loss, LogitBinomial):
        return f"{response} = 1 / (1 + exp(-z)), where z = {predictor}"
    if isinstance(loss, SqrtSquared):
        return (
            f"{response} = sgn(z) * {model.bound:.5g} * (sqrt({model.alpha:.5g} * |z| + 1) - 1), where z = {predictor}"
        )
    return f"{response} = {predictor}"
