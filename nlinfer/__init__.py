"""Inference for linear and nonlinear regression under L2, LAD and Poisson losses."""

from nlinfer import datasets, errors, losses, teaching
from nlinfer.models.counts import Logit, Poisson
from nlinfer.models.kernel import SVR, KernelRidge
from nlinfer.models.linear import OLS, OLSSqrt
from nlinfer.models.nls import NLS
from nlinfer.models.quantile import LAD, QuantReg
from nlinfer.report.table import table
from nlinfer.results import Results
from nlinfer.results.comparison import anova

__version__ = "0.2.0.dev0"

ols = OLS.from_formula
ols_sqrt = OLSSqrt.from_formula
lad = LAD.from_formula
quantreg = QuantReg.from_formula
poisson = Poisson.from_formula
logit = Logit.from_formula
nls = NLS.from_formula
kernel_ridge = KernelRidge.from_formula
svr = SVR.from_formula

__all__ = [
    "LAD",
    "NLS",
    "OLS",
    "SVR",
    "KernelRidge",
    "Logit",
    "OLSSqrt",
    "Poisson",
    "QuantReg",
    "Results",
    "anova",
    "datasets",
    "errors",
    "kernel_ridge",
    "lad",
    "logit",
    "losses",
    "nls",
    "ols",
    "ols_sqrt",
    "poisson",
    "quantreg",
    "svr",
    "table",
    "teaching",
]
