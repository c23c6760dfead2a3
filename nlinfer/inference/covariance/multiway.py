"""Clusters in several ways (Cameron, Gelbach and Miller 2011): one-way meats, added and subtracted."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.codes import look_up, number_pairs
from nlinfer.core.linalg import gram
from nlinfer.core.rows import Block, LocalRows
from nlinfer.errors import InputError
from nlinfer.inference.covariance.base import Freedom
from nlinfer.inference.covariance.bell_mccaffrey import BellMcCaffrey, StackedFreedom
from nlinfer.inference.covariance.sandwich import Dependence, Meat, Whiten
from nlinfer.inference.estimate import Estimate

#: An eigenvalue of a sum of projections below this is zero.
_NOT_BLIND = 1e-9


@dataclass(frozen=True)
class LeastFreedom:
    """For each test, the fewest degrees of freedom that any way gives it. A fit has `size` parameters."""

    ways: list[Freedom]
    size: int
    normal = False

    @property
    def description(self) -> str:
        return " or ".join(dict.fromkeys(way.description for way in self.ways)) + ", the least of the ways"

    def __call__(self, directions: Array) -> tuple[Array, Array]:
        fits = directions.shape[-1] // self.size
        ways = [StackedFreedom(way, fits) if fits > 1 and isinstance(way, BellMcCaffrey) else way for way in self.ways]
        df, factors = np.swapaxes([np.broadcast_arrays(*way(directions)) for way in ways], 0, 1)
        return df.min(0), factors.min(0)

    def of_trace(self, directions: Array) -> float:
        return self(directions[None, None])[0].item() if directions.shape[-1] > self.size else self._least(directions)

    def _least(self, directions: Array) -> float:
        return min(way.of_trace(directions) for way in self.ways)


def _relabel(codes: Array, block: Block) -> Block:
    return block._replace(clusters=codes[block.clusters])


def _at_least(matrix: Array, floor: Array) -> Array:
    """Raise a symmetric matrix to `floor` in the directions in which it is less. Both are whitened, so unitless."""
    if not np.isfinite(matrix).all():
        return matrix
    values, axes = np.linalg.eigh(matrix - floor)
    return matrix - (axes * np.minimum(values, 0)[:, None]) @ axes.swapaxes(-1, -2)


def _seen(blind: Array) -> Array:
    """Return the projection on the directions that are not `blind`."""
    values, axes = np.linalg.eigh(np.nan_to_num(blind))
    return gram(axes, values < _NOT_BLIND)


@dataclass(frozen=True)
class MultiwayClusters(Dependence):
    """Rows that share a cluster in any way may be correlated. The rows' own clusters are the cells of all the ways.

    Attributes
    ----------
    one_way : Dependence
        Makes the meat of each way, and of each intersection of ways.
    ways : list of ndarray
        The cluster of each cell, in each way.
    floored : bool
        Whether no variance may be less than with the cells as clusters. Otherwise none may be less than zero.
    """

    one_way: Dependence
    ways: list[Array] = field(compare=False)
    floored: bool = False

    @property
    def resampling(self) -> str:  # type: ignore[override]
        raise InputError(
            "no bootstrap here keeps clusters in several ways. Use this fit's own intervals, or bootstrap a fit "
            "that is clustered in one way."
        )

    @property
    def counts(self) -> list[int]:
        """The number of clusters in each way."""
        return [int(way.max()) + 1 for way in self.ways]

    def _meat_of(self, ways: tuple[Array, ...], estimate: Estimate, whiten: Whiten, joint: bool) -> Meat:
        codes = ways[0]
        for way in ways[1:]:
            codes = number_pairs(codes, way, (int(codes.max()) + 1, int(way.max()) + 1))[0]
        rows = estimate.informative
        if isinstance(rows, LocalRows):
            rows = rows.with_clusters(look_up(codes, rows.clusters()))
        else:
            rows = rows.transform(partial(_relabel, codes))
        return self.one_way.meat(replace(estimate, informative=rows), whiten, joint)

    def meat(self, estimate: Estimate, whiten: Whiten, joint: bool = False) -> Meat:
        count = len(self.ways)
        subsets = [ways for order in range(1, count + 1) for ways in itertools.combinations(self.ways, order)]
        meats = [self._meat_of(ways, estimate, whiten, joint) for ways in subsets]
        total = np.sum([(-1) ** (len(ways) + 1) * meat.matrix for ways, meat in zip(subsets, meats, strict=True)], 0)
        blinds = [meat.blind for meat in meats[:count] if meat.blind is not None]
        blind, floor = np.sum(blinds, 0) if blinds else None, self.floored * meats[-1].matrix
        if blind is not None and blind.shape == total.shape:
            # The clusters' own dummies have no errors, and their negative variances must not raise the others'.
            seen = _seen(blind)
            total, floor = seen @ total @ seen, seen @ floor @ seen
        return Meat(
            _at_least(total, floor),
            meats[0].curvature,
            blind,
            LeastFreedom([meat.freedom for meat in meats[:count]], estimate.problem.mean.size),
            f", {' by '.join(f'{number:,}' for number in self.counts)} clusters",
        )
