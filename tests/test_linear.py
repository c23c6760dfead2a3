import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize

import nlinfer
from nlinfer.errors import ConvergenceWarning, EstimationWarning
from nlinfer.families.links import SignedSqrt


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "HC2", "HC3"])
def test_weighted_least_squares_matches_statsmodels(frame, cov_type):
    ours = nlinfer.ols("y ~ x * g + z", frame, weights="w").fit(cov_type=cov_type)
    theirs = smf.wls("y ~ x * g + z", frame, weights=frame.w).fit(cov_type=cov_type)
    assert list(ours.params.index) == list(theirs.params.index)
    measures = "llf", "aic", "bic", "scale", "rsquared", "rsquared_adj", "df_model", "df_resid"
    for name in ("params", "bse", "fittedvalues", "resid", *measures):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9, err_msg=name)


def test_prediction_bands_match_statsmodels(frame):
    formula, new = "y ~ bs(z, df=5) + np.abs(x) + g", frame.iloc[::17]
    ours = nlinfer.ols(formula, frame).fit(cov_type="nonrobust").get_prediction(new).summary_frame()
    assert_allclose(ours, smf.ols(formula, frame).fit().get_prediction(new).summary_frame(), rtol=1e-8)


def test_two_group_degrees_of_freedom_have_a_closed_form(frame):
    res = nlinfer.ols("y ~ ok", frame).fit()
    sizes, variances = frame.groupby("ok").y.size(), frame.groupby("ok").y.var()
    assert_allclose(res.bse["ok"] ** 2, (variances / sizes).sum())
    assert_allclose(res.df_inference["ok"], (1 / sizes).sum() ** 2 / (1 / sizes**2 / (sizes - 1)).sum())


def test_degree_ten_on_calendar_years_is_stable():
    year = np.arange(1950.0, 2021)
    y = np.sin(year / 9)
    new = np.array([1955.5, 2010.25])
    res = nlinfer.ols("y ~ poly(year, degree=10)", {"year": year, "y": y}).fit()
    assert_allclose(res.predict({"year": new}), np.polynomial.Chebyshev.fit(year, y, 10)(new), rtol=1e-10)


def test_poly_in_two_variables_spans_the_monomials(frame):
    ours = nlinfer.ols("y ~ poly(x, z, degree=2)", frame[:150]).fit()
    theirs = smf.ols("y ~ x * z + I(x**2) + I(z**2)", frame[:150]).fit()
    assert_allclose(ours.predict(frame[150:]), theirs.predict(frame[150:]))


def test_a_function_of_the_user_is_a_feature_map(frame):
    def waves(x):
        return np.column_stack([np.sin(x), np.cos(x)])

    ours = nlinfer.ols("y ~ waves(x)", frame).fit()
    assert_allclose(ours.predict(frame[:5]), sm.OLS(frame.y, sm.add_constant(waves(frame.x))).fit().fittedvalues[:5])


def test_more_columns_than_rows_is_explained(frame):
    with pytest.raises(ValueError, match="10 parameters but only 8 rows"):
        nlinfer.ols("y ~ poly(x, z, degree=3)", frame[:8]).fit()


def test_arrays_give_the_formula_fit(frame):
    exog = sm.add_constant(frame[["x", "z"]].to_numpy())
    res = nlinfer.OLS(frame.y.to_numpy(), exog).fit()
    assert list(res.params.index) == ["const", "x1", "x2"]
    assert_allclose(res.to_frame(), nlinfer.ols("y ~ x + z", frame).fit().to_frame())
    assert_allclose(res.predict(exog[:3]), exog[:3] @ res.params)


@pytest.mark.parametrize(("y", "convex"), [(-3, True), (0, True), (1.2, True), (3, True), (3.5, False), (-5, False)])
def test_squared_error_is_convex_exactly_within_the_bound(y, convex):
    mean = SignedSqrt(bound=3, alpha=0.5).mean_and_slope(np.linspace(-50, 50, 1001))[0]
    assert (np.diff((mean - y) ** 2, n=2).min() > -1e-12) == convex


def test_square_root_fit_matches_scipy(frame):
    bound, exog = frame.y.abs().max(), sm.add_constant(frame[["x", "z"]]).to_numpy()

    def residuals(params):
        eta = exog @ params
        return np.sign(eta) * bound * (np.sqrt(2 * np.abs(eta) / bound + 1) - 1) - frame.y.to_numpy()

    found = optimize.least_squares(residuals, np.ones(3), "3-point", xtol=1e-15, ftol=1e-15, gtol=1e-15)
    res = nlinfer.ols_sqrt("y ~ x + z", frame).fit(cov_type="nonrobust")
    assert res.convex
    assert_allclose(res.params, found.x, rtol=1e-6)
    assert_allclose(res.cov_params(), np.linalg.inv(found.jac.T @ found.jac) * 2 * found.cost / 197, rtol=1e-5)


@pytest.mark.parametrize("size", [1e-3, 1, 1e3, 1e6])
def test_square_root_fit_reaches_one_optimum_from_any_start(size):
    model = nlinfer.ols_sqrt("Volume ~ Girth + Height", nlinfer.datasets.load("trees"))
    for start in np.random.default_rng(0).normal(size=(10, 3)) * size:
        assert_allclose(model.fit(start_params=start).params, model.fit().params, rtol=1e-8)


def test_square_root_fit_tends_to_least_squares(frame):
    wide = nlinfer.ols_sqrt("y ~ x + z", frame, bound=1e10).fit()
    assert_allclose(wide.to_frame(), nlinfer.ols("y ~ x + z", frame).fit().to_frame(), rtol=1e-5)


def test_a_low_bound_forfeits_the_guarantee(frame):
    with pytest.warns(EstimationWarning, match="below max"):
        res = nlinfer.ols_sqrt("y ~ x", frame, bound=1).fit()
    assert not res.convex
    assert "not guaranteed" in str(res.summary())


def test_an_unfinished_fit_says_so(frame):
    with pytest.warns(ConvergenceWarning):
        res = nlinfer.ols_sqrt("y ~ x", frame).fit(start_params=pd.Series({"x": 1e4, "Intercept": 0}), maxiter=1)
    assert not res.converged
    assert "did not converge" in str(res.summary())
