"""Pages of a list that cost the same at any size of table: no count, no page numbers, no sorting by column."""

import time
from enum import Enum, auto
from typing import Any

from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.db.models.functions import Coalesce
from django.http import HttpRequest

from operations.admin import addresses
from operations.admin.search_text import SearchText
from operations.snapshots import snapshot

CURSOR = "after"
WINDOW_ROWS = 50_000  # Some 20 ms of reading.
SCAN_SECONDS = 0.4  # Then the page shows what it has found, and offers to look further.


class IndexUse(Enum):
    """How a filter finds its rows."""

    IN_ORDER = auto()  # An index gives them in the list's order.
    FEW_ROWS = auto()  # An index gives them all, to be sorted afterwards.
    NONE = auto()  # The table is scanned, because an index would slow the sale.


class KeysetList(ChangeList):
    """Ordered by primary key alone. A filter without an `index_use` is taken to scan."""

    model_admin: Any
    cursor: Any = None
    next_url: str | None = None
    gave_up_after = 0  # Rows read by a scan that ran out of time.

    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> list[Any]:
        return list(self.model_admin.get_ordering(request))

    def get_filters(self, request: HttpRequest) -> Any:
        # Taken out of the parameters, so that a new search or filter starts from the top.
        self.filter_params.pop(CURSOR, None)
        if cursor := self.params.pop(CURSOR, None):
            try:
                self.cursor = self.opts.pk.to_python(cursor)
            except ValidationError as error:
                raise IncorrectLookupParameters(error) from None
        return super().get_filters(request)

    def get_results(self, request: HttpRequest) -> None:
        self._search = SearchText(self.query, addresses.may_see(request))
        named = self.model_admin.keys_listed_first(self._search) if self.query.strip() else []
        with snapshot(self.queryset.db):
            first = list(self.queryset.filter(pk__in=named)) if self.cursor is None else []
            self.queryset = self.queryset.exclude(pk__in=named)
            rows, resume_after = self._find(request)
            if len(rows) > self.list_per_page:
                rows = rows[: self.list_per_page]
                resume_after = rows[-1].pk
            rows = first + rows
            self.model_admin.prepare_page(request, rows)
        if resume_after is not None:
            self.next_url = self.get_query_string({CURSOR: str(resume_after)})
        self.first_url = self.get_query_string() if self.cursor is not None else None
        self.result_list = rows
        self.result_count = self.full_result_count = len(rows)  # Equal, so that Django shows neither as a total.
        self.show_full_result_count = self.can_show_all = self.multi_page = False
        self.show_admin_actions = bool(rows)
        self.may_export = self.model_admin.may(request, "export")

    def _find(self, request: HttpRequest) -> tuple[list[Any], Any]:
        """Up to one row more than a page, and the key at which a scan gave up, if it did."""
        self._descending = self.get_ordering(request, self.queryset) == ["-pk"]
        used = {spec: getattr(spec, "index_use", IndexUse.NONE) for spec in self.filter_specs if spec.used_parameters}
        uses = set(used.values())
        if self.query.strip():
            uses.add(self.model_admin.search_index_use(self._search))
        wanted = self.list_per_page + 1
        if IndexUse.FEW_ROWS in uses:
            # Hiding the key in an expression keeps the planner from walking the whole table in its order.
            keyed = self.queryset.alias(key=Coalesce("pk", "pk")).order_by("-key" if self._descending else "key")
            return list(self._after(keyed, self.cursor, "key")[:wanted]), None
        if IndexUse.NONE not in uses:
            return list(self._after(self.queryset, self.cursor)[:wanted]), None
        candidates: Any = self.root_queryset
        for spec in (spec for spec, index_use in used.items() if index_use is IndexUse.IN_ORDER):
            candidates = spec.queryset(request, candidates)
        return self._scan(candidates.values_list("pk", flat=True), wanted)

    def _scan(self, keys: QuerySet[Any, Any], wanted: int) -> tuple[list[Any], Any]:
        rows: list[Any] = []
        start, read = self.cursor, 0
        stop_at = time.monotonic() + SCAN_SECONDS
        while True:
            end = next(iter(self._after(keys, start)[WINDOW_ROWS - 1 : WINDOW_ROWS]), None)
            window = self._after(self.queryset, start)
            if end is not None:
                window = window.filter(**{"pk__gte" if self._descending else "pk__lte": end})
            rows += window[: wanted - len(rows)]
            if end is None or len(rows) == wanted:
                return rows, None
            start, read = end, read + WINDOW_ROWS
            if time.monotonic() > stop_at:
                self.gave_up_after = read
                return rows, end

    def _after(self, rows: QuerySet[Any, Any], key: Any, name: str = "pk") -> QuerySet[Any, Any]:
        return rows if key is None else rows.filter(**{f"{name}__{'lt' if self._descending else 'gt'}": key})
