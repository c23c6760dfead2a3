"""What the plots draw, read back from their artists."""

import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import nlinfer
from nlinfer.errors import InputError
from nlinfer.report.plots.coefficients import plot_path, plot_quantiles

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def _headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def points(ax):
    return np.concatenate([c.get_offsets() for c in ax.collections if type(c).__name__ == "PathCollection"])


def bands(ax):
    return [c.get_paths()[0].vertices[:, 1] for c in ax.collections if "Poly" in type(c).__name__]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curve_and_bands_are_statsmodels(frame):
    (ax,) = nlinfer.ols("y ~ x + z", frame).fit(cov_type="nonrobust").plot(interval="prediction", at={"z": 1.5}).axes
    x, y = ax.lines[0].get_data()
    theirs = smf.ols("y ~ x + z", frame).fit().get_prediction(pd.DataFrame({"x": x, "z": 1.5})).summary_frame()
    np.testing.assert_allclose(y, theirs["mean"])
    for band, kind in zip(bands(ax), ("mean", "obs"), strict=True):
        expected = theirs[f"{kind}_ci_lower"].min(), theirs[f"{kind}_ci_upper"].max()
        np.testing.assert_allclose([band.min(), band.max()], expected)
    np.testing.assert_allclose(points(ax), frame[["x", "y"]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y")
    assert "z = 1.5" in ax.get_title("left")


def test_x_and_groups_are_chosen_and_the_rest_is_held(make, frame):
    res = make("g + x + z", frame).fit()
    figure, ax = plt.subplots()
    assert res.plot(ax=ax) is figure
    assert (ax.get_xlabel(), legend(ax), len(points(ax))) == ("x", ["a", "b", "c"], len(frame))
    x, y = ax.lines[1].get_data()
    median = np.sort(frame.z)[99]
    np.testing.assert_allclose(y, res.predict(pd.DataFrame({"x": x, "g": "b", "z": median})))
    assert len(res.plot(by=False).axes[0].lines) == 1
    assert len(res.plot("x", by="z").axes[0].lines) == 3


@pytest.mark.parametrize("factor", ["g", "C(w)"])
def test_a_factor_on_x_shows_group_means(frame, factor):
    (ax,) = nlinfer.ols(f"y ~ {factor}", frame).fit().plot().axes
    means = frame.groupby(ax.get_xlabel()).y.mean()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), means)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == list(map(str, means.index))


def test_exposure_and_trials_divide_the_response(frame):
    res = nlinfer.poisson("count ~ x", frame, exposure="w").fit()
    (ax,) = res.plot(interval="prediction").axes
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, np.exp(res.params["Intercept"] + res.params["x"] * x))
    np.testing.assert_allclose(points(ax)[:, 1], frame["count"] / frame.w)
    (ax,) = nlinfer.logit("ok ~ x", frame, trials="w").fit().plot().axes
    np.testing.assert_allclose(points(ax)[:, 1], frame.ok / frame.w)
    assert ax.get_ylabel() == "ok / w"


def test_a_transformed_response_and_arrays(frame):
    (ax,) = nlinfer.ols("log(z) ~ x", frame).fit().plot().axes
    np.testing.assert_allclose(points(ax)[:, 1], np.log(frame.z))
    exog = np.column_stack([np.ones(len(frame)), frame.x])
    (ax,) = nlinfer.OLS(frame.y.to_numpy(), exog).fit().plot().axes
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, np.polyval(np.polyfit(frame.x, frame.y, 1), x))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e6])
def test_zero_doses_stay_on_a_log_axis(unit):
    data = pd.DataFrame({"dose": unit * np.repeat([0, 1.5, 15, 150, 1500], 2), "y": np.arange(10.0)})
    (ax,) = nlinfer.ols("y ~ sqrt(dose)", data).fit().plot(logx=True).axes
    ax.get_xlim()
    places = ax.transAxes.inverted().transform(ax.transData.transform(points(ax)))[::2, 0]
    assert 0 < places[0] < places[1] - 0.1 < places[-1] < 1
    np.testing.assert_allclose(np.diff(places[1:]), places[2] - places[1])


