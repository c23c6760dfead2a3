import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import nlinfer


def least_check_loss(model, q):
    """Solve the dual linear program with HiGHS."""
    x, y = model.exog, model.endog
    return -optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=(q - 1, q), method="highs-ipm").fun


@pytest.mark.parametrize("q", [0.02, 0.5, 0.8])
@pytest.mark.parametrize("response", ["y", "count"])
def test_the_fit_is_an_optimal_vertex(frame, q, response):
    model = nlinfer.quantreg(f"{response} ~ x + z + g", frame, q=q)
    res = model.fit(cov_type="ker")
    assert_allclose(res.objective, least_check_loss(model, q), rtol=1e-10)
    assert (res.resid.abs() < 1e-10).sum() >= 5


@pytest.mark.parametrize(
    ("formula", "q"),
    [("y ~ x + z", 0.5), ("y ~ x + I(x > 3.3)", 0.9), ("count ~ g + C(w)", 0.3), ("count ~ x", 0.5), ("y ~ x", 0.002)],
)
def test_sorting_rare_levels_and_ties_do_not_defeat_the_band(large, formula, q):
    model = nlinfer.quantreg(formula, large[:20_000].sort_values("y"), q=q)
    assert_allclose(model.fit(cov_type="ker").objective, least_check_loss(model, q), rtol=1e-9)


def test_a_constant_fits_the_median(frame):
    y = frame.y[:101]
    res = nlinfer.lad("y ~ 1", frame[:101]).fit()
    assert_allclose([res.params.iloc[0], res.objective], [y.median(), (y - y.median()).abs().sum()])


@pytest.mark.parametrize("cov_type", ["robust", "iid", "nid", "ker"])
def test_errors_approach_the_asymptotic_formula(cov_type):
    x, noise = np.random.default_rng(0).normal(size=(2, 50_000))
    res = nlinfer.lad("y ~ x", {"x": x, "y": x + noise}).fit(cov_type=cov_type)
    assert_allclose(res.bse, np.sqrt(np.pi / 2 / len(x)), rtol=0.1)


def test_equal_slopes_match_r():
    fits = nlinfer.quantreg("foodexp ~ income", nlinfer.datasets.load("engel"), q=[0.25, 0.5, 0.75]).fit(cov_type="nid")
    assert_allclose(fits.equal_slopes_test().statistic, 15.557, rtol=1e-4)
    assert_allclose(fits.wald_test("income[0.25] = income[0.5] = income[0.75]").statistic, 15.557, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"cluster": "school"}, {"cov_type": "HAC"}], ids=str)
def test_joint_fits_are_the_separate_ones_with_a_joint_covariance(options, large):
    data = large[:20_000].assign(school=np.arange(20_000) // 20, y=large.x)
    fits = nlinfer.quantreg("y ~ z", data, q=[0.2, 0.5]).fit(**options)
    for q in fits:
        alone = nlinfer.quantreg("y ~ z", data, q=q).fit(**options)
        assert_allclose(fits.to_frame().loc[q], alone.to_frame())
        assert_allclose(fits.predict(data[:3])[q], alone.predict(data[:3]))
    correlation = fits.cov_params().loc[(0.2, "z"), (0.5, "z")] / fits.bse.z.prod()
    assert_allclose(correlation, (0.2 - 0.2 * 0.5) / np.sqrt(0.2 * 0.8 * 0.25), atol=0.06)
    assert fits.equal_slopes_test().pvalue > 0.01
    assert "0.2, 0.5" in str(fits.summary())


def test_intervals_cover_under_heavy_ties():
    rng, arm, hits = np.random.default_rng(0), np.arange(80) % 2, []
    for _ in range(60):
        res = nlinfer.lad("y ~ arm", {"arm": arm, "y": np.round(0.42 + 0.5 * arm + rng.normal(size=80))}).fit()
        hits.append((res.conf_int()[0] <= [0, 1]) & (res.conf_int()[1] >= [0, 1]))
        assert res.bse.between(0.05, 1.6).all()
    assert (np.mean(hits, 0) >= 0.93).all()
    assert "bootstrap" in " ".join(res.summary().notes)


def test_tied_errors_ignore_row_order_and_stay_sane_at_many_rows(large):
    assert_allclose(*(nlinfer.lad("count ~ g", data).fit().bse for data in (large[:300], large[:300][::-1])))
    assert nlinfer.lad("count ~ g", large).fit().bse.between(0.003, 0.1).all()


def test_a_level_of_five_rows_has_a_sane_error():
    rng, rare = np.random.default_rng(0), np.arange(200) < 5
    errors = [nlinfer.lad("y ~ rare", {"rare": rare, "y": rng.normal(size=200)}).fit().bse.iloc[1] for _ in range(200)]
    assert 0.54 < np.median(errors) < np.quantile(errors, 0.95) < 3 * 0.54  # the true error is 0.54


def test_rows_of_zeros_do_not_move_a_large_fit(large):
    data = large.assign(x=large.x.clip(0))
    whole, rest = (nlinfer.lad("y ~ 0 + x", part).fit() for part in (data, data[data.x > 0]))
    assert_allclose(whole.params, rest.params, rtol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_row_order_does_not_choose_among_a_large_fits_optima(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=20_000), "g": np.tile(list("abcd"), 5000), "y": rng.normal(size=20_000)})
    first, second = (nlinfer.lad("y ~ x + g", rows).fit() for rows in (data, data.sample(frac=1, random_state=0)))
    assert_allclose(first.params, second.params, rtol=1e-9)
    assert_allclose(first.objective, first.resid.abs().sum(), rtol=1e-13)


