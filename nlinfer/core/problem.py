"""The optimisation problem that every fit, refit and resample solves."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.curves import Curve
from nlinfer.core.linalg import (
    diagonal,
    inflation,
    matvec,
    orthogonalize,
    qr_factor,
    scale_rows,
    times,
    transpose,
    weigh,
    whiten,
)
from nlinfer.core.loss import Loss, Weight
from nlinfer.core.means import Mean
from nlinfer.core.rows import Block, Rows

#: A Gram matrix that magnifies rounding by less than this still leaves ten digits.
_MOST_INFLATION = 1e6
#: An inexact step still leads to the exact optimum, so for steps the Gram matrix serves up to here.
STEP_INFLATION = 1e10
#: A curve's parameter beyond this size, or its reciprocal, gets units of its own, so that its slope can be squared.
_EXTREME = 1e80


@dataclass(frozen=True)
class _Rescaled(Mean):
    """A mean whose parameters are measured in other `units`, ``(p,)`` or ``(batch, p)``."""

    mean: Mean
    units: Array

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.mean.size

    @property
    def accuracy(self) -> float:
        return self.mean.accuracy

    def value(self, params: Array, block: Block) -> Array:
        return self.mean.value(params * self.units, block)

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        eta, jacobian = self.mean.value_and_jacobian(params * self.units, block)
        return eta, jacobian * self.units[..., None]


@dataclass(frozen=True)
class Problem:
    """Minimise the weighted sum of a loss of a mean over some rows, within bounds.

    Attributes
    ----------
    bounds : ndarray, (2, p), optional
        Lower and upper limits. Equal limits pin a parameter.
    """

    mean: Mean
    loss: Loss
    rows: Rows
    bounds: Array | None = None

    @property
    def quadratic(self) -> bool:
        """Whether this is linear least squares."""
        return self.mean.linear and self.loss.quadratic

    @property
    def free(self) -> Array:
        """Mark the parameters that are not pinned."""
        return np.ones(self.mean.size, bool) if self.bounds is None else self.bounds[0] < self.bounds[1]

    @property
    def unbounded(self) -> bool:
        """Whether its only bounds, if any, are pins."""
        return self.bounds is None or bool(np.isinf(self.bounds[:, self.free]).all())

    def members(self, index: slice | Array) -> Problem:
        """Select members of the batch."""
        mean = self.mean
        if isinstance(mean, _Rescaled) and mean.units.ndim > 1:
            mean = replace(mean, units=mean.units[index])
        return replace(self, mean=mean, loss=self.loss.members(index), rows=self.rows.members(index))

    def on(self, rows: Rows) -> Problem:
        """Return the problem of fitting other rows, such as a group's."""
        return replace(self, mean=self.mean.on(rows) if isinstance(self.mean, Curve) else self.mean, rows=rows)

    def extreme_units(self, params: Array) -> Array | None:
        """Return a power of two for each extreme parameter of a curve, and one for the others; None if all are ones."""
        exponents = np.frexp(params)[1]
        extreme = np.abs(exponents) > np.log2(_EXTREME)
        if self.mean.linear or isinstance(self.mean, _Rescaled) or not extreme.any():
            return None
        return np.ldexp(1.0, (exponents - 1) * extreme)

    def rescaled(self, units: Array) -> Problem:
        """Return this problem in the parameters divided by `units`; only without bounds may members' differ."""
        bounds = None if self.bounds is None else self.bounds / units
        return replace(self, mean=_Rescaled(self.mean, units), bounds=bounds)

    def pin(self, which: Array | int, values: Array | float) -> Problem:
        """Hold some parameters at given values."""
        bounds = np.outer([-np.inf, np.inf], np.ones(self.mean.size)) if self.bounds is None else self.bounds.copy()
        bounds[:, which] = values
        return replace(self, bounds=bounds)

    def clip(self, params: Array) -> Array:
        """Move parameters inside the bounds."""
        return params if self.bounds is None else np.minimum(np.maximum(params, self.bounds[0]), self.bounds[1])

    def value(self, params: Array) -> Array:
        """Return the summed loss, ``(batch,)``; NaN outside its domain."""
        if self.loss.coupled:
            return self.loss.summed(self, params, None)[0]
        mean, loss = self.mean, self.loss

        def part(block: Block) -> tuple[Array]:
            return (weigh(loss.derivatives(block, mean.value(params, block)).value, block.weights).sum(-1),)

        return self.rows.reduce(part)[0]

    def derivatives(self, params: Array, weight: Weight | None = "information") -> tuple[Array, ...]:
        """Return the summed loss, its gradient and J'WJ in one pass.

        `weight` names the field of the loss's `Derivatives` that is W; None skips the product.
        """
        if self.loss.coupled:
            return self.loss.summed(self, params, weight)
        mean, loss = self.mean, self.loss

        def part(block: Block) -> tuple[Array, ...]:
            eta, jacobian = mean.value_and_jacobian(params, block)
            terms = loss.derivatives(block, eta)
            sums = weigh(terms.value, block.weights).sum(-1), matvec(jacobian, weigh(terms.slope, block.weights))
            if weight is None:
                return sums
            matrix = mean.gram(jacobian, times(loss.weights(terms, weight), block.weights))
            return *sums, matrix if matrix.ndim == 3 else matrix[None].repeat(len(params), 0)

        return self.rows.reduce(part)

    def factor(
        self,
        params: Array,
        matrix: Array,
        weight: Weight = "information",
        free: Array | None = None,
        limit: float = _MOST_INFLATION,
    ) -> tuple[Array, Array]:
        """Whiten `matrix`, the J'WJ from `derivatives`, over the `free` parameters.

        A member whose Gram matrix magnifies rounding by more than `limit` is factored again from
        merged QR factors, at the cost of a pass. Returns as `orthogonalize` does.
        """
        if free is not None:
            matrix = matrix * (free[..., None] & free[..., None, :])
        whitener = whiten(matrix)
        absent = diagonal(matrix) == 0
        null = np.zeros(matrix.shape)
        if diagonal(whitener).all() and inflation(whitener, matrix, None) <= limit:
            return whitener, null
        if absent.any():
            null += np.eye(self.mean.size) * (absent if free is None else absent & free)[..., None]
        doubtful = (inflation(whitener, matrix) > limit) | ((diagonal(whitener) == 0) != absent).any(-1)
        if doubtful.any():
            index = np.flatnonzero(doubtful & np.isfinite(matrix).all((-1, -2)))
            triangle = self.members(index).triangle(params[index], weight) * ~absent[index, None]
            whitener[index], dependent = orthogonalize(triangle, self.mean.accuracy)
            null[index] += dependent * ~absent[index, :, None]
        return whitener, null

    def identified(self, params: Array, matrix: Array | None = None) -> tuple[Array, Array, Array]:
        """Return the `factor` of J'WJ over the free parameters, with rounding cleared, and the columns' lengths."""
        units = self.extreme_units(params)
        if units is not None:
            # Of the bounds only the pins count here, and they are the same in any units.
            whitener, null, norms = replace(self, mean=_Rescaled(self.mean, units)).identified(params / units)
            with np.errstate(all="ignore"):
                return whitener * units[:, None], null * units[:, None], norms / units
        matrix = self.derivatives(params)[2] if matrix is None else matrix
        whitener, null = self.factor(params, matrix, free=None if self.bounds is None else self.free)
        norms = np.sqrt(diagonal(matrix))
        if null.any():
            parts = np.abs(null) * norms[:, None]
            rounding = parts < _MOST_INFLATION * self.mean.accuracy * parts.max(-1, keepdims=True)
            # A dependent column is unidentified however little it matters, since it is left out of the whitener.
            null = np.where(rounding & ~np.eye(self.mean.size, dtype=bool), 0, null)
        return whitener, null, norms

    def triangle(self, params: Array, weight: Weight = "information") -> Array:
        """Return the QR factor of the weighted Jacobian, merged over blocks."""
        mean, loss = self.mean, self.loss

        def part(block: Block) -> Array:
            eta, jacobian = mean.value_and_jacobian(params, block)
            weights = times(loss.weights(loss.derivatives(block, eta), weight), block.weights)
            return qr_factor(transpose(scale_rows(jacobian, None if weights is None else np.sqrt(weights))))

        merged = qr_factor(np.concatenate(list(self.rows.collapsed().map(part)), axis=-2))
        return np.broadcast_to(merged, (len(params), *merged.shape[-2:]))
