"""Plots that check a fit: its residuals, and how far its intervals can be trusted."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from nlinfer.core import Array
from nlinfer.inference.covariance import critical_value
from nlinfer.report import canvas, numbers
from nlinfer.report.scene import thin

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NAMED_ROWS = 3


def _binned(x: Array, y: Array, q: float | None = None) -> tuple[pd.Series, pd.Series]:
    """Return the mean of `x`, and the mean or quantile `q` of `y`, in bins of about equal counts."""
    count = int(np.clip(np.sqrt(len(x)) / 1.3, 3, 20))
    edges = np.quantile(x, np.arange(1, count) / count)
    bins = pd.DataFrame({"x": x, "y": y}).groupby(np.searchsorted(edges, x))
    return bins["x"].mean(), bins["y"].mean() if q is None else bins["y"].quantile(q)


def _scatter(ax: Axes, x: Array, y: Array, importance: Array, labels: pd.Index) -> None:
    """Draw the rows, and name those of the greatest `importance`."""
    named = pd.Series(importance).dropna().nlargest(_NAMED_ROWS).index.to_numpy()
    shown = np.union1d(thin(x, y), named)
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


def plot_diagnostics(results: Any) -> Figure:
    """Draw four panels that check the fit.

    They show residuals against fitted values, a normal Q-Q plot (calibration, for a yes-or-no response), the
    residuals' spread, and leverage. A line joins means within bins; for a quantile fit's residuals, that
    quantile. The three most extreme rows are named: by Cook's distance in the last panel, and by residual
    in the others.

    Returns
    -------
    matplotlib Figure
    """
    influence = results.get_influence().summary_frame()
    standard, leverage, cooks = (influence[name].to_numpy() for name in ("standard_resid", "leverage", "cooks_d"))
    fitted, labels, size = results.fittedvalues.to_numpy(), influence.index, np.abs(standard)
    observed = results.model.endog
    figure, (trend, shape, spread, pull) = canvas.panels(4, columns=2, size=(4.2, 3.2))
    loss = results.problem.loss
    for ax, values, q in ((trend, standard, getattr(loss, "q", None)), (spread, np.sqrt(size), None)):
        _scatter(ax, fitted, values, size, labels)
        ax.plot(*_binned(fitted, values, q), color=canvas.color(1))
    canvas.reference(trend)
    canvas.label(trend, "Fitted value", "Standardised residual", "Residuals against fitted values")
    canvas.label(spread, "Fitted value", "sqrt(|standardised residual|)", "Scale-location")
    if loss.name == "binomial" and np.isin(observed, (0, 1)).all():
        _calibration(shape, fitted, observed)
    else:
        _normal_quantiles(shape, standard, labels)
    _scatter(pull, leverage, standard, cooks, labels)
    canvas.reference(pull)
    canvas.label(pull, "Leverage", "Standardised residual", "Influence")
    return figure


def plot_profile(results: Any, names: Any = None, alpha: float = 0.05, *, ax: Any = None) -> Figure:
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
    """
    profiles = results.profile(names, alpha)
    names = profiles["parameter"].unique()
    figure, panels = canvas.panels_for(names, ax)
    for name, panel in zip(names, panels, strict=True):
        rows = profiles[profiles["parameter"] == name].sort_values("value")
        critical = float(critical_value(results.df_inference[name], alpha))
        reach = 1.2 * critical * np.array([-1, 1])
        panel.plot(rows["value"], rows["signed_root"], color=canvas.color(0), label="Profile", zorder=3)
        panel.plot(results.params[name] + results.bse[name] * reach, reach, "--", color=canvas.color(1), label="Wald")
        panel.axhline(critical, color=canvas.GREY, linestyle=":", label=f"{numbers.percent(alpha)} limits")
        panel.axhline(-critical, color=canvas.GREY, linestyle=":")
        panel.locator_params("x", nbins=4)
        canvas.label(panel, str(name), "Profile t statistic")
    canvas.legend(panels[0], loc="center left", bbox_to_anchor=(0, 0.68))
    return figure
