"""How a model reads a frame: which rows count, and which arrays they become."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.linalg import times
from nlinfer.core.rows import Block
from nlinfer.errors import DataError, FormulaError, check_choice
from nlinfer.formula.design import Design, parse
from nlinfer.formula.factors import Chunks, Factor
from nlinfer.formula.frame import Table, align, gaps, read


class Specification(Protocol):
    """A model's two sides, before it is known which names are columns."""

    def resolve(self, columns: pd.Index) -> tuple[Factor, Design]:
        """Return the response and the design, not yet learned."""


@dataclass(frozen=True)
class Formula:
    """A patsy formula, with the variables of the code that wrote it."""

    text: str
    scope: Mapping[str, Any]

    def resolve(self, columns: pd.Index) -> tuple[Factor, Design]:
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
    """A response and regressors that are used as they stand."""

    response: str
    regressors: list[str]

    def resolve(self, columns: pd.Index) -> tuple[Factor, Design]:
        factors = {name: Factor(name, name, columns, {}, numeric=True) for name in self.regressors}
        return Factor(self.response, self.response, columns, {}, numeric=True), Design(
            [[(name,) for name in factors]], factors
        )


def frame_arrays(endog: Any, exog: Any) -> tuple[Arrays, pd.DataFrame]:
    """Put a response and a design in one frame, with statsmodels' default names."""
    frame = frame_exog(exog)
    if not isinstance(exog, (pd.DataFrame, pd.Series)):
        values = frame.to_numpy()
        constant = [
            bool(len(values)) and values[0, j] == 1 and (values[:, j] == 1).all() for j in range(values.shape[1])
        ]
        first, numbers = constant.index(True) if any(constant) else -1, iter(range(1, len(constant) + 1))
        frame.columns = ["const" if j == first else f"x{next(numbers)}" for j in range(len(constant))]
        if isinstance(endog, pd.Series) and len(endog) == len(frame):
            frame.index = endog.index
    if isinstance(endog, pd.DataFrame):
        endog = endog.squeeze(axis=1)
    if np.ndim(endog) == 2 and np.shape(endog)[1] == 1:
        endog = np.ravel(endog)
    regressors, name = list(frame.columns), str(getattr(endog, "name", None) or "y")
    name += "_" * (name in regressors)
    frame[name] = align(frame, "endog", endog)
    return Arrays(name, regressors), frame


def frame_exog(exog: Any) -> pd.DataFrame:
    """Return a design as a frame with text for column names."""
    frame = pd.DataFrame(exog, copy=False).copy(deep=False)
    frame.columns = [str(name) for name in frame.columns]
    return frame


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
    """

    response: Factor
    design: Design
    support: str
    missing: str

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("drop", "raise"))

    def table(
        self, frame: pd.DataFrame, per_row: Mapping[str, Any], fitting: bool = True
    ) -> tuple[Table, Array | None, int]:
        """Return the usable rows, their positions (None for all), and how many were incomplete.

        `per_row` maps "weights", "exposure", "offset", "trials" and "subset" to their arguments.
        """
        names = [*self.response.inputs, *self.design.inputs] if fitting else self.design.inputs
        columns = {name: read(frame, name) for name in dict.fromkeys(names)}
        columns |= {_key(role): align(frame, role, value) for role, value in per_row.items()}
        chosen = columns.pop(_key("subset"), None)
        table, wanted = Table(columns, frame.index), np.ones(len(frame), bool) if chosen is None else chosen == 1
        for role in ("weights", "trials") if fitting else ():
            if role in per_row:
                wanted &= columns[_key(role)] != 0
        keep = wanted.copy()
        for name, column in columns.items():
            missing = gaps(column)
            if missing is not None:
                if fitting and self.missing == "raise":
                    table.refuse(
                        missing & wanted,
                        column,
                        f"{name.rstrip('=')!r} is missing",
                        "Pass missing='drop' to leave such rows out.",
                    )
                keep &= ~missing
        if keep.all():
            return table, None, 0
        positions = np.flatnonzero(keep)
        return table.take(positions), positions, int(np.count_nonzero(wanted)) - len(positions)

    def learn(self, chunks: Chunks) -> None:
        """Learn both sides from usable rows."""
        self.response.learn(chunks)
        self.design.learn(chunks)
        if self.response.width != 1:
            raise FormulaError(
                f"the response {self.response.label!r} has {self.response.width} columns, and must have one."
            )

    def block(self, table: Table, fitting: bool = True) -> Block:
        """Return usable rows as arrays. Unless `fitting`, the response is zero."""
        weights, exposure, offset, trials = (
            _per_row(table, role) for role in ("weights", "exposure", "offset", "trials")
        )
        if exposure is not None:
            offset = np.log(exposure) + (0 if offset is None else offset)
        y = self.response.values(table)[0] if fitting else np.zeros(len(table.index))
        name = self.response.label
        if self.support != "real":
            table.refuse(y < 0, y, f"the response {name!r} is negative", "It must count events.")
        if self.support == "proportions":
            problem = f"the response {name!r} is above " + ("1" if trials is None else "its number of trials")
            table.refuse(
                y > (1 if trials is None else trials), y, problem, "Give 0 and 1, booleans, or successes with trials=."
            )
        return Block(
            y if trials is None else y / trials, self.design.encode(table), times(weights, trials), offset, trials
        )


def _per_row(table: Table, role: str) -> Array | None:
    if _key(role) not in table.columns:
        return None
    column = table.columns[_key(role)]
    if isinstance(column, pd.Categorical):
        raise DataError(f"{role} must be numeric, but holds labels such as {column[0]!r}.")
    values = np.asarray(column, float)
    table.refuse(np.isinf(values), values, f"{role} is not finite", "Drop or correct such rows.")
    if role != "offset":
        table.refuse(values <= 0, values, f"{role} must be positive", "Drop or correct such rows.")
    return values
