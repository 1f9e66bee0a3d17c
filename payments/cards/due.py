"""Finding the runner's work in the database."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from django.conf import settings

from common.databases import PAYMENTS, StandbyWait, as_array, as_json, query, transactional, wait_for_standby
from payments import results
from payments.batch import LOCK_CHECKOUTS, Batch, order_sns_of, read_orders
from payments.cards import saved
from payments.models import Card, Checkout, ProviderCall

BATCH = 200  # Of replies or notifications. With more, a step would outlast the calls that it has booked.

# A refund's notification can come before its payment is stored, so one that matches nothing waits a while.
_UNTAKEN = f"""
    SELECT n.id, c.id AS checkout_id, card.id AS card_id FROM notification AS n LEFT JOIN LATERAL (
        SELECT id FROM checkout WHERE session_ref = n.ref UNION ALL SELECT id FROM checkout WHERE payment_ref = n.ref
        LIMIT 1
    ) AS c ON true LEFT JOIN LATERAL (SELECT id FROM card WHERE session_ref = n.ref LIMIT 1) AS card ON true
    WHERE NOT n.taken AND (num_nonnulls(c.id, card.id) > 0 OR n.created_at < now() - interval '2 minutes') LIMIT {BATCH}
"""
TAKE_NOTIFICATIONS = f"""
    UPDATE notification SET taken = true FROM ({_UNTAKEN}) AS untaken WHERE notification.id = untaken.id
    RETURNING checkout_id, card_id
"""

_DUE = """ARRAY(
    SELECT id FROM jsonb_each(%(room)s) AS room (kind, size), LATERAL (
        SELECT id FROM {} WHERE call = kind AND due_at <= now() AND id::text <> ALL (%(busy)s::text[])
        ORDER BY {} LIMIT size::int
    ) AS due
)"""
FIND_WORK = f"""
    SELECT {_DUE.format("checkout", "turn, due_at, id")}, {_DUE.format("card", "due_at")},
        ARRAY(SELECT id FROM checkout WHERE reply_at <= now() ORDER BY reply_at LIMIT {BATCH}),
        EXISTS ({_UNTAKEN})
"""

# A checkout that changed since it was read has a later reply_at, and is sent again.
NOTE_REPLIED = """
    UPDATE checkout SET reply_at = now() + interval '1 second'
        * least(next_notice, CASE WHEN revision > received AND NOT orphaned THEN %(repeat_seconds)s END)
    FROM jsonb_to_recordset(%(sent)s) AS sent (id bigint, at timestamptz, next_notice float8)
    WHERE checkout.id = sent.id AND reply_at = at
"""


class Work(NamedTuple):
    to_call: list[Checkout | Card]
    to_reply: list[Checkout]
    has_notifications: bool


@transactional(PAYMENTS, wait=StandbyWait.AFTER_WRITES)
def find(room: Mapping[ProviderCall, int], busy: Collection[object]) -> Work:
    """`busy` are the ids of the checkouts and cards that have a call under way."""
    sizes = as_json({call.value: size for call, size in room.items()})
    [(checkout_ids, card_ids, to_reply, has_notifications)] = query(
        PAYMENTS, FIND_WORK, room=sizes, busy=as_array(map(str, busy))
    )
    orders = read_orders(order_sns_of(checkout_ids + to_reply)) if checkout_ids or to_reply else {}
    found: dict[object, Any] = {checkout.pk: checkout for order in orders.values() for checkout in order.checkouts}
    found |= Card.objects.in_bulk(card_ids)
    if found:
        wait_for_standby(PAYMENTS)  # A call or a result must not rest on a row that a failover could take back.
    to_call = [found[id] for id in checkout_ids + card_ids if found[id].call]
    _note_first_try([row for row in to_call if row.call == ProviderCall.OPEN and not row.first_tried_at])
    return Work(to_call, [found[id] for id in to_reply], has_notifications)


def _note_first_try(rows: Sequence[Checkout | Card]) -> None:
    """A page's expiry counts from this time. It is stored first, because each try of one key must send the same."""
    for model in Checkout, Card:
        untried: dict[Any, Checkout | Card] = {row.pk: row for row in rows if isinstance(row, model)}
        if untried:
            stored = model.objects.filter(pk__in=untried)
            stored.filter(first_tried_at=None).update(first_tried_at=Batch().now)
            for pk, key_number, first_tried_at in stored.values_list("pk", "key_number", "first_tried_at"):
                untried[pk].key_number, untried[pk].first_tried_at = key_number, first_tried_at


@transactional(PAYMENTS)
def take_notifications() -> None:
    batch = Batch()
    taken = query(PAYMENTS, TAKE_NOTIFICATIONS)
    cards = list(Card.objects.filter(pk__in=[id for _, id in taken if id]))
    for row in *batch.checkouts({id for id, _ in taken if id}), *cards:
        row.look_at = batch.now
    batch.save()
    saved.save(cards, batch.now)


@transactional(PAYMENTS)
def note_replied(checkouts: Sequence[Checkout]) -> None:
    sent = as_json([{"id": each.pk, "at": each.reply_at, "next_notice": _next_notice(each)} for each in checkouts])
    query(PAYMENTS, f"{LOCK_CHECKOUTS}; {NOTE_REPLIED}", sent=sent, repeat_seconds=settings.REPLY_TIMEOUT_SECONDS)


def _next_notice(checkout: Checkout) -> float | None:
    return results.next_notice_in(checkout).total_seconds() if results.waits_for_a_call(checkout) else None
