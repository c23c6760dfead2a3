"""What a formula may call without an import."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import patsy.builtins
from patsy import stateful_transform

from nlinfer.core import Array
from nlinfer.data.columns import is_time
from nlinfer.errors import FormulaError
from nlinfer.formula.linear.patsy_internals import BS, CC, CR, TE, spline_knots

#: The most columns in a design. Their Gram matrix takes 200 MB, and a fit holds several of that size.
MAX_COLUMNS = 5000
#: The most numbers in one basis, which is held whole: 8 GB.
MAX_CELLS = 10**9


def check_width(what: str, width: int, rows: int = 1) -> None:
    """Refuse a design that is too large, before its memory is taken."""
    if width > MAX_COLUMNS or width * rows > MAX_CELLS:
        limit = min(MAX_COLUMNS, MAX_CELLS // rows)
        size = f"{width:,}" if width < 10**15 else "more than 1e15"
        raise FormulaError(
            f"{what} is too large: it would make {size} columns, and the limit is {limit:,}. "
            "Use a lower degree, fewer interactions or fewer levels."
        )


def _floats(x: Any) -> Array:
    if hasattr(x, "dtype") and is_time(x.dtype):  # as numbers, their unit would depend on how they were stored
        raise TypeError("dates and durations have no one unit. Make a column of numbers, such as days since a start.")
    return np.asarray(x, float)


class Standardize:
    """Subtract the fitted rows' mean, and divide by their standard deviation."""

    def memorize_chunk(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> None:
        x = _floats(x)
        self.count, self.mean = len(x), x[0] + (x - x[0]).mean(0)
        self.squares = ((x - self.mean) ** 2).sum(0)

    def merge(self, other: Standardize) -> None:
        """Take in what another learned from other rows."""
        gap, fraction = other.mean - self.mean, other.count / (self.count + other.count)
        self.squares = self.squares + other.squares + gap**2 * self.count * fraction
        self.count, self.mean = self.count + other.count, self.mean + gap * fraction

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> Array:
        if rescale and not np.all(self.squares):
            raise ValueError("it is the same in every row, so it has no spread to divide by. Drop the term.")
        x = _floats(x) - self.mean if center else _floats(x)
        return x / np.sqrt(self.squares / (self.count - ddof)) if rescale else x


class Center(Standardize):
    """Subtract the fitted rows' mean."""

    def transform(self, x: Any) -> Array:  # type: ignore[override]
        return super().transform(x, rescale=False)


class FrozenSummary:
    """Keep a summary such as ``x.mean()`` at its value in the fitted rows."""

    def memorize_chunk(self, value: Any) -> None:
        self.value = value if np.ndim(value) == 0 else None

    def memorize_finish(self) -> None:
        pass

    def transform(self, value: Any) -> Any:
        return value if self.value is None else self.value


class _Spline:
    """Checks the arguments of one of patsy's splines."""

    def memorize_chunk(self, x: Any, df: Any = None, *args: Any, **keywords: Any) -> None:
        check_width("the spline", df or 0, len(x))
        super().memorize_chunk(_floats(x), df, *args, **keywords)  # type: ignore[misc]


class BSpline(_Spline, BS):
    """patsy's B-spline basis, whose end pieces continue beyond the knots, as in R."""

    def transform(
        self,
        x: Any,
        df: Any = None,
        knots: Any = None,
        degree: int = 3,
        include_intercept: bool = False,
        *_: Any,
        **bounds: Any,
    ) -> Array:
        from scipy import interpolate

        # Tied data can put an inner knot on a bound, which would leave an empty piece to continue.
        every, degree = spline_knots(self)
        order = degree + 1
        inner = every[(every > every[0]) & (every < every[-1])]
        knots = np.concatenate([every[:order], inner, every[-order:]])
        columns = np.eye(len(knots) - order)[:, 0 if include_intercept else 1 :]
        return interpolate.BSpline(knots, columns, degree)(_floats(x).ravel())


class NaturalSpline(_Spline, CR):
    """patsy's natural cubic spline, a straight line beyond the knots."""


class CyclicSpline(_Spline, CC):
    """patsy's periodic cubic spline."""


class Tensor(TE):
    """patsy's tensor product of bases."""

    def memorize_chunk(self, *bases: Any, **keywords: Any) -> None:
        check_width("te", math.prod(np.size(basis) // len(basis) for basis in bases), len(bases[0]))
        super().memorize_chunk(*bases, **keywords)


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

    @staticmethod
    def _arguments(args: tuple[Any, ...], degree: Any) -> tuple[list[Array], int]:
        if degree is None and len(args) > 1 and np.ndim(args[-1]) == 0:
            *args, degree = args  # type: ignore[assignment]
        if not isinstance(degree, (int, np.integer)) or degree < 1:
            raise FormulaError(f"poly needs a whole degree of at least 1, as in poly(x, degree=2); got {degree!r}.")
        variables = [column for x in map(_floats, args) for column in x.reshape(len(x), -1).T]
        width = math.comb(len(variables) + int(degree), len(variables)) - 1
        check_width(f"poly of degree {degree} in {len(variables)} variables", width, len(variables[0]))
        return variables, int(degree)

    def memorize_chunk(self, *args: Any, degree: int | None = None, raw: bool = False) -> None:
        variables, self.degree = self._arguments(args, degree)
        self.raw, self.origins = raw, [x[0] for x in variables]
        self.seen = [] if raw else [np.array(self._summarize(x - x[0])) for x in variables]

    def merge(self, other: Poly) -> None:
        """Take in what another learned from other rows."""
        for i, (nodes, masses) in enumerate(other.seen):
            self.seen[i] = np.hstack([self.seen[i], [nodes + (other.origins[i] - self.origins[i]), masses]])

    def _summarize(self, x: Array) -> tuple[Array, Array]:
        """Return a few weighted nodes with the same moments as `x`: its Gauss quadrature rule."""
        nodes, masses = np.unique(x, return_counts=True)
        if len(nodes) <= 1000 + self.degree:
            return nodes, masses
        centres, norms = _recurrence(nodes, masses, self.degree + 1)
        nodes, vectors = np.linalg.eigh(np.diag(centres) + np.diag(norms[1:], -1))
        return nodes, len(x) * vectors[0] ** 2

    def memorize_finish(self) -> None:
        self.recurrences = []
        for nodes, masses in self.seen:
            distinct = 1 + np.count_nonzero(np.diff(np.sort(nodes)) > 1e-14 * np.ptp(nodes))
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
        products = [
            picks
            for total in range(1, self.degree + 1)
            for picks in itertools.combinations_with_replacement(range(len(bases)), total)
        ]
        columns = np.ones((len(products), len(bases[0][0])))
        for column, picks in zip(columns, products, strict=True):
            for i in sorted(set(picks)):
                column *= bases[i][picks.count(i) - 1]
        return columns.T


class Labelled(NamedTuple):
    """What ``C(...)`` returns: values to be treated as a factor."""

    data: Any
    contrast: Any = None
    levels: Any = None


def label(data: Any, contrast: Any = None, levels: Any = None) -> Labelled:
    """Declare `data` a factor: ``C(...)``. Around another ``C``, it keeps whatever it does not set."""
    if isinstance(data, Labelled):
        contrast = data.contrast if contrast is None else contrast
        return Labelled(data.data, contrast, data.levels if levels is None else levels)
    return Labelled(data, contrast, levels)


NAMESPACE: dict[str, Any] = {
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **{
        name: getattr(np, name)
        for name in ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "sin", "cos", "tan", "pi")
    },
    "np": np,
    "C": label,
    "poly": stateful_transform(Poly),
    "center": stateful_transform(Center),
    "standardize": stateful_transform(Standardize),
    "scale": stateful_transform(Standardize),
    "bs": stateful_transform(BSpline),
    "cr": stateful_transform(NaturalSpline),
    "cc": stateful_transform(CyclicSpline),
    "te": stateful_transform(Tensor),
}
