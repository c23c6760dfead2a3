"""Penalised fits along a path of strengths (Friedman, Hastie and Tibshirani 2010), and their cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import ClassVar

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import gram, qr_factor, scale_rows, weigh
from nlinfer.core.means import Linear
from nlinfer.core.penalty import Penalty
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, Rows, concatenate, row_weights
from nlinfer.core.threads import progress
from nlinfer.solvers.loop import Solution, Step, iterate
from nlinfer.solvers.penalized.proximal import CoordinateDescent, ProximalGradient, ProximalNewton, select_columns
from nlinfer.solvers.solve import solve

#: A lasso path ends at this fraction of its first strength; with more columns than rows, before it interpolates.
_DEPTH, _WIDE_DEPTH = 1e-4, 1e-3
#: A ridge path starts at this many times the loss's curvature, and ends deeper than a lasso's by the second factor.
_RIDGE_TOP, _RIDGE_DEEPER = 1e3, 1e2
#: Held-out scores need far fewer digits than the final fit.
_FOLD_TOLERANCE = 1e-3

#: The algorithms for a smooth loss, each with its default limit of iterations.
STEPS: dict[str, tuple[Callable[..., Step], int]] = {
    "newton": (ProximalNewton, 200),
    "coordinate": (CoordinateDescent, 20_000),
    "proximal": (ProximalGradient, 20_000),
}


def _compress(*blocks: Block) -> Block:
    """Return at most p + 1 rows that have the same sum of squares as `blocks`, at any parameters."""
    block = blocks[0] if len(blocks) == 1 else concatenate(blocks)
    stacked = scale_rows(np.vstack([block.x, block.y]), None if block.weights is None else np.sqrt(block.weights))
    if len(block.y) > len(stacked):
        matrix = gram(stacked)
        try:
            factor = np.linalg.cholesky(matrix)
            accurate = all(factor.diagonal() ** 2 > 1e-5 * matrix.diagonal())
        except np.linalg.LinAlgError:
            accurate = False
        stacked = factor if accurate else qr_factor(stacked.T).T
    return Block(stacked[-1], stacked[:-1])


def _fold_order(block: Block) -> Array:
    """Order rows by their values alone, so that their order in the data does not choose their folds."""
    by_response = np.argsort(block.y)
    if np.diff(block.y[by_response]).all():
        return by_response
    mixture = np.einsum("p,pm->m", np.random.default_rng(0).normal(size=len(block.x)), block.x)
    return np.lexsort((row_weights(block), mixture, block.y))


def deal(folds: int, seed: int, block: Block) -> Block:
    """Give each row the extra "fold", at random, but with an even part of any rare events in each."""
    order = np.random.default_rng(seed).permutation(_fold_order(block))
    order = order[np.argsort(block.y[order] > 0, kind="stable")] if block.y.min(initial=0) >= 0 else order
    fold = np.empty(len(order), np.intp)
    fold[order] = np.arange(len(order)) % folds
    return block.with_extras(fold=fold)


def dealt(rows: Rows, folds: int, seed: int) -> Rows:
    """Return the rows with their folds, dealt within each partition."""
    return rows.by_partition(lambda local: LocalRows(deal(folds, seed, local.whole())))


def _part(fold: int, inside: bool, block: Block) -> Block:
    return block.take(np.flatnonzero((block.extras["fold"] == fold) == inside))


@dataclass(frozen=True)
class Penalized:
    """A problem in working columns, with a penalty whose strength is still to be chosen.

    Attributes
    ----------
    problem : Problem
    shape : Penalty
        The penalty for each unit of alpha and of weight.
    total : float
        The sum of the weights.
    method : str
    maxiter, tol : optional
    """

    problem: Problem
    shape: Penalty
    total: float
    method: str
    maxiter: int | None = None
    tol: float | None = None

    #: The algorithms that serve it, with the default first, and why no other does.
    methods: ClassVar[tuple[str, ...]] = tuple(STEPS)
    mismatch: ClassVar[str] = "it takes no penalty"
    #: The number of strengths on a default path, as in glmnet.
    path_length: ClassVar[int] = 100

    def _on(self, block: Block) -> Problem:
        return replace(self.problem, rows=LocalRows(block))

    @property
    def _compressible(self) -> bool:
        return self.problem.quadratic and self.problem.rows.count > self.problem.mean.size + 1

    @property
    def _plain_ridge(self) -> bool:
        """Whether the penalty is a ridge of one strength, on all but at most one column."""
        lasso, ridge = self.shape
        return bool(not lasso.any() and np.sum(ridge != ridge.max()) == np.sum(ridge == 0) <= 1)

    @cached_property
    def _compact(self) -> Problem:
        """The same problem, in as few rows as its loss allows."""
        return self._on(reduce(_compress, self.problem.rows.map(_compress))) if self._compressible else self.problem

    @cached_property
    def null(self) -> Array:
        """The parameters under an infinite penalty."""
        free = np.flatnonzero(self.shape.lasso + self.shape.ridge == 0)
        params, problem = np.zeros(self.problem.mean.size), self._compact
        if len(free):
            rows = problem.rows.transform(partial(select_columns, free))
            params[free] = solve(Problem(Linear(len(free)), problem.loss, rows)).params[0]
        return params

    def _null_derivatives(self) -> tuple[Array, float]:
        """Return the gradient of the summed loss under an infinite penalty, and the mean loss's curvature there."""
        return self._compact.derivatives(self.null[None], None)[1][0], self._null_curvature()

    def alphas(self, sd: Array) -> Array:
        """Return falling strengths, from one that leaves a constant fit to one that hardly shrinks.

        `sd` holds the working columns' standard deviations.
        """
        varying = sd > 0
        if not varying.any():
            return np.ones(1)
        gradient, curvature = self._null_derivatives()
        steepness, sd = np.abs(gradient[varying]) / self.total, sd[varying]
        lasso, ridge = self.shape.lasso.max(), self.shape.ridge.max()
        depth = _DEPTH if self.problem.rows.count > len(gradient) else _WIDE_DEPTH
        top = _RIDGE_TOP * curvature * sd.max() ** 2
        bottom = depth / _RIDGE_DEEPER * curvature * sd.min() ** 2
        if lasso and steepness.any():
            top = (1 + 1e-9) * steepness.max() / lasso  # just enough to keep every coefficient at zero
            least = depth * (steepness / sd).max() * sd.min() / lasso
            bottom = min(least, _RIDGE_DEEPER * bottom / ridge) if ridge else least
        return np.geomspace(top, bottom, self.path_length)

    def _null_curvature(self) -> float:
        if self.problem.quadratic:
            return 1.0
        mean, loss, params = self.problem.mean, self.problem.loss, self.null[None]

        def total(block: Block) -> tuple[Array]:
            information = loss.derivatives(block, mean.value(params, block)[0]).information
            return (weigh(row_weights(block), information).sum(),)

        return float(self.problem.rows.reduce(total)[0] / self.total)

    def _solve(self, alpha: float, start: Array) -> Solution:
        problem, penalty = self._compact, self.shape.scaled(alpha * self.total)
        kind, maxiter = STEPS[self.method]
        step = kind(penalty) if self.tol is None else kind(penalty, self.tol)
        return iterate(problem, step, start[None], self.maxiter or maxiter)

    def _start(self, alpha: float) -> Array:
        """Return the fit of a sample, if there are enough rows for that to save time."""
        rows, size = self._compact.rows, max(thresholds.WARM_START_ROWS, 100 * self.problem.mean.size)
        if self.method != "newton" or rows.count < 6 * size:
            return self.null
        sample = rows.sample(max(size, rows.count // 32)).whole()
        pilot = replace(self, problem=self._on(sample), total=row_weights(sample).sum(), tol=1e-4, maxiter=12)
        solution = pilot._solve(alpha, pilot.null)
        return solution.params[0] if solution.converged[0] and np.ptp(sample.y) else self.null

    def path(self, alphas: Iterable[float]) -> Iterator[Solution]:
        """Yield the fit at each of some falling, positive strengths, started from those before it."""
        if self.problem.mean.size > self.problem.rows.count + 2 and self._plain_ridge:
            yield from self._wide_ridge(alphas)
            return
        known: list[tuple[float, Array]] = []
        for alpha in alphas:
            start = known[-1][1] if known else self._start(alpha)
            if len(known) == 2:
                # A least-squares lasso is linear in alpha while its support holds, and other paths nearly so.
                (before, older), (last, _) = known
                guess = start + (start - older) * min((last - alpha) / (before - last), 1)
                start = np.where((guess * start > 0) | (self.shape.lasso == 0), guess, 0)
            solution = self._solve(alpha, start)
            known = [*known[-1:], (alpha, solution.params[0])]
            yield solution

    def _wide_ridge(self, alphas: Iterable[float]) -> Iterator[Solution]:
        """Solve in the span of the rows, which holds the optimum; a rotation does not change a ridge."""
        block, free = self.problem.rows.whole(), self.shape.ridge == 0
        span = np.linalg.qr(block.x * ~free[:, None])[0] * ~free[:, None]
        values, vectors = np.linalg.eigh(span.T @ span)
        span = span @ (vectors[:, values > 1e-6] / np.sqrt(values[values > 1e-6]))
        basis = np.column_stack([free, span]) if free.any() else span
        ridge = np.where(np.arange(basis.shape[1]) < free.sum(), 0, self.shape.ridge.max())
        problem = Problem(Linear(len(ridge)), self.problem.loss, LocalRows(block._replace(x=basis.T @ block.x)))
        for solution in replace(self, problem=problem, shape=Penalty(0 * ridge, ridge)).path(alphas):
            history = [(value, basis @ point) for value, point in solution.history]
            yield replace(solution, params=solution.params @ basis.T, history=history)

    def _splits(self, folds: int) -> Iterator[tuple[Problem, Problem]]:
        """Yield each fold's training and held-out problems."""
        rows = self.problem.rows
        if self._compressible:
            parts = rows.map(lambda block: [_compress(_part(fold, True, block)) for fold in range(folds)])
            held = reduce(lambda first, second: list(map(_compress, first, second)), parts)
            for fold in range(folds):
                yield self._on(_compress(*held[:fold], *held[fold + 1 :])), self._on(held[fold])
        else:
            for fold in range(folds):
                yield self._split(fold, False), self._split(fold, True)

    def _split(self, fold: int, inside: bool) -> Problem:
        def zero_others(block: Block) -> Block:
            return block._replace(weights=row_weights(block) * ((block.extras["fold"] == fold) == inside))

        if self.problem.rows.count <= thresholds.COPIED_FOLD_ROWS:
            return self._on(_part(fold, inside, self.problem.rows.whole()))
        return replace(self.problem, rows=self.problem.rows.transform(zero_others))

    def cross_validate(self, alphas: Array, folds: int) -> tuple[Array, Array]:
        """Return the mean held-out loss at each strength, and its standard error. The rows must be `dealt`."""
        (totals,) = self.problem.rows.reduce(lambda block: (np.bincount(block.extras["fold"], block.weights, folds),))
        losses = np.empty((folds, len(alphas)))
        for fold, (training, held) in enumerate(progress(self._splits(folds), folds, "cross-validation")):
            trial = replace(self, problem=training, total=self.total - totals[fold], tol=self.tol or _FOLD_TOLERANCE)
            losses[fold] = held.value(np.array([fit.params[0] for fit in trial.path(alphas)])) / totals[fold]
        mean = np.average(np.where(np.isnan(losses), np.inf, losses), 0, totals)
        with np.errstate(invalid="ignore"):
            return mean, np.sqrt(np.average((losses - mean) ** 2, 0, totals) / (folds - 1))
