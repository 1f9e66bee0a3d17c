"""What orders is told. It follows from stored rows alone, so a repeated request gets the same answer."""

from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from common import limits
from common.protocol.records import RefundReport, RefundSource, RefundStatus, ResultRecord, ResultStatus
from common.protocol.refunds import NO_MONEY, last_retry
from payments.models import Checkout, CheckoutState, Ending, ProviderCall, Refund
from payments.money import OrderMoney


def results_of(checkout: Checkout) -> list[ResultRecord]:
    """A report comes along even if it has its receipt: requests have several queues, so one can overtake that."""
    if checkout.orphaned:
        return []
    answer = _notice(checkout) if waits_for_a_call(checkout) else outcome(checkout)
    results = [result for result in (answer, report(checkout.order) if checkout.revision else None) if result]
    if results and checkout.traceparent:
        results[0]["traceparent"] = checkout.traceparent
    return results


def outcome(checkout: Checkout) -> ResultRecord | None:
    """None while the provider has yet to open, charge or close. A reversal of its payment is answered by a report."""
    sn, attempt, ref = str(checkout.order_sn), checkout.attempt, checkout.payment_ref
    match checkout.state:
        case CheckoutState.OPEN if checkout.url and checkout.ending == Ending.NONE:
            url = checkout.url
            return {"orderSn": sn, "status": ResultStatus.AWAITING_BUYER, "attempt": attempt, "paymentUrl": url}
        case CheckoutState.PAID if checkout.ending != Ending.REVERSE:
            charged = ResultRecord(orderSn=sn, status=ResultStatus.CHARGED, attempt=attempt, paymentRef=ref)
            if checkout.ship_to:
                charged["shipTo"] = checkout.ship_to
            return charged
        case CheckoutState.DECLINED:
            return {"orderSn": sn, "status": ResultStatus.DECLINED, "attempt": attempt, "errorMessage": checkout.reason}
        case CheckoutState.VOIDED:
            return {"orderSn": sn, "status": ResultStatus.VOIDED}
    return None


def waits_for_a_call(checkout: Checkout) -> bool:
    """Whether a request has no answer until the provider has been called."""
    calls = (ProviderCall.OPEN, ProviderCall.PREPARE, ProviderCall.CHARGE, ProviderCall.CLOSE)
    return checkout.call in calls and checkout.is_undecided and not checkout.orphaned


def next_notice_in(checkout: Checkout) -> timedelta:
    """As long as it has waited so far, so that a long queue costs few notices."""
    waited = (timezone.now() - (checkout.due_at or checkout.created_at)).total_seconds()
    return timedelta(seconds=min(max(settings.REPLY_TIMEOUT_SECONDS / 5, waited), limits.MAX_NOTICE_SECONDS))


def _notice(checkout: Checkout) -> ResultRecord:
    """Says that the request is not lost. Once an end was asked for, that goes for all of the order's requests."""
    return {
        "orderSn": str(checkout.order_sn),
        "status": ResultStatus.WAITING,
        "attempt": None if checkout.ending else checkout.attempt,
        "waitSeconds": int(next_notice_in(checkout).total_seconds()),
    }


def figures_of(order: OrderMoney) -> object:
    """A change of these calls for a new report on a card order. A payment alone does not."""
    has_a_history = order.checkouts and (order.refunds or any(checkout.disputes for checkout in order.checkouts))
    return report(order) if has_a_history else None


def report(order: OrderMoney) -> ResultRecord:
    own, charge = order.own, order.charge
    balance_ref = str(charge.id) if charge else None
    is_over = own.paid and (own.kept <= 0 if own.must_go_back else own.refunded >= own.paid)
    return {
        "orderSn": order.order_sn,
        "status": ResultStatus.REPORT,
        # A balance's refunds never change. Their count also comes back with a replay after a restore.
        # It is doubled to stay above the revisions of earlier releases.
        "revision": max(order.reporter.revision, 1) if order.reporter else 1 + 2 * len(order.refunds),
        "refundedAmount": own.refunded,
        "netAmount": own.net if own.paid else None,
        "strayAmount": sum((stray.net for stray in order.strays), NO_MONEY),
        "dispute": own.dispute,
        "refunds": [_row(refund, is_stray=refund.attempt != own.attempt) for refund in order.refunds],
        "refundStatus": RefundStatus.SUCCEEDED if is_over else None,
        "retry": last_retry(order.refunds),
        "paymentRef": own.checkout.payment_ref if own.checkout else balance_ref,
    }


def _row(refund: Refund, *, is_stray: bool) -> RefundReport:
    return {
        "refundId": refund.key,
        "number": refund.number,
        "source": RefundSource(refund.source),
        "amount": refund.amount,
        "status": RefundStatus(refund.status),
        "reason": refund.reason,
        "stray": is_stray,
        "createdAt": refund.created_at,
        "failedAt": refund.failed_at,
    }
