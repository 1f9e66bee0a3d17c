"""Every kind of message that orders sends. docs/contributing.md says how to add one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import orjson
from django.conf import settings

from common.databases import ORDERS, as_array, query, transactional
from common.messaging.outbox.kinds import MessageKind, Ordering
from common.protocol import topology
from orders.models import OrderStatus
from orders.outbox import outbox

ASKED_REVERSAL, CORRECTIVE_REVERSAL = 1, 2  # The second undoes a charge for an order that is already closed.


@dataclass(frozen=True, kw_only=True)
class OrderMessage(MessageKind):
    """A kind that `writing.write` makes from an order's row. Both fields are SQL over `o`, a WITH query of orders."""

    fields: str  # Of its record, as a select list.
    number: str = "1"  # In its message id. An id is written once.


MONEY = 'o.order_sn AS "orderSn", o.user_id AS "userId", o.amount::text AS amount'
_TIMER = """o.order_sn AS "orderSn", '0' AS type"""
# Names are read once for all orders. While a snapshot is held, each read of a busy item walks all its old versions.
_PAY = f"""
    {MONEY}, (SELECT (extract(epoch FROM now()) * 1000)::bigint) AS timestamp, o.attempt,
    %(currency)s::text AS currency, o.goods_id AS "goodsId", o.quantity, o.reference,
    (SELECT jsonb_object_agg(id, name) FROM goods WHERE id = ANY (ARRAY(SELECT DISTINCT goods_id FROM o)))
        ->> o.goods_id::text AS name
"""
_REVERSAL_NUMBER = f"CASE o.status WHEN {OrderStatus.CLOSED} THEN {CORRECTIVE_REVERSAL} ELSE {ASKED_REVERSAL} END"

# An order never comes back to this state, since paying again raises its attempt.
WAITS_FOR_FIRST_ANSWER = f"o.status = {OrderStatus.PENDING} AND o.attempt = 1"

# The orders of a shared row lie side by side in the primary key.
ORDERS_OF_SHARED_ROWS = """
    SELECT o.* FROM local_message AS m, LATERAL (
        SELECT * FROM orders
        WHERE order_sn BETWEEN m.business_key AND (m.content ->> 'last')::uuid AND shared_message_id = m.id OFFSET 0
    ) AS o
    WHERE m.id = ANY (%(ids)s::bigint[]) AND m.business_type = 'pays'
"""
WAITING_ON_SHARED_ROWS = f"{ORDERS_OF_SHARED_ROWS} AND {WAITS_FOR_FIRST_ANSWER}"

SHARED_PAY_RECORDS = f"""
    WITH o AS ({WAITING_ON_SHARED_ROWS})
    SELECT o.shared_message_id, row_to_json(record)::text FROM o, LATERAL (SELECT {_PAY}) AS record
"""


@transactional(ORDERS)
def _shared_pay_records(ids: Sequence[int]) -> dict[int, list[str]]:
    records = defaultdict(list)
    for id, record in query(ORDERS, SHARED_PAY_RECORDS, ids=as_array(ids), currency=settings.CURRENCY):
        records[id].append(record)
    return records


PAY = outbox.declare(
    OrderMessage("pay", topology.PAY, topology.RESULT, Ordering.FIRST, number="o.attempt", fields=_PAY)
)
# The first pay requests of one intake transaction, as one row. See `shared_rows`.
PAYS = outbox.declare(MessageKind("pays", topology.PAY, topology.RESULT, Ordering.FIRST, unpack=_shared_pay_records))

REVERSE = outbox.declare(
    OrderMessage("reverse", topology.REVERSE, topology.RESULT, number=_REVERSAL_NUMBER, fields=MONEY)
)
EXPIRE = outbox.declare(OrderMessage("expire", topology.REVERSE, topology.RESULT, fields=f"{MONEY}, true AS expire"))
REFUND_AGAIN = outbox.declare(
    OrderMessage(
        "refund",
        topology.REVERSE,
        topology.RESULT,
        number="o.refund_retries",
        fields=f"{MONEY}, o.refund_retries AS retry",
    )
)
# The refund of an adjustment. An outside service may never read its queue, so no other kind waits for it.
ADJUST = outbox.declare(MessageKind("adjust", topology.REVERSE, topology.RESULT, Ordering.OWN_KIND))

# Timers: after a decline, and at a provider's checkout.
DELAY = outbox.declare(OrderMessage("delay", lambda _: topology.delay_route(settings.CLOSE_DELAY_MS), fields=_TIMER))
DEADLINE = outbox.declare(
    OrderMessage("deadline", lambda _: topology.delay_route(settings.PAY_WITHIN_MS), fields=_TIMER)
)

# A shop's full queue must not hold up a refund, so only events wait for events.
_EVENT_ROUTES = {event_type: topology.event_route(event_type) for event_type in topology.EVENT_TYPES}
EVENT = outbox.declare(
    MessageKind("event", lambda event: _EVENT_ROUTES[orjson.loads(event)["type"]], ordering=Ordering.OWN_KIND)
)

LABELS = {
    PAY.name: "pay request",
    PAYS.name: "shared pay requests",
    REVERSE.name: "reverse request",
    EXPIRE.name: "expire request",
    REFUND_AGAIN.name: "refund retry",
    ADJUST.name: "refund request",
    DELAY.name: "close timer",
    DEADLINE.name: "checkout timer",
}
