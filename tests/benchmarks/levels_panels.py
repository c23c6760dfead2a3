"""How often default 95% intervals cover in panels, and how wide they are beside the spread of the estimates.

Run ``python tests/benchmarks/levels_panels.py [replicates] [part of a cell's name]``. The true slope is that of x.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import signal, special

import nlinfer
from nlinfer.errors import DataError


def persistent(rng, shape, rho):
    """Draw series of variance one, along the last axis, with autocorrelation `rho`."""
    shocks = rng.normal(size=shape)
    shocks[..., 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], shocks)


def panel(rng, units, periods, rho=0.6, common=0.0, common_rho=0.0):
    """Draw x and an error e, each persistent within units, and with `common` shocks that units load on."""
    unit, year = np.divmod(np.arange(units * periods), periods)
    x, e = persistent(rng, (2, units, periods), rho).reshape(2, -1)
    shocks, effect = persistent(rng, (2, periods), common_rho)[:, year], rng.normal(size=units)[unit] / 2
    x = x + common * shocks[0] + effect
    return pd.DataFrame({"unit": unit, "year": year, "x": x, "e": e + common * shocks[1], "effect": effect})


def linear(units, periods, terms, errors, group=1, **shape):
    def draw(rng):
        data = panel(rng, units, periods, **shape)
        data["y"] = data.x + data.effect * bool(terms) + data.e * np.sqrt(0.5 + (data.x - data.effect) ** 2 / 2)
        return nlinfer.ols(f"y ~ x {terms}", data.assign(group=data.unit // group)).fit(**errors), 1

    return draw


def counts(units, periods):
    def draw(rng):
        data = panel(rng, units, periods)
        data["y"] = rng.poisson(np.exp(0.3 * data.x + data.effect + data.e / 2))
        return nlinfer.poisson("y ~ x | unit + year", data).fit(cluster="unit"), 0.3

    return draw


def binary(units, periods):
    def draw(rng):
        data = panel(rng, units, periods, rho=0)
        data["y"] = rng.random(len(data)) < special.expit(data.x + data.effect)
        return nlinfer.logit("y ~ x | unit", data).fit(), 1

    return draw


def states(rng):
    """Ten states of unequal size, four of which adopt a policy, with shocks that persist within a state."""
    data = panel(rng, 60, 8)
    state = (10 * (data.unit / 60) ** 0.7).astype(int)
    adopted = np.where(rng.permutation(10) < 4, rng.integers(2, 7, 10), 99)
    data = data.assign(state=state, x=1.0 * (data.year >= adopted[state]))
    data["y"] = data.x + data.effect + data.e + persistent(rng, (10, 8), 0.8)[state, data.year] / 2
    return nlinfer.ols("y ~ x | unit + year", data).fit(cluster="state"), 1


def gravity(countries, periods):
    def draw(rng):
        origin, dest, year = np.indices((countries, countries, periods)).reshape(3, -1)
        pair, size = origin * countries + dest, rng.normal(size=(2, countries, periods)) / 4
        size += rng.normal(size=(countries, 1))
        cost = rng.normal(size=countries**2)[pair] / 2
        x = 1.0 * (year >= rng.integers(1, 2 * periods, countries**2)[pair]) if periods > 1 else -cost
        noise = persistent(rng, (countries**2, periods), 0.5).ravel() / 2
        mean = np.exp(2 + 0.3 * x + size[0, origin, year] + size[1, dest, year] + cost * (periods > 1) + noise)
        data = pd.DataFrame({"origin": origin, "dest": dest, "year": year, "pair": pair, "x": x})
        data = data.assign(flow=rng.poisson(mean))[origin != dest]
        if periods == 1:
            return nlinfer.poisson("flow ~ x | origin + dest", data).fit(), 0.3
        return nlinfer.poisson("flow ~ x | origin:year + dest:year + pair", data).fit(cluster="pair"), 0.3

    return draw


def movers(rng):
    """Workers in 40 firms, of whom a fifth move once. x is a trait of the match."""
    data = panel(rng, 400, 4)
    moved = (data.unit % 5 == 0) & (data.year >= 2)
    match = rng.normal(size=(2, 2, 400))[:, 1 * moved, data.unit]
    data = data.assign(firm=rng.integers(40, size=(2, 400))[1 * moved, data.unit], x=match[0])
    data["y"] = data.x + data.effect + match[1] + data.e / 2
    return nlinfer.ols("y ~ x | unit + firm", data).fit(cluster="unit"), 1


BY_UNIT, TWO_WAYS = {"cluster": "unit"}, {"cluster": ["unit", "year"]}
BY_TIME = {"cov_type": "HAC", "cov_kwds": {"time": "year"}}
CELLS = {
    "ols, 100 x 2, independent rows": linear(100, 2, "| unit + year", {}, rho=0),
    "ols, short: 100 x 3, by unit": linear(100, 3, "| unit + year", BY_UNIT),
    "ols, long: 20 x 50, by unit": linear(20, 50, "| unit + year", BY_UNIT),
    "ols, 10 clusters: 10 x 10, by unit": linear(10, 10, "| unit + year", BY_UNIT),
    "ols, 10 clusters: a policy in 4 unequal states": states,
    "ols, workers and firms, by worker": movers,
    "ols, two ways: 50 x 10": linear(50, 10, "| unit", TWO_WAYS, common=0.7),
    "ols, two ways: 30 x 30, no effects": linear(30, 30, "", TWO_WAYS, common=0.5, rho=0.9),
    "ols, two ways: 10 x 10, independent rows": linear(10, 10, "| unit + year", TWO_WAYS, rho=0),
    "ols, Driscoll-Kraay: 20 x 50": linear(20, 50, "| unit", BY_TIME, common=0.7, common_rho=0.5),
    "ols, Driscoll-Kraay: 50 x 15": linear(50, 15, "| unit", BY_TIME, common=0.7, common_rho=0.5),
    "poisson, short: 200 x 3, by unit": counts(200, 3),
    "poisson, long: 20 x 50, by unit": counts(20, 50),
    "poisson, 10 clusters: 10 x 20": counts(10, 20),
    "poisson, gravity: 30 countries": gravity(30, 1),
    "poisson, gravity: 20 countries, 5 years, by pair": gravity(20, 5),
    "logit, 100 x 5": binary(100, 5),
    "logit, 500 x 10": binary(500, 10),
    "logit, 20 x 100": binary(20, 100),
}


def cell(name, reps):
    rng, found = np.random.default_rng([*name.encode()]), []
    for _ in range(reps):
        try:
            res, truth = CELLS[name](rng)
        except DataError:
            continue
        found.append([res.params["x"], *res.conf_int().loc["x"]] - np.array(truth))
    if not found:
        return f"| {name} | refused | |"
    error, lower, upper = np.transpose(found)
    covers, width = 100 * np.mean((lower < 0) & (upper > 0)), np.nanmedian(upper - lower) / (2 * 1.96 * error.std())
    lacking = reps - np.isfinite(lower).sum()
    return f"| {name} | {covers:.1f} | {width:.2f} |" + (f" {lacking} without an interval" if lacking else "")


def main(reps="1000", part=""):
    warnings.simplefilter("ignore")
    print("| Model and data | Covers | Width over the ideal |\n|:--|--:|--:|")
    for name in CELLS:
        if part in name:
            print(cell(name, int(reps)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
