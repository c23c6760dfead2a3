"""One answer by every route: awkward small data go down the paths that large data take, with the sizes shrunk."""

import signal
import sys
import time
import tracemalloc
from collections import defaultdict

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize

import nlinfer
from nlinfer.core import threads, thresholds

pytestmark = pytest.mark.filterwarnings("ignore::nlinfer.errors.NlinferWarning")

ROWS = 1500
SHRUNK = {
    "BLOCK_ENTRIES": 1,
    "BLOCK_ROWS": (173, 173),
    "WARM_START_ROWS": 1,
    "SECANT_ENTRIES": 0,
    "BAND_ROWS": 100,
    "CURVE_BAND_ROWS": 500,
    "HELD_ROWS": 300,
    "SEARCH_ROWS": (60, 200),
    "PROPOSAL_ROWS": 150,
    "BATCH_ROWS": 4 * ROWS,
    "RESAMPLE_ENTRIES": 1,
    "EXACT_DF_ROWS": 100,
    "EXACT_DF_COST": 0,
    "GATHERED_ENTRIES": 200,
    "COPIED_FOLD_ROWS": 100,
}
CURVE = "y ~ a + b * exp(k * x)"
MODELS = {
    "ols": lambda data: nlinfer.ols("y ~ x + g", data),
    "ols_sqrt": lambda data: nlinfer.ols_sqrt("y ~ x + g", data, bound=100),
    "lad": lambda data: nlinfer.lad("y ~ x + g", data),
    "quantreg": lambda data: nlinfer.quantreg("y ~ x + g", data, q=0.313),
    "poisson": lambda data: nlinfer.poisson("n ~ x + g", data),
    "logit": lambda data: nlinfer.logit("hit ~ x + g", data),
    "gamma": lambda data: nlinfer.glm("y ~ x + g", data, family="gamma"),
    "inverse gaussian": lambda data: nlinfer.glm("y ~ x + g", data, family="inverse_gaussian"),
    "negbin": lambda data: nlinfer.negbin("I(n * (1 + firm % 3)) ~ x + g", data),
    "probit": lambda data: nlinfer.probit("hit ~ x + g", data),
    "firth": lambda data: nlinfer.logit("hit ~ x + g", data, firth=True),
    "rlm": lambda data: nlinfer.rlm("y ~ x + g", data),
    "censored": lambda data: nlinfer.ols(
        "y ~ x + g", data.assign(y=data.y.clip(2.5), low=data.y < 2.5), censored="low"
    ),
    "nls": lambda data: nlinfer.nls(CURVE, data),
    "nls lad": lambda data: nlinfer.nls(CURVE, data, loss="lad"),
    "nls huber": lambda data: nlinfer.nls(CURVE, data, loss="huber"),
}
ROBUST = ["lad", "quantreg", "nls lad", "nls huber"]


