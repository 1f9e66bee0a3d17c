"""Reading one order, and waiting for it to move on."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

from django.conf import settings
from pydantic import Field

from common.databases import ORDERS, keeping_plans, reconnecting
from common.refusals import Code, Refusal
from common.web.batcher import Batcher
from common.web.exchange import Request
from common.web.routing import Access, Routes
from common.web.shapes import WaitQuery, uuid_in
from common.web.tokens import Caller
from common.web.watcher import Watcher
from orders.documents import OrderDocument, read_orders
from orders.models.order import AWAITING_ANSWER, FINAL, OrderStatus
from orders.settling.changes import OrderOrRefusal, order_not_found

routes = Routes()


class OrderWait(WaitQuery):
    until: Annotated[Literal["final"] | None, Field(description="Wait until paid, closed or refunded.")] = None


@reconnecting(ORDERS)
@keeping_plans()
def load_orders(order_sns: Sequence[str]) -> list[OrderOrRefusal]:
    orders = read_orders(set(order_sns))
    return [orders.get(order_sn) or order_not_found() for order_sn in order_sns]


def _holding(statuses: Sequence[OrderStatus]) -> tuple[set[str], Watcher[str, OrderDocument]]:
    return {str(status.label) for status in statuses}, Watcher(partial(read_orders, except_statuses=statuses))


_orders: Batcher[str, OrderDocument] = Batcher(load_orders, settings.INTAKE_QUEUE_SIZE)
# Two watchers, so that thousands of buyers at checkout do not slow the polls for orders just placed.
_BY_UNTIL = {None: _holding(AWAITING_ANSWER), "final": _holding([s for s in OrderStatus if s not in FINAL])}


@routes.get("/api/orders/{orderSn}", Access.TOKEN, codes=[Code.ORDER_NOT_FOUND])
async def read_order(request: Request, caller: Caller, orderSn: str, query: OrderWait) -> OrderDocument | Refusal:
    """With `wait`, holds the request while the order is pending or reversing, then answers as it stands."""
    order_sn = order_sn_in(orderSn)
    order = await _orders.submit(order_sn, caller.is_shop)
    if isinstance(order, Refusal):
        return order
    if not caller.may_act_for(order["userId"]):
        return order_not_found()
    held, watcher = _BY_UNTIL[query.until]
    if query.wait and order["status"] in held:
        return await watcher.wait(order_sn, query.wait, request) or await _orders.submit(order_sn, caller.is_shop)
    return order


def order_sn_in(segment: str) -> str:
    return uuid_in(segment, order_not_found)
