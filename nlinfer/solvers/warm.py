"""Whether a sample can stand in for all the rows of a curve, which may have several optima."""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, dot, gram, median_size, times, weigh, whiten
from nlinfer.core.problem import Problem

#: With no leverage above this, at least twenty of the sample's rows speak for each parameter.
MOST_LEVERAGE = 0.05
#: The optimum of all the rows lies within this many standard errors of the sample's.
STANDARD_ERRORS = 4
#: Over that distance the curve may leave its tangent by this fraction, and still have one minimum there.
MOST_BENDING = 0.25


def _linearized(sample: Problem, params: Array) -> tuple[Array, Array, Array, Array] | None:
    """Return the predictor, row weights, whitener and whitened Jacobian; None if few rows carry a parameter."""
    block = sample.rows.whole()
    eta, jacobian = sample.mean.expand(params, block)
    weights = times(sample.loss.expand(block.y, eta).information, block.weights)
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
    distance = STANDARD_ERRORS * 1.5 * median_size((block.y - eta) * roots)[0]  # 1.5 medians are a normal's SD
    free = sample.free
    change = (sample.mean.value(end + distance * whitener[free], block) - eta) * roots
    bending = change - distance * whitened[free]
    return bool((dot(bending, bending) <= (MOST_BENDING * distance) ** 2).all())
