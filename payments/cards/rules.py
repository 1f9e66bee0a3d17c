"""How requests and the provider's answers change a checkout. Each may come twice, or late."""

from collections.abc import Sequence
from typing import Any

from payments.cards import money
from payments.cards.books import Books
from payments.models import REVERSAL_ATTEMPT, Checkout, CheckoutState, DeclineReason, Ending, TranType
from payments.providers.base import Dispute, DisputeState, Payment, Refund, RefundState, Session, SessionState

UNDECIDED = (CheckoutState.NEW, CheckoutState.OPEN)


def end(books: Books, checkout: Checkout, ending: Ending) -> None:
    checkout.ending = max(checkout.ending, ending)
    if checkout.state == CheckoutState.NEW:  # Nobody has its URL, so the provider need not be waited for.
        _void(books, checkout)


def retry_refund(checkout: Checkout, retry: int) -> None:
    if retry > checkout.retry:
        checkout.retry = retry
        if checkout.refund_tried and money.still_to_refund(checkout):
            checkout.refund_tried, checkout.refund_failure = False, None
            checkout.key_number += 1  # The last key may have made a refund whose answer was lost.
        if checkout.state != CheckoutState.DECLINED:
            checkout.revision += 1  # The order forgot its reason when it asked.


def opened(checkout: Checkout, session: Session) -> None:
    if checkout.session_ref is None:
        checkout.session_ref, checkout.url = session.ref, session.url
        if checkout.state == CheckoutState.NEW:
            checkout.state = CheckoutState.OPEN


def went_unpaid(books: Books, checkout: Checkout, reason: DeclineReason) -> None:
    """Only once the attempt can no longer be paid: a declined order closes without asking again."""
    checkout.url = None
    if checkout.state not in UNDECIDED:
        return
    if checkout.ending != Ending.NONE:
        _void(books, checkout)
    else:
        checkout.state, checkout.reason = CheckoutState.DECLINED, reason
        books.enter(checkout, TranType.CHARGE, checkout.amount, attempt=checkout.attempt, reason=reason)


def observed(books: Books, checkout: Checkout, payment: Payment) -> None:
    if payment.state == SessionState.CLOSED:
        went_unpaid(books, checkout, DeclineReason.CHECKOUT_EXPIRED)
    elif payment.state == SessionState.PAID:
        if checkout.payment_ref is None:
            _paid(books, checkout, payment)
        for dispute in payment.disputes:
            _note(books, checkout, checkout.disputes, dispute)
        refunds_observed(books, checkout, payment.refunds)


def refunds_observed(books: Books, checkout: Checkout, refunds: Sequence[Refund]) -> None:
    for refund in refunds:
        if _note(books, checkout, checkout.refunds, refund) and refund.state == RefundState.FAILED:
            checkout.refund_failure = refund.reason
    if money.refunded(checkout) >= checkout.paid:  # The order ends, also if it was refunded at the provider.
        checkout.ending = Ending.REVERSE
    if money.must_go_back(checkout) and not money.still_to_refund(checkout):
        checkout.refund_tried = True


def _void(books: Books, checkout: Checkout) -> None:
    checkout.state = CheckoutState.VOIDED
    books.enter(checkout, TranType.VOID, checkout.amount, attempt=REVERSAL_ATTEMPT)


def _paid(books: Books, checkout: Checkout, payment: Payment) -> None:
    if not payment.ref:
        raise ValueError("a paid session needs the payment's ref")
    if (payment.amount, payment.currency) != (checkout.amount, checkout.currency):
        went_unpaid(books, checkout, DeclineReason.WRONG_AMOUNT)
    checkout.url, checkout.payment_ref, checkout.paid = None, payment.ref, payment.amount
    if checkout.state == CheckoutState.OPEN:
        checkout.state = CheckoutState.PAID
        books.enter(checkout, TranType.CHARGE, payment.amount, attempt=checkout.attempt, ref=payment.ref)
    else:
        books.enter(checkout, TranType.LATE_PAYMENT, payment.amount, ref=payment.ref)


def has_left(state: str | None) -> bool:
    """Whether the money of a refund or dispute in this state is out of the shop's account."""
    return state in (RefundState.SUCCEEDED, DisputeState.OPEN, DisputeState.LOST)


def _note(books: Books, checkout: Checkout, known: dict[str, Any], movement: Refund | Dispute) -> bool:
    """Enter the money that this state moves. Returns False for one that is no later than the state we know."""
    states: list[str] = list(type(movement.state))
    before = known.get(movement.ref, {}).get("state")
    if before and states.index(movement.state) <= states.index(before):
        return False
    known[movement.ref] = {"amount": str(movement.amount), "state": movement.state}
    if isinstance(movement, Refund):
        known[movement.ref]["reason"] = movement.reason
        out, back = TranType.REFUND, TranType.FAILED_REFUND
    else:
        out, back = TranType.DISPUTE, TranType.DISPUTE_WON
    if has_left(movement.state) != has_left(before):
        books.enter(checkout, out if has_left(movement.state) else back, movement.amount, ref=movement.ref)
    return True
