"""Linear Gaussian models, by REML (Patterson and Thompson 1971) or maximum likelihood, in closed form.

Each group's rows split into the span of its effects' columns, and the rest. The rest is ordinary noise, and is summed
once. The span has q dimensions, so an evaluation of the likelihood never returns to the rows, and cancels no digits.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.means import Linear
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows, row_weights
from nlinfer.errors import DataError
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.covariance.base import ROUNDING_MARGIN, CovarianceType, FitCovariance, FixedFreedom
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.inference.mixed import search
from nlinfer.inference.mixed.estimate import MixedEstimate, MixedProblem
from nlinfer.inference.mixed.predictors import effect_key
from nlinfer.inference.mixed.quadrature import Parameters
from nlinfer.inference.mixed.satterthwaite import Satterthwaite
from nlinfer.inference.mixed.stacks import cross_product, log_determinant, product, sum_by, whitener
from nlinfer.inference.mixed.structure import Structure, unit_covariance

#: Within a group, a column that earlier ones explain to this fraction of its length adds no dimension.
_DEPENDENT = 1e-10
#: EM steps (Laird and Ware 1982) find the size of each variance, from however far off.
_EM_STEPS = 2
#: The search ends when its next step is under a ten-thousandth of a standard error.
_TOLERANCE = 1e-8
#: Variances whose effects on the rows' covariance are this near to dependent cannot be told apart.
_CONFOUNDED = 1e-11


class Reduction:
    """Weighted rows, split group by group.

    The columns are the design in the pooled fit's orthonormal `basis`, and then that fit's residual.

    Attributes
    ----------
    axes : ndarray, (q, n)
        An orthonormal basis of each group's span, with zeros where it has fewer dimensions.
    z, between : ndarray, (q, q, G) and (q, p + 1, G)
        The effects' columns, and the other columns, in that basis.
    within : ndarray, (p + 1, n)
        What the span leaves of the other columns.
    """

    def __init__(self, problem: MixedProblem, pooled: Estimate) -> None:
        block, size = problem.block, len(problem.linked)
        self.codes, self.roots = problem.codes, np.sqrt(row_weights(block))
        self.basis, self.origin = pooled.whitener[0][pooled.whitener[0].any(1)], pooled.params[0]
        residuals = block.y - pooled.problem.mean.value(pooled.params, block)[0]
        z = np.array([block.extras[effect_key(j)] for j in range(size)]) * self.roots
        self.average_information = z @ z.T / z.shape[1]
        self.axes = np.zeros(z.shape)
        for j, column in enumerate(z):
            rest = self.split(self.split(column[None], j)[1], j)[1]
            lengths, whole = np.sqrt(sum_by(self.codes, np.array([rest[0], column]) ** 2))
            self.axes[j] = rest[0] / np.where(lengths > _DEPENDENT * whole, lengths, np.inf)[self.codes]
        self.z = self.split(z)[0]
        self.between, self.within = self.split(np.vstack([self.basis @ block.x, residuals]) * self.roots)
        self.within_products = self.within @ self.within.T
        self.spanned = sum_by(self.codes, self.axes**2).round()
        self.within_df = len(self.codes) - int(self.spanned.sum())

    def split(self, columns: Array, count: int | None = None) -> tuple[Array, Array]:
        """Return the coordinates of `columns` on the first `count` axes, and what is left of them."""
        coordinates = []
        for axis in self.axes[:count]:
            coordinates.append(sum_by(self.codes, columns * axis))
            columns = columns - axis * coordinates[-1].take(self.codes, -1)
        return np.array(coordinates), columns

    def decorrelate(self, columns: Array, whiteners: Array) -> Array:
        """Return weighted `columns` as rows that are independent, given the `whiteners` of the groups' spans."""
        coordinates, rest = self.split(columns)
        for axis, part in zip(self.axes, product(whiteners, coordinates), strict=True):
            rest = rest + axis * part.take(self.codes, -1)
        return rest


class _Solved(NamedTuple):
    """Generalised least squares at given variances, in units of the rows' own variance."""

    whiteners: Array
    inverse: Array
    step: Array
    residuals: Array
    in_covariance: Array


