"""Variance functions, by name or written in terms of ``mu``, and a variance for each level of a column."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import Call, calls, names
from nlinfer.core.curves import Expression
from nlinfer.core.nuisance import Nuisance
from nlinfer.errors import InputError
from nlinfer.formula.expressions.syntax import parse_expression, with_constants, write_expression
from nlinfer.solvers.variance_function import VarianceFunction


class _Named(NamedTuple):
    """A variance function of the mean over its median, with its parameters' starts and bounds."""

    text: str
    start: tuple[float, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]


#: No standard deviation is known to follow a power of the mean beyond this, and larger ones overflow the weights.
_MOST_POWER = 4.0
_NAMED = {
    "power": _Named("abs(mu) ** (2 * power)", (0.0,), (-_MOST_POWER,), (_MOST_POWER,)),
    "const_power": _Named("(const + abs(mu) ** power) ** 2", (0.3, 1.0), (0.0, 0.0), (1e6, _MOST_POWER)),
}


@dataclass(frozen=True, eq=False)
class WrittenVariance(VarianceFunction):
    """A variance function that can describe itself. `text` is how the user asked for it."""

    text: str = ""

    def notes(self, state: Array) -> list[str]:
        texts = {name: f"{value[0]:.4g}" for name, value in self.values(state).items()}
        variance = calls(self.curve.tree, "log")[0].args[0]
        return [f"The variance is proportional to {write_expression(variance, texts)}."]

    def explain_failure(self) -> str:
        return (
            f"variance={self.text!r} is not positive at every fitted mean, as where a mean is zero, so "
            "some rows would have infinite weight. Use variance='const_power', or leave those rows out."
        )


def read_strata(text: object) -> str | None:
    """Return the column in ``"~ column"``; None for a variance of any other form."""
    if not (isinstance(text, str) and text.lstrip().startswith("~")):
        return None
    match = re.fullmatch(r"\s*~\s*(?:C\(\s*)?(?:`([^`]+)`|([\w.]+))\s*\)?\s*", text)
    if not match:
        raise InputError(
            f"variance={text!r} must name one column, as in '~ instrument'. Join several in a column of the data."
        )
    return match[1] or match[2]


def read_variance(text: str) -> Nuisance:
    """Return a named variance function, or one written in mu, whose other names are its parameters."""
    named = _NAMED.get(str(text))
    tree = with_constants(parse_expression(named.text if named else text)) if isinstance(text, str) else 0.0
    if "mu" not in names(tree):
        raise InputError(
            "variance must be 'power', 'const_power' or an expression in mu, such as 'mu**2', or a column, "
            f"such as '~ instrument'; got {text!r}."
        )
    parameters = ("log scale", *(name for name in names(tree) if name != "mu"))
    curve = Expression(Call("+", (parameters[0], Call("log", (tree,)))), parameters, ("mu",))
    if named is None:
        return WrittenVariance(curve, np.ones(len(parameters)), text=text)
    bounds = np.array([[-np.inf, *named.lower], [np.inf, *named.upper]])
    return WrittenVariance(curve, np.array([0.0, *named.start]), bounds, relative=True, text=text)
