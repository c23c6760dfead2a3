import os
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from conftest import make_frame
from dask.callbacks import Callback
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import nlinfer
from nlinfer.errors import InputError

RIGHT = "center(x) + poly(z, degree=2) + g"


@pytest.fixture(scope="module")
def data():
    """Missing rows, a partition with no complete row, and a level that only the last partition has."""
    frame = make_frame(60_000, seed=2)
    rng = np.random.default_rng(0)
    frame.loc[59_700:, "g"] = "A late level"
    frame.loc[::97, "x"] = np.nan
    frame.loc[10_000:19_999, "z"] = np.nan
    decay = 5 * np.exp(-1.5 * frame.z) + 1 + 0.2 * rng.normal(size=len(frame))
    return frame.assign(school=rng.integers(40, size=len(frame)), years=rng.uniform(1, 3, len(frame)), decay=decay)


@pytest.fixture(scope="module")
def lazy(data):
    parts = dd.from_pandas(data, npartitions=6)
    return dd.concat([parts.partitions[:3], parts.partitions[0].query("w < 0"), parts.partitions[3:]])


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers:
        yield workers


def agree(spread, whole):
    assert_series_equal(spread.params, whole.params, rtol=1e-7)
    assert_series_equal(spread.bse, whole.bse, rtol=1e-5)
    assert (spread.nobs, spread.model.sample.dropped) == (whole.nobs, whole.model.sample.dropped)


def test_each_model_gives_the_pandas_answer(make, data, lazy):
    spread, whole = (make(RIGHT, frame, weights="w").fit() for frame in (lazy, data))
    agree(spread, whole)
    assert spread.summary().tables[0].data == whole.summary().tables[0].data
    for test in ("wald_test", "lr_test"):
        assert_allclose(getattr(spread, test)("g").statistic, getattr(whole, test)("g").statistic, rtol=1e-5)


def test_clusters_span_partitions(make, data, lazy):
    spread, whole = (make("x + z", frame).fit(cluster="school") for frame in (lazy, data))
    agree(spread, whole)
    assert_allclose(spread.df_inference, whole.df_inference, rtol=1e-5)


@pytest.mark.parametrize("cov_type", ["HC3", "quasi", "HAC"])
def test_other_covariances(cov_type, data, lazy):
    agree(*(nlinfer.poisson("count ~ x", frame, exposure="years").fit(cov_type=cov_type) for frame in (lazy, data)))


@pytest.mark.parametrize("options", [{}, {"loss": "lad"}, {"params": {"a": "~ g"}}, {"variance": "power"}], ids=str)
def test_curves_need_no_start(options, data, lazy):
    agree(*(nlinfer.nls("decay ~ a * exp(-k * z) + c", frame, **options).fit() for frame in (lazy, data)))


def test_nested_fits_compare(data, lazy):
    def statistic(frame):
        small, large = (nlinfer.poisson(f"count ~ {right}", frame).fit() for right in ("x", "x + g"))
        return large.lr_test(small).statistic

    assert_allclose(statistic(lazy), statistic(data), rtol=1e-7)


def test_row_values_stay_lazy(data, lazy):
    spread, whole = (nlinfer.poisson(f"count ~ {RIGHT}", frame, exposure="years").fit() for frame in (lazy, data))
    started = []
    with Callback(start=started.append):
        values = spread.fittedvalues, spread.resid, spread.predict(lazy), whole.predict(lazy, exposure=2)
    assert not started
    expected = whole.fittedvalues, whole.resid, whole.predict(data), whole.predict(data, exposure=2)
    for found, wanted in zip(values, expected, strict=True):
        assert_series_equal(found.compute(), wanted, rtol=1e-7)
    assert_frame_equal(*(fit.get_prediction(data[:5]).summary_frame() for fit in (spread, whole)), rtol=1e-5)
    assert_series_equal(pickle.loads(pickle.dumps(spread)).params, spread.params)


