"""Every kind of message that orders sends. docs/contributing.md says how to add one."""

from collections.abc import Sequence
from dataclasses import dataclass

import orjson
from django.conf import settings

from common.batches import grouped
from common.databases import ORDERS, as_array, as_json, query, transactional
from common.messaging.outbox.kinds import MessageKind, Ordering
from common.protocol import topology
from common.protocol.records import RefundSource, RefundStatus
from common.protocol.refunds import MADE_LATE, WHOLE_KEY
from orders.addresses import countries_to_ask_for
from orders.line_items import IS_PLAIN, LINE_ITEMS, PLAIN_NAME, READS, shortest_time_to_pay
from orders.models import OrderStatus
from orders.outbox import outbox, timers

ASKED_REVERSAL, CORRECTIVE_REVERSAL = 1, 2  # The second undoes a charge for an order that is already closed.


@dataclass(frozen=True, kw_only=True)
class OrderMessage(MessageKind):
    """A kind that `writing.write` makes from an order's row. Its fields are SQL over `o`, a WITH query of orders."""

    fields: str  # Of its record, as a select list.
    number: str = "1"  # In its message id. An id is written once.
    rare_fields: str = "NULL"  # A jsonb object of further fields, which most orders are spared.
    only_if: str = "true"

    @property
    def content(self) -> str:
        """SQL for the whole record, where `record` is a row of its fields."""
        return f"to_jsonb(record) || coalesce({self.rare_fields}, '{{}}'::jsonb)"


def parameters() -> dict[str, object]:
    """Those that the kinds' SQL needs."""
    countries = as_json(list(settings.SHIP_TO_COUNTRIES)) if settings.SHIP_TO_COUNTRIES else None
    return {"currency": settings.CURRENCY, "countries": countries, "pay_within_ms": settings.PAY_WITHIN_MS}


def own_rows(order_sn: str) -> str:
    """What follows FROM to find an order's messages by index, from SQL for its number. ";" comes after ":"."""
    return f"local_message WHERE message_id > {order_sn}::text || ':' AND message_id < {order_sn}::text || ';'"


MONEY = 'o.order_sn AS "orderSn", o.user_id AS "userId", o.amount::text AS amount'
_PAY = f"""
    {MONEY}, (SELECT (extract(epoch FROM now()) * 1000)::bigint) AS timestamp, o.attempt,
    %(currency)s::text AS currency, o.goods_id AS "goodsId", o.quantity, o.reference, {PLAIN_NAME} AS name
"""
# The items are read once for all orders. While a snapshot is held, each read of a busy item walks all its old versions.
_OWN_TIME_TO_PAY = """(
    SELECT jsonb_object_agg(id, pay_within_seconds) FROM goods
    WHERE id = ANY (ARRAY(SELECT DISTINCT goods_id FROM o)) AND pay_within_seconds IS NOT NULL
) -> o.goods_id::text"""
_COUNTRIES = countries_to_ask_for("%(countries)s::jsonb")
# What only a provider needs. Paying again opens a page, and so does an order that lacks its address: its item may have
# begun to ship after the entry was made.
_FOR_THE_PAGE = f"""
    CASE WHEN NOT {IS_PLAIN} OR num_nonnulls(o.shipping, o.close_at, o.card_id, {_OWN_TIME_TO_PAY}) > 0
    THEN jsonb_strip_nulls(jsonb_build_object(
        'lineItems', CASE WHEN NOT {IS_PLAIN} THEN (
            SELECT jsonb_agg(jsonb_build_object(
                'goodsId', li.goods_id, 'sku', li.sku, 'name', li.name, 'quantity', li.ordered,
                'price', li.price::text
            ) ORDER BY li.position) FROM {LINE_ITEMS} WHERE li.ordered > 0
        ) END,
        'shipping', o.shipping::text,
        'shipToCountries', {_COUNTRIES},
        'cardId', CASE WHEN o.attempt = 1 AND {_COUNTRIES} IS NULL THEN o.card_id END,
        'payWithinSeconds', CASE
            WHEN o.close_at IS NOT NULL THEN to_jsonb(greatest(1, ceil(extract(epoch FROM o.close_at - now())))::int)
            WHEN o.goods_id IS NULL THEN to_jsonb(ceil({shortest_time_to_pay("%(pay_within_ms)s")} / 1000.0)::int)
            ELSE {_OWN_TIME_TO_PAY} END
    )) END
"""

