"""Time and memory as the rows grow, in memory and on Dask.

Run ``python tests/benchmarks/scale.py memory`` or ``... dask [rows]``. The second fills a temporary folder.
"""

import resource
import sys
import tempfile
import time
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

import nlinfer
from nlinfer.core import partitions
from nlinfer.samples import partitioned

MILLION = 10**6
RIGHT = "x + z + site"
MODELS = {
    "ols": f"y ~ {RIGHT}",
    "ols_sqrt": f"y ~ {RIGHT}",
    "poisson": f"n ~ {RIGHT}",
    "logit": f"I(n > 1) ~ {RIGHT}",
    "lad": f"y ~ {RIGHT}",
    "nls": "y ~ a + b * exp(k * x)",
}


def rows(seed, n=MILLION):
    rng = np.random.default_rng(seed)
    x, z, site = rng.normal(size=n), rng.normal(size=n), rng.integers(0, 8, n)
    mean = np.exp(0.3 * x + 0.1 * z + 0.05 * site)
    labels = pd.Categorical.from_codes(site, list("abcdefgh"))
    return pd.DataFrame({"y": mean + rng.normal(size=n), "n": rng.poisson(mean), "x": x, "z": z, "site": labels})


def seconds(name, data):
    start = time.perf_counter()
    res = getattr(nlinfer, name)(MODELS[name], data).fit()
    assert res.converged
    assert res.pvalues.notna().all()
    return time.perf_counter() - start


def memory():
    print("| Model | 1e6 rows, s | 1e7 rows, s | Growth | Peak memory over the design's |\n|---|--:|--:|--:|--:|")
    small, large = rows(0), rows(1, 10 * MILLION)
    for name in MODELS:
        short, long = (min(seconds(name, data) for _ in range(3)) for data in (small, large))
        tracemalloc.start()
        seconds(name, large)
        share = tracemalloc.get_traced_memory()[1] / (8 * len(large) * (3 if name == "nls" else 10))
        tracemalloc.stop()
        print(f"| {name} | {short:.2f} | {long:.2f} | {long / short:.1f} | {share:.2f} |", flush=True)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def dask(count="1e8"):
    passes, compute = [], partitions.compute
    partitions.compute = partitioned.compute = lambda *arguments: passes.append(1) or compute(*arguments)
    workers = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with tempfile.TemporaryDirectory() as folder, Client(**workers) as client:
        dd.from_map(rows, range(int(float(count)) // MILLION), meta=rows(0, 0)).to_parquet(folder)
        print("| Model | Passes | Seconds | Largest process so far, MB |\n|---|--:|--:|--:|")
        for name in MODELS:
            passes.clear()
            took = seconds(name, dd.read_parquet(folder))
            largest = max(peak_megabytes(), *client.run(peak_megabytes).values())
            print(f"| {name} | {len(passes)} | {took:.0f} | {largest:.0f} |", flush=True)


if __name__ == "__main__":
    {"memory": memory, "dask": dask}[sys.argv[1]](*sys.argv[2:])
