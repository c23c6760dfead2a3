"""Predictions for a known group, the typical one and a new one, and draws of new responses."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.core.rows import Block, row_weights
from nlinfer.inference.covariance.base import Covariance
from nlinfer.inference.mixed.estimate import MixedEstimate, single_rows
from nlinfer.inference.mixed.rules import normal_points

#: Draws behind each limit that has no closed form. They place a 2.5% quantile to about 0.03 standard deviations.
_DRAWS = 8192
#: The doubt about a known group's variance is never given fewer degrees of freedom than a t needs to have one.
_FEWEST_DF = 3
#: How often a group's effects are drawn again, where they take its curve out of the model's domain.
_REDRAWS = 100


def _of_groups(values: Array, codes: Array) -> Array:
    """Return each row's group's values; zero where the code is -1."""
    return values.take(codes, -1) * (codes >= 0)


def own_predictor(estimate: MixedEstimate, block: Block, codes: Array) -> Array:
    """Return the predictor with each row's group's effects; the typical one where the code is -1."""
    coefficients, predictor = estimate.parameters.coefficients, estimate.problem.predictor
    effects, typical = _of_groups(estimate.posterior.modes, codes), estimate.typical
    if not typical.null.any():
        return predictor.evaluate(coefficients, single_rows(block), effects).eta[0]
    eta, x, _ = predictor.linearize(coefficients, single_rows(block), effects)
    return np.where(typical.determines(x[:, 0].T[None], by_convention=False)[0], eta[0], np.nan)


@np.errstate(all="ignore")
def pearson_residuals(estimate: MixedEstimate) -> Array:
    """Return each row's residual from its own group's mean, over its standard deviation given the effects."""
    block, law, nuisance = estimate.problem.block, estimate.problem.law, estimate.parameters.nuisance
    mean = law.family.link.mean(own_predictor(estimate, block, estimate.problem.codes))
    variance = law.variance(mean, nuisance) / row_weights(block._replace(weights=law.weights(block, mean, nuisance)))
    residuals = np.where(variance > 0, (block.y - mean) / np.sqrt(variance), 0)
    return np.where(block.extras.get("censored", 0), np.nan, residuals)


class Located(NamedTuple):
    """The predictor at some rows, with its standard error and degrees of freedom."""

    eta: Array
    errors: Array
    df: Array


def locate(estimate: MixedEstimate, covariance: Covariance, block: Block, codes: Array) -> Located:
    """Linearise the predictor in the coefficients and the effects (Henderson 1975; Booth and Hobert 1998)."""
    posterior, predictor = estimate.posterior, estimate.problem.predictor
    effects = _of_groups(posterior.modes, codes)
    _, x, z = predictor.linearize(estimate.parameters.coefficients, single_rows(block), effects)
    x, z = x[:, 0], z[:, 0]
    # A group's effects make up for part of any error in the coefficients.
    contrasts = (x + sum(column * _of_groups(shift, codes) for column, shift in zip(z, posterior.shift, strict=True))).T
    of_coefficients = covariance.errors(contrasts)[0] ** 2
    plausible = np.array([np.einsum("in,ijn,jn->n", z, _of_groups(one, codes), z) for one in estimate.mode_errors])
    of_effects = plausible.mean(0)
    effects_df = np.clip(2 * of_effects**2 / plausible.var(0), _FEWEST_DF, max(estimate.problem.count - 1, _FEWEST_DF))
    df = np.where(of_coefficients == 0, np.inf, covariance.df(contrasts)[0])
    total = of_coefficients + of_effects
    df = np.where(of_effects > 0, _joint_df(of_coefficients, df, of_effects, effects_df), df)
    return Located(own_predictor(estimate, block, codes), np.sqrt(total), df)


def _joint_df(first: Array, first_df: Array, second: Array, second_df: Array | float) -> Array:
    """Return Satterthwaite's degrees of freedom for the sum of two variances whose estimates move together."""
    return ((first + second) / (first / np.sqrt(first_df) + second / np.sqrt(second_df))) ** 2


