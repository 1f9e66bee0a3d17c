"""What happened to an order, and when."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from django.contrib.admin.models import LogEntry

from common.messaging.dead_letters import AbstractDeadLetter
from operations.display import clock
from operations.timeline.facts import Facts
from orders.models import LocalMessage, MessageStatus, Order, OrderStatus
from orders.outbox import kinds
from orders.outbox.kinds import ASKED_REVERSAL
from payments.models import Pay, PayStatus, TranType


class Event(NamedTuple):
    at: datetime
    source: str  # orders, payments or operator
    what: str
    detail: str

    @property
    def time(self) -> str:
        return clock(self.at, "milliseconds")


def in_order(facts: Facts) -> list[Event]:
    events = [
        *(_of_order(facts.order) if facts.order else ()),
        *(event for message in facts.messages for event in _of_message(message)),
        *map(_of_entry, facts.ledger),
        *map(_of_dead_letter, facts.dead_letters),
        *map(_of_action, facts.operator_actions),
    ]
    return sorted(events, key=lambda event: event.at)


def name_of(message: LocalMessage) -> str:
    match message.business_type:
        case kinds.PAY.name:
            return f"pay request {_number(message)}"
        case kinds.REVERSE.name:
            return "reverse request"
        case kinds.DELAY.name:
            return "close timer"
    return f"{message.business_type} {_number(message)}"


def _number(message: LocalMessage) -> str:
    return message.message_id.rpartition(":")[2]


def _of_order(order: Order) -> Iterator[Event]:
    bought = f"{order.quantity} of item {order.goods_id} for {order.amount}, by user {order.user_id}"
    yield Event(order.created_at, "orders", "placed", bought)
    if order.paid_at:
        yield Event(order.paid_at, "orders", "settled", "paid; its units count as sold")
    if order.finished_at and order.status != OrderStatus.PAID:
        units = "stay sold" if order.paid_at and not order.restock else "went back on sale"
        what = "closed" if order.status == OrderStatus.CLOSED else "reversed"
        yield Event(order.finished_at, "orders", what, f"{order.get_status_display()}; its units {units}")


def _of_message(message: LocalMessage) -> Iterator[Event]:
    name, number = name_of(message), _number(message)
    if message.business_type == kinds.PAY.name and number != "1":
        yield Event(message.created_time, "orders", "retried", f"payment attempt {number} was asked for")
    if message.business_type == kinds.REVERSE.name:
        why = (
            "a cancel or refund was asked for" if number == str(ASKED_REVERSAL) else "undoing any charge after closing"
        )
        yield Event(message.created_time, "orders", "reversing", why)
    if message.sent_time:
        yield _of_last_sending(message, message.sent_time, name)
    if message.status == MessageStatus.FAILED:
        yield Event(
            message.updated_time, "orders", "settled", f"{name} was declined: {message.last_error or 'declined'}"
        )
    elif message.status == MessageStatus.SUCCEEDED and (message.last_error or "").startswith("retired"):
        yield Event(message.updated_time, "orders", "retired", f"{name} is not sent any more")


def _of_last_sending(message: LocalMessage, at: datetime, name: str) -> Event:
    # A replay makes a row pending too, and leaves the error of an earlier decline or resend on it.
    if (
        message.status == MessageStatus.PENDING
        and message.last_error
        and message.next_retry_time > message.updated_time
    ):
        return Event(at, "orders", "not sent", f"{name}: {message.last_error}")
    if message.status == MessageStatus.SENDING:
        return Event(at, "orders", "sending", f"{name}, not yet confirmed by the broker")
    if message.retry_count:
        return Event(at, "orders", "resent", f"{name}, resend {message.retry_count} for want of a reply")
    return Event(at, "orders", "sent", name)


def _of_entry(entry: Pay) -> Event:
    if entry.status == PayStatus.DECLINED:
        what, detail = "declined", f"attempt {entry.attempt}: {entry.reason}"
    elif entry.trantype == TranType.CHARGE:
        what, detail = "charged", f"attempt {entry.attempt}: {entry.amount} from user {entry.user_id}"
    elif entry.trantype == TranType.REFUND:
        what, detail = "refunded", f"{entry.amount} to user {entry.user_id}"
    else:
        what, detail = "voided", "nothing was charged, and nothing can be from now on"
    return Event(entry.created_at, "payments", what, f"{detail} (ledger entry {entry.pk})")


def _of_dead_letter(letter: AbstractDeadLetter) -> Event:
    repeats = f", seen {letter.times_seen} times" if letter.times_seen > 1 else ""
    detail = f"{letter.pk} from {letter.queue}, now {letter.status}{repeats}: {letter.cause}"
    return Event(letter.first_seen_at, letter._meta.app_label, "dead letter", detail)


def _of_action(entry: LogEntry) -> Event:
    message = entry.object_repr.partition(":")[2]
    on = f" (message {message})" if message else ""
    return Event(entry.action_time, "operator", "action", f"{entry.user}{on}: {entry.get_change_message()}")
