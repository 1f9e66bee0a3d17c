"""The sender: claim what is due under a lease, publish it, and mark what the broker confirmed."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from django.conf import settings

from common.databases import ORDERS, as_array, as_json, query, transactional
from common.messaging import topology
from common.messaging.publisher import Outgoing, publisher
from common.messaging.records import body_of, in_chunks
from orders.models import MessageStatus, MessageType, tallies
from orders.models.message import FINISHED, MAX_TRIES, UNSENT

logger = logging.getLogger(__name__)

CLAIM_SIZE = 2000
RUN_SECONDS = 5  # Then the task returns, so that its worker can stop or do other work.


class Claimed(NamedTuple):
    id: int
    kind: str  # The message type, or an event's own type.
    order_sn: str
    record: str


RETURNING_CLAIMED = f"""
    RETURNING m.id,
        CASE m.business_type WHEN '{MessageType.EVENT}' THEN coalesce(m.content ->> 'type', '')
            ELSE m.business_type END,
        m.business_key::text, m.content::text
"""

# A claim that overlaps another locks the rows that the other has just claimed, finds them taken, and keeps
# the locks. Their sender could then not mark them. So claims take turns; publishing stays parallel.
AWAIT_TURN_TO_CLAIM = "SELECT pg_advisory_xact_lock('local_message'::regclass::oid::bigint)"

# An order's first pay message has nothing before it, which spares nearly every row the probe. A locked row
# cannot move, so the update finds it by its place and needs no second index probe. Only events wait
# for events: a shop's full queue must not hold up a refund.
CLAIM_DUE_MESSAGES = f"""
    WITH due AS MATERIALIZED (
        SELECT ctid FROM local_message AS m
        WHERE status IN {UNSENT} AND next_retry_time <= now()
            AND (message_id LIKE '%%:{MessageType.PAY}:1' OR (
                SELECT earlier.id FROM local_message AS earlier
                WHERE earlier.message_id > m.business_key::text || ':'
                    AND earlier.message_id < m.business_key::text || ';'
                    AND earlier.id + 0 < m.id AND earlier.status + 0 IN {UNSENT} AND earlier.retry_count = 0
                    AND (earlier.business_type <> '{MessageType.EVENT}' OR m.business_type = '{MessageType.EVENT}')
                LIMIT 1
            ) IS NULL)
        ORDER BY next_retry_time LIMIT %(limit)s FOR NO KEY UPDATE OF m SKIP LOCKED
    )
    UPDATE local_message AS m SET status = {MessageStatus.SENDING}, sent_time = now(), updated_time = now(),
        next_retry_time = now() + %(lease)s * interval '1 second'
    WHERE m.ctid = ANY (ARRAY(SELECT ctid FROM due))
    {RETURNING_CLAIMED}
"""

# The reply can overtake the confirm, so only rows still sending become sent. A locked row is being answered;
# if that fails, its lease runs out. "+ 0" keeps the planner on the primary key.
MARK_SENT = f"""
    UPDATE local_message SET updated_time = now(), last_error = NULL,
        status = CASE
            WHEN business_type NOT IN ('{MessageType.PAY}', '{MessageType.REVERSE}') THEN {MessageStatus.SUCCEEDED}
            WHEN retry_count >= {MAX_TRIES} THEN {MessageStatus.NEEDS_ATTENTION}
            ELSE {MessageStatus.SENT} END
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM local_message WHERE id = ANY (%(ids)s::bigint[]) AND status + 0 = {MessageStatus.SENDING}
        FOR NO KEY UPDATE SKIP LOCKED
    ))
"""

# No try is used up. The pause grows with the row's age, so that unsendable rows cannot crowd out new ones.
RELEASE_UNSENT = f"""
    UPDATE local_message AS m SET status = {MessageStatus.PENDING}, last_error = failed.error, updated_time = now(),
        next_retry_time = now()
            + least(interval '1 second' + (now() - m.created_time) / 4, %(longest)s * interval '1 second')
    FROM (
        SELECT held.id, r.error FROM jsonb_to_recordset(%(rows)s) AS r (id bigint, error text),
        LATERAL (
            SELECT id FROM local_message WHERE id = r.id AND status NOT IN {FINISHED} FOR NO KEY UPDATE SKIP LOCKED
        ) AS held
    ) AS failed
    WHERE m.id = failed.id
"""


def send_due() -> int:
    """Send until nothing is due, or for RUN_SECONDS. Returns how many messages were confirmed."""
    sent = 0
    stop_at = time.monotonic() + RUN_SECONDS
    while True:
        publisher.ensure_connected()  # Rows are left alone while the broker is away.
        with tallies.timed("send") as batch:
            claimed = claim_due()
            batch.count = deliver(claimed)
        sent += batch.count
        if len(claimed) < CLAIM_SIZE or time.monotonic() > stop_at:
            return sent


@transactional(ORDERS)
def claim_due(limit: int = CLAIM_SIZE) -> list[Claimed]:
    query(ORDERS, AWAIT_TURN_TO_CLAIM)
    rows = query(ORDERS, CLAIM_DUE_MESSAGES, limit=limit, lease=settings.REPLY_TIMEOUT_SECONDS)
    return [Claimed(*row) for row in rows]


def deliver(claimed: Sequence[Claimed]) -> int:
    """Publish claimed messages, holding no lock meanwhile. Returns how many were confirmed."""
    if not claimed:
        return 0
    by_kind: dict[str, list[Claimed]] = defaultdict(list)
    for message in claimed:
        by_kind[message.kind].append(message)
    failures: dict[Claimed, str] = {}
    confirmed: list[int] = []
    # Kind by kind, so that a queue that cannot be declared fails only its own messages.
    for kind, messages in by_kind.items():
        for chunk, failure in _publish(kind, messages):
            if failure:
                failures |= dict.fromkeys(chunk, failure)
            else:
                confirmed += [message.id for message in chunk]
    if failures:
        order_sns = " ".join(message.order_sn for message in failures)
        logger.warning("%d messages were not sent (orders %s): %s", len(failures), order_sns, set(failures.values()))
        tallies.add("send.failed", len(failures))
    _record(confirmed, failures)
    return len(confirmed)


def _publish(kind: str, messages: Sequence[Claimed]) -> Iterable[tuple[Sequence[Claimed], str | None]]:
    """The messages as they were grouped, each group with why it may not have arrived."""
    if (route := _route_of(kind)) is None:
        return [(messages, f"unknown message type {kind!r}")]
    chunks = list(in_chunks(messages, settings.RECORDS_PER_MESSAGE))
    outgoing = [Outgoing(route, body_of([message.record.encode() for message in chunk])) for chunk in chunks]
    return zip(chunks, publisher.publish(outgoing), strict=True)


@transactional(ORDERS)
def _record(confirmed: list[int], failures: dict[Claimed, str]) -> None:
    if confirmed:
        query(ORDERS, MARK_SENT, ids=as_array(confirmed))
    if failures:
        rows = [{"id": message.id, "error": error} for message, error in failures.items()]
        query(ORDERS, RELEASE_UNSENT, rows=as_json(rows), longest=settings.REPLY_TIMEOUT_SECONDS)


def _route_of(kind: str) -> topology.Route | None:
    match kind:
        case MessageType.PAY:
            return topology.PAY
        case MessageType.REVERSE:
            return topology.REVERSE
        case MessageType.DELAY:
            return topology.delay_route(settings.CLOSE_DELAY_MS)
        case "order.paid" | "order.closed" | "order.refunded":
            return topology.event_route(kind)
    return None
