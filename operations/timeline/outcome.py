"""Where an order stands: its outcome, what it waits for, and what cannot be told."""

from collections.abc import Iterator

from django.utils import timezone

from common.messaging.dead_letters import DeadLetterStatus
from common.messaging.outbox.models import FINISHED, UNSENT, message_id
from common.protocol import topology
from common.protocol.records import DisputeStatus, RefundStatus
from operations.display import labelled, money
from operations.timeline.facts import Facts
from orders.models import LocalMessage, MessageStatus, Order, OrderStatus
from orders.models.order import AWAITING_ANSWER
from orders.outbox import kinds, outbox
from orders.outbox.reading import name_of
from payments.models import REVERSAL_ATTEMPT, ProviderCall

DISPUTE_WORDS: dict[str, str] = {
    DisputeStatus.OPEN: "The buyer disputes the payment.",
    DisputeStatus.WON: "The buyer disputed the payment, and the shop won.",
    DisputeStatus.LOST: "The payment was charged back, which leaves the shop {net}.",
}


def in_words(facts: Facts) -> str:
    """From the order and its refunds, which are never purged."""
    if (order := facts.order) is None:
        return "There is no such order."
    sentences = [_status(order)]
    if order.refunded and order.status != OrderStatus.REFUNDED:
        sentences.append(f"{money(order.refunded)} has been refunded.")
    if order.refund_pending:
        sentences.append(f"{money(order.refund_pending)} is on its way back{_cause(facts, RefundStatus.PENDING)}.")
    if order.refund_owed:
        failed = _cause(facts, RefundStatus.FAILED)
        sentences.append(f"The buyer is owed {money(order.refund_owed)}, because a refund failed{failed}.")
    if order.dispute:
        sentences.append(DISPUTE_WORDS[order.dispute].format(net=money(order.net_amount)))
    return " ".join(sentences)


def _cause(facts: Facts, status: RefundStatus) -> str:
    reasons = [refund.reason for refund in facts.refunds if refund.status == status and refund.reason]
    return f": {reasons[-1]}" if reasons else ""


def _status(order: Order) -> str:
    match order.status:
        case OrderStatus.PENDING:
            return f"Pending: payment attempt {order.attempt} has no answer yet."
        case OrderStatus.AWAITING_BUYER:
            return f"At checkout: {money(order.amount)} to pay. It holds its units."
        case OrderStatus.PAID:
            return f"Paid: {money(order.amount)}."
        case OrderStatus.PAY_FAILED:
            return f"Declined: {order.failure_reason}. It still holds its units."
        case OrderStatus.REVERSING:
            return f"Reversing: its {'refund' if order.paid_at else 'cancellation'} is not complete."
        case OrderStatus.REFUNDED:
            remark = "" if order.paid_at else ", charged while it was being cancelled"
            return f"Refunded: {money(order.refunded)}{remark}."
    if order.paid_at:
        return "Closed: a refund was asked for, and the payment service found no charge."
    if order.failure_reason:
        return f"Closed unpaid, after a decline: {order.failure_reason}."
    if order.close_at and order.finished_at and order.close_at <= order.finished_at:
        return "Closed unpaid, when its time to pay had ended."
    return "Closed unpaid, before its time to pay had ended." if order.close_at else "Closed unpaid, by a cancel."


def waiting_for(facts: Facts) -> Iterator[str]:
    order = facts.order
    if order and order.close_at and (order.status == OrderStatus.PAY_FAILED or order.payment_url):
        deadline = labelled(order.close_at)
        if order.close_at <= timezone.now():
            yield f"An orders worker to close it. Its time to pay ended at {deadline}."
        elif order.payment_url:
            yield f"The buyer to pay on the provider's page, until {deadline}."
        else:
            yield f"The buyer to pay again. Otherwise it closes at {deadline}."
    refund_is_held_up = any(refund.reported and refund.status == RefundStatus.PENDING for refund in facts.refunds)
    calls = [checkout for checkout in facts.checkouts if checkout.call and checkout.call != ProviderCall.LOOK_UP]
    if order and order.dispute == DisputeStatus.OPEN:
        yield "The dispute to be decided. Answer it at the provider; no refund is made until then."
    if order and order.refund_owed:
        yield f"An operator to refund {money(order.refund_owed)} again, or to pay it by other means."
    elif order and refund_is_held_up:
        if order.dispute != DisputeStatus.OPEN and not calls:
            yield "The provider to finish the refund."
    elif order and _awaits_an_answer(order) and not any(map(_is_open_request, facts.messages)):
        yield "An operator to replay the order. It has no open request, so nothing else will move it."
    for checkout in calls:
        error = f" Last error: {checkout.last_error}" if checkout.failures else ""
        yield f"The payments worker's `{checkout.call}` call to the provider.{error}"
    for message in facts.messages:
        # A request that the lines above account for stays open until its final result.
        if message.status in UNSENT or not (message.status in FINISHED or refund_is_held_up or calls):
            yield _next_step(facts, message)
    for letter in facts.dead_letters:
        if letter.status == DeadLetterStatus.OPEN:
            yield f"An operator to replay or discard dead letter {letter.pk} of {letter._meta.app_label}."


def not_seen(facts: Facts) -> Iterator[str]:
    order = facts.order
    if facts.why_no_payments:
        yield f"Charges, declines, refunds and the payment service's dead letters: {facts.why_no_payments}."
    elif order and order.status not in (*AWAITING_ANSWER, OrderStatus.AWAITING_BUYER) and not facts.ledger:
        yield "The ledger has no entry for it: another payment service answered, or `seckill audit` will object."
    first_request = message_id(facts.order_sn, kinds.PAY, 1)
    if order and not any(message.message_id == first_request for message in facts.messages):
        yield "When its messages were sent: finished ones have been purged."
    elif any(message.retry_count for message in facts.messages):
        yield "Earlier sendings of a resent message: only the latest is kept."


def _awaits_an_answer(order: Order) -> bool:
    is_expiring = order.status == OrderStatus.AWAITING_BUYER and not order.payment_url
    return is_expiring or order.status in AWAITING_ANSWER


def _is_open_request(message: LocalMessage) -> bool:
    return message.status not in FINISHED and message.business_type in map(str, outbox.requests)


def _is_decided(facts: Facts, request: LocalMessage) -> bool:
    number = request.message_id.rpartition(":")[2]
    match request.business_type:
        case kinds.PAY.name:
            return any(str(entry.attempt) == number for entry in facts.ledger)
        case kinds.ADJUST.name:
            return any(str(entry.refund_number) == number for entry in facts.ledger)
        case kinds.REFUND_AGAIN.name:
            return False
    return any(entry.attempt == REVERSAL_ATTEMPT for entry in facts.ledger)


def _next_step(facts: Facts, message: LocalMessage) -> str:
    name = name_of(message)
    if message.status in UNSENT:
        error = f" Last error: {message.last_error}." if message.last_error else ""
        return f"An outbox worker to hand its {name} to the broker.{error}"
    if _is_decided(facts, message):
        step = f"The result of its {name} to arrive through {topology.RESULT.queue}; the payment service has decided."
    else:
        queue = outbox.kinds[message.business_type].route_of().queue
        step = f"The payment service to answer its {name}, sent to {queue}."
    if message.status == MessageStatus.NEEDS_ATTENTION:
        step += f" It needs attention: {message.retry_count} resends got no reply."
    return f"{step} If it proves lost, it is sent again from {labelled(message.next_retry_time)}."
