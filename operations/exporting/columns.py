"""A column of an export."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    TEXT = auto()  # Someone typed it, so it may look like a formula.
    WORD = auto()  # Our own text, such as an id or a status.
    JSON = auto()  # The text of a JSON value. JSON Lines has the value itself, and a spreadsheet the text.
    COUNT = auto()
    MONEY = auto()
    TIME = auto()


class Column(NamedTuple):
    heading: str
    sql: str
    kind: Kind = Kind.WORD
    is_address: bool = False  # Only those who may see addresses get it.


def by_number(sql: str, results: Iterable[tuple[int, object]]) -> str:
    """SQL for the name or the factor that a stored number stands for."""
    cases = (f"WHEN {key:d} THEN {value if isinstance(value, int) else repr(str(value))}" for key, value in results)
    return f"CASE {sql} {' '.join(cases)} END"
