"""Kernel ridge regression and support vector regression, tuned from the data. Both need scikit-learn."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import gram, median_size, weigh
from nlinfer.core.penalty import row_weights
from nlinfer.core.rows import Block, Rows, add_up
from nlinfer.errors import require

#: Up to this many rows the fit is exact. Beyond, `LANDMARKS` of them span it (Nystrom's approximation).
EXACT_ROWS = 2000
LANDMARKS = 600
#: The rows whose kernel is held at once.
_PIECE = 4096


class Kernel(NamedTuple):
    """A kernel, under scikit-learn's names."""

    name: str
    gamma: float
    degree: int = 3
    coef0: float = 1.0

    def between(self, x: Array, z: Array) -> Array:
        """Return the kernel of each of the rows `x`, ``(k, m)``, with each of `z`."""
        pairwise = require("sklearn.metrics.pairwise", "kernel")
        settings = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        return pairwise.pairwise_kernels(x.T, z.T, self.name, filter_params=True, **settings)


def _pieces(block: Block) -> list[Block]:
    return [block.take(slice(start, start + _PIECE)) for start in range(0, len(block.y), _PIECE)]


@dataclass(frozen=True)
class Features:
    """Maps rows to features whose inner products are the kernel, within the span of some `landmarks`."""

    kernel: Kernel
    landmarks: Array
    mixer: Array

    @classmethod
    def spanning(cls, kernel: Kernel, landmarks: Array) -> Features:
        """Return orthonormal features, without those that are mere rounding."""
        values, vectors = np.linalg.eigh(kernel.between(landmarks, landmarks))
        kept = values > 1e-14 * values[-1]
        return cls(kernel, landmarks, (vectors[:, kept] / np.sqrt(values[kept])).T)

    def of(self, x: Array) -> Array:
        """Return the features, ``(r, m)``."""
        return self.mixer @ self.kernel.between(self.landmarks, x)

    def reduce(self, rows: Rows, function: Any) -> tuple[Any, ...]:
        """Sum what ``function(block, features)`` returns over all rows."""
        return rows.reduce(lambda block: add_up(function(piece, self.of(piece.x)) for piece in _pieces(block)))


@dataclass(frozen=True)
class Ridge:
    """The mean response plus a ridge fit of the rest, on features that make the weighted Gram matrix diagonal.

    Attributes
    ----------
    spectrum, centre, moments : ndarray, (r,)
        That diagonal, the features' weighted mean, and their weighted products with the centred response.
    level, share : float
        The mean response, and one over the total weight; both zero if the response is not centred.
    """

    features: Features
    spectrum: Array
    centre: Array
    moments: Array
    level: float
    share: float
    alpha: float = np.nan

    @classmethod
    def prepare(cls, rows: Rows, kernel: Kernel, landmarks: int, centred: bool) -> Ridge:
        """Do the work that every alpha shares."""
        features = Features.spanning(kernel, rows.sample(landmarks).whole().x)

        def sums(block: Block, phi: Array) -> tuple[Any, ...]:
            weights = row_weights(block)
            return gram(phi, block.weights), phi @ weights, phi @ (weights * block.y), weights @ block.y, weights.sum()

        matrix, centre, moments, level, total = features.reduce(rows, sums)
        share, (spectrum, axes) = centred / total, np.linalg.eigh(matrix)
        centre, moments = share * centre @ axes, (moments - share * level * centre) @ axes
        rotated = replace(features, mixer=axes.T @ features.mixer)
        return cls(rotated, np.maximum(spectrum, 0), centre, moments, share * level, share)

    def _errors(self, alphas: Array, block: Block, phi: Array) -> tuple[Array, Array]:
        """Return the residuals and the leverages at each of `alphas`, ``(a, m)``."""
        gains = 1 / (self.spectrum + alphas[:, None])
        hat = weigh(self.share + gains @ (phi * (phi - self.centre[:, None])), block.weights)
        return block.y - self.level - (gains * self.moments) @ phi, np.minimum(hat, 1 - 1e-9)

    def tuned(self, rows: Rows, alpha: float | None) -> tuple[Ridge, float]:
        """Return the fit at `alpha`, or at the best one, and its summed squared error when each row is left out."""
        alphas = self.spectrum.max(initial=1e-300) * np.geomspace(10, 1e-10, 56) if alpha is None else np.array([alpha])

        def squares(block: Block, phi: Array) -> tuple[Array]:
            residual, hat = self._errors(alphas, block, phi)
            return ((residual / (1 - hat)) ** 2 @ row_weights(block),)

        (scores,) = self.features.reduce(rows, squares)
        return replace(self, alpha=float(alphas[scores.argmin()])), float(scores.min())

    @property
    def edf(self) -> float:
        """The effective degrees of freedom: the trace of the smoother."""
        own = self.spectrum - (self.centre**2 / self.share if self.share else 0)
        return float(bool(self.share) + (own / (self.spectrum + self.alpha)).sum())

    @property
    def absorbed(self) -> float:
        """The degrees of freedom that the residuals lose: twice the smoother's trace, less that of its square."""
        shares = self.spectrum / (self.spectrum + self.alpha)
        return self.edf + float(shares @ (1 - shares))

    def mean(self, block: Block) -> Array:
        """Return the fit at some rows."""
        dual = self.moments / (self.spectrum + self.alpha) @ self.features.mixer
        kernel = partial(self.features.kernel.between, self.features.landmarks)
        return self.level + np.concatenate([np.zeros(0), *(dual @ kernel(piece.x) for piece in _pieces(block))])

    def meat(self, rows: Rows) -> Array:
        """Return the variance of the weighted sums of the response times one and each centred feature, as in HC3."""

        def part(block: Block, phi: Array) -> tuple[Array]:
            (residual,), (hat,) = self._errors(np.array([self.alpha]), block, phi)
            columns = np.vstack([np.full(len(hat), self.share), phi - self.centre[:, None]])
            return (gram(columns, weigh(residual / (1 - hat), block.weights) ** 2),)

        return self.features.reduce(rows, part)[0]

    def variance(self, meat: Array, scale: float, block: Block) -> Array:
        """Return the sandwich variance of the fit, plus the squared bias that the penalty expects."""
        parts = [np.zeros(0)]
        for piece in _pieces(block):
            phi = self.features.of(piece.x)
            pulls = np.vstack([np.ones(len(piece.y)), phi / (self.spectrum + self.alpha)[:, None]])
            # Away from the data, the features hold only a part of the radial kernel's unit variance.
            unseen = np.maximum(1 - (phi * phi).sum(0), 0) / self.alpha if self.features.kernel.name == "rbf" else 0
            parts.append((pulls * (meat @ pulls)).sum(0) + scale * (self.alpha * (pulls[1:] ** 2).sum(0) + unseen))
        return np.concatenate(parts)


