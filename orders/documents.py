"""Orders as the API and the events show them. PostgreSQL builds the JSON, so that a page needs no work in Python."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, get_type_hints

import orjson
from django.conf import settings
from pydantic import Field
from typing_extensions import TypedDict

from common.databases import ORDERS, as_array, query
from common.protocol.records import DisputeStatus
from common.values import MoneyText, ShipTo
from orders import line_items
from orders.json_sql import array, json_object, moment, quoted, raw, text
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


def _line_item_json(li: Mapping[str, str]) -> str:
    return json_object(
        {
            "goodsId": li["goods_id"],
            "sku": text(li["sku"]),
            "quantity": li["quantity"],
            "price": quoted(li["price"]),
            "returned": li["returned"],
        }
    )


_STATUS_NAME = f"CASE o.status {' '.join(f'WHEN {status} THEN {name!r}' for status, name in STATUS_NAMES.items())} END"
_OF_THE_ONLY_ONE = Field(description="Null if there are several line items.", examples=[1])


# The last annotation of each field is the SQL that writes it, over the order `o`.
class OrderDocument(TypedDict):
    orderSn: Annotated[
        str,
        Field(examples=["019b5683-2f00-7000-8d41-6c1f0a52be97"]),
        quoted("o.order_sn"),
    ]
    userId: Annotated[str, Field(examples=["u-17"]), text("o.user_id")]
    goodsId: Annotated[int | None, _OF_THE_ONLY_ONE, raw("o.goods_id")]
    quantity: Annotated[int | None, _OF_THE_ONLY_ONE, raw("o.quantity")]
    amount: Annotated[MoneyText, quoted("o.amount")]
    status: Annotated[StatusName, quoted(_STATUS_NAME)]
    failureReason: Annotated[str | None, text("coalesce(o.refund_problem, o.failure_reason)")]
    reference: Annotated[str | None, text("o.reference")]
    paymentRef: Annotated[str | None, text("o.payment_ref")]
    createdAt: Annotated[TimeText, moment("o.created_at")]
    closeAt: Annotated[TimeText | None, moment("o.close_at")]
    paidAt: Annotated[TimeText | None, moment("o.paid_at")]
    finishedAt: Annotated[TimeText | None, moment("o.finished_at")]
    paymentUrl: Annotated[
        str | None,
        Field(description="Where the buyer pays, for as long as they can."),
        text("CASE WHEN o.close_at > now() THEN o.payment_url END"),
    ]
    refundedAmount: Annotated[MoneyText, quoted(REFUNDED_AMOUNT_SQL)]
    disputed: Annotated[bool, raw(f"(o.dispute <> '{DisputeStatus.WON}') IS TRUE")]
    currency: Annotated[
        str | None,
        Field(description="ISO 4217, if the deployment has one.", examples=["EUR"]),
        raw("""'"' || %(currency)s::text || '"'"""),
    ]
    lineItems: Annotated[list[LineItemDocument], array(line_items.joined(_line_item_json))]
    shipping: Annotated[
        MoneyText | None, Field(description="Part of `amount`. Null if nothing ships."), text("o.shipping::text")
    ]
    shipTo: Annotated[ShipTo | None, raw("o.ship_to")]
    metadata: Annotated[dict[str, str], raw("coalesce(o.metadata, '{}')")]
    version: Annotated[int, Field(description="Rises with every change."), raw("o.version")]
    dispute: Annotated[Literal["open", "won", "lost"] | None, text("o.dispute")]
    netAmount: Annotated[
        str,
        Field(pattern=r"^-?[0-9]+\.[0-9]{2}$", description="The money that the shop holds now."),
        quoted(NET_AMOUNT_SQL),
    ]
    refundPending: Annotated[
        MoneyText, Field(description="Money on its way back."), quoted("coalesce(o.refund_pending, 0.00)")
    ]
    refundOwed: Annotated[
        MoneyText,
        Field(description="Money of failed refunds that no later refund has made good."),
        quoted("coalesce(o.refund_owed, 0.00)"),
    ]


# The OrderDocument of the order `o`, as text. It needs the parameter `currency`.
ORDER_JSON = json_object(
    {name: hint.__metadata__[-1] for name, hint in get_type_hints(OrderDocument, include_extras=True).items()}
)


def time_text(time: datetime) -> str:
    return time.isoformat(timespec="microseconds")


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
