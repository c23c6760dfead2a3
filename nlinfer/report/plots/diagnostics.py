"""Plots that check a fit: its residuals, and how far its intervals can be trusted."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from nlinfer.core import Array
from nlinfer.core.distributions import critical_value
from nlinfer.families.support import PROPORTIONS
from nlinfer.report import numbers
from nlinfer.report.plots import canvas
from nlinfer.report.plots.plot_data import points_to_draw
from nlinfer.report.protocols import Inferred

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NAMED_ROWS = 3


def _binned(x: Array, y: Array, centre: Callable[[Array], float] = np.nanmean) -> tuple[pd.Series, pd.Series]:
    """Return the mean of `x`, and the `centre` of `y`, in bins of about equal counts."""
    count = int(np.clip(np.sqrt(len(x)) / 1.3, 3, 20))
    edges = np.quantile(x, np.arange(1, count) / count)
    bins = pd.DataFrame({"x": x, "y": y}).dropna().groupby(np.searchsorted(edges, x[~np.isnan(x + y)]))
    return bins["x"].mean(), bins["y"].agg(lambda values: centre(values.to_numpy()))


def _scatter(ax: Axes, x: Array, y: Array, importance: Array, labels: pd.Index) -> None:
    """Draw the rows, and name those of the greatest `importance`."""
    named = pd.Series(importance).dropna().nlargest(_NAMED_ROWS).index.to_numpy()
    shown = np.union1d(points_to_draw(x, y), named)
    ax.scatter(x[shown], y[shown], color=canvas.color(0), **canvas.dots(len(shown)))
    for row in named:
        place = (x[row], y[row])
        ax.annotate(str(labels[row]), place, (3, 3), textcoords="offset points", fontsize="x-small", parse_math=False)


def _normal_quantiles(ax: Axes, standard: Array, labels: pd.Index) -> None:
    order = np.argsort(standard)[: np.count_nonzero(~np.isnan(standard))]
    expected = special.ndtri((np.arange(len(order)) + 0.5) / len(order))
    _scatter(ax, expected, standard[order], np.abs(standard[order]), labels[order])
    if len(order):
        # The line goes through the quartiles, so that outliers do not tilt it.
        lower, upper = np.quantile(standard[order], [0.25, 0.75])
        slope = (upper - lower) / (2 * special.ndtri(0.75))
        ax.plot(expected[[0, -1]], (lower + upper) / 2 + slope * expected[[0, -1]], **canvas.GUIDE)
    canvas.label(ax, "Normal quantile", "Standardised residual", "Normal Q-Q")


def _calibration(ax: Axes, fitted: Array, observed: Array) -> None:
    ax.plot([0, 1], [0, 1], **canvas.GUIDE)
    ax.plot(*_binned(fitted, observed), "o-", color=canvas.color(1))
    canvas.label(ax, "Fitted probability", "Observed share", "Calibration")


def plot_diagnostics(results: Inferred) -> Figure:
    """Draw four panels that check the fit.

    They show residuals against fitted values, a normal Q-Q plot (calibration, for a yes-or-no response), the
    residuals' spread, and leverage. A line joins means within bins; for a quantile fit's residuals, that
    quantile. The three most extreme rows are named: by Cook's distance in the last panel, and by residual
    in the others.

    Returns
    -------
    matplotlib Figure

    Examples
    --------
    >>> data = nlinfer.datasets.load("trees")
    >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
    >>> len(res.plot_diagnostics().axes)
    4
    """
    influence = results.get_influence().summary_frame()
    standard, leverage, cooks = (influence[name].to_numpy() for name in ("standard_resid", "leverage", "cooks_d"))
    fitted, labels, size = results.fittedvalues.to_numpy(), influence.index, np.abs(standard)
    family, observed = results.model.family, results.model.sample.series(lambda block: block.y).to_numpy()
    figure, (trend, shape, variability, influence_panel) = canvas.panels(4, columns=2, size=(4.2, 3.2))
    for ax, values, centre in ((trend, standard, family.residual_centre), (variability, np.sqrt(size), np.nanmean)):
        _scatter(ax, fitted, values, size, labels)
        ax.plot(*_binned(fitted, values, centre), color=canvas.color(1))
    canvas.reference(trend)
    canvas.label(trend, "Fitted value", "Standardised residual", "Residuals against fitted values")
    canvas.label(variability, "Fitted value", "sqrt(|standardised residual|)", "Scale-location")
    if family.support == PROPORTIONS and np.isin(observed, (0, 1)).all():
        _calibration(shape, fitted, observed)
    else:
        _normal_quantiles(shape, standard, labels)
    _scatter(influence_panel, leverage, standard, cooks, labels)
    canvas.reference(influence_panel)
    canvas.label(influence_panel, "Leverage", "Standardised residual", "Influence")
    return figure


def plot_profile(results: Inferred, names: Any = None, alpha: float = 0.05, *, ax: Any = None) -> Figure:
    """Draw each parameter's profile t statistic beside the straight line that a Wald interval assumes.

    The profile interval ends where the curve crosses the dotted lines.

    Parameters
    ----------
    names : str or list of str, optional
        The parameters to draw. By default, all.
    alpha : float
        One less the level of the interval.
    ax : matplotlib Axes, or one for each parameter, optional

    Returns
    -------
    matplotlib Figure

    Examples
    --------
    >>> data = nlinfer.datasets.load("puromycin")
    >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
    >>> figure = res.plot_profile("K")
    """
    profiles = results.profile(names, alpha)
    names = profiles["parameter"].unique()
    figure, panels = canvas.panels_for(names, ax)
    for name, panel in zip(names, panels, strict=True):
        rows = profiles[profiles["parameter"] == name].sort_values("value")
        critical = float(critical_value(results.df_inference[name], alpha))
        statistics = 1.2 * critical * np.array([-1, 1])
        panel.plot(rows["value"], rows["signed_root"], color=canvas.color(0), label="Profile", zorder=3)
        panel.plot(
            results.params[name] + results.bse[name] * statistics, statistics, "--", color=canvas.color(1), label="Wald"
        )
        panel.axhline(critical, color=canvas.GREY, linestyle=":", label=f"{numbers.percent(alpha)} limits")
        panel.axhline(-critical, color=canvas.GREY, linestyle=":")
        panel.locator_params("x", nbins=4)
        canvas.label(panel, str(name), "Profile t statistic")
    canvas.legend(panels[0], loc="center left", bbox_to_anchor=(0, 0.68))
    return figure
