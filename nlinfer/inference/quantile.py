"""Covariances of quantile fits. They differ in how they estimate each row's density at its quantile."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, dot, gram, inverse, scale_rows, weigh
from nlinfer.core.losses import Quantile
from nlinfer.core.means import Mean
from nlinfer.core.rows import Block, Rows
from nlinfer.inference.covariance import Covariance, FixedFreedom
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.sandwich import Meat, assemble
from nlinfer.inference.ties import MOST_ROWS, tie_spacing, widen
from nlinfer.inference.whitening import whitening
from nlinfer.solvers.interior import solve_program
from nlinfer.solvers.solve import solve

DESCRIPTIONS = {
    "robust": "kernel sandwich",
    "iid": "independent, identically distributed errors",
    "nid": "Hendricks-Koenker sandwich",
    "ker": "Powell's kernel sandwich",
}

Residuals = Callable[[Block], Array]
#: Maps a block, and its whitened design, to each row's density.
Density = Callable[[Block, Array], Array]


def _residuals(mean: Mean, params: Array, blur: Array, block: Block) -> Array:
    """Return weighted residuals: exactly zero where the fit interpolates, and NaN on padding."""
    residual = block.y - mean.value(params, block)
    residual[np.abs(residual) <= 1e-11 * np.abs(block.y) + blur] = 0
    return residual if block.weights is None else np.where(block.weights > 0, residual * block.weights, np.nan)


def _hall_sheather(q: float, nobs: Array) -> Array:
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
    quartiles = np.diff(rows.quantiles(residuals, [0.25, 0.75]))[:, 0] / 1.34
    if not (quartiles > 0).all():  # the middle half is tied, so the others' typical size stands in for their spread
        (untied,) = rows.reduce(lambda block: (np.count_nonzero(np.abs(residuals(block)) > 0, axis=-1),))
        quartiles = np.where(quartiles > 0, quartiles, _median_size(rows, residuals) * np.sqrt(untied / nobs))
    scale, h = np.fmin(deviation, quartiles), _bandwidth(q, nobs)
    return scale[:, None], (special.ndtri(q + h) - special.ndtri(q - h))[:, None]


def _gaussian(values: Array, width: Array) -> Array:
    return np.where(np.isnan(values), 0, np.exp(-0.5 * (values / width) ** 2) / (np.sqrt(2 * np.pi) * width))


def _powell(estimate: Estimate, q: float, residuals: Residuals) -> Density:
    scale, width = _window(estimate, q, residuals)
    return lambda block, x: _gaussian(residuals(block), scale * width)


def _adaptive(estimate: Estimate, q: float, residuals: Residuals, spacing: Array) -> Density:
    """Return the default kernel: a third of Powell's width, but wider at high leverage or than the gap between ties."""
    scale, width = _window(estimate, q, residuals)
    share, tied, gap = (estimate.rank / estimate.nobs)[:, None], np.isfinite(spacing)[:, None], spacing[:, None]

    def density(block: Block, x: Array) -> Array:
        values, reach = residuals(block), scale * width / 3
        # A narrow window often holds none of the few rows that a rare level rests on.
        extra = np.clip(3 * (np.einsum("...pm,...pm->...m", x, x) - 2 * share), 0, 1)
        reach = np.sqrt((reach + scale * extra) ** 2 + (extra * values / 2) ** 2)
        if tied.any():
            reach = np.fmax(reach, weigh(gap / 2, block.weights))
        # Unless they are ties, rows that the fit interpolates overstate the density, the more so at high leverage.
        counts = np.where((values != 0) | tied, 1, np.maximum(0.5 - 2 * extra, 0))
        return _gaussian(values, reach) * counts / (1 - share * ~tied / 2)

    return density


def _difference_quotient(estimate: Estimate, q: float) -> Density:
    problem, h = estimate.problem, _bandwidth(q, estimate.nobs)
    low, high = np.empty((2, *estimate.params.shape))
    for width in np.unique(h):
        index = np.flatnonzero(np.broadcast_to(h == width, len(low)))
        for ends, level in ((low, q - width), (high, q + width)):
            ends[index] = solve(replace(problem.members(index), loss=Quantile(level)), estimate.params[index]).params
    mean, floor = problem.mean, 1e-9 * _median_size(problem.rows, _residuals_of(estimate))[:, None]

    def density(block: Block, x: Array) -> Array:
        spread = weigh(mean.value(high, block) - mean.value(low, block), block.weights)
        return np.where(spread > floor, 2 * h[:, None] / spread, 0)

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


