"""A variance that is a function of the mean, by pseudo-likelihood (Carroll and Ruppert 1988, chapter 3)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.curves import Expression
from nlinfer.core.linalg import diagonal, qr_factor, transpose, weigh
from nlinfer.core.loss import Derivatives, Loss
from nlinfer.core.means import Mean
from nlinfer.core.nuisance import Nuisance
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, row_weights
from nlinfer.solvers.solve import solve

#: Most squared residuals are far below their variance, where Newton's weights would overshoot. They stop here.
_LEAST_STEP_WEIGHT = 0.2
#: Each update starts from the last, and the alternation finishes whatever one leaves.
_ITERATIONS, _TOLERANCE = 30, 1e-10
#: With few residual degrees of freedom the likeliest power runs off to where the curve passes through its heaviest
#: rows. Up to the first of these the power is its posterior mean instead, and from the second on the likeliest again.
_FEW_DF, _AMPLE_DF = 8, 12
#: The prior of that power. Most instruments lie between a constant spread, 0, and a constant CV, 1.
#: These four were chosen in tests/benchmarks/levels_predictions.py.
_PRIOR_MEAN, _PRIOR_SD = 0.6, 0.5
#: The powers over which the posterior is summed.
_POWERS = np.linspace(-1.5, 2.5, 41)
#: A singular value below this fraction of the first is rounding, which must not move the posterior from round to round.
_DEPENDENT = 1e-8


@dataclass(frozen=True)
class _LogVariance(Loss):
    """The Gaussian likelihood of a squared residual, as a function of the log of its variance."""

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        ratio = self.curvature(block, eta)
        value = ratio - 1 - self.start(block) + eta
        return Derivatives(value, 1 - ratio, None, np.maximum(ratio, _LEAST_STEP_WEIGHT))

    def curvature(self, block: Block, eta: Array) -> Array:
        return block.y * np.exp(-eta)

    def start(self, block: Block) -> Array:
        return np.log(np.maximum(block.y, 1e-300))


def _batch_like(values: Array, block: Block) -> Array:
    return values if block.batched else values[0]


def _fitted_sizes(mean: Mean, params: Array, block: Block) -> Array:
    return np.where(row_weights(block) > 0, np.abs(mean.value(params, block)), np.nan)


def _squares(mean: Mean, params: Array, unit: Array, block: Block) -> Block:
    """Return the regression of the squared residuals on the fitted values."""
    fitted = mean.value(params, block)
    squares = weigh((block.y - fitted) ** 2, block.weights)
    present = None if block.weights is None else 1.0 * (block.weights > 0)
    return Block(_batch_like(squares, block), _batch_like((fitted / unit)[:, None], block), present)


def _column_basis(jacobian: Array) -> tuple[Array, Array]:
    """Return orthonormal columns that span a Jacobian's, ``(batch, m, p)``, and mark those that are not zero."""
    columns = transpose(np.nan_to_num(jacobian / np.abs(jacobian).max(-1, keepdims=True)))
    basis, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    spanned = lengths > _DEPENDENT * lengths[:, :1]
    return basis * spanned[:, None], spanned


def _posterior_power(mean: Mean, params: Array, block: Block) -> Array:
    """Return each member's posterior mean of the power, from the restricted likelihood of the linearised curve."""
    fitted, jacobian = mean.value_and_jacobian(params, block)
    weights = np.broadcast_to(row_weights(block), fitted.shape)
    present = weights > 0
    log_size = np.where(present, np.log(np.abs(fitted)), 0)
    # Centred, the logs of the variances sum to zero at every power, and drop out of the likelihood.
    log_size -= (log_size.sum(-1) / present.sum(-1))[:, None]
    basis, spanned = _column_basis(jacobian * np.sqrt(weights)[:, None])
    columns = np.concatenate([basis, ((block.y - fitted) * np.sqrt(weights))[..., None]], -1)
    scaled = np.nan_to_num(columns * np.exp(-_POWERS[:, None, None] * log_size)[..., None])
    # A column that was dropped gets a row to itself, so that it takes no part of the residuals.
    fillers = np.eye(mean.size, mean.size + 1) * ~spanned[..., None]
    triangle = qr_factor(np.concatenate([scaled, np.broadcast_to(fillers, (len(_POWERS), *fillers.shape))], -2))
    logs = np.log(np.maximum(np.abs(diagonal(triangle)), 1e-300))
    log_likelihood = -logs[..., :-1].sum(-1) - (present.sum(-1) - spanned.sum(-1)) * logs[..., -1]
    log_posterior = log_likelihood - ((_POWERS[:, None] - _PRIOR_MEAN) / _PRIOR_SD) ** 2 / 2
    return _POWERS @ special.softmax(log_posterior, axis=0)


