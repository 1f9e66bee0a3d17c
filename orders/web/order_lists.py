"""Listing orders."""

from collections.abc import Sequence
from typing import Annotated, Any

import orjson
from django.conf import settings
from pydantic import Field
from typing_extensions import TypedDict

from common.batches import grouped
from common.databases import ORDERS, as_json, keeping_plans, query, reconnecting
from common.refusals import Refusal
from common.values import GoodsId, OrderSn, Text, UserIdText
from common.web.batcher import Batcher, Later
from common.web.routing import Access, Routes
from common.web.shapes import Filter
from common.web.threads import SHOP_THREADS
from common.web.tokens import Caller
from orders.documents import ORDER_JSON, STATUS_NAMES, OrderDocument, StatusName
from orders.line_items import has_item
from orders.models import OrderStatus
from orders.numbers import AFTER_ALL

PAGE_SIZE = 100
PAGES_IN_A_BATCH = 200

routes = Routes()

_STATUSES = {name: status for status, name in STATUS_NAMES.items()}

_FILTERS = {"goods": "bigint", "reference": "text", "status": "smallint", "side": "smallint", "cursor": "uuid"}


def _matches(goods: str, reference: str, status: str, side: str, cursor: str) -> str:
    """SQL over the order `o`, from SQL for each filter's value. `side_status` repeats `status` for its index."""
    return f"""
        ({goods} IS NULL OR {has_item("o", goods)}) AND ({reference} IS NULL OR o.reference = {reference})
        AND ({status} IS NULL OR o.status = {status}) AND ({side} IS NULL OR o.side_status = {side})
        AND ({cursor} IS NULL OR o.order_sn < {cursor})
    """


LIST_ANYONES = f"""
    SELECT {ORDER_JSON} FROM orders AS o
    WHERE {_matches(*(f"%({name})s::{kind}" for name, kind in _FILTERS.items()))}
    ORDER BY o.order_sn DESC LIMIT {PAGE_SIZE + 1}
"""

# With no filter, one plan suits every page. Planning each one takes 40% more CPU in the benchmark `page`.
LIST_ALL = f"""
    SELECT {ORDER_JSON} FROM orders AS o WHERE o.order_sn < %(cursor)s ORDER BY o.order_sn DESC LIMIT {PAGE_SIZE + 1}
"""

# OFFSET 0 makes the planner find the buyer's orders first, rather than walk back through everyone's.
LIST_BY_BUYER = f"""
    SELECT o.user_id, {ORDER_JSON}
    FROM jsonb_to_recordset(%(pages)s) AS w (u text, {", ".join(f"w_{n} {kind}" for n, kind in _FILTERS.items())}),
    LATERAL (
        SELECT * FROM (SELECT * FROM orders WHERE user_id = w.u OFFSET 0) AS o
        WHERE {_matches(*(f"w_{name}" for name in _FILTERS))}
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
    if where.model_fields_set - {"cursor"}:
        rows = query(ORDERS, LIST_ANYONES, currency=settings.CURRENCY, **_values(where))
    else:
        with keeping_plans():
            rows = query(ORDERS, LIST_ALL, currency=settings.CURRENCY, cursor=where.cursor or AFTER_ALL)
    return _page([order for (order,) in rows])


@reconnecting(ORDERS)
def buyers_pages(wanted: Sequence[tuple[str, OrderFilter]]) -> list[OrderPage | Later]:
    """One filter for each buyer at a time, so that a long history is read once in a batch."""
    chosen = dict(reversed(wanted))
    pages = [{"u": user, **{f"w_{n}": value for n, value in _values(where).items()}} for user, where in chosen.items()]
    found = grouped(query(ORDERS, LIST_BY_BUYER, pages=as_json(pages), currency=settings.CURRENCY))
    return [_page(found[user]) if chosen[user] == where else Later.LATER for user, where in wanted]


def _values(where: OrderFilter) -> dict[str, Any]:
    status = _STATUSES.get(where.status)
    side = status if status is not None and status > OrderStatus.PAID else None
    return dict(zip(_FILTERS, (where.goodsId, where.reference, status, side, where.cursor), strict=True))


def _page(orders: list[str]) -> OrderPage:
    """From each order's JSON, which goes into the answer unparsed."""
    items: Any = orjson.Fragment(f"[{','.join(orders[:PAGE_SIZE])}]")
    more = len(orders) > PAGE_SIZE
    return {"items": items, "nextCursor": orjson.loads(orders[PAGE_SIZE - 1])["orderSn"] if more else None}


_pages: Batcher[tuple[str, OrderFilter], OrderPage] = Batcher(
    buyers_pages, settings.INTAKE_QUEUE_SIZE, PAGES_IN_A_BATCH
)


@routes.get("/api/orders", Access.TOKEN)
async def list_orders(caller: Caller, query: OrderFilter) -> OrderPage | Refusal:
    """Newest first, 100 to a page. A buyer sees only their own."""
    if (user_id := caller.acting_for(query.userId)) is None:
        return await SHOP_THREADS.run(anyones_page, query)
    return await _pages.submit((user_id, query), caller.is_shop)
