"""Listing orders."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

from django.conf import settings
from pydantic import Field
from typing_extensions import TypedDict

from common.databases import ORDERS, as_json, query, reconnecting
from common.refusals import Refusal
from common.values import GoodsId, OrderSn, Text, UserIdText
from common.web.batcher import Batcher, Later
from common.web.routes import Filter
from common.web.routing import Access, Routes
from common.web.threads import SHOP_THREADS
from common.web.tokens import Caller
from orders.documents import ORDER_COLUMNS, STATUS_NAMES, OrderDocument, StatusName, order_document
from orders.models import OrderStatus

PAGE_SIZE = 100
PAGES_IN_A_BATCH = 200

routes = Routes()

_STATUSES = {name: status for status, name in STATUS_NAMES.items()}

# `side_status` repeats `status` for the sake of its index.
_MATCHES = """
    ({goods} IS NULL OR goods_id = {goods}) AND ({reference} IS NULL OR reference = {reference})
    AND ({status} IS NULL OR status = {status}) AND ({side} IS NULL OR side_status = {side})
    AND ({cursor} IS NULL OR order_sn < {cursor})
"""
_FILTERS = {"goods": "bigint", "reference": "text", "status": "smallint", "side": "smallint", "cursor": "uuid"}

LIST_ANYONES = f"""
    SELECT {ORDER_COLUMNS} FROM orders AS o
    WHERE {_MATCHES.format_map({name: f"%({name})s::{kind}" for name, kind in _FILTERS.items()})}
    ORDER BY o.order_sn DESC LIMIT {PAGE_SIZE + 1}
"""

# OFFSET 0 makes the planner find the buyer's orders first, rather than walk back through everyone's.
LIST_BY_BUYER = f"""
    SELECT {ORDER_COLUMNS}
    FROM jsonb_to_recordset(%(pages)s) AS w (u text, {", ".join(f"w_{n} {kind}" for n, kind in _FILTERS.items())}),
    LATERAL (
        SELECT * FROM (SELECT * FROM orders WHERE user_id = w.u OFFSET 0) AS own
        WHERE {_MATCHES.format_map({name: f"w_{name}" for name in _FILTERS})}
        ORDER BY order_sn DESC LIMIT {PAGE_SIZE + 1}
    ) AS o
    ORDER BY o.order_sn DESC
"""


class OrderFilter(Filter):
    userId: UserIdText | None = None
    goodsId: GoodsId | None = None
    status: StatusName | None = None
    reference: Text | None = None
    cursor: Annotated[OrderSn | None, Field(description="The `nextCursor` of the page before.")] = None


class OrderPage(TypedDict):
    items: list[OrderDocument]
    nextCursor: str | None


@reconnecting(ORDERS)
def anyones_page(where: OrderFilter) -> OrderPage:
    return _page([order_document(row) for row in query(ORDERS, LIST_ANYONES, **_values(where))])


@reconnecting(ORDERS)
def buyers_pages(wanted: Sequence[tuple[str, OrderFilter]]) -> list[OrderPage | Later]:
    """One filter for each buyer at a time, so that a long history is read once in a batch."""
    chosen = dict(reversed(wanted))
    pages = [{"u": user, **{f"w_{n}": value for n, value in _values(where).items()}} for user, where in chosen.items()]
    found = defaultdict(list)
    for order in map(order_document, query(ORDERS, LIST_BY_BUYER, pages=as_json(pages))):
        found[order["userId"]].append(order)
    return [_page(found[user]) if chosen[user] == where else Later.LATER for user, where in wanted]


def _values(where: OrderFilter) -> dict[str, Any]:
    status = _STATUSES.get(where.status)
    side = status if status is not None and status > OrderStatus.PAID else None
    return dict(zip(_FILTERS, (where.goodsId, where.reference, status, side, where.cursor), strict=True))


def _page(orders: list[OrderDocument]) -> OrderPage:
    more = len(orders) > PAGE_SIZE
    return {"items": orders[:PAGE_SIZE], "nextCursor": orders[PAGE_SIZE - 1]["orderSn"] if more else None}


_pages: Batcher[tuple[str, OrderFilter], OrderPage] = Batcher(
    buyers_pages, settings.INTAKE_QUEUE_SIZE, PAGES_IN_A_BATCH
)


@routes.get("/api/orders", Access.TOKEN)
async def list_orders(caller: Caller, query: OrderFilter) -> OrderPage | Refusal:
    """Newest first, 100 to a page. A buyer sees only their own."""
    if (user_id := caller.acting_for(query.userId)) is None:
        return await SHOP_THREADS.run(anyones_page, query)
    return await _pages.submit((user_id, query), caller.is_shop)
