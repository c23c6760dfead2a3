"""Tests of a single fit's mean and variance: lack of fit, Breusch-Pagan, overdispersion, and Pregibon's link test."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.linalg import dot, gram, weigh
from nlinfer.core.means import Linear, Mean
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block
from nlinfer.errors import DataError, InputError
from nlinfer.families.base import Family
from nlinfer.families.gaussian import Gaussian
from nlinfer.families.poisson import count_derivatives
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.inference.hypotheses.statistics import Reference
from nlinfer.inference.measures import has_constant
from nlinfer.inference.residuals import mean_response, score_rows, working_weights
from nlinfer.solvers.solve import solve


def _settings(estimate: Estimate, block: Block) -> Array:
    """Return a code for each row that rows with the same inputs share."""
    codes = np.zeros(len(block.y), np.intp)
    for column in block.x:
        values, inner = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(values) + inner, return_inverse=True)[1]
    if not estimate.rank[0] <= codes.max():
        raise DataError(
            f"the model has a parameter for each of the {codes.max() + 1} distinct settings of its inputs, "
            "so no lack of fit is left to test."
        )
    return codes


def pooled_deviance(estimate: Estimate) -> tuple[float, Reference]:
    """Return the deviance of counts pooled over each setting of the inputs, and its chi-square reference."""
    problem, block = estimate.problem, estimate.problem.rows.whole()
    codes, fitted = _settings(estimate, block), mean_response(problem.mean, estimate.family, estimate.params, block)
    outcomes = estimate.family.observed_and_expected(block.y, fitted)
    totals = ([np.bincount(codes, weigh(part, block.weights)) for part in pair] for pair in outcomes)
    deviance = 2 * sum(count_derivatives(observed, expected)[0].sum() for observed, expected in totals)
    df = int(codes.max() + 1 - estimate.rank[0])
    return float(deviance), Reference(df, df, np.inf)


def pure_error(estimate: Estimate) -> tuple[float, Reference, Reference]:
    """Compare the variance of the residuals between settings of the inputs with their variance within them.

    Returns the F statistic, its classical reference, and one that lets each setting have its own variance,
    found by matching two moments of both sums of squares.
    """
    problem, block = estimate.problem, estimate.problem.rows.whole()
    codes, scores = _settings(estimate, block), score_rows(estimate).whole()
    spare = np.bincount(codes) - 1.0
    if not spare.any():
        raise DataError(
            "no two rows have the same inputs, so there is no pure error to compare with. "
            "Use link_test, or compare with a larger model in nlinfer.anova."
        )
    # Each setting's rows collapse to their component along the root of the weights.
    weights = working_weights(problem.loss, problem.mean.value(estimate.params, block)[0], block)
    axis = np.sqrt(weights / np.maximum(np.bincount(codes, weights), 1e-300)[codes])
    means, columns = np.bincount(codes, axis * scores.y), np.array([np.bincount(codes, axis * x) for x in scores.x])
    within = np.bincount(codes, (scores.y - axis * means[codes]) ** 2)
    between = means - columns @ means @ columns
    df_num, df_denom = int(len(means) - estimate.rank[0]), int(spare.sum())
    pooled = within.sum() / df_denom
    if not pooled > 1e-20 * dot(scores.y, scores.y) / len(codes):
        raise DataError("the replicates at each setting are identical, so there is no pure error. Drop repeated rows.")

    variance = np.divide(within, spare, out=np.full(len(spare), pooled), where=spare > 0)
    hat = (columns * columns).sum(0)
    expected = variance @ (1 - hat)
    # The square of an estimated variance overstates the true one's by this factor.
    excess = np.where(spare > 0, 1 + 2 / np.maximum(spare, 1), 1)
    own = (variance * (1 - hat)) ** 2
    cross = (gram(columns, variance) ** 2).sum() - ((variance * hat) ** 2).sum()
    squared = expected**2 - own @ (1 - 1 / excess)
    borrowing = 1 - hat + spare / df_denom * ((1 - hat) @ (spare == 0))  # lone rows borrow the pooled variance
    noise = ((borrowing * variance) ** 2 / (spare + 2))[spare > 0].sum()
    robust = Reference(
        expected / (pooled * df_num),
        float(np.clip(squared / ((own / excess).sum() + cross), 1, df_num)),
        float(np.clip(squared / noise, 1, df_denom)),
    )
    return float(between @ between / df_num / pooled), Reference(1, df_num, df_denom), robust


def _auxiliary_rows(block: Block, y: Array, x: Array) -> Block:
    """Return the rows of an auxiliary regression, which keep whatever says how they depend on each other."""
    return block._replace(y=y, x=x, weights=None, offset=None)


def _squared_residuals(mean: Mean, family: Family, params: Array, on: str, scores: Block, block: Block) -> Block:
    x = mean_response(mean, family, params, block)[None] if on == "fitted" else block.x
    return _auxiliary_rows(block, scores.y**2, np.vstack([np.ones(len(block.y)), x]))


def variance_regression(estimate: Estimate, on: str) -> Estimate:
    """Regress the squared Pearson residuals on a constant, and `on` the "fitted" values or the "regressors"."""
    problem = estimate.problem
    square = partial(_squared_residuals, problem.mean, estimate.family, estimate.params, on)
    rows = score_rows(estimate, raw=True).transform(square, problem.rows)
    size = 2 if on == "fitted" else 1 + len(problem.rows.sample(1).whole().x)
    auxiliary = Problem(Linear(size), Gaussian(), rows)
    return identify(auxiliary, solve(auxiliary))


def _dispersion_sums(mean: Mean, family: Family, params: Array, scores: Block, block: Block) -> Block:
    skewness, kurtosis_factor = family.pearson_moments(block, mean_response(mean, family, params, block))
    seen = scores.x.any(0)
    return Block(block.y, np.stack([scores.y**2, scores.y * skewness, kurtosis_factor, np.ones(len(seen))]) * seen)


def overdispersion(estimate: Estimate) -> tuple[float, int, Reference]:
    """Return Pearson's statistic with Farrington's correction, its degrees of freedom, and its reference.

    Removing each squared residual's regression on the residual keeps small counts from inflating its variance.
    """
    problem = estimate.problem
    terms = partial(_dispersion_sums, problem.mean, estimate.family, estimate.params)
    rows = score_rows(estimate).transform(terms, problem.rows)
    squares, skew, kurtosis_factor, count = rows.reduce(lambda block: (block.x.sum(1),))[0]
    df = int(count - np.count_nonzero(estimate.whitener[0].any(1)))
    if not kurtosis_factor:
        raise InputError("a 0/1 response cannot show overdispersion. Total the rows by group, and give trials=.")
    return float(squares - skew), df, Reference(df, df * count / kurtosis_factor, np.inf)


def _excess(expected: float, terms: Block, block: Block) -> Block:
    squares, skew, _, seen = terms.x
    return _auxiliary_rows(block, squares - skew - expected * seen, seen[None])


def excess_dispersion(estimate: Estimate, df: int) -> Estimate:
    """Fit a constant to what each row adds to `overdispersion`'s statistic beyond its part of `df`."""
    problem = estimate.problem
    terms = score_rows(estimate).transform(
        partial(_dispersion_sums, problem.mean, estimate.family, estimate.params), problem.rows
    )
    expected = df / (df + np.count_nonzero(estimate.whitener[0].any(1)))
    auxiliary = Problem(Linear(1), Gaussian(), terms.transform(partial(_excess, expected), problem.rows))
    return identify(auxiliary, solve(auxiliary))