def _residuals_of(estimate: Estimate) -> Residuals:
    problem, params = estimate.problem, estimate.params
    blur = (20 * estimate.noise / np.sqrt(estimate.nobs))[:, None]
    if not estimate.solution.exact:
        sizes = np.sort(np.abs(_residuals(problem.mean, params, blur, problem.rows.whole()._replace(weights=None))))
        blur = np.take_along_axis(sizes, estimate.rank[:, None] - 1, -1)
    return partial(_residuals, problem.mean, params, blur)


def _constant(estimate: Estimate, q: float) -> Density:
    alone = (estimate.members(slice(i, i + 1)) for i in range(len(estimate.params)))
    slopes = np.array([[_sparsity(one.problem.rows, _residuals_of(one), q, one.rank[0])] for one in alone])
    return lambda block, x: np.ones(block.y.shape[-1]) / slopes


def score_whitening(estimate: Estimate, q: Array | float) -> Callable[[Block], Block]:
    """Return `whitening`, in which rows on the fit share the slope that balances the others."""
    residuals, whiten = _residuals_of(estimate), whitening(estimate)

    def sums(block: Block) -> tuple[Array, Array]:
        values = residuals(block)
        pull = (values > 0) * q + (values < 0) * (q - 1)
        return weigh(pull, block.weights).sum(-1, keepdims=True), weigh(values == 0, block.weights).sum(
            -1, keepdims=True
        )

    pull, count = estimate.problem.rows.reduce(sums)
    balance = np.clip(-pull / np.where(count > 0, count, 1), q - 1, q)

    def balanced(block: Block) -> Block:
        white, root = whiten(block), None if block.weights is None else np.sqrt(block.weights)
        return white._replace(y=np.where(residuals(block) == 0, weigh(balance, root), white.y))

    return balanced


def design_sums(estimate: Estimate, density: Density) -> tuple[Array, ...]:
    """Return X'X and X' diag(f) X of the weighted design, in the estimate's whitened coordinates."""
    mean, params, whitener = estimate.problem.mean, estimate.params, estimate.whitener

    def part(block: Block) -> tuple[Array, Array]:
        x = scale_rows(whitener @ mean.expand(params, block)[1], None if block.weights is None else block.weights**0.5)
        return gram(x, block.weights), gram(x, weigh(density(block, x), block.weights))

    return estimate.problem.rows.reduce(part)


def _independent(estimate: Estimate, q: float, name: str, density: Density) -> Covariance:
    meat, curvature = design_sums(estimate, density)
    bread, rounding = inverse(curvature), 20 * estimate.noise * np.sqrt(estimate.nobs)
    informative = np.isfinite(curvature).all((-1, -2)) & (estimate.solution.value > rounding)
    middle = np.where(informative[:, None, None], q * (1 - q) * bread @ meat @ bread, np.nan)
    # A direction in which no row shows any density has no error to give.
    blind = np.eye(meat.shape[-1]) * (diagonal(meat) != 0)[:, None] - bread @ curvature
    freedom = FixedFreedom(estimate.nobs - estimate.rank)
    return Covariance(estimate, name, DESCRIPTIONS[name], middle, bread, freedom, gram(blind * (np.abs(blind) > 1e-4)))


@np.errstate(all="ignore")
def quantile_covariance(estimate: Estimate, q: float, name: str, dependent: Callable[..., Meat]) -> Covariance:
    """Return ``H^-1 M H^-1``, where H weights each row by its density.

    M is ``q (1 - q) X'X``, or for dependent rows what `dependent` makes of a function that whitens them.
    """
    residuals = _residuals_of(estimate)
    if name == "iid":
        return _independent(estimate, q, name, _constant(estimate, q))
    if name == "nid":
        return _independent(estimate, q, name, _difference_quotient(estimate, q))
    if name == "ker":
        return _independent(estimate, q, name, _powell(estimate, q, residuals))
    spacing = tie_spacing(estimate, q, residuals)
    density = _adaptive(estimate, q, residuals, spacing)

    def curved(whiten: Callable[[Block], Block], block: Block) -> Block:
        white = whiten(block)
        return white._replace(weights=weigh(density(block, white.x), block.weights))

    if name == "robust":
        result = _independent(estimate, q, name, density)
    else:
        result = assemble(estimate, name, dependent(partial(curved, score_whitening(estimate, q))))
    tied = np.isfinite(spacing + result.middle.sum((-1, -2)))
    if tied.any() and estimate.problem.rows.count > MOST_ROWS:
        return replace(result, description=f"{result.description}, smoothed over the response's heavy ties")
    return widen(result, q, np.flatnonzero(tied)) if tied.any() else result
