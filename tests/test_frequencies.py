"""Every result under freq_weights is that of the repeated rows."""

import dask.dataframe as dd
import numpy as np
import pytest
from conftest import make_frame
from numpy.testing import assert_allclose

import nlinfer
from nlinfer.core import thresholds
from nlinfer.errors import DataError, InputError
from nlinfer.report.summary import measure

CURVE = "decay ~ a + b * exp(-k * z)"
MODELS = {
    "ols": lambda data, **options: nlinfer.ols("y ~ center(x) + z + g", data, weights="w", **options),
    "ols_sqrt": lambda data, **options: nlinfer.ols_sqrt("y ~ x + z", data, **options),
    "lad": lambda data, **options: nlinfer.lad("y ~ x + z", data, **options),
    "poisson": lambda data, **options: nlinfer.poisson("count ~ x + z + g", data, exposure="w", **options),
    "logit": lambda data, **options: nlinfer.logit("ok ~ x + z + g", data, **options),
    "nls": lambda data, **options: nlinfer.nls(CURVE, data, **options),
    "huber": lambda data, **options: nlinfer.nls(CURVE, data, loss="huber", **options),
    "variance": lambda data, **options: nlinfer.nls(CURVE, data, variance="power", **options),
}
#: These answer only some of the follow-ups.
FURTHER = {
    "negbin": lambda data, **options: nlinfer.negbin("I(count**2) ~ x + z", data, **options),
    "firth": lambda data, **options: nlinfer.logit("ok ~ x + z", data, firth=True, **options),
    "probit": lambda data, **options: nlinfer.probit("ok ~ x + z", data, **options),
    "gamma": lambda data, **options: nlinfer.glm("decay ~ z", data, family="gamma", **options),
    "rlm": lambda data, **options: nlinfer.rlm("y ~ x + z", data, **options),
    "censored": lambda data, **options: nlinfer.ols("y ~ x + z", data, censored="ok", **options),
}


@pytest.fixture
def pair(monkeypatch):
    """Rows with frequencies, which are not simply repeated however few they are, and the rows repeated."""
    monkeypatch.setattr(thresholds, "REPEATED_ROWS", 0)
    rng, data = np.random.default_rng(0), make_frame(120)
    data = data.assign(n=rng.integers(0, 7, 120), firm=rng.integers(12, size=120))
    data["decay"] = (1 + 3 * np.exp(-1.5 * data.z)) * (1 + 0.08 * rng.normal(size=120))
    return data, data.loc[data.index.repeat(data.n)]


def fits(name, pair, **options):
    model = (MODELS | FURTHER)[name]
    return model(pair[0], freq_weights="n").fit(**options), model(pair[1]).fit(**options)


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "firm"}, {"cov_type": "HAC"}, {"cov_type": "CR1", "cluster": "firm"}], ids=str
)
@pytest.mark.parametrize("name", MODELS | FURTHER)
def test_tables_and_measures(name, options, pair):
    ours, theirs = fits(name, pair, **options)
    assert_allclose(ours.to_frame(), theirs.to_frame(), rtol=1e-5, atol=1e-9)
    for attribute in ("nobs", "df_resid", "df_inference", "llf", "bic", "rsquared", "scale", "objective"):
        assert_allclose(measure(ours, attribute), measure(theirs, attribute), rtol=1e-6, err_msg=attribute)


FOLLOW_UPS = {
    "lr_test": lambda res, data: res.lr_test(f"{res.params.index[-1]} = {1.1 * res.params.iloc[-1]}").pvalue,
    "joint test": lambda res, data: res.wald_test(np.eye(len(res.params))[1:]).statistic,
    "prediction": lambda res, data: res.get_prediction(data[:30]).summary_frame(),
    "effects": lambda res, data: res.get_margeff().to_frame(),
    "effects at the mean": lambda res, data: res.get_margeff(at="mean").to_frame(),
    "means": lambda res, data: res.means("z", at={"z": [0.5, 1]}).pairwise(),
    "influence": lambda res, data: res.get_influence().summary_frame().groupby(level=0).first(),
    "simulate": lambda res, data: res.simulate(),
    "variance test": lambda res, data: res.heteroskedasticity_test().statistic,
    "groups": lambda res, data: res.model.fit_by(data.index.to_series() % 2).params,
}


@pytest.mark.parametrize("follow_up", FOLLOW_UPS)
@pytest.mark.parametrize("name", MODELS)
def test_follow_ups(name, follow_up, pair):
    ours, theirs = (FOLLOW_UPS[follow_up](res, pair[0]) for res in fits(name, pair))
    assert_allclose(ours, theirs, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("follow_up", ["lr_test", "prediction", "means"])
@pytest.mark.parametrize("name", FURTHER)
def test_follow_ups_of_further_models(name, follow_up, pair):
    test_follow_ups(name, follow_up, pair)


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_the_bootstrap_resamples_the_copies(cluster, pair):
    ours, theirs = (res.bootstrap(600).bse for res in fits("poisson", pair, cluster=cluster))
    assert_allclose(ours, theirs, rtol=0.15)


def test_penalties_kernels_and_dask(pair):
    ours, theirs = MODELS["poisson"](pair[0], freq_weights="n"), MODELS["poisson"](pair[1])
    assert_allclose(ours.fit_regularized(folds=3).params, theirs.fit_regularized(folds=3).params, atol=1e-6)
    ridges = (
        nlinfer.kernel_ridge("y ~ x", pair[0], freq_weights="n", alpha=1),
        nlinfer.kernel_ridge("y ~ x", pair[1], alpha=1),
    )
    assert_allclose(*(model.fit().predict(pair[0]) for model in ridges), rtol=1e-5)
    for name in ("ols", "lad", "huber"):
        lazy = MODELS[name](dd.from_pandas(pair[0], npartitions=3), freq_weights="n").fit(cluster="firm")
        assert_allclose(lazy.bse, MODELS[name](pair[1]).fit(cluster="firm").bse, rtol=1e-5)


@pytest.mark.parametrize("name", ["ols_sqrt", "poisson", "logit", "nls", "huber"])
def test_a_census_is_never_repeated(name, pair):
    small = MODELS[name](pair[0], freq_weights="n").fit(cov_type="HC0")
    large = MODELS[name](pair[0], freq_weights=pair[0].n * 10**8).fit()
    assert large.nobs == small.nobs * 10**8
    assert_allclose(large.bse * 1e4, small.bse, rtol=0.02 if name == "huber" else 1e-5)
    assert "No. Observations" in large.summary().as_text()
    assert len(large.resid) == np.count_nonzero(pair[0].n)
    assert_allclose(large.bootstrap(50).bse, large.bse, rtol=0.4)
    with pytest.raises(InputError, match="rows that freq_weights stands for"):
        large.simulate()


@pytest.mark.parametrize(("value", "problem"), [(0.5, "whole numbers"), (-1, "not be negative")])
def test_frequencies_are_counts(value, problem, frame):
    with pytest.raises(DataError, match=problem):
        nlinfer.ols("y ~ x", frame, freq_weights=np.where(frame.index == 3, value, 1))
