"""A `Grid` as one of statsmodels' tables. This module is imported on first use, as statsmodels is slow to load."""

from __future__ import annotations

from statsmodels.iolib.table import SimpleTable

from nlinfer.report.layout import Grid


class EscapedTable(SimpleTable):
    """A ``SimpleTable`` that is written by its `Grid`, since statsmodels would let a user's text pass as markup."""

    def __init__(self, grid: Grid) -> None:
        cells = grid.data
        if grid.header:
            header, *rows = cells
            super().__init__([row[1:] for row in rows], header[1:], [row[0] for row in rows])
        else:
            super().__init__(cells)
        self._grid = grid

    def as_text(self, **formats: object) -> str:
        return self._grid.as_text()

    def as_html(self, **formats: object) -> str:
        return self._grid.as_html()

    def as_csv(self, **formats: object) -> str:
        return self._grid.as_csv()

    def as_markdown(self) -> str:
        return self._grid.as_markdown()

    def as_latex(self, *arguments: object, **formats: object) -> str:
        return self._grid.as_latex()

    as_latex_tabular = _repr_latex_ = as_latex
    __repr__ = __str__ = as_text
