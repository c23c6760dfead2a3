"""Coverage and median width of the default 95% interval for a change point with a jump.

Run ``python tests/benchmarks/levels_change_points.py [replicates]``.
"""

import sys
import warnings

import numpy as np

import nlinfer

#: Rows, the jump in standard deviations, and the ratio of the standard deviations after and before it.
SETTINGS = [(30, 3, 1), (100, 1, 1), (100, 2, 1), (100, 3, 3), (400, 0.5, 1)]


def main(replicates):
    warnings.simplefilter("ignore")
    for rows, jump, ratio in SETTINGS:
        rng, ends = np.random.default_rng(0), []
        for _ in range(replicates):
            x = rng.uniform(0, 10, rows)
            y = rng.normal(jump * (x > 4), np.where(x > 4, ratio, 1))
            ends.append(nlinfer.nls("y ~ where(x < c, a, b)", {"x": x, "y": y}).fit().conf_int().loc["c"])
        low, high = np.transpose(ends)
        covered = np.mean((low <= 4) & (high >= 4))
        print(f"n = {rows}, jump {jump}, SD ratio {ratio}: {covered:.1%}, width {np.nanmedian(high - low):.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
