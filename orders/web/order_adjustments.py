"""Making and listing an order's adjustments."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Annotated

from django.conf import settings
from pydantic import Field, StrictBool, StrictInt
from typing_extensions import TypedDict

from common import limits
from common.databases import ORDERS, reconnecting
from common.refusals import Code, Refusal
from common.values import FreeText, GoodsId, Metadata, OrderAmount, ShipTo
from common.web import problems
from common.web.batcher import Batcher
from common.web.routing import Access, Routes
from common.web.shapes import Body, Filter
from common.web.threads import SHOP_THREADS
from orders import isolation
from orders.after_sale import adjusting
from orders.after_sale.adjusting import AdjustmentRequest, Return
from orders.after_sale.adjustment_documents import AdjustmentDocument, documents_of
from orders.models import Adjustment, Order
from orders.settling.changes import order_not_found
from orders.web.order_lists import PAGE_SIZE
from orders.web.order_reads import order_sn_in

routes = Routes()

_StrictGoodsId = Annotated[GoodsId, Field(strict=True)]


class NewReturn(Body):
    goods_id: _StrictGoodsId
    quantity: Annotated[StrictInt, Field(ge=1, le=limits.MAX_QUANTITY, description="1 if omitted.")] = 1
    restock: Annotated[StrictBool, Field(description="Put the units back on sale.")] = False
    replace_with: Annotated[_StrictGoodsId | None, Field(description="The item that the buyer gets instead.")] = None


class NewAdjustment(Body):
    refund: Annotated[OrderAmount | None, Field(description="Money to give back.")] = None
    paid_outside: Annotated[StrictBool, Field(description="The shop gave it back by other means.")] = False
    returns: Annotated[list[NewReturn], Field(max_length=2 * limits.MAX_LINE_ITEMS)] = []
    ship_to: Annotated[ShipTo | None, Field(description="Replaces the address. It needs `line1` and `country`.")] = None
    metadata: Annotated[Metadata | None, Field(description="Replaces all of the metadata.")] = None
    note: FreeText | None = None


class AdjustmentFilter(Filter):
    cursor: Annotated[int | None, Field(ge=0, lt=2**15, description="The `nextCursor` of the page before.")] = None


class AdjustmentPage(TypedDict):
    items: list[AdjustmentDocument]
    nextCursor: str | None


def adjust_orders(requests: Sequence[AdjustmentRequest]) -> list[AdjustmentDocument | Refusal]:
    """A locked order or item fails no other request. Swaps, which lock further items, have their own transaction."""
    outcomes = {}
    for kind in (False, True):
        group = [request for request in requests if request.has_a_swap is kind]
        outcomes[kind] = iter(isolation.decide_unless_locked(adjusting.adjust, group, attrgetter("order_sn")))
    made = (next(outcomes[request.has_a_swap]) or problems.unavailable() for request in requests)
    return [outcome if isinstance(outcome, Refusal) else outcome.document for outcome in made]


@reconnecting(ORDERS)
def page_of(order_sn: str, after: int) -> AdjustmentPage | Refusal:
    found = list(Adjustment.objects.filter(order_id=order_sn, number__gt=after).order_by("number")[: PAGE_SIZE + 1])
    if not found and not Order.objects.filter(pk=order_sn).exists():
        return order_not_found()
    cursor = str(found[PAGE_SIZE - 1].number) if len(found) > PAGE_SIZE else None
    return {"items": documents_of(found[:PAGE_SIZE]), "nextCursor": cursor}


_adjustments: Batcher[AdjustmentRequest, AdjustmentDocument] = Batcher(adjust_orders, settings.INTAKE_QUEUE_SIZE)

_CODES = [Code.ORDER_NOT_FOUND, Code.GOODS_NOT_FOUND, Code.INVALID_STATE, Code.SOLD_OUT, Code.LIMIT_REACHED]


@routes.post("/api/orders/{orderSn}/adjustments", Access.SERVICE, status=202, codes=_CODES)
async def adjust_order(orderSn: str, key: str, body: NewAdjustment) -> AdjustmentDocument | Refusal:
    """Refunds part of a paid order, takes back or swaps units, or corrects its address. Needs an Idempotency-Key."""
    returns = [Return(each.goods_id, each.quantity, each.restock, each.replace_with) for each in body.returns]
    request = AdjustmentRequest(order_sn_in(orderSn), key, body.refund, body.paid_outside, returns, body.note)
    return await _adjustments.submit(request._replace(ship_to=body.ship_to, metadata=body.metadata), urgent=True)


@routes.get("/api/orders/{orderSn}/adjustments", Access.SERVICE, codes=[Code.ORDER_NOT_FOUND])
async def list_adjustments(orderSn: str, query: AdjustmentFilter) -> AdjustmentPage | Refusal:
    """Oldest first, 100 to a page. Needs the service key."""
    return await SHOP_THREADS.run(page_of, order_sn_in(orderSn), query.cursor or 0)
