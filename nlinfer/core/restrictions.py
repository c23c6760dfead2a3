"""Equality restrictions on parameters, imposed by eliminating some of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import matvec, transpose
from nlinfer.core.means import Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block


@dataclass(frozen=True)
class Quantities:
    """Several smooth functions of the parameters.

    Attributes
    ----------
    expand : callable
        Maps parameters, ``(batch, p)``, to values, ``(batch, r)``, and a Jacobian, ``(batch, r, p)``.
    linear : bool
        Whether that Jacobian is constant.
    """

    expand: Callable[[Array], tuple[Array, Array]]
    linear: bool

    @classmethod
    def from_matrix(cls, matrix: Array, constants: Array | float = 0.0) -> Quantities:
        """Return ``matrix @ params - constants``."""
        return cls(lambda params: (params @ matrix.T - constants, matrix[None].repeat(len(params), 0)), True)


@dataclass(frozen=True)
class Restricted(Mean):
    """A mean on the surface ``quantities = target``, as a function of the parameters left over.

    Attributes
    ----------
    anchor : ndarray, (p,)
        Where the solution for the eliminated parameters starts.
    eliminated : ndarray of bool, (p,)
    bounds : ndarray, (2, p), optional
        Outside them the mean is NaN.
    """

    inner: Mean
    quantities: Quantities
    target: Array | float
    anchor: Array
    eliminated: Array
    bounds: Array | None

    @property
    def size(self) -> int:  # type: ignore[override]
        return int(np.count_nonzero(~self.eliminated))

    @property
    def linear(self) -> bool:
        return self.inner.linear and self.quantities.linear

    @property
    def accuracy(self) -> float:
        return self.inner.accuracy

    def lift(self, params: Array) -> tuple[Array, Array]:
        """Return all the parameters, ``(batch, p)``, and their derivatives in `params`, ``(batch, p, size)``."""
        out, kept = self.eliminated, ~self.eliminated
        full = np.tile(self.anchor, (len(params), 1))
        full[:, kept] = params
        step, last = np.zeros_like(full[:, out]), np.full(len(params), np.inf)
        with np.errstate(all="ignore"):
            for _ in range(100):
                values, jacobian = self.quantities.expand(full)
                pivot = jacobian[..., out]
                usable = np.isfinite(np.linalg.slogdet(pivot)[1] + values.sum(-1))
                solver = np.linalg.inv(np.where(usable[:, None, None], pivot, np.eye(pivot.shape[-1])))
                newton = matvec(solver, self.target - values)
                size = np.where(
                    usable, np.abs(newton / (np.abs(full[:, out]) + np.abs(self.anchor[out]) + 1e-300)).max(-1), np.inf
                )
                # A Newton step that left the functions' domain is halved.
                step = np.where(usable[:, None], newton, -np.abs(step) * np.sign(full[:, out] - self.anchor[out]) / 2)
                full[:, out] += step
                solved = usable & (self.quantities.linear | (size < 1e-14) | ((size < 1e-9) & (size >= last)))
                last = size
                if solved.all():
                    break
        if self.bounds is not None:
            solved &= ((full >= self.bounds[0]) & (full <= self.bounds[1])).all(-1)
        full[~solved] = np.nan
        tangent = np.tile(np.eye(len(out))[:, kept], (len(params), 1, 1))
        tangent[:, out] = -solver @ jacobian[..., kept]
        return full, tangent

    def expand(self, params: Array, block: Block) -> tuple[Array, Array]:
        full, tangent = self.lift(params)
        eta, jacobian = self.inner.expand(full, block)
        return eta, transpose(tangent[0] if self.linear else tangent) @ jacobian


def restrict(
    problem: Problem, quantities: Quantities, target: Array | float, anchor: Array, spread: Array
) -> tuple[Problem, Restricted]:
    """Return `problem` on the surface ``quantities = target``, and its mean.

    The parameters eliminated are those that move the quantities most over their `spread` (such as
    a standard error), and unbounded ones where there is a choice.
    """
    bounds = problem.bounds
    preference = problem.free * (1 if bounds is None else np.where(np.isinf(bounds).all(0), 1, 1e-3))
    jacobian = quantities.expand(anchor[None])[1][0] * spread * preference
    eliminated = np.zeros(len(anchor), bool)
    for i in range(len(jacobian)):
        column = np.argmax(np.abs(jacobian[i]) * ~eliminated)
        eliminated[column] = True
        jacobian = jacobian - np.outer(jacobian[:, column], jacobian[i] / jacobian[i, column])
    mean = Restricted(problem.mean, quantities, target, anchor, eliminated, bounds)
    return replace(problem, mean=mean, bounds=None if bounds is None else bounds[:, ~eliminated]), mean
