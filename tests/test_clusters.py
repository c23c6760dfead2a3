"""Sandwiches for dependent rows, against dense textbook formulas and statsmodels."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import make_frame
from numpy.testing import assert_allclose

import nlinfer
from nlinfer.core.problem import Problem
from nlinfer.core.rows import Block, LocalRows
from nlinfer.errors import DataError, EstimationWarning, InputError
from nlinfer.inference.covariance.options import parse_covariance
from nlinfer.inference.estimate import identify
from nlinfer.solvers.solve import solve


def adjusted(x, codes, power):
    """Yield each cluster's rows and its (I - H) ** -power X (X'X)^-1, from the cluster's own hat matrix."""
    bread = np.linalg.inv(x.T @ x)
    for rows in np.split(np.argsort(codes), np.flatnonzero(np.diff(np.sort(codes))) + 1):
        values, axes = np.linalg.eigh(np.eye(len(rows)) - x[rows] @ bread @ x[rows].T)
        scales = np.where(values > 1e-9, np.abs(values).clip(1e-9) ** -power, 0)
        yield rows, (axes * scales) @ axes.T @ x[rows] @ bread


def dense_errors(res, codes, power):
    resid = res.resid.to_numpy()
    return np.sqrt(sum((resid[rows] @ part) ** 2 for rows, part in adjusted(res.model.exog, codes, power)))


def dense_df(x, codes, contrasts):
    """Return the denominator df of the HTZ test, as Pustejovsky and Tipton write it."""
    contrasts = np.linalg.inv(np.linalg.cholesky(contrasts @ np.linalg.inv(x.T @ x) @ contrasts.T)) @ contrasts
    basis, q = np.linalg.qr(x)[0], len(contrasts)
    parts = [(rows, part @ contrasts.T) for rows, part in adjusted(x, codes, 0.5)]
    pulls = np.array([part.T @ basis[rows] for rows, part in parts])
    products = -np.einsum("gsp,htp->stgh", pulls, pulls)
    for g, (_, part) in enumerate(parts):
        products[:, :, g, g] += part.T @ part
    spread = np.einsum("stgh,tsgh->", products, products) + np.einsum("ssgh,ttgh->", products, products)
    return q * (q + 1) / spread - q + 1


def unbalanced(n, count, seed=0):
    return np.random.default_rng(seed).choice(count, n, p=np.arange(1, count + 1) * 2 / count / (count + 1))


@pytest.mark.parametrize(("n", "count"), [(60, 6), (200, 90), (5000, 40), (40_000, 1500)])
def test_cr2_and_its_degrees_of_freedom_match_the_dense_formulas(n, count):
    data, codes = make_frame(n), unbalanced(n, count)
    res = nlinfer.ols("y ~ x + z + g", data).fit(cluster=codes)
    x, identity, rtol = res.model.exog, np.eye(5), 1e-9 if n < 1000 else 2e-3
    assert res.cov_type == "CR2"
    assert_allclose(res.bse, dense_errors(res, codes, 0.5), rtol=1e-9)
    assert_allclose(res.get_robustcov_results("HC3", cluster=codes).bse, dense_errors(res, codes, 1), rtol=1e-9)
    assert_allclose(res.df_inference.iloc[-1], dense_df(x, codes, identity[-1:]), rtol=rtol)
    assert_allclose(res.wald_test(identity[3:]).df_denom, dense_df(x, codes, identity[3:]), rtol=rtol)


def test_huge_clusters_match_their_p_by_p_form(large):
    codes = unbalanced(len(large), 3)
    res = nlinfer.ols("y ~ x + z", large).fit(cov_type="CR3", cluster=codes)
    # For least squares, CR3 is the jackknife.
    shifts = [nlinfer.ols("y ~ x + z", large[codes != code]).fit().params - res.params for code in range(3)]
    assert_allclose(res.bse, np.sqrt(np.sum(np.square(shifts), 0)), rtol=1e-7)


@pytest.mark.parametrize("digit", "0123")
def test_clusters_of_one_row_are_no_clusters(frame, digit):
    model = nlinfer.poisson("count ~ x + g", frame)
    alone, plain = model.fit(cov_type="HC" + digit, cluster=np.arange(200)), model.fit(cov_type="HC" + digit)
    assert_allclose(alone.bse, plain.bse, rtol=1e-10)


def test_cluster_fixed_effects_leave_the_slopes_their_errors(frame):
    data = frame.assign(site=unbalanced(200, 8))
    with pytest.warns(EstimationWarning, match="too few rows or clusters"):
        res = nlinfer.ols("y ~ C(site) + x", data).fit(cluster="site")
    within = data[["y", "x"]] - data.groupby("site")[["y", "x"]].transform("mean")
    absorbed = nlinfer.ols("y ~ x - 1", within).fit(cluster=data.site)
    assert_allclose(res.to_frame().loc["x"], absorbed.to_frame().loc["x"], rtol=1e-8)
    assert res.bse.drop("x").isna().all()


