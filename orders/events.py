"""Telling the shop what became of its orders, from inside the transaction that decided it."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from django.conf import settings
from django.db import transaction

from common.databases import ORDERS, query
from common.messaging.outbox.models import message_id
from orders.documents import ORDER_COLUMNS, STATUS_NAMES, order_document
from orders.models import tallies
from orders.models.order import FINAL, OrderStatus
from orders.outbox import kinds, outbox
from orders.stock import Moved
from orders.webhooks import table as webhooks

ANNOUNCED = (*FINAL, OrderStatus.AWAITING_BUYER)
COUNTED = (*ANNOUNCED, OrderStatus.PAY_FAILED)

READ_WITH_VERSIONS = f"SELECT {ORDER_COLUMNS}, version FROM orders AS o WHERE order_sn = ANY (%(order_sns)s::uuid[])"


def wanted() -> bool:
    """Whether anyone receives events. Ask before reading the documents for them."""
    return bool(settings.ORDER_EVENTS or settings.WEBHOOK_URL)


def event(subject: str, key: str, version: int, document: Mapping[str, Any]) -> dict[str, Any]:
    """The event that `subject`, such as "order", has reached the status in its document."""
    event_id = message_id(key, kinds.EVENT, version)
    return {"eventId": event_id, "type": f"{subject}.{document['status']}", "version": version, subject: document}


def publish(events: Sequence[Mapping[str, Any]]) -> None:
    if settings.ORDER_EVENTS:
        outbox.write(kinds.EVENT, {event["eventId"]: event for event in events})
    if settings.WEBHOOK_URL and events:
        webhooks.write(events)


def announce_orders(changed: Sequence[Moved]) -> None:
    """Count the orders whose status has just changed, and write their events."""
    if wanted():
        write_events([order.order_sn for order in changed if order.status in ANNOUNCED])
    for status, count in Counter(order.status for order in changed).items():
        if status in COUNTED:
            count_after_commit(f"orders.{STATUS_NAMES[status]}", count)


def write_events(order_sns: Sequence[str]) -> None:
    if order_sns:
        rows = query(ORDERS, READ_WITH_VERSIONS, order_sns=list(order_sns))
        publish([event("order", row[0], row[-1], order_document(row)) for row in rows])


def count_after_commit(name: str, count: int) -> None:
    if count:
        transaction.on_commit(functools.partial(tallies.add, name, count), using=ORDERS)
