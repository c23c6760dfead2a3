"""The factors after a formula's ``|``, whose levels are numbered but never become columns."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.codes import number_pairs
from nlinfer.core.effects import level_key
from nlinfer.data.columns import number_labels
from nlinfer.data.frame import Table
from nlinfer.errors import FormulaError
from nlinfer.formula.linear.design import Coded, Design
from nlinfer.formula.linear.factors import Factor
from nlinfer.formula.linear.terms import Term, parse_terms


class AbsorbedTerm:
    """A factor, or the combinations of several, with an effect for each level.

    Attributes
    ----------
    levels : Index
        The levels that occur, in order, once they are learned.
    key : frozenset of str
        The same for ``a:b`` as for ``b:a``.
    """

    levels: pd.Index

    def __init__(self, factors: Sequence[Factor]) -> None:
        self.factors, self.label = factors, ":".join(factor.label for factor in factors)
        self.key = frozenset(factor.label for factor in factors)

    def learn(self, table: Table) -> Array:
        """Learn the levels, and return the rows' codes."""
        numbered = [number_labels(factor.label, factor.labels(table)) for factor in self.factors]
        (codes, first), *others = numbered
        parts = [np.arange(len(first))]
        for own, labels in others:
            codes, earlier, last = number_pairs(codes, own, (len(parts[0]), len(labels)))
            parts = [*(part[earlier] for part in parts), last]
        names = [factor.label for factor in self.factors]
        self.levels = (
            pd.MultiIndex([labels for _, labels in numbered], parts, names=names, verify_integrity=False)
            if others
            else first.rename(self.label)
        )
        return codes

    def encode(self, table: Table) -> Array:
        """Return the codes of some rows, or name a level that was not learned."""
        if not len(table.index):
            return np.zeros(0, np.intp)
        columns = [factor.labels(table) for factor in self.factors]
        given = pd.MultiIndex.from_arrays(columns) if len(columns) > 1 else pd.Index(columns[0])
        codes = self.levels.get_indexer(given)
        problem = f"{self.label!r} has a level that the fit did not see"
        table.refuse(codes < 0, given, problem, "It has no effect to predict with, so leave out such rows.")
        return codes


class AbsorbingDesign(Design):
    """A design that is coded as if it had an intercept, whose place the `absorbed` terms take."""

    absorbed: Sequence[AbsorbedTerm]

    @classmethod
    def beside(cls, design: Design, text: str, columns: Collection[str], scope: Mapping[str, Any]) -> AbsorbingDesign:
        """Return a design that is not yet learned, with the terms in `text` absorbed."""
        regressors: list[Term] = [term for term in design.blocks[0] if term]
        _, terms, codes = parse_terms(text)
        if not regressors or not any(terms):
            raise FormulaError("'|' needs a regressor before it and a factor after it, as in 'y ~ x | firm'.")
        absorbing = cls([[(), *regressors]], design.factors)
        absorbing.absorbed = [
            AbsorbedTerm([Factor(label, codes[label], columns, scope) for label in term]) for term in terms if term
        ]
        return absorbing

    @property
    def inputs(self) -> list[str]:
        absorbed = (name for term in self.absorbed for factor in term.factors for name in factor.inputs)
        return list(dict.fromkeys([*self.variables, *absorbed]))

    @property
    def ids(self) -> set[str]:
        computed = (name for term in self.absorbed for factor in term.factors if factor.code for name in factor.inputs)
        return set(self.inputs) - {*self.variables, *computed}

    def needs(self, name: str) -> bool:
        return super().needs(name) or any(name in factor.inputs for term in self.absorbed for factor in term.factors)

    def learn(self, table: Table) -> Coded:
        values = super().learn(table).values
        self.names, self._subterms = self.names[1:], self._subterms[1:]
        self.terms = [{term: slice(at.start - 1, at.stop - 1) for term, at in self.terms[0].items() if at.start}]
        if not self.names:
            raise FormulaError("the terms before '|' have no coefficient to estimate. Add a regressor that varies.")
        extras = {level_key(k): term.learn(table) for k, term in enumerate(self.absorbed)}
        return Coded(values, self._subterms, (len(self.names), len(table.index)), extras)

    def encode(self, table: Table) -> Coded:
        extras = {level_key(k): term.encode(table) for k, term in enumerate(self.absorbed)}
        return replace(super().encode(table), extras=extras)
