"""Linear means whose rows count unequally: by given weights, or by Huber's."""

from __future__ import annotations

from nlinfer.data.frame import Data, PerRow
from nlinfer.families.huber import Huber
from nlinfer.models.inputs import Inputs, RowOptions, lists_keywords
from nlinfer.models.linear import OLS
from nlinfer.models.parametric import Model


class WLS(OLS):
    """Weighted least squares, from arrays. `nlinfer.wls` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design, with a column of ones if there is to be an intercept.
    **options
        As in `nlinfer.wls`.

    Examples
    --------
    >>> x = [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]]
    >>> nlinfer.WLS([1, 3, 4, 8, 9], x, weights=[4, 4, 2, 1, 1]).fit().params.round(2).tolist()
    [0.9, 2.01]
    """

    title = "Weighted Least Squares"


@lists_keywords
def wls(
    formula: str,
    data: Data,
    weights: PerRow = None,
    *,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> WLS:
    """Weighted least squares: `ols` with weights, under statsmodels' name.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    weights : str, Series or array, optional
        Inverse variances. A row of weight zero is absent.
    freq_weights : str, Series or array, optional
        How many identical rows each row stands for.
    subset : str, Series or array, optional
        The rows to use: booleans, or row labels.
    missing : {"drop", "raise"}
        What to do about incomplete rows.

    Returns
    -------
    WLS
        The model. Its ``fit`` gives the results.

    Examples
    --------
    >>> data = nlinfer.datasets.load("trees")
    >>> nlinfer.wls("Volume ~ Girth", data, weights=data.Girth**-2).fit().params.round(2).tolist()
    [-31.7, 4.66]
    """
    return WLS.from_formula(formula, data, weights=weights, freq_weights=freq_weights, subset=subset, missing=missing)


class RLM(Model):
    """Huber's robust regression, from arrays. `nlinfer.rlm` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design, with a column of ones if there is to be an intercept.
    **options
        As in `nlinfer.rlm`.

    Examples
    --------
    >>> x = [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]]
    >>> nlinfer.RLM([1, 3, 40, 7, 9], x).fit().params.round(2).tolist()
    [1.0, 2.0]
    """

    title = "Robust Linear Model"

    def _build(self, inputs: Inputs, rows: RowOptions, *, cutoff: float | None = None) -> None:
        self._build_linear(inputs, rows, Huber(cutoff))


@lists_keywords
def rlm(
    formula: str,
    data: Data,
    *,
    cutoff: float | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> RLM:
    """Robust regression: Huber's loss on a linear mean, which bounds the pull of an outlying response.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    cutoff : float, optional
        The residual at which the loss turns linear. By default 1.345 robust standard deviations.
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
    RLM
        The model. Its ``fit`` gives the results.

    References
    ----------
    Huber, P. J. (1964). Robust estimation of a location parameter. Annals of Mathematical Statistics 35, 73-101.

    Examples
    --------
    >>> data = nlinfer.datasets.load("engel")
    >>> nlinfer.rlm("foodexp ~ income", data).fit().params.round(2).tolist()
    [99.43, 0.54]
    """
    return RLM.from_formula(
        formula, data, cutoff=cutoff, weights=weights, freq_weights=freq_weights, subset=subset, missing=missing
    )
