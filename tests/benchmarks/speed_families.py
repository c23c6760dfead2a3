"""Seconds to fit the gamma, negative binomial and other families from a formula, with errors, against their peers.

Run ``python tests/benchmarks/speed_families.py [rows] [cpu]``. With ``cpu`` it counts processor time.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor

import nlinfer

COLUMNS = [f"x{j}" for j in range(10)]
RIGHT = " ~ " + " + ".join(COLUMNS)
LOG_GAMMA = sm.families.Gamma(sm.families.links.Log())


def draw(rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, len(COLUMNS))), columns=COLUMNS)
    mean = np.exp(1 + data.to_numpy() @ np.linspace(-0.3, 0.3, len(COLUMNS)))
    return data.assign(
        cost=rng.gamma(2, mean / 2),
        n=rng.poisson(rng.gamma(2, mean / 2)),
        hit=1 * (rng.random(rows) < mean / (mean + 3)),
    )


def glum_gamma(data):
    model = GeneralizedLinearRegressor(family="gamma", alpha=0, robust=True)
    return model.fit(data[COLUMNS], data.cost, store_covariance_matrix=True).coef_table()


def gamma(data):
    return nlinfer.glm("cost" + RIGHT, data, family="gamma").fit().bse


NEGBIN = (
    "negbin",
    lambda data: nlinfer.negbin("n" + RIGHT, data).fit().bse,
    "statsmodels",
    lambda data: smf.negativebinomial("n" + RIGHT, data).fit(disp=0).bse,
)
PROBIT = (
    "probit",
    lambda data: nlinfer.probit("hit" + RIGHT, data).fit().bse,
    "statsmodels",
    lambda data: smf.probit("hit" + RIGHT, data).fit(disp=0).bse,
)
LARGE = [("gamma", gamma, "glum", glum_gamma), NEGBIN, PROBIT]
SMALL = [
    ("gamma", gamma, "statsmodels", lambda data: smf.glm("cost" + RIGHT, data, family=LOG_GAMMA).fit().bse),
    NEGBIN,
    PROBIT,
    (
        "rlm",
        lambda data: nlinfer.rlm("cost" + RIGHT, data).fit().bse,
        "statsmodels",
        lambda data: smf.rlm("cost" + RIGHT, data).fit().bse,
    ),
]


def seconds(clock, call, data, repeats):
    def once():
        start = clock()
        call(data)
        return clock() - start

    return min(once() for _ in range(repeats))


def main(rows="300000", clock="wall"):
    warnings.simplefilter("ignore")
    clock = time.process_time if clock == "cpu" else time.perf_counter
    print("| Model | Rows | nlinfer | Peer | Its seconds | Ratio |\n|:--|--:|--:|:--|--:|--:|")
    for count, cases, repeats in ((200, SMALL, 15), (int(rows), LARGE, 2)):
        data = draw(count)
        for name, ours, peer, theirs in cases:
            own, other = (seconds(clock, call, data, repeats) for call in (ours, theirs))
            print(f"| {name} | {count:,} | {own:.3g} | {peer} | {other:.3g} | {other / own:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
