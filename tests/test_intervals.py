import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.stats.diagnostic import het_breuschpagan, linear_reset

import nlinfer
from nlinfer.errors import DataWarning, EstimationWarning, InputError

MENTEN = "rate ~ Vm * conc / (K + conc)"
LOGISTIC = "y ~ logistic4(x, bottom, top, ec50, hill)"
ENDS = ["ci_lower", "ci_upper"]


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


def short_of_plateau(seed):
    x = np.geomspace(1e-3, 2, 8).repeat(3)
    return pd.DataFrame({"x": x, "y": 100 / (1 + 1 / x) + np.random.default_rng(seed).normal(0, 5, 24)})


def test_every_table_of_a_curve_shows_its_profile(treated):
    model = nlinfer.nls(MENTEN, treated)
    res, plain = model.fit(), model.fit(use_t=False)
    profile = res.conf_int(method="profile")
    for table in (res.to_frame(), res.derive("Vm", "K"), nlinfer.table([res]).to_frame()["(1)"]):
        assert_allclose(table[ENDS], profile, rtol=1e-6)
    assert_allclose(res.conf_int(), profile)
    assert "profile" in str(res.summary())
    assert "profile" not in str(plain.summary())
    assert_allclose(res.conf_int(method="wald")[1], res.params + stats.t.ppf(0.975, res.df_inference) * res.bse)
    assert_allclose(plain.conf_int()[1], plain.params + stats.norm.ppf(0.975) * plain.bse)
    assert_allclose(plain.derive("Vm / K").eval("(ci_upper - estimate) / std_error"), stats.norm.ppf(0.975))


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "huber"}, {"loss": "poisson"}, {"variance": "power"}, {"bounds": {"Vm": (0, 215)}}],
    ids=str,
)
def test_a_curves_interval_inverts_the_ratio_test(options, treated):
    res = nlinfer.nls(MENTEN, treated, **options).fit()
    for text in ("K", "Vm / K"):
        for end in res.derive(text, alpha=0.1).iloc[0, -2:]:
            assert_allclose(res.lr_test(f"{text} = {end!r}").pvalue, 0.1, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::nlinfer.errors.NlinferWarning")
@pytest.mark.parametrize("seed", range(12))
def test_short_of_a_plateau_the_intervals_hold_every_curve_that_fits(seed):
    """On a grid of midpoints and slopes, the best plateaus are a linear regression."""
    data = short_of_plateau(seed)
    res = nlinfer.nls(LOGISTIC, data, start=[0, 100, 1, 1], bounds={"hill": (0, None)}).fit(cov_type="nonrobust")
    ec50, hill = (part.ravel() for part in np.meshgrid(np.geomspace(0.1, 1e9, 400), np.geomspace(0.2, 5, 100)))
    shapes = special.expit(hill[:, None] * np.log(data.x.to_numpy() / ec50[:, None]))
    correlation = stats.zscore(shapes, axis=1) @ stats.zscore(data.y.to_numpy()) / 24
    squares = 24 * data.y.var(ddof=0) * (1 - correlation**2)
    fits = squares < res.objective * (1 + stats.f.ppf(0.95, 1, res.df_resid) / res.df_resid)
    ends = res.conf_int()
    assert 0.85 * ec50[fits].min() < ends.loc["ec50", 0] <= ec50[fits].min()
    assert ends.loc["ec50", 1] >= ec50[fits].max()
    assert ends.loc["hill", 0] <= hill[fits].min() < hill[fits].max() <= ends.loc["hill", 1] < 1.1 * hill[fits].max()
    with np.errstate(divide="ignore"):
        assert_allclose(res.derive("-log10(ec50)")[ENDS].iloc[0], -np.log10(ends.loc["ec50"][::-1]), atol=1e-3)
        assert_allclose(res.derive("1 / ec50")[ENDS].iloc[0], 1 / ends.loc["ec50"][::-1], atol=1e-3)


def test_a_profile_does_not_depend_on_units_or_on_how_the_curve_is_given():
    data = short_of_plateau(1)
    ends = nlinfer.nls(LOGISTIC, data).fit().conf_int()
    scaled = nlinfer.nls(LOGISTIC, data[::-1] * [1e-9, 1e7]).fit().conf_int()
    assert_allclose(scaled.div([1e7, 1e7, 1e-9, 1], axis=0), ends, rtol=1e-3)

    def curve(x, bottom, top, ec50, hill):
        if ec50 < 0:
            raise ValueError
        return bottom + (top - bottom) / (1 + (ec50 / x) ** hill)

    assert_allclose(nlinfer.NLS(data.y, data.x, curve, start=[0, 100, 1, 1]).fit().conf_int(), ends, rtol=1e-3)


def test_a_rates_interval_does_not_depend_on_the_origin_of_time():
    t = np.linspace(0, 10, 40)
    data = {"t": t, "year": t + 2000, "y": np.exp(0.12 * t) + np.random.default_rng(0).normal(0, 0.1, 40)}
    near = nlinfer.nls("y ~ a * exp(b * t)", data).fit()
    start = near.params * [np.exp(-2000 * near.params["b"]), 1]
    ends = nlinfer.nls("y ~ a * exp(b * year)", data, start=start).fit().conf_int()
    assert_allclose(ends.loc["b"], near.conf_int().loc["b"], rtol=1e-5)
    assert 0 < ends.loc["a", 0] < 1e-3 * start["a"]


def test_a_named_curve_keeps_to_its_domain():
    x = np.array([1.0, 2, 4, 8, 16, 32])
    data = {"x": x, "y": [9.2, 10.6, 9.5, 10.4, 9.6, 10.3]}
    assert nlinfer.nls("y ~ michaelis_menten(x, top, half)", data).fit().conf_int().loc["half", 0] == 0
    assert nlinfer.nls("y ~ top * x / (half + x)", data).fit().conf_int().loc["half", 0] < 0


def test_a_profile_follows_another_parameter_through_infinity():
    x = np.arange(1.0, 11)
    y = 3 * x / (1 + x / 300) + np.random.default_rng(0).normal(0, 1.2, 10)
    pole, smooth = (
        nlinfer.nls(formula, {"x": x, "y": y}).fit(cov_type="nonrobust")
        for formula in ("y ~ a * x / (1 + x / k)", "y ~ a * x / (1 + b * x)")
    )
    assert smooth.conf_int().loc["b", 0] < 0 < smooth.params["b"]
    assert_allclose(pole.conf_int().loc["a"], smooth.conf_int().loc["a"], rtol=1e-4)
    assert_allclose(pole.lr_test(f"a = {smooth.conf_int().loc['a', 0]}").pvalue, 0.05, rtol=1e-3)


def test_with_many_rows_the_default_is_as_good_as_the_profile():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 40_000)
    for noise in (0.05, 30):
        res = nlinfer.nls("y ~ a * exp(-k * x)", {"x": x, "y": 3 * np.exp(-x) + rng.normal(0, noise, len(x))}).fit()
        assert (abs(res.conf_int() - res.conf_int(method="profile")).max(axis=1) < 0.01 * res.bse).all()


