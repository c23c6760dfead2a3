"""A wide factor that is written as a term, against the usual route and against absorbing it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import MODELS, SLOPES, both, firms_by_years

import nlinfer
from nlinfer.core import thresholds
from nlinfer.errors import EstimationWarning


@pytest.fixture(scope="module")
def data():
    return firms_by_years()


def test_dummies_clustered_by_their_factor_are_the_standard_panel(data):
    ours, theirs = (model.fit(cluster="firm") for model in both("ols", "y ~ x + z", "firm", data))
    assert_allclose(ours.to_frame(), theirs.to_frame().loc[SLOPES], rtol=1e-6)
    text = str(theirs.summary())
    assert "Merge" not in text
    assert "39 coefficients of C(f0)" in text
    assert text.count("NaN") < 10


@pytest.mark.filterwarnings("ignore::nlinfer.errors.EstimationWarning")
@pytest.mark.parametrize("right", ["x + C(firm)", "kind + C(firm, Treatment(3)) + x * z + C(year)", "0 + C(firm) + x"])
@pytest.mark.parametrize(("name", "response", "options"), MODELS[:2])
def test_a_wide_factor_has_one_answer_by_either_route(data, monkeypatch, name, response, options, right):
    rng = np.random.default_rng(0)
    # Ten large firms, so that some rows have little leverage, and a firm with one row.
    large = data[data.firm < 10].sample(2500, replace=True, random_state=0).assign(z=rng.normal(size=2500))
    model = getattr(nlinfer, name)(
        f"{response} ~ {right}", pd.concat([data, large, data[:1].assign(firm=99)]), **options
    )
    monkeypatch.setattr(thresholds, "EXACT_DF_ROWS", 0)
    monkeypatch.setattr(thresholds, "EXACT_DF_COST", np.inf)
    monkeypatch.setattr(thresholds, "WIDE_ENTRIES", np.inf)
    usual = model.fit()
    monkeypatch.setattr(thresholds, "WIDE_ENTRIES", 0)
    quick = model.fit()
    assert hasattr(quick.estimate, "narrow")
    assert not hasattr(usual.estimate, "narrow")
    assert_allclose(quick.history.iloc[-1], usual.history.iloc[-1], atol=1e-5)
    kinds = [{"cov_type": "HC1"}, {"cov_type": "CR1", "cluster": "region"}, {"cluster": "firm"}, {"cluster": "year"}]
    for errors in [{}, *kinds]:
        ours, theirs = (res.get_robustcov_results(**errors) for res in (quick, usual))
        assert_allclose(ours.to_frame().iloc[:, :2], theirs.to_frame().iloc[:, :2], rtol=1e-6, atol=1e-9)
        assert_allclose(ours.df_inference, theirs.df_inference, rtol=5e-3)
        assert_allclose(ours.lr_test("x = 0.3").pvalue, theirs.lr_test("x = 0.3").pvalue, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::nlinfer.errors.EstimationWarning")
@pytest.mark.parametrize("idle", [[], [3, 17], [0, 5]])
@pytest.mark.parametrize(("name", "response", "options"), MODELS[1:3])
def test_a_wide_factor_may_have_levels_without_events(data, monkeypatch, name, response, options, idle):
    large = data[data.firm < 4].sample(600, replace=True, random_state=0)
    rows = pd.concat([data, large], ignore_index=True)
    rows.loc[rows.firm.isin(idle), ["count", "hits"]] = 0
    rows.loc[rows.firm.isin(idle[1:]), "hits"] = 60
    model = getattr(nlinfer, name)(f"{response} ~ x + C(firm) + kind", rows, **options)
    monkeypatch.setattr(thresholds, "EXACT_DF_COST", np.inf)
    monkeypatch.setattr(thresholds, "EXACT_DF_ROWS", 0)
    monkeypatch.setattr(thresholds, "WIDE_ENTRIES", np.inf)
    usual = model.fit()
    monkeypatch.setattr(thresholds, "WIDE_ENTRIES", 0)
    monkeypatch.setattr(thresholds, "SPARSE_ENTRIES", 0)
    monkeypatch.setattr(thresholds, "SPARSE_FRACTION", 0.2)
    quick = model.fit()
    assert hasattr(quick.estimate, "narrow")
    assert_allclose(quick.bse, usual.bse, rtol=1e-5)
    assert_allclose([quick.llf, quick.df_resid, quick.rsquared], [usual.llf, usual.df_resid, usual.rsquared])
    assert_allclose(quick.predict(rows), usual.predict(rows), rtol=1e-6)
    assert_allclose(*(res.get_margeff().margeff_se["x"] for res in (quick, usual)), rtol=1e-5)
    for errors in [{}, {"cov_type": "HC1"}, {"cov_type": "CR1", "cluster": "firm"}, {"cluster": "year"}]:
        ours, theirs = (res.get_robustcov_results(**errors) for res in (quick, usual))
        assert_allclose(ours.to_frame().iloc[:, :2], theirs.to_frame().iloc[:, :2], rtol=1e-5, atol=1e-7)
        assert_allclose(ours.df_inference, theirs.df_inference, rtol=5e-3)
        for hypothesis in ("x, kind", "C(firm)[T.8] = C(firm)[T.1], C(firm)[T.9] = C(firm)[T.2]", "C(firm)"):
            mine, other = (res.wald_test(hypothesis) for res in (ours, theirs))
            assert_allclose([mine.statistic, mine.df_denom], [other.statistic, other.df_denom], rtol=0.02)
        assert_allclose(ours.lr_test("x = 0.3").pvalue, theirs.lr_test("x = 0.3").pvalue, rtol=1e-3)


def test_a_count_panel_with_dummies_lists_its_slopes_first(data):
    idle = data.assign(count=data["count"] * (data.firm > 5))
    with pytest.warns(EstimationWarning, match="Some levels of C\\(firm\\) have no events") as caught:
        res = nlinfer.poisson("count ~ x + C(firm)", idle).fit(cluster="firm")
    text = str(res.summary())
    assert len(caught) == 1
    assert "Merge" not in text
    assert "Not listed: the intercept and 39 coefficients of C(firm)" in text
    draws = res.bootstrap(40)
    assert draws.failed == 0
    assert draws.bse.dropna().index.tolist() == ["x"]


def test_a_curve_that_cannot_be_identified_is_not_said_to_lack_events():
    rng, firm = np.random.default_rng(0), np.arange(15).repeat(8)
    x = rng.random(len(firm))
    rows = pd.DataFrame({"firm": firm, "x": x, "y": (1 + firm / 9) * np.exp(-x) + rng.normal(0, 0.05, len(firm))})
    model = nlinfer.nls("y ~ a * exp(b - k * x) + c", rows, params={"a": "0 + C(firm)", "c": "0 + C(firm)"})
    with pytest.warns(EstimationWarning, match="cannot identify 'a.C") as caught:
        model.fit(cluster="firm")
    assert not any("no events" in str(warning.message) for warning in caught)
