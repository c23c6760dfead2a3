"""From a ``cov_type`` to its covariance."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.losses import Quantile
from nlinfer.core.rows import Block
from nlinfer.errors import InputError, check_choice
from nlinfer.inference.covariance import Covariance, FixedFreedom
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.freedom import BellMcCaffrey, StackedFreedom
from nlinfer.inference.quantile import DESCRIPTIONS, design_sums, quantile_covariance, score_whitening
from nlinfer.inference.sandwich import Meat, assemble, classical, independent_meat, serial_meat
from nlinfer.inference.units import Units
from nlinfer.inference.whitening import whitening

_SMOOTH = "HC2", "HC0", "HC1", "HC3", "nonrobust", "quasi"
_CLUSTERED = "CR2", "CR0", "CR1", "CR3", "cluster"


def _name(estimate: Estimate, cov_type: str | None, clustered: bool) -> str:
    """Return the name of the covariance that `cov_type` asks for, given whether there are clusters."""
    plain = tuple(DESCRIPTIONS) if isinstance(estimate.problem.loss, Quantile) else _SMOOTH
    name = plain[0] if cov_type is None else cov_type
    check_choice("cov_type", name, [*plain, *_CLUSTERED, "HAC"])
    if not clustered:
        if name in _CLUSTERED:
            raise InputError(f"cov_type={name!r} needs the clusters. Pass cluster=, such as cluster='school'.")
        return name
    name = "CR2" if name == "robust" else name.replace("HC", "CR")
    if name not in _CLUSTERED:
        raise InputError(f"cov_type={name!r} cannot allow for clusters. Leave out either cov_type or cluster.")
    return name


def _meat(
    estimate: Estimate,
    name: str,
    whiten: Callable[[Block], Block],
    maxlags: int | None = None,
    use_correction: bool | None = None,
    joint: bool = False,
) -> Meat:
    if name == "HAC":
        return serial_meat(estimate, whiten, maxlags, bool(use_correction), joint)
    digit = int(use_correction is None or use_correction) if name == "cluster" else int(name[-1])
    units = Units.of(estimate.informative, whiten, estimate.problem.mean.size, name in _CLUSTERED)
    return independent_meat(estimate, units, digit, joint)


def covariance(
    estimate: Estimate, cov_type: str | None = None, use_t: bool | None = None, **settings: Any
) -> Covariance:
    """Return the covariance that `cov_type` names, or the loss's default. Rows that carry groups are clustered.

    The `settings` are statsmodels' ``maxlags`` and ``use_correction``, for "HAC" and "cluster".
    """
    loss, name = estimate.problem.loss, _name(estimate, cov_type, estimate.problem.rows.clustered)

    def meat(whiten: Callable[[Block], Block]) -> Meat:
        return _meat(estimate, name, whiten, **settings)

    if isinstance(loss, Quantile):
        result = quantile_covariance(estimate, loss.q, name, meat)
    elif name in ("nonrobust", "quasi"):
        result = classical(estimate, name)
    else:
        result = assemble(estimate, name, meat(whitening(estimate)))
    if use_t is None or (use_t and result.freedom.description != "normal"):
        return result
    return replace(result, freedom=FixedFreedom(estimate.nobs - estimate.rank if use_t else np.inf))


def joint_covariance(parts: Sequence[Covariance], **settings: Any) -> Covariance:
    """Return the covariance of the stacked parameters of several quantile fits to the same rows."""
    from scipy.linalg import block_diag

    first, estimates = parts[0], [part.estimate for part in parts]
    estimate, levels = first.estimate, np.array([[one.problem.loss.q] for one in estimates])  # type: ignore[attr-defined]
    if first.name in DESCRIPTIONS:
        meat = np.kron(
            np.minimum(levels, levels.T) - levels * levels.T, design_sums(estimate, lambda *_: np.zeros(1))[0][0]
        )
    else:
        batch = replace(
            estimate,
            problem=replace(estimate.problem, loss=Quantile(levels)),
            solution=replace(estimate.solution, params=np.vstack([one.params for one in estimates])),
            whitener=estimate.whitener.repeat(len(parts), 0),
        )
        meat = _meat(batch, first.name, score_whitening(batch, levels), joint=True, **settings).matrix[0]

    def diagonal_blocks(matrices: Iterable[Array]) -> Array:
        return block_diag(*(matrix[0] for matrix in matrices))[None]

    bread = diagonal_blocks(part.bread for part in parts)
    # Each fit keeps its own block, which ties may have widened.
    own = diagonal_blocks(np.ones_like(part.middle) for part in parts) == 1
    middle = np.where(own, diagonal_blocks(part.middle for part in parts), bread @ meat @ bread)
    stacked = replace(
        estimate,
        whitener=diagonal_blocks(one.whitener for one in estimates),
        null=diagonal_blocks(one.null for one in estimates),
        aliased=np.hstack([one.aliased for one in estimates]),
    )
    blind = diagonal_blocks(0 * part.bread if part.blind is None else part.blind for part in parts)
    freedom = StackedFreedom(first.freedom, len(parts)) if isinstance(first.freedom, BellMcCaffrey) else first.freedom
    return Covariance(stacked, first.name, first.description, middle, bread, freedom, blind)
