"""The covariance of the effects, as a Cholesky factor whose entries are free in sign.

A variance of zero, or a correlation of one, is then an ordinary point of the likelihood (Pinheiro and Bates 1996).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import qr_factor


@dataclass(frozen=True)
class Structure:
    """Effects are ``base @ lower @ u`` for standard normal u, and the parameters are the entries of `lower`.

    Attributes
    ----------
    linked : ndarray of bool, (q, q)
        Marks the pairs of effects that may be correlated. It is block diagonal.
    base : ndarray, (q, q)
        A first guess at the factor, which frees the parameters of units.
    """

    linked: Array
    base: Array

    @staticmethod
    def guess(linked: Array, covariance: Array) -> Structure:
        """Return the structure that starts at a positive definite `covariance`."""
        return Structure(linked, np.linalg.cholesky(covariance * linked))

    def rescaled(self, parts: Array) -> Structure:
        """Return the structure that starts at the groups' average Gram matrix of `parts`, in standardised effects.

        `parts` is ``(q, k, G)``. A QR factor keeps a variance that is tiny beside another.
        """
        lower = np.zeros(self.base.shape)
        for block in np.unique(self.linked, axis=0):
            triangle = qr_factor(parts[block].reshape(block.sum(), -1).T)
            lower[np.ix_(block, block)] = triangle.T / np.sqrt(parts.shape[-1])
        return Structure(self.linked, self.base @ lower)

    @cached_property
    def entries(self) -> tuple[Array, ...]:
        """The row and the column of each parameter."""
        return np.nonzero(np.tril(self.linked))

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.entries[0])

    @property
    def start(self) -> Array:
        """The parameters that give the first guess."""
        return np.eye(len(self.base))[self.entries]

    def factor(self, values: Array) -> Array:
        """Return the Cholesky factor, ``(q, q)``."""
        lower = np.zeros(self.base.shape)
        lower[self.entries] = values
        return self.base @ lower

    def scores(self, in_factor: Array) -> Array:
        """Turn derivatives in the factor, ``(q, q, g)``, into those in the parameters, ``(size, g)``."""
        return np.tensordot(self.base.T, in_factor, 1)[self.entries]

    def covariance_slopes(self, values: Array) -> Array:
        """Return the derivative of the effects' covariance in each parameter, ``(size, q, q)``."""
        halves = np.array([self.factor(unit) @ self.factor(values).T for unit in np.eye(self.size)])
        return halves + halves.transpose(0, 2, 1)


def unit_covariance(linked: Array, information: Array) -> Array:
    """Return the covariance at which the effects, between them, scatter a row as much as its own error does.

    `information` is the average row's about the effects.
    """
    units = np.sqrt(np.diag(information))
    scale = np.outer(units, units)
    return np.linalg.inv(information * linked / scale) / scale / len(linked)
