"""Profile intervals against lmfit's, against the fit itself at large n, and for a plate against a curve_fit loop.

Run ``python tests/benchmarks/speed_profiles.py`` on an idle machine. Times are CPU seconds.
"""

import time
import warnings

import lmfit
import numpy as np
import pandas as pd
from scipy import optimize

import nlinfer

FORMULA = "y ~ logistic4(x, bottom, top, ec50, hill)"
TRUTH = {"bottom": 0.5, "top": 100.0, "ec50": 1.0, "hill": 1.0}


def curve(x, bottom, top, ec50, hill):
    return bottom + (top - bottom) / (1 + (ec50 / x) ** hill)


def timed(function, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return min(times), result


def sample(x, rng):
    return {"x": x, "y": curve(x, **TRUTH) + 5 * rng.normal(size=len(x))}


def clean(rng):
    data = sample(np.geomspace(1e-3, 1e3, 50), rng)
    ours = nlinfer.nls(FORMULA, data).fit(cov_type="nonrobust")
    theirs = lmfit.Model(curve).fit(data["y"], x=data["x"], **TRUTH)
    mine = timed(lambda: ours.conf_int(method="profile"), 10)[0]
    peer = timed(lambda: lmfit.conf_interval(theirs, theirs, sigmas=[0.95]), 3)[0]
    print(f"A clean curve of 50 rows: {mine:.4f}; lmfit {peer:.4f}, {peer / mine:.0f}x")


def incomplete_plateau(rng):
    fits = [nlinfer.nls(FORMULA, sample(np.geomspace(1e-3, 2, 8).repeat(3), rng)).fit() for _ in range(40)]
    times = [timed(fit.conf_int)[0] for fit in fits]
    print(f"An incomplete plateau: median {np.median(times):.3f}, longest of 40 {max(times):.3f}")


def large(rng):
    model = nlinfer.nls(FORMULA, sample(10 ** rng.uniform(-3, 3, 10**6), rng), start=TRUTH)
    fitting, res = timed(model.fit)
    print(f"A million rows: {timed(res.conf_int)[0]:.3f}, after a fit of {fitting:.3f}")


def plate(rng, count=3000):
    doses = 10 / 3.0 ** np.arange(10)
    ec50 = np.where(np.arange(count) % 3, 10 ** rng.uniform(-2, 0, count), 1e9)[:, None]
    y = rng.normal(curve(doses, 0, 100, ec50, -rng.uniform(0.9, 1.5, (count, 1))), 4)
    data = pd.DataFrame({"compound": np.arange(count).repeat(10), "x": np.tile(doses, count), "y": y.ravel()})

    def loop():
        for row in y:
            try:
                optimize.curve_fit(curve, doses, row, [0, 100, 0.1, -1])
            except RuntimeError:
                continue

    fitting, fits = timed(lambda: nlinfer.nls(FORMULA, data).fit_by("compound"))
    profiling, peer = timed(fits.conf_int)[0], timed(loop)[0]
    print(f"{count:,} curves: fit {fitting:.2f} + profiles {profiling:.2f}; a curve_fit loop, with starts, {peer:.2f}")
    return fits


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for setting in (clean, incomplete_plateau, large, plate):
        setting(np.random.default_rng(0))
