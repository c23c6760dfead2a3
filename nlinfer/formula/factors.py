"""One factor of a formula: its code, what it learned from the data, and its values."""

from __future__ import annotations

import ast
import builtins
import copy
import importlib
from collections.abc import Callable, Container, Iterable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.errors import DataError, FormulaError, InputError, listing
from nlinfer.formula.frame import Table, unknown_name
from nlinfer.formula.transforms import NAMESPACE, Labelled

#: Yields the data in pieces, afresh on each call.
Chunks = Callable[[], Iterable[Table]]


class _Module(NamedTuple):
    """Stands in for a module, which does not pickle."""

    name: str


class _Rewriter(ast.NodeTransformer):
    """Resolve each name in a factor's code to a column, a learned transform or a captured value."""

    def __init__(self, columns: Container[str], scope: Mapping[str, Any]) -> None:
        self.columns, self.scope = columns, scope
        self.inputs: list[str] = []
        self.captured: dict[str, Any] = {}
        self.transforms: list[tuple[type, str]] = []
        self.labelling = False

    def column(self, name: str) -> ast.expr:
        self.inputs.append(name)
        return ast.parse(f"_column({name!r}, {self.labelling})", mode="eval").body

    def lookup(self, name: str) -> Any:
        # A variable of the caller's that happens to be named C, I or log does not hide the function.
        if name in NAMESPACE and (name in ("C", "I", "Q") or not callable(self.scope.get(name))):
            return NAMESPACE[name]
        if name in self.scope:
            value = self.scope[name]
            self.captured[name] = _Module(value.__name__) if isinstance(value, ModuleType) else copy.deepcopy(value)
            return value
        if not hasattr(builtins, name):
            raise FormulaError(unknown_name(name, self.columns))  # type: ignore[arg-type]
        return None

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.columns:
            return self.column(node.id)
        self.lookup(node.id)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)  # type: ignore[return-value]
        if node.func.id in ("Q", "_Q"):
            return self.column(ast.literal_eval(node.args[0]))
        function, outer = self.lookup(node.func.id), self.labelling
        self.labelling = outer or function is Labelled
        node.args = [self.visit(arg) for arg in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        self.labelling = outer
        kind = getattr(function, "__patsy_stateful_transform__", None)
        if kind is not None:
            self.captured.pop(node.func.id, None)
            node.func = ast.Name("_learner.memorize_chunk")
            self.transforms.append((kind, ast.unparse(node)))
            node.func = ast.Name(f"_learned[{len(self.transforms) - 1}].transform")
        return node


class Factor:
    """A piece of Python between a formula's operators.

    Attributes
    ----------
    label : str
        Its name in parameter labels.
    inputs : list of str
        The columns that it reads.
    levels : tuple or None
        Its levels, if it is categorical.
    width : int
        Its number of columns, if it is numeric.
    """

    def __init__(
        self, label: str, code: str, columns: Container[str], scope: Mapping[str, Any], numeric: bool = False
    ) -> None:
        self.label, self.numeric = label, numeric
        self.levels: tuple[Any, ...] | None = None
        self.contrast: Any = None
        self.width = 1
        self._states: list[dict[str, Any]] = []
        self._source: str | None = None
        rewriter = _Rewriter(columns, scope)
        if code in columns and (code == label or code.isidentifier()) and (numeric or code.isidentifier()):
            rewriter.inputs.append(code)
        else:
            try:
                tree = ast.parse(code.strip(), mode="eval")
            except SyntaxError as error:
                raise FormulaError(
                    f"cannot read {label!r}: {error.msg}. Put an odd column name in `backticks`."
                ) from None
            self._source = ast.unparse(rewriter.visit(tree))
            if rewriter.inputs and self._source == f"_column({rewriter.inputs[0]!r}, False)":
                self._source = None
        self.inputs, self._captured, self._transforms = rewriter.inputs, rewriter.captured, rewriter.transforms

    def _run(self, source: str, table: Table, learner: Any = None) -> Any:
        def column(name: str, labelling: bool) -> pd.Series:
            values = table.columns[name]
            # Arithmetic on integers would overflow silently, but labels keep their type.
            return pd.Series(values.astype(float) if values.dtype.kind == "i" and not labelling else values, name=name)

        learned = []
        for (kind, _), state in zip(self._transforms, self._states, strict=False):
            learned.append(kind.__new__(kind))  # type: ignore[call-overload]
            vars(learned[-1]).update(state)  # patsy's transforms refuse to pickle, but their attributes do
        captured = {
            name: importlib.import_module(v.name) if isinstance(v, _Module) else v for name, v in self._captured.items()
        }
        try:
            with np.errstate(all="ignore"):
                return eval(
                    source, {**NAMESPACE, **captured, "_column": column, "_learned": learned, "_learner": learner}
                )
        except InputError:
            raise
        except Exception as error:
            raise FormulaError(f"cannot evaluate {self.label!r}: {error}") from error

    def _raw(self, table: Table) -> Any:
        """Return numbers, or a `Labelled` Categorical."""
        value = table.columns[self.inputs[0]] if self._source is None else self._run(self._source, table)
        if isinstance(value, Labelled):
            return value._replace(data=pd.Categorical(value.data))
        value = value if hasattr(value, "dtype") else np.asarray(value)
        if value.dtype.kind in "fiu" or (value.dtype.kind == "b" and self.numeric):
            return np.asarray(value, float)
        if self.numeric:
            raise DataError(
                f"{self.label!r} must be numeric, but holds labels such as {next(iter(value))!r}. Recode it as numbers."
            )
        return Labelled(pd.Categorical(value), levels=(False, True) if value.dtype.kind == "b" else None)

    def learn(self, chunks: Chunks) -> None:
        """Learn each transform's state, inner ones first, and then the levels or the width."""
        for kind, source in self._transforms:
            learner = kind()
            for table in chunks():
                self._run(source, table, learner)
            learner.memorize_finish()
            self._states.append(vars(learner))
        found: list[pd.Categorical] = []
        for table in chunks():
            value = self._raw(table)
            if not isinstance(value, Labelled):
                self.width = value.shape[1] if value.ndim == 2 else 1
                return
            self.contrast = value.contrast
            if value.levels is not None:
                self.levels = tuple(value.levels)
                return
            data = value.data
            found.append(data.categories[np.bincount(data.codes + 1, minlength=len(data.categories) + 1)[1:] > 0])
        self.levels = tuple(found[0] if len(found) == 1 else sorted(set().union(*found)))

    def values(self, table: Table) -> Array:
        """Return numbers, ``(width, n)``, or codes of the levels, ``(n,)``."""
        value, count = self._raw(table), len(table.index)
        data = value.data if isinstance(value, Labelled) else value
        if np.ndim(data) == 0 or len(data) != count:
            raise FormulaError(
                f"{self.label!r} has shape {np.shape(data)}, but must have one value for each of {count} rows."
            )
        if self.levels is not None:
            data = pd.Categorical(data)
            codes = np.append(pd.Index(self.levels, dtype=object).get_indexer(data.categories.astype(object)), -1)[
                data.codes
            ]
            table.refuse(
                codes < 0,
                data,
                f"{self.label!r} has a level that the fit did not see",
                f"Its levels are {listing(self.levels)}.",
            )
            return codes.astype(np.min_scalar_type(len(self.levels)))
        if isinstance(value, Labelled):
            raise DataError(f"{self.label!r} was numeric in the fit, but now holds labels. Recode it as numbers.")
        columns = np.ascontiguousarray(value.reshape(count, self.width).T)
        if not np.isfinite(columns).all():
            table.refuse(
                ~np.isfinite(columns).all(0),
                columns.sum(0),
                f"{self.label!r} is not finite",
                "Drop or correct such rows.",
            )
        return columns
