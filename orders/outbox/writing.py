"""Writing an order's messages, inside the transaction that makes them necessary."""

from collections.abc import Sequence

from django.conf import settings

from common.databases import ORDERS, query
from orders.outbox import outbox
from orders.outbox.kinds import OrderMessage


def insert_for_each(kind: OrderMessage | str, orders: str) -> str:
    """SQL that writes a message for each row of the relation `orders`. It may need the parameter `currency`."""
    declared = outbox.kinds[str(kind)]
    assert isinstance(declared, OrderMessage)
    return f"""
        INSERT INTO local_message (message_id, business_key, business_type, content)
        WITH o AS (SELECT * FROM {orders})
        SELECT o.order_sn::text || ':{kind}:' || ({declared.number})::text, o.order_sn, '{kind}', to_jsonb(record)
        FROM o, LATERAL (SELECT {declared.fields}) AS record
    """


def write(kind: OrderMessage | str, order_sns: Sequence[str]) -> None:
    """Write each order's message of this kind, unless it is there already."""
    if order_sns:
        sql = insert_for_each(kind, "orders WHERE order_sn = ANY (%(order_sns)s::uuid[]) ORDER BY order_sn")
        sql += " ON CONFLICT (message_id) DO NOTHING"
        query(ORDERS, sql, order_sns=list(order_sns), currency=settings.CURRENCY)
        outbox.nudge_after_commit()
