from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple


class Total(NamedTuple):
    name: str
    rows: int
    amount: str


class Totals:
    """Rows and exact sums for each named group."""

    def __init__(self, names: Mapping[str, str], is_money: bool) -> None:
        self._names = names
        self._is_money = is_money
        self._rows: Counter[str] = Counter()
        self._sums: dict[str, Decimal] = defaultdict(Decimal)
        self.net = Decimal(0)  # The money that the shop holds from all the rows.

    def add(self, group: str, rows: int, summed: Decimal, net: Decimal) -> None:
        self._rows[group] += rows
        self._sums[group] += summed
        self.net += net

    def lines(self) -> list[Total]:
        places = 2 if self._is_money else 0
        lines = [
            Total(name, self._rows[group], f"{self._sums[group]:.{places}f}") for group, name in self._names.items()
        ]
        return [*lines, Total("net amount", self._rows.total(), f"{self.net:.2f}")] if self._is_money else lines
