"""How a model reads a frame: which rows count, and which arrays they become."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.linalg import times
from nlinfer.core.rows import Block
from nlinfer.errors import DataError, FormulaError, InputError, check_choice
from nlinfer.formula.columns import is_number
from nlinfer.formula.design import Coded, Design
from nlinfer.formula.factors import Factor, Sweep, memorize
from nlinfer.formula.frame import Frame, Table, as_frame, is_dask
from nlinfer.formula.ordered import column_of
from nlinfer.formula.terms import parse


class Specification(Protocol):
    """A model's two sides, before it is known which names are columns."""

    def resolve(self, columns: Collection[str]) -> tuple[Factor, Design]:
        """Return the response and the design, not yet learned."""


@dataclass(frozen=True)
class Formula:
    """A patsy formula, with the variables of the code that wrote it."""

    text: str
    scope: Mapping[str, Any]

    def resolve(self, columns: Collection[str]) -> tuple[Factor, Design]:
        left, right, codes = parse(self.text)
        if len(left) != 1 or len(left[0]) != 1:
            raise FormulaError(
                f"{self.text!r} needs one response on the left of '~', as in 'y ~ x'. Wrap arithmetic in I(...)."
            )
        if not right:
            raise FormulaError(f"{self.text!r} has no terms on the right of '~'. Write 'y ~ 1' to fit a constant.")
        response = Factor(left[0][0], codes[left[0][0]], columns, self.scope, numeric=True)
        return response, Design.from_terms(right, codes, columns, self.scope)


@dataclass(frozen=True)
class Arrays:
    """A response and regressors that are used as they stand.

    Attributes
    ----------
    named, transposed : bool
        Whether the regressors came with names, and whether they came as ``(k, n)``.
    """

    response: str
    regressors: list[str]
    named: bool
    transposed: bool

    def resolve(self, columns: Collection[str]) -> tuple[Factor, Design]:
        factors = {name: Factor(name, name, columns, {}, numeric=True) for name in self.regressors}
        return Factor(self.response, self.response, columns, {}, numeric=True), Design(
            [[(name,) for name in factors]], factors
        )


def frame_arrays(endog: Any, exog: Any, transposed: bool = False) -> tuple[Arrays, Frame]:
    """Put a response and a design in one frame, with statsmodels' default names."""
    if is_dask(endog) or is_dask(exog):
        raise InputError("this constructor takes arrays in memory. For a Dask DataFrame, call from_formula.")
    if isinstance(endog, str):
        raise InputError(f"this constructor takes arrays. For the formula {endog!r}, call from_formula.")
    table, named = frame_exog(np.transpose(exog) if transposed else exog)
    if not table.shape[1]:
        raise DataError("exog has no columns. Give a column of ones to fit a constant.")
    labelled = isinstance(exog, (pd.DataFrame, pd.Series))
    if not named:
        table.columns = _default_names(table)
    if isinstance(endog, pd.DataFrame) and endog.shape[1] == 1:
        endog = endog.iloc[:, 0]
    if not labelled and isinstance(endog, pd.Series) and len(endog) == len(table):
        table.index = endog.index
    frame = Frame(table, views=True)
    frame.labelled = labelled or isinstance(endog, pd.Series)
    regressors, name = list(frame.columns), str(getattr(endog, "name", None) or "y")
    while name in regressors:
        name += "_"
    return Arrays(name, regressors, named, transposed), frame.assign({name: endog})


def frame_exog(exog: Any) -> tuple[pd.DataFrame, bool]:
    """Return a design as a frame of views, and whether its columns came with names."""
    if hasattr(exog, "to_pandas"):
        exog = exog.to_pandas()
    if np.ndim(exog) not in (1, 2) or hasattr(exog, "tocsr"):
        raise DataError(f"exog must be a dense array with a row for each observation; got {type(exog).__name__}.")
    table = pd.DataFrame(exog, copy=False).copy(deep=False)
    return table, not table.columns.equals(pd.RangeIndex(table.shape[1]))


def _default_names(table: pd.DataFrame) -> list[str]:
    names = [f"x{j + 1}" for j in range(table.shape[1])]
    for j in np.flatnonzero(table.head(100).eq(1).all()):
        if table.iloc[:, j].eq(1).all():
            return [*names[:j], "const", *names[j:-1]]
    return names


def _key(role: str) -> str:
    """Name a per-row argument among a table's columns."""
    return f"{role}="


