"""Time fits with absorbed effects, from the frame to p-values with clustered errors.

Run ``python tests/benchmarks/speed_panels.py [peers] [growth] [dummies] [all]``.

- "peers", the default, times 1e6 rows against pyfixest and R's fixest. With "all" they also fit the poorly connected
  panel, which takes them many minutes.
- "growth" compares 1e7 rows with 1e6, and gives the peak of the memory that the larger fit allocates.
- "dummies" times a wide factor that is written as a term, against glum.
"""

import sys
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from in_r import time_in_r

import nlinfer

PEER_NAMES = {"ols": "feols", "poisson": "fepois"}


def periods(rng, rows):
    """Units with 50 rows each, in 50 periods."""
    return {"unit": rng.integers(rows // 50, size=rows), "period": rng.integers(50, size=rows)}


def movers(rng, rows):
    """Workers with 20 rows each, of whom a tenth move among four firms: poorly connected."""
    unit, jobs = rng.integers(rows // 20, size=rows), rng.integers(rows // 200, size=(4, rows // 20))
    return {"unit": unit, "firm": jobs[rng.integers(4, size=rows) * (unit % 10 == 0), unit]}


def markets(rng, rows):
    """Units with 10 rows each, anywhere in 1,000 markets."""
    return {"unit": rng.integers(rows // 10, size=rows), "market": rng.integers(1000, size=rows)}


def gravity(rng, rows):
    """Pairs of countries in 25 years, with effects of each pair, and of each origin and destination in each year."""
    countries = round((rows / 25) ** 0.5)
    unit, year = np.divmod(np.arange(25 * countries**2), 25)
    return {"unit": unit, "origin": unit // countries * 25 + year, "destination": unit % countries * 25 + year}


def panel(shape, rows):
    """Return a formula, and counts with two regressors."""
    rng = np.random.default_rng(0)
    levels = shape(rng, rows)
    effects = sum(0.4 * rng.normal(size=codes.max() + 1)[codes] for codes in levels.values())
    x, z = rng.normal(size=len(effects)) + effects, rng.normal(size=len(effects))
    y = rng.poisson(np.exp(0.3 * x - 0.2 * z + effects))
    return f"y ~ x + z | {' + '.join(levels)}", pd.DataFrame({"y": y.astype(float), "x": x, "z": z, **levels})


def ours(name, formula, data):
    res = getattr(nlinfer, name)(formula, data).fit(cluster="unit")
    assert res.converged
    assert res.pvalues.notna().all()
    return res.params["x"]


def theirs(name, formula, data):
    import pyfixest

    fit = getattr(pyfixest, PEER_NAMES[name])
    res = fit(formula, data, vcov={"CRV1": "unit"}, lean=True, copy_data=False, store_data=False)
    res.pvalue()
    return res.coef()["x"]


def best(repeats, function, *arguments):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), value


def against_pyfixest(seconds, slope, repeats, *case):
    try:
        peer, other = best(repeats, theirs, *case)
    except ValueError as failure:
        return f"fails: {failure}"
    return f"{peer / seconds:5.1f}x; slopes differ by {abs(slope - other):.0e}"


def peers():
    for shape in (periods, movers, markets, gravity):
        formula, data = panel(shape, 10**6)
        repeats = 1 if shape is movers else 5
        for name, peer_name in PEER_NAMES.items():
            seconds, slope = best(5, ours, name, formula, data)
            line = f"{shape.__name__:8}{name:8}{seconds:6.2f} s"
            if shape is not movers or "all" in sys.argv:
                call = f"coeftable({peer_name}({formula}, d, cluster = ~unit, nthreads = 0, notes = FALSE))[1, 1]"
                if in_r := time_in_r("fixest", call, data, repeats):
                    line += f", fixest {in_r[0] / seconds:5.1f}x"
                line += f", pyfixest {against_pyfixest(seconds, slope, repeats, name, formula, data)}"
            print(line, flush=True)


def peak(name, formula, data):
    tracemalloc.start()
    ours(name, formula, data)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most / data.memory_usage().sum()


def growth():
    for shape in (periods, movers, markets, gravity):
        small, large = panel(shape, 10**6), panel(shape, 10**7)
        for name in PEER_NAMES:
            before, after = (best(3, ours, name, *case)[0] for case in (small, large))
            print(
                f"{shape.__name__:8}{name:8}{after:6.2f} s, {after / before:4.1f} times the time; "
                f"peak memory {peak(name, *large):.1f} times the frame's",
                flush=True,
            )


def wide(rows, levels):
    """Draw counts with five regressors and a factor."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 5)), columns=list("abcde"))
    site = rng.integers(levels, size=rows)
    mean = np.exp(0.5 + 0.15 * data.sum(axis=1) + 0.3 * rng.normal(size=levels)[site])
    return data.assign(site=pd.Categorical(site), y=rng.poisson(mean))


def with_dummies(data):
    return nlinfer.poisson("y ~ a + b + c + d + e + site", data).fit().pvalues


def glum(data):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, robust=True)
    return model.fit(data.drop(columns="y"), data.y, store_covariance_matrix=True).coef_table()


def dummies():
    for levels in (60, 250, 1000, 4000):
        data = wide(10**6, levels)
        seconds, peer = (best(3, function, data)[0] for function in (with_dummies, glum))
        print(f"poisson with {levels} dummies: {seconds:6.2f} s, glum {peer / seconds:5.1f}x", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in [part for part in (peers, growth, dummies) if part.__name__ in sys.argv] or [peers]:
        part()
