"""From a ``cov_type`` to its covariance."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nlinfer.core.losses import Quantile
from nlinfer.errors import check_choice
from nlinfer.inference.covariance import Covariance, FixedFreedom
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.quantile import DESCRIPTIONS, quantile_covariance
from nlinfer.inference.sandwich import POWERS, classical, heteroskedastic


def covariance(estimate: Estimate, cov_type: str | None = None, use_t: bool | None = None) -> Covariance:
    """Return the covariance that `cov_type` names, or the loss's default."""
    loss = estimate.problem.loss
    if isinstance(loss, Quantile):
        name = "robust" if cov_type is None else cov_type
        check_choice("cov_type", name, DESCRIPTIONS)
        result = quantile_covariance(estimate, loss.q, name)
    else:
        name = "HC2" if cov_type is None else cov_type
        check_choice("cov_type", name, [*POWERS, "nonrobust", "quasi"])
        result = heteroskedastic(estimate, name) if name in POWERS else classical(estimate, name)
    if use_t is None or (use_t and result.freedom.description != "normal"):
        return result
    return replace(result, freedom=FixedFreedom(estimate.nobs - estimate.rank if use_t else np.inf))
