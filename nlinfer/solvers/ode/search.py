"""Multistart search for the parameters of differential equations, where each trial costs an integration.

Proposals are ranked on a few trajectories at a loose tolerance, and refined on the scale of their logarithms. Every
other round begins with the early times alone, before a wrong period can put an oscillation out of step. The effort was
set on the systems of tests/benchmarks/starts_ode.py.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import dot, gram, inverse, matvec, weigh
from nlinfer.core.ode.integrate import ROUGH
from nlinfer.core.ode.mean import Dynamics
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, row_weights, stratified_positions
from nlinfer.families.gaussian import Gaussian
from nlinfer.solvers.loop import State, choose, iterate
from nlinfer.solvers.ode.proposals import logarithms, propose

#: The search sees this many trajectories, or more if they hold fewer than the second number of rows a parameter.
_TRAJECTORIES, _ROWS_EACH = 3, 6
#: In each round: the proposals and those refined, for each parameter; those finished; and the steps of each stage.
_PROPOSALS, _REFINED, _FINISHED, _FIRST_STEPS, _FINAL_STEPS = 40, 4, 4, 7, 30
#: The fractions of the rows, from the earliest, that a round of growing horizons fits in turn.
_HORIZONS = (0.25, 0.4, 0.65)
#: The most rounds, and the most without gain: when the residuals look like noise, and when they show a pattern.
_ROUNDS, _PATIENCE, _PATIENCE_WITH_PATTERN = 16, 2, 7
#: Residuals whose serial correlation is this many standard errors show a pattern, as at a false optimum.
_PATTERN = 1.5
#: Losses within this fraction are one optimum, and a step that gains less than the second ends a rough fit.
_SAME_LOSS, _SETTLED = 3e-3, 1e-4
#: An approach ends with a step shorter than this, since exact steps follow.
_APPROACHED = 0.05
#: A finalist has at most this multiple of the best loss, and differs from the others by the second fraction.
_CONTENDING, _DISTINCT = 3, 0.2
#: A step changes no logarithm by more than this.
_LONGEST_STEP = 2.0
#: The damping's first, least and greatest values, and its factor after a failure or a success.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING, _DAMPING_FACTOR = 0.1, 1e-4, 1e3, 5


@dataclass(frozen=True)
class _RelativeStep:
    """Levenberg-Marquardt steps in the logarithms of the parameters, but for those marked `additive`.

    The ridge is proportional to the gradient's length, so it fades near an optimum. `affine` parameters have none.
    Once every step is shorter than `trusted`, it is taken unchecked, and is the last.
    """

    additive: Array
    affine: Array
    trusted: float = 0.0

    @classmethod
    def of(cls, curve: Dynamics) -> _RelativeStep:
        return cls(curve.affine | np.isin(curve.parameters, list(logarithms(curve))), curve.affine)

    def _measure(self, problem: Problem, params: Array) -> State:
        value, gradient, matrix = problem.derivatives(params)
        units = np.where(self.additive, 1, params)
        gradient, matrix = gradient * units, matrix * units[:, None] * units[..., None]
        value = np.where(np.isfinite(value + matrix.sum((1, 2))), value, np.inf)
        return {"params": params, "value": value, "gradient": gradient, "matrix": matrix}

    def begin(self, problem: Problem, params: Array) -> State:
        state = self._measure(problem, params)
        stuck, damping = np.isinf(state["value"]), np.full(len(params), _FIRST_DAMPING)
        return {**state, "damping": damping, "stuck": stuck, "converged": np.zeros(len(params), bool)}

    def advance(self, problem: Problem, state: State) -> State:
        params, gradient, damping = state["params"], state["gradient"], state["damping"]
        free = np.ones(params.shape, bool)
        if problem.bounds is not None:
            rising = gradient * np.where(self.additive, 1, params) < 0
            free = np.where(rising, params < problem.bounds[1], params > problem.bounds[0])
        gradient = gradient * free
        ridge = (damping * np.linalg.norm(gradient * ~self.affine, axis=-1))[:, None, None] * np.diag(~self.affine)
        step = -matvec(inverse((state["matrix"] + ridge) * free[:, None] * free[..., None]), gradient)
        step /= np.maximum(np.abs(step * ~self.affine).max(-1, keepdims=True) / _LONGEST_STEP, 1)
        moved = problem.clip(np.where(self.additive, params + step, params * np.exp(step)))
        if self.trusted and (np.abs(step * ~self.affine) < self.trusted).all():
            return {**state, "params": moved, "converged": np.ones(len(params), bool)}
        trial = self._measure(problem, moved)
        fall = 1 - trial["value"] / state["value"]
        damping = np.where(fall > 0, np.maximum(damping / _DAMPING_FACTOR, _LEAST_DAMPING), damping * _DAMPING_FACTOR)
        ends = {"converged": ~(np.abs(fall) > _SETTLED), "stuck": damping > _MOST_DAMPING}
        return {**choose(fall > 0, trial, state), "damping": damping, **ends}


def approach(problem: Problem, start: Array) -> Array:
    """Bring starts close to their optima by rough integrations, and by steps that cannot make a rate negative."""
    curve = problem.mean
    if not isinstance(curve, Dynamics) or curve.system.linear or problem.loss.robust:
        return start
    step = replace(_RelativeStep.of(curve), trusted=_APPROACHED)
    return iterate(replace(problem, mean=replace(curve, effort=ROUGH)), step, start, _FINAL_STEPS).params


def _arranged(curve: Dynamics, block: Block) -> Block:
    """Return the rows of a few trajectories that span the settings, in the order of setting and then time."""
    x = dict(zip(curve.columns, block.x, strict=False))
    others = [x[name] for name in curve.columns if name != curve.system.time]
    block = block.take(np.lexsort([block.y, x[curve.system.time], *others]))
    if curve.system.linear or not curve.system.columns:
        return block
    settings = block.x[[curve.columns.index(name) for name in curve.system.columns]]
    codes = np.unique(settings, axis=1, return_inverse=True)[1].ravel()
    count = codes.max() + 1
    wanted = max(_TRAJECTORIES, len(settings) + 2, _ROWS_EACH * curve.size * count // len(codes))
    chosen = np.union1d([0, count - 1], 1 + stratified_positions(max(count - 2, 0), wanted - 2))
    return block.take(np.flatnonzero(np.isin(codes, chosen)))


def _apart(first: Array, second: Array) -> Array:
    return np.asarray((np.abs(first - second) > _DISTINCT * np.abs(second)).any(-1))


def _distinct(params: Array, value: Array, count: int) -> tuple[Array, Array]:
    """Return the `count` best fits, with repeats last. An optimum may appear twice, if in two labellings."""
    order = np.argsort(value, kind="stable")
    params, value = params[order], value[order]
    fresh = np.diff(value, prepend=-np.inf) > _SAME_LOSS * value
    for first, *ties in np.split(np.arange(len(value)), np.flatnonzero(fresh)[1:]):
        others = [i for i in ties if np.isfinite(value[i]) and _apart(params[i], params[first])]
        fresh[others[:1]] = True
    order = np.argsort(~fresh, kind="stable")[:count]
    return params[order], value[order]


class _Search:
    """Least squares of a curve on one block of rows, roughly integrated."""

    def __init__(self, curve: Dynamics, block: Block, bounds: Array | None) -> None:
        self.curve, self.block, self.bounds = replace(curve, effort=ROUGH), _arranged(curve, block), bounds
        self.step = _RelativeStep.of(curve)

    def problem(self, block: Block) -> Problem:
        return Problem(self.curve, Gaussian(), LocalRows(block), self.bounds)

    def early(self, fraction: float) -> Block:
        """Return the earliest rows."""
        time = self.block.x[self.curve.columns.index(self.curve.system.time)]
        count = min(max(int(fraction * len(time)), 2 * self.curve.size), len(time))
        return self.block.take(np.flatnonzero(time <= np.sort(time)[count - 1]))

    def score(self, block: Block, params: Array) -> tuple[Array, Array]:
        """Move parameters inside the bounds, solve for the affine ones, and return them with their loss."""
        problem, affine = self.problem(block), np.flatnonzero(self.curve.affine).tolist()
        if self.bounds is not None:
            params = np.where((problem.clip(params) != params) & (problem.clip(-params) == -params), -params, params)
        params = problem.clip(params)
        if affine:
            fitted, basis = self.curve.slopes(params, block.x, affine)
            moments = matvec(basis, weigh(block.y - fitted, block.weights))
            params[:, affine] += matvec(inverse(gram(basis, block.weights)), moments)
            params = problem.clip(params)
        return params, np.fmin(problem.value(params), np.inf)

    def refine(self, block: Block, params: Array, steps: int, keep: int) -> tuple[Array, Array]:
        """Return the best of the fits that some steps reach."""
        end = iterate(self.problem(block), self.step, params, steps)
        return _distinct(end.params, end.value, keep)

    def round(self, seed: int, guess: Array, best: Array | None) -> tuple[Array, Array]:
        """Draw proposals, of which some keep part of the `best` fit so far, and refine the most promising."""
        rng, size = np.random.default_rng(seed), self.curve.size
        blocks = [self.early(fraction) for fraction in _HORIZONS] if seed % 2 else [self.block]
        params = propose(self.curve, blocks[0], guess, rng, _PROPOSALS * size)
        if best is not None and seed % 4 == 2:
            params = np.where(rng.random(params.shape) < 0.5, best, params)
        params, value = self.score(blocks[0], params)
        params = params[np.argsort(value, kind="stable")]
        # The best draws often share a basin, so half of those refined come from further down.
        half = _REFINED * size // 2
        params = params[np.r_[:half, np.geomspace(half, len(params) // 2, half).astype(int)]]
        for i, block in enumerate(blocks):
            params = self.refine(block, params, _FIRST_STEPS, _FINISHED if i == len(blocks) - 1 else half)[0]
        return self.refine(self.block, params, _FINAL_STEPS, _FINISHED)

    def patterned(self, params: Array) -> bool:
        """Whether neighbouring rows are missed alike."""
        residuals = (self.block.y - self.curve.value(params[None], self.block)[0]) * np.sqrt(row_weights(self.block))
        correlation = dot(residuals[1:], residuals[:-1]) / dot(residuals, residuals)
        return not correlation < _PATTERN / np.sqrt(len(residuals))

    def swapped(self, best: Array) -> tuple[Array, Array]:
        """Return the fits that are reached when two of the system's parameters change places, as two rates can."""
        inner = [self.curve.parameters.index(name) for name in self.curve.system.parameters]
        moves = [best]
        for a, b in combinations(inner, 2):
            moves.append(best.copy())
            moves[-1][[a, b]] = best[[b, a]]
        params, value = self.score(self.block, np.array(moves))
        params = params[np.argsort(value, kind="stable")[: _REFINED * self.curve.size]]
        end = iterate(self.problem(self.block), self.step, params, _FINAL_STEPS)
        return end.params, end.value


