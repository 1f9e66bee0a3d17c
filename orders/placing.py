"""Writing the orders that intake has accepted, with their pay requests, and freezing their stock."""

from datetime import datetime
from decimal import Decimal

from django.conf import settings

from common.databases import ORDERS, as_json, query
from common.messaging.outbox.models import message_id
from orders.documents import OrderDocument
from orders.numbers import new_order_sns
from orders.outbox import kinds, outbox, shared_rows, writing

_INSERT_ORDERS = """
    INSERT INTO orders (
        order_sn, user_id, goods_id, quantity, amount, reference, idempotency_key, created_at, shared_message_id
    )
    SELECT sn, u, g, q, a, r, k, %(now)s, {shared_message_id}
    FROM jsonb_to_recordset(%(orders)s) AS new (sn uuid, u text, g bigint, q int, a numeric, r text, k text)
"""

# The stock moves by what was inserted, so the two cannot disagree.
_FREEZE_STOCK = """
    UPDATE goods SET stock = stock - taken.units, frozen_stock = frozen_stock + taken.units
    FROM (SELECT goods_id, sum(quantity) AS units FROM placed GROUP BY goods_id) AS taken
    WHERE id = taken.goods_id
"""

WRITE_WITH_A_MESSAGE_EACH = f"""
    WITH placed AS ({_INSERT_ORDERS.format(shared_message_id="NULL")} RETURNING *),
        messages AS ({writing.insert_for_each(kinds.PAY, "placed")})
    {_FREEZE_STOCK}
"""

WRITE_WITH_A_SHARED_MESSAGE = f"""
    WITH shared AS ({shared_rows.INSERT}),
        placed AS ({_INSERT_ORDERS.format(shared_message_id="(SELECT id FROM shared)")} RETURNING goods_id, quantity)
    {_FREEZE_STOCK}
"""

ADD_TRACEPARENTS = """
    UPDATE local_message AS m SET content = content || jsonb_build_object('traceparent', r.traceparent)
    FROM jsonb_to_recordset(%(rows)s) AS r (id text, traceparent text) WHERE m.message_id = r.id
"""


def new_order(
    goods_id: int, user_id: str, quantity: int, reference: str | None, price: Decimal, now: datetime
) -> OrderDocument:
    return {
        "orderSn": "",  # Set when it is written.
        "userId": user_id,
        "goodsId": goods_id,
        "quantity": quantity,
        "amount": str(price * quantity),
        "status": "pending",
        "failureReason": None,
        "reference": reference,
        "paymentRef": None,
        "createdAt": now,
        "closeAt": None,
        "paidAt": None,
        "finishedAt": None,
        "paymentUrl": None,
        "refundedAmount": "0.00",
        "disputed": False,
        "currency": None,  # Set when it is written.
    }


def write_traced(traced: list[tuple[OrderDocument, str | None, str]]) -> None:
    """As `write`, with each order's `traceparent`. A shared row has no room for one, so each gets its own."""
    write([(order, key) for order, key, _ in traced], share=False)
    rows = [{"id": message_id(order["orderSn"], kinds.PAY, 1), "traceparent": parent} for order, _, parent in traced]
    query(ORDERS, ADD_TRACEPARENTS, rows=as_json(rows))


def write(accepted: list[tuple[OrderDocument, str | None]], *, share: bool = True) -> None:
    """Number and store orders, each with its idempotency key. The caller holds their items' locks."""
    now, currency = accepted[0][0]["createdAt"], settings.CURRENCY
    # Sorted by key, two batches that share keys on different items cannot deadlock on the unique index.
    accepted.sort(key=lambda entry: (entry[0]["userId"], entry[1] or ""))
    order_sns = new_order_sns(now, len(accepted))
    rows = []
    for (order, key), order_sn in zip(accepted, order_sns, strict=True):
        order["orderSn"], order["currency"] = order_sn, currency
        rows.append(
            {
                "sn": order_sn,
                "u": order["userId"],
                "g": order["goodsId"],
                "q": order["quantity"],
                "a": order["amount"],
                "r": order["reference"],
                "k": key,
            }
        )
    share = share and len(rows) > 1 and settings.RECORDS_PER_MESSAGE > 1
    query(
        ORDERS,
        WRITE_WITH_A_SHARED_MESSAGE if share else WRITE_WITH_A_MESSAGE_EACH,
        orders=as_json(rows),
        now=now,
        currency=currency,
        first=min(order_sns),
        last=max(order_sns),
        count=len(rows),
    )
    outbox.nudge_after_commit(len(rows))