# Of the refund `a`.
NUMBERED_REFUND = f"""jsonb_build_object('refundId', a.key, 'number', a.number, 'refund', a.amount::text,
    'paidOutside', a.source = '{RefundSource.OUTSIDE}')"""
ITS_REFUNDS = "(SELECT * FROM refund WHERE order_sn = o.order_sn OFFSET 0) AS a"
# Their own requests travel on another queue, so a reversal may overtake them.
_EARLIER_REFUNDS = f"""(
    SELECT jsonb_build_object('refunds', jsonb_agg({NUMBERED_REFUND} ORDER BY a.number)) FROM {ITS_REFUNDS}
    WHERE a.number IS NOT NULL AND a.status <> '{RefundStatus.FAILED}' AND strpos(a.key, '{MADE_LATE}') = 0
    HAVING count(*) > 0
)"""
_PAID_OUTSIDE_IS_BOOKED = f"""(
    SELECT true FROM {ITS_REFUNDS}
    WHERE a.source = '{RefundSource.OUTSIDE}' AND a.status = '{RefundStatus.PENDING}' LIMIT 1
) IS NULL"""
_LAST_RETRY = f"(SELECT max(substring(a.key FROM '{WHOLE_KEY}')::int) FROM {ITS_REFUNDS})"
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

# `o` is read several times, so PostgreSQL keeps a copy of it. That copy has only the columns that a record needs.
SHARED_PAY_RECORDS = f"""
    WITH o AS (
        SELECT order_sn, user_id, amount, attempt, reference, {READS}, ship_to, close_at, card_id, shared_message_id
        FROM ({WAITING_ON_SHARED_ROWS}) AS waiting
    )
    SELECT o.shared_message_id,
        CASE WHEN rare.fields IS NULL THEN row_to_json(record)::text ELSE (to_jsonb(record) || rare.fields)::text END
    FROM o, LATERAL (SELECT {_PAY}) AS record, LATERAL (SELECT {_FOR_THE_PAGE} AS fields OFFSET 0) AS rare
"""


@transactional(ORDERS)
def _shared_pay_records(ids: Sequence[int]) -> dict[int, list[str]]:
    return grouped(query(ORDERS, SHARED_PAY_RECORDS, ids=as_array(ids), **parameters()))


PAY = outbox.declare(
    OrderMessage(
        "pay", topology.PAY, topology.RESULT, Ordering.FIRST, number="o.attempt", fields=_PAY, rare_fields=_FOR_THE_PAGE
    )
)
# The first pay requests of one intake transaction, as one row. See `shared_rows`.
PAYS = outbox.declare(MessageKind("pays", topology.PAY, topology.RESULT, Ordering.FIRST, unpack=_shared_pay_records))

# It is written only once payments has booked all that the shop paid back by other means. An outside service that knows
# no adjustments would give that money back a second time.
REVERSE = outbox.declare(
    OrderMessage(
        "reverse",
        topology.REVERSE,
        topology.RESULT,
        number=_REVERSAL_NUMBER,
        fields=MONEY,
        rare_fields=_EARLIER_REFUNDS,
        only_if=f"o.paid_at IS NULL OR {_PAID_OUTSIDE_IS_BOOKED}",
    )
)
EXPIRE = outbox.declare(OrderMessage("expire", topology.REVERSE, topology.RESULT, fields=f"{MONEY}, true AS expire"))
REFUND_AGAIN = outbox.declare(
    OrderMessage(
        "refund",
        topology.REVERSE,
        topology.RESULT,
        number=_LAST_RETRY,
        fields=f"{MONEY}, {_LAST_RETRY} AS retry",
        rare_fields=_EARLIER_REFUNDS,
        only_if=_PAID_OUTSIDE_IS_BOOKED,
    )
)
# The refund of an adjustment. An outside service may never read its queue, so no other kind waits for it.
ADJUST = outbox.declare(MessageKind("adjust", topology.REFUND, topology.RESULT, Ordering.NONE))

# Timers: after a decline, and at a provider's checkout.
DELAY = outbox.declare(OrderMessage("delay", timers.route_of, fields=timers.FIELDS))
DEADLINE = outbox.declare(OrderMessage("deadline", timers.route_of, fields=timers.FIELDS))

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
