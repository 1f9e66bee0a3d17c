"""The order routes that Django serves. Placing and reading one order are in `hot`."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

from django.http import HttpRequest
from ninja import Query, Router, Status
from pydantic import BaseModel, Field, StrictBool

from common.refusals import Code, Refusal
from common.values import GoodsId, OrderSn, UserIdText
from common.web.problems import Malformed
from common.web.routes import Body, Filter, ServiceKey, ServiceKeyOrBuyerToken, caller_of, guarded
from orders import changes
from orders.documents import STATUS_NAMES, OrderDocument, StatusName, read_orders
from orders.models import Order
from orders.models.order import in_status
from orders.web.hot import order_sn_in

PAGE_SIZE = 100

router = Router(auth=ServiceKeyOrBuyerToken(), tags=["orders"])
_CHANGE: dict[str, Any] = {
    "response": {202: OrderDocument},
    "openapi_extra": guarded(Code.ORDER_NOT_FOUND, Code.INVALID_STATE),
}


class OrderFilter(Filter):
    userId: UserIdText | None = None
    goodsId: GoodsId | None = None
    status: StatusName | None = None
    cursor: Annotated[OrderSn | None, Field(description="The `nextCursor` of the page before.")] = None


class OrderPage(BaseModel):
    items: list[OrderDocument]
    nextCursor: str | None


class Refund(Body):
    restock: Annotated[StrictBool, Field(description="Put the units back on sale.")] = False


@router.get("/orders", response=OrderPage, openapi_extra=guarded())
def list_orders(request: HttpRequest, where: Query[OrderFilter]) -> OrderPage:
    """Newest first, 100 to a page. A buyer sees only their own."""
    orders = Order.objects.order_by("-order_sn")
    if (user_id := caller_of(request).acting_for(where.userId)) is not None:
        orders = orders.filter(user_id=user_id)
    if where.goodsId is not None:
        orders = orders.filter(goods_id=where.goodsId)
    if where.status is not None:
        orders = orders.filter(in_status(next(code for code, name in STATUS_NAMES.items() if name == where.status)))
    if where.cursor is not None:
        orders = orders.filter(order_sn__lt=where.cursor)
    order_sns = [str(order_sn) for order_sn in orders.values_list("order_sn", flat=True)[: PAGE_SIZE + 1]]
    page = read_orders(order_sns[:PAGE_SIZE])
    return OrderPage(
        # An order may have moved on between the two reads.
        items=[page[sn] for sn in order_sns[:PAGE_SIZE] if where.status in (None, page[sn]["status"])],
        nextCursor=order_sns[PAGE_SIZE - 1] if len(order_sns) > PAGE_SIZE else None,
    )


@router.post("/orders/{orderSn}/pay", **_CHANGE)
def pay_again(request: HttpRequest, orderSn: str) -> Status[OrderDocument]:
    """Tries the charge again after a decline, until `closeAt`."""
    return _change(request, orderSn, changes.pay_again)


@router.post("/orders/{orderSn}/cancel", **_CHANGE)
def cancel_order(request: HttpRequest, orderSn: str) -> Status[OrderDocument]:
    """Ends an unpaid order. If its charge was already in flight, the order ends refunded."""
    return _change(request, orderSn, changes.cancel)


@router.post("/orders/{orderSn}/refund", auth=ServiceKey(), **_CHANGE)
def refund_order(request: HttpRequest, orderSn: str, body: Refund = Refund()) -> Status[OrderDocument]:  # noqa: B008
    """Gives back the money for a paid order. Needs the service key."""
    if not request.body and "Transfer-Encoding" in request.headers:
        # It cannot be told from a body that was cut off, and the first request decides about restocking.
        raise Malformed("A chunked body must not be empty. Send {} for the defaults.")
    return _change(request, orderSn, lambda order_sns: changes.refund(order_sns, body.restock))


def _change(
    request: HttpRequest, segment: str, change: Callable[[Sequence[str]], list[changes.OrderOrRefusal]]
) -> Status[OrderDocument]:
    order_sn = order_sn_in(segment)
    buyer = caller_of(request).buyer
    if buyer is not None and not Order.objects.filter(order_sn=order_sn, user_id=buyer).exists():
        raise changes.order_not_found()
    [outcome] = change([order_sn])
    if isinstance(outcome, Refusal):
        raise outcome
    return Status(202, outcome)