def tune_width(rows: Rows, kernel: Kernel, alpha: float | None, centred: bool) -> tuple[Ridge, float]:
    """Return the ridge fit of a sample at the radial kernel's best gamma, and its leave-one-out error."""
    sample = rows.sample(EXACT_ROWS)
    alpha = alpha and alpha * sample.count / rows.count
    tried: dict[float, tuple[Ridge, float]] = {}
    powers = np.arange(-2.5, 4)
    for step in (0.5, 0.25, 0):
        for power in powers:
            trial = kernel._replace(gamma=kernel.gamma * 10**power)
            tried[power] = Ridge.prepare(sample, trial, LANDMARKS // 2, centred).tuned(sample, alpha)
        best = min(tried, key=lambda power: tried[power][1])
        powers = best + np.array([-step, step])
    return tried[best]


@dataclass(frozen=True)
class Machine:
    """A support vector fit, made on the response in units of its `spread` about its `level`."""

    estimator: Any
    level: float
    spread: float

    @classmethod
    def fit(cls, block: Block, kernel: Kernel, cost: float, epsilon: float) -> Machine:
        """Fit, with `cost` and `epsilon` in the response's units. scikit-learn's tolerance is absolute."""
        level = float(np.median(block.y))
        spread = float(median_size(block.y - level)[0]) or 1.0
        settings = {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0, "tol": 1e-4}
        estimator = require("sklearn.svm", "kernel").SVR(
            kernel=kernel.name.removesuffix("nomial"), C=cost / spread, epsilon=epsilon / spread, **settings
        )
        estimator.random_state = 0  # the fit uses no random numbers, but would draw a seed from NumPy's own generator
        return cls(estimator.fit(block.x.T, (block.y - level) / spread, block.weights), level, spread)

    def mean(self, block: Block) -> Array:
        """Return the fit at some rows."""
        return self.level + self.spread * (self.estimator.predict(block.x.T) if len(block.y) else block.y)


def tune_cost(block: Block, kernel: Kernel, epsilon: float) -> float:
    """Raise the support vector machine's C for as long as its absolute error in five-fold cross-validation falls."""
    folds = np.argsort(np.argsort(block.y, kind="stable")) % min(5, len(block.y))
    best, least = 0.0, np.inf
    for cost in (block.y.std() or 1) / row_weights(block).mean() * np.geomspace(0.1, 1000, 9):
        error = 0.0
        for fold in np.unique(folds):
            held, machine = block.take(folds == fold), Machine.fit(block.take(folds != fold), kernel, cost, epsilon)
            error += row_weights(held) @ np.abs(held.y - machine.mean(held))
        if error > 0.995 * least:
            break
        best, least = float(cost), error
    return best
