import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from conftest import make_frame
from numpy.testing import assert_allclose
from scipy import stats

import nlinfer
from nlinfer.errors import ConvergenceWarning, InputError, NlinferWarning

CURVE = "y ~ top / (1 + (ec50 / dose) ** hill)"


@pytest.fixture
def grouped():
    frame = make_frame(900)
    return frame.assign(site=np.random.default_rng(0).choice(list("pqrs"), 900, p=[0.06, 0.1, 0.24, 0.6]))


@pytest.fixture
def few_replicates(monkeypatch):
    monkeypatch.setattr("nlinfer.inference.hypotheses.flatness._REPLICATES", 300)


def plates(count, seed=0):
    rng = np.random.default_rng(seed)
    name = np.arange(count).repeat(rng.integers(14, 40, count))
    dose, ec50 = 10 ** rng.uniform(-2, 2, len(name)), 10 ** rng.uniform(-0.7, 0.7, count)
    y = 100 / (1 + (ec50[name] / dose) ** 1.3) + 2 * rng.normal(size=len(name))
    return pd.DataFrame({"name": name, "dose": dose, "y": y, "arm": np.arange(len(y)) % 2}).sample(
        frac=1, random_state=0
    )


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "school"}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}}], ids=str
)
def test_each_group_is_its_separate_fit(make, options, grouped):
    grouped["school"] = np.arange(900) % 9
    model = make("x + z", grouped, weights="w")
    frozen = {"bound": model.bound} if hasattr(model, "bound") else {}
    fits = model.fit_by("site", **options)
    assert list(fits) == list("pqrs")
    for site, rows in grouped.groupby("site"):
        alone = make("x + z", rows, weights="w", **frozen).fit(**options)
        assert_allclose(fits.to_frame().loc[site], alone.to_frame(), rtol=1e-6)
        assert_allclose(fits[site].to_frame(), alone.to_frame(), rtol=1e-6)
        assert fits[site].resid.index.equals(rows.index)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"start": {"top": 90, "ec50": 1, "hill": 1}},
        {"loss": "lad"},
        {"loss": "huber"},
        {"variance": "const_power"},
        {"bounds": {"hill": (0, 1.3)}},
        {"params": {"top": "~ C(arm)"}},
    ],
    ids=str,
)
def test_each_curve_is_its_separate_fit(options):
    data = plates(8)
    fits = nlinfer.nls(CURVE, data, **options).fit_by("name")
    for name, rows in data.groupby("name"):
        alone = nlinfer.nls(CURVE, rows, **options).fit()
        assert_allclose(fits.to_frame().loc[name].iloc[:, [0, 1, 4]], alone.to_frame().iloc[:, [0, 1, 4]], rtol=1e-4)
        assert_allclose(fits[name].params, alone.params, rtol=1e-4)


def test_groups_share_the_design(grouped):
    fits = nlinfer.ols("y ~ center(z)", grouped).fit_by("site")
    rows = grouped[grouped.site == "p"]
    assert_allclose(fits.params.loc["p"], np.polyfit(rows.z - grouped.z.mean(), rows.y, 1)[::-1])


def test_failures_spoil_no_other_group():
    good = plates(30)
    short, flat = good[good.name == 0][:2].assign(name=100), good[good.name == 1].assign(name=101, y=0.0)
    undefined = good[good.name == 2].assign(name=102, dose=lambda rows: -rows.dose)
    model = nlinfer.nls(CURVE + " + 0 * log(dose)", pd.concat([good, short, flat, undefined]))
    with pytest.warns(ConvergenceWarning, match="fewer rows than parameters: 100"):
        fits = model.fit_by("name")
    assert list(fits.problems.index) == [100, 101, 102]
    assert fits.params.loc[[100, 102]].isna().all(axis=None)
    assert_allclose(fits.params[:30], nlinfer.nls(CURVE, good).fit_by("name").params, rtol=1e-7)
    assert "could not be fitted: 102" in " ".join(fits.summary().notes)


def test_a_function_that_raises_fails_only_its_group(grouped):
    def line(x, a, b):
        if (x > 100).any():
            raise RuntimeError
        return a + b * x

    model = nlinfer.NLS(grouped.y, grouped.x.mask(grouped.index == 5, 101), line, start=[0, 1])
    with pytest.warns(ConvergenceWarning):
        fits = model.fit_by(grouped.site)
    assert list(fits.problems.index) == [grouped.site[5]]


def test_large_and_small_groups_together(large):
    data = large.assign(site=np.minimum(np.arange(len(large)) // 500, 3))
    fits = pickle.loads(pickle.dumps(nlinfer.lad("y ~ x + g", data).fit_by("site")))
    for site, rows in data.groupby("site"):
        assert_allclose(fits.to_frame().loc[site], nlinfer.lad("y ~ x + g", rows).fit().to_frame(), rtol=1e-6)


def test_bad_input(grouped):
    model = nlinfer.ols("y ~ x", grouped)
    with pytest.raises(InputError, match="Did you mean 'site'"):
        model.fit_by("Site")
    with pytest.raises(InputError, match="unknown cov_type"):
        model.fit_by("site", cov_type="HC9")
    with pytest.raises(KeyError, match="choose from 'p'"):
        model.fit_by("site")["t"]


def test_follow_ups_are_each_groups_own(make, grouped):
    fits = make("x + z", grouped, weights="w").fit_by("site")
    derived = fits.derive("exp(x)", null=1)
    for site in "pr":
        alone = fits[site]
        assert_allclose([fits.rsquared[site], fits.aic[site]], [alone.rsquared, alone.aic], rtol=1e-6)
        assert_allclose(derived.loc[site], alone.derive("exp(x)", null=1), rtol=1e-5)


def test_profiles_of_a_linear_model_are_each_groups_own(grouped):
    fits = nlinfer.logit("ok ~ x", grouped).fit_by("site")
    alone = nlinfer.logit("ok ~ x", grouped[grouped.site == "p"]).fit()
    assert_allclose(fits.conf_int(method="profile").loc["p"], alone.conf_int(method="profile"), rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"loss": "lad"}, {"variance": "const_power"}], ids=str)
