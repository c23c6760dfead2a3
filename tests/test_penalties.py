import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

import nlinfer
from nlinfer.errors import InputError


def sparse_data(n, p, seed=0):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))) * rng.uniform(0.5, 3, p) + 1
    eta = (x[:, :3] - 1) @ [0.4, -0.3, 0.2]
    responses = {"y": 3 * eta + rng.normal(size=n), "n": rng.poisson(np.exp(eta)), "ok": eta > rng.logistic(size=n)}
    return np.c_[np.ones(n), x], responses


@pytest.mark.parametrize("shape", [(100, 8), (40, 120), (60_000, 5)], ids=str)
@pytest.mark.parametrize("L1_wt", [0, 0.4, 1])
def test_least_squares_matches_scikit_learn(shape, L1_wt):
    x, y = sparse_data(*shape)
    weights = np.arange(len(x)) % 3 + 1.0
    peer = linear_model.ElasticNet(0.2, l1_ratio=L1_wt, tol=1e-14, max_iter=10**6)
    peer = (peer if L1_wt else linear_model.Ridge(0.2 * weights.sum())).fit(x[:, 1:], y["y"], weights)
    res = nlinfer.OLS(y["y"], x, weights=weights).fit_regularized(0.2, L1_wt, standardize=False)
    assert_allclose(res.params, [peer.intercept_, *peer.coef_], atol=1e-8)
    assert list(res.params[1:] == 0) == list(peer.coef_ == 0)


def test_other_losses_match_scikit_learn():
    x, y = sparse_data(150, 6)
    exact = {"solver": "newton-cholesky", "tol": 1e-12}
    for model, L1_wt, peer, response in [
        (nlinfer.Poisson, 0, linear_model.PoissonRegressor(alpha=0.1, **exact), "n"),
        (nlinfer.Logit, 0, linear_model.LogisticRegression(C=1 / 15, **exact), "ok"),
        (nlinfer.LAD, 1, linear_model.QuantileRegressor(alpha=0.1), "y"),
    ]:
        peer.fit(x[:, 1:], y[response])
        res = model(y[response], x).fit_regularized(0.1, L1_wt, standardize=False)
        assert_allclose(res.params, np.r_[peer.intercept_, peer.coef_.ravel()], atol=1e-7)


def mean_loss(model, x, y, params):
    eta = x @ params
    if isinstance(model, nlinfer.OLSSqrt):
        return np.mean((np.sign(eta) * model.bound * (np.sqrt(model.alpha * abs(eta) + 1) - 1) - y) ** 2) / 2
    if isinstance(model, nlinfer.QuantReg):
        return np.mean((y - eta) * (model.q - (y < eta)))
    return np.mean((np.exp(eta) if isinstance(model, nlinfer.Poisson) else np.logaddexp(0, eta)) - y * eta)


@pytest.mark.parametrize("shape", [(120, 6), (40, 70)], ids=str)
@pytest.mark.parametrize("L1_wt", [0, 0.5, 1])
@pytest.mark.parametrize(("kind", "response"), [("OLSSqrt", "y"), ("Poisson", "n"), ("Logit", "ok"), ("QuantReg", "y")])
def test_no_move_lowers_the_objective(kind, response, L1_wt, shape):
    x, y = sparse_data(*shape)
    model = getattr(nlinfer, kind)(y[response], x, **({"q": 0.7} if kind == "QuantReg" else {}))
    params = model.fit_regularized(0.08, L1_wt).params.to_numpy()

    def objective(params):
        scaled = params * x.std(0)
        return mean_loss(model, x, y[response], params) + 0.08 * (
            (1 - L1_wt) / 2 * scaled @ scaled + L1_wt * abs(scaled).sum()
        )

    rng = np.random.default_rng(0)
    moves = np.vstack([np.eye(len(params)), rng.normal(size=(200, len(params))) * (params != 0)])
    assert min(objective(params + 1e-5 * move) for move in [*moves, *-moves]) >= objective(params) - 1e-11
    assert ((params == 0) | (abs(params) > 1e-7)).all()


