"""Other parameters that give the typical curve, as when absorption and elimination trade places.

Without effects such labellings fit equally. With them they are different models, since the effects stay with the
names. A named curve keeps its usual labelling, which sparse data would often get wrong. Any other takes the likeliest.
"""

from __future__ import annotations

from itertools import combinations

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


def _averages(predictor: CurvePredictor, params: Array, block: Block) -> Array:
    """Return each of the curve's own parameters, averaged over the rows if it has a sub-model."""
    return np.array([np.mean(value) for value in predictor.typical_values(params, block.x)])


def is_usual(predictor: CurvePredictor, params: Array, block: Block) -> bool | None:
    """Whether a named curve has its usual labelling; None if it has no such thing."""
    curve = predictor.mean.curve
    if not (conditions := getattr(curve, "positive", ())):
        return None
    values = [*_averages(predictor, params, block), *block.x[: len(curve.columns)].mean(-1)]
    named = dict(zip(curve.parameters + curve.columns, values, strict=True))
    return all(evaluate(condition, named) >= 0 for condition in conditions)


def _starts(point: Array) -> Array:
    """Exchange each pair of parameters, and move them all at random: by factors, and by shifts for logarithms."""
    noise = _LOG_SD * np.random.default_rng(0).standard_normal((_STARTS, len(point)))
    starts = [point * np.exp(noise), point + noise[: _STARTS // 2]]
    for pair in list(combinations(range(len(point)), 2))[:_STARTS]:
        starts.append(point.copy())
        starts[-1][list(pair)] = point[list(pair[::-1])]
    return np.vstack(starts)


def _same_curves(predictor: CurvePredictor, bounds: Array, block: Block, point: Array) -> list[Array]:
    """Return other values of the curve's own parameters that reproduce it. A mere change of sign is not one."""
    curve, positive = predictor.mean.curve, np.array(predictor.varying)[list(predictor.by_factor)]
    fitted = curve.value(point[None], block)[0]
    # Taken in the order of their means, the rows do not depend on the order of the data.
    rows = np.argsort(fitted, kind="stable")[stratified_positions(len(fitted), _ROWS)]
    chase = Problem(curve, Gaussian(), LocalRows(Block(fitted[rows], block.x[:, rows])), bounds)
    ends, found = solve(chase, chase.clip(_starts(point)), _ITERATIONS), [point]
    for end in ends.params[ends.value <= _SAME_CURVE * len(rows) * fitted[rows].var()]:
        if (end[positive] > 0).all() and not any(np.allclose(abs(end), abs(known), _DISTINCT, 0) for known in found):
            found.append(end)
    # Many more than that are points along a ridge, or turns of a phase.
    return found[1:] if len(found) <= 1 + _MOST_RIVALS else []


def rivals(predictor: CurvePredictor, problem: Problem, block: Block, params: Array) -> list[Array]:
    """Return the coefficients of other labellings. A sub-model whose parameter changes starts as a constant."""
    mean, point = predictor.mean, _averages(predictor, params, block)
    bounds, found = mean.limits.copy(), []
    for j, (rows, place) in enumerate(zip(mean.designs, mean.places, strict=True)):
        if rows is None and problem.bounds is not None:
            bounds[:, j] = problem.bounds[:, place.start]
    for other in _same_curves(predictor, bounds, block, point):
        found.append(params.copy())
        for j in np.flatnonzero(~np.isclose(other, point, _DISTINCT / 100, 0)).tolist():
            rows = mean.designs[j]
            constant = 1 if rows is None else np.linalg.lstsq(block.x[rows].T, np.ones(len(block.y)), rcond=None)[0]
            found[-1][mean.places[j]] = other[j] * constant
    return [problem.clip(coefficients) for coefficients in found]
