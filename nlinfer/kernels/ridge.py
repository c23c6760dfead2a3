"""Kernel ridge regression, tuned by its leave-one-out error (Rifkin and Lippert 2007)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import gram, weigh
from nlinfer.core.rows import Block, Rows, row_weights
from nlinfer.kernels.features import Features, Kernel, pieces

#: Up to this many rows the fit is exact. Beyond, `LANDMARKS` of them span it (Nystrom's approximation).
EXACT_ROWS = 2000
LANDMARKS = 600
#: The alphas that are tried, over the largest eigenvalue: five to a decade, from a constant fit to interpolation.
_ALPHAS = np.geomspace(10, 1e-10, 56)
#: A leverage closer to one than this leaves a leave-one-out error to rounding, so its alpha is not chosen.
_LEAST_COMPLEMENT = 1e-9
#: The powers of ten by which the default gamma is first multiplied. The best is then refined to a quarter.
_GAMMA_POWERS = np.arange(-2.5, 4)


def _cautious(loo: Array | float, spare: Array | float) -> Array:
    """Raise a leave-one-out error by the relative variance of a spread measured on `spare` degrees of freedom.

    Close to interpolation, an error is often low by luck. Where the data have little noise it is far lower.
    """
    return loo * (1 + 2 / np.maximum(spare, _LEAST_COMPLEMENT))


@dataclass(frozen=True)
class Ridge:
    """The mean response plus a ridge fit of the rest, on features that make the weighted Gram matrix diagonal.

    Attributes
    ----------
    spectrum, centre, moments : ndarray, (r,)
        That diagonal, the features' weighted mean, and their weighted products with the centred response.
    level, inverse_weight : float
        The mean response, and one over the total weight; both zero if the response is not centred.
    """

    features: Features
    spectrum: Array
    centre: Array
    moments: Array
    level: float
    inverse_weight: float
    alpha: float = np.nan

    @classmethod
    def prepare(cls, rows: Rows, kernel: Kernel, landmarks: int, centred: bool) -> Ridge:
        """Do the work that every alpha shares."""
        features = Features.spanning(kernel, rows.sample(landmarks).whole().x)

        def sums(block: Block, phi: Array) -> tuple[Any, ...]:
            weights = row_weights(block)
            return gram(phi, block.weights), phi @ weights, phi @ (weights * block.y), weights @ block.y, weights.sum()

        matrix, centre, moments, level, total = features.reduce(rows, sums)
        inverse_weight, (spectrum, axes) = centred / total, np.linalg.eigh(matrix)
        centre, moments = inverse_weight * centre @ axes, (moments - inverse_weight * level * centre) @ axes
        rotated = replace(features, mixer=axes.T @ features.mixer)
        return cls(rotated, np.maximum(spectrum, 0), centre, moments, inverse_weight * level, inverse_weight)

    def _errors(self, alphas: Array, block: Block, phi: Array) -> tuple[Array, Array]:
        """Return each row's error when it is left out, and one less its leverage, at each of `alphas`, ``(a, m)``."""
        gains = 1 / (self.spectrum + alphas[:, None])
        complement = 1 - weigh(gains @ (phi * phi), block.weights)
        residual = block.y - self.level - (gains * self.moments) @ phi
        if self.inverse_weight:  # leaving a row out also moves the level, of which the ridge fit restores only a part
            fraction = row_weights(block) * self.inverse_weight
            restored = (gains * self.centre) @ phi / self.inverse_weight
            residual += (block.y - self.level) * fraction / (1 - fraction) * (1 - restored)
        return residual / np.maximum(complement, _LEAST_COMPLEMENT), complement

    def tuned(self, rows: Rows, alpha: float | None) -> tuple[Ridge, float]:
        """Return the fit at `alpha`, or at the best one, and its summed squared error when each row is left out."""
        alphas = self.spectrum.max(initial=1e-300) * _ALPHAS if alpha is None else np.array([alpha])

        def squares(block: Block, phi: Array) -> tuple[Array, ...]:
            errors, complement = self._errors(alphas, block, phi)
            return errors**2 @ row_weights(block), complement.sum(-1), (complement < _LEAST_COMPLEMENT).sum(-1)

        scores, spare, lost = self.features.reduce(rows, squares)
        best = np.where(lost, np.inf, _cautious(scores, spare)).argmin()
        return replace(self, alpha=float(alphas[best])), float(scores[best])

    @property
    def edf(self) -> float:
        """The effective degrees of freedom: the trace of the smoother."""
        own = self.spectrum - (self.centre**2 / self.inverse_weight if self.inverse_weight else 0)
        return float(bool(self.inverse_weight) + (own / (self.spectrum + self.alpha)).sum())

    @property
    def absorbed(self) -> float:
        """The degrees of freedom that the residuals lose: twice the smoother's trace, less that of its square."""
        shrinkage = self.spectrum / (self.spectrum + self.alpha)
        return self.edf + float(shrinkage @ (1 - shrinkage))

    def mean(self, block: Block) -> Array:
        """Return the fit at some rows."""
        dual = self.moments / (self.spectrum + self.alpha) @ self.features.mixer
        kernel = partial(self.features.kernel.between, self.features.landmarks)
        return self.level + np.concatenate([np.zeros(0), *(dual @ kernel(piece.x) for piece in pieces(block))])

    def meat(self, rows: Rows) -> Array:
        """Return the variance of the weighted sums of the response times one and each centred feature, as in HC3."""

        def part(block: Block, phi: Array) -> tuple[Array]:
            (errors,), _ = self._errors(np.array([self.alpha]), block, phi)
            columns = np.vstack([np.full(len(errors), self.inverse_weight), phi - self.centre[:, None]])
            return (gram(columns, weigh(errors, block.weights) ** 2),)

        return self.features.reduce(rows, part)[0]

    def variance(self, meat: Array, scale: float, block: Block) -> Array:
        """Return the sandwich variance of the fit, plus the squared bias that the penalty expects."""
        parts = [np.zeros(0)]
        for piece in pieces(block):
            phi = self.features.of(piece.x)
            influence = np.vstack([np.ones(len(piece.y)), phi / (self.spectrum + self.alpha)[:, None]])
            # Away from the data, the features hold only a part of the radial kernel's unit variance.
            unseen = np.maximum(1 - (phi * phi).sum(0), 0) / self.alpha if self.features.kernel.name == "rbf" else 0
            parts.append(
                (influence * (meat @ influence)).sum(0) + scale * (self.alpha * (influence[1:] ** 2).sum(0) + unseen)
            )
        return np.concatenate(parts)


def tune_width(rows: Rows, kernel: Kernel, alpha: float | None, centred: bool) -> tuple[Ridge, float]:
    """Return the ridge fit of a sample at the radial kernel's best gamma, and its leave-one-out error."""
    sample = rows.sample(EXACT_ROWS)
    alpha = alpha and alpha * sample.count / rows.count
    tried: dict[float, tuple[Ridge, float]] = {}
    powers = _GAMMA_POWERS
    for step in (0.5, 0.25, 0):
        for power in powers:
            trial = kernel._replace(gamma=kernel.gamma * 10**power)
            tried[power] = Ridge.prepare(sample, trial, LANDMARKS // 2, centred).tuned(sample, alpha)
        best = min(tried, key=lambda power: float(_cautious(tried[power][1], sample.count - tried[power][0].edf)))
        powers = best + np.array([-step, step])
    return tried[best]
