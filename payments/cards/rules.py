"""How requests and the provider's answers change a checkout. Each may come twice, or late."""

import re
from collections.abc import Sequence
from decimal import Decimal

from common.protocol.records import DisputeStatus, NumberedRefund, RefundStatus, storable_address
from payments import partial_refunds
from payments.cards import money, states
from payments.cards.batch import CheckoutBatch
from payments.cards.states import Trigger
from payments.models import REVERSAL_ATTEMPT, Checkout, DeclineReason, Ending, PartialRefund, TranType
from payments.providers.base import CHARGE_DISPUTED, Dispute, Payment, Refund, Session, SessionState

FURTHER_MOVEMENT = " up to "  # In the ledger's ref, if a dispute moves money the same way a second time.


def end(batch: CheckoutBatch, checkout: Checkout, ending: Ending) -> None:
    checkout.ending = max(checkout.ending, ending)
    if states.move(checkout, Trigger.END_ASKED):
        batch.book(checkout, TranType.VOID, checkout.amount, attempt=REVERSAL_ATTEMPT)


def retry_refund(batch: CheckoutBatch, checkout: Checkout, retry: int) -> None:
    if retry > checkout.retry:
        checkout.retry = retry
        _start_refund_afresh(checkout)
        batch.revise(checkout)  # The order forgot its reason when it asked.


def refund_part(batch: CheckoutBatch, checkout: Checkout, request: NumberedRefund) -> None:
    if not (refund := partial_refunds.if_new(str(checkout.order_sn), request, checkout.partial_refunds)):
        return
    if not _take_from_the_provider(checkout, refund):
        # A whole refund that is due may be at the provider already, and takes all that is left.
        left = money.NO_MONEY if money.whole_refund_is_due(checkout) else money.refundable(checkout)
        _fail_if_impossible(checkout, refund, left - partial_refunds.total(money.unsent(checkout)))
    checkout.partial_refunds.append(refund)
    if refund.paid_outside and refund.status == RefundStatus.PENDING:
        refund.status = RefundStatus.SUCCEEDED
        batch.book(checkout, TranType.OUTSIDE_REFUND, refund.amount, refund_number=refund.number)
        _review_refunds(checkout)


def opened(checkout: Checkout, session: Session) -> None:
    if checkout.session_ref is None:
        checkout.session_ref, checkout.url = session.ref, session.url
        states.move(checkout, Trigger.PAGE_OPENED)


def went_unpaid(batch: CheckoutBatch, checkout: Checkout, reason: DeclineReason) -> None:
    """Only once the attempt can no longer be paid: a declined order closes without asking again."""
    checkout.url = None
    match states.move(checkout, Trigger.WENT_UNPAID):
        case TranType.VOID:
            batch.book(checkout, TranType.VOID, checkout.amount, attempt=REVERSAL_ATTEMPT)
        case TranType.CHARGE:
            checkout.reason = reason
            batch.book(checkout, TranType.CHARGE, checkout.amount, attempt=checkout.attempt, reason=reason)


def observed(batch: CheckoutBatch, checkout: Checkout, payment: Payment) -> None:
    if payment.state == SessionState.CLOSED:
        went_unpaid(batch, checkout, DeclineReason.CHECKOUT_EXPIRED)
    elif payment.state == SessionState.PAID:
        if checkout.payment_ref is None:
            _paid(batch, checkout, payment)
        for dispute in payment.disputes:
            if _dispute_is_news(checkout, dispute):
                _note_dispute(batch, checkout, dispute)
        refunds_observed(batch, checkout, payment.refunds)


def refunds_observed(batch: CheckoutBatch, checkout: Checkout, refunds: Sequence[Refund]) -> None:
    for refund in refunds:
        if _refund_is_news(checkout, refund):
            _note_refund(batch, checkout, refund)
    _review_refunds(checkout)


def has_news(checkout: Checkout, payment: Payment) -> bool:
    """Whether it shows a refund or a dispute that is further along than the checkout knows."""
    return payment.state == SessionState.PAID and (
        any(_refund_is_news(checkout, refund) for refund in payment.refunds)
        or any(_dispute_is_news(checkout, dispute) for dispute in payment.disputes)
    )


def _paid(batch: CheckoutBatch, checkout: Checkout, payment: Payment) -> None:
    if not payment.ref:
        raise ValueError("a paid session needs the payment's ref")
    if (payment.amount, payment.currency) != (checkout.amount, checkout.currency):
        went_unpaid(batch, checkout, DeclineReason.WRONG_AMOUNT)
    checkout.url, checkout.payment_ref, checkout.paid = None, payment.ref, payment.amount
    if kind := states.move(checkout, Trigger.MONEY_ARRIVED):
        attempt = checkout.attempt if kind == TranType.CHARGE else None
        batch.book(checkout, kind, payment.amount, attempt=attempt, ref=payment.ref, at=payment.paid_at)
    # Only here, so that no later look-up brings back an address that was erased.
    if checkout.ship_to_countries and not money.must_go_back(checkout):
        checkout.ship_to = storable_address(dict(payment.ship_to or {}))


