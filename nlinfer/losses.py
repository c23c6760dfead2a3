"""Losses that take a setting, for ``nls(..., loss=)``."""

from nlinfer.families import Huber, Quantile

__all__ = ["Huber", "Quantile"]
