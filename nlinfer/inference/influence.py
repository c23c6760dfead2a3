"""How much each row moves a single fit. Exact for linear least squares, and one Newton step for other fits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.core.linalg import weigh
from nlinfer.inference.covariance import Covariance
from nlinfer.inference.residuals import is_robust, score_rows
from nlinfer.inference.whitening import leverage, leverage_factor


class Deletions(NamedTuple):
    """Measures of each row; NaN at a row of leverage one.

    Attributes
    ----------
    leverage : ndarray, (n,)
    internal, external : ndarray, (n,)
        Residuals over their standard deviation, estimated with and without the row.
    pull : ndarray, (n,)
        The signed length of the estimate's move, in classical standard errors.
    shrink : ndarray, (n,)
        The standard deviation without the row, over that with it.
    change, scaled_change : ndarray, (n, p)
        The estimate less the estimate without the row; then in standard errors without it.
    """

    leverage: Array
    internal: Array
    external: Array
    pull: Array
    shrink: Array
    change: Array
    scaled_change: Array


@np.errstate(all="ignore")
def deletions(covariance: Covariance, scale: float) -> Deletions:
    """Measure the loss of each row, given the fit's residual variance or dispersion."""
    estimate = covariance.estimate
    problem, residual_df = estimate.problem, int(estimate.nobs[0] - estimate.rank[0])
    scores = score_rows(estimate).whole()
    hat = leverage(scores)
    release = leverage_factor(hat)
    release[release == 0] = np.nan
    if is_robust(problem.loss):
        scale = scores.y @ scores.y / residual_df
    internal = external = scores.y * np.sqrt(release / scale)
    pull, shrink = internal * np.sqrt(hat * release), np.ones(len(hat))
    if is_robust(problem.loss):
        # The median is a spread that the outliers in question cannot inflate.
        raw = score_rows(estimate, raw=True).whole().y
        internal = external = raw * np.sqrt(release) * special.ndtri(0.75) / np.median(np.abs(raw[raw != 0]))
    elif problem.loss.known_scale:
        # The root of the fall in deviance that leaving the row out would give.
        block = problem.rows.whole()
        values = problem.loss.expand(block.y, problem.mean.value(estimate.params, block)[0]).value
        external = np.sign(internal) * np.sqrt(2 * np.abs(weigh(values, block.weights)) / scale + hat * internal**2)
    else:
        shrink = np.sqrt(np.maximum(residual_df - internal**2, 0) / (residual_df - 1))
        external = internal / shrink
    response = covariance.bread[0] @ estimate.whitener[0]
    change = np.where(estimate.undefined[0], np.nan, (scores.x * (scores.y * release)).T @ response)
    errors = np.sqrt(scale * (response * response).sum(0))
    return Deletions(hat, internal, external, pull, shrink, change, change / errors / shrink[:, None])
