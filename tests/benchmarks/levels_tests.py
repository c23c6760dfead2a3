"""Coverage and width, or size and power, of the defaults where counts, lags, tails or rows are few.

Run ``python tests/benchmarks/levels_tests.py [replicates] [part of a setting's name]``. Beside each default stands what
it replaced, or a test that assumes more, so that padding would show. Figures are percentages, and widths are medians.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import signal, special, stats

import nlinfer


def interval(ends, truth, label=""):
    low, high = ends
    return {f"{label}covers": low <= truth <= high, f"{label}width": high - low}


def beside(res, other, name, truth):
    return interval(res.conf_int().loc[name], truth) | interval(other.conf_int().loc[name], truth, "other ")


def table(rng, strata):
    """Two arms of 50 in each stratum, with a log odds ratio of -1. The other is "nonrobust"."""
    data = pd.DataFrame({"arm": np.tile([0, 1], strata), "stratum": np.arange(strata).repeat(2)})
    data["events"] = rng.binomial(50, special.expit(data.stratum / strata - 0.5 - data.arm))
    model = nlinfer.logit("events ~ arm + C(stratum)", data, trials=50)
    res, other = model.fit(), model.fit(cov_type="nonrobust")
    return beside(res, other, "arm", -1) | {"power": res.pvalues.arm < 0.05, "other power": other.pvalues.arm < 0.05}


def few_events(rng):
    """About five events in 150 rows. The other is "HC2"."""
    data = pd.DataFrame(rng.normal(size=(150, 3)), columns=list("abc"))
    data["y"] = rng.random(150) < special.expit(0.7 * data.a - 3.6)
    if data.y.sum() < 2:
        return {}
    model = nlinfer.logit("y ~ a + b + c", data)
    res, other = model.fit(), model.fit(cov_type="HC2")
    sizes = {key: fit.wald_test("b = 0, c = 0").pvalue < 0.05 for key, fit in (("size", res), ("other size", other))}
    return beside(res, other, "b", 0) | sizes


def series(rng, n, rho, regressor):
    """AR(1) errors. The other is Bartlett's weights over the lags of Newey and West's rule."""
    y, x = signal.lfilter([1], [1, -rho], rng.normal(size=(2, n + 200)))[:, 200:]
    x = {"AR(1)": x, "trend": np.arange(n) / n, "event": 1.0 * (abs(np.arange(n) - n / 2) < 5)}[regressor]
    res = nlinfer.OLS(y, pd.DataFrame({"const": 1, "x": x})).fit(cov_type="HAC")
    return beside(res, res.get_robustcov_results("HAC", maxlags=int(4 * (n / 100) ** (2 / 9))), "x", 0)


def joint_series(rng, count):
    """A joint test of `count` AR(1) regressors on 100 rows, with the other as in `series`."""
    y, *x = signal.lfilter([1], [1, -0.7], rng.normal(size=(count + 1, 300)))[:, 200:]
    found, slopes = {}, np.eye(count + 1)[1:]
    for key, response in (("size", y), ("power", y + 0.7 * sum(x) / count**0.5)):
        res = nlinfer.OLS(response, np.column_stack([np.ones(100), *x])).fit(cov_type="HAC")
        found[key] = res.wald_test(slopes).pvalue < 0.05
        found[f"other {key}"] = res.get_robustcov_results("HAC", maxlags=4).wald_test(slopes).pvalue < 0.05
    return found


def few_clusters(rng):
    """A joint test of eight regressors in ten clusters, which share half of each one's variance. The other is CR1."""
    codes = np.arange(10).repeat(10)
    y, *x = rng.normal(size=(9, 100)) + rng.normal(size=(9, 10))[:, codes]
    found, slopes = {}, np.eye(9)[1:]
    for key, response in (("size", y), ("power", y + 0.3 * sum(x))):
        res = nlinfer.OLS(response, np.column_stack([np.ones(100), *x])).fit(cluster=codes)
        found[key] = res.wald_test(slopes).pvalue < 0.05
        found[f"other {key}"] = res.get_robustcov_results("CR1", cluster=codes).wald_test(slopes).pvalue < 0.05
    return found


def far_quantile(rng, n, q, name, growth=0):
    """The other is the kernel sandwich's Wald interval."""
    x = rng.random(n)
    res = nlinfer.quantreg("y ~ x", {"x": x, "y": x + (1 + growth * x) * rng.normal(size=n)}, q=q).fit()
    truth = {"Intercept": special.ndtri(q), "x": 1 + growth * special.ndtri(q)}[name]
    wald = res.params[name] + res.bse[name] * stats.t.ppf([0.025, 0.975], n - 2)
    return interval(res.conf_int().loc[name], truth) | interval(wald, truth, "other ")


def many_groups(rng, groups, size, spread):
    """Size where the SD grows `spread`-fold over the groups, and power where it is constant. The other is F."""
    codes = np.arange(groups).repeat(size)
    noise, found = rng.normal(size=len(codes)), {}
    effects = np.linspace(-1, 1, groups)[codes] * (1.5 * (3 / size) ** 0.5 * (10 / groups) ** 0.25)
    for key, y in (("size", noise * np.geomspace(1, spread, groups)[codes]), ("power", effects + noise)):
        res = nlinfer.ols("y ~ C(g)", {"g": codes, "y": y}).fit()
        found[key] = res.wald_test("C(g)").pvalue < 0.05
        found[f"other {key}"] = res.get_robustcov_results("nonrobust").wald_test("C(g)").pvalue < 0.05
    return found


