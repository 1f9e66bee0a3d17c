"""Orders as the API and the events show them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from django.conf import settings
from pydantic import Field
from typing_extensions import TypedDict

from common.databases import ORDERS, as_array, query
from common.values import MoneyText
from orders.models import OrderStatus

StatusName = Literal["pending", "paid", "pay_failed", "closed", "reversing", "refunded", "awaiting_buyer"]
STATUS_NAMES: dict[int, Any] = {status.value: status.label for status in OrderStatus}


class OrderDocument(TypedDict):
    orderSn: Annotated[
        str, Field(json_schema_extra={"format": "uuid"}, examples=["019b5683-2f00-7000-8d41-6c1f0a52be97"])
    ]
    userId: Annotated[str, Field(examples=["u-17"])]
    goodsId: Annotated[int, Field(examples=[1])]
    quantity: Annotated[int, Field(examples=[1])]
    amount: MoneyText
    status: StatusName
    failureReason: str | None
    reference: str | None
    paymentRef: str | None
    createdAt: datetime
    closeAt: datetime | None
    paidAt: datetime | None
    finishedAt: datetime | None
    paymentUrl: Annotated[str | None, Field(description="Where the buyer pays, for as long as they can.")]
    refundedAmount: MoneyText
    disputed: bool
    currency: Annotated[str | None, Field(description="ISO 4217, if the deployment has one.", examples=["EUR"])]


ORDER_COLUMNS = f"""
    o.order_sn::text, o.user_id, o.goods_id, o.quantity, o.amount::text, o.status, o.failure_reason,
    o.reference, o.payment_ref, o.created_at, o.close_at, o.paid_at, o.finished_at,
    CASE WHEN o.close_at > now() THEN o.payment_url END,
    coalesce(o.refunded_amount, CASE o.status WHEN {OrderStatus.REFUNDED} THEN o.amount ELSE 0.00 END)::text,
    coalesce(o.dispute <> 'won', false)
"""
_ORDER_FIELDS = list(OrderDocument.__annotations__)

READ_ORDERS = f"""
    SELECT {ORDER_COLUMNS} FROM unnest(%(order_sns)s::uuid[]) AS wanted (order_sn),
    LATERAL (SELECT * FROM orders WHERE order_sn = wanted.order_sn LIMIT 1) AS o
    WHERE o.status <> ALL (%(except_statuses)s::smallint[])
"""


def order_document(row: Iterable[Any]) -> OrderDocument:
    """From a row that begins with ORDER_COLUMNS."""
    document: Any = dict(zip(_ORDER_FIELDS, row, strict=False))
    document["status"] = STATUS_NAMES[document["status"]]
    document["currency"] = settings.CURRENCY
    return document  # type: ignore[no-any-return]


def read_orders(order_sns: Iterable[str], except_statuses: Iterable[int] = ()) -> dict[str, OrderDocument]:
    rows = query(ORDERS, READ_ORDERS, order_sns=as_array(order_sns), except_statuses=[*map(int, except_statuses)])
    return {row[0]: order_document(row) for row in rows}
