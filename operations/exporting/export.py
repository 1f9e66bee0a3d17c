"""Reading a table a page at a time. No transaction or cursor outlives a page, so a slow reader holds nothing."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

from django.conf import settings

from common.databases import query
from operations.exporting.columns import Column
from operations.exporting.formats import FORMATS
from operations.exporting.period import Period
from operations.snapshots import snapshot
from orders.numbers import first_order_sn_at

PAGE_ROWS = 2000  # Small, because the web process formats a page between taking orders.
SUMMED_ROWS = 50_000

# A row has the time at which its transaction began, but appears only with the commit. Ours end within seconds.
PERIOD_IS_STILL_BEING_WRITTEN = """
    SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'
        AND xact_start < %(end)s AND %(end)s < now() AND xact_start > now() - interval '30 seconds'
"""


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


class Table(NamedTuple):
    database: str
    sql: str  # Its name and alias.
    key: str
    key_time: str | None = None  # The column that the key begins with, as an order number begins with `created_at`.
    lag: timedelta | None = None  # The export's `time` is at most this much later than `key_time`, if that is known.
    joined: str = ""
    condition: str = "true"

    def key_at(self, moment: datetime) -> object:
        return moment.isoformat() if self.key == self.key_time else first_order_sn_at(moment)


@dataclass(frozen=True)
class Export:
    """Everything but the names is SQL."""

    name: str
    tables: Sequence[Table]  # Of one database. The file has the rows of each in turn.
    columns: Sequence[Column]
    time: str  # What a period goes by.
    group: str
    groups: Mapping[str, str]  # From each value of `group` to its name among the totals.
    summed: str
    net: str | None = None  # A row's share of the money that the shop holds. Without it, `summed` counts units.
    has_item: str | None = None  # Whether a row is about the item `%(goods_id)s`.
    order_within_key: str = ""
    # Set by `narrowed`.
    user_id: str | None = None
    goods_id: int | None = None

    @property
    def table(self) -> Table:
        return self.tables[0]

    @property
    def unit(self) -> str:
        """Of its totals, to follow their period."""
        unit = settings.CURRENCY if self.net else "units"
        return f", in {unit}" if unit else ""

    def narrowed(self, user_id: str | None, goods_id: int | None, with_addresses: bool) -> "Export":
        columns = [column for column in self.columns if with_addresses or not column.is_address]
        return replace(self, columns=columns, user_id=user_id, goods_id=goods_id)

    def file_name(self, period: Period, extension: str) -> str:
        return f"{self.name}-{period.in_file_name()}.{extension}"

    def file(self, extension: str, period: Period, totals: Totals | None = None) -> Iterator[bytes]:
        """The file in pieces. `totals` gathers exactly the rows that were written."""
        return FORMATS[extension].pieces(self.name, self.columns, self._rows(period, totals))

    def no_totals(self) -> Totals:
        return Totals(self.groups, is_money=self.net is not None)

    def totals(self, period: Period) -> Totals:
        """Without the file, summed by the database."""
        totals = self.no_totals()
        sums = f"{self.group}, count(*), sum({self.summed}), sum({self.net or 0})"
        for group in chain.from_iterable(self._pages(period, SUMMED_ROWS, sums, "GROUP BY 1")):
            totals.add(*group)
        return totals

    def _rows(self, period: Period, totals: Totals | None) -> Iterator[list[list[Any]]]:
        selected = [*(column.sql for column in self.columns), self.group, self.summed, self.net or "0"]
        for rows in self._pages(period, PAGE_ROWS, ", ".join(selected)):
            if totals is not None:
                for row in rows:
                    totals.add(row[-3], 1, row[-2], row[-1])
            yield [list(row[:-3]) for row in rows]

    def _pages(self, period: Period, size: int, selected: str, grouping: str = "") -> Iterator[list[Any]]:
        """It waits for a period that has only just ended, or a row could be in neither this file nor the next."""
        while period.end and query(self.table.database, PERIOD_IS_STILL_BEING_WRITTEN, end=period.end):
            time.sleep(0.1)
        for table in self.tables:
            ending = grouping or f"ORDER BY {table.key}{self.order_within_key}"
            yield from self._pages_of(table, period, size, selected, ending)

    def _pages_of(self, source: Table, period: Period, size: int, selected: str, ending: str) -> Iterator[list[Any]]:
        """Each page is a range of keys, so that its cost is bounded however few of its rows are wanted."""
        key, table = source.key, source.sql
        values = {"start": period.start, "end": period.end, "user_id": self.user_id, "goods_id": self.goods_id}
        tests = {"start": f"{self.time} >= %(start)s", "end": f"{self.time} < %(end)s", "goods_id": self.has_item}
        wanted = " AND ".join(
            [source.condition, *(test for name, test in tests.items() if test and values[name] is not None)]
        )
        # An index finds these: the key's, or the buyer's.
        indexed = ["true" if self.user_id is None else "user_id = %(user_id)s", f"{key} IS NOT NULL"]
        if period.start and source.lag is not None:
            indexed.append(f"{key} >= '{source.key_at(period.start - source.lag)}'")
        if period.end and source.key_time:  # An order number holds whole milliseconds, rounded down.
            indexed.append(f"{key} < '{source.key_at(period.end + timedelta(milliseconds=2))}'")

        def read(sql: str, **bounds: object) -> list[Any]:
            with snapshot(self.table.database):
                return query(self.table.database, sql, currency=settings.CURRENCY, **values, **bounds)

        # The last key is fixed now, or an export during a sale would chase its new rows.
        keys = read(f"SELECT {key} FROM {table} WHERE {' AND '.join(indexed[1:])} ORDER BY 1 DESC LIMIT 1")
        last, after = keys[0][0] if keys else None, None
        while after != last:
            rest = " AND ".join(indexed if after is None else [*indexed, f"{key} > %(after)s"])
            ends = read(f"SELECT {key} FROM {table} WHERE {rest} ORDER BY 1 OFFSET {size - 1} LIMIT 1", after=after)
            until: Any = min([*keys[0], *(end for (end,) in ends)])
            page = f"SELECT {selected} FROM {table} {source.joined} WHERE {rest} AND {key} <= %(until)s AND {wanted}"
            yield read(f"{page} {ending}", after=after, until=until)
            after = until
