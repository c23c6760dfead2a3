"""Per-row arguments that are expressions in columns, such as ``weights="1 / conc**2"``.

They are parsed as curves are, and never run as Python. A column's own name always stands for that column.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import Node, evaluate, names
from nlinfer.data.columns import Cleaned, is_number
from nlinfer.data.frame import Frame, unknown_name
from nlinfer.errors import DataError, FormulaError, listing
from nlinfer.formula.expressions.syntax import parse_expression, with_constants

#: A column compared with quoted text; or any other name in backticks, whose characters are then passed over.
_TEXT_TEST = re.compile(r"""(`[^`]+`|[^\W\d]\w*)\s*([=!]=)\s*('[^']*'|"[^"]*")|`[^`]+`""")
#: Text without any of these was meant as a column's name.
_OPERATOR = re.compile(r"[-+*/^(<>=`]")


class _LabelTest(NamedTuple):
    """Whether a column of labels is, or is not, one of them."""

    column: str
    equal: bool
    label: str

    def of(self, values: Any) -> Array:
        labels = [str(label) for label in getattr(values, "categories", ())]
        if not labels and len(values) and is_number(values) and not np.isnan(values).all():
            raise DataError(f"{self.column!r} holds numbers, so compare it with {self.label} without quotes.")
        return 1.0 * ((np.asarray(values, object).astype(str) == self.label) == self.equal)


def _refuse_terms(text: str, columns: Collection[str]) -> None:
    """Refuse clusters that are written as a formula's terms, whose labels would be added or multiplied."""
    parts = [part.strip() for part in re.split(r"[+*:^]", text.removeprefix("~"))]
    if len(parts) > 1 and all(part in columns for part in parts):
        raise DataError(
            f"cluster={text!r} would do arithmetic on the labels. For clusters in several ways, pass "
            f"cluster={parts!r}; for their combinations, cluster=data.groupby({parts!r}).ngroup()."
        )


@dataclass(frozen=True)
class ColumnExpression:
    """Arithmetic on columns, in which a column of labels may be compared with text."""

    text: str
    tree: Node
    tests: dict[str, _LabelTest]

    @classmethod
    def parse(cls, text: str, columns: Collection[str]) -> ColumnExpression:
        """Read `text`, which may be the bare name of one of `columns`."""
        if text in columns or not _OPERATOR.search(text):
            return cls(text, text, {})
        tests: dict[str, _LabelTest] = {}

        def set_aside(match: re.Match[str]) -> str:
            if match[1] is None:
                return match[0]
            name = match[0].replace("`", '"')
            tests[name] = _LabelTest(match[1].strip("`"), match[2] == "==", match[3][1:-1])
            return f"`{name}`"

        return cls(text, with_constants(parse_expression(_TEXT_TEST.sub(set_aside, text)), columns), tests)

    @classmethod
    def of(cls, role: str, text: str, columns: Collection[str]) -> ColumnExpression:
        """Read the argument named `role`, refusing one that needs more than `columns`."""
        if role == "cluster":
            _refuse_terms(text, columns)
        try:
            expression = cls.parse(text, columns)
        except FormulaError as error:
            reason = str(error).partition(" To let a parameter")[0]  # that advice is for curves
            hint = " Join conditions as in (x > 0) & (g == 'a')." if re.search(r"\b(and|or)\b|[&|]", text) else ""
            raise DataError(f"{unknown_name(text, columns)} Nor is {role} an expression: {reason}{hint}") from None
        for name in expression.inputs:
            if name not in columns:
                raise DataError(("" if name == text else f"in {role}={text!r}, ") + unknown_name(name, columns))
        return expression

    @property
    def inputs(self) -> list[str]:
        """The columns that it reads."""
        return list(dict.fromkeys(self.tests[name].column if name in self.tests else name for name in names(self.tree)))

    def values(self, frame: Frame) -> Array:
        """Return its value in each row: NaN where a column is missing, and infinite where it is undefined."""
        columns: dict[str, Cleaned] = frame.read(self.inputs)
        columns |= {name: frame.align(name, given)[0] for name, given in frame.sources(self.inputs).items()}
        arguments = {name: test.of(columns[test.column].values) for name, test in self.tests.items()}
        for name in set(names(self.tree)) - set(self.tests):
            if len(frame) and not is_number(getattr(columns[name].values, "categories", columns[name].values)):
                raise DataError(
                    f"{self.text!r} does arithmetic on {listing([name])}, which is not numeric. Convert it with "
                    f"pandas.to_numeric, or compare it with a label, as in where({name} == 'a', 1, 2)."
                )
            arguments[name] = np.asarray(columns[name].values, float)
        with np.errstate(all="ignore"):
            values = evaluate(self.tree, arguments) + np.zeros(len(frame))
        # An undefined value must be refused with its row, and not dropped as a missing one would be.
        values[np.isnan(values)] = np.inf
        for column in columns.values():
            if column.missing is not None:
                values[column.missing] = np.nan
        return values


def computed(frame: Frame, role: str, value: Any) -> Any:
    """Return the values of a per-row argument that is an expression; any other argument as it is."""
    if not isinstance(value, str) or value in frame.names:
        return value
    return ColumnExpression.of(role, value, frame.names).values(frame)


def columns_needed(source: str, columns: Collection[str]) -> list[str]:
    """Return the columns that a fit's argument would read in a table of these `columns`, which may lack them."""
    try:
        return ColumnExpression.parse(source, columns).inputs
    except FormulaError:  # it was a column with an odd name
        return [source]


def can_compute(source: str | None, columns: Collection[str]) -> bool:
    """Whether a fit's argument, which has no `source` if it came as values, can be found from these `columns`."""
    return source is not None and all(name in columns for name in columns_needed(source, columns))


def as_operand(source: str) -> str:
    """Write an argument so that it can be multiplied or divided by."""
    return f"({source})" if re.search(r"[-+/<>=]|(?<!\*)\*(?!\*)", source) else source
