"""The bias from estimating an effect for each level: the incidental parameter problem (Neyman and Scott 1948).

Under the identity and the log link there is none to first order. Under others it is Cordeiro and McCullagh's (1991)
bias of a generalised linear model, taken over the effects' leverages, as in Fernandez-Val and Weidner (2016).
"""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.codes import stretches
from nlinfer.core.rows import add_up, row_weights
from nlinfer.core.threads import parallel_map
from nlinfer.errors import DataError
from nlinfer.families.links import Link
from nlinfer.inference.absorbed import AbsorbedEstimate
from nlinfer.inference.effect_leverage import row_leverages
from nlinfer.inference.residuals import pearson

#: A bias of this many standard errors lowers a 95% interval's coverage to 93%.
_TOLERATED = 0.4
#: With T rows a level, a correction leaves about this over T squared of the bias: tests/benchmarks/levels_panels.py.
_REMAINDER = 3
#: A scale or a dispersion is too small by about one part in the rows for each effect, so it needs this many.
_ROWS_FOR_NUISANCE = 10

_INSTEAD = "Use ols or poisson, whose coefficients have no such bias, or absorb coarser factors."


def _bend(link: Link, eta: Array) -> Array:
    """Return the link's second derivative over its first."""
    slope = link.mean_and_slope(eta)[1]
    return np.where(slope != 0, link.second_derivative(eta) / slope, 0)


def fitted_fraction(estimate: AbsorbedEstimate) -> float:
    """Return the effects for each row, without singletons, each of which is one row and one effect."""
    informing, count = estimate.mean.factors.without_singletons, int(estimate.nobs[0])
    singletons = 0 if informing is None else count - len(informing)
    return (estimate.absorbed_rank - singletons) / (count - singletons) if count > singletons else 1.0


def check_nuisance(estimate: AbsorbedEstimate) -> None:
    """Refuse parameters that were learned from residuals which the effects have shrunk too much."""
    if estimate.nuisance_values and (rows := 1 / fitted_fraction(estimate)) < _ROWS_FOR_NUISANCE:
        raise DataError(
            f"with only {rows:.1f} rows for each absorbed effect, the estimate of "
            f"{' and '.join(estimate.nuisance_values)} would be biased; it needs {_ROWS_FOR_NUISANCE}. {_INSTEAD}"
        )


@np.errstate(all="ignore")
def incidental_bias(estimate: AbsorbedEstimate) -> Array | None:
    """Return the bias of the coefficients, or None if it is too small to matter. Refuse one beyond correction."""
    family, whitener = estimate.family, estimate.whitener[0]
    if np.ptp(_bend(family.link, np.array([0.5, 1, 2]))) < 1e-4 or not whitener.any():
        return None
    mean, count = estimate.mean, estimate.nobs[0]
    scale = None if family.dispersion.fixed else pearson(estimate) / max(count - estimate.rank[0], 1)
    leverage = row_leverages(mean.factors, mean.fit.weights)

    def sums(rows: slice) -> tuple[Array, float]:
        block = mean.rows.take(rows)
        eta, x = mean.value_and_jacobian(estimate.params, block)
        # Weights may have any unit, so under a fixed dispersion only trials lessen a row's variance.
        dispersion = row_weights(block) / block.extras.get("trials", 1) if scale is None else scale
        return x @ (leverage[rows] * dispersion * _bend(family.link, eta[0])), dispersion.mean() * len(block.y)

    total, dispersions = add_up(parallel_map(sums, stretches(count)))
    bias = -(whitener @ total) @ whitener / 2
    size = np.nanmax(np.abs(bias) / np.sqrt((whitener**2).sum(0) * dispersions / count))
    if not size > _TOLERATED:
        return None
    if size * _REMAINDER * leverage.mean() ** 2 > _TOLERATED:
        raise DataError(
            f"with only {1 / leverage.mean():.1f} informative rows for each absorbed effect, the coefficients would be "
            f"biased by about {size:.1f} standard errors, which is more than can be corrected. {_INSTEAD}"
        )
    return bias
