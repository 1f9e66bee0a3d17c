"""Finding the runner's work in the database."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from django.conf import settings

from common.databases import PAYMENTS, StandbyWait, as_array, as_json, query, transactional, wait_for_standby
from payments import partial_refunds
from payments.cards.batch import LOCK_CHECKOUTS, CheckoutBatch
from payments.models import Checkout, ProviderCall

BATCH = 500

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


class Work(NamedTuple):
    to_call: list[Checkout]
    to_reply: list[Checkout]
    has_notifications: bool


@transactional(PAYMENTS, wait=StandbyWait.AFTER_WRITES)
def find(room: Mapping[ProviderCall, int], busy: Collection[int]) -> Work:
    sizes = as_json({call.value: size for call, size in room.items()})
    [(to_call, to_reply, has_notifications)] = query(PAYMENTS, FIND_WORK, room=sizes, busy=as_array(busy))
    found = Checkout.objects.in_bulk(to_call + to_reply)
    if found:
        # A call or a result must not rest on a row that a failover could take back.
        wait_for_standby(PAYMENTS)
        partial_refunds.attach(list(found.values()))
    if untried := [id for id in to_call if found[id].call == ProviderCall.OPEN and not found[id].first_tried_at]:
        found |= _note_first_try(untried)
    return Work([found[id] for id in to_call if found[id].call], [found[id] for id in to_reply], has_notifications)


def _note_first_try(ids: Sequence[int]) -> dict[int, Checkout]:
    """A page's expiry counts from this time. It is stored first, because each try of one key must send the same."""
    batch = CheckoutBatch()
    checkouts = batch.load(pk__in=ids)
    for checkout in checkouts:
        checkout.first_tried_at = checkout.first_tried_at or batch.now
    batch.save()
    return {checkout.pk: checkout for checkout in checkouts}


@transactional(PAYMENTS)
def take_notifications() -> None:
    batch = CheckoutBatch()
    for checkout in batch.load(pk__in={id for (id,) in query(PAYMENTS, TAKE_NOTIFICATIONS) if id}):
        checkout.look_at = batch.now
    batch.save()


@transactional(PAYMENTS)
def note_replied(checkouts: Sequence[Checkout]) -> None:
    sent = as_json([{"id": checkout.pk, "at": checkout.reply_at} for checkout in checkouts])
    query(PAYMENTS, f"{LOCK_CHECKOUTS}; {NOTE_REPLIED}", sent=sent, repeat_seconds=settings.REPLY_TIMEOUT_SECONDS)
