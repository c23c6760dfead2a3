"""The Python of one factor, with its names resolved once and for all."""

from __future__ import annotations

import ast
import builtins
import pickle
import unicodedata
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.data.columns import is_number
from nlinfer.data.frame import Table, unknown_name
from nlinfer.errors import FormulaError
from nlinfer.formula.linear.transforms import NAMESPACE, FrozenSummary, label

_SUMMARIES = {"mean", "average", "median", "std", "var", "sum", "min", "max", "ptp", "quantile", "percentile", "len"}
_GAP_FILLERS = {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"}
#: R's functions, and how each is written here.
_FROM_R = {
    "offset": "Pass it beside the formula, as offset='column' or exposure='column'.",
    "ns": "A natural spline is cr(x, df=4).",
    "s": "A smooth term is cr(x, df=5) or bs(x, df=5).",
    "factor": "A factor is C(x).",
    "relevel": "Choose the baseline with C(x, Treatment('level')).",
    "cbind": "Give the successes as the response, and their number of tries as trials=.",
}


def _number(value: Any) -> Any:
    """Make an operand a float, since sums of booleans are logical and powers of integers overflow."""
    if isinstance(value, int):
        return float(value)
    return value.astype(float) if hasattr(value, "dtype") and value.dtype.kind in "iub" else value


def _own_function(name: str, value: Any) -> Any:
    """Return the caller's function that replaces ours of that `name`; None if it is only ours by another import."""
    if not callable(value):
        return None
    module = (getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]
    own_name = getattr(value, "__name__", None)
    if module in ("patsy", "sympy") or (module in ("math", "cmath", "numpy") and own_name == name):
        return None
    return getattr(np, str(own_name), value) if module == "math" else value  # math's take one number at a time


class _Rewriter(ast.NodeTransformer):
    """Resolve each name to a column, a learned transform or a captured value."""

    def __init__(self, tree: ast.AST, columns: Collection[str], scope: Mapping[str, Any]) -> None:
        self.columns, self.scope = columns, scope
        self.inputs: list[str] = []
        self.captured: dict[str, Any] = {}
        self.operands: set[str] = set()
        self.transforms: list[tuple[type, str]] = []
        self.calls: list[str] = []
        self.gap_filler: str | None = None
        self.opaque = self.labelling = self.setting = False
        self.bound = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        self.bound |= {node.id for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Store)}  # type: ignore[attr-defined]

    def find(self, name: str) -> str | None:
        if name in self.columns:
            return name
        # Python respells some letters in a name, such as the micro sign.
        respelled = (other for other in self.columns if unicodedata.normalize("NFKC", str(other)) == name)
        return None if name.isascii() else next(respelled, None)

    def column(self, name: str) -> ast.expr:
        if name not in self.columns:
            raise FormulaError(unknown_name(name, self.columns))
        self.inputs.append(name)
        return _call("_column", ast.Constant(name), ast.Constant(self.labelling))

    def lookup(self, name: str, called: bool) -> tuple[ast.expr, Any]:
        """Return the code for a name that is not a column, and its value."""
        value = self.scope.get(name)
        own = _own_function(name, value) if name in NAMESPACE else None
        variable = not called and not callable(value) and value is not np
        if name in self.scope and (name not in NAMESPACE or own is not None or variable):
            self.captured[name] = value = value if own is None else own
            if not (called or self.setting):
                self.operands.add(name)
            return ast.Subscript(ast.Name("_captured"), ast.Constant(name)), value
        if called and name in _FROM_R:
            raise FormulaError(f"{name}() is R's spelling. {_FROM_R[name]}")
        if name not in NAMESPACE and not hasattr(builtins, name):
            raise FormulaError(unknown_name(name, *((NAMESPACE, "function") if called else (self.columns,))))
        return ast.Name(name), NAMESPACE.get(name, getattr(builtins, name, None))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.bound:
            return node
        name = self.find(node.id)
        return self.lookup(node.id, called=False)[0] if name is None else self.column(name)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        dotted = ast.unparse(node)
        if dotted in self.columns:  # R's style, as in Sepal.Length
            return self.column(dotted)
        if isinstance(node.value, ast.Name) and node.value.id == "np" and hasattr(np, node.attr):
            return node
        self.opaque = True
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.opaque, count, outer = True, len(self.inputs), self.setting
        node.slice = self.visit(node.slice)
        # What a column indexes is a table to look values up in, even if it is as long as the data.
        self.setting |= len(self.inputs) > count
        node.value = self.visit(node.value)
        self.setting = outer
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        count = len(self.inputs)
        self.generic_visit(node)
        summed = isinstance(node.op, (ast.Add, ast.Sub)) and not self.labelling
        if (summed and len(self.inputs) > count) or (isinstance(node.op, ast.Pow) and not self.setting):
            node.left = _call("_number", node.left)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub) and not isinstance(node.operand, ast.Constant):
            node.operand = _call("_number", node.operand)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = getattr(node.func, "id", getattr(node.func, "attr", ""))
        if name in ("Q", "_Q") and len(node.args) == 1:
            quoted = node.args[0]
            given = self.scope.get(quoted.id) if isinstance(quoted, ast.Name) else getattr(quoted, "value", None)
            return self.column(str(given))
        text = ast.unparse(node)
        if text in self.columns:  # it depends on the order of the rows, and was computed from the whole frame
            return self.column(text)
        self.gap_filler = name if name in _GAP_FILLERS else self.gap_filler
        count = len(self.inputs)
        if isinstance(node.func, ast.Name) and name not in self.bound:
            node.func, function = self.lookup(name, called=True)
        else:
            function = getattr(np, name, None) if ast.unparse(node.func) == f"np.{name}" else None
            node.func = self.visit(node.func)
        self.rewrite_arguments(node, function is label)
        kind = getattr(function, "__patsy_stateful_transform__", None)
        reads = len(self.inputs) > count
        if reads and kind is None and not (isinstance(function, np.ufunc) or function in (label, NAMESPACE["I"])):
            self.opaque = True
            self.calls.append(text)
            if name.removeprefix("nan") in _SUMMARIES:
                kind, node = FrozenSummary, _call("", node)
        if kind is not None:
            node.func = ast.Name("_memorize")
            self.transforms.append((kind, ast.unparse(node)))
            node.func = ast.Name(f"_learned[{len(self.transforms) - 1}].transform")
        return node

    def rewrite_arguments(self, node: ast.Call, labelled: bool) -> None:
        outer = self.labelling, self.setting
        self.labelling |= labelled
        for i, argument in enumerate(node.args):
            contrast = labelled and i == 1 and getattr(argument, "id", "") in NAMESPACE
            self.setting = outer[1] or (labelled and i > 0)
            node.args[i] = argument if contrast else self.visit(argument)
        self.setting = True
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        self.labelling, self.setting = outer


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name), list(arguments), [])


