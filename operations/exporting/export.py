"""Reading a table a page at a time. No transaction or cursor outlives a page, so a slow reader holds nothing."""

import csv
import io
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import Count, Expression, QuerySet, Sum

from operations.exporting import cells
from operations.exporting.period import Period
from operations.exporting.totals import Group, Totals
from operations.exporting.xlsx import workbook
from operations.snapshots import snapshot

PAGE_ROWS = 2000  # Small, because the web process formats a page between taking orders.
SUMMED_ROWS = 50_000


class Column(NamedTuple):
    heading: str
    field: str | Expression
    cell: Callable[[Any], object] = str  # In a workbook, a `str` is text and an `int` or `Decimal` a number.


@dataclass(frozen=True)
class Export:
    name: str
    candidates: Callable[[Period], QuerySet[Any]]  # The period's rows and maybe others, by primary key alone.
    columns: Sequence[Column]
    grouped_by: Sequence[str]
    groups: Mapping[Group, str]
    summed: str = "amount"

    @property
    def unit(self) -> str:
        """Of its totals, to follow their period."""
        unit = settings.CURRENCY if self.summed == "amount" else "units"
        return f", in {unit}" if unit else ""

    def file_name(self, period: Period, extension: str) -> str:
        return f"{self.name}-{period.in_file_name()}.{extension}"

    def csv(self, period: Period, totals: Totals | None = None) -> Generator[str]:
        """The file in pieces. `totals` gathers exactly the rows that were written."""
        pages = self._rows(self._pages(period, PAGE_ROWS), totals, [column.cell for column in self.columns])
        yield _as_csv([[column.heading for column in self.columns]])
        yield from map(_as_csv, pages)

    def xlsx(self, period: Period, totals: Totals | None = None) -> Generator[bytes]:
        """As `csv`. A workbook's cells have types, so text needs no apostrophe and a time stays a time."""
        typed = [_same if column.cell in (cells.text, cells.time) else column.cell for column in self.columns]
        pages = self._rows(self._pages(period, PAGE_ROWS), totals, typed)
        return workbook(self.name, [column.heading for column in self.columns], chain.from_iterable(pages))

    def no_totals(self) -> Totals:
        return Totals(self.groups, places=2 if self.summed == "amount" else 0)

    def totals(self, period: Period) -> Totals:
        """Without the file, summed by the database."""
        totals = self.no_totals()
        for page in self._pages(period, SUMMED_ROWS):
            with snapshot(page.db):
                sums = page.order_by().values_list(*self.grouped_by).annotate(Count("pk"), Sum(self.summed))
                for *group, rows, amount in sums:
                    totals.add(tuple(group), rows, amount)
        return totals

    def _rows(
        self, pages: Iterator[QuerySet[Any]], totals: Totals | None, to_cells: Sequence[Callable[[Any], object]]
    ) -> Iterator[list[list[object]]]:
        fields = [column.field for column in self.columns]
        summed_at, group_at = fields.index(self.summed), [fields.index(field) for field in self.grouped_by]
        for page in pages:
            with snapshot(page.db):
                rows = list(page.values_list(*fields))
            if totals is not None:
                for row in rows:
                    totals.add(tuple(row[at] for at in group_at), 1, row[summed_at])
            if rows:
                yield [
                    ["" if value is None else cell(value) for cell, value in zip(to_cells, row, strict=True)]
                    for row in rows
                ]

    def _pages(self, period: Period, size: int) -> Iterator[QuerySet[Any]]:
        candidates = self.candidates(period).order_by("pk")
        # Fixed now, or an export during a sale would chase its new rows.
        last = candidates.values_list("pk", flat=True).last()
        bounds = {"created_at__gte": period.start, "created_at__lt": period.end}
        in_period = {lookup: moment for lookup, moment in bounds.items() if moment}
        return (page.filter(**in_period) for page in _key_ranges(candidates, last, size))


def _key_ranges(rows: QuerySet[Any], last: Any, size: int) -> Iterator[QuerySet[Any]]:
    end = None
    while end != last:
        rest = rows if end is None else rows.filter(pk__gt=end)
        with snapshot(rows.db):
            end = min([last, *rest.values_list("pk", flat=True)[size - 1 : size]])
        yield rest.filter(pk__lte=end)


def _as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _same(value: object) -> object:
    return value
