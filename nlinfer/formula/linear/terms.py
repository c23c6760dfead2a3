"""A formula's terms, as patsy parses them, less the spellings that would quietly mean nothing."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import Any

import patsy

from nlinfer.errors import FormulaError
from nlinfer.formula.linear.patsy_internals import Evaluator, parse_formula
from nlinfer.formula.linear.transforms import check_width

#: The labels of the factors that a term multiplies; the intercept has none.
Term = tuple[str, ...]

_QUOTED = re.compile(r"""`([^`]+)`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")


class _Evaluator(Evaluator):
    """Evaluates a tree from its leaves up, so that a long formula needs no deep recursion."""

    def run(self, tree: Any) -> Any:
        nodes = [tree]
        for node in nodes:
            nodes.extend(node.args[:1] if node.type == "**" else node.args)
        self.done: dict[int, Any] = {}
        for node in reversed(nodes):
            if len(node.args) == 2:
                self.check(node)
            self.done[id(node)] = super().eval(node, require_evalexpr=node is not tree)
        return self.done[id(tree)]

    def eval(self, tree: Any, require_evalexpr: bool = True) -> Any:
        return self.done[id(tree)]

    def check(self, node: Any) -> None:
        text, left = _unquote(node.origin.relevant_code()), self.done[id(node.args[0])].terms
        if node.type == "**":
            power = node.args[1].token.extra if node.args[1].type == "NUMBER" else ""
            if len(left) == 1 or not power.isdigit():
                raise FormulaError(f"in a formula, {text!r} crosses terms and is not a power. Write I({text}).")
            check_width(text, sum(math.comb(len(left), k + 1) for k in range(min(int(power), len(left)))))
            return
        right = self.done[id(node.args[1])].terms
        if node.type == "~" and node.args[0].type != "PYTHON_EXPR":
            side = _unquote(node.args[0].origin.relevant_code())
            raise FormulaError(f"the left of '~' must be one response. For arithmetic, write I({side}).")
        if node.type in ("*", ":", "/") and len(left) == 1 and left == right:
            raise FormulaError(
                f"in a formula, {text!r} is the same as one of its sides. For a square, write I(x ** 2)."
            )
        if node.type in ("*", ":"):
            check_width(text, len(left) * len(right))
        if node.type == "-" and right and not set(left) & set(right):
            raise FormulaError(
                f"in a formula, '-' removes a term, and {text!r} has no {_unquote(right[0].name())!r} to remove. "
                "Wrap a difference in I(...), and put a column's name that has a hyphen in `backticks`."
            )


def _unquote(code: str) -> str:
    return re.sub(r"""\b_Q\((['"])(.*?)\1\)""", r"`\2`", code)


def _bars(formula: str) -> list[int]:
    """Return where a formula has a ``|`` outside all brackets."""
    plain = _QUOTED.sub(lambda match: "_" * len(match[0]), formula)
    places, depth = [], 0
    for match in re.finditer(r"[(\[{}\])|]", plain):
        if match[0] in "([{":
            depth += 1
        elif match[0] != "|":
            depth = max(depth - 1, 0)
        elif not depth:
            places.append(match.start())
    return places


def split_absorbed(formula: str) -> tuple[str, str | None]:
    """Return a formula without its absorbed terms, and the text of those if there are any."""
    places = _bars(formula) if "|" in formula else []
    if not places:
        return formula, None
    text, absorbed = formula[: places[0]], formula[places[0] + 1 :]
    if len(places) > 1 or "~" in absorbed or not absorbed.strip() or text.rstrip().endswith("~"):
        raise FormulaError(
            f"{formula!r} must have one '|', between the regressors and the factors to absorb, as in "
            "'y ~ x | firm + year'. For Python's 'or', write I(a | b)."
        )
    if re.search(r"\^|\w\[", _QUOTED.sub("_", absorbed)):
        raise FormulaError(
            f"cannot absorb {absorbed.strip()!r}. Write a:b for the combinations of two factors, and put a slope for "
            "each level before the '|', as C(firm):x."
        )
    return text, absorbed


def refuse_bar(formula: str) -> None:
    """Refuse absorbed terms in the formula of a model that cannot absorb."""
    if "|" in formula and _bars(formula):
        raise FormulaError(
            f"the '|' in {formula!r} would absorb effects, which only ols, poisson and the other models of a linear "
            "predictor do. Write the factor as C(firm), or in a curve as params={'a': '~ C(firm)'}. For Python's "
            "'or', write I(a | b)."
        )


@lru_cache(maxsize=256)
def parse_terms(formula: str) -> tuple[list[Term], list[Term], dict[str, str]]:
    """Return the terms on the left and on the right of a formula, and each factor's code by label."""
    refuse_bar(formula)
    if "^" in _QUOTED.sub("", formula):
        raise FormulaError(f"'^' is not a power in {formula!r}. Write I(x ** 2) for a square, as in Python.")
    if re.search(r"[~+*(]\s*\.\s*($|[-+*)])", _QUOTED.sub("_", formula)):
        raise FormulaError(
            "'.' for all other columns is R's spelling. Name them, as in 'y ~ ' + ' + '.join(data.columns.drop('y'))."
        )
    if re.search(r"\bas\.factor\(", formula):
        raise FormulaError("as.factor() is R's spelling. A factor is C(x).")
    quoted = _QUOTED.sub(lambda match: f"_Q({match[1]!r})" if match[1] else match[0], formula)
    try:
        description = _Evaluator().run(parse_formula(quoted))
    except patsy.PatsyError as error:
        raise FormulaError(
            f"cannot read the formula. Wrap arithmetic in I(...), and put an odd column name in `backticks`: {error}"
        ) from None
    codes: dict[str, str] = {}

    def label(code: str) -> str:
        text = _unquote(code)
        text = text[1:-1] if re.fullmatch("`[^`]*`", text) else text
        codes[text] = code
        return text

    left, right = (
        list(dict.fromkeys(tuple(label(f.code) for f in term.factors) for term in side))
        for side in (description.lhs_termlist, description.rhs_termlist)
    )
    return left, right, codes
