"""Weighted least squares on the dummies of several factors, without forming them.

The largest factor is eliminated exactly, since its Gram block is diagonal. The Schur complement of the others comes
from level-by-level tables of weights, and is solved by preconditioned conjugate gradients (Golub and Van Loan 2013,
section 11.5), so the iterations never touch the rows. The levels of all the factors lie end to end along one axis.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nlinfer.core import Array, thresholds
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


def reciprocal(values: Array) -> Array:
    """Return one over each positive value, and zero for the others."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)


def lies_within(inner: Array, size: int, outer: Array) -> bool:
    """Whether all the rows of each of `size` `inner` levels share one `outer` level."""
    parent = np.zeros(size, outer.dtype)
    for rows in (slice(thresholds.PROPOSAL_ROWS), slice(None)):
        parent[inner[rows]] = outer[rows]
        if not np.array_equal(parent[inner[rows]], outer[rows]):
            return False
    return True


def number_keys(keys: Array, size: int) -> tuple[Array, Array]:
    """Return codes from zero for integers below `size`, and the distinct ones in order."""
    if size <= thresholds.DENSE_CELLS * len(keys):
        seen = np.zeros(size, bool)
        seen[keys] = True
        return (keys if seen.all() else (seen.cumsum() - 1).take(keys)), np.flatnonzero(seen)
    bits = len(keys).bit_length()
    if size < 2 ** (63 - bits):  # sorting numbers that carry their position is several times quicker than argsort
        ordered = keys << bits
        ordered |= np.arange(len(keys))
        ordered.sort()
        order = ordered & (2**bits - 1)
        ordered >>= bits
    else:
        order = np.argsort(keys)
        ordered = keys[order]
    first = np.r_[True, ordered[1:] != ordered[:-1]]
    distinct, codes = ordered[first], np.empty(len(keys), np.intp)
    codes[order] = np.subtract(first.cumsum(out=ordered), 1, out=ordered)
    return codes, distinct


class Crossing:
    """The cells in which the levels of two factors meet.

    Attributes
    ----------
    cells : ndarray, (n,)
        Each row's cell, of `size`. A dense crossing has a cell for every pair of levels, met or not.
    """

    def __init__(self, first: Array, second: Array, shape: tuple[int, int]) -> None:
        self.shape, self.size = shape, shape[0] * shape[1]
        self.cells = first * shape[1]
        self.cells += second
        self.dense = self.size <= thresholds.DENSE_CELLS * len(first)
        if not self.dense:
            self.cells, keys = number_keys(self.cells, self.size)
            rows, self._columns = np.divmod(keys, shape[1])
            self.size, self._starts = len(keys), np.r_[0, np.bincount(rows, minlength=shape[0]).cumsum()]

    def totals(self, weights: Array | None) -> Array:
        """Return the sum of the rows' `weights` in each cell."""
        return np.bincount(self.cells, np.ones(len(self.cells)) if weights is None else weights, self.size)

    def sums(self, values: Array, factor: int) -> Array:
        """Add up a value for each cell within each level of the first factor, 0, or of the second, 1."""
        matrix = self._matrix(values)
        return np.ones(self.shape[0]) @ matrix if factor else matrix @ np.ones(self.shape[1])

    def of_first(self, values: Array) -> Array:
        """Spread a value for each level of the first factor over the cells."""
        return values.repeat(self.shape[1] if self.dense else np.diff(self._starts))

    def of_second(self, values: Array) -> Array:
        """Spread a value for each level of the second factor over the cells."""
        return np.tile(values, self.shape[0]) if self.dense else values[self._columns]

    def table(self, weights: Array | None) -> Any:
        """Return the `totals` as a matrix, which is sparse unless the crossing is dense."""
        return self._matrix(self.totals(weights))

    def _matrix(self, totals: Array) -> Any:
        from scipy import sparse

        if self.dense:
            return totals.reshape(self.shape)
        return sparse.csr_array((totals, self._columns, self._starts), self.shape)

    @cached_property
    def components(self) -> tuple[Array, Array]:
        """The connected set of each level of the first factor, and of the second."""
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        table, (rows, columns) = self.table(None), self.shape
        if self.dense and columns <= thresholds.DENSE_LEVELS:
            second = connected_components(table.T @ table, directed=False)[1]
            return np.where(table.any(1), second[table.argmax(1)], columns + np.arange(rows)), second
        table = sparse.csr_array(table)
        starts = np.r_[table.indptr, np.full(columns, table.nnz)]
        graph = sparse.csr_array((table.data, table.indices + rows, starts), (rows + columns,) * 2)
        labels = connected_components(graph, directed=False)[1]
        return labels[:rows], labels[rows:]


