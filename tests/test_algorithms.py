import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import nlinfer
from nlinfer.errors import ConvergenceWarning, InputError
from nlinfer.teaching import check_convexity, compare_solvers, coverage, plot_paths

SMOOTH = dict.fromkeys(["newton", "gauss-newton", "lm", "irls", "bfgs", "gradient"], 1e-7) | {"sgd": 1e-2}
KINKED = {"interior-point": 1e-9, "simplex": 1e-9, "irls": 1e-4, "proximal": 1e-4, "subgradient": 1e-2}


def test_every_method_reaches_the_optimum(make, frame):
    model = make("x + z + g", frame, weights="w")
    best = model.fit()
    for method, tolerance in (KINKED if isinstance(model, nlinfer.LAD) else SMOOTH).items():
        res = model.fit(method)
        assert_allclose([res.objective, res.history.objective.iloc[-1]], best.objective, rtol=tolerance, err_msg=method)
        assert_allclose(res.bse, best.bse, rtol=0.25, err_msg=method)
        assert (res.converged, res.method) == (True, method)


@pytest.mark.parametrize("method", SMOOTH)
def test_every_method_fits_a_curve(method, frame):
    model = nlinfer.nls("count ~ a * exp(b * x) + c * z", frame, start={"a": 2, "b": 0.3, "c": 0})
    assert_allclose(model.fit(method).objective, model.fit().objective, rtol=SMOOTH[method])


def test_first_steps_are_the_textbook_ones(frame):
    model, start = nlinfer.poisson("count ~ x", frame), np.array([0.8, 0.3])
    x, mean = model.exog, np.exp(model.exog @ start)
    gradient = x.T @ (mean - model.endog)
    newton = model.fit("newton", start_params=start, line_search=False).history
    assert_allclose(newton.iloc[1, 1:], start - np.linalg.solve(x.T * mean @ x, gradient))
    descent = model.fit("gradient", start_params=start, step_size=0.1, scaling=False).history
    assert_allclose(descent.iloc[1, 1:], start - 0.1 * gradient / len(x))


def test_switching_off_the_safeguards_shows_failure(frame):
    with pytest.warns(ConvergenceWarning):
        assert not nlinfer.ols("y ~ I(100 * z)", frame).fit("gradient", scaling=False, line_search=False).converged
    model = nlinfer.logit("ok ~ x", frame)
    table = compare_solvers(
        model, {"bare": {"method": "newton", "line_search": False}, "safe": {}}, start_params=[0, 9]
    )
    assert list(table.converged) == [False, True]


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        ("lad", "newton", "kink.*'simplex'"),
        ("ols", "simplex", "smooth.*'bfgs'"),
        ("ols", "coordinate", "fit_regularized"),
    ],
)
def test_a_method_that_cannot_serve_says_why(model, method, message, frame):
    with pytest.raises(InputError, match=message):
        getattr(nlinfer, model)("y ~ x", frame).fit(method)


def test_compare_solvers_and_plot_paths(frame):
    model = nlinfer.poisson("count ~ x + z", frame)
    table = compare_solvers(model)
    assert list(table.index) == list(SMOOTH)
    assert (table.gap < list(SMOOTH.values())).all()
    assert table.iterations["newton"] < table.iterations["gradient"]
    figure = plot_paths(model, ["newton"], start_params=[0, 0, 0])
    assert_allclose(
        figure.axes[0].lines[-1].get_xydata(), model.fit("newton", start_params=[0, 0, 0]).history.iloc[:, 1:3]
    )
    pyplot.close(figure)


def test_coverage_of_exact_intervals(frame):
    table = coverage(nlinfer.ols("y ~ x", frame[:12]).fit(), ["nonrobust", "HC0"], reps=4000)
    assert_allclose(table.coverage["nonrobust"], 0.95, atol=0.012)
    assert (table.coverage["HC0"] < 0.93).all()


def test_coverage_from_a_generator():
    def spreading(rng):
        x = np.linspace(0, 1, 60) ** 3
        return nlinfer.ols("y ~ x", {"x": x, "y": x + x * rng.normal(size=60)})

    shares = coverage(spreading, ["nonrobust", "HC2"], truth={"x": 1}, reps=300).coverage
    assert shares["nonrobust", "x"] < 0.8 < 0.9 < shares["HC2", "x"]


@pytest.mark.parametrize(
    "arguments",
    [("sqrt",), ("sqrt", "l2", (-0.5, 1)), ("identity", "lad"), ("exp", "poisson", (0, 50)), ("logistic", "binomial")],
    ids=str,
)
def test_convex_pairs_pass(arguments):
    assert check_convexity(*arguments)


@pytest.mark.parametrize(
    ("link", "reach", "mean"),
    [
        ("tanh", 1, np.tanh),
        ("1 / (1 + exp(-u))", 1, lambda z: 1 / (1 + np.exp(-z))),
        ("sqrt", 1.01, lambda z: np.sign(z) * (np.sqrt(abs(z) + 1) - 1)),
    ],
)
def test_counterexamples_are_real(link, reach, mean):
    z, y, curvature = check_convexity(link, "l2", (-reach, reach)).counterexample
    assert curvature < 0
    assert_allclose(np.diff((mean(z + 1e-3 * np.arange(-1, 2)) - y) ** 2, 2) / 1e-6, curvature, rtol=1e-3)


def test_a_kink_that_bends_down_is_found():
    assert check_convexity("maximum(z, 0)").counterexample.curvature == -np.inf
