"""The values that a family's response may take."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nlinfer.core import Array

#: Raises an error at the first row that is marked, given the marks, the problem in words, and a remedy.
Refuse = Callable[[Array, str, str], None]


@dataclass(frozen=True)
class Support:
    """An interval of responses, within which the mean also lies.

    Parameters
    ----------
    low, high : float
    closed : bool
        Whether the response may equal a finite end.
    remedy : str
        What to tell the user of a response outside it.

    Examples
    --------
    >>> nlinfer.families.Support(0, np.inf, closed=False).bounded
    True
    """

    low: float = -np.inf
    high: float = np.inf
    closed: bool = True
    remedy: str = "Drop or correct such rows, or choose another family."

    #: The per-row arguments that describe such a response, besides weights.
    roles: ClassVar[tuple[str, ...]] = ()

    @property
    def bounded(self) -> bool:
        """Whether either end is finite."""
        return self.low > -np.inf or self.high < np.inf

    def read(self, y: Array, extras: Mapping[str, Array], refuse: Refuse) -> Array:
        """Return the response as the family takes it, having refused any that is impossible."""
        if self.low > -np.inf:
            refuse(y < self.low, "is negative" if self.low == 0 else f"is below {self.low:g}", self.remedy)
        if self.high < np.inf:
            refuse(y > self.high, f"is above {self.high:g}", self.remedy)
        if not self.closed:
            refuse(
                (y == self.low) | (y == self.high),
                f"must lie strictly between {self.low:g} and {self.high:g}",
                self.remedy,
            )
        return y


@dataclass(frozen=True)
class Proportions(Support):
    """Outcomes from 0 to 1, or successes that their trials turn into such."""

    roles = ("trials",)

    def read(self, y: Array, extras: Mapping[str, Array], refuse: Refuse) -> Array:
        refuse(y < 0, "is negative", "Code the outcomes as 0 and 1.")
        if "trials" not in extras:
            refuse(y > 1, "is above 1", "Give 0 and 1, booleans, or successes with trials=.")
            return y
        trials, remedy = extras["trials"], "With trials=, give the number of successes."
        refuse(y > trials, "is above its number of trials", remedy)
        refuse((y > 0) & (y < 1) & (trials > 1), "is a proportion", remedy)
        return y / trials


REAL = Support()
POSITIVE = Support(0, np.inf, closed=False)
COUNTS = Support(0, np.inf, remedy="It must count events.")
PROPORTIONS = Proportions(0, 1)
