"""What inference takes from the way a curve is written: the domain of its intervals, and its dose and midpoint."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import Node, substitute
from nlinfer.core.curves import Expression, Submodels
from nlinfer.core.problem import Problem
from nlinfer.formula.expressions.domains import log_midpoint, positive_names, signed_names
from nlinfer.formula.expressions.syntax import with_constants
from nlinfer.inference.diagnostics.screening import DoseResponse
from nlinfer.inference.intervals.methods import CurveDistance, IntervalMethod, ProfileIntervals


def _stands_for(problem: Problem, names: Sequence[str], probe: Array | None) -> list[str]:
    """Name the parameter of which each coefficient is the whole value, in some row of the `probe` of the design."""
    whole, mean = np.array(names, object), problem.mean
    if isinstance(mean, Submodels) and probe is not None:
        for name, rows, place in zip(mean.curve.parameters, mean.designs, mean.places, strict=True):
            if rows is not None:
                alone = (probe[rows] == 1) & (np.count_nonzero(probe[rows], axis=0) == 1)
                whole[place][alone.any(-1)] = name
    return whole.tolist()


def curve_intervals(problem: Problem, written: Node, names: Sequence[str], probe: Array | None) -> IntervalMethod:
    """Return the profile of the loss, or where that is not smooth, of the distance from the fitted curve."""
    whole = _stands_for(problem, names, probe)
    keeps_sign, positive = (
        tuple(j for j, name in enumerate(whole) if name in chosen)
        for chosen in (signed_names(written), positive_names(written))
    )
    profile = ProfileIntervals(keeps_sign, positive)
    return profile if profile.takes_batches(problem) else CurveDistance(keeps_sign, positive)


def dose_response(problem: Problem, written: Node, fixed: Mapping[str, float]) -> DoseResponse | None:
    """Return the dose and the midpoint of a named dose-response curve that has one of each."""
    mean = problem.mean
    if not isinstance(mean, Expression):
        return None
    trees = log_midpoint(substitute(with_constants(written, mean.columns), fixed))
    return trees and DoseResponse(*(Expression(tree, mean.parameters, mean.columns) for tree in trees))
