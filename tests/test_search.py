"""The search for starts, the choice among equal fits, awkward optima, and Python functions."""

import ast
import math
import re

import numpy as np
import pandas as pd
import pytest
from benchmarks import starts
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special

import nlinfer
from nlinfer.core import thresholds
from nlinfer.errors import DataError, DataWarning, InputError

quiet = pytest.mark.filterwarnings("ignore::nlinfer.errors.NlinferWarning")


def noise(sd, size, seed=0):
    return np.random.default_rng(seed).normal(0, sd, size)


@pytest.mark.parametrize("name", ["Lactin-2", "two-harmonic variable", "Bazin supernova", "bell-shaped response"])
def test_field_curves(name):
    formula, data, function, truth = starts.field_case(name, 0)
    assert nlinfer.nls(formula, data).fit().objective <= starts.least_squares(function, data, truth) * (1 + 1e-5)


@pytest.mark.parametrize("rate", [0.3, -0.3])
def test_calendar_years_give_the_fit_of_years_since_the_first(rate):
    data = {"year": np.arange(2005, 2020.0), "y": np.exp(rate * np.arange(15) + noise(0.03, 15))}
    raw, shifted = (nlinfer.nls(f"y ~ a * exp(b * {x})", data).fit() for x in ("year", "(year - 2005)"))
    assert_allclose([raw.params.b, raw.bse.b], [shifted.params.b, shifted.bse.b], rtol=1e-5)
    assert 0 < raw.bse.a < np.inf
    assert_allclose(raw.wald_test("a = 0").pvalue, raw.pvalues.a)


@pytest.mark.parametrize(
    ("angle", "value", "alias"), [("2 * pi * k * t", 0.43, 1.57), ("2 * pi * t / k", 2.3, 1 / 1.43)]
)
def test_the_lowest_alias_is_reported_unless_a_start_asks_for_another(angle, value, alias):
    t = np.arange(80.0)
    data = {"t": t, "y": np.sin(eval(angle, {"pi": np.pi, "k": value, "t": t}) + 1) + noise(0.1, 80)}
    formula = f"y ~ a * sin({angle} + phase)"
    assert_allclose(nlinfer.nls(formula, data).fit().params.k, value, rtol=2e-3)
    assert_allclose(
        nlinfer.nls(formula, data, start={"k": alias}, bounds={"k": (0.6, 1.6)}).fit().params.k, alias, 0.01
    )


@quiet
@pytest.mark.parametrize("sign", [1, -1])
def test_peaks_have_opposite_signs_only_if_that_fits_clearly_better(sign):
    def spectrum(x, h1, c1, s1, h2, c2, s2):
        return h1 * np.exp(-0.5 * ((x - c1) / s1) ** 2) + h2 * np.exp(-0.5 * ((x - c2) / s2) ** 2)

    x, truth = np.linspace(0, 10, 60), [sign, 4.2, 1, sign, 5.8, 1]
    formula, signed = "y ~ gaussian(x, h1, c1, s1) + gaussian(x, h2, c2, s2)", 0
    for seed in range(5):
        y = spectrum(x, *truth) + noise(0.04, 60, seed)
        least = 2 * optimize.least_squares(lambda b, y=y: spectrum(x, *b) - y, truth).cost
        res = nlinfer.nls(formula, {"x": x, "y": y}).fit()
        same = (sign * res.params[["h1", "h2"]] > 0).all()
        assert res.objective <= least * (1 + 1e-6 if same else 1 - 2 / 56)
        signed += same
    assert signed >= 4


