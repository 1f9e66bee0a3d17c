"""Reading, listing, putting and restocking items."""

from collections.abc import Sequence
from typing import Annotated, Any

import orjson
from django.utils import timezone
from pydantic import Field, StrictBool, StrictInt, model_validator
from typing_extensions import TypedDict

from common import limits
from common.databases import ORDERS, reconnecting
from common.refusals import Code, Refusal
from common.values import BuyerLimit, GoodsId, Moment, Name, Price, Stock
from common.web.routes import Body, Filter
from common.web.routing import Access, Created, Routes
from common.web.shared_reads import SharedReads
from common.web.threads import SHOP_THREADS
from common.web.tokens import Caller
from orders import catalog
from orders.item_documents import ItemDocument, LineName, item_document
from orders.models import Goods

PAGE_SIZE = 100
PAGES_IN_A_BATCH = 20  # Each is a query, and the shop's own read waits for the batch before it.

routes = Routes()

_OMITTED: Any = None  # The default of a field that may be left out but not be null.


class ItemTerms(Body):
    """An omitted field keeps its value and null clears it. A new item needs name, price and stock."""

    name: Annotated[Name, Field(examples=["Coffee grinder"])] = _OMITTED
    price: Price = _OMITTED
    stock: Annotated[Stock, Field(description="Used on creation only.", examples=[250])] = _OMITTED
    limit_per_user: BuyerLimit | None = None
    max_unpaid_orders: BuyerLimit | None = None
    starts_at: Moment | None = None
    ends_at: Moment | None = None
    paused: StrictBool | None = None
    listed: Annotated[StrictBool | None, Field(description="False hides it from all but the service key.")] = None
    drop_id: GoodsId | None = None
    line: LineName | None = None

    @model_validator(mode="before")
    @classmethod
    def ignore_what_only_answers_have(cls, body: object) -> object:
        """So that an item can be read, edited and put back."""
        if not isinstance(body, dict):
            raise ValueError("must be a JSON object")
        return {name: value for name, value in body.items() if name not in _ONLY_IN_ANSWERS}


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


_ONLY_IN_ANSWERS = ItemDocument.__annotations__.keys() - {field.alias for field in ItemTerms.model_fields.values()}


@reconnecting(ORDERS)
def load_items(ids: Sequence[int]) -> list[ItemDocument | Refusal]:
    items = {item.id: item_document(item) for item in Goods.objects.filter(id__in=set(ids))}
    return [items.get(goods_id) or catalog.goods_not_found(goods_id) for goods_id in ids]


@reconnecting(ORDERS)
def load_pages(wanted: Sequence[tuple[int, bool]]) -> list[ItemPage]:
    return [_page_after(*key) for key in wanted]


def load_encoded_pages(wanted: Sequence[tuple[int, bool]]) -> list[ItemPage]:
    """A crowd shares a page, so its items are turned into JSON once."""
    distinct = list(set(wanted))
    pages: dict[Any, Any] = dict(zip(distinct, load_pages(distinct), strict=True))
    for page in pages.values():
        page["items"] = orjson.Fragment(orjson.dumps(page["items"]))
    return [pages[key] for key in wanted]


def _page_after(cursor: int, with_unlisted: bool) -> ItemPage:
    visible = Goods.objects.all() if with_unlisted else Goods.objects.filter(listed=True)
    items = list(visible.filter(id__gt=cursor).order_by("id")[: PAGE_SIZE + 1])
    return {
        "items": [item_document(item) for item in items[:PAGE_SIZE]],
        "nextCursor": str(items[PAGE_SIZE - 1].id) if len(items) > PAGE_SIZE else None,
    }


def save(goods_id: int, body: ItemTerms) -> ItemDocument | Created[ItemDocument]:
    terms = {name: getattr(body, name) for name in body.model_fields_set - {"stock"}}
    if "paused" in terms:
        terms["paused"] = bool(body.paused)
    if "listed" in terms:
        terms["listed"] = body.listed is not False
    item, created = catalog.save_item(goods_id, terms, body.stock)
    return Created(item_document(item)) if created else item_document(item)


_items: SharedReads[int, ItemDocument] = SharedReads(load_items)
_pages: SharedReads[tuple[int, bool], ItemPage] = SharedReads(load_encoded_pages, PAGES_IN_A_BATCH)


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
