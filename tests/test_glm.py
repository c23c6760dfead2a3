"""Generalised linear models, the negative binomial's alpha and Firth's penalty, against statsmodels and SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import nlinfer
from nlinfer.errors import DataError, EstimationWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")
links = sm.families.links


def draw(rows=150, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.random(rows), "z": rng.normal(size=rows), "g": rng.choice(list("abc"), rows)})
    mean = np.exp(1 + 0.8 * data.x + 0.3 * (data.g == "b"))
    return data.assign(
        cost=rng.gamma(4, mean / 4),
        n=rng.poisson(rng.gamma(2, mean / 2)),
        hit=1 * (rng.random(rows) < mean / 14),
        times=rng.integers(1, 4, rows),
        firm=rng.integers(12, size=rows),
    )


DATA = draw()
THEIRS = [
    ("cost", sm.families.Gamma()),
    ("cost", sm.families.Gamma(links.Log())),
    ("cost", sm.families.Gamma(links.Identity())),
    ("cost", sm.families.InverseGaussian()),
    ("cost", sm.families.InverseGaussian(links.Log())),
    ("cost", sm.families.Gaussian(links.InversePower())),
    ("n", sm.families.Poisson(links.Sqrt())),
    ("n", sm.families.NegativeBinomial(alpha=0.7)),
    ("hit", sm.families.Binomial(links.Probit())),
    ("hit", sm.families.Binomial(links.CLogLog())),
    ("hit", sm.families.Binomial(links.Log())),
    ("hit", sm.families.Binomial(links.Cauchy())),
]


@pytest.mark.parametrize(("response", "family"), THEIRS)
def test_statsmodels_families_give_its_fit(response, family):
    theirs = smf.glm(f"{response} ~ x + g", DATA, family=family).fit(tol=1e-13)
    ours = nlinfer.glm(f"{response} ~ x + g", DATA, family=family).fit(cov_type="nonrobust")
    assert_allclose([*ours.params, *ours.bse, ours.deviance], [*theirs.params, *theirs.bse, theirs.deviance], rtol=2e-5)


def test_wls_and_rlm_are_their_longer_spellings():
    assert_allclose(
        nlinfer.wls("cost ~ x", DATA, "times").fit().params, smf.wls("cost ~ x", DATA, weights=DATA.times).fit().params
    )
    assert_allclose(nlinfer.rlm("cost ~ x", DATA).fit().params, smf.rlm("cost ~ x", DATA).fit().params, rtol=1e-5)


def test_an_optimum_on_the_edge_of_the_support_is_found():
    x = np.linspace(0, 1, 60)
    y = 1 * (np.random.default_rng(0).random(60) < np.minimum(np.exp(3 * (x - 0.8)), 1))
    res = nlinfer.glm("y ~ x", {"x": x, "y": y}, family="binomial", link="log").fit()
    best = optimize.minimize_scalar(lambda b: -stats.bernoulli.logpmf(y, np.exp(b * (x - 1))).sum(), bounds=(0, 9))
    assert res.converged
    assert_allclose([*res.params, res.llf], [-best.x, best.x, -best.fun], rtol=1e-4)
    assert "edge" in res.notes[0]


def test_bad_input_is_named():
    with pytest.raises(DataError, match=r"strictly between 0 and inf .*row 7"):
        nlinfer.glm("cost ~ x", DATA.assign(cost=DATA.cost * (DATA.index != 7)), family="gamma")
    for options, message in [
        ({"family": "gama"}, "gamma"),
        ({"family": sm.families.Gamma}, "Call it"),
        ({"family": sm.families.Tweedie()}, "ExponentialFamily"),
        ({"family": "gamma", "link": "inverse", "exposure": "times"}, "link='log'"),
        ({"family": "gamma", "trials": "times"}, "binomial"),
    ]:
        with pytest.raises(InputError, match=message):
            nlinfer.glm("cost ~ x", DATA, **options)
    with pytest.raises(InputError, match="zero or more"):
        nlinfer.negbin("n ~ x", DATA, alpha=-1)


# ---- The negative binomial


def their_negbin(formula, data=DATA, **options):
    model = smf.negativebinomial(formula, data, **options)
    return model.fit(model.fit(disp=0).params, "newton", disp=0, tol=1e-12)


def test_alpha_is_estimated_afresh_under_each_restriction():
    res, full, small = (
        nlinfer.negbin("n ~ x + g", DATA).fit(cov_type="nonrobust"),
        *map(their_negbin, ["n ~ x + g", "n ~ g"]),
    )
    assert_allclose([*res.params, *res.nuisance, res.llf, res.aic], [*full.params, full.llf, full.aic], rtol=1e-7)
    for restriction in ("x = 0", nlinfer.negbin("n ~ g", DATA).fit()):
        assert_allclose(res.lr_test(restriction).statistic, 2 * (full.llf - small.llf), rtol=1e-7)
    for end in res.conf_int(method="profile").loc["x"]:
        held = their_negbin("n ~ g", offset=end * DATA.x)
        assert_allclose(2 * (full.llf - held.llf), stats.chi2.ppf(0.95, 1), rtol=1e-4)


@pytest.mark.parametrize("scale", [1, 0.37, 1e5])
def test_alpha_maximises_the_likelihood_of_any_counts(scale):
    res = nlinfer.negbin("n ~ x", DATA.assign(n=DATA.n * scale), weights="times").fit()
    y, mean = res.model.endog, res.fittedvalues

    def minus_llf(log_size):
        size = np.exp(log_size)
        terms = special.gammaln(y + size) - special.gammaln(size) - special.gammaln(y + 1)
        return -DATA.times @ (terms - size * np.log1p(mean / size) - y * np.log1p(size / mean))

    best = optimize.minimize_scalar(minus_llf, bounds=(-5, 8), options={"xatol": 1e-9})
    assert_allclose([res.nuisance["alpha"], res.llf], [np.exp(-best.x), -best.fun], rtol=1e-4)


def test_no_overdispersion_is_the_poisson_fit():
    data = DATA.assign(n=np.random.default_rng(0).binomial(8, 0.3 + 0.3 * DATA.x))
    res, poisson = nlinfer.negbin("n ~ x", data).fit(), nlinfer.poisson("n ~ x", data).fit()
    assert res.converged
    assert res.nuisance["alpha"] == 0
    assert "Poisson" in res.notes[0]
    assert_allclose([*res.params, *res.bse, res.llf], [*poisson.params, *poisson.bse, poisson.llf])


def test_zeros_are_counted_against_the_law():
    for res in (nlinfer.negbin("n ~ x", DATA).fit(), nlinfer.poisson("n ~ x", DATA).fit()):
        alpha = res.nuisance.get("alpha", 1e-9)
        expected = stats.nbinom.pmf(0, 1 / alpha, 1 / (1 + alpha * res.fittedvalues)).sum()
        assert_allclose(res.zero_counts()[:2], [(DATA.n == 0).sum(), expected], rtol=1e-5)
    with pytest.raises(InputError, match="only a count"):
        nlinfer.ols("n ~ x", DATA).fit().zero_counts()


# ---- Firth


def test_firth_adds_a_half_to_each_cell_of_a_table():
    data = {"hit": [0, 5], "arm": [0, 1], "n": [9, 12]}
    res = nlinfer.logit("hit ~ arm", data, trials="n", firth=True).fit()
    assert_allclose(res.params, [np.log(0.5 / 9.5), np.log(5.5 / 7.5 * 9.5 / 0.5)])


def test_firths_table_is_the_penalised_profile():
    data = DATA[:40].assign(hit=lambda rows: rows.hit * (rows.g != "c"))
    with pytest.warns(EstimationWarning, match="firth=True"):
        nlinfer.logit("hit ~ x + g", data).fit()
    res = nlinfer.logit("hit ~ x + g", data, firth=True).fit()
    x, y = res.model.exog, res.model.endog

    def loss(params):
        chance = special.expit(x @ params)
        return -stats.bernoulli.logpmf(y, chance).sum() - np.linalg.slogdet(x.T * chance * (1 - chance) @ x)[1] / 2

    def ratio(value):
        return 2 * (optimize.minimize(lambda rest: loss(np.insert(rest, 2, value)), np.zeros(3)).fun - loss(res.params))

    assert_allclose(res.params, optimize.minimize(loss, np.zeros(4)).x, atol=1e-3)
    assert_allclose([ratio(end) for end in res.conf_int().loc["g[T.c]"]], stats.chi2.ppf(0.95, 1), rtol=1e-4)
    assert_allclose(res.pvalues["g[T.c]"], stats.chi2.sf(ratio(0), 1), rtol=1e-4)
    assert_allclose(res.llf, stats.bernoulli.logpmf(y, res.fittedvalues).sum())
    smaller = nlinfer.logit("hit ~ x", data, firth=True).fit()
    assert_allclose(res.lr_test(smaller).statistic, res.lr_test("g").statistic, rtol=1e-6)
    assert (res.get_robustcov_results(cluster="firm").bse >= res.bse * (1 - 1e-9)).all()


# ---- What every model has

MODELS = {
    "gamma": lambda data, **options: nlinfer.glm("cost ~ x + z", data, family="gamma", **options),
    "negbin": lambda data, **options: nlinfer.negbin("n ~ x + z", data, **options),
    "probit": lambda data, **options: nlinfer.probit("hit ~ x + z", data, **options),
    "rlm": lambda data, **options: nlinfer.rlm("cost ~ x + z", data, **options),
    "censored": lambda data, **options: nlinfer.ols(
        "cost ~ x + z", data.assign(cost=data.cost.clip(3), low=data.cost < 3), censored="low", **options
    ),
    "firth": lambda data, **options: nlinfer.logit("hit ~ x + z", data, firth=True, **options),
}


@pytest.mark.parametrize("name", MODELS)
def test_follow_ups_agree_with_the_fit(name):
    res = pickle.loads(pickle.dumps(MODELS[name](DATA).fit()))
    for ends in (res.conf_int(method="profile"), res.bootstrap(200).conf_int()):
        assert_allclose(np.diff(ends), np.diff(res.conf_int()), rtol=0.3)
    assert_allclose([res.lr_test("z = 0").pvalue, res.score_test("z = 0").pvalue], res.pvalues["z"], atol=0.06)
    fits, alone = res.model.fit_by("g", cluster="firm"), MODELS[name](DATA[DATA.g == "b"]).fit(cluster="firm")
    assert_allclose([fits.params.loc["b"], fits.bse.loc["b"]], [alone.params, alone.bse], rtol=1e-5)
    assert_allclose(fits.to_frame().loc["b"], alone.to_frame(), rtol=1e-4)


@pytest.mark.parametrize("cluster", [None, "firm"])
@pytest.mark.parametrize("name", MODELS)
def test_frequencies_are_repeated_rows(name, cluster, monkeypatch):
    monkeypatch.setattr(nlinfer.core.thresholds, "REPEATED_ROWS", 0)
    counted = MODELS[name](DATA, freq_weights="times").fit(cluster=cluster)
    repeated = MODELS[name](DATA.loc[DATA.index.repeat(DATA.times)].reset_index(drop=True)).fit(cluster=cluster)
    assert_allclose(*([*res.params, *res.bse, *res.nuisance, res.llf] for res in (counted, repeated)), rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "firth"])
def test_a_penalty_runs_from_the_fit_to_a_constant(name):
    model = MODELS[name](DATA)
    assert_allclose(model.fit_regularized(1e-10).params, model.fit().params, rtol=1e-5)
    chosen = model.fit_regularized(folds=3)
    path = model.regularization_path([1e3, chosen.alpha]).params
    assert (path.iloc[0, 1:] == 0).all()
    assert_allclose(path.iloc[1], chosen.params, atol=1e-6)
    assert "nan" not in chosen.summary().as_text()
