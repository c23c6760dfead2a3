"""The marginal likelihood by adaptive quadrature (Liu and Pierce 1994; Pinheiro and Bates 1995).

Each group's nodes are centred on the mode of its standardised effects, and scaled by the curvature there. Its score
is the posterior mean of the ordinary score (Fisher's identity), which needs no second derivatives.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import weigh
from nlinfer.core.loss import Derivatives
from nlinfer.core.threads import stop_if_interrupted
from nlinfer.inference.mixed.laws import Law, weighted
from nlinfer.inference.mixed.predictors import Predictor
from nlinfer.inference.mixed.rules import Rule
from nlinfer.inference.mixed.stacks import Stack, cross_product, log_determinant, product, tile, whitener

#: A mode is found when the next step is under a thousandth of a posterior standard deviation. Nodes need no more.
_MODE_TOLERANCE = 1e-6
_MODE_ITERATIONS = 40
#: A Gauss-Newton step is stretched or shrunk within this range, as the last one fell short or overshot.
_STEP_RANGE = (0.05, 2.0)
#: A curve can miss a group's feature altogether, as a narrow peak does. Other modes are sought from the best of this
#: many draws, spread this much wider than the effects, and one counts if its log-density is higher by the last.
_SEARCH_DRAWS, _SEARCH_SPREAD, _HIGHER = 256, 1.5, 0.5


class Parameters(NamedTuple):
    """The coefficients, the Cholesky factor of the effects' covariance, and the law's own parameters."""

    coefficients: Array
    factor: Array
    nuisance: Array


class Mode(NamedTuple):
    """Standardised effects, minus the log of their joint density, its gradient, and its curvature's `whitener`."""

    point: Array
    value: Array
    gradient: Array
    whitener: Array


class Integrals(NamedTuple):
    """Minus each group's log-likelihood, its derivatives in the `Parameters`, and where next to seek its mode."""

    value: Array
    in_coefficients: Array
    in_factor: Array
    in_nuisance: Array
    modes: Array


class Posterior(NamedTuple):
    """The normal approximation to each group's effects. The groups lie along the last axis.

    Attributes
    ----------
    modes, covariance : ndarray, (q, G) and (q, q, G)
    shift : ndarray, (q, p, G)
        The derivative of the modes in the coefficients.
    precision : ndarray, (q, q, G)
        Z'V^-1 Z: the inverse variance of the effects as the group's own rows would estimate them.
    """

    modes: Array
    covariance: Array
    shift: Array
    precision: Array


def _finite(values: Array) -> Array:
    """Clear what nodes outside the model's domain have left, whose weight is zero."""
    return values if np.isfinite(values.sum()) else np.where(np.isfinite(values), values, 0)