def limits(
    estimate: MixedEstimate, block: Block, located: Located, new: Array, alpha: float, replicates: float
) -> Array:
    """Return the interval, ``(2, m)``, for the average of observations; from a new group at the rows marked `new`."""
    problem, (coefficients, factor, nuisance) = estimate.problem, estimate.parameters
    law, size = problem.law, len(factor)
    z = problem.predictor.linearize(coefficients, single_rows(block), np.zeros((size, len(new))))[2][:, 0]
    of_effects = new * ((factor.T @ z) ** 2).sum(0)
    if problem.linear:
        of_rows = estimate.scale / (row_weights(block) * replicates)
        of_mean, total = located.errors**2 + of_effects, located.errors**2 + of_effects + of_rows
        mean_df = np.where(of_mean > 0, _joint_df(located.errors**2, located.df, of_effects, problem.count - 1), np.inf)
        rows_df = max(len(problem.codes) - problem.count, problem.count - 1) if law.scaled else np.inf
        margin = critical_value(total**2 / (of_mean**2 / mean_df + of_rows**2 / rows_df), alpha) * np.sqrt(total)
        return located.eta + np.outer([-1, 1], np.where(total == 0, 0, margin))

    # Normal draws are stretched as a t interval is beyond a normal one.
    points, normal = normal_points(size + 1, _DRAWS), critical_value(np.array(np.inf), alpha)
    errors = np.where(located.errors == 0, 0, located.errors * critical_value(located.df, alpha) / normal)
    effects = factor @ points[1:] * critical_value(np.array(problem.count - 1.0), alpha) / normal
    ends = np.full((2, len(new)), np.nan)
    weights = np.ones(len(new))
    if np.isfinite(replicates):
        weights = row_weights(block._replace(weights=law.weights(block, law.family.link.mean(located.eta), nuisance)))
    for row in np.flatnonzero(np.isfinite(located.eta + errors + of_effects) & ~np.isnan(weights)):
        one = block.take(np.array([row]))
        eta = (
            problem.predictor.evaluate(coefficients, single_rows(one), effects).eta[0] if new[row] else located.eta[row]
        )
        draws = _possible(estimate, eta + errors[row] * points[0])
        if np.isfinite(replicates):
            # Every row has the same seed, so that its limits do not depend on the other rows.
            simulator = law.simulator(one.take(np.zeros(len(draws), int)), draws, nuisance)
            draws = simulator(np.random.default_rng(0), int(replicates)).mean(0)
        ends[:, row] = np.quantile(draws, [alpha / 2, 1 - alpha / 2], method="inverted_cdf")
    return ends


def _possible(estimate: MixedEstimate, eta: Array) -> Array:
    """Return the means of those draws of the predictor that the model allows."""
    mean = estimate.problem.law.family.link.mean(eta)
    return mean[_allowed(estimate, mean)]


def _allowed(estimate: MixedEstimate, mean: Array) -> Array:
    support = estimate.problem.law.family.support
    return np.isfinite(mean) & (support.low <= mean) & (mean <= support.high)


def simulate(estimate: MixedEstimate, rng: np.random.Generator, new_groups: bool) -> Array:
    """Draw a response for each fitted row, with new effects for each group or with its own."""
    problem, (coefficients, factor, nuisance) = estimate.problem, estimate.parameters
    effects, redraw = estimate.posterior.modes.copy(), np.full(problem.count, new_groups)
    for _ in range(_REDRAWS):
        effects[:, redraw] = factor @ rng.standard_normal((len(factor), redraw.sum()))
        eta = problem.predictor.evaluate(coefficients, single_rows(problem.block), effects[:, problem.codes]).eta[0]
        mean = problem.law.family.link.mean(eta)
        redraw = np.bincount(problem.codes, ~_allowed(estimate, mean)) > 0
        if not redraw.any():
            break
    return problem.law.simulator(problem.block, mean, nuisance)(rng, 1)[0]
