"""Writing messages, inside the transaction that makes them necessary."""

from collections.abc import Sequence

from common.databases import ORDERS, as_json, query
from orders.documents import ORDER_COLUMNS, order_document
from orders.models import MessageType, OrderStatus
from orders.models.message import message_id
from orders.outbox.nudge import nudge_after_commit

_MONEY = "'orderSn', order_sn, 'userId', user_id, 'amount', amount::text"
_EPOCH_MS = "(SELECT (extract(epoch FROM now()) * 1000)::bigint)"

ASKED_REVERSAL, CORRECTIVE_REVERSAL = 1, 2  # The second undoes a charge for an order that is already closed.

# For each type, as SQL over an order's columns: the number in its message id, and the fields of its record.
_NUMBER_AND_FIELDS = {
    MessageType.PAY: ("attempt", f"{_MONEY}, 'timestamp', {_EPOCH_MS}, 'attempt', attempt"),
    MessageType.REVERSE: (
        f"CASE status WHEN {OrderStatus.CLOSED} THEN {CORRECTIVE_REVERSAL} ELSE {ASKED_REVERSAL} END",
        _MONEY,
    ),
    MessageType.DELAY: ("1", "'orderSn', order_sn, 'type', '0'"),
}

READ_WITH_VERSIONS = f"SELECT {ORDER_COLUMNS}, version FROM orders AS o WHERE order_sn = ANY (%(order_sns)s::uuid[])"

WRITE_EVENTS = f"""
    INSERT INTO local_message (message_id, business_key, business_type, content)
    SELECT event ->> 'eventId', (event -> 'order' ->> 'orderSn')::uuid, '{MessageType.EVENT}', event
    FROM jsonb_array_elements(%(events)s) AS event
"""


def insert_for_each(kind: MessageType, orders: str) -> str:
    """SQL that writes a message for each row of the relation `orders`."""
    number, fields = _NUMBER_AND_FIELDS[kind]
    return f"""
        INSERT INTO local_message (message_id, business_key, business_type, content)
        SELECT order_sn::text || ':{kind}:' || ({number})::text, order_sn, '{kind}', jsonb_build_object({fields})
        FROM {orders}
    """


def write(kind: MessageType, order_sns: Sequence[str]) -> None:
    """Write each order's message of this kind, unless it is there already."""
    if order_sns:
        sql = insert_for_each(kind, "orders WHERE order_sn = ANY (%(order_sns)s::uuid[]) ORDER BY order_sn")
        query(ORDERS, f"{sql} ON CONFLICT (message_id) DO NOTHING", order_sns=list(order_sns))
        nudge_after_commit()


def write_events(order_sns: Sequence[str]) -> None:
    if not order_sns:
        return
    events = []
    for *columns, version in query(ORDERS, READ_WITH_VERSIONS, order_sns=list(order_sns)):
        order = order_document(columns)
        event_id = message_id(order["orderSn"], MessageType.EVENT, version)
        events.append({"eventId": event_id, "type": f"order.{order['status']}", "version": version, "order": order})
    query(ORDERS, WRITE_EVENTS, events=as_json(events))
    nudge_after_commit()
