"""The groups of a model with random effects, and the columns of those effects, for fitted and new rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.data.frame import Frame
from nlinfer.errors import DataError, FormulaError
from nlinfer.families.support import REAL
from nlinfer.formula.linear.design import Design
from nlinfer.formula.linear.factors import Factor
from nlinfer.formula.linear.terms import parse_terms
from nlinfer.samples.sample import Sample

#: A sample has a response. This column of zeros stands for one.
_NO_RESPONSE = "(no response)"


@dataclass(frozen=True)
class _EffectsFormula:
    """The `Specification` of the effects' columns: a block of the design for each random term."""

    texts: Sequence[str]
    scope: Mapping[str, Any]

    def resolve(self, columns: Collection[str]) -> tuple[Factor, Design]:
        blocks, own = [], [name for name in columns if name != _NO_RESPONSE]
        factors: dict[str, Factor] = {}
        for text in self.texts:
            _, terms, codes = parse_terms(f"~ {text}")
            if not terms:
                raise FormulaError(f"the random term with {text!r} has no effects. Write (1 | g) for an intercept.")
            blocks.append(terms)
            factors |= Design.from_terms(terms, codes, own, self.scope).factors
        return Factor(_NO_RESPONSE, _NO_RESPONSE, columns, {}, numeric=True), Design(blocks, factors)


def used_rows(sample: Sample, count: int) -> Array:
    """Mark a sample's rows among the `count` that it was read from."""
    marks = np.zeros(count, bool)
    marks[slice(None) if sample._positions is None else sample._positions] = True
    return marks


class Grouping:
    """The column `name` and the effects' `terms`, on those of the `wanted` rows that have them.

    Attributes
    ----------
    sample : Sample
        Its design is the effects' columns. A curve has none.
    codes : ndarray, (n,)
    labels : Index
    """

    def __init__(
        self, name: str, terms: Sequence[str], scope: Mapping[str, Any], frame: Frame, wanted: Array, missing: str
    ) -> None:
        frame = frame.assign({_NO_RESPONSE: np.zeros(len(frame))})
        per_row = {"group": name} if wanted.all() else {"group": name, "subset": wanted}
        self.name, self.sample = name, Sample.learn(_EffectsFormula(terms, scope), frame, per_row, REAL, missing)
        self.codes, self.labels = self.sample.labels("group", name)
        if len(self.labels) < 2:
            raise DataError(
                f"every fitted row is in the one group {self.labels.tolist()[0]!r} of {name!r}, and a variance between "
                "groups needs several. Leave out the random effects."
            )

    def columns(self, frame: Frame | None = None) -> Array:
        """Return the effects' columns, ``(q, n)``, at the fitted rows or at new ones; NaN where an input is missing."""
        if frame is None:
            return self.sample.rows.whole().x
        found = np.full((len(self.sample.reader.design.names), len(frame)), np.nan)
        if len(found):
            new = self.sample.new_rows(frame, {})
            found[:, slice(None) if new.positions is None else new.positions] = new.rows.whole().x
        return found

    def codes_of(self, frame: Frame) -> Array:
        """Return the code of each new row's group; -1 if it is absent or was not fitted."""
        if self.name not in frame.names:
            return np.full(len(frame), -1)
        column = frame.read([self.name])[self.name]
        values = pd.Index(np.asarray(column.values))
        present = np.ones(len(values), bool) if column.missing is None else ~column.missing
        codes = np.where(present, self.labels.get_indexer(values), -1)
        unseen = values[present & (codes < 0)].unique()
        disguised = unseen[unseen.astype(str).isin(self.labels.astype(str))]
        if len(disguised):
            raise DataError(
                f"{self.name!r} has the label {disguised.tolist()[0]!r}, which the fitted data hold as another type. "
                "Give the column the same type as there."
            )
        return codes
