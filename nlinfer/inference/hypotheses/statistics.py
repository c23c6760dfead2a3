"""Wald, likelihood-ratio and score statistics, and their references under any covariance (Kent 1982)."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.distributions import f_tail
from nlinfer.core.linalg import diagonal, inverse, orthogonalize, transpose
from nlinfer.errors import InputError
from nlinfer.inference.covariance.base import Covariance, FitCovariance, unit_length
from nlinfer.inference.covariance.cosines import SerialFreedom
from nlinfer.inference.estimate import identify
from nlinfer.inference.residuals import score_rows
from nlinfer.solvers.loop import Solution

#: A restriction within this fraction of a combination of the others repeats them.
_DEPENDENT = 1e-13
#: A covariance whose eigenvalues differ by more than this is singular, as with fewer clusters than restrictions.
_SINGULAR = 1e-14
#: Up to this many restrictions, a joint test on Bell and McCaffrey's df is always Hotelling's, as in clubSandwich.
_FEW_RESTRICTIONS = 4
#: Beyond, it is so while its small-sample factor is above this: about five degrees of freedom for each restriction.
_LEAST_FACTOR = 0.8


class Reference(NamedTuple):
    """The F distribution of a statistic divided by `divisor`; `pooled` if `wald` averaged the variances."""

    divisor: float
    df_num: float
    df_denom: float
    pooled: bool = False

    def pvalue(self, statistic: float) -> float:
        """Return the upper tail."""
        return float(f_tail(max(statistic, 0) / self.divisor, self.df_num, self.df_denom))


def _orthonormal(covariance: Covariance, jacobian: Array) -> tuple[Array, Array]:
    """Return the combinations of restrictions that are orthonormal when whitened, and those directions."""
    directions = covariance.directions(jacobian)
    if not np.isfinite(directions).all():
        return np.full((len(jacobian),) * 2, np.nan), np.full(jacobian.shape, np.nan)
    mixer = orthogonalize(transpose(directions), _DEPENDENT)[0][0]
    if not diagonal(mixer).all():
        raise InputError(
            "the restrictions are not independent: one repeats or contradicts the others, or involves no free "
            "parameter. Leave it out."
        )
    return mixer, mixer @ directions[0]


def _noise_if_many(covariance: Covariance, directions: Array) -> float:
    """Return one over Hotelling's eta if these directions are too many to invert their covariance, and else zero."""
    count = len(directions)
    if count <= (1 if isinstance(covariance.freedom, SerialFreedom) else _FEW_RESTRICTIONS):
        return 0.0
    factor = float(np.ravel(covariance.freedom(directions[None, None])[1])[0])
    return (1 - factor) / (count - 1) if factor < _LEAST_FACTOR else 0.0


@np.errstate(all="ignore")
def _weighted_sum(covariance: Covariance, weights: Array, directions: Array, noise: float) -> Reference:
    """Match two moments of a sum of chi-squares, whose `weights` are the estimated variances along `directions`.

    With `noise`, from `_noise_if_many`, the weights lose the part of their scatter that estimation alone would give.
    """
    count, fractions = len(weights), np.maximum(weights, 0) / weights.sum()
    if noise:
        deviations = fractions - 1 / count
        of_total = 2 / covariance.freedom.of_trace(unit_length(directions) / np.sqrt(count))
        by_chance = (noise * (count + 1) - of_total) / count / (1 + of_total)
        fractions = 1 / count + deviations * np.sqrt(np.clip(1 - by_chance / (deviations @ deviations), 0, 1))
    df = covariance.freedom.of_trace(unit_length(directions) * np.sqrt(fractions)[:, None])
    return Reference(float(weights.sum()), float(1 / (fractions @ fractions)), df)


def wald(covariance: Covariance, values: Array, jacobian: Array, pool: bool = True) -> tuple[float, Reference]:
    """Return the chi-square form of the statistic for ``values = 0``, and its reference.

    The inverse of a noisy covariance of many restrictions leaves a test no power. If it may `pool`, their sum of
    squares is then divided by their average variance instead (Brunner, Dette and Munk 1997).
    """
    mixer, directions = _orthonormal(covariance, jacobian)
    count, variance = len(values), directions @ covariance.whitened[0] @ directions.T
    if not np.isfinite(variance).all():
        return np.nan, Reference(count, count, np.nan)
    scales, axes = np.linalg.eigh(variance)
    if pool and scales[-1] > 0 and (noise := _noise_if_many(covariance, directions)):
        reference = _weighted_sum(covariance, scales, axes.T @ directions, noise)
        return float(np.sum((mixer @ values) ** 2) / scales.mean()), reference._replace(divisor=count, pooled=True)
    statistic = np.sum((mixer @ values @ axes) ** 2 / scales) if scales[0] > _SINGULAR * scales[-1] else np.nan
    df, shrink = (float(np.ravel(part)[0]) for part in covariance.freedom(directions[None, None]))
    return float(statistic), Reference(count / shrink if df > 0 else np.nan, count, df)


@np.errstate(all="ignore")
def ratio_reference(covariance: FitCovariance, jacobian: Array) -> Reference:
    """Return the reference for twice the rise in the summed loss under restrictions with this Jacobian.

    That rise is a weighted sum of chi-squares, with weights that compare the covariance to the
    curvature. Two moments of it are matched.
    """
    estimate = covariance.estimate
    if estimate.separating.any() and not estimate.determines(jacobian).all():
        return _separated_reference(covariance, len(jacobian))
    directions = _orthonormal(covariance, jacobian)[1]
    variance, bread = (directions @ part[0] @ directions.T for part in (covariance.whitened, covariance.bread))
    if not np.isfinite(variance + bread).all() or np.linalg.eigvalsh(bread)[0] <= 0:
        return Reference(np.nan, len(jacobian), np.nan)
    root = np.linalg.inv(np.linalg.cholesky(bread))
    weights, axes = np.linalg.eigh(root @ variance @ root.T)
    return _weighted_sum(covariance, weights, axes.T @ root @ directions, _noise_if_many(covariance, directions))


def _separated_reference(covariance: FitCovariance, count: int) -> Reference:
    """Return the reference for restrictions on coefficients that separation has sent to infinity.

    Perfectly fitted rows show no scatter of their own, so they borrow the average dispersion of the other rows.
    """
    live = diagonal(covariance.estimate.whitener)[0] != 0
    variances = diagonal(covariance.whitened)[0, live]
    if not live.any() or not np.isfinite(variances).all():
        return Reference(count, count, np.inf)
    df = covariance.freedom(np.eye(len(live))[None, live, None])[0]
    return Reference(
        count * max(float(variances.mean()), 1), count, float(np.median(np.nan_to_num(df, nan=1, posinf=np.inf)))
    )


def score_rise(covariance: FitCovariance, restricted: Solution, jacobian: Array) -> float:
    """Return twice the fall in the summed loss that its slope at a `restricted` fit predicts."""
    problem = covariance.estimate.problem
    at = identify(replace(problem, loss=problem.loss.settled(problem, restricted.params)), restricted)
    (score,) = score_rows(at).reduce(lambda block: (block.x @ block.y,))
    directions = jacobian @ at.whitener[0].T
    directions = orthogonalize(directions.T[None], _DEPENDENT)[0][0] @ directions
    bread = covariance.bread[0]
    step = directions @ bread @ score
    return float(step @ inverse((directions @ bread @ directions.T)[None])[0] @ step)
