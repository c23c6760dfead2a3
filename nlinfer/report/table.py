"""Several fits side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from string import ascii_lowercase
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.rows import Block
from nlinfer.errors import InputError, check_choice, check_fraction, listing
from nlinfer.report import numbers
from nlinfer.report.document import Document
from nlinfer.report.layout import Grid
from nlinfer.report.panels import panel_rows
from nlinfer.report.protocols import Inferred, Tabulated
from nlinfer.report.summary import MEASURES, measure_texts

_COLUMNS = ["estimate", "std_error", "pvalue", "ci_lower", "ci_upper"]
_STARS = (0.1, 0.05, 0.01)
#: The labels of the measures that compare only between fits of the same responses.
_LIKELIHOODS = [MEASURES[name][0] for name in ("llf", "aic", "bic")]


class Comparison(Document):
    """A table of several fits, made by `nlinfer.table`. It prints as text, and shows as HTML in a notebook."""

    def __init__(
        self, title: str, grid: Grid, notes: Sequence[str], frame: pd.DataFrame, statistics: Sequence[Sequence[str]]
    ) -> None:
        super().__init__(title, [grid], notes)
        self._frame, self._statistics = frame, statistics

    def to_frame(self) -> pd.DataFrame:
        """Return the unrounded numbers: for each fit, estimate, std_error, pvalue, ci_lower and ci_upper.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> nlinfer.table(res).to_frame().shape
        (3, 5)
        """
        return self._frame.copy()

    def _values(self) -> list[list[str]]:
        # A spreadsheet would read (0.3) as -0.3, and -2.5** as a formula, so each number gets a cell of its own.
        rows = [["", *self._frame.columns.get_level_values(level)] for level in (0, 1)]
        for name, *values in self._frame.itertuples():
            rows.append([name, *("" if np.isnan(value) else repr(value) for value in values)])
        blanks = [""] * (len(_COLUMNS) - 1)
        return rows + [[row[0], *(text for cell in row[1:] for text in (cell, *blanks))] for row in self._statistics]


def _each(argument: str, value: Any, count: int) -> list[Any]:
    """Return an argument's value for each fit, from one for all or a list."""
    if np.ndim(value) == 0:
        return [value] * count
    if len(value) != count:
        raise InputError(f"{argument} has {len(value)} entries, but there are {count} fits. Give one for each.")
    return list(value)


def _named_fits(results: Any, names: Sequence[str] | None) -> dict[str, Tabulated]:
    if hasattr(results, "keys"):
        names = list(results.keys()) if names is None else names
        results = [results[key] for key in results.keys()]  # noqa: SIM118 (not every such object is iterable)
    fits = list(results) if isinstance(results, (list, tuple)) else [results]
    if not fits:
        raise InputError("a table needs at least one fit.")
    for fit in fits:
        if isinstance(fit, Mapping):
            raise InputError("a table takes a collection of fits alone, as in table(fits), or its members in a list.")
        if not (hasattr(fit, "params") and hasattr(getattr(fit, "model", None), "sample")):
            raise InputError(
                f"a table takes nlinfer fits that have coefficients, not a {type(fit).__name__}. "
                "Pass what .fit() or .fit_regularized() returns."
            )
    names = [f"({i + 1})" for i in range(len(fits))] if names is None else _each("names", names, len(fits))
    named = dict(zip(map(str, names), fits, strict=True))
    if len(named) < len(fits):
        raise InputError(f"the fits need different names; got {listing(names)}.")
    return named


def _has_errors(fit: Tabulated) -> TypeGuard[Inferred]:
    return hasattr(fit, "covariance")


def _coefficients(fit: Tabulated, exp: bool, alpha: float) -> pd.DataFrame:
    frame = (fit.to_frame(alpha) if _has_errors(fit) else fit.params.to_frame("estimate")).reindex(columns=_COLUMNS)
    if exp:
        located = ["estimate", "ci_lower", "ci_upper"]
        with np.errstate(over="ignore"):
            frame[located] = np.exp(frame[located])
        frame["std_error"] *= frame["estimate"]
    return frame


def _derived(fits: list[Tabulated], derived: Mapping[str, Any], alpha: float) -> list[pd.DataFrame]:
    """Return each fit's derived rows. One that lacks an expression's parameters goes without that row."""
    frames = [pd.DataFrame(columns=_COLUMNS, dtype=float) for _ in fits]
    for name, expressions in derived.items():
        refusal = InputError(f"no fit has the standard errors that the derived row {name!r} needs.")
        for fit, frame, expression in zip(fits, frames, _each(repr(name), expressions, len(fits)), strict=True):
            if expression is not None and _has_errors(fit):
                try:
                    frame.loc[name] = fit.derive({"value": expression}, alpha=alpha).loc["value", _COLUMNS]
                except InputError as error:
                    refusal = error
        if not any(name in frame.index for frame in frames):
            raise refusal
    return frames


