"""A table of text, in each output format.

pandas writes the HTML and the CSV. Its LaTeX and Markdown need further packages, and importing statsmodels'
tables takes longer than most fits, so the other three formats are joined here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from nlinfer.report import escape

Row = Sequence[str]

#: Keeps a notebook from reading dollar signs as mathematics.
NO_MATH = "tex2jax_ignore mathjax_ignore"
_GAP = 2


class Printable:
    """Prints as text, and shows as HTML in a notebook."""

    as_text: Callable[..., str]
    as_html: Callable[..., str]

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def _on_the_point(cells: Sequence[str]) -> list[str]:
    """Pad a column's numbers so that their decimal points line up."""
    wholes = [re.match(r"[(<]?-?\d+(?=$|[.e*)])|-?(nan|inf)$", cell) for cell in cells]
    parts = {i: (whole[0], cells[i][whole.end() :]) for i, whole in enumerate(wholes) if whole}
    left, right = (max((len(part[side]) for part in parts.values()), default=0) for side in (0, 1))
    return [parts[i][0].rjust(left) + parts[i][1].ljust(right) if i in parts else cell for i, cell in enumerate(cells)]


@dataclass(frozen=True, repr=False)
class Grid(Printable):
    """One table of text.

    Attributes
    ----------
    header : row of str
        Empty if the table has none.
    sections : list of list of row
        The rows, in groups with a rule between them.
    align : str
        For each column, "l", "c" or "r". The first holds the rows' labels.
    """

    header: Row
    sections: Sequence[Sequence[Row]]
    align: str

    def _groups(self, convert: Callable[[str], str] = str) -> list[list[list[str]]]:
        """Return the header and each section that has rows, with `convert` applied to the cells."""
        groups = [[self.header] if self.header else [], *self.sections]
        return [[[convert(escape.one_line(cell)) for cell in row] for row in rows] for rows in groups if rows]

    def _rows(self, convert: Callable[[str], str] = str) -> list[list[str]]:
        return [row for rows in self._groups(convert) for row in rows]

    @property
    def data(self) -> list[list[str]]:
        """The cells, a list for each row, with the header first."""
        return self._rows()

    def as_text(self, width: int = 0) -> str:
        """Return the table as plain text, spread out to `width` if it is narrower."""
        columns = []
        for side, cells in zip(self.align, zip(*self.data, strict=True), strict=True):
            exponents = any(re.search(r"\de[-+]\d", cell) for cell in cells[1:])
            if self.header and (side == "c" or (side == "r" and not exponents)):
                cells = (cells[0], *_on_the_point(cells[1:]))
            size = max(map(len, cells))
            columns.append([{"l": str.ljust, "c": str.center, "r": str.rjust}[side](cell, size) for cell in cells])
        gaps = max(len(columns) - 1, 1)
        spare = max(width - sum(len(cells[0]) for cells in columns), _GAP * gaps)
        spaces = [" " * ((spare + i) // gaps) for i in range(gaps)] + [""]
        lines = iter("".join(map(str.__add__, row, spaces)) for row in zip(*columns, strict=True))
        groups = [[next(lines) for _ in rows] for rows in self._groups()]
        heavy, light = (sign * len(groups[0][0]) for sign in "=-")
        body = f"\n{light}\n".join("\n".join(line.rstrip() for line in group) for group in groups)
        return f"{heavy}\n{body}\n{heavy}"

    def as_html(self) -> str:
        """Return the table as HTML."""
        rows = self.data
        header = rows.pop(0) if self.header else None
        frame = pd.DataFrame(rows, columns=header)
        table = frame.to_html(index=False, header=bool(header), border=0, classes=NO_MATH, justify="right")
        # The cells are escaped by now, so only pandas' own tags can match.
        sides = iter([{"l": "left", "c": "center", "r": "right"}[side] for side in self.align] * len(self.data))
        return re.sub("<(t[dh])>", lambda tag: f'<{tag[1]} style="text-align: {next(sides)}">', table)

    def as_latex(self) -> str:
        """Return the table as a LaTeX ``tabular``, for the booktabs package."""
        groups = ["\n".join(" & ".join(row) + r" \\" for row in rows) for rows in self._groups(escape.latex)]
        body = "\n\\midrule\n".join(groups)
        return f"\\begin{{tabular}}{{{self.align}}}\n\\toprule\n{body}\n\\bottomrule\n\\end{{tabular}}"

    def as_markdown(self) -> str:
        """Return the table in Markdown's pipe syntax."""
        rows = self._rows(escape.markdown)
        header = rows.pop(0) if self.header else [""] * len(self.align)
        rule = [{"l": ":--", "c": ":-:", "r": "--:"}[side] for side in self.align]
        return "\n".join("| " + " | ".join(row) + " |" for row in [header, rule, *rows])

    def as_csv(self) -> str:
        """Return the table as comma-separated values."""
        return csv_text(self.data)


def csv_text(rows: Sequence[Row]) -> str:
    """Write rows of any lengths as comma-separated values."""
    width = max(map(len, rows))
    cells = [[*map(escape.csv, row), *[""] * (width - len(row))] for row in rows]
    return pd.DataFrame(cells).to_csv(index=False, header=False, lineterminator="\n")
