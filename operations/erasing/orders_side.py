"""Erasing a buyer in the orders database, inside the caller's transaction."""

from collections import Counter
from collections.abc import Sequence

import orjson
from django.contrib.admin.models import LogEntry
from django.db.models import F, Q, QuerySet
from django.db.models.expressions import RawSQL

from common import limits
from common.databases import ORDERS, as_array, as_json, query
from common.messaging.outbox.models import FINISHED
from common.protocol.records import DisputeStatus
from operations.erasing.buyer import ERASED, Buyer, CannotErase, Counts
from operations.models import Notice
from orders import events
from orders.after_sale.adjusting import erased_key
from orders.line import documents, identities
from orders.models import Adjustment, DeadLetter, Entry, EntryStatus, Order, Refund
from orders.models.entry import EntryKey
from orders.models.order import FINAL
from orders.outbox import outbox
from orders.outbox.reading import HOLDS_A_RECORD

_WITHOUT_DETAILS = {"reference": None, "ship_to": None, "metadata": None, "version": F("version") + 1}
# Past figures for VAT rest on it, and alone it identifies nobody.
_ONLY_THE_COUNTRY = "nullif(jsonb_strip_nulls(jsonb_build_object('country', ship_to -> 'country')), '{}')"

# A message's or an event's id begins with its order's or entry's. ";" is the character after ":".
_LOCK_ROWS_OF_KEYS = """
    SELECT found.* FROM unnest(%(keys)s::text[]) AS key, LATERAL (
        SELECT id, {columns} FROM {table} WHERE {name} > key || ':' AND {name} < key || ';' {condition}
        FOR NO KEY UPDATE
    ) AS found
"""
LOCK_MESSAGES = _LOCK_ROWS_OF_KEYS.format(
    columns=f"""jsonb_build_object('content', content, 'before_replays', before_replays,
        'last_error', last_error)::text, message_id, business_type, status IN {FINISHED}""",
    table="local_message",
    name="message_id",
    condition=f"AND {HOLDS_A_RECORD}",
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
    """While these are locked, no refund, adjustment, replay or event of theirs can be written."""
    orders = list(Order.objects.select_for_update().filter(user_id=user_id).order_by("pk"))
    if unfinished := [order for order in orders if order.status not in FINAL]:
        first = unfinished[0]
        raise CannotErase(f"their order {first} is {first.get_status_display()}. Wait for it to end, or cancel it.")
    for order in orders:
        if order.dispute == DisputeStatus.OPEN:
            raise CannotErase(f"their order {order} is disputed, and you may need its address. Wait for the decision.")
        if order.refund_pending:
            raise CannotErase(f"a refund of their order {order} is pending. Wait for it to end.")
        if order.refund_owed:
            raise CannotErase(
                f"they are owed {order.refund_owed} of order {order}. Refund it, or pay it by other means."
            )
    entries = list(Entry.objects.select_for_update().filter(user_id=user_id).order_by("pk"))
    if waiting := [entry for entry in entries if entry.status == EntryStatus.WAITING]:
        raise CannotErase(f"their entry {waiting[0]} is waiting. Wait for its turn, or cancel it.")
    return orders, entries


def details(user_id: str, orders: Sequence[Order], entries: Sequence[Entry]) -> set[str | None]:
    """The texts that identify the buyer, besides their id. Staff or payments may have copied them elsewhere."""
    rows: list[Order | Entry] = [*orders, *entries]
    adjustments = Adjustment.objects.filter(order__in=orders).values_list("note", "idempotency_key")
    return {
        *(row.reference for row in rows),
        *(value for row in rows for fields in (row.ship_to, row.metadata) if fields for value in fields.values()),
        *(order.idempotency_key for order in orders),
        *(text for texts in adjustments for text in texts),
        *(entry.reason for entry in entries if entry.cancelled_by_name),
        *EntryKey.objects.filter(user_id=user_id).values_list("key", flat=True),
    }


def erase(buyer: Buyer, orders: Sequence[Order], entries: Sequence[Entry]) -> Counts:
    keys = [str(row.pk) for row in (*orders, *entries)]
    counts = Counter(
        {
            "orders": _erase_orders(buyer, orders),
            "adjustments": _erase_adjustments(orders),
            "entries": _erase_entries(buyer, entries),
            "messages": _erase_messages(buyer, keys),
            "webhooks": _erase_webhooks(buyer, keys),
            "dead letters": buyer.out_of_dead_letters(DeadLetter.objects.all()),
            "log entries": _erase_log(buyer, keys) + _erase_notices(buyer),
        }
    )
    # So that a copy which the shop keeps from events loses the same data.
    events.announce_orders([], updated=[str(order.pk) for order in orders])
    documents.announce([str(entry.pk) for entry in entries], "updated")
    return counts


def _erase_orders(buyer: Buyer, orders: Sequence[Order]) -> int:
    theirs = Order.objects.filter(pk__in=[order.pk for order in orders])
    _erase_reasons(buyer, theirs, "failure_reason", "refund_problem")
    _erase_reasons(buyer, Refund.objects.filter(order_sn__in=[order.pk for order in orders]), "reason", "words")
    return theirs.update(
        user_id=buyer.pseudonym, idempotency_key=None, **_WITHOUT_DETAILS | {"ship_to": RawSQL(_ONLY_THE_COUNTRY, [])}
    )


def _erase_adjustments(orders: Sequence[Order]) -> int:
    theirs = list(Adjustment.objects.filter(order__in=orders))
    for each in theirs:
        each.note, each.idempotency_key = None, each.idempotency_key and erased_key(each.order_id, each.idempotency_key)
        each.correction_digest = None
    return Adjustment.objects.bulk_update(theirs, ["note", "correction_digest", "idempotency_key"])


def _erase_entries(buyer: Buyer, entries: Sequence[Entry]) -> int:
    EntryKey.objects.filter(user_id=buyer.id).delete()
    identities.forget([str(entry.pk) for entry in entries])
    theirs = Entry.objects.filter(pk__in=[entry.pk for entry in entries])
    theirs.filter(cancelled_by_name__isnull=False).update(reason=ERASED)  # Staff typed it.
    return theirs.update(user_id=buyer.pseudonym, card_id=None, identities=None, **_WITHOUT_DETAILS)


def _erase_reasons(buyer: Buyer, rows: QuerySet[Order] | QuerySet[Refund], *columns: str) -> None:
    """A payment service may have named the buyer in them."""
    for column in columns:
        for reason in set(rows.values_list(column, flat=True)):
            if reason and (erased := buyer.out_of_text(reason)) != reason:
                rows.filter(**{column: reason}).update(**{column: erased[: limits.MAX_TEXT_LENGTH]})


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
