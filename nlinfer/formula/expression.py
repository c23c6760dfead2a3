"""Arithmetic written by the user, parsed through a whitelist and differentiated exactly."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy

from nlinfer.errors import FormulaError, listing

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "exp": sympy.exp,
    "log": sympy.log,
    "log10": lambda x: sympy.log(x, 10),
    "log2": lambda x: sympy.log(x, 2),
    "sqrt": sympy.sqrt,
    "abs": sympy.Abs,
}


def parse(text: str, resolve: Callable[[str], sympy.Expr]) -> sympy.Expr:
    """Return `text` as a SymPy expression, with `resolve` giving the meaning of each name."""

    def build(node: ast.AST) -> sympy.Expr:
        match node:
            case ast.Constant(value=int() | float() as number):
                return sympy.Rational(repr(number))
            case ast.Name(id=name):
                return resolve(name)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](build(left), build(right))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](build(operand))
            case ast.Call(
                func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="np"), attr=name), args=args, keywords=[]
            ):
                if name not in FUNCTIONS:
                    raise FormulaError(f"unknown function {name!r}; choose from {listing(FUNCTIONS, 60)}.")
                return FUNCTIONS[name](*map(build, args))
        raise FormulaError(f"{ast.unparse(node)!r} is not arithmetic on names, numbers and known functions.")

    try:
        return build(ast.parse(text.replace("^", "**").strip(), mode="eval").body)
    except SyntaxError as error:
        raise FormulaError(f"cannot read {text!r}: {error.msg}.") from None


def compile_functions(arguments: Sequence[sympy.Symbol], expressions: Sequence[sympy.Expr]) -> Callable[..., list[Any]]:
    """Return a NumPy function that evaluates `expressions` together, sharing their common parts."""
    return sympy.lambdify(arguments, list(expressions), "numpy", cse=True)
