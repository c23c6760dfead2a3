"""Printed and drawn forms of a fit, and what other packages' tables read from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from nlinfer.errors import check_choice
from nlinfer.report import diagnostics, numbers, plots
from nlinfer.report.summary import Summary, is_least_squares, summarize
from nlinfer.results.intervals import Intervals

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: maketables' names for measures of fit, and ours.
_MAKETABLES = {
    "N": "nobs",
    "r2": "rsquared",
    "pseudo_r2": "rsquared",
    "adj_r2": "rsquared_adj",
    "ll": "llf",
    "se_type": "cov_type",
    **{name: name for name in ("aic", "bic", "deviance", "df_model", "df_resid")},
}


class Display(Intervals):
    """The summary and the plots of `Results`."""

    plot = plots.plot_fit
    plot_diagnostics = diagnostics.plot_diagnostics
    plot_profile = diagnostics.plot_profile

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the report of the fit, with ``1 - alpha`` intervals.

        It prints as text and shows as HTML in a notebook. Its methods ``as_text``, ``as_html``, ``as_latex``,
        ``as_markdown`` and ``as_csv`` return strings.
        """
        return summarize(self, alpha)

    def plot_coefficients(
        self,
        names: str | Sequence[str] | None = None,
        *,
        exp: bool = False,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw each coefficient with its ``1 - alpha`` interval.

        Parameters
        ----------
        names : str or list of str, optional
            The parameters to draw. By default, all but the intercept.
        exp : bool
            Draw rate or odds ratios, on a log axis.
        alpha : float
        ax : matplotlib Axes, optional
        """
        known = self.model.exog_names
        if names is None:
            names = [name for name in known if name not in ("Intercept", "const")] or known
        names = [names] if isinstance(names, str) else list(names)
        for name in names:
            check_choice("parameter", name, known)
        return plots.plot_coefficients(self.to_frame(alpha).loc[names], exp, alpha, ax)

    def __repr__(self) -> str:
        model = self.model
        shown = [f"{name}={numbers.number(value)}" for name, value in self.params.iloc[:4].items()]
        estimates = ", ".join(shown + ["..."] * (len(self.params) > 4))
        state = "" if self.converged else ", NOT CONVERGED"
        what = f"{type(model).__name__} results: {model.description}"
        return f"<{what}, {self.nobs:,} rows, {self.cov_type} errors{state}; {estimates}>"

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        frame = self.to_frame().iloc[:, :6].set_axis(["b", "se", "t", "p", "ci95l", "ci95u"], axis=1)
        return frame.join(self.conf_int(0.1).set_axis(["ci90l", "ci90u"], axis=1))

    @property
    def __maketables_depvar__(self) -> str:
        return self.model.endog_names

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return ["N", "r2" if is_least_squares(self) else "pseudo_r2"]

    def __maketables_stat__(self, key: str) -> Any:
        foreign = ("pseudo_r2",) if is_least_squares(self) else ("r2", "adj_r2")
        return getattr(self, _MAKETABLES[key]) if key in _MAKETABLES and key not in foreign else None
