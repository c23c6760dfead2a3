"""Absorbed effects against fits with dummies, and clusters in several ways and by time against their formulas."""

import pickle
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special
from threadpoolctl import threadpool_limits

import nlinfer
from nlinfer.core import thresholds
from nlinfer.errors import DataError, DataWarning, EstimationWarning, FormulaError, InputError

SLOPES = ["x", "z"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"firm": np.arange(40).repeat(10), "year": np.tile(np.arange(2000, 2010), 40)})
    frame = frame.sample(frac=0.85, random_state=0)
    n, effect = len(frame), rng.normal(size=40)[frame.firm] / 2 + rng.normal(size=10)[frame.year - 2000] / 3
    frame = frame.assign(x=rng.normal(size=n) + effect, z=rng.normal(size=n), w=rng.uniform(0.5, 2, n))
    eta = 1 + 0.3 * frame.x - 0.2 * frame.z + effect
    return frame.assign(
        y=eta + rng.normal(size=n),
        count=rng.poisson(frame.w * np.exp(eta)),
        hits=rng.binomial(60, special.expit(eta - 1)),
        trials=60,
        kind=rng.choice(list("abc"), n),
        region=frame.firm % 4,
    )


def both(name, left, terms, data, **options):
    """The model with `terms` absorbed, and with their dummies."""
    cells = {f"f{k}": data.groupby(term.split(":")).ngroup() for k, term in enumerate(terms.split(" + "))}
    dummies = left + "".join(f" + C({name})" for name in cells)
    model = getattr(nlinfer, name)
    return model(f"{left} | {terms}", data, **options), model(dummies, data.assign(**cells), **options)


MODELS = [
    ("ols", "y", {"weights": "w"}),
    ("poisson", "count", {"exposure": "w"}),
    ("logit", "hits", {"trials": "trials"}),
    ("ols_sqrt", "y", {"bound": 30}),
]


@pytest.mark.filterwarnings("ignore::nlinfer.errors.EstimationWarning")
@pytest.mark.parametrize("terms", ["firm", "year + firm + region", "firm + region:year + kind"])
@pytest.mark.parametrize(("name", "response", "options"), MODELS)
def test_fits_equal_those_with_dummies(data, name, response, options, terms):
    absorbed, dummies = both(name, f"{response} ~ x + z", terms, data, **options)
    for errors in [{"cov_type": "HC0"}, {"cov_type": "CR0", "cluster": "year"}, {"cov_type": "HC1"}]:
        ours, theirs = absorbed.fit(**errors), dummies.fit(**errors)
        assert ours.converged
        assert_allclose(ours.params, theirs.params[SLOPES], rtol=1e-6)
        assert_allclose(ours.bse, theirs.bse[SLOPES], rtol=1e-5)
    assert (ours.df_resid, ours.df_model) == (theirs.df_resid, theirs.df_model)
    assert_allclose([ours.llf, ours.aic, ours.rsquared], [theirs.llf, theirs.aic, theirs.rsquared])
    assert_allclose(ours.predict(data[::9]), theirs.fittedvalues[::9], rtol=1e-6, atol=1e-8)
    for hypothesis in ("x = 0.2", "x = -z"):
        assert_allclose(ours.lr_test(hypothesis).statistic, theirs.lr_test(hypothesis).statistic, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "response", "options"),
    [("negbin", "count", {}), ("rlm", "y", {}), ("glm", "w", {"family": "gamma", "link": "inverse"})],
)
def test_other_families_equal_those_with_dummies(data, name, response, options):
    ours, theirs = (
        model.fit(cov_type="HC0") for model in both(name, f"{response} ~ x + z", "year + kind", data, **options)
    )
    assert_allclose(ours.to_frame().iloc[:, :2], theirs.to_frame().loc[SLOPES].iloc[:, :2], rtol=1e-5)
    assert_allclose(ours.nuisance, theirs.nuisance, rtol=1e-5)


