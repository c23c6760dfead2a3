"""What ``censored=`` does to a least-squares model: its family, its checks, and what its summary says."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nlinfer.core import Array
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows
from nlinfer.errors import DataError, DataWarning, InputError, listing, warn
from nlinfer.families.censored import Censored, sides
from nlinfer.families.gaussian import Gaussian
from nlinfer.samples.censoring import has_mark_of_one
from nlinfer.samples.grid import ReferenceGrid
from nlinfer.samples.roles import column_key
from nlinfer.samples.sample import Sample


def _count_sides(block: Block) -> tuple[Array]:
    return (np.bincount(sides(block).astype(int) + 1, minlength=3),)


def _inner_ends(block: Block) -> tuple[float, float]:
    """Return the greatest limit, and the least measured response."""
    marked = sides(block) != 0
    return block.y[marked].max(initial=-np.inf), block.y[~marked].min(initial=np.inf)


def _refuse_converted_booleans(sample: Sample) -> None:
    """Refuse marks of 1, for "above", that all sit at the low end of the response."""
    if not has_mark_of_one(sample.example_table().columns[column_key("censored")]):
        return
    limits, measured = zip(*sample.rows.map(_inner_ends), strict=True)
    if max(limits) <= min(measured) and max(limits) < sample.span[1]:
        raise DataError(
            f"in censored=, 1 marks a value above its limit, but every marked {sample.reader.response.label!r} is at "
            f"or below the least measured one, {min(measured):g}. For values below a limit, mark them -1 or True, as "
            "by .astype(bool). If they really are above it, mark them '>'."
        )


def _warn_of_levels(sample: Sample) -> None:
    """Name the levels of each factor in which nothing was measured."""
    grid, measured = ReferenceGrid(sample), None
    for name in grid.variables:
        if not (levels := grid.levels(name)):
            continue
        measured = sample.series(sides).to_numpy() == 0 if measured is None else measured
        seen = set(np.unique(np.asarray(grid.observed[name])[measured]).tolist())
        if lacking := [level for level in levels if level not in seen]:
            warn(
                f"Every value is censored where {name!r} is {listing(lacking)}, so the data only bound the mean there. "
                "Merge or drop those rows, or test the term with lr_test.",
                DataWarning,
            )


def censor(problem: Problem, sample: Sample) -> Problem:
    """Return a model's problem under the censored likelihood, if its rows have ``censored=``."""
    if "censored" not in sample.sources:
        return problem
    family = problem.loss
    if not isinstance(family, Gaussian) or "sigma" in sample.sources:
        clash = "sigma=" if "sigma" in sample.sources else f"the loss {getattr(family, 'name', family)!r}"
        raise InputError(f"censored= fits a Gaussian likelihood and its sigma, so it cannot go with {clash}. Drop one.")
    below, measured, above = sample.rows.reduce(_count_sides)[0]
    if not measured:
        raise DataError(
            f"every value of {sample.reader.response.label!r} is censored, so neither its mean nor its spread can be "
            "estimated. Check the marks: 0, False or '' is a value that was measured."
        )
    if above and not below:
        _refuse_converted_booleans(sample)
    if isinstance(sample.rows, LocalRows):  # elsewhere the fit names the coefficients that such a level leaves open
        _warn_of_levels(sample)
    return replace(problem, loss=Censored(link=family.link))


def censoring_facts(sample: Sample) -> dict[str, object]:
    """Return how many values are censored on each side, for a summary."""
    if "censored" not in sample.sources:
        return {}
    below, _, above = sample.rows.reduce(_count_sides)[0]
    return {"Censored": f"{below:,} below, {above:,} above"}
