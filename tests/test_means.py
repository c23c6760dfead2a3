"""Adjusted means, their contrasts, and tests of terms."""

import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.anova import anova_lm

import nlinfer
from nlinfer.errors import InputError


def test_means_are_average_predictions(make, frame):
    res = make("g * x + z", frame).fit()
    means = res.means("g", by=frame.z > 1, at={"x": 0.5}).estimate
    for (high, level), mean in means.items():
        assert_allclose(mean, res.predict(frame[(frame.z > 1) == high].assign(g=level, x=0.5)).mean())


def test_differences_are_the_marginal_effects(make, frame):
    res = make("g * x + z", frame).fit()
    expected = res.get_margeff().to_frame().loc[["g[T.b]", "g[T.c]"]]
    assert_allclose(res.means("g").pairwise(versus="a").iloc[:, :6], expected, rtol=1e-6)


def test_ratios_of_rates_are_exponentiated_coefficients(frame):
    res = nlinfer.poisson("count ~ g + x", frame, exposure="w").fit()
    assert_allclose(res.means("g").pairwise(True, versus="a").iloc[:, :6], res.to_frame(exp=True)[1:3], rtol=1e-6)
    rates = res.means("g", at={"w": 1}).estimate
    assert_allclose(rates["b"], res.predict(frame.assign(g="b", w=1)).mean())


def test_max_t_is_tukeys_and_dunnetts(frame):
    res, samples = nlinfer.ols("y ~ g", frame).fit(cov_type="nonrobust"), [rows.y for _, rows in frame.groupby("g")]
    ours, tukey = res.means("g").pairwise(adjust="max_t"), stats.tukey_hsd(*samples)
    assert_allclose(ours.adjusted, tukey.pvalue[[1, 2, 2], [0, 0, 1]], atol=2e-3)
    assert_allclose(ours.ci_upper, tukey.confidence_interval().high[[1, 2, 2], [0, 0, 1]], atol=3e-3)
    dunnett = stats.dunnett(*samples[1:], control=samples[0], random_state=0)
    assert_allclose(res.means("g").pairwise(versus="a", adjust="max_t").adjusted, dunnett.pvalue, atol=2e-3)


def test_means_of_a_curve_and_of_a_rare_outcome(frame):
    curve = nlinfer.nls("count ~ a * exp(b * x)", frame, params={"a": "~ g"}, loss="poisson").fit()
    assert_allclose(curve.means("g").estimate, nlinfer.poisson("count ~ g + x", frame).fit().means("g").estimate)
    rare = nlinfer.logit("I(y > 5.5) ~ g", frame.assign(y=frame.y.mask(frame.index < 9, 9))).fit().means("g")
    assert (rare.to_frame().ci_lower > 0).all()
    assert len(rare.plot().axes[0].lines) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.means("x"), "continuous"),
        (lambda res: res.means("G"), "choose from"),
        (lambda res: res.means("g", by="g"), "another variable"),
        (lambda res: res.means("g", at={"x": [1, 2]}), "one value"),
        (lambda res: res.means("g").pairwise(versus="d"), "choose from 'a'"),
        (lambda res: res.means("g", at={"x": -9}).pairwise(ratio=True), "positive means"),
    ],
)
def test_bad_input(call, message, frame):
    with pytest.raises(InputError, match=message):
        call(nlinfer.ols("y ~ g + x", frame).fit())


@pytest.mark.parametrize("right", ["g * x + z", "g * C(w) * x", "0 + g + x", "g + g:x"])
def test_term_tests_are_type_two(right, frame):
    ours = nlinfer.ols(f"y ~ {right}", frame).fit(cov_type="nonrobust").wald_test_terms()
    theirs = anova_lm(smf.ols(f"y ~ {right}", frame).fit(), typ=2).drop("Residual")
    assert_allclose(ours.loc[theirs.index, ["statistic", "pvalue"]], theirs[["F", "PR(>F)"]], rtol=1e-6)


def test_term_tests_ignore_the_baseline(make, frame):
    reordered = frame.assign(g=pd.Categorical(frame.g, list("cab")))
    first, second = (make("g * x", data).fit().wald_test_terms() for data in (frame, reordered))
    assert_allclose(first, second, rtol=1e-5)
