"""Arithmetic written by the user: read through a whitelist, never run as Python, and written back."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nlinfer.core.algebra import FUNCTIONS, OPERATORS, RULES, Call, Node, from_python, substitute, template
from nlinfer.data.frame import unknown_name
from nlinfer.errors import FormulaError
from nlinfer.formula.expressions.named_curves import CURVES

MAX_LENGTH = 10_000
MAX_DEPTH = 150

#: A name, which may be in backticks, or text in quotes.
_NAME = re.compile(r"""`([^`]+)`|(?<![\w.])[^\W\d]\w*(?:\.\w+)*|('[^'`]*'|"[^"`]*")""")
_TEXT_TEST = re.compile(r"""(.+?) ([=!])= ('[^']*'|"[^"]*")""", re.DOTALL)
_MODULE = re.compile(r"^(np|numpy|math|(scipy\.)?special)\.")
_ALIASES = {
    "ln": "log",
    "power": "**",
    "pow": "**",
    "absolute": "abs",
    "fabs": "abs",
    "min": "minimum",
    "max": "maximum",
}
_ALIASES |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}


class TextTest(NamedTuple):
    """Whether a column is `equal` to some text, or is not."""

    column: str
    equal: bool
    text: str


def text_test(name: str) -> TextTest | None:
    """Return the comparison that a leaf stands for, if any. A tree holds ``kind == 'A'`` as one name."""
    match = _TEXT_TEST.fullmatch(name)
    return TextTest(match[1], match[2] == "=", match[3][1:-1]) if match else None


def check_length(text: str) -> None:
    """Refuse an expression far longer than any model."""
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"the expression has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. Shorten it.")


def _call(name: str, args: tuple[Node, ...]) -> Call:
    op = _MODULE.sub("", name)
    op = _ALIASES.get(op, op)
    if op in CURVES:
        wanted = CURVES[op].arguments
    elif op in FUNCTIONS or op == "**":
        wanted = ("x", "y", "z")[: len(RULES[op].slopes)]
    else:
        raise FormulaError(unknown_name(name, [*FUNCTIONS, *CURVES], "function") + " To multiply, write '*'.")
    if len(args) != len(wanted):
        raise FormulaError(
            f"{name} takes {len(wanted)} argument(s), as in {name}({', '.join(wanted)}); got {len(args)}."
        )
    return Call(op, args)