def _cells(row: pd.Series, has_errors: bool, show: str | None, stars: bool, digits: int) -> tuple[str, str]:
    """Return the text of an estimate, and of what goes beneath it."""
    estimate, lower, upper = (
        numbers.number(row[name], digits, row["std_error"]) for name in ("estimate", "ci_lower", "ci_upper")
    )
    estimate += "*" * sum(stars and row["pvalue"] < level for level in _STARS)
    if not has_errors or np.isnan(row["estimate"]):
        return estimate, ""
    return estimate, f"[{lower}, {upper}]" if show == "ci" else f"({numbers.number(row['std_error'], digits)})"


def _statistics(fits: list[Tabulated], stats: Sequence[str] | None, rows: Mapping[str, Any]) -> list[list[str]]:
    kinds = {
        "Dep. Variable": [fit.model.endog_names for fit in fits],
        "Model": [type(fit.model).__name__ for fit in fits],
    }
    lines = [[label, *cells] for label, cells in kinds.items() if stats is None and len(set(cells)) > 1]
    for name in (
        ("nobs", "rsquared", "aic", "cov_type") if stats is None else [stats] if isinstance(stats, str) else stats
    ):
        check_choice("statistic", name, MEASURES)
        found = [measure_texts(fit, [name]) for fit in fits]
        labels = dict.fromkeys(label for texts in found for label in texts)
        lines += [[label, *(texts.get(label, "") for texts in found)] for label in labels]
    lines += panel_rows(fits) if stats is None else []
    own = [getattr(fit, "_table_rows", {}) for fit in fits]  # such as the standard deviations of random effects
    rows = {**{label: [found.get(label) for found in own] for some in own for label in some}, **rows}
    for label, cells in rows.items():
        cells = [cells(fit) for fit in fits] if callable(cells) else _each(repr(label), cells, len(fits))
        lines.append([str(label), *("" if cell is None else numbers.fact(cell) for cell in cells)])
    return lines


def _response_sums(block: Block) -> tuple[Array]:
    y = block.y
    return (np.array([len(y), np.abs(y).sum(), np.maximum(y, 0).sum(), y @ y]),)


def _likelihood_classes(fits: list[Tabulated]) -> list[int]:
    """Number the fits alike where their likelihoods compare: those of the same values, as counts or as measurements."""
    known: list[Array] = []
    classes = []
    for fit in fits:
        support = fit.model.family.support
        # Sums tell responses apart in any order of the rows, and under any name.
        signature = np.r_[support.bounded and support.closed, fit.model.problem.rows.reduce(_response_sums)[0]]
        same = [i for i, other in enumerate(known) if np.allclose(signature, other, rtol=1e-10, atol=0)]
        classes.append(same[0] if same else len(known))
        known += [] if same else [signature]
    return classes


def _mark_likelihoods(fits: list[Tabulated], lines: list[list[str]]) -> tuple[list[list[str]], list[str]]:
    """Return the statistics with a letter after each criterion, and a note, if some of them do not compare."""
    criteria = [line for line in lines if line[0] in _LIKELIHOODS]
    shown = [i for i in range(len(fits)) if any(line[i + 1] for line in criteria)]
    classes = dict(zip(shown, _likelihood_classes([fits[i] for i in shown]), strict=True)) if len(shown) > 1 else {}
    if len(set(classes.values())) < 2:
        return lines, []

    def marked(i: int, cell: str) -> str:
        rounds, place = divmod(classes.get(i, 0), len(ascii_lowercase))
        return cell and f"{cell} ({ascii_lowercase[place] * (rounds + 1)})"

    lines = [
        [line[0], *(marked(*pair) for pair in enumerate(line[1:]))] if line in criteria else line for line in lines
    ]
    names = ", ".join(line[0] for line in criteria)
    return lines, [
        f"{names}: compare only within a letter. The fits differ in response, in rows, or in taking it as counts."
    ]


def _notes(fits: dict[str, Tabulated], exps: list[bool], show: str | None, stars: bool, alpha: float) -> list[str]:
    responses = {fit.model.endog_names for fit in fits.values()}
    notes = [f"Dep. Variable: {responses.pop()}."] if len(responses) == 1 else []
    if show and any(map(_has_errors, fits.values())):
        notes.append(
            "Standard errors in parentheses."
            if show == "se"
            else f"{numbers.percent(alpha)} confidence intervals in brackets."
        )
    if stars:
        notes.append(", ".join(f"{'*' * (i + 1)} p < {level}" for i, level in enumerate(_STARS)) + ".")
    remarks = {
        "Coefficients are exponentiated": exps,
        "Penalised, so without standard errors": [not _has_errors(fit) for fit in fits.values()],
        "NOT CONVERGED": [not fit.converged for fit in fits.values()],
    }
    for remark, applies in remarks.items():
        names = [name for name, flag in zip(fits, applies, strict=True) if flag]
        if names:
            notes.append(f"{remark}." if all(applies) else f"{remark}: {', '.join(names)}.")
    return notes