# ---- Far quantiles


@pytest.mark.parametrize("q", [0.04, 0.97, 0.995])
def test_a_far_quantile_of_one_sample_has_the_sign_tests_interval(q):
    y = np.sort(np.random.default_rng(0).normal(size=150))
    margin = stats.t.ppf(0.975, 149) * np.sqrt(150 * q * (1 - q))
    ranks = np.ceil(150 * q + np.array([-margin, margin])).clip(0, 151).astype(int)
    expected = np.r_[-np.inf, y, np.inf][ranks]
    assert_allclose(nlinfer.quantreg("y ~ 1", {"y": y}, q=q).fit().conf_int().iloc[0], expected)


def test_far_ends_are_those_of_the_dual_program(frame):
    model = nlinfer.quantreg("y ~ x + z", frame, q=0.95, weights="w")
    res, x, y = model.fit(), model.exog * frame.w.to_numpy()[:, None], frame.y * frame.w
    slope = stats.t.ppf(0.95, 197) * np.sqrt(0.95 * 0.05 / np.linalg.inv(x.T @ x)[1, 1])
    for side, end in zip((1, -1), res.conf_int(0.1).loc["x"], strict=True):
        dual = optimize.linprog(-y, A_eq=x.T, b_eq=[0, side * slope, 0], bounds=(-0.05, 0.95))
        assert_allclose(end, -dual.eqlin.marginals[1])
    # A p-value is the level at which the interval reaches zero.
    assert res.conf_int(res.pvalues.z * 1.01).loc["z"].prod() > 0 > res.conf_int(res.pvalues.z * 0.99).loc["z"].prod()


def test_far_quantiles_have_one_table_however_they_are_fitted(frame):
    alone = nlinfer.quantreg("y ~ x", frame, q=0.97).fit()
    several = nlinfer.quantreg("y ~ x", frame, q=[0.5, 0.97]).fit()
    groups = nlinfer.quantreg("y ~ x", pd.concat([frame.assign(g="a"), frame[:90].assign(g="b")]), q=0.97).fit_by("g")
    for fits, label in ((several, 0.97), (groups, "a")):
        assert_allclose(fits.to_frame().loc[label], alone.to_frame(), rtol=1e-6)
        assert_allclose(fits.pvalues.loc[label], alone.pvalues, rtol=1e-6)
    moved = nlinfer.quantreg("I(1e6 * y) ~ I(x + 1000)", frame[::-1], q=0.97).fit()
    assert_allclose(moved.conf_int().iloc[1], 1e6 * alone.conf_int().loc["x"], rtol=1e-6)


@pytest.mark.parametrize("rows", [5, 6, 30])
def test_a_coefficient_that_one_row_fixes_has_no_error(frame, rows):
    with pytest.warns(nlinfer.errors.EstimationWarning, match="too few rows"):
        res = nlinfer.lad("y ~ x + lone", frame[:rows].assign(lone=np.arange(rows) == 0)).fit()
    assert res.bse.isna().to_dict() == {"Intercept": False, "lone[T.True]": True, "x": False}


def test_the_link_test_of_tied_scores_finds_a_bend(frame):
    scores = frame.assign(score=np.round(np.exp(frame.z * 1.2) + frame.x / 3))
    res = nlinfer.lad("score ~ z", scores).fit()
    assert "tied" in res.covariance.description
    assert res.link_test().pvalue < 0.01


@pytest.mark.parametrize("rounded", [False, True])
def test_a_wide_fit_is_the_linear_programs_optimum(rounded):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(150), rng.integers(0, 3, (150, 24))])
    y = x[:, 1] + rng.normal(size=150)
    y = y.round() if rounded else y
    dual = optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(25), bounds=(-1, 1))
    assert_allclose(np.abs(nlinfer.LAD(y, x).fit().resid).sum(), -dual.fun, rtol=1e-9)


def test_a_far_quantiles_interval_covers_under_a_growing_spread():
    rng, truth, covered = np.random.default_rng(1), 1 + 1.5 * stats.norm.ppf(0.95), []
    for _ in range(200):
        x = rng.random(100)
        data = {"x": x, "y": rng.normal(x, 0.3 + 1.5 * x)}
        low, high = nlinfer.quantreg("y ~ x", data, q=0.95).fit().conf_int().loc["x"]
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) <= 0.98
