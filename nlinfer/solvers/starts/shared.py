"""Starts for many groups at once, from candidates that they share.

The groups' rows are laid on one grid of inputs. A few matrix products then give every candidate's sum of squares in
every group, with the affine parameters solved, and each group refines its best on its own rows. The groups
that fit worst are then audited by searches of their own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.curves import Curve, Expression
from nlinfer.core.linalg import dot, gram, whiten
from nlinfer.core.loss import Loss
from nlinfer.core.rows import Block, LocalRows, row_weights
from nlinfer.solvers.starts.multistart import draw, misfit, quick_search, refine, search, stand_in, unexplained
from nlinfer.solvers.starts.variable_projection import VariableProjection

#: Candidates can cover the values of this many nonlinear parameters, and no more.
_MOST_NONLINEAR = 2
#: Candidates for each row of a group, since more rows tell more shapes apart, and the limits of their number.
_CANDIDATES_PER_ROW, _CANDIDATES = 12, (192, 1024)
#: The groups whose data the proposals are drawn from, and the proposals for each candidate that is kept.
_DONORS, _SURPLUS = 8, 4
#: With more distinct inputs than this many for each row of a group, neighbours share a point of the grid.
_POINTS_PER_ROW = 8
#: Steps for a group's best two candidates, and then for the better of those.
_FIRST_STEPS, _FINAL_STEPS = 2, 20
#: The second candidate is tried only if its sum of squares is within this factor of the first's.
_RIVAL = 2
#: The steps end at a gain below this fraction of the loss, which is far within its sampling error.
_SETTLED = 1e-5
#: A group gets a search of its own if its residuals' serial correlation is this many standard errors.
_PATTERN = 2.5
#: The groups that are audited first, and the gain in chi-square that shows the shared candidates to have failed one.
_AUDITED, _MATERIAL = 6, 1
#: A candidate's column must keep this fraction of its length in a group, once its other columns are removed.
_INDEPENDENT = 1e-9
#: Shapes are told apart by this many random projections, rounded to the second number.
_PROBES, _SAME_SHAPE = 4, 0.1
#: Two candidates share a basin if the squared sines of the angles between their bases sum to less than this.
_ALIKE = 0.15
#: About how many scores are held at once, so that they stay in cache.
_CHUNK = 2**15


class Grid(NamedTuple):
    """The groups' data on shared inputs.

    Attributes
    ----------
    x : ndarray, (columns, points)
    weights, totals : ndarray, (groups, points)
        The weight of a group's rows at each point, and their weighted sum of responses.
    """

    x: Array
    weights: Array
    totals: Array


def serves(curve: Curve, loss: Loss, block: Block, known: Array) -> bool:
    """Whether shared candidates can stand in for a search in each group."""
    if len(known) < thresholds.SHARED_SEARCH_GROUPS or not isinstance(curve, Expression) or not loss.quadratic:
        return False
    smooth = not curve.angles and not curve.corners.any()  # frequencies and corners have many narrow basins
    return smooth and block.batched and 0 < len(curve.order) <= _MOST_NONLINEAR and bool(curve.columns)


def _grid(block: Block) -> Grid:
    """Lay a batch on its distinct inputs, or on bins of them if they are many."""
    groups, rows = block.y.shape
    x = np.broadcast_to(block.x, (groups, *block.x.shape[-2:])).transpose(1, 0, 2).reshape(-1, groups * rows)
    point = np.zeros(groups * rows, int)
    for column in x:
        levels, rank = np.unique(column, return_inverse=True)
        bins = min(len(levels), _POINTS_PER_ROW * rows)
        point = np.unique(point * bins + rank * bins // len(levels), return_inverse=True)[1]
    counts = np.bincount(point)
    cell = point + len(counts) * np.arange(groups).repeat(rows)
    weights = np.broadcast_to(row_weights(block), block.y.shape)

    def table(values: Array) -> Array:
        return np.bincount(cell, values.ravel(), groups * len(counts)).reshape(groups, -1)

    centres = np.array([np.bincount(point, column) for column in x]) / counts
    return Grid(centres, table(weights), table(weights * block.y))


def _candidates(projection: VariableProjection, x: Array, known: Array, count: int) -> tuple[Array, Array, Array]:
    """Return parameters of varied shapes, the part of each that is not affine, and its orthonormal basis."""
    curve, affine = projection.curve, np.flatnonzero(projection.curve.affine).tolist()
    index = np.linspace(0, len(known) - 1, _DONORS).astype(int)
    donors = projection.members(index)
    drawn = draw(donors, 0, _SURPLUS * count, known[index] * np.nan, unexplained(donors.block, _DONORS))
    turn = np.arange(_SURPLUS * count)
    params = np.vstack([np.where(np.isnan(known[0]), drawn[0, 0], known[0]), drawn[turn % _DONORS, turn]])
    params = params * ~curve.affine
    rest, basis = curve.slopes(params, x, affine)
    basis = basis / np.abs(basis).max(-1, keepdims=True)
    basis = whiten(gram(basis)) @ basis if affine else basis
    usable = np.flatnonzero(np.isfinite(dot(rest, rest) + basis.sum((1, 2))))
    # Many draws are the same step or the same straight line, so only the first of each shape is kept.
    probe = np.random.default_rng(0).normal(size=(x.shape[-1], _PROBES))
    shapes = np.hstack([((basis @ probe) ** 2).sum(1), rest @ probe / (np.median(np.abs(rest[usable])) or 1)])
    distinct = np.sort(np.unique(np.round(shapes[usable] / _SAME_SHAPE), axis=0, return_index=True)[1])
    kept = usable[distinct[:count]]
    return params[kept], rest[kept], basis[kept]


def _scores(grid: Grid, rest: Array, basis: Array) -> Array:
    """Return each candidate's sum of squares in each group, ``(groups, candidates)``, less a group's own constant."""
    weights = grid.weights[:1] if (grid.weights == grid.weights[0]).all() else grid.weights
    columns, offset = list(basis.transpose(1, 2, 0)), rest.any()
    moments = [grid.totals @ column for column in columns]
    if offset:
        moments = [moment - weights @ (column * rest.T) for moment, column in zip(moments, columns, strict=True)]
    score = weights @ (rest * rest).T - 2 * grid.totals @ rest.T if offset or not columns else np.zeros(1)
    matrix = [[weights @ (column * other) for other in columns[: i + 1]] for i, column in enumerate(columns)]
    least = [_INDEPENDENT * row[-1] for row in matrix]
    for j in range(len(columns)):  # Gaussian elimination, for every group and candidate at once
        reciprocal = np.where(matrix[j][j] > least[j], 1 / matrix[j][j], 0)
        score = score - moments[j] * moments[j] * reciprocal
        for i in range(j + 1, len(columns)):
            factor = matrix[i][j] * reciprocal
            moments[i] = moments[i] - factor * moments[j]
            for k in range(j + 1, i + 1):
                matrix[i][k] = matrix[i][k] - factor * matrix[k][j]
    return score


def _best_two(grid: Grid, rest: Array, basis: Array) -> tuple[Array, Array]:
    """Return each group's best candidate and the best that is unlike it, ``(groups, 2)``, and their scores."""
    flat = basis.reshape(-1, basis.shape[-1])
    overlap = ((flat @ flat.T) ** 2).reshape(2 * basis.shape[:2]).sum((1, 3))
    alike = np.where((basis.shape[1] - overlap < _ALIKE) & (not rest.any()), np.inf, 0)
    np.fill_diagonal(alike, np.inf)
    length, found = max(_CHUNK // len(rest), 1), []
    for start in range(0, len(grid.totals), length):
        part = slice(start, start + length)
        scores = _scores(Grid(grid.x, grid.weights[part], grid.totals[part]), rest, basis)
        best = scores.argmin(-1)
        pair = np.column_stack([best, (scores + alike[best]).argmin(-1)])
        found.append((pair, np.take_along_axis(scores, pair, -1)))
    pairs, values = map(np.concatenate, zip(*found, strict=True))
    return pairs, values


def _audit(projection: VariableProjection, params: Array, value: Array, pattern: Array) -> Array:
    """Mark the groups that need a search of their own, by trying one on those that fit worst.

    A false optimum has large or patterned residuals. Ever more such groups are tried, until none of them gains.
    """
    rows = LocalRows(projection.block).sizes
    variance = value / np.maximum(rows - projection.curve.size, 1)
    ranks = np.minimum(*(np.argsort(np.argsort(-measure)) for measure in (variance, pattern)))
    queue, count, marked = np.argsort(ranks), _AUDITED, np.zeros(len(params), bool)
    queue = queue[np.isfinite(value[queue])]
    while len(queue):
        index, queue = queue[:count], queue[count:]
        gains = quick_search(projection.members(index)) < value[index] - _MATERIAL * variance[index]
        if not gains.any():
            break
        marked[index], count = True, 4 * count
    return marked


@np.errstate(all="ignore")
def shared_search(curve: Curve, loss: Loss, block: Block, bounds: Array | None, known: Array) -> Array:
    """Return each group's best rough fit, ``(groups, p)``, with the arguments of `search`."""
    projection, groups = stand_in(curve, loss, block, bounds), np.arange(len(known))
    grid, rows = _grid(projection.block), block.y.shape[-1]
    count = int(np.clip(_CANDIDATES_PER_ROW * rows, *_CANDIDATES))
    candidates, rest, basis = _candidates(projection, grid.x, known, count)
    if not len(candidates):
        return search(curve, loss, block, bounds, known)[:, 0]
    pairs, scores = _best_two(grid, rest, basis)
    y, params = projection.block.y, candidates[pairs[:, 0]]
    squares = scores + dot(y * row_weights(projection.block), y)[:, None]
    if len(close := np.flatnonzero(squares[:, 1] < _RIVAL * squares[:, 0])):
        ends, value = projection.members(close.repeat(2)).run(candidates[pairs[close].ravel()], _FIRST_STEPS)
        params[close] = ends[2 * np.arange(len(close)) + value.reshape(-1, 2).argmin(-1)]
    projection = projection.members(groups)
    params, value = projection.run(params, _FINAL_STEPS, settled=_SETTLED)
    pattern = misfit(projection, params).pattern
    distinct = 1 + np.count_nonzero(np.diff(projection.block.x[..., 0, :]), axis=-1)
    blurred = 2 * np.count_nonzero(grid.weights, axis=-1) < distinct
    lost = np.isinf(value) | (pattern > _PATTERN) | blurred
    lost |= _audit(projection, params, np.where(lost, -np.inf, value), np.where(lost, -np.inf, pattern))
    if len(index := np.flatnonzero(lost)):
        own = search(curve, loss, block.members(index), bounds, known[index])
        ends, value = refine(projection.members(index), np.stack([own[:, 0], params[index]], 1), 0)
        params[index] = ends[np.arange(len(index)), value.argmin(-1)]
    return params
