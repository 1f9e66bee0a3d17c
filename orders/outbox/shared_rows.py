"""One outbox row for the first pay requests of a whole intake transaction.

The row names its first and last order and holds no record: a sender builds those of the orders that still
wait on it. Each order points to the row, and counts it down with its first change of status. An order that is
declined or proves lost gets a row of its own, `<orderSn>:pay:1`, which then goes the way of any other.

Only this package knows of shared rows. Others ask `reading`.
"""

from collections import Counter
from collections.abc import Sequence

from common.databases import ORDERS, as_array, as_json, query, transactional
from common.messaging.outbox.models import FINISHED, UNANSWERED, MessageStatus, message_id
from orders.models import LocalMessage, OrderStatus
from orders.outbox import kinds, outbox
from orders.outbox.kinds import ORDERS_OF_SHARED_ROWS, PAY, PAYS, WAITING_ON_SHARED_ROWS
from orders.stock import Moved

ROWS_SPLIT_AT_ONCE = 5

# For the RETURNING of an update of the order `o`: its shared row, if this is its first change of status.
ROW_JUST_LEFT = f"""
    CASE WHEN o.previous_status = {OrderStatus.PENDING} AND o.status <> {OrderStatus.PENDING} AND o.attempt = 1
    THEN o.shared_message_id END
"""

# Part of the statement that writes the orders, which take its id.
INSERT = f"""
    INSERT INTO local_message (message_id, business_key, business_type, content, open_records)
    VALUES (
        %(first)s || ':{PAYS}:1', %(first)s, '{PAYS}',
        jsonb_build_object('first', %(first)s::text, 'last', %(last)s::text, 'orders', %(count)s::int), %(count)s
    )
    RETURNING id
"""

COUNT_DOWN = f"""
    UPDATE local_message AS m SET open_records = open_records - r.orders, updated_time = now(),
        status = CASE WHEN open_records <= r.orders THEN {MessageStatus.SUCCEEDED} ELSE status END
    FROM jsonb_to_recordset(%(rows)s) AS r (id bigint, orders int)
    WHERE m.id = r.id AND m.status NOT IN {FINISHED}
    RETURNING m.id, m.sent_time
"""

# The shared row is locked before the own row is written, as in a split, or the two could deadlock.
COPY_FOR_ORDERS = f"""
    INSERT INTO local_message (message_id, business_key, business_type, content,
        status, retry_count, next_retry_time, sent_time, created_time, last_error, before_replays)
    WITH o AS (SELECT * FROM orders WHERE order_sn = ANY (%(order_sns)s::uuid[]))
    SELECT o.order_sn::text || ':{PAY}:1', o.order_sn, '{PAY}', {PAY.content} || '{{"attempt": 1}}',
        m.status, m.retry_count, m.next_retry_time, m.sent_time, m.created_time, m.last_error, m.before_replays
    FROM o, LATERAL (SELECT {PAY.fields}) AS record,
        LATERAL (SELECT * FROM local_message WHERE id = o.shared_message_id FOR NO KEY UPDATE) AS m
    ON CONFLICT (message_id) DO NOTHING
"""

LOCK_RESENT = f"""
    SELECT id FROM local_message WHERE status IN {UNANSWERED} AND business_type = '{PAYS}' AND retry_count > 0
    ORDER BY next_retry_time DESC LIMIT {ROWS_SPLIT_AT_ONCE} FOR NO KEY UPDATE SKIP LOCKED
"""

FINISH_SPLIT = f"""
    UPDATE local_message SET status = {MessageStatus.SUCCEEDED}, open_records = 0, updated_time = now(),
        last_error = 'its unanswered orders have rows of their own'
    WHERE id = ANY (%(ids)s::bigint[])
"""


def count_down(orders: Sequence[Moved], *, answered: bool) -> list[Moved]:
    """For orders whose status has just changed. Returns those that no shared row stood for."""
    counts = Counter(order.shared_row for order in orders if order.shared_row)
    if not counts:
        return list(orders)
    sent_times = dict(
        query(ORDERS, COUNT_DOWN, rows=as_json([{"id": id, "orders": counts[id]} for id in sorted(counts)]))
    )
    if answered:
        outbox.note_answers(PAYS, max(filter(None, sent_times.values()), default=None))
    return [order for order in orders if order.shared_row not in sent_times]


def give_own_rows(order_sns: Sequence[str]) -> None:
    """Each in the state of the row that the order shares, if it shares one."""
    if order_sns:
        query(ORDERS, COPY_FOR_ORDERS, order_sns=as_array(order_sns), **kinds.parameters())


def own_rows_of_finished(ids: Sequence[int]) -> list[int]:
    """The ids of the first pay requests of all orders that shared these rows, written now if need be."""
    order_sns = _order_sns(f"{ORDERS_OF_SHARED_ROWS} AND m.status IN {FINISHED}", ids)
    give_own_rows(order_sns)
    own = LocalMessage.objects.filter(message_id__in=[message_id(order_sn, PAY, 1) for order_sn in order_sns])
    return list(own.values_list("id", flat=True))


def split_resent() -> None:
    """After a resend, so that alerts and the admin name the very orders that lack an answer."""
    while _split_some():
        pass


@transactional(ORDERS)
def _split_some() -> bool:
    # Locked by one statement and split by the next, whose snapshot has every order that counted the row down.
    ids = [id for (id,) in query(ORDERS, LOCK_RESENT)]
    if ids:
        give_own_rows(_order_sns(WAITING_ON_SHARED_ROWS, ids))
        query(ORDERS, FINISH_SPLIT, ids=as_array(ids))
    return bool(ids)


def _order_sns(orders: str, ids: Sequence[int]) -> list[str]:
    return [order_sn for (order_sn,) in query(ORDERS, f"SELECT order_sn::text FROM ({orders}) AS o", ids=as_array(ids))]
