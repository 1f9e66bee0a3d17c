"""What numbered refunds share, whether their order was paid from a balance or by card."""

from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from common.batches import grouped
from common.protocol.records import NumberedRefund, RefundReport, RefundStatus
from payments.models import Checkout, CheckoutState, PartialRefund

# Why one can fail without the provider being asked.
NOT_CHARGED, MORE_THAN_IS_LEFT, NUMBER_USED_BEFORE = "not_charged", "more_than_is_left", "number_used_before"


def by_order(order_sns: Collection[str]) -> dict[str, list[PartialRefund]]:
    return grouped((str(refund.order_sn), refund) for refund in PartialRefund.objects.filter(order_sn__in=order_sns))


def attach(checkouts: Sequence[Checkout]) -> None:
    """Give each checkout its `partial_refunds`. Those of an order belong to its one checkout that is not declined."""
    found = by_order({str(checkout.order_sn) for checkout in checkouts})
    for checkout in checkouts:
        checkout.partial_refunds = [] if checkout.state == CheckoutState.DECLINED else found[str(checkout.order_sn)]


def if_new(order_sn: str, request: NumberedRefund, known: Iterable[PartialRefund]) -> PartialRefund | None:
    """An orders database that was restored gives numbers out again. Such a request must not pass for a repeat."""
    number, amount, paid_outside = request["number"], request["refund"], bool(request.get("paidOutside"))
    if earlier := next((refund for refund in known if refund.number == number), None):
        earlier.number_reused |= (earlier.amount, earlier.paid_outside) != (amount, paid_outside)
        return None
    return PartialRefund(
        order_sn=order_sn, number=number, amount=amount, paid_outside=paid_outside, status=RefundStatus.PENDING
    )


def save(refunds: Iterable[PartialRefund]) -> None:
    changing = ["status", "reason", "provider_ref", "key_number", "number_reused"]
    PartialRefund.objects.bulk_create(refunds, update_conflicts=True, unique_fields=["id"], update_fields=changing)


def fail(refund: PartialRefund, reason: str) -> None:
    refund.status, refund.reason = RefundStatus.FAILED, reason


def total(refunds: Iterable[PartialRefund]) -> Decimal:
    return sum((refund.amount for refund in refunds), Decimal(0))


def listed(refunds: Iterable[PartialRefund]) -> list[RefundReport]:
    return [
        {"number": refund.number, "status": RefundStatus.FAILED, "reason": NUMBER_USED_BEFORE}
        if refund.number_reused
        else {"number": refund.number, "status": RefundStatus(refund.status), "reason": refund.reason}
        for refund in sorted(refunds, key=lambda refund: refund.number)
    ]