@pytest.mark.parametrize(("name", "response", "options"), MODELS[:2])
def test_follow_ups_equal_those_with_dummies(data, name, response, options):
    absorbed, dummies = both(name, f"{response} ~ x + kind", "firm + year", data, **options)
    ours, theirs = absorbed.fit(cov_type="nonrobust"), dummies.fit(cov_type="nonrobust")
    margins = ours.get_margeff().summary_frame()
    assert_allclose(margins, theirs.get_margeff().summary_frame().loc[margins.index], rtol=1e-5, atol=1e-12)
    assert_allclose(ours.means("kind").to_frame().iloc[:, :2], theirs.means("kind").to_frame().iloc[:, :2], rtol=2e-3)
    assert_allclose(ours.conf_int(method="profile").loc["x"], theirs.derive("x", method="profile").iloc[0, -2:], 1e-5)
    assert_allclose(ours.score_test("x = 0.2").statistic, theirs.score_test("x = 0.2").statistic, rtol=0.02)
    smaller = getattr(nlinfer, name)(f"{response} ~ x | firm + year", data, **options).fit()
    assert_allclose(nlinfer.anova(smaller, ours).pvalue.iloc[1], theirs.lr_test("kind").pvalue, rtol=1e-6)
    assert_allclose(ours.f_pvalue, theirs.wald_test("x, kind").pvalue, rtol=1e-4)
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(data[:5]), ours.fittedvalues[:5])


@pytest.mark.parametrize("cov_type", ["HC2", "HC3"])
@pytest.mark.parametrize("terms", ["firm", "firm + year + kind"])
def test_leverages_of_rows_are_exact(data, cov_type, terms):
    absorbed, dummies = both("poisson", "count ~ x + z", terms, data)
    assert_allclose(getattr(absorbed.fit(), f"{cov_type}_se"), dummies.fit(cov_type=cov_type).bse[SLOPES], rtol=1e-6)


@pytest.mark.parametrize("cluster", [None, "firm", "year", "region"])
def test_approximate_leverages_are_close(data, monkeypatch, cluster):
    monkeypatch.setattr(thresholds, "EXACT_LEVERAGE_ENTRIES", 0)
    absorbed, dummies = both("ols", "y ~ x + z", "firm + year", data, weights="w")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EstimationWarning)
        theirs = dummies.fit(cluster=cluster)
    ours = absorbed.fit(cluster=cluster)
    assert_allclose(ours.bse, theirs.bse[SLOPES], rtol=0.02)
    assert_allclose(ours.df_inference, theirs.df_inference[SLOPES], rtol=0.15)


@pytest.mark.filterwarnings("ignore::nlinfer.errors.EstimationWarning")
def test_a_small_panel_has_the_exact_cr2(data):
    ours, theirs = (model.fit(cluster="firm") for model in both("ols", "y ~ x + z", "firm + year + kind", data))
    assert_allclose(ours.to_frame(), theirs.to_frame().loc[SLOPES], rtol=1e-6)


def test_dummies_clustered_by_their_factor_are_the_standard_panel(data):
    ours, theirs = (model.fit(cluster="firm") for model in both("ols", "y ~ x + z", "firm", data))
    assert_allclose(ours.to_frame(), theirs.to_frame().loc[SLOPES], rtol=1e-6)
    text = str(theirs.summary())
    assert "Merge" not in text
    assert "39 coefficients of C(f0)" in text
    assert text.count("NaN") < 10


