import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import nlinfer


def agree(ours, theirs):
    for name in ("params", "bse", "pvalues", "llf", "aic", "deviance", "fittedvalues"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-14, err_msg=name)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_poisson_matches_statsmodels(frame, cov_type):
    ours = nlinfer.poisson("count ~ x + g", frame, exposure="w", offset="z").fit(cov_type=cov_type)
    model = smf.glm("count ~ x + g", frame, family=sm.families.Poisson(), exposure=frame.w, offset=frame.z)
    agree(ours, model.fit(cov_type=cov_type, tol=1e-13))


def test_quasi_poisson_scales_by_the_pearson_dispersion(frame):
    theirs = smf.glm("count ~ g", frame, family=sm.families.Poisson()).fit(scale="X2", tol=1e-13)
    assert_allclose(nlinfer.poisson("count ~ g", frame).fit(cov_type="quasi").bse, theirs.bse, rtol=1e-6)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_logit_matches_statsmodels(frame, cov_type):
    ours = nlinfer.logit("ok ~ x + g", frame.astype({"ok": bool})).fit(cov_type=cov_type)
    agree(ours, smf.glm("ok ~ x + g", frame, family=sm.families.Binomial()).fit(cov_type=cov_type, tol=1e-13))


def test_logit_with_trials_matches_statsmodels(frame):
    frame["n"] = frame["count"] + frame.w
    ours = nlinfer.logit("count ~ x + z", frame, trials="n").fit(cov_type="nonrobust")
    agree(ours, smf.glm("count + w ~ x + z", frame, family=sm.families.Binomial()).fit(tol=1e-13))


def test_a_prediction_never_assumes_an_exposure(frame):
    res = nlinfer.poisson("count ~ x", frame, exposure="w").fit()
    with pytest.raises(ValueError, match="needs one"):
        res.predict({"x": [0.0]})
    assert_allclose(res.predict({"x": [0.0]}, exposure=5), 5 * np.exp(res.params["Intercept"]))
    assert_allclose(res.predict(frame), res.fittedvalues)


def test_step_control_recovers_from_a_far_start(frame):
    model = nlinfer.poisson("count ~ x", frame)
    assert_allclose(model.fit(start_params=[-20, 3]).params, model.fit().params)


# ---- Few counts


TABLE = pd.DataFrame({"arm": [0, 1, 0, 1], "sex": [0, 0, 1, 1], "events": [15, 5, 30, 12], "n": 50})


def test_a_two_by_two_table_has_woolfs_error_however_it_is_given():
    table, woolf = TABLE[:2], np.sqrt(1 / 15 + 1 / 35 + 1 / 5 + 1 / 45)
    for model in (
        nlinfer.logit("events ~ arm", table, trials="n"),
        nlinfer.logit("I(events / n) ~ arm", table, weights="n"),
    ):
        res = model.fit()
        assert_allclose(res.bse.arm, woolf)
        assert not res.use_t
        assert "model's own variance" in res.covariance.description
    with pytest.warns(nlinfer.errors.EstimationWarning):
        assert model.fit(cov_type="HC2").bse.isna().all()


@pytest.mark.parametrize("events", [[15, 5, 30, 12], [30, 5, 10, 25]])
def test_a_small_table_takes_the_larger_of_two_variances(events):
    model = nlinfer.logit("events ~ arm + sex", TABLE.assign(events=events), trials="n")
    assert_allclose(model.fit().bse, np.maximum(model.fit(cov_type="HC2").bse, model.fit(cov_type="nonrobust").bse))


def test_saturated_rates_converge():
    rng = np.random.default_rng(1)
    for years in rng.integers(1000, 50_000, (30, 2)):
        events = rng.poisson(0.002 * years) + 1
        res = nlinfer.poisson("events ~ arm", {"arm": [0, 1], "events": events, "t": years}, exposure="t").fit()
        assert res.converged
        assert_allclose(res.bse.arm, np.sqrt(np.sum(1 / events)))


def test_the_floor_ignores_the_units_of_weights_and_of_amounts(frame):
    rare = frame.assign(ok=frame.index % 40 == 0, tiny=frame.w / 1000, amount=np.exp(frame.z) / 1e4)
    first, second = (nlinfer.logit("ok ~ x", rare, weights=name).fit() for name in ("w", "tiny"))
    assert not first.use_t
    assert_allclose(first.bse, second.bse)
    amounts = nlinfer.poisson("amount ~ x", rare)
    assert_allclose(amounts.fit().bse, amounts.fit(cov_type="HC2").bse)


def test_each_group_is_floored_or_not_as_if_alone(frame):
    frame["ok"] = np.where(frame.g == "a", frame.index % 12 == 0, frame.ok)
    fits = nlinfer.logit("ok ~ x", frame).fit_by("g")
    assert np.isinf(fits.df_inference.x).tolist() == [True, False, False]
    for group, rows in frame.groupby("g"):
        assert_allclose(fits.to_frame().loc[group], nlinfer.logit("ok ~ x", rows).fit().to_frame(), rtol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "binomial", "negbin"])
def test_limits_of_a_rate_take_its_weights_as_totals(family):
    totals = np.tile([400, 2000], 300)
    law = stats.binom(totals, 0.3) if family == "binomial" else stats.poisson(totals * 0.05)
    data = pd.DataFrame({"total": totals, "rate": law.rvs(random_state=np.random.default_rng(0)) / totals})
    res = nlinfer.glm("rate ~ 1", data, family, weights="total").fit(cov_type="nonrobust")
    ends = res.get_prediction(data[:2]).conf_int(obs=True).to_numpy()
    assert_allclose(ends * totals[:2, None], law.ppf([[0.025], [0.975]]).T[:2], atol=3)
    assert_allclose(ends, np.quantile(res.simulate(reps=2000, seed=0)[:2], [0.025, 0.975], axis=1).T, atol=0.006)
    with pytest.raises(nlinfer.errors.InputError, match="not whole numbers"):
        res.zero_counts()


def test_limits_of_a_whole_response_stay_whole_under_case_weights():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.poisson(4, 2000), "hits": rng.binomial(49, 0.3, 2000), "n": 49, "w": 3.0})
    counts = nlinfer.poisson("y ~ 1", data, weights="w").fit(cov_type="nonrobust")
    assert_allclose(counts.get_prediction(data[:1]).conf_int(obs=True).iloc[0], stats.poisson(4).interval(0.95))
    hits = nlinfer.logit("hits ~ 1", data, trials="n", weights="w").fit(cov_type="nonrobust")
    ends = hits.get_prediction(data[:1]).conf_int(obs=True).iloc[0]
    assert_allclose(49 * ends, stats.binom(49, 0.3).interval(0.95), atol=1.01)
    assert hits.zero_counts().observed == 0
