"""How often default 95% intervals cover, and how often default 5% tests reject a true null.

Run ``python tests/benchmarks/levels.py [replicates] [part of a cell's name]``. Each replicate draws a new design.
The interval is that of one slope, or of K in a Michaelis-Menten curve. The tests are of two true restrictions.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from joblib import Parallel, delayed
from scipy import optimize, special, stats

import nlinfer

RIGHT, NULL = "y ~ x + u + v", "u = 0, v = 0"
#: Ten clusters' shares of the rows; the largest is ten times the smallest.
SHARES = np.geomspace(1, 10, 10) / np.geomspace(1, 10, 10).sum()


class Trial(NamedTuple):
    """One replicate: a model, a true value and a true null, and the peer's default interval."""

    model: Any
    name: str
    truth: float
    null: str
    peer: Callable[[], Any] | None
    cluster: Any = None


def schools(n):
    return np.searchsorted(SHARES.cumsum(), (np.arange(n) + 0.5) / n)


def normal(rng, n, kind):
    """Draw standard normals, of which a cluster shares a third of the variance if there are clusters."""
    own = rng.normal(size=n)
    return (own * 2**0.5 + rng.normal(size=10)[schools(n)]) / 3**0.5 if kind == "10 clusters" else own


def design(rng, n, kind):
    x = rng.lognormal(size=n) if "skewed" in kind else 2 * special.ndtr(normal(rng, n, kind))
    return pd.DataFrame({"x": x, "u": normal(rng, n, kind), "v": rng.normal(size=n)})


def errors(rng, data, kind, q=0.5):
    """Draw errors whose quantile `q` is zero."""
    if kind == "heavy tails":
        return rng.standard_t(3, len(data)) - stats.t.ppf(q, 3)
    return (normal(rng, len(data), kind) - special.ndtri(q)) * (0.2 + data.x if "growing" in kind else 1)


def clusters(n, kind):
    return schools(n) if kind == "10 clusters" else None