class LinearLikelihood(search.Objective):
    """Minus the log-likelihood, with the coefficients profiled out."""

    slack = 1e-9
    difference = 1e-4

    def __init__(self, problem: MixedProblem, rows: Reduction, structure: Structure, reml: bool) -> None:
        self.rows, self.structure, self.reml, self.law = rows, structure, reml, problem.law
        self.bounds = np.outer([-np.inf, np.inf], np.ones(structure.size + len(problem.law.start)))
        self.df = len(rows.codes) - reml * len(rows.basis)
        self.constant = self.df * np.log(2 * np.pi) / 2 - np.log(rows.roots).sum()
        if reml:  # as in lme4, the determinant is of the design as it was written
            self.constant -= np.linalg.slogdet(rows.basis[:, rows.basis.any(0)])[1]

    def variances(self, values: Array) -> tuple[Array, float]:
        """Return the factor and the scale."""
        return self.structure.factor(values[: self.structure.size]), self.law.scale(values[self.structure.size :])

    def longest_step(self, values: Array) -> Array:
        return np.where(np.arange(len(values)) < self.structure.size, 0.5 + np.abs(values), 2.0)

    def at(self, values: Array, near: search.Point | None = None) -> search.Point:
        rows, (factor, scale) = self.rows, self.variances(values)
        loadings = np.einsum("ijg,jk->kig", rows.z, factor / np.sqrt(scale))
        whiteners = whitener(cross_product(loadings, loadings) + np.eye(len(factor))[..., None])
        z, between = product(whiteners, rows.z), product(whiteners, rows.between)
        products = rows.within_products + np.tensordot(between, between, ((0, 2), (0, 2)))
        root = search.inverse_root(products[:-1, :-1], flat=0) if len(rows.basis) else np.zeros((0, 0))
        inverse = root.T @ root
        step = inverse @ products[:-1, -1]
        residuals = np.r_[-step, 1] @ between
        squares = np.sum((np.r_[-step, 1] @ rows.within) ** 2) + np.sum(residuals**2)

        loss = self.constant + (self.df * np.log(scale) + squares / scale) / 2 - log_determinant(whiteners).sum()
        pulls = np.einsum("jig,jg->ig", z, residuals)
        in_covariance = cross_product(z, z) - pulls[:, None] * pulls / scale
        if self.reml:
            loss -= np.linalg.slogdet(root)[1]
            lost = cross_product(root @ between[:, :-1], z)
            in_covariance -= cross_product(lost, lost)
        in_covariance /= 2 * scale
        gradient = self.scores(values, in_covariance.sum(-1, keepdims=True), self.df - squares / scale)[:, 0]
        return search.Point(values, float(loss), gradient, _Solved(whiteners, inverse, step, residuals, in_covariance))

    def scores(self, values: Array, in_covariance: Array, shortfall: Array | float) -> Array:
        """Return derivatives in the parameters, given the `shortfall` of the standardised squares from their count."""
        in_entries = self.structure.scores(2 * np.einsum("ijg,jk->ikg", in_covariance, self.variances(values)[0]))
        # Scaling every variance at once has the derivative shortfall / 2, which leaves that in the scale.
        in_scale = (shortfall - values[: self.structure.size] @ in_entries) / 2
        return np.vstack([in_entries, in_scale])[: len(values)]


@dataclass(frozen=True)
class LinearEstimate(MixedEstimate):
    """The estimate of a linear Gaussian model, whose coefficients are generalised least squares.

    Attributes
    ----------
    decorrelated : Block
        Rows that are independent under the fitted variances, with the variance `scale`.
    shifts : ndarray, (free, r, r)
        How the covariance of the coefficients in the `basis`, ``(r, p)``, moves along each row of the `root`.
    """

    decorrelated: Block
    basis: Array
    shifts: Array

    def covariance(self, kind: CovarianceType, clusters: Array) -> FitCovariance:
        pooled, rows = self.problem.pooled, LocalRows(self.decorrelated._replace(clusters=clusters))
        estimate = identify(Problem(Linear(pooled.mean.size), Gaussian(), rows, pooled.bounds), self.solution())
        classical = self.scale * np.eye(pooled.mean.size)[None]
        if not kind.trusts_law:
            return replace(kind.of(estimate), estimate=self.typical_in(clusters), bread=classical)
        live = self.basis.any(0)
        mapping = np.zeros(self.basis.shape)
        mapping[:, live] = np.linalg.solve(estimate.whitener[0][np.ix_(live, live)].T, self.basis[:, live].T).T
        freedom = Satterthwaite(mapping.T @ self.shifts @ mapping / self.scale)
        return FitCovariance(
            *(estimate.whitener, estimate.null, estimate.aliased, classical),
            FixedFreedom(np.inf) if kind.use_t is False else freedom,
            estimate=self.typical_in(clusters),
            kind=kind,
            description="classical, by generalised least squares",
            bread=classical,
        )


def check_identified(rows: Reduction, structure: Structure, scaled: bool) -> None:
    """Refuse variances of which some combination leaves the covariance of every group's rows as it is."""
    changes = np.einsum(
        "ijg,sjk,lkg->silg", rows.z, structure.covariance_slopes(structure.start), rows.z, optimize=True
    )
    changes = changes.reshape(len(changes), -1) / np.linalg.norm(changes)
    if scaled and not rows.within_df:
        of_scale = (np.eye(len(rows.z))[..., None] * rows.spanned).ravel()
        changes = np.vstack([changes, of_scale / np.linalg.norm(of_scale)])
    if not np.linalg.eigvalsh(changes @ changes.T)[0] > _CONFOUNDED:
        raise DataError(
            "the groups' rows cannot tell the variances of these effects from each other, or from the residual "
            "variance. Each group has too few rows, or an effect's column is constant within groups. Use fewer "
            "effects, or independent ones with '||', or leave them out and pass cluster= to fit."
        )


