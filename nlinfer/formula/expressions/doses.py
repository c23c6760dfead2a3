"""The check that a log-logistic curve is given doses, and not their logarithms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import Node, calls, names
from nlinfer.core.curves import Expression
from nlinfer.core.rows import Block, Rows
from nlinfer.errors import DataError
from nlinfer.formula.expressions.named_curves import LOG_LOGISTIC
from nlinfer.formula.expressions.syntax import substitute_curves, write_expression


def _negative(dose: Expression, block: Block) -> Array:
    return dose.value(np.empty((1, 0)), block)[0] < 0


def _count(dose: Expression, block: Block) -> tuple[int]:
    return (int(_negative(dose, block).sum()),)


def check_doses(written: Node, columns: tuple[str, ...], rows: Rows, series: Callable[..., Any]) -> None:
    """Refuse negative doses in a named log-logistic curve. `series` labels a function's value in each row."""
    for call in calls(written, *LOG_LOGISTIC):
        tree = substitute_curves(call.args[0])
        if not set(names(tree)) <= set(columns):
            continue
        dose = Expression(tree, (), columns)
        if count := rows.reduce(partial(_count, dose))[0]:
            text, marks = write_expression(call.args[0]), series(partial(_negative, dose))
            row = next(iter(marks[marks > 0].index))
            raise DataError(
                f"{call.op} takes doses, which cannot be negative, but {text!r} is negative in {count:,} row(s), "
                f"first in row {row}. If it holds log10 of the dose, write "
                f"10**({text}) in its place, or use logistic4_log. Otherwise drop those rows with subset=."
            )
