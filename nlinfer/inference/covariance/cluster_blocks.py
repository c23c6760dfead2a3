"""Sampling units, which are rows or clusters, and their blocks of the hat matrix, stacked to be handled at once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.codes import stable_order
from nlinfer.core.linalg import matvec, transpose
from nlinfer.core.rows import Block, LocalRows, Rows, concatenate
from nlinfer.core.threads import parallel_map
from nlinfer.inference.whitening import leverage, leverage_factor

T = TypeVar("T")

#: A row with more leverage than this is heavy. Leverages sum to p, so at most 100 p rows are.
LIGHT = 0.01
#: The same for a cluster. Clusters are fewer, so more of them can be treated exactly.
_LIGHT_CLUSTER = 0.002
#: The series for a light unit's correction stops at terms of this size.
_SERIES_TOLERANCE = 1e-10


class Stack(NamedTuple):
    """Whitened rows of g units, each padded with zeros to k rows.

    The rows of a heavy unit are rotated to be orthogonal, so that each has a leverage of its own.

    Attributes
    ----------
    x : ndarray, (batch, p, k, g)
    y : ndarray, (batch, k, g)
    hat : ndarray, (batch, k, g) if `heavy`, else (batch, 1, g)
        The eigenvalues of each unit's block of the hat matrix, or else their sum.
    copies : ndarray, (g,), optional
        How many identical units each stands for.
    """

    x: Array
    y: Array
    hat: Array
    heavy: bool
    copies: Array | None = None

    def take(self, index: Array) -> Stack:
        """Select units."""
        index = np.flatnonzero(index) if index.dtype == bool else index
        copies = None if self.copies is None else self.copies[index]
        return Stack(self.x.take(index, -1), self.y.take(index, -1), self.hat.take(index, -1), self.heavy, copies)

    def scores(self, power: float) -> Array:
        """Return each unit's score, ``(batch, p, g)``, with its residuals times ``(I - H) ** -power``."""
        if self.heavy or self.y.shape[1] == 1:
            inflation = leverage_factor(self.hat)
            return _sum_rows(self.x, self.y * np.where(inflation > 0, inflation**power, 0))
        # The binomial series needs no decomposition, and a light unit needs few of its terms.
        total = term = _sum_rows(self.x, self.y)
        order, largest = 1, self.hat.max()
        while power and largest**order > _SERIES_TOLERANCE:
            term = _sum_rows(self.x, np.einsum("bpkg,bpg->bkg", self.x, term) * ((power + order - 1) / order))
            total, order = total + term, order + 1
        return total


def _sum_rows(x: Array, y: Array) -> Array:
    return x[:, :, 0] * y if y.shape[1] == 1 else np.einsum("bpkg,bkg->bpg", x, y)


def _rotate(stack: Stack) -> Stack:
    """Replace each unit by at most p orthogonal rows with the same Gram matrix and score."""
    size, length = stack.x.shape[1:3]
    if length == 1:
        return stack._replace(heavy=True)
    # A member that failed must not abort the decomposition; its NaN lives on in y.
    x, y = np.ascontiguousarray(stack.x.transpose(0, 3, 1, 2)), transpose(stack.y)
    x = np.where(np.isfinite(x), x, 0)
    if length <= size:
        hat, axes = np.linalg.eigh(transpose(x) @ x)
        x, y = x @ axes, matvec(transpose(axes), y)
    else:
        hat, axes = np.linalg.eigh(x @ transpose(x))
        root = np.sqrt(np.maximum(hat, 0))
        x, y = axes * root[..., None, :], matvec(transpose(axes), matvec(x, y)) / np.where(root > 0, root, np.inf)
    return Stack(np.ascontiguousarray(x.transpose(0, 2, 3, 1)), transpose(y), transpose(hat), True)


def _by_weight(stack: Stack, limit: float) -> Iterator[Stack]:
    """Split a stack into its heavy units and its light ones."""
    heavy = np.asarray((stack.hat >= limit).any((0, 1)))
    if heavy.all():
        yield _rotate(stack)
    elif heavy.any():
        yield _rotate(stack.take(heavy))
        yield stack.take(~heavy)
    else:
        yield stack


