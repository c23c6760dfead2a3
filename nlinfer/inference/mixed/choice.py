"""From a fit without effects to the law of its rows, which that fit also starts."""

from __future__ import annotations

import numpy as np

from nlinfer.core import Array
from nlinfer.core.rows import Block
from nlinfer.errors import DataError, InputError
from nlinfer.families.concentrated import TwoPartFamily
from nlinfer.families.exponential import ExponentialFamily
from nlinfer.families.gaussian import Gaussian
from nlinfer.inference.estimate import Estimate
from nlinfer.inference.mixed.laws import KnownLaw, Law, NormalLaw, ScaledLaw
from nlinfer.inference.mixed.learned_laws import ExcessLaw, LatentLaw, LevelLaw, VaryingLaw
from nlinfer.solvers.level_variance import LevelVariance
from nlinfer.solvers.variance_function import VarianceFunction

#: An excess starts by adding at least this fraction to the variance of an average count.
_LEAST_EXCESS = 0.1
#: A variance function must be defined this near its start, and not only there, as a power of a zero mean is at zero.
_NUDGE = 1e-6


def _varying_law(pooled: Estimate, rule: VarianceFunction, state: Array) -> VaryingLaw:
    """Start at the pooled variance function, unless that is on a bound, where a power of zero is discontinuous."""
    block, unit, start = pooled.problem.rows.whole(), state[0], state[1:].copy()
    mean = pooled.problem.mean.value(pooled.params, block)[0]
    if rule.bounds is not None and (start == rule.bounds).any():
        start[1:] = (start[1:] + rule.start[1:]) / 2
        before, after = (rule.curve.value(point[None], Block(mean, mean[None] / unit)) for point in (state[1:], start))
        start[0] += np.mean(before - after)
    nudged = start + _NUDGE
    if not np.isfinite(rule.curve.value(nudged[None], Block(mean, mean[None] / unit))).all():
        raise DataError(rule.explain_failure())
    return VaryingLaw(pooled.family, start, rule, unit)


def law_of(pooled: Estimate) -> Law:
    """Return the law of a fit's rows, or refuse one that is not known."""
    family, learned = pooled.family, pooled.nuisance
    if learned is not None and isinstance(learned.rule, VarianceFunction):
        return _varying_law(pooled, learned.rule, learned.state[0])
    if learned is not None and isinstance(learned.rule, LevelVariance):
        return LevelLaw(family, np.log(learned.state[0]), learned.rule)
    if learned is not None and isinstance(family, TwoPartFamily):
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
