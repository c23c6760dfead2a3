"""The base of the families: a loss, with the distribution that it stands for, as R's family objects are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.core.loss import Loss
from nlinfer.core.nuisance import Nuisance
from nlinfer.core.rows import Block
from nlinfer.errors import InputError, MissingMethodError
from nlinfer.families.dispersion import EstimatedDispersion
from nlinfer.families.links import Identity, Link
from nlinfer.families.spread import MeanTrend, SpreadRule
from nlinfer.families.support import REAL, Support

#: Given a generator and a count, returns that many sets of responses, ``(count, n)``.
Simulator = Callable[[np.random.Generator, int], Array]
#: Given a generator and a count, returns that many random multipliers or uniforms for each row, alike within a cluster.
RowDraws = Callable[[np.random.Generator, int], Array]
#: A count within this fraction of a whole number is one, but for the rounding of a division by its trials.
_COUNT_ROUNDING = 1e-12


class Noise(Protocol):
    """What the residuals of a single fit say about the scatter of its response."""

    @property
    def nobs(self) -> int:
        """The number of rows."""

    @property
    def rank(self) -> int:
        """The number of fitted parameters of the mean."""

    @property
    def value(self) -> float:
        """The summed loss."""

    @property
    def df(self) -> float:
        """The residual degrees of freedom; infinite if the fit refers to the normal."""

    @property
    def pearson_dispersion(self) -> float:
        """Pearson's statistic over the residual degrees of freedom."""

    @property
    def scale(self) -> float:
        """The dispersion that the fit reports."""

    @property
    def trusts_law(self) -> bool:
        """Whether the fit's covariance takes the family's variance at its word."""

    def residuals(self) -> Array:
        """Return every residual, at a weight of one."""

    def residual_quantiles(self, levels: Sequence[float]) -> Array:
        """Return quantiles of those."""

    def total(self, function: Callable[[Block, Array], Array]) -> float:
        """Return the sum, over the fitted rows, of a function of a block and its means."""


def is_fractional(noise: Noise) -> bool:
    """Whether some fitted count is not a whole number. The response is then a rate, and its weights are the totals."""
    return noise.total(_fractional_rows) > 0


def _fractional_rows(block: Block, mean: Array) -> Array:
    counts = block.y * block.extras.get("trials", 1)
    return np.abs(counts - np.round(counts)) > _COUNT_ROUNDING * counts


class Forecast(NamedTuple):
    """The mean at some new rows, and what else the limits of their responses depend on.

    Attributes
    ----------
    mean, errors, df : ndarray, (m,)
        The mean, its standard error, and the degrees of freedom of that.
    weights, trials : ndarray, (m,)
        The weights include the trials, and any variance function. They are NaN where they are unknown.
    replicates : float
        How many new observations are averaged.
    spread, spread_df : ndarray, (m,)
        The factor that a trend in the residuals, or a new cluster, puts on the pooled dispersion, and the degrees
        of freedom of their product. Without either, these are one and infinite.
    """

    mean: Array
    errors: Array
    df: Array
    weights: Array
    trials: Array
    replicates: float
    spread: Array | float = 1.0
    spread_df: Array | float = np.inf

    def totals(self, noise: Noise) -> Array:
        """Return what each new count is divided by: its weight if the response is a rate, and otherwise its trials."""
        are_totals = (self.weights != self.trials).any() and is_fractional(noise)
        return self.weights if are_totals else self.trials

    def widened_spread(self, alpha: float) -> Array:
        """Return the `spread`, widened as its t interval is beyond a normal one."""
        stretch = critical_value(np.asarray(self.spread_df), alpha) / critical_value(np.array(np.inf), alpha)
        return self.spread * stretch**2

    def widened_variance(self, alpha: float) -> Array:
        """Return the mean's variance, widened as its t interval is beyond a normal one."""
        return (self.errors * critical_value(self.df, alpha) / critical_value(np.array(np.inf), alpha)) ** 2


