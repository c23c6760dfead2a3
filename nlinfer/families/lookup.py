"""From what `glm` is given, a name or an object of ours or of statsmodels', to a family with its link."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.errors import InputError, check_choice
from nlinfer.families.base import Family
from nlinfer.families.binomial import Binomial
from nlinfer.families.gaussian import Gaussian
from nlinfer.families.links import CLogLog, Identity, Link, Log, LogOdds, Power, Probit
from nlinfer.families.negbin import NegativeBinomial
from nlinfer.families.poisson import Poisson
from nlinfer.families.positive import Gamma, InverseGaussian

FAMILIES: dict[str, Family] = {
    "gaussian": Gaussian(),
    "poisson": Poisson(link=Log()),
    "binomial": Binomial(link=LogOdds()),
    "gamma": Gamma(link=Log()),
    "inverse_gaussian": InverseGaussian(link=Log()),
    "negbin": NegativeBinomial(link=Log()),
}
LINKS: dict[str, Link] = {
    "identity": Identity(),
    "log": Log(),
    "logit": LogOdds(),
    "probit": Probit(),
    "cloglog": CLogLog(),
    "inverse": Power(-1),
    "sqrt": Power(0.5),
}


@dataclass(frozen=True, eq=False)
class _BorrowedLink(Link):
    """A link of statsmodels' that has no counterpart here."""

    link: Any

    @property
    def name(self) -> str:
        return type(self.link).__name__.lower()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BorrowedLink) and (self.name, vars(self.link)) == (other.name, vars(other.link))

    def __hash__(self) -> int:
        return hash(self.name)

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        return self.link.inverse(eta), self.link.inverse_deriv(eta)

    def predictor(self, mean: Array) -> Array:
        return np.asarray(self.link(mean))

    def equation(self, predictor: str) -> str:
        return f"inverse_{self.name}({predictor})"


class _BorrowedSigmoid(_BorrowedLink):
    """One that rises from 0 to 1, and so can be separated."""

    limits = (0.0, 1.0)


def _of_statsmodels(value: object) -> bool:
    return any(kind.__module__.startswith("statsmodels.") for kind in type(value).__mro__)


def _link(link: Any) -> Link:
    if isinstance(link, Link):
        return link
    if not _of_statsmodels(link):
        check_choice("link", link, LINKS)
        return LINKS[link]
    from statsmodels.genmod.families import links

    if not isinstance(link, links.Link):
        raise InputError(f"link must be a name or a link; got a {type(link).__name__}.")
    if isinstance(link, links.Power):
        return Identity() if link.power == 1 else Power(link.power)
    # Its links for probabilities all descend from Logit, so only their names tell them apart.
    borrowed = _BorrowedSigmoid(link) if isinstance(link, links.Logit) else _BorrowedLink(link)
    return LINKS.get(borrowed.name, borrowed)


def _from_statsmodels(family: Any) -> Family:
    from statsmodels.genmod import families

    if isinstance(family, families.NegativeBinomial):
        return NegativeBinomial(float(family.alpha), link=_link(family.link))
    for name, ours in FAMILIES.items():
        if isinstance(family, getattr(families, type(ours).__name__)):
            return replace(FAMILIES[name], link=_link(family.link))
    raise InputError(
        f"statsmodels' {type(family).__name__} has no counterpart here. Subclass nlinfer.families.ExponentialFamily, "
        "and give it the variance and the deviance."
    )


def _own_link(family: Family) -> Link:
    """Return the link that a family was given; without one, that of its name, or else the identity."""
    if isinstance(family.link, Identity) and not family.link.stated:
        return next((named.link for named in FAMILIES.values() if isinstance(family, type(named))), family.link)
    return family.link


def find_family(family: Any, link: Any = None) -> Family:
    """Return the family that is named or given, with `link` in place of its own."""
    if isinstance(family, type):
        raise InputError(f"family is a class. Call it, as in family={family.__name__}().")
    if _of_statsmodels(family):
        family = _from_statsmodels(family)
    elif not isinstance(family, Family):
        check_choice("family", family, FAMILIES)
        family = FAMILIES[family]
    link = _own_link(family) if link is None else _link(link)
    if link == Power(-1) and family.support.low < 0:
        link = Power(-1, signed=True)
    family = replace(family, link=link)
    family.check_definition()
    return family
