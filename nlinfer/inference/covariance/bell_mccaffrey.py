"""Degrees of freedom for the HC2 and CR2 sandwiches (Bell and McCaffrey 2002; Pustejovsky and Tipton 2018).

They follow from a test's "variance": the summed variance of the entries of its standardised sandwich, under
independent errors of constant variance. Each unit adds a term of its own, and each pair of units a cross term.
A unit's own term over one less its leverage bounds both, and for a light unit that bound is as good as exact.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import dot, gram, matvec, transpose, weigh
from nlinfer.core.rows import Block
from nlinfer.inference.covariance.base import unit_length
from nlinfer.inference.covariance.cluster_blocks import SamplingUnits, Stack
from nlinfer.inference.whitening import leverage_factor

#: A bound within this much of the variance of one contrast fixes its critical value to a thousandth.
SLACK = 4e-4
#: Choosing among fewer units than this saves nothing.
_FEW_UNITS = 8
#: Beyond this many multiplications, a second of work, the light units of many predictions enter by one bound.
_ENVELOPE_COST = 3e8
#: With more entries than this in a unit, a matrix product for each repays rearranging them.
_BLAS_ENTRIES = 500
#: Tests are taken at least this many at a time, so that each reading of a wide design serves several.
_FEWEST_TESTS = 32


def _flat(stack: Stack) -> Array:
    return stack.x.reshape(*stack.x.shape[:2], -1)


def _loadings(directions: Array, stack: Stack) -> Array:
    """Return each row's part in each direction, ``(batch, tests, q, k, g)``."""
    batch, tests, q, size = directions.shape
    return (directions.reshape(batch, tests * q, size) @ _flat(stack)).reshape(batch, tests, q, *stack.x.shape[2:])


def _term(parts: Array) -> Array:
    """Return ``|D|^2 + trace(D)^2`` for each unit's q-by-q Gram matrix D of `parts`, ``(batch, tests, q, k, g)``."""
    q, length = parts.shape[2:4]
    trace = np.einsum("btqkg,btqkg->btg", parts, parts)
    trace *= trace
    if min(q, length) == 1:
        return np.add(trace, trace, out=trace)
    units = np.ascontiguousarray(np.moveaxis(parts, -1, 2))
    return trace + (gram(units if q < length else transpose(units)) ** 2).sum((-1, -2))


def _ceiling(stack: Stack) -> Array:
    """Return the factor that lifts each unit's own term to its bound, ``(batch, g)``."""
    return leverage_factor(stack.hat).max(1)


def _counted_ceiling(stack: Stack) -> Array:
    return weigh(_ceiling(stack), stack.copies)


def _copies(stack: Stack) -> Array:
    return np.ones(stack.y.shape[-1]) if stack.copies is None else stack.copies


def light_variance(directions: Array, stacks: Iterable[Stack]) -> Array:
    """Return the part of the variance, ``(batch, tests)``, that the light ones of `stacks` give."""
    total = np.zeros(directions.shape[:2])
    for stack in stacks:
        if stack.heavy:
            continue
        if directions.shape[2] > 1 or stack.y.shape[1] > 1:
            total += matvec(_term(_loadings(directions, stack)), _counted_ceiling(stack))
            continue
        # The term is twice a fourth power. Six digits are plenty, and the factor keeps them clear of underflow.
        parts = (1e4 * directions[:, :, 0]).astype(np.float32) @ _flat(stack).astype(np.float32)
        np.square(np.square(parts, out=parts), out=parts)
        total += 2e-16 * matvec(parts, _counted_ceiling(stack).astype(np.float32))
    return total


def _light_pass(directions: Array, block: Block, stacks: list[Stack]) -> Array:
    return np.concatenate([light_variance(part, stacks) for part in _split(directions, block.y.size)], 1)


def _envelope_pass(block: Block, stacks: list[Stack]) -> Array | float:
    light = (stack for stack in stacks if not stack.heavy)
    return sum(
        gram(_flat(stack), np.tile(2 * stack.hat[:, 0] * _counted_ceiling(stack), stack.x.shape[2])) for stack in light
    )


