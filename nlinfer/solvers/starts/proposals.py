"""Proposals for the search: random parameters at which a curve is neither flat nor overflowing, whatever the units.

The ranges below are those over which each kind of function changes shape. Where a draw picks among options, one that
is listed twice is twice as likely.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import ARITHMETIC, Call, Node, evaluate, names, walk
from nlinfer.core.curves import Curve, Expression
from nlinfer.core.rows import Block
from nlinfer.solvers.starts.frequencies import Spectrum, periodograms

#: Within a factor of ten of a natural scale, and within a factor of five.
_DECADE, _SIMILAR = (0.1, 10), (0.2, 5)
#: A term that dwarfs its neighbour or is dwarfed by it, and a parameter whose scale nothing suggests.
_DISSIMILAR, _ANY_SCALE = (0.01, 100), (1e-6, 1e6)
#: The argument of exp, expit and the like: where they bend, and out to where they are straight or saturated.
_BENDING, _BENDING_WIDE = (0.3, 10), (0.03, 100)
#: Exponents of powers, from a fifth root to a steep Hill coefficient.
_EXPONENTS = (0.2, 6)
#: How far outside the data a pole or an origin lies, in ranges of the data.
_OUTSIDE = (0.003, 5)
#: Chances of a negative sign: most parameters are positive, most powers rise, and most exponentials decay.
_NEGATIVE_PARAMETER, _NEGATIVE_POWER, _DECAYING = 0.25, 0.35, 0.7
#: This fraction of proposals ignores the formula, which covers forms that the walk misreads.
_BLIND_FRACTION = 0.06
#: An angle's frequency over that of a peak in the periodogram: a squared sine shows at twice its own.
_HARMONICS = (1, 1, 1, 0.5)

_INVERSES: dict[str, Any] = {"exp": lambda t: np.log(np.abs(t)), "expm1": np.log1p, "log": np.exp, "log1p": np.expm1}


@lru_cache(maxsize=4096)
def _names(node: Node) -> frozenset[str]:
    return frozenset(names(node))


class CommonRandomNumbers:
    """Random numbers, ``(members * count, 1)``, that repeat for each member, so a group is searched as if alone."""

    def __init__(self, seed: int, members: int, count: int) -> None:
        self._generator, self._members, self._count = np.random.default_rng(seed), members, count

    def uniform(self, low: Any = 0.0, high: Any = 1.0) -> Array:
        """Draw between two limits."""
        return low + (high - low) * np.tile(self._generator.random(self._count), self._members)[:, None]

    def log_uniform(self, low: Any, high: Any) -> Array:
        """Draw between two positive limits, evenly in the logarithm."""
        return np.exp(self.uniform(np.log(low), np.log(high)))

    def sign(self, negative: float = 0.5) -> Array:
        """Draw -1 with the given chance, and otherwise 1."""
        return np.where(self.uniform() < negative, -1.0, 1.0)

    def pick(self, *options: Any) -> Array:
        """Draw one of the options."""
        return np.choose(self.uniform(0, len(options)).astype(int), options)


class _Proposer:
    """Walks down an expression, asking each part for a value that its surroundings make interesting.

    The argument of a function should be of order one, and the terms of a sum of similar size. A
    parameter takes the value that brings this about at a random row, given those drawn before it.
    """

    def __init__(
        self, curve: Curve, block: Block, random: CommonRandomNumbers, kept: Array, bounds: Array | None, focus: Array
    ) -> None:
        self.curve, self.block, self.random, self.kept, self.bounds, self.focus = (
            curve,
            block,
            random,
            kept,
            bounds,
            focus,
        )
        self.params = np.zeros(kept.shape)
        self.values: dict[str, Any] = {}
        self.spectra: dict[str, Spectrum] = {}

    def at_row(self, values: Any, focused: bool = False) -> Array:
        """Return a per-row value at a random row, or at a row that the best fit so far misses."""
        if np.ndim(values) == 0 or values.shape[-1] == 1:
            return values
        weights = self.block.weights
        count = values.shape[-1] if weights is None else np.count_nonzero(weights, axis=-1, keepdims=True)
        rows = self.random.uniform(0, count).astype(int)
        rows = self.focus if focused else rows
        return values[rows] if values.ndim == 1 else np.take_along_axis(values, rows, -1)

    def assign(self, j: int, value: Array) -> Array:
        random = self.random
        if not np.all(usable := np.isfinite(value) & (value != 0)):
            value = np.where(usable, value, random.log_uniform(*_DECADE))
        if self.bounds is not None:
            low, high = self.bounds[:, j]
            inside = random.uniform(low, high) if np.isfinite(high - low) else np.clip(value, low, high)
            for option in (high - np.abs(value), low + np.abs(value), -value, value):
                inside = np.where(np.isfinite(option) & (option >= low) & (option <= high), option, inside)
            value = random.pick(inside, random.uniform(low, high)) if np.isfinite(high - low) else inside
        self.params[:, j, None] = np.where(np.isnan(self.kept[:, j, None]), value, self.kept[:, j, None])
        return self.params[:, j, None]

    def blind(self) -> Array:
        """Draw a value for a parameter whose role is unknown, from the scales that the data offer."""
        random, x = self.random, self.block.x
        column = x[..., 0, :]
        if x.shape[-2] > 1:
            which = random.uniform(0, x.shape[-2]).astype(int)
            column = x[which[:, 0]] if x.ndim == 2 else np.take_along_axis(x, which[..., None], 1)[:, 0]
        near, width = (
            random.sign(_NEGATIVE_PARAMETER) * random.log_uniform(*_DECADE),
            np.ptp(column, axis=-1, keepdims=True),
        )
        value, height = self.at_row(column), self.at_row(self.block.y)
        scale = random.pick(value, width / 5) * near
        rare = random.pick(
            scale ** random.pick(-3, -2, 2), height * near, scale / height, near * random.log_uniform(*_ANY_SCALE)
        )
        return random.pick(near, near, self.at_row(column, focused=True), scale, 1 / scale, 5 / scale, rare)

    def unknown(self, node: Node) -> bool:
        return not _names(node) <= self.values.keys()

    def varies(self, node: Node) -> bool:
        return isinstance(self.curve, Expression) and not _names(node).isdisjoint(self.curve.columns)

    def scalable(self, node: Node) -> bool:
        """Whether a parameter not yet drawn can give this part any size."""
        if not isinstance(node, Call):
            return self.unknown(node)
        if node.op in ("*", "/", "neg", "sqrt", "abs"):
            return any(map(self.scalable, node.args))
        if node.op in ("+", "-"):
            return all(map(self.scalable, node.args))
        return self.unknown(node) and (not self.varies(node) or (node.op == "**" and self.scalable(node.args[0])))

    def urgency(self, node: Node) -> tuple[bool, ...]:
        """Sort first the parts that are known, then those whose own form says most about their parameters."""
        shaped = any(isinstance(part, Call) and part.op not in ARITHMETIC and self.varies(part) for part in walk(node))
        return self.unknown(node), not shaped, not self.varies(node), self.scalable(node)

    def aim(self, node: Node, target: Array | None, angle: bool = False) -> None:
        """Draw the parameters of `node` so that it is near `target`, or with None takes a natural value."""
        curve, random = self.curve, self.random
        assert isinstance(curve, Expression)
        if not self.unknown(node) or all(curve.parameters[j] in self.values for j in curve.order):
            return
        if not isinstance(node, Call):
            value = random.pick(random.log_uniform(*_SIMILAR), self.blind()) if target is None else target
            self.values[str(node)] = self.assign(curve.parameters.index(str(node)), value)
        elif node.op in ("+", "-"):
            self._sum(_terms(node, 1), target, angle)
        elif node.op in ("*", "/", "neg"):
            self._product(_factors(node, 1), target, angle)
        elif node.op in ("**", "sqrt"):
            self._power(node.args[0], node.args[1] if node.op == "**" else 0.5, target)
        elif node.op in ("abs", "sign"):
            self.aim(node.args[0], target if node.op == "abs" else None)
        elif node.op == "where":
            for arg in node.args:
                self.aim(arg, target)
        elif len(node.args) == 2:  # comparisons, minimum and maximum turn where their arguments meet
            first, second = sorted(node.args, key=self.urgency)
            self.aim(first, target if node.op in ("minimum", "maximum") else None)
            level: Any = self.at_row(evaluate(first, self.values)) if not self.unknown(first) else None
            self.aim(second, None if np.ndim(level) == 0 and not level else level * random.uniform(0.999, 1.001))
        elif node.op in ("sin", "cos", "tan") and self.varies(node):
            self.aim(node.args[0], self._sweep(node.args[0]), angle=True)
        elif node.op in _INVERSES and target is not None and not self.varies(node):
            self.aim(node.args[0], _INVERSES[node.op](target))
        elif node.op.startswith("log"):
            self.aim(node.args[0], random.log_uniform(*_DECADE))
        else:
            self.aim(node.args[0], random.sign(_DECAYING if node.op == "exp" else 0.5) * self._order_one())

    def _sweep(self, angle: Node) -> Array:
        """Draw how far an angle turns across the data: at random, or as at a peak of the periodogram."""
        random, spectrum = self.random, next(self.spectra[name] for name in names(angle) if name in self.spectra)
        members = np.arange(len(spectrum.peaks)).repeat(len(self.kept) // len(spectrum.peaks))[:, None]
        rank = random.log_uniform(1, spectrum.peaks.shape[1] + 1).astype(int) - 1
        peak = 2 * np.pi * spectrum.peaks[members, rank] * random.pick(*_HARMONICS)
        top = 2 * np.pi * spectrum.nyquist[members]
        return random.pick(random.log_uniform(1, top), random.log_uniform(top / 16, top), peak, peak)

    def _order_one(self) -> Array:
        random = self.random
        return random.pick(
            random.log_uniform(*_BENDING), random.log_uniform(*_BENDING), random.log_uniform(*_BENDING_WIDE)
        )

    def _power(self, base: Node, exponent: Node, target: Array | None) -> None:
        random = self.random
        if self.varies(exponent) and not self.unknown(base):
            size = self.at_row(np.log(evaluate(base, self.values)))
            return self.aim(exponent, random.sign() * self._order_one() / size)
        self.aim(exponent, random.sign(_NEGATIVE_POWER) * random.log_uniform(*_EXPONENTS))
        if self.unknown(exponent):
            return None
        power = self.at_row(evaluate(exponent, self.values))
        if self.varies(exponent):
            target = np.exp(random.sign(_DECAYING) * self._order_one())
        return self.aim(base, None if target is None else np.abs(target) ** (1 / power))

    def _product(self, factors: list[tuple[Node, int]], target: Array | None, angle: bool) -> None:
        random = self.random
        factors = sorted(factors, key=lambda factor: self.urgency(factor[0]))
        # The factor that meets the target is the plainest of those that can; the others go their own way.
        able = [i for i, (node, _) in enumerate(factors) if self.scalable(node)]
        last, power = factors.pop(able[-1] if able else -1)
        for node, _ in factors:
            self.aim(node, None)
        if target is None or any(self.unknown(node) for node, _ in factors):
            return self.aim(last, None)
        rest: Any = 1.0
        for node, sign in factors:
            rest = rest * evaluate(node, self.values) if sign > 0 else np.divide(rest, evaluate(node, self.values))
        size = self.at_row(rest)
        if np.ndim(rest) and rest.shape[-1] > 1:
            # Far from zero, as calendar years are, it is the change between rows that matters.
            change = np.copysign(size - self.at_row(rest), size)
            size = (
                np.ptp(rest, axis=-1, keepdims=True)
                if angle
                else random.pick(size, np.where(change == 0, size, change))
            )
        return self.aim(last, (target / size) ** power, angle)

    def _sum(self, terms: list[tuple[Node, int]], target: Array | None, angle: bool) -> None:
        random = self.random
        total: Any = None
        for node, sign in sorted(terms, key=lambda term: self.urgency(term[0])):
            if self.unknown(node):
                wanted = target if total is None else self._balance(total, target, angle, self.varies(node))
                self.aim(node, None if wanted is None else wanted * (sign if total is not None else 1), angle)
                if total is None and target is not None and not angle:
                    target = target * random.sign()
            if not self.unknown(node):
                total = sign * evaluate(node, self.values) + (0 if total is None else total)

    def _balance(self, total: Any, target: Array | None, angle: bool, varies: bool) -> Array | None:
        """Return a value for a term that is added to `total`."""
        random = self.random
        if angle:
            return target if varies else random.uniform(-np.pi, np.pi) - self.at_row(total)
        similar = (
            self.at_row(total)
            * random.sign(_NEGATIVE_PARAMETER)
            * random.pick(random.log_uniform(*_SIMILAR), random.log_uniform(*_DISSIMILAR))
        )
        if np.ndim(total) == 0 or total.shape[-1] == 1:
            return similar if target is None else random.pick(similar, target - total)
        crossing = -self.at_row(total, focused=True)
        low, high = total.min(-1, keepdims=True), total.max(-1, keepdims=True)
        gap = (high - low) * random.log_uniform(*_OUTSIDE)
        outside = random.pick(gap - low, gap - low, -gap - high)
        nudged = crossing + (high - low) * random.uniform(-0.01, 0.01)
        if target is not None:
            return random.pick(nudged, target + crossing, target + crossing, outside, similar)
        return random.pick(nudged, nudged, nudged, outside, similar)


def _terms(node: Node, sign: int) -> list[tuple[Node, int]]:
    if isinstance(node, Call) and node.op in ("+", "-"):
        return _terms(node.args[0], sign) + _terms(node.args[1], sign if node.op == "+" else -sign)
    return [(node, sign)]


def _factors(node: Node, power: int) -> list[tuple[Node, int]]:
    if isinstance(node, Call) and node.op in ("*", "/"):
        return _factors(node.args[0], power) + _factors(node.args[1], power if node.op == "*" else -power)
    if isinstance(node, Call) and node.op == "neg":
        return [(-1.0, 1), *_factors(node.args[0], power)]
    return [(node, power)]


def propose(
    curve: Curve,
    block: Block,
    random: CommonRandomNumbers,
    kept: Array,
    bounds: Array | None,
    focus: Array,
    spectra: dict[str, Spectrum] | None = None,
) -> Array:
    """Return parameters, ``(draws, p)``, of which the affine ones are arbitrary.

    Parameters
    ----------
    block : Block
        The rows of each draw, sorted by the first column, with any padding last.
    kept : ndarray, (draws, p)
        Values to keep; NaN where one is to be drawn.
    focus : ndarray, (draws, 1)
        The row at which to put a peak, a step or a corner.
    spectra : dict, optional
        The members' periodograms along each column that is in an angle. By default, those of the first response.
    """
    proposer = _Proposer(curve, block, random, kept, bounds, focus)
    drawn: Any = ()
    if isinstance(curve, Expression):
        drawn = proposer.values
        drawn.update(zip(curve.columns, curve.arguments(kept[:, :0], block.x), strict=True))
        first = block.members(0)
        proposer.spectra = periodograms(curve, first, first.y[None]) if spectra is None else spectra
        proposer.aim(curve.tree, proposer.at_row(block.y))
    for j in np.flatnonzero(~curve.affine).tolist():
        if not drawn:
            proposer.assign(j, proposer.blind())
        elif len(kept):
            proposer.assign(
                j, np.where(random.uniform() < _BLIND_FRACTION, proposer.blind(), proposer.params[:, j, None])
            )
    return proposer.params
