"""The per-row arguments that give known standard deviations: the response's, and those of some inputs."""

from __future__ import annotations

from collections.abc import Iterable

from nlinfer.core import Array
from nlinfer.core.orthogonal import input_error_key
from nlinfer.core.rows import Block
from nlinfer.data.frame import Table
from nlinfer.samples.roles import Role, column_key


class InputSigma(Role):
    """The standard deviations of one input. Zero marks a value that is exact."""

    def __init__(self, name: str) -> None:
        self.name = name  # type: ignore[misc]

    def read(self, table: Table) -> Array:
        values = self._numbers(table)
        table.refuse(values < 0, values, f"{self.name} must not be negative", "Drop or correct such rows.")
        return values

    def apply(self, block: Block, values: Array) -> Block:
        return block.with_extras(**{self.name: values})


def input_sigmas(columns: Iterable[str]) -> dict[str, Role]:
    """Return a role for each input whose standard deviations are among a table's `columns`."""
    before, after = column_key(input_error_key("*")).split("*")
    return {key[:-1]: InputSigma(key[:-1]) for key in columns if key.startswith(before) and key.endswith(after)}
