"""The forward sensitivity equations, ``s' = (df/dy) s + df/dp``, written out as Python for an integrator to call.

An integrator calls them hundreds of times on a handful of numbers, where NumPy takes twenty times as long as floats do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import RULES, Call, Node, Tape, substitute
from nlinfer.core.ode.system import System

#: Names the middle of a stretch between two switches. A switch is read there, so that a stretch has no jump in it.
_MIDDLE = "`middle"
_INFIX = {op: op for op in ("+", "-", "*", "/", "<", "<=", ">", ">=", "==", "!=")} | {"chain": "*"}
_OTHERS = {"neg": "-{}", "where": "{1} if {0} else {2}"}
_SCALAR: dict[str, Any] = {"**": math.pow, "abs": abs, "minimum": min, "maximum": max} | {
    name: getattr(math, name) for name in ("exp", "expm1", "log", "log10", "log1p", "sqrt", "sin", "cos", "tanh", "erf")
}
_SOURCE = """
def bind(renew, rescue, {constants}):
    budget = 0
    {once}
    def rates(y, {time}):
        nonlocal budget
        budget -= 1
        if budget < 0:
            budget = renew(y, {time})
        {variables}, = y.tolist()
        try:
            {each}
            return {outputs},
        except (ArithmeticError, ValueError):
            return rescue(y, {time})
    return rates
"""


class _ScalarTape(Tape):
    """A tape whose arguments are some variables, the time, and then constants."""

    def add_product(self, total: Node, slope: Node, name: str) -> Node:
        """Record ``total + slope * name``."""
        return self._apply("+", total, self._apply("chain", slope, self.record(name)))

    def compile_scalar(self, outputs: Sequence[Node], count: int) -> Callable[..., Any]:
        """Return `Equations.bind` for `count` variables. What the constants alone decide is worked out once."""
        arguments = list(self._arguments.values())
        needed, varying = set(outputs), set(arguments[: count + 1])
        for call, step in reversed(self._steps.items()):
            needed.update(call.args if step in needed else ())
        scope: dict[str, Any] = {"inf": math.inf, "nan": math.nan}
        once, each = ["pass"], ["pass"]
        for call, step in self._steps.items():
            if step not in needed:
                continue
            args = [f"({arg})" for arg in call.args]
            if call.op in _INFIX:
                text = _INFIX[call.op].join(args)
            elif call.op in _OTHERS:
                text = _OTHERS[call.op].format(*args)
            elif call.op in _SCALAR:
                scope[f"f{step}"], text = _SCALAR[call.op], f"f{step}({', '.join(args)})"
            else:
                scope[f"f{step}"], text = RULES[call.op].function, f"float(f{step}({', '.join(args)}))"
            if varying.intersection(call.args):
                varying.add(step)
            (each if step in varying else once).append(f"{step} = {text}")
        source = _SOURCE.format(
            variables=", ".join(arguments[:count]),
            time=arguments[count],
            constants=", ".join(arguments[count + 1 :]),
            once="; ".join(once),
            each="; ".join(each),
            outputs=", ".join(map(str, outputs)),
        )
        exec(source, scope)  # as in `Tape`, it holds only made-up names, never a user's text
        return scope["bind"]


class Equations(NamedTuple):
    """A compiled function of the time and of y, which holds the states and then their slopes in each parameter.

    Attributes
    ----------
    bind : callable
        ``bind(renew, rescue, middle, *constants)`` returns ``rates(y, t)``. That asks ``renew(y, t)`` how many
        more calls it may serve, whenever it has none left. Where floats raise an error it returns ``rescue(y, t)``.
    careful : callable
        The same from NumPy values ``(*y, t, middle, *constants)``, with zero times infinity taken as zero.
    """

    bind: Callable[..., Any]
    careful: Callable[..., list[Any]]


def _held(node: Node, system: System) -> Node:
    """Make each switch read the middle of its stretch in place of the time."""
    if node in system.switches:
        return substitute(node, {system.time: _MIDDLE})
    return Call(node.op, tuple(_held(arg, system) for arg in node.args)) if isinstance(node, Call) else node


def _record(system: System, sensitive: bool) -> tuple[_ScalarTape, list[str], list[Node]]:
    """Return a tape, its variables, and their rates."""
    states, parameters = system.states, system.parameters if sensitive else ()
    slopes = [[f"`{i} {j}" for i in range(len(states))] for j in range(len(parameters))]
    variables = [*states, *(name for own in slopes for name in own)]
    tape = _ScalarTape([*variables, system.time, _MIDDLE, *system.constants])
    outputs = [tape.record(_held(rate, system)) for rate in system.rates]
    gradients = [tape.gradient(rate, [*states, *parameters]) for rate in outputs]
    for j, own in enumerate(slopes):
        for gradient in gradients:
            total = gradient[len(states) + j]
            for slope, name in zip(gradient, own, strict=False):
                total = tape.add_product(total, slope, name)
            outputs.append(total)
    return tape, variables, outputs


def _compile(tape: _ScalarTape, outputs: list[Node], count: int) -> Equations:
    return Equations(tape.compile_scalar(outputs, count), tape.compile(outputs, limits=True))


@lru_cache(maxsize=64)
def equations(system: System, sensitive: bool) -> Equations:
    """Compile a system, with its sensitivity equations if it is to be `sensitive`."""
    tape, variables, outputs = _record(system, sensitive)
    return _compile(tape, outputs, len(variables))


@lru_cache(maxsize=64)
def jacobian(system: System, sensitive: bool) -> tuple[Equations, Array]:
    """Compile the entries of the Jacobian of `equations` that are not zero, and return their flat positions too."""
    tape, variables, outputs = _record(system, sensitive)
    entries = [entry for output in outputs for entry in tape.gradient(output, variables)]
    places = np.array([i for i, entry in enumerate(entries) if entry != 0 or not i])
    return _compile(tape, [entries[i] for i in places], len(variables)), places
