"""The zeros of a count model, observed against expected."""

from __future__ import annotations

import numpy as np
import pandas as pd

from nlinfer.core.linalg import weigh
from nlinfer.core.rows import Block
from nlinfer.errors import InputError
from nlinfer.families.base import is_fractional
from nlinfer.families.exponential import ExponentialFamily
from nlinfer.results.fit import Fit


def zero_counts(fit: Fit) -> pd.Series:
    """Return the number of zero responses, the number that the fitted law expects, and their ratio."""
    family = fit.family
    if not (isinstance(family, ExponentialFamily) and family.dispersion.fixed and family.support.bounded):
        raise InputError("only a count can be expected to be zero. Fit a Poisson, negative binomial or binomial model.")
    if is_fractional(fit.measures):
        raise InputError(
            "the response is not whole numbers, so its zeros cannot be compared with a count's. Fit the counts "
            "themselves, with their totals as exposure= or trials=."
        )

    def occurrences(block: Block) -> np.ndarray:
        return weigh(np.ones(len(block.y)), block.weights) / block.extras.get("trials", 1)

    observed = fit.measures.total(lambda block, mean: occurrences(block) * (block.y == 0))
    expected = fit.measures.total(lambda block, mean: occurrences(block) * family.zero_chance(block, mean))
    return pd.Series({"observed": observed, "expected": expected, "ratio": observed / expected if expected else np.nan})
