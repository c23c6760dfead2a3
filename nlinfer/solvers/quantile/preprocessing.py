"""Exact quantile fits of a linear mean at any number of rows, by the preprocessing of Portnoy and Koenker (1997)."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import gram, inverse, median_size, scale_rows, weigh
from nlinfer.core.means import Linear, Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, Rows, add_up, concatenate
from nlinfer.families.quantile import Quantile
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.quantile.interior_point import solve_program

#: The pilot has at least this many rows in the thinner tail for each parameter, to estimate the density there.
_TAIL_ROWS = 40
#: The density is taken from this fraction of the thinner tail's rows, those nearest the fit.
_WINDOW = 0.6
#: Residuals within this fraction of a typical one are tied. If over the second fraction are, they are perturbed.
_TIE_WIDTH, _MOST_TIED = 1e-9, 0.005
#: The band holds this many times the rows expected to change sign, and this many more for each parameter.
#: A band that proves too narrow costs one more pass, and is widened by the last factor.
_BAND_MARGIN, _BAND_ROWS_PER_PARAMETER, _WIDENING = 8, 20, 3
#: The most times that stray rows are added to a band before it is widened.
_MOST_MISSES = 8
#: The summed rows' quantile is lowered by this over n, so that the lowest of equal optima wins.
_TILT = 1e-5


def linearize(mean: Mean, params: Array, block: Block) -> Block:
    """Return the weighted residuals and Jacobian: the linear program for a step from `params`."""
    eta, jacobian = mean.value_and_jacobian(params, block)
    residual = weigh(block.y - eta, block.weights)
    return Block(residual, scale_rows(jacobian, block.weights))


def solve_linear(problem: Problem, q: float, batch: int, maxiter: int) -> Solution:
    """Minimise the check loss of a linear mean whose only bounds are pins."""
    origin = problem.clip(np.zeros((batch, problem.mean.size)))
    solution = solve_rows(problem.rows.transform(partial(linearize, problem.mean, origin)), q, problem.free, maxiter)
    history = [(value, origin[0] + point) for value, point in solution.history]
    return replace(solution, params=origin + solution.params, history=history)


def solve_rows(rows: Rows, q: float, free: Array, maxiter: int = 200) -> Solution:
    """Return the exact quantile fit of rows from `linearize`, with zero for parameters that are not `free`."""
    # Enough rows to estimate the density near the fit in every direction.
    pilot = int(
        min(
            max(np.sqrt(len(free)) * rows.count ** (2 / 3) / 2, _TAIL_ROWS * len(free) / min(q, 1 - q)),
            thresholds.HELD_ROWS,
        )
    )
    if len(rows.sizes) > 1 or rows.count < max(thresholds.BAND_ROWS, 3 * pilot):
        return solve_program(rows.sample(rows.count).whole(), q, maxiter, free)
    rows = rows.transform(_unbatch)
    return _solve_large(rows, rows.sample(pilot), q, free, maxiter)


def _unbatch(block: Block) -> Block:
    return Block(np.ravel(block.y), block.x if block.x.ndim == 2 else block.x[0])


def _jitter(size: float, block: Block) -> Block:
    return block.with_extras(jitter=size * np.random.default_rng(len(block.y)).uniform(-1, 1, len(block.y)))


def _residual(params: Array, block: Block) -> Array:
    residual = block.y - params @ block.x
    return residual - block.extras["jitter"] if block.extras else residual


@np.errstate(all="ignore")
def _distance(whitener: Array, block: Block, residual: Array) -> Array:
    """Return how far the whitened parameters must move to bring each residual to zero; forever, for a row of zeros."""
    whitened = whitener @ block.x
    return np.abs(residual) / np.sqrt(np.einsum("pm,pm->m", whitened, whitened))


def _split(
    q: float, whitener: Array, centre: Array, radius: float, misses: list[Array], block: Block
) -> tuple[Block, tuple[Array, ...]]:
    """Return the rows near `centre` or on the other side of any of `misses`, and the others' linear loss and sum."""
    residual = _residual(centre, block)
    far = _distance(whitener, block, residual) > radius
    for params in misses:
        far &= _residual(params, block) * residual > 0
    slopes = (q - (residual < 0)) * far
    return block.take(np.flatnonzero(~far)), (block.y @ slopes, block.x @ slopes, block.x @ (1.0 * far))


