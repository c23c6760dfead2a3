"""The covariance options of ``fit``, resolved against a model's data."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from nlinfer.data.frame import PerRow
from nlinfer.errors import DataError, InputError, check_choice
from nlinfer.families.base import Family
from nlinfer.inference.covariance.base import CovarianceType, FitCovariance
from nlinfer.inference.covariance.options import parse_covariance
from nlinfer.inference.estimate import Estimate
from nlinfer.samples.sample import Sample

#: The entries of ``cov_kwds`` that each ``cov_type`` takes.
_KEYWORDS = {"cluster": ("groups", "use_correction"), "HAC": ("maxlags", "use_correction")}


def _read_settings(
    cov_type: str | None, cluster: PerRow, cov_kwds: dict[str, Any] | None
) -> tuple[PerRow, dict[str, Any]]:
    """Return the clusters, however they were given, and the other keywords for `parse_covariance`."""
    settings = dict(cov_kwds or {})
    if settings and cov_type not in _KEYWORDS:
        raise InputError(
            f"cov_kwds {sorted(settings)} need cov_type='cluster' (groups) or cov_type='HAC' (maxlags); "
            f"got cov_type={cov_type!r}."
        )
    for keyword in settings:
        check_choice(f"keyword of cov_type={cov_type!r}:", keyword, _KEYWORDS[str(cov_type)])
    lags, groups = settings.get("maxlags"), settings.pop("groups", None)
    if lags is not None and not (isinstance(lags, Integral) and int(lags) >= 0):
        raise InputError(f"maxlags must be a whole number, zero or more; got {lags!r}.")
    if groups is not None and cluster is not None:
        raise InputError("the clusters are given twice, as cluster and as groups. Leave out one.")
    cluster = groups if cluster is None else cluster
    if np.ndim(cluster) > 1 or (
        isinstance(cluster, (list, tuple)) and len(cluster) == 2 and isinstance(cluster[0], str)
    ):
        raise InputError(
            "cluster takes one label for each row; two-way clustering is not available. If one grouping lies "
            "within the other, cluster by the larger."
        )
    return cluster, settings


def _with_clusters(sample: Sample, estimate: Estimate, cluster: PerRow) -> Estimate:
    """Return `estimate` on rows that carry these clusters, or none."""
    labelled = sample.rows
    if cluster is not None:
        labelled, labels = sample.clustered(cluster)
        if len(labels) < 2:
            raise DataError(
                f"every fitted row is in the one cluster {labels.tolist()[0]!r}, and errors come from differences "
                "between clusters. Cluster by a finer grouping, or leave out cluster."
            )
    elif estimate.problem.rows is labelled or not estimate.problem.rows.clustered:
        return estimate
    rows = estimate.problem.rows.with_clusters_of(labelled)
    same = estimate.informative is estimate.problem.rows
    informative = rows if same else estimate.informative.with_clusters_of(labelled)
    return replace(estimate, problem=replace(estimate.problem, rows=rows), informative=informative)


class CovarianceOptions(NamedTuple):
    """The covariance that ``fit`` was asked for, and the labels of any clusters."""

    kind: CovarianceType
    cluster: PerRow = None

    @classmethod
    def read(
        cls, family: Family, cov_type: str | None, cluster: PerRow, cov_kwds: dict[str, Any] | None, use_t: bool | None
    ) -> CovarianceOptions:
        """Check and parse the keywords of ``fit``."""
        if isinstance(cov_type, str):  # statsmodels ignores its case
            cov_type = cov_type.upper() if cov_type.upper().startswith(("HC", "CR", "HAC")) else cov_type.lower()
        cluster, settings = _read_settings(cov_type, cluster, cov_kwds)
        if cov_type is None and cluster is None:
            cov_type = family.default_cov_type
        return cls(parse_covariance(family, cov_type, cluster is not None, use_t, **settings), cluster)

    def covariance(self, sample: Sample, estimate: Estimate) -> FitCovariance:
        """Return that covariance of an estimate from `sample`."""
        return self.kind.of(_with_clusters(sample, estimate, self.cluster))
