"""Telling the shop of each change to its orders, entries and raffles, from inside the transaction that made it."""

import functools
import secrets
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from django.conf import settings
from django.db import transaction

from common.databases import ORDERS, as_array, query
from common.messaging.outbox.models import message_id
from orders.documents import ORDER_JSON, STATUS_NAMES
from orders.models import tallies
from orders.models.order import FINAL, OrderStatus
from orders.outbox import event_rows, kinds
from orders.stock import Moved
from orders.webhooks import table as webhooks

Event = dict[str, Any]

COUNTED = (*FINAL, OrderStatus.AWAITING_BUYER, OrderStatus.PAY_FAILED)

READ_FOR_EVENTS = f"""
    SELECT o.order_sn::text, o.version, {ORDER_JSON} FROM orders AS o WHERE order_sn = ANY (%(order_sns)s::uuid[])
"""

# A restore takes versions back, and a receiver would drop the events that follow it as old ones. So events also have
# an epoch, which rises whenever this may be a restored database: the server has started anew, or the table is new.
_EPOCH_MARK = """
    concat_ws(' ', 'events.epoch', extract(epoch FROM pg_postmaster_start_time()),
        (SELECT oid FROM pg_database WHERE datname = current_database()), pg_relation_filenode('orders'))
"""
READ_EPOCH = f"SELECT floor(extract(epoch FROM at) * 1000)::bigint FROM mark WHERE name = {_EPOCH_MARK}"
BEGIN_EPOCH = f"""
    INSERT INTO mark (name, at) SELECT {_EPOCH_MARK}, greatest(now(), max(at) + interval '1 millisecond')
    FROM mark WHERE starts_with(name, 'events.epoch') ON CONFLICT (name) DO NOTHING
"""


def wanted() -> bool:
    """Whether anyone receives events. Ask before reading the documents for them."""
    return bool(settings.ORDER_EVENTS or settings.WEBHOOK_URL)


def event(subject: str, key: str | int, version: int, document: Any, what: str | None = None) -> Event:
    """That `subject`, such as "order", has reached the status in its document, or else that `what` happened to it."""
    event_id = message_id(uuid.UUID(int=key) if isinstance(key, int) else key, kinds.EVENT, version)
    return {
        "eventId": event_id,
        "type": f"{subject}.{what or document['status']}",
        "version": version,
        subject: document,
    }


def publish(events: Sequence[Event]) -> None:
    if not (events and wanted()):
        return
    [(epoch,)] = query(ORDERS, READ_EPOCH) or query(ORDERS, f"{BEGIN_EPOCH}; {READ_EPOCH}")
    suffix = f":{secrets.token_hex(4)}"  # After a restore, a version can come again with another outcome.
    events = [event | {"eventId": event["eventId"] + suffix, "epoch": epoch} for event in events]
    if settings.ORDER_EVENTS:
        event_rows.write(events)
    if settings.WEBHOOK_URL:
        webhooks.write(events)


def announce_orders(
    changed: Sequence[Moved], updated: Sequence[str] = (), adjustments: Mapping[str, Any] | None = None
) -> None:
    """Call after each rise of `version`. The orders in `changed` have a new status, and those in `updated` do not.

    `adjustments` has, by order number, the adjustments that were made or answered with this rise.
    """
    if wanted() and (changed or updated):
        what = {order.order_sn: STATUS_NAMES[order.status] for order in changed} | dict.fromkeys(updated, "updated")
        rows = query(ORDERS, READ_FOR_EVENTS, order_sns=as_array(what), currency=settings.CURRENCY)
        events = {sn: event("order", sn, version, orjson.Fragment(order), what[sn]) for sn, version, order in rows}
        for order_sn, documents in (adjustments or {}).items():
            if order_sn in events:
                events[order_sn]["adjustments"] = documents
        publish(list(events.values()))
    for status, count in Counter(order.status for order in changed).items():
        if status in COUNTED:
            count_after_commit(f"orders.{STATUS_NAMES[status]}", count)


def count_after_commit(name: str, count: int) -> None:
    if count:
        transaction.on_commit(functools.partial(tallies.add, name, count), using=ORDERS)
