"""Marginal effects, marks in tables, and the square-root model's fitted bound and summary."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import nlinfer
from nlinfer.errors import EstimationWarning, InputError


def test_effects_are_averaged_by_the_weights(frame):
    res = nlinfer.logit("ok ~ x * g", frame, weights="w**3").fit()
    repeated = nlinfer.logit("ok ~ x * g", frame.loc[frame.index.repeat(frame.w**3)]).fit()
    assert_allclose(res.get_margeff().margeff, repeated.get_margeff().margeff, rtol=1e-6)


def test_slopes_over_many_decades():
    x = np.repeat(10.0 ** np.arange(-14, 1), 3)
    noise = np.random.default_rng(0).normal(size=len(x))
    res = nlinfer.ols("y ~ log(x)", {"x": x, "y": 40 + np.log(x) + noise}).fit()
    assert_allclose(res.get_margeff().margeff, np.mean(res.params.iloc[1] / x), rtol=1e-5)
    assert_allclose(res.get_margeff(method="dyex").margeff_se, res.bse.iloc[1], rtol=1e-5)
    res = nlinfer.ols("y ~ I(2 * x)", {"x": x, "y": 40 + 9 * x + noise}).fit()
    assert_allclose(res.get_margeff().margeff, 2 * res.params.iloc[1], rtol=1e-5)
    x[0] = 0
    res = nlinfer.nls("y ~ a * x / (1e-11 + x)", {"x": x, "y": 50 * x / (1e-11 + x) + noise}).fit()
    assert_allclose(res.get_margeff().margeff, np.mean(res.params["a"] * 1e-11 / (1e-11 + x) ** 2), rtol=1e-5)


@pytest.mark.parametrize("term", ["np.where(z > 1, 1, 0)", "z + np.sign(z - 0.7)", "np.floor(40 * z)", "I(z > 1)"])
def test_a_step_has_no_slope(frame, term):
    with pytest.warns(EstimationWarning, match="jumps as 'z'"):
        effects = nlinfer.ols(f"y ~ x + {term}", frame).fit().get_margeff()
    assert effects.margeff.isna().to_dict() == {"x": False, "z": True}


def test_a_corner_has_one(frame):
    res = nlinfer.ols("y ~ np.maximum(z - 1, 0)", frame).fit()
    assert_allclose(res.get_margeff().margeff, res.params.iloc[1] * (frame.z > 1).mean())


def test_effects_on_a_grid(frame):
    res = nlinfer.poisson("count ~ x * z + g", frame).fit()
    table = res.get_margeff(at={"z": [0, 1.5], "g": ["a", "c"], "x": 0.2}).to_frame()
    assert table.index.names == [None, "z", "g"]
    assert_allclose(table.xs((1.5, "c"), level=("z", "g")), res.get_margeff({"z": 1.5, "g": "c", "x": 0.2}).to_frame())
    with pytest.raises(InputError, match="list of values"):
        res.get_margeff(at={"z": []})


def test_a_table_marks_criteria_that_do_not_compare(frame):
    fits = [
        nlinfer.ols("count ~ x", frame),
        nlinfer.ols("n ~ z", frame.assign(n=frame["count"])[::-1]),
        nlinfer.ols("count ~ x", frame[1:]),
        nlinfer.ols("sqrt(count) ~ x", frame),
        nlinfer.poisson("count ~ x", frame),
    ]
    fits = [model.fit() for model in fits]
    (line,) = (line for line in str(nlinfer.table(fits)).splitlines() if line.startswith("AIC "))
    assert line.split()[2::2] == ["(a)", "(a)", "(b)", "(c)", "(d)"]
    assert "(a)" not in str(nlinfer.table(fits[:2]))


def test_an_uncentred_r_squared_is_labelled(frame):
    labelled = ["uncentred" in str(nlinfer.ols(f, frame).fit().summary()) for f in ("y ~ 0 + x", "y ~ 0 + g", "y ~ x")]
    assert labelled == [True, False, False]


@pytest.fixture
def bent():
    x = np.linspace(-20, 100, 80)
    y = np.sign(x) * 150 * (np.sqrt(2 * np.abs(x) / 150 + 1) - 1) + np.random.default_rng(0).normal(size=80)
    return pd.DataFrame({"x": x, "y": y})


def test_a_fitted_bound_is_scipys_with_its_uncertainty(bent):
    def curve(x, a, b, bound):
        return np.sign(a + b * x) * bound * (np.sqrt(2 * np.abs(a + b * x) / bound + 1) - 1)

    params, covariance = optimize.curve_fit(curve, bent.x, bent.y, [0.1, 1, 150], xtol=1e-13, ftol=1e-13)
    res = pickle.loads(pickle.dumps(nlinfer.ols_sqrt("y ~ x", bent, bound="fit").fit(cov_type="nonrobust")))
    assert_allclose(res.params, [*params[:2], bent.y.abs().max() / params[2]], rtol=1e-4)
    assert_allclose(res.bse[:2], np.sqrt(np.diag(covariance))[:2], rtol=1e-3)
    known = nlinfer.ols_sqrt("y ~ x", bent, bound=params[2]).fit(cov_type="nonrobust")
    assert res.aic == pytest.approx(known.aic + 2)
    assert res.get_prediction({"x": 150}).se_mean[0] > 2 * known.get_prediction({"x": 150}).se_mean[0]
    rescaled = nlinfer.ols_sqrt("I(1e-8 * y) ~ x", bent, bound="fit").fit()
    assert_allclose(rescaled.params, res.params * [1e-8, 1e-8, 1], rtol=1e-6)


def test_a_fitted_bound_runs_from_ols_to_the_default():
    trees, engel = map(nlinfer.datasets.load, ("trees", "engel"))
    straight = nlinfer.ols_sqrt("Volume ~ Girth", trees, bound="fit").fit()
    assert_allclose(straight.params, [*nlinfer.ols("Volume ~ Girth", trees).fit().params, 0])
    curved = nlinfer.ols_sqrt("foodexp ~ income", engel, bound="fit").fit()
    assert_allclose(curved.params, [*nlinfer.ols_sqrt("foodexp ~ income", engel).fit().params, 1])
    with pytest.raises(InputError, match="continuous regressor"):
        nlinfer.ols_sqrt("Volume ~ I(Girth > 12)", trees, bound="fit").fit()
    for options in ({"bound": "best"}, {"bound": "fit", "alpha": 1}):
        with pytest.raises(InputError, match="fit"):
            nlinfer.ols_sqrt("Volume ~ Girth", trees, **options)


def test_a_fitted_bound_in_groups_and_on_dask(bent):
    model = nlinfer.ols_sqrt("y ~ x", bent, bound="fit")
    fits = model.fit_by(bent.index % 2)
    assert_allclose(fits.params.loc[1], nlinfer.ols_sqrt("y ~ x", bent[1::2], bound="fit").fit().params, rtol=1e-6)
    lazy = nlinfer.ols_sqrt("y ~ x", pytest.importorskip("dask.dataframe").from_pandas(bent, 2), bound="fit").fit()
    assert_allclose(lazy.to_frame(), model.fit().to_frame(), rtol=1e-5)
    assert "Link test" in str(lazy.summary())


def test_the_square_root_summary_has_effects_and_the_link_test(frame):
    res = nlinfer.ols_sqrt("count ~ x + g", frame).fit()
    summary = res.summary()
    shown = {row[0].strip(): float(row[1]) for row in summary.tables[-1].data[1:]}
    assert shown == pytest.approx(res.get_margeff().margeff.to_dict(), rel=1e-3)
    assert str(res.link_test()) in summary.notes[-1]
    assert "No link test" in str(nlinfer.ols_sqrt("count ~ g", frame).fit().summary())
