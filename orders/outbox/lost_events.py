"""Noticing that the broker has lost the events queue, and sending again the events that it may have held.

Senders declare a missing queue at once, so its absence is rarely seen. The evidence is an auto-delete exchange that is
bound only to that queue. It goes when the queue goes, and only `check` declares it.
"""

import logging
from datetime import datetime, timedelta

from amqp.exceptions import NotFound
from django.conf import settings
from kombu import Connection

from common.databases import ORDERS, query_in_transaction
from common.messaging import broker
from common.messaging.outbox.models import MessageStatus
from common.messaging.publisher import publisher
from common.protocol.topology import EVENTS
from orders.models.housekeeping import Mark, marks
from orders.outbox import event_rows, kinds

logger = logging.getLogger(__name__)

EVIDENCE_EXCHANGE = "order.events.intact"
SEEN_EMPTY = "events.seen_empty"
LOST = "events.lost"

# A queue counts as empty while its consumers hold deliveries. RabbitMQ lets them do that for this long by default.
HELD_AT_MOST = timedelta(minutes=30)
NOTE_EMPTY_EVERY = timedelta(minutes=1)
ROWS_AT_ONCE = 5000
SECONDS_BETWEEN_BATCHES = 0.25  # They fall due in turn, so that new requests leave between them.

# A row that is still being sent may have had its confirm before the loss.
RESEND_NEXT_BATCH = f"""
    WITH batch AS MATERIALIZED (SELECT id FROM local_message WHERE id > %(after)s ORDER BY id LIMIT {ROWS_AT_ONCE}),
    resent AS (
        UPDATE local_message SET status = {MessageStatus.PENDING}, updated_time = now(),
            next_retry_time = now() + %(delay)s * interval '1 second'
        WHERE id > %(after)s AND id <= (SELECT max(id) FROM batch)
            AND business_type IN ('{kinds.EVENT}', '{event_rows.SHARED}') AND sent_time BETWEEN %(since)s AND %(until)s
            AND status + 0 IN ({MessageStatus.SUCCEEDED}, {MessageStatus.SENDING})
        RETURNING id
    )
    SELECT (SELECT count(*) FROM resent), max(id) FROM batch
"""


def check() -> None:
    """Safe to repeat, and to interrupt: a loss is recorded before its evidence is replaced."""
    if not settings.ORDER_EVENTS:
        return
    before = _now()
    with publisher.connected() as connection:
        state = broker.queue_state(connection, EVENTS.queue)
        intact = _evidence_exists(connection)  # Asked last, so that an empty new queue cannot pass for the old one.
    seen_empty = marks.read(SEEN_EMPTY)
    if seen_empty is None:  # The first check. No event has been sent that could be lost.
        _declare_evidence()
        marks.move_forward(SEEN_EMPTY, before)
        return
    if not intact:
        marks.move_forward(LOST, _now())
        _declare_evidence()
    if lost_at := marks.read(LOST):
        _resend(since=seen_empty - HELD_AT_MOST, until=lost_at)
        Mark.objects.filter(name=LOST, at=lost_at).delete()
    elif state and not state.ready and before > seen_empty + NOTE_EMPTY_EVERY:
        marks.move_forward(SEEN_EMPTY, before)


def _now() -> datetime:
    now: datetime = query_in_transaction(ORDERS, "SELECT now()")[0][0]
    return now


def _evidence_exists(connection: Connection) -> bool:
    with connection.channel() as channel:
        try:
            channel.exchange_declare(EVIDENCE_EXCHANGE, "fanout", passive=True)
        except NotFound:
            return False
    return True


def _declare_evidence() -> None:
    with publisher.connected() as connection, connection.channel() as channel:
        broker.declare(channel, [EVENTS])
        channel.exchange_declare(EVIDENCE_EXCHANGE, "fanout", durable=True, auto_delete=True)
        channel.queue_bind(EVENTS.queue, EVIDENCE_EXCHANGE)


def _resend(since: datetime, until: datetime) -> None:
    logger.warning("The broker has lost %s. The events sent since %s are sent again.", EVENTS.queue, since)
    after, delay, period = 0, 0.0, {"since": since, "until": until}
    while after is not None:
        [(count, after)] = query_in_transaction(ORDERS, RESEND_NEXT_BATCH, after=after, delay=delay, **period)
        delay += SECONDS_BETWEEN_BATCHES if count else 0
