"""Sending again the requests that got no reply, but only on evidence that they are lost.

An outage, a backlog or a stopped consumer must use up no tries and fill no queue with copies.
"""

import logging
import time
from datetime import datetime, timedelta

from django.conf import settings

from common.databases import ORDERS, query, transactional
from common.messaging import broker, topology
from common.messaging.publisher import publisher
from orders.models import MessageStatus, MessageType, Tally, tallies
from orders.models.message import MAX_TRIES, UNANSWERED
from orders.outbox import sending
from orders.outbox.answering import answered_mark

logger = logging.getLogger(__name__)

REQUEST_ROUTES = {MessageType.PAY: topology.PAY, MessageType.REVERSE: topology.REVERSE}
LONGEST_BACKOFF_DOUBLINGS = 4  # 16 reply timeouts.

# Empty queues are weak evidence, because deliveries in a consumer's hands are not counted. So only a few
# requests go out on it; the first answer to one of those is strong evidence for all the rest.
PROBES = 20
SECOND_LOOK_SECONDS = 0.3  # A consumer that is failing holds its deliveries for less than this.

_OVERDUE = f"status IN {UNANSWERED} AND next_retry_time <= now() AND business_type = %(kind)s"

ANY_OVERDUE = f"SELECT id FROM local_message WHERE {_OVERDUE} ORDER BY next_retry_time LIMIT 1"

CLAIM_OVERDUE_REQUESTS = f"""
    WITH overdue AS MATERIALIZED (
        SELECT id FROM local_message WHERE {_OVERDUE} AND coalesce(sent_time < %(sent_before)s, true)
        ORDER BY next_retry_time {{direction}} LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
    )
    UPDATE local_message AS m SET retry_count = retry_count + 1, sent_time = now(), updated_time = now(),
        last_error = 'no reply in time',
        status = CASE WHEN retry_count + 1 >= {MAX_TRIES} THEN {MessageStatus.NEEDS_ATTENTION} ELSE status END,
        next_retry_time = now() + %(timeout)s * interval '1 second'
            * 2 ^ least(retry_count + 1, {LONGEST_BACKOFF_DOUBLINGS}) * (0.75 + random() / 2)
    WHERE m.id = ANY (ARRAY(SELECT id FROM overdue))
    {sending.RETURNING_CLAIMED}
"""


def resend_unanswered() -> int:
    """Returns how many requests were sent again."""
    with tallies.timed("compensate") as resent:
        for kind, route in REQUEST_ROUTES.items():
            if _any_overdue(kind):
                publisher.ensure_connected()
                resent.count += _resend_overtaken(kind) or _probe(kind, route)
    return resent.count


def _resend_overtaken(kind: MessageType) -> int:
    """Resend the requests that left clearly before one that has been answered."""
    mark = Tally.objects.filter(name=answered_mark(kind)).first()
    if mark is None:
        return 0
    # Parallel consumers answer slightly out of order; the margin keeps that from looking like a loss.
    sent_before = mark.last_at - timedelta(seconds=settings.REPLY_TIMEOUT_SECONDS / 2)
    resent = 0
    stop_at = time.monotonic() + sending.RUN_SECONDS
    while time.monotonic() < stop_at and (sent := _resend(kind, sent_before, sending.CLAIM_SIZE)):
        resent += sent
    return resent


def _probe(kind: MessageType, route: topology.Route) -> int:
    if _nothing_under_way(route):
        time.sleep(SECOND_LOOK_SECONDS)
        if _nothing_under_way(route):
            return _resend(kind, None, PROBES)
    return 0


def _nothing_under_way(route: topology.Route) -> bool:
    with broker.connected() as connection:
        states = [broker.queue_state(connection, queue) for queue in (route.queue, topology.RESULT.queue)]
    return all(state is not None and state.consumers and not state.ready for state in states)


def _resend(kind: MessageType, sent_before: datetime | None, limit: int) -> int:
    claimed = _claim_overdue(kind, sent_before, limit)
    if claimed:
        order_sns = " ".join(message.order_sn for message in claimed)
        logger.warning("%d %s requests got no reply and are sent again (orders %s)", len(claimed), kind, order_sns)
    return sending.deliver(claimed)


@transactional(ORDERS)
def _any_overdue(kind: MessageType) -> bool:
    return bool(query(ORDERS, ANY_OVERDUE, kind=kind.value))


@transactional(ORDERS)
def _claim_overdue(kind: MessageType, sent_before: datetime | None, limit: int) -> list[sending.Claimed]:
    rows = query(
        ORDERS,
        # Probes are the latest to fall due. Their answers may be to the first copies, and from the front of
        # a hidden backlog those would make all the rest of it look overtaken.
        CLAIM_OVERDUE_REQUESTS.format(direction="ASC" if sent_before else "DESC"),
        kind=kind.value,
        sent_before=sent_before,
        limit=limit,
        timeout=settings.REPLY_TIMEOUT_SECONDS,
    )
    return [sending.Claimed(*row) for row in rows]
