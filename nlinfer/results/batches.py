"""The fits behind a collection, in the batches in which they were solved, so that follow-ups serve many at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.rows import LocalRows
from nlinfer.core.threads import parallel_map, progress, serial_blas
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.measures import Measures
from nlinfer.solvers.fenced import excess_loss


class Outcomes(NamedTuple):
    """What is kept of a batch of fits. The first three are ``(batch, p)``, and the others ``(batch,)``.

    Attributes
    ----------
    inverted : ndarray of bool
        Whether a fit's p-values and intervals come from inverting a test, and so need its full results.
    source : ndarray of FitCovariance, optional
        Each fit's batch, with its rows; None where that was not kept, or there is no fit.
    member : ndarray of int, optional
        Its place in that batch.
    """

    params: Array
    errors: Array
    df: Array
    converged: Array
    objective: Array
    nobs: Array
    inverted: Array
    source: Array | None = None
    member: Array | None = None

    @classmethod
    def of(cls, covariance: FitCovariance, keep: bool = True) -> Outcomes:
        """Reduce a batch of fits, and `keep` the batch itself or let it go."""
        estimate, identity = covariance.estimate, np.eye(covariance.whitened.shape[-1])
        solution, lost = estimate.solution, ~np.isfinite(estimate.solution.value)[:, None]
        parts = (
            np.where(estimate.undefined, np.nan, solution.params),
            covariance.errors(identity),
            covariance.df(identity),
        )
        params, errors, df = (np.where(lost, np.nan, part) for part in parts)
        objective = estimate.family.multiple * (solution.value + excess_loss(estimate.problem, solution.params))
        source = np.full(len(params), None)
        source[keep & ~lost[:, 0]] = covariance
        inverted = covariance.kind.inverts(estimate) | (estimate.family.penalized & solution.converged)
        member = np.arange(len(params))
        return cls(params, errors, df, solution.converged, objective, estimate.nobs, inverted, source, member)

    @classmethod
    def join(cls, parts: Sequence[Outcomes], order: Array | slice = slice(None)) -> Outcomes:
        """Join batches, and put their members in `order`."""
        filled = [
            part._replace(source=np.full(len(part.nobs), None), member=0 * part.nobs) if part.source is None else part
            for part in parts
        ]
        return cls._make(np.concatenate(field)[order] for field in zip(*filled, strict=True))


class Batch(NamedTuple):
    """Fits that were solved together: which of its `members` count, and their `places` in the collection."""

    covariance: FitCovariance
    members: Array
    places: Array


class Batches:
    """All the batches of a collection of `count` fits."""

    def __init__(self, outcomes: Outcomes) -> None:
        assert outcomes.source is not None
        assert outcomes.member is not None
        places: dict[int, list[int]] = {}
        for place, source in enumerate(outcomes.source):
            if source is not None:
                places.setdefault(id(source), []).append(place)
        self.count = len(outcomes.source)
        self.each = [Batch(outcomes.source[own[0]], outcomes.member[own], np.array(own)) for own in places.values()]

    def spread(self, parts: Sequence[Array], shape: tuple[int, ...] = ()) -> Array:
        """Put each batch's values, of `shape` for each member, in the collection's order; NaN where there is no fit."""
        values = np.full((self.count, *shape), np.nan)
        for batch, part in zip(self.each, parts, strict=True):
            values[batch.places] = np.reshape(part, (-1, *shape))[batch.members]
        return values

    def gather(self, function: Callable[[FitCovariance], Array], shape: tuple[int, ...] = ()) -> Array:
        """Return the `spread` of a function of each batch."""
        with serial_blas():
            parts = parallel_map(function, [batch.covariance for batch in self.each])
            return self.spread(list(progress(parts, len(self.each), "groups")), shape)

    def _measures(self) -> Iterator[tuple[int, Measures]]:
        for covariance, members, places in self.each:
            for member, place in zip(members.tolist(), places.tolist(), strict=True):
                estimate = covariance.estimate
                if len(estimate.params) > 1:
                    estimate = estimate.members(slice(member, member + 1))
                    block = estimate.problem.rows.whole().members(0)
                    rows = LocalRows(block if block.weights is None else block.take(np.flatnonzero(block.weights)))
                    estimate = replace(estimate, problem=replace(estimate.problem, rows=rows), informative=rows)
                yield place, Measures(replace(covariance, estimate=estimate))

    def measure(self, name: str) -> Array:
        """Return one of each fit's `Measures`."""
        values = np.full(self.count, np.nan)
        with serial_blas(), np.errstate(all="ignore"):
            for place, measures in self._measures():
                values[place] = getattr(measures, name)
        return values
