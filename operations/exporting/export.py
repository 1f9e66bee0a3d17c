"""Reading a table a page at a time. No transaction or cursor outlives a page, so a slow reader holds nothing."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db.models import Count, QuerySet, Sum

from operations.exporting.period import Period
from operations.exporting.totals import Group, Totals
from operations.snapshots import snapshot

PAGE_ROWS = 2000  # Small, because the web process formats a page between taking orders.
SUMMED_ROWS = 50_000


class Column(NamedTuple):
    heading: str
    field: str
    cell: Callable[[Any], object] = str


@dataclass(frozen=True)
class Export:
    name: str
    candidates: Callable[[Period], QuerySet[Any]]  # The period's rows and maybe others, by primary key alone.
    columns: Sequence[Column]
    grouped_by: Sequence[str]
    groups: Mapping[Group, str]

    def csv(self, period: Period, totals: Totals | None = None) -> Iterator[str]:
        """The file in pieces. `totals` gathers exactly the rows that were written."""
        pages = self._pages(period, PAGE_ROWS)
        yield _as_csv([[column.heading for column in self.columns]])
        fields = [column.field for column in self.columns]
        cells = [column.cell for column in self.columns]
        amount_at, group_at = fields.index("amount"), [fields.index(field) for field in self.grouped_by]
        for page in pages:
            with snapshot(page.db):
                rows = list(page.values_list(*fields))
            if totals is not None:
                for row in rows:
                    totals.add(tuple(row[at] for at in group_at), 1, row[amount_at])
            if rows:
                yield _as_csv(
                    ["" if value is None else cell(value) for cell, value in zip(cells, row, strict=True)]
                    for row in rows
                )

    def totals(self, period: Period) -> Totals:
        """Without the file, summed by the database."""
        totals = Totals(self.groups)
        for page in self._pages(period, SUMMED_ROWS):
            with snapshot(page.db):
                sums = page.order_by().values_list(*self.grouped_by).annotate(Count("pk"), Sum("amount"))
                for *group, rows, amount in sums:
                    totals.add(tuple(group), rows, amount)
        return totals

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
