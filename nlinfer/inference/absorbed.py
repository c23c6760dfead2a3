"""An estimate with absorbed effects, seen as one of the other coefficients alone.

Its mean has the effects concentrated out, so that its Jacobian is what they leave of the design. Sandwiches, tests and
profiles then equal those of the fit with dummies, given the effects' rank and their leverage.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.effects import Factors, Levels, at_levels
from nlinfer.core.loss import Loss
from nlinfer.core.means import Linear
from nlinfer.core.nuisance import Learned
from nlinfer.core.pieces import Piece
from nlinfer.core.problem import Problem
from nlinfer.core.projection import Projection, effects_rank
from nlinfer.core.rows import Block, LocalRows, Rows
from nlinfer.errors import InputError
from nlinfer.inference.estimate import Estimate
from nlinfer.solvers.absorbed import PROJECTED, fit_effects
from nlinfer.solvers.effects_fit import EffectsFit
from nlinfer.solvers.set_aside import Limits

#: A predictor this far from the others stands for an infinite one in an average: its mean is within 1e-13 of the limit.
FAR = 30
#: What is left of a tie among columns or effects at a row is rounding, if it is below this fraction of their size.
_TIE_HOLDS = 1e-6
#: How many refits of the effects are remembered. Each pass over the rows asks for the same ones again and again.
_REMEMBERED = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class Concentrated(Linear):
    """A linear predictor whose absorbed effects are the best ones for its coefficients.

    Attributes
    ----------
    rows : LocalRows
        The rows that the effects are fitted to, whose levels are `factors`.
    bias : ndarray, (p,), optional
        What has been taken off the coefficients, which are then not the optimum.
    """

    fit: EffectsFit
    factors: Factors
    loss: Loss
    rows: LocalRows
    bias: Array | None = None
    _refits: dict[bytes, Array] = field(default_factory=dict, init=False, repr=False)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def at_rows(self, values: Array, block: Block, every: bool = False) -> Array:
        """Add up `values`, ``(..., levels)``, over each row's levels in the active factors, or in `every` one."""
        return at_levels(values, self.factors.spans, block, None if every else self.factors.active)

    @cached_property
    def _ties(self) -> tuple[Array, Array]:
        """The explained columns, and how far rounding lets each stray from its tie."""
        explained = np.flatnonzero(self.fit.null.diagonal())
        if not len(explained):
            return explained, np.zeros(0)
        rows = self.rows
        centres = rows.reduce(lambda block: (block.x.sum(1),))[0] / rows.count
        spreads = np.sqrt(rows.reduce(lambda block: (np.square(block.x.T - centres).sum(0),))[0] / rows.count)
        largest = np.max(list(rows.map(lambda block: np.abs(block.x).max(1))), 0)
        return explained, np.abs(self.fit.null[explained]) @ (_TIE_HOLDS * spreads + PROJECTED * largest)

    def within(self, block: Block) -> Array:
        """Return what the effects leave of the design. A tie among its columns holds exactly, wherever it holds."""
        x = block.x - self.at_rows(self.fit.shifts, block)
        explained, slack = self._ties
        if len(explained):
            stray = self.fit.null[explained] @ x
            x[explained] -= np.where(np.abs(stray) <= slack[:, None], stray, 0)
        return x

    def _as_offset(self, params: Array, block: Block) -> Block:
        """Return rows without a design, whose offset includes its part of the predictor at `params`, ``(p,)``."""
        eta = params @ self.within(block)
        return block._replace(x=block.x[:0], offset=eta if block.offset is None else eta + block.offset)

    def _with_effects(self, block: Block) -> Array:
        return block.offset + self.at_rows(self.fit.effects, block)

    def tangent(self, params: Array, block: Block) -> Array:
        """Return the predictor if the effects followed the coefficients, ``(p,)``, only to first order."""
        return self._with_effects(self._as_offset(params, block))

    def effects(self, params: Array) -> Array:
        """Return the best effects beside ``params @ within``. Under least squares they are always the same."""
        if self.loss.quadratic or np.array_equal(params, self.fit.solution.params[0]):
            return self.fit.effects
        if self.bias is not None:
            raise InputError(
                "these coefficients are corrected for bias, so the likelihood does not peak at them. Use wald_test "
                "and the default intervals, or the bootstrap."
            )
        effects = self._refits.get(params.tobytes())
        if effects is None:
            rows = self.rows.transform(partial(self._as_offset, params))
            effects = fit_effects(self.loss, rows, self.factors, self._with_effects).effects
            if len(self._refits) >= _REMEMBERED:
                self._refits.clear()
            self._refits[params.tobytes()] = effects
        return effects

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        eta, x = super().value_and_jacobian(params, block._replace(x=self.within(block)))
        for member, own in zip(eta, params, strict=True):
            member += self.at_rows(self.effects(own), block)
        return eta, x

    @cached_property
    def _trade_off(self) -> Array:
        """A random change of the effects that moves no fitted row. It moves any row that they do not determine."""
        factors = self.factors
        change = np.random.default_rng(0).normal(size=factors.size)

        def part(piece: Piece, levels: Levels) -> tuple[list[Array], tuple[Array]]:
            moves = factors.every_level(piece).at_rows(change)
            return [moves], (moves @ moves,)

        sums, squares = factors.sweep(part, 1)
        return change - Projection(factors, None).solve(sums, PROJECTED * np.sqrt(squares))[0]

    def determines(self, block: Block) -> Array:
        """Mark the rows whose sum of effects has an estimate, as it has not across disconnected sets of levels."""
        return np.abs(self.at_rows(self._trade_off, block, every=True)) < _TIE_HOLDS**0.5 / 10


