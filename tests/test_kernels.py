import pickle
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import kernel_ridge, svm

import nlinfer
from nlinfer.errors import InputError

KERNELS = ["rbf", "polynomial", "linear"]


def wave(n, seed=0, across=1.0, up=1.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, n)
    truth = up * (np.sin(x) + 50)
    return pd.DataFrame({"x": across * (x + 300), "truth": truth, "y": truth + 0.2 * up * rng.normal(size=n)})


@pytest.mark.parametrize("kernel", KERNELS)
def test_kernel_ridge_matches_scikit_learn(kernel, frame):
    x, settings = frame[["x", "z"]], {"kernel": kernel, "alpha": 0.3, "gamma": 0.5}
    res = nlinfer.kernel_ridge("y ~ x + z", frame, weights="w", standardize=False, **settings).fit()
    assert_allclose(
        res.predict(x + 0.1), kernel_ridge.KernelRidge(**settings).fit(x, frame.y, frame.w).predict(x + 0.1), 1e-6
    )
    scaled = (x - x.mean()) / x.std(ddof=0)
    peer = kernel_ridge.KernelRidge(**settings).fit(scaled, frame.y - frame.y.mean())
    assert_allclose(
        nlinfer.KernelRidge(frame.y, x, **settings).fit().fittedvalues, peer.predict(scaled) + frame.y.mean(), 1e-6
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_svr_matches_scikit_learn(kernel, frame):
    x, settings = frame[["x", "z"]], {"C": 2, "epsilon": 0.3, "gamma": 0.5, "coef0": 1}
    peer = svm.SVR(kernel=kernel.removesuffix("nomial"), tol=1e-6, **settings).fit(x, frame.y)
    res = nlinfer.svr("y ~ x + z", frame, kernel=kernel, standardize=False, **settings).fit()
    assert_allclose(res.fittedvalues, peer.predict(x), atol=5e-3)


def test_leave_one_out_and_degrees_of_freedom_match_their_definitions():
    data, settings = wave(30), {"alpha": 0.1, "gamma": 0.4, "standardize": False}
    res = nlinfer.kernel_ridge("y ~ x", data, **settings).fit()
    left_out = [
        nlinfer.kernel_ridge("y ~ x", data.drop(i), **settings).fit().predict(data.loc[[i]]) for i in data.index
    ]
    assert_allclose(res.loo_error, ((data.y - pd.concat(left_out)) ** 2).mean(), rtol=1e-5)
    settings["standardize"] = True
    units = [nlinfer.KernelRidge(unit, data.x, **settings).fit().fittedvalues for unit in np.eye(30)]
    assert_allclose(nlinfer.kernel_ridge("y ~ x", data, **settings).fit().edf, np.trace(units), rtol=1e-7)


@pytest.mark.parametrize("model", [nlinfer.kernel_ridge, nlinfer.svr], ids=["kernel_ridge", "svr"])
@pytest.mark.parametrize("units", [(1, 1), (1e-7, 1e9)], ids=str)
def test_defaults_fit_a_curve_in_any_units(model, units):
    new, res = wave(100, 1, *units), model("y ~ x", wave(200, 0, *units)).fit()
    predicted = pickle.loads(pickle.dumps(res)).predict(new.set_index(new.index + 7))
    assert predicted.index[0] == 7
    assert np.std(predicted.to_numpy() - new.truth) < 0.08 * units[1]
    assert "gamma" in str(res.summary())


def test_bands_cover():
    mean = []
    for seed in range(30):
        new = wave(200, 99 + seed)
        band = nlinfer.kernel_ridge("y ~ x", wave(100, seed)).fit().get_prediction(new).summary_frame()
        mean.append(
            [new.truth.between(*band.iloc[:, 2:4].T.values).mean(), new.y.between(*band.iloc[:, 4:].T.values).mean()]
        )
    assert_allclose(np.mean(mean, 0), 0.95, atol=0.04)


def test_many_rows_take_little_memory():
    data = wave(100_000)
    tracemalloc.start()
    res = nlinfer.kernel_ridge("y ~ x", data).fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e8
    assert (res.predict(data[:1000]) - data.truth[:1000]).std() < 0.01
    assert "Nystrom" in str(res.summary())


def test_bad_input(frame, monkeypatch):
    with pytest.raises(InputError, match="choose from 'rbf'"):
        nlinfer.svr("y ~ x", frame, kernel="gauss")
    with pytest.raises(InputError, match="a column that varies"):
        nlinfer.kernel_ridge("y ~ 1", frame)
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ImportError, match="'kernel' extra"):
        nlinfer.kernel_ridge("y ~ x", frame)


def test_leave_one_out_also_leaves_the_row_out_of_the_level():
    data = wave(12).assign(w=np.arange(1.0, 13))
    res = nlinfer.kernel_ridge("y ~ x", data, alpha=1e-5, gamma=20, weights="w").fit()
    centre = np.average(data.x, weights=data.w)
    x, errors = data[["x"]] / np.average((data.x - centre) ** 2, weights=data.w) ** 0.5, []
    for i in data.index:
        rest = data.drop(i)
        level = np.average(rest.y, weights=rest.w)
        peer = kernel_ridge.KernelRidge(alpha=1e-5, kernel="rbf", gamma=20).fit(x.drop(i), rest.y - level, rest.w)
        errors.append(data.y[i] - level - peer.predict(x.loc[[i]])[0])
    assert_allclose(res.loo_error, np.mean(data.w * np.square(errors)), rtol=1e-4)


def test_few_rows_are_smoothed_unless_they_have_no_noise():
    assert max(nlinfer.kernel_ridge("y ~ x", wave(30, seed)).fit().edf for seed in range(12)) < 20
    exact, new = nlinfer.kernel_ridge("truth ~ x", wave(30)).fit(), wave(50, 1)
    assert np.median(np.abs(exact.predict(new) - new.truth)) < 1e-3
