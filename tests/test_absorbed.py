"""Absorbed effects against fits with dummies."""

import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import MODELS, SLOPES, both, firms_by_years
from scipy import special

import nlinfer
from nlinfer.core import thresholds
from nlinfer.errors import DataError, DataWarning, EstimationWarning, FormulaError, InputError


@pytest.fixture(scope="module")
def data():
    return firms_by_years()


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


def test_effects_add_up_to_the_fit(data):
    res = nlinfer.ols("y ~ x | firm + region:year", data).fit()
    firm, cell = res.absorbed_effects.values()
    total = firm[data.firm].to_numpy() + cell[list(zip(data.region, data.year, strict=True))].to_numpy()
    assert_allclose(res.params.x * data.x + total, res.fittedvalues)
    assert_allclose(cell.xs(2000, level="year"), 0, atol=1e-12)  # the regions are disconnected sets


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


def test_a_table_shows_clusters_and_effects(data):
    first = nlinfer.ols("y ~ x | firm", data).fit(cluster="firm")
    second = nlinfer.ols("y ~ x | firm + year", data).fit(cluster=["firm", "year"])
    lines = [line.split() for line in nlinfer.table([first, second]).as_text().splitlines()]
    assert ["No.", "Clusters", "40", "40", "by", "10"] in lines
    assert ["Absorbed:", "year", "no", "yes"] in lines
    swapped = nlinfer.table([nlinfer.ols(f"y ~ x | {term}", data).fit() for term in ("kind:year", "year:kind")])
    assert ["Absorbed:", "kind:year", "yes", "yes"] in [line.split() for line in swapped.as_text().splitlines()]
