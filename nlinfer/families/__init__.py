"""Families and links. A model is a mean times a family, and a family owns its distribution.

A new family is one class: see "A family of your own" in the manual. To give it a name, add it to `NAMED` for
``nls(loss=)``, and with its usual link to `lookup.FAMILIES` for ``glm(family=)``.
"""

from nlinfer.core.loss import Derivatives
from nlinfer.families.base import Family
from nlinfer.families.binomial import Binomial
from nlinfer.families.dispersion import FixedDispersion
from nlinfer.families.exponential import ExponentialFamily
from nlinfer.families.gaussian import Gaussian
from nlinfer.families.huber import Huber
from nlinfer.families.links import CLogLog, Identity, Link, Log, LogOdds, Power, Probit
from nlinfer.families.negbin import NegativeBinomial
from nlinfer.families.poisson import Poisson
from nlinfer.families.positive import Gamma, InverseGaussian
from nlinfer.families.quantile import Absolute, Quantile
from nlinfer.families.support import COUNTS, POSITIVE, REAL, Support

NAMED: dict[str, Family] = {
    "l2": Gaussian(),
    "lad": Absolute(),
    "huber": Huber(),
    "poisson": Poisson(),
    "binomial": Binomial(),
    "gamma": Gamma(),
    "inverse_gaussian": InverseGaussian(),
    "negbin": NegativeBinomial(),
}

__all__ = [
    "COUNTS",
    "NAMED",
    "POSITIVE",
    "REAL",
    "Binomial",
    "CLogLog",
    "Derivatives",
    "ExponentialFamily",
    "Family",
    "FixedDispersion",
    "Gamma",
    "Gaussian",
    "Huber",
    "Identity",
    "InverseGaussian",
    "Link",
    "Log",
    "LogOdds",
    "NegativeBinomial",
    "Poisson",
    "Power",
    "Probit",
    "Quantile",
    "Support",
]
