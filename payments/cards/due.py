"""Finding the runner's work in the database, and its right to do it."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.conf import settings

from common.databases import PAYMENTS, as_array, as_json, query, transactional
from payments.cards.books import LOCK_CHECKOUTS, Books
from payments.models import Call, Checkout

LEASE_SECONDS = 4
BATCH = 500

HOLD_LEASE = f"""
    INSERT INTO provider_state AS s (id, holder, lease_until, listed_until, trouble)
    VALUES (1, %(holder)s, now() + interval '{LEASE_SECONDS} seconds', now(), %(trouble)s)
    ON CONFLICT (id) DO UPDATE
        SET holder = excluded.holder, lease_until = excluded.lease_until, trouble = excluded.trouble
        WHERE s.holder = excluded.holder OR s.lease_until < now()
    RETURNING listed_until, now()
"""

# A refund's notification can come before its payment is stored, so one that matches nothing waits a while.
_UNTAKEN = f"""
    SELECT n.id, c.id AS checkout_id FROM notification AS n LEFT JOIN LATERAL (
        SELECT id FROM checkout WHERE session_ref = n.ref UNION ALL SELECT id FROM checkout WHERE payment_ref = n.ref
        LIMIT 1
    ) AS c ON true
    WHERE NOT n.taken AND (c.id IS NOT NULL OR n.created_at < now() - interval '2 minutes') LIMIT {BATCH}
"""
TAKE_NOTIFICATIONS = f"""
    UPDATE notification SET taken = true FROM ({_UNTAKEN}) AS untaken WHERE notification.id = untaken.id
    RETURNING checkout_id
"""

FIND_WORK = f"""
    SELECT ARRAY(
            SELECT id FROM jsonb_each(%(room)s) AS room (kind, size), LATERAL (
                SELECT id FROM checkout WHERE call = kind AND due_at <= now() AND id <> ALL (%(busy)s::bigint[])
                ORDER BY due_at, id LIMIT size::int
            ) AS due
        ),
        ARRAY(SELECT id FROM checkout WHERE reply_at <= now() ORDER BY reply_at LIMIT {BATCH}),
        EXISTS ({_UNTAKEN})
"""

# A checkout that changed since it was read has a later reply_at, and is sent again.
NOTE_REPLIED = """
    UPDATE checkout SET reply_at = CASE WHEN revision > received AND NOT orphaned
        THEN now() + %(repeat_seconds)s * interval '1 second' END
    FROM jsonb_to_recordset(%(sent)s) AS sent (id bigint, at timestamptz) WHERE checkout.id = sent.id AND reply_at = at
"""

NOTE_LISTED = """
    UPDATE provider_state SET listed_until = greatest(listed_until, %(until)s);
    DELETE FROM notification WHERE id = ANY (ARRAY(
        SELECT id FROM notification WHERE taken AND created_at < now() - interval '1 day' LIMIT 20000
    ))
"""


class Lease(NamedTuple):
    listed_until: datetime
    now: datetime


class Work(NamedTuple):
    to_call: list[Checkout]
    to_reply: list[Checkout]
    has_notifications: bool


@transactional(PAYMENTS)
def hold_lease(holder: UUID, trouble: str | None) -> Lease | None:
    """One process calls the provider, so that all workers together keep to its rate limit.

    No payment depends on there being only one: calls are idempotent, and their answers are stored under a lock.
    """
    rows = query(PAYMENTS, HOLD_LEASE, holder=holder, trouble=trouble)
    return Lease(*rows[0]) if rows else None


@transactional(PAYMENTS)
def find(room: Mapping[Call, int], busy: Collection[int]) -> Work:
    sizes = as_json({call.value: size for call, size in room.items()})
    [(to_call, to_reply, has_notifications)] = query(PAYMENTS, FIND_WORK, room=sizes, busy=as_array(busy))
    found = Checkout.objects.in_bulk(to_call + to_reply)
    return Work([found[id] for id in to_call if found[id].call], [found[id] for id in to_reply], has_notifications)


@transactional(PAYMENTS)
def take_notifications() -> None:
    books = Books()
    for checkout in books.load(pk__in={id for (id,) in query(PAYMENTS, TAKE_NOTIFICATIONS) if id}):
        checkout.look_at = books.now
    books.save()


@transactional(PAYMENTS)
def note_replied(checkouts: Sequence[Checkout]) -> None:
    sent = as_json([{"id": checkout.pk, "at": checkout.reply_at} for checkout in checkouts])
    query(PAYMENTS, f"{LOCK_CHECKOUTS}; {NOTE_REPLIED}", sent=sent, repeat_seconds=settings.REPLY_TIMEOUT_SECONDS)


@transactional(PAYMENTS)
def note_listed(until: datetime) -> None:
    query(PAYMENTS, NOTE_LISTED, until=until)
