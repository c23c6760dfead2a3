"""Links: monotone maps from a predictor to the mean of the response (McCullagh and Nelder 1989, section 2.2)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.errors import InputError

#: Larger log-odds would overflow a float.
LOG_ODDS_LIMIT = 700
#: A central difference over this relative step balances rounding against truncation, and leaves ten digits.
DIFFERENCE_STEP = 1e-5


class Link(ABC):
    """The base of the links. A new one needs `mean_and_slope`, `predictor` and `equation`.

    Examples
    --------
    >>> class CubeRoot(nlinfer.families.Link):
    ...     def mean_and_slope(self, eta):
    ...         return eta**3, 3 * eta**2
    ...     def predictor(self, mean):
    ...         return np.cbrt(mean)
    ...     def equation(self, predictor):
    ...         return f"({predictor})**3"
    >>> family = nlinfer.families.Gaussian(link=CubeRoot())
    >>> data = nlinfer.datasets.load("trees")
    >>> nlinfer.nls("Volume ~ a + b * Girth", data, loss=family).fit().params.round(3).tolist()
    [0.832, 0.166]
    """

    #: The mean as the predictor falls, and as it rises, without end; None where there is no such limit.
    limits: ClassVar[tuple[float | None, float | None]] = (None, None)

    @property
    def name(self) -> str:
        """What summaries call it."""
        return type(self).__name__.lower()

    @abstractmethod
    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        """Return the mean at the predictor `eta`, and its derivative."""

    @abstractmethod
    def predictor(self, mean: Array) -> Array:
        """Return the predictor that gives `mean`."""

    @abstractmethod
    def equation(self, predictor: str) -> str:
        """Write the mean, given the text of the `predictor`."""

    def mean(self, eta: Array) -> Array:
        """Return the mean alone."""
        return self.mean_and_slope(eta)[0]

    def second_derivative(self, eta: Array) -> Array:
        """Return the derivative of the slope."""
        step = DIFFERENCE_STEP * np.where(eta == 0, 1, np.abs(eta))
        return (self.mean_and_slope(eta + step)[1] - self.mean_and_slope(eta - step)[1]) / (2 * step)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))


@dataclass(frozen=True)
class Identity(Link):
    """The predictor is the mean."""

    #: False where it only stands in for a link that a family was not given, so that `glm` may choose the usual one.
    stated: bool = field(default=True, kw_only=True, compare=False, repr=False)

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        return eta, np.ones_like(eta)

    def mean(self, eta: Array) -> Array:
        return eta

    def predictor(self, mean: Array) -> Array:
        return mean

    def equation(self, predictor: str) -> str:
        return predictor


@dataclass(frozen=True)
class Log(Link):
    """The predictor is the logarithm of the mean."""

    limits = (0.0, None)

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return mean, mean

    def second_derivative(self, eta: Array) -> Array:
        return np.exp(eta)

    def predictor(self, mean: Array) -> Array:
        return np.log(mean)

    def equation(self, predictor: str) -> str:
        return f"exp({predictor})"


@dataclass(frozen=True)
class LogOdds(Link):
    """The predictor is the log-odds of a probability."""

    name = "logit"
    limits = (0.0, 1.0)

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        success, failure = self.probabilities(eta)
        return success, success * failure

    def probabilities(self, eta: Array) -> tuple[Array, Array]:
        """Return p and 1 - p, each with full precision in its own tail."""
        odds = np.exp(np.clip(eta, -LOG_ODDS_LIMIT, LOG_ODDS_LIMIT))
        failure = 1 / (1 + odds)
        return odds * failure, failure

    def second_derivative(self, eta: Array) -> Array:
        success, failure = self.probabilities(eta)
        return success * failure * (failure - success)

    def predictor(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))

    def equation(self, predictor: str) -> str:
        return f"1 / (1 + exp(-({predictor})))"


def normal_hazard(z: Array) -> Array:
    """Return the normal density over the probability below `z`, with full precision in both tails."""
    return np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))


class Sigmoid(Link):
    """A link whose mean is a log-concave distribution function p, known in both its tails."""

    limits = (0.0, 1.0)

    @abstractmethod
    def tails(self, eta: Array) -> tuple[tuple[Array, Array, Array], tuple[Array, Array, Array]]:
        """Return ``-log(p)`` with its first two derivatives, and the same of ``-log(1 - p)``."""


@dataclass(frozen=True)
class Probit(Sigmoid):
    """The predictor is the normal quantile of a probability."""

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        return special.ndtr(eta), np.exp(-eta * eta / 2) / np.sqrt(2 * np.pi)

    def second_derivative(self, eta: Array) -> Array:
        return -eta * self.mean_and_slope(eta)[1]

    def tails(self, eta: Array) -> tuple[tuple[Array, Array, Array], tuple[Array, Array, Array]]:
        # One special function gives the smaller probability, from which all else follows.
        size, exponent = np.abs(eta), eta * eta / 2
        mills = special.erfcx(size / np.sqrt(2)) / 2
        smaller, steep = mills * np.exp(-exponent), 1 / (mills * np.sqrt(2 * np.pi))
        gentle = steep * smaller / (1 - smaller)
        unlikely = exponent - np.log(mills), steep, np.clip(steep * (steep - size), 0, 1)
        likely = -np.log1p(-smaller), gentle, gentle * (gentle + size)
        low = eta < 0
        value, hazard, bend = (np.where(low, *pair) for pair in zip(unlikely, likely, strict=True))
        other = tuple(np.where(low, *pair) for pair in zip(likely, unlikely, strict=True))
        return (value, -hazard, bend), (other[0], other[1], other[2])

    def predictor(self, mean: Array) -> Array:
        return special.ndtri(mean)

    def equation(self, predictor: str) -> str:
        return f"Phi({predictor})"


@dataclass(frozen=True)
class CLogLog(Sigmoid):
    """The predictor is ``log(-log(1 - p))``: the log of a cumulative hazard."""

    def _hazard(self, eta: Array) -> Array:
        return np.exp(np.clip(eta, -LOG_ODDS_LIMIT, LOG_ODDS_LIMIT / 2))  # its square must be finite too

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        hazard = self._hazard(eta)
        return -np.expm1(-hazard), hazard * np.exp(-hazard)

    def second_derivative(self, eta: Array) -> Array:
        return self.mean_and_slope(eta)[1] * (1 - self._hazard(eta))

    def tails(self, eta: Array) -> tuple[tuple[Array, Array, Array], tuple[Array, Array, Array]]:
        hazard, (chance, slope) = self._hazard(eta), self.mean_and_slope(eta)
        gain, value = slope / chance, np.maximum(-eta - LOG_ODDS_LIMIT, 0) - np.log(chance)
        return (value, -gain, np.maximum(gain * (gain + hazard - 1), 0)), (hazard, hazard, hazard)

    def predictor(self, mean: Array) -> Array:
        return np.log(-np.log1p(-mean))

    def equation(self, predictor: str) -> str:
        return f"1 - exp(-exp({predictor}))"


@dataclass(frozen=True)
class Power(Link):
    """The predictor is a power of the mean: -1 for the inverse link, and 0.5 for the square root.

    Parameters
    ----------
    power : float
    signed : bool
        Whether a negative predictor stands for a negative mean. Otherwise its mean is that at zero.

    Examples
    --------
    >>> nlinfer.families.Power(-1).mean(np.array([4.0, -1.0])).tolist()
    [0.25, inf]
    """

    power: float
    signed: bool = False

    def __post_init__(self) -> None:
        if not (np.isfinite(self.power) and self.power):
            raise InputError(f"a link's power must be finite and not zero; got {self.power!r}. For zero, use Log().")

    @property
    def name(self) -> str:
        return {-1: "inverse", 0.5: "sqrt"}.get(self.power, f"power {self.power:g}")

    @np.errstate(all="ignore")
    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        size = np.abs(eta) if self.signed else np.maximum(eta, 0)
        mean = size ** (1 / self.power)
        return np.copysign(mean, eta) if self.signed else mean, size ** (1 / self.power - 1) / self.power

    def predictor(self, mean: Array) -> Array:
        return np.copysign(np.abs(mean) ** self.power, mean) if self.signed else mean**self.power

    def equation(self, predictor: str) -> str:
        return f"1 / ({predictor})" if self.power == -1 else f"({predictor})**{1 / self.power:g}"


@dataclass(frozen=True)
class SignedSqrt(Link):
    """``sgn(z) bound (sqrt(alpha |z| + 1) - 1)``, from Gokcesu and Gokcesu."""

    bound: float
    alpha: float

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        root = np.sqrt(1 + self.alpha * np.abs(eta))
        gain = self.bound * self.alpha
        return gain * eta / (root + 1), (gain / 2) / root  # subtracting one would cancel near zero

    def predictor(self, mean: Array) -> Array:
        ratio = mean / self.bound
        return ratio * (2 + np.abs(ratio)) / self.alpha

    def equation(self, predictor: str) -> str:
        return f"sgn(z) * {self.bound:.5g} * (sqrt({self.alpha:.5g} * |z| + 1) - 1), where z = {predictor}"
