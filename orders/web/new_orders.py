"""Placing an order: the route that carries a sale."""

from collections.abc import Sequence
from typing import Annotated, NotRequired

from django.conf import settings
from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from common import limits, tracing
from common.refusals import Code, Refusal
from common.values import GoodsId, Metadata, ShipTo, Text, UserId
from common.web.batcher import Batcher
from common.web.exchange import Answer
from common.web.routing import Access, Routes
from common.web.tokens import Caller
from orders import addresses
from orders.documents import OrderDocument
from orders.items import demand
from orders.taking import intake
from orders.web import buying, sold_out

routes = Routes()


@with_config(ConfigDict(extra="forbid", strict=True))
class NewLineItem(TypedDict):
    goodsId: GoodsId
    quantity: NotRequired[buying.Quantity]
    price: NotRequired[buying.OwnPrice]


@with_config(ConfigDict(extra="forbid", strict=True))
class NewOrder(TypedDict, total=False):
    goodsId: Annotated[GoodsId, Field(description="Required, unless there are `lineItems`.")]
    userId: Annotated[UserId, Field(description="Required with the service key.")]
    quantity: buying.Quantity
    price: buying.OwnPrice
    reference: Annotated[Text | None, Field(description="The shop's cart id.")]
    lineItems: Annotated[
        list[NewLineItem],
        Field(min_length=1, max_length=limits.MAX_LINE_ITEMS, description="In place of `goodsId`."),
    ]
    shipping: buying.OwnShipping
    early: Annotated[bool, Field(description="True lets it pass `startsAt`. Needs the service key.")]
    shipTo: ShipTo | None
    metadata: Metadata | None
    cardToken: buying.CardToken


def place_orders(requests: Sequence[intake.OrderRequest]) -> list[intake.Placement]:
    outcomes = intake.place_orders(requests)
    _sold_out.learn(outcomes)
    return outcomes


_sold_out = sold_out.SoldOutItems()
_intake: Batcher[intake.OrderRequest, OrderDocument] = Batcher(place_orders, settings.INTAKE_QUEUE_SIZE)
_rechecks: Batcher[sold_out.Keyed, Answer | None] = Batcher(_sold_out.recheck, settings.INTAKE_QUEUE_SIZE)


@routes.post(
    "/api/orders",
    Access.TOKEN,
    status=202,
    codes=[Code.GOODS_NOT_FOUND, *demand.OF_ORDERS, Code.ENTRY_REQUIRED, Code.CARD_REQUIRED],
)
async def place_order(caller: Caller, key: str | None, body: NewOrder) -> OrderDocument | Refusal | Answer:
    """Freezes the stock and answers once the order is committed. Read the order to learn of its payment."""
    user_id, by_shop = buying.admit_buyer(caller, body.get("userId")), caller.is_shop
    request = _request(body, user_id, key, by_shop)
    goods_id = request.wanted[0].goods_id
    if remembered := _sold_out.answer_for(goods_id):
        if key is None:
            demand.count_refusal(goods_id, Code.SOLD_OUT)
            return remembered
        # A request that cannot be confirmed as refused, for whatever reason, is left to intake.
        if isinstance(confirmed := await _rechecks.submit((goods_id, user_id, key), by_shop), Answer):
            return confirmed
    return await _intake.submit(request, by_shop)


def _request(body: NewOrder, user_id: str, key: str | None, by_shop: bool) -> intake.OrderRequest:
    wanted = _cart(body, by_shop) if "lineItems" in body else (_wanted(body, by_shop),)
    shipping = buying.own_amount(body.get("shipping"), by_shop, "shipping")
    if early := body.get("early", False):
        buying.require_shop(by_shop, "early")
    if (ship_to := body.get("shipTo")) and not by_shop:
        addresses.require_served_country(ship_to)
    reference, metadata = body.get("reference"), body.get("metadata")
    card_id = buying.card_of(token, user_id).id if (token := body.get("cardToken")) else None
    return intake.OrderRequest(
        user_id, wanted, reference, key, tracing.current(), not by_shop, shipping, early, ship_to, metadata, card_id
    )


def _wanted(fields: NewOrder | NewLineItem, by_shop: bool) -> intake.Wanted:
    if "goodsId" not in fields:
        raise Refusal(Code.INVALID_REQUEST, "goodsId: Field required, unless there are lineItems")
    price = buying.own_amount(fields.get("price"), by_shop, "price")
    return intake.Wanted(fields["goodsId"], fields.get("quantity", 1), price)


def _cart(body: NewOrder, by_shop: bool) -> tuple[intake.Wanted, ...]:
    if body.keys() & {"goodsId", "quantity", "price"}:
        detail = "lineItems: take the place of goodsId, quantity and price, so leave those out"
        raise Refusal(Code.INVALID_REQUEST, detail)
    if not by_shop and len(body["lineItems"]) > (most := settings.BUYER_MAX_LINE_ITEMS):
        raise Refusal(Code.INVALID_REQUEST, f"lineItems: a buyer's order may have {most} at most")
    wanted: dict[int, intake.Wanted] = {}
    for line_item in body["lineItems"]:
        if (goods_id := line_item["goodsId"]) in wanted:
            raise Refusal(Code.INVALID_REQUEST, f"lineItems: item {goods_id} appears twice", goodsId=goods_id)
        wanted[goods_id] = _wanted(line_item, by_shop)
    return tuple(wanted.values())
