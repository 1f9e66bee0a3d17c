"""Publishing a raffle's draw, so that anyone can check it."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from pydantic import Field
from typing_extensions import TypedDict

from common.databases import ORDERS, reconnecting
from common.refusals import Code, Refusal
from common.values import GoodsId, OrderSn
from common.web.routing import Access, Routes
from common.web.shapes import Filter
from common.web.shared_reads import SharedReads
from common.web.tokens import Caller
from orders.items import catalog
from orders.line import draw
from orders.models import Goods

PAGE_SIZE = 1000
PAGES_IN_A_BATCH = 10

routes = Routes()


class DrawFilter(Filter):
    cursor: Annotated[OrderSn | None, Field(description="The `nextCursor` of the page before.")] = None


class DrawPage(TypedDict):
    items: Annotated[list[str], Field(description="Entry ids, in the drawn order.")]
    nextCursor: str | None


class PageRequest(NamedTuple):
    goods_id: int
    cursor: str | None
    by_shop: bool


@reconnecting(ORDERS)
def load_pages(wanted: Sequence[PageRequest]) -> list[DrawPage | Refusal]:
    items = Goods.objects.in_bulk({each.goods_id for each in wanted})
    pages = {each: _page(items.get(each.goods_id), each) for each in set(wanted)}
    return [pages[each] for each in wanted]


def _page(item: Goods | None, wanted: PageRequest) -> DrawPage | Refusal:
    if item is None or not (item.listed or wanted.by_shop):
        return catalog.goods_not_found(wanted.goods_id)
    try:
        entry_ids, has_more = draw.drawn_entries(item, wanted.cursor, PAGE_SIZE)
    except Refusal as refusal:
        return refusal
    return {"items": entry_ids, "nextCursor": entry_ids[-1] if has_more else None}


_pages: SharedReads[PageRequest, DrawPage] = SharedReads(load_pages, PAGES_IN_A_BATCH)


@routes.get("/api/goods/{id}/draw", Access.PUBLIC, codes=[Code.GOODS_NOT_FOUND, Code.NOT_DRAWN])
async def read_draw(caller: Caller, id: GoodsId, query: DrawFilter) -> DrawPage | Refusal:
    """The drawn entries' ids, 1,000 to a page, by the SHA-256 of `<drawSeed>:<entriesHash>:<drawBeacon>:<entryId>`."""
    return await _pages.read(PageRequest(id, query.cursor, caller.is_shop), fresh=caller.is_shop)