@dataclass(frozen=True)
class _Bent(Mean):
    """A predictor, plus a last parameter times the square of its fitted value without any offset."""

    inner: Mean
    fitted: Array
    centre: float

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.inner.size + 1

    @property
    def linear(self) -> bool:
        return self.inner.linear

    @property
    def accuracy(self) -> float:
        return max(self.inner.accuracy, 1e-10)

    def value_and_jacobian(self, params: Array, block: Block) -> tuple[Array, Array]:
        eta, jacobian = self.inner.value_and_jacobian(params[:, :-1], block)
        square = (self.inner.value(self.fitted, block._replace(offset=None)) - self.centre) ** 2
        column = square[:, None] if block.x.ndim == 3 else square
        last = np.broadcast_to(column, (*jacobian.shape[:-2], 1, square.shape[-1]))
        return eta + params[:, -1:] * square, np.concatenate([jacobian, last], -2)


def bent_fit(estimate: Estimate) -> Estimate:
    """Refit with the square of the predictor as a last term."""
    problem, params = estimate.problem, estimate.params
    # Where the model can absorb it, centring keeps the square from being nearly collinear with the rest.
    sample = problem.rows.sample(thresholds.PROPOSAL_ROWS).whole()._replace(offset=None)
    centre = float(np.median(problem.mean.value(params, sample))) if has_constant(estimate) else 0.0
    bounds = None if problem.bounds is None else np.c_[problem.bounds, [-np.inf, np.inf]]
    bent = replace(problem, mean=_Bent(problem.mean, params, centre), bounds=bounds)
    return identify(bent, solve(bent, np.c_[params, 0]))
