"""What the results need to know of a model with random effects, and the covariance options of its ``fit``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from nlinfer.core import Array
from nlinfer.data.frame import PerRow
from nlinfer.errors import DataError, InputError, listing
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.covariance.base import CovarianceType
from nlinfer.inference.covariance.options import parse_covariance
from nlinfer.results.options import CovarianceOptions
from nlinfer.samples.grouping import Grouping

_REFITS = "it would integrate every group again at each of many refits. Use conf_int, or lr_test for one value"
_ROWS = "it takes the rows as independent. Use plot_diagnostics, resid_pearson or lr_test"
_NO_SUM = "the fit minimises no sum over rows. Compare llf or aic, or see variance_components"
#: Why a fit with random effects lacks each of these.
_REASONS = {
    **dict.fromkeys(("bootstrap", "profile", "plot_profile"), _REFITS),
    **dict.fromkeys(("get_influence", "lack_of_fit", "heteroskedasticity_test", "dispersion_test", "link_test"), _ROWS),
    **dict.fromkeys(("rsquared", "rsquared_adj", "objective", "deviance", "history"), _NO_SUM),
    "score_test": "its reference is that of independent rows. Use lr_test or wald_test",
    "inverse_predict": "each group has a curve of its own. For the typical group, write the inverse in derive",
}


def why_lacking(name: str) -> str:
    """Say why a fit with random effects lacks something that other fits have."""
    reason = _REASONS.get(name, "it describes a fit to independent rows. model.pooled.fit() is such a fit")
    return f"a fit with random effects has no {name}, because {reason}."


class Mixed(Protocol):
    """A model with random effects, around a `pooled` one without them."""

    formula: str
    description: str
    effect_names: list[str]
    grouping: Grouping

    @property
    def pooled(self) -> Any: ...


#: The sandwiches that need no hat matrix, which only a linear Gaussian model has.
_PLAIN = ("CR1", "CR0", "cluster")


class MixedCovarianceOptions(NamedTuple):
    """The covariance that was asked for, and each row's cluster: its group, or a set of groups."""

    kind: CovarianceType
    clusters: Array

    @classmethod
    def read(
        cls,
        model: Mixed,
        linear: bool,
        cov_type: str | None,
        cluster: PerRow,
        cov_kwds: Mapping[str, Any] | None,
        use_t: bool | None,
    ) -> MixedCovarianceOptions:
        """Check and parse the keywords of ``fit``."""
        groups, settings = model.grouping.codes, dict(cov_kwds or {})
        valid = ("CR2", *_PLAIN, "CR3", "nonrobust") if linear else (*_PLAIN, "nonrobust")
        name = {own.lower(): own for own in valid}.get(valid[0].lower() if cov_type is None else str(cov_type).lower())
        if name is None:
            raise InputError(
                f"cov_type={cov_type!r} is not for this model. With random effects the groups are the independent "
                f"units, and only a linear Gaussian model has their leverages. Choose from {listing(valid)}."
            )
        if cluster is None and not settings:
            return cls(parse_covariance(Gaussian(), name, name != "nonrobust", use_t), groups)
        kind, cluster = CovarianceOptions.read(Gaussian(), name, cluster, settings, use_t)[:2]
        if isinstance(cluster, list | tuple) and len(cluster) != len(groups):
            raise InputError("with random effects, cluster= takes one grouping, which holds whole groups.")
        clusters, labels = model.pooled.sample.labels("cluster", cluster)
        of_group = np.zeros(groups.max() + 1, int)
        of_group[groups] = clusters
        if len(split := groups[of_group[groups] != clusters]):
            raise DataError(
                f"the group {model.grouping.labels.tolist()[split[0]]!r} of {model.grouping.name!r} lies in more than "
                "one cluster, but its effects make all its rows dependent. Give clusters that hold whole groups."
            )
        if len(labels) < 2:
            raise DataError("every fitted row is in one cluster, and errors need several. Leave out cluster.")
        return cls(kind, clusters)