class Factors:
    """The level of each row in each absorbed factor. A level may have no rows.

    Attributes
    ----------
    spans : list of slice
        Where each factor's levels lie among all `size` of them.
    active : list of int
        The factors that no other explains, the largest first. The rest have effects of zero.
    """

    def __init__(self, codes: Sequence[Array], sizes: Sequence[int]) -> None:
        self.codes, self.sizes, self.size = list(codes), list(sizes), sum(sizes)
        ends = np.cumsum(sizes).tolist()
        self.spans = [slice(end - size, end) for end, size in zip(ends, sizes, strict=True)]
        self.active: list[int] = []
        for k in sorted(range(len(sizes)), key=lambda k: -sizes[k]):
            if not any(lies_within(codes[j], sizes[j], codes[k]) for j in self.active):
                self.active.append(k)

    @cached_property
    def crossings(self) -> dict[tuple[int, int], Crossing]:
        """The crossing of each pair of active factors, with the larger first."""
        codes, sizes = self.codes, self.sizes
        pairs = itertools.combinations(self.active, 2)
        return {(j, k): Crossing(codes[j], codes[k], (sizes[j], sizes[k])) for j, k in pairs}

    @cached_property
    def counts(self) -> list[Array]:
        """Each factor's number of rows in each level."""
        return [np.bincount(codes, minlength=size) for codes, size in zip(self.codes, self.sizes, strict=True)]

    def sums(self, columns: Sequence[Array], weights: Sequence[Array | None]) -> Array:
        """Return each column's sum in each level, ``(columns, size)``, under its own weights."""
        sums = np.zeros((len(columns), self.size))

        count, length = len(self.codes[0]), max(thresholds.BLOCK_ENTRIES, self.size)

        def fill(j: int) -> None:
            column, own = columns[j], weights[j]
            for rows in (slice(start, start + length) for start in range(0, count, length)):
                values = column[rows] if own is None else column[rows] * own[rows]
                for k in self.active:
                    sums[j, self.spans[k]] += np.bincount(self.codes[k][rows], values, self.sizes[k])

        many = count > thresholds.BLOCK_ROWS[1]
        list((parallel_map if many else map)(fill, range(len(columns))))
        return sums

    def at_rows(self, effects: Array, rows: slice = slice(None)) -> Array:
        """Add up the `effects`, ``(..., size)``, of the levels of each of some rows."""
        first, *others = (effects[..., self.spans[k]].take(self.codes[k][rows], -1) for k in self.active)
        for other in others:
            first += other
        return first

    @cached_property
    def rank(self) -> int:
        """The number of effects that the rows determine.

        With three or more large factors only the trade-offs within pairs are found, so a few too many may be counted.
        """
        live = [counts > 0 for counts in self.counts]
        rank, others = np.count_nonzero(live[self.active[0]]), self.active[1:]
        if len(others) > 1 and sum(self.sizes[k] for k in others) <= thresholds.EXACT_RANK_LEVELS:
            return int(rank + Projection(self, None).schur_rank())
        for k in others:
            sets = (crossing.components[1][live[k]] for (_, last), crossing in self.crossings.items() if last == k)
            rank += np.count_nonzero(live[k]) - max(len(np.unique(labels)) for labels in sets)
        return int(rank)

    def normalize(self, effects: Array) -> Array:
        """Move `effects` so that, after the first active factor, each connected set's first level is zero."""
        effects, (base, *others) = effects.copy(), sorted(self.active)
        for k in others:
            in_order = (base, k) in self.crossings
            of_base, own = self.crossings[base, k].components if in_order else self.crossings[k, base].components[::-1]
            sets, first = np.unique(own, return_index=True)
            shift = np.zeros(max(of_base.max(), own.max()) + 1)
            shift[sets] = effects[self.spans[k]][first]
            effects[self.spans[k]] -= shift[own]
            effects[self.spans[base]] += shift[of_base]
        return effects


