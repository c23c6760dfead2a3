"""Peaks of one sign, in place of large ones that cancel.

Overlapping peaks can be imitated by a tall one less another. That is reported only if it fits clearly better.
"""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import calls, names
from nlinfer.core.curves import Curve, Expression
from nlinfer.core.loss import Loss
from nlinfer.core.rows import Block
from nlinfer.solvers.starts.multistart import arrange, search

#: A peak falls below this fraction of its height at both ends of the data. Without a centre in the formula it must
#: fall below the second, which tells it from a hump, such as a yield curve's.
_TAILS, _TAILS_WITHOUT_CENTRE = 0.5, 0.02


def _has_centre(curve: Curve) -> bool:
    """Whether an expression holds a difference such as ``x - center``."""
    if not isinstance(curve, Expression):
        return False
    kinds = (
        {set(names(arg)) <= set(curve.columns) for arg in call.args if names(arg)} for call in calls(curve.tree, "-")
    )
    return any(len(kind) == 2 for kind in kinds)


def heights(curve: Curve, block: Block, params: Array) -> Array:
    """Mark the affine parameters that scale a peak, in any of the fits `params` of one member's rows."""
    affine, marked = np.flatnonzero(curve.affine), np.zeros(curve.size, bool)
    x = (arrange(block) if curve.separable else block).x
    basis = np.abs(curve.slopes(params, x, affine.tolist())[1])
    top = basis.max(-1)
    ends = basis[..., [0, -1]]
    # A single peak climbs to its top and descends, and travels no further.
    single = np.abs(np.diff(basis)).sum(-1) <= 1.001 * (2 * top - ends.sum(-1))
    tails = _TAILS if _has_centre(curve) else _TAILS_WITHOUT_CENTRE
    marked[affine] = (single & (ends.max(-1) < tails * top)).any(0)
    return marked


def one_signed(
    curve: Curve, loss: Loss, block: Block, bounds: Array | None, leaders: Array
) -> tuple[Array, int] | None:
    """Return one member's best fit in which the peaks have one sign, and how many of them it turns over.

    `leaders` are its best fits, ``(count, p)``. None says that the first has no peaks of opposite signs.
    """
    marked = heights(curve, block, leaders)
    if not ((leaders[0, marked] < 0).any() and (leaders[0, marked] > 0).any()):
        return None
    limits = np.outer([-np.inf, np.inf], np.ones(curve.size)) if bounds is None else bounds.copy()
    # Dips, as in a transmission spectrum, have a negative sum.
    basis = np.abs(curve.slopes(leaders[:1], block.x, np.flatnonzero(marked).tolist())[1][0])
    side = int(leaders[0, marked] @ basis.sum(-1) < 0)
    limits[side, marked] = np.clip(0, *limits[:, marked])
    turned = int(np.count_nonzero(np.clip(leaders[0], *limits)[marked] != leaders[0, marked]))
    return search(curve, loss, block, limits, np.full((1, curve.size), np.nan))[0, 0], turned