@dataclass(frozen=True, eq=False)
class VarianceFunction(Nuisance):
    """A variance function of the mean. Its state is the mean's unit, and then the parameters of its `curve`.

    Attributes
    ----------
    curve : Expression
        The log of the variance. Its first parameter is the log of the scale, and its column is the mean.
    start : ndarray, (q,)
    bounds : ndarray, (2, q), optional
    relative : bool
        Whether the mean is first divided by the median size of the fitted values, so that units do not matter.
        The last parameter is then its power.
    """

    curve: Expression
    start: Array
    bounds: Array | None = None
    relative: bool = False

    def _first_state(self, problem: Problem, params: Array) -> Array:
        state = np.tile(np.r_[1.0, self.start], (len(params), 1))
        if self.relative:
            state[:, :1] = problem.rows.quantiles(partial(_fitted_sizes, problem.mean, params), [0.5])
        state[:, 1] = np.log(2 * problem.value(params) / problem.rows.sizes)
        return state

    def update(self, problem: Problem, params: Array, last: Array | None) -> Array:
        state = self._first_state(problem, params) if last is None else last.copy()
        if self.curve.size > 1:
            rows = problem.rows.transform(partial(_squares, problem.mean, params, state[:, :1]))
            regression = Problem(self.curve, _LogVariance(), rows, self.bounds)
            state[:, 1:] = solve(regression, state[:, 1:], _ITERATIONS, _TOLERANCE).params
        if self.relative and self.curve.size == 2:
            state[:, -1] = self._steadied(problem, params, state[:, -1])
        return state

    def _steadied(self, problem: Problem, params: Array, likeliest: Array) -> Array:
        """Return the power, moved from the `likeliest` to its posterior mean in members that have few rows."""
        df = problem.rows.sizes - problem.mean.size
        fraction = np.clip((_AMPLE_DF - df) / (_AMPLE_DF - _FEW_DF), 0, 1)
        few = np.flatnonzero((fraction > 0) & (df > 0))
        if not len(few):
            return likeliest
        rows, power = problem.rows.members(few), likeliest.copy()
        posterior = _posterior_power(problem.mean, params[few], rows.sample(rows.count).whole())
        power[few] = fraction[few] * posterior + (1 - fraction[few]) * likeliest[few]
        return power

    def _at(self, state: Array, mean: Array) -> Array:
        """Return the variance over the scale, ``(batch, m)``."""
        unit, params = state[:, :1], np.column_stack([np.zeros(len(state)), state[:, 2:]])
        with np.errstate(all="ignore"):
            variance = np.exp(self.curve.slopes(params, (mean / unit)[:, None], ())[0])
            # The textbook scale: a power of the mean itself, and not of its ratio to the unit.
            return variance * unit ** (2 * state[:, -1:]) if self.relative else variance

    def _reweigh(self, mean: Mean, params: Array, state: Array, block: Block) -> Block:
        weights = weigh(1 / self._at(state, mean.value(params, block)), block.weights)
        return block._replace(weights=_batch_like(weights, block))

    def impose(self, problem: Problem, params: Array, state: Array) -> Problem:
        reweigh = partial(self._reweigh, problem.mean, params.copy(), state.copy())
        return replace(problem, rows=problem.rows.transform(reweigh))

    def values(self, state: Array) -> dict[str, Array]:
        found = state[:, 2:].copy()
        if self.relative:  # any constant beside the power goes back to the units of the response
            found[:, :-1] *= state[:, :1] ** found[:, -1:]
        return dict(zip(self.curve.parameters[1:], found.T, strict=True))

    def relative_variance(self, state: Array, block: Block, mean: Array) -> Array:
        return self._at(state, mean[None])[0]
