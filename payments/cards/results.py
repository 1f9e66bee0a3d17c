"""What orders is told about a checkout. It follows from the row alone, so a repeated request gets the same answer."""

from common.protocol.records import ResultRecord, ResultStatus
from payments.cards import money
from payments.models import Checkout, CheckoutState, Ending


def results_of(checkout: Checkout) -> list[ResultRecord]:
    if checkout.orphaned:
        return []
    results = [result for result in (_outcome(checkout), _report(checkout)) if result]
    if results and checkout.traceparent:
        results[0]["traceparent"] = checkout.traceparent
    return results


def _outcome(checkout: Checkout) -> ResultRecord | None:
    """None while the provider has yet to open, close or refund."""
    sn, attempt, ref = str(checkout.order_sn), checkout.attempt, checkout.payment_ref
    match checkout.state:
        case CheckoutState.OPEN if checkout.ending == Ending.NONE:
            url = checkout.url
            return {"orderSn": sn, "status": ResultStatus.AWAITING_BUYER, "attempt": attempt, "paymentUrl": url}
        case CheckoutState.PAID if checkout.ending != Ending.REVERSE:
            return {"orderSn": sn, "status": ResultStatus.CHARGED, "attempt": attempt, "paymentRef": ref}
        case CheckoutState.PAID if money.kept(checkout) <= 0:
            return {"orderSn": sn, "status": ResultStatus.REFUNDED, "paymentRef": ref}
        case CheckoutState.DECLINED:
            return {"orderSn": sn, "status": ResultStatus.DECLINED, "attempt": attempt, "errorMessage": checkout.reason}
        case CheckoutState.VOIDED:
            return {"orderSn": sn, "status": ResultStatus.VOIDED}
    return None


def _report(checkout: Checkout) -> ResultRecord | None:
    if checkout.revision <= checkout.received:
        return None
    return {
        "orderSn": str(checkout.order_sn),
        "status": ResultStatus.REPORT,
        "revision": checkout.revision,
        "refundedAmount": min(checkout.refunded, checkout.amount),
        "disputed": checkout.disputed,
        "errorMessage": checkout.refund_problem,
        "paymentRef": checkout.payment_ref,
    }
