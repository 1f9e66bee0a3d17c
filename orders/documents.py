"""Orders as the API and the events show them. PostgreSQL builds the JSON, so that a page needs no work in Python."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

import orjson
from django.conf import settings
from pydantic import Field
from typing_extensions import TypedDict

from common.databases import ORDERS, as_array, query
from common.protocol.records import DisputeStatus
from common.values import MoneyText, ShipTo
from orders.json_sql import array, json_object, moment, quoted, raw, text
from orders.line_items import LINE_ITEMS, ONLY_PRICE
from orders.models import OrderStatus
from orders.models.order import NET_AMOUNT_SQL, REFUNDED_AMOUNT_SQL

StatusName = Literal["pending", "paid", "pay_failed", "closed", "reversing", "refunded", "awaiting_buyer"]
STATUS_NAMES: dict[int, Any] = {status.value: status.label for status in OrderStatus}

TimeText = Annotated[str, Field(json_schema_extra={"format": "date-time"})]


class LineItemDocument(TypedDict):
    goodsId: int
    sku: str | None
    quantity: int
    price: MoneyText
    returned: Annotated[int, Field(description="How many of `quantity` have come back.")]


class OrderDocument(TypedDict):
    orderSn: Annotated[
        str, Field(json_schema_extra={"format": "uuid"}, examples=["019b5683-2f00-7000-8d41-6c1f0a52be97"])
    ]
    userId: Annotated[str, Field(examples=["u-17"])]
    goodsId: Annotated[int | None, Field(description="Null if there are several line items.", examples=[1])]
    quantity: Annotated[int | None, Field(description="Null if there are several line items.", examples=[1])]
    amount: MoneyText
    status: StatusName
    failureReason: str | None
    reference: str | None
    paymentRef: str | None
    createdAt: TimeText
    closeAt: TimeText | None
    paidAt: TimeText | None
    finishedAt: TimeText | None
    paymentUrl: Annotated[str | None, Field(description="Where the buyer pays, for as long as they can.")]
    refundedAmount: MoneyText
    disputed: bool
    currency: Annotated[str | None, Field(description="ISO 4217, if the deployment has one.", examples=["EUR"])]
    lineItems: list[LineItemDocument]
    shipping: Annotated[MoneyText | None, Field(description="Part of `amount`. Null if nothing ships.")]
    shipTo: ShipTo | None
    metadata: dict[str, str]
    version: Annotated[int, Field(description="Rises with every change.")]
    dispute: Literal["open", "won", "lost"] | None
    netAmount: Annotated[str, Field(pattern=r"^-?[0-9]+\.[0-9]{2}$", description="The money that the shop holds now.")]


def time_text(time: datetime) -> str:
    return time.isoformat(timespec="microseconds")


def _line_item_json(goods_id: str, sku: str, quantity: str, price: str, returned: str) -> str:
    return json_object(
        {"goodsId": goods_id, "sku": text(sku), "quantity": quantity, "price": quoted(price), "returned": returned}
    )


_STATUS_NAME = f"CASE o.status {' '.join(f'WHEN {status} THEN {name!r}' for status, name in STATUS_NAMES.items())} END"

# The first branch is only faster. The second would give the same.
_LINE_ITEMS_JSON = f"""
    CASE WHEN o.stored_line_items IS NULL
    THEN {_line_item_json("o.goods_id", "o.sku", "o.quantity", ONLY_PRICE, "0")} ELSE (
        SELECT string_agg(
            {_line_item_json("li.goods_id", "li.sku", "li.quantity", "li.price", "li.returned")},
            ',' ORDER BY li.position
        ) FROM {LINE_ITEMS} WHERE li.quantity > 0
    ) END
"""

# The OrderDocument of the order `o`, as text. It needs the parameter `currency`.
ORDER_JSON = json_object(
    {
        "orderSn": quoted("o.order_sn"),
        "userId": text("o.user_id"),
        "goodsId": raw("o.goods_id"),
        "quantity": raw("o.quantity"),
        "amount": quoted("o.amount"),
        "status": quoted(_STATUS_NAME),
        "failureReason": text("o.failure_reason"),
        "reference": text("o.reference"),
        "paymentRef": text("o.payment_ref"),
        "createdAt": moment("o.created_at"),
        "closeAt": moment("o.close_at"),
        "paidAt": moment("o.paid_at"),
        "finishedAt": moment("o.finished_at"),
        "paymentUrl": text("CASE WHEN o.close_at > now() THEN o.payment_url END"),
        "refundedAmount": quoted(REFUNDED_AMOUNT_SQL),
        "disputed": raw(f"(o.dispute <> '{DisputeStatus.WON}') IS TRUE"),
        "currency": """coalesce('"' || %(currency)s::text || '"', 'null')""",
        "lineItems": array(_LINE_ITEMS_JSON),
        "shipping": text("o.shipping::text"),
        "shipTo": raw("o.ship_to"),
        "metadata": "coalesce(o.metadata::text, '{}')",
        "version": "o.version",
        "dispute": text("o.dispute"),
        "netAmount": quoted(NET_AMOUNT_SQL),
    }
)

# A held request polls with this. The LIMIT keeps it one index probe for each order, whatever the statistics say.
READ_ORDERS = f"""
    SELECT {ORDER_JSON} FROM unnest(%(order_sns)s::uuid[]) AS wanted (order_sn),
    LATERAL (SELECT * FROM orders WHERE order_sn = wanted.order_sn LIMIT 1) AS o
    WHERE o.status <> ALL (%(except_statuses)s::smallint[])
"""


def read_orders(order_sns: Iterable[str], except_statuses: Iterable[int] = ()) -> dict[str, OrderDocument]:
    rows = query(
        ORDERS,
        READ_ORDERS,
        order_sns=as_array(order_sns),
        except_statuses=as_array(map(int, except_statuses)),
        currency=settings.CURRENCY,
    )
    return {order["orderSn"]: order for order in (orjson.loads(document) for (document,) in rows)}
