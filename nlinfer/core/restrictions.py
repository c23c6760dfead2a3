"""Equality restrictions on parameters, imposed by eliminating some of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import dot, matvec, transpose
from nlinfer.core.means import Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block


@dataclass(frozen=True)
class Quantities:
    """Several smooth functions of the parameters.

    Attributes
    ----------
    value_and_jacobian : callable
        Maps parameters, ``(batch, p)``, to values, ``(batch, r)``, and a Jacobian, ``(batch, r, p)``.
    linear : bool
        Whether that Jacobian is constant.
    """

    value_and_jacobian: Callable[[Array], tuple[Array, Array]]
    linear: bool

    @classmethod
    def from_matrix(cls, matrix: Array, constants: Array | float = 0.0) -> Quantities:
        """Return ``matrix @ params - constants``."""
        return cls(lambda params: (params @ matrix.T - constants, matrix[None].repeat(len(params), 0)), True)

    @classmethod
    def join(cls, parts: Sequence[Quantities]) -> Quantities:
        """Return the functions of all the `parts`, in order."""

        def value_and_jacobian(params: Array) -> tuple[Array, Array]:
            values, jacobians = zip(*(part.value_and_jacobian(params) for part in parts), strict=True)
            return np.concatenate(values, 1), np.concatenate(jacobians, 1)

        return cls(value_and_jacobian, all(part.linear for part in parts))

    def one(self, position: int) -> Quantities:
        """Return a single one of the functions."""

        def value_and_jacobian(params: Array) -> tuple[Array, Array]:
            values, jacobian = self.value_and_jacobian(params)
            return values[:, position, None], jacobian[:, position, None]

        return Quantities(value_and_jacobian, self.linear)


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
        with np.errstate(all="ignore"):
            solver, solved = self._eliminate(full)
            tangent = np.tile(np.eye(len(out))[:, kept], (len(params), 1, 1))
            tangent[:, out] = -solver @ self.quantities.value_and_jacobian(full)[1][..., kept]
        if self.bounds is not None:
            solved &= ((full >= self.bounds[0]) & (full <= self.bounds[1])).all(-1)
        full[~solved] = np.nan
        return full, tangent

    def _eliminate(self, full: Array) -> tuple[Array, Array]:
        """Solve for the eliminated parameters in place, by damped Newton steps.

        Returns the inverse of the restrictions' Jacobian in them, and which members were solved.
        """
        out = self.eliminated
        values, jacobian = self.quantities.value_and_jacobian(full)
        for _ in range(100):
            pivot = jacobian[..., out]
            usable = np.isfinite(np.linalg.slogdet(pivot)[1] + values.sum(-1))
            solver = np.linalg.inv(np.where(usable[:, None, None], pivot, np.eye(pivot.shape[-1])))
            gap, start = self.target - values, full[:, out]
            step = matvec(solver, gap)
            full[:, out] += step
            size = np.abs(step) / (np.abs(start) + 1e-3 * np.abs(self.anchor[out]) + 1e-300)
            # Convergence is quadratic, so a step this small leaves only rounding.
            settled = self.quantities.linear | (size.max(-1) < 1e-9)
            if (settled | ~usable).all():
                break
            # Halve a step that leaves the functions' domain, or jumps a pole as log(2) / k would.
            for _ in range(40):
                values, jacobian = self.quantities.value_and_jacobian(full)
                left = self.target - values
                worse = usable & ~settled & ~(dot(left, left) < dot(gap, gap))
                if not worse.any():
                    break
                step[worse] /= 2
                full[:, out] = start + step
            else:
                break
        return solver, usable & settled

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        full, tangent = self.lift(params)
        eta, jacobian = self.inner.value_and_jacobian(full, block)
        return eta, transpose(tangent[0] if self.linear else tangent) @ jacobian


def restrict(
    problem: Problem, quantities: Quantities, target: Array | float, anchor: Array, errors: Array
) -> tuple[Problem, Restricted]:
    """Return `problem` on the surface ``quantities = target``, and its mean.

    The parameters eliminated are those that move the quantities most over their standard
    `errors`, and unbounded ones where there is a choice.
    """
    bounds = problem.bounds
    preference = problem.free * (1 if bounds is None else np.where(np.isinf(bounds).all(0), 1, 1e-3))
    jacobian = quantities.value_and_jacobian(anchor[None])[1][0] * errors * preference
    eliminated = np.zeros(len(anchor), bool)
    for i in range(len(jacobian)):
        column = np.argmax(np.abs(jacobian[i]) * ~eliminated)
        eliminated[column] = True
        jacobian = jacobian - np.outer(jacobian[:, column], jacobian[i] / jacobian[i, column])
    mean = Restricted(problem.mean, quantities, target, anchor, eliminated, bounds)
    return replace(problem, mean=mean, bounds=None if bounds is None else bounds[:, ~eliminated]), mean