def _refund_is_news(checkout: Checkout, refund: Refund) -> bool:
    known = checkout.refunds.get(refund.ref)
    return not known or _comes_after(list(RefundStatus), refund.state, known["state"])


def _note_refund(batch: CheckoutBatch, checkout: Checkout, refund: Refund) -> None:
    had_succeeded = checkout.refunds.get(refund.ref, {}).get("state") == RefundStatus.SUCCEEDED
    known = checkout.refunds.setdefault(refund.ref, {"request": refund.request_id})
    known |= {"amount": str(refund.amount), "state": refund.state, "reason": refund.reason}
    for asked in checkout.partial_refunds:
        _take_from_the_provider(checkout, asked)
    numbered = re.fullmatch(rf"{checkout.order_sn}-([0-9]{{1,9}})", known.get("request") or "")
    number = int(numbered[1]) if numbered else None
    if refund.state == RefundStatus.SUCCEEDED:
        batch.book(checkout, TranType.REFUND, refund.amount, ref=refund.ref, at=refund.made_at, refund_number=number)
    elif refund.state == RefundStatus.FAILED:
        checkout.refund_failure = refund.reason
        if had_succeeded:
            kind = TranType.FAILED_REFUND
            batch.book(checkout, kind, refund.amount, ref=refund.ref, at=refund.failed_at, refund_number=number)


def _take_from_the_provider(checkout: Checkout, asked: PartialRefund) -> bool:
    """Whether the provider has a refund with this one's id. After a restore, that is known before its request comes."""
    for ref, known in checkout.refunds.items():
        if known.get("request") == str(asked) and asked.provider_ref in (None, ref):
            asked.provider_ref = ref
            if asked.paid_outside or asked.amount != Decimal(known["amount"]):
                partial_refunds.fail(asked, partial_refunds.NUMBER_USED_BEFORE)
            elif asked.status != RefundStatus.FAILED:
                asked.status, asked.reason = known["state"], known["reason"]
            return True
    return False


def _dispute_is_news(checkout: Checkout, dispute: Dispute) -> bool:
    known, (withdrawn, returned) = checkout.disputes.get(dispute.ref), dispute.money_moved()
    return (
        not known
        or _comes_after(list(DisputeStatus), dispute.state, known["state"])
        or withdrawn > Decimal(known["withdrawn"])
        or returned > Decimal(known["returned"])
    )


def _note_dispute(batch: CheckoutBatch, checkout: Checkout, dispute: Dispute) -> None:
    known = checkout.disputes.setdefault(dispute.ref, {"state": dispute.state, "withdrawn": "0", "returned": "0"})
    known["state"] = max(known["state"], dispute.state, key=list(DisputeStatus).index)
    withdrawn, returned = dispute.money_moved()
    for way, total, kind, at in (
        ("withdrawn", withdrawn, TranType.DISPUTE, dispute.withdrawn_at),
        ("returned", returned, TranType.DISPUTE_WON, dispute.returned_at),
    ):
        if total > (booked := Decimal(known[way])):
            ref = f"{dispute.ref}{FURTHER_MOVEMENT}{total}" if booked else dispute.ref
            batch.book(checkout, kind, total - booked, ref=ref, at=at)
            known[way] = str(total)
    if checkout.refund_failure in (None, CHARGE_DISPUTED):  # Only the dispute stood in the way of a whole refund.
        _start_refund_afresh(checkout)


def _comes_after(order: Sequence[str], state: str, known: str) -> bool:
    return order.index(state) > order.index(known)


def _review_refunds(checkout: Checkout) -> None:
    """After money has moved: end what it has completed, and fail what it has made impossible."""
    left = money.refundable(checkout)
    for refund in money.unsent(checkout):
        _fail_if_impossible(checkout, refund, left)
        if refund.status == RefundStatus.PENDING:
            left -= refund.amount
    if money.refunded(checkout) >= checkout.paid:  # The order ends, also if it was refunded at the provider.
        checkout.ending = Ending.REVERSE
    if money.must_go_back(checkout) and not money.still_to_refund(checkout):
        checkout.refund_tried = True


def _fail_if_impossible(checkout: Checkout, refund: PartialRefund, left: Decimal) -> None:
    if not checkout.payment_ref:
        partial_refunds.fail(refund, partial_refunds.NOT_CHARGED)
    elif money.dispute(checkout) == DisputeStatus.OPEN and not refund.paid_outside:
        partial_refunds.fail(refund, CHARGE_DISPUTED)
    elif refund.amount > left:
        partial_refunds.fail(refund, partial_refunds.MORE_THAN_IS_LEFT)


def _start_refund_afresh(checkout: Checkout) -> None:
    if checkout.refund_tried and money.still_to_refund(checkout):
        checkout.refund_tried, checkout.refund_failure = False, None
        checkout.key_number += 1  # The provider would answer the last key as it did before.
