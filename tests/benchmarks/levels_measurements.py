"""How often default 95% intervals cover under known errors, errors in x, a variance by level, and an ODE.

Run ``python tests/benchmarks/levels_measurements.py [replicates] [part of a cell's name]``. Beside each is the fit
that leaves the option out; for an ODE, the classical covariance. Widths are medians, as fractions of the true value.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from starts_ode import CASES

import nlinfer

DECAY, TRUTH = "y ~ a * exp(-k * t) + c", {"a": 10, "k": 0.5, "c": 1}


def decay(t):
    return 10 * np.exp(-0.5 * t) + 1


def known_errors(rng, n):
    t, dy = np.linspace(0, 10, n), rng.uniform(0.1, 0.6, n)
    data = pd.DataFrame({"t": t, "dy": dy, "y": rng.normal(decay(t), dy)})
    return "k", 0.5, *(nlinfer.nls(DECAY, data, start=TRUTH, sigma=sigma).fit() for sigma in ("dy", None))


def errors_in_x(rng, n):
    t = np.linspace(0.5, 8, n)
    data = pd.DataFrame({"t": rng.normal(t, 0.2), "y": rng.normal(decay(t), 0.1)})
    return "k", 0.5, *(nlinfer.nls(DECAY, data, start=TRUTH, sigma=0.1, sigma_x=dx).fit() for dx in ({"t": 0.2}, None))


def line_with_errors_in_x(rng, n):
    x = np.linspace(0, 10, n)
    data = pd.DataFrame({"x": rng.normal(x, 1), "y": rng.normal(1 + 2 * x, 1)})
    return "b", 2, *(nlinfer.nls("y ~ a + b * x", data, sigma=1, sigma_x=dx).fit() for dx in ({"x": 1}, None))


def by_instrument(rng, n, ratio=5):
    t, old = np.tile(np.linspace(0, 10, n // 2), 2), np.arange(n) < n // 2
    data = pd.DataFrame({"t": t, "old": old, "y": rng.normal(decay(t), np.where(old, 0.1 * ratio, 0.1))})
    return "k", 0.5, *(nlinfer.nls(DECAY, data, start=TRUTH, variance=text).fit() for text in ("~ old", None))


def shared_rate(rng, n):
    t, kind = np.tile(np.linspace(0, 12, n // 2), 2), np.repeat(["A", "B"], n // 2)
    mean = np.where(kind == "A", 8 * np.exp(-0.3 * t), 5 * (1 - np.exp(-0.3 * t)))
    data = pd.DataFrame({"t": t, "kind": kind, "y": rng.normal(mean, np.where(kind == "A", 0.4, 0.1))})
    formula, start = "y ~ where(kind == 'A', a * exp(-k * t), b * (1 - exp(-k * t)))", {"a": 8, "k": 0.3, "b": 5}
    return "k", 0.3, *(nlinfer.nls(formula, data, start=start, variance=text).fit() for text in ("~ kind", None))


def system(rng, name, parameter):
    case = CASES[name]
    res = case.model(case.simulate(rng, 0.02), start=case.truth).fit()
    return parameter, case.truth[parameter], res, res.get_robustcov_results("nonrobust")


CELLS = {
    "sigma, n = 8": (known_errors, 8),
    "sigma, n = 30": (known_errors, 30),
    "sigma_x, decay, n = 20": (errors_in_x, 20),
    "sigma_x, line, n = 100": (line_with_errors_in_x, 100),
    "variance by level, n = 16": (by_instrument, 16),
    "variance by level, n = 40": (by_instrument, 40),
    "variance by level, in truth equal, n = 16": (by_instrument, 16, 1),
    "variance by level, shared rate, n = 26": (shared_rate, 26),
    "ode, oral dose, n = 33": (system, "oral dose", "ke"),
    "ode, saturable, n = 22": (system, "saturable elimination", "vmax"),
}


def main(replicates=1000, part=""):
    warnings.simplefilter("ignore", nlinfer.errors.NlinferWarning)
    print(f"{'':44} {'covers':>6} {'width':>6} {'other':>6} {'width':>6} {'refused':>7}")
    for name, (draw, *settings) in CELLS.items():
        if part not in name:
            continue
        rng, ends = np.random.default_rng(0), []
        for _ in range(int(replicates)):
            try:
                parameter, truth, *fits = draw(rng, *settings)
            except nlinfer.errors.DataError:
                continue
            ends.append([res.conf_int().loc[parameter].to_numpy() / truth for res in fits])
        low, high = np.moveaxis(np.array(ends), -1, 0)
        figures = zip(100 * ((low <= 1) & (high >= 1)).mean(0), np.nanmedian(high - low, 0), strict=True)
        cells = " ".join(f"{covers:6.1f} {width:6.3f}" for covers, width in figures)
        print(f"{name:44} {cells} {int(replicates) - len(ends):7}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
