"""Bell and McCaffrey's degrees of freedom for independent rows beside a wide factor, at a cost linear in its levels.

A whitened row has one entry for its own level, and then the few other columns. A test reads only the rows of the levels
that it involves, and sums over all the rows that do not depend on their levels.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import dot, narrow_gram
from nlinfer.core.threads import parallel_map, serial_blas, stop_if_interrupted
from nlinfer.inference.covariance.bell_mccaffrey import SLACK, HotellingFreedom
from nlinfer.inference.covariance.cluster_blocks import LIGHT
from nlinfer.inference.whitening import leverage_factor


def _fourth_powers(directions: Array, x: Array, weights: Array) -> Array:
    """Return each direction's sum of ``2 * weights * (direction @ x) ** 4``, from fourth moments if those are fewer."""
    moments = len(x) * (len(x) + 1) // 2
    length = max(thresholds.BLOCK_ENTRIES // min(moments, len(directions)), thresholds.BLOCK_ROWS[0])
    blocks = [slice(start, start + length) for start in range(0, len(weights), length)]
    if moments > len(directions):
        parts = (np.dot(np.square(np.square(np.dot(directions, x[:, rows]))), weights[rows]) for rows in blocks)
        return 2 * sum(parts, np.zeros(len(directions)))
    first, second = np.triu_indices(len(x))

    def of_block(rows: slice) -> Array:
        scaled = x[:, rows] * np.sqrt(np.sqrt(weights[rows]))
        return narrow_gram(scaled[first] * scaled[second])

    pairs = directions[:, first] * directions[:, second] * np.where(first == second, 1, 2)
    return 2 * dot(pairs @ sum(parallel_map(of_block, blocks), np.zeros((moments, moments))), pairs)


def _heavy_terms(x: Array, hat: Array, squares: Array) -> tuple[Array, Array]:
    """Return what a level's heavy rows give tests in which their loadings have these `squares`, ``(tests, rows)``.

    That is a variance, and a matrix in the other columns. Once summed over the levels, twice its squared length is
    the rest of the variance.
    """
    inflation = leverage_factor(hat)
    products = (x * (squares * inflation)[:, None]) @ x.T
    own = np.square(squares) @ (1 - np.square(inflation * hat))
    return 2 * (own + 2 * dot(products[:, 0], products[:, 0]) - np.square(products[:, 0, 0])), products[:, 1:, 1:]


@dataclass(frozen=True, eq=False)
class LevelFreedom(HotellingFreedom):
    """The degrees of freedom of one fit, from its whitened rows in order of their levels.

    Attributes
    ----------
    x : ndarray, (1 + k, n)
        Each row's entry in its own level's column, and then in the k others.
    hat, ceiling : ndarray, (n,)
        Each row's leverage, and its `leverage_factor`.
    levels : list of slice
        The rows of each level.
    columns, others : ndarray
        The whitened column of each level, and those k.
    """

    x: Array
    hat: Array
    ceiling: Array
    levels: list[slice]
    columns: Array
    others: Array

    @serial_blas()
    def _variance(self, directions: Array, wanted: Array) -> Array:
        tests = directions[0, wanted]
        if tests.shape[1] > 1:
            return np.array([list(map(self._of_joint_test, tests))])
        parts = np.array_split(tests[:, 0], len(tests) * len(self.x) ** 2 // thresholds.GATHERED_ENTRIES + 1)
        return np.concatenate(list(map(self._of_contrasts, parts)))[None]

    def _of_contrasts(self, directions: Array) -> Array:
        """Return the variance of single contrasts. The rows of levels that one leaves out enter by their bound."""
        shared, ceiling, heavy = directions[:, self.others], self.ceiling, self.hat >= LIGHT
        total, across = _fourth_powers(shared, self.x[1:], ceiling), np.zeros((len(shared), *[len(self.others)] * 2))
        chosen = np.flatnonzero(heavy)
        slack = _fourth_powers(shared, self.x[1:, chosen], ceiling[chosen] * self.hat[chosen])
        involved = directions[:, self.columns] != 0
        involved[(slack > SLACK) | (~involved.any(1) & heavy.any())] = True
        for rows, column, marks in zip(self.levels, self.columns, np.ascontiguousarray(involved.T), strict=True):
            if not len(tests := np.flatnonzero(marks)):
                continue
            stop_if_interrupted()
            x, own = self.x[:, rows], np.column_stack([directions[tests, column], shared[tests]])
            total[tests] -= _fourth_powers(own[:, 1:], x[1:], ceiling[rows])
            if not (exact := heavy[rows]).all():
                total[tests] += _fourth_powers(own, x, ceiling[rows] * ~exact)
            if exact.any():
                variance, matrices = _heavy_terms(x[:, exact], self.hat[rows][exact], np.square(own @ x[:, exact]))
                total[tests] += variance
                across[tests] += matrices
        return total + 2 * np.square(across).sum((1, 2))

    def _of_joint_test(self, directions: Array) -> float:
        """Return the variance of a test of several directions.

        Two heavy rows of different levels hardly interact, and their loadings are taken as parallel, which bounds it.
        """
        own, shared = directions[:, self.columns].T, directions[:, self.others]
        forms = np.empty((len(self.levels), *[len(self.x)] * 2))
        forms[:, 0, 0], forms[:, 1:, 1:] = dot(own, own), shared.T @ shared
        forms[:, 0, 1:] = forms[:, 1:, 0] = own @ shared
        total, across = 0.0, np.zeros((len(self.others),) * 2)
        for rows, form in zip(self.levels, forms, strict=True):
            x, hat, ceiling = self.x[:, rows], self.hat[rows], self.ceiling[rows]
            squares, exact = np.einsum("km,km->m", form @ x, x), hat >= LIGHT
            total += 2 * np.square(squares) @ (ceiling * ~exact)
            if exact.any():
                x, squares, ceiling = x[:, exact], squares[exact], ceiling[exact]
                variance, matrices = _heavy_terms(x, hat[exact], squares[None])
                not_parallel = np.outer(squares, squares) - np.square(x.T @ form @ x)
                total += variance[0] - ceiling @ (np.square(x.T @ x) * not_parallel) @ ceiling
                across += matrices[0]
        return float(total + 2 * np.square(across).sum())