def awkward(kind, seed=0, rows=ROWS):
    """Rows sorted by a factor whose last level is rare, and then by x. One level's median is not unique."""
    rng = np.random.default_rng(seed)
    counts = [rows // 2 - 1, rows - rows // 2 - 12, 13]
    data = pd.DataFrame({"g": np.repeat(list("abc"), counts), "x": rng.normal(size=rows)})
    data = data.sort_values(["g", "x"], ignore_index=True)
    data["y"] = 1 + 2 * np.exp(0.5 * data.x) + 0.3 * rng.normal(size=rows)
    data["n"] = rng.poisson(np.exp(0.5 + 0.3 * data.x))
    data["hit"] = 1 * (rng.random(rows) < 1 / (1 + np.exp(-data.x)))
    data["firm"] = rng.integers(30, size=rows)
    if kind.startswith("no events"):
        data.loc[data.g == kind[-1], ["n", "hit"]] = 0
    elif kind == "outliers":
        data.loc[rng.choice(rows - 13, rows // 20, replace=False), "y"] = 1e20
    elif kind == "far row":
        data.loc[17, ["x", "n", "hit"]] = 9999, 0, 0
    elif kind == "ties":
        data["y"], data["x"] = data.y.round(), data.x.round()
        data.loc[5, "y"] = 1e15
    elif kind == "extreme units":
        data["x"] *= 1e-9
        data[["y", "n"]] *= 1e-12
    return data


CASES = [
    *((model, "sorted") for model in MODELS),
    *((model, f"no events in {level}") for model in ("poisson", "logit") for level in "ac"),
    *((model, "outliers") for model in ROBUST),
    *((model, "far row") for model in ("ols", "poisson", "logit")),
    *((model, "extreme units") for model in ("ols", "lad", "poisson", "logit", "nls", "nls huber")),
    *((model, "no events in c") for model in ("negbin", "probit", "firth")),
    *((model, "extreme units") for model in ("gamma", "inverse gaussian")),
    ("lad", "ties"),
]


@pytest.fixture
def shrunk(monkeypatch):
    def shrink():
        for name, value in SHRUNK.items():
            monkeypatch.setattr(thresholds, name, value)

    with dask.config.set(scheduler="threads", num_workers=2):
        yield shrink


def answer(fit):
    assert fit.converged
    return pd.concat([fit.params, fit.bse, fit.df_inference], axis=1).to_numpy(), fit.objective


def scrambled(data, partitions=4, seed=0):
    """A Dask frame whose partitions come back in another order each time that they are computed."""
    streams = defaultdict(lambda: np.random.default_rng(seed))
    return dd.from_pandas(data, npartitions=partitions).map_partitions(
        lambda part: part.sample(frac=1, random_state=streams[part.index[0]]), meta=data[:0]
    )


def batched(make, data, **options):
    """The fit as one of several groups, beside others of different lengths."""
    others = [awkward("sorted", seed, rows).assign(part=seed) for seed, rows in ((1, 1450), (2, 1400), (3, 800))]
    fits = make(pd.concat([data.assign(part=0), *others], ignore_index=True)).fit_by("part", **options)
    assert fits.converged[0]
    return np.column_stack([fits.params.loc[0], fits.bse.loc[0], fits.df_inference.loc[0]]), fits.objective[0]


ROUTES = {
    "blocked": lambda make, data, **options: answer(make(data).fit(**options)),
    "shuffled": lambda make, data, **options: answer(make(data.sample(frac=1, random_state=1)).fit(**options)),
    "batched": batched,
    "partitioned": lambda make, data, **options: answer(make(scrambled(data)).fit(**options)),
}


def assert_same(found, expected):
    assert_allclose(found[0][:, 0], expected[0][:, 0], rtol=1e-5, atol=1e-9 * np.nanmax(np.abs(expected[0][:, 1])))
    assert_allclose(found[0][:, 1], expected[0][:, 1], rtol=1e-4)
    assert_allclose(found[0][:, 2], expected[0][:, 2], rtol=0.02)  # light rows enter the df through a bound
    assert_allclose(found[1], expected[1], rtol=1e-8)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("model", "kind"), CASES)
def test_every_route_gives_the_answer_of_the_whole(model, kind, route, shrunk):
    data = awkward(kind)
    whole = answer(MODELS[model](data).fit())
    shrunk()
    assert_same(ROUTES[route](MODELS[model], data), whole)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("model", "kind"), [("ols", "sorted"), ("poisson", "no events in c"), ("lad", "outliers")])
def test_clusters_follow_their_rows(model, kind, route, shrunk):
    data = awkward(kind)
    whole = answer(MODELS[model](data).fit(cluster="firm"))
    shrunk()
    assert_same(ROUTES[route](MODELS[model], data, cluster="firm"), whole)


@pytest.mark.parametrize("route", ["blocked", "batched"])
def test_serial_errors_take_their_lags_from_their_own_rows(route, shrunk):
    data = awkward("sorted", rows=1100)  # its neighbours in a batch mostly take one lag more
    whole = answer(MODELS["ols"](data).fit(cov_type="HAC"))
    shrunk()
    assert_same(ROUTES[route](MODELS["ols"], data, cov_type="HAC"), whole)


# ---- The answer of the whole is the right one


@pytest.mark.parametrize("options", [{}, {"tol": 1e-3}, {"start_params": [0, 0, -900, 0]}, {"method": "bfgs"}], ids=str)
@pytest.mark.parametrize(("model", "response"), [("poisson", "n"), ("logit", "hit")])
def test_separation_leaves_the_fit_of_the_other_rows(model, response, options):
    data = awkward("no events in c")
    rest = getattr(smf, model)(f"{response} ~ x + g", data.query("g != 'c'")).fit(disp=0)
    res = MODELS[model](data).fit(**options)
    assert res.converged
    assert res.params.isna().to_dict() == {"Intercept": False, "g[T.b]": False, "g[T.c]": True, "x": False}
    assert_allclose(res.params[rest.params.index], rest.params, atol=1e-3)
    assert_allclose(res.fittedvalues[data.g == "c"], 0, atol=1e-200)
    slope = rest.get_margeff().margeff[-1] * (data.g != "c").mean()
    assert_allclose(res.get_margeff().margeff["x"], slope, rtol=1e-2)
    assert res.get_margeff().margeff_se.notna().to_dict() == {"x": True, "g[T.b]": True, "g[T.c]": False}


def separable(x, y):
    """Count the rows that a linear program over all of them can separate."""
    signed, count = x * (2 * y - 1)[:, None], len(y)
    bounds = [(None, None)] * x.shape[1] + [(0, 1)] * count
    cost = np.r_[np.zeros(x.shape[1]), -np.ones(count)]
    return round(-optimize.linprog(cost, np.c_[-signed, np.eye(count)], np.zeros(count), bounds=bounds).fun)


@pytest.mark.parametrize("maxiter", [0, 2, None])
def test_separated_rows_are_those_of_the_linear_program(maxiter):
    rng, found = np.random.default_rng(0), []
    for _ in range(60):
        x = np.c_[np.ones(14), rng.integers(-2, 3, (14, 2)), rng.random(14) < 0.2] * [1, 1e-6, 1e5, 1]
        y = 1 * (rng.random(14) < 1 / (1 + np.exp(-2e6 * x[:, 1])))
        estimate = nlinfer.Logit(y, x).fit(maxiter=maxiter).estimate
        found.append(np.count_nonzero(np.abs(x @ estimate.separating[0]) > 0.5))
        assert found[-1] == separable(x / np.maximum(np.abs(x).max(0), 1e-9), y)
    assert {0, 14} < set(found)


def test_strong_effects_are_not_separation():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=200), -400, 400]
    y = 1 * (rng.random(202) < 1 / (1 + np.exp(-np.clip(3 * x, -50, 50))))
    expected = sm.Logit(y[:200], sm.add_constant(x[:200])).fit(disp=0).params
    assert_allclose(nlinfer.logit("y ~ x", {"x": x, "y": y}).fit().params, expected)


