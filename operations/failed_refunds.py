"""The refunds that have failed, and whose buyers still wait for the money."""

from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from common.protocol.records import RefundStatus
from orders.models import Adjustment, Order, OrderStatus
from orders.models.order import REFUND_FAILED


def adjustments() -> QuerySet[Adjustment]:
    """A failed one keeps its status. It is dealt with once the shop asks again, or pays by other means."""
    asked_since = Adjustment.objects.filter(
        order=OuterRef("order"),
        number__gt=OuterRef("number"),
        refund__isnull=False,
        created_at__gte=OuterRef("answered_at"),
    )
    money_is_left = Q(order__status=OrderStatus.PAID) | Q(
        order__status=OrderStatus.REFUNDED, order__refunded_amount__lt=F("order__amount")
    )
    return Adjustment.objects.filter(~Exists(asked_since), money_is_left, refund_status=RefundStatus.FAILED)


def order_sns() -> QuerySet[Any]:
    """Of those adjustments, and of the orders whose whole refund has failed."""
    in_part = adjustments().order_by().values_list("order_id", flat=True)
    return Order.objects.filter(REFUND_FAILED).values_list("order_sn", flat=True).union(in_part)
