"""New responses drawn from a fitted model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.losses import Binomial
from nlinfer.core.rows import Block
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.residuals import is_robust, mean_response, precision, weighted_residuals

#: Given a generator and a count, returns that many sets of responses, ``(count, n)``.
Simulator = Callable[[np.random.Generator, int], Array]


def _counts(mean: Array, weights: Array, scale: float, rng: np.random.Generator, count: int) -> Array:
    shape, rate = (count, len(mean)), mean * weights
    if scale > 1:  # a gamma rate makes the count negative binomial, with variance scale * rate
        rate = rng.gamma(rate / (scale - 1), scale - 1, shape)
    return rng.poisson(rate, shape) / weights


def _proportions(mean: Array, weights: Array, scale: float, rng: np.random.Generator, count: int) -> Array:
    shape, trials = (count, len(mean)), np.maximum(np.round(weights), 1).astype(int)
    chance = np.clip(mean, 1e-15, 1 - 1e-15)
    if scale > 1:  # a beta chance multiplies the variance by 1 + correlation * (trials - 1)
        total = 1 / np.minimum((scale - 1) / np.maximum(trials - 1, 1), 0.99) - 1
        chance = rng.beta(chance * total, (1 - chance) * total, shape)
    return rng.binomial(trials, chance, shape) / trials


def simulator(estimate: Estimate, block: Block, scale: float) -> Simulator:
    """Return a source of responses for `block`, the rows of a single fit.

    They are normal, Poisson or binomial, with variance or dispersion `scale`. A robust loss assumes no law,
    so its own residuals are drawn.
    """
    problem = estimate.problem
    loss = problem.loss
    mean, factor = mean_response(problem.mean, loss, estimate.params, block), precision(loss, block.weights)
    if loss.known_scale:
        weights = np.ones(len(mean)) if block.weights is None else block.weights
        return partial(_proportions if isinstance(loss, Binomial) else _counts, mean, weights, scale)
    if not is_robust(loss):
        return lambda rng, count: mean + np.sqrt(scale) * rng.standard_normal((count, len(mean))) / factor
    pool = weighted_residuals(problem.mean, loss, estimate.params, block)
    # The rows that the fit must interpolate would make the errors look tied at zero.
    forced = np.flatnonzero(pool == 0)[: min(estimate.rank[0], len(pool) - 1)]
    pool = np.delete(pool, forced)
    return lambda rng, count: mean + rng.choice(pool, (count, len(mean))) / factor
