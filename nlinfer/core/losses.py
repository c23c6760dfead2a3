"""Losses: immutable, elementwise functions of a response and a predictor.

Values are on the scale of a negative log-likelihood: half a square, half a deviance, the check loss.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.links import LOG_ODDS_LIMIT, Identity, Link, Log, LogOdds, SignedSqrt
from nlinfer.errors import check_fraction, check_positive

_TINY = 1e-300


class Terms(NamedTuple):
    """A loss and its derivatives in the predictor, row by row. None stands for one.

    Attributes
    ----------
    value, slope, curvature : ndarray
        The loss and its first two derivatives.
    information : ndarray
        The working weights: the curvature expected under the model.
    guarded : ndarray
        The positive stand-in for the curvature with which steps converge fastest.
    """

    value: Array
    slope: Array
    curvature: Array | None = None
    information: Array | None = None
    guarded: Array | None = None


class Loss(ABC):
    """The base of the losses."""

    name: ClassVar[str]
    #: The reported objective, as a multiple of the summed loss.
    multiple: ClassVar[float] = 2.0
    #: Whether the likelihood fixes the dispersion at one.
    known_scale: ClassVar[bool] = False
    #: Whether the loss bounds each row's pull, and assumes no law for the response.
    robust: ClassVar[bool] = False
    #: Which of `Terms` the sandwich's bread sums.
    bread: ClassVar[str] = "information"
    #: A summed loss that counts as zero, where the infimum may never be reached.
    floor: ClassVar[float] = 0.0

    @property
    def link(self) -> Link:
        """The map from the predictor to the mean."""
        return Identity()

    @abstractmethod
    def expand(self, y: Array, eta: Array) -> Terms:
        """Return the loss and its derivatives; NaN where `eta` is outside its domain."""

    def guess(self, y: Array, trials: Array | None) -> Array:
        """Return a finite predictor close to each response, from which to start."""
        return self.link.invert(y)

    def boundary(self, y: Array) -> Array | None:
        """Return -1 or 1 for a row whose loss keeps falling as its predictor falls or rises, and otherwise 0.

        None says that no row can be such, so that there is no separation.
        """
        return None

    def members(self, index: slice | Array) -> Loss:
        """Select members of a batch, where each has a setting of its own."""
        return self


@dataclass(frozen=True)
class Squared(Loss):
    """Half the squared error."""

    name = "l2"

    def expand(self, y: Array, eta: Array) -> Terms:
        error = eta - y
        return Terms(0.5 * error * error, error)


@dataclass(frozen=True)
class SqrtSquared(Loss):
    """Half the squared error through the signed square root: convex in eta while ``|y| <= bound``."""

    bound: float
    alpha: float
    name = "l2"
    bread = "curvature"  # the link is chosen, not known

    @property
    def link(self) -> SignedSqrt:
        return SignedSqrt(self.bound, self.alpha)

    def expand(self, y: Array, eta: Array) -> Terms:
        mean, slope = self.link.expand(eta)
        error, information = mean - y, slope * slope
        gain = information * slope * (2 / (self.bound * self.alpha))
        margin = 1 + np.sign(eta) * y / self.bound
        # The curvature vanishes at y = -sgn(eta) bound, where a Newton step would be infinite.
        return Terms(0.5 * error * error, error * slope, gain * margin, information, gain * np.maximum(margin, 0.01))


@dataclass(frozen=True)
class Huber(Loss):
    """Quadratic within `cutoff` of the fit, and linear beyond.

    Parameters
    ----------
    cutoff : float
        In the units of the response. A batch may have one for each member, ``(batch, 1)``.
    """

    cutoff: Any
    name = "huber"
    robust = True
    bread = "curvature"
    #: The cutoff, in standard deviations, that is 95% efficient at the normal.
    tuning: ClassVar[float] = 1.345

    def __post_init__(self) -> None:
        if np.ndim(self.cutoff) == 0:
            check_positive("Huber's cutoff", self.cutoff)

    def members(self, index: slice | Array) -> Huber:
        if np.ndim(self.cutoff) == 0:
            return self
        chosen = self.cutoff[index]
        return Huber(chosen.item() if chosen.size == 1 and chosen.item() > 0 else chosen)

    def expand(self, y: Array, eta: Array) -> Terms:
        error = eta - y
        slope = np.clip(error, -self.cutoff, self.cutoff)
        share = self.cutoff / np.maximum(np.abs(error), self.cutoff)
        return Terms(slope * (error - slope / 2), slope, np.floor(share), None, share)


@dataclass(frozen=True)
class Quantile(Loss):
    """The check loss, whose minimiser is a conditional quantile.

    Parameters
    ----------
    q : float
        The quantile, strictly between 0 and 1.
    """

    q: Any
    name = "quantile"
    robust = True
    multiple = 1.0

    def __post_init__(self) -> None:
        for q in np.ravel(self.q).tolist():
            check_fraction("q", q)

    def expand(self, y: Array, eta: Array) -> Terms:
        error = eta - y
        slope = (error > 0) - self.q
        return Terms(error * slope, slope)


@dataclass(frozen=True)
class Absolute(Quantile):
    """The check loss of the median, reported as the sum of absolute residuals."""

    q: float = 0.5
    name = "lad"
    multiple = 2.0


def _log(y: Array) -> Array:
    """Keep ``y * log(y)`` at its limit of zero, several times faster than `xlogy`."""
    return np.log(np.maximum(y, _TINY))


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the Poisson deviance of a positive mean."""

    name = "poisson"
    known_scale = True

    def expand(self, y: Array, eta: Array) -> Terms:
        # A mean of exactly zero fits a count of zero, as at a zero dose.
        mean = np.where((eta > 0) | ((eta == 0) & (y == 0)), np.maximum(eta, _TINY), np.nan)
        ratio, information = y / mean, (eta > 0) / mean
        return Terms(y * _log(ratio) + (mean - y), 1 - ratio, ratio / mean, information, information)


