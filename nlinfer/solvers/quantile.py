"""Exact quantile fits of a linear mean, at any number of rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import scale_rows, weigh
from nlinfer.core.losses import Quantile
from nlinfer.core.means import Linear, Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, Rows, add_up, concatenate
from nlinfer.solvers.interior import solve_program
from nlinfer.solvers.loop import Solution

#: The most rows that a pilot fit or a first band holds in memory.
_HELD = 500_000


def linearize(mean: Mean, params: Array, block: Block) -> Block:
    """Return the weighted residuals and Jacobian: the linear program for a step from `params`."""
    eta, jacobian = mean.expand(params, block)
    residual = weigh(block.y - eta, block.weights)
    return Block(residual, scale_rows(jacobian, block.weights))


def solve_linear(problem: Problem, q: float, batch: int, maxiter: int) -> Solution:
    """Minimise the check loss of a linear mean whose only bounds are pins."""
    origin = problem.clip(np.zeros((batch, problem.mean.size)))
    rows = problem.rows.transform(partial(linearize, problem.mean, origin))
    if batch == 1 and rows.count > _direct_limit(problem.mean.size):
        solution = _solve_large(rows.transform(_unbatch), q, problem.free, maxiter)
    else:
        solution = solve_program(rows.whole(), q, maxiter, problem.free)
    history = [(value, origin[0] + point) for value, point in solution.history]
    return replace(solution, params=origin + solution.params, history=history)


def _direct_limit(size: int) -> int:
    return max(8000, 400 * size)


def _unbatch(block: Block) -> Block:
    return Block(block.y[0], block.x if block.x.ndim == 2 else block.x[0])


def _jitter(size: float, block: Block) -> Block:
    return block._replace(offset=size * np.random.default_rng(len(block.y)).uniform(-1, 1, len(block.y)))


def _residual(params: Array, block: Block) -> Array:
    return (block.y if block.offset is None else block.y - block.offset) - params @ block.x


def _solve_large(rows: Rows, q: float, free: Array, maxiter: int) -> Solution:
    """Fit a sample, then solve exactly on the rows near that fit, with the others summed by sign.

    The answer is the optimum of all rows once none of the summed ones has changed sign.
    """
    size = len(free)
    problem = Problem(Linear(size), Quantile(q), rows)
    zeros = np.zeros((1, size))
    information = problem.expand(zeros)[2]
    whitener = problem.factor(zeros, information, free=free)[0][0]
    count = int(min(rows.count / 4, _HELD, max(2 * size**0.5 * rows.count ** (2 / 3), 50 * size / min(q, 1 - q))))
    sample = rows.sample(count)

    def pilot(rows: LocalRows) -> Array:
        block = rows.whole()
        if rows.count <= _direct_limit(size) or block.offset is not None:
            return solve_program(block._replace(y=_residual(zeros[0], block), offset=None), q, maxiter, free).params[0]
        return _solve_large(rows, q, free, maxiter).params[0]

    centre = pilot(sample)
    sizes = np.abs(_residual(centre, sample.whole()))
    if np.mean(sizes <= 1e-9 * sizes.mean()) > 0.01 + size / count:
        # Tied rows would all count as nearest, so shake them apart.
        shake = partial(_jitter, 1e-7 * (sizes.mean() or np.abs(sample.whole().y).mean() or 1))
        rows, sample = rows.transform(shake), sample.transform(shake)
        centre = pilot(sample)

    def distance(block: Block, residual: Array) -> Array:
        # In units of the pilot's error at each row, which is what keeps the rows of a rare level.
        whitened = whitener @ block.x
        return residual / np.sqrt(np.einsum("pm,pm->m", whitened, whitened))

    distances = np.nan_to_num(sample.collect(lambda block: distance(block, _residual(centre, block))))
    middle, share = np.mean(distances < 0), 3 * np.sqrt(q * (1 - q) * size / count)
    misses: list[Array] = []
    while True:
        band = np.array([middle - share, middle + share])
        low, high = np.where((band > 0) & (band < 1), np.quantile(distances, band.clip(0, 1)), [-np.inf, np.inf])

        def split(block: Block, low: float = low, high: float = high) -> tuple[Block, tuple[Array, ...]]:
            residual = _residual(centre, block)
            scaled = distance(block, residual)
            sides = np.array([scaled < low, scaled > high])
            for params in misses:
                sides &= _residual(params, block) * residual > 0
            signs = sides.astype(float)
            sums = signs @ residual, block.x @ signs.T
            return block.take(np.flatnonzero(~(sides[0] | sides[1]))), sums

        near, sums = zip(*rows.map(split), strict=True)
        gaps, x = add_up(sums)
        summed = Block(gaps + centre @ x, x, offset=None if near[0].offset is None else np.zeros(2))
        reduced = concatenate([*near, summed])
        solution = solve_program(reduced, q, maxiter, free)
        # Signs are checked on the perturbed program, the one that was solved.
        found = solution.params[0] if reduced.offset is None else solution.history[-2][1]

        def verify(block: Block, found: Array = found, params: Array = solution.params[0]) -> tuple[Any, ...]:
            residual, before = _residual(found, block), _residual(centre, block)
            exact = residual if block.offset is None else block.y - params @ block.x
            return np.count_nonzero(residual * before < 0), exact @ (q - (exact < 0))

        changed, value = rows.reduce(verify)
        wrong = changed - sum(verify(block)[0] for block in near)
        if wrong <= 0 or np.isinf([low, high]).all() or not solution.converged[0]:
            history = [*solution.history[:-1], (value, solution.params[0])]
            return replace(solution, value=np.array([value]), history=history, information=information)
        if wrong < len(reduced.y) and len(misses) < 8:
            misses.append(found)
        else:
            share *= 2
