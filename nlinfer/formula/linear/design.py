"""A design: patsy parses a formula and codes its terms, and the columns are filled here."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import patsy

from nlinfer.core import Array
from nlinfer.core.rows import select
from nlinfer.data.frame import Table
from nlinfer.errors import FormulaError
from nlinfer.formula.linear.factors import Factor
from nlinfer.formula.linear.terms import Term
from nlinfer.formula.linear.transforms import check_width

#: Columns that are products of factors: each factor's label, and its contrasts ``(width, levels)`` if it has any.
Subterm = tuple[tuple[str, Array | None], ...]

_ONE = np.ones((1, 1))


class _Basis:
    """Codes a basis that spans the constant as dummies are coded: beside a constant, it loses its first column."""

    def code_with_intercept(self, levels: Sequence[int]) -> patsy.ContrastMatrix:
        return patsy.ContrastMatrix(np.eye(len(levels)), [f"[{i}]" for i in levels])

    def code_without_intercept(self, levels: Sequence[int]) -> patsy.ContrastMatrix:
        return patsy.ContrastMatrix(np.eye(len(levels))[:, 1:], [f"[{i}]" for i in levels[1:]])


@dataclass(frozen=True)
class _Shape:
    """A factor as patsy's coding needs it: one row of the right kind, in place of the data."""

    label: str
    width: int
    levels: tuple[Any, ...] | None
    spelling: str  # levels that are equal, such as 1 and True, are still named differently
    contrast: tuple[Any]
    origin = None

    @classmethod
    def of(cls, label: str, factor: Factor) -> _Shape:
        if factor.spans_constant:
            return cls(label, factor.width, tuple(range(factor.width)), "basis", (_Basis,))
        return cls(label, factor.width, factor.levels, repr(factor.levels), (factor.contrast,))

    def __hash__(self) -> int:
        return hash((self.label, self.width, self.spelling))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Shape)
            and self.contrast[0] is other.contrast[0]
            and (self.label, self.width, self.spelling) == (other.label, other.width, other.spelling)
        )

    def name(self) -> str:
        return self.label

    def memorize_passes_needed(self, state: Any, environment: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        if self.levels is None:
            return np.zeros((1, self.width))
        return patsy.builtins.C(np.array(self.levels[:1], dtype=object), self.contrast[0], self.levels)


def _check_size(terms: tuple[tuple[_Shape, ...], ...]) -> None:
    """Refuse too many columns before patsy names them all."""
    least = 0
    for term in terms:
        least += math.prod(max(len(shape.levels) - 1, 1) if shape.levels else shape.width for shape in term)
        subterms = 2 ** sum(shape.levels is not None for shape in term)
        check_width(f"the design, with {':'.join(shape.label for shape in term)},", max(least, subterms))


@lru_cache(maxsize=32)
def _code(terms: tuple[tuple[_Shape, ...], ...]) -> tuple[list[str], dict[str, slice], list[Subterm]]:
    _check_size(terms)
    try:
        (info,) = patsy.design_matrix_builders(
            [[patsy.Term(term) for term in terms]], lambda: iter([{}]), patsy.EvalEnvironment([])
        )
    except (patsy.PatsyError, ValueError, TypeError) as error:
        raise FormulaError(f"cannot code the formula's terms: {error}") from None
    check_width("the design", len(info.column_names))
    subterms = [
        tuple(
            (f.label, sub.contrast_matrices[f].matrix.T.copy() if f in sub.contrast_matrices else None)
            for f in sub.factors
        )
        for coding in info.term_codings.values()
        for sub in coding
    ]
    return info.column_names, dict(info.term_name_slices), subterms


@dataclass(frozen=True)
class Coded:
    """A design matrix, ``(k, n)``, whose factors stay as codes until ``coded[..., rows]`` needs their columns.

    Its `extras` are values for each row that the mean reads but that are no columns. They become a block's extras.
    """

    values: dict[str, Array]
    subterms: list[Subterm]
    shape: tuple[int, int]
    extras: Mapping[str, Array] = field(default_factory=dict)
    ndim = 2

    def take(self, positions: Array) -> Coded:
        """Select rows, and keep them coded."""
        values = {label: select(part, positions) for label, part in self.values.items()}
        return Coded(values, self.subterms, (self.shape[0], len(positions)))

    def around(self, column: int) -> tuple[Array, Array, Coded]:
        """Return the codes and contrasts of the factor that starts at `column`, and the rest but for an intercept."""
        widths = [math.prod(len(self.values[label] if c is None else c) for label, c in own) for own in self.subterms]
        at = next(i for i, width in enumerate(widths) if width and sum(widths[:i]) == column)
        ((label, contrasts),) = self.subterms[at]
        rest = [i for i, subterm in enumerate(self.subterms) if subterm and i != at]
        others = Coded(self.values, [self.subterms[i] for i in rest], (sum(widths[i] for i in rest), self.shape[1]))
        return self.values[label].astype(np.intp), np.asarray(contrasts), others

    def __getitem__(self, key: tuple[Any, slice | Array]) -> Array:
        rows = key[1]
        count = len(range(self.shape[1])[rows] if isinstance(rows, slice) else rows)
        matrix, start = np.empty((self.shape[0], count)), 0
        for subterm in self.subterms:
            parts = [(select(self.values[label], rows), contrasts) for label, contrasts in subterm]
            start += _fill(matrix[start:], parts)
        return matrix


def _are_dummies(contrasts: Array | None) -> bool:
    """Whether each level has a one in at most one column, and zeros in the others."""
    return contrasts is not None and np.array_equal(contrasts, contrasts != 0) and contrasts.sum(0).max() == 1


def _fill(matrix: Array, parts: list[tuple[Array, Array | None]]) -> int:
    """Write the products of factors' values, each with any contrasts, at the top of `matrix`; return their number."""
    if len(parts) == 1 and parts[0][0].ndim == 1:
        codes, contrasts = parts[0]
        if contrasts is not None and len(contrasts) > 4 and _are_dummies(contrasts):
            matrix[: len(contrasts)] = 0
            matrix[contrasts.argmax(0).take(codes), np.arange(len(codes))] = contrasts.sum(0).take(codes)
            return len(contrasts)
    product = _ONE
    for part, contrasts in parts:
        if contrasts is not None:
            part = contrasts.take(part, axis=1) if part.ndim == 1 else contrasts @ part
        if product is not _ONE:
            part = np.multiply(part[:, None], product, dtype=float).reshape(len(part) * len(product), part.shape[-1])
        product = part
    matrix[: len(product)] = product
    return len(product)


class Design:
    """Everything needed to turn rows of data into columns of numbers, for fitting and prediction alike.

    Parameters
    ----------
    blocks : sequence of list of Term
        Each list is coded on its own, as the right side of a formula, and their columns are stacked.
    factors : dict of Factor
        By label.

    Attributes
    ----------
    names : list of str
        The columns' names, once learned.
    terms : list of dict of slice
        For each block, the columns of each of its terms.
    """

    def __init__(self, blocks: Sequence[list[Term]], factors: dict[str, Factor]) -> None:
        self.blocks, self.factors = blocks, factors
        self.names: list[str] = []
        self.terms: list[dict[str, slice]] = []
        self._subterms: list[Subterm] = []

    @classmethod
    def from_terms(
        cls, terms: list[Term], codes: Mapping[str, str], columns: Collection[str], scope: Mapping[str, Any]
    ) -> Design:
        """Return the design of the right side of a parsed formula."""
        labels = dict.fromkeys(label for term in terms for label in term)
        return cls([terms], {label: Factor(label, codes[label], columns, scope) for label in labels})

    @property
    def variables(self) -> list[str]:
        """The columns of data that its own columns are made from."""
        return list(dict.fromkeys(name for factor in self.factors.values() for name in factor.inputs))

    @property
    def inputs(self) -> list[str]:
        """The columns of data that it reads."""
        return self.variables

    @property
    def ids(self) -> set[str]:
        """Those of the `inputs` that only label levels, and enter no arithmetic."""
        return set()

    def needs(self, name: str) -> bool:
        """Whether new rows must have one of the `inputs`."""
        return any(name in factor.inputs and not factor.optional for factor in self.factors.values())

    @property
    def dummies(self) -> range:
        """The widest run of columns that are one factor's dummies."""
        found, start = range(0), 0
        for subterm in self._subterms:
            width = math.prod(self.factors[label].width if c is None else len(c) for label, c in subterm)
            factor = len(subterm) == 1 and self.factors[subterm[0][0]].levels is not None
            if factor and width > len(found) and _are_dummies(subterm[0][1]):
                found = range(start, start + width)
            start += width
        return found

    def learn(self, table: Table) -> Coded:
        """Learn the factors' levels and the coding of the terms, and return the design matrix of the same rows."""
        values, shapes = {}, {}
        for label, factor in self.factors.items():
            values[label], shapes[label] = factor.learn(table), _Shape.of(label, factor)
            factor.contrast = None  # patsy's contrast objects do not pickle, and the coding below holds them
        for terms in self.blocks:
            names, slices, subterms = _code(tuple(tuple(shapes[label] for label in term) for term in terms))
            start = len(self.names)
            self.terms.append({term: slice(start + at.start, start + at.stop) for term, at in slices.items()})
            self.names += names
            self._subterms += subterms
        return Coded(values, self._subterms, (len(self.names), len(table.index)))

    def encode(self, table: Table) -> Coded:
        """Return the design matrix of complete rows."""
        values = {label: factor.values(table) for label, factor in self.factors.items()}
        return Coded(values, self._subterms, (len(self.names), len(table.index)))
