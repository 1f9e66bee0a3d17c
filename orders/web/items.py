"""Reading, listing, putting and restocking items."""

from collections.abc import Sequence
from typing import Annotated, Any

import orjson
from django.utils import timezone
from pydantic import Field, StrictInt
from typing_extensions import TypedDict

from common import limits
from common.databases import ORDERS, reconnecting
from common.refusals import Code, Refusal
from common.values import GoodsId
from common.web.routing import Access, Created, Routes
from common.web.shapes import Body, Filter
from common.web.shared_reads import SharedReads
from common.web.threads import SHOP_THREADS
from common.web.tokens import Caller
from orders.items import catalog
from orders.items.item_documents import ItemDocument, item_document
from orders.items.item_terms import OwnTerms
from orders.models import Goods

PAGE_SIZE = 100
PAGES_IN_A_BATCH = 20  # Each is a query, and the shop's own read waits for the batch before it.

routes = Routes()


class ItemTerms(OwnTerms):
    """An omitted field keeps its value and null clears it. A new item needs name, price and stock."""

    drop_id: GoodsId | None = None


class Restock(Body):
    quantity: Annotated[
        StrictInt,
        Field(ge=-limits.MAX_STOCK, le=limits.MAX_STOCK, description="Negative withdraws.", examples=[50]),
    ]


class ItemFilter(Filter):
    cursor: Annotated[GoodsId | None, Field(description="The `nextCursor` of the page before.")] = None


class ItemPage(TypedDict):
    items: list[ItemDocument]
    nextCursor: str | None


@reconnecting(ORDERS)
def load_items(ids: Sequence[int]) -> list[ItemDocument | Refusal]:
    items = {item.id: item_document(item) for item in Goods.objects.filter(id__in=set(ids))}
    return [items.get(goods_id) or catalog.goods_not_found(goods_id) for goods_id in ids]


@reconnecting(ORDERS)
def load_pages(wanted: Sequence[tuple[int, bool]]) -> list[ItemPage]:
    pages = {key: _page_after(*key) for key in set(wanted)}
    return [pages[key] for key in wanted]


def _page_after(cursor: int, with_unlisted: bool) -> ItemPage:
    visible = Goods.objects.all() if with_unlisted else Goods.objects.filter(listed=True)
    items = list(visible.filter(id__gt=cursor).order_by("id")[: PAGE_SIZE + 1])
    # A crowd shares a page, so its items are turned into JSON once.
    shown: Any = orjson.Fragment(orjson.dumps([item_document(item) for item in items[:PAGE_SIZE]]))
    return {"items": shown, "nextCursor": str(items[PAGE_SIZE - 1].id) if len(items) > PAGE_SIZE else None}


def save(goods_id: int, body: ItemTerms) -> ItemDocument | Created[ItemDocument]:
    item, created = catalog.save_item(goods_id, body.given(catalog.TERMS), body.stock)
    return Created(item_document(item)) if created else item_document(item)


_items: SharedReads[int, ItemDocument] = SharedReads(load_items)
_pages: SharedReads[tuple[int, bool], ItemPage] = SharedReads(load_pages, PAGES_IN_A_BATCH)


@routes.get("/api/goods", Access.PUBLIC)
async def list_items(caller: Caller, query: ItemFilter) -> ItemPage | Refusal:
    """By ascending id, 100 to a page. Needs no token, but only the service key sees an unlisted item."""
    return await _pages.read((query.cursor or 0, caller.is_shop), fresh=caller.is_shop)


@routes.get("/api/goods/{id}", Access.PUBLIC, codes=[Code.GOODS_NOT_FOUND])
async def read_item(caller: Caller, id: GoodsId) -> ItemDocument | Refusal:
    """Needs no token, but only the service key sees an unlisted item."""
    item = await _items.read(id, fresh=caller.is_shop)
    if isinstance(item, Refusal):
        return item
    if not item["listed"] and not caller.is_shop:
        return catalog.goods_not_found(id)
    return {**item, "serverTime": timezone.now()}


@routes.put("/api/goods/{id}", Access.SERVICE, codes=[Code.INVALID_STATE])
async def put_item(id: GoodsId, body: ItemTerms) -> ItemDocument | Created[ItemDocument]:
    """Creates an item or changes its terms. Needs the service key."""
    return await SHOP_THREADS.run(save, id, body)


@routes.post("/api/goods/{id}/restock", Access.SERVICE, codes=[Code.GOODS_NOT_FOUND, Code.INVALID_STATE])
async def restock_item(id: GoodsId, key: str | None, body: Restock) -> ItemDocument:
    """Adds units, or withdraws unsold ones. Needs the service key."""
    return await SHOP_THREADS.run(lambda: item_document(catalog.restock(id, body.quantity, key)))