def _clusters(block: Block) -> Iterator[tuple[Stack, Array]]:
    """Stack the clusters of a whitened block by their size, and give their codes, ``(batch, g)``."""
    batch, length = block.y.shape
    hat, codes = leverage(block), np.broadcast_to(block.clusters, block.y.shape)  # type: ignore[arg-type]
    keys = (codes + np.arange(batch)[:, None] * (codes.max(initial=0) + np.intp(1))).ravel()
    live = np.flatnonzero(hat != 0)  # padding would lengthen whichever cluster it is coded as
    order = live[np.argsort(keys[live], kind="stable")]
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    counts = np.diff(starts, append=len(order))
    # Within a class padding at most doubles the rows. A small block is quicker as one class.
    classes = np.ceil(np.log2(counts)) * (len(counts) * counts.max(initial=0) * block.x.shape[1] ** 2 > 1e5)
    for size in np.unique(classes):
        first, count = starts[classes == size], counts[classes == size]
        member = order[first] // length
        slot = np.arange(len(member)) - np.searchsorted(member, member)
        begin, filled = np.zeros((2, batch, 1, slot.max() + 1), np.intp)
        begin[member, 0, slot], filled[member, 0, slot] = first, count
        depth = np.arange(count.max())[:, None]
        real = depth < filled
        index = order[begin + depth * real] % length
        x, y, hats, labels = (_gather(part, index) for part in (block.x, block.y, hat, codes))
        if not real.all():
            x *= real[:, None]
        yield Stack(x, y * real, (hats * real).sum(1, keepdims=True), False), labels[:, 0]


def _gather(values: Array, index: Array) -> Array:
    """Take each member's own `index`, ``(batch, k, g)``, along the last axis."""
    if len(index) == 1:
        return values.take(index[0], -1)
    flat = index.reshape(len(index), *[1] * (values.ndim - 2), -1)
    return np.take_along_axis(values, flat, -1).reshape(*values.shape[:-1], *index.shape[1:])


def _condense(block: Block) -> Iterator[Block]:
    """Shrink each piece of a cluster to at most p rows that can stand in for it."""
    for stack, codes in _clusters(block):
        x, y = (_rotate(stack) if stack.y.shape[1] > stack.x.shape[1] else stack)[:2]
        yield Block(y.reshape(len(y), -1), x.reshape(*x.shape[:2], -1), clusters=np.tile(codes[0], y.shape[1]))


def _tally(rows: LocalRows) -> Array:
    """Count each member's rows in each cluster, ``(batch, G)``."""
    if len(rows.sizes) == 1 and rows.sizes[0] == rows.count:
        return np.bincount(rows.clusters())[None]
    block = rows.whole()
    codes, live = np.broadcast_arrays(
        np.asarray(block.clusters), np.atleast_2d(True if block.weights is None else block.weights)
    )
    counts = np.zeros((len(codes), codes.max() + 1), int)
    np.add.at(counts, (np.arange(len(codes))[:, None], codes), live != 0)
    return counts


