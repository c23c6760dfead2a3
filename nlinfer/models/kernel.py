"""Curves of no fixed form: kernel ridge regression and support vector regression."""

from __future__ import annotations

from typing import Any

import numpy as np

from nlinfer.core.outliers import Fences
from nlinfer.core.penalty import Standardizer
from nlinfer.core.rows import Block, Rows
from nlinfer.core.threads import serial_blas
from nlinfer.errors import DataError, InputError, check_choice, check_positive, require
from nlinfer.models.base import FormulaModel
from nlinfer.results.kernel import KernelResults, KernelRidgeResults
from nlinfer.solvers.kernels import EXACT_ROWS, LANDMARKS, Kernel, Machine, Ridge, tune_cost, tune_width

#: Leaves room for the tails that a sample of the responses misses.
_TUNING_FENCE = 1.5


class KernelModel(FormulaModel):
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
        self._varying = scaler.spread > 0
        if not self._varying.any() or self.sample.rows.count < 3:
            raise DataError("a kernel model needs a column that varies, and at least three rows.")
        spread = scaler.spread[self._varying, None]
        # Distances do not depend on the origin, and are more accurate near it.
        self._origin = scaler.mean[self._varying, None] * (standardize or kernel == "rbf")
        self._unit = spread if standardize else 1.0
        self._kernel = Kernel(self.kernel, gamma or 1 / float(np.sum((spread / self._unit) ** 2)), degree, coef0)
        self.rows = self.sample.rows.transform(self.features)

    def features(self, block: Block) -> Block:
        """Return a block of the design as the kernel sees it."""
        return block._replace(x=(block.x[self._varying] - self._origin) / self._unit)

    def _tune_kernel(self, rows: Rows, alpha: float | None) -> Kernel:
        if self.gamma or self.kernel != "rbf":
            return self._kernel
        return tune_width(rows, self._kernel, alpha, self.standardize)[0].features.kernel

    def _settings(self, kernel: Kernel) -> dict[str, Any]:
        count = {"linear": 0, "rbf": 1, "polynomial": 3}[self.kernel]
        return {"kernel": self.kernel, **dict(list(kernel._asdict().items())[1 : 1 + count])}

    def _tuned(self, how: str, **given: float | None) -> list[str]:
        names = [name for name, value in given.items() if value is None] + ["gamma"] * (
            self.kernel == "rbf" and not self.gamma
        )
        return [f"Chosen by {how}: {', '.join(names)}."] if names else []


class KernelRidge(KernelModel):
    """Kernel ridge regression: minimise the sum of squares plus `alpha` times the fit's squared norm.

    Parameters
    ----------
    endog, exog, weights, subset, missing
        As in `OLS`. Constant columns are left out.
    kernel : {"rbf", "polynomial", "linear"}
    alpha, gamma : float, optional
        As in scikit-learn. By default alpha, and the rbf kernel's gamma, minimise the leave-one-out error.
    degree : int
    coef0 : float
        The polynomial kernel is ``(gamma x'z + coef0) ** degree``.
    standardize : bool
        Centre the response, and scale each column to mean zero and standard deviation one.
    """

    title = "Kernel Ridge Regression"

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        kernel: str = "rbf",
        alpha: float | None = None,
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        standardize: bool = True,
        weights: Any = None,
        subset: Any = None,
        missing: str = "drop",
    ) -> None:
        check_positive("alpha", alpha)
        self.alpha = alpha
        self._read(endog, exog, missing, weights=weights, subset=subset)
        self._prepare(kernel, gamma, degree, coef0, standardize)

    def fit(self) -> KernelRidgeResults:
        """Tune what was not given, and fit."""
        rows, notes = self.rows, self._tuned("leave-one-out error", alpha=self.alpha)
        if rows.count > EXACT_ROWS:
            notes.append(f"The fit is Nystrom's approximation on {LANDMARKS} rows.")
        with serial_blas():
            kernel = self._tune_kernel(rows, self.alpha)
        landmarks = rows.count if rows.count <= EXACT_ROWS else LANDMARKS
        fit, loo = Ridge.prepare(rows, kernel, landmarks, self.standardize).tuned(rows, self.alpha)
        return KernelRidgeResults(self, fit, {**self._settings(kernel), "alpha": fit.alpha}, notes, loo)


class SVR(KernelModel):
    """Support vector regression, which ignores errors below `epsilon` and resists outliers.

    Parameters
    ----------
    endog, exog, kernel, gamma, degree, coef0, standardize, weights, subset, missing
        As in `KernelRidge`, whose fit also gives the default gamma.
    C, epsilon : float, optional
        As in scikit-learn, in the response's units. By default C is cross-validated, and epsilon is half a
        robust standard deviation of the residuals.
    """

    title = "Support Vector Regression"

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        kernel: str = "rbf",
        C: float | None = None,
        epsilon: float | None = None,
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        standardize: bool = True,
        weights: Any = None,
        subset: Any = None,
        missing: str = "drop",
    ) -> None:
        check_positive("C", C)
        check_positive("epsilon", epsilon or None)
        self.C, self.epsilon = C, epsilon
        self._read(endog, exog, missing, weights=weights, subset=subset)
        self._prepare(kernel, gamma, degree, coef0, standardize)

    def fit(self) -> KernelResults:
        """Tune what was not given, and fit."""
        # The tuning rests on sums of squares, so it sees any outliers at the edge of the other responses.
        tamed = self.rows.transform(Fences.around_bulk(self.rows, _TUNING_FENCE).pull_in)
        block, sample, epsilon = self.rows.whole(), tamed.sample(1000), self.epsilon
        with serial_blas():
            kernel = self._tune_kernel(tamed, None)
            if epsilon is None:
                pilot = Ridge.prepare(sample, kernel, LANDMARKS // 2, True).tuned(sample, None)[0]
                epsilon = 0.75 * float(np.median(np.abs(sample.whole().y - pilot.mean(sample.whole()))))
        cost = self.C or tune_cost(sample.whole(), kernel, epsilon)
        fit = Machine.fit(block, kernel, cost, epsilon)
        settings = {**self._settings(kernel), "C": cost, "epsilon": epsilon, "n_support": len(fit.estimator.support_)}
        return KernelResults(self, fit, settings, self._tuned("cross-validation", C=self.C))
