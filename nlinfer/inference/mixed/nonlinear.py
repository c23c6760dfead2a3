"""Maximum likelihood where the effects must be integrated out numerically.

The search starts on few nodes, and takes finer rules until one changes neither the likelihood nor the estimates.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import diagonal, orthogonalize, qr_factor
from nlinfer.errors import DataError
from nlinfer.inference.covariance.base import CovarianceType, FitCovariance, FixedFreedom
from nlinfer.inference.covariance.options import parse_covariance
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.mixed import rules, search
from nlinfer.inference.mixed.estimate import MixedEstimate, MixedProblem, single_rows
from nlinfer.inference.mixed.linear import Reduction, check_identified
from nlinfer.inference.mixed.predictors import effect_key
from nlinfer.inference.mixed.quadrature import Parameters
from nlinfer.inference.mixed.structure import Structure, unit_covariance

#: Squared lengths, in standard errors, of the step at which a search ends: on a rule that is yet to be checked, and
#: on the last one.
_ROUGH, _TOLERANCE = 1e-3, 1e-6
#: The steps that one rule may take. If they are not enough, it is too coarse to have a maximum.
_STEPS_ON_A_RULE = 60
#: Each group that finds its mode widens the effects, which may bring others within reach.
_MODE_SEARCHES = 5
#: A rule is fine enough if the next moves the log-likelihood by less than this, and the estimates by a step of less
#: than this squared length. The fit then ends on the next, whose own error is several times smaller.
_LIKELIHOOD_ERROR, _ESTIMATE_ERROR = 0.05, 0.01
#: Errors add up over groups, so beyond this many the limits grow in proportion. Time is then linear in the groups.
_FEW_GROUPS = 200
#: No start scatters a linear predictor by more than this. Wider nodes would only meet the flat ends of a link.
_WIDEST_START = 1.0
#: Effects that scatter a log-odds or a log rate by more than this leave next to no row off the ends of the link.
_WIDEST_FIT = 30.0


@dataclass(frozen=True)
class Coordinates:
    """The search's parameters: changes of the coefficients, the entries of the factor, and the law's nuisance.

    Attributes
    ----------
    origin : ndarray, (p,)
        The coefficients at the start.
    basis : ndarray, (r, p)
        The directions in which they may move. If any has a bound, each direction is one coefficient.
    logarithmic : ndarray of bool, (p,)
        Those that move by a factor.
    """

    origin: Array
    basis: Array
    logarithmic: Array
    structure: Structure

    @property
    def entries(self) -> slice:
        """Where the entries of the factor lie."""
        return slice(len(self.basis), len(self.basis) + self.structure.size)

    def parameters(self, values: Array) -> Parameters:
        """Return the model's own parameters."""
        change = values[: len(self.basis)] @ self.basis
        coefficients = np.where(self.logarithmic, self.origin * np.exp(change), self.origin + change)
        return Parameters(coefficients, self.structure.factor(values[self.entries]), values[self.entries.stop :])

    def jacobian(self, coefficients: Array) -> Array:
        """Return the derivatives of the coefficients, ``(r, p)``."""
        return self.basis * np.where(self.logarithmic, coefficients, 1)

    def limits(self, bounds: Array | None) -> Array:
        """Return the bounds of the changes, given those of the coefficients."""
        if bounds is None or np.isinf(bounds[:, self.basis.any(0)]).all():
            return np.outer([-np.inf, np.inf], np.ones(len(self.basis)))
        changes = np.where(self.logarithmic, np.log(np.maximum(bounds / self.origin, 0)), bounds - self.origin)
        return changes[:, self.basis.any(0)] / self.basis.sum(1)


@dataclass(frozen=True)
class IntegratedLikelihood(search.Objective):
    """Minus the log-likelihood under one rule. A point's detail is the groups' scores, and their modes."""

    problem: MixedProblem
    coordinates: Coordinates
    level: int
    tick: Callable[[], object]

    difference = 0.01

    @property
    def rule(self) -> rules.Rule:
        """The nodes."""
        return rules.rule(len(self.problem.linked), self.level)

    @property
    def allowance(self) -> float:
        """The factor on the errors of integration that this many groups are allowed."""
        return max(self.problem.count / _FEW_GROUPS, 1)

    @property
    def slack(self) -> float:  # type: ignore[override]
        return _LIKELIHOOD_ERROR * self.allowance

    @cached_property
    def bounds(self) -> Array:  # type: ignore[override]
        free = np.outer([-np.inf, np.inf], np.ones(self.coordinates.structure.size))
        return np.hstack([self.coordinates.limits(self.problem.pooled.bounds), free, self.problem.law.bounds])

    def longest_step(self, values: Array) -> Array:
        coordinates, longest = self.coordinates, np.ones(len(values))
        longest[: len(coordinates.basis)] = 1 / np.abs(coordinates.basis * coordinates.logarithmic).max(
            1, initial=1e-300
        )
        longest[coordinates.entries] = (1 + np.abs(values[coordinates.entries])) / 2
        return longest

    def at(self, values: Array, near: search.Point | None = None) -> search.Point:
        self.tick()
        problem, coordinates, parameters = self.problem, self.coordinates, self.coordinates.parameters(values)
        starts = np.zeros((len(problem.linked), problem.count)) if near is None else near.detail[1]
        found = problem.groups.integrals(parameters, self.rule, starts)
        in_changes = coordinates.jacobian(parameters.coefficients) @ found.in_coefficients
        scores = np.vstack([in_changes, coordinates.structure.scores(found.in_factor), found.in_nuisance])
        return search.Point(values, float(found.value.sum()), scores.sum(1), (scores, found.modes))


