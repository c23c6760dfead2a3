"""Inference for linear and nonlinear regression under L2, LAD and Poisson losses."""

import importlib
from typing import Any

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

_LAZY = {
    "NLS": "models.nls",
    "KernelRidge": "models.kernel",
    "SVR": "models.kernel",
    "anova": "results.comparison",
    "table": "report.table",
}
_FORMULAS = {"nls": "NLS", "kernel_ridge": "KernelRidge", "svr": "SVR"}


def __getattr__(name: str) -> Any:
    if name in _FORMULAS:
        return __getattr__(_FORMULAS[name]).from_formula
    if name in _LAZY:
        return getattr(importlib.import_module(f"nlinfer.{_LAZY[name]}"), name)
    if name == "teaching":
        return importlib.import_module("nlinfer.teaching")
    raise AttributeError(f"module 'nlinfer' has no attribute {name!r}")
