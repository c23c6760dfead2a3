"""Inference for linear and nonlinear regression under L2, LAD and Poisson losses."""

from nlinfer import datasets, errors, losses
from nlinfer.models.counts import Logit, Poisson
from nlinfer.models.linear import OLS, OLSSqrt
from nlinfer.models.quantile import LAD, QuantReg
from nlinfer.results import Results

__version__ = "0.1.0"

ols = OLS.from_formula
ols_sqrt = OLSSqrt.from_formula
lad = LAD.from_formula
quantreg = QuantReg.from_formula
poisson = Poisson.from_formula
logit = Logit.from_formula

__all__ = [
    "LAD",
    "OLS",
    "Logit",
    "OLSSqrt",
    "Poisson",
    "QuantReg",
    "Results",
    "datasets",
    "errors",
    "lad",
    "logit",
    "losses",
    "ols",
    "ols_sqrt",
    "poisson",
    "quantreg",
]
