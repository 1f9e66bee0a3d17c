"""Where a checkout's money stands, from its refunds and disputes."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from payments.models import Checkout, CheckoutState, Ending
from payments.providers.base import DisputeState, RefundState

FAILED, PENDING = "refund_failed", "refund_pending"  # Each starts a `refund_problem`, before the provider's reason.


def refunded(checkout: Checkout) -> Decimal:
    return _total(checkout.refunds, RefundState.SUCCEEDED)


def pending(checkout: Checkout) -> Decimal:
    return _total(checkout.refunds, RefundState.PENDING)


def is_disputed(checkout: Checkout) -> bool:
    return any(dispute["state"] != DisputeState.WON for dispute in checkout.disputes.values())


def kept(checkout: Checkout) -> Decimal:
    """What has not gone back to the buyer for good."""
    return checkout.paid - refunded(checkout) - _total(checkout.disputes, DisputeState.LOST)


def must_go_back(checkout: Checkout) -> bool:
    return bool(checkout.payment_ref) and (checkout.state != CheckoutState.PAID or checkout.ending == Ending.REVERSE)


def still_to_refund(checkout: Checkout) -> Decimal:
    return max(Decimal(0), kept(checkout) - pending(checkout)) if must_go_back(checkout) else Decimal(0)


def refund_problem(checkout: Checkout) -> str | None:
    if still_to_refund(checkout):
        if checkout.refund_tried and (checkout.refund_failure or not checkout.look_at):
            return f"{FAILED}: {checkout.refund_failure or 'unknown'}"
        return None
    if must_go_back(checkout):
        for refund in checkout.refunds.values():
            if refund["state"] == RefundState.PENDING:
                return f"{PENDING}: {refund['reason'] or 'processing'}"
    return None


def _total(movements: Mapping[str, Any], state: str) -> Decimal:
    return sum((Decimal(each["amount"]) for each in movements.values() if each["state"] == state), Decimal(0))
