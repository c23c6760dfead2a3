"""Arithmetic as a tree, differentiated exactly and compiled to NumPy.

SymPy could do this, but takes as long to compile one curve as fifty small fits take, and cannot
give the limit of a derivative where a product is zero times infinity.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from nlinfer.core import Array


class Call(NamedTuple):
    """An operator or a function, applied to arguments."""

    op: str
    args: tuple[Node, ...]


#: A number, a name, or a call.
Node = float | str | Call


class Rule(NamedTuple):
    """A function, and its slope in each argument: text in the arguments u, v and w, and the value f."""

    function: Callable[..., Any]
    slopes: tuple[str, ...]


def _test(function: Callable[..., Any]) -> Rule:
    return Rule(lambda u, v: 1.0 * function(u, v), ("0", "0"))


def _voigt_slope(which: int) -> Rule:
    """Return the slope of SciPy's Voigt profile in one argument, from that of the Faddeeva function w."""

    def slope(x: Any, sd: Any, hwhm: Any) -> Any:
        position = np.add(x, 1j * hwhm)
        z = position / (np.sqrt(2) * sd)
        w, scale = special.wofz(z), np.sqrt(2 * np.pi) * sd
        change = 2j / np.sqrt(np.pi) - 2 * z * w
        # Far out those terms cancel, and w's asymptotic series is the more accurate.
        far, t = np.abs(z) > _FAR_IN_VOIGT, (sd / position) ** 2
        if which == 1:
            series = 2j / np.pi * sd / position**3 * (1 + t * (6 + t * (45 + 420 * t)))
            return np.where(far, series, -(w + z * change) / (scale * sd)).real
        series = -1j / np.pi / position**2 * (1 + t * (3 + t * (15 + 105 * t)))
        along = np.where(far, series, change / (np.sqrt(2) * sd * scale))
        return along.real if which == 0 else -along.imag

    return Rule(slope, ("0", "0", "0"))  # no second derivative is taken


#: Here the series and the exact form of the Voigt profile's slopes both keep about nine digits.
_FAR_IN_VOIGT = 30

ARITHMETIC = ("+", "-", "*", "/", "neg")
OPERATORS = {
    "+": Rule(np.add, ("1", "1")),
    "-": Rule(np.subtract, ("1", "-1")),
    "*": Rule(np.multiply, ("v", "u")),
    "/": Rule(np.divide, ("1 / v", "-1 * f / v")),
    "**": Rule(np.power, ("v * u ** (v - 1)", "f * log(u)")),
    "neg": Rule(np.negative, ("-1",)),
    "<": _test(np.less),
    "<=": _test(np.less_equal),
    ">": _test(np.greater),
    ">=": _test(np.greater_equal),
    "==": _test(np.equal),
    "!=": _test(np.not_equal),
    "&": _test(np.logical_and),
    "|": _test(np.logical_or),
}

FUNCTIONS = {
    "exp": Rule(np.exp, ("f",)),
    "expm1": Rule(np.expm1, ("exp(u)",)),
    "log": Rule(np.log, ("1 / u",)),
    "log10": Rule(np.log10, ("1 / log(10) / u",)),
    "log2": Rule(np.log2, ("1 / log(2) / u",)),
    "log1p": Rule(np.log1p, ("1 / (1 + u)",)),
    "sqrt": Rule(np.sqrt, ("0.5 / f",)),
    "abs": Rule(np.abs, ("sign(u)",)),
    "sign": Rule(np.sign, ("0",)),
    "sin": Rule(np.sin, ("cos(u)",)),
    "cos": Rule(np.cos, ("-1 * sin(u)",)),
    "tan": Rule(np.tan, ("1 + f * f",)),
    "arcsin": Rule(np.arcsin, ("1 / sqrt(1 - u * u)",)),
    "arccos": Rule(np.arccos, ("-1 / sqrt(1 - u * u)",)),
    "arctan": Rule(np.arctan, ("1 / (1 + u * u)",)),
    "arctan2": Rule(np.arctan2, ("v / (u * u + v * v)", "-1 * u / (u * u + v * v)")),
    "sinh": Rule(np.sinh, ("cosh(u)",)),
    "cosh": Rule(np.cosh, ("sinh(u)",)),
    "tanh": Rule(np.tanh, ("1 / cosh(u) ** 2",)),
    "arcsinh": Rule(np.arcsinh, ("1 / sqrt(u * u + 1)",)),
    "arccosh": Rule(np.arccosh, ("1 / sqrt(u * u - 1)",)),
    "arctanh": Rule(np.arctanh, ("1 / (1 - u * u)",)),
    "erf": Rule(special.erf, (f"{2 / np.pi**0.5} * exp(-1 * u * u)",)),
    "erfc": Rule(special.erfc, (f"-{2 / np.pi**0.5} * exp(-1 * u * u)",)),
    "expit": Rule(special.expit, ("f * expit(-1 * u)",)),
    "logit": Rule(special.logit, ("1 / (u * (1 - u))",)),
    "gamma": Rule(special.gamma, ("f * polygamma(0, u)",)),
    "gammaln": Rule(special.gammaln, ("polygamma(0, u)",)),
    "polygamma": Rule(special.polygamma, ("0", "polygamma(u + 1, v)")),
    "voigt_shape": Rule(special.voigt_profile, tuple(f"voigt_slope{i}(u, v, w)" for i in range(3))),
    "minimum": Rule(np.minimum, ("u <= v", "u > v")),
    "maximum": Rule(np.maximum, ("u >= v", "u < v")),
    "where": Rule(np.where, ("0", "u != 0", "u == 0")),
}

