"""HAC with no lags given, and diagnostics under dependence."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import signal

import nlinfer


def autoregressions(count, n, rho, seed=0):
    return signal.lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=(count, n + 100)))[:, 100:]


@pytest.mark.parametrize(("n", "rho"), [(80, 0), (80, 0.7), (2500, 0.8)])
def test_a_trend_is_covered_without_padding(n, rho):
    y, t = autoregressions(200, n, rho), np.arange(n) / n
    data = {"y": y.ravel(), "t": np.tile(t, 200), "series": np.arange(200).repeat(n)}
    fits = nlinfer.ols("y ~ t", data).fit_by("series", cov_type="HAC")
    assert 0.9 <= (fits.pvalues.t > 0.05).mean() <= 0.99
    assert_allclose(np.sqrt(np.mean(fits.bse.t**2)), fits.params.t.std(), rtol=0.15)


@pytest.mark.parametrize("n", [60, 2500])
def test_serial_errors_ignore_how_the_design_is_written_and_the_direction_of_time(n):
    x, y = autoregressions(2, n, 0.6)
    first = nlinfer.ols("y ~ x + t", {"x": x, "y": y, "t": np.arange(n)}).fit(cov_type="HAC")
    second = nlinfer.ols("y ~ t + x", {"x": (x + np.arange(n))[::-1], "y": 1e6 * y[::-1], "t": np.arange(n)})
    assert_allclose(second.fit(cov_type="HAC").pvalues.x, first.pvalues.x, rtol=1e-6)


def test_a_dummy_for_one_row_spoils_no_other_error():
    x, y = autoregressions(2, 100, 0.5)
    with pytest.warns(nlinfer.errors.EstimationWarning, match="too few rows"):
        res = nlinfer.ols("y ~ x + day", {"x": x, "y": y, "day": 1.0 * (np.arange(100) == 40)}).fit(cov_type="HAC")
    assert np.isnan(res.bse.day)
    assert_allclose(res.bse.x, nlinfer.ols("y ~ x", {"x": x, "y": y}).fit(cov_type="HAC").bse.x, rtol=0.15)


@pytest.mark.parametrize("model", [nlinfer.ols, nlinfer.lad])
def test_the_variance_test_keeps_the_lags_of_the_fit(model):
    data, options = dict(zip("xy", autoregressions(2, 300, 0.8), strict=True)), {"cov_kwds": {"maxlags": 9}}
    res = model("y ~ x", data).fit(cov_type="HAC", **options)
    expected = smf.ols("square ~ x", pd.DataFrame(data).assign(square=res.resid**2)).fit(
        cov_type="HAC", use_t=True, **options
    )
    assert_allclose(res.heteroskedasticity_test().pvalue, expected.pvalues.x)


def test_the_dispersion_test_counts_copies_within_a_cluster_once():
    rng, rejected = np.random.default_rng(0), []
    for _ in range(60):
        model = nlinfer.poisson("y ~ 1", {"y": rng.poisson(5, 40).repeat(20), "unit": np.arange(40).repeat(20)})
        rejected.append([res.dispersion_test().pvalue < 0.05 for res in (model.fit(cluster="unit"), model.fit())])
    assert np.mean(rejected, 0)[0] <= 0.05 < 0.2 < np.mean(rejected, 0)[1]
    overdispersed = {"y": rng.poisson(rng.gamma(2, 3, 400)), "unit": np.arange(400) // 5}
    assert nlinfer.poisson("y ~ 1", overdispersed).fit(cluster="unit").dispersion_test().pvalue < 1e-4
