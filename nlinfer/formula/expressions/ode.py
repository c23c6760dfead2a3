"""A curve in the states of differential equations: ``ode=``, ``time=`` and ``initial=``."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import reduce
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import Call, Node, names, substitute
from nlinfer.core.ode.mean import Dynamics
from nlinfer.core.ode.system import System
from nlinfer.data.frame import Table, unknown_name
from nlinfer.errors import FormulaError, InputError, listing
from nlinfer.formula.expressions.curves import _split
from nlinfer.formula.expressions.labels import LabelledFormula
from nlinfer.formula.expressions.syntax import read_expression, substitute_curves, with_constants, write_expression
from nlinfer.formula.linear.design import Design
from nlinfer.formula.linear.factors import Factor

#: Each parameter adds an equation for each state, and a stiff step costs the cube of their number.
MAX_STATES = 20


class WrittenSystem(NamedTuple):
    """The name of the time, and each state's derivative and any initial value, as they were written."""

    time: str
    rates: dict[str, Node]
    initial: dict[str, Node]

    def describe(self) -> list[str]:
        """Write each equation, and then each initial value."""
        rates = [f"d({state})/d({self.time}) = {write_expression(rate)}" for state, rate in self.rates.items()]
        return rates + [f"{state}(0) = {write_expression(self.initial.get(state, 0.0))}" for state in self.rates]


def _trees(role: str, given: Any, example: str) -> dict[str, Node]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(f"{role} must be a dict by state, such as {example}; got {given!r}.")
    for name, value in given.items():
        if not (isinstance(value, str) or (isinstance(value, Real) and np.isfinite(float(value)))):
            raise InputError(f"{role} must give {name!r} text or a finite number, such as {example}; got {value!r}.")
    return {name: read_expression(value) if isinstance(value, str) else float(value) for name, value in given.items()}


def read_system(ode: Any, time: Any, initial: Any) -> WrittenSystem | None:
    """Check the keywords of `nls` that define a system; None if there is none."""
    if ode is None:
        if time is not None or initial is not None:
            raise InputError("time= and initial= belong to differential equations. Pass ode= too, or leave them out.")
        return None
    rates = _trees("ode", ode, "{'amount': '-k * amount'}")
    starts = _trees("initial", {} if initial is None else initial, "{'amount': 'dose'}")
    if not 0 < len(rates) <= MAX_STATES:
        raise InputError(f"ode must have 1 to {MAX_STATES} states, and has {len(rates)}.")
    if not isinstance(time, str) or time in rates:
        raise InputError("ode= needs time=, the name of the column of times, which no state may share.")
    for name in starts.keys() - rates.keys():
        raise InputError("in initial=, " + unknown_name(name, rates, "state"))
    return WrittenSystem(time, rates, starts)


class _Time(Factor):
    """The column of times, which cannot be before the initial values."""

    def _evaluate(self, table: Table) -> Array:
        values = super()._evaluate(table)
        remedy = "The equations begin at time 0, so count the time from the moment of the initial values."
        table.refuse(values < 0, values, f"the time {self.label!r} must not be negative", remedy)
        return values


@dataclass
class SystemFormula(LabelledFormula):
    """The `Specification` of ``response ~ expression``, where the expression uses the states of a `system`.

    A state's name hides any column of that name, so the response may be called after the state that it measures.
    """

    system: WrittenSystem = field(kw_only=True)

    def _check(self, written: Node, columns: Collection[str]) -> None:
        time, rates, initial = self.system
        if time not in columns:
            raise InputError("in time=, " + unknown_name(time, columns))
        if not rates.keys() & names(written):
            raise FormulaError(f"the curve uses none of the states {listing(rates, MAX_STATES)}. Write it in those.")
        for name in self.declared & rates.keys():
            raise InputError(f"{name!r} is given as a parameter, but is a state. Give its first value in initial=.")
        for state, value in initial.items():
            for name in names(value):
                if name == time or (name in rates and name not in columns):
                    raise FormulaError(
                        f"the initial value of {state!r} cannot use {name!r}. Write it in numbers, other columns and "
                        f"parameters, such as '{state}0'."
                    )

    def resolve(self, columns: Collection[str]) -> tuple[Factor, Design]:
        (left, right), (time, rates, initial) = _split(self.text), self.system
        written = read_expression(right)
        self._check(written, columns)
        # With the time in place of each state, the sum of all the parts is a curve with the same names in it.
        hidden = dict.fromkeys(rates, time)
        parts = [time, *(substitute(tree, hidden) for tree in (written, *rates.values())), *initial.values()]
        text = write_expression(reduce(lambda total, part: Call("+", (total, part)), parts))
        plain = LabelledFormula(f"{left} ~ {text}", self.scope, self.submodels, self.fixed, self.declared, self.strata)
        response, design = plain.resolve(columns)
        design.factors[f"`{time}`"] = _Time(time, time, columns, {}, numeric=True)
        curve = self._dynamics(written, plain.reading.curve.parameters, plain.reading.curve.columns)
        self.reading = plain.reading._replace(written=written, curve=curve)  # type: ignore[arg-type]
        return response, design

    def _dynamics(self, written: Node, parameters: tuple[str, ...], columns: tuple[str, ...]) -> Dynamics:
        time, rates, initial = self.system
        # An initial value may use the column that a state hides. No name of a user's has a backtick in it.
        states = {state: f"`{state}" if state in columns else state for state in rates}

        def ready(tree: Node) -> Node:
            return substitute_curves(substitute(with_constants(tree, columns), self.fixed))

        slopes = tuple(ready(substitute(rate, states)) for rate in rates.values())
        starts = tuple(ready(initial.get(state, 0.0)) for state in rates)
        used = {name for tree in (*slopes, *starts) for name in names(tree)} - {time}
        inner = [tuple(name for name in every if name in used) for every in (parameters, columns)]
        system = System(tuple(states.values()), slopes, starts, time, *inner)
        return Dynamics(ready(substitute(written, states)), system, parameters, columns)
