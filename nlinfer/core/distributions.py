"""Critical values and tails of t and F, whose degrees of freedom may be infinite."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.errors import check_fraction

#: With more critical values than this, they are interpolated: inverting t costs far more than a row's prediction.
_MANY = 1000
#: From this many degrees of freedom on, a polynomial of `_DEGREE` in 1 / df gives the quantile to ten digits.
_AMPLE_DF = 30
_DEGREE = 9


@lru_cache
def _series(alpha: float) -> Array:
    """Return the critical value as a polynomial in 1 / df, with its highest power first."""
    fitted = np.polynomial.Chebyshev.interpolate(lambda v: critical_value(1 / v, alpha), _DEGREE, (0, 1 / _AMPLE_DF))
    return np.asarray(fitted.convert(kind=np.polynomial.Polynomial).coef[::-1])


def critical_value(df: Array, alpha: float) -> Array:
    """Return the two-sided t critical value; `df` may be infinite."""
    check_fraction("alpha", alpha)
    if np.size(df) > _MANY and (ample := df >= _AMPLE_DF).any():
        reciprocal, values = 1 / np.maximum(df, _AMPLE_DF), np.zeros(np.shape(df))
        for coefficient in _series(float(alpha)):  # Horner's rule, in place
            values *= reciprocal
            values += coefficient
        values[~ample] = critical_value(df[~ample], alpha)
        return values
    return np.where(np.isinf(df), -special.ndtri(alpha / 2), -special.stdtrit(df, alpha / 2))


def f_tail(statistic: Array | float, df_num: Array | float, df_denom: Array | float) -> Array:
    """Return the upper tail of F; `df_denom` may be infinite. A squared t has `df_num` one."""
    return np.where(
        np.isinf(df_denom), special.chdtrc(df_num, statistic * df_num), special.fdtrc(df_num, df_denom, statistic)
    )