@pytest.mark.filterwarnings("ignore::nlinfer.errors.EstimationWarning")
@pytest.mark.parametrize("right", ["x + C(firm)", "kind + C(firm, Treatment(3)) + x * z + C(year)", "0 + C(firm) + x"])
@pytest.mark.parametrize(("name", "response", "options"), MODELS[:2])
def test_a_wide_factor_has_one_answer_by_either_route(data, monkeypatch, name, response, options, right):
    rng = np.random.default_rng(0)
    # Ten large firms, so that some rows have little leverage, and a firm with one row.
    large = data[data.firm < 10].sample(2500, replace=True, random_state=0).assign(z=rng.normal(size=2500))
    model = getattr(nlinfer, name)(
        f"{response} ~ {right}", pd.concat([data, large, data[:1].assign(firm=99)]), **options
    )
    monkeypatch.setattr(thresholds, "EXACT_DF_ROWS", 0)
    monkeypatch.setattr(thresholds, "EXACT_DF_COST", np.inf)
    monkeypatch.setattr(thresholds, "WIDE_ENTRIES", np.inf)
    usual = model.fit()
    monkeypatch.setattr(thresholds, "WIDE_ENTRIES", 0)
    quick = model.fit()
    assert hasattr(quick.estimate, "narrow")
    assert not hasattr(usual.estimate, "narrow")
    assert_allclose(quick.history.iloc[-1], usual.history.iloc[-1], atol=1e-5)
    kinds = [{"cov_type": "HC1"}, {"cov_type": "CR1", "cluster": "region"}, {"cluster": "firm"}, {"cluster": "year"}]
    for errors in [{}, *kinds]:
        ours, theirs = (res.get_robustcov_results(**errors) for res in (quick, usual))
        assert_allclose(ours.to_frame().iloc[:, :2], theirs.to_frame().iloc[:, :2], rtol=1e-6, atol=1e-9)
        assert_allclose(ours.df_inference, theirs.df_inference, rtol=5e-3)
        assert_allclose(ours.lr_test("x = 0.3").pvalue, theirs.lr_test("x = 0.3").pvalue, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::nlinfer.errors.EstimationWarning")
@pytest.mark.parametrize("idle", [[], [3, 17], [0, 5]])
@pytest.mark.parametrize(("name", "response", "options"), MODELS[1:3])
def test_a_wide_factor_may_have_levels_without_events(data, monkeypatch, name, response, options, idle):
    large = data[data.firm < 4].sample(600, replace=True, random_state=0)
    rows = pd.concat([data, large], ignore_index=True)
    rows.loc[rows.firm.isin(idle), ["count", "hits"]] = 0
    rows.loc[rows.firm.isin(idle[1:]), "hits"] = 60
    model = getattr(nlinfer, name)(f"{response} ~ x + C(firm) + kind", rows, **options)
    monkeypatch.setattr(thresholds, "EXACT_DF_COST", np.inf)
    monkeypatch.setattr(thresholds, "EXACT_DF_ROWS", 0)
    monkeypatch.setattr(thresholds, "WIDE_ENTRIES", np.inf)
    usual = model.fit()
    monkeypatch.setattr(thresholds, "WIDE_ENTRIES", 0)
    quick = model.fit()
    assert hasattr(quick.estimate, "narrow")
    assert_allclose([quick.llf, quick.df_resid, quick.rsquared], [usual.llf, usual.df_resid, usual.rsquared])
    assert_allclose(quick.predict(rows), usual.predict(rows), rtol=1e-6)
    assert_allclose(*(res.get_margeff().margeff_se["x"] for res in (quick, usual)), rtol=1e-5)
    for errors in [{}, {"cov_type": "HC1"}, {"cov_type": "CR1", "cluster": "firm"}, {"cluster": "year"}]:
        ours, theirs = (res.get_robustcov_results(**errors) for res in (quick, usual))
        assert_allclose(ours.to_frame().iloc[:, :2], theirs.to_frame().iloc[:, :2], rtol=1e-5, atol=1e-7)
        assert_allclose(ours.df_inference, theirs.df_inference, rtol=5e-3)
        for hypothesis in ("x, kind", "C(firm)[T.8] = C(firm)[T.1], C(firm)[T.9] = C(firm)[T.2]", "C(firm)"):
            mine, other = (res.wald_test(hypothesis) for res in (ours, theirs))
            assert_allclose([mine.statistic, mine.df_denom], [other.statistic, other.df_denom], rtol=0.02)
        assert_allclose(ours.lr_test("x = 0.3").pvalue, theirs.lr_test("x = 0.3").pvalue, rtol=1e-3)


def test_a_count_panel_with_dummies_lists_its_slopes_first(data):
    idle = data.assign(count=data["count"] * (data.firm > 5))
    with pytest.warns(EstimationWarning, match="Some levels of C\\(firm\\) have no events") as caught:
        res = nlinfer.poisson("count ~ x + C(firm)", idle).fit(cluster="firm")
    text = str(res.summary())
    assert len(caught) == 1
    assert "Merge" not in text
    assert "Not listed: the intercept and 39 coefficients of C(firm)" in text
    draws = res.bootstrap(40)
    assert draws.failed == 0
    assert draws.bse.dropna().index.tolist() == ["x"]


def test_effects_add_up_to_the_fit(data):
    res = nlinfer.ols("y ~ x | firm + region:year", data).fit()
    firm, cell = res.absorbed_effects.values()
    total = firm[data.firm].to_numpy() + cell[list(zip(data.region, data.year, strict=True))].to_numpy()
    assert_allclose(res.params.x * data.x + total, res.fittedvalues)
    assert_allclose(cell.xs(2000, level="year"), 0, atol=1e-12)  # the regions are disconnected sets


@pytest.mark.parametrize("routes", [{"DENSE_CELLS": 0}, {"DENSE_LEVELS": 0}, {"DENSE_CELLS": 0, "DENSE_LEVELS": 0}])
def test_every_route_order_and_unit_gives_one_answer(data, monkeypatch, routes):
    formula = "count ~ x + z | firm + year + kind"
    expected = nlinfer.poisson(formula, data).fit(cluster="region")
    for name, value in {**routes, "BLOCK_ROWS": (32, 64), "BLOCK_ENTRIES": 64, "PROPOSAL_ROWS": 3}.items():
        monkeypatch.setattr(thresholds, name, value)
    other = data[::-1].assign(x=data.x * 1e-6 + 1, count=data["count"] * 1e9, firm=data.firm.astype(str))
    found = nlinfer.poisson(formula, other).fit(cluster="region")
    assert_allclose(found.tvalues, expected.tvalues, rtol=1e-6)
    assert found.df_resid == expected.df_resid


@pytest.fixture(scope="module")
def movers():
    """Shuffled workers, of whom only the last move among firms. One has many rows, and some have no events."""
    rng = np.random.default_rng(2)
    worker = np.where(rng.random(1500) < 0.2, 70, rng.integers(150, size=1500))
    firm = rng.integers(12, size=(3, 150))[rng.integers(3, size=1500) * (worker > 60), worker]
    effect = rng.normal(size=150)[worker] + rng.normal(size=12)[firm] / 3
    frame = pd.DataFrame({"worker": worker * 10**12, "firm": firm, "year": rng.integers(4, size=1500)})
    frame = frame.assign(x=rng.normal(size=1500) + effect, w=rng.uniform(0.5, 2, 1500), town=worker % 7)
    return frame.assign(count=rng.poisson(np.exp(0.3 * frame.x + effect - 1)), team=worker // 4)


@pytest.mark.filterwarnings("ignore::nlinfer.errors.EstimationWarning")
@pytest.mark.parametrize("cluster", [None, "worker", "firm", "town", "team", ["worker", "year"]])
@pytest.mark.parametrize("terms", ["worker + firm", "year + firm + worker"])
@pytest.mark.parametrize("name", ["ols", "poisson"])
def test_pieces_change_no_answer(movers, monkeypatch, name, terms, cluster):
    monkeypatch.setattr(thresholds, "EXACT_LEVERAGE_ENTRIES", 0)
    absorbed, dummies = both(name, "count ~ x", terms, movers, weights="w")
    whole, exact = absorbed.fit(cluster=cluster), dummies.fit(cluster=cluster)
    assert_allclose(whole.params, exact.params[["x"]], rtol=1e-6)
    # Several ways are made positive in more directions when there are dummies, which raises their errors.
    assert_allclose(whole.bse, exact.bse[["x"]], rtol=0.15 if isinstance(cluster, list) else 0.06)
    monkeypatch.setattr(thresholds, "PIECE_ROWS", 90)
    monkeypatch.setattr(thresholds, "SPARSE_SUM_ROWS", 50)
    monkeypatch.setattr(thresholds, "BLOCK_ROWS", (200, 200))
    for rows, cells in [(movers, 4), (movers.sort_values("worker"), 0)]:
        monkeypatch.setattr(thresholds, "DENSE_CELLS", cells)
        pieces = getattr(nlinfer, name)(f"count ~ x | {terms}", rows, weights="w").fit(cluster=cluster)
        assert len(pieces.estimate.mean.factors.pieces.pieces) > 5
        assert_allclose(pieces.to_frame(), whole.to_frame(), rtol=1e-6)
        assert_allclose(pieces.df_inference, whole.df_inference, rtol=1e-6)
        assert_allclose(pieces.resid.sort_index(), whole.resid, atol=1e-7)


def test_the_wild_bootstrap_pairs_rows_with_their_own_draws(movers, monkeypatch):
    monkeypatch.setattr(thresholds, "EXACT_LEVERAGE_ENTRIES", 0)
    model = nlinfer.poisson("count ~ x | worker + firm", movers)
    whole = model.fit(cluster="town").bootstrap(20, kind="wild").params
    monkeypatch.setattr(thresholds, "PIECE_ROWS", 90)
    assert_allclose(model.fit(cluster="town").bootstrap(20, kind="wild").params, whole, rtol=1e-6)


@pytest.mark.parametrize("name", ["ols", "poisson"])
def test_a_large_panel_needs_under_three_times_its_frame(monkeypatch, name):
    monkeypatch.setattr(thresholds, "PIECE_ROWS", 2**12)
    monkeypatch.setattr(thresholds, "BLOCK_ROWS", (2**12, 2**12))
    rng, rows = np.random.default_rng(0), 400_000
    unit, year, x = rng.integers(rows // 40, size=rows), rng.integers(30, size=rows), rng.normal(size=rows)
    frame = pd.DataFrame({"unit": 7 * unit, "year": year, "x": x, "y": rng.poisson(np.exp(x / 3) * (unit > 9))})
    getattr(nlinfer, name)("y ~ x | unit + year", frame[:50_000]).fit(cluster="unit")  # imports are not the fit's
    tracemalloc.start()
    with threadpool_limits(2):
        getattr(nlinfer, name)("y ~ x | unit + year", frame).fit(cluster="unit")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * frame.memory_usage().sum()


def test_a_chain_of_firms_is_solved_exactly():
    rng, worker = np.random.default_rng(0), np.arange(3000).repeat(4)
    firm = worker + np.tile([0, 0, 1, 1], 3000)
    x, noise = rng.normal(size=(2, len(worker)))
    chain = pd.DataFrame({"worker": worker, "firm": firm, "x": x + firm, "y": x + noise + 2.0 * firm})
    res = nlinfer.ols("y ~ x | worker + firm", chain).fit()
    # In a tree of levels, the effects fit each cell's mean.
    within = chain[["x", "y"]] - chain.groupby(["worker", "firm"])[["x", "y"]].transform("mean")
    assert res.converged
    assert res.df_resid == 5999
    assert_allclose(res.params.x, within.x @ within.y / (within.x @ within.x), rtol=1e-9)


@pytest.mark.parametrize("name", ["ols", "poisson"])
def test_explained_regressors_are_named(data, name):
    aged = data.assign(age=data.year - 1900.1 * data.firm, twin=data.x + data.region)
    with pytest.warns(EstimationWarning, match="absorbed effects .* 'age', 'twin'"):
        res = getattr(nlinfer, name)("count ~ age + x + twin + z | firm + year", aged).fit(cluster="firm")
    plain = getattr(nlinfer, name)("count ~ x + z | firm + year", data).fit(cluster="firm")
    assert res.params[["age", "twin"]].isna().all()
    assert res.df_resid == plain.df_resid
    assert_allclose(res.to_frame().loc[SLOPES], plain.to_frame(), rtol=1e-5)
    assert_allclose(res.fittedvalues, plain.fittedvalues, rtol=1e-6)
    assert res.predict(aged[:3].assign(age=0)).isna().all()
    assert np.isnan(res.get_margeff().margeff["age"])


def test_levels_without_events_and_separated_rows_are_set_aside(data):
    banned = (data.year == 2003) & (data.firm < 9)
    sparse = data.assign(count=data["count"] * ~banned * (data.firm != 20), ban=1.0 * banned + data.region)
    with pytest.warns(EstimationWarning, match="No finite estimate of 'ban'"):
        res = nlinfer.poisson("count ~ x + ban | firm + year", sparse).fit(cluster=data.firm)
    rest = nlinfer.poisson("count ~ x | firm + year", sparse[~banned & (data.firm != 20)]).fit(cluster="firm")
    assert res.converged
    assert res.nobs == rest.nobs
    assert f"{len(data) - rest.nobs} rows" in str(res.summary())
    assert_allclose(res.to_frame().loc["x"], rest.to_frame().loc["x"], rtol=1e-5)
    assert res.absorbed_effects["firm"][20] == -np.inf
    assert (res.predict(sparse[data.firm == 20]) == 0).all()


@pytest.mark.filterwarnings("ignore::nlinfer.errors.EstimationWarning")
@pytest.mark.parametrize(("name", "response", "options"), MODELS[1:3])
def test_averages_and_predictions_include_the_rows_set_aside(data, name, response, options):
    rows = data.assign(ban=1.0 * ((data.z > 1.5) & (data.firm > 8)))
    rows.loc[(rows.firm < 6) | (rows.ban == 1), ["count", "hits"]] = 0
    rows.loc[rows.firm == 7, "hits"] = 60
    absorbed, dummies = both(name, f"{response} ~ x + kind + ban", "firm", rows, **options)
    ours, theirs = absorbed.fit(cov_type="HC0"), dummies.fit(cov_type="HC0")
    assert ours.nobs < theirs.nobs
    assert_allclose(ours.predict(rows), theirs.fittedvalues, rtol=1e-6, atol=1e-12)
    margins = ours.get_margeff().summary_frame()
    assert_allclose(margins.estimate, theirs.get_margeff().margeff[margins.index], rtol=1e-5)
    assert_allclose(margins.std_error, theirs.get_margeff().margeff_se[margins.index], rtol=0.02)
    if name == "poisson":
        in_logs = ours.get_margeff(method="eydx").summary_frame()
        assert_allclose(in_logs.loc["x"], ours.to_frame().loc["x"], rtol=1e-5)
    assert_allclose(ours.means("kind").estimate, theirs.means("kind").estimate, rtol=1e-6)
    assert_allclose(ours.lr_test("x = 0").statistic, theirs.lr_test("x = 0").statistic, rtol=1e-6)
    with pytest.raises(InputError, match=r"no finite estimate of 'ban'.*C\(firm\)"):
        ours.lr_test("ban = 0")
    with pytest.raises(InputError, match="has set rows aside"):
        nlinfer.anova(theirs, ours)


def test_a_row_whose_levels_disagree_is_predicted_by_the_first_to_be_set_aside():
    rows = binary_panel(60, 30).assign(year=np.tile(np.arange(30), 60))
    rows["y"] = (rows.y & (rows.year != 4)) | (rows.unit == 9)
    res = nlinfer.logit("y ~ x | unit + year", rows).fit()
    assert (res.predict(rows[rows.year == 4]) == rows.y[rows.year == 4]).all()
    assert np.isfinite(res.get_margeff().margeff_se).all()


@pytest.mark.parametrize(("name", "response"), [("negbin", "count"), ("rlm", "y")])
def test_singletons_change_no_nuisance_parameter(data, name, response):
    lone = data[data["count"] > 0][:60].assign(year=np.arange(60))
    model = partial(getattr(nlinfer, name), f"{response} ~ x | year")
    plain, padded = model(data).fit(), model(pd.concat([data, lone], ignore_index=True)).fit()
    assert_allclose(padded.nuisance, plain.nuisance, rtol=1e-6)
    assert_allclose(padded.to_frame(), plain.to_frame(), rtol=1e-5)


def test_long_integer_ids_stay_apart(data):
    plain = nlinfer.ols("y ~ x | firm", data).fit(cluster="firm")
    long = nlinfer.ols("y ~ x | firm", data.assign(firm=data.firm.astype(object) + 10**20)).fit(cluster="firm")
    assert_allclose(long.to_frame(), plain.to_frame())
    with pytest.warns(DataWarning, match="ids as floats"):
        nlinfer.ols("y ~ x | firm", data.assign(firm=data.firm + 1e17)).fit()


@pytest.mark.parametrize("ids", [(-128, 6), (-100, 5), (88, 1), (32_000, 19), (-(2**63), 2**57), (2**31 - 40, 1)])
def test_ids_may_be_any_integers(data, ids):
    formula, first, step = "y ~ x | firm + I(year * year) + firm:kind", *ids
    other = data.assign(firm=first + step * data.firm)
    plain, found = (nlinfer.ols(formula, rows).fit(cluster=["firm", "year"]) for rows in (data, other))
    assert_allclose(found.to_frame(), plain.to_frame())
    assert_allclose(found.predict(other[:9]), plain.fittedvalues[:9])
    assert found.absorbed_effects["firm"].index.tolist() == sorted(set(other.firm))


def test_predictions_know_what_has_no_estimate(data):
    apart = data[(data.firm < 20) == (data.year < 2005)]
    res = nlinfer.ols("y ~ x | firm + year", apart).fit()
    assert res.df_resid == len(apart) - (1 + 40 + 10 - 2)
    assert res.predict({"x": [0, 0, 0], "firm": [1, 1, None], "year": [2001, 2008, 2001]}).isna().tolist() == [0, 1, 1]
    with pytest.raises(DataError, match=r"'firm' has a level that the fit did not see \(77 in row 0"):
        res.predict({"x": 0, "firm": 77, "year": 2001})


def binary_panel(units, periods):
    rng, unit = np.random.default_rng(0), np.arange(units).repeat(periods)
    effect = rng.normal(size=units)[unit]
    x = rng.normal(size=len(unit)) + effect / 2
    return pd.DataFrame({"unit": unit, "x": x, "y": rng.random(len(unit)) < special.expit(x + effect)})


def test_a_short_logit_is_corrected_or_refused():
    res = nlinfer.logit("y ~ x | unit", binary_panel(1500, 12)).fit()
    assert abs(res.params.x - 1) < 2 * res.bse.x
    assert "corrected" in str(res.summary())
    assert abs(res.bootstrap(20, kind="wild").params.x.mean() - res.params.x) < res.bse.x
    with pytest.raises(InputError, match="wald_test"):
        res.lr_test("x = 1")
    with pytest.raises(DataError, match="biased"):
        nlinfer.logit("y ~ x | unit", binary_panel(1500, 2)).fit()


@pytest.mark.parametrize(("cluster", "kind"), [(None, None), ("firm", None), ("firm", "wild"), (None, "parametric")])
def test_the_bootstrap_agrees_with_the_sandwich(data, cluster, kind):
    res = nlinfer.poisson("count ~ x | firm + year", data, exposure="w").fit(cluster=cluster)
    assert_allclose(res.bootstrap(150, kind=kind).bse, res.bse, rtol=0.2)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda d: nlinfer.quantreg("y ~ x | firm", d), InputError, "smooth loss"),
        (lambda d: nlinfer.negbin("count ~ x | firm", d).fit(), DataError, "alpha would be biased"),
        (lambda d: nlinfer.logit("I(y > 1) ~ x | year", d, firth=True).fit(), InputError, "penalty"),
        (lambda d: nlinfer.ols("y ~ x | year", d, censored=d.y > 2).fit(), InputError, "sigma"),
        (lambda d: nlinfer.nls("y ~ a * x | firm", d), FormulaError, "params="),
        (lambda d: nlinfer.teaching.coverage(nlinfer.ols("y ~ x | firm", d).fit()), InputError, "in a loop"),
        (lambda d: nlinfer.ols("y ~ x + z", d).fit().lr_test(nlinfer.ols("y ~ x | firm", d).fit()), InputError, "both"),
        (lambda d: nlinfer.kernel_ridge("y ~ x | firm", d), FormulaError, "would absorb"),
        (lambda d: nlinfer.ols("y ~ x | firm | year", d), FormulaError, "one '|'"),
        (
            lambda d: nlinfer.ols("y ~ x + (1 | year) | firm", d),
            InputError,
            "both absorb fixed effects and have random",
        ),
        (lambda d: nlinfer.ols("y ~ x | firm^year", d), FormulaError, "a:b"),
        (lambda d: nlinfer.ols("y ~ 1 | firm", d), FormulaError, "needs a regressor"),
        (lambda d: nlinfer.ols("y ~ x | firm", d).fit().predict({"x": 1}), DataError, "no column named 'firm'"),
        (lambda d: nlinfer.ols("y ~ x", d).fit(cluster="firm + year"), DataError, r"cluster=\['firm', 'year'\]"),
        (lambda d: nlinfer.ols("y ~ x", d).fit(cluster="firm:kind"), DataError, "ngroup"),
        (lambda d: nlinfer.ols("y ~ x | frim", d), FormulaError, "firm"),
        (lambda d: nlinfer.ols("y ~ x | firm", d, freq_weights="trials"), InputError, "Repeat the rows"),
        (lambda d: nlinfer.ols("y ~ x | firm", d).fit_by("kind"), InputError, "subset="),
        (lambda d: nlinfer.ols("y ~ x | firm", d).fit_regularized(1), InputError, "only fit"),
        (lambda d: nlinfer.ols("y ~ x | firm", d).fit(method="bfgs"), InputError, "one algorithm"),
        (lambda d: nlinfer.ols("y ~ x | firm", d).fit().get_prediction(), InputError, "Use predict"),
        (lambda d: nlinfer.ols("y ~ x | firm", d).fit().bootstrap(kind="pairs"), InputError, "wild"),
        (lambda d: nlinfer.ols("y ~ x", d).fit_by("kind", cluster=["firm", "year"]), InputError, "one way"),
        (lambda d: nlinfer.ols("y ~ x", d).fit(cluster=["firm", "year"]).bootstrap(), InputError, "several ways"),
        (lambda d: nlinfer.ols("y ~ x", d).fit(cluster=["firm", "trials"]), DataError, "one cluster"),
        (lambda d: nlinfer.ols("y ~ x", d).fit(cov_type="HAC", cov_kwds={"time": "kind"}), DataError, "distances"),
    ],
)
def test_refusals_give_their_reason(data, attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(data)


def test_a_saturated_fit_converges(data):
    with pytest.warns(EstimationWarning, match="absorbed effects"):
        assert nlinfer.poisson("count ~ x | firm:year", data).fit().converged


def test_or_still_works_in_a_call(data):
    assert len(nlinfer.ols("y ~ I((x > 1) | (z > 1))", data).fit().params) == 2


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


def test_a_table_shows_clusters_and_effects(data):
    first = nlinfer.ols("y ~ x | firm", data).fit(cluster="firm")
    second = nlinfer.ols("y ~ x | firm + year", data).fit(cluster=["firm", "year"])
    lines = [line.split() for line in nlinfer.table([first, second]).as_text().splitlines()]
    assert ["No.", "Clusters", "40", "40", "by", "10"] in lines
    assert ["Absorbed:", "year", "no", "yes"] in lines
    swapped = nlinfer.table([nlinfer.ols(f"y ~ x | {term}", data).fit() for term in ("kind:year", "year:kind")])
    assert ["Absorbed:", "kind:year", "yes", "yes"] in [line.split() for line in swapped.as_text().splitlines()]
