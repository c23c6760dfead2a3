"""What every model shares: its two ways of being made, and its data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeVar

from numpy.typing import ArrayLike

from nlinfer.data.frame import Data, is_dask
from nlinfer.errors import InputError, check_choice
from nlinfer.families.support import REAL, Support
from nlinfer.models.inputs import ArrayInputs, FormulaInputs, Inputs, RowOptions, caller_scope
from nlinfer.models.mixed import with_random_effects
from nlinfer.samples.sample import Sample
from nlinfer.samples.specification import Specification

M = TypeVar("M", bound="BaseModel")


class BaseModel(ABC):
    """A model of a response, made from arrays, or by `from_formula`.

    Attributes
    ----------
    formula : str or None
    endog_names : str
        The response's name.
    sample : Sample
        The rows that it fits.
    """

    title: ClassVar[str]
    #: Whether its random effects come as ``random=``, and not as terms of its formula.
    takes_random: ClassVar[bool] = False
    #: The per-row arguments that it takes.
    roles: ClassVar[tuple[str, ...]] = ("weights", "freq_weights", "subset")

    formula: str | None
    endog_names: str
    sample: Sample

    def __init__(self, endog: ArrayLike, exog: ArrayLike, **options: Any) -> None:
        self._create(ArrayInputs(endog, exog), options)

    @classmethod
    def from_formula(cls: type[M], formula: str, data: Data, **options: Any) -> M:
        """Make the model from a formula and a table of data, as its function does.

        Parameters
        ----------
        formula : str
            The response, ``~``, and the terms.
        data : DataFrame, dict of arrays, polars or Arrow table, or Dask DataFrame
        **options
            The keywords of its function, such as `nlinfer.ols`.

        Returns
        -------
        model

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> nlinfer.OLS.from_formula("Volume ~ Girth", data)
        <OLS: Volume ~ Girth, 31 rows>
        """
        if not isinstance(formula, str):
            raise InputError(
                f"the formula must be text, such as 'y ~ x'; for arrays, call {cls.__name__}(endog, exog)."
            )
        model, inputs = cls.__new__(cls), FormulaInputs(formula, caller_scope(), data)
        if mixed := with_random_effects(model, inputs, options):
            return mixed  # type: ignore[return-value]
        model._create(inputs, options)
        return model

    def _create(self, inputs: Inputs, options: dict[str, Any]) -> None:
        valid = [*(self._build.__kwdefaults__ or ()), *self.roles, "missing"]
        for keyword in options:
            check_choice("keyword", keyword, valid)
        given = {role: value for role in self.roles if (value := options.pop(role, None)) is not None}
        self.formula = inputs.formula
        self._build(inputs, RowOptions(given, options.pop("missing", "drop")), **options)

    @abstractmethod
    def _build(self, inputs: Inputs, rows: RowOptions) -> None:
        """Check the model's own options, which a subclass adds as keywords, and `_read` the data."""

    def _read(self, specification: Specification, data: Data, rows: RowOptions, support: Support = REAL) -> None:
        if is_dask(data):
            from nlinfer.samples.partitioned import PartitionedSample

            self.sample = PartitionedSample(specification, data, rows.per_row, support, rows.missing)
        else:
            self.sample = Sample.learn(specification, data, rows.per_row, support, rows.missing)
        self.endog_names = self.sample.reader.response.label

    @property
    def description(self) -> str:
        """What tells this model from others of the same data."""
        return self.formula or self.endog_names

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.description}, {self.sample.rows.count:,} rows>"
