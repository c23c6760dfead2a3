"""Case-deletion diagnostics (Cook and Weisberg 1982): exact for linear least squares, else from one Newton step."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.families.robust import NORMAL_MEDIAN
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.residuals import score_rows
from nlinfer.inference.whitening import leverage, leverage_factor


class Deletions(NamedTuple):
    """Measures of each row; NaN at a row of leverage one.

    Attributes
    ----------
    leverage : ndarray, (n,)
    internal, external : ndarray, (n,)
        Residuals over their standard deviation, estimated with and without the row.
    displacement : ndarray, (n,)
        The signed length of the estimate's move, in classical standard errors.
    shrink : ndarray, (n,)
        The standard deviation without the row, over that with it.
    change, scaled_change : ndarray, (n, p)
        The estimate less the estimate without the row; then in standard errors without it.
    """

    leverage: Array
    internal: Array
    external: Array
    displacement: Array
    shrink: Array
    change: Array
    scaled_change: Array


@np.errstate(all="ignore")
def deletions(covariance: FitCovariance, scale: float) -> Deletions:
    """Measure the loss of each row, given the fit's residual variance or dispersion."""
    estimate = covariance.estimate
    problem, residual_df = estimate.problem, int(estimate.nobs[0] - estimate.rank[0])
    scores = score_rows(estimate).whole()
    hat = leverage(scores)
    inflation = leverage_factor(hat)
    inflation[inflation == 0] = np.nan
    robust = estimate.family.robust
    scale = scores.y @ scores.y / residual_df if robust else scale
    internal = scores.y * np.sqrt(inflation / scale)
    displacement, shrink = internal * np.sqrt(hat * inflation), np.ones(len(hat))
    if robust:
        # The median is a scale that the outliers in question cannot inflate.
        raw = score_rows(estimate, raw=True).whole().y
        internal = external = raw * np.sqrt(inflation) * NORMAL_MEDIAN / np.median(np.abs(raw[raw != 0]))
    elif estimate.family.dispersion.fixed:
        # The root of the fall in deviance that leaving the row out would give (Williams 1987).
        block = problem.rows.whole()
        values = problem.loss.derivatives(block, problem.mean.value(estimate.params, block)[0]).value
        external = np.sign(internal) * np.sqrt(2 * np.abs(weigh(values, block.weights)) / scale + hat * internal**2)
    else:
        shrink = np.sqrt(np.maximum(residual_df - internal**2, 0) / (residual_df - 1))
        external = internal / shrink
    response = covariance.bread[0] @ estimate.whitener[0]
    change = np.where(estimate.undefined[0], np.nan, (scores.x * (scores.y * inflation)).T @ response)
    errors = np.sqrt(scale * (response * response).sum(0))
    return Deletions(hat, internal, external, displacement, shrink, change, change / errors / shrink[:, None])
