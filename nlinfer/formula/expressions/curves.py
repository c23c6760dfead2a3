"""A formula whose right side is an expression: which names are columns, and which are parameters."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from nlinfer.core.algebra import FUNCTIONS, Call, Node, calls, names, substitute, template
from nlinfer.core.curves import Expression
from nlinfer.data.frame import unknown_name
from nlinfer.errors import DataWarning, FormulaError, InputError, listing, warn
from nlinfer.formula.expressions.named_curves import CURVES, SYMMETRIES
from nlinfer.formula.expressions.syntax import read_expression, substitute_curves, with_constants
from nlinfer.formula.linear.design import Design
from nlinfer.formula.linear.factors import Factor
from nlinfer.formula.linear.terms import Term, parse_terms, refuse_bar

MAX_PARAMETERS = 200


class Reading(NamedTuple):
    """An expression, once the columns are known: as it was written, and as a mean."""

    written: Node
    curve: Expression


def _split(text: str) -> tuple[str, str]:
    refuse_bar(text)
    match = re.fullmatch(r"((?:`[^`]*`|[^~`])+)~(.*)", text, re.DOTALL)
    if not match or not match[1].strip() or not match[2].strip():
        raise FormulaError(f"{text[:200]!r} needs a response, '~' and a curve, as in 'y ~ a * exp(-k * x)'.")
    return match[1].strip(), match[2].strip()


def _arguments(call: Call) -> dict[str, Node]:
    return dict(zip(CURVES[call.op].arguments, map(substitute_curves, call.args), strict=True))


def _positive(written: Node, parameters: tuple[str, ...]) -> tuple[Node, ...]:
    """Return what the named curves in an expression prefer to be positive."""
    found = []
    for call in calls(written, *CURVES):
        found += [substitute(template(text), _arguments(call)) for text in CURVES[call.op].positive]
    return tuple(node for node in found if set(names(node)) & set(parameters))


def _exchanges(written: Node, parameters: tuple[str, ...]) -> tuple[tuple[tuple[Node, Node], ...], ...]:
    """Return the named curves' symmetries that a swap of parameters would miss, as an argument is an expression."""
    found = []
    for call in calls(written, *SYMMETRIES):
        values, changes = _arguments(call), SYMMETRIES[call.op]
        if any(isinstance(values[name], Call) for name in changes):
            fitted = [name for name, node in values.items() if set(names(node)) & set(parameters)]
            found.append(
                tuple((values[name], substitute(template(changes.get(name, name)), values)) for name in fitted)
            )
    return tuple(pairs for pairs in found if pairs)


@lru_cache(maxsize=256)
def _read(text: str, columns: tuple[str, ...], fixed: tuple[tuple[str, float], ...]) -> Reading:
    written = read_expression(text)
    tree = substitute(with_constants(written, columns), dict(fixed))
    parameters = tuple(name for name in names(tree) if name not in columns)
    labelling = _positive(tree, parameters), _exchanges(tree, parameters)
    return Reading(written, Expression(substitute_curves(tree), parameters, columns, *labelling))


@dataclass
class CurveFormula:
    """The `Specification` of ``response ~ expression``, with patsy sub-models for some parameters.

    Its design has a block of the expression's columns, and then one for each of `submodels`.

    Attributes
    ----------
    declared : set of str
        Names that the user's other arguments treat as parameters.
    reading : Reading
        Known once it is resolved.
    """

    text: str
    scope: Mapping[str, Any]
    submodels: Mapping[str, str]
    fixed: Mapping[str, float]
    declared: set[str]
    reading: Reading = field(init=False)

    def resolve(self, columns: Collection[str]) -> tuple[Factor, Design]:
        left, right = _split(self.text)
        every = names(with_constants(read_expression(right), columns))
        used = tuple(name for name in every if name in columns)
        self._check_names([name for name in every if name not in used], used, columns)
        self.reading = _read(right, used, tuple(self.fixed.items()))
        parameters = self.reading.curve.parameters
        if not 0 < len(parameters) <= MAX_PARAMETERS:
            raise FormulaError(
                f"the curve must have 1 to {MAX_PARAMETERS} parameters to fit, and has {len(parameters)}. "
                "A parameter is a name that is neither a column nor fixed."
            )
        bases = [call.args[0] for call in calls(self.reading.written, "**")]
        if "e" in bases and "e" in parameters and "e" not in self.declared:
            warn(
                "'e' is the base of a power, and is fitted as a parameter like any other name. For Euler's number "
                "write exp(x) in place of e**x; if a parameter was meant, rename it or give it a start.",
                DataWarning,
            )
        # Quoted, a column is a factor apart from the same column in a sub-model, which may treat it as labels.
        factors = {f"`{name}`": Factor(name, name, columns, {}, numeric=True) for name in used}
        blocks: list[list[Term]] = [[(label,) for label in factors]]
        for name, text in self.submodels.items():
            if name not in parameters:
                raise InputError("in params=, " + unknown_name(name, parameters, "parameter"))
            response, terms, codes = parse_terms(text) if isinstance(text, str) else ([], [], {})
            if not terms or response not in ([], [(name,)]):
                raise FormulaError(f"the sub-model of {name!r} must be text such as '~ group'; got {text!r}.")
            blocks.append(terms)
            factors |= Design.from_terms(terms, codes, columns, self.scope).factors
        code = re.sub(r"`([^`]+)`|\^", lambda match: f"_Q({match[1]!r})" if match[1] else "**", left)
        label = left[1:-1] if re.fullmatch("`[^`]*`", left) else left
        outcome = Factor(label, code, columns, self.scope, numeric=True)
        if clash := [name for name in outcome.inputs if name in used and outcome.inputs == [name]]:
            raise FormulaError(
                f"the response {clash[0]!r} is also on the right of '~'. Give the parameter another name."
            )
        return outcome, Design(blocks, factors)

    def _check_names(self, parameters: list[str], used: tuple[str, ...], columns: Collection[str]) -> None:
        """Catch a mistyped column, which would otherwise pass for a parameter."""
        for name in self.declared.intersection(used):
            raise InputError(f"{name!r} is given as a parameter, but is a column of the data. Rename one of the two.")
        for name in self.fixed:
            if name not in parameters:
                raise InputError("in fixed=, " + unknown_name(name, parameters, "parameter"))
        unused = {str(name).casefold().strip(): name for name in columns if name not in used}
        unused.pop(_split(self.text)[0].casefold(), None)
        for name in parameters:
            if "." in name and name not in self.declared:
                raise FormulaError(f"an expression cannot use attributes, and {unknown_name(name, columns)}")
            if name in FUNCTIONS and name != "gamma" and name not in self.declared:
                raise FormulaError(f"{name!r} is a function, so it needs an argument, as in {name}(x).")
        twins = {name: unused[name.casefold()] for name in parameters if name.casefold() in unused}
        if not used and not self.submodels:
            hint = "".join(f" Did you mean {column!r} for {name!r}?" for name, column in twins.items())
            raise FormulaError(
                f"the curve uses no column: {listing(parameters)} would all be parameters. "
                f"The columns are {listing(columns, 20)}.{hint}"
            )
        for name, column in twins.items():
            if name not in self.declared:
                warn(
                    f"{name!r} is fitted as a parameter, but differs from the column {column!r} only by case. "
                    f"If the column was meant, write {column!r}; if not, rename the parameter or give it a start.",
                    DataWarning,
                )