def _chunks(count: int, size: int) -> list[slice]:
    length = max(thresholds.BLOCK_ROWS[0], thresholds.BLOCK_ENTRIES // (4 * size))
    return [slice(start, start + length) for start in range(0, count, length)]


def _visit_part(
    visit: Callable[[Block], T], whiten: Callable[[Block], Block], totals: Array, size: int, rows: LocalRows
) -> tuple[list[T], list[Block]]:
    """Visit the clusters that have their `totals` of rows in one chunk, and return the others' pieces.

    A cluster whose total is zero is left for another pass.
    """
    codes = rows.clusters()
    order = stable_order(codes, len(totals))
    order = order if totals.all() else order[totals[codes[order]] > 0]

    def chunk(span: slice) -> tuple[T, list[Block]]:
        block, mine = whiten(rows.take(order[span])), codes[order[span]]
        whole = np.bincount(mine - mine[0])[mine - mine[0]] == totals[mine]
        return visit(block._replace(clusters=np.where(whole, mine, -1))), list(_condense(block.take(~whole)))

    found = list(parallel_map(chunk, _chunks(len(order), size)))
    return [result for result, _ in found], [piece for _, pieces in found for piece in pieces]


def _counted(whiten: Callable[[Block], Block], clustered: bool, block: Block) -> Block:
    """Whiten distinct rows. Within a cluster, the copies of a row act as one row of their combined length."""
    white, frequency = whiten(block), block.extras.get("frequency")
    if frequency is None:
        return white
    if not clustered:
        return white.with_extras(frequency=frequency)
    return white._replace(y=white.y * np.sqrt(frequency), x=white.x * np.sqrt(frequency))


def _visit(function: Callable[[Block, list[Stack]], T], limit: float, block: Block) -> T:
    """Apply `function` to a whitened block and its units, without any rows coded as -1."""
    if block.clusters is None:
        stacks = [
            Stack(block.x[:, :, None], block.y[:, None], leverage(block)[:, None], False, block.extras.get("frequency"))
        ]
    else:
        complete = block if block.clusters.ndim > 1 or block.clusters.min() >= 0 else block.take(block.clusters >= 0)
        stacks = [stack for stack, _ in _clusters(complete)]
    return function(block, [part for stack in stacks for part in _by_weight(stack, limit)])


@dataclass(frozen=True)
class SamplingUnits:
    """The rows of a fit, or its clusters if the rows carry groups.

    Attributes
    ----------
    whiten : callable
        Turns a block of `rows` into a regression with `size` orthonormal columns.
    count : ndarray, (batch,)
        Each member's number of units.
    tallies : list of ndarray, optional
        The size of each cluster, ``(batch, G)``, within each partition.
    """

    rows: Rows
    whiten: Callable[[Block], Block]
    size: int
    count: Array
    tallies: list[Array] | None = None

    @classmethod
    def of(cls, rows: Rows, whiten: Callable[[Block], Block], size: int, clustered: bool) -> SamplingUnits:
        """Return the units, counting the rows of any clusters."""
        distinct, whiten = rows.distinct(), partial(_counted, whiten, clustered)
        if not clustered:
            return cls(distinct, whiten, size, rows.sizes)
        tallies = distinct.each(_tally)
        width = max(tally.shape[1] for tally in tallies)
        tallies = [np.pad(tally, [(0, 0), (0, width - tally.shape[1])]) for tally in tallies]
        return cls(distinct, whiten, size, np.count_nonzero(sum(tallies), axis=-1), tallies)

    @property
    def few(self) -> bool:
        """Whether all units count as heavy."""
        return self.rows.count <= thresholds.EXACT_DF_ROWS or len(self.rows.sizes) > 1

    def map(self, function: Callable[[Block, list[Stack]], T]) -> Iterator[T]:
        """Apply `function` to whitened blocks and to stacks, so that it meets each row and each unit once.

        It also meets blocks without extras, whose rows stand in for clusters that spanned blocks.
        """
        light = LIGHT if self.tallies is None else _LIGHT_CLUSTER
        visit, whiten = partial(_visit, function, 0 if self.few else light), self.whiten
        if self.tallies is None or self.rows.single_block:
            yield from self.rows.map(lambda block: visit(whiten(block)))
            return
        totals = np.sum(self.tallies, 0)[0]
        gathered = sum(np.minimum(tally[tally < totals], self.size).sum() for tally in self.tallies) * self.size
        passes = gathered // thresholds.GATHERED_ENTRIES + 1
        for turn in range(passes):
            due = totals * (np.arange(len(totals)) % passes == turn)
            results, pieces = zip(*self.rows.each(partial(_visit_part, visit, whiten, due, self.size)), strict=True)
            yield from itertools.chain(*results)
            if any(pieces):
                with np.errstate(all="ignore"):
                    joined = visit(concatenate(list(itertools.chain(*pieces))))
                yield joined
