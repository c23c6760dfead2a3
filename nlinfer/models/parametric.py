"""The ways to fit a parametric model: once, for each group, or under a penalty."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from nlinfer.data.frame import PerRow
from nlinfer.errors import DataError, check_choice
from nlinfer.models import groups, regularized
from nlinfer.models.solving import SolvableModel, Start, fit_once
from nlinfer.models.statsmodels_names import solver_options
from nlinfer.results.collection import GroupResults
from nlinfer.results.options import CovarianceOptions
from nlinfer.results.parametric import Results
from nlinfer.results.penalized import PenalizedResults, PenaltyPath
from nlinfer.solvers.methods import SolverOptions


class Model(SolvableModel):
    """The base of the parametric models."""

    def fit(
        self,
        method: str | None = None,
        cov_type: str | None = None,
        *,
        cluster: PerRow = None,
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool | None = None,
        start_params: Start = None,
        maxiter: int | None = None,
        tol: float | None = None,
        **options: Any,
    ) -> Results:
        """Fit the model.

        Parameters
        ----------
        method : str, optional
            The algorithm. By default, the fastest exact one.
        cov_type : str, optional
            For smooth losses "HC2" (the default), "HC0", "HC1", "HC3", "nonrobust", "quasi", "cluster" or
            "HAC". For quantile losses "robust" (the default), "iid", "nid" or "ker".
        cluster : str, Series or array, or a list of them, optional
            Labels of groups whose rows may be correlated. A list clusters in several ways.
        cov_kwds : dict, optional
            ``{"groups": ...}`` for "cluster", and ``{"maxlags": ..., "time": ...}`` for "HAC".
        use_t : bool, optional
            False gives normal intervals and chi-square tests.
        start_params : array, Series or dict, optional
        maxiter : int, optional
        tol : float, optional
            The relative size of a step that counts as converged.
        **options
            Settings of the named algorithm.

        Returns
        -------
        Results

        References
        ----------
        Bell, R. M. and McCaffrey, D. F. (2002). Bias reduction in standard errors for linear regression with multi-
        stage samples. Survey Methodology 28, 169-181.

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> nlinfer.ols("Volume ~ Girth", data).fit(cov_type="HC3").bse.round(2).tolist()
        [4.59, 0.37]
        """
        size, nobs = self.problem.mean.size, self.problem.rows.count
        if size > nobs:
            raise DataError(
                f"the model has {size} parameters but only {nobs} rows, so endless fits pass through every point. "
                "Use fewer terms or a lower degree, or penalise it with fit_regularized."
            )
        errors = CovarianceOptions.read(self.family, cov_type, cluster, cov_kwds, use_t)
        return fit_once(self, start_params, solver_options(method, maxiter, tol, options), errors)

    def fit_by(
        self,
        by: PerRow,
        method: str | None = None,
        cov_type: str | None = None,
        *,
        cluster: PerRow = None,
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool | None = None,
        start_params: Start = None,
        maxiter: int | None = None,
        tol: float | None = None,
        **options: Any,
    ) -> GroupResults:
        """Fit the model to each group of rows.

        The groups share what the formula learned from all the rows, and `ols_sqrt`'s Y and alpha, so their
        coefficients compare. A group that fails is reported, and spoils no other.

        Parameters
        ----------
        by : str, Series or array
            The groups' labels.
        method, cov_type, cluster, cov_kwds, use_t, start_params, maxiter, tol, **options
            As in `fit`.

        Returns
        -------
        GroupResults

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> fits = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit_by("state")
        >>> fits.params["Vm"].round(1).to_dict()
        {'treated': 212.7, 'untreated': 160.3}
        """
        errors = CovarianceOptions.read(self.family, cov_type, cluster, cov_kwds, use_t)
        return groups.fit_by(self, by, start_params, solver_options(method, maxiter, tol, options), errors)

    def fit_regularized(
        self,
        alpha: ArrayLike = "cv",
        L1_wt: float = 1.0,
        standardize: bool = True,
        *,
        method: str | None = None,
        folds: int | None = None,
        seed: int = 0,
        maxiter: int | None = None,
        tol: float | None = None,
        **unknown: Any,
    ) -> PenalizedResults:
        """Minimise ``loss / n + alpha * ((1 - L1_wt) / 2 * |b|_2**2 + L1_wt * |b|_1)``, with the intercept free.

        The loss is half the sum of squares, the negative log-likelihood or the check loss, and n is the total weight.

        Parameters
        ----------
        alpha : float, array or "cv"
            The strength of the penalty, one for each parameter, or "cv" to choose it by cross-validation.
        L1_wt : float
            0 for ridge, and 1 for the lasso.
        standardize : bool
            Penalise the coefficients of columns scaled to a standard deviation of one.
        method : {"newton", "coordinate", "proximal"}, optional
            For a smooth loss. Quantile losses use "interior-point".
        folds, seed : int
            For cross-validation; by default ten folds.
        maxiter : int, optional
        tol : float, optional

        Returns
        -------
        PenalizedResults

        References
        ----------
        Friedman, J., Hastie, T. and Tibshirani, R. (2010). Regularization paths for generalized linear models via
        coordinate descent. Journal of Statistical Software 33(1).

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit_regularized(3.0)
        >>> res.params.round(2).tolist()
        [-25.57, 4.07, 0.02]
        """
        for name in unknown:
            check_choice(
                "keyword", name, ["alpha", "L1_wt", "standardize", "method", "folds", "seed", "maxiter", "tol"]
            )
        model = regularized.with_nuisance_held(self)
        solution, settings, cv, total = regularized.fit(
            model, alpha, L1_wt, standardize, folds, seed, SolverOptions(method, maxiter, tol)
        )
        return PenalizedResults(model, solution, settings, cv, total)

    def regularization_path(
        self, alphas: ArrayLike | None = None, L1_wt: float = 1.0, standardize: bool = True
    ) -> PenaltyPath:
        """Return the fits of `fit_regularized` at many strengths, each started from the last.

        Parameters
        ----------
        alphas : array, optional
            By default they fall from a strength that leaves a constant to one that hardly shrinks.
        L1_wt, standardize
            As in `fit_regularized`.

        Returns
        -------
        PenaltyPath

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> nlinfer.ols("Volume ~ Girth + Height", data).regularization_path([5, 1]).params.shape
        (2, 3)
        """
        return regularized.path(self, alphas, L1_wt, standardize)
