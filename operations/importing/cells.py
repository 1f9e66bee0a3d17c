"""What a cell of a file can hold, besides text, a time, a truth value or nothing."""

from collections.abc import Sequence
from typing import NamedTuple

Row = tuple[int, Sequence[object]]  # Its number in the file, and its cells.


class Number(NamedTuple):
    """A numeric cell of a workbook."""

    value: int | float
    format: str

    def __str__(self) -> str:
        # Spreadsheets keep 15 digits. Any beyond are binary noise, as in 0.30000000000000004.
        return f"{self.value:.15g}" if isinstance(self.value, float) else str(self.value)


class Unreadable(NamedTuple):
    """A cell that holds no plain value. It is a fault only in a column that is read."""

    cause: str

    def __str__(self) -> str:
        return "(no value)"
