"""Writing an order's messages, inside the transaction that makes them necessary."""

from collections.abc import Sequence

from common.databases import ORDERS, as_array, query
from common.protocol.records import RefundStatus
from orders.models import OrderStatus
from orders.outbox import kinds, outbox
from orders.outbox.kinds import OrderMessage

REVERSING = f"""
    SELECT order_sn::text FROM orders WHERE order_sn = ANY (%(order_sns)s::uuid[]) AND status = {OrderStatus.REVERSING}
"""

WRITE_REFUND_REQUESTS = f"""
    INSERT INTO local_message (message_id, business_key, business_type, content)
    SELECT o.order_sn::text || ':{kinds.ADJUST}:' || a.number, o.order_sn, '{kinds.ADJUST}',
        jsonb_build_object('orderSn', o.order_sn, 'userId', o.user_id) || {kinds.NUMBERED_REFUND}
    FROM orders AS o, LATERAL (SELECT * FROM adjustment WHERE order_sn = o.order_sn ORDER BY number) AS a
    WHERE o.order_sn = ANY (%(order_sns)s::uuid[]) AND a.refund_status = ANY (%(statuses)s::text[])
    ON CONFLICT (message_id) DO NOTHING
"""


def insert_for_each(kind: OrderMessage, orders: str) -> str:
    """SQL that writes a message for each row of the relation `orders`. It needs `kinds.parameters()`."""
    return f"""
        INSERT INTO local_message (message_id, business_key, business_type, content)
        WITH o AS (SELECT * FROM {orders})
        SELECT o.order_sn::text || ':{kind}:' || ({kind.number})::text, o.order_sn, '{kind}', {kind.content}
        FROM o, LATERAL (SELECT {kind.fields}) AS record WHERE {kind.only_if}
    """


def write(kind: OrderMessage, order_sns: Sequence[str]) -> None:
    """Write each order's message of this kind, unless it is there already."""
    if order_sns:
        sql = insert_for_each(kind, "orders WHERE order_sn = ANY (%(order_sns)s::uuid[]) ORDER BY order_sn")
        sql += " ON CONFLICT (message_id) DO NOTHING"
        query(ORDERS, sql, order_sns=as_array(order_sns), **kinds.parameters())
        outbox.nudge_after_commit()


def write_postponed_reversals(order_sns: Sequence[str]) -> None:
    """For orders whose adjustments have just been answered. See `kinds.REVERSE`."""
    if order_sns:
        write(kinds.REVERSE, [order_sn for (order_sn,) in query(ORDERS, REVERSING, order_sns=as_array(order_sns))])


def write_refund_requests(order_sns: Sequence[str], statuses: Sequence[str] = (RefundStatus.PENDING,)) -> None:
    """For the orders' adjustments whose refunds have these statuses, unless their requests are there already."""
    if order_sns:
        query(ORDERS, WRITE_REFUND_REQUESTS, order_sns=as_array(order_sns), statuses=as_array(statuses))
        outbox.nudge_after_commit()
