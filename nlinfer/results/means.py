"""Adjusted means, which are predictive margins (Graubard and Korn 1999), and their pairwise contrasts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.rows import Block, LocalRows, Rows, row_weights
from nlinfer.core.threads import serial_blas
from nlinfer.data.columns import Column
from nlinfer.data.frame import PerRow
from nlinfer.errors import InputError, check_choice
from nlinfer.families.base import Family
from nlinfer.inference.covariance.base import Covariance
from nlinfer.inference.hypotheses.multiplicity import PVALUE_METHODS, MaxT, adjusted_pvalues
from nlinfer.inference.prediction import mean_band, weighted_total
from nlinfer.report.plots.means import plot_means
from nlinfer.report.summary import exponentiated
from nlinfer.results.coefficients import ENDS, delta_frame
from nlinfer.results.fit import Fit
from nlinfer.samples.grid import ReferenceGrid
from nlinfer.samples.roles import ROLES, column_key
from nlinfer.samples.sample import Sample

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: A number with more values than this is a measurement, whose means are wanted at chosen values.
_MOST_VALUES = 20


class Means:
    """The mean response with every fitted row set to each level of a factor in turn.

    Attributes
    ----------
    estimate : Series
        Indexed by level, or by group and level.
    """

    def __init__(self, index: pd.Index, totals: Array, covariance: Covariance, family: Family, response: str) -> None:
        """Each row of `totals` is a mean, followed by its gradient in the parameters of `covariance`."""
        self._values, self._jacobian = totals[:, 0], totals[:, 1:]
        self._index, self._covariance, self._family, self._response = index, covariance, family, response
        self.estimate = self.to_frame()["estimate"]

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the means, with intervals that are formed before the link and so stay in range.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        DataFrame
            With the columns of ``Results.to_frame``.

        Examples
        --------
        >>> data = nlinfer.datasets.load("birthwt")
        >>> means = nlinfer.logit("low ~ C(race) + lwt", data).fit().means("race")
        >>> means.to_frame().estimate.round(2).tolist()
        [0.25, 0.48, 0.34]
        """
        frame = delta_frame(self._covariance, self._index, self._values, self._jacobian, alpha)
        link, errors = self._family.link, frame["std_error"].to_numpy()
        df = np.where(errors == 0, np.inf, self._covariance.df(self._jacobian)[0])
        with np.errstate(all="ignore"):
            eta = link.predictor(self._values)
            band = mean_band(self._family, eta, errors / np.abs(link.mean_and_slope(eta)[1]), df, alpha)
        frame[ENDS] = np.column_stack(band[2:])
        return frame

    def pairwise(
        self, ratio: bool = False, adjust: str | None = "holm", versus: Hashable = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Compare the levels in pairs: the later against the earlier, or each against a control.

        With groups, the comparisons and their adjustment are within each.

        Parameters
        ----------
        ratio : bool
            Give ratios, which are tested and bounded on the log scale, in place of differences.
        adjust : str or None
            "max_t" is Tukey's method, or with `versus` Dunnett's, and makes the intervals simultaneous too.
            Other names, such as "holm", "bonferroni" and "fdr_bh", go to statsmodels' ``multipletests``.
        versus : level, optional
            The control.
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        DataFrame
            The columns of ``Results.to_frame``, whose pvalue is unadjusted, and then adjusted.

        References
        ----------
        Hothorn, T., Bretz, F. and Westfall, P. (2008). Simultaneous inference in general parametric models.
        Biometrical Journal 50, 346-363.

        Examples
        --------
        >>> data = nlinfer.datasets.load("birthwt")
        >>> means = nlinfer.logit("low ~ C(race) + lwt", data).fit().means("race")
        >>> means.pairwise(ratio=True).estimate.round(2).to_dict()
        {'2 / 1': 1.95, '3 / 1': 1.39, '3 / 2': 0.71}
        """
        check_choice("adjust", adjust, (*PVALUE_METHODS, "max_t", None))
        levels = self._index.unique(-1).tolist()
        pairs = _pairs(levels, versus)
        values, jacobian = self._logs() if ratio else (self._values, self._jacobian)
        later, earlier = np.array(pairs).T
        labels = pd.Index(
            [f"{levels[b]} {'/' if ratio else '-'} {levels[a]}" for b, a in pairs], name=self._index.names[-1]
        )
        frames = []
        for first in range(0, len(values), len(levels)):
            differences = (part[first + later] - part[first + earlier] for part in (values, jacobian))
            frames.append(self._family_of_tests(labels, *differences, adjust=adjust, alpha=alpha))
        frame = frames[0] if self._index.nlevels == 1 else pd.concat(frames, keys=self._index.unique(0))
        return exponentiated(frame) if ratio else frame

    def _logs(self) -> tuple[Array, Array]:
        if (self._values <= 0).any():
            level = self._index[self._values <= 0].tolist()[0]
            raise InputError(f"a ratio needs positive means, and that of {level!r} is not. Compare differences.")
        return np.log(self._values), self._jacobian / self._values[:, None]

    def _family_of_tests(
        self, labels: pd.Index, values: Array, jacobian: Array, *, adjust: str | None, alpha: float
    ) -> pd.DataFrame:
        frame = delta_frame(self._covariance, labels, values, jacobian, alpha)
        pvalues = frame["pvalue"].to_numpy()
        if adjust != "max_t":
            return frame.assign(adjusted=pvalues if adjust is None else adjusted_pvalues(pvalues, adjust))
        frame["adjusted"], known = np.nan, np.isfinite(pvalues)
        if known.any():
            law, df = MaxT(self._covariance.of(jacobian[known])[0]), self._covariance.df(jacobian[known])[0]
            margin = law.critical_values(df, alpha) * frame["std_error"].to_numpy()[known]
            frame.loc[known, "adjusted"] = law.pvalues(frame["statistic"].to_numpy()[known], df)
            frame.loc[known, ENDS] = values[known, None] + np.outer(margin, [-1, 1])
        return frame

    def plot(self, alpha: float = 0.05, *, ax: Axes | None = None) -> Figure:
        """Draw each mean with its interval.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        ax : matplotlib Axes, optional

        Returns
        -------
        matplotlib Figure

        Examples
        --------
        >>> data = nlinfer.datasets.load("birthwt")
        >>> means = nlinfer.logit("low ~ C(race) + lwt", data).fit().means("race")
        >>> figure = means.plot()
        """
        return plot_means(self.to_frame(alpha), self._response, alpha, ax)

    def __repr__(self) -> str:
        table = self.to_frame().drop(columns=["statistic", "pvalue"]).to_string(float_format="{:.4g}".format)
        return f"Adjusted means of {self._response}, with 95% intervals\n{table}"


def _pairs(levels: list[Any], versus: Hashable) -> list[tuple[int, int]]:
    """Return the positions of each comparison's two levels."""
    if len(levels) < 2:
        raise InputError("there is only one level, so there is nothing to compare.")
    if versus is None:
        return [(later, earlier) for earlier, later in itertools.combinations(range(len(levels)), 2)]
    check_choice("level in versus=", versus, levels)
    return [(other, levels.index(versus)) for other in range(len(levels)) if levels[other] != versus]


def _levels(grid: ReferenceGrid, factor: str, chosen: Any) -> list[Any]:
    if chosen is not None:
        return list(dict.fromkeys(np.atleast_1d(np.asarray(chosen, object)).tolist()))
    if levels := grid.levels(factor):
        return levels
    values = grid.distinct(factor)
    if len(values) > _MOST_VALUES:
        raise InputError(f"{factor!r} is continuous, so choose its values, as in at={{{factor!r}: [..., ...]}}.")
    return values


def _held(sample: Sample, grid: ReferenceGrid, at: Mapping[str, Any]) -> dict[str, Column]:
    """Return the columns that `at` sets: variables, and an exposure or an offset by its role or its column."""
    keys = {name: name for name in grid.variables}
    for role, source in sample.sources.items():
        if role in ROLES and ROLES[role].moves_mean:
            keys = {role: column_key(role), source or role: column_key(role), **keys}
    for name, value in at.items():
        check_choice("variable in at=", name, keys)
        if np.ndim(value) or pd.isna(value):
            raise InputError(f"at needs one value of {name!r}. Call means once for each.")
    return {keys[name]: grid.filled(name, value) for name, value in at.items()}


def _average(total: Callable[[Rows], Array], block: Block, positions: Array | None) -> Array:
    if positions is not None:
        block = block.map(lambda values: values[positions], lambda x: x.take(positions))
    weights = row_weights(block)
    return total(LocalRows(block._replace(weights=weights / weights.sum())))


def adjusted_totals(
    sample: Sample, total: Callable[[Rows], Array], factor: str, by: PerRow, at: Mapping[str, Any] | None
) -> tuple[pd.Index, Array]:
    """Return the labels of the means, and for each what `total` makes of rows whose weights sum to one."""
    grid, at = ReferenceGrid(sample), dict(at or {})
    check_choice("variable", factor, grid.variables)
    if isinstance(by, str) and by == factor:
        raise InputError(f"by= must be another variable than {factor!r}, whose levels every row takes in turn.")
    levels = _levels(grid, factor, at.pop(factor, None))
    held, index = _held(sample, grid, at), pd.Index(levels, name=factor)
    groups: Sequence[Array | None] = [None]
    if by is not None:
        codes, labels = sample.labels("by", by)
        groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        index = pd.MultiIndex.from_product([labels.rename(labels.name or "group"), index])
    totals = []
    with serial_blas():
        for level in levels:
            block = grid.block({**held, factor: grid.filled(factor, level)})
            totals.append([_average(total, block, positions) for positions in groups])
    return index, np.swapaxes(totals, 0, 1).reshape(len(index), -1)


def means_of(fit: Fit, factor: str, by: PerRow, at: Mapping[str, Any] | None) -> Means:
    """Return a fit's adjusted means."""
    index, totals = adjusted_totals(fit.model.sample, partial(weighted_total, fit.estimate, log=False), factor, by, at)
    return Means(index, totals, fit.covariance, fit.family, fit.model.endog_names)
