"""Orders and items as the API and the events show them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field
from typing_extensions import TypedDict

from common.databases import ORDERS, as_array, query
from common.values import MoneyText
from orders.models import Goods, OrderStatus

StatusName = Literal["pending", "paid", "pay_failed", "closed", "reversing", "refunded"]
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


class ItemDocument(TypedDict):
    id: Annotated[int, Field(examples=[1])]
    name: Annotated[str, Field(examples=["Coffee grinder"])]
    price: MoneyText
    stock: int
    frozenStock: int
    sold: int
    limitPerUser: int | None
    maxUnpaidOrders: int | None
    startsAt: datetime | None
    endsAt: datetime | None
    paused: bool


ORDER_COLUMNS = """
    o.order_sn::text, o.user_id, o.goods_id, o.quantity, o.amount::text, o.status, o.failure_reason,
    o.reference, o.payment_ref, o.created_at, o.close_at, o.paid_at, o.finished_at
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
    return document  # type: ignore[no-any-return]


def read_orders(order_sns: Iterable[str], except_statuses: Iterable[int] = ()) -> dict[str, OrderDocument]:
    rows = query(ORDERS, READ_ORDERS, order_sns=as_array(order_sns), except_statuses=[*map(int, except_statuses)])
    return {row[0]: order_document(row) for row in rows}


def item_document(item: Goods) -> ItemDocument:
    return {
        "id": item.id,
        "name": item.name,
        "price": f"{item.price:.2f}",
        "stock": item.stock,
        "frozenStock": item.frozen_stock,
        "sold": item.sold,
        "limitPerUser": item.limit_per_user,
        "maxUnpaidOrders": item.max_unpaid_orders,
        "startsAt": item.starts_at,
        "endsAt": item.ends_at,
        "paused": item.paused,
    }
