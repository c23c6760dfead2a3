"""Wald, likelihood-ratio and score tests on a single fit."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, dot, inverse, orthogonalize, transpose
from nlinfer.core.losses import Squared
from nlinfer.core.means import Linear, Mean
from nlinfer.core.outliers import observed
from nlinfer.core.problem import Problem
from nlinfer.core.restrictions import Quantities, restrict
from nlinfer.core.rows import Block
from nlinfer.errors import InputError, UnpairedRowsError
from nlinfer.inference.covariance import Covariance, f_tail, unit_length
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.inference.residuals import score_rows
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve


class Reference(NamedTuple):
    """The F distribution of a statistic divided by `divisor`."""

    divisor: float
    df_num: float
    df_denom: float

    def pvalue(self, statistic: float) -> float:
        """Return the upper tail."""
        return float(f_tail(max(statistic, 0) / self.divisor, self.df_num, self.df_denom))


def _orthonormal(covariance: Covariance, jacobian: Array) -> tuple[Array, Array]:
    """Return the combinations of restrictions that are orthonormal when whitened, and those directions."""
    directions = covariance.directions(jacobian)
    if not np.isfinite(directions).all():
        return np.full((len(jacobian),) * 2, np.nan), np.full(jacobian.shape, np.nan)
    mixer = orthogonalize(transpose(directions), 1e-13)[0][0]
    if not diagonal(mixer).all():
        raise InputError(
            "the restrictions are not independent: one repeats or contradicts the others, or involves no free "
            "parameter. Leave it out."
        )
    return mixer, mixer @ directions[0]


def wald(covariance: Covariance, values: Array, jacobian: Array) -> tuple[float, Reference]:
    """Return the chi-square form of the statistic for ``values = 0``, and its reference."""
    mixer, directions = _orthonormal(covariance, jacobian)
    count, variance = len(values), directions @ covariance.middle[0] @ directions.T
    if not np.isfinite(variance).all():
        return np.nan, Reference(count, count, np.nan)
    scales, axes = np.linalg.eigh(variance)
    statistic = np.sum((mixer @ values @ axes) ** 2 / scales) if scales[0] > 1e-14 * scales[-1] else np.nan
    df, shrink = (float(np.ravel(part)[0]) for part in covariance.freedom(directions[None, None]))
    return float(statistic), Reference(count / shrink if df > 0 else np.nan, count, df)


@np.errstate(all="ignore")
def ratio_reference(covariance: Covariance, jacobian: Array) -> Reference:
    """Return the reference for twice the rise in the summed loss under restrictions with this Jacobian.

    That rise is a weighted sum of chi-squares, with weights that compare the covariance to the
    curvature. Two moments of it are matched.
    """
    estimate = covariance.estimate
    if estimate.separating.any() and not estimate.determines(jacobian).all():
        return _separated_reference(covariance, len(jacobian))
    directions = _orthonormal(covariance, jacobian)[1]
    variance, bread = (directions @ part[0] @ directions.T for part in (covariance.middle, covariance.bread))
    if not np.isfinite(variance + bread).all() or np.linalg.eigvalsh(bread)[0] <= 0:
        return Reference(np.nan, len(jacobian), np.nan)
    root = np.linalg.inv(np.linalg.cholesky(bread))
    weights, axes = np.linalg.eigh(root @ variance @ root.T)
    eigen = axes.T @ root @ directions
    shares = np.maximum(weights, 0) / weights.sum()
    df = covariance.freedom.of_trace(unit_length(eigen) * np.sqrt(shares)[:, None])
    return Reference(float(weights.sum()), float(1 / (shares @ shares)), df)


def _separated_reference(covariance: Covariance, count: int) -> Reference:
    """Return the reference for restrictions on coefficients that separation has sent to infinity.

    Perfectly fitted rows show no spread of their own, so they borrow the average dispersion of the other rows.
    """
    live = diagonal(covariance.estimate.whitener)[0] != 0
    variances = diagonal(covariance.middle)[0, live]
    if not live.any() or not np.isfinite(variances).all():
        return Reference(count, count, np.inf)
    df = covariance.freedom(np.eye(len(live))[None, live, None])[0]
    return Reference(
        count * max(float(variances.mean()), 1), count, float(np.median(np.nan_to_num(df, nan=1, posinf=np.inf)))
    )


def score_rise(covariance: Covariance, restricted: Solution, jacobian: Array) -> float:
    """Return twice the fall in the summed loss that its slope at a `restricted` fit predicts."""
    at = identify(covariance.estimate.problem, restricted)
    (score,) = score_rows(at).reduce(lambda block: (block.x @ block.y,))
    directions = jacobian @ at.whitener[0].T
    directions = orthogonalize(directions.T[None], 1e-13)[0][0] @ directions
    bread = covariance.bread[0]
    step = directions @ bread @ score
    return float(step @ inverse((directions @ bread @ directions.T)[None])[0] @ step)


def fit_restricted(
    estimate: Estimate, quantities: Quantities, target: Array | float = 0.0, near: Array | None = None
) -> Solution:
    """Refit under ``quantities = target``, from the estimate or the rows of `near`. All parameters are returned."""
    problem, whitener = estimate.problem, estimate.whitener[0]
    starts = estimate.params if near is None else near
    anchor = starts[0]
    values, jacobian = (part[0] for part in quantities.expand(anchor[None]))
    if not np.isfinite(values + jacobian.sum(1)).all():  # as at the edge of a function's domain
        anchor = estimate.params[0]
        values, jacobian = (part[0] for part in quantities.expand(anchor[None]))
    # The minimum of the loss's quadratic model on the linearised restriction.
    moved = anchor + whitener.T @ np.linalg.lstsq(jacobian @ whitener.T, target - values, rcond=None)[0]
    starts = np.vstack([moved, starts])
    involved = jacobian != 0
    if quantities.linear and (involved.sum(1) == 1).all():
        index, pinned = involved.argmax(1), np.zeros(len(anchor))
        pinned[index] = (target - quantities.expand(pinned[None])[0][0]) / jacobian.sum(1)
        inside = problem.clip(pinned)[index]
        if not np.allclose(inside, pinned[index], rtol=1e-12, atol=0):
            raise InputError("the restriction puts a parameter outside its bounds. Test a value within them.")
        return _best(problem.pin(index, inside), starts, thorough=near is None)
    spread = np.sqrt((whitener * whitener).sum(0))
    restricted, mean = restrict(problem, quantities, target, anchor, np.where(spread > 0, spread, 1))
    solution = _best(restricted, starts[:, ~mean.eliminated], thorough=near is None)
    return replace(solution, params=mean.lift(solution.params)[0], history=[], information=None)


def _best(problem: Problem, starts: Array, thorough: bool) -> Solution:
    """Solve from the best of `starts`, then from the others if that fails or a curve needs `thorough` care."""
    linear, starts = problem.mean.linear, problem.clip(starts)
    values = [problem.value(start[None])[0] for start in starts]
    candidates: list[Array | None] = [starts[i : i + 1] for i in np.argsort(values)]
    if linear:
        candidates[1:] = [None]  # the solver's own start
    found = []
    for start in candidates:
        found.append(solve(problem, start, 200))
        if found[-1].converged[0] and (linear or not thorough):
            break
    return min(found, key=lambda solution: np.nan_to_num(solution.value[0], nan=np.inf))


def _difference(weights: bool, mine: Block, theirs: Block) -> Block:
    first, second = (1.0 if block.weights is None or not weights else block.weights for block in (mine, theirs))
    return mine._replace(
        y=~np.isclose(observed(mine), observed(theirs), rtol=1e-14, atol=0)
        | ~np.isclose(first, second, rtol=1e-12, atol=0)
    )


def same_rows(first: Problem, second: Problem, weights: bool = True) -> bool:
    """Whether two problems have the same responses, and the same `weights`, in the same order."""
    if first.rows.count != second.rows.count:
        return False
    try:
        differences = first.rows.transform(partial(_difference, weights), second.rows)
        return not differences.reduce(lambda block: (block.y.sum(),))[0]
    except UnpairedRowsError:
        return False


def _chase(inner: Mean, params: Array, mine: Block, theirs: Block) -> Block:
    return mine._replace(y=inner.value(params, theirs)[0], weights=None)


def _tangents(outer: Mean, at: Array, inner: Mean, params: Array, mine: Block, theirs: Block) -> Block:
    parts = outer.expand(at, mine)[1].reshape(outer.size, -1), inner.expand(params, theirs)[1].reshape(inner.size, -1)
    return Block(mine.y, np.concatenate(parts))


def nesting(full: Estimate, restricted: Estimate) -> tuple[Array, Solution] | None:
    """Return the Jacobian of the restrictions that turn one fit into another, and the other in its parameters.

    The larger model must reproduce the smaller one's fitted values, and there follow each of its parameters.
    Otherwise the result is None.
    """
    outer, inner = full.problem, restricted.problem
    chase = replace(
        outer, loss=Squared(), rows=outer.rows.transform(partial(_chase, inner.mean, restricted.params), inner.rows)
    )
    found = solve(chase, full.params)
    if not found.value[0] <= 1e-14 * chase.rows.reduce(lambda block: (block.y @ block.y,))[0] + 1e-24:
        return None
    size = outer.mean.size
    rows = outer.rows.transform(partial(_tangents, outer.mean, found.params, inner.mean, restricted.params), inner.rows)
    both = Problem(Linear(size + inner.mean.size), Squared(), rows)
    free, zeros = np.r_[outer.free, inner.free], np.zeros((1, both.mean.size))
    whitener, null = orthogonalize(both.triangle(zeros) * free, 1e-11 if outer.mean.linear else 1e-6)
    if diagonal(whitener)[0, size:].any():
        return None
    # In whitened coordinates, the restrictions are the complement of the smaller model's tangents.
    axes = full.whitener[0]
    if full.separating.any():  # an infinite coefficient is still one to restrict
        axes = replace(outer, loss=Squared()).identified(full.params)[0][0]
    live = diagonal(axes) != 0
    unwhiten = np.linalg.inv(axes[np.ix_(live, live)].T).T
    tangents = null[0, size:, :size][inner.free][:, live] @ unwhiten
    lengths = np.sqrt(dot(tangents, tangents))
    kept = min(int(restricted.rank[0]), np.count_nonzero(lengths))
    complement = (
        np.linalg.svd(tangents[lengths > 0] / lengths[lengths > 0, None])[2][kept:] if kept else np.eye(live.sum())
    )
    jacobian = np.zeros((len(complement), size))
    jacobian[:, live] = complement @ unwhiten.T
    return jacobian, replace(restricted.solution, params=found.params, history=[], information=None)
