"""A variance for each level of a factor, by maximum likelihood, as nlme's varIdent (Pinheiro and Bates 2000, 5.2)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import gram, weigh
from nlinfer.core.means import Mean
from nlinfer.core.nuisance import Nuisance
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, Rows, row_weights
from nlinfer.errors import EstimationWarning, warn

#: A level whose residuals are below this fraction of its responses is being fitted exactly.
_COLLAPSED = 1e-10


def _codes(block: Block, batch: int) -> Array:
    return np.broadcast_to(block.x[..., -1, :], (batch, block.x.shape[-1])).astype(np.intp)


def _sums(mean: Mean, params: Array, count: int, block: Block) -> tuple[Array, ...]:
    """Return each member's and level's number of rows, and its weighted squares of the residuals and responses."""
    cells = _codes(block, len(params)) + count * np.arange(len(params))[:, None]
    weights, residuals = row_weights(block), block.y - mean.value(params, block)
    return tuple(
        np.bincount(cells.ravel(), np.broadcast_to(part, cells.shape).ravel(), count * len(params)).reshape(-1, count)
        for part in (weights > 0, weights * residuals**2, weights * block.y**2)
    )


def _shares(whiten: Callable[[Block], Block], count: int, block: Block) -> tuple[Array, Array]:
    """Return each level's share of the whitened information, ``(levels, batch, p, p)``, and its number of rows."""
    x = whiten(block).x
    codes, present = _codes(block, len(x)), row_weights(block) > 0
    shares = [gram(x, 1.0 * (codes == level)) for level in range(count)]
    return np.array(shares), np.array([((codes == level) & present).sum(-1) for level in range(count)])


def _reweigh(state: Array, block: Block) -> Block:
    weights = weigh(np.take_along_axis(state, _codes(block, len(state)), -1) ** -2.0, block.weights)
    return block._replace(weights=weights if block.batched else weights[0])


@dataclass(frozen=True)
class LevelVariance(Nuisance):
    """Its state is the standard deviation of each of `column`'s `levels`, whose codes are the design's last row."""

    column: str
    levels: tuple[object, ...]

    holds_scale = True

    def update(self, problem: Problem, params: Array, last: Array | None) -> Array:
        count, squares, total = problem.rows.reduce(partial(_sums, problem.mean, params, len(self.levels)))
        return np.sqrt(np.where(squares > _COLLAPSED**2 * total, squares / count, np.nan))

    def impose(self, problem: Problem, params: Array, state: Array) -> Problem:
        return replace(problem, rows=problem.rows.transform(partial(_reweigh, state.copy())))

    def widening(self, rows: Rows, whiten: Callable[[Block], Block]) -> Array:
        """Return the root of Meier's (1953) factor, ``1 + 4 sum w (1 - w) / df``, where each share w is a matrix."""
        shares, counts = rows.reduce(partial(_shares, whiten, len(self.levels)))
        df = np.maximum(counts - shares.trace(axis1=-2, axis2=-1), 1)
        excess = ((shares - shares @ shares) / df[..., None, None]).sum(0)
        return np.eye(shares.shape[-1]) + 2 * excess

    def values(self, state: Array) -> dict[str, Array]:
        return {f"sigma[{level}]": own for level, own in zip(self.levels, state.T, strict=True)}

    def notes(self, state: Array) -> list[str]:
        texts = [f"{sd:.4g} for {level}" for level, sd in zip(self.levels, state[0], strict=True) if not np.isnan(sd)]
        return [f"The standard deviation by {self.column} is {', '.join(texts)}."]

    def explain_failure(self) -> str:
        return (
            f"the curve can pass through every row of some level of {self.column!r}, whose variance then falls to "
            "zero. Merge levels that have few rows, or leave out variance=."
        )

    def relative_variance(self, state: Array, block: Block, mean: Array) -> Array:
        codes = block.x[-1]
        if np.isnan(codes).any():
            message = f"Limits for a new observation need its level of {self.column!r}, and are NaN. Add that column."
            warn(message, EstimationWarning)
            return np.full(len(codes), np.nan)
        return state[0, codes.astype(np.intp)] ** 2
