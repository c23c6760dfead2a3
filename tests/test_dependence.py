"""Clusters in several ways, and dependence by time, against statsmodels and their formulas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from panels import SLOPES, both, firms_by_years

import nlinfer
from nlinfer.errors import InputError


@pytest.fixture(scope="module")
def data():
    return firms_by_years()


def test_two_ways_equal_statsmodels(data):
    groups = data[["firm", "year"]].to_numpy()
    theirs = smf.ols("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": groups})
    ours = nlinfer.ols("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert_allclose(ours.cov_params(), theirs.cov_params())
    assert (ours.df_inference == 9).all()


@pytest.mark.filterwarnings("ignore::nlinfer.errors.EstimationWarning")
@pytest.mark.parametrize("cov_type", [None, "CR0"])
def test_two_ways_are_the_same_with_their_own_dummies(data, cov_type):
    ours, theirs = (
        model.fit(cov_type=cov_type, cluster=["firm", "year"])
        for model in both("ols", "y ~ x + z", "firm + year", data)
    )
    assert_allclose(ours.bse, theirs.bse[SLOPES], rtol=1e-6)
    assert_allclose(ours.df_inference, theirs.df_inference[SLOPES], rtol=0.05)


def test_nested_ways_are_the_coarser_one(data):
    model = nlinfer.quantreg("y ~ x", data)
    assert_allclose(
        model.fit(cov_type="CR0", cluster=["firm", "region"]).bse,
        model.fit("interior-point", "CR0", cluster="region").bse,
    )
    joint = nlinfer.quantreg("y ~ x", data, q=[0.3, 0.7]).fit(cluster=["firm", "year"])
    assert (joint.bse > 0).all(axis=None)


def test_several_ways_are_positive_semidefinite():
    board = pd.DataFrame({"a": np.arange(16) // 4, "b": np.arange(16) % 4, "x": np.sin(np.arange(16))})
    model = nlinfer.ols("y ~ x", board.assign(y=(-1) ** (board.a + board.b)))
    assert np.linalg.eigvalsh(model.fit(cov_type="CR0", cluster=["a", "b"]).cov_params()).min() > -1e-15
    assert (model.fit(cluster=["a", "b"]).bse >= 0.999 * model.fit().bse).all()


def test_driscoll_kraay_equals_statsmodels(data):
    settings = {"maxlags": 2, "use_correction": False}
    theirs = smf.ols("y ~ x", data).fit(cov_type="hac-groupsum", cov_kwds={"time": data.year.values - 2000, **settings})
    for time in ("year", 5 * data.year, pd.to_datetime(data.year.astype(str), format="%Y"), data.year / 12):
        ours = nlinfer.ols("y ~ x", data).fit(cov_type="HAC", cov_kwds={"time": time, **settings})
        assert_allclose(ours.bse, theirs.bse)


def test_lags_of_one_series_follow_its_times(data):
    series = data.assign(t=np.arange(len(data)))
    for settings in ({}, {"maxlags": 3}):
        shuffled = nlinfer.ols("y ~ x", series.sort_values("z")).fit(cov_type="HAC", cov_kwds={"time": "t", **settings})
        assert_allclose(shuffled.bse, nlinfer.ols("y ~ x", series).fit(cov_type="HAC", cov_kwds=settings).bse)
    gappy = series[series.z < 0.5]
    res = nlinfer.ols("y ~ x", gappy).fit(cov_type="HAC", cov_kwds={"time": "t", "maxlags": 3})
    influence = np.linalg.pinv(res.model.exog) * res.resid.to_numpy()
    weights = np.maximum(1 - np.abs(np.subtract.outer(*[gappy.t.to_numpy()] * 2)) / 4, 0)
    assert_allclose(res.cov_params(), influence @ weights @ influence.T)


@pytest.mark.filterwarnings("ignore::nlinfer.errors.EstimationWarning")
def test_a_periods_own_dummy_has_no_driscoll_kraay_error(data):
    settings = {"cov_type": "HAC", "cov_kwds": {"time": "year", "maxlags": 1}}
    ours, theirs = (model.fit(**settings) for model in both("ols", "y ~ x", "year", data))
    assert_allclose(theirs.bse.dropna(), ours.bse)


def test_dask_gives_the_same_dependence(data):
    frame = pytest.importorskip("dask.dataframe").from_pandas(data, 3)
    for errors in ({"cluster": ["firm", "year"]}, {"cov_type": "HAC", "cov_kwds": {"time": "year"}}):
        assert_allclose(*(nlinfer.ols("y ~ x", rows).fit(**errors).bse for rows in (frame, data)))
    with pytest.raises(InputError, match="compute"):
        nlinfer.ols("y ~ x | firm", frame)