@pytest.mark.parametrize("small", ["n ~ x", "n ~ g", "n ~ 1"])
def test_fits_under_separation_are_nested(small):
    data = awkward("no events in c")
    fits = [nlinfer.poisson(formula, data).fit(cov_type="nonrobust") for formula in ("n ~ x + g", small)]
    theirs = [smf.glm(formula, data, family=sm.families.Poisson()).fit() for formula in ("n ~ x + g", small)]
    test = fits[0].lr_test(fits[1])
    assert test.df_num == theirs[1].df_resid - theirs[0].df_resid
    assert_allclose(test.statistic, theirs[1].deviance - theirs[0].deviance, rtol=1e-6)
    assert fits[0].df_resid == theirs[0].df_resid


@pytest.mark.parametrize("counts", [[3, 0, 5, 9], [0, 4, 5, 9], [1, 1, 1, 1], [0, 1, 1, 0], [7e8, 0, 2, 1]])
def test_a_saturated_table_converges(counts):
    res = nlinfer.poisson("n ~ a * b", {"n": counts, "a": list("ppqq"), "b": list("rsrs")}).fit()
    assert res.converged
    assert_allclose(res.fittedvalues, counts, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("model", [*ROBUST, "lasso", "svr"])
def test_how_far_an_outlier_lies_does_not_matter(model):
    data = awkward("outliers", rows=300)
    found = []
    for code in (500, 1e9, 1e20):
        rows = data.replace({"y": {1e20: code}})
        if model == "lasso":
            found.append(MODELS["lad"](rows).fit_regularized(0.01).params)
        elif model == "svr":
            found.append(nlinfer.svr("y ~ x", rows).fit().predict(data[::30]))
        else:
            res = MODELS[model](rows).fit()
            restriction = f"{res.params.index[-1]} = {res.params.iloc[-1] + res.bse.iloc[-1]}"
            found.append([*res.params, *res.bse, res.lr_test(restriction).pvalue])
            assert res.resid.max() == pytest.approx(code, rel=0.1)
    assert_allclose(found[1:], found[:1] * 2, rtol=1e-3)


def test_outliers_do_not_set_the_spacing_of_ties():
    data = awkward("sorted", rows=300).assign(y=lambda rows: 1.0 * (rows.y > 3))
    errors = [MODELS["lad"](data.assign(y=data.y.mask(data.index == 5, code))).fit().bse for code in (4, 1e9)]
    assert_allclose(errors[1], errors[0], rtol=0.05)


def test_ties_are_counted_in_all_rows(shrunk):
    """Two responses in a hundred lie between the common values, and a sample may miss them."""
    data = awkward("sorted")
    data["y"] = data.y.round() + (data.index % 50 == 0) * (data.index % 7 - 3) / 20
    whole = answer(nlinfer.lad("y ~ g", data).fit())
    shrunk()
    assert_same(answer(nlinfer.lad("y ~ g", data).fit()), whole)


def test_a_level_that_is_truly_far_away_is_not_fenced():
    data = awkward("sorted")
    shifted = data.assign(y=data.y + 1e9 * (data.g == "c"))
    near, far = (MODELS["lad"](rows).fit().params for rows in (data, shifted))
    assert_allclose(far - [0, 0, 1e9, 0], near, atol=1e-5)


@pytest.mark.parametrize("start", [{"b": 1.1, "h": 15, "c": 41.301, "s": 0.0026}, None], ids=["start", "search"])
def test_a_sample_does_not_lose_a_narrow_peak(start):
    x = np.linspace(0, 100, 100_000)
    y = 1 + 20 * np.exp(-0.5 * ((x - 41.3) / 0.002) ** 2) + np.random.default_rng(0).normal(size=len(x))
    res = nlinfer.nls("y ~ b + gaussian(x, h, c, s)", {"x": x, "y": y}, start=start).fit()
    assert_allclose(res.params, [1, 20, 41.3, 0.002], rtol=0.1)
    assert not any("searched" in note for note in res.notes)


def test_a_wrong_prediction_past_the_clip_still_costs():
    data = awkward("far row")
    res = MODELS["logit"](data).fit(start_params=[0, 0, 0, 1])
    assert_allclose(res.history.objective[0], 2 * np.logaddexp(0, data.x * (1 - 2 * data.hit)).sum())
    assert_allclose(res.params, smf.logit("hit ~ x + g", data).fit(disp=0).params, rtol=1e-5)


@pytest.mark.parametrize("right", ["0 + k + x", "0 + g + x", "0 + x"])
def test_a_constant_is_judged_from_all_rows(right, shrunk):
    data = awkward("sorted", rows=6000).assign(k=lambda rows: 1.0 * (rows.index != 77))
    shrunk()
    ours, theirs = nlinfer.ols(f"y ~ {right}", data).fit(), smf.ols(f"y ~ {right}", data).fit()
    assert_allclose([ours.df_model, ours.rsquared], [theirs.df_model, theirs.rsquared])


@pytest.mark.parametrize("model", ["ols", "poisson", "lad"])
def test_cross_validation_does_not_depend_on_order_or_blocks(model, shrunk):
    data = awkward("sorted", rows=400)
    whole = MODELS[model](data).fit_regularized(folds=3)
    shrunk()
    shuffled = MODELS[model](data.sample(frac=1, random_state=0)).fit_regularized(folds=3)
    assert_allclose(shuffled.cv.index, whole.cv.index, rtol=1e-6)
    assert_allclose(shuffled.cv.loss, whole.cv.loss, rtol=1e-3)


# ---- Dask


@pytest.mark.parametrize("how", ["scrambled", "merge", "shuffle", "sort", "filter", "parquet", "other columns"])
def test_two_dask_fits_are_paired_within_one_graph(how, shrunk, tmp_path):
    data = awkward("no events in c").assign(id=np.arange(ROWS))
    lazy = dd.from_pandas(data, npartitions=4)
    if how == "parquet":
        lazy.to_parquet(tmp_path)
    frame = {
        "merge": lambda: lazy.drop(columns="n").merge(scrambled(data[["id", "n"]]), on="id"),
        "shuffle": lambda: lazy.shuffle("firm"),
        "sort": lambda: lazy.sort_values("x"),
        "filter": lambda: dd.concat([lazy, lazy.assign(id=-1)]).query("id >= 0"),
        "parquet": lambda: dd.read_parquet(tmp_path),
    }.get(how, lambda: scrambled(data))()

    def test(large, small):
        fit = nlinfer.poisson("n ~ x + g", large).fit(cluster="firm")
        return [*fit.bse.dropna(), fit.lr_test(nlinfer.poisson("n ~ g", small).fit()).pvalue]

    assert_allclose(test(frame, frame[["n", "g"]] if how == "other columns" else frame), test(data, data), rtol=1e-5)


def test_dask_fits_of_different_data_are_not_paired(shrunk):
    data = awkward("sorted")
    large = nlinfer.ols("y ~ x + g", dd.from_pandas(data, npartitions=2)).fit()
    with pytest.raises(nlinfer.errors.InputError, match="same responses"):
        large.lr_test(nlinfer.ols("y ~ x", dd.from_pandas(data.assign(y=-data.y), npartitions=2)).fit())


def test_categories_that_differ_between_partitions_stay_a_factor(shrunk):
    data = awkward("sorted").assign(site=np.arange(ROWS) // 400)
    lazy = dd.from_pandas(data, npartitions=4).astype({"site": "category"})
    expected = smf.ols("y ~ site", data.astype({"site": "category"})).fit().params
    assert nlinfer.ols("y ~ site", lazy).fit().params.to_dict() == pytest.approx(expected.to_dict())


# ---- Growth, and the caller's process


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_of_clustered_groups_is_linear_in_the_rows():
    def fit(rows):
        position = np.arange(rows)
        data = {"y": np.random.default_rng(0).normal(size=rows), "group": position // 8, "pair": position // 2}
        return peak_bytes(lambda: nlinfer.ols("y ~ 1", data).fit_by("group", cluster="pair"))

    assert fit(20_000) < 20 * fit(2000)


def test_dominant_units_give_the_exact_degrees_of_freedom(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.integers(40, size=500), "x": rng.normal(size=500), "y": rng.normal(size=500)})
    for cluster in (None, rng.integers(100, size=500)):
        found = []
        for cost in (np.inf, 0):
            monkeypatch.setattr(thresholds, "EXACT_DF_COST", cost)
            found.append(nlinfer.ols("y ~ x + C(g)", data).fit(cluster=cluster).get_prediction().conf_int())
        assert_allclose(np.diff(found[1]), np.diff(found[0]), rtol=2e-3)


def test_the_global_generator_is_left_alone():
    data, before = awkward("sorted", rows=100), np.random.get_state()[1:3]
    nlinfer.svr("y ~ x", data).fit()
    nlinfer.nls(CURVE, data).fit().bootstrap(10)
    np.testing.assert_equal(np.random.get_state()[1:3], before)


def test_progress_needs_no_stderr(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    bar = threads.progress(range(3), 3, "label")
    assert bar.disable
    assert list(bar) == [0, 1, 2]


def test_threads_are_used_when_blas_is_invisible(monkeypatch):
    monkeypatch.setattr(threads, "_libraries", list)
    monkeypatch.setattr(threads.os, "cpu_count", lambda: 3)
    with threads.serial_blas() as workers:
        assert workers == 3


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_an_interrupt_stops_the_running_batches():
    calls = []

    def curve(x, top, half):
        if calls:
            calls.append(None)
            time.sleep(0.002)
        return top * x / (half + x)

    groups = np.repeat(np.arange(40), [30] * 20 + [10] * 20)
    x = np.random.default_rng(0).uniform(0.1, 5, groups.size)
    model = nlinfer.NLS(curve(x, 10, 1) + np.sin(99 * x) / 5, x, curve, start=[1, 50])
    calls.append(None)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        model.fit_by(groups)
    signal.signal(signal.SIGALRM, previous)
    assert len(calls) < 2000  # the whole fit takes 9,800
