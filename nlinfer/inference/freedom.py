"""Degrees of freedom for the HC2 sandwich."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import dot, gram, transpose
from nlinfer.core.rows import Block, Rows
from nlinfer.inference.whitening import leverage, leverage_factor


@dataclass(frozen=True)
class BellMcCaffrey:
    """Satterthwaite's degrees of freedom for HC2, and Hotelling's for joint tests (HTZ).

    Both match the variance of the sandwich under independent errors of constant variance
    (Bell and McCaffrey, 2002; Pustejovsky and Tipton, 2018).
    """

    rows: Rows
    description = "t with Bell-McCaffrey df"

    def __call__(self, directions: Array) -> tuple[Array, Array]:
        _, tests, q, _ = directions.shape
        length = max(1, 256 // q)
        spread = np.concatenate(
            [self._spread(directions[:, i : i + length]) for i in range(0, max(tests, 1), length)], 1
        )
        with np.errstate(all="ignore"):
            eta = q * (q + 1) / spread
            return eta - q + 1, (eta - q + 1) / eta

    def _spread(self, directions: Array) -> Array:
        """Return the summed variances of the entries of each test's standardised sandwich."""
        _, tests, q, size = directions.shape
        if self.rows.count * size**2 * q * (q + 1) * tests < 2e7:
            return self.rows.reduce(partial(_moments, directions, True))[0] + _cross(self.rows, directions)
        # The exact value costs a Gram product for each test, and lies within `slack` below this bound.
        bound, slack = self.rows.reduce(partial(_moments, directions, False))
        loose = (slack > 1e-3 * q * (q + 1)).any(0)
        if loose.any():
            exact = directions[:, loose]
            bound[:, loose] = self.rows.reduce(partial(_moments, exact, True))[0] + _cross(self.rows, exact)
        return bound


def _loadings(directions: Array, block: Block) -> Array:
    batch, tests, q, size = directions.shape
    return (directions.reshape(batch, tests * q, size) @ block.x).reshape(batch, tests, q, -1)


def _moments(directions: Array, exact: bool, block: Block) -> tuple[Array, Array]:
    """Sum each row's own part of the spread; unless `exact`, with the bound on its cross terms."""
    hat = leverage(block)
    release = leverage_factor(hat)
    loadings = _loadings(directions, block)
    loadings *= loadings
    squares = loadings[:, :, 0] if directions.shape[2] == 1 else loadings.sum(2)
    squares *= squares
    sums = squares @ transpose(
        2 * np.stack([release * release * (1 - 2 * hat) if exact else release, release * hat], 1)
    )
    return sums[..., 0], sums[..., 1]


def _cross(rows: Rows, directions: Array) -> Array:
    """Sum the part of the spread that comes from pairs of rows, through p-by-p products."""
    q = directions.shape[2]
    total = np.zeros(directions.shape[:2])
    for s in range(q):

        def part(block: Block, s: int = s) -> tuple[Array]:
            loadings = _loadings(directions[:, :, s:], block)
            products = loadings * (loadings[:, :, :1] * leverage_factor(leverage(block))[:, None, None])
            weights = np.moveaxis(products.reshape(len(products), -1, products.shape[-1]), 1, 0)
            return (np.stack([gram(block.x, row) for row in weights], 1),)

        grams = rows.reduce(part)[0].reshape(*total.shape, q - s, -1)
        total += dot(grams, grams) @ np.r_[2, np.full(q - s - 1, 4)]
    return total
