"""From a ``cov_type`` to its covariance."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nlinfer.core.losses import Quantile
from nlinfer.core.rows import Block
from nlinfer.errors import InputError, check_choice
from nlinfer.inference.covariance import Covariance, FixedFreedom
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.quantile import DESCRIPTIONS, quantile_covariance
from nlinfer.inference.sandwich import Meat, assemble, classical, independent_meat, serial_meat
from nlinfer.inference.units import Units, is_clustered
from nlinfer.inference.whitening import whitening

_SMOOTH = "HC2", "HC0", "HC1", "HC3", "nonrobust", "quasi"
_CLUSTERED = "CR2", "CR0", "CR1", "CR3", "cluster"


def _name(estimate: Estimate, cov_type: str | None, clustered: bool) -> str:
    """Return the name of the covariance that `cov_type` asks for, given whether there are clusters."""
    plain = tuple(DESCRIPTIONS) if isinstance(estimate.problem.loss, Quantile) else _SMOOTH
    name = plain[0] if cov_type is None else cov_type
    check_choice("cov_type", name, [*plain, *_CLUSTERED, "HAC"])
    if not clustered:
        if name in _CLUSTERED:
            raise InputError(f"cov_type={name!r} needs the clusters. Pass cluster=, such as cluster='school'.")
        return name
    name = "CR2" if name == "robust" else name.replace("HC", "CR")
    if name not in _CLUSTERED:
        raise InputError(f"cov_type={name!r} cannot allow for clusters. Leave out either cov_type or cluster.")
    return name


def covariance(
    estimate: Estimate,
    cov_type: str | None = None,
    use_t: bool | None = None,
    maxlags: int | None = None,
    use_correction: bool | None = None,
    joint: bool = False,
) -> Covariance:
    """Return the covariance that `cov_type` names, or the loss's default. Rows that carry groups are clustered.

    `maxlags` and `use_correction` are statsmodels' settings for "HAC" and "cluster".
    """
    problem = estimate.problem
    clustered = is_clustered(problem.rows)
    name = _name(estimate, cov_type, clustered)

    def meat(whiten: Callable[[Block], Block]) -> Meat:
        if name == "HAC":
            return serial_meat(estimate, whiten, maxlags, bool(use_correction), joint)
        digit = int(use_correction is None or use_correction) if name == "cluster" else int(name[-1])
        units = Units.of(estimate.informative, whiten, problem.mean.size, clustered)
        return independent_meat(estimate, units, digit, joint)

    if isinstance(problem.loss, Quantile):
        result = quantile_covariance(estimate, problem.loss.q, name, meat)
    elif name in ("nonrobust", "quasi"):
        result = classical(estimate, name)
    else:
        result = assemble(estimate, name, meat(whitening(estimate)))
    if use_t is None or (use_t and result.freedom.description != "normal"):
        return result
    return replace(result, freedom=FixedFreedom(estimate.nobs - estimate.rank if use_t else np.inf))
