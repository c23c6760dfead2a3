"""From a ``cov_type`` and its settings to a `CovarianceType`. This is the only place that reads those names."""

from __future__ import annotations

from dataclasses import replace

from nlinfer.core.loss import Loss
from nlinfer.errors import InputError, check_choice
from nlinfer.families.base import Family
from nlinfer.inference.covariance.base import CovarianceType
from nlinfer.inference.covariance.classical import Classical, Quasi
from nlinfer.inference.covariance.cosines import UnknownLags
from nlinfer.inference.covariance.densities import constant_density, difference_quotient, powell
from nlinfer.inference.covariance.few_counts import FlooredSandwich
from nlinfer.inference.covariance.quantile import DependentQuantile, IdenticalErrors, IndependentQuantile
from nlinfer.inference.covariance.sandwich import (
    COUNTED,
    JACKKNIFE,
    PLAIN,
    UNBIASED,
    IndependentClusters,
    IndependentRows,
    Sandwich,
)
from nlinfer.inference.covariance.serial import SerialCorrelation

_CORRECTIONS = {"2": UNBIASED, "0": PLAIN, "1": COUNTED, "3": JACKKNIFE}
#: What serves independent rows, with the default first.
_SMOOTH: list[CovarianceType] = [
    *(Sandwich(f"HC{digit}", IndependentRows(correction)) for digit, correction in _CORRECTIONS.items()),
    Classical("nonrobust"),
    Quasi("quasi"),
]
_QUANTILE: list[CovarianceType] = [
    IndependentQuantile("robust", "kernel sandwich"),
    IdenticalErrors("iid", "independent, identically distributed errors", constant_density),
    IndependentQuantile("nid", "Hendricks-Koenker sandwich", difference_quotient),
    IndependentQuantile("ker", "Powell's kernel sandwich", powell),
]
_CLUSTERED = {f"CR{digit}": correction for digit, correction in _CORRECTIONS.items()} | {"cluster": COUNTED}
#: What a name for independent rows stands for once there are clusters.
_WITH_CLUSTERS = {"HC0": "CR0", "HC1": "CR1", "HC2": "CR2", "HC3": "CR3", "robust": "CR2"}


def _serving(loss: Loss) -> tuple[list[CovarianceType], type[Sandwich]]:
    """Return a loss's covariances for independent rows, and the class of its sandwich for others."""
    return (_SMOOTH, Sandwich) if loss.smooth else (_QUANTILE, DependentQuantile)


def independent_names(family: Family) -> list[str]:
    """Name a family's distinct covariances for independent rows, from the one that assumes most."""
    kinds = [kind for kind in _serving(family)[0] if family.dispersion.fixed or type(kind) is not Quasi]
    return [kind.name for kind in sorted(kinds, key=lambda kind: (not kind.pools_variance, kind.name))]


def parse_covariance(
    loss: Loss,
    cov_type: str | None = None,
    clustered: bool = False,
    use_t: bool | None = None,
    maxlags: int | None = None,
    use_correction: bool | None = None,
) -> CovarianceType:
    """Return the covariance that `cov_type` names, or the loss's default. The last two are statsmodels' settings."""
    kinds, dependent = _serving(loss)
    plain = {kind.name: kind for kind in kinds}
    if cov_type is None and loss.penalized and not clustered:
        cov_type = "nonrobust"  # the penalised profile is that of the likelihood itself
    name = kinds[0].name if cov_type is None else cov_type
    check_choice("cov_type", name, [*plain, *_CLUSTERED, "HAC"])
    if clustered:
        name = _WITH_CLUSTERS.get(name, name)
        if name not in _CLUSTERED:
            raise InputError(f"cov_type={name!r} cannot allow for clusters. Leave out either cov_type or cluster.")
        correction = _CLUSTERED[name] if use_correction is None or use_correction else PLAIN
        return dependent(name, IndependentClusters(correction), use_t=use_t)
    if name in _CLUSTERED:
        raise InputError(f"cov_type={name!r} needs the clusters. Pass cluster=, such as cluster='school'.")
    if name == "HAC":
        serial = UnknownLags() if maxlags is None else SerialCorrelation(maxlags, bool(use_correction))
        return dependent(name, serial, use_t=use_t)
    if cov_type is None and isinstance(loss, Family) and loss.dispersion.fixed:
        return FlooredSandwich(name, IndependentRows(UNBIASED), use_t=use_t)
    return plain[name] if use_t is None else replace(plain[name], use_t=use_t)
