"""Erasing a buyer in the orders database, inside the caller's transaction."""

from collections import Counter
from collections.abc import Sequence

import orjson
from django.contrib.admin.models import LogEntry
from django.db.models import Q

from common import limits
from common.databases import ORDERS, as_array, as_json, query
from common.messaging.outbox.models import FINISHED
from operations.erasing.buyer import Buyer, CannotErase, Counts
from operations.models import Notice
from orders.models import DeadLetter, Entry, EntryStatus, Order
from orders.models.order import FINAL
from orders.outbox import kinds, outbox

ERASE_ORDERS = """
    UPDATE orders SET user_id = %(pseudonym)s, reference = NULL, idempotency_key = NULL, failure_reason = r.reason
    FROM jsonb_to_recordset(%(rows)s) AS r (sn uuid, reason text) WHERE order_sn = r.sn
"""

# A message's or an event's id begins with its order's or entry's. ";" is the character after ":".
_LOCK_ROWS_OF_KEYS = """
    SELECT found.* FROM unnest(%(keys)s::text[]) AS key, LATERAL (
        SELECT id, {columns} FROM {table} WHERE {name} > key || ':' AND {name} < key || ';' {condition}
        FOR NO KEY UPDATE
    ) AS found
"""
# A shared row holds no record, and may be waiting for other buyers' answers.
LOCK_MESSAGES = _LOCK_ROWS_OF_KEYS.format(
    columns=f"""jsonb_build_object('content', content, 'before_replays', before_replays,
        'last_error', last_error)::text, message_id, business_type, status IN {FINISHED}""",
    table="local_message",
    name="message_id",
    condition=f"AND business_type <> '{kinds.PAYS}'",
)
LOCK_WEBHOOKS = _LOCK_ROWS_OF_KEYS.format(columns="content::text", table="webhook", name="event_id", condition="")

REWRITE_MESSAGES = """
    UPDATE local_message AS m SET content = r.content, before_replays = r.before_replays, last_error = r.last_error
    FROM jsonb_to_recordset(%(rows)s) AS r (id bigint, content jsonb, before_replays jsonb, last_error text)
    WHERE m.id = r.id
"""
REWRITE_WEBHOOKS = """
    UPDATE webhook SET content = r.content
    FROM jsonb_to_recordset(%(rows)s) AS r (id bigint, content jsonb) WHERE webhook.id = r.id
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
    reasons = [
        {"sn": order.pk, "reason": (why := order.failure_reason) and buyer.out_of_text(why)[: limits.MAX_TEXT_LENGTH]}
        for order in orders
    ]
    query(ORDERS, ERASE_ORDERS, pseudonym=buyer.pseudonym, rows=as_json(reasons))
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
    requests = {kind.name for kind in outbox.requests}
    rows = []
    for id, fields, message_id, kind, is_finished in query(ORDERS, LOCK_MESSAGES, keys=as_array(keys)):
        if kind in requests and not is_finished:  # It may bring money back to them.
            raise CannotErase(f"the request {message_id} has no answer yet. Wait for it, or replay it.")
        rows.append({"id": id, **buyer.out_of_record(orjson.loads(fields))})
    query(ORDERS, REWRITE_MESSAGES, rows=as_json(rows))
    return len(rows)


def _erase_webhooks(buyer: Buyer, keys: Sequence[str]) -> int:
    found = query(ORDERS, LOCK_WEBHOOKS, keys=as_array(keys))
    rows = [{"id": id, "content": buyer.out_of_record(orjson.loads(content))} for id, content in found]
    query(ORDERS, REWRITE_WEBHOOKS, rows=as_json(rows))
    return len(rows)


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
    return Notice.objects.bulk_update(notices, ["text"])
