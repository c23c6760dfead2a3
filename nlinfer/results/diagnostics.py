"""Checks of a fit's assumptions."""

from __future__ import annotations

from nlinfer.results.estimates import Estimates
from nlinfer.results.influence import Influence


class Diagnostics(Estimates):
    """The diagnostics of `Results`."""

    def get_influence(self) -> Influence:
        """Return each row's leverage, studentised residuals and Cook's distance."""
        return Influence(self)
