"""Placing an order: the route that carries a sale."""

from collections.abc import Sequence
from typing import Annotated, NotRequired

from django.conf import settings
from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from common import limits, tracing
from common.refusals import Code, Refusal
from common.values import GoodsId, Text, UserId
from common.web import rate_limit
from common.web.batcher import Batcher
from common.web.routing import Access, Routes
from common.web.tokens import Caller
from orders import demand, intake
from orders.documents import OrderDocument
from orders.web.sold_out import SoldOutItems

routes = Routes()


@with_config(ConfigDict(extra="forbid", strict=True))
class NewOrder(TypedDict):
    goodsId: GoodsId
    userId: NotRequired[Annotated[UserId, Field(description="Required with the service key.")]]
    quantity: NotRequired[Annotated[int, Field(ge=1, le=limits.MAX_QUANTITY, description="1 if omitted.")]]
    reference: NotRequired[Annotated[Text | None, Field(description="The shop's cart id.")]]


def place_orders(requests: Sequence[intake.OrderRequest]) -> list[intake.Placement]:
    outcomes = intake.place_orders(requests)
    _sold_out.learn(requests, outcomes)
    return outcomes


_sold_out = SoldOutItems()
_intake: Batcher[intake.OrderRequest, OrderDocument] = Batcher(place_orders, settings.INTAKE_QUEUE_SIZE)


@routes.post(
    "/api/orders",
    Access.TOKEN,
    status=202,
    codes=[
        Code.GOODS_NOT_FOUND,
        Code.SOLD_OUT,
        Code.LIMIT_REACHED,
        Code.SALE_NOT_STARTED,
        Code.SALE_ENDED,
        Code.SALE_PAUSED,
        Code.ENTRY_REQUIRED,
    ],
)
async def place_order(caller: Caller, key: str | None, body: NewOrder) -> OrderDocument | Refusal:
    """Freezes the stock and answers once the order is committed. Read the order to learn of its payment."""
    user_id = caller.acting_for(body.get("userId"))
    if user_id is None:
        return Refusal(Code.INVALID_REQUEST, "userId: Field required")
    if by_shop := caller.buyer is None:
        rate_limit.count_request(user_id)
    goods_id = body["goodsId"]
    if key is None and (refusal := _sold_out.refusal_for(goods_id)):
        demand.count_refusal(goods_id, Code.SOLD_OUT)
        return refusal
    wanted = intake.OrderRequest(
        goods_id, user_id, body.get("quantity", 1), body.get("reference"), key, tracing.current(), not by_shop
    )
    return await _intake.submit(wanted, by_shop)
