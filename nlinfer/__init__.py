"""Inference for linear and nonlinear regression under L2, LAD and Poisson losses."""

from nlinfer import datasets, errors, families, losses, teaching
from nlinfer.models.counts import Logit, Poisson, logit, poisson
from nlinfer.models.glm import GLM, NegativeBinomial, Probit, glm, negbin, probit
from nlinfer.models.kernel import SVR, KernelRidge, kernel_ridge, svr
from nlinfer.models.linear import OLS, OLSSqrt, ols, ols_sqrt
from nlinfer.models.mixed import MixedModel
from nlinfer.models.nls import NLS, nls
from nlinfer.models.quantile import LAD, QuantReg, lad, quantreg
from nlinfer.models.weighted import RLM, WLS, rlm, wls
from nlinfer.report.table import table
from nlinfer.results.comparison import anova
from nlinfer.results.mixed.results import MixedResults
from nlinfer.results.parametric import Results

__version__ = "0.2.0"


__all__ = [
    "GLM",
    "LAD",
    "NLS",
    "OLS",
    "RLM",
    "SVR",
    "WLS",
    "KernelRidge",
    "Logit",
    "MixedModel",
    "MixedResults",
    "NegativeBinomial",
    "OLSSqrt",
    "Poisson",
    "Probit",
    "QuantReg",
    "Results",
    "anova",
    "datasets",
    "errors",
    "families",
    "glm",
    "kernel_ridge",
    "lad",
    "logit",
    "losses",
    "negbin",
    "nls",
    "ols",
    "ols_sqrt",
    "poisson",
    "probit",
    "quantreg",
    "rlm",
    "svr",
    "table",
    "teaching",
    "wls",
]
