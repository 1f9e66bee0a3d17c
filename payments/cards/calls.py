"""One call to the provider: made on a thread with no database, and then stored."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from pydantic import TypeAdapter

from common import limits
from common.databases import PAYMENTS, UNAVAILABLE, transactional
from common.protocol.records import PaymentUrl
from payments.cards import money, rules
from payments.cards.books import Books
from payments.models import Call, Checkout, CheckoutState, DeclineReason
from payments.providers.base import (
    KeySpent,
    Payment,
    Provider,
    ProviderError,
    Purchase,
    Refund,
    Refused,
    Session,
    Throttled,
)

logger = logging.getLogger(__name__)

LONGEST_PAUSE_SECONDS = 15  # Between the tries of one checkout.

_check_url: Callable[[str], str] = TypeAdapter(PaymentUrl).validate_python


@dataclass(frozen=True)
class Made:
    checkout: Checkout  # As it stood before the call.
    answer: Session | Payment | Sequence[Refund] | Exception


def make(provider: Provider, checkout: Checkout) -> Made:
    try:
        return Made(checkout, _ask(provider, checkout))
    except Exception as error:
        if not isinstance(error, ProviderError):
            logger.exception("The provider's %s failed for order %s", checkout.call, checkout.order_sn)
        return Made(checkout, error)


def _ask(provider: Provider, checkout: Checkout) -> Session | Payment | Sequence[Refund]:
    # The key and every parameter come from the stored row, so a call that is repeated after a crash is the same.
    order_sn = str(checkout.order_sn)
    key = f"{order_sn}-{checkout.attempt}-{checkout.call}-{checkout.key_number}"
    if checkout.call == Call.OPEN:
        return_url = settings.CHECKOUT_RETURN_URL.replace("{orderSn}", order_sn)
        purchase = Purchase(
            order_sn, checkout.attempt, checkout.amount, checkout.currency, checkout.name, checkout.quantity, return_url
        )
        session = provider.open(purchase, key)
        _check_url(session.url)
        return session
    if checkout.call == Call.REFUND:
        return list(provider.refund(checkout.payment_ref or "", money.still_to_refund(checkout), key))
    return (provider.close if checkout.call == Call.CLOSE else provider.look_up)(checkout.session_ref or "")


def store(calls: Sequence[Made], *, polling: bool) -> None:
    """`polling` is for a provider that lists no changes. An answer that cannot be stored holds up no other."""
    try:
        _store(calls, polling)
    except UNAVAILABLE:
        raise
    except Exception as error:
        if len(calls) == 1:
            logger.exception("The provider's answer for order %s cannot be stored", calls[0].checkout.order_sn)
            _store([Made(calls[0].checkout, error)], polling)
        else:
            for made in calls:
                store([made], polling=polling)


@transactional(PAYMENTS)
def _store(calls: Sequence[Made], polling: bool) -> None:
    books = Books()
    by_id = {made.checkout.pk: made for made in calls}
    for checkout in books.load(pk__in=by_id):
        made = by_id[checkout.pk]
        _apply(books, checkout, made)
        if polling and not checkout.look_at and (checkout.url or money.pending(checkout)):
            checkout.look_at = books.now + timedelta(seconds=settings.PROVIDER_POLL_SECONDS)
    books.save()


def _apply(books: Books, checkout: Checkout, made: Made) -> None:
    before, answer = made.checkout, made.answer
    if isinstance(answer, Session):
        rules.opened(checkout, answer)
    elif isinstance(answer, Payment):
        rules.observed(books, checkout, answer)
        if before.call == Call.CLOSE and checkout.url:
            _try_later(books, checkout, before, ProviderError("The provider does not yet know whether the buyer paid."))
        elif before.call == Call.LOOK_UP:
            checkout.failures, checkout.last_error = 0, None
            if checkout.look_at == before.look_at:  # Or else a notification came during the call.
                checkout.look_at = None
    elif not isinstance(answer, Exception):
        rules.refunds_observed(books, checkout, answer)
        _refund_answered(checkout, before)
        if sum(refund.amount for refund in answer) < money.still_to_refund(before):
            checkout.look_at = books.now  # Someone else refunded the rest.
    elif isinstance(answer, Refused) and before.call == Call.OPEN:
        logger.warning("The provider refuses the amount of order %s: %s", checkout.order_sn, answer)
        if checkout.state == CheckoutState.NEW:
            rules.went_unpaid(books, checkout, DeclineReason.AMOUNT_REFUSED)
    elif isinstance(answer, Refused) and before.call == Call.REFUND:
        checkout.refund_failure = describe(answer)
        _refund_answered(checkout, before)
    else:
        if isinstance(answer, KeySpent) and before.call in (Call.OPEN, Call.REFUND):
            checkout.key_number = max(checkout.key_number, before.key_number + 1)
            if before.call == Call.REFUND:  # It may have been made all the same.
                checkout.look_at = books.now
        _try_later(books, checkout, before, answer)


def _refund_answered(checkout: Checkout, before: Checkout) -> None:
    if checkout.key_number == before.key_number:
        checkout.refund_tried = True
        checkout.key_number += 1


def _try_later(books: Books, checkout: Checkout, before: Checkout, error: Exception) -> None:
    # A throttled call keeps its place in the queue, and the whole queue waits.
    if isinstance(error, Throttled) or checkout.call != before.call:
        return
    checkout.failures += 1
    checkout.last_error = describe(error)
    pause = min(2 ** min(checkout.failures, 10) / 4, LONGEST_PAUSE_SECONDS)
    checkout.due_at = books.now + timedelta(seconds=pause)


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, ProviderError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[: limits.MAX_TEXT_LENGTH]
