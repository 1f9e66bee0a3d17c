"""Finding the runner's work in the database."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from django.conf import settings

from common.databases import PAYMENTS, StandbyWait, as_array, as_json, query, transactional, wait_for_standby
from payments.batch import LOCK_CHECKOUTS, Batch, order_sns_of, read_orders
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
    orders = read_orders(order_sns_of(to_call + to_reply)) if to_call or to_reply else {}
    if found := {checkout.pk: checkout for order in orders.values() for checkout in order.checkouts}:
        wait_for_standby(PAYMENTS)  # A call or a result must not rest on a row that a failover could take back.
    if untried := [id for id in to_call if found[id].call == ProviderCall.OPEN and not found[id].first_tried_at]:
        found |= _note_first_try(untried)
    return Work([found[id] for id in to_call if found[id].call], [found[id] for id in to_reply], has_notifications)


def _note_first_try(ids: Sequence[int]) -> dict[int, Checkout]:
    """A page's expiry counts from this time. It is stored first, because each try of one key must send the same."""
    batch = Batch()
    checkouts = batch.checkouts(ids)
    for checkout in checkouts:
        checkout.first_tried_at = checkout.first_tried_at or batch.now
    batch.save()
    return {checkout.pk: checkout for checkout in checkouts}


@transactional(PAYMENTS)
def take_notifications() -> None:
    batch = Batch()
    for checkout in batch.checkouts({id for (id,) in query(PAYMENTS, TAKE_NOTIFICATIONS) if id}):
        checkout.look_at = batch.now
    batch.save()


@transactional(PAYMENTS)
def note_replied(checkouts: Sequence[Checkout]) -> None:
    sent = as_json([{"id": checkout.pk, "at": checkout.reply_at} for checkout in checkouts])
    query(PAYMENTS, f"{LOCK_CHECKOUTS}; {NOTE_REPLIED}", sent=sent, repeat_seconds=settings.REPLY_TIMEOUT_SECONDS)