def _newton_step(sample: Block, window: float, centre: Array, whitener: Array, score: Array) -> tuple[Array, float]:
    """Return a step on the mean whitened sign `score`, and the fraction of the error that it should leave.

    The curvature comes from the `window`, the fraction of the sample that lies nearest the fit.
    """
    sizes = np.abs(_residual(centre, sample))
    width = np.quantile(sizes, window)
    near = whitener @ sample.x[:, sizes <= width]
    step = inverse(gram(near)[None])[0] @ score * (2 * width * len(sizes))
    # The kernel's bias, and the sampling error of its curvature.
    return step @ whitener, 0.03 + 1.3 * np.sqrt(len(centre) / near.shape[1])


def _solve_large(rows: Rows, sample: LocalRows, q: float, free: Array, maxiter: int) -> Solution:
    """Come close with a sample and a Newton step, then solve exactly on the rows near that fit.

    While the other rows keep their signs their loss is linear, and one row stands for them all. So the
    answer is the optimum of all rows once none of them has changed sign (Portnoy and Koenker, 1997).
    """
    size, pilot = len(free), solve_rows(sample, q, free).params[0]
    sizes, window = np.abs(_residual(pilot, sample.whole())), _WINDOW * min(q, 1 - q)
    rounding = 1e-14 * median_size(sample.whole().y)[0]
    tie_tolerance = _TIE_WIDTH * median_size(sizes * (sizes > 100 * rounding))[0] + rounding or _TIE_WIDTH
    tied = np.mean(sizes <= tie_tolerance) - size / sample.count
    if tied > _MOST_TIED:
        # Tied rows would all count as nearest, so shake them apart. The density that matters is then theirs.
        perturb, window = partial(_jitter, 100 * tie_tolerance), min(window, tied / 2)
        rows, sample = rows.transform(perturb), sample.transform(perturb)
        pilot = solve_program(sample.whole(), q, free=free).history[-2][1]
    drawn, problem = sample.whole(), Problem(Linear(size), Quantile(q), rows)
    (value,), gradient, information = problem.derivatives(pilot[None])
    whitener = problem.factor(pilot[None], information, free=free)[0][0]
    score = -whitener @ gradient[0]
    step, left = _newton_step(drawn, window, pilot, whitener, score / rows.count)
    centre = pilot + step
    # The fraction of rows between the pilot and the optimum, then between the centre and the optimum.
    error = np.linalg.norm(score) / np.sqrt(rows.count)
    fraction = (
        _BAND_MARGIN * (left * error + np.sqrt(size * error / rows.count))
        + _BAND_ROWS_PER_PARAMETER * size / rows.count
    )
    residuals = _residual(centre, drawn)
    distances = np.sort(np.nan_to_num(_distance(whitener, drawn, residuals), posinf=np.inf))
    misses: list[Array] = []
    solution, count = None, 0
    while True:
        radius = distances[int(fraction * sample.count)] if fraction < 1 else np.inf
        near, sums = zip(*rows.map(partial(_split, q, whitener, centre, radius, misses)), strict=True)
        if solution is not None and count == sum(len(block.y) for block in near):
            break
        level, slope, total = add_up(sums)
        tilt = _TILT * total / rows.count
        row = np.r_[level - tilt @ centre, slope - tilt][:, None] / q
        summed = Block(row[0], row[1:], extras={name: np.zeros(1) for name in drawn.extras})
        reduced = concatenate([*near, summed])
        solution, count = solve_program(reduced, q, maxiter, free, centre[None]), len(reduced.y) - 1
        # Signs are checked on the perturbed program, the one that was solved.
        found = solution.history[-2][1] if drawn.extras else solution.params[0]
        moved = whitener @ information[0] @ (found - centre)
        if np.linalg.norm(moved) <= radius or not solution.converged[0]:
            break
        if np.mean(_residual(found, drawn) * residuals < 0) < fraction and len(misses) < _MOST_MISSES:
            misses.append(found)
        else:
            solution, fraction, misses = None, _WIDENING * fraction, []
    least = solution.value - (solution.params - centre) @ tilt
    history = [(value, pilot), (least[0], solution.params[0])]
    return replace(solution, value=least, history=history, information=information)
