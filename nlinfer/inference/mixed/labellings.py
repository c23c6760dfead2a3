"""Other parameters that give the typical curve, as when absorption and elimination trade places.

Without effects such labellings fit equally. With them they are different models, since the effects stay with the
names. A named curve keeps its usual labelling, which sparse data would often get wrong. Any other takes the likeliest.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import evaluate
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, stratified_positions
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.mixed.predictors import CurvePredictor
from nlinfer.solvers.solve import solve

#: The curve is matched at this many rows, from this many starts, each a random factor away with this SD in its log.
_ROWS, _STARTS, _LOG_SD = 48, 32, 2.0
_ITERATIONS = 40
#: Two curves are the same if their squared difference is below this fraction of their variation.
_SAME_CURVE = 1e-10
#: Two labellings are distinct if some parameter differs by this fraction.
_DISTINCT = 0.02
#: Each rival costs a fit.
_MOST_RIVALS = 2


def is_usual(predictor: CurvePredictor, params: Array, block: Block) -> bool | None:
    """Whether a named curve has its usual labelling in the first row; None if it has no such thing."""
    curve = predictor.mean.curve
    if not (conditions := getattr(curve, "positive", ())):
        return None
    values = [*predictor.typical_values(params, block.x[:, :1]), *block.x[: len(curve.columns), :1]]
    named = dict(zip(curve.parameters + curve.columns, values, strict=True))
    return all(np.all(evaluate(condition, named) >= 0) for condition in conditions)


def rivals(problem: Problem, block: Block, params: Array) -> list[Array]:
    """Return other labellings of the curve at `params`, with the same signs."""
    fitted = problem.mean.value(params[None], block)[0]
    # Taken in the order of their means, the rows do not depend on the order of the data.
    rows = np.argsort(fitted, kind="stable")[stratified_positions(len(fitted), _ROWS)]
    target = block.take(rows)._replace(y=fitted[rows], weights=None, extras={})
    chase = replace(problem, loss=Gaussian(), rows=LocalRows(target))
    starts = params * np.exp(_LOG_SD * np.random.default_rng(0).standard_normal((_STARTS, len(params))))
    ends = solve(chase, chase.clip(starts), _ITERATIONS)
    found = [params]
    for end in ends.params[ends.value <= _SAME_CURVE * len(rows) * target.y.var()]:
        if (end * params >= 0).all() and not any(np.allclose(end, known, _DISTINCT, 0) for known in found):
            found.append(end)
    # Many more than that are points along a ridge, and not labellings.
    return found[1:] if len(found) <= 1 + _MOST_RIVALS else []