def _em_step(likelihood: LinearLikelihood, nuisance: Array) -> Structure:
    """Return the structure that starts at the effects' mean square under their posterior."""
    structure, sd = likelihood.structure, np.sqrt(likelihood.law.scale(nuisance))
    solved: _Solved = likelihood.at(np.r_[structure.start, nuisance]).detail
    loadings = np.einsum("ijg,jk->ikg", likelihood.rows.z, structure.base / sd)
    means = cross_product(product(solved.whiteners, loadings), solved.residuals[:, None] / sd)
    roots = whitener(cross_product(loadings, loadings) + np.eye(len(loadings))[..., None])
    return structure.rescaled(np.concatenate([means, roots.swapaxes(0, 1)], 1))


def _start(problem: MixedProblem, rows: Reduction, pooled: Estimate) -> tuple[Structure, Array]:
    """Guess the scale from what the effects cannot explain, and their covariance by a few EM steps."""
    total, nuisance = np.sum(rows.between[:, -1] ** 2) + rows.within_products[-1, -1], problem.law.start
    exact = (ROUNDING_MARGIN * pooled.rounding[0]) ** 2
    x, y = rows.within[:-1][np.diag(rows.within_products)[:-1] > _DEPENDENT**2], rows.within[-1]
    slopes, _, rank, _ = np.linalg.lstsq(x @ x.T, x @ y, rcond=_DEPENDENT)
    if len(rows.basis) - rank >= rows.spanned.sum():
        raise DataError(
            "the other terms already fit every group separately, so nothing is left for its random effects. Drop "
            "either those terms, or the effects."
        )
    if problem.law.scaled:
        left, df = np.sum((y - slopes @ x) ** 2), rows.within_df - rank
        if total <= exact or (df > 0 and left <= exact + _DEPENDENT**2 * total):
            raise DataError(
                "the model fits every row of each group exactly, so no residual variance is left. If the response "
                "is constant within groups, fit one row for each group, without random effects."
            )
        nuisance = np.log([left / df if df > 0 else total / len(y) / 2])
    covariance = unit_covariance(problem.linked, rows.average_information) * max(total / len(rows.codes), exact)
    structure = Structure.guess(problem.linked, covariance)
    check_identified(rows, structure, problem.law.scaled)
    for _ in range(_EM_STEPS):
        structure = _em_step(LinearLikelihood(problem, rows, structure, False), nuisance)
    return structure, np.r_[structure.start, nuisance]


def fit_linear(problem: MixedProblem, pooled: Estimate, reml: bool, limit: int, tol: float | None) -> LinearEstimate:
    """Maximise the likelihood, or the restricted one, given the fit without effects."""
    rows = Reduction(problem, pooled)
    structure, values = _start(problem, rows, pooled)
    likelihood, tolerance = LinearLikelihood(problem, rows, structure, reml), tol**2 if tol else _TOLERANCE
    point = likelihood.at(values)
    metric = search.positive(search.curvature(likelihood, point, problem.count * np.eye(len(values))))
    found, hessian = search.finish(
        likelihood, likelihood, search.Search(point, metric), slice(0, structure.size), tolerance, limit
    )
    point, solved = found.point, found.point.detail
    factor, scale = likelihood.variances(point.values)
    coefficients = rows.origin + solved.step @ rows.basis

    residuals = np.r_[-solved.step, 1] @ rows.within
    squares = np.bincount(rows.codes, residuals**2) + (solved.residuals**2).sum(0)
    root = search.inverse_root(hessian)
    shifts = []
    for direction in root:
        step = likelihood.difference / max(np.abs(direction / likelihood.longest_step(point.values)).max(), 1)
        moved = point.values + step * direction
        shifts.append(
            (likelihood.at(moved).detail.inverse * likelihood.variances(moved)[1] - solved.inverse * scale) / step
        )
    block = problem.block
    response = block.y if block.offset is None else block.y - block.offset
    columns = rows.decorrelate(np.vstack([block.x, response]) * rows.roots, solved.whiteners)
    return LinearEstimate(
        problem,
        structure,
        Parameters(coefficients, factor, point.values[structure.size :]),
        llf=-point.loss,
        reml=reml,
        converged=search.newton_step(likelihood, point, hessian)[1] <= max(search.NEGLIGIBLE, tolerance),
        iterations=found.iterations,
        method="REML" if reml else "maximum likelihood",
        values=point.values,
        root=root,
        scores=likelihood.scores(point.values, solved.in_covariance, np.bincount(rows.codes) - squares / scale),
        starts=np.zeros((len(factor), problem.count)),
        integration_error=0.0,
        decorrelated=Block(columns[-1], columns[:-1]),
        basis=rows.basis,
        shifts=np.array(shifts),
    )
