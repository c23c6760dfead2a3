"""Time fits with absorbed effects against pyfixest and fixest, from the frame to p-values with clustered errors.

Run ``python tests/benchmarks/speed_panels.py [rows] [cpu] [all]``. With "cpu" it counts processor time.
With "all" it also times pyfixest on poorly connected levels, which takes minutes.
A wide factor with its dummies is timed against glum.
Above two million rows it leaves out the peer, and gives the peak of the memory that the fit allocates.
"""

import sys
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from in_r import time_in_r

import nlinfer

CLOCK = time.process_time if "cpu" in sys.argv else time.perf_counter


def panel(rows, connected):
    """Draw units in 50 periods, or workers in firms, of whom a tenth move among four."""
    rng = np.random.default_rng(0)
    units, others = (rows // 50, 50) if connected else (rows // 20, rows // 200)
    unit = rng.integers(units, size=rows)
    if connected:
        other = rng.integers(others, size=rows)
    else:
        jobs = rng.integers(others, size=(4, units))
        other = jobs[rng.integers(4, size=rows) * (unit % 10 == 0), unit]
    effects = 0.5 * rng.normal(size=units)[unit] + 0.3 * rng.normal(size=others)[other]
    x, z = rng.normal(size=rows) + effects, rng.normal(size=rows)
    y = rng.poisson(np.exp(0.3 * x - 0.2 * z + effects))
    return pd.DataFrame({"y": y.astype(float), "x": x, "z": z, "unit": unit, "other": other})


def ours(name, data):
    res = getattr(nlinfer, name)("y ~ x + z | unit + other", data).fit(cluster="unit")
    assert res.converged
    assert res.pvalues.notna().all()
    return res.params["x"]


def theirs(name, data):
    import pyfixest

    fit = {"ols": pyfixest.feols, "poisson": pyfixest.fepois}[name]
    res = fit("y ~ x + z | unit + other", data, vcov={"CRV1": "unit"}, lean=True, copy_data=False, store_data=False)
    res.pvalue()
    return res.coef()["x"]


def best(function, name, data, repeats):
    times = []
    for _ in range(repeats):
        start = CLOCK()
        value = function(name, data)
        times.append(CLOCK() - start)
    return min(times), value


def wide(rows, levels):
    """Draw counts with five regressors and a factor."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 5)), columns=list("abcde"))
    site = rng.integers(levels, size=rows)
    mean = np.exp(0.5 + 0.15 * data.sum(axis=1) + 0.3 * rng.normal(size=levels)[site])
    return data.assign(site=pd.Categorical(site), y=rng.poisson(mean))


def dummies(name, data):
    return getattr(nlinfer, name)("y ~ a + b + c + d + e + site", data).fit().pvalues


def glum(name, data):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family=name, alpha=0, drop_first=True, robust=True)
    return model.fit(data.drop(columns="y"), data.y, store_covariance_matrix=True).coef_table()


def peak(name, data):
    tracemalloc.start()
    ours(name, data)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most / data.memory_usage().sum()


def main(rows):
    warnings.simplefilter("ignore")
    for function in [ours, theirs][: 1 + (rows <= 2e6)]:
        for name in ("ols", "poisson"):
            function(name, panel(5000, True))
    for connected in (True, False):
        data = panel(rows, connected)
        for name in ("ols", "poisson"):
            seconds, slope = best(ours, name, data, 3 if rows <= 2e6 else 1)
            line = f"{name:8}{'well' if connected else 'poorly':>7} connected: {seconds:6.2f} s"
            if rows > 2e6:
                print(f"{line}, peak memory {peak(name, data):.1f} times the frame's")
                continue
            fit = {"ols": "feols", "poisson": "fepois"}[name]
            call = f"coeftable({fit}(y ~ x + z | unit + other, d, cluster = ~unit, nthreads = 0, notes = FALSE))[1, 1]"
            if in_r := time_in_r("fixest", call, data, 2 if connected else 1):
                line += f", fixest {in_r[0]:6.2f} s, {in_r[0] / seconds:5.1f}x"
            if not connected and "all" not in sys.argv:
                print(line)
                continue
            peer, other = best(theirs, name, data, 2 if connected else 1)
            print(f"{line}, pyfixest {peer:6.2f} s, {peer / seconds:5.1f}x; slopes differ by {abs(slope - other):.0e}")
    for levels in (60, 240) if rows <= 2e6 else ():
        data = wide(rows, levels)
        seconds, peer = (best(function, "poisson", data, 2)[0] for function in (dummies, glum))
        print(f"poisson with {levels} dummies: {seconds:6.2f} s, glum {peer:6.2f} s, {peer / seconds:5.1f}x")


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if len(sys.argv) > 1 else 1_000_000)
