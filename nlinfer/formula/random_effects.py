"""Random effects in text: lme4's ``(1 + x | g)`` among a formula's terms, and ``random=`` of a curve."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from nlinfer.errors import FormulaError, InputError, listing

_QUOTED = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_NAME = r"`[^`]+`|[^\W\d][\w.]*"


class RandomTerm(NamedTuple):
    """What varies between groups, the column that names them, and whether the effects may be correlated."""

    effects: str
    group: str
    correlated: bool


def _masked(text: str) -> str:
    """Blank what is quoted, and keep every position."""
    return _QUOTED.sub(lambda match: "_" * len(match[0]), text)


def _outermost(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each bracket that is inside no other."""
    depth = start = 0
    for place, sign in enumerate(_masked(text)):
        if sign in "([{":
            start, depth = start if depth else place, depth + 1
        elif sign in ")]}" and depth:
            depth -= 1
            if not depth:
                yield start, place + 1


def _top_level(text: str) -> str:
    """Blank what is quoted or in brackets."""
    masked = _masked(text)
    for start, stop in _outermost(text):
        masked = masked[:start] + "_" * (stop - start) + masked[stop:]
    return masked


def _unquoted(name: str) -> str:
    return name[1:-1] if name.startswith("`") else name


def _several_factors(shown: str) -> InputError:
    return InputError(
        f"random effects take one grouping factor, and {shown} has crossed or nested ones, whose likelihood does not "
        "split into groups. Keep the innermost factor, as one column. Then enter the other as a fixed C(...) term, or "
        "if it holds whole groups pass it as cluster= to fit."
    )


def _term(text: str) -> RandomTerm:
    bars = list(re.finditer(r"\|+", _top_level(text)))
    if len(bars) > 1:
        raise _several_factors(repr(text))
    if not bars or len(bars[0][0]) > 2 or not text[: bars[0].start()].strip():
        raise FormulaError(f"{text!r} needs the effects, '|' or '||', and the groups, as in '1 + x | subject'.")
    group = text[bars[0].end() :].strip()
    if re.search(r"[/:+*]", _masked(group)):
        raise _several_factors(repr(text))
    named = re.fullmatch(rf"({_NAME})|C\(\s*({_NAME})\s*\)", group)
    if not named:
        raise FormulaError(f"after the '|' of {text!r} must come the name of one column, which labels the groups.")
    return RandomTerm(text[: bars[0].start()].strip(), _unquoted(named[1] or named[2]), bars[0][0] == "|")


def _of_one_factor(terms: list[RandomTerm]) -> list[RandomTerm]:
    if len(groups := dict.fromkeys(term.group for term in terms)) > 1:
        raise _several_factors(f"a model with {listing(groups)}")
    return terms


def split_formula(formula: str) -> tuple[str, list[RandomTerm]]:
    """Return a formula without its random terms, and those terms."""
    if "|" not in formula:
        return formula, []
    tilde, rest = _top_level(formula).find("~"), formula
    terms: list[RandomTerm] = []
    for start, stop in reversed(list(_outermost(formula))):
        before, inner, after = rest[:start].rstrip(), formula[start + 1 : stop - 1], rest[stop:].lstrip()
        called = re.search(r"[\w)\]`]$", before)
        if not 0 <= tilde < start or formula[start] != "(" or called or "|" not in _top_level(inner):
            continue
        if before[-1] not in "~+" or after[:1] not in ("", "+", "-", "|"):
            raise FormulaError(
                f"the random term ({inner}) must be added to the others, as in 'y ~ x + (1 | g)'. "
                "For a logical 'or', write I(a | b)."
            )
        terms.insert(0, _term(inner))
        rest = f"{before[:-1].rstrip()} {after}" if before[-1] == "+" else f"{before} 1 {after}"
    if terms and "|" in _top_level(rest):
        raise InputError(
            "a model cannot both absorb fixed effects and have random ones. Enter the absorbed factor as a C(...) "
            "term, or leave out the random term and pass cluster= to fit."
        )
    return rest.strip(), _of_one_factor(terms)


def refuse_term_in_curve(formula: str, columns: Any) -> None:
    """Refuse lme4's term in a curve, which would read it as a logical 'or'. That needs columns, or comparisons."""
    term = re.search(r"[+~]\s*\(\s*((\w+)[\w\s+.]*\|\|?\s*[\w.]+)\s*\)", _masked(formula))
    if term and not term[2].startswith("_") and term[2] not in map(str, columns):
        raise FormulaError(
            f"a curve's random effects are not terms of its formula, as ({term[1]}) is. Name the parameters that "
            "vary, as in random='a + log(k) | subject'."
        )


def read_random(random: object) -> list[RandomTerm]:
    """Read ``random=``: one term, or several that are each in brackets."""
    if not isinstance(random, str):
        raise InputError(f"random must be text, such as 'a + log(k) | subject'; got {random!r}.")
    text = random.strip().removeprefix("~")
    if "|" in _top_level(text):
        return [_term(text.strip())]
    rest, terms = split_formula(f"y ~ {text}")
    if rest != "y ~ 1":
        raise FormulaError(
            f"random needs parameters, '|' and the groups, as in 'a + log(k) | subject'; got {random!r}."
        )
    return terms


def curve_effects(term: RandomTerm) -> Iterator[tuple[str, bool]]:
    """Yield each parameter that a curve's term names, and whether it varies on the log scale."""
    for part in term.effects.split("+"):
        named = re.fullmatch(rf"({_NAME})|log\(\s*({_NAME})\s*\)", part.strip())
        if not named:
            raise FormulaError(
                f"in random=, {part.strip()!r} must be a parameter, or the log of one, as in 'a + log(k) | subject'. "
                "For another scale, write the transformation in the curve."
            )
        yield _unquoted(named[1] or named[2]), named[1] is None
