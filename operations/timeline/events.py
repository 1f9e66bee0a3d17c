"""What happened to an order, and when."""

import copy
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from django.contrib.admin.models import LogEntry

from common.messaging.dead_letters import AbstractDeadLetter
from common.messaging.outbox.models import FINISHED
from common.protocol.records import RefundSource
from operations.display import clock, money
from operations.timeline import wording
from operations.timeline.facts import Facts
from orders.after_sale.refunds import of_adjustments
from orders.after_sale.returns import Return
from orders.models import Adjustment, LocalMessage, MessageStatus, Order, OrderStatus, Refund
from orders.outbox import kinds
from orders.outbox.kinds import ASKED_REVERSAL
from orders.outbox.reading import name_of
from payments.models import Pay, PayStatus, TranType

DECLINE_WORDS = ("declined", "attempt {attempt}: {reason}")
LEDGER_WORDS: dict[int, tuple[str, str]] = {
    TranType.CHARGE: ("charged", "attempt {attempt}: {amount} from user {user}"),
    TranType.REFUND: ("refunded", "{amount} to user {user}"),
    TranType.OUTSIDE_REFUND: ("booked", "{amount} that the shop paid back by other means"),
    TranType.VOID: ("voided", "nothing was charged, and nothing can be from now on"),
    TranType.LATE_PAYMENT: ("paid late", "{amount} came after the checkout had ended, and goes back"),
    TranType.FAILED_REFUND: ("refund failed", "{amount} did not reach the buyer, and came back"),
    TranType.DISPUTE: ("disputed", "the provider withheld {amount}"),
    TranType.DISPUTE_WON: ("dispute won", "the provider returned {amount}"),
}


class TimelineEvent(NamedTuple):
    at: datetime
    source: str  # orders, payments or operator
    what: str
    detail: str

    @property
    def time(self) -> str:
        return clock(self.at, "milliseconds")


def in_order(facts: Facts) -> list[TimelineEvent]:
    refunds = of_adjustments(facts.refunds)
    events = [
        *(_of_order(facts.order, facts.item_names) if facts.order else ()),
        *(_of_adjustment(each, refunds.get(each.number), facts.item_names) for each in facts.adjustments),
        *(_of_failure(refund, refund.failed_at) for refund in facts.refunds if refund.failed_at),
        *(event for message in facts.messages for event in _of_message(message)),
        *map(_of_ledger_entry, facts.ledger),
        *map(_of_dead_letter, facts.dead_letters),
        *map(_of_action, facts.operator_actions),
    ]
    return sorted(events, key=lambda event: event.at)


def _of_order(order: Order, names: wording.ItemNames) -> Iterator[TimelineEvent]:
    items = [f"{each.ordered} of {wording.item(each.goods_id, names)}" for each in order.all_line_items if each.ordered]
    shipping = f" with {money(order.shipping)} shipping" if order.shipping else ""
    bought = f"{', '.join(items)} for {money(order.amount)}{shipping}, by user {order.user_id}"
    yield TimelineEvent(order.created_at, "orders", "placed", bought)
    if order.paid_at:
        yield TimelineEvent(order.paid_at, "orders", "settled", "paid; its units count as sold")
    if order.finished_at and order.status != OrderStatus.PAID:
        units = "stay sold" if order.paid_at and not order.restock else "went back into stock"
        units = f"{'remaining ' * any(each.returned for each in order.line_items)}units {units}"
        what = "closed" if order.status == OrderStatus.CLOSED else "reversed"
        yield TimelineEvent(order.finished_at, "orders", what, f"{order.get_status_display()}; its {units}")


def _of_adjustment(adjustment: Adjustment, refund: Refund | None, names: wording.ItemNames) -> TimelineEvent:
    returns = [Return(r["goodsId"], r["quantity"], r["restock"], r["replaceWith"]) for r in adjustment.returns]
    amount, paid_outside = (refund.amount, refund.source == RefundSource.OUTSIDE) if refund else (None, False)
    asked = " ".join(
        [*wording.adjustment(returns, amount, paid_outside, names), *wording.corrections(adjustment.corrected)]
    )
    note = f" Note: {' '.join(adjustment.note.split())}" if adjustment.note else ""
    detail = f"adjustment {adjustment.number}, by {adjustment.made_by or 'the API'}: {asked}{note}"
    return TimelineEvent(adjustment.created_at, "operator" if adjustment.made_by else "orders", "adjusted", detail)


