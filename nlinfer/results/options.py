"""The covariance options of ``fit``, resolved against a model's data."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from nlinfer.errors import DataError, InputError, check_choice
from nlinfer.inference.choice import covariance
from nlinfer.inference.covariance import Covariance
from nlinfer.inference.estimate import Estimate

if TYPE_CHECKING:
    from nlinfer.models.base import Model

#: The entries of ``cov_kwds`` that each ``cov_type`` takes.
_KEYWORDS = {"cluster": ("groups", "use_correction"), "HAC": ("maxlags", "use_correction")}


def read_options(cov_type: str | None, cluster: Any, cov_kwds: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
    """Return the clusters, however they were given, and the other keywords for `covariance`."""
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


def with_clusters(model: Model, estimate: Estimate, cluster: Any) -> Estimate:
    """Return `estimate` on rows that carry these clusters, or none."""
    labelled = model.sample.rows
    if cluster is not None:
        labelled, labels = model.sample.clustered(cluster)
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


def choose_covariance(
    model: Model,
    estimate: Estimate,
    cov_type: str | None,
    cluster: Any,
    cov_kwds: dict[str, Any] | None,
    use_t: bool | None,
) -> Covariance:
    """Return the covariance that the options ask for."""
    cluster, settings = read_options(cov_type, cluster, cov_kwds)
    return covariance(with_clusters(model, estimate, cluster), cov_type, use_t, **settings)
