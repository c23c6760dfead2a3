"""Penalised fits of any linear predictor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nlinfer.models.base import Model


def fit_regularized(self: Model, alpha: Any = "cv", L1_wt: float = 1.0, standardize: bool = True) -> Any:
    """Fit the model with a ridge, lasso or elastic-net penalty."""
    raise NotImplementedError
