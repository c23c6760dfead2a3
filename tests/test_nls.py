import json
import pickle

import numpy as np
import pandas as pd
import pytest
from benchmarks import starts
from numpy.testing import assert_allclose
from scipy import optimize

import nlinfer
from nlinfer.core.algebra import FUNCTIONS
from nlinfer.core.rows import Block
from nlinfer.errors import DataWarning, EstimationWarning, InputError
from nlinfer.formula.expressions.named_curves import CURVES

DECAY = "y ~ a * exp(-k * x) + c"
TRUTH = {"a": 5.0, "k": 1.2, "c": 1.0}
MENTEN = "rate ~ Vm * conc / (K + conc)"


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


@pytest.fixture
def curve():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 4, 80)
    mean = decay(x, **TRUTH)
    columns = {"y": mean + 0.15 * rng.normal(size=80), "n": rng.poisson(8 * mean), "hits": rng.binomial(30, mean / 7)}
    return pd.DataFrame({"x": x, **columns, "w": rng.integers(1, 4, 80)})


@pytest.fixture
def puromycin():
    return nlinfer.datasets.load("puromycin")


def test_matches_curve_fit(curve):
    params, cov = optimize.curve_fit(decay, curve.x, curve.y, [*TRUTH.values()], curve.w**-0.5, xtol=1e-14, ftol=1e-14)
    for model in (nlinfer.nls(DECAY, curve, weights="w"), nlinfer.NLS(curve.y, curve.x, decay, weights=curve.w)):
        res = model.fit(cov_type="nonrobust")
        assert_allclose(res.params[list(TRUTH)], params, rtol=1e-7)
        assert_allclose(res.cov_params(), cov, rtol=1e-5)


def test_bates_and_watts_figures(puromycin):
    res = nlinfer.nls(MENTEN, puromycin, subset=puromycin.state == "treated").fit(cov_type="nonrobust")
    assert_allclose([*res.params, *res.bse], [212.7, 0.06412, 6.947, 0.008281], rtol=2e-4)


@pytest.mark.parametrize("family", starts.FAMILIES)
def test_the_search_finds_the_optimum(family):
    formula, data, function, truth = starts.make_case(family, 1000)
    assert nlinfer.nls(formula, data).fit().objective <= starts.least_squares(function, data, truth) * (1 + 1e-6)


def test_nist_with_no_start(shared):
    problems = json.loads((shared / "reference/nist/problems.json").read_text())
    for problem in problems.values() if isinstance(problems, dict) else problems:
        res = nlinfer.nls(problem["formula"], pd.read_csv(shared / f"reference/nist/{problem['name']}.csv")).fit()
        assert res.objective <= problem["rss"] * (1 + 1e-6) + 1e-20, problem["name"]


def test_the_search_is_repeatable_and_blind_to_row_order(curve):
    first, again, shuffled = (nlinfer.nls(DECAY, data).fit().params for data in (curve, curve, curve[::-1]))
    assert first.equals(again)
    assert_allclose(shuffled, first, rtol=1e-9)


@pytest.mark.parametrize(
    "start", [{"k": 1}, {"a": 1, "k": 1e6, "c": 1}, {"a": 0, "k": 0, "c": 0}, {"k": -400}], ids=str
)
def test_partial_and_hopeless_starts(start, curve):
    assert_allclose(nlinfer.nls(DECAY, curve, start=start).fit().params, nlinfer.nls(DECAY, curve).fit().params, 1e-8)


LOSSES = {
    "lad": ("y", {}, lambda y, mu: np.abs(y - mu).sum()),
    nlinfer.losses.Quantile(0.8): ("y", {}, lambda y, mu: ((y - mu) * (0.8 - (y < mu))).sum()),
    nlinfer.losses.Huber(0.1): ("y", {}, lambda y, mu: ((y - mu) ** 2 - np.maximum(abs(y - mu) - 0.1, 0) ** 2).sum()),
    "poisson": ("n", {}, lambda y, mu: (mu - y * np.log(mu)).sum()),
    "binomial": ("hits", {"trials": 30}, lambda y, mu: -(y * np.log(mu) + (30 - y) * np.log(1 - mu)).sum()),
}


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_no_other_point_has_a_lower_loss(loss, curve):
    response, options, total = LOSSES[loss]
    res = nlinfer.nls(DECAY.replace("y", response), curve, loss=loss, **options).fit()

    def objective(params):
        return total(curve[response].to_numpy(), decay(curve.x.to_numpy(), *params))

    best = optimize.minimize(
        objective, 1.02 * res.params, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12}
    )
    assert objective(res.params) <= best.fun + 1e-9 * abs(best.fun)
    assert (res.bse > 0).all()
    assert res.lr_test("c = 0.01").pvalue < 0.01


