"""Fits under a robust loss, made with gross outliers pulled in to fences and then verified."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.core.loss import Loss
from nlinfer.core.means import Mean
from nlinfer.core.outliers import Fences, observed
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block

T = TypeVar("T")


def _crowded(fences: Fences, mean: Mean, params: Array, block: Block) -> tuple[Array]:
    return (fences.crowded(block, mean.value(params, block)),)


def fit_within_fences(problem: Problem, span: tuple[float, float], fit: Callable[[Problem], tuple[T, Array]]) -> T:
    """Return what `fit` makes of `problem`, with any outliers pulled in as far as provably changes nothing.

    `span` bounds the responses, and `fit` returns its outcome and the parameters that it found, ``(batch, p)``.
    """
    if not problem.loss.robust:
        return fit(problem)[0]
    fences = Fences.around_bulk(problem.rows)
    while not fences.enclose(*span):
        fenced = replace(problem, rows=problem.rows.transform(fences.pull_in))
        outcome, params = fit(fenced)
        (crowded,) = fenced.rows.reduce(partial(_crowded, fences, problem.mean, params))
        if not crowded.any():
            return outcome
        fences = fences.widened(crowded > 0)
    return fit(problem)[0]


def _excess(mean: Mean, loss: Loss, params: Array, block: Block) -> tuple[Array]:
    eta = mean.value(params, block)
    whole, kept = (loss.derivatives(block._replace(y=y), eta).value for y in (observed(block), block.y))
    return (weigh(whole - kept, block.weights).sum(-1),)


def excess_loss(problem: Problem, params: Array) -> Array:
    """Return the part of the summed loss that fences have cut off, ``(batch,)``."""
    if not problem.loss.robust or "excess" not in problem.rows.sample(1).whole().extras:
        return np.zeros(len(params))
    return problem.rows.reduce(partial(_excess, problem.mean, problem.loss, params))[0]
