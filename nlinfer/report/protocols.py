"""What a report needs to know of a model and of its fit. `results` and `models` meet these, and are never imported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol

import pandas as pd

from nlinfer.core.problem import Problem
from nlinfer.data.frame import Data, PerRow
from nlinfer.families.base import Family
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.intervals.methods import IntervalMethod
from nlinfer.samples.sample import Sample


class Described(Protocol):
    """Any model."""

    title: ClassVar[str]
    formula: str | None
    endog_names: str
    sample: Sample

    @property
    def description(self) -> str:
        """What tells this model from others of the same data."""


class Parametric(Described, Protocol):
    """A model with coefficients."""

    problem: Problem
    exog_names: list[str]
    terms: dict[str, slice]
    convex: bool

    @property
    def family(self) -> Family:
        """Its family, before anything is learned from the data."""

    @property
    def labels(self) -> pd.Index:
        """The parameters' names, as an index."""

    @property
    def intervals(self) -> IntervalMethod:
        """How its default intervals are found."""

    def facts(self) -> dict[str, object]:
        """Return the settings that a summary shows."""

    def fitted_equation(self, params: pd.Series) -> str:
        """Write the equation with `params` put in."""


class Predicting(Protocol):
    """Any fit."""

    @property
    def model(self) -> Described: ...

    def predict(self, exog: Data = None, *, exposure: PerRow = None, offset: PerRow = None) -> pd.Series: ...


class Tabulated(Protocol):
    """A fit with coefficients, with or without their errors."""

    @property
    def model(self) -> Parametric: ...

    @property
    def params(self) -> pd.Series: ...

    @property
    def converged(self) -> bool: ...


class RowMeasures(Protocol):
    """The influence of each row."""

    def summary_frame(self) -> pd.DataFrame: ...


class Inferred(Tabulated, Protocol):
    """A fit with errors."""

    method: str
    notes: list[str]
    covariance: FitCovariance

    @property
    def bse(self) -> pd.Series: ...

    @property
    def df_inference(self) -> pd.Series: ...

    @property
    def fittedvalues(self) -> pd.Series: ...

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame: ...

    def derive(self, *texts: str | Mapping[str, str], alpha: float = 0.05) -> pd.DataFrame: ...

    def profile(self, names: str | Sequence[str] | None = None, alpha: float = 0.05) -> pd.DataFrame: ...

    def get_influence(self) -> RowMeasures: ...