@pytest.mark.parametrize(("loss", "model", "formula"), [
    ("poisson", nlinfer.poisson, "count ~ exp(a + b * x)"),
    ("binomial", nlinfer.logit, "ok ~ expit(a + b * x)"),
    ("lad", nlinfer.lad, "y ~ a + b * x"),
])  # fmt: skip
def test_a_linear_predictor_as_an_expression(loss, model, formula, frame):
    curve, line = nlinfer.nls(formula, frame, loss=loss).fit(), model(formula.split()[0] + " ~ x", frame).fit()
    assert_allclose(curve.to_frame().iloc[:, :4], line.to_frame().iloc[:, :4], rtol=1e-5)
    for method in ("wald", "profile"):
        assert_allclose(curve.conf_int(method=method), line.conf_int(method=method), rtol=1e-5)


def test_huber_learns_its_cutoff_and_resists_outliers(curve):
    curve.loc[::10, "y"] += 30
    res = nlinfer.nls(DECAY, curve, loss="huber").fit()
    assert_allclose(res.params, [*TRUTH.values()], atol=0.15)
    assert_allclose(res.problem.loss.cutoff, 1.345 * res.resid.abs().median() / 0.67449, rtol=1e-5)


@pytest.mark.parametrize("loss", ["l2", "lad", "huber", "poisson"])
def test_many_rows(loss):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 4, 80_000))
    data = {
        "x": x,
        "y": rng.poisson(decay(x, **TRUTH)) if loss == "poisson" else decay(x, **TRUTH) + rng.normal(size=len(x)),
    }
    res = nlinfer.nls(DECAY, data, loss=loss).fit()
    assert res.converged
    assert (abs(res.params - pd.Series(TRUTH)) < 4 * res.bse).all()


def test_an_optimum_on_a_bound_is_the_fit_with_that_value_fixed(curve):
    bounded = nlinfer.nls(DECAY, curve, bounds={"c": (None, 0.8)}, start={"c": 0.8}).fit()
    assert_allclose(bounded.params, [*nlinfer.nls(DECAY, curve, fixed={"c": 0.8}).fit().params, 0.8], rtol=1e-8)
    for method in ("wald", "profile"):
        lower, upper = bounded.conf_int(method=method).loc["c"]
        assert lower < upper == 0.8
    assert "on a bound" in str(bounded.summary())


def test_sub_models_of_every_parameter_are_separate_fits(puromycin):
    res = nlinfer.nls(MENTEN, puromycin, params={"Vm": "~ state", "K": "~ 0 + state"}).fit()
    apart = nlinfer.nls(MENTEN, puromycin).fit_by("state").params
    assert list(res.params.index) == ["Vm.Intercept", "Vm.state[T.untreated]", "K.state[treated]", "K.state[untreated]"]
    assert_allclose(res.params, [apart.Vm.iloc[0], apart.Vm.diff().iloc[1], *apart.K], rtol=1e-7)


def test_a_transformed_response_and_reserved_names(curve):
    data = curve.rename(columns={"x": "I", "y": "E"})
    res = nlinfer.nls("log(E) ~ np.log(gamma * exp(-lambda_ * I) + S^1)", data).fit()
    assert_allclose(
        res.params,
        nlinfer.NLS(np.log(curve.y), curve.x, lambda x, a, k, c: np.log(decay(x, a, k, c))).fit().params,
        1e-7,
    )


def test_parameters_that_trade_off_are_named(curve):
    with pytest.warns(EstimationWarning, match="cannot identify 'a', 'b'"):
        res = nlinfer.nls("y ~ a * b * exp(-k * x) + c", curve).fit()
    assert res.params[["a", "b"]].isna().all()
    assert_allclose(res.to_frame().loc[["k", "c"]], nlinfer.nls(DECAY, curve).fit().to_frame().loc[["k", "c"]], 1e-5)


