"""Censored values, against their likelihood written out for SciPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import nlinfer
from nlinfer.errors import DataError, DataWarning, EstimationWarning, InputError


def draw(rows=80, low=2.0, high=6.0):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"t": rng.uniform(0, 4, rows), "w": rng.uniform(0.5, 2, rows), "lab": np.arange(rows) % 10})
    y = 8 * np.exp(-0.5 * data.t) + 0.7 * rng.normal(size=rows) / np.sqrt(data.w)
    return data.assign(y=y.clip(low, high), side=1 * (y > high) - (y < low))


def line(t, a, b):
    return a + b * t


def decay(t, a, k):
    return a * np.exp(-k * t)


def root(t, a, b):
    return np.sign(a + b * t) * 10 * (np.sqrt(0.2 * np.abs(a + b * t) + 1) - 1)


DATA = draw()
MODELS = {
    line: lambda data: nlinfer.ols("y ~ t", data, censored="side", weights="w"),
    root: lambda data: nlinfer.ols_sqrt("y ~ t", data, bound=10, censored="side", weights="w"),
    decay: lambda data: nlinfer.nls("y ~ a * exp(-k * t)", data, censored="side", weights="w"),
}


def log_likelihoods(mean, point, data=DATA):
    sd = point[2] / np.sqrt(data.w)
    z = (data.y - mean(data.t, *point[:2])) / sd
    return np.where(data.side == 0, stats.norm.logpdf(z) - np.log(sd), stats.norm.logcdf(-data.side * z))


@pytest.mark.parametrize("mean", MODELS)
def test_the_fit_and_its_errors_are_those_of_the_joint_likelihood(mean):
    res = MODELS[mean](DATA).fit(cov_type="nonrobust")
    point = np.r_[res.params, res.nuisance]
    scores = approx_fprime(point, lambda at: log_likelihoods(mean, at), centered=True)
    bread = np.linalg.inv(-approx_hess(point, lambda at: log_likelihoods(mean, at).sum()))
    assert_allclose(scores.sum(0), 0, atol=1e-5)
    assert_allclose([res.llf, res.aic], np.array([1, -2]) * log_likelihoods(mean, point).sum() + [0, 6])
    assert_allclose(res.bse**2, np.diag(bread)[:2] * 80 / 78, rtol=1e-4)
    for cluster, units in ((None, scores), ("lab", pd.DataFrame(scores).groupby(DATA.lab).sum().to_numpy())):
        sandwich = np.diag(bread @ units.T @ units @ bread)[:2]
        assert_allclose(res.get_robustcov_results("HC0", cluster=cluster).bse ** 2, sandwich, rtol=1e-4)


@pytest.mark.parametrize("mean", [line, decay])
def test_a_ratio_test_estimates_sigma_afresh(mean):
    res = MODELS[mean](DATA).fit()
    held = 0.8 * res.params.iloc[1]
    best = optimize.minimize(lambda at: -log_likelihoods(mean, [at[0], held, np.exp(at[1])]).sum(), [6, 0])
    assert_allclose(res.lr_test(f"{res.params.index[1]} = {held}").statistic, 2 * (res.llf + best.fun), rtol=1e-6)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC2"])
def test_nothing_censored_is_least_squares(cov_type):
    data = draw(low=-99, high=99)
    ours, plain = (
        model.fit(cov_type=cov_type) for model in (MODELS[line](data), nlinfer.ols("y ~ t", data, weights="w"))
    )
    assert_allclose(ours.to_frame(), plain.to_frame(), rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_heavy_censoring_converges_in_any_unit(unit):
    data = draw(400, low=7.5, high=99)
    res, scaled = MODELS[line](data).fit(), MODELS[line](data.assign(y=data.y * unit)).fit()
    assert (data.side != 0).mean() > 0.95
    assert scaled.converged
    assert_allclose([scaled.params, scaled.bse], [res.params * unit, res.bse * unit], rtol=1e-6)


@pytest.mark.parametrize("measured", ["", " ", None, "="])
def test_a_blank_mark_is_a_measured_value(measured):
    marked = DATA.assign(side=DATA.side.map({-1: "<", 0: measured, 1: ">"}))
    assert_allclose(MODELS[line](marked).fit().params, MODELS[line](DATA).fit().params)


def test_what_cannot_be_fitted_is_named():
    with pytest.raises(DataError, match="every value of 'y' is censored"):
        MODELS[line](DATA.assign(side=-1))
    with pytest.raises(DataError, match=r"unknown mark \('BLQ' in row 0"):
        MODELS[line](DATA.assign(side="BLQ"))
    with pytest.raises(DataError, match="sigma has no estimate"):
        MODELS[line](pd.DataFrame({"t": [0, 1, 2, 3], "y": [5, 3, 2, 2], "side": [0, 0, -1, -1], "w": 1})).fit()
    with pytest.raises(InputError, match="'huber'"):
        nlinfer.nls("y ~ a * t", DATA, loss="huber", censored="side")
    res = MODELS[line](DATA).fit()
    for call in (res.simulate, res.heteroskedasticity_test, lambda: res.bootstrap(kind="wild")):
        with pytest.raises(InputError, match="censored"):
            call()


def test_a_level_that_is_all_censored_is_named_and_left_out():
    data = DATA.assign(side=DATA.side.mask(DATA.lab == 3, -1))
    with pytest.warns(DataWarning, match="'lab' is 3"):
        model = nlinfer.ols("y ~ t + C(lab)", data, censored="side")
    with pytest.warns(EstimationWarning, match=r"C\(lab\)\[T.3\].*censored"):
        res = model.fit(cov_type="HC0")
    rest = nlinfer.ols("y ~ t + C(lab)", data[data.lab != 3], censored="side").fit(cov_type="HC0")
    assert res.converged
    assert_allclose([res.params.dropna(), res.bse.dropna()], [rest.params, rest.bse], rtol=1e-5)


def test_the_plot_marks_each_side():
    drawn = MODELS[decay](DATA).fit().plot(interval="prediction").axes[0].collections[:3]
    assert [len(points.get_offsets()) for points in drawn] == [(DATA.side == side).sum() for side in (0, -1, 1)]


@pytest.mark.parametrize("kind", [int, float, str])
def test_ones_at_the_low_end_are_refused(kind):
    data = draw(high=np.inf)
    low = data.side == -1
    with pytest.raises(DataError, match=r"1 marks a value above.*-1 or True.*'>'"):
        nlinfer.ols("y ~ t", data, censored=low.astype(int).astype(kind))
    # Above a limit is below it for the negated response.
    above = nlinfer.ols("y ~ t", data, censored=np.where(low, ">", "")).fit()
    assert_allclose(above.params, -nlinfer.ols("y ~ t", data.assign(y=-data.y), censored=low).fit().params)
    assert nlinfer.ols("y ~ t", data.assign(y=-data.y), censored=low.astype(int).astype(kind)).fit().converged


def test_ones_at_the_low_end_are_refused_on_dask():
    dd = pytest.importorskip("dask.dataframe")
    data = draw(high=np.inf)
    data = data.assign(ones=-data.side, text=np.where(data.side, ">", "="))
    lazy = dd.from_pandas(data, npartitions=3)
    with pytest.raises(DataError, match="1 marks a value above"):
        nlinfer.ols("y ~ t", lazy, censored="ones")
    assert_allclose(*(nlinfer.ols("y ~ t", rows, censored="text").fit().params for rows in (lazy, data)), rtol=1e-6)
