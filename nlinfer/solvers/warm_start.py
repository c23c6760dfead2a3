"""Starting a large fit from the fit of a sample, where the sample can stand in for all the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.curves import Curve
from nlinfer.core.linalg import diagonal, dot, gram, matvec, median_size, times, vecmat, weigh, whiten
from nlinfer.core.problem import Problem
from nlinfer.families.robust import NORMAL_MEDIAN
from nlinfer.solvers.loop import Solution, State

#: With no leverage above this, at least twenty of the sample's rows speak for each parameter.
MOST_LEVERAGE = 0.05
#: The optimum of all the rows lies within this many standard errors of the sample's.
STANDARD_ERRORS = 4
#: Over that distance the curve may leave its tangent by this fraction, and still have one minimum there.
MOST_BENDING = 0.25
#: A sample has at least this many rows for each parameter.
_ROWS_PER_PARAMETER = 100
#: The rows must outnumber the sample by this much for it to save time. Least squares saves only a checking pass.
_WORTHWHILE, _WORTHWHILE_QUADRATIC = 4, 24
#: A sample needs no more digits than its own sampling error leaves.
_SAMPLE_TOLERANCE = 1e-4
#: A linear mean that takes more iterations than the first of these on a sample is separated there.
_LINEAR_ITERATIONS, _CURVE_ITERATIONS = 12, 200
#: A squared step of more than this many times what sampling explains shows that the sample missed something.
_MOST_SURPRISE = 10


def _linearized(sample: Problem, params: Array) -> tuple[Array, Array, Array, Array] | None:
    """Return the predictor, row weights, whitener and whitened Jacobian; None if few rows carry a parameter."""
    block = sample.rows.whole()
    eta, jacobian = sample.mean.value_and_jacobian(params, block)
    weights = times(sample.loss.derivatives(block, eta).information, block.weights)
    roots = np.sqrt(weigh(np.ones(eta.shape), weights))
    x = jacobian[0] * roots * sample.free[:, None]
    whitener = whiten(gram(x)[None])[0]
    whitened = whitener @ x
    if not ((diagonal(whitener) != 0) == sample.free).all() or not (whitened**2).sum(0).max() < MOST_LEVERAGE:
        return None
    return eta, roots, whitener, whitened


@np.errstate(all="ignore")
def guides_curve(sample: Problem, start: Array, end: Array) -> bool:
    """Whether the descent of a `sample` from `start` to `end` is the one that all the rows would take.

    It is not if the sample barely sees a feature, such as a narrow peak, or cannot tell it from noise.
    """
    at_end = _linearized(sample, end)
    if at_end is None or _linearized(sample, sample.clip(start)) is None:
        return False
    eta, roots, whitener, whitened = at_end
    block = sample.rows.whole()
    distance = STANDARD_ERRORS * median_size((sample.loss.stand_in(block).block.y - eta) * roots)[0] / NORMAL_MEDIAN
    free = sample.free
    change = (sample.mean.value(end + distance * whitener[free], block) - eta) * roots
    bending = change - distance * whitened[free]
    return bool((dot(bending, bending) <= (MOST_BENDING * distance) ** 2).all())


def _sample_size(problem: Problem) -> int | None:
    """Return how many rows to fit first; None if there are too few for that to pay."""
    count, parameters = problem.rows.count, problem.mean.size
    least = max(thresholds.WARM_START_ROWS, _ROWS_PER_PARAMETER * parameters)
    if count <= (_WORTHWHILE_QUADRATIC if problem.quadratic else _WORTHWHILE) * least:
        return None
    # A thirty-second of the rows was quickest for narrow designs, and up to an eighth for wide ones.
    wanted = min(count // 32 * max(parameters // 16, 1), count // 8, thresholds.HELD_ROWS // 2)
    return least if problem.quadratic else max(least, wanted)


def warm_start(
    problem: Problem, start: Array | None, maxiter: int, solve: Callable[[Problem, Array | None, int, float], Solution]
) -> Array | None:
    """Return a start from the fit of a sample, if the rows are many and the sample is a fair guide."""
    size, linear = _sample_size(problem), problem.mean.linear
    if size is None or (isinstance(problem.mean, Curve) and problem.mean.needs_all_rows):
        return None
    sample = replace(problem, rows=problem.rows.sample(size))
    warm = solve(sample, start, min(maxiter, _LINEAR_ITERATIONS if linear else _CURVE_ITERATIONS), _SAMPLE_TOLERANCE)
    if not warm.converged[0] or recedes(sample, warm.model):
        return None
    if not linear:
        return warm.params if start is not None and guides_curve(sample, start, warm.params) else None
    if problem.quadratic or "whitener" not in warm.model:
        return warm.params
    # The sample's curvature serves for one step on all the rows.
    whitener, fraction = warm.model["whitener"], sample.rows.count / problem.rows.count
    step = matvec(whitener, problem.derivatives(warm.params, None)[1]) * fraction
    expected = problem.mean.size * 2 * warm.value / sample.rows.count
    return warm.params - vecmat(step, whitener) if (dot(step, step) < _MOST_SURPRISE * expected)[0] else None


def recedes(problem: Problem, model: State) -> bool:
    """Whether the fit in the state `model` is heading for infinity, as when a sample misses a rare level's events.

    There each Newton step moves some predictor by about one, however small the loss's slope has become.
    """
    if not (problem.mean.linear and problem.loss.receding):
        return False
    step = vecmat(model["whitened_gradient"], model["whitener"])
    design = problem.mean.value_and_jacobian(model["params"], problem.rows.whole())[1]
    return bool(np.abs(vecmat(step, design)).max() > 0.5)
