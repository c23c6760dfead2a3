"""Tests of a formula's terms: each term by Type II, as in Fox and Weisberg (2019), and all of them at once."""

from __future__ import annotations

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.inference.measures import constant_coefficients
from nlinfer.results.fit import Fit
from nlinfer.results.tests import wald_outcome


def _factors(fit: Fit, name: str) -> tuple[str, frozenset[str]]:
    """Return the parameter whose sub-model holds a term, if any, and the term's factors."""
    written = {":".join(term) or "Intercept": term for block in fit.model.sample.reader.design.blocks for term in block}
    if name in written:
        return "", frozenset(written[name])
    owner, _, rest = name.partition(".")
    return (owner, frozenset(written[rest])) if rest in written else (name, frozenset([name]))


def term_tests(fit: Fit) -> pd.DataFrame:
    """Test each term after all the others that do not contain it."""
    identity, whitener = fit.coefficients.identity, fit.covariance.whitener[0]
    own = {name: identity[columns][fit.problem.free[columns]] for name, columns in fit.model.terms.items()}
    factors = {name: _factors(fit, name) for name in own}
    rows = {}
    for name, (owner, term) in factors.items():
        relatives = [own[other] for other, (its, wider) in factors.items() if its == owner and term < wider]
        # Beside other terms, an intercept only says where the baseline happens to lie.
        if not len(jacobian := own[name]) or (relatives and not term):
            continue
        if relatives:
            # What the term's coefficients would be if the fit were repeated without those that contain it.
            higher = np.vstack(relatives)
            lengths = np.maximum(np.linalg.norm(whitener @ higher.T, axis=0), 1e-300)
            follow = np.linalg.lstsq(whitener @ higher.T / lengths, whitener @ jacobian.T, rcond=None)[0]
            jacobian = jacobian - (follow.T / lengths) @ higher
        test = wald_outcome(fit.covariance, name, jacobian @ fit.estimate.params[0], jacobian)
        rows[name] = test.statistic, test.pvalue, test.df_num, test.df_denom
    return pd.DataFrame.from_dict(rows, "index", columns=["statistic", "pvalue", "df_num", "df_denom"])


def overall_restrictions(fit: Fit) -> Array:
    """Return the matrix that restricts a linear predictor to a constant, or to zero if it can fit none."""
    free = fit.coefficients.identity[fit.problem.free]
    constant = constant_coefficients(fit.estimate)
    if constant is None:
        return free
    # Every other coefficient must be in the constant's proportion to the one that carries most of it.
    pivot = np.abs(constant).argmax()
    others = free[free[:, pivot] == 0]
    others[:, pivot] = -(others @ constant) / constant[pivot]
    return others