@dataclass(frozen=True)
class LogPoisson(Poisson):
    """Half the Poisson deviance, as a function of the log of the mean."""

    @property
    def link(self) -> Log:
        return Log()

    def expand(self, y: Array, eta: Array) -> Terms:
        mean = np.exp(eta)
        error = mean - y
        return Terms(y * (_log(y) - eta) + error, error, mean, mean, mean)

    def guess(self, y: Array, trials: Array | None) -> Array:
        return np.log(y + np.clip(y.mean(-1, keepdims=True), 1e-100, 1) / 2)

    def boundary(self, y: Array) -> Array:
        return -1.0 * (y == 0)


@dataclass(frozen=True)
class Binomial(Loss):
    """Half the binomial deviance of a probability, for one trial."""

    name = "binomial"
    known_scale = True
    floor = 1e-20

    def expand(self, y: Array, eta: Array) -> Terms:
        # Successes and failures are two Poisson counts with a fixed total.
        hits, misses = Poisson().expand(y, eta), Poisson().expand(1 - y, 1 - eta)
        value, curvature, information, guarded = (np.add(hits[i], misses[i]) for i in (0, 2, 3, 4))  # type: ignore[arg-type]
        return Terms(value, hits.slope - misses.slope, curvature, information, guarded)


@dataclass(frozen=True)
class LogitBinomial(Binomial):
    """Half the binomial deviance, as a function of the log-odds."""

    @property
    def link(self) -> LogOdds:
        return LogOdds()

    def expand(self, y: Array, eta: Array) -> Terms:
        success, failure = self.link.shares(eta)
        rest, variance = 1 - y, success * failure
        value = y * _log(y / success) + rest * _log(rest / failure)
        if not -LOG_ODDS_LIMIT < eta.min(initial=0) <= eta.max(initial=0) < LOG_ODDS_LIMIT:
            # The probabilities stop at the limit, but the loss of a wrong prediction goes on rising.
            value += y * np.maximum(-eta - LOG_ODDS_LIMIT, 0) + rest * np.maximum(eta - LOG_ODDS_LIMIT, 0)
        return Terms(value, rest * success - y * failure, variance, variance, variance)

    def guess(self, y: Array, trials: Array | None) -> Array:
        count = 1 if trials is None else trials
        return self.link.invert((count * y + 0.5) / (count + 1))

    def boundary(self, y: Array) -> Array:
        return 1.0 * (y == 1) - (y == 0)