@dataclass(frozen=True)
class IntegratedEstimate(MixedEstimate):
    """An estimate whose coefficients have this `jacobian`, ``(r, p)``, in the first of the search's parameters."""

    jacobian: Array

    def covariance(self, kind: CovarianceType, clusters: Array) -> FitCovariance:
        plain, count = self.as_least_squares(clusters), int(clusters.max()) + 1
        live, size = diagonal(plain.whitener)[0] != 0, len(self.parameters.coefficients)
        square = np.ix_(live, live)
        # The coefficients are whitened in two stages, by the design and then by their classical covariance.
        mapping = np.linalg.solve(plain.whitener[0][square].T, self.jacobian[:, live].T).T
        triangle = np.linalg.qr(self.root[:, : len(mapping)] @ mapping, mode="r")
        whitener, second = np.zeros((2, size, size))
        whitener[np.flatnonzero(live)[: len(triangle)]] = triangle @ plain.whitener[0][live]
        second[np.ix_(live, np.flatnonzero(live)[: len(triangle)])] = np.linalg.pinv(triangle)
        whitened, bread, blind = np.eye(size), np.eye(size)[None], None
        description = "classical, from the observed information of all the parameters"
        df = float(np.min(self.problem.law.family.dispersion.reference_df(np.array(count - 1))))
        if not kind.trusts_law:
            pulls = self.influence(clusters)[:, : len(mapping)] @ mapping @ second[live]
            whitened = pulls.T @ pulls * (1 if kind.name == "CR0" else count / (count - 1))
            description, df = f"{kind.name} sandwich of all the parameters' scores, {count:,} clusters", count - 1
            # A coefficient that rests on one cluster has no scatter of scores to measure.
            blind = parse_covariance(plain.family, "CR0", clustered=True).of(plain).blind
            if blind is not None:
                blind = second.T @ blind @ second
                blind /= blind[0].trace()
        df = df if kind.use_t is None else count - 1 if kind.use_t else np.inf
        parts = whitener[None], plain.null, plain.aliased, whitened[None], FixedFreedom(df), blind
        return FitCovariance(
            *parts, estimate=self.typical_in(clusters), kind=kind, description=description, bread=bread
        )


def _coordinates(problem: MixedProblem, pooled: Estimate) -> Coordinates:
    """Start at the pooled fit, with effects that scatter the rows as much as their errors do."""
    origin, block, size = pooled.params[0], single_rows(problem.block), len(problem.linked)
    eta, _, z = problem.predictor.linearize(origin, block, np.zeros((size, len(problem.codes))))
    information = problem.law.terms(block, eta, problem.law.start).information
    information = (z * information)[:, 0] @ z[:, 0].T / len(problem.codes)
    if not (np.isfinite(information).all() and np.diag(information).all()):
        raise DataError(
            "without effects, the best curve does not depend on a parameter that is to vary between groups. Give "
            "start= a plausible value for every parameter, or leave that one out of random=."
        )
    if pooled.problem.mean.linear:
        covariance = unit_covariance(problem.linked, information)
        if problem.law.family.link.limits != (None, None):
            covariance /= max(np.mean(np.sum(z[:, 0] * (covariance @ z[:, 0]), axis=0)) / _WIDEST_START**2, 1)
        check_identified(Reduction(problem, pooled), Structure.guess(problem.linked, covariance), scaled=False)
        basis = pooled.whitener[0][pooled.whitener[0].any(1)]
    else:
        variances = np.diag(unit_covariance(np.eye(size), information))
        covariance = np.diag(np.minimum(variances, problem.predictor.largest_start(size) ** 2))
        basis = np.eye(len(origin))[pooled.problem.free & ~_aliased(problem)]
    return Coordinates(
        origin, basis, problem.predictor.logarithmic(len(origin)), Structure.guess(problem.linked, covariance)
    )


def _aliased(problem: MixedProblem) -> Array:
    """Mark the coefficients of a curve's sub-models whose columns earlier ones explain."""
    designs = problem.predictor.designs(single_rows(problem.block))
    whiteners = (orthogonalize(qr_factor(design[:, 0].T[None]), 1e-10)[0] for design in designs)
    return np.concatenate([diagonal(whitener)[0] == 0 for whitener in whiteners])


