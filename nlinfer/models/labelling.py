"""What a reader is told when other values of the parameters give the same curve."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nlinfer.core import Array, thresholds
from nlinfer.core.problem import Problem
from nlinfer.core.rows import LocalRows, thin
from nlinfer.errors import listing
from nlinfer.families.gaussian import Gaussian
from nlinfer.solvers.loop import Solution
from nlinfer.solvers.solve import solve

#: Two curves are the same if they differ by less than this fraction of their range.
_SAME_CURVE = 1e-3
#: Two values of a parameter are distinct if they differ by this fraction.
_DISTINCT = 1e-2
#: The search's rough labelling is brought to the final curve within these limits.
_ITERATIONS, _TOLERANCE = 5, 1e-4


@np.errstate(all="ignore")
def offer(names: list[str], problem: Problem, solution: Solution, other: Array) -> list[str]:
    """Return a note with the start for one fit's `other` labelling, in enough digits to give its curve."""
    block, params = thin(problem.rows, thresholds.SEARCH_ROWS[0]), solution.params[0]
    curve = problem.mean.value(solution.params, block)[0]

    def same(point: Array) -> bool:
        return np.abs(problem.mean.value(point[None], block) - curve).max() <= _SAME_CURVE * np.ptp(curve)

    if not same(other[0]):
        copying = replace(problem, loss=Gaussian(), rows=LocalRows(block._replace(y=curve)))
        other = solve(copying, other, _ITERATIONS, _TOLERANCE).params
    for digits in range(4, 17):
        changed = np.abs(other[0] - params) > _DISTINCT * 10.0 ** (4 - digits) * np.abs(params)
        texts = {j: f"{other[0, j]:.{digits}g}" for j in np.flatnonzero(changed).tolist()}
        if texts and same(np.array([float(texts.get(j, value)) for j, value in enumerate(params)])):
            start = ", ".join(f"{names[j]!r}: {text}" for j, text in texts.items())
            return [f"Another labelling gives the same curve; start={{{start}}} selects it."]
    return []


def batch_remarks(names: list[str], solution: Solution, other: Array) -> list[str]:
    """Return a note on the parameters that have `other` values with the same curve in most converged fits."""
    changed = (np.abs(other - solution.params) > _DISTINCT * np.abs(solution.params))[
        solution.converged & (solution.value > 0)
    ]
    if 2 * np.count_nonzero(changed.any(-1)) <= len(changed):
        return []
    which = listing(np.array(names, object)[2 * changed.sum(0) >= changed.sum(0).max()])
    return [f"Another labelling, with other values of {which}, gives the same curves; start= or bounds= selects it."]
