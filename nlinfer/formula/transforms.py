"""What a formula may call without an import."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
import patsy.builtins
from patsy import stateful_transform

from nlinfer.core import Array
from nlinfer.errors import FormulaError


def _recurrence(nodes: Array, masses: Array, count: int) -> tuple[Array, Array]:
    """Return the three-term recurrence of the first `count` orthonormal polynomials (Stieltjes)."""
    centres, norms = np.empty(count), np.empty(count)
    previous, current = np.zeros_like(nodes), np.ones_like(nodes)
    for k in range(count):
        norms[k] = np.sqrt(masses @ current**2)
        current = current / norms[k]
        centres[k] = masses @ (nodes * current**2)
        previous, current = current, (nodes - centres[k]) * current - norms[k] * previous
    return centres, norms


class Poly:
    """Polynomials up to a total `degree` in one or several variables, orthonormal in each, as in R."""

    def __init__(self) -> None:
        self.degree, self.raw = 1, False
        self.origins: list[float] = []
        self.seen: list[list[tuple[Array, Array]]] = []
        self.recurrences: list[tuple[Array, Array]] = []

    @staticmethod
    def _arguments(args: tuple[Any, ...], degree: Any) -> tuple[list[Array], int]:
        if degree is None and len(args) > 1 and np.ndim(args[-1]) == 0:
            *args, degree = args  # type: ignore[assignment]
        if not isinstance(degree, (int, np.integer)) or degree < 1:
            raise FormulaError(f"poly needs a whole degree of at least 1, as in poly(x, degree=2); got {degree!r}.")
        return [np.asarray(x, float) for x in args], int(degree)

    def memorize_chunk(self, *args: Any, degree: int | None = None, raw: bool = False) -> None:
        variables, self.degree = self._arguments(args, degree)
        self.raw = raw
        if raw or not len(variables[0]):
            return
        self.origins = self.origins or [x[0] for x in variables]
        self.seen.append([self._summarize(x - origin) for x, origin in zip(variables, self.origins, strict=True)])

    def _summarize(self, x: Array) -> tuple[Array, Array]:
        """Return a few weighted nodes with the same moments as `x`: its Gauss quadrature rule."""
        nodes, masses = np.unique(x, return_counts=True)
        if len(nodes) <= 1000 + self.degree:
            return nodes, masses
        centres, norms = _recurrence(nodes, masses, self.degree + 1)
        nodes, vectors = np.linalg.eigh(np.diag(centres) + np.diag(norms[1:], -1))
        return nodes, len(x) * vectors[0] ** 2

    def memorize_finish(self) -> None:
        for chunks in zip(*self.seen, strict=True):
            nodes, masses = np.concatenate(chunks, axis=1)
            distinct = len(np.unique(nodes))
            if distinct <= self.degree:
                raise FormulaError(
                    f"poly of degree {self.degree} needs more than {self.degree} distinct values, but a variable "
                    f"has {distinct}. Lower the degree."
                )
            self.recurrences.append(_recurrence(nodes, masses, self.degree + 1))
        self.seen = []

    def _basis(self, which: int, x: Array) -> list[Array]:
        if self.raw:
            return [x**k for k in range(1, self.degree + 1)]
        centres, norms = self.recurrences[which]
        x = x - self.origins[which]
        basis = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
        for k in range(self.degree):
            basis.append(((x - centres[k]) * basis[-1] - norms[k] * basis[-2]) / norms[k + 1])
        return basis[2:]

    def transform(self, *args: Any, degree: int | None = None, raw: bool = False) -> Array:
        bases = [self._basis(i, x) for i, x in enumerate(self._arguments(args, degree)[0])]
        columns = [
            np.prod([bases[i][picks.count(i) - 1] for i in sorted(set(picks))], axis=0)
            for total in range(1, self.degree + 1)
            for picks in itertools.combinations_with_replacement(range(len(bases)), total)
        ]
        return np.array(columns).T


class Labelled(NamedTuple):
    """What ``C(...)`` returns: values to be treated as a factor."""

    data: Any
    contrast: Any = None
    levels: Any = None


NAMESPACE: dict[str, Any] = {
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **{
        name: getattr(np, name)
        for name in ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "sin", "cos", "tan", "pi")
    },
    "np": np,
    "C": Labelled,
    "poly": stateful_transform(Poly),
}
