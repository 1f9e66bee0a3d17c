"""What orders is told about a checkout. It follows from the row alone, so a repeated request gets the same answer."""

from common.protocol.records import RefundStatus, ResultRecord, ResultStatus
from payments import partial_refunds
from payments.cards import money
from payments.models import Checkout, CheckoutState, Ending


def results_of(checkout: Checkout) -> list[ResultRecord]:
    if checkout.orphaned:
        return []
    results = [result for result in (_outcome(checkout), _report(checkout)) if result]
    if results and checkout.traceparent:
        results[0]["traceparent"] = checkout.traceparent
    return results


def figures_of(checkout: Checkout) -> object:
    """A change of any of these calls for a report. A payment alone does not."""
    refunds = partial_refunds.listed(checkout.partial_refunds)
    whole_refund = checkout.refund_status, checkout.refund_problem
    return checkout.refunded, money.withheld(checkout), money.dispute(checkout), whole_refund, refunds


def _outcome(checkout: Checkout) -> ResultRecord | None:
    """None while the provider has yet to open, close or refund."""
    sn, attempt, ref = str(checkout.order_sn), checkout.attempt, checkout.payment_ref
    match checkout.state:
        case CheckoutState.OPEN if checkout.ending == Ending.NONE:
            url = checkout.url
            return {"orderSn": sn, "status": ResultStatus.AWAITING_BUYER, "attempt": attempt, "paymentUrl": url}
        case CheckoutState.PAID if checkout.ending != Ending.REVERSE:
            charged = ResultRecord(orderSn=sn, status=ResultStatus.CHARGED, attempt=attempt, paymentRef=ref)
            if checkout.ship_to:
                charged["shipTo"] = checkout.ship_to
            return charged
        case CheckoutState.PAID if money.kept(checkout) <= 0:
            return {"orderSn": sn, "status": ResultStatus.REFUNDED, "paymentRef": ref}
        case CheckoutState.DECLINED:
            return {"orderSn": sn, "status": ResultStatus.DECLINED, "attempt": attempt, "errorMessage": checkout.reason}
        case CheckoutState.VOIDED:
            return {"orderSn": sn, "status": ResultStatus.VOIDED}
    return None


def _report(checkout: Checkout) -> ResultRecord | None:
    """Also one that has its receipt: requests come on several queues, so a new one can overtake that receipt."""
    if not checkout.revision:
        return None
    return {
        "orderSn": str(checkout.order_sn),
        "status": ResultStatus.REPORT,
        "revision": checkout.revision,
        "refundedAmount": min(checkout.refunded, checkout.amount),
        "netAmount": checkout.paid - checkout.refunded - money.withheld(checkout),
        "disputed": checkout.disputed,
        "dispute": money.dispute(checkout),
        "refunds": partial_refunds.listed(checkout.partial_refunds),
        "refundStatus": RefundStatus(checkout.refund_status) if checkout.refund_status else None,
        "retry": checkout.retry if checkout.refund_status else None,
        "errorMessage": checkout.refund_problem,
        "paymentRef": checkout.payment_ref,
    }