class Code:
    """A Python expression over columns, with a copy of the caller's variables and functions that it uses.

    Attributes
    ----------
    inputs : list of str
        The columns that it reads.
    column : str or None
        The column, if it is no more than that.
    transforms : list of (type, str)
        Its stateful transforms, inner ones first, each with the code that feeds it.
    states : list of dict
        What those transforms have learned so far.
    opaque : bool
        Whether it calls anything that might look at more than one row at a time.
    calls : list of str
        Those calls, inner ones first.
    gap_filler : str or None
        A function in it that looks for missing values.
    """

    def __init__(self, label: str, text: str, columns: Collection[str], scope: Mapping[str, Any]) -> None:
        self.label = label
        try:
            tree = ast.parse(text.strip(), mode="eval")
        except SyntaxError as error:
            raise FormulaError(f"cannot read {label!r}: {error.msg}. Put an odd column name in `backticks`.") from None
        rewriter = _Rewriter(tree, columns, scope)
        self._source = ast.unparse(rewriter.visit(tree))
        self.inputs, self.transforms, self.opaque = rewriter.inputs, rewriter.transforms, rewriter.opaque
        self.calls, self.gap_filler = rewriter.calls, rewriter.gap_filler
        bare = self.inputs and self._source == f"_column({self.inputs[0]!r}, False)"
        self.column = self.inputs[0] if bare else None
        self.states: list[dict[str, Any]] = []
        self._operands, self._snapshot = rewriter.operands, b""
        if rewriter.captured:
            # Unlike a deep copy, this also takes a script's functions, with the variables that they use.
            import cloudpickle

            try:
                self._snapshot = cloudpickle.dumps(rewriter.captured)
            except (TypeError, pickle.PicklingError) as error:
                raise FormulaError(
                    f"cannot keep a copy of what {label!r} uses ({error}). Compute that column in the data instead."
                ) from None

    @cached_property
    def _captured(self) -> dict[str, Any]:
        return pickle.loads(self._snapshot) if self._snapshot else {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_captured"}

    def uses_own(self, text: str) -> bool:
        """Whether one of its `calls` starts with a function or a module of the caller's."""
        return text.partition("(")[0].partition(".")[0] in self._captured

    def variables(self) -> dict[str, Any]:
        """Return the caller's variables that it computes with, as opposed to functions and settings."""
        return {name: self._captured[name] for name in self._operands}

    def run(self, table: Table, learner: Any = None) -> Any:
        """Evaluate it, or feed the rows to the `learner` of the first transform that has not yet learned."""
        try:
            return self._run(table, learner, as_given=False)
        except (TypeError, IndexError):  # an index, a bit mask or an ordering of text needs the columns' own types
            return self._run(table, learner, as_given=True)

    def _run(self, table: Table, learner: Any, as_given: bool) -> Any:
        def column(name: str, labelling: bool) -> Any:
            values = table.columns[name]
            if is_number(values):
                # Arithmetic on integers would overflow silently, but labels keep their type.
                values = values.astype(float) if values.dtype.kind in "iu" and not (labelling or as_given) else values
                if not self.opaque:
                    return values
            elif name in table.texts and (self.opaque or as_given or len(self.inputs) > 1):
                values = np.asarray(values)  # text can be joined and mapped to numbers, which a Categorical cannot
            return pd.Series(values, name=name, copy=True)

        def memorize(*arguments: Any, **keywords: Any) -> None:
            # One bad row would spoil what is learned, and so every row.
            for argument in () if isinstance(learner, FrozenSummary) else arguments:
                if np.shape(argument)[:1] == table.index.shape and np.asarray(argument).dtype.kind == "f":
                    table.refuse_infinite(self.label, np.asarray(argument))
            learner.memorize_chunk(*arguments, **keywords)

        learned = []
        for (kind, _), state in zip(self.transforms, self.states, strict=False):
            learned.append(kind.__new__(kind))  # type: ignore[call-overload]
            vars(learned[-1]).update(state)  # patsy's transforms refuse to pickle, but their attributes do
        names = {"_captured": self._captured, "_column": column, "_learned": learned, "_memorize": memorize}
        source = self._source if learner is None else self.transforms[len(self.states)][1]
        with np.errstate(all="ignore"):
            return eval(source, {**NAMESPACE, **names, "_number": (lambda value: value) if as_given else _number})
