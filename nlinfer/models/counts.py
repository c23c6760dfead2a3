"""Regression for counts and for binary outcomes."""

from __future__ import annotations

from nlinfer import families
from nlinfer.data.frame import Data, PerRow
from nlinfer.errors import DataError, check_choice
from nlinfer.families.binomial import Binomial
from nlinfer.families.firth import Firth
from nlinfer.families.links import Log, LogOdds
from nlinfer.models.inputs import Inputs, RowOptions, lists_keywords
from nlinfer.models.parametric import Model


class Poisson(Model):
    """Poisson regression, from arrays. `nlinfer.poisson` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design, with a column of ones if there is to be an intercept.
    **options
        As in `nlinfer.poisson`.

    Examples
    --------
    >>> nlinfer.Poisson([1, 3, 4, 8, 9], [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]]).fit().params.round(2).tolist()
    [0.5, 0.46]
    """

    title = "Poisson Regression"
    roles = ("exposure", "offset", *Model.roles)

    def _build(self, inputs: Inputs, rows: RowOptions) -> None:
        self._build_linear(inputs, rows, families.Poisson(link=Log()))
        if self.sample.span == (0, 0):
            raise DataError(f"the response {self.endog_names!r} is zero in every row, so no rate can be estimated.")


@lists_keywords
def poisson(
    formula: str,
    data: Data,
    *,
    exposure: PerRow = None,
    offset: PerRow = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> Poisson:
    """Poisson regression with a log link. The default errors allow for overdispersion.

    The response must not be negative, and need not be whole.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    exposure : str, Series or array, optional
        The time or size at risk, which multiplies the mean.
    offset : str, Series or array, optional
        Added to the log of the mean.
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
    Poisson
        The model. Its ``fit`` gives the results.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models, 2nd edition. Chapman & Hall.

    Examples
    --------
    >>> data = nlinfer.datasets.load("ships")
    >>> nlinfer.poisson("incidents ~ C(period)", data, exposure="service").fit().params.round(2).tolist()
    [-6.46, 0.62]
    """
    return Poisson.from_formula(
        formula,
        data,
        exposure=exposure,
        offset=offset,
        weights=weights,
        freq_weights=freq_weights,
        subset=subset,
        missing=missing,
    )


class Logit(Model):
    """Logistic regression, from arrays. `nlinfer.logit` makes one from a formula.

    Parameters
    ----------
    endog : array, (n,)
        The response.
    exog : array, (n, p)
        The design, with a column of ones if there is to be an intercept.
    **options
        As in `nlinfer.logit`.

    Examples
    --------
    >>> nlinfer.Logit([0, 1, 0, 1, 1], [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]]).fit().params.round(2).tolist()
    [-1.56, 1.09]
    """

    title = "Logistic Regression"
    roles = ("trials", "offset", *Model.roles)

    def _build(self, inputs: Inputs, rows: RowOptions, *, firth: bool = False) -> None:
        check_choice("firth", firth, (True, False))
        self._build_linear(inputs, rows, Firth() if firth else Binomial(link=LogOdds()))
        if firth:
            self.convex = False  # on rare designs, the penalty gives the likelihood a second mode
        elif self.sample.span in ((0, 0), (1, 1)):
            raise DataError(
                f"the response {self.endog_names!r} has the same outcome in every row, so no odds can be estimated."
            )


@lists_keywords
def logit(
    formula: str,
    data: Data,
    *,
    firth: bool = False,
    trials: PerRow = None,
    offset: PerRow = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    subset: PerRow = None,
    missing: str = "drop",
) -> Logit:
    """Logistic regression. Fitted values and predictions are probabilities.

    The response is 0 or 1, a boolean, or a number of successes.

    Parameters
    ----------
    formula : str
        The response, ``~``, and the terms, as in ``"y ~ x + C(group)"``.
    data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
    firth : bool
        Whether to add Firth's penalty, which removes most of the bias of small samples and keeps every estimate
        finite under separation. P-values and intervals then come from the penalised profile likelihood.
    trials : str, Series or array, optional
        The number of trials behind each row's successes.
    offset : str, Series or array, optional
        Added to the log-odds.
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
    Logit
        The model. Its ``fit`` gives the results.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models, 2nd edition. Chapman & Hall.

    Heinze, G. and Schemper, M. (2002). A solution to the problem of separation in logistic regression. Statistics in
    Medicine 21, 2409-2419.

    Examples
    --------
    >>> data = nlinfer.datasets.load("birthwt")
    >>> nlinfer.logit("low ~ smoke", data).fit().params.round(2).tolist()
    [-1.09, 0.7]
    """
    return Logit.from_formula(
        formula,
        data,
        firth=firth,
        trials=trials,
        offset=offset,
        weights=weights,
        freq_weights=freq_weights,
        subset=subset,
        missing=missing,
    )