def _of_failure(refund: Refund, at: datetime) -> TimelineEvent:
    whose = f" for adjustment {refund.number}" if refund.number else ""
    return TimelineEvent(
        at, "orders", "settled", f"the refund of {money(refund.amount)}{whose} failed: {refund.reason}"
    )


def _of_message(message: LocalMessage) -> Iterator[TimelineEvent]:
    name = name_of(message)
    if reason := _why_written(message):
        yield TimelineEvent(message.created_time, "orders", *reason)
    sendings: set[datetime] = set()
    was_answered = False
    for state in _states(message):
        if state.sent_time and state.sent_time not in sendings:
            yield _of_last_sending(state, state.sent_time, f"{name}, replayed" if sendings else name)
            sendings.add(state.sent_time)
        if was_answered:  # A replay only brings the same answer again.
            continue
        was_answered = state.status in FINISHED
        if state.status == MessageStatus.FAILED:
            detail = f"{name} was declined: {state.last_error or 'declined'}"
            yield TimelineEvent(state.updated_time, "orders", "settled", detail)
        elif state.status == MessageStatus.SUCCEEDED and (state.last_error or "").startswith("retired"):
            yield TimelineEvent(state.updated_time, "orders", "retired", f"{name} is not sent any more")


def _why_written(message: LocalMessage) -> tuple[str, str] | None:
    """The change of the order that made the message necessary, unless another row tells of it."""
    number = message.message_id.rpartition(":")[2]
    match message.business_type:
        case kinds.PAY.name if number != "1":
            return "retried", f"payment attempt {number} was asked for"
        case kinds.DEADLINE.name:
            return "checkout", "the buyer was given the provider's page, and their time to pay began"
        case kinds.EXPIRE.name:
            return "expiring", "the time to pay ended; payments is asked whether the buyer paid"
        case kinds.REFUND_AGAIN.name:
            return "retried", "the failed refund was asked for again"
        case kinds.REVERSE.name if number == str(ASKED_REVERSAL):
            return "reversing", "a cancel or refund was asked for"
        case kinds.REVERSE.name:
            return "reversing", "undoing any charge after closing"
    return None


def _states(message: LocalMessage) -> Iterator[LocalMessage]:
    """The row as it was before each replay, and as it is."""
    for columns in message.before_replays or ():
        earlier = copy.copy(message)
        for name, value in columns.items():
            setattr(earlier, name, datetime.fromisoformat(value) if value and name.endswith("_time") else value)
        yield earlier
    yield message


def _of_last_sending(message: LocalMessage, at: datetime, name: str) -> TimelineEvent:
    # A replay makes a row pending too, and leaves the error of an earlier decline or resend on it.
    if (
        message.status == MessageStatus.PENDING
        and message.last_error
        and message.next_retry_time > message.updated_time
    ):
        return TimelineEvent(at, "orders", "not sent", f"{name}: {message.last_error}")
    if message.status == MessageStatus.SENDING:
        return TimelineEvent(at, "orders", "sending", f"{name}, not yet confirmed by the broker")
    if message.retry_count:
        return TimelineEvent(at, "orders", "resent", f"{name}, resend {message.retry_count} for want of a reply")
    return TimelineEvent(at, "orders", "sent", name)


def _of_ledger_entry(entry: Pay) -> TimelineEvent:
    what, detail = DECLINE_WORDS if entry.status == PayStatus.DECLINED else LEDGER_WORDS[entry.trantype]
    said = detail.format(attempt=entry.attempt, reason=entry.reason, amount=money(entry.amount), user=entry.user_id)
    at_provider = f", {entry.provider_ref} at the provider" if entry.provider_ref else ""
    return TimelineEvent(entry.created_at, "payments", what, f"{said} (ledger entry {entry.pk}{at_provider})")


def _of_dead_letter(letter: AbstractDeadLetter) -> TimelineEvent:
    repeats = f", seen {letter.times_seen} times" if letter.times_seen > 1 else ""
    detail = f"{letter.pk} from {letter.queue}, now {letter.status}{repeats}: {letter.cause}"
    return TimelineEvent(letter.first_seen_at, letter._meta.app_label, "dead letter", detail)


def _of_action(entry: LogEntry) -> TimelineEvent:
    message = entry.object_repr.partition(":")[2]
    on = f" (message {message})" if message else ""
    return TimelineEvent(entry.action_time, "operator", "action", f"{entry.user}{on}: {entry.get_change_message()}")
