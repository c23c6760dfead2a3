"""The plots of a fit with random effects: a panel for each group, and checks of the residuals and the effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.errors import InputError, check_choice, listing
from nlinfer.inference.mixed.prediction import pearson_residuals
from nlinfer.report import numbers
from nlinfer.report.plots import canvas
from nlinfer.report.plots.diagnostics import _binned, _normal_quantiles, _scatter
from nlinfer.results.mixed.fit import MixedFit
from nlinfer.results.mixed.prediction import GroupedRows
from nlinfer.samples.roles import ROLES, column_key

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: More panels than this cannot be read on a page.
_MOST_PANELS = 36
_CURVE_POINTS = 200
#: A censored value is a triangle that points to its side of the limit.
_MARKERS = {0: "o", -1: "v", 1: "^"}


def _variables(fit: MixedFit) -> pd.DataFrame:
    """Return the fitted rows' regressors, and the per-row arguments that move their mean."""
    sample = fit.model.pooled.sample
    columns: dict[str, Any] = {}
    for one in (sample, fit.model.grouping.sample):
        columns |= {name: one.table.columns[name] for name in one.reader.design.inputs}
    roles = [column_key(role) for role in sample.sources if role in ROLES and ROLES[role].moves_mean]
    return pd.DataFrame(columns | {key: sample.table.columns[key] for key in roles})


def _horizontal(data: pd.DataFrame, codes: Array, x: str | None) -> str:
    """Check the variable along the panels, or choose the first number that varies within groups."""
    names = [name for name in data if not name.endswith("=")]
    if x is not None:
        check_choice("x", x, names)
        return x
    varying = [name for name in names if (data[name].groupby(codes).nunique() > 1).any()]
    if not varying:
        raise InputError("no regressor varies within groups, so a group has no curve. Use plot_diagnostics().")
    return min(varying, key=lambda name: data[name].dtype.kind not in "fiu")


def _chosen(labels: pd.Index, groups: Sequence[Any] | None) -> Array:
    if groups is None:
        return np.linspace(0, len(labels) - 1, min(len(labels), _MOST_PANELS)).round().astype(int)
    wanted = pd.Index(np.atleast_1d(np.asarray(groups, object)).tolist())
    codes = labels.get_indexer(wanted)
    if not len(codes) or (codes < 0).any():
        raise InputError(f"groups= must list fitted groups, which are {listing(labels.tolist())}; got {groups!r}.")
    return codes


def _curves(fit: MixedFit, rows: pd.DataFrame, x: str, code: int, span: pd.Series) -> tuple[Any, Array, Array, bool]:
    """Return x, a group's own mean and the typical one: along a grid if nothing else varies, or else at its rows."""
    smooth = rows[x].dtype.kind in "fiu" and (rows.drop(columns=x).nunique() <= 1).all()
    smooth = smooth and all(
        factor.levels is None for factor in fit.model.pooled.sample.reader.design.factors.values() if x in factor.inputs
    )
    if smooth:
        steps = np.linspace(0, 1, _CURVE_POINTS) ** 2  # closer at the low end, where curves bend most
        rows = rows.iloc[[0] * _CURVE_POINTS].assign(**{x: span.min() + (span.max() - span.min()) * steps})
    per_row = {key[:-1]: rows[key].to_numpy() for key in rows if key.endswith("=")}
    typical = GroupedRows.read(fit, rows.reset_index(drop=True), per_row, "typical")
    own = typical._replace(codes=np.full(len(rows), code))
    return rows[x], own.mean(fit), typical.mean(fit), smooth


def plot_groups(fit: MixedFit, x: str | None, groups: Sequence[Any] | None, ncols: int, logx: bool) -> Figure:
    """Draw each group's rows and curve beside the typical curve."""
    check_choice("ncols", ncols, range(1, 21))
    data, grouping, y = _variables(fit), fit.model.grouping, fit.estimate.problem.block.y
    x, chosen = _horizontal(data, grouping.codes, x), _chosen(grouping.labels, groups)
    sides = fit.estimate.problem.block.extras.get("censored", np.zeros(len(y)))
    numeric = data[x].dtype.kind in "fiu"
    if logx and not (numeric and data[x].min() >= 0):
        raise InputError(f"a log axis needs a continuous x that is never negative, which {x!r} is not.")
    levels = pd.Index([] if numeric else data[x].drop_duplicates().sort_values().tolist())

    def places(values: Any) -> Array:
        return np.asarray(values, float) if numeric else levels.get_indexer(values)

    figure, panels = canvas.panels(len(chosen), ncols, size=(2.3, 1.9))
    for ax, code in zip(panels, chosen, strict=True):
        rows = data[grouping.codes == code].sort_values(x)
        along, own, typical, smooth = _curves(fit, rows, x, code, data[x])
        marks: dict[str, Any] = {} if smooth else {"marker": "_"}
        ax.plot(places(along), typical, color=canvas.GREY, linestyle="--", linewidth=1, label="typical", **marks)
        ax.plot(places(along), own, color=canvas.color(0), label="own", **marks)
        for side, marker in _MARKERS.items():
            shown = rows.index[sides[rows.index] == side]
            style = canvas.dots(10 * len(rows))
            ax.scatter(places(rows[x][shown]), y[shown], color=canvas.color(6), marker=marker, zorder=3, **style)
        ax.set_title(f"{grouping.name} {numbers.fact(grouping.labels[code])}", fontsize="small", parse_math=False)
        if ax is not panels[0]:
            ax.sharex(panels[0])
            ax.sharey(panels[0])
        if not numeric:
            ax.set_xticks(range(len(levels)), [numbers.fact(level) for level in levels], parse_math=False)
        if logx:
            canvas.log_scale(ax, data[x])
    panels[0].autoscale()
    canvas.legend(panels[0])
    figure.supxlabel(x, parse_math=False)
    figure.supylabel(fit.model.pooled.endog_names, parse_math=False)
    if groups is None and len(chosen) < len(grouping.labels):
        figure.suptitle(
            f"{len(chosen)} of {len(grouping.labels):,} groups. Choose others with groups=.", fontsize="small"
        )
    return figure


def plot_diagnostics(fit: MixedFit, fitted: pd.Series) -> Figure:
    """Draw the residuals against the fitted values, and normal Q-Q plots of them and of each effect."""
    estimate, names, residuals = fit.estimate, fit.model.effect_names, pearson_residuals(fit.estimate)
    figure, (trend, shape, *others) = canvas.panels(2 + len(names), 2 if len(names) == 2 else 3, size=(3.8, 3.0))
    _scatter(trend, fitted.to_numpy(), residuals, np.abs(residuals), fitted.index)
    trend.plot(*_binned(fitted.to_numpy(), residuals), color=canvas.color(1))
    canvas.reference(trend)
    canvas.label(trend, "Fitted value, with the group's effects", "Pearson residual", "Residuals against fitted values")
    _normal_quantiles(shape, residuals, fitted.index)
    canvas.label(shape, "Normal quantile", "Pearson residual", "Residuals")
    for j, (ax, name) in enumerate(zip(others, names, strict=True)):
        # A mode varies less than its effect does, and the more so in a group with few rows.
        variances = estimate.cov_re[j, j] - estimate.posterior.covariance[j, j]
        standard = estimate.posterior.modes[j] / np.sqrt(np.where(variances > 0, variances, np.inf))
        _normal_quantiles(ax, standard, fit.model.grouping.labels)
        canvas.label(ax, "Normal quantile", "Standardised mode", name)
    return figure
