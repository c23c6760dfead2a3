"""How a model reads a frame: which rows count, and which arrays they become."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from nlinfer.core import Array
from nlinfer.core.rows import Block
from nlinfer.data.columns import compact, is_number
from nlinfer.data.frame import Data, PerRow, Table, as_frame
from nlinfer.errors import check_choice
from nlinfer.families.support import Support
from nlinfer.formula.linear.design import Coded, Design
from nlinfer.formula.linear.factors import Factor, Sweep, memorize
from nlinfer.formula.linear.ordered import column_of
from nlinfer.samples.computed import computed
from nlinfer.samples.known_errors import input_sigmas
from nlinfer.samples.roles import FREQUENCY, ROLES, column_key


@dataclass(frozen=True)
class Reader:
    """Turns frames into blocks of rows.

    Attributes
    ----------
    support : Support
        What the response may hold.
    missing : {"drop", "raise"}
    ordered : dict of Factor
        The inputs that depend on the order of the rows, and are computed for a frame that lacks them.
    """

    response: Factor
    design: Design
    support: Support
    missing: str
    ordered: Mapping[str, Factor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("drop", "raise"))

    @property
    def factors(self) -> list[Factor]:
        """The response, and then the design's factors."""
        return [self.response, *self.design.factors.values()]

    def table(self, data: Data, per_row: Mapping[str, PerRow], fitting: bool = True) -> tuple[Table, Array | None, int]:
        """Return the usable rows, their positions (None for all), and how many were incomplete.

        `per_row` maps the names of `ROLES`, and "subset", to their arguments. Unless `fitting`, a row is usable
        without an argument that does not move its mean, which is NaN there.
        """
        frame = as_frame(data)
        names = dict.fromkeys([*self.response.inputs, *self.design.inputs] if fitting else self.design.inputs)
        if lacking_ordered := [name for name in self.ordered if name in names and name not in frame.names]:
            frame = frame.assign({name: column_of(self.ordered[name], frame) for name in lacking_ordered})
        if not fitting:
            names = {name: None for name in names if name in frame.names or self.design.needs(name)}
        cleaned, absent = frame.read(names), {}
        per_row = {role: computed(frame, role, value) for role, value in per_row.items()}
        roles = {column_key(role): value for role, value in per_row.items() if role != "subset"}
        optional = {column_key(role.name) for role in ROLES.values() if not (fitting or role.moves_mean)}
        for name, value in (frame.sources(names) | roles).items():
            cleaned[name], absent[name] = frame.align(name.rstrip("="), value)
        cleaned |= {key: role.fill(cleaned[key]) for role in ROLES.values() if (key := column_key(role.name)) in roles}
        gaps = {name: column.missing for name, column in cleaned.items() if column.missing is not None}
        texts = frozenset(name for name, column in cleaned.items() if column.text)
        finite = {name for name, column in cleaned.items() if column.finite}
        columns = {name: cleaned.pop(name).values for name in [*names, *roles]}
        for name in self.design.ids.intersection(columns).difference(self.response.inputs):
            columns[name] = compact(columns[name])
        table = Table(columns, frame.index, texts)

        wanted = frame.choose(per_row["subset"]) if "subset" in per_row else np.ones(len(frame), bool)
        for name in [column_key(role.name) for role in (*ROLES.values(), FREQUENCY) if fitting and role.zero_is_absent]:
            if name in columns and is_number(columns[name]):
                wanted &= (columns[name] != 0) | gaps.get(name, False)
        keep = wanted.copy()
        for name, missing in gaps.items():
            if name in optional:
                continue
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
            if column.dtype.kind == "f" and name in optional:
                columns[name] = np.where(np.isinf(column), np.nan, column)
            elif column.dtype.kind == "f" and name not in finite:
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
        y = np.asarray(self.response.values(table)[0], float)

        def refuse(bad: Array, problem: str, remedy: str) -> None:
            table.refuse(bad, y, f"the response {self.response.label!r} {problem}", remedy)

        extras = {name: ROLES[name].read(table) for name in self.support.roles if column_key(name) in table.columns}
        return self.support.read(y, extras, refuse)

    def block(self, table: Table, fitting: bool = True) -> Block:
        """Return usable rows as arrays. Unless `fitting`, the response is zero."""
        y = self.outcome(table) if fitting else np.zeros(len(table.index))
        return self._assemble(table, y, self.design.encode(table))

    @staticmethod
    def _assemble(table: Table, y: Array, x: Coded) -> Block:
        block = Block(y, x, extras=x.extras)
        for name, role in (ROLES | input_sigmas(table.columns)).items():
            if column_key(name) in table.columns:
                block = role.apply(block, role.read(table))
        return block
