"""Removing the messages and webhooks that finished long ago.

Nothing relies on them. A repeated request is recognised by its order's row or by the ledger, which stay.
"""

import time

from django.conf import settings

from common.databases import ORDERS, query_in_transaction
from common.messaging.outbox.models import FINISHED, UNSENT
from orders.models import tallies
from orders.models.housekeeping import marks
from orders.outbox import event_rows, lost_events

BATCH = 2000  # Rows that one transaction looks at.
RUN_SECONDS = 2  # Of each ten-second tick, so that a sale keeps most of the worker and the database.

# Ids rise with time, so old rows are at the start of the primary key and need no index of their own.
# The status is checked again under the lock, since a replay may have reopened the row.
# Events stay while the shared row that was written with them has yet to send them. They are also all that a wiped
# broker can be refilled from, so the days count back from when the events queue was last seen empty.
PURGE_MESSAGES = f"""
    WITH cutoff AS (
        SELECT least(least(now(), %(seen_empty)s::timestamptz) - %(days)s * interval '1 day', min(created_time)) AS at
        FROM local_message WHERE status IN {UNSENT} AND business_type = '{event_rows.SHARED}'
    ),
    batch AS MATERIALIZED (SELECT id, created_time FROM local_message WHERE id > %(after)s ORDER BY id LIMIT {BATCH}),
    purged AS (
        DELETE FROM local_message WHERE id = ANY (ARRAY(
            SELECT id FROM local_message AS m
            WHERE id = ANY (ARRAY(SELECT id FROM batch WHERE created_time < (SELECT at FROM cutoff)))
                AND status IN {FINISHED} AND updated_time < (SELECT at FROM cutoff)
                AND (SELECT finished_at IS NULL FROM orders WHERE order_sn = m.business_key) IS NOT TRUE
            FOR UPDATE OF m SKIP LOCKED
        ))
        RETURNING id
    )
    SELECT (SELECT count(*) FROM purged), max(id), min(created_time) < (SELECT at FROM cutoff) FROM batch
"""

PURGE_WEBHOOKS = f"""
    WITH purged AS (
        DELETE FROM webhook WHERE id = ANY (ARRAY(
            SELECT id FROM webhook WHERE finished_at < now() - %(days)s * interval '1 day'
            LIMIT {BATCH} FOR UPDATE SKIP LOCKED
        ))
        RETURNING id
    )
    SELECT count(*), max(id), count(*) = {BATCH} FROM purged
"""


def purge_finished_messages() -> int:
    """An unfinished order keeps all its messages."""
    if not (days := settings.RETENTION_DAYS):
        return 0
    seen_empty = marks.read(lost_events.SEEN_EMPTY) if settings.ORDER_EVENTS else None
    with tallies.timed("retention") as purged:
        purged.count = _purge(PURGE_MESSAGES, days=days, seen_empty=seen_empty) + _purge(PURGE_WEBHOOKS, days=days)
    return purged.count


def _purge(next_batch: str, **age: object) -> int:
    """Until the rows are too young, or for RUN_SECONDS.

    The statement gives how many rows went, the last id that it saw, and whether more may be old.
    """
    stop_at = time.monotonic() + RUN_SECONDS
    total, after, more = 0, 0, True
    while more:
        began = time.monotonic()
        [(count, after, more)] = query_in_transaction(ORDERS, next_batch, after=after, **age)
        total += count
        if not count:  # Time spent passing rows that must stay does not count, or enough of them would end retention.
            stop_at += time.monotonic() - began
        elif time.monotonic() > stop_at:
            break
    return total