def _first_search(likelihood: IntegratedLikelihood) -> search.Search:
    """Evaluate the start, and guess the curvature from the linearised model and the scatter of the scores."""
    problem, coordinates = likelihood.problem, likelihood.coordinates
    values = np.r_[np.zeros(len(coordinates.basis)), coordinates.structure.start, problem.law.start]
    point, parameters = likelihood.at(values), coordinates.parameters(values)
    if not np.isfinite(point.loss + point.gradient.sum()):
        raise DataError(
            "the likelihood is undefined at the fit without effects, as where that fit is exact, or where a mean is "
            "at the edge of what the family allows. Check the response, or give start=."
        )
    scores, modes = point.detail
    information = problem.groups.posterior(parameters, modes, coordinates.jacobian(parameters.coefficients))[1]
    rest = scores[len(information) :]
    from scipy.linalg import block_diag

    return search.Search(point, search.positive(block_diag(information, rest @ rest.T + np.eye(len(rest)))))


def _unbounded(problem: MixedProblem, parameters: Parameters) -> bool:
    """Whether the effects have run off along a ridge, as they do when outcomes are separated within every group."""
    family = problem.law.family
    if not (problem.pooled.mean.linear and family.support.bounded and family.receding):
        return False
    z = np.array([problem.block.extras[effect_key(j)] for j in range(len(problem.linked))])
    return bool(np.median(np.linalg.norm(parameters.factor.T @ z, axis=0)) > _WIDEST_FIT)


def _descend(likelihood: IntegratedLikelihood, found: search.Search, limit: int) -> search.Search:
    """Descend on one rule. On the first, go on while any group of a curve turns out to have a higher mode."""
    problem = likelihood.problem
    for _ in range(_MODE_SEARCHES):
        found = search.descend(likelihood, found, _ROUGH, min(found.iterations + _STEPS_ON_A_RULE, limit))
        if likelihood.level or problem.pooled.mean.linear:
            break
        point = found.point
        starts = problem.groups.higher_modes(likelihood.coordinates.parameters(point.values), point.detail[1])
        if starts is None:
            break
        found = found._replace(point=likelihood.at(point.values, point._replace(detail=(None, starts))))
    return found


def fit_integrated(
    problem: MixedProblem, pooled: Estimate, limit: int, tol: float | None, tick: Callable[[], object]
) -> IntegratedEstimate:
    """Maximise the likelihood, given the fit without effects. `tick` is called at each evaluation."""
    coordinates, tolerance = _coordinates(problem, pooled), tol**2 if tol else _TOLERANCE
    fine = IntegratedLikelihood(problem, coordinates, 0, tick)
    found = _first_search(fine)
    for level in range(1, rules.levels(len(problem.linked))):
        coarse, fine = fine, replace(fine, level=level)
        found = _descend(coarse, found, limit)
        point = fine.at(found.point.values, found.point)
        error = abs(point.loss - found.point.loss)
        shift = search.inverse_root(found.metric) @ (point.gradient - found.point.gradient)
        found = found._replace(point=point)
        if error <= fine.slack and shift @ shift <= _ESTIMATE_ERROR * fine.allowance:
            break
    vanishing = slice(coordinates.entries.start, coordinates.entries.stop + problem.law.vanishing)
    found, hessian = search.finish(fine, coarse, found, vanishing, tolerance, limit)

    point, parameters = found.point, coordinates.parameters(found.point.values)
    if problem.pooled.bounds is not None:  # rounding must not take a coefficient off its bound
        at_bound = np.isclose(
            parameters.coefficients, problem.pooled.bounds, rtol=0, atol=1e-14 * np.abs(pooled.params)
        )
        held = np.select(at_bound, problem.pooled.bounds, parameters.coefficients)
        parameters = parameters._replace(coefficients=held)
    # As in a fit without effects, a coefficient on a bound keeps its error. A nuisance on one is taken as known.
    free = fine.free(point) | (np.arange(len(point.values)) < coordinates.entries.stop)
    root = np.zeros((free.sum(), len(free)))
    root[:, free] = search.inverse_root(hessian[np.ix_(free, free)])
    settled = search.newton_step(fine, point, hessian)[1] <= max(_ESTIMATE_ERROR, tolerance)
    eta = pooled.problem.mean.value(pooled.params, problem.block)[0]
    return IntegratedEstimate(
        problem,
        coordinates.structure,
        parameters,
        llf=-point.loss - problem.law.remainder(problem.block, eta),
        reml=False,
        converged=settled and not _unbounded(problem, parameters),
        iterations=found.iterations,
        method=fine.rule.name,
        values=point.values,
        root=root,
        scores=point.detail[0],
        starts=point.detail[1],
        integration_error=error,
        jacobian=coordinates.jacobian(parameters.coefficients),
    )