def _pieces(stack: Stack, copies: int) -> Iterator[slice]:
    """Yield as many groups at a time as stay in cache, with this many values of their effects."""
    width = max(thresholds.NODE_ENTRIES // (len(stack.block.y) * copies), 1)
    for first in range(0, len(stack.groups), width):
        stop_if_interrupted()
        yield slice(first, first + width)


@dataclass(frozen=True)
class Groups:
    """Stacked groups, with the predictor and the law of their rows. Callers silence NumPy's warnings."""

    stacks: list[Stack]
    predictor: Predictor
    law: Law

    @property
    def count(self) -> int:
        """The number of groups."""
        return sum(len(stack.groups) for stack in self.stacks)

    def _in_order(self, parts: Sequence[tuple[Array, ...]]) -> list[Array]:
        """Join what was found for the stacks' groups, in the order of their codes."""
        order = np.argsort(np.concatenate([stack.groups for stack in self.stacks]))
        return [np.concatenate(field, -1).take(order, -1) for field in zip(*parts, strict=True)]

    def _terms(self, at: Parameters, stack: Stack, eta: Array) -> Derivatives:
        return weighted(self.law.terms(stack.block, eta, at.nuisance), stack.present)

    def _joint(self, at: Parameters, stack: Stack, point: Array) -> Mode:
        eta, in_effects, _ = self.predictor.evaluate(at.coefficients, stack.block, at.factor @ point)
        terms = self._terms(at, stack, eta)
        z = (at.factor.T @ np.reshape(in_effects, (len(point), -1))).reshape(len(point), *eta.shape)
        value = terms.value.sum(0) + (point * point).sum(0) / 2
        curvature = np.einsum("img,jmg->ijg", z * terms.information, z) + np.eye(len(point))[..., None]
        gradient = np.einsum("img,mg->ig", z, terms.slope) + point
        sound = np.isfinite(value + gradient.sum(0) + curvature.sum((0, 1)))
        return Mode(point, np.where(sound, value, np.inf), gradient, whitener(curvature))

    def _mode(self, at: Parameters, stack: Stack, start: Array) -> Mode:
        """Run Gauss-Newton on every group at once, each with a step length of its own."""
        mode = self._joint(at, stack, start)
        if np.isinf(mode.value).any():
            mode = self._joint(at, stack, np.where(np.isinf(mode.value), 0, start))
        length = np.ones(len(stack.groups))
        for iteration in range(_MODE_ITERATIONS):
            whitened = np.einsum("ijg,jg->ig", mode.whitener, mode.gradient)
            decrement = (whitened * whitened).sum(0)
            # Every group takes one step, so that its mode follows even the least change of the parameters.
            if iteration and not (decrement * length > _MODE_TOLERANCE).any():
                break
            step = -np.einsum("jig,jg->ig", mode.whitener, whitened)
            trial = self._joint(at, stack, mode.point + length * step)
            better = trial.value <= mode.value
            secant = length * decrement / (decrement + (trial.gradient * step).sum(0))
            length = np.where(better, np.where(secant > 0, secant, 1).clip(*_STEP_RANGE), length / 4)
            mode = trial if better.all() else Mode(*(np.where(better, *pair) for pair in zip(trial, mode, strict=True)))
        return mode

    def _tiled(self, stack: Stack, copies: int) -> Stack:
        """Repeat what the law reads, for several values of each group's effects."""
        block = stack.block.map(lambda values: tile(values, copies), lambda x: tile(x[self.law.design_rows], copies))
        return Stack(stack.groups, block, None if stack.present is None else tile(stack.present, copies))

    def _best_draw(self, at: Parameters, stack: Stack, draws: Array) -> Array:
        """Return the one of `draws`, ``(q, K)``, at which each group's joint density is highest."""
        count, copies = len(stack.groups), draws.shape[1]
        eta = self.predictor.evaluate(at.coefficients, stack.block, (at.factor @ draws).repeat(count, 1)).eta
        values = self._terms(at, self._tiled(stack, copies), eta).value.sum(0).reshape(copies, count)
        return draws[:, np.nan_to_num(values + (draws**2).sum(0)[:, None] / 2, nan=np.inf).argmin(0)]

    def higher_modes(self, at: Parameters, starts: Array) -> Array | None:
        """Search the whole range of the effects, and return new starts if some group has a higher peak than it had."""
        draws = _SEARCH_SPREAD * np.random.default_rng(0).standard_normal((len(starts), _SEARCH_DRAWS))
        found, improved = starts.copy(), False
        for stack in self.stacks:
            best = np.hstack([self._best_draw(at, stack.take(some), draws) for some in _pieces(stack, _SEARCH_DRAWS)])
            old, new = (self._mode(at, stack, point) for point in (starts[:, stack.groups], best))
            higher = new.value < old.value - _HIGHER
            found[:, stack.groups[higher]], improved = new.point[:, higher], improved or bool(higher.any())
        return found if improved else None

    def _integrate(self, at: Parameters, stack: Stack, mode: Mode, rule: Rule) -> tuple[Array, ...]:
        """Return the `Integrals` of some groups, without the law's constant."""
        size, copies = rule.nodes.shape
        shape = (copies, len(stack.groups))
        points = mode.point[:, None] + rule.nodes.T @ mode.whitener.transpose(1, 0, 2)
        effects = at.factor @ points.reshape(size, -1)
        eta, in_effects, in_typical = self.predictor.evaluate(at.coefficients, stack.block, effects, in_typical=True)
        _, block, present = self._tiled(stack, copies)
        value, slope, in_nuisance = self.law.scores(block, eta, at.nuisance)

        joint = weigh(value, present).sum(0).reshape(shape) + (points * points).sum(0) / 2
        joint = np.where(np.isfinite(joint), joint, np.inf)
        logs = rule.log_weights[:, None] - joint
        highest = logs.max(0)
        masses = np.exp(logs - highest)
        total = masses.sum(0)
        masses = weigh((masses / total).ravel(), present)

        def expected(values: Array) -> Array:
            return _finite(values).reshape(-1, *shape).sum(1)

        slope = _finite(slope * masses)
        designs = zip(self.predictor.designs(stack.block), in_typical, strict=True)
        in_coefficients = [np.einsum("kmg,mg->kg", design, expected(slope * part)) for design, part in designs]
        pulls = _finite(np.array([np.einsum("mn,mn->n", slope, part) for part in in_effects]))
        # A node that beats the mode has found a higher peak, from which the next search starts.
        best = np.take_along_axis(points, joint.argmin(0)[None, None], 1)[:, 0]
        return (
            -(highest + np.log(total) + log_determinant(mode.whitener)),
            np.concatenate(in_coefficients),
            np.einsum("ikg,jkg->ijg", pulls.reshape(size, *shape), points),
            np.reshape([expected(part * masses).sum(0) for part in in_nuisance], (-1, shape[1])),
            np.where(joint.min(0) < mode.value, best, mode.point),
        )

    def integrals(self, at: Parameters, rule: Rule, starts: Array) -> Integrals:
        """Integrate every group's effects out, seeking their modes from `starts`, ``(q, G)``."""
        parts, constants = [], []
        for stack in self.stacks:
            mode = self._mode(at, stack, starts[:, stack.groups])
            for some in _pieces(stack, len(rule.log_weights)):
                parts.append(self._integrate(at, stack.take(some), Mode(*(part[..., some] for part in mode)), rule))
            constant = self.law.constant_and_scores(stack.block, at.nuisance)
            constants.append((weigh(constant, stack.present).sum(1),))
        found, (constant,) = Integrals(*self._in_order(parts)), self._in_order(constants)
        return found._replace(value=found.value + constant[0], in_nuisance=found.in_nuisance + constant[1:])

    def posterior(self, at: Parameters, starts: Array, basis: Array) -> tuple[Posterior, Array]:
        """Return the `Posterior`, and the linearised model's information about the directions in `basis`."""
        parts, information = [], np.zeros((len(basis),) * 2)
        for stack in self.stacks:
            mode = self._mode(at, stack, starts[:, stack.groups])
            eta, x, z = self.predictor.linearize(at.coefficients, stack.block, at.factor @ mode.point)
            weights = self._terms(at, stack, eta).information
            zz, zx = (np.einsum("img,jmg->ijg", z * weights, part) for part in (z, x))
            root = np.einsum("ijg,kj->ikg", mode.whitener, at.factor)
            covariance, shrunk = cross_product(root, root), product(root, zz)
            parts.append(
                (at.factor @ mode.point, covariance, -product(covariance, zx), zz - cross_product(shrunk, shrunk))
            )
            whole = basis @ (x * np.sqrt(weigh(np.ones(eta.shape), weights))).reshape(len(x), -1)
            absorbed = basis @ product(root, zx).transpose(1, 0, 2).reshape(len(x), -1)
            information += whole @ whole.T - absorbed @ absorbed.T
        return Posterior(*self._in_order(parts)), information
