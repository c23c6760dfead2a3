"""How often a fit of differential equations with no start reaches the optimum that a start at the truth reaches.

Run ``python tests/benchmarks/starts_ode.py [data sets] [part of a system's name]``.
"""

import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import nlinfer


class Case(NamedTuple):
    """A system, its true parameters, its times, and the levels of any other columns."""

    curve: str
    ode: dict
    initial: dict
    truth: dict
    times: np.ndarray
    levels: dict = {}  # noqa: RUF012

    def model(self, data, **options):
        return nlinfer.nls(f"y ~ {self.curve}", data, ode=self.ode, initial=self.initial, time="t", **options)

    def simulate(self, rng, noise=0.03):
        data = pd.MultiIndex.from_product([*self.levels.values(), self.times], names=[*self.levels, "t"])
        data = data.to_frame(index=False)
        model = self.model(data.assign(y=0.0))
        truth = np.array([[self.truth[name] for name in model.exog_names]], float)
        mean = model.problem.mean.value(truth, model.problem.rows.whole())[0]
        return data.assign(y=rng.normal(mean, noise * np.ptp(mean)))


HOURS = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 24])
CASES = {
    "oral dose": Case(
        "c / V",
        {"g": "-ka * g", "c": "ka * g - ke * c"},
        {"g": "dose"},
        {"ka": 1.4, "ke": 0.12, "V": 30},
        HOURS,
        {"dose": [100, 250, 400]},
    ),
    "two compartments": Case(
        "c / V",
        {"c": "k21 * p - (k10 + k12) * c", "p": "k12 * c - k21 * p"},
        {"c": "dose"},
        {"k10": 0.25, "k12": 0.9, "k21": 0.4, "V": 8},
        HOURS,
        {"dose": [100, 300]},
    ),
    "logarithms of rates": Case(
        "c / exp(lV)",
        {"g": "-exp(lka) * g", "c": "exp(lka) * g - exp(lCL) / exp(lV) * c"},
        {"g": 320},
        {"lka": 0.4, "lCL": -3.2, "lV": -0.7},
        HOURS,
    ),
    "transit chain": Case(
        "c / V",
        {"a": "-k * a", "b": "k * (a - b)", "g": "k * (b - g)", "c": "k * g - ke * c"},
        {"a": 100},
        {"k": 1.5, "ke": 0.15, "V": 20},
        HOURS,
    ),
    "infusion": Case(
        "c / V", {"c": "where(t < 3, rate, 0) - k * c"}, {}, {"k": 0.2, "V": 15}, HOURS, {"rate": [20, 50]}
    ),
    "lag": Case(
        "c / V",
        {"g": "-ka * g * (t > lag)", "c": "ka * g * (t > lag) - ke * c"},
        {"g": 100},
        {"ka": 1.1, "ke": 0.15, "V": 20, "lag": 0.7},
        np.geomspace(0.2, 24, 20),
    ),
    "saturable elimination": Case(
        "a / V",
        {"a": "-vmax * a / (km * V + a)"},
        {"a": "dose"},
        {"vmax": 25, "km": 4, "V": 12},
        HOURS,
        {"dose": [100, 400]},
    ),
    "oral, saturable, 12 subjects": Case(
        "c / V",
        {"g": "-ka * g", "c": "ka * g - vmax * c / (km * V + c)"},
        {"g": "dose"},
        {"ka": 1.2, "vmax": 25, "km": 4, "V": 12},
        HOURS,
        {"dose": np.linspace(50, 600, 12)},
    ),
    "indirect response": Case(
        "r",
        {"c": "-0.3 * c", "r": "kin * (1 - imax * c / (ic50 + c)) - kout * r"},
        {"c": "dose", "r": "kin / kout"},
        {"kin": 40, "kout": 0.4, "imax": 0.85, "ic50": 3},
        HOURS,
        {"dose": [5, 50]},
    ),
    "logistic growth": Case(
        "n", {"n": "r * n * (1 - n / K)"}, {"n": "n0"}, {"r": 2e-4, "K": 2e9, "n0": 1e7}, np.linspace(2e3, 5e4, 25)
    ),
    "Gompertz growth": Case(
        "n", {"n": "r * n * log(K / n)"}, {"n": "n0"}, {"r": 0.1, "K": 2500, "n0": 40}, np.linspace(0, 50, 20)
    ),
    "Monod": Case(
        "where(kind == 'cells', x, s)",
        {"x": "mu * s / (ks + s) * x", "s": "-mu / Y * s / (ks + s) * x"},
        {"x": "x0", "s": 10},
        {"mu": 0.5, "ks": 2, "Y": 0.5, "x0": 0.2},
        np.linspace(0, 14, 15),
        {"kind": ["cells", "sugar"]},
    ),
    "order of reaction": Case(
        "a", {"a": "-k * a**n"}, {"a": "a0"}, {"k": 30, "n": 1.6, "a0": 0.002}, np.linspace(0, 12, 20)
    ),
    "Arrhenius": Case(
        "a",
        {"a": "-A * exp(-E / (8.314 * T)) * a"},
        {"a": 1},
        {"A": 2e7, "E": 50000},
        HOURS,
        {"T": [300, 315, 330]},
    ),
    "signed rate and baseline": Case(
        "base + u", {"u": "k * u"}, {"u": "u0"}, {"k": -0.3, "u0": -40, "base": 295}, np.linspace(0, 15, 20)
    ),
    "Hill switch": Case(
        "p",
        {"m": "1 - 0.2 * m", "p": "v * m**h / (K**h + m**h) - d * p"},
        {},
        {"v": 50, "h": 3, "K": 2.5, "d": 0.5},
        np.linspace(0.5, 20, 40),
    ),
    "threshold": Case(
        "u",
        {"u": "where(u < limit, fast, slow) * (100 - u)"},
        {"u": 20},
        {"limit": 60, "fast": 0.3, "slow": 0.05},
        np.linspace(0, 20, 30),
    ),
    "SIR": Case(
        "i",
        {"s": "-beta * s * i", "i": "beta * s * i - gamma * i"},
        {"s": 1e6, "i": "i0"},
        {"beta": 4e-7, "gamma": 0.15, "i0": 20},
        np.arange(2.0, 90, 3),
    ),
    "damped oscillator": Case(
        "x",
        {"x": "v", "v": "-k * x - c * v"},
        {"x": "x0", "v": "v0"},
        {"k": 9, "c": 0.3, "x0": -1, "v0": 2},
        np.linspace(0, 15, 80),
    ),
    "pendulum": Case(
        "x", {"x": "v", "v": "-k * sin(x) - c * v"}, {"x": "x0"}, {"k": 9, "c": 0.2, "x0": 2}, np.linspace(0, 12, 60)
    ),
    "Lotka-Volterra": Case(
        "where(kind == 'hare', h, l)",
        {"h": "a * h - b * h * l", "l": "d * h * l - c * l"},
        {"h": "h0", "l": "l0"},
        {"a": 0.55, "b": 0.028, "c": 0.8, "d": 0.024, "h0": 34, "l0": 6},
        np.arange(21.0),
        {"kind": ["hare", "lynx"]},
    ),
    "FitzHugh-Nagumo": Case(
        "v",
        {"v": "c * (v - v**3 / 3 + r)", "r": "-(v - a + b * r) / c"},
        {"v": -1, "r": 1},
        {"a": 0.2, "b": 0.2, "c": 3},
        np.linspace(0, 20, 60),
    ),
    "Robertson (stiff)": Case(
        "a",
        {"a": "-k1 * a + k3 * b * c", "b": "k1 * a - k3 * b * c - 3e7 * b**2", "c": "3e7 * b**2"},
        {"a": 1},
        {"k1": 0.04, "k3": 1e4},
        np.geomspace(0.5, 1e4, 20),
    ),
}


def main(count=5, part=""):
    warnings.simplefilter("ignore", nlinfer.errors.NlinferWarning)
    print(f"{'system':30} {'found':>7} {'seconds':>8} {'at most':>8}")
    for name, case in CASES.items():
        if part not in name:
            continue
        found, seconds = 0, []
        for seed in range(int(count)):
            data = case.simulate(np.random.default_rng(seed))
            best = case.model(data, start=case.truth).fit().objective
            began = time.process_time()
            res = case.model(data).fit()
            seconds.append(time.process_time() - began)
            found += res.objective <= best * (1 + 1e-4)
        print(f"{name:30} {found:>3}/{count:<3} {np.median(seconds):8.2f} {max(seconds):8.2f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