class Projection:
    """The normal equations of the dummies under some row weights.

    Attributes
    ----------
    converged : bool
        Whether the last solution met its tolerance.
    """

    def __init__(self, factors: Factors, weights: Array | None) -> None:
        from scipy import sparse

        self._factors, self.converged = factors, True
        largest, *others = factors.active
        self._largest = factors.spans[largest]
        self._others = np.r_[(slice(0), *(factors.spans[k] for k in others))].astype(np.intp)
        if not others:
            self._inverse = reciprocal(np.bincount(factors.codes[largest], weights, factors.sizes[largest]))
            return
        tables = {pair: crossing.table(weights) for pair, crossing in factors.crossings.items()}
        beside = [tables[largest, k] for k in others]
        self._inverse = reciprocal(beside[0] @ np.ones(beside[0].shape[1]))
        self._weights = np.concatenate([np.ones(table.shape[0]) @ table for table in beside])
        self._precision = reciprocal(self._weights)
        self._few = len(self._others) <= thresholds.DENSE_LEVELS
        self._table: Any
        if self._few and not any(map(sparse.issparse, beside)):
            self._table = beside[0] if len(beside) == 1 else np.hstack(beside)
        else:
            self._table = sparse.csr_array(sparse.hstack([sparse.csr_array(table) for table in beside], "csr"))
        self._among = sparse.diags_array(self._weights, format="csr")
        if len(others) > 1:
            blocks = [[sparse.csr_array((factors.sizes[j], factors.sizes[k])) for k in others] for j in others]
            for (row, j), (column, k) in itertools.combinations(enumerate(others), 2):
                blocks[row][column] = sparse.csr_array(tables[j, k])
            upper = sparse.block_array(blocks, format="csr")
            self._among = self._among + upper + upper.T

    @cached_property
    def _scaled(self) -> Any:
        """The table whose Gram matrix is what the largest factor explains of the others."""
        root = np.sqrt(self._inverse)
        if isinstance(self._table, np.ndarray):
            return self._table * root[:, None]
        scaled = self._table.copy()
        scaled.data *= root.repeat(np.diff(scaled.indptr))
        return scaled

    @cached_property
    def _schur(self) -> Any:
        return self._among - self._scaled.T @ self._scaled

    def _dense_schur(self) -> Array:
        """Return the Schur complement, with each level scaled to a weight of one."""
        units = np.sqrt(self._precision)
        return (self._schur if isinstance(self._schur, np.ndarray) else self._schur.toarray()) * np.outer(units, units)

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
        effects[:, self._others], effects[:, self._largest] = root.T, -(self._table @ root).T * self._inverse
        return factors.at_rows(effects)

    @cached_property
    def _factored(self) -> Callable[[Array], Array]:
        """A nearly exact inverse of the Schur complement."""
        from scipy import linalg, sparse
        from scipy.sparse.linalg import splu

        units = np.sqrt(self._precision)
        if self._few:
            factor = linalg.lu_factor(self._dense_schur() + _RIDGE * np.eye(len(units)), check_finite=False)
            return lambda rows: linalg.lu_solve(factor, (rows * units).T, check_finite=False).T * units
        scale = sparse.diags_array(units)
        matrix = sparse.csc_matrix(scale @ self._schur @ scale + _RIDGE * sparse.eye_array(len(units)))
        lower_upper = splu(matrix, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        return lambda rows: lower_upper.solve((rows * units).T).T * units

    @cached_property
    def _product(self) -> Callable[[Array], Array]:
        """Multiplication by the Schur complement, which is formed unless it would be larger than its table."""
        scaled, among = self._scaled, self._among
        if self._few or np.square(np.diff(scaled.indptr), dtype=float).sum() <= thresholds.DENSE_CELLS * scaled.nnz:
            return self._schur.__matmul__
        transposed = scaled.T
        return lambda columns: among @ columns - transposed @ (scaled @ columns)

    def _unmet(self, residual: Array, allowed: Array) -> Array:
        """Mark the columns whose squared residual is more than is `allowed`."""
        return (residual * residual) @ self._precision > allowed

    def _iterate(self, solution: Array, residual: Array, allowed: Array) -> None:
        """Run conjugate gradients in place, under Jacobi's preconditioner."""
        diagonal = self._weights - self._inverse @ self._table.power(2)
        # A level that is connected to no other has only rounding there, which must not be magnified.
        jacobi = reciprocal(np.where(diagonal > _ZERO_PIVOT * self._weights, diagonal, self._weights))
        for own, left, limit in zip(solution, residual, allowed, strict=True):
            direction, last = np.zeros(len(own)), 1.0
            for _ in range(int(_PATIENCE * np.sqrt(len(own)))):
                if not self._unmet(left, limit):
                    break
                stop_if_interrupted()
                descent = left * jacobi
                progress = descent @ left
                direction *= progress / last
                direction += descent
                image, last = self._product(direction), progress
                if not (curvature := direction @ image) > 0:
                    break
                own += progress / curvature * direction
                left -= progress / curvature * image

    def _refine(self, solution: Array, residual: Array, allowed: Array) -> bool:
        """Solve in place by the factorisation, until what its ridge leaves is `allowed`; say whether it is."""
        for _ in range(_REFINEMENTS):
            if not (unmet := self._unmet(residual, allowed)).any():
                return True
            step = self._factored(residual[unmet])
            solution[unmet] += step
            residual[unmet] -= self._product(step.T).T
        return False

    def solve(self, sums: Array, tolerance: Array, relative: float = 0) -> Array:
        """Return the effects, ``(columns, size)``, that best fit columns with these weighted `sums` in each level.

        The levels' means of what is left of a column are within its `tolerance`, in the weighted norm, or within
        the fraction `relative` of what they were.
        """
        effects = np.zeros(sums.shape)
        first = sums[:, self._largest] * self._inverse
        if len(self._others):
            residual = sums[:, self._others] - first @ self._table
            allowed = tolerance**2 + relative**2 * ((residual * residual) @ self._precision)
            others = np.zeros(residual.shape)
            if not self._few:
                self._iterate(others, residual, allowed)
            self.converged = self._refine(others, residual, allowed)
            effects[:, self._others] = others
            first -= (self._table @ others.T).T * self._inverse
        effects[:, self._largest] = first
        return effects
