"""Curves of no fixed form: kernel ridge regression and support vector regression."""

from __future__ import annotations

from typing import Any

import numpy as np

from nlinfer.core.outliers import Fences
from nlinfer.core.penalty import Standardizer
from nlinfer.core.rows import Block, Rows
from nlinfer.core.threads import serial_blas
from nlinfer.data.frame import Data, PerRow
from nlinfer.errors import DataError, InputError, check_choice, check_positive, require
from nlinfer.kernels.features import Kernel
from nlinfer.kernels.ridge import EXACT_ROWS, LANDMARKS, Ridge, tune_width
from nlinfer.kernels.svr import Machine, tune_cost
from nlinfer.models.base import BaseModel
from nlinfer.models.inputs import Inputs, RowOptions, lists_keywords
from nlinfer.results.kernel import KernelResults, KernelRidgeResults

#: Leaves room for the tails that a sample of the responses misses.
_TUNING_FENCE = 1.5
#: The default epsilon, in median absolute residuals: half a standard deviation.
_TUBE = 0.75
#: The rows on which epsilon and C are chosen. A fit's time grows faster than their square.
_TUNING_ROWS = 1000


class KernelBase(BaseModel):
    """What the kernel models share: the design's varying columns as features, and a kernel of them."""

    def _prepare(self, kernel: str, gamma: float | None, degree: int, coef0: float, standardize: bool) -> None:
        require("sklearn", "kernel")
        check_choice("kernel", kernel, ("rbf", "polynomial", "poly", "linear"))
        check_choice("degree", degree, range(1, 21))
        check_positive("gamma", gamma)
        if not coef0 >= 0:
            raise InputError(f"coef0 must be zero or more; got {coef0!r}.")
        self.kernel, self.gamma, self.standardize = "polynomial" if kernel == "poly" else kernel, gamma, standardize
        scaler = Standardizer.learn(self.sample.rows, False)
        self._varying = scaler.sd > 0
        if not self._varying.any() or self.sample.rows.count < 3:
            raise DataError("a kernel model needs a column that varies, and at least three rows.")
        sd = scaler.sd[self._varying, None]
        # Distances do not depend on the origin, and are more accurate near it.
        self._origin = scaler.mean[self._varying, None] * (standardize or kernel == "rbf")
        self._unit = sd if standardize else 1.0
        self._kernel = Kernel(self.kernel, gamma or 1 / float(np.sum((sd / self._unit) ** 2)), degree, coef0)
        self.rows = self.sample.rows.transform(self._features)

    def _features(self, block: Block) -> Block:
        """Return a block of the design as the kernel sees it."""
        return block._replace(x=(block.x[self._varying] - self._origin) / self._unit)

    def _tune_kernel(self, rows: Rows, alpha: float | None) -> Kernel:
        if self.gamma or self.kernel != "rbf":
            return self._kernel
        return tune_width(rows, self._kernel, alpha, self.standardize)[0].features.kernel

    def _settings(self, kernel: Kernel) -> dict[str, Any]:
        used = {"linear": (), "rbf": ("gamma",), "polynomial": ("gamma", "degree", "coef0")}[self.kernel]
        return {"kernel": self.kernel, **{name: getattr(kernel, name) for name in used}}

    def _tuned(self, how: str, **given: float | None) -> list[str]:
        names = [name for name, value in given.items() if value is None]
        if self.kernel == "rbf" and not self.gamma:
            names.append("gamma")
        return [f"Chosen by {how}: {', '.join(names)}."] if names else []


class KernelRidge(KernelBase):
    """Kernel ridge regression, from arrays. `nlinfer.kernel_ridge` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design. Constant columns are left out.
    **options
        As in `nlinfer.kernel_ridge`.

    Examples
    --------
    >>> nlinfer.KernelRidge([1, 3, 4, 8, 9], [0, 1, 2, 3, 4]).fit().nobs
    5
    """

    title = "Kernel Ridge Regression"

    def _build(
        self,
        inputs: Inputs,
        rows: RowOptions,
        *,
        alpha: float | None = None,
        kernel: str = "rbf",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        standardize: bool = True,
    ) -> None:
        check_positive("alpha", alpha)
        self.alpha = alpha
        self._read(*inputs.linear(), rows)
        self._prepare(kernel, gamma, degree, coef0, standardize)

    def fit(self) -> KernelRidgeResults:
        """Tune what was not given, and fit.

        Returns
        -------
        KernelRidgeResults

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.kernel_ridge("Volume ~ Girth", data).fit()
        >>> round(res.rsquared, 2)
        0.96
        """
        rows, notes = self.rows, self._tuned("leave-one-out error", alpha=self.alpha)
        if rows.count > EXACT_ROWS:
            notes.append(f"The fit is Nystrom's approximation on {LANDMARKS} rows.")
        with serial_blas():
            kernel = self._tune_kernel(rows, self.alpha)
        landmarks = rows.count if rows.count <= EXACT_ROWS else LANDMARKS
        fit, loo = Ridge.prepare(rows, kernel, landmarks, self.standardize).tuned(rows, self.alpha)
        return KernelRidgeResults(self, fit, {**self._settings(kernel), "alpha": fit.alpha}, notes, loo)


