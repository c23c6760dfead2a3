"""Keep the user's text as text in formats that would read it as markup."""

from __future__ import annotations

import html as _html
import re

_SYMBOLS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ≤≥≈∞"
_COMMANDS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega leq geq approx infty"
)
#: Other signs of mathematics in labels: the minus, a prime, the ohm, and so on.
_MATHEMATICS = {
    "\u2212": "-",
    "\u2032": "'",
    "\u2126": r"\Omega",
    "\u2206": r"\Delta",
    "\u03c2": r"\varsigma",
    "\u03d5": r"\phi",
    "\u2260": r"\neq",
    "\u221a": r"\surd",
    "\u2202": r"\partial",
    "\u22c5": r"\cdot",
    "\u223c": r"\sim",
}
_LATEX = str.maketrans(
    {
        **{sign: "\\" + sign for sign in "&%$#_{}"},
        # pdflatex stops at these characters.
        **{sign: f"$\\{name}$" for sign, name in zip(_SYMBOLS, _COMMANDS.split(), strict=True)},
        **{sign: f"${written}$" for sign, written in _MATHEMATICS.items()},
        **{sign: f"$_{plain}$" for sign, plain in zip("₀₁₂₃₄₅₆₇₈₉₊₋", "0123456789+-", strict=True)},
        **{sign: f"$^{plain}$" for sign, plain in zip("⁰⁴⁵⁶⁷⁸⁹⁺⁻ⁿ", "0456789+-n", strict=True)},
        # At the start of a row, these would be read as options of the line break before it.
        **{sign: "{" + sign + "}" for sign in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
    }
)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*(e[-+]?\d+)?|inf)")


def one_line(text: object) -> str:
    """Replace line breaks and tabs, which would break a table's rows."""
    return re.sub(r"[\x00-\x1f]+", " ", str(text))


def html(text: str) -> str:
    """Escape `text` for HTML."""
    return _html.escape(text, quote=False)


def latex(text: str) -> str:
    """Escape `text` for LaTeX, and give negative numbers a true minus sign."""
    text = re.sub(r"(?<![^\s\[(])-(?= ?\d)", "\0", text).translate(_LATEX)
    return re.sub("-(?=-)", "-{}", text).replace("\0", "$-$")


def markdown(text: str) -> str:
    """Escape `text` for Markdown."""
    text = html(re.sub(r"[\\`*_\[\]|~#$^]", r"\\\g<0>", text))
    return re.sub(r"^(\s*\d*)([-+.)])(?=\s)", r"\1\\\2", text)  # would start a list


def csv(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    runs = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return "'" + text if runs else text
