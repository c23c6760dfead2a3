import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import make_frame
from numpy.testing import assert_allclose
from scipy import stats

import nlinfer


def test_classical_tests_match_statsmodels(frame):
    ours, theirs = nlinfer.ols("y ~ x + z + g", frame).fit(cov_type="nonrobust"), smf.ols("y ~ x + z + g", frame).fit()
    for method, hypothesis in [("t_test", "x = -2 * z + 1"), ("f_test", "g[T.b] = g[T.c] = 0")]:
        mine, reference = getattr(ours, method)(hypothesis), getattr(theirs, method)(hypothesis)
        assert_allclose([mine.statistic, mine.pvalue], [np.squeeze(reference.statistic), reference.pvalue])
    assert_allclose(ours.wald_test_terms().pvalue, theirs.wald_test_terms(scalar=True).table.pvalue.astype(float))


def test_without_t_the_tests_are_asymptotic(frame):
    ours = nlinfer.ols("y ~ x + g", frame).fit(use_t=False)
    theirs = smf.ols("y ~ x + g", frame).fit(cov_type="HC2")
    assert_allclose(ours.conf_int(), theirs.conf_int())
    assert_allclose(ours.wald_test(np.eye(4)[1:3]).pvalue, theirs.wald_test(np.eye(4)[1:3], scalar=True).pvalue)


def test_the_classical_ratio_test_is_the_extra_sum_of_squares_test(frame):
    full, small = (smf.ols(formula, frame).fit() for formula in ("y ~ x + g", "y ~ x"))
    test = nlinfer.ols("y ~ x + g", frame).fit(cov_type="nonrobust").lr_test(nlinfer.ols("y ~ x", frame).fit())
    assert_allclose([test.statistic, test.pvalue], [full.compare_lr_test(small)[0], full.compare_f_test(small)[1]])


@pytest.mark.parametrize(
    ("smaller", "restriction"), [("x + z", "g[T.b] = 0, g[T.c] = 0"), ("I(x + 2 * z) + g", "z = 2 * x")]
)
def test_a_restricted_fit_and_its_restriction_give_one_test(make, frame, smaller, restriction):
    full, small = make("x + z + g", frame).fit(), make(smaller, frame).fit()
    test = full.lr_test(restriction)
    assert_allclose(full.compare_lr_test(small), (test.statistic, test.pvalue, test.df_num), rtol=1e-6)
    assert_allclose(test.statistic, 2 * (full.llf - small.llf))


def test_the_ratio_test_ignores_how_a_restriction_is_written(make, frame):
    res = make("x + z", frame).fit()
    assert_allclose(res.lr_test("x / z = -1").statistic, res.lr_test("x + z = 0").statistic, rtol=1e-6)


def test_one_robust_ratio_test_of_least_squares_is_the_t_test(frame):
    res = nlinfer.ols("y ~ x + g", frame).fit()
    assert_allclose(res.lr_test("g[T.c] = 0").pvalue, res.pvalues["g[T.c]"])


def test_square_root_fits_are_compared_at_one_bound(frame):
    full = nlinfer.ols_sqrt("y ~ x + z", frame).fit()
    other = nlinfer.ols_sqrt("y ~ x", frame, bound=500).fit()
    assert_allclose(full.lr_test(other).statistic, full.lr_test("z = 0").statistic)


@pytest.mark.parametrize(("right", "start", "message"), [("x", 1, "same responses"), ("w", 0, "not nested")])
def test_unlike_fits_are_refused(make, frame, right, start, message):
    with pytest.raises(ValueError, match=message):
        make("x + z", frame).fit().lr_test(make(right, frame[start:]).fit())


def test_anova_tells_its_models_apart():
    data = nlinfer.datasets.load("puromycin")
    fits = [
        nlinfer.nls("rate ~ V * conc / (K + conc)", data, params=params).fit() for params in (None, {"V": "~ state"})
    ]
    assert nlinfer.anova(*fits).index[1] == "1: rate ~ V * conc / (K + conc), V ~ state"
    assert nlinfer.anova(nlinfer.OLS(data.rate, data.conc).fit()).index[0] == "0: Least Squares"


def test_likelihood_ratio_of_an_infinite_coefficient(frame):
    frame.loc[frame.g == "c", "count"] = 0
    theirs = [
        smf.glm(f"count ~ {right}", frame, family=sm.families.Poisson()).fit() for right in ("x + g", "x + I(g == 'b')")
    ]
    for cov_type, most in (("nonrobust", 1), ("HC2", 2)):
        with pytest.warns(nlinfer.errors.EstimationWarning, match="separation"):
            test = nlinfer.poisson("count ~ x + g", frame).fit(cov_type=cov_type).lr_test("g[T.c] = 0")
        assert_allclose(test.statistic, theirs[1].deviance - theirs[0].deviance, rtol=1e-6)
        # The separated rows borrow the others' dispersion, which is about one, and never less.
        assert stats.chi2.sf(test.statistic, 1) * (1 - 1e-6) <= test.pvalue <= stats.f.sf(test.statistic / most, 1, 10)


def test_an_aliased_fit_predicts_only_rows_that_keep_the_tie(frame):
    with pytest.warns(nlinfer.errors.EstimationWarning, match="fully explain"):
        res = nlinfer.ols("y ~ x + twice", frame.assign(twice=2 * frame.x)).fit()
    found = res.get_prediction({"x": [1, 1], "twice": [2, 5]}).summary_frame()
    assert_allclose(found[:1], nlinfer.ols("y ~ x", frame).fit().get_prediction({"x": [1]}).summary_frame())
    assert found[1:].isna().all(axis=None)


@pytest.mark.parametrize("seed", range(8))
def test_an_optimum_at_a_corner_is_that_of_a_grid(seed):
    x = np.linspace(0, 10, 21)
    y = 1 + 2 * np.maximum(x - 5, 0) + np.random.default_rng(seed).normal(0, 0.3, 21) - 0.5 * (x == 5)
    grid = [sm.OLS(y, sm.add_constant(np.maximum(x - k, 0))).fit().ssr for k in np.linspace(4, 6, 201)]
    res = nlinfer.nls("y ~ a + b * max(x - k, 0)", {"x": x, "y": y}).fit()
    assert res.converged
    assert res.objective <= min(grid) * (1 + 1e-9)


def test_bounded_degrees_of_freedom_are_cautious_and_close(monkeypatch):
    data = make_frame(6000)
    bands = []
    for rows, cost in ((10**9, np.inf), (100, np.inf), (100, 0)):
        monkeypatch.setattr("nlinfer.core.thresholds.EXACT_DF_ROWS", rows)
        monkeypatch.setattr("nlinfer.inference.covariance.bell_mccaffrey._ENVELOPE_COST", cost)
        bands.append(np.diff(nlinfer.ols("y ~ x + z + g", data).fit().get_prediction(data[:50]).conf_int()))
    assert (bands[0] <= bands[1] * (1 + 1e-9)).all()
    assert (bands[1] <= bands[2] * (1 + 1e-9)).all()
    assert_allclose(bands[2], bands[0], rtol=0.01)
