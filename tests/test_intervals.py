import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.diagnostic import het_breuschpagan, linear_reset

import nlinfer
from nlinfer.errors import EstimationWarning, InputError

MENTEN = "rate ~ Vm * conc / (K + conc)"


@pytest.fixture
def treated():
    return nlinfer.datasets.load("puromycin").query("state == 'treated'")


def test_a_linear_profile_is_the_wald_interval(frame):
    res = nlinfer.ols("y ~ x + g", frame).fit()
    assert_allclose(res.conf_int(method="profile"), res.conf_int(), rtol=1e-6)


def test_a_profile_interval_inverts_the_ratio_test(make, frame):
    res = make("x + z", frame).fit()
    for end in res.conf_int(0.1, "profile").loc["x"]:
        assert_allclose(res.lr_test(f"x = {end!r}").pvalue, 0.1, rtol=1e-4)


def test_an_open_end_is_infinite(treated):
    rising = pd.DataFrame({"conc": np.arange(1.0, 9), "rate": [1.2, 1.7, 3.3, 3.6, 5.2, 5.5, 7.1, 7.4]})
    assert (nlinfer.nls(MENTEN, rising).fit().conf_int(method="profile")[1] == np.inf).all()


def test_derived_quantities(treated):
    res = nlinfer.nls(MENTEN, treated).fit()
    gradient = np.array([1 / res.params.K, -res.params.Vm / res.params.K**2])
    assert_allclose(res.derive(ratio="Vm / K").std_error, np.sqrt(gradient @ res.cov_params() @ gradient))
    profiled = res.derive("log(K)", method="profile")[["ci_lower", "ci_upper"]]
    assert_allclose(np.exp(profiled.iloc[0]), res.conf_int(method="profile").loc["K"], rtol=1e-5)


def test_a_ratio_by_profile_is_fiellers_interval(frame):
    res = nlinfer.ols("y ~ x + z", frame).fit(cov_type="nonrobust")
    for end in res.derive("x / z", method="profile").iloc[0, -2:]:
        assert_allclose(res.t_test(f"x = {end!r} * z").pvalue, 0.05, rtol=1e-4)


