"""One fit for each group of rows, solved in batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlinfer.core import Array, thresholds
from nlinfer.core.curves import Curve
from nlinfer.core.linalg import weigh
from nlinfer.core.rows import LocalRows, Rows
from nlinfer.core.threads import parallel_map, progress, serial_blas
from nlinfer.data.frame import PerRow, snapshot
from nlinfer.errors import DataError
from nlinfer.inference.covariance.base import CovarianceType
from nlinfer.models.solving import SolvableModel, Start, fit_once
from nlinfer.results.batches import Outcomes
from nlinfer.results.collection import GroupResults
from nlinfer.results.options import CovarianceOptions
from nlinfer.results.parametric import Results
from nlinfer.solvers.methods import SolverOptions

#: Padding that multiplies the rows by no more than this is not worth another batch.
_SLIGHT_PADDING = 1.5


class Said(NamedTuple):
    """What the batches had to say: the names of their covariances, and remarks on their fits."""

    covariances: frozenset[str] = frozenset()
    remarks: frozenset[str] = frozenset()

    @classmethod
    def join(cls, parts: Iterable[Said]) -> Said:
        """Say each thing once."""
        return cls._make(frozenset().union(*field) for field in zip(*parts, strict=True))


def _batches(counts: Array, alone: bool) -> Iterator[Array]:
    """Yield groups of similar size, so that padding at most doubles their rows."""
    order = np.argsort(-counts, kind="stable")
    while len(order):
        largest = counts[order[0]]
        room = max(thresholds.BATCH_ROWS // largest, 1) if largest < thresholds.LONE_GROUP_ROWS and not alone else 1
        # A few short groups cost less as padding than as a batch of their own.
        few_short = len(order) * largest <= _SLIGHT_PADDING * counts[order].sum()
        length = min(room, len(order) if few_short else np.count_nonzero(2 * counts[order] >= largest))
        yield order[:length]
        order = order[length:]


def _own_codes(clusters: Array) -> Array:
    """Number each member's clusters from zero, so that no table has a column for the other members' clusters."""
    order = np.argsort(clusters, -1)
    ordered = np.take_along_axis(clusters, order, -1)
    codes = np.empty_like(order)
    np.put_along_axis(codes, order, (np.diff(ordered, prepend=ordered[..., :1]) != 0).cumsum(-1), -1)
    return codes


def _stack(rows: LocalRows, order: Array, starts: Array, counts: Array) -> LocalRows:
    """Return groups as the members of a batch, padded with copies of their first row at zero weight."""
    depth = np.arange(counts.max())
    real = depth < counts[:, None]
    block = rows.take(order[starts[:, None] + depth * real].ravel())
    if len(counts) > 1:
        block = block.map(lambda part: part.reshape(*part.shape[:-1], *real.shape))
        weights = block.weights if real.all() else weigh(1.0 * real, block.weights)
        block = block._replace(x=np.ascontiguousarray(block.x.swapaxes(0, 1)), weights=weights)
    return LocalRows(block if block.clusters is None else block._replace(clusters=_own_codes(block.clusters)))


@dataclass(frozen=True)
class GroupFitter:
    """Fits a model to groups of rows, under the keywords of ``fit``."""

    model: SolvableModel
    start_params: Start
    options: SolverOptions
    covariance: CovarianceType
    #: Whether the outcomes hold on to the groups' rows, which profiles and the other follow-ups need.
    keep: bool

    def fit(self, rows: Rows) -> tuple[Outcomes, Said]:
        """Fit the members of a batch, and name their covariance. A failure is traced to its member by halving."""
        sizes, problem = rows.sizes, self.model.problem.on(rows)
        blank = np.full((len(sizes), problem.mean.size), np.nan)
        failed = Outcomes(blank, blank, blank, np.zeros(len(sizes), bool), blank[:, 0], sizes, sizes < 0)
        if sizes.max() < problem.mean.size:
            return failed, Said()
        try:
            estimate, remarks = self.model._estimate(problem, self.start_params, self.options)
            found = self.covariance.of(estimate)
        except (DataError, np.linalg.LinAlgError):
            if len(sizes) == 1:
                return failed, Said()
            (first, names), (second, more) = (
                self.fit(rows.members(i)) for i in np.array_split(np.arange(len(sizes)), 2)
            )
            return Outcomes.join([first, second]), Said.join([names, more])
        outcomes = Outcomes.of(found, self.keep)
        outcomes = outcomes._replace(nobs=sizes)
        place = np.arange(len(sizes)) + len(sizes) * (sizes < problem.mean.size)
        # The notes of a group that was fitted alone speak of that one fit, and are left to its own results.
        said = Said(frozenset([found.description.partition(",")[0]]), frozenset(remarks if len(sizes) > 1 else ()))
        return Outcomes.join([outcomes, failed], place), said

    def fit_all(self, rows: LocalRows, codes: Array) -> tuple[Outcomes, Said]:
        """Fit the groups 0..G-1 of rows in memory."""
        order, counts = np.argsort(codes, kind="stable"), np.bincount(codes)
        mean = self.model.problem.mean
        alone = isinstance(mean, Curve) and mean.needs_all_rows
        starts, batches = counts.cumsum() - counts, list(_batches(counts, alone))
        found = parallel_map(lambda batch: self.fit(_stack(rows, order, starts[batch], counts[batch])), batches)
        parts, names = zip(*progress(found, len(batches), "fit_by"), strict=True)
        return Outcomes.join(parts, np.argsort(np.concatenate(batches))), Said.join(names)


def _fit_one(
    fitter: GroupFitter, by: PerRow, errors: CovarianceOptions, labels: pd.Index, found: Outcomes, i: int
) -> Results:
    """Fit a group in full, from where its batch left it."""
    model, start = fitter.model, fitter.start_params
    if found.nobs[i] < model.problem.mean.size:
        raise DataError(f"the group {labels[i]!r} has only {found.nobs[i]} rows, fewer than the model's parameters.")
    if found.converged[i] and np.isfinite(found.params[i]).all() and not model.problem.mean.linear:
        start = found.params[i]
    return fit_once(model._on(model.sample.select(by, labels[i])), start, fitter.options, errors)


def fit_by(
    model: SolvableModel,
    by: PerRow,
    start_params: Start,
    options: SolverOptions,
    errors: CovarianceOptions,
    keep: bool = False,
) -> GroupResults:
    """Fit `model` to each group of its rows."""
    model._check_single()
    # A group's full results are made later, by when the caller may have edited these.
    by, start_params, errors = snapshot(by), snapshot(start_params), errors._replace(cluster=snapshot(errors.cluster))
    keep = keep or (isinstance(model.problem.rows, LocalRows) and not model.problem.mean.linear)
    fitter = GroupFitter(model, start_params, options, errors.kind, keep)
    with serial_blas():
        batches = model.sample.by_group(by, errors.cluster, fitter.fit_all, fitter.fit)
    labels = batches[0][0].append([labels for labels, _ in batches[1:]])
    order = labels.argsort() if len(batches) > 1 else slice(None)
    outcomes = Outcomes.join([part for _, (part, _) in batches], order)
    labels = labels[order].rename(labels.name or "group")
    said = Said.join(said for _, (_, said) in batches)
    fit_one = partial(_fit_one, fitter, by, errors, labels, outcomes)
    fits = GroupResults(model, labels, outcomes, fit_one, "; ".join(sorted(said.covariances)))
    fits.notes += sorted(said.remarks)
    fits._refit = None if keep else partial(fit_by, model, by, start_params, options, errors, keep=True)
    return fits
