"""One contract for every family, the package's own and those written outside it."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import nlinfer
from nlinfer import families
from nlinfer.core.rows import Block
from nlinfer.errors import DataError, EstimationWarning, InputError, MissingMethodError
from nlinfer.families.gaussian import SqrtGaussian
from nlinfer.families.links import SignedSqrt


class QuasiGamma(families.ExponentialFamily):
    support = families.POSITIVE

    def variance(self, mean):
        return mean**2

    def deviance(self, y, mean):
        return 2 * ((y - mean) / mean - np.log(y / mean))


class OwnGamma(QuasiGamma):
    def distribution(self, mean, dispersion):
        return stats.gamma(1 / dispersion, scale=mean * dispersion)


class Reciprocal(families.Link):
    def mean_and_slope(self, eta):
        return 1 / eta, -1 / eta**2

    def predictor(self, mean):
        return 1 / mean

    def equation(self, predictor):
        return f"1 / ({predictor})"


TRIALS = 200


def normal(mean, scale=9.0):
    return stats.norm(mean, np.sqrt(scale))


def gamma(mean, scale=0.2):
    return stats.gamma(1 / scale, scale=mean * scale)


def poisson(mean, scale=1):
    return stats.poisson(mean)


def binomial(mean, scale=1):
    return stats.binom(TRIALS, mean)


def inverse_gaussian(mean, scale=0.003):
    return stats.invgauss(mean * scale, scale=1 / scale)


def negbin(mean, scale=1):
    return stats.nbinom(5, 5 / (5 + mean))


def laplace(mean, scale=1.0):
    return stats.laplace(mean, 2 * scale)


#: Each family, with the law of its response at a mean and a scale.
CONTRACT = {
    "gaussian": (families.Gaussian(), normal),
    "gaussian log": (families.Gaussian(link=families.Log()), normal),
    "gaussian sqrt": (SqrtGaussian(link=SignedSqrt(200, 0.01)), normal),
    "poisson": (families.Poisson(), poisson),
    "poisson log": (families.Poisson(link=families.Log()), poisson),
    "binomial": (families.Binomial(), binomial),
    "binomial logit": (families.Binomial(link=families.LogOdds()), binomial),
    "binomial log": (families.Binomial(link=families.Log()), binomial),
    "binomial probit": (families.Binomial(link=families.Probit()), binomial),
    "binomial cloglog": (families.Binomial(link=families.CLogLog()), binomial),
    "poisson sqrt": (families.Poisson(link=families.Power(0.5)), poisson),
    "gamma": (families.Gamma(), gamma),
    "gamma log": (families.Gamma(link=families.Log()), gamma),
    "gamma inverse": (families.Gamma(link=families.Power(-1)), gamma),
    "inverse gaussian": (families.InverseGaussian(), inverse_gaussian),
    "inverse gaussian log": (families.InverseGaussian(link=families.Log()), inverse_gaussian),
    "negbin": (families.NegativeBinomial(), negbin),
    "negbin log": (families.NegativeBinomial(link=families.Log()), negbin),
    "negbin given": (families.NegativeBinomial(0.2, link=families.Log()), negbin),
    "lad": (families.NAMED["lad"], laplace),
    "huber": (families.Huber(3.0), normal),
    "own": (OwnGamma(), gamma),
    "own link": (OwnGamma(link=Reciprocal()), gamma),
}
each_family = pytest.mark.parametrize("name", CONTRACT)
each_smooth_family = pytest.mark.parametrize("name", [name for name in CONTRACT if name != "lad"])


def draw(name, rows, seed=0):
    """Data whose predictor is linear in x."""
    (family, law), rng = CONTRACT[name], np.random.default_rng(seed)
    ends = family.link.predictor(np.array([0.2, 0.6] if law is binomial else [30.0, 90.0]))
    x = rng.random(rows)
    return pd.DataFrame(
        {"x": x, "y": law(family.link.mean(ends[0] + x * np.diff(ends))).rvs(random_state=rng), "n": TRIALS}
    )


def model(name, data):
    family, law = CONTRACT[name]
    return nlinfer.nls("y ~ a + b * x", data, loss=family, trials="n" if law is binomial else None)


def test_the_contract_covers_every_named_family():
    assert {type(family) for family in families.NAMED.values()} <= {type(family) for family, _ in CONTRACT.values()}


@each_family
def test_derivatives_are_those_of_the_loss(name):
    res = model(name, draw(name, 50)).fit()
    family, block = res.problem.loss, res.problem.rows.whole()
    eta = res.problem.mean.value(res.estimate.params, block)[0] * 1.01
    step = 1e-6 * np.abs(eta)
    centre, above, below = (family.derivatives(block, eta + sign * step) for sign in (0, 1, -1))
    assert_allclose(
        centre.slope, (above.value - below.value) / (2 * step), rtol=1e-4, atol=1e-6 * abs(centre.slope).max()
    )
    if name != "lad":
        curvature = family.curvature(block, eta)
        assert_allclose(1 if curvature is None else curvature, (above.slope - below.slope) / (2 * step), 1e-4, 1e-7)
        # The information is the curvature at a response that equals its mean.
        expected = family.curvature(block._replace(y=family.link.mean(eta)), eta)
        assert_allclose(*(1 if part is None else part for part in (centre.information, expected)), rtol=1e-7)


@pytest.mark.parametrize("name", [name for name in CONTRACT if name != "huber"])
def test_the_likelihood_is_scipys(name):
    data, law = draw(name, 60), CONTRACT[name][1]
    res = model(name, data).fit()
    fitted = law(res.fittedvalues, res.objective / 60 / (2 if law is laplace else 1))
    if "alpha" in res.nuisance:
        fitted = stats.nbinom(1 / res.nuisance["alpha"], 1 / (1 + res.nuisance["alpha"] * res.fittedvalues))
    expected = fitted.logpmf(data.y) if law in (poisson, binomial, negbin) else fitted.logpdf(data.y)
    assert_allclose(res.llf, expected.sum())


@each_family
def test_simulated_responses_have_the_laws_moments(name):
    res = model(name, draw(name, 3000)).fit()
    law = CONTRACT[name][1](res.fittedvalues.to_numpy())
    standard = (res.simulate(reps=20).to_numpy().T - law.mean()) / law.std()
    assert_allclose([standard.mean(), standard.var()], [0, 1], atol=0.08)


@each_family
def test_prediction_intervals_cover_on_both_sides(name):
    new = draw(name, 4000, seed=1)
    ends = model(name, draw(name, 3000)).fit().get_prediction(new).conf_int(obs=True)
    y = new.y / (TRIALS if "binomial" in name else 1)
    assert 0.012 < (y < ends[0]).mean() < 0.036
    assert 0.012 < (y > ends[1]).mean() < 0.036


@each_smooth_family
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC2"])
def test_errors_do_not_depend_on_the_solver(name, cov_type):
    fitted = model(name, draw(name, 80))
    default = fitted.fit(cov_type=cov_type)
    for method in ("newton", "irls", "lm", "bfgs"):
        other = fitted.fit(method, cov_type, start_params=default.params * 1.02)
        assert other.method == method
        assert_allclose([other.params, other.bse], [default.params, default.bse], rtol=1e-5)


@each_family
def test_every_follow_up_answers(name):
    res = model(name, draw(name, 400)).fit()
    assert res.lr_test("b = 0").pvalue < 1e-3
    assert res.score_test("b = 0").pvalue < 1e-2
    for ends in (
        res.conf_int(method="profile"),
        res.bootstrap(200).conf_int(),
        res.bootstrap(200, kind="wild").conf_int(),
    ):
        assert_allclose(np.diff(ends), np.diff(res.conf_int(method="wald")), rtol=0.45)
    assert res.model.family.link.equation("?").partition("?")[0] in res.summary().notes[0]


@pytest.mark.filterwarnings("ignore:::statsmodels")
def test_a_family_and_a_link_from_outside_match_statsmodels():
    data = draw("own link", 100)
    theirs = smf.glm("y ~ x", data, family=sm.families.Gamma()).fit(tol=1e-13)
    ours = model("own link", data).fit(cov_type="nonrobust")
    assert_allclose([*ours.params, *ours.bse, ours.deviance], [*theirs.params, *theirs.bse, theirs.deviance], rtol=1e-6)
    band = ours.get_prediction(data[:3]).conf_int()
    assert (band[0] < band[1]).all()  # the link falls
    fits = model("own link", data).fit_by(data.index % 2)
    assert_allclose(fits.params.loc[1], model("own link", data[1::2]).fit().params)


def test_what_a_family_lacks_is_refused_by_name():
    data = draw("own", 50)
    res = nlinfer.nls("y ~ a + b * x", data, loss=QuasiGamma()).fit()
    assert_allclose(res.bse, model("own", data).fit().bse)
    for call in (lambda: res.llf, lambda: res.aic, res.simulate, lambda: res.get_prediction().conf_int(obs=True)):
        with pytest.raises(MissingMethodError, match="'distribution', which QuasiGamma does not define"):
            call()
    with pytest.warns(EstimationWarning, match="'distribution'"):
        frame = res.get_prediction().summary_frame()
    assert frame.obs_ci_lower.isna().all()
    assert frame.mean_ci_lower.notna().all()
    assert "AIC" not in res.summary().as_text()
    assert res.plot().axes
    with pytest.raises(DataError, match=r"strictly between 0 and inf .*row 3"):
        nlinfer.nls("y ~ a + b * x", data.assign(y=data.y * (data.index != 3)), loss=QuasiGamma())


def test_step_weights_are_never_taken_for_the_information():
    class Cautious(families.Family):
        def derivatives(self, block, eta):
            return families.Derivatives((eta - block.y) ** 2 / 2, eta - block.y, None, np.full(eta.shape, 1.5))

    data = draw("gaussian", 50)
    res = nlinfer.nls("y ~ a + b * x", data, loss=Cautious()).fit()
    assert_allclose(res.bse, nlinfer.ols("y ~ x", data).fit().bse, rtol=1e-6)


def test_extras_reach_the_family_through_samples_searches_and_batches():
    class Checked(families.Binomial):
        def derivatives(self, block, eta):
            assert block.extras["trials"].shape[-1] == block.y.shape[-1]
            return super().derivatives(block, eta)

    data = draw("binomial", 9000)
    curve = nlinfer.nls("y ~ expit(a + b * x)", data, loss=Checked(), trials="n")
    assert_allclose(curve.fit().params, nlinfer.logit("y ~ x", data, trials="n").fit().params)
    assert curve.fit_by(np.minimum(data.index // 700, 3) % 3).converged.all()
    assert Block(np.zeros(3), np.zeros((1, 3)), extras={"own": np.arange(3)}).take(np.array([2])).extras["own"] == 2


def test_criteria_count_nuisance_parameters():
    rng, preferred = np.random.default_rng(0), []
    for _ in range(40):
        x = np.linspace(1, 10, 60)
        data = {"x": x, "y": 2 + x + rng.normal(size=60)}
        plain, power = (nlinfer.nls("y ~ a + b * x", data, variance=variance).fit() for variance in (None, "power"))
        preferred.append(power.aic < plain.aic)
    assert np.mean(preferred) < 0.35  # a chi-square on one df exceeds 2 with a chance of 16%
    assert list(power.nuisance.index) == ["power"]
    assert_allclose([power.aic, power.bic, power.aicc] + 2 * np.array(power.llf), [6, 3 * np.log(60), 8 * 60 / 55])


# ---- Families from outside the package

TREES = nlinfer.datasets.load("trees")


@dataclass(frozen=True)
class Tweedie(families.ExponentialFamily):
    p: float = 1.5

    support = families.Support(0, np.inf)

    def variance(self, mean):
        return mean**self.p

    def deviance(self, y, mean):
        a, b = 1 - self.p, 2 - self.p
        return 2 * (y**b / (a * b) - y * mean**a / a + mean**b / b)


class Expectile(families.Family):
    def derivatives(self, block, eta):
        error = eta - block.y
        weight = np.where(error < 0, 0.8, 0.2)
        return families.Derivatives(weight * error**2 / 2, weight * error, weight)


class OwnPoisson(families.ExponentialFamily):
    support = families.COUNTS
    dispersion = families.FixedDispersion()

    def variance(self, mean):
        return mean

    def deviance(self, y, mean):
        return 2 * (special.xlogy(y, y / mean) - y + mean)

    def distribution(self, mean, dispersion):
        return stats.poisson(mean)


@pytest.mark.parametrize("p", [1.1, 1.9])
def test_a_setting_survives_a_change_of_link(p):
    theirs = smf.glm("Volume ~ Girth", TREES, family=sm.families.Tweedie(var_power=p)).fit(tol=1e-13)
    assert_allclose(nlinfer.glm("Volume ~ Girth", TREES, Tweedie(p), link="log").fit().params, theirs.params, 1e-6)
    assert Tweedie(p) != Tweedie()


def test_a_setting_outside_the_fields_is_refused():
    with pytest.raises(InputError, match=r"Own writes its own __init__.*@dataclass\(frozen=True\)"):

        class Own(QuasiGamma):
            def __init__(self, p):
                self.p = p

    @dataclass(frozen=True, slots=True)
    class Slotted(QuasiGamma):
        p: float

    assert Slotted(1.1).p == 1.1


def test_a_link_is_applied_or_refused():
    with pytest.raises(InputError, match="Expectile takes no link"):
        nlinfer.glm("Volume ~ Girth", TREES, Expectile(), link="log")
    with pytest.raises(InputError, match="Expectile takes no link"):
        nlinfer.nls("Volume ~ a + b * Girth", TREES, loss=Expectile(link=families.Log()))
    with pytest.raises(InputError, match="must be an object"):
        nlinfer.glm("Volume ~ Girth", TREES, Tweedie(link="log"))

    class Linked(Expectile):
        applies_link = True

        def derivatives(self, block, eta):
            mean, slope = self.link.mean_and_slope(eta)
            value, gradient, information, _ = super().derivatives(block, mean)
            return families.Derivatives(value, gradient * slope, information * slope**2)

    res = nlinfer.glm("Volume ~ 1", TREES, Linked(), link="log").fit()
    assert_allclose(res.fittedvalues, stats.expectile(TREES.Volume, 0.8), rtol=1e-6)


def test_the_wild_bootstrap_of_an_asymmetric_loss_is_centred():
    y = np.random.default_rng(0).exponential(size=500)
    centre = stats.expectile(y, 0.8)
    weight = np.where(y > centre, 0.8, 0.2)
    error = np.linalg.norm(weight * (y - centre)) / weight.sum()
    draws = nlinfer.glm("y ~ 1", {"y": y}, Expectile()).fit().bootstrap(2000, kind="wild", seed=0)
    assert_allclose(
        draws.conf_int(method="percentile").iloc[0], centre + error * np.array([-1.96, 1.96]), atol=error / 4
    )


def test_weights_reach_the_likelihood_of_a_count_family():
    data = draw("poisson log", 40).assign(w=np.arange(40) % 4 + 1)
    res = nlinfer.glm("y ~ x", data, OwnPoisson(), link="log", weights="w").fit()
    assert_allclose(res.llf, smf.glm("y ~ x", data, family=sm.families.Poisson(), freq_weights=data.w).fit().llf)
    with pytest.raises(MissingMethodError, match="ignores its dispersion"):
        res.simulate()
    plain = nlinfer.glm("y ~ x", data, OwnPoisson(), link="log").fit()
    assert plain.simulate().notna().all(axis=None)
    with pytest.raises(MissingMethodError, match="ignores its dispersion"):
        plain.get_prediction().band(replicates=4)


@pytest.mark.parametrize(("factor", "shift", "message"), [(0.5, 0, "slope is 0.5 times"), (1, 2, "is 2, not 0")])
def test_a_deviance_must_match_the_variance(factor, shift, message):
    class Wrong(QuasiGamma):
        def deviance(self, y, mean):
            return factor * super().deviance(y, mean) + shift

    with pytest.raises(InputError, match=message):
        nlinfer.nls("Volume ~ a * Girth**b", TREES, loss=Wrong())
    with pytest.raises(InputError, match=message):
        nlinfer.glm("Volume ~ Girth", TREES, Wrong())


@pytest.mark.parametrize("name", ["gaussian", "poisson", "binomial", "gamma", "inverse gaussian", "negbin given"])
def test_the_check_of_a_deviance_passes_every_true_one(name):
    CONTRACT[name][0]._check_deviance()


@pytest.mark.filterwarnings("ignore:::statsmodels")
def test_glm_gives_a_family_without_a_link_its_usual_one():
    unstated = pickle.loads(pickle.dumps(families.Poisson()))
    pairs = [(unstated, None), (families.Poisson(link=families.Identity()), sm.families.links.Identity())]
    for family, link in pairs:
        theirs = smf.glm("Height ~ Girth", TREES, family=sm.families.Poisson(link)).fit(tol=1e-13)
        assert_allclose(nlinfer.glm("Height ~ Girth", TREES, family).fit().params, theirs.params, rtol=1e-6)
