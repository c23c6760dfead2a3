"""Rules for an expectation over standard normal effects, from coarse to fine."""

from __future__ import annotations

from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from nlinfer.core import Array

#: Gauss-Hermite nodes an effect, by the number of effects. With fewer than three, the scores miss the skewness.
_NODES = {1: (5, 9, 15, 25, 41, 71, 121), 2: (3, 5, 7, 11, 17, 27, 41), 3: (3, 5, 7, 9, 13, 19), 4: (3, 5, 7, 9)}
#: Beyond four effects a product grid is too large, and these many quasi-random points take its place.
_POINTS = (128, 512, 2048, 8192)


class Rule(NamedTuple):
    """Nodes, ``(q, K)``, and the logs of their weights over the normal density there, up to its constant."""

    nodes: Array
    log_weights: Array
    name: str


def _rule(nodes: Array, weights: Array, name: str) -> Rule:
    return Rule(nodes, np.log(weights / weights.sum()) + (nodes**2).sum(0) / 2, name)


@lru_cache(maxsize=16)
def normal_points(size: int, count: int) -> Array:
    """Return the same `count` Sobol points at every call, ``(size, count)``, with a standard normal's two moments."""
    from scipy.stats import qmc

    half = special.ndtri(qmc.Sobol(size, seed=0).random(count // 2)).T
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return np.hstack([half, -half])


def levels(size: int) -> int:
    """Return how many rules there are for `size` effects."""
    return len(_NODES.get(size, _POINTS))


@lru_cache(maxsize=32)
def rule(size: int, level: int) -> Rule:
    """Return the rule for `size` effects at a `level` of refinement, from zero."""
    if size not in _NODES:
        count = _POINTS[level]
        return _rule(normal_points(size, count), np.ones(count), f"importance sampling, {count} points")
    count = _NODES[size][level]
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    grid = np.array(np.meshgrid(*[nodes] * size, indexing="ij")).reshape(size, -1)
    return _rule(grid, reduce(np.multiply.outer, [weights] * size).ravel(), f"adaptive quadrature, {count} nodes")