@pytest.mark.parametrize("arguments", ["ka, CL / V, V", "exp(ka), exp(CL - V), exp(V)", "ka, CL / V, V * size"])
def test_oral_dose_keeps_its_order_however_it_is_written(arguments):
    t = np.tile([0.25, 0.5, 1, 2, 4, 6, 9, 12, 24], 4)
    y = 10 * (np.exp(-0.1 * t) - np.exp(-1.4 * t)) + noise(0.1, 36)
    data = pd.DataFrame({"t": t, "y": y, "size": 2.0, "id": np.arange(4).repeat(9)})
    model = nlinfer.nls(f"y ~ oral_dose(t, 300, {arguments})", data)
    fits, res = model.fit_by("id"), model.fit()
    assert_allclose(fits.params.eval(arguments.split(",")[0]), 1.4, rtol=0.1)
    assert "Another labelling" in " ".join(fits.notes)
    offer = ast.literal_eval(re.search(r"start=(\{.*?\})", " ".join(res.notes))[1])
    other = model.fit(start_params=res.params.to_dict() | offer, maxiter=50)
    assert_allclose(
        [eval(arguments.split(",")[0], vars(np), dict(other.params)), other.objective], [0.1, res.objective], 0.05
    )


def test_negative_doses_and_powers_of_e():
    data = {"x": np.linspace(-9, -5, 20), "y": special.expit(np.linspace(-4, 4, 20)) + noise(0.01, 20)}
    with pytest.raises(DataError, match=r"first in row 0.*10\*\*\(x\).*logistic4_log"):
        nlinfer.nls("y ~ logistic4(x, low, top, mid, hill)", data)
    powered = nlinfer.nls("y ~ logistic4(10**(x), low, top, 10**mid, hill)", data).fit()
    assert_allclose(powered.params, nlinfer.nls("y ~ logistic4_log(x, low, top, mid, hill)", data).fit().params, 1e-6)
    with pytest.warns(DataWarning, match=r"exp\(x\)"):
        nlinfer.nls("y ~ a * e**x", data)


@pytest.mark.parametrize("sd", [0.5, 0.01, 1e-5])
def test_voigt_slopes(sd):
    x, point = np.linspace(-30, 30, 41), np.array([0.3, sd, 0.8])
    mean = nlinfer.nls("y ~ voigt_shape(x - c, s, g)", {"x": x, "y": x}).problem.mean
    slopes = mean.slopes(point[None], x[None], range(3))[1][0]
    for slope, step in zip(slopes, np.diag([1e-5, sd / 2 if sd < 0.1 else 1e-5, 1e-5]), strict=True):
        up, down = (special.voigt_profile(x - c, s, g) for c, s, g in (point + step, point - step))
        assert_allclose(slope, (up - down) / (2 * step.sum()), atol=1e-3 * np.abs(slope).max())


def test_a_squared_parameter_converges_at_zero():
    x = np.linspace(0, 5, 30)
    data = {"x": x, "y": 2 + x + 0.02 * x**2 + noise(0.02, 30)}
    res = nlinfer.nls("y ~ (a + b * x) / (1 + (k * x**2) ** 2)", data).fit()
    assert res.converged
    assert_allclose(res.params[["b", "a"]], np.polyfit(x, data["y"], 1), rtol=1e-6)


@pytest.mark.parametrize("rows", [60, 3000])
def test_a_change_point_is_in_the_best_gap_and_the_rest_is_the_fit_there(rows):
    x = np.sort(np.random.default_rng(1).uniform(0, 10, rows))
    data = pd.DataFrame({"x": x, "y": 1.5 * (x > 4) + noise(0.6, rows)})
    left = np.arange(1, rows)
    explained = (data.y - data.y.mean()).cumsum().to_numpy()[:-1] ** 2 / (left * (rows - left))
    middle = x[explained.argmax() :][:2].mean()
    res = nlinfer.nls("y ~ a + b * (x > c)", data).fit()
    assert_allclose(res.params.c, middle)
    assert res.conf_int().loc["c", 0] < 4 < res.conf_int().loc["c", 1] < 5.5
    function = nlinfer.NLS(data.y, x, lambda x, a, b, c: a + b * (x > c)).fit()
    assert_allclose([function.params, function.bse], [res.params, res.bse], rtol=1e-5)
    sloped = nlinfer.nls("y ~ a + (x > c) * (b + s * (x - c))", data).fit()
    known = nlinfer.nls("y ~ a + (x > c) * (b + s * (x - c))", data, fixed={"c": sloped.params.c}).fit()
    assert_allclose(sloped.bse[["a", "b", "s"]], known.bse, rtol=1e-3)


