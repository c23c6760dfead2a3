"""Whether a loss of a link of a linear predictor is convex: condition 6 of Gokcesu and Gokcesu."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import RULES, Call, Node, differentiate, evaluate, names, substitute, template
from nlinfer.core.linalg import EPS
from nlinfer.errors import FormulaError, InputError, check_choice, listing
from nlinfer.families.base import Family
from nlinfer.formula.expressions.syntax import parse_expression, with_constants

LINKS = {
    "identity": "z",
    "sqrt": "sign(z) * Y * (sqrt(alpha * abs(z) + 1) - 1)",
    "tanh": "tanh(z)",
    "logistic": "1 / (1 + exp(-z))",
    "exp": "exp(z)",
}
LOSSES = {
    "l2": "(mu - y)**2",
    "lad": "abs(mu - y)",
    "poisson": "mu - y * log(mu)",
    "binomial": "-y * log(mu) - (1 - y) * log(1 - mu)",
}
_SUPPORT = {"poisson": (0, np.inf), "binomial": (0, 1)}


class Counterexample(NamedTuple):
    """A predictor and a response at which the loss bends down; the curvature is ``-inf`` at a kink or a jump."""

    z: float
    y: float
    curvature: float


@dataclass(frozen=True, repr=False)
class Convexity:
    """The verdict of `check_convexity`. It is true if the loss is convex, and prints as a sentence.

    Attributes
    ----------
    convex : bool
    counterexample : Counterexample or None
        Its fields are ``z``, ``y`` and ``curvature``.
    """

    link: str
    loss: str
    y_range: tuple[float, float]
    counterexample: Counterexample | None

    @property
    def convex(self) -> bool:
        """Whether no counterexample was found."""
        return self.counterexample is None

    def __bool__(self) -> bool:
        return self.convex

    def __repr__(self) -> str:
        subject = f"The loss {self.loss} with mu = {self.link}"
        responses = "y from {:g} to {:g}".format(*self.y_range)
        if self.counterexample is None:
            return f"{subject} is convex for {responses}: a search found no point where it bends down."
        z, y, curvature = self.counterexample
        fault = f"its second derivative is {curvature:.3g}" if curvature > -np.inf else "a kink or a jump bends it down"
        return f"{subject} is not convex for {responses}: at z = {z:g} and y = {y:g}, {fault}."


def _loss_text(loss: str | Family) -> str:
    if isinstance(loss, Family):
        return loss.expression()
    if not isinstance(loss, str) or loss.isidentifier():
        if loss not in LOSSES:
            raise InputError(
                f"unknown loss {loss!r}; choose from {listing(LOSSES)}, give nlinfer.losses.Quantile(q) or "
                "Huber(cutoff), or write an expression in mu and y."
            )
        return LOSSES[loss]
    return loss


def _compose(link: str, loss: str, constants: dict[str, float]) -> Node:
    """Return the loss as a tree in the predictor z and the response y."""
    mean, outer = (with_constants(parse_expression(text)) for text in (link, loss))
    unknown = [name for name in names(mean) if name not in constants]
    if len(unknown) != 1 or (link.isidentifier() and len(link) > 3):
        raise FormulaError(
            f"the link must be one of {listing(LINKS)}, or an expression in one variable such as 'tanh(z)'; "
            f"{link!r} leaves {listing(unknown) or 'no name'} unset. Give constants as keywords, such as Y=2."
        )
    for name in names(outer):
        check_choice("name in the loss", name, ["mu", "y", *constants])
    for name in constants:
        check_choice("keyword", name, ["loss", "y_range", "z_range", *names(mean), *names(outer)])
    values: dict[str, Node] = {name: float(value) for name, value in constants.items()}
    return substitute(outer, {**values, "mu": substitute(mean, {**values, unknown[0]: "z"})})


def _limits(name: str, given: Any) -> tuple[float, float]:
    if np.shape(given) != (2,) or not all(isinstance(end, Real) for end in given) or not np.isfinite(given).all():
        raise InputError(f"{name} must be two finite numbers, such as (-1, 1); got {given!r}.")
    return float(min(given)), float(max(given))


def _predictors(z_range: Any) -> Array:
    """Return the points to search: by default zero, and every three-digit number from 1e-9 to 1e9 in size."""
    if z_range is not None:
        return np.linspace(*_limits("z_range", z_range), 20_001)
    sizes = np.outer(10.0 ** np.arange(-11, 7), np.arange(100, 1000)).ravel()
    return np.r_[-sizes[::-1], 0, sizes]


def _with_rounding(node: Node, values: dict[str, Array]) -> tuple[Any, Any]:
    """Return a tree's value, and a first-order bound on its rounding error."""
    if not isinstance(node, Call):
        return evaluate(node, values), 0.0
    arguments, errors = zip(*(_with_rounding(arg, values) for arg in node.args), strict=True)
    value = RULES[node.op].function(*arguments)
    known, error = {"f": value, **dict(zip("uvw", arguments, strict=False))}, 2 * EPS * np.abs(value) + 1e-300
    for slope, inherited in zip(RULES[node.op].slopes, errors, strict=True):
        error = error + np.where(inherited > 0, np.abs(evaluate(template(slope), known)) * inherited, 0)
    return value, error


