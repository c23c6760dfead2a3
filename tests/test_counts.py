import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import nlinfer


def agree(ours, theirs):
    for name in ("params", "bse", "pvalues", "llf", "aic", "deviance", "fittedvalues"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-14, err_msg=name)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_poisson_matches_statsmodels(frame, cov_type):
    ours = nlinfer.poisson("count ~ x + g", frame, exposure="w", offset="z").fit(cov_type=cov_type)
    model = smf.glm("count ~ x + g", frame, family=sm.families.Poisson(), exposure=frame.w, offset=frame.z)
    agree(ours, model.fit(cov_type=cov_type, tol=1e-13))


def test_quasi_poisson_scales_by_the_pearson_dispersion(frame):
    theirs = smf.glm("count ~ g", frame, family=sm.families.Poisson()).fit(scale="X2", tol=1e-13)
    assert_allclose(nlinfer.poisson("count ~ g", frame).fit(cov_type="quasi").bse, theirs.bse, rtol=1e-6)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_logit_matches_statsmodels(frame, cov_type):
    ours = nlinfer.logit("ok ~ x + g", frame.astype({"ok": bool})).fit(cov_type=cov_type)
    agree(ours, smf.glm("ok ~ x + g", frame, family=sm.families.Binomial()).fit(cov_type=cov_type, tol=1e-13))


def test_logit_with_trials_matches_statsmodels(frame):
    frame["n"] = frame["count"] + frame.w
    ours = nlinfer.logit("count ~ x + z", frame, trials="n").fit(cov_type="nonrobust")
    agree(ours, smf.glm("count + w ~ x + z", frame, family=sm.families.Binomial()).fit(tol=1e-13))


def test_a_prediction_never_assumes_an_exposure(frame):
    res = nlinfer.poisson("count ~ x", frame, exposure="w").fit()
    with pytest.raises(ValueError, match="needs one"):
        res.predict({"x": [0.0]})
    assert_allclose(res.predict({"x": [0.0]}, exposure=5), 5 * np.exp(res.params["Intercept"]))
    assert_allclose(res.predict(frame), res.fittedvalues)


def test_step_control_recovers_from_a_far_start(frame):
    model = nlinfer.poisson("count ~ x", frame)
    assert_allclose(model.fit(start_params=[-20, 3]).params, model.fit().params)
