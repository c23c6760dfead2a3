"""Generalised linear models: any family under any link, and the two that have names of their own."""

from __future__ import annotations

from typing import Any

import numpy as np

from nlinfer import families
from nlinfer.core.problem import Problem
from nlinfer.data.frame import Data, PerRow
from nlinfer.errors import DataError, InputError
from nlinfer.families.base import Family
from nlinfer.families.lookup import find_family
from nlinfer.inference.estimate import Estimate
from nlinfer.models.inputs import Inputs, RowOptions, lists_keywords
from nlinfer.models.parametric import Model
from nlinfer.models.solving import Start
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.methods import SolverOptions

#: A mean within this fraction of the responses' range from an end of its own range is on that edge.
_ON_EDGE = 1e-5


class GLM(Model):
    """A generalised linear model, from arrays. `nlinfer.glm` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design, with a column of ones if there is to be an intercept.
    **options
        As in `nlinfer.glm`.

    Examples
    --------
    >>> x = [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]]
    >>> nlinfer.GLM([1, 3, 4, 8, 9], x, family="gamma").fit().params.round(2).tolist()
    [0.31, 0.53]
    """

    title = "Generalized Linear Model"
    roles = ("exposure", "trials", "offset", *Model.roles)

    def _build(self, inputs: Inputs, rows: RowOptions, *, family: Any = "gaussian", link: Any = None) -> None:
        self._build_family(inputs, rows, find_family(family, link))

    def _build_family(self, inputs: Inputs, rows: RowOptions, family: Family) -> None:
        if "exposure" in rows.per_row and family.link != families.Log():
            raise InputError(
                f"exposure= multiplies the mean, so it needs link='log', and the link is {family.link.name!r}. "
                "To add something to the predictor, use offset=."
            )
        if "trials" in rows.per_row and "trials" not in family.support.roles:
            raise InputError("trials= counts binomial trials, so it needs family='binomial'.")
        self._build_linear(inputs, rows, family)
        self.convex = family.convex
        low, high = self.sample.span
        if low == high and low in (family.support.low, family.support.high):
            raise DataError(
                f"the response {self.endog_names!r} has the same outcome in every row, so no effect can be estimated."
            )

    def facts(self) -> dict[str, object]:
        name = "gaussian" if self.family.name == "l2" else self.family.name
        return {**super().facts(), "Family": name, "Link": self.family.link.name}

    def _optimum(self, problem: Problem, start_params: Start, options: SolverOptions) -> tuple[Solution, list[str]]:
        solution, remarks = super()._optimum(problem, start_params, options)
        if len(solution.value) > 1 or not self.family.can_leave_support:
            return solution, remarks
        if not np.isfinite(solution.value[0]):
            raise DataError(
                f"no coefficients were found at which the {self.family.link.name} link gives every row a valid mean. "
                "Add an intercept, give start_params, or use the family's default link."
            )
        return solution, remarks

    def _notes(self, estimate: Estimate, remarks: list[str]) -> list[str]:
        if self.family.can_leave_support and (count := self._on_edge(estimate.problem, estimate.solution)):
            remarks.append(
                f"The fitted mean of {count:,} of the rows is at the edge of its range, where errors are rough. "
                "Prefer conf_int(method='profile'), or the family's default link."
            )
        return super()._notes(estimate, remarks)

    def _on_edge(self, problem: Problem, solution: Solution) -> int:
        mean, params, link, support = problem.mean, solution.params, self.family.link, self.family.support
        ends = [end for end in (support.low, support.high) if support.closed and end not in link.limits]
        margin = _ON_EDGE * (self._span[1] - self._span[0])
        (count,) = problem.rows.reduce(
            lambda block: (sum((np.abs(link.mean(mean.value(params, block)) - end) < margin).sum() for end in ends),)
        )
        return int(count)


