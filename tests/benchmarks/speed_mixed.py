"""The time of fits with random effects on one thread, against statsmodels, and R's lme4 and nlme.

Run ``python tests/benchmarks/speed_mixed.py``. Each time runs from the data frame to the standard errors.
"""

import time
import warnings

import numpy as np
import statsmodels.formula.api as smf
from in_r import time_in_r
from levels_mixed import CURVE, generalised, kinetics, slopes
from threadpoolctl import threadpool_limits

import nlinfer

LMER = "lme4", "coef(summary(lmer(y ~ x + arm + (x | g), d)))[2, 1]"
GLMER = "lme4", "coef(summary(glmer(y ~ x + arm + (1 | g), d, binomial)))[2, 1]"
#: nlme is started at the truth.
NLME = (
    "nlme",
    """fixef(nlme(
        y ~ dose * exp(a) / (exp(v) * exp(a) - exp(c)) * (exp(-exp(c - v) * t) - exp(-exp(a) * t)), d,
        fixed = a + c + v ~ 1, random = pdDiag(a + c + v ~ 1), groups = ~g, start = log(c(1.5, 0.04, 0.46))
    ))""",
)


def best(function, repeats=3):
    times = []
    for _ in range(repeats):
        began = time.process_time()
        res = function()
        assert np.isfinite(res.bse.iloc[0])
        times.append(time.process_time() - began)
    return min(times), res


def report(label, function, peer=None, in_r=None):
    seconds, res = best(function)
    line = f"{label:<58}{seconds:8.3f} s   {res.method}"
    if peer:
        theirs, other = best(peer, 1)
        line += f"; mixedlm {theirs:.2f} s, {theirs / seconds:.0f}x, with a log-likelihood {other.llf - res.llf:+.4f}"
    if in_r and (found := time_in_r(*in_r, repeats=2)):
        line += f"; {in_r[0]} {found[0]:.2f} s, {found[0] / seconds:.1f}x"
    print(line)


def main():
    rng = np.random.default_rng(0)
    for groups in (1000, 10_000):
        data = slopes(rng, groups - 1, 10)[1]
        report(
            f"ols, {groups:,} groups of 10, random slope",
            lambda data=data: nlinfer.ols("y ~ x + arm + (x | g)", data).fit(),
            groups == 1000 and (lambda data=data: smf.mixedlm("y ~ x + arm", data, groups="g", re_formula="~x").fit()),
            groups == 1000 and (*LMER, data),
        )
        data = generalised(rng, groups - 1, 10, "logit")[1]
        report(
            f"logit, {groups:,} groups of 10, random intercept",
            lambda data=data: nlinfer.logit("y ~ x + arm + (1 | g)", data).fit(),
            in_r=groups == 1000 and (*GLMER, data),
        )
    for groups, sparse, bar in ((200, False, "||"), (200, False, "|"), (2000, False, "||"), (200, True, "||")):
        data = kinetics(rng, groups - 1, sparse)[1]
        report(
            f"nls, {groups:,} subjects of {3 if sparse else 10}, three effects with {bar}",
            lambda data=data, bar=bar: nlinfer.nls(CURVE, data, random=f"log(ka) + log(CL) + log(V) {bar} g").fit(),
            in_r=(groups, sparse, bar) == (200, False, "||") and (*NLME, data),
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()
