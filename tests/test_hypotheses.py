import numpy as np
import pandas as pd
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
    assert_allclose(ours.wald_test_terms().pvalue, theirs.wald_test_terms(scalar=True).table.pvalue[1:].astype(float))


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


# ---- Many restrictions


def test_many_equal_groups_have_the_classical_statistic_and_nearly_its_power():
    rng, codes, rejected = np.random.default_rng(0), np.arange(10).repeat(3), []
    for _ in range(40):
        res = nlinfer.ols("y ~ C(g)", {"g": codes, "y": codes / 3 + rng.normal(size=30)}).fit()
        test, classical = res.wald_test("C(g)"), res.get_robustcov_results("nonrobust").wald_test("C(g)")
        assert_allclose(test.statistic, classical.statistic)
        rejected.append([test.pvalue < 0.05, classical.pvalue < 0.05])
    assert np.mean(rejected, 0)[0] >= np.mean(rejected, 0)[1] - 0.1
    assert_allclose(res.lr_test("C(g)").pvalue, test.pvalue)


def test_many_restrictions_allow_for_noisy_small_groups():
    rng, codes = np.random.default_rng(0), np.arange(8).repeat([3] * 4 + [9] * 4)
    sd = np.where(codes < 4, 3, 1)  # the classical test rejects a third of these
    fits = [nlinfer.ols("y ~ C(g)", {"g": codes, "y": sd * rng.normal(size=48)}).fit() for _ in range(100)]
    assert np.mean([res.wald_test("C(g)").pvalue < 0.05 for res in fits]) <= 0.1


def test_many_restrictions_on_ample_rows_keep_walds_statistic():
    data = make_frame(2000).assign(g=np.arange(2000) % 8)
    ours, theirs = nlinfer.ols("y ~ C(g)", data).fit(), smf.ols("y ~ C(g)", data).fit(cov_type="HC2")
    assert_allclose(ours.wald_test("C(g)").statistic, theirs.f_test(np.eye(8)[1:]).statistic, rtol=0.01)


# ---- Nested curves


def test_curves_nested_through_a_value_have_the_f_test():
    s, i = (grid.ravel() for grid in np.meshgrid([2.0, 5, 12, 30, 80, 200], [0, 1, 3, 10]))
    data = {"S": s, "I": i, "v": 80 * s / (9 * (1 + i / 2) + s) + np.random.default_rng(2).normal(0, 2, 24)}
    mixed = nlinfer.nls("v ~ V * S / (K * (1 + I / Ki) + S * (1 + I / (a * Ki)))", data).fit(cov_type="nonrobust")
    for formula in ("v ~ top * S / ((half + S) * (1 + I / c))", "v ~ V * S / (K * (1 + I / Ki) + S)"):
        small = nlinfer.nls(formula, data).fit()
        expected = stats.f.sf(20 * (small.objective / mixed.objective - 1), 1, 20)
        assert_allclose(nlinfer.anova(small, mixed).pvalue.iloc[1], expected, rtol=1e-4)


def test_anova_says_why_it_has_no_test(frame):
    fits = [nlinfer.ols(formula, frame).fit() for formula in ("y ~ z", "y ~ x", "y ~ I(2 * x)", "y ~ x + g")]
    notes = nlinfer.anova(*fits, nlinfer.lad("y ~ x", frame).fit()).note.tolist()
    assert notes == [
        "",
        "not nested",
        "nested, but no parameter is added",
        "",
        "not nested: the losses or links differ",
    ]
    assert "note" not in nlinfer.anova(*fits[2:])


def test_a_break_point_has_the_p_value_of_a_brute_force_simulation():
    x, rng = np.linspace(0, 10, 30), np.random.default_rng(0)
    y = np.c_[x + 0.45 * np.maximum(x - 6, 0) + rng.normal(size=30), rng.normal(size=(30, 20_000))]
    line = np.linalg.qr(np.c_[x**0, x])[0]
    residuals, hinges = (z - line @ (line.T @ z) for z in (y, np.maximum(x[:, None] - np.linspace(0.1, 9.9, 200), 0)))
    best = (((hinges / np.linalg.norm(hinges, axis=0)).T @ residuals) ** 2).max(0) / (residuals**2).sum(0)
    data = {"x": x, "y": y[:, 0]}
    res = nlinfer.nls("y ~ a + b * x + c * max(x - knot, 0)", data).fit(cov_type="nonrobust")
    for null in ("c = 0", nlinfer.ols("y ~ x", data).fit()):
        test = res.lr_test(null)
        assert_allclose(test.pvalue, np.mean(best[1:] >= best[0]), atol=0.02)
        assert "'knot'" in repr(test)
    with pytest.raises(nlinfer.errors.InputError, match="lr_test"):
        res.score_test("c = 0")


def test_a_second_exponential_is_tested_in_any_order_and_units_without_a_floor():
    x, noise = np.geomspace(0.25, 24, 14), np.random.default_rng(0).normal(size=14)

    def pvalue(data):
        single = nlinfer.nls("y ~ exp_decay(x, a, k)", data).fit()
        return nlinfer.nls("y ~ biexponential(x, a1, k1, a2, k2)", data).fit().lr_test(single).pvalue

    noisy, clean = (pd.DataFrame({"x": x, "y": 80 * np.exp(-x) + 20 * np.exp(-x / 20) + s * noise}) for s in (3, 0.01))
    assert_allclose(pvalue(noisy), pvalue(1000 * noisy[::-1]), rtol=1e-3)
    assert 0 < pvalue(clean) < 1e-12 < pvalue(noisy) < 0.01


def test_a_bump_that_few_clusters_share_is_no_evidence():
    rng, x = np.random.default_rng(0), np.tile(np.linspace(0, 10, 30), 3)
    data = {"x": x, "run": np.arange(3).repeat(30), "y": np.exp(-((x - 4) ** 2)) * (np.arange(90) < 60) * 3}
    data["y"] += rng.normal(0, 0.5, 90)
    model = nlinfer.nls("y ~ base + gaussian(x, height, center, sd)", data)
    assert (
        model.fit().lr_test("height = 0").pvalue < 1e-3 < 0.05 < model.fit(cluster="run").lr_test("height = 0").pvalue
    )
