"""Estimates of each row's density at its fitted quantile (Koenker 2005, section 3.4).

The default kernel's constants are those that covered best in tests/benchmarks/levels.py.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.linalg import INTERPOLATED, dot, weigh
from nlinfer.core.means import Mean
from nlinfer.core.rows import Block, Rows
from nlinfer.families.quantile import Quantile
from nlinfer.inference.covariance.base import ROUNDING_MARGIN
from nlinfer.inference.estimate import Estimate
from nlinfer.solvers.quantile.interior_point import solve_program
from nlinfer.solvers.solve import solve

#: Powell's bandwidth oversmooths a standard error, so the default kernel takes this fraction of it.
_BANDWIDTH_FRACTION = 1 / 3
#: Leverage above this many times the average is high. The kernel starts to widen there.
_HIGH_LEVERAGE = 2
#: It widens by this many scales of the residuals for each unit of leverage beyond that, up to one scale.
_WIDENING_RATE = 3
#: At its widest it also reaches this fraction of the way to each row's own residual.
_OWN_RESIDUAL = 0.5
#: A row that the fit interpolates counts this much, and loses `_COUNT_LOSS` for each scale of widening.
_INTERPOLATED_COUNT, _COUNT_LOSS = 0.5, 2
#: The interquartile range of a standard normal, rounded as in R's quantreg.
_NORMAL_IQR = 1.34
#: Two fitted quantiles within this fraction of a typical residual have crossed or met, and give no density.
_LEAST_GAP = 1e-9


Residuals = Callable[[Block], Array]
#: Maps a block, and its whitened design, to each row's density.
Density = Callable[[Block, Array], Array]


def _residuals(mean: Mean, params: Array, rounding: Array, block: Block) -> Array:
    """Return weighted residuals: exactly zero where the fit interpolates, and NaN on padding."""
    residual = block.y - mean.value(params, block)
    residual[np.abs(residual) <= INTERPOLATED * np.abs(block.y) + rounding] = 0
    return residual if block.weights is None else np.where(block.weights > 0, residual * block.weights, np.nan)


def _hall_sheather(q: float, nobs: Array) -> Array:
    """Return Hall and Sheather's (1988) bandwidth, in quantiles, for a 95% interval."""
    z = special.ndtri(q)
    return (special.ndtri(0.975) ** 2 * 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / nobs) ** (1 / 3)


def _bandwidth(q: float, nobs: Array) -> Array:
    """Halve Hall and Sheather's bandwidth until both ends are quantiles."""
    width = _hall_sheather(q, nobs)
    return width / 2 ** np.maximum(np.ceil(np.log2(width / min(q, 1 - q))), 0)


def _median_size(rows: Rows, residuals: Residuals) -> Array:
    """Return the median size of the nonzero residuals."""
    return rows.quantiles(lambda block: np.where((size := np.abs(residuals(block))) > 0, size, np.nan), [0.5])[:, 0]


def _window(estimate: Estimate, q: float, residuals: Residuals) -> tuple[Array, Array]:
    """Return a robust scale of the residuals and Powell's bandwidth in that unit, each ``(batch, 1)``."""
    rows, nobs = estimate.problem.rows, estimate.nobs

    def moments(block: Block) -> tuple[Array, Array]:
        values = np.nan_to_num(residuals(block))
        return values.sum(-1), dot(values, values)

    total, squares = rows.reduce(moments)
    deviation = np.sqrt((squares - total**2 / nobs) / (nobs - 1))
    quartiles = np.diff(rows.quantiles(residuals, [0.25, 0.75]))[:, 0] / _NORMAL_IQR
    if not (quartiles > 0).all():  # the middle half is tied, so the others' typical size stands in for their spread
        (untied,) = rows.reduce(lambda block: (np.count_nonzero(np.abs(residuals(block)) > 0, axis=-1),))
        quartiles = np.where(quartiles > 0, quartiles, _median_size(rows, residuals) * np.sqrt(untied / nobs))
    scale, h = np.fmin(deviation, quartiles), _bandwidth(q, nobs)
    return scale[:, None], (special.ndtri(q + h) - special.ndtri(q - h))[:, None]


def _gaussian(values: Array, width: Array) -> Array:
    return np.where(np.isnan(values), 0, np.exp(-0.5 * (values / width) ** 2) / (np.sqrt(2 * np.pi) * width))


def powell(estimate: Estimate, q: float) -> Density:
    """Return Powell's (1991) Gaussian kernel, at the bandwidth of R's quantreg."""
    residuals = residuals_of(estimate)
    scale, width = _window(estimate, q, residuals)
    return lambda block, x: _gaussian(residuals(block), scale * width)


