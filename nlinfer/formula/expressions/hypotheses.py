"""Restrictions and derived quantities, written in terms of a fit's parameter names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nlinfer.core import Array, algebra
from nlinfer.core.restrictions import Quantities
from nlinfer.data.frame import unknown_name
from nlinfer.errors import FormulaError, InputError
from nlinfer.formula.expressions.syntax import check_length, parse_expression, with_constants

#: Text such as ``"a = 2 * b, c = 0"``, a list of such texts, a matrix R for ``R b = 0``, or ``(R, q)`` for ``R b = q``.
Hypothesis = str | Sequence[str] | ArrayLike | tuple[ArrayLike, ArrayLike]


def _substitute(text: str, names: Sequence[str]) -> str:
    """Replace each parameter's name, which may hold any characters, by ``_p`` and its position."""
    check_length(text)
    # Longest first, and blind to spacing, since patsy respaces code: I(x**2) is labelled I(x ** 2).
    order = sorted(range(len(names)), key=lambda i: -len(names[i]))
    options = (rf"`?(?P<_p{i}>" + r"\s*".join(map(re.escape, re.findall(r"\w+|\S", names[i]))) + ")`?" for i in order)
    pattern = rf"(?<![\w.])(?:{'|'.join(options)})(?![\w.\[(:])"
    return re.sub(pattern, lambda match: str(match.lastgroup), text)


def _restore(text: str, names: Sequence[str]) -> str:
    return re.sub(r"\b_p(\d+)\b", lambda match: names[int(match[1])], text)


def split_at_commas(text: str) -> list[str]:
    """Split a list at the commas that no bracket encloses."""
    depth = np.cumsum([(char in "([") - (char in ")]") for char in text])
    cuts = [-1, *(i for i, char in enumerate(text) if char == "," and depth[i] == 0), len(text)]
    return [text[start + 1 : stop] for start, stop in pairwise(cuts)]


def _equations(text: str) -> list[tuple[str, str]]:
    """Split ``"a = b = 0, (c = 1), d"`` into pairs of sides."""
    pairs: list[tuple[str, str]] = []
    for part in map(str.strip, split_at_commas(text)):
        sides = re.split(r"(?<![<>!=])==?", part)
        if sides[0].count("(") > sides[0].count(")"):
            sides = re.split(r"(?<![<>!=])==?", part[1:-1])
        pairs += pairwise([side.strip() for side in sides] + ["0"] * (len(sides) == 1))
    return pairs


@lru_cache(maxsize=256)
def compile_quantities(texts: tuple[str, ...], names: tuple[str, ...]) -> Quantities:
    """Compile expressions of the parameters."""
    symbols = [f"_p{i}" for i in range(len(names))]
    trees = []
    for text in texts:
        text = _substitute(text, names)
        if stray := re.search(
            r"\b[A-Za-z_][\w.:()]{0,200}\[[^\]]*\]|\b[A-Za-z_]\w*[:.][A-Za-z_]\w*(?![\w(])", text.replace("np.", "")
        ):
            raise FormulaError(unknown_name(_restore(stray[0], names), names, "parameter"))
        try:
            trees.append(with_constants(parse_expression(text)))
        except FormulaError as error:
            raise FormulaError(_restore(str(error), names)) from None
    used = [tuple(algebra.names(tree)) for tree in trees]
    for name in chain(*used):
        if name not in symbols:
            raise FormulaError(unknown_name(name, names, "parameter"))
    positions = [[symbols.index(name) for name in own] for own in used]
    functions = [algebra.differentiate(tree, own, own) for tree, own in zip(trees, used, strict=True)]

    def value_and_jacobian(params: Array) -> tuple[Array, Array]:
        values, jacobian = np.empty((len(params), len(trees))), np.zeros((len(params), len(trees), len(names)))
        with np.errstate(all="ignore"):
            for i, (function, own) in enumerate(zip(functions, positions, strict=True)):
                values[:, i], *slopes = function(*params.T[own])
                for j, slope in zip(own, slopes, strict=True):
                    jacobian[:, i, j] = slope
        return values, jacobian

    return Quantities(value_and_jacobian, all(algebra.degree(tree, symbols) <= 1 for tree in trees))


def compile_restrictions(hypothesis: Any, names: Sequence[str]) -> tuple[Quantities, list[str]]:
    """Read what must equal zero from text, a list of texts, a matrix R, or ``(R, q)``; label each restriction."""
    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if isinstance(texts, (list, tuple)) and texts and all(isinstance(text, str) for text in texts):
        equations = [equation for text in texts for equation in _equations(_substitute(text, names))]
        return compile_quantities(tuple(f"({a}) - ({b})" for a, b in equations), tuple(names)), [
            _restore(" = ".join(pair), names) for pair in equations
        ]
    matrix, constants = hypothesis if isinstance(hypothesis, tuple) and len(hypothesis) == 2 else (hypothesis, 0.0)
    matrix = np.atleast_2d(np.asarray(matrix, float))
    if matrix.ndim != 2 or matrix.shape[1] != len(names):
        raise InputError(
            f"a restriction matrix needs a column for each of the {len(names)} parameters; got shape {matrix.shape}."
        )
    constants = np.broadcast_to(np.ravel(constants), len(matrix)).astype(float)
    sides = [
        " + ".join(name if c == 1 else f"{c:g} * {name}" for c, name in zip(row, names, strict=True) if c)
        for row in matrix
    ]
    return Quantities.from_matrix(matrix, constants), [
        f"{side} = {c:g}" for side, c in zip(sides, constants, strict=True)
    ]
