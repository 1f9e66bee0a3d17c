"""Events in the outbox.

Each event has a row, where the admin, replay and erasure find it. Claiming and marking that row would cost more than
writing it. So when a transaction has many events, their rows are written as finished, and one shared row sends them.
"""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from common.batches import grouped
from common.databases import ORDERS, as_array, as_json, query, transactional
from common.messaging.outbox.kinds import MessageKind, Ordering
from common.messaging.outbox.models import MessageStatus, message_id
from common.messaging.records import in_chunks
from orders.outbox import outbox
from orders.outbox.kinds import EVENT

MOST_SENT_ALONE = 8
MOST_IN_A_SHARED_ROW = 500

WRITE_WITH_A_SHARED_ROW = f"""
    WITH written AS (
        INSERT INTO local_message (message_id, business_key, business_type, content, status)
        SELECT event ->> 'eventId', left(event ->> 'eventId', 36)::uuid, '{EVENT}', event, {MessageStatus.SUCCEEDED}
        FROM jsonb_array_elements(%(events)s) AS event
        RETURNING id
    )
    INSERT INTO local_message (message_id, business_key, business_type, content)
    SELECT %(message_id)s, %(key)s, %(kind)s, jsonb_build_object('ids', jsonb_agg(id)) FROM written
"""

# Retention goes by `updated_time`, and must not take events for old that leave only now, as after a long outage.
EVENTS_OF_SHARED_ROWS = """
    WITH late AS (
        UPDATE local_message SET updated_time = now() WHERE id = ANY (ARRAY(
            SELECT jsonb_array_elements(content -> 'ids')::bigint FROM local_message
            WHERE id = ANY (%(ids)s::bigint[]) AND created_time < now() - interval '1 hour'
        ))
    )
    SELECT shared.id, event.content::text
    FROM local_message AS shared, jsonb_array_elements(shared.content -> 'ids') AS member (id),
        LATERAL (SELECT content FROM local_message WHERE id = member.id::bigint LIMIT 1) AS event
    WHERE shared.id = ANY (%(ids)s::bigint[])
"""


@transactional(ORDERS)
def _events_of(ids: Sequence[int]) -> dict[int, list[str]]:
    return grouped(query(ORDERS, EVENTS_OF_SHARED_ROWS, ids=as_array(ids)))


SHARED = outbox.declare(MessageKind("events", EVENT.route, ordering=Ordering.FIRST, unpack=_events_of))


def write(events: Sequence[Mapping[str, Any]]) -> None:
    """In the caller's transaction."""
    if len(events) <= MOST_SENT_ALONE:
        outbox.write(EVENT, {event["eventId"]: event for event in events})
        return
    for chunk in in_chunks(events, MOST_IN_A_SHARED_ROW):
        key = uuid.uuid4()
        shared = {"message_id": message_id(key, SHARED, 1), "key": key, "kind": SHARED.name}
        query(ORDERS, WRITE_WITH_A_SHARED_ROW, events=as_json(chunk), **shared)
    outbox.nudge_after_commit(len(events))
