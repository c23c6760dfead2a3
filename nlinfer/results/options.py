"""The covariance options of ``fit``, resolved against a model's data."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

from nlinfer.core.rows import Rows
from nlinfer.data.frame import PerRow
from nlinfer.errors import InputError, check_choice
from nlinfer.families.base import Family
from nlinfer.inference.absorbed import AbsorbedEstimate
from nlinfer.inference.covariance.base import CovarianceType, FitCovariance
from nlinfer.inference.covariance.multiway import MultiwayClusters
from nlinfer.inference.covariance.options import parse_covariance
from nlinfer.inference.covariance.periods import Periods
from nlinfer.inference.covariance.sandwich import Dependence, IndependentRows, Meat, Sandwich, Whiten
from nlinfer.inference.covariance.wide_factor import AroundFactor, WideEstimate
from nlinfer.inference.covariance.within import WithinEffects
from nlinfer.inference.estimate import Estimate
from nlinfer.samples.dependence import cells, cluster_ways, one_way, periods
from nlinfer.samples.sample import Sample

#: The entries of ``cov_kwds`` that each ``cov_type`` takes.
_KEYWORDS = {"cluster": ("groups", "use_correction"), "HAC": ("maxlags", "time", "use_correction")}


def _read_settings(
    cov_type: str | None, cluster: PerRow, cov_kwds: dict[str, Any] | None
) -> tuple[PerRow, dict[str, Any]]:
    """Return the clusters, however they were given, and the other keywords for `parse_covariance`."""
    settings = dict(cov_kwds or {})
    if settings and cov_type not in _KEYWORDS:
        raise InputError(
            f"cov_kwds {sorted(settings)} need cov_type='cluster' (groups) or cov_type='HAC' (maxlags, time); "
            f"got cov_type={cov_type!r}."
        )
    for keyword in settings:
        check_choice(f"keyword of cov_type={cov_type!r}:", keyword, _KEYWORDS[str(cov_type)])
    lags, groups = settings.get("maxlags"), settings.pop("groups", None)
    if lags is not None and not (isinstance(lags, Integral) and int(lags) >= 0):
        raise InputError(f"maxlags must be a whole number, zero or more; got {lags!r}.")
    if groups is not None and cluster is not None:
        raise InputError("the clusters are given twice, as cluster and as groups. Leave out one.")
    return groups if cluster is None else cluster, settings


def _with_clusters(sample: Sample, estimate: Estimate, labelled: Rows | None) -> Estimate:
    """Return `estimate` on rows that carry the clusters of `labelled`, or none."""
    if labelled is None:
        labelled = sample.rows
        if estimate.problem.rows is labelled or not estimate.problem.rows.clustered:
            return estimate
    rows = estimate.problem.rows.with_clusters_of(labelled)
    same = estimate.informative is estimate.problem.rows
    informative = rows if same else estimate.informative.with_clusters_of(labelled)
    return replace(estimate, problem=replace(estimate.problem, rows=rows), informative=informative)


@dataclass(frozen=True)
class _Labelled(Dependence):
    """A dependence that needs more than one label a row, until `bind` has read its labels from a sample."""

    inner: Dependence

    @abstractmethod
    def bind(self, sample: Sample) -> tuple[Dependence, Rows]:
        """Return the dependence, and the rows with the codes that it reads as their clusters."""

    def meat(self, estimate: Estimate, whiten: Whiten, joint: bool = False) -> Meat:
        raise InputError(
            "fit_by takes clusters in one way, and a series in the order of its rows. For several ways or a time "
            "column, fit each group with subset=."
        )


@dataclass(frozen=True)
class _Ways(_Labelled):
    ways: list[PerRow]
    floored: bool

    def bind(self, sample: Sample) -> tuple[Dependence, Rows]:
        rows, ways = cells(sample, self.ways)
        return MultiwayClusters(self.inner, ways, self.floored), rows


@dataclass(frozen=True)
class _Times(_Labelled):
    time: PerRow
    maxlags: int | None
    corrected: bool | None

    def bind(self, sample: Sample) -> tuple[Dependence, Rows]:
        rows, times = periods(sample, self.time)
        return Periods(self.inner, times, self.maxlags, self.corrected), rows


def _suited(dependence: Dependence, estimate: Estimate) -> Dependence:
    """Make a dependence allow for an estimate's absorbed effects, or take the shortcut around its wide factor."""
    if isinstance(dependence, MultiwayClusters) and isinstance(estimate, AbsorbedEstimate):
        return replace(dependence, one_way=_suited(dependence.one_way, estimate))
    if isinstance(dependence, IndependentRows) and isinstance(estimate, AbsorbedEstimate):
        return WithinEffects(dependence)
    if isinstance(dependence, IndependentRows) and isinstance(estimate, WideEstimate):
        return AroundFactor(dependence)
    return dependence


class CovarianceOptions(NamedTuple):
    """The covariance that ``fit`` was asked for, and the labels of any clusters in one way."""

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
        time, ways = settings.pop("time", None), cluster_ways(cluster) or [cluster]
        kind = parse_covariance(family, cov_type, cluster is not None, use_t, **settings)
        if isinstance(kind, Sandwich) and len(ways) > 1:
            return cls(replace(kind, dependence=_Ways(kind.dependence, ways, floored=cov_type is None)))
        if isinstance(kind, Sandwich) and time is not None:
            times = _Times(kind.dependence, time, settings.get("maxlags"), settings.get("use_correction"))
            return cls(replace(kind, dependence=times))
        return cls(kind, ways[0])

    def covariance(self, sample: Sample, estimate: Estimate) -> FitCovariance:
        """Return that covariance of an estimate from `sample`."""
        kind, labelled = self.kind, None if self.cluster is None else one_way(sample, self.cluster)[0]
        if isinstance(kind, Sandwich):
            dependence = kind.dependence
            if isinstance(dependence, _Labelled):
                dependence, labelled = dependence.bind(sample)
            kind = replace(kind, dependence=_suited(dependence, estimate))
        return kind.of(_with_clusters(sample, estimate, labelled))