@np.errstate(all="ignore")
def _search(loss: Node, zs: Array, ys: Array) -> Counterexample | None:
    """Find where `loss` rises above a chord by more than rounding can explain. Chords also see kinks."""
    values, errors = (part + np.zeros((len(zs), len(ys))) for part in _with_rounding(loss, {"z": zs[:, None], "y": ys}))
    if not np.isfinite(values).any():
        raise InputError("the loss is undefined at every value of the link. Check that it suits the link's range.")
    left, right = np.diff(zs)[:-1, None], np.diff(zs)[1:, None]
    excess = values[1:-1] - (right * values[:-2] + left * values[2:]) / (left + right)
    proven = np.isfinite(excess) & (excess > 4 * (errors[:-2] + errors[1:-1] + errors[2:]))
    if not proven.any():
        return None
    # Prefer a plain counterexample, near one in size.
    row, column = np.unravel_index(np.where(proven, excess / (1 + zs[1:-1, None] ** 2), 0).argmax(), excess.shape)
    z, y, step = zs[row + 1], ys[column], 1e-4 * left[row, 0]
    slopes = differentiate(loss, ("z", "y"), ("z",))(z + np.array([-step, step]), y)[1] + np.zeros(2)
    bend, chord = np.diff(slopes)[0] / (2 * step), -2 * excess[row, column] / (left * right)[row, 0]
    return Counterexample(float(z), float(y), float(bend) if 0.5 < bend / chord < 2 else -np.inf)


def check_convexity(
    link: str,
    loss: str | Family = "l2",
    y_range: tuple[float, float] | None = None,
    *,
    z_range: tuple[float, float] | None = None,
    **constants: float,
) -> Convexity:
    """Test whether a loss l of the mean ``g(z)`` is convex in the predictor z, and so in any linear model for z.

    The condition is ``l'' g'**2 + l' g'' >= 0`` wherever the loss is defined. A failure is proved by its
    counterexample, which rounding cannot explain. A pass rests on a fine search.

    Parameters
    ----------
    link : str
        An expression in one variable, such as ``"tanh(z)"``; or "identity", "exp", "tanh", "logistic", or
        "sqrt" for the link of `ols_sqrt`, whose ``Y`` and ``alpha`` are 1 unless given.
    loss : str, Quantile or Huber
        "l2", "lad", "poisson", "binomial", or an expression in ``mu`` and ``y``.
    y_range : (float, float), optional
        The smallest and largest response. By default (-1, 1), or (0, 1) for "poisson" and "binomial".
    z_range : (float, float), optional
        Search only these predictors, not all sizes up to 1e9.
    **constants
        The values of any other names in the expressions.

    Returns
    -------
    Convexity

    References
    ----------
    Gokcesu, K. and Gokcesu, H. A Note on Nonlinear Regression Under L2 Loss.

    Examples
    --------
    >>> nlinfer.teaching.check_convexity("sqrt").convex, nlinfer.teaching.check_convexity("tanh").convex
    (True, False)
    """
    if not isinstance(link, str):
        raise InputError(f"the link must be text, such as 'tanh(z)'; got {link!r}.")
    for name, value in constants.items():
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise InputError(f"{name} is read as a constant of the link, so it must be a number; got {value!r}.")
    if link == "sqrt":
        constants = {"Y": 1, "alpha": 1, **constants}
    link, text = LINKS.get(link, link), _loss_text(loss)
    least, most = _SUPPORT.get(str(loss), (-np.inf, np.inf))
    low, high = _limits("y_range", (max(least, -1), 1) if y_range is None else y_range)
    if low < least or high > most:
        raise InputError(f"a {loss} response lies between {least} and {most}, but y_range is {y_range!r}.")
    found = _search(_compose(link, text, constants), _predictors(z_range), np.linspace(low, high, 11))
    given = ", ".join(f"{name} = {value:g}" for name, value in constants.items())
    return Convexity(f"{link} ({given})" if given else link, text, (low, high), found)