def adaptive_kernel(estimate: Estimate, q: float, residuals: Residuals, spacing: Array) -> Density:
    """Return the default kernel: narrower than Powell's, but wider at high leverage, and than the gap between ties."""
    scale, width = _window(estimate, q, residuals)
    mean_leverage = (estimate.rank / estimate.nobs)[:, None]
    tied, gap = np.isfinite(spacing)[:, None], spacing[:, None]
    # Restores the total that the interpolated rows have lost.
    total = 1 - mean_leverage * ~tied * (1 - _INTERPOLATED_COUNT)

    def density(block: Block, x: Array) -> Array:
        values, leverage = residuals(block), np.einsum("...pm,...pm->...m", x, x)
        # A narrow window often holds none of the few rows that a rare level rests on.
        widening = np.clip(_WIDENING_RATE * (leverage - _HIGH_LEVERAGE * mean_leverage), 0, 1)
        common = scale * (_BANDWIDTH_FRACTION * width + widening)
        bandwidth = np.sqrt(common**2 + (_OWN_RESIDUAL * widening * values) ** 2)
        if tied.any():
            bandwidth = np.fmax(bandwidth, weigh(gap / 2, block.weights))
        # Unless they are ties, rows that the fit interpolates overstate the density, the more so at high leverage.
        interpolated = np.maximum(_INTERPOLATED_COUNT - _COUNT_LOSS * widening, 0)
        return _gaussian(values, bandwidth) * np.where((values != 0) | tied, 1, interpolated) / total

    return density


def difference_quotient(estimate: Estimate, q: float) -> Density:
    """Return Hendricks and Koenker's (1992) estimate, from the fits at two neighbouring quantiles."""
    problem, h = estimate.problem, _bandwidth(q, estimate.nobs)
    low, high = np.empty((2, *estimate.params.shape))
    for width in np.unique(h):
        index = np.flatnonzero(np.broadcast_to(h == width, len(low)))
        for ends, level in ((low, q - width), (high, q + width)):
            ends[index] = solve(replace(problem.members(index), loss=Quantile(level)), estimate.params[index]).params
    mean, floor = problem.mean, _LEAST_GAP * _median_size(problem.rows, residuals_of(estimate))[:, None]

    def density(block: Block, x: Array) -> Array:
        gap = weigh(mean.value(high, block) - mean.value(low, block), block.weights)
        return np.where(gap > floor, 2 * h[:, None] / gap, 0)

    return density


def _sparsity(rows: Rows, residuals: Residuals, q: float, rank: int) -> float:
    """Return the slope of the residuals' quantile function, from those nearest zero."""
    nobs = int(rows.sizes[0])
    count = max(rank + 1, int(np.ceil(nobs * _hall_sheather(q, np.array(nobs))))) + 1
    (zeros,) = rows.reduce(lambda block: (np.count_nonzero(residuals(block) == 0),))
    cut = rows.quantiles(lambda block: np.abs(residuals(block)), [min((zeros + count) / (nobs - 1), 1)])[0, 0]
    near = np.concatenate(
        list(rows.map(lambda block: (values := residuals(block))[(np.abs(values) <= cut) & (values != 0)]))
    )
    near = np.sort(near[np.argsort(np.abs(near), kind="stable")[:count]])
    if len(near) < 2:
        return np.nan
    return solve_program(Block(near, np.vander(np.arange(len(near)) / (nobs - rank), 2).T), 0.5).params[0, 0]


def residuals_of(estimate: Estimate) -> Residuals:
    """Return the function that gives a block's weighted residuals."""
    problem, params = estimate.problem, estimate.params
    rounding = (ROUNDING_MARGIN * estimate.rounding / np.sqrt(estimate.nobs))[:, None]
    if not estimate.solution.exact:
        sizes = np.sort(np.abs(_residuals(problem.mean, params, rounding, problem.rows.whole()._replace(weights=None))))
        rounding = np.take_along_axis(sizes, estimate.rank[:, None] - 1, -1)
    return partial(_residuals, problem.mean, params, rounding)


def constant_density(estimate: Estimate, q: float) -> Density:
    """Return one density for all rows, from the slope of the residuals' quantile function."""
    alone = (estimate.members(slice(i, i + 1)) for i in range(len(estimate.params)))
    slopes = np.array([[_sparsity(one.problem.rows, residuals_of(one), q, one.rank[0])] for one in alone])
    return lambda block, x: np.ones(block.y.shape[-1]) / slopes