def test_many_rows_are_thinned_but_outliers_stay(large):
    data = large.assign(y=large.y.mask(large.index == 777, 500))
    res = nlinfer.ols("y ~ x", data).fit()
    (ax,) = res.plot().axes
    assert len(points(ax)) < 10_000
    assert points(ax)[:, 1].max() == 500
    assert "of 120,000 rows" in ax.get_title("left").replace("\n", " ")
    assert all(len(points(ax)) < 10_000 and ax.texts[0].get_text() == "777" for ax in res.plot_diagnostics().axes)


def test_labels_stay_as_written(frame):
    levels, name = ["$5 to $10", r"$\oops$", "_low"], r"$\bad{$"
    data = frame.assign(g=frame.g.map(dict(zip("abc", levels, strict=True)))).rename(columns={"x": name})
    res = nlinfer.ols(f"y ~ `{name}` + g", data).fit()
    path = pd.DataFrame([[1, 2, 3], [0, 1, 2]], [0.1, 1], levels)
    figures = [res.plot(), res.plot("g"), res.plot_coefficients(), res.plot_profile(), plot_path(path)]
    for figure in figures:
        figure.canvas.draw()  # fails on any of these labels that is read as mathematics
    assert legend(figures[0].axes[0]) == levels
    assert sorted(legend(figures[-1].axes[0])) == levels
    assert figures[0].axes[0].get_xlabel() == name


def test_diagnostics_show_statsmodels_influence(frame):
    trend, shape, _, pull = nlinfer.ols("y ~ x + z", frame).fit().plot_diagnostics().axes
    theirs = smf.ols("y ~ x + z", frame).fit()
    influence = theirs.get_influence()
    standard = influence.resid_studentized_internal
    np.testing.assert_allclose(points(trend), np.column_stack([theirs.fittedvalues, standard]))
    np.testing.assert_allclose(points(shape)[:, 1], np.sort(standard))
    np.testing.assert_allclose(points(pull)[:, 0], influence.hat_matrix_diag)
    assert pull.texts[0].get_text() == str(influence.cooks_distance[0].argmax())


def test_every_model_has_four_labelled_panels(make, frame):
    panels = make("x + g", frame).fit().plot_diagnostics().axes
    assert len(panels) == 4
    assert all(ax.get_xlabel() and ax.get_ylabel() and ax.lines for ax in panels)


def test_the_profile_of_a_linear_fit_is_its_wald_line(frame):
    res = nlinfer.ols("y ~ x + z", frame).fit()
    figure, ax = plt.subplots()
    assert res.plot_profile("x", ax=ax) is figure
    for line in ax.lines[:2]:
        value, root = map(np.asarray, line.get_data())
        np.testing.assert_allclose(root, (value - res.params["x"]) / res.bse["x"], atol=1e-5)
    with pytest.raises(InputError, match="one for each"):
        res.plot_profile(ax=ax)


def test_coefficients_as_ratios(frame):
    res = nlinfer.poisson("count ~ x + z", frame).fit()
    (ax,) = res.plot_coefficients(exp=True).axes
    np.testing.assert_allclose(ax.lines[0].get_xdata(), np.exp(res.params[["x", "z"]]))
    ends = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(ends, np.exp(res.conf_int().loc[["x", "z"]]))


def test_coefficients_across_quantiles(frame):
    tables = pd.concat({q: nlinfer.quantreg("y ~ x", frame, q=q).fit().to_frame() for q in (0.7, 0.3)})
    _, slope = plot_quantiles(tables).axes
    assert slope.get_title() == "x"
    np.testing.assert_allclose(slope.lines[0].get_xydata(), [[q, tables.estimate[q, "x"]] for q in (0.3, 0.7)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "typo"}, "'x', 'g'"),
        ({"by": "typo"}, "typo"),
        ({"at": {"typo": 1}}, "typo"),
        ({"interval": "both"}, "prediction"),
        ({"logx": True}, "negative"),
    ],
)
def test_bad_options_leave_no_figure_open(frame, options, message):
    with pytest.raises(InputError, match=message):
        nlinfer.ols("y ~ x + g", frame).fit().plot(**options)
    assert not plt.get_fignums()


