"""Confidence intervals for coefficients and for functions of them, by each method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd

from nlinfer.core import Array
from nlinfer.core.restrictions import Quantities
from nlinfer.core.threads import progress, serial_blas
from nlinfer.errors import InputError, check_choice, listing
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.covariance.options import independent_names
from nlinfer.inference.intervals.methods import Delta, IntervalMethod, ProfileIntervals
from nlinfer.inference.intervals.profile import Profile
from nlinfer.results.bootstrap import Bootstrap
from nlinfer.results.coefficients import interval_frame, with_ends
from nlinfer.results.derived import Derived, Null
from nlinfer.results.fit import Fit

#: With fewer degrees of freedom, t's 95% point is over 1.6 times the normal's.
_FEW_DF = 3
#: Each fit's default ends by alpha, which its summary, tables and plots all ask for.
_FOUND: WeakKeyDictionary[Fit, dict[float, Array | None]] = WeakKeyDictionary()


def default_method(own: IntervalMethod, covariance: FitCovariance) -> IntervalMethod:
    """Return a model's `own` method, unless ``use_t=False`` has asked for the plain asymptotic form."""
    if covariance.kind.use_t is None or covariance.kind.use_t:
        return own
    return IntervalMethod() if covariance.estimate.problem.mean.linear else Delta()


def named_method(own: IntervalMethod, name: str, also: Sequence[str] = ()) -> IntervalMethod:
    """Return the method that was asked for. The caller deals with the names in `also`."""
    profile = (
        ProfileIntervals(own.keeps_sign, own.positive) if isinstance(own, ProfileIntervals) else ProfileIntervals()
    )
    methods = {"profile": profile, own.name: own, "wald": Delta(), "delta": Delta()}
    check_choice("method", name, [*methods, *also])
    return methods.get(name, own).exactly()


def _method(fit: Fit, name: str | None, options: dict[str, Any]) -> IntervalMethod:
    own = fit.model.intervals
    method = default_method(own, fit.covariance) if name is None else named_method(own, name, ["bootstrap"])
    for option in options:
        check_choice("keyword", option, ("alpha", "method", "reps", "seed", "kind"))
        if name != "bootstrap":
            raise InputError(f"{option} is an option of method='bootstrap', but the method is {name or method.name!r}.")
    return method


def table(fit: Fit, alpha: float, method: str | None = None) -> pd.DataFrame:
    """Return the coefficient table, with the intervals of `method` or the model's own."""
    frame, chosen = fit.coefficients.table(alpha, inverted=method is None), _method(fit, method, {})
    found = _FOUND.setdefault(fit, {}) if method is None else {}
    if alpha not in found:
        with serial_blas():
            found[alpha] = chosen.coefficients(fit.covariance, alpha)
    return with_ends(frame, found[alpha])


def conf_int(fit: Fit, alpha: float, method: str | None, options: dict[str, Any]) -> pd.DataFrame:
    """Return the coefficients' intervals."""
    _method(fit, method, options)
    if method == "bootstrap":
        return Bootstrap(fit, **options).conf_int(alpha)
    return interval_frame(table(fit, alpha, method))


def describe(method: IntervalMethod) -> list[str]:
    """Return what a summary says of its intervals."""
    return [f"Intervals: {method.description}."] if method.description else []


def notes(fit: Fit) -> list[str]:
    """Say how the intervals are found, and why any is wide for want of degrees of freedom."""
    found = describe(default_method(fit.model.intervals, fit.covariance))
    few, kind = fit.coefficients.df < _FEW_DF, fit.covariance.kind
    if not few.any():
        return found
    wide = f"The interval of {listing(fit.coefficients.labels[few])} is wide, with under {_FEW_DF} df, because "
    if kind.clustered:
        reason = "very few clusters carry the information on it. Only more clusters can narrow it."
    elif fit.measures.df_resid < _FEW_DF or kind.pools_variance:
        reason = "so few rows are left over to measure the spread. Only more rows can narrow it."
    elif not kind.independent:
        reason = "the series holds very few stretches that are independent of each other."
    else:
        pooled = independent_names(fit.family)[0]
        reason = (
            "its error is measured from the few rows that decide it, whose spread may be their own. "
            f"cov_type={pooled!r} pools all the rows, and assumes that they scatter just as the model says."
        )
    return [*found, wide + reason]


def traces(fit: Fit, names: str | Sequence[str] | None, alpha: float) -> pd.DataFrame:
    """Return the named parameters' profiles."""
    labels = fit.model.exog_names
    chosen = labels if names is None else [names] if isinstance(names, str) else names
    for name in chosen:
        check_choice("parameter", name, labels)
    method, rows = named_method(fit.model.intervals, "profile"), []
    with serial_blas():
        ends = method.coefficients(fit.covariance, alpha) if method.takes_batches(fit.problem) else None
        for name in progress(chosen, len(chosen), "profile"):
            j = labels.index(name)
            if fit.problem.free[j]:
                profile = Profile(fit.covariance, Quantities.from_matrix(fit.coefficients.identity[j, None]))
                points = profile.trace(alpha, profile.interval(alpha) if ends is None else ends[0, j])
                rows += [(name, *point) for point in points]
    if not rows:
        raise InputError(
            f"there is no profile of {listing(chosen)}, because the fit leaves its estimate or its standard error "
            "unknown. The fit's notes say why, and what to change."
        )
    return pd.DataFrame(rows, columns=["parameter", "value", "signed_root"])


def derived_table(derived: Derived, covariance: FitCovariance, method: IntervalMethod, alpha: float) -> pd.DataFrame:
    """Return a row for each member of a batch of fits and each quantity."""
    frame = derived.delta_table(covariance, alpha)
    with serial_blas():
        frame = with_ends(frame, method.derived(covariance, derived.quantities, alpha))
        return derived.tested(frame, covariance, method)


def derive(
    fit: Fit,
    texts: Sequence[str | Mapping[str, str]],
    alpha: float,
    method: str | None,
    null: Null,
    named: dict[str, Any],
) -> pd.DataFrame:
    """Return a row for each function of the parameters. `named` may also hold the bootstrap's options."""
    options: dict[str, Any] = {option: named.pop(option) for option in ("reps", "seed", "kind") if option in named}
    chosen = _method(fit, method, options)
    if method == "bootstrap":
        return Bootstrap(fit, **options).derive(*texts, named, alpha=alpha, null=null)
    fit.coefficients.quantities(texts, named)  # refuses those that this fit cannot evaluate
    derived = Derived.read(fit.coefficients.labels, texts, named, null)
    return derived_table(derived, fit.covariance, chosen, alpha).set_axis(list(derived.texts))