@pytest.mark.parametrize("method", ["coordinate", "proximal"])
@pytest.mark.parametrize(("kind", "response"), [("OLS", "y"), ("Poisson", "n")])
def test_named_algorithms_agree(method, kind, response):
    x, y = sparse_data(100, 8)
    model = getattr(nlinfer, kind)(y[response], x)
    res = model.fit_regularized(0.1, 0.8, method=method)
    assert_allclose(res.params, model.fit_regularized(0.1, 0.8).params, atol=1e-8)
    assert len(res.history) > 5
    assert_allclose(res.history.objective.iloc[-1], res.objective)


def test_standardised_fits_ignore_units(make, frame):
    res, rescaled = (
        make("x + z + g", data).fit_regularized(0.02, 0.7) for data in (frame, frame.assign(x=1e8 * frame.x + 1e10))
    )
    assert_allclose(rescaled.predict(), res.predict(), rtol=1e-6)


def test_no_penalty_is_the_plain_fit(make, frame):
    assert_allclose(make("x + g", frame).fit_regularized(0).params, make("x + g", frame).fit().params, atol=1e-7)


def test_a_strength_for_each_parameter_as_in_statsmodels(frame):
    res = nlinfer.ols("y ~ x + z", frame).fit_regularized([0, 0, 100])
    assert_allclose(res.params, [*nlinfer.ols("y ~ x", frame).fit().params, 0])


def test_the_path_holds_the_separate_fits(make, frame):
    model = make("x + z + g", frame)
    path = model.regularization_path().params
    assert not path.iloc[0, 1:].any()
    assert path.iloc[-1].all()
    for alpha in path.index[1::12]:
        assert_allclose(path.loc[alpha], model.fit_regularized(alpha).params, atol=1e-6)


@pytest.mark.parametrize(("kind", "response"), [("OLS", "y"), ("Poisson", "n"), ("Logit", "ok"), ("LAD", "y")])
def test_cross_validation_is_seeded_and_finds_the_signal(kind, response):
    x, y = sparse_data(600, 12)
    model = getattr(nlinfer, kind)(y[response], x)
    res = model.fit_regularized("cv")
    assert res.alpha == model.fit_regularized("cv").alpha == res.cv.loss.idxmin()
    assert res.cv.index[-1] < res.alpha < res.cv.index[0]
    assert res.params[["x1", "x2"]].all()


def test_leave_one_out_scores_match_a_loop():
    x, y = sparse_data(25, 3)
    cv = nlinfer.OLS(y["y"], x).fit_regularized("cv", standardize=False, folds=25).cv
    peer = linear_model.LassoCV(alphas=cv.index, cv=25, tol=1e-12).fit(x[:, 1:], y["y"])
    assert_allclose(2 * cv.loss, peer.mse_path_.mean(1), rtol=1e-6)


def test_there_are_no_naive_p_values(frame):
    res = pickle.loads(pickle.dumps(nlinfer.poisson("count ~ x + g", frame, exposure="w").fit_regularized(0.1)))
    with pytest.raises(InputError, match="penalty biases"):
        _ = res.pvalues
    assert "no standard errors or p-values" in " ".join(res.summary().notes)
    assert "Penalised" in nlinfer.table([res]).as_text()
    new = pd.DataFrame({"x": [0.0], "g": "a", "w": 2})
    assert_allclose(res.predict(new), 2 * np.exp(res.params["Intercept"]))


@pytest.mark.parametrize(
    "options",
    [{"alpha": -1}, {"alpha": "auto"}, {"L1_wt": 2}, {"method": "bfgs"}, {"folds": 1}, {"l1_ratio": 1}],
    ids=str,
)
def test_bad_input(options, frame):
    with pytest.raises(InputError, match=next(iter(options))):
        nlinfer.ols("y ~ x", frame).fit_regularized(**options)
