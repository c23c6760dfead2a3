"""The null model: a constant predictor, under a model's family, weights and offsets."""

from __future__ import annotations

from typing import cast

import numpy as np

from nlinfer.core.linalg import weigh
from nlinfer.core.means import Linear
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, row_weights
from nlinfer.families.base import Family
from nlinfer.inference.estimate import Estimate, identify
from nlinfer.solvers.nuisance import alternate
from nlinfer.solvers.solve import solve


def _only_constant(block: Block) -> Block:
    return block._replace(x=np.ones((1, block.y.shape[-1])))


def fit_constant(problem: Problem) -> Estimate:
    """Fit a constant to the rows of a model's problem, and learn any parameter of its family afresh."""
    family = cast(Family, problem.loss)
    null, start = Problem(Linear(1), family, problem.rows.transform(_only_constant)), None
    if not problem.mean.linear:  # the working response of a zero count is outside an identity link's domain
        total, weight = null.rows.reduce(lambda block: (weigh(block.y, block.weights).sum(), row_weights(block).sum()))
        start = family.link.predictor(np.full((1, 1), total / weight))
    nuisance = family.nuisance()
    if nuisance is None:
        return identify(null, solve(null, start))
    return identify(*alternate(null, nuisance, solve(nuisance.pilot(null), start).params, None, None))
