"""statsmodels' names give statsmodels' answers."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.iolib.table import SimpleTable
from statsmodels.stats.anova import anova_lm

import nlinfer


def agree(ours, theirs, names):
    for name in names.split():
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-8, err_msg=name)


@pytest.mark.parametrize("right", ["x + g", "0 + g + x", "0 + x + z"])
def test_least_squares(right, frame):
    ours = nlinfer.ols(f"y ~ {right}", frame, weights="w").fit(method="qr", cov_type="NonRobust")
    theirs = smf.wls(f"y ~ {right}", frame, weights=frame.w).fit()
    names = (
        "fvalue f_pvalue ssr ess centered_tss mse_resid mse_model condition_number wresid resid_pearson HC1_se cov_HC3"
    )
    agree(ours, theirs, names)


@pytest.mark.parametrize("typ", [1, 2, 3])
def test_anova_of_one_fit(typ, frame):
    ours = anova_lm(nlinfer.ols("y ~ g * x + z", frame).fit(cov_type="nonrobust"), typ=typ)
    theirs = anova_lm(smf.ols("y ~ g * x + z", frame).fit(), typ=typ)
    assert list(ours.index) == list(theirs.index)
    assert_allclose(ours, theirs, rtol=1e-6)


def test_counts_and_outcomes(frame):
    ours = nlinfer.poisson("count ~ x + g", frame, exposure="w").fit(disp=0, cov_type="nonrobust")
    glm = smf.glm("count ~ x + g", frame, family=sm.families.Poisson(), exposure=frame.w).fit()
    agree(ours, glm, "llnull null_deviance pearson_chi2 resid_pearson resid_deviance resid_response mu")
    ours, theirs = (module.logit("ok ~ x + g", frame).fit(disp=0, cov_type="nonrobust") for module in (nlinfer, smf))
    agree(ours, theirs, "llnull llr llr_pvalue prsquared resid_dev")
    assert_allclose(ours.pred_table(0.4), theirs.pred_table(0.4))


def test_a_quantile_given_to_fit_leaves_the_model_as_it_was(frame):
    model = nlinfer.quantreg("y ~ x", frame)
    assert_allclose(model.fit(q=0.8).params, nlinfer.quantreg("y ~ x", frame, q=0.8).fit().params)
    assert list(model.fit(q=[0.2, 0.8])) == [0.2, 0.8]
    assert model.fit().model.q == 0.5


def test_tables_are_statsmodels_and_keep_text_as_text(frame):
    summary = nlinfer.ols("y ~ x", frame).fit().summary(xname=["<b>", "=1+1"], title="Mine", yname="Outcome")
    table = summary.tables[1]
    assert isinstance(table, SimpleTable)
    assert np.shape(table.data) == (3, 7)
    assert "<b>" not in table.as_html() + table._repr_html_() + table.as_latex_tabular()
    assert "'=1+1" in table.as_csv()
    assert all(text in summary.as_text() for text in ("Mine", "Outcome", "Prob (F-statistic)"))


def test_a_missing_name_says_what_to_use(frame):
    res = pickle.loads(pickle.dumps(nlinfer.nls("y ~ a + b * x", frame).fit()))
    with pytest.raises(AttributeError, match="Use summary"):
        res.summary2()
    with pytest.raises(AttributeError, match="no overall F"):
        _ = res.fvalue
    with pytest.raises(nlinfer.errors.InputError, match="quasi"):
        nlinfer.poisson("count ~ x", frame).fit(scale="X2")


def test_a_summary_does_not_import_statsmodels():
    code = "import nlinfer, sys; str(nlinfer.ols('Volume ~ Girth', nlinfer.datasets.load('trees')).fit().summary())"
    assert not subprocess.run([sys.executable, "-c", f"{code}; sys.exit('statsmodels' in sys.modules)"]).returncode


def test_llnull_is_a_constants_even_without_an_intercept():
    trees = nlinfer.datasets.load("trees")
    theirs = smf.poisson("Height ~ Girth - 1", trees).fit([0.3], disp=0)
    agree(nlinfer.poisson("Height ~ Girth - 1", trees).fit(), theirs, "llnull prsquared")
    curve = nlinfer.nls("Height ~ a * Girth**b", trees, loss="poisson").fit()
    agree(curve, theirs, "llnull")
    assert_allclose(nlinfer.nls("Volume ~ a * Girth**b", trees).fit().llnull, smf.ols("Volume ~ 1", trees).fit().llf)


@pytest.mark.parametrize(
    "make",
    [
        lambda right, data: nlinfer.glm(f"w ~ {right}", data, "gamma"),
        lambda right, data: nlinfer.negbin(f"count ~ {right}", data, exposure="w"),
        lambda right, data: nlinfer.logit(f"ok ~ {right}", data, firth=True),
        lambda right, data: nlinfer.ols(f"y ~ {right}", data, censored=data.z > 0.5, weights="w"),
        lambda right, data: nlinfer.ols(f"y ~ {right}", data, sigma="w"),
        lambda right, data: nlinfer.ols_sqrt(f"y ~ {right}", data),
        lambda right, data: nlinfer.quantreg(f"y ~ {right}", data, q=0.3),
        lambda right, data: nlinfer.poisson(f"count ~ {right}", data, freq_weights=data.index % 3 + 1),
    ],
)
def test_llnull_is_the_llf_of_the_constant_model(make, frame):
    assert_allclose(make("x + g", frame).fit().llnull, make("1", frame).fit().llf, rtol=1e-7)
