"""What reports say of absorbed effects and clusters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.covariance.cluster_blocks import SamplingUnits
from nlinfer.inference.covariance.multiway import MultiwayClusters
from nlinfer.inference.whitening import whitening
from nlinfer.report.protocols import Inferred, Tabulated

#: A summary lists a term's coefficients without errors one by one, unless they are more than this many.
_MOST_LISTED = 5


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
    absorbed = [[term.label for term in getattr(fit.model.sample.reader.design, "absorbed", ())] for fit in fits]
    clusters = [_clusters(fit) for fit in fits]
    rows = [["No. Clusters", *clusters]] if any(clusters) else []
    labels = dict.fromkeys(label for own in absorbed for label in own)
    return rows + [[f"Absorbed: {label}", *("yes" if label in own else "no" for own in absorbed)] for label in labels]


def unlisted_levels(results: Inferred) -> tuple[np.ndarray, list[str]]:
    """Mark the rows that a summary shows, which are not those of a long factor without errors, and say so."""
    unknown = results.bse.isna().to_numpy() & results.params.notna().to_numpy()
    shown, notes = np.ones(len(unknown), bool), []
    for term, columns in results.model.terms.items():
        count = np.count_nonzero(unknown[columns])
        if count > _MOST_LISTED and not results.covariance.kind.independent and not unknown.all():
            shown[columns] = ~unknown[columns]
            notes.append(f"{count} coefficients of {term} have no errors, and are not listed. They are in params.")
    return shown, notes
