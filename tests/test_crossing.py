"""Every model with every follow-up gives a result or our own refusal, as the manual's table says.

The tests run a seeded sample of the cells. Run this file to try them all, and to rewrite that table.
"""

import pickle
import re
import sys
import warnings
from functools import cache
from pathlib import Path

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import nlinfer
from nlinfer.errors import InputError, NlinferWarning

PAGE = Path(__file__).parents[1] / "docs" / "support.md"
SAMPLED_CELLS = 120


def make_data(rows=144):
    rng = np.random.default_rng(0)
    firm = np.arange(rows) // 12
    data = pd.DataFrame({"x": np.tile(np.linspace(0.25, 4, 6), rows // 6), "g": rng.choice(list("ab"), rows)})
    effect = 0.2 * rng.normal(size=12)[firm]
    mean = np.exp(1.8 - 0.5 * data.x + 0.3 * (data.g == "b") + effect)
    y = mean + 0.4 * rng.normal(size=rows)
    return data.assign(
        firm=firm,
        half=firm % 2,
        year=np.arange(rows) % 12,
        y=y,
        positive=rng.gamma(8, mean / 8),
        count=rng.poisson(rng.gamma(4, mean)),
        hit=1 * (rng.random(rows) < mean / (2 + mean)),
        w=rng.integers(1, 4, rows),
        dy=0.6,
        dx=0.05,
        low=y < 1,
        limited=np.maximum(y, 1),
    )


DATA = make_data()
NEW = DATA[:3]
CURVE = "y ~ a * exp(-k * x)"
#: Each model as a function of the data, and the keywords of its fit.
MODELS = {
    "`ols`": (lambda d: nlinfer.ols("y ~ x + g", d, weights="w"), {}),
    "`ols_sqrt`": (lambda d: nlinfer.ols_sqrt("y ~ x + g", d), {}),
    '`bound="fit"`': (lambda d: nlinfer.ols_sqrt("y ~ x + g", d, bound="fit"), {}),
    "`quantreg`, `lad`": (lambda d: nlinfer.quantreg("y ~ x + g", d, q=0.7), {}),
    "`rlm`": (lambda d: nlinfer.rlm("y ~ x + g", d), {}),
    "`poisson`": (lambda d: nlinfer.poisson("count ~ x + g", d, exposure="w"), {}),
    "`negbin`": (lambda d: nlinfer.negbin("count ~ x + g", d), {}),
    "`logit`": (lambda d: nlinfer.logit("hit ~ x + g", d), {}),
    "`firth=True`": (lambda d: nlinfer.logit("hit ~ x + g", d, firth=True), {}),
    "`probit`": (lambda d: nlinfer.probit("hit ~ x + g", d), {}),
    "`glm`": (lambda d: nlinfer.glm("positive ~ x + g", d, family="gamma"), {}),
    "`nls`": (lambda d: nlinfer.nls(CURVE, d, params={"a": "~ g"}), {}),
    '`nls`, `loss="lad"`': (lambda d: nlinfer.nls(CURVE, d, loss="lad"), {}),
    "`variance=`": (lambda d: nlinfer.nls(CURVE, d, variance="power"), {}),
    "`sigma=`": (lambda d: nlinfer.nls(CURVE, d, sigma="dy"), {}),
    "`sigma_x=`": (lambda d: nlinfer.nls(CURVE, d, sigma="dy", sigma_x={"x": "dx"}), {}),
    "`censored=`": (lambda d: nlinfer.ols("limited ~ x + g", d, censored="low"), {}),
    "`ode=`": (lambda d: nlinfer.nls("y ~ c", d, time="x", ode={"c": "-k * c"}, initial={"c": "a"}), {}),
    "`freq_weights=`": (lambda d: nlinfer.poisson("count ~ x + g", d, freq_weights="w"), {}),
    "One-way clusters": (lambda d: nlinfer.ols("y ~ x + g", d), {"cluster": "firm"}),
    "Two-way clusters": (lambda d: nlinfer.poisson("count ~ x + g", d), {"cluster": ["firm", "year"]}),
    "HAC": (lambda d: nlinfer.ols("y ~ x + g", d), {"cov_type": "HAC"}),
    "Absorbed effects": (lambda d: nlinfer.poisson("count ~ x + g | firm", d), {"cluster": "firm"}),
    "Random effects, linear": (lambda d: nlinfer.ols("y ~ x + g + (1 | firm)", d), {}),
    "Random effects, other": (lambda d: nlinfer.nls(CURVE, d, random="log(a) | firm"), {}),
}


@cache
def fitted(name):
    make, options = MODELS[name]
    return make(DATA).fit(**options)


def near(res):
    """A hypothesis that the data nearly meet."""
    return f"{res.params.index[-1]} = {0.9 * res.params.iloc[-1]}"


def drawn(figure):
    figure.canvas.draw()
    return len(figure.axes)


def outcome(test):
    return test.statistic, test.pvalue


#: The columns of the table, each with its calls on a model's name and its fit.
FOLLOW_UPS = {
    "Reports": {
        "summary": lambda name, res: len(res.summary().as_latex()),
        "table": lambda name, res: len(nlinfer.table([res, res]).as_html()),
        "to_frame": lambda name, res: res.to_frame(),
        "derive": lambda name, res: res.derive(f"exp({res.params.index[-1]})")[["estimate", "ci_lower", "ci_upper"]],
        "pickle": lambda name, res: pickle.loads(pickle.dumps(res)).predict(NEW),
        "wald_test": lambda name, res: outcome(res.wald_test(near(res))),
        "wald_test_terms": lambda name, res: res.wald_test_terms(),
        "plot_coefficients": lambda name, res: drawn(res.plot_coefficients()),
    },
    "LR test": {"lr_test": lambda name, res: outcome(res.lr_test(near(res)))},
    "Profile": {"conf_int": lambda name, res: res.conf_int(method="profile")},
    "Bands": {"get_prediction": lambda name, res: res.get_prediction(NEW).summary_frame()},
    "Inverse": {"inverse_predict": lambda name, res: inverse(res)},
    "Means": {"means": lambda name, res: res.means("x", at={"x": [1, 2]}).pairwise()},
    "Effects": {"get_margeff": lambda name, res: res.get_margeff().to_frame()},
    "Bootstrap": {"bootstrap": lambda name, res: res.bootstrap(20).bse},
    "Simulate": {"simulate": lambda name, res: res.simulate()},
    "Influence": {"get_influence": lambda name, res: res.get_influence().summary_frame()},
    "`plot`": {"plot": lambda name, res: drawn(res.plot())},
    "Diagnostic plots": {"plot_diagnostics": lambda name, res: drawn(res.plot_diagnostics())},
    "Link test": {"link_test": lambda name, res: outcome(res.link_test())},
    "Penalty": {"fit_regularized": lambda name, res: res.model.fit_regularized(0.01).params},
    "`fit_by`": {"fit_by": lambda name, res: res.model.fit_by("half", **MODELS[name][1]).to_frame()},
    "Dask": {"dask": lambda name, res: on_dask(name, res)},
}
#: Calls that suit only some models, and need only to answer or to refuse.
OTHERS = {
    "score_test": lambda name, res: outcome(res.score_test(near(res))),
    "lack_of_fit": lambda name, res: outcome(res.lack_of_fit()),
    "heteroskedasticity_test": lambda name, res: outcome(res.heteroskedasticity_test()),
    "dispersion_test": lambda name, res: outcome(res.dispersion_test()),
    "wild bootstrap": lambda name, res: res.bootstrap(20, kind="wild").bse,
    "parametric bootstrap": lambda name, res: res.bootstrap(20, kind="parametric").bse,
    "plot_profile": lambda name, res: drawn(res.plot_profile()),
    "classical errors": lambda name, res: res.get_robustcov_results("nonrobust").to_frame(),
    "anova": lambda name, res: nlinfer.anova(res).df_resid,
    "exp": lambda name, res: len(res.summary(exp=True).as_text()),
}


def inverse(res):
    at = {"g": "a"} if "g" in res.model.sample.reader.design.inputs else {}
    at |= {role: 1 for role in ("exposure", "weights") if role in res.model.sample.sources}
    return res.inverse_predict(float(res.fittedvalues.median()), "x", at).estimate


def on_dask(name, res):
    make, options = MODELS[name]
    lazy = make(dd.from_pandas(DATA, npartitions=2)).fit(**options)
    np.testing.assert_allclose([lazy.params, lazy.bse], [res.params, res.bse], rtol=1e-4)
    return lazy.to_frame()


def answers(name, call):
    """Return whether a call gives a result, and not a refusal. Anything else that it does is a fault."""
    plt.switch_backend("agg")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(name, fitted(name))
        except InputError:
            return False
        finally:
            plt.close("all")
    foreign = [str(one.message) for one in caught if issubclass(one.category, RuntimeWarning)]
    assert not foreign, foreign
    explained = any(issubclass(one.category, NlinferWarning) for one in caught)
    assert explained or not np.isnan(np.asarray(result, float)).any(), result
    return True


def documented():
    """The manual's table, as booleans."""
    header, _, *rows = (line.strip("|").split("|") for line in re.findall(r"^\|.*", PAGE.read_text("utf-8"), re.M))
    cells = {row[0].strip(): [bool(cell.strip()) for cell in row[1:]] for row in rows}
    return pd.DataFrame.from_dict(cells, "index", columns=[name.strip() for name in header[1:]])


CELLS = [
    (name, column, call) for name in MODELS for column in [*FOLLOW_UPS, None] for call in FOLLOW_UPS.get(column, OTHERS)
]
SAMPLE = [CELLS[i] for i in np.sort(np.random.default_rng(0).choice(len(CELLS), SAMPLED_CELLS, replace=False))]


@pytest.mark.parametrize(("name", "column", "call"), SAMPLE)
def test_a_cell_answers_or_refuses_as_the_manual_says(name, column, call):
    found = answers(name, FOLLOW_UPS.get(column, OTHERS)[call])
    assert column is None or found == (column == "Reports" or documented().loc[name, column])


OTHER_KINDS = {
    "kernel_ridge": lambda: nlinfer.kernel_ridge("y ~ x", DATA).fit(),
    "penalised": lambda: nlinfer.ols("y ~ x", DATA).fit_regularized(0.01),
    "quantiles": lambda: nlinfer.quantreg("y ~ x", DATA, q=[0.3, 0.6]).fit(),
    "groups": lambda: nlinfer.ols("y ~ x", DATA).fit_by("half"),
}


@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_other_kinds_of_fit_say_why_they_lack_a_method(kind):
    res = OTHER_KINDS[kind]()
    with pytest.raises(InputError, match="bootstrap"):
        res.bootstrap()
    assert not hasattr(res, "bootstrap")
    assert not hasattr(pickle.loads(pickle.dumps(res)), "misspelt")


def test_the_table_has_every_model():
    assert list(documented().index) == list(MODELS)


def main():
    table, faults = {}, 0
    for name, column, call in CELLS:
        try:
            found = answers(name, FOLLOW_UPS.get(column, OTHERS)[call])
            assert found or column != "Reports", "refused"
        except Exception as error:
            found, faults = False, faults + 1
            print(f"{name}, {call}: {type(error).__name__}: {str(error)[:200]!r}")
        if column not in (None, "Reports"):
            table.setdefault(name, {})[column] = "✓" * found
    rows = [["", *FOLLOW_UPS][:1] + list(FOLLOW_UPS)[1:], ["---", *[":-:"] * (len(FOLLOW_UPS) - 1)]]
    rows += [[name, *cells.values()] for name, cells in table.items()]
    text = "".join("| " + " | ".join(row) + " |\n" for row in rows)
    PAGE.write_text(re.sub(r"(^\|.*\n)+", lambda _: text, PAGE.read_text("utf-8"), flags=re.M), "utf-8")
    return faults


if __name__ == "__main__":
    sys.exit(main())