# "chain" is the product of the chain rule, which `Tape.compile` can take to its limit.
RULES = {**OPERATORS, **FUNCTIONS, "chain": OPERATORS["*"]}
RULES |= {f"voigt_slope{i}": _voigt_slope(i) for i in range(3)}
_INFIX = {"+": "+", "-": "-", "*": "*", "/": "/", "**": "**", "chain": "*"}


def walk(node: Node) -> Iterator[Node]:
    """Yield a node and all below it, in the order written."""
    yield node
    if isinstance(node, Call):
        for arg in node.args:
            yield from walk(arg)


def names(node: Node) -> list[str]:
    """Return the names in a tree, in the order written."""
    return list(dict.fromkeys(leaf for leaf in walk(node) if isinstance(leaf, str)))


def calls(node: Node, *ops: str) -> list[Call]:
    """Return the calls of any of `ops` in a tree."""
    return [part for part in walk(node) if isinstance(part, Call) and part.op in ops]


def substitute(node: Node, values: Mapping[str, Node]) -> Node:
    """Replace names by other trees."""
    if isinstance(node, Call):
        return Call(node.op, tuple(substitute(arg, values) for arg in node.args))
    return values.get(node, node) if isinstance(node, str) else node


def evaluate(node: Node, values: Mapping[str, Any]) -> Any:
    """Return a tree's value, without the cost of compiling it."""
    if isinstance(node, Call):
        return RULES[node.op].function(*(evaluate(arg, values) for arg in node.args))
    return values[node] if isinstance(node, str) else node


def degree(node: Node, chosen: Sequence[str]) -> int:
    """Return 0 if a tree is free of the `chosen` names, 1 if it is affine in them jointly, and otherwise more."""
    if not isinstance(node, Call):
        return int(node in chosen)
    parts = [degree(arg, chosen) for arg in node.args]
    if node.op == "*":
        return sum(parts)
    if node.op in ("+", "-", "neg") or (node.op == "/" and not parts[1]) or (node.op == "where" and not parts[0]):
        return max(parts)
    return 2 * any(parts)


def _limit(u: Array, v: Array) -> Array:
    """Multiply, with zero times anything being zero, as it is for ``x**h * log(x)`` at zero."""
    product = u * v
    return np.where(product == product, product, 0.0)


_SYMBOLS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.BitAnd: "&", ast.BitOr: "|"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}


def from_python(node: ast.AST) -> Node:
    """Convert Python's own tree. Anything but arithmetic and plain calls raises a `SyntaxError`."""
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id=name):
            return name
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return from_python(operand)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            inner = from_python(operand)
            return -inner if isinstance(inner, float) else Call("neg", (inner,))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _SYMBOLS:
            return Call(_SYMBOLS[type(op)], (from_python(left), from_python(right)))
        case ast.Compare(left=left, ops=[test], comparators=[right]) if type(test) in _SYMBOLS:
            return Call(_SYMBOLS[type(test)], (from_python(left), from_python(right)))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
            return Call(name, tuple(map(from_python, args)))
    raise SyntaxError(f"{ast.unparse(node)} is not arithmetic on names, numbers and known functions")


