"""Columns of labels in a curve: compared with text, as in ``where(kind == 'A', ...)``, or giving each a variance."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.algebra import names
from nlinfer.data.columns import is_number, level_counts
from nlinfer.data.frame import Table, unknown_name
from nlinfer.errors import DataError, FormulaError, InputError, listing
from nlinfer.formula.expressions.curves import CurveFormula, _split
from nlinfer.formula.expressions.syntax import TextTest, read_expression, text_test
from nlinfer.formula.linear.design import Design
from nlinfer.formula.linear.factors import Factor


class LabelCodes(Factor):
    """One row of the design that numbers a column's labels, which it has `seen`; NaN for new rows that lack it."""

    optional = True

    def __init__(self, label: str, column: str) -> None:
        super().__init__(label, column, [column], {}, numeric=True)
        self.seen: tuple[Any, ...] = ()

    def _labels(self, table: Table) -> pd.Categorical:
        column = table.columns[self.inputs[0]]
        return column if isinstance(column, pd.Categorical) else pd.Categorical(column)

    def examples(self, table: Table) -> Array:
        return np.unique(self._labels(table).codes, return_index=True)[1]

    def learn(self, table: Table) -> Array:
        labels = self._labels(table)
        self.seen = tuple(labels.categories[level_counts(labels) > 0].tolist())
        return self.values(table)

    def values(self, table: Table) -> Array:
        if self.inputs[0] not in table.columns:
            return np.full((1, len(table.index)), np.nan)
        labels, places = self._labels(table), {level: i for i, level in enumerate(self.seen)}
        codes = np.array([places.get(level, -1) for level in labels.categories.tolist()], float)[labels.codes]
        problem = f"{self.inputs[0]!r} has a level that the fit did not see"
        table.refuse(codes < 0, labels, problem, f"Its levels are {listing(self.seen)}.")
        return codes[None]


class _Indicator(LabelCodes):
    """One where a comparison with text holds, and otherwise zero."""

    optional = False

    def __init__(self, label: str, test: TextTest) -> None:
        super().__init__(label, test.column)
        self.test = test

    def values(self, table: Table) -> Array:
        column, equal, text = self.test
        if text not in self.seen:
            numeric = is_number(pd.Index(self.seen))
            remedy = "Write the number without quotes." if numeric else "Correct the text, whose case matters."
            raise DataError(f"{column!r} is never {text!r} in the fitted rows, but {listing(self.seen)}. {remedy}")
        return 1.0 * ((super().values(table) == self.seen.index(text)) == equal)


@dataclass
class LabelledFormula(CurveFormula):
    """A `CurveFormula` that may compare columns with text. The codes of any `strata` are its design's last row."""

    strata: str | None = None

    def resolve(self, columns: Collection[str]) -> tuple[Factor, Design]:
        every = names(read_expression(_split(self.text)[1]))
        tests = {name: test for name in every if name not in columns and (test := text_test(name))}
        for name, test in tests.items():
            if test.column not in columns:
                raise FormulaError(f"in {name}, " + unknown_name(test.column, columns))
        response, design = super().resolve([*columns, *tests] if tests else columns)
        if tests:
            # The search for starts takes the first column for the curve's axis, so the comparisons go last.
            order = tuple(sorted(self.reading.curve.columns, key=lambda name: name in tests))
            self.reading = self.reading._replace(curve=replace(self.reading.curve, columns=order))
            factors = design.factors | {f"`{name}`": _Indicator(name, test) for name, test in tests.items()}
            design = Design([[(f"`{name}`",) for name in order], *design.blocks[1:]], factors)
        if self.strata is not None:
            if self.strata not in columns:
                raise InputError("in variance=, " + unknown_name(self.strata, columns))
            codes = LabelCodes(f"variance ~ {self.strata}", self.strata)
            design = Design([*design.blocks, [(codes.label,)]], design.factors | {codes.label: codes})
        return response, design
