"""What a family adds to any covariance: the error of its own parameter, or a floor under a penalised fit's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, inverse, matvec, transpose
from nlinfer.core.means import Mean
from nlinfer.core.rows import Block, LocalRows, row_weights
from nlinfer.families.concentrated import TwoPartFamily
from nlinfer.families.links import Identity
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.whitening import whitening

#: The step of a central difference of the gradient, in standard errors.
_DIFFERENCE_STEP = 1e-4


class _Kind(Protocol):
    """What is read of a `CovarianceType`, whose module imports this one. A sandwich also has a ``dependence``."""

    @property
    def trusts_law(self) -> bool: ...


def adjustments(estimate: Estimate, kind: _Kind, whitened: Array, description: str) -> dict[str, Any]:
    """Return the fields to change in a covariance, of some `CovarianceType`, that has treated the family as known."""
    family = estimate.family
    if isinstance(family, TwoPartFamily) and family.concentrated and not family.orthogonal:
        joint, bread = _joint(estimate, family, getattr(kind, "dependence", None))
        description += f", allowing for the estimate of {family.parameter}"
        return {"whitened": np.where(np.isfinite(whitened), joint, np.nan), "bread": bread, "description": description}
    if family.penalized and not kind.trusts_law:
        return {"whitened": _floored(whitened), "description": f"{description}, and at least the classical one"}
    return {}


def _floored(whitened: Array) -> Array:
    """Keep a covariance above the classical one. Rows that only a penalty holds back show no scatter."""
    scales, axes = np.linalg.eigh(np.nan_to_num(whitened))
    return np.where(np.isfinite(whitened), axes * np.maximum(scales, 1)[:, None] @ transpose(axes), np.nan)


def _observed_hessian(estimate: Estimate, family: TwoPartFamily) -> Array:
    """Return the loss's curvature in the whitened parameters; the identity where it is not that of a minimum."""
    problem, whitener = estimate.problem, estimate.whitener
    identity = np.broadcast_to(np.eye(problem.mean.size), whitener.shape)
    if problem.mean.linear and family.link == Identity():
        return identity
    fixed = replace(problem, loss=replace(family, concentrated=False), rows=estimate.informative)
    step = _DIFFERENCE_STEP * np.sqrt(np.reshape(family.unit, (-1, 1)))

    def gradient(move: Array) -> Array:
        return matvec(whitener, fixed.derivatives(estimate.params + step * move, None)[1])

    hessian = np.stack([(gradient(move) - gradient(-move)) / (2 * step) for move in whitener.swapaxes(0, 1)], 1)
    hessian = (hessian + transpose(hessian)) / 2 + identity * (diagonal(whitener) == 0)[..., None]
    sound = np.linalg.eigvalsh(np.nan_to_num(hessian, posinf=0, neginf=0))[:, 0] > 0
    return np.where(sound[:, None, None], hessian, identity)


def _with_own_scores(
    whiten: Callable[[Block], Block], mean: Mean, family: TwoPartFamily, params: Array, total: float, block: Block
) -> Block:
    """Whiten a block, and add the scores of the family's parameter as a second member: a regression on a constant."""
    white, (slopes, counts) = whiten(block), family.own_scores(block, mean.value(params, block))
    root, x = np.sqrt(counts / total), np.zeros(white.x.shape)
    x[:, 0] = root
    y = np.divide(-slopes, root, out=np.zeros(slopes.shape), where=root > 0)
    return white._replace(y=np.concatenate([white.y, y]), x=np.concatenate([white.x, x]))


def _efficient_meat(dependence: Any, estimate: Estimate, loadings: Array) -> Array:
    """Return the variance of one fit's summed scores, less `loadings` times that of the family's parameter."""
    mean, params, family = estimate.problem.mean, estimate.params, estimate.family
    assert isinstance(family, TwoPartFamily)
    (total,) = estimate.informative.reduce(
        lambda block: (family.own_scores(block, mean.value(params, block))[1].sum(),)
    )
    whiten = partial(_with_own_scores, whitening(estimate), mean, family, params, total)
    if hasattr(dependence, "correction"):  # the degrees of freedom are known already
        dependence = replace(dependence, correction=dependence.correction._replace(bell_mccaffrey=False))
    meat = dependence.meat(estimate, whiten, joint=True).matrix[0, : mean.size + 1, : mean.size + 1]
    mixer = np.column_stack([np.eye(mean.size), -loadings])
    return mixer @ meat @ mixer.T


def _alone(estimate: Estimate, i: int) -> Estimate:
    """Return one member of a batch as a single fit, without its padding."""
    member = estimate.members(np.array([i]))
    fitted, informative = (rows.whole().members(0) for rows in (member.problem.rows, member.informative))
    real = np.flatnonzero(row_weights(fitted))
    problem = replace(member.problem, rows=LocalRows(fitted.take(real)))
    return replace(member, problem=problem, informative=LocalRows(informative.take(real)))


@np.errstate(all="ignore")
def _joint(estimate: Estimate, family: TwoPartFamily, dependence: Any) -> tuple[Array, Array]:
    """Return the mean's blocks of the covariance and the bread of all the parameters, by their observed information."""
    problem, params = replace(estimate.problem, rows=estimate.informative), estimate.params
    value, unit = np.reshape(family.own, (-1, 1)), np.ravel(family.unit)
    curvature = family.summer(problem, params)(lambda part: part.slopes(value))[1]
    cross = matvec(estimate.whitener, family.cross_information(problem, params))
    loadings = cross / curvature[:, None]
    schur = _observed_hessian(estimate, family) - loadings[:, :, None] * cross[:, None] / unit[:, None, None]
    bread = inverse(schur)
    bread = np.where(diagonal(bread).min(-1)[:, None, None] > 0, bread, np.nan)
    if dependence is None:
        whitened = bread * (unit * estimate.nobs / (estimate.nobs - estimate.rank))[:, None, None]
    else:
        members = [estimate] if len(params) == 1 else [_alone(estimate, i) for i in range(len(params))]
        meat = np.array([_efficient_meat(dependence, one, own) for one, own in zip(members, loadings, strict=True)])
        whitened = bread @ meat @ bread
    return whitened, bread
