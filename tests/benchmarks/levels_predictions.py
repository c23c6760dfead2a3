"""How often default 95% limits hold a new observation, at the low and the high end of the data, and how wide they are.

Run ``python tests/benchmarks/levels_predictions.py [replicates] [part of a cell's name]``. Coverage is the true law's
mass between the limits, averaged over fits. Width is the median multiple of the true law's own 95% range.
"""

import sys
import warnings
from functools import partial

import numpy as np
from scipy import stats

import nlinfer

ENDS = np.array([1.5, 9.5])


def line(rng, n, power, model=nlinfer.ols, df=None):
    def law(x):
        return (partial(stats.t, df) if df else stats.norm)(2 + 3 * x, 0.3 * x**power)

    x = np.linspace(1, 10, n)
    return model("y ~ x", {"x": x, "y": law(x).rvs(random_state=rng)}).fit(), ENDS, law


def standards(rng, weights):
    def law(x):
        return stats.norm(0.01 * x, 0.0005 * x)

    x = np.repeat([1, 2, 5, 10, 50, 100, 500, 1000.0], 2)
    res = nlinfer.ols("y ~ x", {"x": x, "y": law(x).rvs(random_state=rng)}, weights=weights).fit()
    return res, np.array([3, 700.0]), law


def counts(rng, n, shape):
    def law(x):
        mean = np.exp(0.8 + 0.3 * x)
        return stats.poisson(mean) if shape is None else stats.nbinom(shape, shape / (shape + mean))

    x = rng.uniform(1, 10, n)
    return nlinfer.poisson("y ~ x", {"x": x, "y": law(x).rvs(random_state=rng)}).fit(), ENDS, law


def clusters(rng, count, correlation):
    codes = np.arange(count).repeat(20)
    x = rng.uniform(1, 10, len(codes))
    y = x + correlation**0.5 * rng.normal(size=count)[codes] + (1 - correlation) ** 0.5 * rng.normal(size=len(x))
    return nlinfer.ols("y ~ x", {"x": x, "y": y}).fit(cluster=codes), ENDS, stats.norm


def doses(rng, n, power):
    def law(x):
        mean = 5 + 95 / (1 + 1 / x)
        return stats.norm(mean, 2 * (mean / 20) ** power)

    x, start = np.logspace(-2.5, 2.5, n), {"bottom": 5, "top": 100, "ec50": 1, "hill": 1}
    data = {"x": x, "y": law(x).rvs(random_state=rng)}
    model = nlinfer.nls("y ~ logistic4(x, bottom, top, ec50, hill)", data, start=start, variance="power")
    return model.fit(), np.array([0.01, 100]), law


CELLS = {
    "ols, constant SD, n = 12": partial(line, n=12, power=0),
    "ols, constant SD, n = 100": partial(line, n=100, power=0),
    "ols, constant SD, t(3) errors, n = 100": partial(line, n=100, power=0, df=3),
    "ols, SD as sqrt(x), n = 30": partial(line, n=30, power=0.5),
    "ols, SD as x, n = 20": partial(line, n=20, power=1),
    "ols, SD as x, n = 100": partial(line, n=100, power=1),
    "ols, SD as 1 / x, n = 100": partial(line, n=100, power=-1),
    "ols, 16 standards of constant CV": partial(standards, weights=None),
    "ols, the same with weights of 1 / x**2": partial(standards, weights="1 / x**2"),
    "lad, constant SD, n = 100": partial(line, n=100, power=0, model=nlinfer.lad),
    "lad, SD as x, n = 100": partial(line, n=100, power=1, model=nlinfer.lad),
    "poisson, Poisson counts, n = 50": partial(counts, n=50, shape=None),
    "poisson, negative binomial counts, n = 40": partial(counts, n=40, shape=2),
    "poisson, negative binomial counts, n = 200": partial(counts, n=200, shape=2),
    "ols, 5 clusters, correlation 0": partial(clusters, count=5, correlation=0),
    "ols, 5 clusters, correlation 0.8": partial(clusters, count=5, correlation=0.8),
    "ols, 5 clusters, correlation 0.3": partial(clusters, count=5, correlation=0.3),
    "ols, 3 clusters, correlation 0.8": partial(clusters, count=3, correlation=0.8),
    "variance='power', 8 doses, constant CV": partial(doses, n=8, power=1),
    "variance='power', 8 doses, constant SD": partial(doses, n=8, power=0),
    "variance='power', 24 doses, constant CV": partial(doses, n=24, power=1),
}


def replicate(draw, rng):
    res, x, law = draw(rng)
    lower, upper = res.get_prediction({"x": x}).band()
    truth = law(x)
    return *np.nan_to_num(truth.cdf(upper) - truth.cdf(lower - 1e-9)), *(upper - lower) / np.ptp(
        truth.interval(0.95), 0
    )


def main(reps="1000", part=""):
    warnings.simplefilter("ignore")
    print("| Setting | Covers, low | Covers, high | Width, low | Width, high |\n|:--" + "|--:" * 4 + "|")
    for name, draw in CELLS.items():
        if part in name:
            rng = np.random.default_rng([*name.encode()])
            found = np.array([replicate(draw, rng) for _ in range(int(reps))])
            (low, high), (narrow, wide) = 100 * found[:, :2].mean(0), np.nanmedian(found[:, 2:], 0)
            print(f"| {name} | {low:.1f} | {high:.1f} | {narrow:.2f} | {wide:.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
