"""The summary and the side-by-side table, in each format."""

import csv
import io
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from markdown_it import MarkdownIt

import nlinfer
from nlinfer.errors import ConvergenceWarning, EstimationWarning, InputError
from nlinfer.report import numbers

LABELS = ["<b>5% & up", r"a_b^2 {x} \ ~ #", "a|b", "=1+1", "[x]*$2$*", "-cmd", "@sum", "+1 a"]


class Texts(HTMLParser):
    """The tags of a page, and each piece of its text."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


def printed(summary):
    header, *rows = summary.tables[1].data
    return pd.DataFrame(rows, columns=header).set_index("").replace("<1e-300", "0").astype(float)


def row(table, label, below=0):
    rows = table.tables[0].data
    return rows[[cells[0] for cells in rows].index(label) + below][1:]


@pytest.fixture(params=["summary", "table"])
def awkward(request, frame):
    """A report with markup for the names of its parameters, and wherever else it takes text."""
    exog = pd.DataFrame(np.random.default_rng(0).normal(size=(len(frame), len(LABELS))), columns=LABELS)
    res = nlinfer.OLS(frame.y.rename(LABELS[0]), exog).fit()
    if request.param == "summary":
        return res.summary()
    return nlinfer.table([res, res], LABELS[2:4], title=LABELS[0], notes=LABELS, stars=True, show="ci")


def test_summary_has_statsmodels_headings_and_numbers(frame):
    ours = nlinfer.ols("y ~ x + g", frame).fit(cov_type="nonrobust").summary(alpha=0.1)
    theirs = smf.ols("y ~ x + g", frame).fit().summary(alpha=0.1)
    assert list(printed(ours)) == list(printed(theirs))
    assert re.search(r"0\.95\] +df\n", ours.as_text())
    np.testing.assert_allclose(printed(ours).iloc[:, :6], printed(theirs), atol=1e-3)
    facts, reference = (
        {cells[i].strip(): str(cells[i + 1]).strip() for cells in summary.tables[0].data for i in (0, 2)}
        for summary in (ours, theirs)
    )
    for label in ("No. Observations:", "Df Residuals:", "Df Model:", "R-squared:", "Log-Likelihood:", "AIC:"):
        assert float(facts[label]) == pytest.approx(float(reference[label]), rel=1e-3)


def test_summary_names_the_covariance_and_counts_dropped_rows(make, frame):
    frame.loc[:2, "x"] = np.nan
    res = make("x", frame).fit()
    summary = res.summary()
    assert ["Rows dropped:", "3"] in [cells[:2] for cells in summary.tables[0].data]
    assert res.covariance.description in " ".join(summary.notes)
    assert res.covariance.freedom.description in " ".join(summary.notes)
    assert repr(summary) == str(summary) == summary.as_text()
    assert summary._repr_html_() == summary.as_html()
    assert max(map(len, summary.as_text().splitlines())) <= 80


def test_normal_reference_is_headed_z(frame):
    assert "P>|z|" in printed(nlinfer.ols("y ~ x", frame).fit(use_t=False).summary())


@pytest.mark.parametrize("unit", [1e-12, 3e-9, 1e-4, 1, 1e5, 1e12])
def test_digits_survive_any_units(frame, unit):
    res = nlinfer.ols("y ~ x + z", frame.assign(x=frame.x * unit)).fit()
    shown, exact = printed(res.summary()).iloc[:, :6], res.to_frame()
    np.testing.assert_allclose(shown.iloc[:, [0, 1, 4, 5]], exact.iloc[:, [0, 1, 4, 5]], rtol=5e-4)
    np.testing.assert_allclose(shown["P>|t|"], exact.pvalue, rtol=0.05)


def test_a_narrow_interval_keeps_its_width(frame):
    res = nlinfer.ols("I(1e6 + y) ~ x", frame).fit()
    shown, exact = printed(res.summary()), res.conf_int()
    np.testing.assert_allclose(shown["0.975]"] - shown["[0.025"], exact[1] - exact[0], rtol=0.03)


def test_edge_numbers():
    assert numbers.pvalue(0.0) == "<1e-300"
    assert [numbers.number(v) for v in (-0.0, 9.99996, np.nan, -np.inf)] == ["0", "10.00", "nan", "-inf"]


def test_long_names_are_whole_and_long_equations_are_short(frame):
    name = "a_very_long_name_" * 6
    data = frame.assign(**{name: frame.x, "many": np.arange(len(frame)) % 30})
    summary = nlinfer.ols(f"y ~ {name} + C(many)", data).fit().summary()
    assert f"\n{name} " in summary.as_text()
    assert name in Texts(summary.as_html()).texts
    assert summary.notes[0].endswith("(25 more terms)")


@pytest.mark.parametrize(
    "build",
    [
        lambda data: nlinfer.ols("y ~ x + z", data),
        lambda data: nlinfer.poisson("count ~ x", data, exposure="w", offset="z"),
        lambda data: nlinfer.logit("ok ~ x + z", data),
    ],
)
def test_the_equation_gives_the_fitted_values(frame, build):
    res = build(frame).fit()
    right, _, inner = res.summary().notes[0].split(" = ", 1)[1].partition(", where ")
    scope = {**frame, "exp": np.exp}
    exec(inner, scope)
    np.testing.assert_allclose(eval(right, scope), res.fittedvalues, rtol=1e-3, atol=1e-3)


def test_faults_are_shown(frame):
    with pytest.warns(ConvergenceWarning):
        res = nlinfer.poisson("count ~ x", frame).fit(maxiter=1, start_params=[3, -1])
    for report in (res, res.summary(), nlinfer.table([res])):
        assert "NOT CONVERGED" in repr(report)
    with pytest.warns(EstimationWarning):
        res = nlinfer.ols("y ~ x + I(2 * x)", frame).fit()
    assert printed(res.summary()).loc["I(2 * x)"].isna().all()
    assert "nan" not in res.summary().notes[0]
    assert row(nlinfer.table(res), "I(2 * x)") == ["nan"]


def test_labels_stay_text_in_html_and_markdown(awkward):
    for page in (awkward.as_html(), MarkdownIt().enable("table").render(awkward.as_markdown())):
        parsed = Texts(page)
        assert set(LABELS) <= set(parsed.texts)
        assert not parsed.tags & {"b", "em", "a", "li", "h1"}


def test_csv_has_numbers_and_no_formulas(awkward):
    cells = [cell for cells in csv.reader(io.StringIO(awkward.as_csv())) for cell in cells]
    assert set(LABELS) <= {cell.lstrip("'") for cell in cells}
    risky = [cell for cell in cells if cell.startswith(("=", "+", "-", "@", "("))]
    assert len(risky) > 5
    assert all(float(cell) < 0 for cell in risky)


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_latex_compiles_and_keeps_labels(awkward, tmp_path):
    body = awkward.as_latex()
    source = f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\n\\end{{document}}"
    (tmp_path / "report.tex").write_text(source)
    subprocess.run(["pdflatex", "-halt-on-error", "report.tex"], cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.run(["pdftotext", "report.pdf", "-"], cwd=tmp_path, capture_output=True, text=True).stdout
    for label in ("<b>5% & up", "{x} \\", "a|b", "=1+1"):
        assert label in text


def test_a_summary_imports_no_heavy_library():
    code = (
        "import sys, nlinfer; print(nlinfer.ols('Volume ~ Girth', nlinfer.datasets.load('trees')).fit().summary());"
        "assert not {'statsmodels', 'matplotlib', 'sympy', 'scipy.stats', 'jinja2'} & set(sys.modules)"
    )
    assert "Girth" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def test_table_sets_fits_side_by_side(frame):
    small, big = nlinfer.ols("y ~ x", frame).fit(), nlinfer.lad("y ~ x + z", frame).fit()
    table = nlinfer.table({"small": small, "big": big}, stars=True, labels={"x": "Dose"}, rows={"n": lambda r: r.nobs})
    assert row(table, "") == ["small", "big"]
    assert row(table, "Dose") == [f"{res.params['x']:.3f}***" for res in (small, big)]
    assert row(table, "Dose", below=1) == [f"({res.bse['x']:.4f})" for res in (small, big)]
    assert row(table, "z")[0] == row(table, "Pseudo R-squ.")[0] == row(table, "R-squared")[1] == ""
    assert row(table, "Model") == ["OLS", "LAD"]
    assert row(table, "n") == row(table, "No. Observations") == ["200", "200"]
    assert table.to_frame().loc["z", ("big", "std_error")] == big.bse["z"]
    assert list(nlinfer.table([small, big], keep=["z", "x"]).to_frame().index) == ["z", "x"]


def test_table_of_ratios(frame):
    rate, line = nlinfer.poisson("count ~ x", frame).fit(cov_type="nonrobust"), nlinfer.ols("y ~ x", frame).fit()
    theirs = smf.poisson("count ~ x", frame).fit(disp=0)
    table = nlinfer.table([rate, line], exp=[True, False], alpha=0.1)
    lower, upper = np.exp(theirs.conf_int(0.1).loc["x"])
    assert row(table, "x", below=1)[0] == f"[{lower:.3f}, {upper:.3f}]"
    np.testing.assert_allclose(table.to_frame()["(1)"].std_error, np.exp(theirs.params) * theirs.bse, rtol=1e-6)
    np.testing.assert_allclose(table.to_frame()["(2)"].estimate, line.params)
    assert "Coefficients are exponentiated: (1)." in table.notes


def test_derived_rows_go_to_the_fits_that_have_their_parameters(frame):
    small, big = nlinfer.ols("y ~ x", frame).fit(), nlinfer.ols("y ~ x + z", frame).fit()
    values = nlinfer.table([small, big], derived={"x / z": "x / z", "twice": ["2 * x", None]}).to_frame()
    assert values.loc["x / z", ("(2)", "estimate")] == pytest.approx(big.params["x"] / big.params["z"])
    assert values.loc["twice", ("(1)", "std_error")] == pytest.approx(2 * small.bse["x"])
    assert values.loc["x / z", "(1)"].isna().all()
    assert values.loc["twice", "(2)"].isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["a"]}, "2 fits"),
        ({"names": ["a", "a"]}, "different names"),
        ({"show": "t"}, "'ci'"),
        ({"keep": ["typo"]}, "typo"),
        ({"stats": ["r2"]}, "rsquared"),
        ({"derived": {"d": "2 * typo"}}, "typo"),
    ],
)
def test_table_refuses_bad_options(frame, options, message):
    res = nlinfer.ols("y ~ x", frame).fit()
    with pytest.raises(InputError, match=message):
        nlinfer.table([res, res], **options)


def test_table_refuses_a_model_that_was_not_fitted(frame):
    with pytest.raises(InputError, match=r"\.fit\(\)"):
        nlinfer.table([nlinfer.ols("y ~ x", frame)])
