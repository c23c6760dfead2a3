"""Predictors: functions of the parameters and a block of rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import EPS, gram, scale_rows, vecmat, weigh
from nlinfer.core.rows import Block


class Mean(ABC):
    """The base of the predictors. The loss's link turns a predictor into the response's mean."""

    #: The number of parameters.
    size: int

    @property
    def linear(self) -> bool:
        """Whether the Jacobian is the same at all parameters."""
        return False

    @property
    def accuracy(self) -> float:
        """The relative difference below which Jacobian columns count as dependent."""
        return 1e-12

    @property
    def rounding(self) -> float:
        """The least relative error of its values. A mean that is coarser than numerical slopes is integrated."""
        return self.accuracy / 100 if self.accuracy > 1e-9 else EPS

    @abstractmethod
    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        """Return the predictor, ``(batch, m)``, and its Jacobian, ``(batch, p, m)`` or a shared ``(p, m)``."""

    def value(self, params: Array, block: Block) -> Array:
        """Return the predictor alone."""
        return self.value_and_jacobian(params, block)[0]

    def gram(self, jacobian: Array, weights: Array | None) -> Array:
        """Return J'WJ of a Jacobian from `value_and_jacobian`."""
        if weights is not None and self.size > 12 and weights.min() >= 0:
            return gram(scale_rows(jacobian, np.sqrt(weights)))  # BLAS then fills only one triangle
        return gram(jacobian, weights)


@dataclass(frozen=True)
class Linear(Mean):
    """A linear combination of the design's columns, plus any offset.

    Attributes
    ----------
    dummies : range
        Columns of zeros and ones, of which no row has two.
    intercept : bool
        Whether a column is known to be all ones.
    """

    size: int
    dummies: range = range(0)
    intercept: bool = False

    @property
    def linear(self) -> bool:
        return True

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        eta = vecmat(params, block.x)
        return (eta if block.offset is None else eta + block.offset), block.x

    def gram(self, jacobian: Array, weights: Array | None) -> Array:
        batched = jacobian.ndim > 2 or (weights is not None and weights.size > jacobian.shape[-1])
        if batched or 2 * len(self.dummies) < max(self.size, 24):
            return super().gram(jacobian, weights)
        # Among the dummies, only the diagonal is not zero.
        weights = weigh(np.ones(jacobian.shape[1]), weights).ravel()
        others, matrix = np.delete(np.arange(self.size), self.dummies), np.zeros((self.size, self.size))
        products = np.dot(np.vstack([jacobian[others] * weights, weights]), jacobian.T)
        np.fill_diagonal(matrix, products[-1])
        matrix[others], matrix[:, others] = products[:-1], products[:-1].T
        return matrix
