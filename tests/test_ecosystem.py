"""Fits in other packages' hands."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.iolib.summary2 import summary_col

import nlinfer

FORMULAS = ["y ~ x", "y ~ x + z + g"]


@pytest.fixture
def twins(frame):
    """The same two fits, by nlinfer and by statsmodels."""
    ours = [nlinfer.ols(formula, frame).fit(cov_type="nonrobust") for formula in FORMULAS]
    return ours, [smf.ols(formula, frame).fit() for formula in FORMULAS]


def test_summary_col_cannot_tell_the_fits_apart(twins):
    ours, theirs = (summary_col(fits, stars=True, info_dict={"N": lambda r: f"{r.nobs:.0f}"}) for fits in twins)
    assert ours.as_text() == theirs.as_text()


def test_summary_col_takes_every_model(make, frame):
    res = make("x + g", frame).fit()
    assert summary_col([res]).tables[0].loc["x"].item() == f"{res.params['x']:.4f}"


def test_maketables_cannot_tell_the_fits_apart(twins):
    maketables = pytest.importorskip("maketables")
    stats = ["N", "r2", "adj_r2", "aic"]
    ours, theirs = (maketables.ETable(fits, model_stats=stats).df for fits in twins)
    pd.testing.assert_frame_equal(ours, theirs)


def test_maketables_writes_word_and_leaves_the_fit_alone(make, frame, tmp_path):
    maketables, docx = pytest.importorskip("maketables"), pytest.importorskip("docx")
    res = make("x + g", frame).fit()
    before = res.summary().as_text()
    maketables.ETable([res]).save(type="docx", file_name=str(tmp_path / "table.docx"))
    cells = [cell.text for row in docx.Document(tmp_path / "table.docx").tables[0].rows for cell in row.cells]
    assert any(cell.startswith(f"{res.params['x']:.3f}") for cell in cells)
    res.params.index.name = "Coefficient"
    assert res.summary().as_text() == before


def test_models_and_fits_cross_a_process_pool(frame):
    joblib = pytest.importorskip("joblib")
    models = [
        nlinfer.ols("y ~ poly(x, degree=2) + bs(z, df=4) + C(g, Sum)", frame),
        nlinfer.poisson("count ~ np.log(z) + g", frame, exposure="w"),
        nlinfer.quantreg("y ~ center(x)", frame, q=0.8),
    ]
    fits = joblib.Parallel(n_jobs=2)(joblib.delayed(model.fit)() for model in models)
    for model, res in zip(models, fits, strict=True):
        here = model.fit()
        assert res.summary().as_text() == here.summary().as_text()
        np.testing.assert_allclose(res.predict(frame.head()), here.predict(frame.head()))