@lists_keywords
def kernel_ridge(
    formula: str,
    data: Data,
    *,
    alpha: float | None = None,
    kernel: str = "rbf",
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    standardize: bool = True,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> KernelRidge:
    """Kernel ridge regression: minimise the sum of squares plus `alpha` times the fit's squared norm.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    alpha : float, optional
        As in scikit-learn. By default it minimises the leave-one-out error.
    kernel : {"rbf", "polynomial", "linear"}
    gamma : float, optional
        As in scikit-learn. By default the rbf kernel's minimises a ridge fit's leave-one-out error.
    degree : int
    coef0 : float
        The polynomial kernel is ``(gamma x'z + coef0) ** degree``.
    standardize : bool
        Centre the response, and scale each column to mean zero and standard deviation one.
    weights : str, Series or array, optional
        Inverse variances, which multiply each row's loss. A row of weight zero is absent.
    freq_weights : str, Series or array, optional
        How many identical rows each row stands for.
    subset : str, Series or array, optional
        The rows to use: booleans, or row labels.
    missing : {"drop", "raise"}
        What to do about incomplete rows.

    Returns
    -------
    KernelRidge
        The model. Its ``fit`` gives the results.

    References
    ----------
    Saunders, C., Gammerman, A. and Vovk, V. (1998). Ridge regression learning algorithm in dual variables. ICML 15.

    Examples
    --------
    >>> data = nlinfer.datasets.load("trees")
    >>> round(nlinfer.kernel_ridge("Volume ~ Girth + Height", data).fit().rsquared, 2)
    0.98
    """
    return KernelRidge.from_formula(
        formula,
        data,
        alpha=alpha,
        kernel=kernel,
        gamma=gamma,
        degree=degree,
        coef0=coef0,
        standardize=standardize,
        weights=weights,
        freq_weights=freq_weights,
        subset=subset,
        missing=missing,
    )


class SVR(KernelBase):
    """Support vector regression, from arrays. `nlinfer.svr` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design. Constant columns are left out.
    **options
        As in `nlinfer.svr`.

    Examples
    --------
    >>> nlinfer.SVR([1, 3, 4, 8, 9], [0, 1, 2, 3, 4]).fit().nobs
    5
    """

    title = "Support Vector Regression"

    def _build(
        self,
        inputs: Inputs,
        rows: RowOptions,
        *,
        C: float | None = None,
        epsilon: float | None = None,
        kernel: str = "rbf",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        standardize: bool = True,
    ) -> None:
        check_positive("C", C)
        check_positive("epsilon", epsilon or None)
        self.C, self.epsilon = C, epsilon
        self._read(*inputs.linear(), rows)
        self._prepare(kernel, gamma, degree, coef0, standardize)

    def fit(self) -> KernelResults:
        """Tune what was not given, and fit.

        Returns
        -------
        KernelResults

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> round(nlinfer.svr("Volume ~ Girth", data).fit().rsquared, 1)
        0.9
        """
        # The tuning rests on sums of squares, so it sees any outliers at the edge of the other responses.
        tamed = self.rows.transform(Fences.around_bulk(self.rows, _TUNING_FENCE).pull_in)
        block, sample, epsilon = self.rows.whole(), tamed.sample(_TUNING_ROWS), self.epsilon
        with serial_blas():
            kernel = self._tune_kernel(tamed, None)
            if epsilon is None:
                pilot = Ridge.prepare(sample, kernel, LANDMARKS // 2, True).tuned(sample, None)[0]
                epsilon = _TUBE * float(np.median(np.abs(sample.whole().y - pilot.mean(sample.whole()))))
        cost = self.C or tune_cost(sample.whole(), kernel, epsilon)
        fit = Machine.fit(block, kernel, cost, epsilon)
        settings = {**self._settings(kernel), "C": cost, "epsilon": epsilon, "n_support": len(fit.estimator.support_)}
        return KernelResults(self, fit, settings, self._tuned("cross-validation", C=self.C))


@lists_keywords
def svr(
    formula: str,
    data: Data,
    *,
    C: float | None = None,
    epsilon: float | None = None,
    kernel: str = "rbf",
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    standardize: bool = True,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> SVR:
    """Support vector regression, which ignores errors below `epsilon` and resists outliers.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    C, epsilon : float, optional
        As in scikit-learn, in the response's units. By default C is cross-validated, and epsilon is half a
        robust standard deviation of the residuals.
    kernel : {"rbf", "polynomial", "linear"}
    gamma : float, optional
        As in scikit-learn. By default the rbf kernel's minimises a ridge fit's leave-one-out error.
    degree : int
    coef0 : float
        The polynomial kernel is ``(gamma x'z + coef0) ** degree``.
    standardize : bool
        Centre the response, and scale each column to mean zero and standard deviation one.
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
    SVR
        The model. Its ``fit`` gives the results.

    References
    ----------
    Smola, A. J. and Schoelkopf, B. (2004). A tutorial on support vector regression. Statistics and Computing 14.

    Examples
    --------
    >>> data = nlinfer.datasets.load("trees")
    >>> round(nlinfer.svr("Volume ~ Girth + Height", data).fit().rsquared, 2)
    0.95
    """
    return SVR.from_formula(
        formula,
        data,
        C=C,
        epsilon=epsilon,
        kernel=kernel,
        gamma=gamma,
        degree=degree,
        coef0=coef0,
        standardize=standardize,
        weights=weights,
        freq_weights=freq_weights,
        subset=subset,
        missing=missing,
    )
