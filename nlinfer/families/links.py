"""Links: monotone maps from a predictor to the mean of the response (McCullagh and Nelder 1989, section 2.2)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nlinfer.core import Array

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
        return f"1 / (1 + exp(-z)), where z = {predictor}"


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