@pytest.mark.parametrize("kind", ["pairs", "wild", "cluster", "parametric"])
def test_the_bootstrap_agrees_with_the_sandwich(kind, make, frame):
    res = make("x", frame).fit(cluster=np.arange(200) // 2 if kind == "cluster" else None)
    draws = res.bootstrap(400, kind=kind)
    assert_allclose(draws.bse, res.bse, rtol=0.4)
    assert draws.params.equals(res.bootstrap(400, kind=kind).params)
    assert (draws.params.shape, draws.failed) == ((400, 2), 0)


@pytest.mark.parametrize("method", ["percentile", "bca"])
def test_bootstrap_intervals_of_a_mean_match_scipy(method):
    y = np.random.default_rng(0).lognormal(size=40)
    peer = stats.bootstrap([y], np.mean, n_resamples=40_000, method=method, random_state=0).confidence_interval
    assert_allclose(nlinfer.ols("y ~ 1", {"y": y}).fit().bootstrap(40_000).conf_int(method=method).iloc[0], peer, 0.015)


def test_failed_replicates_are_counted(frame):
    res = nlinfer.ols("y ~ x + I(w + x > 5)", frame.assign(w=10 * (frame.index < 2))).fit()
    with pytest.warns(EstimationWarning, match="replicates"):
        assert_allclose(res.bootstrap(1000).failed / 1000, np.exp(-2), atol=0.04)


def test_simulations_have_the_fitted_moments(frame):
    res = nlinfer.poisson("count ~ x", frame.assign(count=3 * frame["count"])).fit(cov_type="quasi")
    draws = res.simulate(reps=2000)
    assert_allclose(draws.mean(axis=1), res.fittedvalues, rtol=0.15)
    assert_allclose((draws.var(axis=1) / res.fittedvalues).mean(), res.scale, rtol=0.02)


def test_inverse_prediction_is_the_prediction_band_read_backwards(treated):
    res = nlinfer.nls(MENTEN, treated).fit()
    found = res.inverse_predict([100, 205, 400], "conc")
    assert_allclose(found.estimate[100], res.params.K * 100 / (res.params.Vm - 100))
    band = res.get_prediction({"conc": found.iloc[0, 1:3].astype(float)}).summary_frame()
    assert_allclose([band.obs_ci_upper.iloc[0], band.obs_ci_lower.iloc[1]], 100)
    assert list(found.extrapolated) == [False, True, True]
    assert found.ci_upper[205] == np.inf
    assert np.isnan(found.estimate[400])


def test_marginal_effects_match_statsmodels(frame):
    for ours, theirs, formula in (
        (nlinfer.logit, smf.logit, "ok ~ x + z"),
        (nlinfer.poisson, smf.poisson, "count ~ x + z"),
    ):
        for options in ({}, {"at": "mean"}, {"method": "eyex"}):
            found = ours(formula, frame).fit(cov_type="HC0").get_margeff(**options)
            peer = theirs(formula, frame).fit(cov_type="HC0", disp=0).get_margeff(**options)
            assert_allclose([found.margeff, found.margeff_se], [peer.margeff, peer.margeff_se], rtol=1e-5)


def test_a_marginal_effect_goes_through_every_term(frame):
    res = nlinfer.ols_sqrt("y ~ x * g + I(x ** 2)", frame).fit()
    slope = (res.predict(frame.assign(x=frame.x + 1e-6)) - res.fittedvalues).mean() / 1e-6
    contrast = (res.predict(frame.assign(g="b")) - res.predict(frame.assign(g="a"))).mean()
    assert_allclose(res.get_margeff().margeff[["x", "g[T.b]"]], [slope, contrast], rtol=1e-5)


def test_influence_and_diagnostics_match_statsmodels(frame):
    res, peer = nlinfer.ols("y ~ x + z", frame).fit(cov_type="nonrobust"), smf.ols("y ~ x + z", frame).fit()
    ours, theirs = (
        res.get_influence().summary_frame(),
        peer.get_influence().summary_frame().rename(columns={"hat_diag": "leverage"}),
    )
    assert_allclose(ours, theirs[ours.columns])
    assert_allclose(res.heteroskedasticity_test().pvalue, het_breuschpagan(peer.resid, peer.model.exog)[1])
    assert_allclose(res.link_test().pvalue, linear_reset(peer, 2, use_f=True).pvalue)
    counts = smf.glm("count ~ x", frame, family=sm.families.Poisson()).fit(tol=1e-13).get_influence()
    assert_allclose(
        nlinfer.poisson("count ~ x", frame).fit().get_influence().cooks_distance[0], counts.cooks_distance[0], 1e-5
    )


def test_the_link_test_tells_a_square_root_from_a_line(frame):
    z = 27 * frame.z
    data = frame.assign(y=8 * (np.sqrt(1 + z / 20) - 1) + 0.05 * frame.x)
    assert nlinfer.ols_sqrt("y ~ z", data, bound=8).fit().link_test().pvalue > 0.05
    assert nlinfer.ols_sqrt("y ~ z", data, bound=80).fit().link_test().pvalue < 1e-6


def test_the_dispersion_test(frame):
    assert nlinfer.poisson("count ~ x + z + g", frame).fit().dispersion_test().pvalue > 0.05
    assert nlinfer.poisson("I(2 * count) ~ x + z + g", frame).fit().dispersion_test().pvalue < 1e-6


def test_the_score_test_matches_statsmodels(frame):
    peer = smf.glm("count ~ x", frame, family=sm.families.Poisson()).fit().score_test(exog_extra=frame[["z"]].values)
    test = nlinfer.poisson("count ~ x + z", frame).fit(cov_type="nonrobust").score_test("z = 0")
    assert_allclose([test.statistic, test.pvalue], np.ravel(peer[:2]), rtol=1e-6)


def test_lack_of_fit_and_anova_match_the_f_test(treated):
    curve, means = nlinfer.nls(MENTEN, treated).fit(cov_type="nonrobust"), smf.ols("rate ~ C(conc)", treated).fit()
    statistic = (curve.objective - means.ssr) / 4 / means.scale
    assert_allclose(
        [curve.lack_of_fit().statistic, curve.lack_of_fit().pvalue], [statistic, stats.f.sf(statistic, 4, 6)]
    )
    table = nlinfer.anova(curve, nlinfer.ols("rate ~ C(conc)", treated).fit(cov_type="nonrobust"))
    assert_allclose(table.iloc[1][["pvalue", "aic", "bic"]], [stats.f.sf(statistic, 4, 6), means.aic, means.bic])
    with pytest.raises(InputError, match="same responses"):
        nlinfer.anova(curve, nlinfer.nls(MENTEN, treated[1:]).fit())


def test_a_nonlinear_restriction_is_the_model_that_it_leaves(frame):
    res = nlinfer.nls("count ~ a * exp(b * x)", frame).fit()
    assert_allclose(
        res.lr_test("a * b = 1").statistic, 2 * (res.llf - nlinfer.nls("count ~ exp(b * x) / b", frame).fit().llf)
    )
    assert_allclose(res.wald_test("a * b = 1").pvalue, res.derive("a * b - 1").pvalue)