@np.errstate(all="ignore")
def search(curve: Dynamics, block: Block, bounds: Array | None, guess: Array) -> Array:
    """Return the best rough fits to one member's rows, ``(fits, p)``, the same on every run.

    They are the distinct optima, and any other labellings of the best. `guess`, ``(p,)``, is NaN where there is none.
    """
    searcher = _Search(curve, block, bounds)
    leaders, values = searcher.round(0, guess, None)
    # Residuals this small are the integrator's own error, whose pattern means nothing.
    floor = (10 * ROUGH.tolerance) ** 2 * dot(searcher.block.y**2, row_weights(searcher.block))
    idle = 0
    for seed in range(1, _ROUNDS):
        suspect = values[0] > floor and searcher.patterned(leaders[0])
        if idle >= (_PATIENCE_WITH_PATTERN if suspect else _PATIENCE):
            break
        params, value = searcher.round(seed, guess, leaders[0])
        idle = 0 if value[0] < values[0] * (1 - _SAME_LOSS) and values[0] > floor else idle + 1
        leaders, values = _distinct(np.vstack([leaders, params]), np.append(values, value), _FINISHED)
    params, value = searcher.swapped(leaders[0])
    params, value = np.vstack([leaders, params]), np.append(values, value)
    order = np.argsort(value, kind="stable")
    params, value = params[order], value[order]
    first = (_apart(params[:, None], params) | ~np.tri(len(params), k=-1, dtype=bool)).all(-1)
    # Other trajectories, or the true loss, may change the order, but will not save a fit that is far worse.
    return params[first & (value <= _CONTENDING * value[0] + floor)][: _FINISHED + 2]
