"""Random parameters at which a system's terms all matter within the times observed, whatever the units.

This is dimensional analysis with noise. The logarithm of a product's size is linear in those of the parameters and
the states, so each wish is a linear equation: a term changes its state on a time scale of the data, the terms of a sum
are alike, a function's argument is near one, and the curve is as large as the response. The wishes conflict, so each
draw weights them at random, and solves them by least squares.
"""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import Call, Node, calls, evaluate, names, walk
from nlinfer.core.ode.mean import Dynamics
from nlinfer.core.ode.system import JUMPS
from nlinfer.core.rows import Block

#: Standard deviations, in the logarithm, of two sizes that should be alike, and of two that should be the same.
_ALIKE, _SAME = 1.3, 0.4
#: The logarithm of a wish's weight varies this much, so that of two that conflict, one usually wins outright.
_WEIGHT_SPREAD = 2.5
#: The weights that make a wish a certainty, and that only settle what no other wish does.
_CERTAIN, _FAINT = 1e6, 1e-6
#: Orders of reaction and Hill coefficients.
_LEAST_POWER, _MOST_POWER = 0.5, 4
#: This fraction of the draws has random signs, each negative with the second chance. Most constants are positive.
_SIGNED, _NEGATIVE = 0.3, 0.4


def logarithms(curve: Dynamics) -> dict[str, float]:
    """Return the parameters that appear only as ``exp(p)`` or as ``10**p``, each with the logarithm of its base."""
    trees = (curve.tree, *curve.system.rates, *curve.system.initial)
    parts = [part for tree in trees for part in walk(tree)]
    found = {}
    for name in curve.parameters:
        for form, factor in ((Call("exp", (name,)), 1.0), (Call("**", (10.0, name)), np.log(10))):
            if parts.count(form) == parts.count(name):
                found[name] = factor
    return found


def _terms(node: Node) -> list[Node]:
    if isinstance(node, Call) and node.op in ("+", "-", "neg", "where"):
        return [term for arg in node.args[node.op == "where" :] for term in _terms(arg)]
    return [] if node == 0 else [node]


