"""Maps from a predictor to the mean of the response. Each rises monotonically."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nlinfer.core import Array


class Link(Protocol):
    """What a link provides."""

    def expand(self, eta: Array) -> tuple[Array, Array]:
        """Return the mean and its slope."""

    def invert(self, mean: Array) -> Array:
        """Return the predictor that gives `mean`."""


#: Larger log-odds would overflow a float.
LOG_ODDS_LIMIT = 700


@dataclass(frozen=True)
class Identity:
    """The predictor is the mean."""

    def expand(self, eta: Array) -> tuple[Array, Array]:
        return eta, np.ones_like(eta)

    def invert(self, mean: Array) -> Array:
        return mean


@dataclass(frozen=True)
class Log:
    """The predictor is the logarithm of the mean."""

    def expand(self, eta: Array) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return mean, mean

    def invert(self, mean: Array) -> Array:
        return np.log(mean)


@dataclass(frozen=True)
class LogOdds:
    """The predictor is the log-odds of a probability."""

    def expand(self, eta: Array) -> tuple[Array, Array]:
        success, failure = self.shares(eta)
        return success, success * failure

    def shares(self, eta: Array) -> tuple[Array, Array]:
        """Return p and 1 - p, each with full precision in its own tail."""
        odds = np.exp(np.clip(eta, -LOG_ODDS_LIMIT, LOG_ODDS_LIMIT))
        failure = 1 / (1 + odds)
        return odds * failure, failure

    def invert(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))


@dataclass(frozen=True)
class SignedSqrt:
    """``sgn(z) bound (sqrt(alpha |z| + 1) - 1)``, from Gokcesu and Gokcesu."""

    bound: float
    alpha: float

    def expand(self, eta: Array) -> tuple[Array, Array]:
        root = np.sqrt(1 + self.alpha * np.abs(eta))
        gain = self.bound * self.alpha
        return gain * eta / (root + 1), (gain / 2) / root  # subtracting one would cancel near zero

    def invert(self, mean: Array) -> Array:
        ratio = mean / self.bound
        return ratio * (2 + np.abs(ratio)) / self.alpha
