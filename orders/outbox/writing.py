"""Writing an order's messages, inside the transaction that makes them necessary."""

from collections.abc import Sequence

from common.databases import ORDERS, as_array, query
from common.messaging.outbox.models import MessageStatus
from orders.outbox import kinds, outbox
from orders.outbox.kinds import OrderMessage

WRITE_REFUND_REQUESTS = f"""
    INSERT INTO local_message (message_id, business_key, business_type, content)
    SELECT o.order_sn::text || ':{kinds.ADJUST}:' || a.number, o.order_sn, '{kinds.ADJUST}',
        jsonb_build_object('orderSn', o.order_sn, 'userId', o.user_id) || {kinds.NUMBERED_REFUND}
    FROM refund AS a JOIN orders AS o USING (order_sn) WHERE a.id = ANY (%(ids)s::bigint[]) ORDER BY a.id
    ON CONFLICT (message_id) DO NOTHING
"""


# What `write` does about a message that is there already.
KEEP = "NOTHING"
RENEW_CONTENT = "UPDATE SET content = excluded.content"
SEND_ANEW = f"{RENEW_CONTENT}, status = {MessageStatus.PENDING}, retry_count = 0, next_retry_time = now()"


def insert_for_each(kind: OrderMessage, orders: str) -> str:
    """SQL that writes a message for each row of the relation `orders`. It needs `kinds.parameters()`."""
    return f"""
        INSERT INTO local_message (message_id, business_key, business_type, content)
        WITH o AS (SELECT * FROM {orders})
        SELECT o.order_sn::text || ':{kind}:' || ({kind.number})::text, o.order_sn, '{kind}', {kind.content}
        FROM o, LATERAL (SELECT {kind.fields}) AS record WHERE {kind.only_if}
    """


def write(kind: OrderMessage, order_sns: Sequence[str], if_there: str = KEEP) -> None:
    """Write each order's message of this kind."""
    if order_sns:
        sql = insert_for_each(kind, "orders WHERE order_sn = ANY (%(order_sns)s::uuid[]) ORDER BY order_sn")
        sql += f" ON CONFLICT (message_id) DO {if_there}"
        query(ORDERS, sql, order_sns=as_array(order_sns), **kinds.parameters())
        outbox.nudge_after_commit()


def write_refund_requests(refund_ids: Sequence[int]) -> None:
    """For these refunds of adjustments, unless their requests are there already."""
    if refund_ids:
        query(ORDERS, WRITE_REFUND_REQUESTS, ids=as_array(refund_ids))
        outbox.nudge_after_commit()
