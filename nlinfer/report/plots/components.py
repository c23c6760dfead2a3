"""The parts of a mean that is a sum: a curve's peaks and baseline, or a linear model's terms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import Call, Node, names
from nlinfer.core.curves import Expression, Submodels
from nlinfer.core.ode.mean import Dynamics
from nlinfer.core.rows import Block
from nlinfer.errors import InputError
from nlinfer.families.links import Identity
from nlinfer.formula.expressions.syntax import write_expression
from nlinfer.inference.estimate import Estimate
from nlinfer.report.protocols import Parametric

#: What the legend calls the parts that do not change along the plot's axis, which are drawn as one.
_CONSTANT = "constant"


def _summands(node: Node) -> Iterator[Node]:
    """Yield the terms of a sum, each with its sign."""
    if not (isinstance(node, Call) and node.op in ("+", "-")):
        yield node
        return
    yield from _summands(node.args[0])
    for term in _summands(node.args[1]):
        yield term if node.op == "+" else Call("neg", (term,))


def _curve_parts(mean: Expression | Submodels, params: Array, block: Block) -> Iterator[tuple[str, Array]]:
    curve = mean.curve if isinstance(mean, Submodels) else mean
    for term in _summands(curve.tree):
        part = replace(curve, tree=term)
        values = (replace(mean, curve=part) if isinstance(mean, Submodels) else part).value(params, block)[0]
        label = ", ".join(name for name in names(term) if name in curve.parameters)
        yield label or write_expression(term), values


def components(model: Parametric, estimate: Estimate, block: Block) -> list[tuple[str, Array]]:
    """Return the named parts that add up to the mean at some rows. A curve's are named by their parameters."""
    mean, params = model.problem.mean, estimate.params
    if estimate.family.link != Identity() or block.offset is not None:
        raise InputError("the mean is not a sum of its terms, as it has a link or an offset. Leave out components=.")
    parts: list[tuple[str, Array]] = []
    if isinstance(mean, Expression | Dynamics | Submodels):
        parts = list(_curve_parts(cast(Expression | Submodels, mean), params, block))
    elif mean.linear:
        parts = [(term, params[0, columns] @ block.x[columns]) for term, columns in model.terms.items()]
    if len(parts) < 2:
        raise InputError(
            "the mean is not written as a sum, so it has no components. Write it as one, as in "
            "'y ~ base + a * exp(-k * x)', or leave out components=."
        )
    moving = [(label, values) for label, values in parts if np.ptp(values)]
    still = [(label, values) for label, values in parts if not np.ptp(values)]
    if len(still) > 1:
        still = [(_CONSTANT, np.sum([values for _, values in still], 0))]
    return still + moving
