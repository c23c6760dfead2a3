"""Least squares: linear in a feature map, or through the convex square-root link."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import pandas as pd

from nlinfer.core.problem import Problem
from nlinfer.data.frame import Data, PerRow
from nlinfer.errors import DataError, EstimationWarning, InputError, check_positive, warn
from nlinfer.families.gaussian import Gaussian, SqrtGaussian
from nlinfer.families.links import SignedSqrt
from nlinfer.inference.estimate import Estimate
from nlinfer.models.censoring import censor
from nlinfer.models.fitted_bound import SqrtMean, best_start, describe, with_curvature
from nlinfer.models.inputs import Inputs, RowOptions, lists_keywords
from nlinfer.models.measurements import with_known_errors
from nlinfer.models.parametric import Model
from nlinfer.models.solving import Start
from nlinfer.report.equation import linear_predictor
from nlinfer.solvers import methods
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.methods import SolverOptions


class OLS(Model):
    """Least squares for a mean that is linear in its parameters, from arrays. `nlinfer.ols` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design, with a column of ones if there is to be an intercept.
    **options
        As in `nlinfer.ols`.

    Examples
    --------
    >>> nlinfer.OLS([1, 3, 4, 8, 9], [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]]).fit().params.round(2).tolist()
    [0.8, 2.1]
    """

    title = "Least Squares"
    roles = ("sigma", "censored", *Model.roles)

    def _build(self, inputs: Inputs, rows: RowOptions) -> None:
        self._build_linear(inputs, rows, with_known_errors(Gaussian(), rows))
        self.problem = censor(self.problem, self.sample)


@lists_keywords
def ols(
    formula: str,
    data: Data,
    *,
    sigma: PerRow = None,
    censored: PerRow = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> OLS:
    """Least squares for a mean that is linear in its parameters.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    sigma : str, Series or array, optional
        Known standard deviations. The default covariance takes them at their word, and ``chi2`` tests them.
    censored : str, Series or array, optional
        -1, True or "<" where the value is below the response; 1 or ">" where it is above; otherwise 0, False or "".
    weights : str, Series or array, optional
        Inverse variances, which multiply each row's loss. A row of weight zero is absent. Text is a column's name,
        or an expression such as ``"1 / x**2"``, which the limits of new rows then follow.
    freq_weights : str, Series or array, optional
        How many identical rows each row stands for.
    subset : str, Series or array, optional
        The rows to use: booleans, or row labels.
    missing : {"drop", "raise"}
        What to do about incomplete rows.

    Returns
    -------
    OLS
        The model. Its ``fit`` gives the results.

    Examples
    --------
    >>> data = nlinfer.datasets.load("trees")
    >>> nlinfer.ols("Volume ~ Girth + Height", data).fit().params.round(2).tolist()
    [-57.99, 4.71, 0.34]
    """
    return OLS.from_formula(
        formula,
        data,
        sigma=sigma,
        censored=censored,
        weights=weights,
        freq_weights=freq_weights,
        subset=subset,
        missing=missing,
    )


class OLSSqrt(Model):
    """Least squares through the signed square root, from arrays. `nlinfer.ols_sqrt` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design, with a column of ones if there is to be an intercept.
    **options
        As in `nlinfer.ols_sqrt`.

    Examples
    --------
    >>> nlinfer.OLSSqrt([1, 3, 4, 8, 9], [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]]).fit().params.round(2).tolist()
    [0.6, 3.13]
    """

    title = "Square-Root Least Squares"
    roles = ("sigma", "censored", *Model.roles)
    summarizes_effects = True  # far from zero its coefficients are well above the slopes that they seem to be

    def _build(
        self,
        inputs: Inputs,
        rows: RowOptions,
        *,
        bound: float | Literal["fit"] | None = None,
        alpha: float | None = None,
    ) -> None:
        fitted = isinstance(bound, str)
        if fitted and bound != "fit":
            raise InputError(f"bound must be a positive number or 'fit'; got {bound!r}.")
        if fitted and alpha is not None:
            raise InputError("with bound='fit', alpha is 2 / Y, so that ols is the limit. Leave out alpha.")
        if fitted and "censored" in rows.per_row:
            raise InputError("bound='fit' cannot go with censored=, whose limits do not show max|y|. Give a number.")
        bound = None if isinstance(bound, str) else bound
        check_positive("bound", bound)
        check_positive("alpha", alpha)
        self._build_linear(inputs, rows, with_known_errors(Gaussian(), rows))
        largest = max(map(abs, self.sample.span))
        if not (bound or largest):
            raise DataError(
                f"the response {self.endog_names!r} is zero in every row, so it sets no bound. Check the column."
            )
        if fitted:
            self._fit_bound(largest)
            return
        self.bound = float(bound or largest)
        self.alpha = float(alpha or 2 / self.bound)
        self.convex = self.bound >= largest
        family = SqrtGaussian(link=SignedSqrt(self.bound, self.alpha))
        self.problem = replace(self.problem, loss=with_known_errors(family, rows))
        if not self.convex:
            warn(
                f"bound={self.bound:g} is below max|y| = {largest:g}, so the fit may not be the global optimum.",
                EstimationWarning,
            )
        self.problem = censor(self.problem, self.sample)
        self.convex &= "censored" not in rows.per_row

    def _fit_bound(self, largest: float) -> None:
        """Add the curvature as a last parameter. `bound` and `alpha` are then not known until the model is fitted."""
        name, size = "curvature", len(self.exog_names)
        while name in self.exog_names or name in self.terms:
            name += "_"
        self.exog_names, self.terms = [*self.exog_names, name], {**self.terms, name: slice(size, size + 1)}
        self.bound = self.alpha = float("nan")
        self.problem = with_curvature(self.problem, largest)

    def _optimum(self, problem: Problem, start_params: Start, options: SolverOptions) -> tuple[Solution, list[str]]:
        if isinstance(problem.mean, SqrtMean) and start_params is None:
            return methods.run(problem, best_start(problem, problem.mean), options), []
        return super()._optimum(problem, start_params, options)

    def _predictor_text(self, params: pd.Series) -> str:
        mean = self.problem.mean
        if not isinstance(mean, SqrtMean):
            return super()._predictor_text(params)
        predictor, curvature = linear_predictor(params.iloc[:-1]), params.iloc[-1]
        bound = mean.largest / curvature if curvature else None
        return SignedSqrt(bound, 2 / bound).equation(predictor) if bound else predictor

    def facts(self) -> dict[str, object]:
        if isinstance(self.problem.mean, SqrtMean):
            return {"Y (bound)": "fitted", "alpha": "2 / Y", "Convex": "at each Y"}
        return {
            **super().facts(),
            "Y (bound)": self.bound,
            "alpha": self.alpha,
            "Convex": "yes" if self.convex else "NO",
        }

    def _notes(self, estimate: Estimate, remarks: list[str]) -> list[str]:
        if isinstance(self.problem.mean, SqrtMean):
            if estimate.undefined.any():
                raise DataError(
                    "bound='fit' needs a continuous regressor to show the curvature, and no term that the others "
                    "explain. Drop any such term, or leave out bound."
                )
            return [describe(estimate.params[0, -1], self.problem.mean.largest)]
        return [
            *super()._notes(estimate, remarks),
            "Every |y| is within Y, so the optimum is global."
            if self.convex
            else "Some |y| exceed Y or are censored, so convexity is not guaranteed.",
            f"Coefficients are defined at Y = {self.bound:g}: to compare data sets, set bound= or use get_margeff().",
        ]


@lists_keywords
def ols_sqrt(
    formula: str,
    data: Data,
    *,
    bound: float | Literal["fit"] | None = None,
    alpha: float | None = None,
    sigma: PerRow = None,
    censored: PerRow = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> OLSSqrt:
    """Least squares for the mean ``sgn(z) Y (sqrt(alpha |z| + 1) - 1)`` of a linear predictor z.

    The sum of squares is convex while every ``|y| <= Y``, so any start leads to the one optimum.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    bound : float or "fit", optional
        Y. By default ``max|y|``, the most curved link that keeps the guarantee. Coefficients are defined
        at a given Y, so set it to compare data sets. "fit" takes the best Y at or above ``max|y|``. It adds the
        parameter "curvature", ``max|y| / Y``, which is zero where `ols` fits best.
    alpha : float, optional
        Only rescales the coefficients. The default, ``2 / Y``, puts them in the response's units.
    sigma : str, Series or array, optional
        Known standard deviations. The default covariance takes them at their word, and ``chi2`` tests them.
    censored : str, Series or array, optional
        -1, True or "<" where the value is below the response; 1 or ">" where it is above; otherwise 0, False or "".
    weights : str, Series or array, optional
        Inverse variances, which multiply each row's loss. A row of weight zero is absent. Text is a column's name,
        or an expression such as ``"1 / x**2"``, which the limits of new rows then follow.
    freq_weights : str, Series or array, optional
        How many identical rows each row stands for.
    subset : str, Series or array, optional
        The rows to use: booleans, or row labels.
    missing : {"drop", "raise"}
        What to do about incomplete rows.

    Returns
    -------
    OLSSqrt
        The model. Its ``fit`` gives the results.

    References
    ----------
    Gokcesu, K. and Gokcesu, H. A Note on Nonlinear Regression Under L2 Loss.

    Examples
    --------
    >>> data = nlinfer.datasets.load("engel")
    >>> nlinfer.ols_sqrt("foodexp ~ income", data).fit().convex
    True
    """
    return OLSSqrt.from_formula(
        formula,
        data,
        bound=bound,
        alpha=alpha,
        sigma=sigma,
        censored=censored,
        weights=weights,
        freq_weights=freq_weights,
        subset=subset,
        missing=missing,
    )
