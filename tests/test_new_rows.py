"""Limits for new observations, and per-row arguments that are expressions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import nlinfer
from nlinfer.errors import DataError, EstimationWarning, InputError


@pytest.fixture
def standards():
    conc = np.repeat([1, 2, 5, 10, 50, 100, 500, 1000.0], 2)
    return pd.DataFrame({"conc": conc, "y": 0.01 * conc * np.random.default_rng(1).normal(1, 0.05, 16)})


def limits(res, new, **options):
    return res.get_prediction(new, **options).conf_int(obs=True).to_numpy()


# ---- Expressions


def test_each_per_row_argument_may_be_an_expression(frame):
    frame.loc[3, "z"] = np.nan
    written = {"weights": "1 / (1 + z^2)", "exposure": "w + z", "offset": "where(g == 'a', 0.1, 0)", "subset": "x < 1"}
    given = {
        "weights": 1 / (1 + frame.z**2),
        "exposure": frame.w + frame.z,
        "offset": 0.1 * (frame.g == "a"),
        "subset": frame.x < 1,
    }
    res = nlinfer.poisson("count ~ x", frame, **written).fit(cluster="w + 3 * (g != 'b')")
    same = nlinfer.poisson("count ~ x", frame, **given).fit(cluster=frame.w + 3 * (frame.g != "b"))
    assert_allclose(res.to_frame(), same.to_frame())
    assert_allclose(res.predict(frame)[res.fittedvalues.index], same.fittedvalues)
    assert "(w + z) * exp(" in res.model.fitted_equation(res.params)
    with pytest.raises(InputError, match="'w', 'z'"):
        res.predict(frame[["x", "g"]])


def test_expressions_and_limits_on_dask(frame):
    lazy = pytest.importorskip("dask.dataframe").from_pandas(frame.assign(school=frame.index % 12), 3)
    fits = [
        nlinfer.ols("y ~ z", data, weights="(0.5 + z)**3", subset="g != 'a'").fit(cluster="school + 1")
        for data in (lazy, lazy.compute())
    ]
    assert_allclose(*(res.to_frame() for res in fits))
    assert_allclose(*(limits(res, {"z": [0.1, 1.9]}) for res in fits))
    rates = nlinfer.poisson("count ~ x", lazy, exposure="2 * w").fit()
    assert_allclose(rates.predict(lazy).compute(), rates.predict(frame))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("1 / cnoc", "Did you mean 'conc'"),
        ("log(conc - 2)", "not finite.*row 0"),
        ("1 / (conc", "no column"),
        ("__import__('os')", "expression"),
        ("conc == 'a'", "without quotes"),
    ],
)
def test_bad_expressions_are_refused(standards, weights, message):
    with pytest.raises(DataError, match=message):
        nlinfer.ols("y ~ conc", standards, weights=weights)


def test_a_column_named_like_an_expression_is_that_column(standards):
    res = nlinfer.ols("y ~ conc", standards.assign(**{"1/conc": 1.0}), weights="1/conc").fit()
    assert_allclose(res.params, nlinfer.ols("y ~ conc", standards).fit().params)


# ---- Weighted fits


def test_new_rows_follow_the_expression(standards):
    res = nlinfer.ols("y ~ conc", standards, weights="1 / conc**2").fit(cov_type="nonrobust")
    new = pd.DataFrame({"conc": [3, 700.0]})
    peer = sm.WLS(standards.y, sm.add_constant(standards.conc), weights=standards.conc**-2).fit()
    ends = np.vstack([peer.get_prediction([[1, conc]], weights=conc**-2).conf_int(obs=True) for conc in new.conc])
    assert_allclose(limits(pickle.loads(pickle.dumps(res)), new), ends)
    assert_allclose(res.inverse_predict(ends[:, 1]).ci_lower, new.conc, rtol=1e-6)
    assert_allclose(res.inverse_predict(ends[:, 0]).ci_upper, new.conc, rtol=1e-6)


@pytest.mark.parametrize("name", ["ols", "lad", "poisson", "kernel_ridge"])
def test_an_unknown_weight_leaves_the_mean_and_no_limits(frame, name):
    res = getattr(nlinfer, name)("count ~ x", frame, weights="w").fit()
    for new, unknown in (({"x": [0, 1]}, [True, True]), ({"x": [0, 1], "w": [np.nan, 2]}, [True, False])):
        assert res.get_prediction(new).conf_int().notna().all(axis=None)
        with pytest.warns(EstimationWarning, match="weights="):
            assert np.isnan(limits(res, new)[:, 0]).tolist() == unknown


def test_calibration_takes_a_weight_and_a_count_for_each_response(standards):
    res = nlinfer.ols("y ~ conc", standards, weights=standards.conc**-2).fit()
    with pytest.warns(EstimationWarning, match="inverse_predict"):
        assert res.inverse_predict(5).isna().iloc[0].tolist() == [False, True, True, False]
    assert res.inverse_predict(5, replicates=np.inf).notna().all(axis=None)
    each = [res.inverse_predict(5, weights=4e-6, replicates=3), res.inverse_predict(0.1, weights=0.01)]
    assert res.inverse_predict([5, 0.1], weights=[4e-6, 0.01], replicates=[3, 1]).equals(pd.concat(each))
    by_response = nlinfer.ols("y ~ conc", standards, weights="1 / y**2").fit()
    assert by_response.inverse_predict([5, 0.5]).equals(by_response.inverse_predict([5, 0.5], weights=[0.04, 4]))
    for options in ({"replicates": [1, 2, 3]}, {"replicates": [1, 0]}, {"weights": -1}):
        with pytest.raises(InputError):
            res.inverse_predict([5, 0.1], **options)


# ---- A spread that changes


@pytest.mark.parametrize("model", [nlinfer.ols, nlinfer.lad])
@pytest.mark.parametrize("sd", [np.ones_like, np.positive, np.reciprocal, lambda x: np.exp(x / 4)])
def test_limits_approach_the_true_ones(model, sd):
    rng = np.random.default_rng(0)
    x, new = rng.uniform(1, 10, 5000), np.array([1.5, 5, 9.5])
    res = model("y ~ x", {"x": x, "y": rng.normal(2 + 3 * x, sd(x))}).fit()
    assert_allclose(np.ptp(limits(res, {"x": new}), 1), 3.92 * sd(new), rtol=0.12)


def test_limits_ignore_units_and_the_order_of_rows(frame):
    data, new = frame.assign(y=frame.y - 2 * frame.x + 6 * frame.z), {"z": [0.1, 1.9]}
    ends = limits(nlinfer.ols("y ~ z", data).fit(), new)
    assert np.ptp(ends[1]) > 1.5 * np.ptp(ends[0])
    assert_allclose(limits(nlinfer.ols("I(-1e-9 * y) ~ z", data[::-1]).fit(), new), -1e-9 * ends[:, ::-1])


def test_an_outlier_makes_no_trend_in_a_robust_fit():
    x = np.linspace(1, 10, 200)
    y = x + np.random.default_rng(0).normal(size=200)
    y[-3] = 1e8
    assert_allclose(np.ptp(limits(nlinfer.lad("y ~ x", {"x": x, "y": y}).fit(), {"x": [1, 10]}), 1), 3.92, rtol=0.2)


def test_counts_follow_the_better_variance():
    rng = np.random.default_rng(0)
    x, new = rng.uniform(0, 1, 6000), np.array([0.2, 0.95])
    for law in (lambda mean: stats.nbinom(3, 3 / (3 + mean)), lambda mean: stats.nbinom(mean / 4, 0.2)):
        res = nlinfer.poisson("y ~ x", {"x": x, "y": law(np.exp(2 + 3 * x)).rvs(random_state=rng)}).fit()
        assert_allclose(limits(res, {"x": new})[:, 1], law(np.exp(2 + 3 * new)).ppf(0.975), rtol=0.06)


def test_proportions_follow_their_trials():
    rng = np.random.default_rng(0)
    trials = rng.choice([20, 100, 500], 3000)
    res = nlinfer.logit("y ~ 1", {"y": stats.betabinom(trials, 8, 12).rvs(random_state=rng), "n": trials}, trials="n")
    for count in (20, 500):
        expected = np.array(stats.betabinom(count, 8, 12).interval(0.95)) / count
        assert_allclose(limits(res.fit(), {"n": [count]})[0], expected, atol=0.02 + 1 / count)


def test_a_new_cluster_is_covered():
    rng, codes, masses = np.random.default_rng(0), np.arange(4).repeat(10), []
    for _ in range(150):
        y = 0.9**0.5 * rng.normal(size=4)[codes] + 0.1**0.5 * rng.normal(size=40)
        res = nlinfer.ols("y ~ x", {"x": rng.normal(size=40), "y": y}).fit(cluster=codes)
        masses.append(np.diff(stats.norm.cdf(res.get_prediction({"x": [0]}).band()[:, 0])))
    assert 0.925 < np.mean(masses) < 0.975


def test_a_power_from_few_rows_stays_sensible_alone_or_in_groups():
    x = np.tile(np.geomspace(0.1, 30, 7), 12)
    data = pd.DataFrame({"x": x, "y": 10 * x / (2 + x) * np.random.default_rng(0).normal(1, 0.1, 84)})
    data = data.assign(g=data.index // 7).drop([3, 10])
    curve = "y ~ a * x / (k + x)"
    alone = [nlinfer.nls(curve, rows, variance="power").fit() for _, rows in data.groupby("g")]
    assert all(res.converged and 0 < res.nuisance["power"] < 1.5 for res in alone)
    assert_allclose(nlinfer.nls(curve, data, variance="power").fit_by("g").params, [res.params for res in alone], 1e-6)
    with pytest.warns(EstimationWarning, match="cannot identify"):
        redundant = nlinfer.nls("y ~ a * b * x / (k + x)", data[data.g == 2], variance="power").fit()
    assert redundant.converged
    assert_allclose(redundant.nuisance, alone[2].nuisance, rtol=1e-5)