def _split(directions: Array, numbers: int) -> list[Array]:
    """Split the tests so that `numbers` for each of their directions stay within the cache."""
    length = max(_FEWEST_TESTS if len(directions) == 1 else 1, 2**18 // max(numbers * directions.shape[2], 1))
    return [directions[:, start : start + length] for start in range(0, directions.shape[1], length)]


def _exact(stacks: list[Stack], directions: Array) -> Array:
    """Return the variance of heavy units. The cross terms are summed by parameter or by unit, whichever are fewer."""
    batch, tests, q, size = directions.shape
    total, parts_of_scores = np.zeros((batch, tests)), []
    for stack in stacks:
        loadings = _loadings(directions, stack)
        inflated = loadings * np.sqrt(leverage_factor(stack.hat))[:, None, None]
        # The products below also pair each unit with itself, so that is taken out here.
        own = _term(loadings) - _term(inflated * np.sqrt(np.abs(stack.hat))[:, None, None])
        if stack.copies is not None:
            copies = stack.copies.reshape(-1, 1, own.shape[-1])
            own, inflated = own * copies, inflated * np.sqrt(copies)[:, None, None]
        total += own.sum(-1)
        by_blas = stack.x.shape[1] * stack.x.shape[2] > _BLAS_ENTRIES
        parts_of_scores.append(np.einsum("btqkg,bpkg->btqpg", inflated, stack.x, optimize=by_blas))
    scores = parts_of_scores[0] if len(parts_of_scores) == 1 else np.concatenate(parts_of_scores, -1)
    if q == 1 and scores.shape[-1] < size:
        return total + 2 * (gram(transpose(scores[:, :, 0])) ** 2).sum((-1, -2))
    for s in range(q):
        products = scores[:, :, s:] @ transpose(scores[:, :, s : s + 1])
        total += (products * (products + transpose(products))).sum((-1, -2)) @ np.minimum(np.arange(1, q - s + 1), 2)
    return total


def _exact_in_parts(stacks: list[Stack], directions: Array) -> Array:
    batch, _, _, size = directions.shape
    units = sum(stack.y.shape[-1] for stack in stacks)
    parts = _split(directions, batch * size * (units + min(size, units)))
    return np.concatenate([_exact(stacks, part) for part in parts], 1)


def _as_members(stack: Stack, chosen: Array) -> Stack:
    x, y, hat = (np.moveaxis(part[0].take(chosen, -1), -2, 0) for part in stack[:3])
    return Stack(x, y, hat, True, None if stack.copies is None else stack.copies[chosen])


def _dominant(stacks: list[Stack], directions: Array) -> Array:
    """Return a single fit's variance, with each test's dominant units exact and the others at their bound.

    A test of one level among many rests on that level's few units, so this costs far less than `_exact`.
    """
    _, tests, q, _ = directions.shape
    allowance = SLACK * q * (q + 1) / len(stacks)
    total, kept = np.zeros(tests), []
    for stack in stacks:
        ceiling = _ceiling(stack)[0]
        terms = weigh(_term(_loadings(directions, stack))[0], stack.copies)
        slack = terms * np.maximum(ceiling - 1, 0)
        units = len(ceiling)
        # The units of least slack stay at their bound for as long as the allowance lasts.
        bounded = 0 if units < _FEW_UNITS else units
        if bounded and not slack.sum(-1).max() <= allowance:
            bounded = np.count_nonzero(np.sort(slack, -1).cumsum(-1) <= allowance, -1).min()
        bounded = bounded if 4 * bounded > 3 * units else 0  # gathering most of the units would cost more than it saves
        if bounded < units:
            chosen = np.argpartition(slack, bounded, -1)[:, bounded:]
            np.put_along_axis(terms, chosen, 0, -1)
            kept.append((stack, chosen))
        total += terms @ ceiling
    if not kept:
        return total[None]
    if sum(chosen.shape[1] for _, chosen in kept) == sum(stack.y.shape[-1] for stack, _ in kept):
        return total + _exact_in_parts([stack for stack, _ in kept], directions)
    entries = sum(stack.x[0, ..., 0].size * chosen.shape[1] for stack, chosen in kept)
    for index in np.array_split(np.arange(tests), min(tests * entries // 2**20 + 1, tests)):
        # Each test becomes a member of a batch, with its own units.
        own = [_as_members(stack, chosen[index]) for stack, chosen in kept]
        total[index] += _exact(own, directions[0, index, None])[:, 0]
    return total[None]


def _join(stacks: list[Stack]) -> Stack:
    x, y, hat = (np.concatenate([stack[i] for stack in stacks], -1) for i in range(3))
    counted = any(stack.copies is not None for stack in stacks)
    return Stack(x, y, hat, True, np.concatenate(list(map(_copies, stacks))) if counted else None)


def _merge(stacks: Iterable[Stack]) -> list[Stack]:
    """Join the heavy stacks of equal depth."""
    by_depth: dict[int, list[Stack]] = {}
    for stack in stacks:
        by_depth.setdefault(stack.y.shape[1], []).append(stack)
    return [alike[0] if len(alike) == 1 else _join(alike) for alike in by_depth.values()]


class HotellingFreedom(ABC):
    """Satterthwaite's degrees of freedom for one contrast, and Hotelling's for joint tests (HTZ)."""

    description = "t with Bell-McCaffrey df"
    normal = False

    @abstractmethod
    def _variance(self, directions: Array, wanted: Array) -> Array | float:
        """Return the variance, ``(batch, wanted)``, of the `wanted` ones of the tests."""

    def __call__(self, directions: Array) -> tuple[Array, Array]:
        q = directions.shape[2]
        variance = np.full(directions.shape[:2], np.nan)
        wanted = np.flatnonzero(np.isfinite(directions).all((2, 3)).any(0))
        with np.errstate(all="ignore"):
            if len(wanted):
                variance[:, wanted] = self._variance(directions, wanted)
            eta = q * (q + 1) / variance
            return eta - q + 1, (eta - q + 1) / eta

    def of_trace(self, directions: Array) -> float:
        # The variance is the variance of the trace for rows, and a bound on it for clusters.
        q = len(directions)
        return 2 * (self(directions[None, None])[0].item() + q - 1) / (q * (q + 1))


@dataclass(frozen=True, eq=False)
class BellMcCaffrey(HotellingFreedom):
    """The degrees of freedom of any design, from its sampling units.

    Attributes
    ----------
    kept : list of Stack
        The heavy units, which stay in memory.
    light : SamplingUnits, optional
        Where to find the others, if there are any.
    known : (ndarray, ndarray), optional
        Directions whose `light_variance` was summed along with the meat, and that variance.
    """

    kept: list[Stack]
    light: SamplingUnits | None = None
    known: tuple[Array, Array] | None = None

    def _variance(self, directions: Array, wanted: Array) -> Array | float:
        return self._heavy_variance(directions[:, wanted]) + self._light_variance(directions, wanted)

    @cached_property
    def _heavy(self) -> list[Stack]:
        return _merge(self.kept)

    def _heavy_variance(self, directions: Array) -> Array | float:
        stacks, (batch, tests, q, size) = self._heavy, directions.shape
        if not stacks:
            return 0.0
        if q == 1 and size <= 24 and tests > 2 * size**2:
            first, second = np.triu_indices(size)
            pairs = (part[:, :, 0, first] * part[:, :, 0, second] for part in _split(directions, len(first)))
            return np.concatenate([dot(part @ self._quartic, part) for part in pairs], 1)
        units = sum(stack.y.shape[-1] for stack in stacks)
        if batch > 1 or tests * units * min(size, units) * size * q**2 < thresholds.EXACT_DF_COST:
            return _exact_in_parts(stacks, directions)
        rows = sum(stack.y[0].size for stack in stacks)
        return np.concatenate([_dominant(stacks, part) for part in _split(directions, rows)], 1)

    @cached_property
    def _quartic(self) -> Array:
        """The heavy variance of one contrast, as a quadratic form in the products of its entries."""
        batch, size = self._heavy[0].x.shape[:2]
        first, second = np.triu_indices(size)
        both = np.where(first == second, 1, 2)
        own, paired = np.zeros((batch, len(first), len(first))), np.zeros((batch, size**2, size**2))
        for whole in self._heavy:
            for index in np.array_split(np.arange(whole.y.shape[-1]), whole.y.shape[-1] // 1024 + 1):
                x, _, hat, _, copies = whole.take(index)
                inflation = leverage_factor(hat)
                plain, twice, once = (
                    np.einsum("bikg,bjkg->bijg", x * scale[:, None], x)
                    for scale in (inflation > 0, inflation * hat, np.sqrt(inflation))
                )
                own += gram(plain[:, first, second], copies) - gram(twice[:, first, second], copies)
                paired += gram(once.reshape(batch, size**2, -1), copies)
        tensor = paired.reshape(batch, *[size] * 4).swapaxes(2, 3)
        cross = (tensor[:, first, second] + tensor[:, second, first]).reshape(batch, len(first), -1) / 2
        return 2 * (own + gram(cross)) * np.outer(both, both)

    def _light_variance(self, directions: Array, wanted: Array) -> Array | float:
        if self.light is None:
            return 0.0
        chosen = directions[:, wanted]
        known, variance = self.known or (np.empty(0), np.empty(0))
        if known.shape == directions.shape and np.allclose(known[:, wanted], chosen, rtol=0, atol=1e-12):
            return variance[:, wanted]
        _, tests, q, size = chosen.shape
        if q == 1 and tests > size and tests * size * self.light.rows.count > _ENVELOPE_COST:
            return dot(chosen[:, :, 0] @ self._envelope, chosen[:, :, 0])
        return sum(self.light.map(partial(_light_pass, chosen)))

    @cached_property
    def _envelope(self) -> Array:
        """A quadratic form that bounds the light variance of any contrast, so that many need no further pass.

        It counts each unit's part of the contrast as its whole leverage, which is at most `LIGHT`. That
        widens a 95% interval by about one percent at most.
        """
        assert self.light is not None
        return np.asarray(sum(self.light.map(_envelope_pass)))


@dataclass(frozen=True)
class StackedFreedom:
    """Hotelling's degrees of freedom for `count` fits on one design, from the least of any restriction's own."""

    single: BellMcCaffrey
    count: int
    description = BellMcCaffrey.description
    normal = False

    def __call__(self, directions: Array) -> tuple[Array, Array]:
        batch, tests, q, _ = directions.shape
        pieces = unit_length(directions.reshape(batch, tests * q * self.count, 1, -1))
        eta = np.fmin.reduce(self.single(pieces)[0].reshape(batch, tests, -1), -1)
        return eta - q + 1, (eta - q + 1) / eta

    def of_trace(self, directions: Array) -> float:
        return self(directions[None, None])[0].item() + len(directions) - 1
