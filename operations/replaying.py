"""Choosing what `seckill replay` sends again, in whichever databases this process can see."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.core.management.base import CommandError
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from common.databases import ORDERS, PAYMENTS, URL_SETTINGS, is_configured
from common.messaging import dead_letters, ticks
from common.messaging.broker import BrokerUnavailable
from common.messaging.dead_letters import AbstractDeadLetter, DeadLetterStatus
from common.protocol import topology
from common.values import UUID_PATTERN
from operations.display import counted
from orders import models as orders_models
from orders.models import LocalMessage, Order
from orders.outbox import kinds, reading, replay
from payments import models as payments_models

SERVICES = {"orders": (ORDERS, orders_models.DeadLetter), "payments": (PAYMENTS, payments_models.DeadLetter)}
WORKER_PATIENCE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Age:
    older_than: timedelta | None = None
    newer_than: timedelta | None = None

    def of(self, column: str) -> Q:
        bounds = {f"{column}__lte": self.older_than, f"{column}__gte": self.newer_than}
        return Q(**{lookup: Now() - age for lookup, age in bounds.items() if age is not None})


@dataclass
class Selection:
    order_sns: Sequence[str] = ()
    messages: QuerySet[LocalMessage] | None = None
    sharing: Sequence[str] = ()  # Orders whose first pay requests go with `messages`.
    letters: dict[str, QuerySet[Any]] = field(default_factory=dict)  # By service.
    unseen: list[str] = field(default_factory=list)

    def replay(self) -> Iterator[str]:
        """Does it, and says what it did."""
        for order_sn in self.order_sns:
            yield f"Order {order_sn}: {counted(replay.replay_order(order_sn), 'request')} due to be sent again."
        if self.messages is not None:
            count = replay.replay_messages(self.messages) + replay.replay_first_requests(self.sharing)
            yield f"{counted(count, 'message')} due to be sent again."
        for service, letters in self.letters.items():
            yield f"{counted(dead_letters.replay(letters), 'dead letter')} of {service} sent again."
        yield from self.unseen

    def describe(self) -> Iterator[str]:
        for order_sn in self.order_sns:
            yield f"Would send the request of order {order_sn} again."
        if self.messages is not None:
            yield f"Would send {counted(self.messages.count() + len(self.sharing), 'message')} again."
        for service, letters in self.letters.items():
            yield f"Would send {counted(letters.count(), 'dead letter')} of {service} again."
        yield from self.unseen


def replay_letter(letter: AbstractDeadLetter) -> str:
    """For the admin. If this process may not publish a result, an orders worker does. Returns what happened."""
    try:
        dead_letters.replay(type(letter)._default_manager.filter(pk=letter.pk))
    except BrokerUnavailable as error:
        if letter.queue != topology.RESULT.queue or "ACCESS_REFUSED" not in str(error):
            raise
        ticks.enqueue("orders.tasks.replay_dead_letter", topology.UPKEEP, WORKER_PATIENCE_SECONDS, letter.pk)
        return f"An orders worker will replay it to {letter.queue}."
    return f"Replayed to {letter.queue}."


def messages_by_id(ids: Sequence[str]) -> Selection:
    """Each id is a row's number or its `message_id`."""
    numbers = [int(id) for id in ids if _is_number(id)]
    messages = LocalMessage.objects.filter(Q(id__in=numbers) | Q(message_id__in=[id.lower() for id in ids]))
    found = {name for row in messages.values_list("id", "message_id") for name in row}
    missing = [id.lower() for id in ids if (int(id) if _is_number(id) else id.lower()) not in found]
    sharing = {id: order_sn for id in missing if (order_sn := _order_sharing_a_row(id))}
    _refuse_missing("message", [id for id in ids if id.lower() in missing and id.lower() not in sharing])
    return Selection(messages=messages, sharing=list(sharing.values()))


def _order_sharing_a_row(message_id: str) -> str | None:
    """If the id names a first pay request that has no row of its own."""
    order_sn = message_id.removesuffix(f":{kinds.PAY}:1")
    if order_sn == message_id or not re.fullmatch(UUID_PATTERN, order_sn):
        return None
    shared = LocalMessage.objects.filter(reading.of_order(order_sn, first_request_only=True))
    return order_sn if shared.exists() else None


def messages_matching(statuses: Sequence[int], kinds: Sequence[str], age: Age) -> Selection:
    stored = reading.stored_kinds(kinds)
    messages = LocalMessage.objects.filter(age.of("created_time"), status__in=statuses, business_type__in=stored)
    return Selection(messages=messages)


def orders(order_sns: Sequence[str]) -> Selection:
    """Each order's request, and its open dead letters."""
    found = {str(order_sn) for order_sn in Order.objects.filter(order_sn__in=order_sns).values_list("pk", flat=True)}
    _refuse_missing("order", [order_sn for order_sn in order_sns if order_sn not in found])
    selection = open_letters(list(SERVICES), Q(order_sn__in=order_sns))
    selection.letters = {service: letters for service, letters in selection.letters.items() if letters.exists()}
    selection.order_sns = list(dict.fromkeys(order_sns))
    return selection


def letters_by_id(service: str, ids: Sequence[int]) -> Selection:
    letters = SERVICES[service][1]._default_manager.filter(pk__in=ids)
    found = set(letters.values_list("pk", flat=True))
    _refuse_missing(f"{service} dead letter", [str(id) for id in ids if id not in found])
    if discarded := letters.filter(status=DeadLetterStatus.DISCARDED).first():
        raise CommandError(f"Dead letter {discarded.pk} of {service} is discarded. Nothing was replayed.")
    return Selection(letters={service: letters})


def open_letters(services: Sequence[str], condition: Q) -> Selection:
    selection = Selection()
    for service in services:
        alias, model = SERVICES[service]
        if is_configured(alias):
            selection.letters[service] = model._default_manager.filter(condition, status=DeadLetterStatus.OPEN)
        else:
            selection.unseen.append(f"Not seen: the dead letters of {service}, as {URL_SETTINGS[alias]} is not set.")
    return selection


def _is_number(id: str) -> bool:
    return id.isdecimal() and len(id) <= 18


def _refuse_missing(noun: str, missing: Sequence[str]) -> None:
    if missing:
        raise CommandError(f"There is no {noun} {', '.join(missing)}. Nothing was replayed.")
