"""Means from differential equations, against closed forms and SciPy's integrators."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import nlinfer
from nlinfer.errors import InputError

TIMES = np.array([0, 0.3, 0.5, 1, 1, 2, 3, 4, 6, 9, 12])
ORAL = {"ode": {"g": "-ka * g", "c": "ka * g - ke * c"}, "initial": {"g": "dose"}, "time": "t"}
GROWTH = {"ode": {"n": "r * n * (1 - n / K)"}, "initial": {"n": "n0"}, "time": "t"}
LOGISTIC = "K / (1 + (K / n0 - 1) * exp(-r * t))"


def evaluate(model, values):
    """Return a batch's mean and Jacobian, with the parameters in the order of `values`."""
    params = np.column_stack([values[name] for name in model.exog_names]).astype(float)
    with np.errstate(all="ignore"):
        eta, jacobian = model.problem.mean.value_and_jacobian(params, model.problem.rows.whole())
    return eta, jacobian[:, [model.exog_names.index(name) for name in values]]


@pytest.mark.parametrize(
    ("curve", "ode", "initial", "closed", "values"),
    [
        ("c / V", ORAL["ode"], ORAL["initial"], "oral_dose(t, dose, ka, ke, V)", {"ka": 1.5, "ke": 0.2, "V": 9}),
        ("c", {"g": "-k * g", "c": "k * (g - c)"}, {"g": "dose"}, "dose * k * t * exp(-k * t)", {"k": 0.7}),
        ("c", {"c": "dose - k * c"}, {"c": "c0"}, "dose / k + (c0 - dose / k) * exp(-k * t)", {"k": 0.4, "c0": 3}),
        ("c", {"c": "k"}, {}, "k * t", {"k": 2}),
        ("x", {"x": "v", "v": "-w**2 * x"}, {"x": "a"}, "a * cos(w * t)", {"w": 2, "a": 3}),
        ("n", GROWTH["ode"], GROWTH["initial"], LOGISTIC, {"r": 0.8, "K": 1e-9, "n0": 1e-11}),
        ("u", {"u": "a * cos(w * t)"}, {}, "a * sin(w * t) / w", {"a": 1e-12, "w": 2}),
        ("u", {"s": "1", "u": "s**h"}, {}, "t**(h + 1) / (h + 1)", {"h": 0.6}),
        ("u", {"u": "(t > on) * (t < on + 0.01) * a"}, {}, "a * 0.01 * (t > on) + 0 * on", {"on": 5, "a": 2}),
        ("u", {"u": "where(t > lag, -k * u, 0)"}, {"u": 1}, "exp(-k * maximum(t - lag, 0))", {"lag": 1.4, "k": 0.3}),
        ("u", {"u": "where(u < top, a, 1)"}, {}, "minimum(a * t, top + t - top / a)", {"top": 7, "a": 3}),
    ],
)
def test_values_and_slopes_equal_closed_forms(curve, ode, initial, closed, values):
    data = pd.DataFrame({"t": np.tile(TIMES, 2), "dose": np.repeat([5, 2], 11), "y": 0}).sample(frac=1, random_state=0)
    batch = {name: value * np.array([1, 1.1 + 0.1 * j]) for j, (name, value) in enumerate(values.items())}
    eta, jacobian = evaluate(nlinfer.nls(f"y ~ {curve}", data, ode=ode, initial=initial, time="t"), batch)
    expected, slopes = evaluate(nlinfer.nls(f"y ~ {closed}", data), batch)
    size, units = np.abs(expected).max(), np.array(list(values.values()))[:, None]
    assert_allclose(eta, expected, rtol=0, atol=1e-7 * size)
    assert_allclose(jacobian * units, slopes * units, rtol=0, atol=2e-5 * size)


