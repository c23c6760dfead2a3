"""Labels that say which rows may be correlated: clusters in several ways, and times."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.codes import CODE, number_pairs, pair_keys
from nlinfer.core.rows import Block, LocalRows, Rows
from nlinfer.data.columns import is_number
from nlinfer.data.frame import PerRow
from nlinfer.errors import DataError
from nlinfer.samples.sample import Sample

#: A longer list of text is a label for each row, and not the names of columns.
_MOST_WAYS = 4
#: A gap this close to a whole number of steps is one, as between times that were rounded to a few decimals.
_WHOLE_STEPS = 0.02


def cluster_ways(cluster: Any) -> list[PerRow] | None:
    """Return the labels of each way, if `cluster` is a table of labels or a short list of names or columns."""
    if isinstance(cluster, pd.DataFrame):
        return [column for _, column in cluster.items()]
    if isinstance(cluster, np.ndarray) and cluster.ndim == 2:
        return list(cluster.T)
    short = isinstance(cluster, (list, tuple)) and 0 < len(cluster) <= _MOST_WAYS
    if short and all(isinstance(way, str) or np.ndim(way) == 1 for way in cluster):
        return list(cluster)
    return None


def one_way(sample: Sample, cluster: PerRow) -> tuple[Rows, pd.Index]:
    """Return the rows with codes of their clusters, and the labels, of which there must be several."""
    rows, labels = sample.clustered(cluster)
    _check_several(labels)
    return rows, labels


def _check_several(labels: pd.Index) -> None:
    if len(labels) < 2:
        raise DataError(
            f"every fitted row is in the one cluster {labels.tolist()[0]!r}, and errors come from differences "
            "between clusters. Cluster by a finer grouping, or leave out cluster."
        )


def _keys(size: int, block: Block, other: Block) -> Block:
    return block._replace(clusters=pair_keys(np.asarray(block.clusters), np.asarray(other.clusters), size))


def _distinct(block: Block) -> Array:
    return np.unique(np.asarray(block.clusters))


def _renumber(keys: Array, block: Block) -> Block:
    return block._replace(clusters=np.searchsorted(keys, np.asarray(block.clusters)))


def _read_cells(read: Callable[..., LocalRows], derive: Callable[..., LocalRows], part: pd.DataFrame) -> LocalRows:
    return derive(part, read(part))


def cells(sample: Sample, clusters: Sequence[PerRow]) -> tuple[Rows, list[Array]]:
    """Return the rows with codes of the cells in which the ways meet, and each way's cluster of each cell."""
    local, ways = isinstance(sample.rows, LocalRows), []
    joined: Any = None
    for cluster in clusters:
        own, labels = sample.labels("cluster", cluster) if local else sample.clustered(cluster)
        _check_several(labels)
        if joined is None:
            joined, ways = own, [np.arange(len(labels), dtype=CODE)]
            continue
        if local:
            joined, earlier, last = number_pairs(joined, np.asarray(own), (len(ways[0]), len(labels)))
        else:
            joined = joined.transform(partial(_keys, len(labels)), own)
            keys = np.unique(np.concatenate(list(joined.map(_distinct))))
            joined = joined.transform(partial(_renumber, keys))
            earlier, last = np.divmod(keys, len(labels))
        ways = [*(way[earlier] for way in ways), last]
    if local:
        return sample.with_clusters(joined), ways
    # Rows on Dask take their clusters from how a partition is read, so the cells become part of that.
    return type(joined)(joined.partitions, partial(_read_cells, joined.read, joined.derive)), ways


def _as_numbers(labels: pd.Index) -> Array:
    """Return sorted times as numbers. Dates a whole number of months apart count in months."""
    if isinstance(labels, pd.DatetimeIndex):
        labels = labels.tz_localize(None) if labels.tz_localize(None).is_unique and _daily(labels) else labels
        monthly = labels.is_month_end.all() or labels.day.nunique() == 1
        months = np.asarray(12 * labels.year + labels.month)
        if monthly and np.diff(months).all():
            return months
    if isinstance(labels, (pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex)):
        return labels.asi8
    if not is_number(labels):
        raise DataError(
            f"time holds labels such as {labels[0]!r}, which have no distances. Convert it to numbers, or with "
            "pandas.to_datetime."
        )
    return np.sort(labels.to_numpy())


def _daily(labels: pd.DatetimeIndex) -> bool:
    """Whether all share one time of day, so that a change of the clocks is no gap."""
    return len(set(labels.time)) == 1


def periods(sample: Sample, time: PerRow) -> tuple[Rows, Array]:
    """Return the rows with codes of their periods, and each period's time in steps.

    A step is the shortest gap between periods if all gaps are multiples of that, and otherwise the median gap.
    """
    if isinstance(sample.rows, LocalRows):
        codes, labels = sample.labels("time", time)
        rows: Rows = sample.with_clusters(codes)
    else:
        rows, labels = sample.clustered(time)
    if len(labels) < 2:
        raise DataError(f"every fitted row has the one time {labels[0]!r}, so there are no lags. Leave out time.")
    times = _as_numbers(labels if labels.is_monotonic_increasing or not is_number(labels) else _unordered(labels))
    gaps = np.diff(times).astype(float)
    if not np.isfinite(gaps).all():
        raise DataError("time holds an infinite value. Drop or correct such rows.")
    steps = gaps / gaps.min()
    whole = np.abs(steps - steps.round()).max() < _WHOLE_STEPS and np.median(steps) < 1 / _WHOLE_STEPS
    return rows, np.r_[0, np.cumsum(steps.round() if whole else gaps / np.median(gaps))]


def _unordered(labels: pd.Index) -> pd.Index:
    raise DataError(f"time has categories out of order, such as {labels[:3].tolist()}. Convert it to numbers.")
