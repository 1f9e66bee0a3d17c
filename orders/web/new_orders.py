"""Placing an order: the route that carries a sale."""

from collections.abc import Sequence
from typing import Annotated, NotRequired

from django.conf import settings
from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from common import currency, limits, tracing
from common.refusals import Code, Refusal
from common.values import GoodsId, Metadata, Shipping, ShipTo, Text, UserId
from common.web import rate_limit
from common.web.batcher import Batcher
from common.web.exchange import Answer
from common.web.routing import Access, Routes
from common.web.tokens import Caller
from orders import demand, intake
from orders.documents import OrderDocument
from orders.web import sold_out

routes = Routes()

Quantity = Annotated[int, Field(ge=1, le=limits.MAX_QUANTITY, description="1 if omitted.")]


@with_config(ConfigDict(extra="forbid", strict=True))
class NewLineItem(TypedDict):
    goodsId: GoodsId
    quantity: NotRequired[Quantity]


@with_config(ConfigDict(extra="forbid", strict=True))
class NewOrder(TypedDict, total=False):
    goodsId: Annotated[GoodsId, Field(description="Required, unless there are `lineItems`.")]
    userId: Annotated[UserId, Field(description="Required with the service key.")]
    quantity: Quantity
    reference: Annotated[Text | None, Field(description="The shop's cart id.")]
    lineItems: Annotated[
        list[NewLineItem],
        Field(min_length=1, max_length=limits.MAX_LINE_ITEMS, description="In place of `goodsId` and `quantity`."),
    ]
    shipping: Annotated[Shipping | None, Field(description="In place of the items' own. Needs the service key.")]
    shipTo: ShipTo | None
    metadata: Metadata | None


_PLAIN_FIELDS = frozenset({"goodsId", "userId", "quantity", "reference"})


def place_orders(requests: Sequence[intake.OrderRequest]) -> list[intake.Placement]:
    outcomes = intake.place_orders(requests)
    _sold_out.learn(outcomes)
    return outcomes


_sold_out = sold_out.SoldOutItems()
_intake: Batcher[intake.OrderRequest, OrderDocument] = Batcher(place_orders, settings.INTAKE_QUEUE_SIZE)
_rechecks: Batcher[sold_out.Keyed, Answer | None] = Batcher(_sold_out.recheck, settings.INTAKE_QUEUE_SIZE)


@routes.post(
    "/api/orders", Access.TOKEN, status=202, codes=[Code.GOODS_NOT_FOUND, *demand.OF_ORDERS, Code.ENTRY_REQUIRED]
)
async def place_order(caller: Caller, key: str | None, body: NewOrder) -> OrderDocument | Refusal | Answer:
    """Freezes the stock and answers once the order is committed. Read the order to learn of its payment."""
    user_id = caller.acting_for(body.get("userId"))
    if user_id is None:
        return Refusal(Code.INVALID_REQUEST, "userId: Field required")
    if by_shop := caller.buyer is None:
        rate_limit.count_request(user_id)
    if "goodsId" in body and _PLAIN_FIELDS.issuperset(body):
        goods_id, quantity, extras = body["goodsId"], body.get("quantity", 1), None
    else:
        goods_id, quantity, extras = _first_item_and_extras(body, by_shop)
    if remembered := _sold_out.answer_for(goods_id):
        if key is None:
            demand.count_refusal(goods_id, Code.SOLD_OUT)
            return remembered
        # A request that cannot be confirmed as refused, for whatever reason, is left to intake.
        if isinstance(confirmed := await _rechecks.submit((goods_id, user_id, key), by_shop), Answer):
            return confirmed
    wanted = intake.OrderRequest(
        goods_id, user_id, quantity, body.get("reference"), key, tracing.current(), not by_shop, extras
    )
    return await _intake.submit(wanted, by_shop)


def _first_item_and_extras(body: NewOrder, by_shop: bool) -> tuple[int, int, intake.Extras]:
    (goods_id, quantity), *others = _line_items(body, by_shop)
    if (shipping := body.get("shipping")) is not None:
        if not by_shop:
            raise Refusal(Code.FORBIDDEN, "shipping: only the service key may set it")
        currency.require_whole_units(shipping, "shipping")
    return goods_id, quantity, intake.Extras(tuple(others), shipping, body.get("shipTo"), body.get("metadata"))


def _line_items(body: NewOrder, by_shop: bool) -> list[tuple[int, int]]:
    if "lineItems" not in body:
        if "goodsId" not in body:
            raise Refusal(Code.INVALID_REQUEST, "goodsId: Field required, unless there are lineItems")
        return [(body["goodsId"], body.get("quantity", 1))]
    if "goodsId" in body or "quantity" in body:
        raise Refusal(Code.INVALID_REQUEST, "lineItems: take the place of goodsId and quantity, so leave those out")
    if not by_shop and len(body["lineItems"]) > (most := settings.BUYER_MAX_LINE_ITEMS):
        raise Refusal(Code.INVALID_REQUEST, f"lineItems: a buyer's order may have {most} at most")
    wanted: dict[int, int] = {}
    for line_item in body["lineItems"]:
        if (goods_id := line_item["goodsId"]) in wanted:
            raise Refusal(Code.INVALID_REQUEST, f"lineItems: item {goods_id} appears twice", goodsId=goods_id)
        wanted[goods_id] = line_item.get("quantity", 1)
    return list(wanted.items())