def test_mistyped_columns(puromycin):
    with pytest.raises(InputError, match="Did you mean 'conc' for 'Conc'"):
        nlinfer.nls("rate ~ Vm * Conc / (K + Conc)", puromycin)
    with pytest.warns(DataWarning, match="only by case"):
        nlinfer.nls("rate ~ Vm * conc / (K + conc) + State", puromycin)


NAMED = {
    "michaelis_menten": (3, 2),
    "logistic3": (3, 2, 1.5),
    "logistic4": (0.5, 3, 2, -1.5),
    "logistic5": (0.5, 3, 2, 1.5, 0.6),
    "logistic": (3, 4, 1.1),
    "gompertz": (3, 4, 0.7),
    "weibull": (3, 1, 4, 1.7),
    "asymptotic": (1, 3, 0.5),
    "exp_decay": (3, 0.5),
    "biexponential": (3, 2.5, 1, 0.2),
    "oral_dose": (1.5, 0.2, 0.4),
    "gaussian": (3, 4, 0.8),
    "lorentzian": (3, 4, 0.8),
    "signed_sqrt": (3, 0.8),
    "voigt": (3, 4, 0.6, 0.4),
    "pseudo_voigt": (3, 4, 0.8, 0.3),
    "logistic4_log": (1, 3, 4, -0.7),
    "competitive_inhibition": (3, 0.7, 1.5),
    "mixed_inhibition": (3, 0.7, 1.5, 4),
    "broken_stick": (4, 3, 0.5, -0.2),
}


@pytest.mark.parametrize("name", CURVES)
def test_named_curves_come_back_in_their_usual_labelling(name):
    data = pd.DataFrame({"x": np.r_[0, np.geomspace(0.05, 10, 59)], "dose": 2.0, "inhibitor": np.arange(60) % 3})
    inputs, truth = ", ".join(["x", *data.columns[1:].intersection(CURVES[name].arguments)]), NAMED[name]
    values = dict(zip(CURVES[name].arguments, [*map(data.get, inputs.split(", ")), *truth], strict=True))
    with np.errstate(all="ignore"):
        data["y"] = eval(CURVES[name].text, starts.FUNCTIONS, values) + 1e-4 * np.random.default_rng(0).normal(size=60)
    res = nlinfer.nls(f"y ~ {name}({inputs}, {', '.join('abcde'[: len(truth)])})", data).fit()
    assert_allclose(res.params, truth, rtol=0.01)
    assert (res.bse > 0).all()


def test_the_other_labelling_is_named_and_a_start_selects_it():
    t = np.linspace(0.2, 12, 30)
    data = {"t": t, "y": np.exp(-0.2 * t) - np.exp(-1.5 * t) + 0.005 * np.cos(9 * t)}
    formula = "y ~ oral_dose(t, 1, ka, ke, V)"
    usual, flipped = nlinfer.nls(formula, data).fit(), nlinfer.nls(formula, data, start={"ka": 0.2, "ke": 1.5}).fit()
    assert "Another labelling" in str(usual.summary())
    assert_allclose([flipped.params.ke, flipped.objective], [usual.params.ka, usual.objective], rtol=1e-7)