@dataclass(frozen=True)
class Family(Loss):
    """The base of the families. Most new ones subclass `ExponentialFamily` instead, and need three short methods.

    A subclass of this one needs `derivatives`. Whatever else it leaves out is refused by name. A family is copied and
    compared by its fields, so one with settings is a ``@dataclass(frozen=True)``, and writes no ``__init__``.

    Parameters
    ----------
    link : Link, optional
        By default the identity, so that a curve is the mean itself; in `nlinfer.glm`, a built-in family's usual link.

    Examples
    --------
    >>> isinstance(nlinfer.families.Poisson(link=nlinfer.families.Log()), nlinfer.families.Family)
    True
    """

    link: Link = field(default=Identity(stated=False), kw_only=True)

    support: ClassVar[Support] = REAL
    dispersion: ClassVar[EstimatedDispersion] = EstimatedDispersion()
    #: The reported objective is this multiple of the summed loss, and has this label.
    multiple: ClassVar[float] = 2.0
    objective_label: ClassVar[str] = "Objective"
    #: Whether the part of that objective which a fit removes is the usual R-squared, and not a pseudo one.
    has_rsquared: ClassVar[bool] = False
    #: Whether the sandwich's bread is the observed `curvature`, and not the information.
    observed_bread: ClassVar[bool] = False
    #: The ``cov_type`` for independent rows when none is named, if it is not the sandwich.
    default_cov_type: ClassVar[str | None] = None
    #: Whether `derivatives` takes the predictor through the link. If not, the only link is the identity.
    applies_link: ClassVar[bool] = False
    #: Whether a fit to `wild_errors` is centred on the estimate. If not, the wild bootstrap flips each row's influence.
    refits_wild_errors: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        author = next(kind for kind in cls.__mro__ if "__init__" in vars(kind))
        if "__dataclass_fields__" not in vars(author):
            raise InputError(
                f"{author.__name__} writes its own __init__, but a family is copied and compared by its fields, so "
                f"what that sets would be lost. Remove it, put @dataclass(frozen=True) on {cls.__name__}, and declare "
                "each setting as a field, such as 'p: float = 1.5'."
            )

    def check_definition(self) -> None:
        """Refuse a family whose parts disagree. A model calls this once, before it reads any data."""
        name = type(self).__name__
        if not isinstance(self.link, Link):
            raise InputError(
                f"the link of {name} must be an object, such as nlinfer.families.Log(); got {self.link!r}. "
                f"A link's name goes to the model, as in glm(..., family={name}(), link='log')."
            )
        if not self.applies_link and self.link != Identity():
            raise InputError(
                f"{name} takes no link, because its derivatives treat the predictor as the mean. Write the link into "
                "a curve for nls, or apply self.link.mean_and_slope in derivatives and set applies_link = True."
            )

    @property
    def name(self) -> str:
        """What summaries call it."""
        return type(self).__name__.lower()

    def lacks(self, method: str, purpose: str) -> MissingMethodError:
        """Return the refusal of something for which this family has no `method`."""
        return MissingMethodError(
            f"{purpose} needs the method {method!r}, which {type(self).__name__} does not define."
        )

    # ---- Fitting

    def start(self, block: Block) -> Array:
        return self.link.predictor(block.y)

    def curvature(self, block: Block, eta: Array) -> Array | None:
        raise self.lacks("curvature", "the observed Hessian")

    def nuisance(self) -> Nuisance | None:
        """Return the rule for any parameters of its own that must be learned from the data."""
        return None

    def nests(self, other: Family) -> bool:
        """Whether a fit under `other` can be refitted under this family, and compared with its fits."""
        return type(self) is type(other) and type(self.link) is type(other.link)

    def expression(self) -> str:
        """Write the loss in terms of ``mu`` and ``y``, for the check of convexity."""
        raise self.lacks("expression", "the check of convexity")

    # ---- Residuals

    def precision(self, weights: Array | None) -> Array | float:
        """Return the factor by which a row's weight scales its residual."""
        return 1.0 if weights is None else np.sqrt(weights)

    def scale(self, noise: Noise) -> float:
        """Return the dispersion that a fit reports."""
        return noise.pearson_dispersion

    def residual_centre(self, residuals: Array) -> float:
        """Return the summary of some residuals that is zero where the model is right."""
        return float(np.nanmean(residuals))

    # ---- The distribution

    @property
    def spread_rule(self) -> SpreadRule | None:
        """How prediction limits may follow a dispersion that changes from row to row; None if they may not."""
        return None if self.dispersion.fixed else MeanTrend()

    def log_likelihood(self, noise: Noise) -> float:
        """Return the log-likelihood of a fit."""
        raise self.lacks("log_likelihood", "the likelihood")

    def likelihood_ratio(self, rise: float, noise: Noise) -> float:
        """Return the classical test statistic for a `rise` of the summed loss: by default the scaled deviance."""
        return 2 * rise / noise.scale

    def score_dispersion(self, value: float, nobs: int, empirical: float) -> float:
        """Return what Rao's statistic divides by, given a restricted fit's summed loss and the scores' own variance."""
        return self.dispersion.under_null(value, nobs)

    def simulator(self, block: Block, mean: Array, noise: Noise) -> Simulator:
        """Return a source of responses for the fitted rows."""
        raise self.lacks("simulator", "simulation")

    def prediction_limits(self, forecast: Forecast, noise: Noise, alpha: float) -> Array:
        """Return the interval, ``(2, m)``, for the average of new observations."""
        raise self.lacks("prediction_limits", "a prediction interval")

    def wild_errors(self, residuals: Array, multipliers: RowDraws, uniforms: RowDraws) -> Simulator:
        """Return a source of errors for the wild bootstrap."""
        return lambda rng, count: multipliers(rng, count) * residuals

    def observed_and_expected(self, y: Array, mean: Array) -> list[tuple[Array, Array]]:
        """Return each outcome's observed and expected frequency, for a test of pooled counts."""
        raise self.lacks("observed_and_expected", "a test of pooled counts")

    def pearson_moments(self, block: Block, mean: Array) -> tuple[Array, Array]:
        """Return each Pearson residual's skewness, and half the variance of its square that the skew leaves."""
        raise self.lacks("pearson_moments", "a test of overdispersion")