@dataclass(frozen=True)
class Reader:
    """Turns frames into blocks of rows.

    Attributes
    ----------
    support : {"real", "counts", "proportions"}
        What the response may hold.
    missing : {"drop", "raise"}
    ordered : dict of Factor
        The inputs that depend on the order of the rows, and are computed for a frame that lacks them.
    """

    response: Factor
    design: Design
    support: str
    missing: str
    ordered: Mapping[str, Factor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("drop", "raise"))

    @property
    def factors(self) -> list[Factor]:
        """The response, and then the design's factors."""
        return [self.response, *self.design.factors.values()]

    def table(self, data: Any, per_row: Mapping[str, Any], fitting: bool = True) -> tuple[Table, Array | None, int]:
        """Return the usable rows, their positions (None for all), and how many were incomplete.

        `per_row` maps "weights", "exposure", "offset", "trials" and "subset" to their arguments.
        """
        frame = as_frame(data)
        names = dict.fromkeys([*self.response.inputs, *self.design.inputs] if fitting else self.design.inputs)
        if lacking_ordered := [name for name in self.ordered if name in names and name not in frame.names]:
            frame = frame.assign({name: column_of(self.ordered[name], frame) for name in lacking_ordered})
        cleaned, absent = frame.read(names), {}
        roles = {_key(role): value for role, value in per_row.items() if role != "subset"}
        for name, value in (frame.sources(names) | roles).items():
            cleaned[name], absent[name] = frame.align(name.rstrip("="), value)
        gaps = {name: column.missing for name, column in cleaned.items() if column.missing is not None}
        texts = frozenset(name for name, column in cleaned.items() if column.text)
        finite = {name for name, column in cleaned.items() if column.finite}
        columns = {name: cleaned.pop(name).values for name in [*names, *roles]}
        table = Table(columns, frame.index, texts)

        wanted = frame.choose(per_row["subset"]) if "subset" in per_row else np.ones(len(frame), bool)
        for name in (_key("weights"), _key("trials")) if fitting else ():
            if name in columns and is_number(columns[name]):
                wanted &= (columns[name] != 0) | gaps.get(name, False)
        keep = wanted.copy()
        for name, missing in gaps.items():
            if fitting and self.missing == "raise":
                problem = f"{name.rstrip('=')!r} is missing"
                table.refuse(missing & wanted, None, problem, "Pass missing='drop' to leave such rows out.")
            keep &= ~missing if absent.get(name) is None else ~missing | absent[name]
        for name, lacking in absent.items():
            if lacking is not None:
                remedy = "A Series is matched to the data by label. Pass .to_numpy() to match by position."
                table.refuse(lacking & keep, None, f"the index of {name.rstrip('=')!r} lacks a row", remedy)

        positions = None if keep.all() else np.flatnonzero(keep)
        if positions is not None:
            for name in columns:  # one at a time, so that no second copy of the whole table is held
                columns[name] = columns[name][positions]
            table = Table(columns, frame.index[positions], texts)
        for name, column in columns.items():
            if column.dtype.kind == "f" and name not in finite:
                table.refuse_infinite(name.rstrip("="), column)
        return table, positions, int(np.count_nonzero(wanted)) - len(table.index)

    def memorize(self, sweep: Sweep) -> None:
        """Teach the stateful transforms from all the usable rows. This comes first."""
        memorize(self.factors, sweep)

    def examples(self, table: Table) -> Array:
        """Return the positions of rows that between them show every level of every factor."""
        found = [factor.examples(table) for factor in self.design.factors.values()] if len(table.index) else []
        return np.unique(np.concatenate([np.zeros(0, int), *found]))

    def learn(self, table: Table) -> Block:
        """Learn levels, widths and the coding of terms from rows that show every level, and return their `block`."""
        return self._assemble(table, self.outcome(table), self.design.learn(table))

    def outcome(self, table: Table) -> Array:
        """Return the response of usable rows, as a proportion where there are trials."""
        y, name = np.asarray(self.response.values(table)[0], float), self.response.label
        if self.support != "real":
            remedy = "It must count events." if self.support == "counts" else "Code the outcomes as 0 and 1."
            table.refuse(y < 0, y, f"the response {name!r} is negative", remedy)
        if self.support != "proportions":
            return y
        trials = _per_row(table, "trials")
        if trials is None:
            remedy = "Give 0 and 1, booleans, or successes with trials=."
            table.refuse(y > 1, y, f"the response {name!r} is above 1", remedy)
            return y
        remedy = "With trials=, give the number of successes."
        table.refuse(y > trials, y, f"the response {name!r} is above its number of trials", remedy)
        table.refuse((y > 0) & (y < 1) & (trials > 1), y, f"the response {name!r} is a proportion", remedy)
        return y / trials

    def block(self, table: Table, fitting: bool = True) -> Block:
        """Return usable rows as arrays. Unless `fitting`, the response is zero."""
        y = self.outcome(table) if fitting else np.zeros(len(table.index))
        return self._assemble(table, y, self.design.encode(table))

    @staticmethod
    def _assemble(table: Table, y: Array, x: Coded) -> Block:
        weights, exposure, offset, trials = (
            _per_row(table, role) for role in ("weights", "exposure", "offset", "trials")
        )
        if exposure is not None:
            offset = np.log(exposure) + (0 if offset is None else offset)
        return Block(y, x, times(weights, trials), offset, extras={} if trials is None else {"trials": trials})


def _per_row(table: Table, role: str) -> Array | None:
    if _key(role) not in table.columns:
        return None
    column = table.columns[_key(role)]
    if len(column) and not is_number(getattr(column, "categories", column)):
        text = pd.Series(column).astype(str)
        odd = pd.to_numeric(text, errors="coerce").isna().to_numpy()
        remedy = "Convert it with pandas.to_numeric, or divide a duration by pd.Timedelta(days=1)."
        table.refuse(odd | ~odd.any(), text, f"{role} must be numeric", remedy)
    values = np.asarray(column, float)
    if role != "offset":
        problem = (
            "weights must not be negative" if role == "weights" and (values < 0).any() else f"{role} must be positive"
        )
        table.refuse(values <= 0, values, problem, "Drop or correct such rows.")
    return values
