"""Newton's method for a linear predictor with absorbed effects.

Each step is a weighted least-squares fit, in which a `Projection` eliminates the effects (Frisch and Waugh 1933).
The design is first replaced by an orthonormal basis of what the effects leave of it, so that the normal equations of
later steps lose no digits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.effects import Factors, Projection, reciprocal
from nlinfer.core.linalg import EPS, gram, inflation, inverse, orthogonalize, qr_factor, times, weigh, whiten
from nlinfer.core.loss import Loss
from nlinfer.core.rows import Block, add_up
from nlinfer.core.threads import parallel_map
from nlinfer.solvers.loop import Solution

T = TypeVar("T")

#: A fit has converged when a step moves it by this fraction of the residuals' length. That step is still taken.
TOLERANCE = 1e-8
ITERATIONS = 200
#: The accuracy of a projection, as a fraction of its column's length, and that which serves for a step.
PROJECTED, _STEP_ACCURACY = 1e-12, 1e-5
#: A column is explained if less than this fraction of its spread is left, or the second fraction of its size.
_EXPLAINED, _ROUNDED = 1e-8, 1e-13
#: A Gram matrix that magnifies rounding by less than this still leaves ten digits.
_MOST_INFLATION = 1e6
#: Rounding may add up to this many times that of the predictor alone.
_MARGIN = 1e3
#: A step may raise the loss by this fraction, which is rounding, and is halved at most this often.
_NO_WORSE, _HALVINGS = 1e-10, 60
#: A step under this fraction of the residuals' length that still moves a row's predictor by as much is suspect.
_DRIFT = 1e-3
#: Such a step separates if it moves no row against its boundary by more than this fraction of its largest move.
_AGAINST = 1e-6
#: Where a level's loss is flat, this fraction of the information stands in for its curvature.
_LEAST_CURVATURE = 1e-6
#: A matrix product repays rearranging its operands only beyond this many columns.
_FEW_COLUMNS = 20


def by_blocks(function: Callable[[slice], T], count: int) -> list[T]:
    """Apply `function` to stretches of `count` rows that stay in cache."""
    length = thresholds.BLOCK_ROWS[1] // 2
    return list(parallel_map(function, [slice(start, start + length) for start in range(0, count, length)]))


def narrow_gram(x: Array, weights: Array | None = None) -> Array:
    """Return the `gram` of one set of columns. For a few, a product with each in turn is several times quicker."""
    if len(x) > _FEW_COLUMNS:
        return gram(x, weights)
    matrix = np.empty((len(x), len(x)))
    for j, column in enumerate(x):
        matrix[j, : j + 1] = matrix[: j + 1, j] = x[: j + 1] @ weigh(column, weights)
    return matrix


def _at(values: Array | None, rows: slice) -> Array | None:
    return None if values is None else values[rows]


@dataclass(frozen=True)
class EffectsFit:
    """A fit whose predictor is ``params @ (x - shifts at the row's levels)``, plus its levels' effects and offset.

    Attributes
    ----------
    effects : ndarray, (levels,)
    shifts : ndarray, (p, levels)
        Each column's own fit by the effects, so also the rate at which they fall as its coefficient rises.
    whitener, null : ndarray, (p, p)
        As in `Estimate`, for what the effects leave of the design.
    weights : ndarray, (n,), optional
        The rows' working weights.
    separated, restart : ndarray, (n,), optional
        Marks rows that the fit was found to predict perfectly, and the predictor at which it therefore stopped.
    path : tuple of ndarray
        The effects beside ``params @ x`` at each iteration, if they were asked for.
    """

    solution: Solution
    effects: Array
    shifts: Array
    whitener: Array
    null: Array
    weights: Array | None
    rounding: float
    separated: Array | None = None
    restart: Array | None = None
    path: tuple[Array, ...] = ()


def _independent(x: Array, weights: Array | None, floors: Array) -> tuple[Array, Array]:
    """Return a whitener and a null space of columns, each of which is known only to within its floor."""
    if not len(x):
        return np.eye(0), np.eye(0)
    (matrix,) = add_up(by_blocks(lambda rows: (narrow_gram(x[:, rows], _at(weights, rows)),), x.shape[1]))
    whitener = whiten(matrix[None])
    sound = whitener[0].diagonal().all() and inflation(whitener, matrix[None], None) < _MOST_INFLATION
    if sound and (np.abs(whitener[0]) @ floors < 1).all():
        return whitener[0], np.zeros(matrix.shape)
    root = None if weights is None else np.sqrt(weights)
    triangle = qr_factor(np.vstack(by_blocks(lambda rows: qr_factor(weigh(x[:, rows], _at(root, rows)).T), x.shape[1])))
    live = np.ones(len(x), bool)
    while True:
        whitener = orthogonalize((triangle * live)[None], PROJECTED)[0][0]
        noise = np.abs(whitener) @ floors >= 1
        if not noise.any():
            break
        live[noise.argmax()] = False
    null = np.zeros(matrix.shape)
    for j in np.flatnonzero(whitener.diagonal() == 0):
        earlier = whitener[:j]
        recipe = -earlier.T @ (earlier @ (triangle.T @ triangle[:, j]))
        null[j] = np.where(np.abs(recipe) * np.sqrt(matrix.diagonal()) > floors[j], recipe, 0)
        null[j, j] = 1
    return whitener, null


class _Point(NamedTuple):
    """The summed loss at some coefficients of the basis and some effects, with the basis's gradient and Gram matrix."""

    coefficients: Array
    effects: Array
    value: float
    gradient: Array
    matrix: Array


class _Newton:
    """One fit's work space. `weights` and `scores` belong to the point that was last evaluated."""

    def __init__(self, loss: Loss, block: Block, factors: Factors) -> None:
        self.loss, self.factors, self.count = loss, factors, len(block.y)
        self.design, self.block = block.x, block._replace(x=np.empty((0, self.count)))
        self.weights = block.weights if loss.quadratic else np.empty(self.count)
        self.scores = np.empty(self.count)

    def begin(self, start: Array | None) -> _Point:
        """Make the basis, and return the least-squares fit to a starting predictor."""
        loss, block, factors = self.loss, self.block, self.factors
        eta = loss.start(block) if start is None or loss.quadratic else start
        if not loss.quadratic:
            by_blocks(lambda rows: self._weigh(rows, eta[rows]), self.count)
        if start is None and not loss.quadratic:
            eta = eta - self.scores * reciprocal(np.asarray(self.weights))  # the working response
        target = eta if block.offset is None else eta - block.offset
        level = target.mean()
        target = np.subtract(target, level, out=self.scores)
        x = np.require(self.design[..., slice(None)], requirements="C")
        x = x.copy() if isinstance(self.design, np.ndarray) else x
        centres = x.mean(1)
        x -= centres[:, None]
        columns, weights = [*x, target], self.weights
        spreads = np.sqrt([weigh(column, weights) @ column for column in columns])
        root_total = np.sqrt(self.count if weights is None else weights.sum())
        self.rounding = float(EPS * (spreads[-1] + abs(level) * root_total))
        self.noise = _MARGIN * (self.rounding + EPS * root_total) * (root_total + spreads[-1])  # of the summed loss
        self.projection = Projection(factors, weights)
        sums = factors.sums(columns, [weights] * len(columns))
        fitted = self.projection.solve(sums, PROJECTED * spreads)
        self.shifts = fitted[:-1]

        def sweep(rows: slice) -> Array:
            x[:, rows] -= factors.at_rows(self.shifts, rows)
            return x[:, rows] @ weigh(target[rows] - factors.at_rows(fitted[-1], rows), _at(weights, rows))

        products = sum(by_blocks(sweep, self.count))
        floors = _EXPLAINED * spreads[:-1] + _ROUNDED * np.abs(centres) * root_total
        self.whitener, self.null = _independent(x, weights, floors)
        self.live = self.whitener.diagonal() != 0
        self.axes = self.whitener[self.live]
        self.basis, self.sums = x[: len(self.axes)], np.zeros((len(self.axes), factors.size))
        by_blocks(lambda rows: np.copyto(self.basis[:, rows], self.axes @ x[:, rows]), self.count)
        constant = np.zeros(factors.size)
        constant[factors.spans[factors.active[0]]] = 1
        self.shifts = self.shifts + np.outer(centres, constant)
        # Where the fit leaves the loss's domain, as an inverse link's may, it is drawn toward a constant.
        for fraction in 0.5 ** np.arange(_HALVINGS):
            point = self.evaluate(fraction * (self.axes @ products), level * constant + fraction * fitted[-1])
            if np.isfinite(point.value):
                break
        return point

    def _weigh(self, rows: slice, eta: Array) -> float:
        """Store the step weights and scores of some rows, and return their summed loss."""
        block = self.block.take(rows)
        terms = self.loss.derivatives(block, eta)
        self.scores[rows] = weigh(terms.slope, block.weights)
        if self.weights is not None and not self.loss.quadratic:
            weights = times(self.loss.weights(terms, "step_weights"), block.weights)
            self.weights[rows] = 1 if weights is None else weights
        return float(weigh(terms.value, block.weights).sum())

    def change(self, coefficients: Array, effects: Array, rows: slice = slice(None)) -> Array:
        """Return the predictor without its offset."""
        eta = self.factors.at_rows(effects, rows)
        eta += coefficients @ self.basis[:, rows]
        return eta

    def predictor(self, coefficients: Array, effects: Array, rows: slice = slice(None)) -> Array:
        """Return the predictor."""
        eta = self.change(coefficients, effects, rows)
        return eta if self.block.offset is None else eta + self.block.offset[rows]

    def evaluate(self, coefficients: Array, effects: Array) -> _Point:
        """Take the sums of one pass over the rows."""

        def part(rows: slice) -> tuple[float, Array, Array]:
            value, basis = self._weigh(rows, self.predictor(coefficients, effects, rows)), self.basis[:, rows]
            return value, basis @ self.scores[rows], narrow_gram(basis, _at(self.weights, rows))

        return _Point(coefficients, effects, *add_up(by_blocks(part, self.count)))

    def step(self, point: _Point, hold: bool) -> tuple[Array, Array, float]:
        """Return Newton's step in the coefficients and in the effects, and its length."""
        self.projection = Projection(self.factors, self.weights)
        sums = self.factors.sums([*self.basis, self.scores], [*[self.weights] * len(self.basis), None])
        lengths = np.sqrt(np.r_[point.matrix.diagonal(), 2 * abs(point.value)])
        fitted = self.projection.solve(sums, PROJECTED * lengths + self.rounding * EPS**0.5, _STEP_ACCURACY)
        self.sums, explained = sums[:-1], sums[:-1] @ fitted.T
        gradient = point.gradient - explained[:, -1]
        coefficients = np.zeros(len(gradient))
        if len(gradient) and not hold:
            coefficients -= inverse((point.matrix - explained[:, :-1])[None])[0] @ gradient
        squared = sums[-1] @ fitted[-1] - gradient @ coefficients
        return coefficients, -fitted[-1] - coefficients @ fitted[:-1], float(np.sqrt(abs(squared)))

    def search(self, point: _Point, coefficients: Array, effects: Array) -> _Point | None:
        """Halve a step until the loss is no worse."""
        limit = point.value + _NO_WORSE * abs(point.value) + self.noise
        for fraction in 0.5 ** np.arange(_HALVINGS):
            trial = self.evaluate(point.coefficients + fraction * coefficients, point.effects + fraction * effects)
            if trial.value <= limit:
                return trial
        return None

    def reach(self, coefficients: Array, effects: Array) -> float:
        """Return a bound on how far a step moves any row's predictor."""
        of_effects = sum(np.abs(effects[span]).max() for span in self.factors.spans)
        return float(of_effects + np.abs(coefficients) @ self._largest)

    @cached_property
    def _largest(self) -> Array:
        return np.maximum(self.basis.max(1), -self.basis.min(1))

    def drift(self, coefficients: Array, effects: Array) -> tuple[bool, Array | None]:
        """Say whether a short step still moves some rows far, and mark them if it is a separating direction."""
        moves = self.change(coefficients, effects)
        largest = max(moves.max(), -moves.min())
        side = self.loss.boundary(self.block) if largest > _DRIFT else None
        if side is None:
            return False, None
        toward = np.where(side == 0, -np.abs(moves), side * moves)
        return True, toward > _DRIFT * largest if toward.min() > -_AGAINST * largest else None

    def reweigh(self, point: _Point, observed: bool) -> tuple[Array, Array | None]:
        """Return the basis's fit by the effects at the optimum, with the rows' working weights there."""
        if self.loss.quadratic:
            return np.zeros((len(self.basis), self.factors.size)), self.weights
        working = self.weights
        if observed or not self.loss.fisher_scoring:
            eta = self.predictor(point.coefficients, point.effects)
            information = weigh(np.ones(self.count), self.loss.derivatives(self.block, eta).information)
            curvature = self.loss.curvature(self.block, eta) if observed else None
            weights = working = weigh(information, self.block.weights)
            if curvature is not None:
                weights = weigh(np.maximum(curvature, _LEAST_CURVATURE * information), self.block.weights)
            self.projection = Projection(self.factors, weights)
            self.sums = self.factors.sums(list(self.basis), [weights] * len(self.basis))
        return self.projection.solve(self.sums, PROJECTED * np.sqrt(point.matrix.diagonal())), working

    def finish(self, point: _Point, solution: Solution, observed: bool, exact: bool) -> EffectsFit:
        """Express the optimum in the design's own columns. Unless `exact`, the shifts are those of the start."""
        if not (exact and len(self.basis)):
            weights = self.weights
            return EffectsFit(solution, point.effects, self.shifts, self.whitener, self.null, weights, self.rounding)
        moved, weights = self.reweigh(point, observed)
        matrix = point.matrix - self.sums @ moved.T
        if weights is not self.weights:

            def part(rows: slice) -> Array:
                return narrow_gram(self.basis[:, rows] - self.factors.at_rows(moved, rows), _at(weights, rows))

            matrix = np.sum(by_blocks(part, self.count), 0)
        whitener, extra = np.zeros(self.whitener.shape), np.zeros(self.shifts.shape)
        whitener[self.live] = whiten(matrix[None])[0] @ self.axes
        extra[self.live] = np.linalg.solve(self.axes[:, self.live], moved) if moved.any() else 0
        extra[~self.live] = -self.null[~self.live] @ extra
        solution = replace(solution, converged=solution.converged & self.projection.converged)
        effects = point.effects + point.coefficients @ moved
        return EffectsFit(solution, effects, self.shifts + extra, whitener, self.null, weights, self.rounding)


@np.errstate(all="ignore")
def fit_effects(
    loss: Loss,
    block: Block,
    factors: Factors,
    start: Array | None = None,
    maxiter: int | None = None,
    tol: float | None = None,
    observed: bool = False,
    hold: bool = False,
    trace: bool = False,
) -> EffectsFit:
    """Minimise a smooth loss over the coefficients of ``block.x`` and the effects, from a `start` of the predictor.

    If `observed`, the shifts follow the loss's observed curvature, and not its information. If `hold`, the
    coefficients stay where the start has them. If `trace`, the fit keeps its `path`.
    """
    newton = _Newton(loss, block, factors)
    point = newton.begin(start)
    converged, separated = loss.quadratic and newton.projection.converged, None
    history, path = [], []

    def record(point: _Point) -> None:
        history.append((point.value, point.coefficients @ newton.axes))
        path.extend([point.effects - history[-1][1] @ newton.shifts] if trace else [])

    record(point)
    reach = 0.0
    for _ in range(0 if loss.quadratic or not np.isfinite(point.value) else maxiter or ITERATIONS):
        coefficients, effects, distance = newton.step(point, hold)
        length = np.sqrt(2 * abs(point.value))
        converged = distance <= (tol or TOLERANCE) * length + _MARGIN * newton.rounding
        # Steps toward a finite optimum shrink quickly, and those toward infinity do not.
        last, reach = reach, newton.reach(coefficients, effects) if loss.receding else 0
        if reach > _DRIFT and (converged or (reach > last / 2 and distance <= _DRIFT * max(length, 1))):
            drifting, separated = newton.drift(coefficients, effects)
            converged = converged and not drifting
        if converged:
            point = point._replace(coefficients=point.coefficients + coefficients, effects=point.effects + effects)
        trial = None if converged or separated is not None else newton.search(point, coefficients, effects)
        if trial is None:
            break
        record(point := trial)
    params, outcome = point.coefficients @ newton.axes, np.array([converged and np.isfinite(point.value)])
    method = "irls" if loss.fisher_scoring and not loss.quadratic else "newton"
    solution = Solution(
        params[None], np.array([point.value]), outcome, np.array([max(len(history) - 1, 1)]), history, method=method
    )
    fit = replace(newton.finish(point, solution, observed, exact=separated is None), path=tuple(path))
    if separated is None:
        return fit
    return replace(fit, separated=separated, restart=newton.predictor(point.coefficients, point.effects))
