"""The summary of one fit, laid out as statsmodels does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nlinfer.errors import InputError, MissingMethodError
from nlinfer.report import numbers
from nlinfer.report.document import Document
from nlinfer.report.layout import Grid
from nlinfer.report.panels import listed_rows
from nlinfer.report.protocols import Inferred, Tabulated

#: A longer fact would stretch its table, so it is written as a note.
_LONGEST_FACT = 40
_UNITLESS = {"statistic": numbers.statistic, "pvalue": numbers.pvalue, "df": numbers.freedom}
#: Attributes of a fit, each with statsmodels' label and a way to write it.
MEASURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "nobs": ("No. Observations", str),
    "df_model": ("Df Model", numbers.fact),
    "df_resid": ("Df Residuals", numbers.fact),
    "cov_type": ("Covariance Type", str),
    "rsquared": ("R-squared", "{:.4f}".format),
    "rsquared_adj": ("Adj. R-squared", "{:.4f}".format),
    "objective": ("Objective", numbers.fact),
    "llf": ("Log-Likelihood", "{:.2f}".format),
    "aic": ("AIC", "{:.2f}".format),
    "bic": ("BIC", "{:.2f}".format),
}


def _sort_facts(facts: Mapping[str, Any]) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the labelled facts that fit in a table, and the others as notes."""
    pairs = [(f"{name}:", numbers.fact(value)) for name, value in facts.items()]
    notes = [f"{name} {text}" for name, text in pairs if len(text) > _LONGEST_FACT]
    return [(name, text) for name, text in pairs if len(text) <= _LONGEST_FACT], notes


def _cells(table: pd.DataFrame, name: Any) -> list[str]:
    values = table[name].tolist()
    if table[name].dtype.kind != "f":
        return [numbers.fact(value) for value in values]
    if name in _UNITLESS:
        return [_UNITLESS[name](value) for value in values]
    located = name in ("estimate", "ci_lower", "ci_upper") and "std_error" in table
    return numbers.column(values, table["std_error"].tolist() if located else None)


def _coefficient_grid(table: pd.DataFrame, alpha: float) -> Grid:
    letter = "z" if "df" in table and not np.isfinite(table["df"]).any() and np.isinf(table["df"]).any() else "t"
    if letter == "z":
        table = table.drop(columns="df")
    headings = {
        "estimate": "coef",
        "std_error": "std err",
        "statistic": letter,
        "pvalue": f"P>|{letter}|",
        "ci_lower": f"[{alpha / 2:g}",
        "ci_upper": f"{1 - alpha / 2:g}]",
    }
    levels = table.index.nlevels
    labels = [[numbers.fact(label) for label in table.index.get_level_values(i)] for i in range(levels)]
    header = [str(name or "") for name in table.index.names] + [headings.get(name, str(name)) for name in table]
    rows = list(zip(*labels, *(_cells(table, name) for name in table), strict=True))
    return Grid(header, [rows], "l" * levels + "r" * table.shape[1])


def _without_df(grid: Grid) -> Grid:
    """Drop the degrees of freedom: scripts find statsmodels' columns by their position, and it has no such column."""
    if grid.header[-1:] != ["df"]:
        return grid
    return Grid(grid.header[:-1], [[row[:-1] for row in rows] for rows in grid.sections], grid.align[:-1])


class Summary(Document):
    """The report of any kind of fit. It prints as text, and shows as HTML in a notebook.

    Parameters
    ----------
    title : str
    facts : mapping
        Settings and measures of fit, by name. They fill two columns, the left one first.
    table : DataFrame, optional
        Columns named as in ``to_frame()``, and "df", get statsmodels' headings; others keep their names.
    notes : sequence of str
    alpha : float
        One less the level of the intervals in `table`.
    beside : mapping, optional
        Facts for the right column, which leaves the left one to `facts`.

    Attributes
    ----------
    notes : list of str
    """

    _width = 78

    def __init__(
        self,
        title: str,
        facts: Mapping[str, Any],
        table: pd.DataFrame | None = None,
        notes: Sequence[str] = (),
        alpha: float = 0.05,
        beside: Mapping[str, Any] | None = None,
    ) -> None:
        (left, left_notes), (right, right_notes) = _sort_facts(facts), _sort_facts(beside or {})
        if not right:
            half = (len(left) + 1) // 2
            left, right = left[:half], left[half:]
        rows = [first + second for first, second in zip_longest(left, right, fillvalue=("", ""))]
        tables = [Grid((), [rows], "lrlr")] if rows else []
        if table is not None:
            tables.append(_coefficient_grid(table, alpha))
        super().__init__(title, tables, [*left_notes, *right_notes, *notes])

    def add_table(self, table: pd.DataFrame, alpha: float = 0.05) -> Summary:
        """Put a further table of estimates below those that it has.

        Parameters
        ----------
        table : DataFrame
            With the columns of ``to_frame()``.
        alpha : float
            One less the level of its intervals.

        Returns
        -------
        Summary
            This one, with the table.

        Examples
        --------
        >>> res = nlinfer.ols("Volume ~ Girth", nlinfer.datasets.load("trees")).fit()
        >>> len(res.summary().add_table(res.get_margeff().to_frame()).tables)
        3
        """
        self._grids.append(_coefficient_grid(table, alpha))
        return self

    def _listed_grids(self) -> list[Grid]:
        return [_without_df(grid) for grid in self._grids]


