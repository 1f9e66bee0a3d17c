"""What a buyer, a shop or an operator may ask of an order. Asking again is harmless.

Each function takes order numbers and returns, for each, the order as it then stands or a Refusal.
"""

from collections.abc import Callable, Iterable, Sequence

from common.databases import ORDERS, transactional
from common.refusals import Code, Refusal
from orders import transitions
from orders.after_sale import refunds
from orders.documents import OrderDocument, read_orders
from orders.models import OrderStatus
from orders.outbox import finishing
from orders.transitions import Trigger

OrderOrRefusal = OrderDocument | Refusal


@transactional(ORDERS)
def pay_again(order_sns: Sequence[str]) -> list[OrderOrRefusal]:
    transitions.apply(Trigger.PAY_AGAIN, _rows(order_sns))
    return _outcomes(order_sns, "paid again", lambda order: order["status"] in ("pending", "awaiting_buyer", "paid"))


@transactional(ORDERS)
def cancel(order_sns: Sequence[str]) -> list[OrderOrRefusal]:
    transitions.apply(
        Trigger.CANCEL,
        _rows(order_sns),
        lambda cancelled: finishing.retire_current_pay_requests(cancelled, "the order was cancelled"),
    )
    return _outcomes(order_sns, "cancelled", lambda order: order["paidAt"] is None)


@transactional(ORDERS)
def refund(order_sns: Sequence[str], restock: bool = False) -> list[OrderOrRefusal]:
    """The first request decides whether the units go back on sale. A later one tries a failed refund again.

    An order that was refunded at the provider has had no request yet, so the first can still restock it.
    """
    every = refunds.lock(order_sns)
    restockable = [order_sn for order_sn, books in every.items() if restock and not books.rest_was_asked]
    asked = {order_sn: books for order_sn, books in every.items() if books.ask_for_the_rest()}
    first = {order_sn for order_sn, books in asked.items() if books.order.status == OrderStatus.PAID}
    for order_sn in first:
        asked[order_sn].order.status = OrderStatus.REVERSING  # For its figures. The trigger stores it.
    refunds.save(asked.values())
    transitions.apply(Trigger.REFUND, _rows(first, restock=restock))
    restocked = transitions.apply(Trigger.RESTOCK, _rows(restockable, restock=True))
    transitions.apply(Trigger.ADJUSTED, _rows(asked.keys() - first - restocked))
    return _outcomes(order_sns, "refunded", lambda order: order["orderSn"] in asked or order["paidAt"] is not None)


def order_not_found() -> Refusal:
    return Refusal(Code.ORDER_NOT_FOUND, "There is no such order.")


def _rows(order_sns: Iterable[str], **more: object) -> list[dict[str, object]]:
    return [{"sn": order_sn, **more} for order_sn in sorted(order_sns)]  # Sorted is the lock order.


def _outcomes(order_sns: Sequence[str], verb: str, as_asked: Callable[[OrderDocument], bool]) -> list[OrderOrRefusal]:
    orders = read_orders(order_sns)

    def outcome(order: OrderDocument | None) -> OrderOrRefusal:
        if order is None:
            return order_not_found()
        if as_asked(order):
            return order
        return Refusal(Code.INVALID_STATE, f"The order is {order['status']} and cannot be {verb} now.")

    return [outcome(orders.get(order_sn)) for order_sn in order_sns]