@lru_cache(maxsize=512)
def read_expression(text: str) -> Node:
    """Return the tree of `text`, in which named curves are still calls."""
    check_length(text)
    # Python sees only placeholders, so a name may be quoted or a keyword, and keeps its exact characters.
    words: list[str] = []
    quoted: set[Node] = set()

    def hide(match: re.Match[str]) -> str:
        placeholder = f"_{len(words)}_"
        words.append(match[1] or match[0])
        if match[2]:
            quoted.add(placeholder)
        return placeholder

    def restore(node: Node, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise RecursionError
        if not isinstance(node, Call):
            if node in quoted:
                raise SyntaxError("text can only be compared with a column")
            return words[int(node[1:-1])] if isinstance(node, str) else node
        if node.op in ("==", "!=") and all(isinstance(arg, str) for arg in node.args) and quoted & {*node.args}:
            column, label = sorted(node.args, key=lambda arg: arg in quoted)
            return f"{restore(column, depth)} {node.op} {words[int(str(label)[1:-1])]}"
        args = tuple(restore(arg, depth + 1) for arg in node.args)
        return Call(node.op, args) if node.op in OPERATORS else _call(words[int(node.op[1:-1])], args)

    shown = repr(text if len(text) < 200 else text[:200] + "...")
    try:
        source = " ".join(_NAME.sub(hide, text).replace("^", "**").split())
        if "#" in source:
            raise SyntaxError("it holds a '#'")
        tree = restore(from_python(ast.parse(source, mode="eval").body), 0)
    except (RecursionError, MemoryError):
        raise FormulaError(f"{shown} nests more than {MAX_DEPTH} operations. Simplify it.") from None
    except FormulaError:
        raise
    except (SyntaxError, OverflowError, ValueError) as error:
        reason = re.sub(r"\b_(\d+)_\b", lambda match: words[int(match[1])], str(error.args[0]))
        hint = "Write products with '*', conditions as where(x < c, a, b), and odd column names in `backticks`."
        if re.search("['\"]", text):
            hint = (
                "Write where((kind == 'A') & (x > 0), a, b). "
                "To let a parameter differ between labelled groups, pass params={'a': '~ group'}."
            )
        raise FormulaError(f"cannot read {shown}: {reason[:200].rstrip('.')}. {hint}") from None
    _measure(tree)
    return tree


def _measure(node: Node) -> tuple[int, float | None]:
    """Return a tree's size once named curves are expanded, and its value if constant; refuse absurd ones."""
    if isinstance(node, str):
        return 1, None
    size, value = 1, node
    if isinstance(node, Call):
        sizes, values = zip(*map(_measure, node.args), strict=True)
        size = (1 + sum(sizes)) * (4 if node.op in CURVES else 1)
        if size > MAX_LENGTH:
            raise FormulaError(f"the expression expands to more than {MAX_LENGTH:,} operations. Simplify it.")
        if None in values or node.op in CURVES:
            return size, None
        with np.errstate(all="ignore"):
            value = RULES[node.op].function(*values)
    if not np.isfinite(value):
        raise FormulaError(f"the constant {write_expression(node)[:200]} is not a finite number. Correct it.")
    return size, float(value)  # type: ignore[arg-type]


def substitute_curves(node: Node) -> Node:
    """Replace named curves by their definitions."""
    if not isinstance(node, Call):
        return node
    args = tuple(map(substitute_curves, node.args))
    if node.op not in CURVES:
        return Call(node.op, args)
    return substitute(template(CURVES[node.op].text), dict(zip(CURVES[node.op].arguments, args, strict=True)))


def parse_expression(text: str) -> Node:
    """Return the tree of `text`, with only operators and elementary functions in it."""
    return substitute_curves(read_expression(text))


def with_constants(node: Node, columns: Container[str] = ()) -> Node:
    """Give pi and NumPy's e their values, unless they are columns."""
    known = {"pi": np.pi} | {f"{m}.{name}": getattr(np, name) for m in ("np", "numpy", "math") for name in ("pi", "e")}
    return substitute(node, {name: value for name, value in known.items() if name not in columns})


_LEVELS = {"|": 1, "&": 1, "+": 2, "-": 2, "*": 3, "/": 3, "neg": 3, "**": 5}
_ATOM = 6
_TEX = {"*": r"\cdot", "<=": r"\le", ">=": r"\ge", "==": "=", "!=": r"\ne", "&": r"\wedge", "|": r"\vee"}
_ESCAPES = {char: "\\" + char for char in "_%&#${} "} | {"\\": r"\backslash ", "^": r"\hat{}", "~": r"\sim "}


def _leaf(text: str, latex: bool) -> tuple[str, int]:
    number = re.fullmatch(r"(-?[\d.]+)(?:e([-+]?\d+))?", text)
    level = _LEVELS["neg"] if text.startswith("-") else _ATOM
    if not latex:
        return text, level
    if number:
        return (rf"{number[1]} \times 10^{{{int(number[2])}}}", _LEVELS["*"]) if number[2] else (text, level)
    if text in ("pi", "np.pi"):
        return r"\pi", level
    return (
        text if len(text) == 1 and text.isalpha() else rf"\mathrm{{{text.translate(str.maketrans(_ESCAPES))}}}"
    ), level


def write_expression(node: Node, values: Mapping[str, str] | None = None, latex: bool = False) -> str:
    """Return a tree as text or as LaTeX mathematics, in the order written, with `values` in place of names."""

    def group(text: str) -> str:
        return rf"\left({text}\right)" if latex else f"({text})"

    def part(node: Node, least: int = 0) -> str:
        text, level = visit(node)
        return group(text) if level < least else text

    def visit(node: Node) -> tuple[str, int]:
        if isinstance(node, str) and (test := text_test(node)):
            sign, label = "==" if test.equal else "!=", node[len(test.column) + 4 :]
            return f"{part(test.column)} {_TEX[sign] if latex else sign} {_leaf(label, latex)[0]}", 0
        if isinstance(node, str):
            plain = latex or all(piece.isidentifier() for piece in node.split("."))
            return _leaf((values or {}).get(node, node if plain else f"`{node}`"), latex)
        if not isinstance(node, Call):
            return _leaf(f"{node:.15g}", latex)
        op, args, level = node.op, node.args, _LEVELS.get(node.op, 0)
        if op not in OPERATORS:
            inside = ", ".join(map(part, args))
            if latex and op == "sqrt":
                return rf"\sqrt{{{inside}}}", _ATOM
            return _leaf(op, latex)[0] + group(inside), _ATOM
        if op == "neg":
            text = part(args[0], level)
            return (text[1:] if text.startswith("-") else f"-{text}"), level
        if latex and op == "/":
            return rf"\frac{{{part(args[0])}}}{{{part(args[1])}}}", level + 1
        if op == "**":
            base = part(args[0], _ATOM)
            return (f"{base}^{{{part(args[1])}}}" if latex else f"{base}**{part(args[1], level)}"), level
        left, right = part(args[0], max(level, 1)), part(args[1], level + 1)
        if op in "+-" and right.startswith("-"):
            op, right = "-" if op == "+" else "+", right[1:]
        return f"{left} {_TEX.get(op, op) if latex else op} {right}", level

    return part(node)
