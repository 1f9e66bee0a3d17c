"""Paying again, cancelling and refunding."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Annotated, NamedTuple

from django.conf import settings
from pydantic import Field, StrictBool

from common.batches import grouped
from common.databases import ORDERS, reconnecting
from common.refusals import Code, Refusal
from common.web import problems
from common.web.batcher import Batcher
from common.web.routing import Access, Routes
from common.web.shapes import Body
from common.web.tokens import Caller
from orders import isolation
from orders.documents import OrderDocument
from orders.settling import changes
from orders.settling.changes import OrderOrRefusal
from orders.web.order_reads import order_sn_in

routes = Routes()

Change = Callable[[Sequence[str]], list[OrderOrRefusal]]

REFUNDS = {restock: partial(changes.refund, restock=restock) for restock in (False, True)}
_CODES = [Code.ORDER_NOT_FOUND, Code.INVALID_STATE]


class Refund(Body):
    restock: Annotated[StrictBool, Field(description="Put the units back on sale.")] = False


class Asked(NamedTuple):
    change: Change
    order_sn: str
    caller: Caller


def change_orders(asked: Sequence[Asked]) -> list[OrderOrRefusal]:
    """One transaction for each kind of change."""
    buyers_orders = {order_sn for _, order_sn, caller in asked if not caller.is_shop}
    owners = reconnecting(ORDERS)(isolation.owners_of)(buyers_orders) if buyers_orders else {}
    allowed = [caller.is_shop or caller.buyer == owners.get(sn) for _, sn, caller in asked]
    by_change = grouped(dict.fromkeys((change, order_sn) for change, order_sn, _ in compress(asked, allowed)))
    outcomes = {
        change: dict(zip(order_sns, isolation.decide_unless_locked(change, order_sns, str), strict=True))
        for change, order_sns in by_change.items()
    }
    return [
        outcomes[change][order_sn] or problems.unavailable() if may else changes.order_not_found()
        for (change, order_sn, _), may in zip(asked, allowed, strict=True)
    ]


_changes: Batcher[Asked, OrderDocument] = Batcher(change_orders, settings.INTAKE_QUEUE_SIZE)


@routes.post("/api/orders/{orderSn}/pay", Access.TOKEN, status=202, codes=_CODES)
async def pay_again(caller: Caller, orderSn: str) -> OrderDocument | Refusal:
    """Tries the charge again after a decline, until `closeAt`."""
    return await _changes.submit(Asked(changes.pay_again, order_sn_in(orderSn), caller), caller.is_shop)


@routes.post("/api/orders/{orderSn}/cancel", Access.TOKEN, status=202, codes=_CODES)
async def cancel_order(caller: Caller, orderSn: str) -> OrderDocument | Refusal:
    """Ends an unpaid order. If its charge was already in flight, the order ends refunded."""
    return await _changes.submit(Asked(changes.cancel, order_sn_in(orderSn), caller), caller.is_shop)


@routes.post("/api/orders/{orderSn}/refund", Access.SERVICE, status=202, codes=_CODES)
async def refund_order(caller: Caller, orderSn: str, body: Refund = Refund()) -> OrderDocument | Refusal:  # noqa: B008
    """Gives back the money for a paid order, or tries a failed refund again. Needs the service key."""
    return await _changes.submit(Asked(REFUNDS[body.restock], order_sn_in(orderSn), caller), urgent=True)