#: For each: the inputs, the two formulas, the true curve under the null, and what the alternative adds.
VANISHING = {
    "second exponential": (
        np.geomspace(0.25, 24, 12),
        ("y ~ exp_decay(x, a1, k1)", "y ~ biexponential(x, a1, k1, a2, k2)"),
        lambda x: 33 * np.exp(-0.3 * x),
        lambda x: 6 * np.exp(-0.02 * x),
    ),
    "flat dose-response": (
        np.geomspace(0.01, 100, 8).repeat(2),
        ("y ~ 1", "y ~ logistic4(x, bottom, top, ec50, hill)"),
        lambda x: 5 + 0 * x,
        lambda x: 2.5 * x / (1 + x),
    ),
    "peak": (
        np.linspace(0, 10, 100),
        ("y ~ 1", "y ~ base + gaussian(x, height, center, sd)"),
        lambda x: 5 + 0 * x,
        lambda x: 2.5 * np.exp(-0.5 * ((x - 4) / 0.25) ** 2),
    ),
    "break point": (
        np.linspace(0, 10, 40),
        ("y ~ x", "y ~ a + b * x + c * max(x - knot, 0)"),
        lambda x: 1 + x,
        lambda x: 0.9 * np.maximum(x - 6, 0),
    ),
}


def vanishing(rng, name, spread=1):
    """The other is the extra-sum-of-squares F test."""
    x, (small, large), curve, feature = VANISHING[name]
    y, found = curve(x) + rng.normal(size=len(x)) * np.geomspace(spread**-0.5, spread**0.5, len(x)), {}
    for key, data in (("size", {"x": x, "y": y}), ("power", {"x": x, "y": y + feature(x)})):
        null = (nlinfer.nls if "(" in small else nlinfer.ols)(small, data).fit()
        res = nlinfer.nls(large, data).fit()
        added, df = len(res.params) - len(null.params), len(x) - len(res.params)
        found[key] = not res.lr_test(null).pvalue >= 0.05
        found[f"other {key}"] = stats.f.sf((null.objective / res.objective - 1) * df / added, added, df) < 0.05
    return found


def small_kernel(rng, n):
    """A new observation. The other is the interval of someone who knows the curve and its noise."""
    x = rng.random(n + 1)
    y = np.sin(2 * np.pi * x) + 0.3 * rng.normal(size=n + 1)
    band = nlinfer.kernel_ridge("y ~ x", {"x": x[1:], "y": y[1:]}).fit().get_prediction({"x": x[:1]})
    known = np.sin(2 * np.pi * x[0]) + 0.3 * special.ndtri([0.025, 0.975])
    return interval(band.conf_int(obs=True).iloc[0], y[0]) | interval(known, y[0], "other ")


SETTINGS = {
    **{f"table of {strata} strata": partial(table, strata=strata) for strata in (1, 2, 5, 6)},
    "logit with five events": few_events,
    **{
        f"HAC, {regressor}, rho {rho}, n {n}": partial(series, n=n, rho=rho, regressor=regressor)
        for n, rho in ((40, 0.5), (100, 0), (100, 0.7), (100, 0.9), (500, 0.7), (3000, 0.9))
        for regressor in ("AR(1)", "trend")
    },
    "HAC, event of 9 rows, rho 0.5, n 500": partial(series, n=500, rho=0.5, regressor="event"),
    **{f"HAC, joint test of {count}": partial(joint_series, count=count) for count in (2, 3, 8)},
    "joint test of 8 in 10 clusters": few_clusters,
    **{
        f"quantile {q}, {name}, n {n}": partial(far_quantile, n=n, q=q, name=name)
        for n, q in ((100, 0.05), (200, 0.99), (300, 0.95))
        for name in ("Intercept", "x")
    },
    "quantile 0.05, x, growing SD, n 100": partial(far_quantile, n=100, q=0.05, name="x", growth=3),
    **{
        f"{groups} groups of {size}, SD ratio {spread}": partial(many_groups, groups=groups, size=size, spread=spread)
        for groups, size, spread in ((10, 3, 1), (10, 3, 3), (10, 3, 10), (20, 2, 3), (6, 5, 3), (10, 12, 3))
    },
    **{f"vanishing: {name}": partial(vanishing, name=name) for name in VANISHING},
    "vanishing: break point, SD ratio 5": partial(vanishing, name="break point", spread=5),
    **{f"kernel_ridge, n {n}": partial(small_kernel, n=n) for n in (10, 15, 30)},
}
COLUMNS = ["covers", "width", "size", "power"]


def cell(name, reps):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng([*name.encode()])
    found = pd.DataFrame([SETTINGS[name](rng) for _ in range(reps)], dtype=float)

    def figure(key):
        return f"{found[key].median():.2f}" if "width" in key else f"{100 * found[key].mean():.1f}"

    texts = [f"{figure(key)} ({figure('other ' + key)})" if key in found else "" for key in COLUMNS]
    return f"| {name} | {' | '.join(texts)} |"


def main(reps="1000", part="", jobs="-1"):
    print("| Setting | Covers | Width | Size | Power |\n|:--" + "|--:" * 4 + "|")
    names = [name for name in SETTINGS if part in name]
    for row in Parallel(int(jobs), return_as="generator")(delayed(cell)(name, int(reps)) for name in names):
        print(row, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
