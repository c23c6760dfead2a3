"""Batched linear algebra that no choice of units can change, and no bad member can abort."""

from __future__ import annotations

import itertools
import math
from contextlib import suppress

import numpy as np

from nlinfer.core import Array, thresholds

#: A matrix product repays rearranging its operands only beyond this many columns.
_FEW_COLUMNS = 7

EPS = float(np.finfo(float).eps)
#: A residual this small beside its response is the rounding of a fit that passes through the row.
INTERPOLATED = 1e-11
#: A column beyond two to this power, or its reciprocal, is scaled before it is squared.
_MOST_EXPONENT = 480
#: A pivot below this fraction of its column's sum of squares is rounding.
_LEAST_PIVOT = 50 * EPS


def times(a: Array | None, b: Array | None) -> Array | None:
    """Multiply row weights, where None stands for one."""
    return b if a is None else a if b is None else a * b


def reciprocal(values: Array) -> Array:
    """Return one over each positive value, and zero for the others."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)


def weigh(values: Array, weights: Array | None) -> Array:
    """Multiply per-row values, ``(..., m)``, by weights that may be None."""
    return values if weights is None else values * weights


def scale_rows(x: Array, weights: Array | None) -> Array:
    """Multiply each data row of `x`, ``(..., p, m)``, by its weight."""
    return x if weights is None else x * weights[..., None, :]


def transpose(matrix: Array) -> Array:
    """Transpose each member."""
    return matrix.swapaxes(-1, -2)


def diagonal(matrix: Array) -> Array:
    """Return each member's diagonal."""
    return matrix.diagonal(axis1=-2, axis2=-1)


def batch_innermost(array: Array) -> bool:
    """Whether members lie side by side in memory, so that one loop over them beats a BLAS call for each."""
    return array.ndim == 3 and len(array) > 1 and array.strides[0] == array.itemsize and array[0].size > 1


def matvec(matrix: Array, vector: Array) -> Array:
    """Return ``matrix @ vector`` for each member; the batch may share one matrix."""
    return vecmat(vector, matrix.swapaxes(-1, -2))


def vecmat(vector: Array, matrix: Array) -> Array:
    """Return ``vector @ matrix`` for each member; the batch may share one matrix."""
    if matrix.ndim == 3 and len(matrix) == 1 and vector.ndim == 2:
        matrix = matrix[0]
    if batch_innermost(matrix):
        return np.einsum("...i,...ij->...j", vector, matrix)
    return np.dot(vector, matrix) if matrix.ndim == 2 else (vector[..., None, :] @ matrix)[..., 0, :]


def dot(a: Array, b: Array) -> Array:
    """Return inner products along the last axis."""
    return np.einsum("...i,...i->...", a, b)


def gram(x: Array, weights: Array | None = None) -> Array:
    """Return the weighted sum of outer products of the data rows of `x`, ``(..., p, m)``."""
    scaled = scale_rows(x, weights)
    if scaled.ndim == 3 and len(scaled) == 1:  # matmul holds the interpreter's lock while it fills a small matrix
        return np.dot(scaled[0], x.reshape(x.shape[-2:]).T)[None]
    if batch_innermost(scaled):
        return np.einsum("...im,...jm->...ij", scaled, x)
    return np.dot(scaled, x.T) if scaled.ndim == 2 else scaled @ transpose(x)


def narrow_gram(x: Array, weighted: Array | None = None) -> Array:
    """Return the `gram` of one set of columns, given them `weighted` if they have weights.

    For a few, a product for each pair is several times quicker.
    """
    weighted = x if weighted is None else weighted
    if len(x) > _FEW_COLUMNS:
        return np.dot(weighted, x.T)
    matrix = np.empty((len(x), len(x)))
    for j, k in itertools.combinations_with_replacement(range(len(x)), 2):
        matrix[j, k] = matrix[k, j] = np.dot(x[j], weighted[k])
    return matrix


