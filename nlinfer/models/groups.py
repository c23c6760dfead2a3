"""One fit for each group of rows, solved in batches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import weigh
from nlinfer.core.rows import LocalRows, Rows
from nlinfer.core.threads import parallel_map, progress, serial_blas
from nlinfer.errors import DataError
from nlinfer.formula.frame import snapshot
from nlinfer.inference.choice import covariance
from nlinfer.results import Results
from nlinfer.results.collection import GroupResults, Outcomes
from nlinfer.results.options import read_options

if TYPE_CHECKING:
    from nlinfer.models.base import Model


def _batches(counts: Array) -> Iterator[Array]:
    """Yield groups of similar size, so that padding at most doubles their rows."""
    order = np.argsort(-counts, kind="stable")
    while len(order):
        largest = counts[order[0]]
        room = max(thresholds.BATCH_ROWS // largest, 1) if largest < thresholds.LONE_GROUP_ROWS else 1
        length = min(room, np.count_nonzero(2 * counts[order] >= largest))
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

    model: Model
    solving: tuple[Any, ...]
    covariance: dict[str, Any]

    def fit(self, rows: Rows) -> tuple[Outcomes, set[str]]:
        """Fit the members of a batch, and name their covariance. A failure is traced to its member by halving."""
        sizes, problem = rows.sizes, replace(self.model.problem, rows=rows)
        blank = np.full((len(sizes), problem.mean.size), np.nan)
        failed = Outcomes(blank, blank, blank, np.zeros(len(sizes), bool), blank[:, 0], sizes)
        if sizes.max() < problem.mean.size:
            return failed, set()
        try:
            found = covariance(self.model._estimate(problem, *self.solving)[0], **self.covariance)
        except (DataError, np.linalg.LinAlgError):
            if len(sizes) == 1:
                return failed, set()
            (first, names), (second, more) = (
                self.fit(rows.members(i)) for i in np.array_split(np.arange(len(sizes)), 2)
            )
            return Outcomes.join([first, second]), names | more
        outcomes = Outcomes.of(found)
        outcomes = outcomes._replace(nobs=sizes)
        place = np.arange(len(sizes)) + len(sizes) * (sizes < problem.mean.size)
        return Outcomes.join([outcomes, failed], place), {found.description.partition(",")[0]}

    def fit_all(self, rows: LocalRows, codes: Array) -> tuple[Outcomes, set[str]]:
        """Fit the groups 0..G-1 of rows in memory."""
        order, counts = np.argsort(codes, kind="stable"), np.bincount(codes)
        starts, batches = counts.cumsum() - counts, list(_batches(counts))
        found = parallel_map(lambda batch: self.fit(_stack(rows, order, starts[batch], counts[batch])), batches)
        parts, names = zip(*progress(found, len(batches), "fit_by"), strict=True)
        return Outcomes.join(parts, np.argsort(np.concatenate(batches))), set().union(*names)


def _fit_one(model: Model, by: Any, labels: pd.Index, found: Outcomes, keywords: dict[str, Any], i: int) -> Results:
    """Fit a group in full, from where its batch left it."""
    if found.converged[i] and np.isfinite(found.params[i]).all() and not model.problem.mean.linear:
        keywords = {**keywords, "start_params": found.params[i]}
    return model._on(model.sample.select(by, labels[i])).fit(**keywords)


def fit_by(
    model: Model,
    by: Any,
    method: str | None = None,
    cov_type: str | None = None,
    *,
    cluster: Any = None,
    cov_kwds: dict[str, Any] | None = None,
    use_t: bool | None = None,
    start_params: Any = None,
    maxiter: int | None = None,
    tol: float | None = None,
    **options: Any,
) -> GroupResults:
    """Fit the model to each group of rows.

    The groups share what the formula learned from all the rows, and `ols_sqrt`'s Y and alpha, so their
    coefficients compare. A group that fails is reported, and spoils no other.

    Parameters
    ----------
    by : str, Series or array
        The groups' labels.
    method, cov_type, cluster, cov_kwds, use_t, start_params, maxiter, tol, **options
        As in `fit`.

    Returns
    -------
    GroupResults
    """
    model.check_single()
    # A group's full results are made later, by when the caller may have edited these.
    by, cluster, cov_kwds, start_params = map(snapshot, (by, cluster, cov_kwds, start_params))
    shared = {"cov_type": cov_type, "use_t": use_t}
    keywords = {**shared, "cluster": cluster, "cov_kwds": cov_kwds, "method": method, **options}
    keywords |= {"start_params": start_params, "maxiter": maxiter, "tol": tol}
    cluster, settings = read_options(cov_type, cluster, cov_kwds)
    fitter = GroupFitter(model, (method, start_params, maxiter, tol, options), shared | settings)
    with serial_blas():
        batches = model.sample.by_group(by, cluster, fitter.fit_all, fitter.fit)
    labels = batches[0][0].append([labels for labels, _ in batches[1:]])
    order = labels.argsort() if len(batches) > 1 else slice(None)
    outcomes = Outcomes.join([part for _, (part, _) in batches], order)
    labels = labels[order].rename(labels.name or "group")
    names = sorted(set().union(*(names for _, (_, names) in batches)))
    return GroupResults(
        model, labels, outcomes, partial(_fit_one, model, by, labels, outcomes, keywords), "; ".join(names)
    )
