"""Random effects, against closed forms, statsmodels and brute-force integration."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import nlinfer
from nlinfer.core import thresholds
from nlinfer.errors import ConvergenceWarning, DataError, EstimationWarning, InputError

ORAL = "conc ~ oral_dose(Time, Dose, ka, CL / V, V)"
GRID = np.linspace(-8, 8, 801)


@pytest.fixture(scope="module")
def data():
    """Thirty groups of one to eight rows."""
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(30), np.r_[1, rng.integers(1, 9, 29)])
    x, (level, slope) = rng.normal(size=len(g)), rng.normal(size=(2, 30))[:, g]
    eta = 0.5 + 0.4 * x + 0.7 * level
    frame = pd.DataFrame({"g": g, "x": x, "arm": np.array(["a", "b"])[g % 2], "w": rng.uniform(0.5, 2, len(g))})
    return frame.assign(
        y=eta + 0.5 * slope * x + 0.5 * rng.normal(size=len(g)),
        count=rng.poisson(frame.w * np.exp(eta)),
        hits=rng.binomial(4, special.expit(eta)),
        size=np.exp(eta) * rng.gamma(20, 1 / 20, len(g)),
        excess=rng.poisson(rng.gamma(2, np.exp(1 + eta) / 2)),
    )


@pytest.fixture(scope="module")
def slopes(data):
    return nlinfer.ols("y ~ x + arm + (x | g)", data).fit()


@pytest.fixture(scope="module")
def oral():
    return nlinfer.nls(ORAL, nlinfer.datasets.load("theoph"), random="log(ka) + log(CL) || Subject").fit()


def balanced(groups=8, rows=5, sd=1.0):
    rng = np.random.default_rng(1)
    g = np.arange(groups).repeat(rows)
    noise = rng.normal(size=(groups, rows))
    return pd.DataFrame(
        {"g": g, "y": sd * rng.normal(size=groups)[g] + (noise - (sd == 0) * noise.mean(1)[:, None]).ravel()}
    )


def marginal_covariance(res, data):
    z = np.c_[np.ones(len(data)), data.x]
    return (data.g.to_numpy()[:, None] == data.g.to_numpy()) * (z @ res.cov_re.to_numpy() @ z.T) + res.scale * np.eye(
        len(z)
    )


# ---- Linear models


@pytest.mark.parametrize("reml", [True, False])
def test_linear_fit_is_statsmodels(data, reml):
    res = nlinfer.ols("y ~ x + arm + (x | g)", data).fit(reml=reml)
    peer = smf.mixedlm("y ~ x + arm", data, groups="g", re_formula="~x").fit(reml=reml, gtol=1e-8)
    assert_allclose(res.llf, peer.llf, atol=1e-6)
    assert_allclose(res.params, peer.fe_params[res.params.index], atol=1e-4)
    assert_allclose(res.cov_re, peer.cov_re, atol=1e-3)
    assert_allclose(res.random_effects, pd.DataFrame(peer.random_effects).T, atol=1e-3)
    assert_allclose(res.fittedvalues, peer.fittedvalues, atol=1e-3)


def test_balanced_groups_give_the_analysis_of_variance():
    data = balanced()
    res = nlinfer.ols("y ~ (1 | g)", data).fit(cov_type="nonrobust")
    means, within = data.groupby("g").y.mean(), data.groupby("g").y.var().mean()
    assert_allclose([res.scale, res.cov_re.iloc[0, 0]], [within, means.var() - within / 5], rtol=1e-4)
    exact = stats.ttest_1samp(means, 0).confidence_interval()
    assert_allclose(res.conf_int().iloc[0], exact, rtol=1e-3)
    assert_allclose(res.get_robustcov_results().conf_int().iloc[0], exact, rtol=1e-3)
    # With the rows' own variance known, the groups' means would give a chi-square interval.
    ends = 7 * means.var() / stats.chi2.ppf([0.975, 0.025], 7) - within / 5
    assert_allclose(res.variance_components().iloc[0, 1:] ** 2, ends.clip(0), rtol=0.05)


def test_errors_are_those_of_generalised_least_squares(data, slopes):
    x, root = slopes.model.exog, linalg.cholesky(marginal_covariance(slopes, data), lower=True)
    plain = nlinfer.OLS(linalg.solve(root, data.y), linalg.solve(root, x)).fit(cluster=data.g.to_numpy())
    assert_allclose(slopes.bse, plain.bse, rtol=1e-8)
    assert_allclose(slopes.df_inference, plain.df_inference, rtol=1e-6)
    classical = np.linalg.inv(x.T @ np.linalg.solve(root @ root.T, x))
    assert_allclose(slopes.get_robustcov_results("nonrobust").cov_params(), classical, rtol=1e-8)


def test_error_of_a_known_group_is_hendersons(data, slopes):
    res, z = slopes.get_robustcov_results("nonrobust"), np.c_[np.ones(len(data)), data.x]
    both = np.c_[res.model.exog, linalg.block_diag(*(z[data.g == g] for g in range(30)))]
    penalty = linalg.block_diag(np.zeros((3, 3)), *[np.linalg.inv(res.cov_re)] * 30)
    variances = np.diag(both @ np.linalg.inv(both.T @ both / res.scale + penalty) @ both.T)
    # The doubt about the effects' covariance adds a little.
    ratios = res.get_prediction().se_mean / np.sqrt(variances)
    assert ratios.between(0.97, 1.15).all()
    assert 1 < ratios.mean() < 1.03
    own = np.linalg.inv(z[data.g == 2].T @ z[data.g == 2] / res.scale + np.linalg.inv(res.cov_re))
    assert_allclose(res.random_effects_sd.loc[2] ** 2, np.diag(own))


def test_no_variance_is_a_converged_fit_with_a_note():
    data = balanced(sd=0)
    res, plain = nlinfer.ols("y ~ (1 | g)", data).fit(reml=False), nlinfer.ols("y ~ 1", data).fit()
    assert res.converged
    assert res.cov_re.iloc[0, 0] == 0
    assert "estimated as zero" in res.notes[0]
    assert_allclose([res.llf, res.aic], [plain.llf, plain.aic + 2])
    assert res.lr_test(plain).pvalue == 1
    assert 0 == res.variance_components().ci_lower.iloc[0] < res.variance_components().ci_upper.iloc[0] < 2


def test_groups_may_differ_by_far_more_than_their_rows(data):
    levels = np.random.default_rng(3).normal(size=30)[data.g]
    near, far = (nlinfer.ols("y ~ x + (x | g)", data.assign(y=data.y + size * levels)).fit() for size in (1e3, 1e6))
    assert far.converged
    assert_allclose([far.scale, far.cov_re.iloc[1, 1]], [near.scale, near.cov_re.iloc[1, 1]], rtol=1e-2)


def test_spellings_of_independent_effects_agree(data):
    first, second = (nlinfer.ols(f, data).fit() for f in ("y ~ x + (x || g)", "y ~ (1 | g) + x + (0 + x | C(g))"))
    assert_allclose(first.cov_re, second.cov_re)
    assert first.cov_re.iloc[0, 1] == 0


def test_a_logical_or_is_not_a_random_term(data):
    assert type(nlinfer.ols("y ~ I((x > 1) | (x < -1))", data)) is nlinfer.OLS


# ---- Integrated likelihoods


def linear_predictor(data, params, sd):
    return params[0] + params[1] * data.x.to_numpy() + sd * GRID[:, None]


def power_density(data, eta, scale, power):
    return stats.norm.logpdf(data["size"], np.exp(eta), np.sqrt(scale) * np.exp(eta * power))


#: Each model, and the log-density of its rows at a predictor, given its scale and its nuisance parameters.
LAWS = {
    "poisson": (
        lambda d: nlinfer.poisson("count ~ x + (1 | g)", d, exposure="w"),
        lambda d, eta, scale: stats.poisson.logpmf(d["count"], d.w.to_numpy() * np.exp(eta)),
    ),
    "logit": (
        lambda d: nlinfer.logit("hits ~ x + (1 | g)", d, trials=4),
        lambda d, eta, scale: stats.binom.logpmf(d.hits, 4, special.expit(eta)),
    ),
    "weighted": (
        lambda d: nlinfer.ols("y ~ x + (1 | g)", d, weights="w"),
        lambda d, eta, scale: stats.norm.logpdf(d.y, eta, np.sqrt(scale / d.w)),
    ),
    "sqrt": (
        lambda d: nlinfer.ols_sqrt("y ~ x + (1 | g)", d, bound=6),
        lambda d, eta, scale: stats.norm.logpdf(d.y, np.sign(eta) * 6 * (np.sqrt(abs(eta) / 3 + 1) - 1), scale**0.5),
    ),
    "probit": (
        lambda d: nlinfer.probit("hits ~ x + (1 | g)", d, trials=4),
        lambda d, eta, scale: stats.binom.logpmf(d.hits, 4, special.ndtr(eta)),
    ),
    "negbin": (
        lambda d: nlinfer.negbin("excess ~ x + (1 | g)", d),
        lambda d, eta, scale, alpha: stats.nbinom.logpmf(d.excess, 1 / alpha, 1 / (1 + alpha * np.exp(eta))),
    ),
    "gamma": (
        lambda d: nlinfer.glm("size ~ x + (1 | g)", d, family="gamma"),
        lambda d, eta, scale: stats.gamma.logpdf(d["size"], 1 / scale, scale=scale * np.exp(eta)),
    ),
    "censored": (
        lambda d: nlinfer.nls("np.maximum(y, 0) ~ a + b * x", d, random="a | g", censored=d.y < 0),
        lambda d, eta, scale, sd: np.where(d.y < 0, stats.norm.logcdf(0, eta, sd), stats.norm.logpdf(d.y, eta, sd)),
    ),
    "known": (
        lambda d: nlinfer.ols("y ~ x + (1 | g)", d, sigma="w / 2"),
        lambda d, eta, scale: stats.norm.logpdf(d.y, eta, d.w / 2),
    ),
    "levels": (
        lambda d: nlinfer.nls("y ~ a + b * x", d, random="a | g", variance="~ arm"),
        lambda d, eta, scale, first, second: stats.norm.logpdf(d.y, eta, np.where(d.arm == "a", first, second)),
    ),
    "power": (lambda d: nlinfer.nls("size ~ exp(a + b * x)", d, random="a | g", variance="power"), power_density),
}


@pytest.mark.parametrize("name", LAWS)
def test_the_fit_maximises_the_exact_likelihood(data, name):
    model, density = LAWS[name]
    res = model(data).fit(reml=False)

    def exact(point):
        rows = density(data, linear_predictor(data, point, point[2]), *point[3:])
        groups = np.add.reduceat(rows, np.flatnonzero(np.diff(data.g, prepend=-1)), axis=1)
        return special.logsumexp(groups.T + stats.norm.logpdf(GRID), 1, b=GRID[1] - GRID[0]).sum()

    point = np.r_[res.params, res.cov_re.iloc[0, 0] ** 0.5, res.scale, res.nuisance]
    assert res.converged
    assert_allclose(res.llf, exact(point), atol=0.01)
    assert all(
        exact(point * (1 + sign * step)) <= exact(point) for step in 0.02 * np.eye(len(point)) for sign in (1, -1)
    )


def test_errors_are_the_observed_information_and_the_groups_scores(data):
    from statsmodels.tools.numdiff import approx_fprime, approx_hess

    model, density = LAWS["logit"]
    res = model(data).fit()

    def groups(point):
        rows = pd.DataFrame(density(data, linear_predictor(data, point, point[2]), 1).T).groupby(data.g).sum()
        return special.logsumexp(rows.to_numpy() + stats.norm.logpdf(GRID), 1)

    point = np.r_[res.params, res.cov_re.iloc[0, 0] ** 0.5]
    bread, scores = np.linalg.inv(-approx_hess(point, lambda at: groups(at).sum())), approx_fprime(point, groups)
    assert_allclose(res.get_robustcov_results("nonrobust").cov_params(), bread[:2, :2], rtol=0.02, atol=1e-4)
    assert_allclose(res.cov_params(), (bread @ scores.T @ scores @ bread)[:2, :2] * 30 / 29, rtol=0.02, atol=1e-4)
    assert (res.df_inference == 29).all()


def test_a_line_written_as_a_curve_has_the_linear_fit(data):
    line = nlinfer.ols("y ~ x + arm + (x | g)", data).fit(reml=False)
    curve = nlinfer.nls("y ~ a + b * x", data, params={"a": "~ arm"}, random="a + b | g").fit()
    assert_allclose(curve.llf, line.llf, atol=1e-5)
    assert_allclose(curve.cov_re, line.cov_re, atol=1e-3)
    new = pd.DataFrame({"x": [1.0, 1.0], "arm": "a", "g": [2, 99]})
    bands = [res.get_robustcov_results("nonrobust").get_prediction(new).summary_frame() for res in (curve, line)]
    assert_allclose(*bands, atol=0.1)


def test_five_effects_are_sampled_and_match_the_closed_form():
    rng = np.random.default_rng(2)
    x, g = rng.normal(size=(200, 4)), np.arange(20).repeat(10)
    y = (np.c_[np.ones(200), x] * (1 + rng.normal(size=(20, 5))[g])).sum(1) + rng.normal(size=200)
    data = pd.DataFrame(x, columns=list("pqrs")).assign(y=y, g=g)
    curve = nlinfer.nls("y ~ a + b * p + c * q + d * r + e * s", data, random="a + b + c + d + e || g").fit()
    line = nlinfer.ols("y ~ p + q + r + s + (p + q + r + s || g)", data).fit(reml=False)
    assert "importance sampling" in str(curve.summary())
    assert_allclose(curve.llf, line.llf, atol=1e-4)


def test_a_log_normal_effect_is_an_additive_one_on_the_logarithm(oral):
    curve = "conc ~ oral_dose(Time, Dose, exp(a), exp(c) / V, V)"
    logs = nlinfer.nls(curve, nlinfer.datasets.load("theoph"), random="a + c || Subject").fit()
    assert_allclose(logs.llf, oral.llf, atol=0.01)
    assert_allclose(np.exp(logs.conf_int().loc[["a", "c"]]), oral.conf_int().loc[["ka", "CL"]], rtol=0.01)
    assert_allclose(oral.derive("1 / ka").iloc[0, -2:], 1 / oral.conf_int().loc["ka"][::-1])


def test_a_written_curve_takes_its_likeliest_labelling(oral):
    curve = "conc ~ Dose * ka / (V * ka - CL) * (exp(-CL / V * Time) - exp(-ka * Time))"
    res = nlinfer.nls(curve, nlinfer.datasets.load("theoph"), random="log(ka) + log(CL) || Subject").fit()
    assert_allclose(res.params[oral.params.index], oral.params, rtol=0.01)
    assert "Another labelling" in res.notes[0]


def test_differential_equations_give_the_fit_of_their_solution(oral):
    system = {
        "ode": {"gut": "-ka * gut", "body": "ka * gut - CL / V * body"},
        "initial": {"gut": "Dose"},
        "time": "Time",
    }
    data = nlinfer.datasets.load("theoph")
    res = nlinfer.nls("conc ~ body / V", data, random="log(ka) + log(CL) || Subject", **system).fit()
    assert_allclose(res.llf, oral.llf, atol=0.01)
    assert_allclose(res.fittedvalues, oral.fittedvalues, atol=0.01)


def test_each_group_finds_its_own_narrow_peak():
    rng = np.random.default_rng(3)
    x, g, centres = np.tile(np.linspace(0, 20, 61), 15), np.arange(15).repeat(61), rng.normal(10, 2.5, 15)
    y = 10 * np.exp(-(((x - centres[g]) / 0.4) ** 2) / 2) + rng.normal(0, 0.3, len(x))
    res = nlinfer.nls("y ~ gaussian(x, h, c, w)", {"x": x, "y": y, "g": g}, random="c | g").fit()
    assert_allclose(res.params["c"] + res.random_effects["c"], centres, atol=0.05)


def test_a_bound_that_binds_is_a_fixed_value(oral):
    data, random = nlinfer.datasets.load("theoph"), "log(ka) + log(CL) || Subject"
    bound = nlinfer.nls(ORAL, data, random=random, bounds={"V": (0.46, None)}).fit()
    fixed = nlinfer.nls(ORAL, data, random=random, fixed={"V": 0.46}).fit()
    assert bound.params["V"] == bound.conf_int().loc["V", 0] == 0.46
    assert_allclose(bound.llf, fixed.llf, atol=0.01)
    assert_allclose(oral.lr_test("V = 0.46").statistic, 2 * (oral.llf - fixed.llf), atol=0.02)
    assert_allclose(oral.lr_test(fixed).pvalue, oral.lr_test("V = 0.46").pvalue, atol=0.01)


@pytest.mark.parametrize(("model", "response"), [(nlinfer.ols, "y"), (nlinfer.poisson, "count")])
def test_order_units_and_routes_do_not_matter(data, model, response, monkeypatch):
    formula = f"{response} ~ x + (x | g)"
    first = model(formula, data).fit()
    monkeypatch.setattr(thresholds, "STACK_ROWS", 40)
    monkeypatch.setattr(thresholds, "NODE_ENTRIES", 200)
    other = data.assign(x=1e6 * data.x + 1e8, g="g" + data.g.astype(str)).sample(frac=1, random_state=0)
    second = model(formula, other).fit()
    assert_allclose(second.fittedvalues[data.index], first.fittedvalues, atol=2e-3)
    assert_allclose(second.tvalues["x"], first.tvalues["x"], rtol=5e-3)


# ---- Tests and follow-ups


def test_likelihood_ratios(data, slopes):
    level, smaller = (nlinfer.ols(f, data).fit() for f in ("y ~ x + arm + (1 | g)", "y ~ x + (x | g)"))
    test = slopes.lr_test(level)
    assert_allclose(test.statistic, 2 * (slopes.llf - level.llf))
    assert_allclose(test.pvalue, stats.chi2.sf(test.statistic, [1, 2]).mean())
    # Fits of different means are compared by maximum likelihood, however they were fitted.
    statistic = 2 * (slopes.model.fit(reml=False).llf - smaller.model.fit(reml=False).llf)
    classical = slopes.get_robustcov_results("nonrobust")
    for test in (classical.lr_test(smaller), classical.lr_test("arm")):
        assert_allclose([test.statistic, test.pvalue], [statistic, stats.chi2.sf(statistic, 1)], rtol=1e-5)
    table = nlinfer.anova(level.model.pooled.fit(), level, slopes, smaller)
    assert_allclose(table.df_num[1:], [1, 2, 1])
    assert_allclose(table.statistic.iloc[-1], statistic)
    with pytest.raises(InputError, match="not nested"):
        level.lr_test(smaller)


def test_predictions_for_each_kind_of_group(data):
    res = nlinfer.poisson("count ~ x + (1 | g)", data).fit()
    new = pd.DataFrame({"x": [1, 1, 1, np.nan], "g": [3, 99, np.nan, 3]})
    typical, own, sd = np.exp(res.params.sum()), np.exp(res.random_effects.loc[3].item()), res.cov_re.iloc[0, 0] ** 0.5
    assert_allclose(res.predict(new), [typical * own, typical, typical, np.nan])
    assert_allclose(res.predict(new[:1], group="typical"), typical)
    ends = np.log(res.get_prediction(new[:1], group="new").conf_int() / typical).iloc[0]
    total = np.sqrt(sd**2 + res.cov_params().to_numpy().sum())
    assert_allclose(ends, stats.t.ppf([0.025, 0.975], 29) * total, rtol=0.03)
    upper = [
        res.get_prediction(new[1:2], group=kind).conf_int(obs=True).iloc[0, 1] for kind in ("typical", "own", "new")
    ]
    assert upper[0] < upper[1] == upper[2]
    assert_allclose(res.predict(new.astype({"g": "Int64"})), res.predict(new))
    assert res.get_prediction(new[:0]).summary_frame().empty
    with pytest.raises(DataError, match="another type"):
        res.predict({"x": 1, "g": "3"})


def test_simulation_has_the_marginal_covariance(data, slopes):
    draws = slopes.simulate(reps=3000).to_numpy()[:12]
    assert_allclose(np.cov(draws), marginal_covariance(slopes, data)[:12, :12], atol=0.12)
    assert_allclose(slopes.simulate(reps=500, group="own").mean(axis=1), slopes.fittedvalues, atol=0.12)


def test_reports(slopes, oral):
    assert_allclose(slopes.means("arm").pairwise().iloc[0, :6], slopes.to_frame().loc["arm[T.b]"])
    assert_allclose(slopes.wald_test_terms().pvalue[["arm", "x"]], slopes.pvalues[["arm[T.b]", "x"]])
    assert_allclose(slopes.get_margeff().margeff_se["x"], slopes.bse["x"], rtol=1e-6)
    assert "corr(Intercept, x)" in slopes.summary().as_html()
    assert "sd(x)" in nlinfer.table([slopes.model.pooled.fit(), slopes]).as_text()
    assert str(pickle.loads(pickle.dumps(oral)).summary()) == str(oral.summary())
    plt.switch_backend("agg")
    own = oral.plot(groups=[5]).axes[0].lines[1]
    assert_allclose(
        own.get_ydata(), oral.predict({"Time": own.get_xdata(), "Dose": [5.86] * 200, "Subject": [5] * 200})
    )
    assert len(slopes.plot().axes) == 30
    assert len(oral.plot_diagnostics().axes) == 4
    plt.close("all")


def test_incomplete_rows_are_dropped(data):
    holed = data.assign(g=data.g.mask(data.index == 4), w=data.w.mask(data.index == 9), y=data.y.mask(data.index == 0))
    res = nlinfer.ols("y ~ x + (w || g)", holed).fit()
    assert res.model.sample.dropped == 3
    assert_allclose(res.llf, nlinfer.ols("y ~ x + (w || g)", holed.dropna()).fit().llf)


def test_what_is_not_determined_is_nan_with_a_warning(data):
    with pytest.warns(EstimationWarning, match="fully explain"):
        assert nlinfer.ols("y ~ x + I(2 * x) + (1 | g)", data).fit().params.isna().tolist() == [False, False, True]
    with pytest.warns(EstimationWarning, match="too few rows or clusters"):
        assert nlinfer.poisson("count ~ I(g == 5) + (1 | g)", data).fit().bse.isna().tolist() == [False, True]
    with pytest.warns(ConvergenceWarning):
        assert not nlinfer.poisson("count ~ x + (x | g)", data).fit(maxiter=1).converged


@pytest.mark.parametrize(
    ("attempt", "reason"),
    [
        (lambda d: nlinfer.ols("y ~ x + (1 | g) + (1 | arm)", d), "crossed or nested"),
        (lambda d: nlinfer.ols("y ~ x + (1 | arm/g)", d), "crossed or nested"),
        (lambda d: nlinfer.ols("y ~ x + (1 | g) | arm", d), "absorb"),
        (lambda d: nlinfer.ols("y ~ x * (1 | g)", d), "must be added"),
        (lambda d: nlinfer.ols("y ~ x + (1 | h)", d), "no column named 'h'"),
        (lambda d: nlinfer.ols("y ~ (1 | g) + (x | g)", d), "collinear"),
        (lambda d: nlinfer.ols("y ~ (1 | g)", d.assign(g=1)), "one group"),
        (lambda d: nlinfer.ols("y ~ (1 | x)", d).fit(), "one row"),
        (lambda d: nlinfer.ols("y ~ (arm | g)", d).fit(), "cannot tell"),
        (lambda d: nlinfer.ols("I(g * 2.0) ~ x + (1 | g)", d).fit(), "exactly"),
        (lambda d: nlinfer.logit("I(x > 0) ~ x + (1 | g)", d).fit(), "separation"),
        (lambda d: nlinfer.logit("I(g < 9) ~ x + (1 | g)", d).fit(), "same outcome"),
        (lambda d: nlinfer.logit("I(y > 0) ~ (1 | g)", d, firth=True), "penalty"),
        (lambda d: nlinfer.rlm("y ~ (1 | g)", d), "robust"),
        (lambda d: nlinfer.ols_sqrt("y ~ (1 | g)", d, bound="fit"), "link must be fixed"),
        (lambda d: nlinfer.kernel_ridge("y ~ x + (1 | g)", d), "kernel"),
        (lambda d: nlinfer.ols("y ~ C(g) + (1 | g)", d).fit(), "every group separately"),
        (lambda d: nlinfer.nls("y ~ a + b * x + (1 | g)", d), "random="),
        (lambda d: nlinfer.nls("y ~ a + where(x > c, b, 0)", d, random="a | g").fit(), "jump"),
        (lambda d: nlinfer.quantreg("y ~ x + (1 | g)", d), "quantile"),
        (lambda d: nlinfer.nls("y ~ a + b * x", d, random="a | g", loss="lad"), "quantile"),
        (lambda d: nlinfer.nls("y ~ a + b * x", d, random="c | g"), "no parameter named 'c'"),
        (lambda d: nlinfer.nls("y ~ a + b * x", d, random="a"), "random needs"),
        (lambda d: nlinfer.nls("y ~ a - b * x", d, random="log(b) | g").fit(), "positive"),
        (lambda d: nlinfer.ols(" y ~ (1 | g)", pytest.importorskip("dask.dataframe").from_pandas(d, 2)), "Dask"),
        (lambda d: nlinfer.ols("y ~ (1 | g)", d, freq_weights="count"), "repeated groups"),
        (lambda d: nlinfer.poisson("count ~ (1 | g)", d).fit(reml=True), "REML"),
        (lambda d: nlinfer.ols("y ~ (1 | g)", d).fit(cov_type="HC3"), "independent units"),
        (lambda d: nlinfer.ols("y ~ (1 | g)", d).fit(cluster=d.x > 0), "more than one cluster"),
        (lambda d: nlinfer.ols("y ~ (1 | g)", d).fit_by("arm"), "no fit_by"),
        (lambda d: nlinfer.ols("y ~ (1 | g)", d).fit().bootstrap(), "no bootstrap, because"),
        (lambda d: nlinfer.ols("y ~ (1 | g)", d).fit().conf_int(method="profile"), "Wald"),
    ],
)
def test_refusals(data, attempt, reason):
    with pytest.raises(InputError, match=reason):
        attempt(data)
