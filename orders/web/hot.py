"""The three routes that carry a sale. They run on the event loop, in front of Django, and read in batches."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, TypeVar
from urllib.parse import parse_qsl

from django.conf import settings
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from common import limits
from common.databases import ORDERS, reconnecting
from common.refusals import Code, Refusal
from common.values import GoodsId, OrderSn, Text, UserId, explain
from common.web import idempotency, problems, rate_limit, tokens
from common.web.batcher import Batcher
from common.web.hot_route import HotRequest, HotRoute
from orders import intake
from orders.catalog import goods_not_found
from orders.changes import order_not_found
from orders.documents import OrderDocument, read_orders
from orders.item_documents import ItemDocument, item_document
from orders.models import Goods
from orders.web.sold_out import SoldOutItems
from orders.web.watching import Watcher

T = TypeVar("T")


@with_config(ConfigDict(extra="forbid", strict=True))
class NewOrder(TypedDict):
    goodsId: Annotated[GoodsId, Field(examples=[1])]
    userId: NotRequired[Annotated[UserId, Field(description="Required with the service key.", examples=["u-17"])]]
    quantity: NotRequired[Annotated[int, Field(ge=1, le=limits.MAX_QUANTITY, description="1 if omitted.")]]
    reference: NotRequired[Annotated[Text | None, Field(description="The shop's cart id.")]]


_NEW_ORDER = TypeAdapter(NewOrder).validator
_ORDER_SN = TypeAdapter[str](OrderSn)
_GOODS_ID = TypeAdapter[int](GoodsId)
_WAIT = TypeAdapter[float](Annotated[float, Field(ge=0, le=limits.MAX_WAIT_SECONDS)])


@reconnecting(ORDERS)
def load_orders(order_sns: Sequence[str]) -> list[OrderDocument | Refusal]:
    orders = read_orders(set(order_sns))
    return [orders.get(order_sn) or order_not_found() for order_sn in order_sns]


@reconnecting(ORDERS)
def load_items(ids: Sequence[int]) -> list[ItemDocument | Refusal]:
    items = {item.id: item_document(item) for item in Goods.objects.filter(id__in=set(ids))}
    return [items.get(goods_id) or goods_not_found(goods_id) for goods_id in ids]


def place_orders(requests: Sequence[intake.OrderRequest]) -> list[intake.Placement]:
    outcomes = intake.place_orders(requests)
    _sold_out.learn(requests, outcomes)
    return outcomes


_sold_out = SoldOutItems()
_intake: Batcher[intake.OrderRequest, OrderDocument] = Batcher(place_orders, settings.INTAKE_QUEUE_SIZE)
_orders: Batcher[str, OrderDocument] = Batcher(load_orders, settings.INTAKE_QUEUE_SIZE)
_items: Batcher[int, ItemDocument] = Batcher(load_items, settings.INTAKE_QUEUE_SIZE)
_watcher = Watcher()


async def place_order(request: HotRequest) -> OrderDocument | Refusal:
    """Freezes the stock and answers once the order is committed. Read the order to learn of its payment."""
    caller = tokens.identify(request.headers.get(b"authorization", b""))
    key = idempotency.key_in(request.headers.get(b"idempotency-key"))
    try:
        body: NewOrder = _NEW_ORDER.validate_json(request.body)
    except ValidationError as error:
        if error.errors()[0]["type"] == "json_invalid":
            return problems.Malformed(explain(error))
        return Refusal(Code.INVALID_REQUEST, explain(error))
    user_id = caller.acting_for(body.get("userId"))
    if user_id is None:
        return Refusal(Code.INVALID_REQUEST, "userId: Field required")
    rate_limit.count_request(user_id)
    if key is None and (refusal := _sold_out.refusal_for(body["goodsId"])):
        return refusal
    wanted = intake.OrderRequest(body["goodsId"], user_id, body.get("quantity", 1), body.get("reference"), key)
    return await _intake.submit(wanted)


async def read_order(request: HotRequest) -> OrderDocument | Refusal:
    """With `wait`, holds the request while the order is pending or reversing, then answers as it stands."""
    caller = tokens.identify(request.headers.get(b"authorization", b""))
    if caller.buyer is not None:
        rate_limit.count_request(caller.buyer)
    wait = _parsed(_WAIT, "wait", dict(parse_qsl(request.query.decode("latin-1"))).get("wait", 0))
    order_sn = order_sn_in(request.argument)
    order = await _orders.submit(order_sn)
    if isinstance(order, Refusal):
        return order
    if not caller.may_act_for(order["userId"]):
        return order_not_found()
    if wait and order["status"] in ("pending", "reversing"):
        return await _watcher.answered(order_sn, wait) or await _orders.submit(order_sn)
    return order


async def read_item(request: HotRequest) -> ItemDocument | Refusal:
    """Needs no token."""
    return await _items.submit(_parsed(_GOODS_ID, "id", request.argument))


def order_sn_in(segment: str) -> str:
    """No order has a malformed number, so that is a 404 like any other unknown one."""
    try:
        return _ORDER_SN.validate_python(segment)
    except ValidationError:
        raise order_not_found() from None


def _parsed(adapter: TypeAdapter[T], name: str, value: object) -> T:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise Refusal(Code.INVALID_REQUEST, f"{name}: {explain(error)}") from None


def _parameter(name: str, place: str, adapter: TypeAdapter[Any]) -> dict[str, Any]:
    return {"name": name, "in": place, "required": place == "path", "schema": adapter.json_schema()}


ROUTES = [
    HotRoute(
        "POST",
        "/api/orders",
        place_order,
        status=202,
        answer=OrderDocument,
        body=NewOrder,
        parameters=[idempotency.PARAMETER],
        codes=[
            Code.GOODS_NOT_FOUND,
            Code.SOLD_OUT,
            Code.LIMIT_REACHED,
            Code.SALE_NOT_STARTED,
            Code.SALE_ENDED,
            Code.SALE_PAUSED,
            Code.IDEMPOTENCY_KEY_REUSED,
        ],
    ),
    HotRoute(
        "GET",
        "/api/orders/{orderSn}",
        read_order,
        answer=OrderDocument,
        parameters=[_parameter("orderSn", "path", _ORDER_SN), _parameter("wait", "query", _WAIT)],
        codes=[Code.ORDER_NOT_FOUND],
    ),
    HotRoute(
        "GET",
        "/api/goods/{id}",
        read_item,
        answer=ItemDocument,
        parameters=[_parameter("id", "path", _GOODS_ID)],
        codes=[Code.GOODS_NOT_FOUND],
        public=True,
    ),
]
