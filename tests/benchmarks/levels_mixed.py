"""How often default 95% intervals cover with random effects, how wide they are, and how often the fits converge.

Run ``python tests/benchmarks/levels_mixed.py [replicates] [part of a cell's name]``. A width is the median, as a
fraction of the true value. "known" is a fitted group's mean, and "new" an observation from a new group.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy import special

import nlinfer

CURVE = "y ~ oral_dose(t, dose, ka, CL / V, V)"
TIMES = np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])


def concentration(t, ka, clearance, volume):
    ke = clearance / volume
    return 4.5 * ka / (volume * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))


def kinetics(rng, groups, sparse):
    """An oral dose with three log-normal effects. A sparse subject has an early, a middle and a late sample."""
    times = np.tile(TIMES, (groups + 1, 1))
    if sparse:
        times = np.column_stack([rng.choice(window, groups + 1) for window in np.split(TIMES, [3, 7])])
    g = np.arange(groups + 1).repeat(times.shape[1])
    own = np.array([1.5, 0.04, 0.46]) * np.exp(rng.normal(size=(groups + 1, 3)) * [0.6, 0.27, 0.15])
    mean = concentration(times.ravel(), *own[g].T)
    data = pd.DataFrame({"g": g, "t": times.ravel(), "dose": 4.5, "mean": mean, "y": rng.normal(mean, 0.7)})
    truth = {"ka": 1.5, "CL": 0.04, "V": 0.46, "sd(log(ka))": 0.6, "sd(log(CL))": 0.27, "sd(log(V))": 0.15}
    model = nlinfer.nls(CURVE, data[g < groups], random="log(ka) + log(CL) + log(V) || g")
    return model, data, truth | {"sd(residual)": 0.7}


def design(rng, groups, rows):
    g = np.arange(groups + 1).repeat(rows)
    return pd.DataFrame({"g": g, "x": rng.normal(size=len(g)), "arm": g % 2})


def slopes(rng, groups, rows):
    data = design(rng, groups, rows)
    effects = rng.multivariate_normal([0, 0], [[1, 0.2], [0.2, 0.25]], groups + 1)[data.g]
    data["mean"] = 1 + data.arm + effects[:, 0] + (1 + effects[:, 1]) * data.x
    data["y"] = rng.normal(data["mean"])
    truth = {"x": 1, "arm": 1, "sd(Intercept)": 1, "sd(x)": 0.5, "corr(Intercept, x)": 0.4, "sd(residual)": 1}
    return nlinfer.ols("y ~ x + arm + (x | g)", data[data.g < groups]), data, truth


def generalised(rng, groups, rows, name):
    data = design(rng, groups, rows)
    eta = 0.5 * data.x + 0.5 * data.arm + 0.8 * rng.normal(size=groups + 1)[data.g]
    data["mean"] = special.expit(eta) if name == "logit" else np.exp(1 + eta)
    data["y"] = rng.binomial(1, data["mean"]) if name == "logit" else rng.poisson(data["mean"])
    model = getattr(nlinfer, name)("y ~ x + arm + (1 | g)", data[data.g < groups])
    return model, data, {"x": 0.5, "arm": 0.5, "sd(Intercept)": 0.8}


CELLS = {
    "curve, 12 rich": lambda rng: kinetics(rng, 12, False),
    "curve, 100 sparse": lambda rng: kinetics(rng, 100, True),
    "ols, 12 rich": lambda rng: slopes(rng, 12, 10),
    "ols, 100 sparse": lambda rng: slopes(rng, 100, 3),
    "logit, 12 rich": lambda rng: generalised(rng, 12, 20, "logit"),
    "logit, 100 sparse": lambda rng: generalised(rng, 100, 3, "logit"),
    "poisson, 12 rich": lambda rng: generalised(rng, 12, 10, "poisson"),
    "poisson, 100 sparse": lambda rng: generalised(rng, 100, 3, "poisson"),
}


def replicate(cell, seed):
    """Return each target's interval and true value, and whether the fit converged."""
    rng = np.random.default_rng(seed)
    model, data, truth = CELLS[cell](rng)
    res = model.fit()
    ends = pd.concat([res.to_frame(), res.variance_components()])[["ci_lower", "ci_upper"]]
    found = {name: (*ends.loc[name], value) for name, value in truth.items()}
    rows = data.groupby("g").sample(random_state=seed).iloc[[0, -1]]
    bands = res.get_prediction(rows).summary_frame().to_numpy()
    found |= {"known": (*bands[0, 2:4], rows["mean"].iloc[0]), "new": (*bands[1, 4:], rows.y.iloc[1])}
    return pd.DataFrame(found, ["low", "high", "truth"]).T.assign(converged=res.converged)


def study(cell, replicates):
    found = pd.concat([replicate(cell, seed) for seed in range(replicates)])
    found["covers"] = 100 * found.truth.between(found.low, found.high)
    found["width"] = (found.high - found.low) / found.truth.abs().mask(found.truth == 0)
    table = found.groupby(level=0, sort=False).agg({"covers": "mean", "width": "median"})
    return table.T.round(2), found.converged.mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore", nlinfer.errors.ConvergenceWarning)
    for name in CELLS:
        if (sys.argv[2] if len(sys.argv) > 2 else "") in name:
            began = time.process_time()
            table, converged = study(name, int(sys.argv[1]) if len(sys.argv) > 1 else 400)
            print(f"{name}: {converged:.1%} converged, in {time.process_time() - began:.0f} s\n{table.to_string()}\n")