def peer_interval(model, groups, position=1):
    options = {} if groups is None else {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    return model.fit(**options).conf_int()[position]


def ols(rng, n, kind):
    data, groups = design(rng, n, kind), clusters(n, kind)
    model = nlinfer.ols(RIGHT, data.assign(y=1 + data.x + errors(rng, data, kind)))
    return Trial(model, "x", 1, NULL, lambda: peer_interval(sm.OLS(model.endog, model.exog), groups), groups)


def ols_sqrt(rng, n, kind):
    data, grid = design(rng, n, kind), (np.arange(400) + 0.5) / 200
    model = nlinfer.ols_sqrt(RIGHT, data.assign(y=3 * np.sqrt(1 + 4 * data.x) + errors(rng, data, kind)))
    # The target is the population's coefficient at the Y that this sample gave.
    truth = nlinfer.OLSSqrt(3 * np.sqrt(1 + 4 * grid), np.c_[grid**0, grid], bound=model.bound).fit().params.iloc[1]

    def mean(x, *params):
        return model.problem.loss.link.mean(x @ params)

    return Trial(
        model, "x", truth, NULL, lambda: curve_fit(mean, model.exog, model.endog, [3, 5, 0, 0]), clusters(n, kind)
    )


def curve_fit(function, x, y, start):
    params, covariance = optimize.curve_fit(function, x, y, start)
    return params[1] + np.sqrt(covariance[1, 1]) * stats.t.ppf([0.025, 0.975], len(y) - len(start))


def quantile(q):
    def draw(rng, n, kind):
        data, truth = design(rng, n, kind), 1
        if kind in ("ties", "a level of 5 rows"):
            data["x"] = 1.0 * (np.arange(n) < (n / 2 if kind == "ties" else 5))
        data["y"] = 0.42 + data.x + errors(rng, data, kind, q)
        if kind == "ties":  # whole numbers, whose quantile is 0 in one arm and 1 in the other
            data["y"] = np.round(data.y - 0.7 * data.x)
        model = nlinfer.quantreg(RIGHT, data, q=q)
        return Trial(
            model,
            "x",
            truth,
            NULL,
            lambda: sm.QuantReg(model.endog, model.exog).fit(q).conf_int()[1],
            clusters(n, kind),
        )

    return draw


def glm_peer(model, family, groups, position=1, **options):
    return lambda: peer_interval(sm.GLM(model.endog, model.exog, family, **options), groups, position)


def poisson(rng, n, kind):
    data, groups = design(rng, n, kind), clusters(n, kind)
    frailty = (
        rng.gamma(2, 0.5, n) if kind == "overdispersed" else 1 if groups is None else rng.gamma(4, 0.25, 10)[groups]
    )
    model = nlinfer.poisson(RIGHT, data.assign(y=rng.poisson(frailty * np.exp(1 + 0.5 * data.x))))
    return Trial(model, "x", 0.5, NULL, glm_peer(model, sm.families.Poisson(), groups), groups)


SHIPS = nlinfer.datasets.load("ships")
SHIP_FIT = nlinfer.poisson("incidents ~ type + C(year) + C(period)", SHIPS, exposure="service").fit()


def ships(rng, n, kind):
    """The ships design, where a few rows hold most of the service, with variance twice the mean."""
    data = SHIPS.assign(incidents=rng.poisson(rng.gamma(SHIP_FIT.fittedvalues, 1)))
    model, truth = nlinfer.poisson(SHIP_FIT.model.formula, data, exposure="service"), SHIP_FIT.params
    position = rng.integers(1, len(truth))  # any coefficient but the intercept
    null = ", ".join(f"{name} = {value}" for name, value in truth.filter(like="year").items())
    peer = glm_peer(model, sm.families.Poisson(), None, position, exposure=data.service.to_numpy())
    return Trial(model, truth.index[position], truth.iloc[position], null, peer)


def logit(rng, n, kind):
    data, groups = design(rng, n, kind), clusters(n, kind)
    chance = special.expit(data.x - (3.5 if kind == "rare events" else 1))
    if kind == "overdispersed":
        model = nlinfer.logit(RIGHT, data.assign(y=rng.binomial(20, rng.beta(5 * chance, 5 - 5 * chance))), trials=20)
        return Trial(model, "x", 1, NULL, glm_peer(model, sm.families.Binomial(), None, var_weights=np.full(n, 20)))
    model = nlinfer.logit(RIGHT, data.assign(y=special.ndtr(normal(rng, n, kind)) < chance))
    return Trial(model, "x", 1, NULL, glm_peer(model, sm.families.Binomial(), groups), groups)


def menten(x, top, half):
    return top * x / (half + x)


def curve(loss):
    def draw(rng, n, kind):
        x, start = np.geomspace(0.1, 10, 6)[np.arange(n) % 6], {"top": 10, "K": 1}
        mean = menten(x, 10, 1)
        noise = rng.standard_t(3, n) if kind == "heavy tails" else normal(rng, n, kind)
        y = (
            rng.poisson(mean * rng.gamma(8, 1 / 8, n))
            if loss == "poisson"
            else mean + noise * (0.1 * mean if "growing" in kind else 0.4)
        )
        bounds = {"K": (1, None)} if kind == "on a bound" else None
        model = nlinfer.nls("y ~ top * x / (K + x)", {"x": x, "y": y}, start=start, loss=loss, bounds=bounds)
        return Trial(model, "K", 1, "top = 10, K = 1", lambda: curve_fit(menten, x, y, [10, 1]), clusters(n, kind))

    return draw


def spreads(small, moderate):
    kinds = ("constant variance", "growing variance", "heavy tails")
    return [*((kind, n) for kind in kinds for n in (small, moderate)), ("10 clusters", moderate)]


def both(kinds, small, moderate):
    return [*((kind, n) for kind in kinds for n in (small, moderate)), ("10 clusters", moderate)]


MODELS = {
    "ols": (ols, [*spreads(30, 200), ("skewed x, growing variance", 30)]),
    "ols_sqrt": (ols_sqrt, spreads(30, 200)),
    "lad": (quantile(0.5), [*spreads(40, 200), ("ties", 60), ("ties", 300), ("a level of 5 rows", 200)]),
    "quantreg 0.8": (quantile(0.8), [*spreads(80, 400), ("ties", 300)]),
    "poisson": (poisson, both(["as assumed", "overdispersed"], 30, 200)),
    "poisson, ships": (ships, [("overdispersed, high leverage", 34)]),
    "logit": (logit, [*both(["as assumed", "overdispersed"], 60, 300), ("rare events", 200)]),
    "nls": (curve("l2"), [*spreads(12, 120), ("on a bound", 24)]),
    "nls, huber": (curve("huber"), [("heavy tails", 24), ("growing variance", 120)]),
    "nls, lad": (curve("lad"), [("heavy tails", 48), ("growing variance", 120)]),
    "nls, poisson": (curve("poisson"), [("overdispersed", 48)]),
}


def replicate(draw, n, kind, rng):
    trial = draw(rng, n, kind)
    res = trial.model.fit(cluster=trial.cluster)
    ends = [res.conf_int().loc[trial.name]]
    try:
        ends.append(trial.peer())
    except (RuntimeError, ValueError):
        ends.append([np.nan, np.nan])
    found = [[np.nan if np.isnan(b - a) else a - 1e-9 <= trial.truth <= b + 1e-9, b - a] for a, b in ends]
    tests = res.wald_test(trial.null), res.lr_test(trial.null)
    return *found[0], *(test.pvalue < 0.05 for test in tests), *found[1]


def cell(name, kind, n, reps):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng([n, *f"{name} {kind}".encode()])
    found = np.array([replicate(MODELS[name][0], n, kind, rng) for _ in range(reps)], float)
    share, width = 100 * np.nanmean(found, 0), np.nanmedian(found, 0)
    cells = (
        f"{share[0]:.1f}",
        f"{width[1]:.2f}",
        f"{share[2]:.1f}",
        f"{share[3]:.1f}",
        f"{share[4]:.1f}",
        f"{width[5]:.2f}",
    )
    lacking = np.isnan(found[:, 0]).sum()
    return f"| {name} | {kind} | {n} | {' | '.join(cells)} |" + (f" {lacking} without an interval" if lacking else "")


def main(reps="4000", part=""):
    print("| Model | Data | n | Covers | Width | Wald | LR | Peer covers | Peer's width |\n|:--|:--" + "|--:" * 7 + "|")
    cells = [(name, *one) for name, (_, own) in MODELS.items() for one in own if part in f"{name} {one[0]}"]
    for row in Parallel(-1, return_as="generator")(delayed(cell)(*one, int(reps)) for one in cells):
        print(row, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
