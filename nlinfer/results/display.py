"""Printed and drawn forms of a fit."""

from __future__ import annotations

from typing import Any

from nlinfer.results.intervals import Intervals


class Display(Intervals):
    """The summary of `Results`."""

    def summary(self, alpha: float = 0.05) -> Any:
        """Return the report of the fit, with ``1 - alpha`` intervals."""
        from nlinfer.report.summary import summarize

        return summarize(self, alpha)
