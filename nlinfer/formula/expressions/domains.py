"""What a curve's form says of its parameters: which keep their sign, and which is a dose-response curve's midpoint."""

from __future__ import annotations

from collections.abc import Iterator

from nlinfer.core.algebra import Call, Node, calls, substitute, template
from nlinfer.formula.expressions.named_curves import CURVES
from nlinfer.formula.expressions.syntax import substitute_curves

#: The arguments of named curves that are concentrations, widths, volumes or rates of loss.
_POSITIVE = frozenset("km ki kic kiu ec50 c asymmetry scale ka ke k1 k2 volume sd hwhm bound alpha".split())  # noqa: SIM905
#: The arguments that place a dose-response curve, each with its midpoint on the scale of the curve's first argument.
_MIDPOINTS = {"ec50": "ec50", "c": "c / (2 ** (1 / asymmetry) - 1) ** (1 / hill)"}


def _factors(node: Node) -> Iterator[str]:
    """Yield the names at whose zero a product or a ratio is zero or infinite."""
    if isinstance(node, str):
        yield node
    elif isinstance(node, Call) and node.op in ("*", "/", "neg"):
        for arg in node.args:
            yield from _factors(arg)
    elif isinstance(node, Call) and node.op == "**" and isinstance(node.args[1], float):
        yield from _factors(node.args[0])


def _named_calls(written: Node) -> Iterator[dict[str, Node]]:
    for call in calls(written, *CURVES):
        yield dict(zip(CURVES[call.op].arguments, map(substitute_curves, call.args), strict=False))


def positive_names(written: Node) -> set[str]:
    """Return the names that the named curves in an expression define only for positive values."""
    arguments = [node for named in _named_calls(written) for role, node in named.items() if role in _POSITIVE]
    return {name for node in arguments for name in _factors(node)}


def signed_names(written: Node) -> set[str]:
    """Return the names at whose zero an expression has a pole, or the edge of its domain."""
    tree = substitute_curves(written)
    parts = [call.args[1] for call in calls(tree, "/")]
    parts += [call.args[0] for call in calls(tree, "log", "log10", "log2", "sqrt")]
    for base, exponent in (call.args for call in calls(tree, "**")):
        if not (isinstance(exponent, float) and exponent.is_integer() and exponent >= 0):
            parts.append(base)
    return {name for part in parts for name in _factors(part)}


def log_midpoint(written: Node) -> tuple[Node, Node] | None:
    """Return the logarithms of the dose and of the midpoint, if an expression has one named dose-response curve."""
    found: list[tuple[Node, Node]] = []
    for named in _named_calls(written):
        dose = next(iter(named.values()))
        if "log_ec50" in named:
            found.append((dose, named["log_ec50"]))
        for role in _MIDPOINTS.keys() & named.keys():
            found.append((Call("log", (dose,)), Call("log", (substitute(template(_MIDPOINTS[role]), named),))))
    return found[0] if len(found) == 1 else None
