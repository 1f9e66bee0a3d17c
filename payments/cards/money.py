"""Where a checkout's money stands, from its refunds and disputes."""

from decimal import Decimal

from common.protocol.records import DisputeStatus, RefundStatus
from payments import partial_refunds
from payments.models import Checkout, CheckoutState, Ending, PartialRefund
from payments.providers.base import CHARGE_DISPUTED

NO_MONEY = Decimal("0.00")


def refunded(checkout: Checkout) -> Decimal:
    """By the provider, or by the shop itself."""
    return _refunds(checkout, RefundStatus.SUCCEEDED) + paid_outside(checkout)


def paid_outside(checkout: Checkout) -> Decimal:
    booked = (each for each in checkout.partial_refunds if each.status == RefundStatus.SUCCEEDED)
    return partial_refunds.total(each for each in booked if each.paid_outside)


def pending(checkout: Checkout) -> Decimal:
    return _refunds(checkout, RefundStatus.PENDING)


def unsent(checkout: Checkout) -> list[PartialRefund]:
    """The numbered refunds that the provider has yet to be asked for, in their turn."""
    waiting = (each for each in checkout.partial_refunds if each.status == RefundStatus.PENDING)
    return sorted((each for each in waiting if not each.provider_ref), key=lambda each: each.number)


def dispute(checkout: Checkout) -> DisputeStatus | None:
    """Of several, an open one counts first, and then a lost one."""
    states = {each["state"] for each in checkout.disputes.values()}
    return next((status for status in DisputeStatus if status in states), None)


def withheld(checkout: Checkout, only: DisputeStatus | None = None) -> Decimal:
    """What disputes have taken and not given back."""
    disputes = (each for each in checkout.disputes.values() if only in (None, each["state"]))
    return sum((Decimal(each["withdrawn"]) - Decimal(each["returned"]) for each in disputes), NO_MONEY)


def kept(checkout: Checkout) -> Decimal:
    """What has not gone back to the buyer for good."""
    return checkout.paid - refunded(checkout) - withheld(checkout, DisputeStatus.LOST)


def refundable(checkout: Checkout) -> Decimal:
    return max(NO_MONEY, kept(checkout) - pending(checkout))


def must_go_back(checkout: Checkout) -> bool:
    return bool(checkout.payment_ref) and (checkout.state != CheckoutState.PAID or checkout.ending == Ending.REVERSE)


def still_to_refund(checkout: Checkout) -> Decimal:
    return refundable(checkout) if must_go_back(checkout) else NO_MONEY


def whole_refund_is_due(checkout: Checkout) -> bool:
    return bool(still_to_refund(checkout)) and not checkout.refund_tried and dispute(checkout) != DisputeStatus.OPEN


def whole_refund(checkout: Checkout) -> tuple[RefundStatus | None, str | None]:
    """Its status and the reason for that. It has none unless it is due and the provider has answered."""
    if not must_go_back(checkout):
        return None, None
    if kept(checkout) <= 0:
        return RefundStatus.SUCCEEDED, None
    if not still_to_refund(checkout):
        reasons = (each["reason"] for each in checkout.refunds.values() if each["state"] == RefundStatus.PENDING)
        return RefundStatus.PENDING, next(reasons) or "processing"
    if dispute(checkout) == DisputeStatus.OPEN:
        return RefundStatus.PENDING, CHARGE_DISPUTED
    if checkout.refund_tried and (checkout.refund_failure or not checkout.look_at):
        return RefundStatus.FAILED, checkout.refund_failure or "unknown"
    return None, None


def summary(checkout: Checkout) -> str:
    """For a list: the checkout's state, or what has since become of its money. It reads only stored columns."""
    if (status := dispute(checkout)) in (DisputeStatus.OPEN, DisputeStatus.LOST):
        return "Disputed" if status == DisputeStatus.OPEN else "Charged back"
    if checkout.refund_status in (RefundStatus.PENDING, RefundStatus.FAILED):
        return f"Refund {checkout.refund_status}"
    if checkout.refunded:
        return "Refunded" if checkout.refunded >= checkout.paid else "Refunded in part"
    return CheckoutState(checkout.state).label


def _refunds(checkout: Checkout, status: RefundStatus) -> Decimal:
    return sum((Decimal(each["amount"]) for each in checkout.refunds.values() if each["state"] == status), NO_MONEY)
