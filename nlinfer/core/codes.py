"""Integer codes of levels: numbering them, summing by them, and how those of two factors are related."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.threads import parallel_map

#: The type of a row's code or position. It halves their memory, and counts further than rows fit in it.
CODE = np.int32
#: The bits of an integer that hold a value, beside its sign.
_VALUE_BITS = 63
#: NumPy sorts integers of up to this many bytes by counting, which is quickest.
_RADIX_BYTES = 2
#: Each search of the first rows for links between levels reads this many times the rows of the last.
_GROWTH = 16


def stretches(count: int, length: int = 0) -> list[slice]:
    """Split `count` rows into stretches that stay in cache, or that have at least `length` rows."""
    length = max(length, thresholds.PIECE_ROWS)
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def end_to_end(sizes: Sequence[int]) -> list[slice]:
    """Return where each of several stretches lies, if they have these `sizes`."""
    return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(sizes)])))


def narrow(codes: Array, size: int) -> Array:
    """Return codes below `size` in the least memory. Widen them before any arithmetic."""
    return codes.astype(np.min_scalar_type(-size - 1), copy=False)


def summing(codes: Array, size: int) -> Callable[[Array], Array]:
    """Return what adds up a value for each row in each of `size` levels. It serves one thread at a time.

    Unlike `numpy.bincount`, a sparse product lets other threads run.
    """
    from scipy import sparse

    if len(codes) < thresholds.SPARSE_SUM_ROWS:
        return lambda values: np.bincount(codes, values, size).astype(float, copy=False)
    assert 0 <= codes.min() <= codes.max() < size  # the product trusts them
    column = sparse.csc_array((np.empty(len(codes)), codes, np.array([0, len(codes)], CODE)), (size, 1))

    def sums(values: Array) -> Array:
        column.data = np.ascontiguousarray(values, float).reshape(len(codes))
        return column @ np.ones(1)

    return sums


def tally(codes: Array, size: int) -> Array:
    """Count the rows in each of `size` levels."""
    parts = (np.bincount(codes[rows], minlength=size) for rows in stretches(len(codes), 4 * size))
    return sum(parts, np.zeros(size, np.intp))


def look_up(values: Array, codes: Array) -> Array:
    """Return ``values[codes]``, without a wide copy of the codes."""
    found = np.empty(len(codes), values.dtype)
    for rows in stretches(len(codes)):
        found[rows] = values.take(codes[rows])
    return found


def one_outer(inner: Array, size: int, outer: Array) -> Array:
    """Return the `outer` level of one row of each of `size` `inner` levels, or -1 if it has none."""
    found = np.full(size, -1, CODE)
    for rows in stretches(len(inner)):
        found[inner[rows]] = outer[rows]
    return found


def lies_within(inner: Array, size: int, outer: Array) -> bool:
    """Whether all the rows of each of `size` `inner` levels share one `outer` level."""
    first = min(thresholds.PROPOSAL_ROWS, len(inner))  # these rows usually show that they do not
    for count in (first, len(inner)):
        parent = one_outer(inner[:count], size, outer)
        if not all(np.array_equal(parent.take(inner[rows]), outer[rows]) for rows in stretches(count)):
            return False
    return True


def sort_keys(keys: Array, size: int) -> tuple[Array, Array]:
    """Return integers below `size` in order, and where each came from. Equal ones keep their order."""
    bits = len(keys).bit_length()
    if size >= 2 ** (_VALUE_BITS - bits):
        order = np.argsort(keys, kind="stable")
        return keys[order], order
    # Sorting numbers that carry their position is several times quicker than argsort.
    ordered = np.left_shift(keys, bits, dtype=np.int64)
    ordered |= np.arange(len(keys))
    ordered.sort()
    order = ordered & (2**bits - 1)
    ordered >>= bits
    return ordered, order


def stable_order(keys: Array, size: int) -> Array:
    """Return the positions that sort integers below `size`. Equal ones keep their order."""
    keys = narrow(keys, size)
    return np.argsort(keys, kind="stable") if keys.itemsize <= _RADIX_BYTES else sort_keys(keys, size)[1]


def number_keys(keys: Array, size: int) -> tuple[Array, Array]:
    """Return codes from zero for integers below `size`, and the distinct ones in order."""
    if size <= thresholds.DENSE_CELLS * len(keys):
        seen = np.zeros(size, bool)
        for rows in stretches(len(keys)):
            seen[keys[rows]] = True
        return (keys if seen.all() else look_up(seen.cumsum(dtype=CODE) - 1, keys)), np.flatnonzero(seen)
    ordered, order = sort_keys(keys, size)
    first, codes = np.ones(len(keys), bool), np.empty(len(keys), CODE)
    first[1:] = ordered[1:] != ordered[:-1]
    codes[order] = first.cumsum(dtype=CODE) - 1
    return codes, ordered[first]


def pair_keys(first: Array, second: Array, size: int) -> Array:
    """Return one integer for each row's pair of levels, where the second factor has `size`."""
    keys = np.multiply(first, size, dtype=np.intp)
    return keys + second if second.ndim > 1 else np.add(keys, second, out=keys)


def number_pairs(first: Array, second: Array, shape: tuple[int, int]) -> tuple[Array, Array, Array]:
    """Return codes from zero for the pairs of levels that occur, and each pair's level in either factor."""
    keys = pair_keys(first, second, shape[1])
    codes, distinct = number_keys(keys.ravel(), shape[0] * shape[1])
    firsts = distinct // shape[1]
    distinct -= firsts * shape[1]
    return codes.astype(CODE, copy=False).reshape(keys.shape), firsts.astype(CODE), distinct.astype(CODE)


def _linked(sets: Array, first: Array, size: int, second: Array) -> Array:
    """Merge the `sets` of the second factor's levels that share one of the first's `size` levels."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    anchors = sets.take(one_outer(first, size, second))

    def new_links(rows: slice) -> Array:
        one, other = anchors.take(first[rows]), sets.take(second[rows])
        differ = np.flatnonzero(one != other)
        return np.array([one[differ], other[differ]])

    links = np.concatenate(list(parallel_map(new_links, stretches(len(first)))), 1)
    graph = sparse.coo_array((np.ones(links.shape[1], bool), tuple(links)), (len(sets),) * 2)
    return connected_components(graph, directed=False)[1].take(sets)


def connected_sets(first: Array, second: Array, shape: tuple[int, int]) -> Array:
    """Return the set that each level of the second factor is connected to through levels of the first."""
    sets, count = np.arange(shape[1], dtype=CODE), 0
    # The first rows usually connect most levels, so that the others add few links, or need not be read.
    while count < len(first) and sets.any():
        count = max(_GROWTH * count, thresholds.PROPOSAL_ROWS, 2 * shape[1])
        sets = _linked(sets, first[:count], shape[0], second[:count])
    return sets
