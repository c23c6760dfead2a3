"""Least squares: linear in a feature map, or through the convex square-root link."""

from __future__ import annotations

from typing import Any

from nlinfer.core.losses import SqrtSquared, Squared
from nlinfer.errors import DataError, EstimationWarning, check_positive, warn
from nlinfer.inference.estimate import Estimate
from nlinfer.models.base import Model


class OLS(Model):
    """Least squares for a mean that is linear in its parameters.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design, with a column of ones if there is to be an intercept.
    weights : array, optional
        Inverse variances, which multiply each row's loss. A row of weight zero is absent.
    subset : array of bool, optional
        The rows to use.
    missing : {"drop", "raise"}
        What to do about incomplete rows.
    """

    title = "Least Squares"

    def __init__(
        self, endog: Any, exog: Any, *, weights: Any = None, subset: Any = None, missing: str = "drop"
    ) -> None:
        self._read(endog, exog, missing, weights=weights, subset=subset)
        self._make_linear(Squared())


class OLSSqrt(Model):
    """Least squares for the mean ``sgn(z) Y (sqrt(alpha |z| + 1) - 1)`` of a linear predictor z.

    The sum of squares is convex while every ``|y| <= Y``, so any start leads to the one optimum.

    Parameters
    ----------
    endog, exog, weights, subset, missing
        As in `OLS`.
    bound : float, optional
        Y. By default ``max|y|``, the most curved link that keeps the guarantee. Coefficients are defined
        at a given Y, so set it to compare data sets.
    alpha : float, optional
        Only rescales the coefficients. The default, ``2 / Y``, puts them in the response's units.
    """

    title = "Square-Root Least Squares"

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        bound: float | None = None,
        alpha: float | None = None,
        weights: Any = None,
        subset: Any = None,
        missing: str = "drop",
    ) -> None:
        check_positive("bound", bound)
        check_positive("alpha", alpha)
        self._read(endog, exog, missing, weights=weights, subset=subset)
        largest = max(map(abs, self.sample.span))
        if not (bound or largest):
            raise DataError(
                f"the response {self.endog_names!r} is zero in every row, so it sets no bound. Check the column."
            )
        self.bound = float(bound or largest)
        self.alpha = float(alpha or 2 / self.bound)
        self.convex = self.bound >= largest
        self._make_linear(SqrtSquared(self.bound, self.alpha))
        if not self.convex:
            warn(
                f"bound={self.bound:g} is below max|y| = {largest:g}, so the fit may not be the global optimum.",
                EstimationWarning,
            )

    def facts(self) -> dict[str, Any]:
        return {"Y (bound)": self.bound, "alpha": self.alpha, "Convex": "yes" if self.convex else "NO"}

    def _solve(self, *arguments: Any) -> tuple[Estimate, tuple[str, ...]]:
        guarantee = (
            "Every |y| is within Y, so the optimum is global."
            if self.convex
            else "Some |y| exceed Y, so convexity is not guaranteed."
        )
        meaning = (
            f"Coefficients are defined at Y = {self.bound:g}: to compare data sets, set bound= or use get_margeff()."
        )
        return super()._solve(*arguments)[0], (guarantee, meaning)