@pytest.mark.parametrize("size", [200, 70_000])
@pytest.mark.parametrize(
    ("cov_type", "settings"),
    [("cluster", {}), ("cluster", {"use_correction": False}), ("HAC", {"maxlags": 0}), ("HAC", {"maxlags": 5})],
)
def test_statsmodels_spellings_give_its_errors(large, size, cov_type, settings):
    data = large[:size]
    if cov_type == "cluster":
        settings = {"groups": unbalanced(size, size // 10), **settings}
    theirs = smf.glm("count ~ x + z", data, family=sm.families.Poisson())
    ours = nlinfer.poisson("count ~ x + z", data).fit(cov_type=cov_type, cov_kwds=settings)
    assert_allclose(ours.bse, theirs.fit(cov_type=cov_type, cov_kwds=settings, tol=1e-12).bse, rtol=1e-7)


def test_lags_may_be_longer_than_a_block(large):
    lags, res = 40_000, nlinfer.ols("y ~ 1", large).fit()
    running = np.r_[np.zeros(lags + 1), res.resid.cumsum(), np.full(lags, res.resid.sum())]
    sums = running[lags + 1 :] - running[: -lags - 1]
    expected = np.sqrt(sums @ sums / (lags + 1)) / len(large)
    assert_allclose(res.get_robustcov_results("HAC", maxlags=lags).bse, expected, rtol=1e-8)


@pytest.mark.parametrize("make", [("ols", "y"), ("ols_sqrt", "y"), ("logit", "ok")], indirect=True)
def test_clusters_can_be_added_and_dropped_without_refitting(make, frame):
    model, codes = make("x + z", frame), unbalanced(200, 12)
    clustered = pickle.loads(pickle.dumps(model.fit().get_robustcov_results(cluster=codes)))
    assert_allclose(clustered.to_frame(), model.fit(cluster=codes).to_frame())
    assert_allclose(clustered.get_robustcov_results().to_frame(), model.fit().to_frame())
    assert "12 clusters" in str(clustered.summary())


@pytest.mark.parametrize("make", [("ols", "y"), ("poisson", "count")], indirect=True)
def test_a_padded_batch_equals_its_separate_fits(make, frame):
    data, sizes = frame.assign(site=unbalanced(200, 12)), np.array([200, 70, 31])
    problem = make("x + z", data).problem
    y, x = problem.rows.whole()[:2]
    live = np.arange(200) < sizes[:, None]
    rows = LocalRows(Block(y * live, x, 1.0 * live, clusters=data.site.to_numpy() * live))
    batch = Problem(problem.mean, problem.loss, rows)
    together = parse_covariance(problem.loss, clustered=True).of(identify(batch, solve(batch)))
    for i, size in enumerate(sizes):
        alone = make("x + z", data[:size]).fit(cluster="site")
        assert_allclose(together.errors(np.eye(3))[i], alone.bse, rtol=1e-7)
        assert_allclose(together.df(np.eye(3))[i], alone.df_inference, rtol=1e-7)


@pytest.mark.parametrize("cluster", [None, "site"])
def test_many_contrasts_get_the_degrees_of_freedom_of_one(frame, large, cluster):
    for data, rtol in ((frame, 1e-9), (large, 2.5e-3)):
        data = data.assign(site=unbalanced(len(data), len(data) // 20))
        res = nlinfer.ols("y ~ x + z + I(x > 1.8)", data).fit(cluster=cluster)
        many, few = (res.get_prediction(rows).conf_int().diff(axis=1)[1][:4] for rows in (data[:3000], data[:4]))
        assert_allclose(many, few, rtol=rtol)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cluster": np.ones(200)}, DataError, "one cluster"),
        ({"cov_type": "cluster"}, InputError, "needs the clusters"),
        ({"cov_type": "nonrobust", "cluster": "g"}, InputError, "cannot allow for clusters"),
        ({"cov_type": "HAC", "cov_kwds": {"lags": 2}}, InputError, "maxlags"),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 1.5}}, InputError, "whole number"),
        ({"cov_kwds": {"groups": "g"}}, InputError, "cov_type='cluster'"),
        ({"cluster": ["g", "nowhere"]}, InputError, "nowhere"),
    ],
)
def test_bad_options_name_their_cause(frame, options, error, message):
    with pytest.raises(error, match=message):
        nlinfer.ols("y ~ x", frame).fit(**options)
