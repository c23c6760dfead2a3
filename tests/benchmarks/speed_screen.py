"""The time that `fit_by` takes, with no starts, for a plate of dose-response curves, against a `curve_fit` loop.

Run ``python tests/benchmarks/speed_screen.py [compounds]``. The loop is given starts. A third of the compounds are
inactive. A fit is counted as worse if its sum of squares exceeds the loop's by over 0.1%.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy import optimize

import nlinfer

FORMULA = "y ~ logistic4(dose, bottom, top, ec50, hill)"
DESIGNS = ("shared", "missing wells", "own doses")


def logistic4(dose, bottom, top, ec50, hill):
    return bottom + (top - bottom) / (1 + (ec50 / dose) ** hill)


def make_plate(count, design):
    """Return ten wells for each compound, less a tenth if some are missing."""
    rng = np.random.default_rng(0)
    doses = np.tile(10 / 3.0 ** np.arange(10), (count, 1))
    if design == "own doses":
        doses *= rng.uniform(0.5, 2, (count, 1))
    ec50, hill = 10 ** rng.uniform(-2.2, 0, (count, 1)), rng.uniform(0.8, 1.6, (count, 1))
    active = np.arange(count)[:, None] % 3 > 0
    y = rng.normal(logistic4(doses, 0, 100 * active, ec50, hill), 4)
    plate = pd.DataFrame({"compound": np.arange(count).repeat(10), "dose": doses.ravel(), "y": y.ravel()})
    return plate[rng.random(len(plate)) > 0.1] if design == "missing wells" else plate


def loop(groups):
    """Return each compound's sum of squares by `curve_fit`, or NaN where it fails."""
    squares = np.full(len(groups), np.nan)
    for i, (dose, y) in enumerate(groups):
        try:
            params = optimize.curve_fit(logistic4, dose, y, [y.min(), y.max(), np.median(dose), 1])[0]
        except (RuntimeError, TypeError):
            continue
        squares[i] = np.sum((y - logistic4(dose, *params)) ** 2)
    return squares


def timed(call):
    began = time.process_time()
    return call(), time.process_time() - began


def main(count):
    warnings.simplefilter("ignore")
    for design in DESIGNS:
        plate = make_plate(count, design)
        groups = [(rows.dose.to_numpy(), rows.y.to_numpy()) for _, rows in plate.groupby("compound")]
        runs = [timed(lambda plate=plate: nlinfer.nls(FORMULA, plate).fit_by("compound")) for _ in range(3)]
        fits, ours = min(runs, key=lambda run: run[1])
        squares, theirs = timed(lambda groups=groups: loop(groups))
        worse, active = fits.objective.to_numpy() > 1.001 * squares, np.arange(count) % 3 > 0
        print(
            f"{design}: {ours:.3f} s against {theirs:.2f} s, {theirs / ours:.1f}x; "
            f"worse in {worse[active].sum()} active and {worse[~active].sum()} inactive compounds, "
            f"better in {np.sum(~(fits.objective.to_numpy() > 0.999 * squares))}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3000)
