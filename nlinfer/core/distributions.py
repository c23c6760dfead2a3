"""Critical values and tails of t and F, whose degrees of freedom may be infinite."""

from __future__ import annotations

import numpy as np
from scipy import special

from nlinfer.core import Array
from nlinfer.errors import check_fraction

#: With more critical values than this, they are interpolated: inverting t costs far more than a row's prediction.
_MANY = 1000
#: From this many degrees of freedom on, a polynomial of `_DEGREE` in 1 / df gives the quantile to ten digits.
_AMPLE_DF = 30
_DEGREE = 9


def critical_value(df: Array, alpha: float) -> Array:
    """Return the two-sided t critical value; `df` may be infinite."""
    check_fraction("alpha", alpha)
    if np.size(df) > _MANY and (ample := df >= _AMPLE_DF).any():
        exact = np.polynomial.Chebyshev.interpolate(lambda v: critical_value(1 / v, alpha), _DEGREE, (0, 1 / _AMPLE_DF))
        values = np.asarray(exact.convert(kind=np.polynomial.Polynomial)(1 / np.maximum(df, _AMPLE_DF)), float)
        values[~ample] = critical_value(df[~ample], alpha)
        return values
    return np.where(np.isinf(df), -special.ndtri(alpha / 2), -special.stdtrit(df, alpha / 2))


def f_tail(statistic: Array | float, df_num: Array | float, df_denom: Array | float) -> Array:
    """Return the upper tail of F; `df_denom` may be infinite. A squared t has `df_num` one."""
    return np.where(
        np.isinf(df_denom), special.chdtrc(df_num, statistic * df_num), special.fdtrc(df_num, df_denom, statistic)
    )