def lower_product(lower: Array, x: Array) -> Array:
    """Return ``lower @ x`` for lower-triangular members; wide ones in strips, which skip most of their zeros."""
    size = lower.shape[-1]
    if size < 32:
        return lower @ x
    product, strip = np.empty((*lower.shape[:-1], x.shape[-1])), max(size // 64 * 8, 16)
    for start in range(0, size, strip):
        stop = start + strip
        np.matmul(lower[..., start:stop, :stop], x[..., :stop, :], out=product[..., start:stop, :])
    return product


def sparse_product(a: Array, b: Array) -> Array:
    """Return ``a @ b``, skipping the zeros of `a` if it is one large matrix with little else."""
    single = a.size == math.prod(a.shape[-2:]) and b.size == math.prod(b.shape[-2:])
    if not single or a.size < thresholds.SPARSE_ENTRIES or np.count_nonzero(a) > thresholds.SPARSE_FRACTION * a.size:
        return a @ b
    from scipy import sparse

    product = sparse.csr_array(a.reshape(a.shape[-2:])) @ b.reshape(b.shape[-2:])
    return product[(None,) * (max(a.ndim, b.ndim) - 2)]


def inflation(whitener: Array, matrix: Array, axis: int | None = -1) -> Array:
    """How much each member's worst whitened column magnifies rounding in its Gram matrix; with no `axis`, any."""
    return matvec(whitener * whitener, diagonal(matrix)).max(axis, initial=0)


def whiten(matrix: Array) -> Array:
    """Return lower-triangular T with ``T @ matrix @ T.T`` the identity, ``(batch, p, p)``.

    A column that earlier ones explain to rounding gets a row of zeros, so ``T.T @ T`` is a
    generalised inverse that leaves it out.
    """
    limit = 0.1 / EPS
    size = matrix.shape[-1]
    if len(matrix) < 8 * size:
        with suppress(np.linalg.LinAlgError):
            # An upper triangle is inverted without pivoting, which units would steer.
            whitener = transpose(np.linalg.inv(transpose(np.linalg.cholesky(matrix))))
            if inflation(whitener, matrix, None) < limit:
                return whitener
    # With the batch as the last axis, many small members cost less than one LAPACK call each.
    inner = np.ascontiguousarray(matrix.transpose(1, 2, 0))
    norms = diagonal(matrix).T
    whitener = np.zeros_like(inner)
    with np.errstate(all="ignore"):
        for j in range(size):
            done, row = whitener[:j, :j], whitener[j, : j + 1]
            overlap = np.einsum("ikb,kb->ib", done, inner[j, :j])
            row[:j], row[j] = -np.einsum("ib,ikb->kb", overlap, done), 1
            pivot = norms[j] - (overlap * overlap).sum(0)
            sound = pivot * limit > (row * row * norms[: j + 1]).sum(0)
            row[:] = np.where(sound, row / np.sqrt(pivot), 0)
    return np.ascontiguousarray(whitener.transpose(2, 0, 1))


def inverse(matrix: Array) -> Array:
    """Invert positive semi-definite members, leaving out dependent columns."""
    return gram(transpose(whiten(matrix)))


def eliminate(matrix: Array, vector: Array) -> Array:
    """Solve positive semi-definite systems by Gaussian elimination, with zero for a dependent column's unknown.

    It keeps fewer digits than `whiten` where columns are nearly dependent, and is quicker for many small systems.
    """
    size = vector.shape[-1]
    table = np.empty((size, size + 1, len(vector)))
    table[:, :size], table[:, size] = matrix.transpose(1, 2, 0), vector.T
    least = _LEAST_PIVOT * diagonal(matrix).T
    for j in range(size):
        pivot = table[j, j]
        row = table[j, j + 1 :] / np.where(pivot > least[j], pivot, np.inf)
        table[:, j + 1 :] -= table[:, j, None] * row
        table[j, j + 1 :] = row
    return table[:, size].T


def length(vectors: Array) -> Array:
    """Return Euclidean lengths along the last axis, even where their squares do not fit in a float."""
    plain = np.sqrt(dot(vectors, vectors))
    if plain.size and plain.min() > 2.0**-_MOST_EXPONENT and plain.max() < 2.0**_MOST_EXPONENT:
        return plain
    largest = np.abs(vectors).max(-1, keepdims=True, initial=np.finfo(float).tiny)
    return largest[..., 0] * np.sqrt(dot(vectors / largest, vectors / largest))


def qr_factor(matrix: Array) -> Array:
    """Return each member's triangular QR factor."""
    return np.asarray(np.linalg.qr(matrix, "r"))


def orthogonalize(factor: Array, tolerance: float) -> tuple[Array, Array]:
    """Whiten the columns of a QR factor, ``(batch, rows, p)``, keeping twice the digits of `whiten`.

    Returns
    -------
    whitener : ndarray, (batch, p, p)
        As from `whiten`.
    null : ndarray, (batch, p, p)
        Row j is zero, unless earlier columns explain column j to within `tolerance` of the
        terms that cancel. Then it is that vanishing combination, with one in place j.
    """
    exponents = np.frexp(np.abs(factor).max(-2, initial=0))[1]
    if np.abs(exponents).max(initial=0) > _MOST_EXPONENT:
        units = np.ldexp(1.0, -np.clip(exponents, -1000, 1000))[:, None]
        whitener, null = _orthogonalize(factor * units, tolerance)
        with np.errstate(all="ignore"):
            return whitener * units, null * units / transpose(units)
    return _orthogonalize(factor, tolerance)


def _orthogonalize(factor: Array, tolerance: float) -> tuple[Array, Array]:
    batch, length, size = factor.shape
    norms = (factor * factor).sum(-2)
    basis = np.zeros((batch, size, length))
    whitener, null = np.zeros((2, batch, size, size))
    with np.errstate(all="ignore"):
        for j in range(size):
            column, recipe = factor[..., j], np.zeros((batch, size))
            recipe[:, j] = 1
            for _ in range(2):  # once is not enough for nearly dependent columns
                overlap = matvec(basis[:, :j], column)
                column = column - vecmat(overlap, basis[:, :j])
                recipe -= vecmat(overlap, whitener[:, :j])
            norm = np.sqrt(dot(column, column))[:, None]
            sound = norm > tolerance * np.sqrt(dot(recipe * recipe, norms))[:, None]
            basis[:, j] = np.where(sound, column / norm, 0)
            whitener[:, j] = np.where(sound, recipe / norm, 0)
            null[:, j] = np.where(sound, 0, recipe)
    return whitener, null


def median_size(values: Array) -> Array:
    """Return each member's median size of its nonzero values: a scale that neither padding nor outliers move."""
    ordered = np.sort(np.abs(np.atleast_2d(values)), axis=-1)
    middle = -1 - np.count_nonzero(ordered, axis=-1) // 2
    return ordered[np.arange(len(ordered)), middle]
