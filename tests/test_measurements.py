"""Known errors, errors in x, shared parameters and detection limits, against SciPy and closed forms."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import nlinfer
from nlinfer.errors import DataError, EstimationWarning, InputError

DECAY = "y ~ a * exp(-k * t) + c"


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    exact, dy = np.tile(np.linspace(0.5, 8, 12), 2), rng.uniform(0.1, 0.3, 24)
    columns = {"t": exact, "dy": dy, "dt": rng.uniform(0.02, 0.15, 24), "lab": np.repeat(["A", "B"], 12)}
    return pd.DataFrame({**columns, "y": rng.normal(decay(exact, 10, 0.5, 1), dy)})


def test_known_errors_give_absolute_covariances_and_chi_square(data):
    res = nlinfer.nls(DECAY, data, sigma="dy").fit()
    params, covariance = optimize.curve_fit(decay, data.t, data.y, [10, 0.5, 1], data.dy, absolute_sigma=True)
    assert_allclose(res.params, params, rtol=1e-6)
    assert_allclose(res.cov_params(), covariance, rtol=1e-4)
    assert not res.use_t
    squares = (((data.y - decay(data.t, *params)) / data.dy) ** 2).sum()
    assert_allclose([res.chi2.statistic, res.chi2.pvalue], [squares, stats.chi2.sf(squares, 21)])
    assert res.llf == pytest.approx(stats.norm.logpdf(data.y, res.fittedvalues, data.dy).sum())
    assert "P(chi2)" in res.summary().as_text()
    assert not res.notes


@pytest.mark.parametrize("make", [nlinfer.ols, nlinfer.ols_sqrt])
def test_known_errors_differ_from_weights_only_in_their_scale(data, make):
    known, relative = make("y ~ t", data, sigma="dy"), make("y ~ t", data, weights=data.dy**-2)
    res, classical = known.fit(), relative.fit(cov_type="nonrobust")
    assert_allclose(res.bse * np.sqrt(classical.scale), classical.bse)
    assert "rejects" in res.notes[-1]
    assert "sandwich" in res.notes[-1]
    sandwich = known.fit(cov_type="HC2")
    assert_allclose(sandwich.conf_int(), relative.fit().conf_int())
    assert not any("rejects" in note for note in sandwich.notes)
    assert known.fit(cluster=np.arange(24) % 6).cov_type == "CR2"


def test_lack_of_fit_under_known_errors_is_that_of_the_weighted_fit(data):
    known, relative = nlinfer.nls(DECAY, data, sigma="dy"), nlinfer.nls(DECAY, data, weights="1 / dy**2")
    assert known.fit().lack_of_fit().pvalue == pytest.approx(relative.fit(cov_type="nonrobust").lack_of_fit().pvalue)


def test_a_new_observation_needs_its_sigma(data):
    res = nlinfer.ols("y ~ t", data, sigma="dy").fit()
    frame = res.get_prediction({"t": 2.0, "dy": 0.5}).summary_frame()
    assert_allclose(frame.obs_ci_upper - frame["mean"], stats.norm.ppf(0.975) * np.hypot(frame.mean_se, 0.5))
    assert_allclose(res.get_prediction({"t": 2.0}, sigma=0.5).summary_frame(), frame)
    with pytest.warns(EstimationWarning, match="sigma"):
        unknown = res.get_prediction({"t": 2.0}).summary_frame()
    assert unknown.isna().all().tolist() == [False] * 4 + [True] * 2


def test_the_plot_has_both_error_bars(data):
    ax = nlinfer.nls(DECAY, data, sigma="dy", sigma_x={"t": "dt"}).fit().plot().axes[0]
    across, up = (np.ptp(bars.get_segments(), axis=1) / 2 for bars in ax.containers[0].lines[2])
    assert_allclose([across[:, 0], up[:, 1]], [data.dt, data.dy])


def test_errors_in_both_variables_give_demings_line(data):
    res = nlinfer.nls("y ~ a + b * t", data, sigma=0.6, sigma_x={"t": 0.3}).fit()
    ((xx, xy), (_, yy)), ratio = np.cov(data.t, data.y), 4
    assert res.params["b"] == pytest.approx((yy - ratio * xx + np.hypot(yy - ratio * xx, 2 * 2 * xy)) / (2 * xy))
    assert_allclose(res.fittedvalues, res.params["a"] + res.params["b"] * data.t)


def test_errors_in_two_inputs_match_a_fit_of_the_true_inputs():
    rng = np.random.default_rng(1)

    def peak(u, v, a, m, w):
        return a * v * np.exp(-(((u - m) / w) ** 2))

    u, v = np.linspace(-3, 3, 20), rng.uniform(1, 2, 20)
    data = pd.DataFrame(
        {"y": rng.normal(peak(u, v, 5, 0, 1.5), 0.1), "u": rng.normal(u, 0.1), "v": rng.normal(v, 0.05)}
    )
    res = nlinfer.nls("y ~ a * v * exp(-((u - m) / w)**2)", data, sigma=0.1, sigma_x={"u": 0.1, "v": 0.05}).fit()

    def residuals(z):
        u, v = z[3:].reshape(2, -1)
        return np.r_[(peak(u, v, *z[:3]) - data.y) / 0.1, (u - data.u) / 0.1, (v - data.v) / 0.05]

    found = optimize.least_squares(residuals, np.r_[5, 0, 1.5, u, v], "3-point", ftol=1e-14, xtol=1e-14)
    assert_allclose(res.params, found.x[:3], atol=1e-6)
    assert_allclose(res.bse, np.sqrt(np.diag(np.linalg.inv(found.jac.T @ found.jac)))[:3], rtol=1e-4)
    assert res.chi2.statistic == pytest.approx(2 * found.cost)


def test_inputs_without_error_change_nothing(data):
    res, plain = (nlinfer.nls(DECAY, data, sigma="dy", sigma_x=dx).fit() for dx in ({"t": 0}, None))
    assert_allclose(res.to_frame(), plain.to_frame(), rtol=1e-5, atol=1e-100)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (DECAY, {"sigma": "dy", "sigma_x": {"t": "dt"}}),
        ("y ~ where(lab == 'A', a, b) * exp(-k * t) + c", {"variance": "~ lab"}),
    ],
)
def test_every_route_gives_one_answer(data, formula, options):
    both = pd.concat([data.assign(run=0), data.assign(run=1, y=data.y * 2)[2:]], ignore_index=True)
    res = nlinfer.nls(formula, data, **options).fit()
    fits = nlinfer.nls(formula, both, **options).fit_by("run")
    assert_allclose([fits.params.loc[0], fits.bse.loc[0]], [res.params, res.bse], rtol=1e-6)
    for other in (data[::-1], dd.from_pandas(data, 3)):
        again = nlinfer.nls(formula, other, start=res.params * 1.1, **options).fit()
        assert_allclose([again.params, again.bse], [res.params, res.bse], rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(res)).predict(data), res.fittedvalues)


def test_text_comparisons_equal_their_indicators(data):
    res = nlinfer.nls("y ~ where(('A' != lab) & (t > 0), a, b) * exp(-k * t) + c", data).fit()
    coded = nlinfer.nls("y ~ where(other, a, b) * exp(-k * t) + c", data.assign(other=data.lab != "A")).fit()
    assert_allclose(res.params, coded.params, rtol=1e-7)
    assert res.model.equation().startswith("where((lab != 'A') & (t > 0), a, b)")
    with pytest.raises(DataError, match="did not see"):
        res.predict({"t": 1, "lab": "a"})


def test_a_variance_for_each_level_is_the_maximum_likelihood(data):
    data["y"] = np.random.default_rng(2).normal(1 + data.t, np.where(data.lab == "A", 0.2, 2))
    model = nlinfer.nls("y ~ a + b * t", data, variance="~ lab")
    res = model.fit(cov_type="nonrobust")
    assert_allclose(res.nuisance, np.sqrt((res.resid**2).groupby(data.lab).mean()))
    sd = res.nuisance["sigma[" + data.lab + "]"].to_numpy()
    peer = sm.WLS(data.y, sm.add_constant(data.t), sd**-2).fit()
    assert_allclose([res.params, res.bse], [peer.params, peer.bse], rtol=1e-6)
    assert res.llf == pytest.approx(stats.norm.logpdf(res.resid, 0, sd).sum())
    assert res.aicc == pytest.approx(res.aic + 2 * 4 * 5 / (24 - 5))
    assert_allclose(res.predict({"t": [2.0]}), res.params["a"] + 2 * res.params["b"])
    with pytest.warns(EstimationWarning, match="lab"):
        assert res.get_prediction({"t": 2.0}).summary_frame().obs_ci_lower.isna().all()


def test_a_weighted_mean_has_meiers_correction(data):
    res = nlinfer.nls("y ~ m + 0 * t", data, variance="~ lab").fit()
    weights = res.nuisance["sigma[" + data.lab + "]"].to_numpy() ** -2
    shares = pd.Series(weights).groupby(data.lab).sum() / weights.sum()
    plain = nlinfer.ols("y ~ 1", data, weights=weights).fit()
    assert_allclose(res.bse, plain.bse * (1 + 2 * (shares * (1 - shares) / (12 - shares)).sum()))


def test_detection_limits_follow_the_curve_and_its_variance():
    conc = np.repeat([0, 0.5, 1, 2, 5, 10, 20, 50], 4)
    mean = 5 + 100 * conc / (10 + conc)
    data = pd.DataFrame({"conc": conc, "y": np.random.default_rng(3).normal(mean, 0.2 * np.sqrt(mean))})
    res = nlinfer.nls("y ~ b + top * conc / (half + conc)", data, variance="mu").fit()
    b, top, half = res.params

    def variation(x):
        return np.sqrt(res.scale * (b + top * x / (half + x))) / (x * top * half / (half + x) ** 2) - 0.2

    rise = 3.3 * np.sqrt(res.scale * b)
    assert_allclose(res.detection_limits(), [half * rise / (top - rise), optimize.brentq(variation, 1e-6, 10)], 1e-6)


def test_a_limit_that_does_not_exist_is_nan():
    conc = np.geomspace(1, 100, 12)
    res = nlinfer.ols("y ~ np.log(conc)", {"conc": conc, "y": np.log(conc) + np.resize([1, -1], 12)}).fit()
    with pytest.warns(EstimationWarning, match="is NaN, because"):
        assert res.detection_limits().isna().all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (DECAY, {"sigma": 0}, "must be positive"),
        (DECAY, {"sigma": "dy", "weights": "dt"}, "cannot go with weights"),
        (DECAY, {"sigma": "dy", "variance": "power"}, "cannot go with variance"),
        (DECAY, {"sigma": "dy", "censored": np.arange(24) > 20}, "cannot go with sigma"),
        (DECAY, {"sigma": "dy", "loss": "huber"}, "needs loss='l2'"),
        (DECAY, {"sigma_x": {"t": "dt"}}, "Pass sigma="),
        (DECAY, {"sigma": "dy", "sigma_x": {"x": "dt"}}, "no input named 'x'"),
        (DECAY, {"sigma": "dy", "sigma_x": {"t": -1}}, "must not be negative"),
        (DECAY, {"sigma": "dy", "sigma_x": {"t": "dt"}, "params": {"a": "~ t"}}, "only as a number"),
        (DECAY, {"variance": "~ lab + t"}, "one column"),
        (DECAY, {"variance": "~ dy"}, "falls to zero"),
        ("y ~ where(lab == 'a', a, b) * t", {}, "never 'a'"),
        ("y ~ where(site == 'A', a, b) * t", {}, "no column named 'site'"),
        ("y ~ a * t + 'A'", {}, "only be compared"),
    ],
)
def test_refusals_give_the_reason(data, formula, options, message):
    with pytest.raises(InputError, match=message):
        nlinfer.nls(formula, data, **options).fit()