@dataclass(frozen=True)
class WithLevel(Linear):
    """A `Concentrated` mean near its estimate, with a last parameter that moves all its effects together.

    It also serves rows that were set aside, which stay at their `limits`.
    """

    inner: Concentrated = field(kw_only=True)
    limits: Limits = field(kw_only=True, compare=False)

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        eta, x = self.inner.value_and_jacobian(params[:, :-1], block)
        sides, null = self.limits.sides(block), self.inner.fit.null
        eta += FAR * sides
        x -= null @ x * (sides != 0)  # such a row's mean depends on no coefficient that has no estimate
        return eta + params[:, -1:], np.vstack([x, np.ones(x.shape[1])])


@dataclass(frozen=True, kw_only=True)
class AbsorbedEstimate(Estimate):
    """A single fit with absorbed effects.

    Attributes
    ----------
    limits : Limits
        What sends the rows that were set aside to their boundary.
    absorbed_rank : int
        The number of effects that count as parameters.
    """

    mean: Concentrated
    limits: Limits
    absorbed_rank: int

    explained_by = "The absorbed effects and earlier columns"
    separation = (
        "some rows are predicted perfectly (separation), so it is NaN and they are set aside. For an lr_test of it, "
        "write the factors as terms, such as C(firm)."
    )

    @classmethod
    def of(
        cls,
        mean: Concentrated,
        rows: Rows,
        limits: Limits,
        aliased: Array | bool = True,
        nuisance: Learned | None = None,
    ) -> AbsorbedEstimate:
        """Return the estimate of a fitted `mean`. Its explained columns are separated, unless marked as `aliased`."""
        fit, problem = mean.fit, Problem(mean, mean.loss, rows)
        explained = fit.null.diagonal() != 0
        return cls(
            problem.pin(explained, 0) if explained.any() else problem,
            fit.solution,
            rows,
            fit.whitener[None],
            fit.null[None],
            (explained & aliased)[None],
            np.array([fit.rounding]),
            np.zeros(fit.solution.params.shape),
            nuisance,
            mean=mean,
            limits=limits,
            absorbed_rank=effects_rank(mean.factors),
        )

    @cached_property
    def rank(self) -> Array:
        return np.count_nonzero(self.problem.free, keepdims=True) + self.absorbed_rank

    def with_level(self) -> AbsorbedEstimate:
        """Return this estimate with the effects' common level as a last parameter, for averages over the rows."""

        def pad(part: Array) -> Array:
            return np.pad(part, [(0, 0)] + [(0, 1)] * (part.ndim - 1))

        weights, bounds, whitener = self.mean.fit.weights, self.problem.bounds, pad(self.whitener)
        whitener[0, -1, -1] = (self.nobs[0] if weights is None else weights.sum()) ** -0.5
        mean = WithLevel(self.mean.size + 1, intercept=True, inner=self.mean, limits=self.limits)
        bounds = None if bounds is None else np.column_stack([bounds, [-np.inf, np.inf]])
        return replace(
            self,
            problem=replace(self.problem, mean=mean, bounds=bounds),
            solution=replace(self.solution, params=pad(self.params), history=[]),
            whitener=whitener,
            null=pad(self.null),
            aliased=pad(self.aliased),
            separating=pad(self.separating),
            absorbed_rank=self.absorbed_rank - 1,
        )
