"""The covariance options of ``fit``, resolved against a model's data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nlinfer.errors import InputError
from nlinfer.inference.choice import covariance
from nlinfer.inference.covariance import Covariance
from nlinfer.inference.estimate import Estimate

if TYPE_CHECKING:
    from nlinfer.models.base import Model


def choose_covariance(
    model: Model,
    estimate: Estimate,
    cov_type: str | None,
    cluster: Any,
    cov_kwds: dict[str, Any] | None,
    use_t: bool | None,
) -> Covariance:
    """Return the covariance that the options ask for."""
    if cluster is not None or cov_kwds:
        raise InputError("this covariance takes neither cluster nor cov_kwds.")
    return covariance(estimate, cov_type, use_t)
