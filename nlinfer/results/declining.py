"""How a kind of fit answers for the parts of `Results` that it does not have."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nlinfer.errors import NotOfferedError
from nlinfer.results.parametric import Results


class Declining:
    """Says why it lacks a name that a parametric fit has."""

    def _lacks(self, name: str) -> str:
        """Return the reason, and what to do instead."""
        raise NotImplementedError

    if not TYPE_CHECKING:  # the checker would take any misspelt name for an attribute

        def __getattr__(self, name: str) -> Any:
            if not name.startswith("_") and hasattr(Results, name) and not hasattr(type(self), name):
                raise NotOfferedError(self._lacks(name))
            return object.__getattribute__(self, name)  # raises the usual error, or a property's own
