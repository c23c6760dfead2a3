"""Weighted least squares on the dummies of several factors, without forming them.

The largest factor is eliminated exactly, since its Gram block is diagonal. The Schur complement of the others comes
from level-by-level tables of weights, and is solved by preconditioned conjugate gradients (Golub and Van Loan 2013,
section 11.5), so the iterations never touch the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.codes import end_to_end
from nlinfer.core.effects import Factors
from nlinfer.core.linalg import reciprocal
from nlinfer.core.pieces import Piece
from nlinfer.core.rows import add_up
from nlinfer.core.threads import parallel_map, stop_if_interrupted

#: Effects that trade off make the Schur complement singular. This fraction of the weights lets it be factored,
#: and since the solution is then refined, it changes no answer.
_RIDGE = 1e-11
#: Levels that need more iterations than this times the root of their number lie in chains, which factor cheaply.
_PATIENCE = 10
#: After a factorisation two or three refinements do, unless the levels form a chain of many thousands.
_REFINEMENTS = 50
#: A pivot of the Schur complement below this fraction of its level's rows is zero.
_ZERO_PIVOT = 1e-9


def _dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _unformed_product(
    diagonal: Array, blocks: list[tuple[slice, slice, Any]], table: Any, transposed: Any, vector: Array
) -> Array:
    product = diagonal * vector - transposed @ (table @ vector)
    for rows, columns, block in blocks:
        product[rows] += block @ vector[columns]
    return product


class Projection:
    """The normal equations of the dummies, under some weights of the arranged rows.

    Attributes
    ----------
    converged : bool
        Whether the last solution met its tolerance.
    """

    def __init__(self, factors: Factors, weights: Array | None) -> None:
        self._factors, self.converged = factors, True
        self._largest, self._others = factors.spans[factors.active[0]], factors.others
        self._few = len(self._others) <= thresholds.DENSE_LEVELS
        if not len(self._others):
            self._root = np.sqrt(reciprocal(factors.largest_totals(weights)))
            return
        self._tabulate(weights)
        self._precision = reciprocal(self._weights)
        spans = dict(zip(factors.active[1:], end_to_end([factors.sizes[k] for k in factors.active[1:]]), strict=True))
        self._among = [
            (spans[j], spans[k], crossing.table(crossing.totals(weights))) for (j, k), crossing in factors.among.items()
        ]

    def _tabulate(self, weights: Array | None) -> None:
        """Make the table whose Gram matrix is what the largest factor explains of the others.

        It has the weight of each cell, times `_root`: one over the root of its level's weight in the largest factor.
        `_explained` is that Gram matrix if the others are few, and otherwise its diagonal.
        """
        factors = self._factors
        cells = factors.cells
        values, self._root = np.empty(cells[-1].stop), np.empty(factors.sizes[factors.active[0]])

        def fill(piece: Piece) -> tuple[Array, Array]:
            crossing = factors.crossing(piece)
            totals = crossing.totals(piece.of(weights))
            self._root[piece.levels] = np.sqrt(reciprocal(crossing.first_totals(totals)))
            scaled = np.multiply(totals, crossing.spread(self._root[piece.levels], 0), out=values[cells[piece.number]])
            if not self._few:
                return crossing.sums(totals, 1), crossing.sums(scaled * scaled, 1)
            table = crossing.table(scaled)
            return crossing.sums(totals, 1), _dense(table.T @ table)

        self._weights, self._explained = add_up(factors.pieces.map(fill))
        self._table = factors.table(values)

    @cached_property
    def _schur(self) -> Any:
        """The Gram matrix of the dummies beside the largest factor's, less what that explains."""
        from scipy import sparse

        gram = sparse.diags_array(self._weights, format="csr")
        for rows, columns, table in self._among:
            block = sparse.coo_array(table)
            upper = sparse.csr_array((block.data, (block.row + rows.start, block.col + columns.start)), gram.shape)
            gram = gram + upper + upper.T
        return gram - (self._explained if self._few else self._table.T @ self._table)

    def _dense_schur(self) -> Array:
        """Return the Schur complement, with each level scaled to a weight of one."""
        units = np.sqrt(self._precision)
        return _dense(self._schur) * np.outer(units, units)

    def _independent(self) -> tuple[Array, Array]:
        """Return levels that are not redundant, and the Cholesky factor of their `_dense_schur`."""
        from scipy.linalg.lapack import dpstrf

        matrix = self._dense_schur()
        upper, pivots, rank, _ = dpstrf(matrix, tol=_ZERO_PIVOT)
        rank = rank if matrix.diagonal().max() > _ZERO_PIVOT else 0
        return pivots[:rank] - 1, np.triu(upper[:rank, :rank])

    def schur_rank(self) -> int:
        """Return the number of effects that the rows determine beyond the largest factor's."""
        return len(self._independent()[0])

    def basis(self) -> Array:
        """Return columns, ``(rank, n)``, that span what the largest factor leaves of the others, orthonormally."""
        factors, (levels, upper) = self._factors, self._independent()
        root = np.zeros((len(self._others), len(levels)))
        root[levels] = np.linalg.inv(upper) * np.sqrt(self._precision[levels, None])
        effects = np.zeros((len(levels), factors.size))
        effects[:, self._others], effects[:, self._largest] = root.T, -(self._table @ root).T * self._root
        return np.concatenate(list(factors.pieces.map(lambda piece: factors.levels(piece).at_rows(effects))), -1)

    @cached_property
    def _factored(self) -> Callable[[Array], Array]:
        """A nearly exact inverse of the Schur complement."""
        from scipy import linalg, sparse
        from scipy.sparse.linalg import splu

        units = np.sqrt(self._precision)
        if self._few or isinstance(self._schur, np.ndarray):
            factor = linalg.lu_factor(self._dense_schur() + _RIDGE * np.eye(len(units)), check_finite=False)
            return lambda rows: linalg.lu_solve(factor, (rows * units).T, check_finite=False).T * units
        scale = sparse.diags_array(units)
        matrix = sparse.csc_matrix(scale @ self._schur @ scale + _RIDGE * sparse.eye_array(len(units)))
        lower_upper = splu(matrix, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        return lambda rows: lower_upper.solve((rows * units).T).T * units

    @cached_property
    def _product(self) -> Callable[[Array], Array]:
        """Multiplication of a vector by the Schur complement, which is formed unless it would outgrow its table."""
        table = self._table
        lengths = np.diff(table.indptr) if hasattr(table, "indptr") else np.full(len(table), table.shape[1])
        if self._few or np.square(lengths, dtype=float).sum() <= thresholds.DENSE_CELLS * table.size:
            return self._schur.__matmul__
        transposed = [(columns, rows, block.T) for rows, columns, block in self._among]
        return partial(_unformed_product, self._weights, self._among + transposed, table, table.T)

    def _unmet(self, residual: Array, allowed: Array) -> Array:
        """Mark the columns whose squared residual is more than is `allowed`."""
        return (residual * residual) @ self._precision > allowed

    def _iterate(self, solution: Array, residual: Array, allowed: Array) -> None:
        """Run conjugate gradients in place, under Jacobi's preconditioner."""
        diagonal, product = self._weights - self._explained, self._product
        # A level that is connected to no other has only rounding there, which must not be magnified.
        jacobi = reciprocal(np.where(diagonal > _ZERO_PIVOT * self._weights, diagonal, self._weights))

        def solve(j: int) -> None:
            own, left = solution[j], residual[j]
            direction, last = np.zeros(len(own)), 1.0
            for _ in range(int(_PATIENCE * np.sqrt(len(own)))):
                if not self._unmet(left, allowed[j]):
                    break
                stop_if_interrupted()
                descent = left * jacobi
                progress = descent @ left
                direction *= progress / last
                direction += descent
                image, last = product(direction), progress
                if not (curvature := direction @ image) > 0:
                    break
                own += progress / curvature * direction
                left -= progress / curvature * image

        large = self._table.size > thresholds.BLOCK_ENTRIES
        list((parallel_map if large else map)(solve, range(len(solution))))

    def _refine(self, solution: Array, residual: Array, allowed: Array) -> bool:
        """Solve in place by the factorisation, until what its ridge leaves is `allowed`; say whether it is."""
        for _ in range(_REFINEMENTS):
            if not (unmet := self._unmet(residual, allowed)).any():
                return True
            step = self._factored(residual[unmet])
            solution[unmet] += step
            residual[unmet] -= list(map(self._product, step))
        return False

    def solve(self, sums: Array, tolerance: Array, relative: float = 0) -> Array:
        """Return the effects, ``(columns, size)``, that best fit columns with these weighted `sums` in each level.

        The levels' means of what is left of a column are within its `tolerance`, in the weighted norm, or within
        the fraction `relative` of what they were.
        """
        effects = np.zeros(sums.shape)
        first = sums[:, self._largest] * self._root
        if len(self._others):
            residual = np.ascontiguousarray(sums[:, self._others] - first @ self._table)
            allowed = tolerance**2 + relative**2 * ((residual * residual) @ self._precision)
            others = np.zeros(residual.shape)
            if not self._few:
                self._iterate(others, residual, allowed)
            self.converged = self._refine(others, residual, allowed)
            effects[:, self._others] = others
            first -= (self._table @ others.T).T
        effects[:, self._largest] = first * self._root
        return effects


def effects_rank(factors: Factors) -> int:
    """Return the number of effects that the rows determine.

    With three or more large factors only the trade-offs within pairs are found, so a few too many may be counted.
    """
    live, active = [counts > 0 for counts in factors.counts], factors.active
    rank = np.count_nonzero(live[active[0]])
    if len(active) > 2 and len(factors.others) <= thresholds.EXACT_RANK_LEVELS:
        return int(rank + Projection(factors, None).schur_rank())
    for place, k in enumerate(active[1:], 1):
        sets = (factors.connected_sets(j, k)[live[k]] for j in active[:place])
        rank += np.count_nonzero(live[k]) - max(len(np.unique(labels)) for labels in sets)
    return int(rank)
