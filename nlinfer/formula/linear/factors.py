"""One factor of a formula: its code, what it learned from the data, and its values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.data.columns import Column, clean, is_number, is_time, level_counts, quote, refuse_disguised, warn_of_case
from nlinfer.data.frame import Table, as_array, unknown_name
from nlinfer.errors import DataError, DataWarning, FormulaError, InputError, listing, warn
from nlinfer.formula.linear.python import Code
from nlinfer.formula.linear.transforms import MAX_COLUMNS, Labelled

#: Applies a function to each piece of the data.
Sweep = Callable[[Callable[[Table], list[Any]]], list[list[Any]]]


class Factor:
    """A piece of Python between a formula's operators.

    Attributes
    ----------
    label : str
        Its name in parameter labels.
    inputs : list of str
        The columns that it reads.
    code : Code or None
        None for a bare column.
    numeric : bool
        Whether it must be numbers, as a response must.
    levels : tuple or None
        Its levels, if it is categorical.
    width : int
        Its number of columns, if it is numeric.
    spans_constant : bool
        Whether its columns add up to one, as those of a full spline basis do.
    """

    #: Whether new rows may lack its column, since the mean does not use it.
    optional = False

    def __init__(
        self, label: str, code: str, columns: Collection[str], scope: Mapping[str, Any], numeric: bool = False
    ) -> None:
        self.label, self.numeric = label, numeric
        self.levels: tuple[Any, ...] | None = None
        self.contrast: Any = None
        self.width, self.spans_constant = 1, False
        self.code = None if code in columns else Code(label, code, columns, scope)
        self.inputs = [code] if self.code is None else self.code.inputs
        if self.code and self.code.column is not None:
            self.code = None
        self._hint = "" if self.inputs else unknown_name(label, columns)

    @property
    def transforms(self) -> list[type]:
        """The classes of its stateful transforms, inner ones first."""
        return [kind for kind, _ in self.code.transforms] if self.code else []

    @contextmanager
    def explained(self, table: Table | None) -> Iterator[None]:
        """Turn a failure of the user's code into an error that names this factor, or the column behind it."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            if table is not None:
                self._refuse_disguised(table)
            raise FormulaError(f"cannot evaluate {self.label!r}: {error}") from error

    def _refuse_disguised(self, table: Table) -> None:
        for name in self.inputs:
            if name in table.texts:
                refuse_disguised(name, table.columns[name], table.index)

    def _evaluate(self, table: Table) -> Any:
        """Return numbers, ``(n,)`` or ``(n, width)``, or a `Labelled` Categorical."""
        if not self.inputs:
            reason = self._hint if self.label.isidentifier() else f"{self.label!r} uses no column of the data."
            raise FormulaError(reason)
        if self.code is None:
            values, declared = table.columns[self.inputs[0]], None
        else:
            values, declared = self._run(self.code, table)
        if declared is None and is_time(values.dtype):
            days = "" if values.dtype.kind == "m" else f" - pd.Timestamp({str(values[0])[:10]!r})"
            raise DataError(
                f"{self.label!r} holds dates or durations, which have no one unit. Make a column of numbers, such as "
                f"(data[{self.inputs[0]!r}]{days}) / pd.Timedelta(days=1), "
                f"or write C({quote(self.label)}) for a factor."
            )
        if self.numeric and isinstance(values, pd.Categorical) and is_number(values.categories):
            values, declared = np.asarray(values), None
        if declared is None and is_number(values) and (self.numeric or values.dtype.kind != "b"):
            return values
        if declared is None and self.levels is None and not is_number(values):
            self._refuse_disguised(table)
        if self.numeric:
            first = np.asarray(values[:1]).tolist()[0]
            raise DataError(
                f"{self.label!r} must be numeric, but holds labels such as {first!r}. Recode it as numbers, or for "
                f"a yes-or-no outcome write I({quote(self.inputs[0])} == {first!r}) with the label that means yes."
            )
        declared = declared or Labelled(None)
        if values.dtype == bool:
            values = pd.Categorical.from_codes(values.astype(np.int8), [False, True], validate=False)
            return Labelled(values, declared.contrast, (False, True) if declared.levels is None else declared.levels)
        return declared._replace(data=values if isinstance(values, pd.Categorical) else pd.Categorical(values))

    def _run(self, code: Code, table: Table) -> tuple[Any, Labelled | None]:
        """Return the cleaned result of the code, and what ``C(...)`` said about it."""
        if code.gap_filler:
            raise FormulaError(
                f"{code.gap_filler} would find nothing, since incomplete rows leave before a formula is evaluated. "
                "Compute that column in the data instead."
            )
        with self.explained(table):
            result = code.run(table)
            declared = result if isinstance(result, Labelled) else None
            values = as_array(result if declared is None else declared.data)
            values = values.astype(float) if values.ndim == 2 else values
        if values.shape[:1] != table.index.shape or values.ndim > (2 if declared is None else 1):
            raise FormulaError(
                f"{self.label!r} has shape {values.shape}, but must have one value for each of {len(table.index)} rows."
            )
        if values.ndim == 1:
            values, missing, *_ = clean(self.label, values)
            if missing is not None:
                table.refuse(missing, values, f"{self.label!r} is not defined", "Drop or correct such rows.")
        if values.dtype.kind == "f":
            table.refuse_infinite(self.label, values)
        return values, declared

    def labels(self, table: Table) -> Column:
        """Return its values as labels, whatever their type."""
        if not self.inputs:
            self._evaluate(table)
        if self.code is None:
            return table.columns[self.inputs[0]]
        if self.transforms or (values := self._run(self.code, table)[0]).ndim > 1:
            raise FormulaError(f"{self.label!r} cannot label levels. Compute the labels as a column of the data.")
        return values

    def examples(self, table: Table) -> Array:
        """Return the position of one row for each level, up to one more than a design can have."""
        value = self._evaluate(table)
        if not isinstance(value, Labelled):
            return np.zeros(0, int)
        return np.unique(value.data.codes, return_index=True)[1][: MAX_COLUMNS + 2]

    def learn(self, table: Table) -> Array:
        """Learn the levels or the width, and return the `values` of the same rows."""
        value = self._evaluate(table)
        if not isinstance(value, Labelled):
            self.width = value.shape[1] if value.ndim == 2 else 1
            basis = self.width > 1 and bool(self.transforms)
            self.spans_constant = basis and bool(np.abs(value.sum(1) - 1).max() < 1e-9)
            return self._encode(value, table)
        levels = value.data.categories[level_counts(value.data) > 0] if value.levels is None else value.levels
        if len(levels) > MAX_COLUMNS or len(levels) > max(500, 0.9 * len(table.index)):
            raise DataError(
                f"{self.label!r} has {len(levels):,} levels in {len(table.index):,} rows, too many for a column each. "
                "If it is an identifier, absorb it, as in 'y ~ x | firm', or pass it as cluster=; otherwise merge its "
                "rare levels."
            )
        self.levels, self.contrast = tuple(levels.tolist() if hasattr(levels, "tolist") else levels), value.contrast
        warn_of_case(self.label, self.levels)
        if len(self.levels) == 1:
            message = f"{self.label!r} is {self.levels[0]!r} in every fitted row, so it has no effect to estimate."
            warn(f"{message} Drop the term.", DataWarning)
        return self._encode(value, table)

    def values(self, table: Table) -> Array:
        """Return numbers, ``(width, n)``, which may be integers, or codes of the levels, ``(n,)``."""
        if not len(table.index):
            return np.zeros((self.width, 0)) if self.levels is None else np.zeros(0, np.uint8)
        return self._encode(self._evaluate(table), table)

    def _encode(self, value: Any, table: Table) -> Array:
        data = value.data if isinstance(value, Labelled) else value
        if self.levels is not None:
            data = data if isinstance(data, pd.Categorical) else pd.Categorical(data)
            places, unseen = {level: i for i, level in enumerate(self.levels)}, len(self.levels)
            recode = [places.get(level, unseen) for level in data.categories.tolist()]
            codes = np.array(recode, np.min_scalar_type(unseen))[data.codes]
            if unseen in recode:
                problem = f"{self.label!r} has a level that the fit did not see"
                table.refuse(codes == unseen, data, problem, f"Its levels are {listing(self.levels)}.")
            return codes
        if isinstance(data, pd.Categorical):
            if not is_number(data.categories):
                raise DataError(f"{self.label!r} was numeric in the fit, but now holds labels such as {data[0]!r}.")
            data = np.asarray(data, float)
        if data.size != self.width * len(data):
            raise FormulaError(f"{self.label!r} had {self.width} columns in the fit, but now has shape {data.shape}.")
        return np.ascontiguousarray(data.reshape(len(data), self.width).T)

    def check_repeatable(self, table: Table, fitted: Array) -> None:
        """Refuse to predict with code that gives a row of `table` other `fitted` values in other company."""
        if not (self.code and self.code.opaque):
            return
        sampled = np.unique(np.linspace(0, len(table.index) - 1, 200).astype(int))
        ranked = sampled[np.argsort(fitted[..., sampled].reshape(-1, len(sampled))[0], kind="stable")]
        for rows in (ranked[: len(ranked) // 2 + 1], ranked[len(ranked) // 2 :], ranked[-1:]):
            try:
                again = self.values(table.take(rows))
                same = (
                    np.abs(again - fitted[..., rows].astype(float)).max() <= 1e-9 * np.abs(fitted[..., sampled]).max()
                )
            except InputError:
                same = len(rows) == 1  # some sound functions cannot take a single row
            if not same:
                raise FormulaError(
                    f"cannot use {self.label!r} on other rows: it gives some fitted rows new values, so it "
                    "depends on the other rows or on something that has changed. Use center, standardize or fixed "
                    "cut points, or compute that column in the data."
                )


def _feed(waiting: list[tuple[Factor, Code]], table: Table) -> list[Any]:
    """Return each factor's next transform, taught by these rows."""
    learners = [code.transforms[len(code.states)][0]() for _, code in waiting] if len(table.index) else []
    for (factor, code), learner in zip(waiting, learners, strict=False):
        with factor.explained(table):
            code.run(table, learner)
    return learners


def memorize(factors: Iterable[Factor], sweep: Sweep) -> None:
    """Teach the factors' transforms, inner ones first, with one sweep of the data for each depth."""
    waiting = [(factor, factor.code) for factor in factors if factor.code]
    while waiting := [(factor, code) for factor, code in waiting if len(code.states) < len(code.transforms)]:
        taught = [learners for learners in sweep(partial(_feed, waiting)) if learners]
        if not taught:
            raise DataError("no rows are left to fit: every row is incomplete or left out.")
        for (factor, code), (learner, *others) in zip(waiting, zip(*taught, strict=True), strict=True):
            with factor.explained(None):
                for other in others:
                    learner.merge(other)
                learner.memorize_finish()
            code.states.append(vars(learner))