@cache
def template(text: str) -> Node:
    """Return the tree of an expression of this package's own."""
    return from_python(ast.parse(text, mode="eval").body)


class Tape:
    """A list of steps, each recorded once. A value is a number, or the name of an argument or of a step."""

    def __init__(self, arguments: Sequence[str]) -> None:
        # The generated code holds only these made-up names, never a user's text.
        self._arguments = {name: f"a{i}" for i, name in enumerate(arguments)}
        self._steps: dict[Call, str] = {}

    def record(self, node: Node, values: Mapping[str, Node] | None = None) -> Node:
        """Record a tree of the arguments, or of other `values`; return its value."""
        if isinstance(node, Call):
            return self._apply(node.op, *(self.record(arg, values) for arg in node.args))
        return (values or self._arguments)[node] if isinstance(node, str) else node

    def _apply(self, op: str, *args: Node) -> Node:
        if all(isinstance(arg, float) for arg in args):
            with np.errstate(all="ignore"):
                return float(RULES[op].function(*args))
        if (op in ("*", "chain", "/", "**") and args[1] == 1) or (op == "+" and args[1] == 0):
            return args[0]
        if (op in ("*", "chain") and args[0] == 1) or (op == "+" and args[0] == 0):
            return args[1]
        if op == "chain" and 0 in args:
            return 0.0
        if op == "**" and args[1] in (2, 3, 4):  # products are many times faster than a general power
            return self._apply("*", self._apply("**", args[0], args[1] - 1), args[0])
        return self._steps.setdefault(Call(op, args), f"t{len(self._steps)}")

    def gradient(self, value: Node, wanted: Sequence[str]) -> list[Node]:
        """Record the derivatives of `value` in the `wanted` arguments, by the chain rule from the top down."""
        steps = list(self._steps.items())
        varying: set[Node] = {self._arguments[name] for name in wanted}
        for call, step in steps:
            if varying.intersection(call.args):
                varying.add(step)
        slopes: dict[Node, Node] = {value: 1.0}
        for call, step in reversed(steps):
            values = {"f": step, **dict(zip("uvw", call.args, strict=False))}
            for arg, text in zip(call.args, RULES[call.op].slopes, strict=True):
                if step in slopes and arg in varying:
                    term = self._apply("chain", slopes[step], self.record(template(text), values))
                    slopes[arg] = self._apply("+", slopes.get(arg, 0.0), term)
        return [slopes.get(self._arguments[name], 0.0) for name in wanted]

    def compile(self, outputs: Sequence[Node], limits: bool = False) -> Callable[..., list[Any]]:
        """Return a function from NumPy values of the arguments to the `outputs`, of which a constant stays a float.

        With `limits`, which is slower, a chain of derivatives that has a zero link is zero.
        """
        scope: dict[str, Any] = {"inf": np.inf, "nan": np.nan}
        needed, lines = set(outputs), [f"return [{', '.join(map(str, outputs))}]"]
        for call, step in reversed(self._steps.items()):
            if step not in needed:
                continue
            # Freed at their last use, the temporaries of a block stay in cache.
            lines += [f"del {arg}" for arg in dict.fromkeys(call.args) if isinstance(arg, str) and arg not in needed]
            needed.update(call.args)
            args, careful = [f"({arg})" for arg in call.args], limits and call.op == "chain"
            if call.op in _INFIX and not careful:
                lines.append(f"{step} = {_INFIX[call.op].join(args)}")
            else:
                scope[f"f{step}"] = _limit if careful else RULES[call.op].function
                lines.append(f"{step} = f{step}({', '.join(args)})")
        exec("\n    ".join([f"def function({', '.join(self._arguments.values())}):", *reversed(lines)]), scope)
        return scope["function"]


@lru_cache(maxsize=512)
def differentiate(
    node: Node, arguments: tuple[str, ...], wanted: tuple[str, ...], limits: bool = False
) -> Callable[..., list[Any]]:
    """Compile a function of the `arguments` that returns a tree's value, then its slope in each `wanted` one."""
    tape = Tape(arguments)
    value = tape.record(node)
    return tape.compile([value, *tape.gradient(value, wanted)], limits)
