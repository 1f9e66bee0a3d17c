"""Orders as the API and the events show them. PostgreSQL builds the JSON, so that a page needs no work in Python."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

import orjson
from django.conf import settings
from pydantic import Field
from typing_extensions import TypedDict

from common.databases import ORDERS, as_array, query
from common.values import MoneyText, ShipTo
from orders.line_items import LINE_ITEMS, ONLY_PRICE
from orders.models import Dispute, OrderStatus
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


def time_text(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds")


def _time_text_of(column: str) -> str:
    return f"""to_char(o.{column}, 'YYYY-MM-DD"T"HH24:MI:SS.USTZH:TZM')"""


_STATUS_NAME = f"CASE o.status {' '.join(f'WHEN {status} THEN {name!r}' for status, name in STATUS_NAMES.items())} END"

# The first branch is only faster. The second would give the same.
_LINE_ITEMS_JSON = f"""
    CASE WHEN o.stored_line_items IS NULL THEN json_build_array(json_build_object(
        'goodsId', o.goods_id, 'sku', o.sku, 'quantity', o.quantity, 'price', {ONLY_PRICE}::text, 'returned', 0
    )) ELSE (
        SELECT json_agg(json_build_object(
            'goodsId', li.goods_id, 'sku', li.sku, 'quantity', li.quantity, 'price', li.price::text,
            'returned', li.returned
        ) ORDER BY li.position) FROM {LINE_ITEMS} WHERE li.quantity > 0
    ) END
"""

# The OrderDocument of the order `o`, as text. It needs the parameter `currency`.
ORDER_JSON = f"""(
    SELECT row_to_json(document)::text FROM (
        SELECT o.order_sn AS "orderSn", o.user_id AS "userId", o.goods_id AS "goodsId", o.quantity, o.amount::text,
            {_STATUS_NAME} AS status, o.failure_reason AS "failureReason", o.reference, o.payment_ref AS "paymentRef",
            {_time_text_of("created_at")} AS "createdAt", {_time_text_of("close_at")} AS "closeAt",
            {_time_text_of("paid_at")} AS "paidAt", {_time_text_of("finished_at")} AS "finishedAt",
            CASE WHEN o.close_at > now() THEN o.payment_url END AS "paymentUrl",
            {REFUNDED_AMOUNT_SQL}::text AS "refundedAmount", coalesce(o.dispute <> '{Dispute.WON}', false) AS disputed,
            %(currency)s::text AS currency, {_LINE_ITEMS_JSON} AS "lineItems", o.shipping::text, o.ship_to AS "shipTo",
            coalesce(o.metadata::json, '{{}}') AS metadata, o.version, o.dispute, {NET_AMOUNT_SQL}::text AS "netAmount"
    ) AS document
)"""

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
    return {order["orderSn"]: order for order in (orjson.loads(text) for (text,) in rows)}
