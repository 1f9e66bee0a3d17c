"""Where an order stands: its outcome, what it waits for, and what cannot be told."""

from collections.abc import Iterator

from django.utils import timezone

from common.messaging.dead_letters import DeadLetterStatus
from common.messaging.outbox.models import FINISHED, UNSENT
from common.protocol import topology
from operations.display import clock
from operations.timeline.events import name_of
from operations.timeline.facts import Facts
from orders.models import LocalMessage, MessageStatus, Order, OrderStatus
from orders.models.order import AWAITING_ANSWER
from orders.outbox import kinds
from orders.outbox.kinds import ASKED_REVERSAL
from payments.models import REVERSAL_ATTEMPT


def outcome(facts: Facts) -> str:
    """From the order's own row, which is never purged."""
    order = facts.order
    if order is None:
        return "There is no such order."
    match order.status:
        case OrderStatus.PENDING:
            return f"Pending: payment attempt {order.attempt} has no answer yet."
        case OrderStatus.PAID:
            return f"Paid: {order.amount}."
        case OrderStatus.PAY_FAILED:
            return f"Declined: {order.failure_reason}. It still holds its units."
        case OrderStatus.REVERSING:
            return f"Reversing: its {'refund' if order.paid_at else 'cancellation'} has no answer yet."
        case OrderStatus.REFUNDED:
            return f"Refunded: {order.amount}{'' if order.paid_at else ', charged while it was being cancelled'}."
    if order.paid_at:
        return "Closed: a refund was asked for, and the payment service found no charge."
    return f"Closed unpaid, {f'after a decline: {order.failure_reason}' if order.failure_reason else 'by a cancel'}."


def waiting_for(facts: Facts) -> Iterator[str]:
    order = facts.order
    if order and order.status == OrderStatus.PAY_FAILED and order.close_at:
        if order.close_at > timezone.now():
            yield f"The buyer to pay again. Otherwise it closes at {clock(order.close_at)} UTC."
        else:
            yield f"An orders worker to close it. Its time to pay ended at {clock(order.close_at)} UTC."
    if order and order.status in AWAITING_ANSWER and not _has_open_request(facts, order):
        yield "An operator to replay the order. It has no open request, so nothing else will move it."
    for message in facts.messages:
        if message.status not in FINISHED:
            yield _next_step(facts, message)
    for letter in facts.dead_letters:
        if letter.status == DeadLetterStatus.OPEN:
            yield f"An operator to replay or discard dead letter {letter.pk} of {letter._meta.app_label}."


def not_seen(facts: Facts) -> Iterator[str]:
    order = facts.order
    if facts.why_no_payments:
        yield f"Charges, declines, refunds and the payment service's dead letters: {facts.why_no_payments}."
    elif order and order.status not in AWAITING_ANSWER and not facts.ledger:
        yield "The ledger has no entry for it: another payment service answered, or `seckill audit` will object."
    if order and facts.message(kinds.PAY, 1) is None:
        yield "When its messages were sent: finished ones have been purged."
    elif facts.operator_actions or any(message.retry_count for message in facts.messages):
        yield "Earlier sendings of a repeated message: only the latest is kept."


def _has_open_request(facts: Facts, order: Order) -> bool:
    if order.status == OrderStatus.PENDING:
        request = facts.message(kinds.PAY, order.attempt)
    else:
        request = facts.message(kinds.REVERSE, ASKED_REVERSAL)
    return request is not None and request.status not in FINISHED


def _next_step(facts: Facts, message: LocalMessage) -> str:
    name = name_of(message)
    if message.status in UNSENT:
        error = f" Last error: {message.last_error}." if message.last_error else ""
        return f"An outbox worker to hand its {name} to the broker.{error}"
    is_pay = message.business_type == kinds.PAY.name
    attempt = message.message_id.rpartition(":")[2] if is_pay else str(REVERSAL_ATTEMPT)
    if any(str(entry.attempt) == attempt for entry in facts.ledger):
        step = f"The result of its {name} to arrive through {topology.RESULT.queue}; the payment service has decided."
    else:
        step = (
            f"The payment service to answer its {name}, sent to {(topology.PAY if is_pay else topology.REVERSE).queue}."
        )
    if message.status == MessageStatus.NEEDS_ATTENTION:
        step += f" It needs attention: {message.retry_count} resends got no reply."
    return f"{step} If it proves lost, it is sent again from {clock(message.next_retry_time)} UTC."