def table(
    results: Any,
    names: Sequence[str] | None = None,
    *,
    show: str | None = "auto",
    exp: bool | Sequence[bool] = False,
    alpha: float = 0.05,
    stars: bool = False,
    digits: int = 4,
    keep: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    derived: Mapping[str, str | Sequence[str | None]] | None = None,
    stats: Sequence[str] | None = None,
    rows: Mapping[str, Any] | None = None,
    title: str = "",
    notes: Sequence[str] = (),
) -> Comparison:
    """Set fits side by side.

    Parameters
    ----------
    results : list or dict of Results
        A dict's keys name the columns. Penalised fits show their coefficients alone.
    names : list of str, optional
        The columns' names. By default, (1), (2) and so on.
    show : {"auto", "se", "ci", None}
        What goes beneath each estimate: by default its standard error, or with `exp` its interval.
    exp : bool or list of bool
        Exponentiate coefficients and their intervals, into rate or odds ratios. Standard errors follow by the
        delta method. Derived rows are left as they are.
    alpha : float
        One less the level of the intervals.
    stars : bool
        Mark p-values below 0.1, 0.05 and 0.01.
    digits : int
        Significant digits. A precise estimate gets as many more as it takes to show its error.
    keep : list of str, optional
        The parameters to show, in this order.
    labels : dict, optional
        Text to show in place of parameters' names.
    derived : dict, optional
        Rows of ``derive``: an expression by name, or a list with an expression or None for each fit.
    stats : list of str, optional
        Any of "nobs", "df_model", "df_resid", "cov_type", "rsquared", "rsquared_adj", "objective", "llf", "aic"
        and "bic". By default "nobs", "rsquared", "aic" and "cov_type", after the responses and the kinds of
        model where those differ. Likelihoods and criteria that do not all compare get a letter for each set that does.
    rows : dict, optional
        Further rows by label: a value for each fit, or a function of a fit.
    title : str
    notes : list of str
        Added beneath the table.

    Returns
    -------
    Comparison
        With ``as_text``, ``as_markdown``, ``as_html``, ``as_latex``, ``as_csv`` and ``to_frame``.

    Examples
    --------
    >>> data = nlinfer.datasets.load("trees")
    >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
    >>> nlinfer.table([nlinfer.ols("Volume ~ Girth", data).fit(), res]).to_frame().shape
    (3, 10)
    """
    check_choice("show", show, ("auto", "se", "ci", None))
    check_choice("digits", digits, range(1, 16))
    check_fraction("alpha", alpha)
    named, labels = _named_fits(results, names), labels or {}
    fits = list(named.values())
    exps = _each("exp", exp, len(fits))
    show = ("ci" if any(exps) else "se") if show == "auto" else show

    coefficients = [_coefficients(fit, flag, alpha) for fit, flag in zip(fits, exps, strict=True)]
    known = list(dict.fromkeys(name for frame in coefficients for name in frame.index))
    keep = known if keep is None else [keep] if isinstance(keep, str) else list(keep)
    for name in (*keep, *labels):
        check_choice("parameter", name, known)
    parts = [(keep, coefficients), (list(derived or {}), _derived(fits, derived or {}, alpha))]

    sections, numeric = [], []
    for order, frames in parts:
        lines = []
        for name in order:
            pairs = [
                _cells(frame.loc[name], _has_errors(fit), show, stars, digits) if name in frame.index else ("", "")
                for fit, frame in zip(fits, frames, strict=True)
            ]
            estimates, beneath = zip(*pairs, strict=True)
            lines.append([str(labels.get(name, name)), *estimates])
            if show and any(beneath):
                lines.append(["", *beneath])
        sections.append(lines)
        numeric.append(pd.concat([frame.reindex(order) for frame in frames], axis=1, keys=list(named)))

    statistics = _statistics(fits, stats, rows or {})
    marked, cautions = _mark_likelihoods(fits, statistics)
    grid = Grid(["", *named], [*sections, marked], "l" + "c" * len(fits))
    notes = [*_notes(named, exps, show, stars, alpha), *cautions, *([notes] if isinstance(notes, str) else notes)]
    return Comparison(title, grid, notes, pd.concat(numeric).rename(index=labels), marked)
