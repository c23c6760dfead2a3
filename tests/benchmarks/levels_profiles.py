"""Coverage and widths of curves' default intervals beside Wald's, and the size and power of ``flat_test``.

Run ``python tests/benchmarks/levels_profiles.py [replicates]``. Each setting's replicates are the groups of one
``fit_by``. A missing interval counts as a miss, and a width is the median.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import nlinfer

LOGISTIC, MENTEN = "y ~ logistic4(x, bottom, top, ec50, hill)", "y ~ michaelis_menten(x, top, km)"
DOSES = 10 / 3.0 ** np.arange(10)


def fit(formula, x, y, **options):
    data = pd.DataFrame({"g": np.arange(len(y)).repeat(len(x)), "x": np.tile(x, len(y)), "y": y.ravel()})
    return nlinfer.nls(formula, data, **options).fit_by("g")


def coverage(setting, fits, **truth):
    for name, value in truth.items():
        row = {"setting": setting, "parameter": name}
        for label, method in (("default", None), ("wald", "wald")):
            ends = fits.conf_int(method=method).xs(name, level=1)
            row[label] = 100 * ((ends[0] <= value) & (value <= ends[1])).mean()
            row[f"{label} width"] = (ends[1] - ends[0]).median()
        yield row


def intervals(rng, reps):
    for setting, highest in (("Both plateaus", 1e3), ("Incomplete plateau", 2)):
        x = np.geomspace(1e-3, highest, 8).repeat(3)
        fits = fit(LOGISTIC, x, rng.normal(100 / (1 + 1 / x), 5, (reps, 24)))
        yield from coverage(setting, fits, ec50=1, top=100)
    x = np.geomspace(0.05, 2, 10).repeat(4)
    for setting, q in (("Median curve, t3 errors", 0.5), ("Upper quartile curve", 0.75)):
        y = 100 * x / (1 + x) + 8 * (rng.standard_t(3, (reps, 40)) - stats.t.ppf(q, 3))
        fits = fit(MENTEN, x, y, loss=nlinfer.losses.Quantile(q), start=[100, 1])
        yield from coverage(setting, fits, km=1, top=100)


def flatness(rng, reps):
    for setting, fall in (("Inactive", 0), ("A fall of 3 SD", 12)):
        fits = fit(LOGISTIC, DOSES, rng.normal(100 - fall / (1 + 0.1 / DOSES), 4, (reps, 10)))
        table = fits.flat_test()
        nominal = stats.f.sf(table.statistic, 3, 6)
        yield {"setting": setting, "flat_test": 100 * (table.pvalue < 0.05).mean(), "F": 100 * (nominal < 0.05).mean()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", nlinfer.errors.NlinferWarning)
    replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for study in (intervals, flatness):
        print(pd.DataFrame(study(np.random.default_rng(0), replicates)).round(2).to_string(index=False))
