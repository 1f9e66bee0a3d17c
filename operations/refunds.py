"""What an order's `failure_reason` says about its refund. The same column also holds a decline's reason."""

from django.db.models import Q

from orders.models import Order, OrderStatus
from orders.models.order import REFUND_FAILED
from payments.cards.money import FAILED, PENDING

HAS_FAILED = REFUND_FAILED & ~Q(failure_reason__startswith=PENDING)


def is_held_up(order: Order) -> bool:
    """Failed or pending. A closed order's reason is a decline's, unless payments has reported on a late payment."""
    if order.status == OrderStatus.CLOSED:
        return bool(order.failure_reason and order.report_revision)
    return bool(order.failure_reason) and order.status in (OrderStatus.REVERSING, OrderStatus.REFUNDED)


def has_failed(order: Order) -> bool:
    return is_held_up(order) and not str(order.failure_reason).startswith(PENDING)


def cause(order: Order) -> str:
    return str(order.failure_reason).removeprefix(f"{FAILED}: ").removeprefix(f"{PENDING}: ")
