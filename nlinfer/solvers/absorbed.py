"""Newton's method for a linear predictor with absorbed effects.

Each step is a weighted least-squares fit, in which a `Projection` eliminates the effects (Frisch and Waugh 1933).
The design is first replaced by an orthonormal basis of what the effects leave of it, so that the normal equations of
later steps lose no digits.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.effects import Factors, Levels, level_key
from nlinfer.core.linalg import (
    EPS,
    inflation,
    inverse,
    narrow_gram,
    orthogonalize,
    qr_factor,
    reciprocal,
    times,
    weigh,
    whiten,
)
from nlinfer.core.loss import Loss
from nlinfer.core.pieces import Piece, Pieces
from nlinfer.core.projection import Projection
from nlinfer.core.rows import Block, LocalRows, add_up
from nlinfer.solvers.effects_fit import Combination, EffectsFit, Separation, Start
from nlinfer.solvers.loop import Solution

#: A fit has converged when a step moves it by this fraction of the residuals' length. That step is still taken.
TOLERANCE = 1e-8
ITERATIONS = 200
#: The accuracy of a projection, as a fraction of its column's length.
PROJECTED = 1e-12
#: The accuracy that serves for a step.
_STEP_ACCURACY = 1e-5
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


def _independent(x: Array, weights: Array | None, pieces: Pieces, matrix: Array, floors: Array) -> tuple[Array, Array]:
    """Return a whitener and a null space of columns with this Gram `matrix`, each known only to within its floor."""
    if not len(x):
        return np.eye(0), np.eye(0)
    whitener = whiten(matrix[None])
    sound = whitener[0].diagonal().all() and inflation(whitener, matrix[None], None) < _MOST_INFLATION
    if sound and (np.abs(whitener[0]) @ floors < 1).all():
        return whitener[0], np.zeros(matrix.shape)

    def factor(piece: Piece) -> Array:
        return qr_factor(weigh(x[:, piece.rows], None if weights is None else np.sqrt(weights[piece.rows])).T)

    triangle = qr_factor(np.vstack(list(pieces.map(factor))))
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
    """The summed loss at some coefficients of the basis and some effects.

    Attributes
    ----------
    gradient, matrix : ndarray
        Those of the basis: the scores' products with it, and its weighted Gram matrix.
    sums : ndarray, (columns + 1, levels)
        The sums of the weighted basis, and last of the scores, in each level. Least squares needs none.
    """

    coefficients: Array
    effects: Array
    sums: Array
    value: float
    gradient: Array
    matrix: Array


class _Newton:
    """One fit's work space, with its own copy of the rows in the order of the factors' pieces.

    Attributes
    ----------
    basis : ndarray, (columns, n)
        The design, until `begin` overwrites it with the basis.
    weights : ndarray, (n,), optional
        Under least squares, the rows' own. Otherwise the step weights of the point that was last evaluated, until
        `finish` overwrites them.
    """

    projection: Projection

    def __init__(self, loss: Loss, rows: LocalRows, factors: Factors, start: Start | None) -> None:
        self.loss, self.factors, self.pieces = loss, factors, factors.pieces
        keys = {level_key(k) for k in range(len(factors.sizes))}

        def read(stretch: slice) -> Block:
            block = rows.take(stretch)
            extras = {name: values for name, values in block.extras.items() if name not in keys}
            if start is not None and not loss.quadratic:
                extras["start"] = start(block)
            return block._replace(clusters=None, extras=extras)

        block = self.pieces.arrange_rows(read)
        extras = dict(block.extras)
        self.basis, self._start = block.x, extras.pop("start", None)
        self.block = block._replace(x=np.empty((0, rows.count)), extras=extras)
        self.weights = block.weights if loss.quadratic else np.empty(rows.count)

    def _project(self, weights: Array | None) -> None:
        vars(self).pop("projection", None)  # so that its table is not held twice
        self.projection = Projection(self.factors, weights)

    def _target(self, piece: Piece) -> Array:
        """Return what the first step fits by least squares: a start or the working response, less any offset."""
        block = self.block.take(piece.rows)
        eta = self.loss.start(block) if self._start is None else self._start[piece.rows]
        if not self.loss.quadratic:
            scores = self._weigh(piece, eta)[1]
            if self._start is None:
                eta = eta - scores * reciprocal(np.asarray(piece.of(self.weights)))
        return eta if block.offset is None else eta - block.offset

    def _take_out_effects(self) -> tuple[float, Array, Array]:
        """Make the basis. Return the target's level, and the rest of its fit: by the basis, and by the effects."""
        x, weights = self.basis, self.weights
        centres, level = x.mean(1), self._target(self.pieces.pieces[0]).mean()

        def centre(piece: Piece, levels: Levels) -> tuple[list[Array], tuple[Array]]:
            x[:, piece.rows] -= centres[:, None]
            columns = [*x[:, piece.rows], self._target(piece) - level]
            weighted = [weigh(column, piece.of(weights)) for column in columns]
            return weighted, (np.array(list(map(np.dot, weighted, columns))),)

        def subtract(piece: Piece) -> tuple[Array, Array]:
            own, levels = x[:, piece.rows], self.factors.levels(piece)
            own -= levels.at_rows(fitted[:-1])
            left = self._target(piece) - level - levels.at_rows(fitted[-1])
            return own @ weigh(left, piece.of(weights)), narrow_gram(own, weigh(own, piece.of(weights)))

        sums, (squares,) = self.factors.sweep(centre, len(x) + 1)
        spreads, root_total = np.sqrt(squares), np.sqrt(self.pieces.count if weights is None else weights.sum())
        self.rounding = float(EPS * (spreads[-1] + abs(level) * root_total))
        self.noise = _MARGIN * (self.rounding + EPS * root_total) * (root_total + spreads[-1])  # of the summed loss
        self._project(weights)
        fitted = self.projection.solve(sums, PROJECTED * spreads)
        products, matrix = add_up(self.pieces.map(subtract))
        floors = _EXPLAINED * spreads[:-1] + _ROUNDED * np.abs(centres) * root_total
        self.whitener, self.null = _independent(x, weights, self.pieces, matrix, floors)
        self.live = self.whitener.diagonal() != 0
        self.axes = self.whitener[self.live]
        self.basis = x[: len(self.axes)]
        self.pieces.each(lambda piece: np.copyto(self.basis[:, piece.rows], self.axes @ x[:, piece.rows]))
        self.shifts = fitted[:-1] + np.outer(centres, self._constant)
        return level, self.axes @ products, fitted[-1]

    @cached_property
    def _constant(self) -> Array:
        """The effects that add one to every row."""
        constant = np.zeros(self.factors.size)
        constant[self.factors.spans[self.factors.active[0]]] = 1
        return constant

    def begin(self) -> _Point:
        """Make the basis, and return the least-squares fit to the starting predictor."""
        level, coefficients, effects = self._take_out_effects()
        self._start = None
        # Where the fit leaves the loss's domain, as an inverse link's may, it is drawn toward a constant.
        for fraction in 0.5 ** np.arange(_HALVINGS):
            point = self.evaluate(fraction * coefficients, level * self._constant + fraction * effects)
            if np.isfinite(point.value):
                break
        return point

    def _weigh(self, piece: Piece, eta: Array) -> tuple[float, Array]:
        """Store the step weights of a piece, and return its summed loss and its scores."""
        block = self.block.take(piece.rows)
        terms = self.loss.derivatives(block, eta)
        if self.weights is not None and not self.loss.quadratic:
            weights = times(self.loss.weights(terms, "step_weights"), block.weights)
            self.weights[piece.rows] = 1 if weights is None else weights
        return float(weigh(terms.value, block.weights).sum()), weigh(terms.slope, block.weights)

    def _change(self, coefficients: Array, effects: Array, piece: Piece, levels: Levels) -> Array:
        """Return a piece's predictor without its offset."""
        eta = levels.at_rows(effects)
        eta += coefficients @ self.basis[:, piece.rows]
        return eta

    def _predictor(self, coefficients: Array, effects: Array, piece: Piece, levels: Levels) -> Array:
        eta = self._change(coefficients, effects, piece, levels)
        return eta if self.block.offset is None else eta + self.block.offset[piece.rows]

    def evaluate(self, coefficients: Array, effects: Array) -> _Point:
        """Take the sums of one pass over the rows."""

        def part(piece: Piece, levels: Levels) -> tuple[list[Array], tuple[Any, ...]]:
            value, scores = self._weigh(piece, self._predictor(coefficients, effects, piece, levels))
            basis = self.basis[:, piece.rows]
            weighted = weigh(basis, piece.of(self.weights))
            columns = [] if self.loss.quadratic else [*weighted, scores]
            return columns, (value, basis @ scores, narrow_gram(basis, weighted))

        sums, rest = self.factors.sweep(part, 0 if self.loss.quadratic else len(self.basis) + 1)
        return _Point(coefficients, effects, sums, *rest)

    def step(self, point: _Point, hold: bool) -> tuple[Array, Array, float]:
        """Return Newton's step in the coefficients and in the effects, and its length."""
        self._project(self.weights)
        lengths = np.sqrt(np.r_[point.matrix.diagonal(), 2 * abs(point.value)])
        fitted = self.projection.solve(point.sums, PROJECTED * lengths + self.rounding * EPS**0.5, _STEP_ACCURACY)
        explained = point.sums[:-1] @ fitted.T
        gradient = point.gradient - explained[:, -1]
        coefficients = np.zeros(len(gradient))
        if len(gradient) and not hold:
            coefficients -= inverse((point.matrix - explained[:, :-1])[None])[0] @ gradient
        squared = point.sums[-1] @ fitted[-1] - gradient @ coefficients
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

    def drift(self, coefficients: Array, effects: Array) -> tuple[bool, Separation | None]:
        """Say whether a short step still moves some rows far, and mark them if it is a separating direction."""

        def toward(piece: Piece) -> Array:
            """Return how far each row moves toward its boundary. Any move of a row without one is against it."""
            moves = self._change(coefficients, effects, piece, self.factors.levels(piece))
            side = self.loss.boundary(self.block.take(piece.rows))
            return -np.abs(moves) if side is None else np.where(side == 0, -np.abs(moves), side * moves)

        ranges = np.array([(moves.min(), moves.max()) for moves in self.pieces.map(toward)])
        largest = np.abs(ranges).max()
        if not largest > _DRIFT:
            return False, None
        if not ranges.min() > -_AGAINST * largest:
            return True, None
        least = _DRIFT * largest
        rows, params = self.pieces.collect(lambda piece: toward(piece) > least, bool), coefficients @ self.axes
        direction = Combination(params / least, (effects - params @ self.shifts) / least, self.factors.spans)
        return True, Separation(self.pieces.restore(rows), direction)

    def _reweigh(self, point: _Point, observed: bool) -> tuple[Array, Array]:
        """Replace the step weights by the bread's. Return the basis's sums under them, and the working weights."""
        bread = np.asarray(self.weights)
        working = np.empty(len(bread)) if observed else bread

        def part(piece: Piece, levels: Levels) -> tuple[list[Array], tuple[()]]:
            block, eta = self.block.take(piece.rows), self._predictor(point.coefficients, point.effects, piece, levels)
            information = weigh(np.ones(len(eta)), self.loss.derivatives(block, eta).information)
            bread[piece.rows] = working[piece.rows] = weigh(information, block.weights)
            if observed and (curvature := self.loss.curvature(block, eta)) is not None:
                bread[piece.rows] = weigh(np.maximum(curvature, _LEAST_CURVATURE * information), block.weights)
            return list(self.basis[:, piece.rows] * bread[piece.rows]), ()

        sums = self.factors.sweep(part, len(self.basis))[0]
        self._project(bread)
        return sums, working

    def finish(self, point: _Point, solution: Solution, observed: bool, exact: bool) -> EffectsFit:
        """Express the optimum in the design's own columns. Unless `exact`, the shifts are those of the start."""
        weights = self.weights
        if not (exact and len(self.basis)):
            return EffectsFit(solution, point.effects, self.shifts, self.whitener, self.null, weights, self.rounding)
        moved, matrix = np.zeros((len(self.basis), self.factors.size)), point.matrix
        if not self.loss.quadratic:
            reweighed = observed or not self.loss.fisher_scoring
            sums, weights = self._reweigh(point, observed) if reweighed else (point.sums[:-1], weights)
            moved = self.projection.solve(sums, PROJECTED * np.sqrt(point.matrix.diagonal()))

            def part(piece: Piece) -> Array:
                left = self.basis[:, piece.rows] - self.factors.levels(piece).at_rows(moved)
                return narrow_gram(left, weigh(left, piece.of(weights)))

            matrix = np.sum(list(self.pieces.map(part)), 0) if reweighed else matrix - sums @ moved.T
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
    rows: LocalRows,
    factors: Factors,
    start: Start | None = None,
    maxiter: int | None = None,
    tol: float | None = None,
    observed: bool = False,
    hold: bool = False,
    trace: bool = False,
) -> EffectsFit:
    """Minimise a smooth loss over the rows' coefficients and the effects, from a `start` of the predictor.

    If `observed`, the shifts follow the loss's observed curvature, and not its information. If `hold`, the
    coefficients stay where the start has them. If `trace`, the fit keeps its `path`.
    """
    newton = _Newton(loss, rows, factors, start)
    point = newton.begin()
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
    fit = newton.finish(point, solution, observed, exact=separated is None)
    return replace(fit, separated=separated, path=tuple(path))
