"""Sending again the requests that got no reply, but only on evidence that they are lost.

An outage, a backlog or a stopped consumer must use up no tries and fill no queue with copies.
"""

import logging
import time
from datetime import datetime, timedelta

from django.conf import settings

from common import backoff
from common.databases import transactional
from common.messaging import broker
from common.messaging.outbox.kinds import MessageKind
from common.messaging.outbox.models import MAX_TRIES, UNANSWERED, MessageStatus
from common.messaging.outbox.sending import CLAIM_SIZE, RETURNING_CLAIMED, RUN_SECONDS, Claimed, Sender
from common.messaging.publisher import publisher

logger = logging.getLogger(__name__)

LONGEST_PAUSE = 16  # In reply timeouts.

# Empty queues are weak evidence, because deliveries in a consumer's hands are not counted. So only a few
# requests go out on it; the first answer to one of those is strong evidence for all the rest.
PROBES = 20
SECOND_LOOK_SECONDS = 0.3  # A consumer that is failing holds its deliveries for less than this.

_OVERDUE = f"status IN {UNANSWERED} AND next_retry_time <= now()"

KINDS_OVERDUE = f"""
    SELECT kind FROM unnest(%(kinds)s::text[]) AS kind,
    LATERAL (SELECT FROM {{table}} WHERE {_OVERDUE} AND business_type = kind ORDER BY next_retry_time LIMIT 1) AS one
"""

CLAIM_OVERDUE_REQUESTS = f"""
    WITH overdue AS MATERIALIZED (
        SELECT id FROM {{table}}
        WHERE {_OVERDUE} AND business_type = %(kind)s AND coalesce(sent_time < %(sent_before)s, true)
        ORDER BY next_retry_time {{direction}} LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
    )
    UPDATE {{table}} AS m SET retry_count = retry_count + 1, sent_time = now(), updated_time = now(),
        last_error = 'no reply in time',
        status = CASE WHEN retry_count + 1 >= {MAX_TRIES} THEN {MessageStatus.NEEDS_ATTENTION} ELSE status END,
        next_retry_time = now() + %(timeout)s * {backoff.interval("retry_count", 2, LONGEST_PAUSE)}
    WHERE m.id = ANY (ARRAY(SELECT id FROM overdue))
    {RETURNING_CLAIMED}
"""


class Compensator:
    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._outbox = sender.outbox
        self._query = transactional(self._outbox.alias)(self._outbox.query)

    def resend_unanswered(self) -> int:
        """Returns how many requests were sent again."""
        with self._outbox.tallies.timed("compensate") as resent:
            overdue = {name for (name,) in self._query(KINDS_OVERDUE, kinds=[k.name for k in self._outbox.requests])}
            for kind in self._outbox.requests:
                if kind.name in overdue:
                    publisher.ensure_connected()
                    resent.count += self._resend_overtaken(kind) or self._probe(kind)
        return resent.count

    def _resend_overtaken(self, kind: MessageKind) -> int:
        """Resend the requests that left clearly before one that has been answered."""
        last_answered = self._outbox.marks.read(kind.answered_mark)
        if last_answered is None:
            return 0
        # Parallel consumers answer slightly out of order; the margin keeps that from looking like a loss.
        sent_before = last_answered - timedelta(seconds=settings.REPLY_TIMEOUT_SECONDS * 0.4)
        resent = 0
        stop_at = time.monotonic() + RUN_SECONDS
        while time.monotonic() < stop_at and (sent := self._resend(kind, sent_before, CLAIM_SIZE)):
            resent += sent
        return resent

    def _probe(self, kind: MessageKind) -> int:
        if _nothing_under_way(kind):
            time.sleep(SECOND_LOOK_SECONDS)
            if _nothing_under_way(kind):
                return self._resend(kind, None, 1 if kind.unpack else PROBES)
        return 0

    def _resend(self, kind: MessageKind, sent_before: datetime | None, limit: int) -> int:
        rows = self._query(
            # Probes are the latest to fall due. Their answers may be to the first copies, and from the front of
            # a hidden backlog those would make all the rest of it look overtaken.
            CLAIM_OVERDUE_REQUESTS.replace("{direction}", "ASC" if sent_before else "DESC"),
            kind=kind.name,
            sent_before=sent_before,
            limit=limit,
            timeout=settings.REPLY_TIMEOUT_SECONDS,
        )
        claimed = [Claimed(*row) for row in rows]
        if claimed:
            keys = " ".join(message.key for message in claimed)
            logger.warning("%d %s requests got no reply and are sent again (keys %s)", len(claimed), kind, keys)
        return self._sender.deliver(claimed)


def _nothing_under_way(kind: MessageKind) -> bool:
    with publisher.connected() as connection:
        states = [broker.queue_state(connection, route.queue) for route in (kind.route_of(), kind.reply) if route]
    return all(state is not None and state.consumers and not state.ready for state in states)