@quiet
@pytest.mark.parametrize("design", ["shared", "missing", "own"])
def test_a_screen_gives_each_active_compound_its_separate_fit(design, monkeypatch):
    rng = np.random.default_rng(2)
    dose = np.tile(3.0 ** np.arange(-7, 3), (90, 1)) * (rng.uniform(0.5, 2, (90, 1)) if design == "own" else 1)
    active = np.arange(90) % 3 > 0
    y = rng.normal(100 * active[:, None] / (1 + (10 ** rng.uniform(-1.8, -0.5, (90, 1)) / dose) ** 1.1), 3)
    plate = pd.DataFrame({"name": np.arange(90).repeat(10), "dose": dose.ravel(), "y": y.ravel()})
    plate = plate.sample(frac=0.93 if design == "missing" else 1, random_state=0)
    model = nlinfer.nls("y ~ logistic4(dose, bottom, top, ec50, hill)", plate)
    fits = model.fit_by("name")
    monkeypatch.setattr(thresholds, "SHARED_SEARCH_GROUPS", 10**6)
    alone = model.fit_by("name")
    assert_allclose(fits.params[active], alone.params[active], rtol=1e-5)
    assert_allclose(fits.bse[active], alone.bse[active], rtol=1e-4)
    assert (fits.objective < 1.1 * alone.objective).all()
    # No objective is that of rounding noise: extended precision gives it too.
    known = fits.params.dropna().astype(np.longdouble)
    rows = plate.join(known, on="name", how="inner")
    with np.errstate(over="ignore"):
        errors = rows.y - rows.bottom - (rows.top - rows.bottom) / (1 + (rows.ec50 / rows.dose) ** rows.hill)
    assert_allclose((errors.astype(float) ** 2).groupby(rows.name).sum(), fits.objective[known.index], rtol=1e-4)


def test_a_function_stays_within_its_bounds_and_may_raise():
    seen = []

    def decay(x, a, k):
        seen.append((a, k))
        if k > 3:
            raise RuntimeError("too stiff")
        return a * np.exp(-k * x)

    x = np.linspace(0, 5, 20)
    y = 3 * np.exp(-0.7 * x) + noise(0.02, 20)
    res = nlinfer.NLS(y, x, decay, bounds={"a": (1, 10), "k": (0.8, 50)}).fit()
    assert (np.min(seen, 0) >= [1, 0.8]).all()
    assert (np.max(seen, 0) <= [10, 50]).all()
    assert_allclose(res.params, optimize.curve_fit(decay, x, y, [2, 1], bounds=([1, 0.8], [10, 3]))[0], rtol=1e-6)


def test_a_function_is_given_all_its_rows(monkeypatch):
    def level(t, a, k):
        return integrate.odeint(lambda y, _: -k * y, a, t, rtol=1e-11, atol=1e-11)[:, 0]

    monkeypatch.setattr(thresholds, "BLOCK_ROWS", (8, 8))
    t = np.r_[np.linspace(1, 5, 20), np.linspace(2, 6, 14)]
    group = np.repeat([0, 1], [20, 14])
    y = 3 * np.exp(-0.7 * (t - 1 - group)) + noise(0.02, 34)
    expected = [optimize.curve_fit(level, t[group == g], y[group == g], [2, 1])[0] for g in (0, 1)]
    assert_allclose(nlinfer.NLS(y[:20], t[:20], level, start=[2, 1]).fit().params, expected[0], rtol=1e-5)
    fits = nlinfer.NLS(y, t, level, start=[2, 1]).fit_by(group)
    assert_allclose([*fits.params.to_numpy(), fits[1].params], [*expected, expected[1]], rtol=1e-5)


def test_functions_that_cannot_work_are_refused_with_the_reason():
    x = np.linspace(0, 5, 20)
    with pytest.raises(InputError, match="one number at a time"):
        nlinfer.NLS(x, x, lambda x, a, k: a * math.exp(k * x))
    with pytest.raises(DataError, match="KeyError"):
        nlinfer.NLS(x, x, lambda x, a: {}["a"])
