"""Erasing a buyer in the orders database, inside the caller's transaction."""

from collections import Counter
from collections.abc import Sequence

from django.contrib.admin.models import LogEntry
from django.db.models import Q

from common import limits
from common.databases import ORDERS, as_array, query
from common.messaging.outbox.models import FINISHED
from operations.erasing.buyer import Buyer, CannotErase, Counts
from operations.models import Notice
from orders.models import DeadLetter, Entry, EntryStatus, LocalMessage, Order, Webhook
from orders.models.order import FINAL
from orders.outbox import kinds, outbox

BATCH = 500

# A message's or an event's id begins with its order's or entry's. ";" is the character after ":".
ROWS_OF_KEYS = """
    SELECT found.id FROM unnest(%(keys)s::text[]) AS key, LATERAL (
        SELECT id FROM {table} WHERE {column} > key || ':' AND {column} < key || ';' OFFSET 0
    ) AS found
"""


def lock_finished(user_id: str) -> tuple[list[Order], list[Entry]]:
    """While these are locked, no refund, replay or event of theirs can be written."""
    orders = list(Order.objects.select_for_update().filter(user_id=user_id).order_by("pk"))
    if unfinished := [order for order in orders if order.status not in FINAL]:
        first = unfinished[0]
        raise CannotErase(f"their order {first} is {first.get_status_display()}. Wait for it to end, or cancel it.")
    entries = list(Entry.objects.filter(user_id=user_id))
    if waiting := [entry for entry in entries if entry.status == EntryStatus.WAITING]:
        raise CannotErase(f"their entry {waiting[0]} is waiting. Wait for its turn, or cancel it.")
    return orders, entries


def erase(buyer: Buyer, orders: Sequence[Order], entries: Sequence[Entry]) -> Counts:
    keys = [str(row.pk) for row in (*orders, *entries)]
    for order in orders:
        order.user_id, order.reference, order.idempotency_key = buyer.pseudonym, None, None
        order.failure_reason = (
            order.failure_reason and buyer.out_of_text(order.failure_reason)[: limits.MAX_TEXT_LENGTH]
        )
    Order.objects.bulk_update(orders, ["user_id", "reference", "idempotency_key", "failure_reason"], BATCH)
    Entry.objects.filter(pk__in=[entry.pk for entry in entries]).update(user_id=buyer.pseudonym, idempotency_key=None)
    return Counter(
        {
            "orders": len(orders),
            "entries": len(entries),
            "messages": _erase_messages(buyer, keys),
            "webhooks": _erase_webhooks(buyer, keys),
            "dead letters": buyer.out_of_dead_letters(DeadLetter.objects.all()),
            "log entries": _erase_log(buyer, keys) + _erase_notices(buyer),
        }
    )


def _erase_messages(buyer: Buyer, keys: Sequence[str]) -> int:
    # A shared row holds no record, and may be waiting for other buyers' answers.
    own = LocalMessage.objects.filter(id__in=_ids("local_message", "message_id", keys)).exclude(
        business_type=kinds.PAYS.name
    )
    messages = list(own.select_for_update(no_key=True).order_by("id"))
    requests = {kind.name for kind in outbox.requests}
    for message in messages:
        if message.business_type in requests and message.status not in FINISHED:  # It may bring money back to them.
            raise CannotErase(f"the request {message} has no answer yet. Wait for it, or replay it.")
        message.content = buyer.out_of_record(message.content)
        message.before_replays = buyer.out_of_record(message.before_replays)
        message.last_error = buyer.out_of_record(message.last_error, "last_error")
    return LocalMessage.objects.bulk_update(messages, ["content", "before_replays", "last_error"], BATCH)


def _erase_webhooks(buyer: Buyer, keys: Sequence[str]) -> int:
    webhooks = list(Webhook.objects.filter(id__in=_ids("webhook", "event_id", keys)))
    for webhook in webhooks:
        webhook.content = buyer.out_of_record(webhook.content)
    return Webhook.objects.bulk_update(webhooks, ["content"], BATCH)


def _erase_log(buyer: Buyer, keys: Sequence[str]) -> int:
    account = Q(content_type__app_label="payments", content_type__model="user", object_id=buyer.id)
    of_account = LogEntry.objects.filter(account).update(object_id=buyer.pseudonym, object_repr=buyer.pseudonym)
    theirs = {*keys, buyer.pseudonym}
    mentions = Q(object_repr__contains=buyer.id) | Q(change_message__contains=buyer.id)
    changed = 0
    for entry in LogEntry.objects.filter(Q(object_id__in=theirs) | mentions):
        before = entry.object_repr, entry.change_message
        if entry.object_id in theirs or buyer.is_named_in(" ".join(before)):
            shown, message = map(buyer.out_of_text, before)
            LogEntry.objects.filter(pk=entry.pk).update(object_repr=shown[:200], change_message=message)
            changed += (shown, message) != before and entry.object_id != buyer.pseudonym
    return of_account + changed


def _erase_notices(buyer: Buyer) -> int:
    notices = [notice for notice in Notice.objects.filter(text__contains=buyer.id) if buyer.is_named_in(notice.text)]
    for notice in notices:
        notice.text = buyer.out_of_text(notice.text)
    return Notice.objects.bulk_update(notices, ["text"], BATCH)


def _ids(table: str, column: str, keys: Sequence[str]) -> list[int]:
    return [id for (id,) in query(ORDERS, ROWS_OF_KEYS.format(table=table, column=column), keys=as_array(keys))]
