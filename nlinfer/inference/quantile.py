"""Covariances of quantile fits. They differ in how they estimate each row's density at its quantile."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.linalg import dot, gram, inverse, weigh
from nlinfer.core.losses import Quantile
from nlinfer.core.means import Mean
from nlinfer.core.rows import Block, Rows
from nlinfer.inference.covariance import Covariance, FixedFreedom
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.sandwich import Meat, assemble
from nlinfer.inference.whitening import whitening
from nlinfer.solvers.interior import solve_program
from nlinfer.solvers.quantile import linearize
from nlinfer.solvers.solve import solve

DESCRIPTIONS = {
    "robust": "kernel sandwich",
    "iid": "independent, identically distributed errors",
    "nid": "Hendricks-Koenker sandwich",
    "ker": "Powell's kernel sandwich",
}

Density = Callable[[Block], Array]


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


def _kernel(estimate: Estimate, q: float, residuals: Density, robust: bool) -> Density:
    rows, nobs = estimate.problem.rows, estimate.nobs

    def moments(block: Block) -> tuple[Array, Array]:
        values = np.nan_to_num(residuals(block))
        return values.sum(-1), dot(values, values)

    total, squares = rows.reduce(moments)
    deviation = np.sqrt((squares - total**2 / nobs) / (nobs - 1))
    quartiles = np.diff(rows.quantiles(residuals, [0.25, 0.75]))[:, 0] / 1.34
    h = _bandwidth(q, nobs)
    width = (special.ndtri(q + h) - special.ndtri(q - h)) * np.where(
        quartiles > 0, np.minimum(deviation, quartiles), deviation
    )
    width = (width / 3 if robust else width)[:, None]
    height = (nobs / (nobs - estimate.rank) if robust else np.ones(1))[:, None] / (np.sqrt(2 * np.pi) * width)

    def density(block: Block) -> Array:
        values = residuals(block)
        # The rows that the fit interpolates would overstate the density.
        return np.where(np.isnan(values) | (robust & (values == 0)), 0, height * np.exp(-0.5 * (values / width) ** 2))

    return density


def _difference_quotient(estimate: Estimate, q: float) -> Density:
    problem, h = estimate.problem, _bandwidth(q, estimate.nobs)
    low, high = np.empty((2, *estimate.params.shape))
    for width in np.unique(h):
        index = np.flatnonzero(np.broadcast_to(h == width, len(low)))
        for ends, level in ((low, q - width), (high, q + width)):
            ends[index] = solve(replace(problem.members(index), loss=Quantile(level)), estimate.params[index]).params
    mean, floor = problem.mean, 1e-9 * (estimate.solution.value / estimate.nobs)[:, None]

    def density(block: Block) -> Array:
        spread = weigh(mean.value(high, block) - mean.value(low, block), block.weights)
        return np.where(spread > floor, 2 * h[:, None] / spread, 0)

    return density


def _sparsity(rows: Rows, residuals: Density, q: float, rank: int) -> float:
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


def quantile_covariance(estimate: Estimate, q: float, name: str, dependent: Callable[..., Meat]) -> Covariance:
    """Return ``q (1 - q) H^-1 X'X H^-1``, where H weights each row by its density."""
    problem, params, whitener = estimate.problem, estimate.params, estimate.whitener
    mean, rank = problem.mean, estimate.rank
    blur = (20 * estimate.noise / np.sqrt(estimate.nobs))[:, None]
    residuals = partial(_residuals, mean, params, blur)
    density: Density
    with np.errstate(all="ignore"):
        if name == "iid":
            slopes = [
                _sparsity(
                    problem.rows.members(slice(i, i + 1)),
                    partial(_residuals, mean, params[i : i + 1], blur[i]),
                    q,
                    rank[i],
                )
                for i in range(len(params))
            ]
            density = partial(_constant, 1 / np.array(slopes))
        elif name == "nid":
            density = _difference_quotient(estimate, q)
        else:
            density = _kernel(estimate, q, residuals, name != "ker")

    if name not in DESCRIPTIONS:
        whiten = whitening(estimate)
        return assemble(
            estimate,
            name,
            dependent(lambda block: whiten(block)._replace(weights=weigh(density(block), block.weights))),
        )

    def part(block: Block) -> tuple[Array, Array]:
        x = whitener @ linearize(mean, params, block).x
        return gram(x), gram(x, density(block))

    meat, curvature = problem.rows.reduce(part)
    bread = inverse(curvature)
    informative = np.isfinite(curvature).all((-1, -2)) & (
        estimate.solution.value > 20 * estimate.noise * np.sqrt(estimate.nobs)
    )
    middle = np.where(informative[:, None, None], q * (1 - q) * bread @ meat @ bread, np.nan)
    return Covariance(estimate, name, DESCRIPTIONS[name], middle, bread, FixedFreedom(estimate.nobs - rank))


def _constant(value: Array, block: Block) -> Array:
    return value[:, None] * np.ones(block.y.shape[-1])
