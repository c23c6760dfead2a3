"""Inverse prediction."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nlinfer.core import Array
from nlinfer.core.rows import row_weights
from nlinfer.errors import DataError, EstimationWarning, FormulaError, InputError, check_choice, listing, warn
from nlinfer.inference.intervals import calibration
from nlinfer.inference.prediction import fitted_mean
from nlinfer.results.fit import Fit
from nlinfer.results.prediction import Prediction, check_replicates, warn_of_unknown_weights
from nlinfer.samples.computed import can_compute, columns_needed
from nlinfer.samples.new_rows import NewRows
from nlinfer.samples.roles import ROLES
from nlinfer.samples.sample import Sample


def _calibration_inputs(sample: Sample, x: str | None, at: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the input to solve for, and a value for each of the others."""
    inputs, columns = sample.reader.design.inputs, sample.table.columns
    sources = [source for source in sample.sources.values() if source]
    needed = [name for source in sources for name in (source, *columns_needed(source, ()))]
    for name, value in at.items():
        check_choice("name in at", name, dict.fromkeys([*inputs, *ROLES, *needed]))
        if np.ndim(value):
            raise InputError(f"at needs one value of {name!r}. Call inverse_predict once for each.")
    held = {name: columns[name][0] for name in inputs if (columns[name] == columns[name][0]).all()} | dict(at)
    numeric = [name for name in inputs if name not in held and columns[name].dtype.kind in "fiu"]
    x = numeric[0] if x is None and len(numeric) == 1 else x
    if x is None or x not in numeric:
        raise InputError(f"x must name a numeric input that at does not hold; choose from {listing(numeric)}.")
    if missing := [name for name in inputs if name != x and name not in held]:
        raise InputError(f"the curve also depends on {listing(missing)}. Give a value for each in at={{...}}.")
    return x, held


def _for_each_target(name: str, given: ArrayLike, y0: ArrayLike) -> Array:
    """Return an argument's value for each response, from one for all or one for each."""
    if isinstance(given, pd.Series) and isinstance(y0, pd.Series) and not given.index.equals(y0.index):
        if not (given.index.is_unique and y0.index.isin(given.index).all()):
            raise InputError(f"{name} has another index than y0. Pass .to_numpy() to match by position.")
        given = given.reindex(y0.index)
    try:
        return np.broadcast_to(np.ravel(np.asarray(given, float)), np.size(y0))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be one number, or one for each of the {np.size(y0)} responses.") from None


class _Calibration:
    """A fit's curve along the input `x`, with the other inputs `held`."""

    def __init__(self, fit: Fit, x: str, held: Mapping[str, Any]) -> None:
        self._fit, self._x, self._held = fit, x, held
        observed = np.asarray(fit.model.sample.table.columns[x], float)
        self.span = observed.min(), observed.max()
        self._rows(held, np.linspace(*self.span, 8))  # a fault in `at` is raised here, not taken for the domain's end
        self._grid = calibration.search_grid(self._mean, observed)

    def _rows(self, held: Mapping[str, Any], values: Array) -> NewRows:
        frame = pd.DataFrame({**held, self._x: values})
        return self._fit.model.sample.new_rows(frame, {role: held.get(role) for role in ROLES})

    def _mean(self, values: Array) -> Array:
        try:
            return self._rows(self._held, values).rows.collect(partial(fitted_mean, self._fit.estimate))
        except (DataError, FormulaError):  # beyond a spline's knots, or a logarithm's domain
            return np.full(len(values), np.nan)

    def invert(self, targets: Array, alpha: float, replicates: float, own: Mapping[str, Any]) -> tuple[Array, bool]:
        """Return the fields of an `Inversion` of responses that share their `own` values, and if they lack a weight."""
        held = {**self._held, **own}

        def band(values: Array) -> Array:
            return Prediction(self._fit, self._rows(held, values)).band(alpha, replicates)

        found = calibration.invert(self._mean, band, targets, self._grid, self.span)
        weights = self._rows(held, np.array(self.span)).rows.collect(row_weights)
        return np.array(found), bool(np.isnan(weights).all() and np.isnan(found.lower).all())


def inverse_predict(
    fit: Fit,
    y0: ArrayLike,
    x: str | None,
    at: Mapping[str, Any] | None,
    replicates: ArrayLike,
    alpha: float,
    weights: ArrayLike | str | None = None,
) -> pd.DataFrame:
    """Return the input that gives each response, with its interval."""
    sample, response = fit.model.sample, fit.model.endog_names
    x, held = _calibration_inputs(sample, x, {} if at is None else dict(at))
    targets = _for_each_target("y0", y0, y0)
    # Responses that agree in all of these share one band.
    settings = {"replicates": _for_each_target("replicates", replicates, y0)}
    for count in settings["replicates"].tolist():
        check_replicates(count)
    if "trials" in fit.family.support.roles and not (
        "trials" in held or can_compute(sample.sources.get("trials"), [*held, x])
    ):
        settings["replicates"] = np.full(len(targets), np.inf)
    if weights is not None and "weights" in held:
        raise InputError("the weights are given twice, as weights= and in at. Leave out one.")
    if isinstance(weights, str):
        held["weights"] = weights
    elif weights is not None:
        settings["weights"] = _for_each_target("weights", weights, y0)
    source = held.get("weights", sample.sources.get("weights"))
    follows_response = isinstance(source, str) and "weights" not in settings and response in columns_needed(source, ())

    curve = _Calibration(fit, x, {**held, response: 1.0} if follows_response else held)
    keys = np.column_stack([*settings.values(), targets] if follows_response else [*settings.values()])
    codes = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    fields, unweighted = np.empty((4, len(targets))), False
    for code in np.unique(codes):
        places = np.flatnonzero(codes == code)
        own = {name: values[places[0]] for name, values in settings.items()}
        own |= {response: targets[places[0]]} if follows_response else {}
        fields[:, places], lacking = curve.invert(targets[places], alpha, own.pop("replicates"), own)
        unweighted |= lacking and not np.isnan(targets[places]).all()
    found = calibration.Inversion(*fields)

    if unweighted:
        warn_of_unknown_weights("Pass weights= to inverse_predict")
    if (found.crossings > 1).any():
        warn(
            f"The curve passes {listing(targets[found.crossings > 1].tolist())} more than once within the data, "
            f"so the lowest {x!r} is reported. Fit one monotone part of the curve to choose another.",
            EstimationWarning,
        )
    within = (curve.span[0] <= found.estimate) & (found.estimate <= curve.span[1])
    columns = {"estimate": found.estimate, "ci_lower": found.lower, "ci_upper": found.upper}
    index = y0.index if isinstance(y0, pd.Series) else pd.Index(targets, name="y0")
    return pd.DataFrame({**columns, "extrapolated": ~within & ~np.isnan(targets)}, index)
