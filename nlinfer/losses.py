"""Losses that take a setting, for ``nls(..., loss=)``."""

from nlinfer.core.losses import Huber, Quantile

__all__ = ["Huber", "Quantile"]
