import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import make_frame
from numpy.testing import assert_allclose

import nlinfer
from nlinfer.errors import ConvergenceWarning, InputError

CURVE = "y ~ top / (1 + (ec50 / dose) ** hill)"


@pytest.fixture
def grouped():
    frame = make_frame(900)
    return frame.assign(site=np.random.default_rng(0).choice(list("pqrs"), 900, p=[0.06, 0.1, 0.24, 0.6]))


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
