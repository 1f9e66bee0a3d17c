"""What a buyer, a shop or an operator may ask of an order. Asking again is harmless.

Each function takes order numbers and returns, for each, the order as it then stands or a Refusal.
"""

from collections.abc import Callable, Sequence

from common import limits
from common.databases import ORDERS, transactional
from common.refusals import Code, Refusal
from orders import effects, stock
from orders.documents import OrderDocument, read_orders
from orders.models import MessageType, OrderStatus
from orders.outbox import answering, writing

Outcome = OrderDocument | Refusal

_EACH_WANTED = "FROM unnest(%(order_sns)s::uuid[]) AS wanted (order_sn) WHERE o.order_sn = wanted.order_sn"

RETRY_IF_DECLINED_AND_OPEN = f"""
    UPDATE orders AS o SET status = {OrderStatus.PENDING}, version = version + 1, attempt = attempt + 1,
        failure_reason = NULL
    {_EACH_WANTED} AND status = {OrderStatus.PAY_FAILED} AND close_at > now() AND attempt < {limits.MAX_ATTEMPTS}
"""

# A declined order has no charge in flight and closes at once. A pending one may have, so payments is asked.
CANCEL_IF_UNPAID = f"""
    UPDATE orders AS o SET version = version + 1,
        status = CASE status WHEN {OrderStatus.PENDING} THEN {OrderStatus.REVERSING} ELSE {OrderStatus.CLOSED} END,
        finished_at = CASE status WHEN {OrderStatus.PAY_FAILED} THEN now() END
    {_EACH_WANTED} AND status IN ({OrderStatus.PENDING}, {OrderStatus.PAY_FAILED})
"""

REVERSE_IF_PAID = f"""
    UPDATE orders AS o SET status = {OrderStatus.REVERSING}, version = version + 1, finished_at = NULL,
        restock = %(restock)s
    {_EACH_WANTED} AND status = {OrderStatus.PAID}
"""


@transactional(ORDERS)
def pay_again(order_sns: Sequence[str]) -> list[Outcome]:
    retried = stock.transition(RETRY_IF_DECLINED_AND_OPEN, order_sns=sorted(order_sns))
    writing.write(MessageType.PAY, [order.order_sn for order in retried])
    return _outcomes(order_sns, "paid again", lambda order: order["status"] in ("pending", "paid"))


@transactional(ORDERS)
def cancel(order_sns: Sequence[str]) -> list[Outcome]:
    cancelled = stock.transition(CANCEL_IF_UNPAID, order_sns=sorted(order_sns))
    reversing = [order for order in cancelled if order.status == OrderStatus.REVERSING]
    answering.retire_pay_requests({order.order_sn: order.attempt for order in reversing})
    writing.write(MessageType.REVERSE, [order.order_sn for order in reversing])
    effects.ended([order for order in cancelled if order.status == OrderStatus.CLOSED])
    return _outcomes(order_sns, "cancelled", lambda order: order["paidAt"] is None)


@transactional(ORDERS)
def refund(order_sns: Sequence[str], restock: bool = False) -> list[Outcome]:
    """The first request decides whether the units go back on sale."""
    reversing = stock.transition(REVERSE_IF_PAID, order_sns=sorted(order_sns), restock=restock)
    writing.write(MessageType.REVERSE, [order.order_sn for order in reversing])
    # An order that was paid only after the update looked is not being refunded, and must not seem so.
    return _outcomes(order_sns, "refunded", lambda order: order["paidAt"] is not None and order["status"] != "paid")


def order_not_found() -> Refusal:
    return Refusal(Code.ORDER_NOT_FOUND, "There is no such order.")


def _outcomes(order_sns: Sequence[str], verb: str, as_asked: Callable[[OrderDocument], bool]) -> list[Outcome]:
    orders = read_orders(order_sns)

    def outcome(order: OrderDocument | None) -> Outcome:
        if order is None:
            return order_not_found()
        if as_asked(order):
            return order
        return Refusal(Code.INVALID_STATE, f"The order is {order['status']} and cannot be {verb} now.")

    return [outcome(orders.get(order_sn)) for order_sn in order_sns]