def test_a_quantile_curves_interval_does_not_depend_on_its_form():
    data = short_of_plateau(2)
    forms = "y ~ top * x / (k + x)", "y ~ top * x / (exp(k) + x)"
    plain, logged = (nlinfer.nls(formula, data, loss="lad").fit() for formula in forms)
    assert_allclose(plain.conf_int().loc["k"], np.exp(logged.conf_int().loc["k"]), rtol=1e-4)
    line = nlinfer.nls("y ~ a + b * x", data, loss="lad").fit()
    assert_allclose(line.conf_int(), line.conf_int(method="wald"), rtol=1e-5)


def test_a_derived_quantity_respects_its_transformation(frame):
    res = nlinfer.logit("ok ~ x + z", frame).fit()
    table = res.derive("exp(x)", "expit(Intercept + x)")
    assert_allclose(table[ENDS].iloc[0], np.exp(res.conf_int().loc["x"]))
    assert_allclose(table[ENDS].iloc[1], special.expit(res.derive("Intercept + x")[ENDS].iloc[0]))
    assert table.pvalue.isna().all()
    assert_allclose(res.derive("exp(x)", null=1).pvalue, res.pvalues["x"], rtol=1e-6)
    assert_allclose(res.derive("1 - exp(x)", "2 * x").pvalue, res.pvalues["x"], rtol=1e-6)
    assert res.derive(a="exp(x)", b="exp(z)", null={"b": 1}).pvalue.isna().tolist() == [True, False]
    assert res.bootstrap(50).derive("exp(x)", "x - z").pvalue.isna().tolist() == [True, False]
    with pytest.raises(InputError, match="null must be a number"):
        res.derive("exp(x)", null="1")


def test_a_ratio_has_fiellers_interval_or_none(frame):
    res = nlinfer.ols("y ~ x + z", frame).fit(cov_type="nonrobust")
    for end in res.derive("z / x").iloc[0, -2:]:
        assert_allclose(res.t_test(f"z = {end!r} * x").pvalue, 0.05, rtol=1e-5)
        assert_allclose(res.derive("z / x", null=end).pvalue, 0.05, rtol=1e-5)
    near_zero = f"(z - {res.params['z'] - res.bse['z']})"
    table = res.derive(f"x / {near_zero}", f"log{near_zero}", f"{near_zero} ** 2", f"sqrt{near_zero}")
    top = res.conf_int().loc["z", 1] - res.params["z"] + res.bse["z"]
    expected = [[-np.inf, np.inf], [-np.inf, np.log(top)], [0, top**2], [0, top**0.5]]
    assert_allclose(table[ENDS], expected, atol=1e-5)


def test_a_level_given_as_alpha_is_questioned(treated):
    with pytest.warns(DataWarning, match="write alpha=0.05"):
        nlinfer.nls(MENTEN, treated).fit().conf_int(0.95)


def test_a_bootstrap_at_a_bound_gives_no_test(treated):
    table = nlinfer.nls(MENTEN, treated, bounds={"Vm": (0, 150)}).fit().bootstrap(100).to_frame()
    assert table.pvalue.isna().tolist() == [True, False]


def test_an_unidentified_parameter_has_no_profile(treated):
    with pytest.warns(EstimationWarning):
        res = nlinfer.nls("rate ~ V * A * conc / (K + conc)", treated).fit()
    with pytest.raises(InputError, match="no profile of 'V'"):
        res.profile("V")
    assert res.conf_int().loc[["V", "A"]].isna().all(axis=None)
    assert_allclose(res.conf_int().loc["K"], nlinfer.nls(MENTEN, treated).fit().conf_int().loc["K"], rtol=1e-4)


def test_the_summary_says_why_an_interval_is_wide():
    model = nlinfer.ols("y ~ x", {"x": [1, 2, 3, 4, 5, 6, 20], "y": [1.1, 2.3, 2.8, 4.2, 4.9, 6.3, 19]})
    assert "'x' is wide" in " ".join(model.fit().summary().notes)
    assert "'nonrobust' pools" in " ".join(model.fit().summary().notes)
    assert "wide" not in " ".join(model.fit(cov_type="nonrobust").summary().notes)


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
