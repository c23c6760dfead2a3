"""Tests under whose null some parameters vanish, as a peak's position does with its height (Davies 1977).

The fit has then searched over them, so its likelihood ratio is not F. Its null distribution is that of the largest
score statistic over a grid of their values, which is simulated (Hansen 1996).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nlinfer.core import Array
from nlinfer.core.curves import Curve, Submodels
from nlinfer.core.distributions import critical_value
from nlinfer.core.linalg import EPS, diagonal, dot, orthogonalize, weigh
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, row_weights
from nlinfer.inference.covariance.base import CovarianceType, FitCovariance
from nlinfer.inference.covariance.cosines import cosine_count
from nlinfer.inference.estimate import Estimate
from nlinfer.solvers.starts.find import lift
from nlinfer.solvers.starts.proposals import CommonRandomNumbers, propose

#: The points of the grid, and the draws from the null. The latter know a p-value of 0.05 to within 0.004.
_GRID, _DRAWS = 1000, 4000
#: Beyond this many of the largest draws, the tail is extrapolated.
_TAIL_DRAWS = 40
#: The most independent signs in a draw. More rows or clusters share them, which is as valid and costs less.
_MOST_UNITS = 500
#: The rows from which the grid's values are proposed, and the grid's entries that are held at once.
_PROPOSING_ROWS, _HELD_ENTRIES = 2000, 2**19
#: A column adds nothing if the earlier ones leave less than this fraction of it.
_DEPENDENT = 1e-7
#: The fit's own values count only at this fraction of their statistic, so only where the grid has plainly missed them.
_OFF_GRID = 0.5
#: A parameter is moved by this fraction to see whether it matters.
_NUDGE = 0.01
#: Two curves are the same if their squared difference is below this fraction of either's square.
SAME_CURVE = 1e-14


def shape_parameters(problem: Problem) -> list[int]:
    """List the free parameters in which a mean is not affine. Only they can vanish."""
    mean = problem.mean
    if isinstance(mean, Submodels):
        order = [j for own in mean.curve.order for j in range(mean.size)[mean.places[own]]]
    else:
        order = mean.order if isinstance(mean, Curve) else []
    return [j for j in order if problem.free[j]]


def nudged(problem: Problem, params: Array, j: int) -> Array:
    """Return `params` with one of them moved a little, within its bounds."""
    step = np.eye(params.shape[-1])[j] * _NUDGE * (abs(params[0, j]) or 1)
    forward = problem.clip(params + step)
    return forward if forward[0, j] != params[0, j] else problem.clip(params - step)


@dataclass(frozen=True)
class Vanishing:
    """A null fit at which some parameters of the larger model have no effect.

    Attributes
    ----------
    which : list of int
        Those parameters.
    params : ndarray, (1, p)
        The null fit, in the larger model's parameters.
    tangents : ndarray, (r, p)
        The changes of those that the null allows.
    """

    which: list[int]
    params: Array
    tangents: Array

    @property
    def mask(self) -> Array:
        """Mark those parameters."""
        return np.isin(np.arange(self.params.shape[-1]), self.which)


def vanishing_under(problem: Problem, params: Array, jacobian: Array) -> Vanishing | None:
    """Return what vanishes at a fit under restrictions with this Jacobian, if anything does."""
    candidates = [j for j in shape_parameters(problem) if not jacobian[:, j].any()]
    if not candidates:
        return None
    points, mean = np.vstack([params, *(nudged(problem, params, j) for j in candidates)]), problem.mean

    def changes(block: Block) -> tuple[Array, Array]:
        values = mean.value(points, block)
        return dot(values[1:] - values[0], values[1:] - values[0]), values[0] @ values[0]

    change, size = problem.rows.reduce(changes)
    which = [j for j, own in zip(candidates, change, strict=True) if own <= SAME_CURVE**2 * size]
    if not which:
        return None
    fixed = np.eye(mean.size)[[*which, *np.flatnonzero(~problem.free)]]
    whitener, null = orthogonalize(np.vstack([jacobian, fixed])[None], _DEPENDENT)
    return Vanishing(which, params, null[0, diagonal(whitener)[0] == 0])


def _grid(problem: Problem, block: Block, null: Vanishing) -> Array:
    """Return the null fit with the vanishing parameters at values that the search for starts would propose."""
    mean, sample = problem.mean, LocalRows(block).sample(_PROPOSING_ROWS).whole()._replace(weights=None)
    random, focus = CommonRandomNumbers(0, 1, _GRID), np.random.default_rng(0).integers(len(sample.y), size=(_GRID, 1))
    sample = sample.take(np.argsort(sample.x[0], kind="stable"))
    if isinstance(mean, Submodels):
        curve, plain = mean.curve, sample._replace(x=sample.x[: len(mean.curve.columns)])
        values = propose(curve, plain, random, np.full((_GRID, curve.size), np.nan), mean.limits, focus)
        # Each value is given to all the levels of its sub-model.
        ones = lift(mean, sample.x, np.ones((curve.size, 1)))
        drawn = values.repeat([at.stop - at.start for at in mean.places], 1) * ones
    else:
        assert isinstance(mean, Curve)
        kept = null.params.repeat(_GRID, 0)
        kept[:, null.which] = np.nan
        drawn = propose(mean, sample, random, kept, problem.bounds, focus)
    return np.where(null.mask, drawn, null.params)


def _beyond(known: Array, columns: Array) -> Array:
    """Return an orthonormal basis, ``(points, k, n)``, of what `columns` add to the orthonormal `known`, with zeros."""
    columns = np.nan_to_num(columns / np.abs(columns).max(-1, keepdims=True))
    for j in range(columns.shape[1]):
        column, earlier = columns[:, j], columns[:, :j]
        before = dot(column, column)
        for _ in range(2):  # the second time removes the rounding of the first
            column -= column @ known.T @ known + np.einsum("gk,gkn->gn", dot(earlier, column[:, None]), earlier)
        after = dot(column, column)
        column *= np.where(after > _DEPENDENT**2 * before, after**-0.5, 0)[:, None]
    return columns


def _units(kind: CovarianceType, block: Block) -> Array:
    """Return a code for each row, which rows that may be correlated share."""
    position = np.arange(len(block.y))
    if kind.independent:
        return position % _MOST_UNITS
    if block.clusters is None:
        return position * min(cosine_count(len(position)), _MOST_UNITS) // len(position)
    _, first, codes = np.unique(block.clusters, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes] % _MOST_UNITS


def _summing(units: Array) -> Callable[[Array], Array]:
    """Return the function that sums the last axis within each unit."""
    order = np.argsort(units, kind="stable")
    starts = np.flatnonzero(np.diff(units[order], prepend=-1))
    return lambda values: np.add.reduceat(values[..., order], starts, -1)


def _tail(statistic: float, draws: Array) -> float:
    """Return the fraction of `draws` that reach a statistic, and beyond the largest ones an exponential tail.

    Their mean excess sets its scale, but no less than a chi-square's, which is two.
    """
    largest = np.sort(draws)[-_TAIL_DRAWS:]
    if statistic <= largest[0] * (1 + _DEPENDENT):
        return float(np.mean(draws >= statistic * (1 - _DEPENDENT)))
    reached = np.mean(draws >= largest[0] * (1 - _DEPENDENT))  # with few clusters, many draws are tied
    return float(reached * np.exp((largest[0] - statistic) / max(largest.mean() - largest[0], 2)))


class _Linearized:
    """The null fit as a linear regression, to which each value of the vanishing parameters adds some columns.

    Attributes
    ----------
    known : ndarray, (r, n)
        The null's own columns, orthonormal.
    residuals : ndarray, (n,)
        Its Pearson residuals.
    """

    def __init__(self, problem: Problem, block: Block, null: Vanishing) -> None:
        self._problem, self._block = problem, block
        self._columns = np.flatnonzero(problem.free & ~null.mask)
        eta, jacobian = problem.mean.value_and_jacobian(null.params, block)
        self._root = np.sqrt(weigh(row_weights(block), problem.loss.derivatives(block, eta).information)).ravel()
        self.known = _beyond(np.zeros((0, len(block.y))), (null.tangents @ jacobian[0] * self._root)[None])[0]
        residuals = self.pearson(null.params)
        self.residuals = residuals - self.known @ residuals @ self.known

    def pearson(self, params: Array) -> Array:
        """Return the residuals at some parameters, in units of the null's standard deviations."""
        block = self._block
        slope = self._problem.loss.derivatives(block, self._problem.mean.value(params, block)).slope
        return np.where(self._root > 0, -weigh(slope, block.weights)[0] / self._root, 0)

    def bases(self, grid: Array) -> Iterator[Array]:
        """Yield, for stretches of a grid of parameters, the orthonormal columns that each point adds."""
        mean = self._problem.mean
        length = max(_HELD_ENTRIES // (mean.size * len(self._root)), 1)
        for start in range(0, len(grid), length):
            values, jacobian = mean.value_and_jacobian(grid[start : start + length], self._block)
            yield _beyond(
                self.known,
                np.where(np.isfinite(values.sum(-1))[:, None, None], jacobian[:, self._columns], 0) * self._root,
            )

    def explained(self, basis: Array) -> float:
        """Return the most of the residuals' sum of squares that any point of a basis explains."""
        return float(((basis @ self.residuals) ** 2).sum(1).max())


def _error_sizes(linear: _Linearized, estimate: Estimate) -> Array:
    """Return the null's residuals, corrected for leverage.

    A real feature must not pass for noise, so they stop at the largest that the larger fit's own noise would give.
    """
    own = linear.pearson(estimate.params)
    df = max(len(own) - estimate.rank[0], 1)
    limit = np.maximum(np.abs(own), np.sqrt(own @ own / df) * critical_value(np.array(df), 0.05 / len(own)))
    return linear.residuals.clip(-limit, limit) / np.sqrt(np.maximum(1 - (linear.known**2).sum(0), _DEPENDENT))


@np.errstate(all="ignore")
def simulated_pvalue(covariance: FitCovariance, null: Vanishing) -> float:
    """Return the chance that a search over the vanishing parameters would improve on the null as much by luck.

    Where the covariance pools the variance, the null's errors are normal. Otherwise they are its residuals with random
    signs, one for each row, cluster or stretch of time.
    """
    estimate, kind, rng = covariance.estimate, covariance.kind, np.random.default_rng(0)
    problem, block = estimate.problem, estimate.problem.rows.whole()
    if kind.independent or block.clusters is not None:  # the draws must not depend on the order of the rows
        block = block.take(np.lexsort((block.y, *block.x[::-1])))
    linear, units = _Linearized(problem, block, null), _units(kind, block)
    total, shape = _summing(units), (units.max() + 1, _DRAWS)
    if kind.pools_variance:
        errors, multipliers = np.bincount(units)[units] ** -0.5, rng.standard_normal(shape)
    else:
        errors, multipliers = _error_sizes(linear, estimate), rng.choice([-1.0, 1.0], shape)
    df = len(units) - np.count_nonzero(linear.known.any(1))

    def statistic(explained: Array | float, squares: Array | float) -> Array:
        """Return the likelihood ratio, which at one point of the grid has about the tail of a chi-square."""
        if kind.trusts_law and estimate.family.dispersion.fixed:
            return np.asarray(explained)
        return -max(int(df) - 1, 1) * np.log1p(-np.minimum(np.divide(explained, squares), 1 - EPS))

    observed, drawn = 0.0, np.zeros(_DRAWS)
    for basis in linear.bases(_grid(problem, block, null)):
        observed = max(observed, linear.explained(basis))
        loadings = total(basis[:, basis.any((0, 2))] * errors)
        drawn = np.maximum(drawn, np.max(sum((part @ multipliers) ** 2 for part in loadings.swapaxes(0, 1)), axis=0))
    drawn_squares = total(errors**2) @ multipliers**2 - ((total(linear.known * errors) @ multipliers) ** 2).sum(0)

    squares, (own_basis,) = (
        linear.residuals @ linear.residuals,
        linear.bases(np.where(null.mask, estimate.params, null.params)),
    )
    on_grid, at_fit = statistic(observed, squares), statistic(linear.explained(own_basis), squares)
    found = max(on_grid, _OFF_GRID * at_fit)
    if (
        problem.loss.quadratic
    ):  # far from the null, a refit gains more than its linearisation; but not from off the grid
        found = max(found, statistic(squares - 2 * estimate.solution.value[0], squares) - max(at_fit - on_grid, 0))
    return _tail(float(found), statistic(drawn, drawn_squares)) if np.isfinite(found) else np.nan
