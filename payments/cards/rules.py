"""How requests and the provider's answers change a checkout. Each may come twice, or late."""

from common.protocol.records import storable_address
from payments import money
from payments.batch import Batch
from payments.cards import refunds, states
from payments.cards.states import Trigger
from payments.models import REVERSAL_ATTEMPT, Checkout, CheckoutState, DeclineReason, Ending, TranType
from payments.providers import in_use
from payments.providers.base import Payment, Session, SessionState


def end(batch: Batch, checkout: Checkout, ending: Ending) -> None:
    checkout.ending = max(checkout.ending, ending)
    if states.move(checkout, Trigger.END_ASKED):
        batch.book(money.of(checkout), TranType.VOID, checkout.amount, REVERSAL_ATTEMPT)


def opened(checkout: Checkout, session: Session) -> None:
    if checkout.session_ref is None:
        checkout.provider, checkout.session_ref, checkout.url = in_use(), session.ref, session.url or None
        states.move(checkout, Trigger.PAGE_OPENED)


def went_unpaid(batch: Batch, checkout: Checkout, reason: DeclineReason) -> None:
    """Only once the attempt can no longer be paid: a declined order closes without asking again."""
    checkout.url = None
    match states.move(checkout, Trigger.WENT_UNPAID):
        case TranType.VOID:
            checkout.reason = None
            batch.book(money.of(checkout), TranType.VOID, checkout.amount, REVERSAL_ATTEMPT)
        case TranType.CHARGE:
            checkout.reason = reason
            batch.book(money.of(checkout), TranType.CHARGE, checkout.amount, checkout.attempt, reason=reason)


def card_failed(batch: Batch, checkout: Checkout, reason: DeclineReason) -> None:
    """A prepared charge is closed before it is declined, so that it cannot succeed once the buyer has a page."""
    if checkout.state == CheckoutState.NEW:
        went_unpaid(batch, checkout, reason)
    elif checkout.state == CheckoutState.OPEN:
        checkout.reason = checkout.reason or reason


def observed(batch: Batch, checkout: Checkout, before: Checkout, payment: Payment) -> None:
    if payment.state == SessionState.CLOSED:
        went_unpaid(batch, checkout, DeclineReason(checkout.reason or DeclineReason.CHECKOUT_EXPIRED))
    elif payment.declined and checkout.card_id:
        card_failed(batch, checkout, DeclineReason(payment.declined))
    elif payment.state == SessionState.PAID:
        if checkout.payment_ref is None:
            _paid(batch, checkout, payment)
        refunds.observed(batch, checkout, before, payment)


def _paid(batch: Batch, checkout: Checkout, payment: Payment) -> None:
    if not payment.ref:
        raise ValueError("a paid session needs the payment's ref")
    if (payment.amount, payment.currency) != (checkout.amount, checkout.currency):
        went_unpaid(batch, checkout, DeclineReason.WRONG_AMOUNT)
    checkout.url, checkout.payment_ref, checkout.paid = None, payment.ref, payment.amount
    if checkout.is_undecided:
        checkout.reason = None  # The card was removed too late.
    takings = money.of(checkout)
    if kind := states.move(checkout, Trigger.MONEY_ARRIVED):
        attempt = checkout.attempt if kind == TranType.CHARGE else None
        batch.book(takings, kind, payment.amount, attempt, provider_ref=payment.ref, moved_at=payment.paid_at)
    # Only here, so that no later look-up brings back an address that was erased.
    if checkout.ship_to_countries and not takings.must_go_back:
        checkout.ship_to = storable_address(dict(payment.ship_to or {}))