class _Wishes:
    """Equations for `count` draws. A size is ``(count, unknowns + 1)``: its coefficients, and then a constant."""

    def __init__(self, curve: Dynamics, block: Block, rng: np.random.Generator, count: int) -> None:
        self.rng, self.count, self.logarithms = rng, count, logarithms(curve)
        self.unknowns = [*curve.parameters, *curve.system.states]
        self.normal = np.zeros((count, len(self.unknowns) + 1, len(self.unknowns) + 1))
        self.columns = dict(zip(curve.columns, block.x, strict=False))
        self.typical = {name: self.at_random(values) for name, values in self.columns.items()}
        self.exponents: dict[str, Array] = {}

    def at_random(self, values: Array) -> Array:
        """Return the sizes of some of the `values` that are not zero."""
        sizes = np.abs(values[values != 0])
        return self.rng.choice(sizes, self.count) if len(sizes) else np.ones(self.count)

    def known(self, value: Array | float) -> Array:
        """Return the size of a number."""
        size = np.zeros((self.count, len(self.unknowns) + 1))
        size[:, -1] = np.nan_to_num(np.log(np.abs(value)), posinf=0, neginf=0)
        return size

    def wish(self, gap: Array, spread: float = _ALIKE, weight: Array | float = 1.0) -> None:
        """Ask for a difference of two sizes to be zero, give or take `spread`."""
        gap = gap.copy()
        gap[:, -1] += self.rng.normal(0, spread, self.count)
        weights = weight * self.rng.lognormal(0, _WEIGHT_SPREAD, self.count)
        self.normal += weights[:, None, None] * gap[:, None] * gap[:, :, None]

    def alike(self, nodes: list[Node], spread: float = _ALIKE) -> Array:
        """Ask for some parts to have one size, and return it."""
        sizes = [self.size(node) for node in nodes if node != 0] or [self.known(1.0)]
        for size in sizes[1:]:
            self.wish(size - sizes[0], spread)
        return np.array(sizes)[self.rng.integers(len(sizes), size=self.count), np.arange(self.count)]

    def size(self, node: Node) -> Array:
        """Return the size of a tree, having made the wishes within it."""
        if not isinstance(node, Call):
            if node not in self.unknowns:
                return self.known(self.typical[node] if isinstance(node, str) else node)
            size = self.known(1.0)
            size[:, self.unknowns.index(str(node))] = 1
            return size
        op, args = node
        if op in ("exp", "**") and args[-1] in self.logarithms:
            return self.size(args[-1])
        if op in ("*", "/"):
            return self.size(args[0]) + self.size(args[1]) * (1 if op == "*" else -1)
        if op in ("+", "-", "neg", "abs", "minimum", "maximum"):
            return self.alike(list(args))
        if op == "where":
            self.size(args[0])
            return self.alike(list(args[1:]))
        if op in ("**", "sqrt"):
            return self.size(args[0]) * np.reshape(self.exponent(args[1] if op == "**" else 0.5), (-1, 1))
        if op in JUMPS:
            self.alike(list(args), _SAME)
        else:
            for arg in args:
                self.wish(self.size(arg))
        return self.known(1.0)

    def exponent(self, node: Node) -> Array:
        """Draw the unknowns in an exponent, and return its value."""
        for name in names(node):
            if name not in self.exponents and name not in self.typical:
                self.exponents[name] = np.exp(self.rng.uniform(np.log(_LEAST_POWER), np.log(_MOST_POWER), self.count))
                self.wish(self.size(name) - self.known(self.exponents[name]), 0, _CERTAIN)
        return np.clip(np.nan_to_num(evaluate(node, self.typical | self.exponents)), -10, 10)

    def solve(self) -> Array:
        """Return the logarithms of the unknowns."""
        matrix = self.normal[:, :-1, :-1]
        ridge = (_FAINT + 1e-12 * matrix.max((1, 2)))[:, None, None] * np.eye(len(self.unknowns))
        return -np.linalg.solve(matrix + ridge, self.normal[:, :-1, -1:])[..., 0]


def propose(curve: Dynamics, block: Block, guess: Array, rng: np.random.Generator, count: int) -> Array:
    """Return parameters, ``(count, p)``, of which half keep the values in `guess` that are not NaN."""
    system, wishes = curve.system, _Wishes(curve, block, rng, count)
    time = wishes.columns[system.time]
    for state, rate, initial in zip(system.states, system.rates, system.initial, strict=True):
        for term in _terms(rate):
            wishes.wish(wishes.size(term) + wishes.known(wishes.at_random(time) / 2) - wishes.size(state))
        for switch in calls(rate, *JUMPS):
            wishes.size(switch)
        if initial != 0:
            # An unknown beginning may be a small seed, as of a culture or an epidemic.
            seed = np.where(rng.random(count) < 0.5, 1, wishes.at_random(block.y) / (np.abs(block.y).max() or 1))
            wishes.wish(wishes.size(initial) - wishes.size(state) - wishes.known(seed), _SAME)
    for term in _terms(curve.tree):
        height = np.maximum(wishes.at_random(block.y), wishes.at_random(block.y))
        wishes.wish(wishes.size(term) - wishes.known(height), _SAME, 10)
    kept = ~np.isnan(guess) & (np.arange(count) % 2 == 0)[:, None]
    factors = np.array([wishes.logarithms.get(name, np.nan) for name in curve.parameters])
    for j in np.flatnonzero(~np.isnan(guess) & (guess != 0)):
        value = guess[j] if np.isnan(factors[j]) else np.exp(factors[j] * guess[j])
        wishes.wish(wishes.size(curve.parameters[j]) - wishes.known(value), 0, _CERTAIN * kept[:, j])
    logs = wishes.solve()[:, : curve.size]
    negative = (rng.random((count, 1)) < _SIGNED) & (rng.random(logs.shape) < _NEGATIVE)
    params = np.where(np.isnan(factors), np.where(negative, -1, 1) * np.exp(logs), logs / factors)
    return np.where(kept, guess, params)
