"""Formulas and frames mean what they mean in patsy, and stay as they were when the model was made."""

import functools
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import nlinfer
from nlinfer.errors import DataError, DataWarning, FormulaError


def lag(values):
    return np.r_[np.nan, np.asarray(values)[:-1]]


@pytest.mark.parametrize(
    "right",
    [
        "x.shift(1)",
        "x.diff() + g",
        "np.cumsum(z)",
        "x.rolling(3).mean()",
        "x.shift(2).fillna(0)",
        "np.log(z.shift(1))",
        "x.groupby(g).shift(1)",
        "g.shift(1)",
        "lag(x)",
        "I(x - lag(x))",
        "tab[w]",
        "tab[w - 1]",
        "long[w]",
        "I(w & 1)",
        "I(g > 'a')",
        "C(C(g), Sum)",
    ],
)
def test_terms_are_those_of_patsy(right, frame):
    tab, long = np.array([0.0, 1.5, 7.0, 2.0]), np.sqrt(np.arange(len(frame)))  # noqa: F841 (the formulas use them)
    frame.loc[::7, "y"] = np.nan
    ours, theirs = nlinfer.ols(f"y ~ {right}", frame).fit(), smf.ols(f"y ~ {right}", frame).fit()
    assert ours.nobs == theirs.nobs
    assert ours.params.to_dict() == pytest.approx(theirs.params.to_dict())
    assert_allclose(ours.predict(frame)[theirs.fittedvalues.index], theirs.fittedvalues)


def test_a_lag_is_a_variable_of_its_own(frame):
    res = nlinfer.ols("y ~ center(x.shift(1))", frame).fit()
    assert_allclose(res.get_margeff().margeff["x.shift(1)"], res.params.iloc[1])


@pytest.mark.parametrize("function", [np.log10, math.log10, functools.partial(np.emath.logn, 10)])
def test_the_callers_own_function_is_honoured(function, frame):
    log = scale = function  # noqa: F841 (the formulas use them)
    for name in ("log", "scale"):
        res = nlinfer.ols(f"y ~ {name}(z)", frame).fit()
        assert_allclose(res.params[::-1], np.polyfit(np.log10(frame.z), frame.y, 1))


def test_a_name_is_found_without_its_stray_spaces(frame):
    untidy = frame.rename(columns={"x": " x", "g": "g ", "y": " y"})
    expected = nlinfer.ols("y ~ x", frame).fit(cluster="g")
    res = nlinfer.ols("y ~ x", untidy).fit(cluster="g")
    assert_allclose(res.bse, expected.bse)
    assert_allclose(res.predict(untidy), expected.fittedvalues)
    assert list(nlinfer.nls("y ~ a + b * x", untidy).fit().params.index) == ["a", "b"]
    with pytest.raises(FormulaError, match="no column named 'x'"):
        nlinfer.ols("y ~ x", untidy.assign(**{"x ": 1}))


@pytest.mark.parametrize(
    ("right", "ours"),
    [
        ("x + offset(z)", "offset="),
        ("ns(x, 3)", r"cr\(x"),
        ("factor(w)", r"C\(x"),
        ("as.factor(w)", r"C\(x"),
        (".", "join"),
    ],
)
def test_r_spellings_point_to_ours(right, ours, frame):
    with pytest.raises(FormulaError, match=ours):
        nlinfer.poisson(f"count ~ {right}", frame)


@pytest.mark.parametrize("order", "CF")
def test_later_edits_of_the_callers_arrays_do_not_reach_a_model(order, frame):
    array, labels = np.array(frame[["y", "x", "w"]], float, order=order), frame.g.to_numpy(copy=True)
    expected = nlinfer.ols("y ~ x", frame).fit(cluster="w")
    models = [nlinfer.ols("y ~ x", pd.DataFrame(array, columns=list("yxw"), copy=False))]
    models.append(nlinfer.OLS(pd.Series(array[:, 0], copy=False), pd.DataFrame(array[:, 1:2], copy=False)))
    fits = models[0].fit_by(labels)
    array[:], labels[:] = 1, "a"
    assert_allclose(models[0].fit(cluster="w").bse, expected.bse)
    assert_allclose(models[1].fit().params, nlinfer.ols("y ~ 0 + x", frame).fit().params)
    assert_allclose(fits["b"].params, fits.params.loc["b"])


@pytest.mark.parametrize("base", [2**60, 2**63])
@pytest.mark.parametrize("form", ["polars", "arrow", "dict", "records", "polars series", "series"])
def test_long_ids_stay_distinct_beside_a_null(form, base, frame):
    ids, y = [base + int(w) for w in frame.w] + [None], [*frame.y, None]
    table = pl.DataFrame({"id": pl.Series(ids, dtype=pl.UInt64), "y": y})
    data, cluster = {
        "polars": (table, "id"),
        "arrow": (table.to_arrow(), "id"),
        "dict": ({"id": ids, "y": y}, "id"),
        "records": (table.to_dicts(), "id"),
        "polars series": (table, table["id"]),
        "series": (pd.DataFrame({"y": y}), pd.Series(ids[:-1], dtype="uint64")[::-1]),
    }[form]
    assert_allclose(
        nlinfer.ols("y ~ 1", data).fit(cluster=cluster).bse, nlinfer.ols("y ~ 1", frame).fit(cluster="w").bse
    )


def test_ids_that_are_already_floats_are_questioned(frame):
    with pytest.warns(DataWarning, match="ids as floats"):
        nlinfer.ols("y ~ x", frame).fit(cluster=2.0**60 + 1024 * frame.w)


def test_an_error_in_a_function_is_not_taken_for_a_failed_group(frame, monkeypatch):
    model = nlinfer.ols("y ~ x", frame)
    monkeypatch.setattr(type(model), "_solve", lambda *_: 1 // 0)
    with pytest.raises(ZeroDivisionError):
        model.fit_by("g")
    with pytest.raises(DataError, match="func raised KeyError"):
        nlinfer.NLS(frame.y, frame.x, lambda x, a: {}[0])
