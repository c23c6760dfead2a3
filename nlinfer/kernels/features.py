"""Kernels, and explicit features that reproduce them: Nystrom's method (Williams and Seeger 2001)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.rows import Block, Rows, add_up
from nlinfer.errors import require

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


def pieces(block: Block) -> list[Block]:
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

    def reduce(self, rows: Rows, function: Callable[[Block, Array], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Sum what ``function(block, features)`` returns over all rows."""
        return rows.reduce(lambda block: add_up(function(piece, self.of(piece.x)) for piece in pieces(block)))
