"""What each export holds. Headings and values are the API's where it has them."""

from datetime import timedelta

from django.db.models import QuerySet

from operations.exporting import cells
from operations.exporting.export import Column, Export
from operations.exporting.period import Period
from orders.models import Order, OrderStatus
from orders.numbers import first_order_sn_at
from payments.models import Pay, PayStatus, TranType


def _orders_numbered_in(period: Period) -> QuerySet[Order]:
    orders = Order.objects.all()
    if period.start:
        orders = orders.filter(order_sn__gte=first_order_sn_at(period.start))
    if period.end:  # A number holds whole milliseconds, rounded down.
        orders = orders.filter(order_sn__lt=first_order_sn_at(period.end + timedelta(milliseconds=2)))
    return orders


ORDERS = Export(
    "orders",
    _orders_numbered_in,
    [
        Column("orderSn", "order_sn"),
        Column("createdAt", "created_at", cells.time),
        Column("userId", "user_id", cells.text),
        Column("goodsId", "goods_id"),
        Column("quantity", "quantity"),
        Column("amount", "amount"),
        Column("status", "status", dict(OrderStatus.choices).__getitem__),
        Column("failureReason", "failure_reason", cells.text),
        Column("reference", "reference", cells.text),
        Column("paymentRef", "payment_ref", cells.text),
        Column("paidAt", "paid_at", cells.time),
        Column("finishedAt", "finished_at", cells.time),
    ],
    ["status"],
    {(status,): str(name) for status, name in OrderStatus.choices},
)

PAYMENTS = Export(
    "payments",
    lambda period: Pay.objects.all(),  # Ids follow time only roughly, and no index does.
    [
        Column("paymentRef", "id"),
        Column("createdAt", "created_at", cells.time),
        Column("userId", "user_id", cells.text),
        Column("type", "trantype", {kind.value: kind.name.lower() for kind in TranType}.__getitem__),
        Column("status", "status", {status.value: status.name.lower() for status in PayStatus}.__getitem__),
        Column("amount", "amount"),
        Column("orderSn", "xid"),
        Column("attempt", "attempt", lambda attempt: attempt or ""),
        Column("reason", "reason", cells.text),
    ],
    ["trantype", "status"],
    {
        (TranType.CHARGE, PayStatus.SUCCEEDED): "charges",
        (TranType.REFUND, PayStatus.SUCCEEDED): "refunds",
        (TranType.TOP_UP, PayStatus.SUCCEEDED): "top-ups",
        (TranType.CHARGE, PayStatus.DECLINED): "declines (no money moved)",
        (TranType.VOID, PayStatus.SUCCEEDED): "voids (no money moved)",
    },
)
