import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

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
