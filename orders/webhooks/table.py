"""Writing, counting, replaying and discarding webhooks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Now

from common.databases import ORDERS, as_json, query
from common.protocol.topology import LOW_PRIORITY_EVENT_TYPES
from orders.models.housekeeping import Mark
from orders.models.webhook import Webhook, WebhookStatus

MOST_COUNTED = 50_000

PAUSE_MARKS = "webhooks.paused_until"  # The start of their names. Each URL has its own.

WRITE = f"""
    INSERT INTO webhook (event_id, content, low_priority)
    SELECT event ->> 'eventId', event, event ->> 'type' IN {LOW_PRIORITY_EVENT_TYPES}
    FROM jsonb_array_elements(%(events)s) AS event
"""

IN_TURN = "low_priority, failures > 0, next_try_at"  # As the index has them.
_WAITING = f"FROM webhook WHERE status = {WebhookStatus.WAITING}"

COUNT_WAITING = f"""
    SELECT count(*), extract(epoch FROM now() - min(queued_at))::float, (
        SELECT last_error FROM unnest(ARRAY[false, true]) AS low, LATERAL (
            SELECT last_error, next_try_at {_WAITING} AND low_priority = low AND (failures > 0) = true
            ORDER BY low_priority DESC, failures > 0 DESC, next_try_at DESC LIMIT 1
        ) AS failed
        ORDER BY next_try_at DESC LIMIT 1
    )
    FROM (SELECT queued_at {_WAITING} ORDER BY {IN_TURN} LIMIT {MOST_COUNTED}) AS waiting
"""


@dataclass(frozen=True)
class Backlog:
    """Events that the shop's receiver has yet to take. Past MOST_COUNTED, both figures are lower bounds."""

    waiting: int = 0
    oldest_seconds: float | None = None
    last_error: str | None = None  # Of a webhook that still waits.


def write(events: Sequence[Mapping[str, Any]]) -> None:
    """In the caller's transaction."""
    query(ORDERS, WRITE, events=as_json(events))


def backlog() -> Backlog:
    return Backlog(*query(ORDERS, COUNT_WAITING)[0])


def replay(webhooks: QuerySet[Webhook]) -> int:
    """Post them at once, again if they were delivered. This also ends a pause that the receiver asked for."""
    Mark.objects.filter(name__startswith=PAUSE_MARKS).delete()
    return webhooks.update(
        status=WebhookStatus.WAITING, failures=0, queued_at=Now(), next_try_at=Now(), finished_at=None
    )


def discard(webhooks: QuerySet[Webhook]) -> int:
    return webhooks.filter(status=WebhookStatus.WAITING).update(status=WebhookStatus.DISCARDED, finished_at=Now())
