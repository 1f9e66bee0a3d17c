"""What each export holds. Headings and values are the API's where it has them."""

from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from django.conf import settings
from django.db.models import Case, Model, QuerySet, Value, When
from django.db.models.functions import Coalesce

from operations.exporting import cells
from operations.exporting.export import Column, Export
from operations.exporting.period import Period
from orders.models import Entry, EntryStatus, Order, OrderStatus
from orders.numbers import first_order_sn_at
from payments.models import Pay, PayStatus, TranType


def _numbered_in(model: type[Model], period: Period) -> QuerySet[Any]:
    rows = model._default_manager.all()
    if period.start:
        rows = rows.filter(pk__gte=first_order_sn_at(period.start))
    if period.end:  # A number holds whole milliseconds, rounded down.
        rows = rows.filter(pk__lt=first_order_sn_at(period.end + timedelta(milliseconds=2)))
    return rows


_CURRENCY = Column("currency", Value(""), lambda _: settings.CURRENCY or "")  # No row stores it.
# As `Order.refunded`.
_REFUNDED = Coalesce(
    "refunded_amount", Case(When(status=OrderStatus.REFUNDED, then="amount"), default=Value(Decimal("0.00")))
)

ORDERS = Export(
    "orders",
    partial(_numbered_in, Order),
    [
        Column("orderSn", "order_sn"),
        Column("createdAt", "created_at", cells.time),
        Column("userId", "user_id", cells.text),
        Column("goodsId", "goods_id"),
        Column("quantity", "quantity", int),
        Column("amount", "amount", Decimal),
        Column("status", "status", dict(OrderStatus.choices).__getitem__),
        Column("failureReason", "failure_reason", cells.text),
        Column("reference", "reference", cells.text),
        Column("paymentRef", "payment_ref", cells.text),
        Column("paidAt", "paid_at", cells.time),
        Column("finishedAt", "finished_at", cells.time),
        _CURRENCY,
        Column("refundedAmount", _REFUNDED, Decimal),
        Column("disputed", "disputed", lambda disputed: "true" if disputed else "false"),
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
        Column("amount", "amount", Decimal),
        Column("orderSn", "xid"),
        Column("attempt", "attempt", lambda attempt: attempt or ""),
        Column("reason", "reason", cells.text),
        _CURRENCY,
        Column("providerRef", "provider_ref", cells.text),
    ],
    ["trantype", "status"],
    {
        (TranType.CHARGE, PayStatus.SUCCEEDED): "charges",
        (TranType.REFUND, PayStatus.SUCCEEDED): "refunds",
        (TranType.TOP_UP, PayStatus.SUCCEEDED): "top-ups",
        (TranType.CHARGE, PayStatus.DECLINED): "declines (no money moved)",
        (TranType.VOID, PayStatus.SUCCEEDED): "voids (no money moved)",
        (TranType.LATE_PAYMENT, PayStatus.SUCCEEDED): "late payments (money in)",
        (TranType.FAILED_REFUND, PayStatus.SUCCEEDED): "failed refunds (money back in)",
        (TranType.DISPUTE, PayStatus.SUCCEEDED): "disputes (money out)",
        (TranType.DISPUTE_WON, PayStatus.SUCCEEDED): "disputes won (money back in)",
    },
)

# With no place in line: before the draw, the stored turns would give away its result.
ENTRIES = Export(
    "entries",
    partial(_numbered_in, Entry),
    [
        Column("entryId", "entry_id"),
        Column("createdAt", "created_at", cells.time),
        Column("userId", "user_id", cells.text),
        Column("goodsId", "goods_id"),
        Column("quantity", "quantity", int),
        Column("status", "status", dict(EntryStatus.choices).__getitem__),
        Column("orderSn", "order_sn"),
        Column("reason", "reason", cells.text),
        Column("finishedAt", "finished_at", cells.time),
    ],
    ["status"],
    {(status,): str(name) for status, name in EntryStatus.choices},
    summed="quantity",
)