@pytest.mark.parametrize("variance", ["power", "const_power", "mu**2"])
def test_a_variance_function_gives_bands_that_hold_at_both_ends(variance):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 4000)
    data = pd.DataFrame({"x": x, "y": decay(x, **TRUTH) * (1 + 0.1 * rng.normal(size=4000))})
    band = nlinfer.nls(DECAY, data, variance=variance).fit().get_prediction(data).summary_frame()
    assert_allclose(data.y.between(band.obs_ci_lower, band.obs_ci_upper).groupby(x // 1).mean(), 0.95, atol=0.025)


def test_a_known_variance_function_is_the_fit_at_its_own_weights(curve):
    res = nlinfer.nls(DECAY, curve, variance="mu**2").fit()
    assert_allclose(res.to_frame(), nlinfer.nls(DECAY, curve, weights=res.fittedvalues**-2).fit().to_frame(), 1e-5)


def test_a_function_of_several_regressors(frame):
    x = frame[["x", "z"]].to_numpy().T
    res = nlinfer.NLS(frame.y, x, lambda x, a, b: a * x[0] + np.exp(b * x[1]), start=[1, -1]).fit()
    assert_allclose(res.to_frame(), nlinfer.nls("y ~ a * x + exp(b * z)", frame).fit().to_frame(), rtol=1e-6)
    assert_allclose(res.predict(x[:, :5]), res.fittedvalues[:5])


def test_fits_pickle(puromycin):
    res = nlinfer.nls(MENTEN, puromycin, params={"Vm": "~ state"}, variance="power").fit()
    assert pickle.loads(pickle.dumps(res)).predict(puromycin).equals(res.predict(puromycin))


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice(["x", "a", "b", "0.7", "(a * x)"])
    parts = [random_expression(rng, rng.integers(depth)) for _ in range(2)]
    if rng.random() < 0.5:
        return f"({parts[0]} {rng.choice(['+', '-', '*', '/', '**'])} {parts[1]})"
    name = rng.choice([name for name in FUNCTIONS if name not in ("where", "polygamma")])
    return f"{name}({', '.join(parts[: len(FUNCTIONS[name].slopes)])})"


@pytest.mark.filterwarnings("ignore::nlinfer.errors.NlinferWarning")
@pytest.mark.parametrize("seed", range(60))
def test_random_expressions_differentiate_and_fit_or_are_refused(seed, curve):
    text = random_expression(np.random.default_rng(seed), 4)
    try:
        model = nlinfer.nls(f"y ~ b * x + {text}", curve.assign(x=0.11 + curve.x / 5))
    except InputError:
        return
    mean, block = model.problem.mean, Block(np.zeros(3), np.array([[0.23, 0.41, 0.83]]))
    params = np.array([[0.37, 0.59][: mean.size]])
    with np.errstate(all="ignore"):
        steps = 1e-6 * np.eye(mean.size)
        numeric = (mean.value(params + steps, block) - mean.value(params - steps, block)) / 2e-6
    assert_allclose(
        mean.value_and_jacobian(params, block)[1][0][np.isfinite(numeric)], numeric[np.isfinite(numeric)], 1e-4, 1e-6
    )
    try:
        res = model.fit(maxiter=30)
    except InputError:
        return
    assert np.isfinite(res.objective)
    assert "Nonlinear Regression" in str(res.summary())


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ("a * x + 9**9**9**9", {}, "not a finite number"),
        ("a * x.__class__", {}, "attributes"),
        ("a * __import__('os').getpid()", {}, "cannot read"),
        ("a * x" + " + x" * 5000, {}, "limit"),
        ("a * " + "exp(" * 400 + "x" + ")" * 400, {}, "cannot read|nests"),
        ("a * expp(x)", {}, "Did you mean 'exp'"),
        ("a * x", {"start": {"a": -1}, "bounds": {"a": (0, None)}}, "outside its bounds"),
        ("a * x", {"start": {"aa": 1}}, "no parameter named 'aa'"),
        ("a * x", {"loss": "l3"}, "choose from"),
        ("a * x", {"p0": [1]}, "unknown keyword"),
    ],
    ids=range(10),
)
def test_bad_input(right, options, message, curve):
    with pytest.raises(InputError, match=message):
        nlinfer.nls(f"y ~ {right}", curve, **options)


@pytest.mark.parametrize("seed", range(4))
def test_an_optimum_beyond_an_infinite_parameter_is_found(seed):
    rng = np.random.default_rng(seed)
    s, i = (grid.ravel().repeat(3) for grid in np.meshgrid([1, 3, 10, 30, 100], [0, 2, 8]))
    data = pd.DataFrame({"s": s, "i": i, "v": rng.normal(50 * s / (8 * (1 + i / 3) + s * (1 - i / 400)), 0.5)})
    curve = "v ~ top * s / (km * (1 + i / ki) + s * (1 + {}))"
    in_reciprocal = nlinfer.nls(curve.format("b * i / ki"), data, start={"top": 50, "km": 8, "ki": 3, "b": 0}).fit()
    res = nlinfer.nls(curve.format("i / (alpha * ki)"), data).fit()
    assert_allclose(res.params["alpha"], 1 / in_reciprocal.params["b"], rtol=1e-5)