@pytest.mark.parametrize("pilot", [2**18, 2**10], ids=["shuffled", "groups larger than a partition"])
def test_fit_by(pilot, data, lazy, monkeypatch):
    monkeypatch.setattr("nlinfer.core.thresholds.HELD_ROWS", pilot)
    spread, whole = (
        nlinfer.ols_sqrt("y ~ center(x) + z", frame).fit_by("g", cluster="school") for frame in (lazy, data)
    )
    assert_frame_equal(spread.to_frame(), whole.to_frame(), rtol=1e-5)
    assert_series_equal(spread["b"].bse, whole["b"].bse, rtol=1e-5)


def test_penalised_fits(data, lazy):
    assert_series_equal(*(nlinfer.logit("ok ~ x + g", frame).fit_regularized(0.01).params for frame in (lazy, data)))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda lazy: nlinfer.ols("y ~ bs(z, df=4)", lazy),
        lambda lazy: nlinfer.ols("y ~ I(x - x.mean())", lazy),
        lambda lazy: nlinfer.ols("y ~ x", lazy).fit().bootstrap(),
        lambda lazy: nlinfer.ols("y ~ x", lazy).fit().get_influence(),
        lambda lazy: nlinfer.ols("y ~ x", lazy).fit().get_margeff(),
        lambda lazy: nlinfer.ols("y ~ x", lazy).fit().get_prediction(),
        lambda lazy: nlinfer.ols("y ~ x", lazy).fit().get_prediction(lazy),
        lambda lazy: nlinfer.ols("y ~ x", lazy).fit().plot(),
        lambda lazy: nlinfer.ols("y ~ x", lazy, weights=np.ones(60_000)),
        lambda lazy: nlinfer.OLS(lazy.y, lazy[["x"]]),
        lambda lazy: nlinfer.svr("y ~ x", lazy).fit(),
    ],
)
def test_what_would_collect_the_frame_is_refused(attempt, lazy):
    with pytest.raises(InputError, match="Dask"):
        attempt(lazy)


def test_code_that_reads_other_rows_is_refused(lazy):
    with pytest.raises(InputError, match="depends on the other rows"):
        nlinfer.ols("y ~ x.rank()", lazy)


def test_a_fit_makes_few_passes(lazy):
    passes = []
    with Callback(start=passes.append):
        nlinfer.poisson("count ~ x + g", lazy).fit()
    assert len(passes) <= 8


def test_worker_processes(cluster, data, lazy):
    with Client(cluster):
        for model, response in ((nlinfer.poisson, "count"), (nlinfer.lad, "y")):
            agree(*(model(f"{response} ~ {RIGHT}", frame).fit(cluster="school") for frame in (lazy, data)))
        assert_frame_equal(
            *(nlinfer.ols("y ~ x + g", frame[frame.g < "z"]).fit_by("w").params for frame in (lazy, data))
        )


def test_a_worker_dies_during_the_fit(cluster, data, lazy, tmp_path):
    def fragile(part):
        """Kill this worker on one of the reads after the first pass. Its nanny starts another."""
        with (tmp_path / "reads").open("a") as reads:
            reads.write(".")
        if (tmp_path / "reads").stat().st_size > 10 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os._exit(1)
        return part

    with Client(cluster):
        spread = nlinfer.poisson("count ~ x + g", lazy.map_partitions(fragile, meta=lazy._meta)).fit()
    assert (tmp_path / "killed").exists()
    agree(spread, nlinfer.poisson("count ~ x + g", data).fit())


def test_parquet_files_with_their_own_categories(data, tmp_path):
    for i, rows in enumerate(np.array_split(np.arange(len(data)), 3)):
        data.iloc[rows].astype({"g": "category"}).to_parquet(tmp_path / f"{i}.parquet")
    agree(nlinfer.logit("ok ~ x + g", dd.read_parquet(tmp_path)).fit(), nlinfer.logit("ok ~ x + g", data).fit())


def test_a_small_frame(frame):
    small = dd.from_pandas(frame, npartitions=4)
    assert isinstance(nlinfer.lad("y ~ x", small).fit().params, pd.Series)
    agree(*(nlinfer.ols("y ~ x + g", data).fit(cluster="w") for data in (small, frame)))
    for loss in ("lad", "huber"):
        agree(*(nlinfer.nls("y ~ a + exp(k * x)", data, loss=loss).fit() for data in (small, frame)))