@pytest.mark.parametrize("gap", [0, 1e-12, 1e-7, 1e-3])
def test_rates_that_nearly_coincide_lose_no_accuracy(gap):
    model = nlinfer.nls("y ~ c", pd.DataFrame({"t": TIMES, "dose": 1, "y": 0}), **ORAL)
    eta, jacobian = evaluate(model, {"ka": [1], "ke": [1 + gap]})
    pulse = TIMES * np.exp(-TIMES)
    assert_allclose(eta[0], pulse * (1 - gap * TIMES / 2), atol=1e-8 + gap**2)
    assert_allclose(jacobian[0], [pulse * (1 - TIMES / 2), -pulse * TIMES / 2], atol=1e-6 + gap)


@pytest.fixture
def grown():
    t = np.tile(np.arange(1.0, 13), 2)
    mean = 500 / (1 + 49 * np.exp(-np.repeat([0.7, 0.9], 12) * t))
    return pd.DataFrame({"t": t, "strain": np.repeat(["a", "b"], 12), "n": np.random.default_rng(0).poisson(mean)})


@pytest.mark.parametrize("options", [{}, {"loss": "poisson"}, {"loss": "lad"}, {"params": {"r": "~ strain"}}], ids=str)
def test_a_fit_with_no_start_equals_that_of_the_closed_form(grown, options):
    res = nlinfer.nls("n ~ n", grown, **GROWTH, **options).fit()
    closed = nlinfer.nls(f"n ~ {LOGISTIC}", grown, **options).fit()
    assert res.converged
    assert res.objective == pytest.approx(closed.objective, rel=1e-6)
    assert_allclose(res.params[closed.params.index], closed.params, rtol=1e-4)


def test_follow_ups_and_routes_agree_with_the_closed_form(grown):
    start = {"r": 1, "K": 400, "n0": 5}
    model, closed = nlinfer.nls("n ~ n", grown, start=start, **GROWTH), nlinfer.nls(f"n ~ {LOGISTIC}", grown)
    res, expected, names = pickle.loads(pickle.dumps(model.fit())), closed.fit(), list(start)
    assert_allclose(res.conf_int(method="profile"), expected.conf_int(method="profile").loc[names], rtol=1e-4)
    assert_allclose(res.bootstrap(20).bse, expected.bootstrap(20).bse[names], rtol=1e-4)
    assert_allclose(
        res.inverse_predict(250).iloc[0, :3].tolist(), expected.inverse_predict(250).iloc[0, :3].tolist(), 1e-5
    )
    assert_allclose(model.fit_by("strain").bse, closed.fit_by("strain").bse[names], rtol=1e-4)
    assert_allclose(nlinfer.nls("n ~ n", dd.from_pandas(grown, 2), start=start, **GROWTH).fit().bse, res.bse, 1e-5)


def test_absorption_is_the_faster_rate_unless_a_start_says_otherwise():
    y = np.random.default_rng(1).normal(np.exp(-0.2 * TIMES) - np.exp(-2 * TIMES), 0.01)
    data = pd.DataFrame({"t": TIMES, "dose": 10, "y": y})
    res, flipped = (nlinfer.nls("y ~ c / V", data, start=start, **ORAL).fit() for start in (None, {"ka": 0.1}))
    assert res.params["ka"] > res.params["ke"]
    assert_allclose(flipped.params[["ke", "ka"]], res.params[["ka", "ke"]], rtol=1e-5)
    assert "Another labelling" in res.notes[0]


def test_a_stiff_system_matches_an_implicit_method():
    ode = {"s": "off * c - 1e6 * s * (0.1 - c)", "c": "1e6 * s * (0.1 - c) - (off + kcat) * c"}
    model = nlinfer.nls("y ~ s", pd.DataFrame({"t": np.unique(TIMES), "y": 0}), ode=ode, initial={"s": 5}, time="t")

    def reference(off, kcat):
        def rates(t, y):
            binding = 1e6 * y[0] * (0.1 - y[1]) - off * y[1]
            return [-binding, binding - kcat * y[1]]

        return solve_ivp(rates, (0, 12), [5, 0], "Radau", np.unique(TIMES), rtol=1e-9, atol=1e-11).y[0]

    eta, jacobian = evaluate(model, {"off": [2e6], "kcat": [8]})
    assert_allclose(eta[0], reference(2e6, 8), atol=1e-6)
    assert_allclose(jacobian[0, 1], (reference(2e6, 8.01) - reference(2e6, 7.99)) / 0.02, atol=1e-5)