def test_follow_ups_are_each_curves_own(options):
    fits = pickle.loads(pickle.dumps(nlinfer.nls(CURVE, plates(3), **options).fit_by("name")))
    derived = fits.derive(pec50="-log10(ec50)", alpha=0.1)
    for name, alone in fits.items():
        assert_allclose([fits.rsquared[name], fits.aic[name]], [alone.rsquared, alone.aic], rtol=1e-5)
        assert_allclose(derived.loc[name], alone.derive(pec50="-log10(ec50)", alpha=0.1), rtol=1e-3)


def test_the_flat_test_of_a_line_is_the_f_test():
    """Here no parameter vanishes under the null, so the simulation has an exact answer, also far in the tail."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(40).repeat(12), "x": np.tile(np.arange(12.0), 40)})
    data["y"] = data.x * data.g / 80 + rng.normal(size=480)
    fits = nlinfer.nls("y ~ a + b * x", data).fit_by("g", cov_type="nonrobust")
    table = fits.flat_test("bonferroni")
    assert_allclose(table.statistic, fits.tvalues["b"] ** 2, rtol=1e-6)
    assert_allclose(np.log(table.pvalue), np.log(fits.pvalues["b"]), rtol=0.15, atol=0.03)
    assert_allclose(table.adjusted, np.minimum(40 * table.pvalue, 1))
    shuffled = nlinfer.nls("y ~ a + b * x", data.sample(frac=1, random_state=0)).fit_by("g")
    assert_allclose(shuffled.flat_test().pvalue, table.pvalue, rtol=1e-6)


@pytest.mark.parametrize("loss", ["l2", "poisson"])
def test_the_flat_test_holds_its_level_when_a_peak_vanishes(loss, few_replicates):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(200).repeat(9), "x": np.tile(np.arange(9.0), 200), "y": rng.poisson(30, 1800)})
    model = nlinfer.nls(
        "y ~ base + gaussian(x, height, at, 1)", data, loss=loss, start={"base": 30, "height": 1, "at": 4}
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NlinferWarning)
        assert stats.kstest(model.fit_by("g").flat_test().pvalue, "uniform").pvalue > 0.01


def test_a_screen_flags_each_kind_of_compound(few_replicates):
    dose, rng = 30 / 2.5 ** np.arange(12), np.random.default_rng(2)
    midpoints = {"clean": 0.2, "inactive": 1e9, "weak": 40, "spiked": 0.2, "short": 0.2}
    parts = {name: 100 / (1 + (dose / at) ** 1.3) + rng.normal(0, 2, 12) for name, at in midpoints.items()}
    parts["spiked"][0] += 70
    data = pd.concat(pd.DataFrame({"name": name, "dose": dose, "y": y}) for name, y in parts.items())[:-9]
    with pytest.warns(NlinferWarning) as caught:
        fits = nlinfer.nls("y ~ logistic4(dose, bottom, top, ec50, hill)", data).fit_by("name")
    assert len(caught) == 1
    assert len(str(caught[0].message)) < 160
    flags = fits.flags
    assert not flags.loc["clean"].any()
    assert flags.index[flags.flat].tolist() == ["inactive"]
    assert flags.index[flags.outlier].tolist() == ["spiked"]
    assert flags.loc["weak", ["out_of_range", "no_plateau"]].all()
    assert flags.loc["short"].tolist() == [False, False, False, False, True]
    assert not (fits.conf_int().xs("ec50", level=1) < 0).any(axis=None)
    for table in (fits.flat_test(), fits.derive("log(ec50)"), fits.conf_int(), fits.rsquared, fits.aic):
        assert np.isnan(np.asarray(table.loc["short"])).all()
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = fits.plot(ncols=4)
    assert [panel.get_title() for panel in figure.axes] == list(fits)
    assert figure.axes[0].get_xscale() == "log"
    pyplot.close(figure)


def test_a_screen_refuses_what_it_cannot_do(grouped):
    with pytest.raises(InputError, match="is for curves"):
        nlinfer.ols("y ~ x", grouped).fit_by("site").flat_test()
    fits = nlinfer.nls("y ~ a + b * x", grouped).fit_by("site", cluster=np.arange(900) % 9)
    with pytest.raises(InputError, match="independent rows"):
        fits.flat_test()
    with pytest.raises(InputError, match="unknown adjustment"):
        fits.flat_test("BH")
    with pytest.raises(InputError, match="unknown method"):
        fits.conf_int(method="bootstrap")


def test_a_quantile_is_found_by_its_printed_value(frame):
    fits = nlinfer.quantreg("y ~ x", frame, q=[0.1 + 0.2, 2 / 3]).fit()
    assert_allclose(fits[0.3].params, nlinfer.quantreg("y ~ x", frame, q=0.3).fit().params)
    assert fits.params.loc[0.3].equals(fits[0.1 + 0.2].params.rename(0.3))
    assert fits.wald_test("x[0.3] = 0").df_num == 1
    assert 0.666667 in fits
    assert 0.67 not in fits
