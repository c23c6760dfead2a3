"""A title, tables and notes, in each output format."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from nlinfer.report import escape
from nlinfer.report.layout import NO_MATH, Grid, Printable, csv_text


def _wrap(note: str, width: int) -> list[str]:
    """Break a note into lines, keeping each name whole and each of an equation's terms with its sign."""
    glued = re.sub(r" \* | [-+] ", lambda sign: "\0*\0" if "*" in sign[0] else sign[0][:2] + "\0", note)
    lines = textwrap.wrap(glued, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


class Document(Printable):
    """A title, tables and notes, which stay text in every format.

    Attributes
    ----------
    title : str
    notes : list of str
    """

    #: The least width of the text form.
    _width = 0

    def __init__(self, title: str, tables: Sequence[Grid], notes: Sequence[str]) -> None:
        self.title, self._grids = escape.one_line(title), list(tables)
        self.notes = [escape.one_line(note) for note in notes]

    @property
    def tables(self) -> list[Any]:
        """Its tables, as statsmodels' ``SimpleTable``. Each has ``data``, and the same ``as_`` methods as the whole."""
        from nlinfer.report.simple_table import EscapedTable

        return [EscapedTable(grid) for grid in self._listed_grids()]

    def _listed_grids(self) -> list[Grid]:
        return self._grids

    def as_text(self) -> str:
        """Return plain text.

        Returns
        -------
        str

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> "Girth" in res.summary().as_text()
        True
        """
        width = max(self._width, *(table.as_text().index("\n") for table in self._grids))
        lines = [self.title.center(width).rstrip()] if self.title else []
        for i, table in enumerate(self._grids):
            lines += table.as_text(width).split("\n")[bool(i) :]  # neighbours share a rule
        for note in self.notes:
            lines += _wrap(note, max(width, 60))
        return "\n".join(lines)

    def as_html(self) -> str:
        """Return HTML.

        Returns
        -------
        str

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> res.summary().as_html()[:4]
        '<div'
        """
        title = [f"<p><strong>{escape.html(self.title)}</strong></p>"] if self.title else []
        notes = "<br>\n".join(map(escape.html, self.notes))
        tables = [table.as_html() for table in self._grids]
        return "\n".join([f'<div class="{NO_MATH}">', *title, *tables, f"<p>{notes}</p>", "</div>"])

    def as_latex(self) -> str:
        """Return LaTeX for the body of a document that loads the booktabs package.

        Returns
        -------
        str

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> "toprule" in res.summary().as_latex()
        True
        """
        title = [f"\\textbf{{{escape.latex(self.title)}}}"] if self.title else []
        notes = "\\par\n".join(map(escape.latex, self.notes))
        # In a box, a table that is too wide spreads into both margins.
        tables = [f"\\makebox[\\linewidth]{{%\n{table.as_latex()}}}" for table in self._grids]
        body = "\n\\par\\nopagebreak\\smallskip\n".join([*title, *tables, f"{{\\footnotesize {notes}\\par}}"])
        return f"\\begin{{center}}\\small\\setlength{{\\tabcolsep}}{{4pt}}\n{body}\n\\end{{center}}"

    def as_markdown(self) -> str:
        """Return Markdown.

        Returns
        -------
        str

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> res.summary().as_markdown().splitlines()[0]
        '**Least Squares Results**'
        """
        title = [f"**{escape.markdown(self.title.strip())}**"] if self.title else []
        return "\n\n".join([*title, *(table.as_markdown() for table in self._grids), *map(escape.markdown, self.notes)])

    def as_csv(self) -> str:
        """Return comma-separated values, none of which a spreadsheet takes for a formula.

        Returns
        -------
        str

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> "Girth," in res.summary().as_csv()
        True
        """
        title = [[self.title]] if self.title else []
        return csv_text([*title, *self._values(), *([note] for note in self.notes)])

    def _values(self) -> list[list[str]]:
        """Return the rows that a spreadsheet gets."""
        return [row for table in self._grids for row in table.data]