@lists_keywords
def glm(
    formula: str,
    data: Data,
    family: Any = "gaussian",
    *,
    link: Any = None,
    exposure: PerRow = None,
    offset: PerRow = None,
    trials: PerRow = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> GLM:
    """A generalised linear model: a family for the response, and a link from its mean to a linear predictor.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    family : {"gaussian", "poisson", "binomial", "gamma", "inverse_gaussian", "negbin"}, or a family object
        An object, from `nlinfer.families` or statsmodels, brings any link that it has, and any fixed alpha.
    link : {"identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt"}, or a link object, optional
        By default the family object's. Without one, the logit for the binomial, the identity for the Gaussian and for
        a family of your own, and otherwise the log.
    exposure : str, Series or array, optional
        The time or size at risk, which multiplies the mean. It needs the log link.
    offset : str, Series or array, optional
        Added to the predictor.
    trials : str, Series or array, optional
        For a binomial response, the number of trials behind each row's successes.
    weights : str, Series or array, optional
        They multiply each row's loss. A row of weight zero is absent.
    freq_weights : str, Series or array, optional
        How many identical rows each row stands for.
    subset : str, Series or array, optional
        The rows to use: booleans, or row labels.
    missing : {"drop", "raise"}
        What to do about incomplete rows.

    Returns
    -------
    GLM
        The model. Its ``fit`` gives the results.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models, 2nd edition. Chapman & Hall.

    Examples
    --------
    >>> data = nlinfer.datasets.load("trees")
    >>> nlinfer.glm("Volume ~ log(Girth) + log(Height)", data, family="gamma").fit().params.round(2).tolist()
    [-6.69, 1.98, 1.13]
    """
    return GLM.from_formula(
        formula,
        data,
        family=family,
        link=link,
        exposure=exposure,
        offset=offset,
        trials=trials,
        weights=weights,
        freq_weights=freq_weights,
        subset=subset,
        missing=missing,
    )


class NegativeBinomial(GLM):
    """Negative binomial regression, from arrays. `nlinfer.negbin` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design, with a column of ones if there is to be an intercept.
    **options
        As in `nlinfer.negbin`.

    Examples
    --------
    >>> x = [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]]
    >>> nlinfer.NegativeBinomial([1, 0, 9, 2, 14], x).fit().params.round(2).tolist()
    [-0.04, 0.66]
    """

    title = "Negative Binomial Regression"
    roles = ("exposure", "offset", *Model.roles)

    def _build(self, inputs: Inputs, rows: RowOptions, *, alpha: float | None = None) -> None:  # type: ignore[override]
        self._build_family(inputs, rows, families.NegativeBinomial(alpha, link=families.Log()))


@lists_keywords
def negbin(
    formula: str,
    data: Data,
    *,
    alpha: float | None = None,
    exposure: PerRow = None,
    offset: PerRow = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> NegativeBinomial:
    """Negative binomial regression, with a log link and the variance ``mu + alpha * mu**2``.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    alpha : float, optional
        By default it is estimated by maximum likelihood, and is in the results' ``nuisance``.
    exposure : str, Series or array, optional
        The time or size at risk, which multiplies the mean. It needs the log link.
    offset : str, Series or array, optional
        Added to the predictor.
    weights : str, Series or array, optional
        They multiply each row's loss. A row of weight zero is absent.
    freq_weights : str, Series or array, optional
        How many identical rows each row stands for.
    subset : str, Series or array, optional
        The rows to use: booleans, or row labels.
    missing : {"drop", "raise"}
        What to do about incomplete rows.

    Returns
    -------
    NegativeBinomial
        The model. Its ``fit`` gives the results.

    References
    ----------
    Lawless, J. F. (1987). Negative binomial and mixed Poisson regression. Canadian Journal of Statistics 15, 209-225.

    Examples
    --------
    >>> data = nlinfer.datasets.load("ships")
    >>> nlinfer.negbin("incidents ~ C(period)", data, exposure="service").fit().nuisance.round(2).to_dict()
    {'alpha': 0.31}
    """
    return NegativeBinomial.from_formula(
        formula,
        data,
        alpha=alpha,
        exposure=exposure,
        offset=offset,
        weights=weights,
        freq_weights=freq_weights,
        subset=subset,
        missing=missing,
    )


class Probit(GLM):
    """Probit regression, from arrays. `nlinfer.probit` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design, with a column of ones if there is to be an intercept.
    **options
        As in `nlinfer.probit`.

    Examples
    --------
    >>> x = [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]]
    >>> nlinfer.Probit([0, 1, 0, 1, 1], x).fit().params.round(2).tolist()
    [-1.0, 0.69]
    """

    title = "Probit Regression"
    roles = ("trials", "offset", *Model.roles)

    def _build(self, inputs: Inputs, rows: RowOptions) -> None:  # type: ignore[override]
        self._build_family(inputs, rows, families.Binomial(link=families.Probit()))


@lists_keywords
def probit(
    formula: str,
    data: Data,
    *,
    trials: PerRow = None,
    offset: PerRow = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> Probit:
    """Probit regression. Fitted values and predictions are probabilities.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    trials : str, Series or array, optional
        For a binomial response, the number of trials behind each row's successes.
    offset : str, Series or array, optional
        Added to the predictor.
    weights : str, Series or array, optional
        They multiply each row's loss. A row of weight zero is absent.
    freq_weights : str, Series or array, optional
        How many identical rows each row stands for.
    subset : str, Series or array, optional
        The rows to use: booleans, or row labels.
    missing : {"drop", "raise"}
        What to do about incomplete rows.

    Returns
    -------
    Probit
        The model. Its ``fit`` gives the results.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models, 2nd edition. Chapman & Hall.

    Examples
    --------
    >>> data = nlinfer.datasets.load("birthwt")
    >>> nlinfer.probit("low ~ smoke", data).fit().params.round(2).tolist()
    [-0.67, 0.43]
    """
    return Probit.from_formula(
        formula,
        data,
        trials=trials,
        offset=offset,
        weights=weights,
        freq_weights=freq_weights,
        subset=subset,
        missing=missing,
    )
