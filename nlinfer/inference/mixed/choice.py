"""From a fit without effects to the law of its rows, which that fit also starts."""

from __future__ import annotations

import numpy as np

from nlinfer.errors import InputError
from nlinfer.families.exponential import ExponentialFamily
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.mixed.laws import KnownLaw, Law, NormalLaw, ScaledLaw
from nlinfer.inference.mixed.learned_laws import ExcessLaw, LatentLaw, LevelLaw, VaryingLaw
from nlinfer.solvers.variance_function import VarianceFunction

#: An excess starts by adding at least this fraction to the variance of an average count.
_LEAST_EXCESS = 0.1


def law_of(pooled: Estimate) -> Law:
    """Return the law of a fit's rows, or refuse one that is not known."""
    family, learned = pooled.family, pooled.nuisance
    if learned is not None and isinstance(learned.rule, VarianceFunction):
        return VaryingLaw(family, learned.state[0, 1:], learned.rule, learned.state[0, 0])
    if learned is not None and family.quadratic and hasattr(learned.rule, "levels"):
        return LevelLaw(family, np.log(learned.state[0]), learned.rule)
    if learned is not None and hasattr(family, "conditional"):
        if not family.support.bounded:
            return LatentLaw(family, 2 * np.log(learned.state[0]), learned.rule)
        # Without effects, the excess also stands for the differences between groups. It starts at half of that.
        average = pooled.problem.rows.whole().y.mean()
        return ExcessLaw(family, np.ones(1), learned.rule, max(learned.state.item() / 2, _LEAST_EXCESS / average))
    if learned is None and family.dispersion.fixed:
        return KnownLaw(family, np.zeros(0))
    if learned is None and isinstance(family, ExponentialFamily):
        start = np.log(2 * pooled.solution.value / pooled.nobs)
        return NormalLaw(family, start) if isinstance(family, Gaussian) else ScaledLaw(family, start)
    raise InputError(
        f"random effects need each row's likelihood, which is not known for the loss {family.name!r} with these "
        "options. Leave out the effects, and pass cluster= to fit."
    )
