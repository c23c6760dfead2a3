"""Fits of differential equations against lmfit with odeint, and errors in x against ODRPACK, from the same starts.

Run ``python tests/benchmarks/speed_measurements.py``. Each time is the best of several, and covers making the model,
the fit and its standard errors. lmfit integrates once for each dose, at odeint's default tolerances.
"""

import time
import warnings

import lmfit
import numpy as np
import pandas as pd
from scipy.integrate import odeint
from starts_ode import CASES

import nlinfer


def oral(y, t, ka, ke, V):
    return [-ka * y[0], ka * y[0] - ke * y[1]]


def compartments(y, t, k10, k12, k21, V):
    return [k21 * y[1] - (k10 + k12) * y[0], k12 * y[0] - k21 * y[1]]


def saturable(y, t, vmax, km, V):
    return [-vmax * y[0] / (km * V + y[0])]


def oral_saturable(y, t, ka, vmax, km, V):
    return [-ka * y[0], ka * y[0] - vmax * y[1] / (km * V + y[1])]


def logistic(y, t, r, K, n0):
    return [r * y[0] * (1 - y[0] / K)]


def sir(y, t, beta, gamma, i0):
    s, i = y
    return [-beta * s * i, beta * s * i - gamma * i]


def robertson(y, t, k1, k3):
    a, b, c = y
    return [-k1 * a + k3 * b * c, k1 * a - k3 * b * c - 3e7 * b**2, 3e7 * b**2]


#: For each system: its rates, its initial values from the dose and the parameters, and the state that is observed.
PEERS = {
    "oral dose": (oral, lambda dose, p: [dose, 0], 1),
    "two compartments": (compartments, lambda dose, p: [dose, 0], 0),
    "saturable elimination": (saturable, lambda dose, p: [dose], 0),
    "oral, saturable, 12 subjects": (oral_saturable, lambda dose, p: [dose, 0], 1),
    "logistic growth": (logistic, lambda dose, p: [p["n0"]], 0),
    "SIR": (sir, lambda dose, p: [1e6, p["i0"]], 1),
    "Robertson (stiff)": (robertson, lambda dose, p: [1, 0, 0], 0),
}


def best_time(function, repeats=9):
    seconds = []
    for _ in range(repeats):
        began = time.process_time()
        value = function()
        seconds.append(time.process_time() - began)
    return min(seconds), value


def report(name, ours, theirs):
    (mine, objective), (peer, other) = best_time(ours), best_time(theirs)
    print(f"{name:30} {1e3 * mine:9.1f} {1e3 * peer:9.1f} {peer / mine:6.1f} {objective / other:14.6f}", flush=True)


def fitted(model):
    res = model.fit()
    assert res.bse.notna().all()
    return res.objective


def system(name):
    case, (rates, initial, observed) = CASES[name], PEERS[name]
    data = case.simulate(np.random.default_rng(0))
    start = {key: value * (1.3, 0.8)[j % 2] for j, (key, value) in enumerate(case.truth.items())}
    times, y = np.r_[0, case.times], data.y.to_numpy()

    def residuals(params):
        p = params.valuesdict()
        paths = [odeint(rates, initial(dose, p), times, tuple(p.values())) for dose in case.levels.get("dose", [0])]
        return np.concatenate([path[1:, observed] for path in paths]) / p.get("V", 1) - y

    report(
        name,
        lambda: fitted(case.model(data, start=start)),
        lambda: lmfit.minimize(residuals, lmfit.create_params(**start)).chisqr,
    )


def errors_in_x(n):
    from scipy import odr

    rng, exact, start = np.random.default_rng(0), np.linspace(0.5, 8, n), {"a": 8, "k": 0.4, "c": 0.5}
    data = pd.DataFrame({"t": rng.normal(exact, 0.1), "y": rng.normal(10 * np.exp(-0.5 * exact) + 1, 0.1)})
    curve = odr.Model(lambda p, t: p[0] * np.exp(-p[1] * t) + p[2])
    report(
        f"errors in x, {n:,} rows",
        lambda: fitted(nlinfer.nls("y ~ a * exp(-k * t) + c", data, sigma=0.1, sigma_x={"t": 0.1}, start=start)),
        lambda: odr.ODR(odr.RealData(data.t, data.y, 0.1, 0.1), curve, list(start.values())).run().sum_square,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(f"{'':30} {'ours, ms':>9} {'peer, ms':>9} {'ratio':>6} {'loss / theirs':>14}")
    for name in PEERS:
        system(name)
    for n in (30, 3000, 30_000):
        errors_in_x(n)
