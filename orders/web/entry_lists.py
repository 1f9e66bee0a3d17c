"""Listing entries."""

from collections.abc import Sequence
from typing import Annotated, Any

from django.conf import settings
from pydantic import Field
from typing_extensions import TypedDict

from common.batches import grouped
from common.databases import ORDERS, as_json, query, reconnecting
from common.refusals import Refusal
from common.values import GoodsId, OrderSn, UserIdText
from common.web.batcher import Batcher, Later
from common.web.routing import Access, Routes
from common.web.shapes import Filter
from common.web.threads import SHOP_THREADS
from common.web.tokens import Caller
from orders.line.documents import STATUS_NAMES, EntryDocument, StatusName, read_entries
from orders.models import Entry

PAGE_SIZE = 100
PAGES_IN_A_BATCH = 200

routes = Routes()

_STATUSES = {name: status for status, name in STATUS_NAMES.items()}

# OFFSET 0 makes the planner find the buyer's entries first, rather than walk back through everyone's.
LIST_BY_BUYER = f"""
    SELECT w.buyer, e.entry_id::text
    FROM jsonb_to_recordset(%(pages)s) AS w (buyer text, goods_id bigint, status smallint, entry_id__lt uuid),
    LATERAL (
        SELECT entry_id FROM (SELECT * FROM entries WHERE user_id = w.buyer OFFSET 0) AS own
        WHERE own.goods_id = coalesce(w.goods_id, own.goods_id) AND own.status = coalesce(w.status, own.status)
            AND (w.entry_id__lt IS NULL OR entry_id < w.entry_id__lt)
        ORDER BY entry_id DESC LIMIT {PAGE_SIZE + 1}
    ) AS e
    ORDER BY e.entry_id DESC
"""


class EntryFilter(Filter):
    userId: UserIdText | None = None
    goodsId: GoodsId | None = None
    status: StatusName | None = None
    cursor: Annotated[OrderSn | None, Field(description="The `nextCursor` of the page before.")] = None

    def lookups(self) -> dict[str, Any]:
        given = {"goods_id": self.goodsId, "status": _STATUSES.get(self.status), "entry_id__lt": self.cursor}
        return {name: value for name, value in given.items() if value is not None}


class EntryPage(TypedDict):
    items: list[EntryDocument]
    nextCursor: str | None


@reconnecting(ORDERS)
def anyones_page(where: EntryFilter) -> EntryPage:
    newest = Entry.objects.filter(**where.lookups()).order_by("-entry_id").values_list("entry_id", flat=True)
    entry_ids = [str(entry_id) for entry_id in newest[: PAGE_SIZE + 1]]
    return _page(entry_ids, read_entries(entry_ids), where)


@reconnecting(ORDERS)
def buyers_pages(wanted: Sequence[tuple[str, EntryFilter]]) -> list[EntryPage | Later]:
    """One filter for each buyer at a time, so that a long history is read once in a batch."""
    chosen = dict(reversed(wanted))
    rows = query(ORDERS, LIST_BY_BUYER, pages=as_json([{"buyer": u, **where.lookups()} for u, where in chosen.items()]))
    found = grouped(rows)
    entries = read_entries(entry_id for _, entry_id in rows) if rows else {}
    return [_page(found[user], entries, where) if chosen[user] == where else Later.LATER for user, where in wanted]


def _page(entry_ids: list[str], entries: dict[str, EntryDocument], where: EntryFilter) -> EntryPage:
    shown = [entries[entry_id] for entry_id in entry_ids[:PAGE_SIZE]]
    return {
        # An entry may have been served between the two reads.
        "items": [entry for entry in shown if where.status in (None, entry["status"])],
        "nextCursor": entry_ids[PAGE_SIZE - 1] if len(entry_ids) > PAGE_SIZE else None,
    }


_pages: Batcher[tuple[str, EntryFilter], EntryPage] = Batcher(
    buyers_pages, settings.INTAKE_QUEUE_SIZE, PAGES_IN_A_BATCH
)


@routes.get("/api/entries", Access.TOKEN)
async def list_entries(caller: Caller, query: EntryFilter) -> EntryPage | Refusal:
    """Newest first, 100 to a page. A buyer sees only their own."""
    if (user_id := caller.acting_for(query.userId)) is None:
        return await SHOP_THREADS.run(anyones_page, query)
    return await _pages.submit((user_id, query), caller.is_shop)
