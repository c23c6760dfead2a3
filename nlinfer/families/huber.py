"""Huber's (1964) loss, with its cutoff learned from the median absolute residual."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import INTERPOLATED, inverse, matvec
from nlinfer.core.loss import Derivatives, StandIn
from nlinfer.core.means import Linear, Mean
from nlinfer.core.nuisance import Nuisance
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, row_weights
from nlinfer.errors import check_positive
from nlinfer.families.base import Noise
from nlinfer.families.quantile import Absolute
from nlinfer.families.robust import NORMAL_MEDIAN, RobustFamily

#: The cutoff, in standard deviations, that is 95% efficient at the normal.
TUNING = 1.345
#: Where most rows are fitted exactly, the cutoff stops at this fraction of the other rows' residuals.
#: The loss is then the absolute one, to that accuracy.
_FLOOR_FRACTION = 1e-7
#: Newton's method on the fit and the cutoff takes about four steps, and ends with one below the second fraction.
_MOST_NEWTON_STEPS, _SETTLED = 10, 1e-11
#: An alternation that is slower than this is not extrapolated.
_SLOWEST_RATE = 0.9


@dataclass(frozen=True)
class Huber(RobustFamily):
    """Quadratic within `cutoff` of the fit, and linear beyond.

    Parameters
    ----------
    cutoff : float, optional
        In the units of the response. By default it is learned: 1.345 robust standard deviations.

    References
    ----------
    Huber, P. J. (1964). Robust estimation of a location parameter. Annals of Mathematical Statistics 35, 73-101.

    Examples
    --------
    >>> data = nlinfer.datasets.load("puromycin")
    >>> nlinfer.nls("rate ~ Vm * conc / (K + conc)", data, loss=nlinfer.losses.Huber(15)).fit().converged
    True
    """

    cutoff: float | None = None

    name = "huber"
    observed_bread = True
    reweighting = "step_weights"  # its working weights are all one

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("Huber's cutoff", self.cutoff)

    @property
    def _cutoffs(self) -> Array | float:
        return np.nan if self.cutoff is None else self.cutoff

    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        error, cutoff = eta - block.y, self._cutoffs
        slope = np.clip(error, -cutoff, cutoff)
        return Derivatives(slope * (error - slope / 2), slope, None, cutoff / np.maximum(np.abs(error), cutoff))

    def curvature(self, block: Block, eta: Array) -> Array:
        return 1.0 * (np.abs(eta - block.y) <= self._cutoffs)

    def stand_in(self, block: Block) -> StandIn:
        return StandIn(block, 0.5)

    def nuisance(self) -> Nuisance | None:
        return HuberScale() if self.cutoff is None else None

    def expression(self) -> str:
        return f"((y - mu)**2 - max(abs(y - mu) - {self.cutoff or 1:g}, 0)**2) / 2"

    def log_likelihood(self, noise: Noise) -> float:
        return np.nan  # no law is assumed

    def likelihood_ratio(self, rise: float, noise: Noise) -> float:
        return float(2 * rise / (self._cutoffs / TUNING) ** 2)


@dataclass(frozen=True, eq=False)
class _BatchedHuber(Huber):
    """Huber's loss with a cutoff for each member, ``(batch, 1)``."""

    each: Array = field(kw_only=True)

    @property
    def _cutoffs(self) -> Array:
        return self.each

    def members(self, index: slice | Array) -> Huber:
        return _with_cutoffs(self.each[index])


def _with_cutoffs(cutoffs: Array) -> Huber:
    return Huber(cutoffs.item()) if cutoffs.size == 1 and 0 < cutoffs.item() < np.inf else _BatchedHuber(each=cutoffs)


def _residual_sizes(mean: Mean, params: Array, with_exact: bool, block: Block) -> Array:
    size = np.abs(block.y - mean.value(params, block))
    counted = row_weights(block) > 0
    return np.where(counted if with_exact else counted & (size > INTERPOLATED * np.abs(block.y)), size, np.nan)


def _newton_sums(mean: Mean, params: Array, cutoff: Array, block: Block) -> tuple[Array, Array, Array]:
    """Return the loss's Hessian, its gradient, and the derivative of that in the cutoff."""
    eta, x = mean.value_and_jacobian(params, block)
    error, weights = eta - block.y, row_weights(block)
    inside = np.abs(error) <= cutoff
    gradient, pull = (matvec(x, weights * part) for part in (np.clip(error, -cutoff, cutoff), np.sign(error) * ~inside))
    return mean.gram(x, weights * inside).reshape(len(params), mean.size, mean.size), gradient, pull


class HuberScale(Nuisance):
    """Sets the cutoff from the median absolute residual. The state is the cutoff, and a floor on that median."""

    def pilot(self, problem: Problem) -> Problem:
        # The median's fit needs no scale, and resists the same outliers.
        return replace(problem, loss=Absolute())

    def update(self, problem: Problem, params: Array, last: Array | None) -> Array:
        def quantile(level: float, with_exact: bool) -> Array:
            return problem.rows.quantiles(partial(_residual_sizes, problem.mean, params, with_exact), [level])[:, 0]

        floor = np.fmax(_FLOOR_FRACTION * quantile(0.25, False), 1e-300) if last is None else last[:, 1]
        return np.column_stack([np.fmax(quantile(0.5, True), floor) * TUNING / NORMAL_MEDIAN, floor])

    def approach(self, problem: Problem, params: Array, state: Array) -> tuple[Array, Array]:
        """Solve for a linear mean and its cutoff together. Both are linear while no row crosses the cutoff."""
        if type(problem.mean) is not Linear or problem.bounds is not None:
            return params, state
        point, reached, done = params, state, np.zeros(len(params), bool)
        for _ in range(_MOST_NEWTON_STEPS):
            cutoff = reached[:, :1]
            matrix, gradient, pull = problem.rows.reduce(partial(_newton_sums, problem.mean, point, cutoff))
            bread = inverse(matrix)
            point, drift = point - matvec(bread, gradient), -matvec(bread, pull)
            # Aitken's extrapolation of two rounds of the alternation.
            first = self.update(problem, point, state)[:, :1] - cutoff
            second = self.update(problem, point + drift * first, state)[:, :1] - cutoff - first
            change = np.where(np.abs(second) < _SLOWEST_RATE * np.abs(first), first / (1 - second / first), first)
            change = np.maximum(change, -cutoff / 2)
            point, reached = point + drift * change, np.column_stack([cutoff + change, state[:, 1]])
            done = np.abs(change[:, 0]) < _SETTLED * cutoff[:, 0]
            if done.all():
                break
        return np.where(done[:, None], point, params), np.where(done[:, None], reached, state)

    def impose(self, problem: Problem, params: Array, state: Array) -> Problem:
        return replace(problem, loss=_with_cutoffs(state[:, :1].copy()))

    def values(self, state: Array) -> dict[str, Array]:
        return {"delta": state[:, 0]}

    def notes(self, state: Array) -> list[str]:
        return [f"Huber's cutoff is {state[0, 0]:.4g}: {TUNING} robust standard deviations."]