def test_every_cycle_and_a_narrow_peak_are_drawn():
    t = np.linspace(0, 1, 2000)
    noise = np.random.default_rng(0).normal(0, 0.01, len(t))
    # The wave has one cycle to each cell of an even grid of 150 points.
    for text, truth in (
        ("sin(2 * pi * 149 * t)", np.sin(2 * np.pi * 149 * t)),
        ("exp(-(2000 * (t - 0.4012))**2)", np.exp(-((2000 * (t - 0.4012)) ** 2))),
    ):
        res = nlinfer.nls(f"y ~ a * {text} + b * t", {"t": t, "y": truth + t + noise}).fit()
        np.testing.assert_allclose(np.interp(t, *res.plot().axes[0].lines[0].get_data()), res.fittedvalues, atol=0.03)


def test_each_setting_of_a_numeric_by_has_its_curve_and_points(frame):
    data = frame.assign(dose=np.arange(len(frame)) % 10 * 0.5)
    (ax,) = nlinfer.ols("y ~ x + dose", data).fit().plot("x", by="dose").axes
    assert list(map(float, legend(ax))) == sorted(set(data.dose))
    assert len(points(ax)) == len(data)


def test_the_data_stay_in_view_beside_a_huge_band():
    data = {"x": np.r_[np.linspace(0, 1, 8), 5], "y": np.random.default_rng(0).normal(size=9)}
    (ax,) = nlinfer.ols("y ~ poly(x, degree=5)", data).fit(cov_type="nonrobust").plot().axes
    low, high = ax.get_ylim()
    assert np.ptp(bands(ax)[0]) > 100 * np.ptp(data["y"])
    assert low < data["y"].min() < data["y"].max() < high < low + 4 * np.ptp(data["y"])
    assert "beyond" in ax.get_title("left")


def test_components_add_up_and_the_strip_holds_the_residuals(frame):
    for res in (
        nlinfer.nls("y ~ a + b * x - c * exp(x)", frame).fit(),
        nlinfer.ols("y ~ z + x + I(x**2)", frame).fit(),
    ):
        ax, strip = res.plot("x", components=True, residuals=True).axes
        curve, *parts = (line.get_ydata() for line in ax.lines)
        assert len(parts) == 3
        np.testing.assert_allclose(np.sum(parts, 0), curve)
        np.testing.assert_allclose(points(strip), np.c_[frame.x, res.resid])
    with pytest.raises(InputError, match="not a sum"):
        nlinfer.poisson("count ~ x", frame).fit().plot(components=True)


def test_a_prediction_band_follows_an_expression_for_the_weights(frame):
    res = nlinfer.ols("y ~ z", frame, weights="1 / (0.5 + z)**2").fit()
    (ax,) = res.plot(interval="prediction").axes
    ends = res.get_prediction({"z": ax.lines[0].get_xdata()}).conf_int(obs=True)
    np.testing.assert_allclose([bands(ax)[1].min(), bands(ax)[1].max()], [ends[0].min(), ends[1].max()])


def test_a_notebook_shows_a_plot_once(frame, monkeypatch):
    formatters = pytest.importorskip("IPython.core.formatters")
    from nlinfer.report.plots import notebook

    display = formatters.DisplayFormatter()
    display.formatters["image/png"].for_type(plt.Figure, lambda figure: b"picture")
    figure = nlinfer.ols("y ~ x", frame).fit().plot()
    assert "image/png" in display.format(figure)[0]
    assert plt.get_fignums()  # elsewhere, show() still finds it
    monkeypatch.setattr(notebook, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    assert "image/png" in display.format(figure)[0]
    assert not plt.get_fignums()  # so the end of the cell has nothing left to show


def test_the_missing_extra_is_named(frame, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="'plot' extra"):
        nlinfer.ols("y ~ x", frame).fit().plot()