def test_an_oscillator_is_found_without_a_start():
    t = np.linspace(0, 12, 50)
    x = solve_ivp(lambda t, y: [y[1], -6 * np.sin(y[0]) - 0.2 * y[1]], (0, 12), [2, 0], t_eval=t, rtol=1e-8).y[0]
    data = pd.DataFrame({"t": t, "x": np.random.default_rng(2).normal(x, 0.05)})
    res = nlinfer.nls("x ~ x", data, time="t", ode={"x": "v", "v": "-k * sin(x) - c * v"}, initial={"x": "x0"}).fit()
    assert (abs(res.params - [6, 0.2, 2]) < 4 * res.bse).all()


def test_the_integrator_recovers_from_a_jump_at_a_threshold():
    ode, limits = {"u": "where(u < limit, 0.3, 0.05) * (100 - u)"}, np.linspace(55, 65, 8)
    model = nlinfer.nls("y ~ u", pd.DataFrame({"t": TIMES, "y": 0}), ode=ode, initial={"u": 20}, time="t")
    crossing = np.log(80 / (100 - limits[:, None])) / 0.3
    expected = 100 - 80 * np.exp(-0.3 * np.minimum(TIMES, crossing) - 0.05 * np.maximum(TIMES - crossing, 0))
    assert_allclose(evaluate(model, {"limit": limits})[0], expected, rtol=1e-6)


def test_a_logarithm_keeps_its_digits_far_down_a_decay():
    data = pd.DataFrame({"t": TIMES, "y": 0})
    model = nlinfer.nls("y ~ log(u)", data, ode={"u": "-k * u * (1 + u)"}, initial={"u": 1}, time="t")
    assert_allclose(evaluate(model, {"k": [2.5]})[0][0], -np.log(2 * np.exp(2.5 * TIMES) - 1), atol=1e-6)


def test_a_state_may_begin_at_the_column_that_it_hides():
    data = pd.DataFrame({"t": TIMES, "u": 3, "y": 0})
    model = nlinfer.nls("y ~ u", data, ode={"u": "-k * u"}, initial={"u": "2 * u"}, time="t")
    assert_allclose(evaluate(model, {"k": [0.5]})[0][0], 6 * np.exp(-0.5 * TIMES))


def test_a_solution_that_blows_up_is_nan_from_there_on():
    t = np.linspace(0, 1.5, 12)
    data = pd.DataFrame({"t": t, "y": np.random.default_rng(3).normal(1 / (1 - 0.5 * t), 0.01)})
    res = nlinfer.nls("y ~ u", data, time="t", ode={"u": "k * u**2"}, initial={"u": 1}, start={"k": 5}).fit()
    assert res.params["k"] == pytest.approx(0.5, abs=0.005)
    assert_allclose(res.predict({"t": [1, 3]}), [1 / (1 - res.params["k"]), np.nan], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": None}, "needs time="),
        ({"time": "hours"}, "no column named 'hours'"),
        ({"time": "before"}, "must not be negative"),
        ({"ode": None}, "Pass ode="),
        ({"ode": "r * n"}, "dict by state"),
        ({"ode": {"m": "r * m"}, "initial": None}, "none of the states 'm'"),
        ({"ode": {f"s{i}": "k" for i in range(21)}}, "1 to 20 states"),
        ({"initial": {"m": 1}}, "no state named 'm'"),
        ({"initial": {"n": "t"}}, "cannot use 't'"),
        ({"start": {"n": 1}}, "is a state"),
    ],
)
def test_refusals_give_the_reason(grown, changes, message):
    with pytest.raises(InputError, match=message):
        nlinfer.nls("y ~ n", grown.assign(y=grown.n, before=grown.t - 2).drop(columns="n"), **GROWTH | changes)
