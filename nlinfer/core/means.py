"""Predictors: functions of the parameters and a block of rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from nlinfer.core import Array
from nlinfer.core.linalg import vecmat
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

    @abstractmethod
    def expand(self, params: Array, block: Block) -> tuple[Array, Array]:
        """Return the predictor, ``(batch, m)``, and its Jacobian, ``(batch, p, m)`` or a shared ``(p, m)``."""

    def value(self, params: Array, block: Block) -> Array:
        """Return the predictor alone."""
        return self.expand(params, block)[0]


@dataclass(frozen=True)
class Linear(Mean):
    """A linear combination of the design's columns, plus any offset."""

    size: int

    @property
    def linear(self) -> bool:
        return True

    def expand(self, params: Array, block: Block) -> tuple[Array, Array]:
        eta = vecmat(params, block.x)
        return (eta if block.offset is None else eta + block.offset), block.x
