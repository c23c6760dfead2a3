"""What reports say of absorbed effects and clusters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.covariance.cluster_blocks import SamplingUnits
from nlinfer.inference.covariance.multiway import MultiwayClusters
from nlinfer.inference.whitening import whitening
from nlinfer.report.protocols import Inferred, Tabulated

#: A summary lists a term's coefficients without errors one by one, unless they are more than this many.
_MOST_LISTED = 10


def _clusters(fit: Tabulated) -> str:
    covariance = getattr(fit, "covariance", None)
    if not isinstance(covariance, FitCovariance):
        return ""
    dependence, estimate = getattr(covariance.kind, "dependence", None), covariance.estimate
    if isinstance(dependence, MultiwayClusters):
        return " by ".join(map(str, dependence.counts))
    if not covariance.kind.clustered:
        return ""
    return str(SamplingUnits.of(estimate.informative, whitening(estimate), estimate.problem.mean.size, True).count[0])


def panel_rows(fits: Sequence[Tabulated]) -> list[list[str]]:
    """Return a table's rows for the number of clusters and for each absorbed term, where any fit has those."""
    terms = [getattr(fit.model.sample.reader.design, "absorbed", ()) for fit in fits]
    absorbed = [{term.key: term.label for term in own} for own in terms]
    clusters = [_clusters(fit) for fit in fits]
    rows = [["No. Clusters", *clusters]] if any(clusters) else []
    for key in dict.fromkeys(key for own in absorbed for key in own):
        label = next(own[key] for own in absorbed if key in own)
        rows.append([f"Absorbed: {label}", *("yes" if key in own else "no" for own in absorbed)])
    return rows


def unit_effects(terms: Mapping[str, slice], covariance: FitCovariance, unknown: Array) -> dict[str, Array]:
    """Return, by term, the positions of a long factor's `unknown` errors: effects of single clusters or periods.

    They are part of a standard panel model, so they are no fault, and no summary lists them.
    """
    if covariance.kind.independent or covariance.blind is None or unknown.all():
        return {}
    positions = {term: columns.start + np.flatnonzero(unknown[columns]) for term, columns in terms.items()}
    long = {term: own for term, own in positions.items() if len(own) > _MOST_LISTED}
    baseline = positions.get("Intercept", ())
    return {"Intercept": positions["Intercept"], **long} if long and len(baseline) else long


def listed_rows(results: Inferred, table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return a summary's table without any `unit_effects`, and a note on them."""
    unknown = results.bse.isna().to_numpy() & ~results.covariance.aliased[0]
    effects = unit_effects(results.model.terms, results.covariance, unknown)
    if not effects:
        return table, []
    parts = (
        "the intercept" if term == "Intercept" else f"{len(own)} coefficients of {term}"
        for term, own in effects.items()
    )
    note = (
        f"Not listed: {' and '.join(parts)}. Each rests on one cluster or period, so it is in params but has no "
        "error. The other errors are sound."
    )
    return table.iloc[np.delete(np.arange(len(table)), np.concatenate(list(effects.values())))], [note]
