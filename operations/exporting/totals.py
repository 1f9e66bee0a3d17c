from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

Group = tuple[Any, ...]


class Total(NamedTuple):
    name: str
    rows: int
    amount: str


class Totals:
    """Rows and exact sums for each named group."""

    def __init__(self, names: Mapping[Group, str], places: int = 2) -> None:
        self._names = names
        self._places = places
        self._rows: Counter[Group] = Counter()
        self._amounts: dict[Group, Decimal] = defaultdict(Decimal)

    def add(self, group: Group, rows: int, amount: Decimal) -> None:
        self._rows[group] += rows
        self._amounts[group] += amount

    def lines(self) -> list[Total]:
        return [
            Total(name, self._rows[group], f"{self._amounts[group]:.{self._places}f}")
            for group, name in self._names.items()
        ]
