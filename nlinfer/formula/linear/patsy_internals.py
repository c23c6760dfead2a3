"""The names that patsy does not export. They are used through here alone, and pyproject.toml caps its version."""

from __future__ import annotations

from patsy.desc import Evaluator
from patsy.mgcv_cubic_splines import CC, CR, TE
from patsy.parse_formula import parse_formula
from patsy.splines import BS

from nlinfer.core import Array

__all__ = ["BS", "CC", "CR", "TE", "Evaluator", "parse_formula", "spline_knots"]


def spline_knots(spline: BS) -> tuple[Array, int]:
    """Return all the knots that a B-spline has learned, and its degree."""
    return spline._all_knots, spline._degree
