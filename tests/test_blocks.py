"""The blocked, threaded path against answers from the whole matrix."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import make_frame
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import nlinfer
from nlinfer.core.distributions import critical_value


def test_large_poisson_matches_statsmodels(large):
    ours = nlinfer.poisson("count ~ x + z + w", large).fit(cov_type="HC0")
    theirs = smf.glm("count ~ x + z + w", large, family=sm.families.Poisson()).fit(cov_type="HC0", tol=1e-12)
    assert_allclose([ours.params, ours.bse], [theirs.params, theirs.bse], rtol=1e-8)


@pytest.mark.parametrize("name", ["ols", "poisson", "lad"])
def test_collinear_columns_fit_as_their_orthogonal_twins_do(large, name):
    data = large.assign(t=2000 + 10 * large.z, response=large.y.abs())
    raw = getattr(nlinfer, name)("response ~ x + poly(t, degree=3, raw=True)", data).fit()
    tame = getattr(nlinfer, name)("response ~ x + poly(t, degree=3)", data).fit()
    assert_allclose(raw.to_frame().loc["x"], tame.to_frame().loc["x"], rtol=1e-6)
    assert_allclose(raw.tvalues.iloc[-1], tame.tvalues.iloc[-1], rtol=1e-5)


def test_the_thread_count_changes_nothing_and_is_left_as_found(make, large):
    before = threadpool_info()
    threaded = make("x + z + g", large).fit().to_frame()
    assert threadpool_info()[: len(before)] == before
    with threadpool_limits(1):
        assert_array_equal(make("x + z + g", large).fit().to_frame(), threaded)


def test_repeating_every_row_keeps_the_estimates(make, frame):
    repeated = frame.iloc[np.tile(np.arange(len(frame)), 400)]
    assert_allclose(make("x + z", repeated).fit().params, make("x + z", frame).fit().params, rtol=1e-8)


def test_results_pickle(make, frame):
    res = make("center(x) + bs(z, df=4) + C(g, Sum) + np.log(w)", frame).fit()
    copy = pickle.loads(pickle.dumps(res))
    assert_array_equal(copy.to_frame(), res.to_frame())
    assert_array_equal(copy.predict(frame[:5]), res.predict(frame[:5]))


def awkward(kind, n=200_000):
    """Return counts on which a sample is a poor guide to the whole."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "g": rng.choice(["a", "b"], n)})
    data["y"] = rng.poisson(np.exp(0.5 * data.x))
    if kind == "rare level":
        data.loc[:39, "g"] = "c"
    elif kind in ("no events", "one row"):
        data.loc[: 300 * (kind == "no events"), ["g", "y"]] = "c", int(kind == "one row")
    elif kind == "outlier":
        data.loc[7, "z"] = 3000
    elif kind == "collinear":
        data["z"] = 2000 + data.x + 1e-3 * data.z
    elif kind == "aliased":
        data["z"] = 2 * data.x
    return data.sort_values("y") if kind == "sorted" else data


@pytest.mark.filterwarnings("ignore::nlinfer.errors.EstimationWarning")
@pytest.mark.parametrize("kind", ["rare level", "no events", "one row", "outlier", "collinear", "aliased", "sorted"])
@pytest.mark.parametrize("make", [nlinfer.ols, nlinfer.ols_sqrt, nlinfer.poisson, nlinfer.logit])
def test_shortcuts_reach_what_plain_newton_steps_do(make, kind):
    model = make(f"{'I(y > 0)' if make == nlinfer.logit else 'y'} ~ x + z + g", awkward(kind))
    quick, plain = model.fit(), model.fit(method="newton")
    assert quick.converged
    assert_allclose(quick.objective, plain.objective, rtol=1e-12)
    assert_allclose(quick.params, plain.params, rtol=1e-7)
    assert_allclose(quick.bse, plain.bse, rtol=1e-6)


@pytest.mark.parametrize("right", ["x + site", "0 + site + x", "x * g + C(site, Sum)", "cr(x, df=4) + g + site"])
def test_a_wide_factor_fits_as_its_dense_columns_do(make, right):
    data = make_frame(3000).assign(site=[f"s{i % 40}x" for i in range(3000)])
    model = make(right, data, weights="w")
    dense = type(model)(model.endog, model.exog, weights=data.w.to_numpy())
    ours, theirs = model.fit(), dense.fit()
    assert_allclose([ours.params, ours.bse], [theirs.params, theirs.bse], rtol=1e-7)
    assert_allclose(model.fit_regularized(1e-3).objective, dense.fit_regularized(1e-3).objective, rtol=1e-7)
    if "cr" not in right:
        assert_array_equal(model.exog, patsy.dmatrix(right, data))


def test_many_critical_values_are_those_of_t():
    df = np.r_[np.geomspace(1, 1e9, 3000), np.inf]
    for alpha in (0.5, 0.05, 1e-8):
        assert_allclose(critical_value(df, alpha), stats.t.isf(alpha / 2, df), rtol=1e-10)
