"""The cells of levels.py for the gamma, negative binomial and other families, and for censored values.

Run ``python tests/benchmarks/levels_families.py [replicates] [part of a cell's name]``. The peer of a censored fit is
least squares with each limit taken as a value, and that of Firth's is the plain logit.
"""

import sys

import levels
import numpy as np
import statsmodels.api as sm
from levels import (
    NULL,
    RIGHT,
    Trial,
    both,
    clusters,
    curve_fit,
    design,
    errors,
    glm_peer,
    menten,
    normal,
    peer_interval,
)
from scipy import special, stats

import nlinfer

LOG = sm.families.links.Log()


def frailty(rng, n, kind):
    groups = clusters(n, kind)
    return 1 if groups is None else rng.gamma(8, 1 / 8, 10)[groups]


def positive(name, peer):
    def draw(rng, n, kind):
        data, groups = design(rng, n, kind), clusters(n, kind)
        mean = frailty(rng, n, kind) * np.exp(1 + 0.5 * data.x)
        shape = 6 / (0.3 + data.x) ** 2 if kind == "other variance" else 3
        y = rng.wald(mean, 20) if name != "gamma" and kind == "as assumed" else rng.gamma(shape, mean / shape)
        model = nlinfer.glm(RIGHT, data.assign(y=y), family=name)
        return Trial(model, "x", 0.5, NULL, glm_peer(model, peer, groups), groups)

    return draw


def negbin(rng, n, kind):
    data, groups = design(rng, n, kind), clusters(n, kind)
    mean = frailty(rng, n, kind) * np.exp(1 + 0.5 * data.x)
    rate = {"Poisson": mean, "extra zeros": mean * (rng.random(n) < 0.7)}.get(kind, rng.gamma(2, mean / 2))
    model = nlinfer.negbin(RIGHT, data.assign(y=rng.poisson(rate)))
    options = {} if groups is None else {"cov_type": "cluster", "cov_kwds": {"groups": groups}}

    def peer():
        return sm.NegativeBinomial(model.endog, model.exog).fit(disp=0, **options).conf_int()[1]

    return Trial(model, "x", 0.5, NULL, peer, groups)


def probit(rng, n, kind):
    data, groups = design(rng, n, kind), clusters(n, kind)
    model = nlinfer.probit(RIGHT, data.assign(y=normal(rng, n, kind) < 0.6 * data.x - 0.6))
    return Trial(
        model, "x", 0.6, NULL, glm_peer(model, sm.families.Binomial(sm.families.links.Probit()), groups), groups
    )


def firth(rng, n, kind):
    data, (base, slope) = design(rng, n, kind), (-4, 1) if kind == "rare events" else (-3, 3)
    model = nlinfer.logit(RIGHT, data.assign(y=rng.random(n) < special.expit(base + slope * data.x)), firth=True)
    return Trial(model, "x", slope, NULL, glm_peer(model, sm.families.Binomial(), None))


def rlm(rng, n, kind):
    data = design(rng, n, kind)
    model = nlinfer.rlm(RIGHT, data.assign(y=1 + data.x + errors(rng, data, kind)))
    return Trial(model, "x", 1, NULL, lambda: sm.RLM(model.endog, model.exog).fit().conf_int()[1], clusters(n, kind))


def censored(rng, n, kind):
    data, groups = design(rng, n, kind), clusters(n, kind)
    y, limit = data.x + errors(rng, data, kind), 1 + 1.15 * stats.norm.ppf(0.7 if "70" in kind else 0.3)
    model = nlinfer.ols(RIGHT, data.assign(y=np.maximum(y, limit)), censored=y < limit)
    return Trial(model, "x", 1, NULL, lambda: peer_interval(sm.OLS(model.endog, model.exog), groups), groups)


def curve(loss):
    def draw(rng, n, kind):
        x = np.geomspace(0.1, 10, 6)[np.arange(n) % 6]
        mean, options = menten(x, 10, 1), {"loss": loss}
        y = rng.gamma(20, mean / 20) if loss == "gamma" else rng.poisson(rng.gamma(8, mean / 8))
        if loss == "l2":
            y = rng.normal(mean, 0.5)
            y, options = np.maximum(y, 2.5), {"censored": y < 2.5}
        model = nlinfer.nls("y ~ top * x / (K + x)", {"x": x, "y": y}, start={"top": 10, "K": 1}, **options)
        return Trial(model, "K", 1, "top = 10, K = 1", lambda: curve_fit(menten, x, y, [10, 1]))

    return draw


MODELS = {
    "gamma": (positive("gamma", sm.families.Gamma(LOG)), both(["as assumed", "other variance"], 30, 200)),
    "inverse_gaussian": (positive("inverse_gaussian", sm.families.InverseGaussian(LOG)), both(["as assumed"], 30, 200)),
    "negbin": (negbin, [*both(["as assumed"], 30, 200), ("Poisson", 30), ("extra zeros", 200)]),
    "probit": (probit, both(["as assumed"], 60, 300)),
    "logit, firth": (firth, [("often separated", 20), ("rare events", 100)]),
    "rlm": (rlm, both(["heavy tails", "growing variance"], 30, 200)),
    "ols, censored": (censored, both(["30% censored", "70% censored"], 40, 200)),
    "nls, gamma": (curve("gamma"), [("as assumed", 24)]),
    "nls, negbin": (curve("negbin"), [("as assumed", 48)]),
    "nls, censored": (curve("l2"), [("30% censored", 24)]),
}


def cell(name, kind, n, reps):
    levels.MODELS.update(MODELS)  # in whichever process runs it
    return levels.cell(name, kind, n, reps)


def main(reps="2000", part=""):
    print("| Model | Data | n | Covers | Width | Wald | LR | Peer covers | Peer's width |\n|:--|:--" + "|--:" * 7 + "|")
    cells = [(name, *one) for name, (_, own) in MODELS.items() for one in own if part in f"{name} {one[0]}"]
    for row in levels.Parallel(-1, return_as="generator")(levels.delayed(cell)(*one, int(reps)) for one in cells):
        print(row, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