def measure(results: object, name: str) -> Any:
    """Return a fit's attribute, or NaN if this kind of fit, or its family, has none."""
    try:
        return getattr(results, name, np.nan)
    except MissingMethodError:
        return np.nan


def measure_texts(results: Tabulated, names: Iterable[str]) -> dict[str, str]:
    """Return the text, by label, of those of the named `MEASURES` that a fit has."""
    family = results.model.family
    labels = {"objective": family.objective_label}
    if not family.has_rsquared:
        labels |= {"rsquared": "Pseudo R-squ.", "rsquared_adj": ""}
    if measure(results, "df_model") + measure(results, "df_resid") == measure(results, "nobs"):  # no constant
        usual = {name: labels.get(name, MEASURES[name][0]) for name in ("rsquared", "rsquared_adj")}
        labels |= {name: f"{label} (uncentred)" for name, label in usual.items() if label}
    texts = {}
    for name in names:
        label, write = MEASURES[name]
        label, value = labels.get(name, label), measure(results, name)
        if label and not pd.isna(value):
            texts[label] = write(value)
    return texts


def _chi_square_texts(results: object) -> dict[str, str]:
    """Return the goodness of fit of a model with known errors."""
    test = measure(results, "chi2")
    if not getattr(test, "df_num", 0):
        return {}
    return {"Chi-square / df": numbers.fact(test.statistic / test.df_num), "P(chi2)": numbers.pvalue(test.pvalue)}


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """Turn the estimates and limits of a table into ratios. Errors follow by the delta method, and tests stay."""
    table, located = table.copy(), ["estimate", "ci_lower", "ci_upper"]
    with np.errstate(over="ignore"):
        table[located] = np.exp(table[located])
    table["std_error"] *= table["estimate"]
    return table


class Layout(NamedTuple):
    """How a summary departs from the usual: ratios for coefficients, and the user's own title and names."""

    exp: bool = False
    title: str | None = None
    xname: Sequence[str] | None = None
    yname: str | None = None

    def coefficients(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the table of coefficients as it is to be shown."""
        if self.xname is not None and len(self.xname) != len(table):
            raise InputError(f"xname has {len(self.xname)} names, but there are {len(table)} parameters.")
        table = exponentiated(table) if self.exp else table
        return table if self.xname is None else table.set_axis(list(self.xname))


def _overall_test(results: Inferred) -> dict[str, str]:
    statistic, pvalue = measure(results, "fvalue"), measure(results, "f_pvalue")
    if np.isnan(pvalue):
        return {}
    return {"F-statistic": numbers.statistic(statistic), "Prob (F-statistic)": numbers.pvalue(pvalue)}


def summarize(results: Inferred, alpha: float, layout: Layout, on_intervals: Sequence[str] = ()) -> Summary:
    """Return the summary of a parametric fit."""
    model, covariance = results.model, results.covariance
    left = {
        "Dep. Variable": layout.yname or model.endog_names,
        "Model": type(model).__name__,
        "Method": results.method,
        "Converged": "yes" if results.converged else "NO",
        **measure_texts(results, ["nobs"]),
        "Rows dropped": model.sample.dropped,
        **measure_texts(results, ["df_resid", "df_model", "cov_type"]),
    }
    right = {
        **measure_texts(results, ["rsquared", "rsquared_adj"]),
        **_overall_test(results),
        **measure_texts(results, ["objective", "llf", "aic", "bic"]),
        **_chi_square_texts(results),
        **{role.capitalize(): name or "given" for role, name in model.sample.sources.items() if role != "subset"},
        **model.facts(),
    }
    notes = [
        f"Fitted equation: {model.fitted_equation(results.params[~covariance.aliased[0]])}",
        f"Covariance: {covariance.description}.",
        f"Reference distribution: {covariance.freedom.description}.",
        *on_intervals,
        *results.notes,
    ]
    if layout.exp:
        notes.insert(1, "Coefficients and their limits are exponentiated. Each test is of a ratio of one.")
    title = (layout.title or f"{model.title} Results") + ("" if results.converged else " (NOT CONVERGED)")
    table = results.to_frame(alpha).assign(df=results.df_inference.to_numpy())
    table, unlisted = listed_rows(results, layout.coefficients(table))
    return Summary(title, left, table, notes + unlisted, alpha, right)
