"""A smooth fit seen as a linear regression with orthonormal columns."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import lower_product, sparse_product, times, weigh
from nlinfer.core.means import Mean
from nlinfer.core.rows import Block, Rows
from nlinfer.families.base import Family
from nlinfer.inference.estimate import Estimate

#: A leverage above this is one, but for rounding.
_FITS_ITSELF = 1 - 1e-9


def _whiten(mean: Mean, family: Family, params: Array, whiten: Callable[[Array], Array], block: Block) -> Block:
    eta, jacobian = mean.value_and_jacobian(params, block)
    terms = family.derivatives(block, eta)
    weights, score = times(terms.information, block.weights), weigh(terms.slope, block.weights)
    x = whiten(jacobian)
    if weights is not None:
        root = np.sqrt(weights)
        x *= root[..., None, :]
        score = np.where(root > 0, score / root, 0)
    whitened_block = Block(-score, x, clusters=block.clusters)
    curvature = family.curvature(block, eta) if family.observed_bread else None
    if curvature is None:
        return whitened_block
    return whitened_block.with_extras(
        curvature=curvature if terms.information is None else curvature / terms.information
    )


def whitening(estimate: Estimate) -> Callable[[Block], Block]:
    """Return the function that turns a block of the informative rows into one of `whitened`."""
    product = partial(lower_product if estimate.triangular else sparse_product, estimate.whitener)
    return partial(_whiten, estimate.problem.mean, estimate.family, estimate.params, product)


def whitened(estimate: Estimate) -> Rows:
    """Return the fit as a linear regression with orthonormal columns.

    ``y`` holds the Pearson residuals, ``(batch, m)``, and ``x`` the whitened Jacobian, so a row's
    score is their product. The extra "curvature" is the bread's over the working weight, if they differ.
    """
    return estimate.informative.transform(whitening(estimate))


def leverage(block: Block) -> Array:
    """Return the leverage of whitened rows."""
    return np.einsum("...pm,...pm->...m", block.x, block.x)


def leverage_factor(hat: Array) -> Array:
    """Return 1 / (1 - leverage), and zero for a row that fits itself."""
    return np.where(hat < _FITS_ITSELF, 1 / (1 - hat), 0)
