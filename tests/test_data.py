"""Data as people really have them give the clean answer, or a message that names the cause."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import nlinfer
from nlinfer.errors import DataError, DataWarning, EstimationWarning, FormulaError, InputError

RIGHT = "x + I(w ** 5) + g"
FORMS = {
    "small integers": lambda d: d.astype({"w": "int8", "count": "uint8", "ok": bool}),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "decimals": lambda d: d.assign(x=d.x.map(decimal.Decimal)),
    "unused levels": lambda d: d.assign(g=pd.Categorical(d.g, ["_", "a", "b", "c", "d"])),
    "padded labels": lambda d: d.assign(g=d.g.where(d.x > 0, " " + d.g + "\xa0")),
    "empty rows": lambda d: d.reindex(range(-3, len(d) + 3)),
    "shuffled, repeated labels": lambda d: d.sample(frac=1, random_state=0).set_axis(np.arange(len(d)) % 7),
    "dict": lambda d: d.to_dict("list"),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_the_data_gives_the_same_fit_and_predictions(form, make, frame):
    frame.loc[3, "x"], frame.loc[8, "g"] = np.nan, None
    data, clean = FORMS[form](frame.copy()), make(RIGHT, frame, weights="z").fit()
    res = make(RIGHT, data, weights="z").fit()
    assert_frame_equal(res.to_frame(), clean.to_frame(), rtol=1e-7)
    assert_allclose(np.sort(res.predict(data).dropna()), np.sort(clean.fittedvalues), rtol=1e-7)


def test_float32_is_computed_in_double_precision(frame):
    single = frame.assign(z=frame.z + 1000).astype({"z": "float32", "y": "float32"})
    fits = [nlinfer.ols("y ~ z + I(z ** 2)", data).fit() for data in (single, single.astype({"z": float, "y": float}))]
    assert_frame_equal(*(fit.to_frame() for fit in fits))


def test_integer_and_boolean_arithmetic_is_real_arithmetic(frame):
    data = frame.assign(big=frame.w * 10**9, a=frame.x > 0, b=frame.z > 1)
    res = nlinfer.ols("y ~ I(big * big * big) + I(a + b)", data)
    assert_allclose(res.exog[:, 1:], np.c_[1e27 * frame.w**3, 1 * data.a + data.b])


@pytest.mark.parametrize(
    "convert", [lambda d: d, lambda d: d.date, lambda d: d.strftime("%d/%m/%Y"), lambda d: d - d[0]]
)
def test_a_date_is_never_a_dummy_for_each_day(convert, frame):
    with pytest.raises(DataError, match=r"'day'.*dates"):
        nlinfer.ols("y ~ day", frame.assign(day=convert(pd.date_range(datetime.date(2020, 1, 1), periods=200))))


@pytest.mark.parametrize(("odd", "remedy"), [("n.d.", "to_numeric"), ("<0.5", "to_numeric"), ("1,234.5", "thousands=")])
@pytest.mark.parametrize("formula", ["y ~ t", "t ~ x", "y ~ log(t)", "y ~ a * t"])
def test_numbers_in_text_are_refused_with_the_value_and_the_remedy(odd, remedy, formula, frame):
    frame["t"] = frame.z.round(2).astype(str).where(frame.index != 12, odd)
    with pytest.raises(DataError, match=f"'{odd}' in row 12.*{remedy}"):
        (nlinfer.nls if "a *" in formula else nlinfer.ols)(formula, frame)


def test_decimal_commas_are_refused_unless_declared_a_factor(frame):
    frame["t"] = frame.w.astype(str) + ",5"
    with pytest.raises(DataError, match="decimal="):
        nlinfer.ols("y ~ t", frame)
    assert len(nlinfer.ols("y ~ C(t)", frame).exog_names) == 3


def test_labels_that_differ_by_case(frame):
    with pytest.warns(DataWarning, match="'A' and 'a'"):
        nlinfer.ols("y ~ g", frame.assign(g=frame.g.where(frame.x < 1, frame.g.str.upper())))


@pytest.mark.parametrize(
    ("name", "written"), [("dose (µg)", "`dose (µg)`"), ("class", "`class`"), ("é", "é"), *zip("CI", "CI", strict=True)]
)
def test_odd_column_names(name, written, frame):
    data, clean = frame.rename(columns={"z": name}), nlinfer.ols("y ~ z + I(z ** 2) + C(w)", frame).fit()
    assert_allclose(nlinfer.ols(f"y ~ {written} + I({written} ** 2) + C(w)", data).fit().params, clean.params)
    assert_allclose(nlinfer.nls(f"y ~ b * {written} + a", data).fit().params, np.polyfit(frame.z, frame.y, 1))


def test_an_unknown_name_gets_a_suggestion(frame):
    with pytest.raises(InputError, match="Did you mean 'count'"):
        nlinfer.ols("y ~ log(coutn)", frame)


@pytest.mark.parametrize("right", ["center(z)", "standardize(z)", "poly(z, degree=2)", "bs(z, df=5)", "cr(z, df=4)"])
def test_absent_rows_teach_a_transform_nothing(right, frame):
    data = frame.assign(y=frame.y.where(frame.z < 1.5), w=frame.w * (frame.z > 0.3))
    kept = frame[frame.z.between(0.3, 1.5)]
    res, clean = (nlinfer.ols(f"y ~ {right}", rows, weights="w").fit() for rows in (data, kept))
    assert_frame_equal(res.to_frame(), clean.to_frame())
    assert np.isfinite(res.predict({"z": [-1.0, 3.0]})).all()


def test_per_row_arguments_follow_labels_and_dropped_rows(frame):
    frame["school"], frame["years"] = np.arange(200) % 11, frame.z + 1
    frame.loc[::9, "x"] = np.nan
    clean = nlinfer.poisson("count ~ x", frame.dropna(), weights="w", exposure="years").fit(cluster="school")
    for given in (frame.sample(frac=1, random_state=0), {name: frame[name].to_numpy() for name in frame}):
        model = nlinfer.poisson("count ~ x", frame, weights=given["w"], exposure=given["years"])
        assert_frame_equal(model.fit(cluster=given["school"]).to_frame(), clean.to_frame())
    with pytest.raises(DataError, match="repeated labels"):
        nlinfer.ols("y ~ x", frame.set_axis(frame.index // 2), weights=frame.w)


@pytest.mark.parametrize(
    ("right", "name"), [("bad", "'bad'"), ("log(zero)", r"'log\(zero\)'"), ("center(1 / zero)", "zero")]
)
def test_an_infinite_value_names_its_column_and_row(right, name, frame):
    data = frame.assign(bad=frame.x.mask(frame.index == 7, np.inf), zero=frame.z.mask(frame.index == 7, 0))
    with pytest.raises(DataError, match=f"{name}.*row 'r7'"):
        nlinfer.ols(f"y ~ {right}", data.rename("r{}".format))


@pytest.mark.parametrize("right", ["x + x**2", "x + x^2", "x * x", "x - z"])
def test_arithmetic_never_vanishes(right, frame):
    with pytest.raises(FormulaError, match=r"I\("):
        nlinfer.ols(f"y ~ {right}", frame)


def test_an_unseen_level_is_named(frame):
    with pytest.raises(DataError, match="'d' in row 1"):
        nlinfer.ols("y ~ g", frame).fit().predict({"g": ["a", "d"]})


def test_later_edits_change_nothing(frame):
    knot, x = [1.0], frame.x.to_numpy().copy()
    new, before = frame.copy(), frame.copy()
    fits = (
        nlinfer.ols("y ~ x + maximum_of(z, knot[0]) + g".replace("maximum_of", "np.maximum"), frame).fit(),
        nlinfer.OLS(frame.y, x).fit(),
    )
    assert_frame_equal(frame, before)
    expected = [pickle.loads(pickle.dumps(fit)) for fit in fits]
    frame.loc[:, "x"], frame.loc[:, "y"], frame.loc[:, "g"], knot[0], x[:] = 0.0, 0.0, "a", 0.2, 0
    assert fits[0].predict(new).equals(expected[0].predict(new))
    for fit, copy in zip(fits, expected, strict=True):
        assert fit.resid.equals(copy.resid)


def test_the_later_of_aliased_columns_is_nan(make, frame):
    with pytest.warns(EstimationWarning, match="'total'"):
        res = make("x + z + total", frame.assign(total=frame.x + 2 * frame.z)).fit()
    assert_allclose(res.to_frame()[:3], make("x + z", frame).fit().to_frame(), rtol=1e-6)
    assert np.isnan(res.params["total"])


@pytest.mark.parametrize(("model", "response"), [(nlinfer.poisson, "count"), (nlinfer.logit, "ok")])
def test_separation_spoils_only_its_own_term(model, response, frame):
    data = frame.assign(**{response: frame[response] * (frame.g != "c")})
    with pytest.warns(EstimationWarning, match=r"'g\[T.c\]'.*separation"):
        res = model(f"{response} ~ x + g", data).fit()
    rest = model(f"{response} ~ x + g", data[data.g != "c"]).fit()
    assert_allclose(res.to_frame().drop("g[T.c]"), rest.to_frame(), rtol=1e-6)


@pytest.mark.parametrize(("unit", "origin"), [(1e-12, 0), (1e12, 0), (1e8, 1.7e12)])
def test_units_and_timestamps_are_neither_aliased_nor_separated(unit, origin, make, frame):
    res, clean = (make("x + z", data).fit() for data in (frame.assign(x=frame.x * unit + origin), frame))
    assert_allclose(res.to_frame().iloc[1, :2] * unit, clean.to_frame().iloc[1, :2], rtol=1e-6)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda d: nlinfer.ols("y ~ x", d[:0]), "no rows"),
        (lambda d: nlinfer.ols("y ~ x", d.assign(x=np.nan)), "every value of 'x' is missing"),
        (lambda d: nlinfer.ols("y ~ x + z", d[:2]).fit(), "3 parameters but only 2 rows"),
        (lambda d: nlinfer.poisson("y ~ x", d), "negative"),
        (lambda d: nlinfer.logit("count ~ x", d), "above 1"),
        (lambda d: nlinfer.logit("g ~ x", d), "must be numeric"),
        (lambda d: nlinfer.ols("y ~ x", d, weights="x"), "weights must not be negative"),
        (lambda d: nlinfer.quantreg("y ~ x", d, q=90), "between 0 and 1"),
        (lambda d: nlinfer.ols("y ~ x", d).fit(cluster=np.ones(200)), "one cluster"),
        (lambda d: nlinfer.ols("y ~ x", d.assign(x=d.x.mask(d.index == 4)), missing="raise"), "row 4"),
        (lambda d: nlinfer.ols("y ~ C(id)", {"y": np.arange(10**5), "id": np.arange(10**5)}), "identifier"),
        (lambda d: nlinfer.ols(f"y ~ poly({'x, ' * 20}degree=20)", d), "too large"),
    ],
)
def test_bad_input_has_its_own_message(attempt, message, frame):
    with pytest.raises(InputError, match=message):
        attempt(frame)


@pytest.mark.parametrize("model", [nlinfer.ols, nlinfer.lad])
def test_exact_fits_have_estimates_and_no_tests(model, frame):
    for data, expected in ((frame.assign(y=3.0), [3, 0]), (frame[:2].assign(y=frame.x), [0, 1])):
        with pytest.warns(EstimationWarning, match="no residual spread"):
            res = model("y ~ x", data).fit()
        assert_allclose(res.params, expected, atol=1e-12)
        assert res.pvalues.isna().all()
        assert "nan" in str(res.summary())


def test_weights_are_repeated_rows(make, frame):
    repeated = frame.loc[frame.index.repeat(frame.w)]
    assert_allclose(
        make("x + g", frame, weights="w").fit().params, make("x + g", repeated).fit(cluster=repeated.index).params, 1e-7
    )
